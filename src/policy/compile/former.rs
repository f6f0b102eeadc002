//! Gives a tool the `subject` and `customer` expressions that it had under earlier files. A stored call may lack what
//! today's expressions read, and can then be found only by asking what a new call would have been called in its time.

use std::sync::Arc;

use super::{Compiler, names::Stage};
use crate::{
    domain::wire::json,
    policy::{
        Expr, Memory, Succession, Tool,
        derive::former::Former,
        yaml::{At, Source},
    },
};

impl Compiler<'_> {
    pub(super) fn former_names(&self, tool: &mut Tool, memory: &Memory, next: &mut Succession) {
        let (subjects, customers) = next.lineage.former_expressions(&tool.name);
        tool.former = Former {
            subjects: subjects.iter().filter_map(|text| parse(text)).collect(),
            customers: customers.iter().filter_map(|text| parse(text)).collect(),
        };

        let before = memory.lineage.former_expressions(&tool.name);
        let just_replaced = [
            ("subject", &tool.former.subjects, before.0),
            ("customer", &tool.former.customers, before.1),
        ];
        for (key, former, known) in just_replaced {
            if let Some(expr) = former.first()
                && !known.contains(&expr.source.value)
                && !self.can_run(expr, tool)
            {
                next.warnings.push(format!(
                    "the `{key}` of `{}` was `{}`, which reads what the tool no longer has; earlier calls count only where \
                     today's `{key}` has the same value. If it has not, put back what the old one reads until your longest window has passed",
                    tool.name, expr.source
                ));
            }
        }
    }

    /// A field that a fact no longer keeps is still read for a former expression, so only the fact itself is needed.
    fn can_run(&self, expr: &Expr, tool: &Tool) -> bool {
        expr.paths.iter().all(|path| {
            let steps: Vec<_> = path.split('.').collect();
            match steps[..] {
                ["facts", name, ..] => tool.fact_names().any(|known| known == name),
                _ => self.check(expr, tool).path(path, Stage::Judge).is_ok(),
            }
        })
    }
}

fn parse(text: &str) -> Option<Arc<Expr>> {
    let source: At<String> = Source::new("earlier files", &json::write(text))
        .parse()
        .ok()?;
    Expr::parse(&source).ok().map(Arc::new)
}
