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

/// How many a tool tries for its subject, its own and its action's together, and as many for its customer.
const MAX_EXPRESSIONS: usize = 12;

impl Compiler<'_> {
    pub(super) fn former_names(&self, tool: &mut Tool, memory: &Memory, next: &mut Succession) {
        let (subjects, customers) = next.lineage.former_expressions(&tool.name);
        tool.former = Former {
            subjects: subjects
                .iter()
                .filter_map(|text| self.parse_former(text))
                .collect(),
            customers: customers
                .iter()
                .filter_map(|text| self.parse_former(text))
                .collect(),
        };

        // A tool that is new, or was changed later, must find the earlier calls of the others with its action.
        for (subjects, customers) in next.lineage.former_expressions_of_action(&tool.action) {
            let subjects = self.usable(subjects, tool);
            let customers = self.usable(customers, tool);
            add_others(&mut tool.former.subjects, subjects);
            add_others(&mut tool.former.customers, customers);
        }

        let before = memory.lineage.former_expressions(&tool.name);
        let just_replaced = [
            ("subject", subjects, before.0),
            ("customer", customers, before.1),
        ];
        for (key, former, known) in just_replaced {
            if let Some(expr) = former.first().and_then(|text| self.parse_former(text))
                && !known.contains(&expr.source.value)
                && !self.can_run(&expr, tool)
            {
                next.warnings.push(format!(
                    "the `{key}` of `{}` was `{}`, which reads what the tool no longer has; earlier calls count only where \
                     today's `{key}` has the same value. If it has not, put back what the old one reads until your longest window has passed",
                    tool.name, expr.source
                ));
            }
        }
    }

    fn parse_former(&self, text: &str) -> Option<Arc<Expr>> {
        let source: At<String> = Source::new("earlier files", &json::write(text))
            .parse()
            .ok()?;
        Expr::parse(&source, &self.globals).ok().map(Arc::new)
    }

    fn usable(&self, texts: &[String], tool: &Tool) -> Vec<Arc<Expr>> {
        let exprs = texts.iter().filter_map(|text| self.parse_former(text));
        exprs.filter(|expr| self.can_run(expr, tool)).collect()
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

fn add_others(known: &mut Vec<Arc<Expr>>, others: Vec<Arc<Expr>>) {
    for other in others {
        let is_new = known
            .iter()
            .all(|expr| expr.source.value != other.source.value);
        if is_new && known.len() < MAX_EXPRESSIONS {
            known.push(other);
        }
    }
}
