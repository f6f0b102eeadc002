//! Compiles what a tool works out for each call (facts, subject, customer, amount, values and labels), and orders it.

use std::{collections::BTreeMap, sync::Arc};

use super::Compiler;
use crate::{
    domain::wire::json,
    policy::{
        Expr, Tool,
        config::file::Or,
        derive::{CurrencySource, Fact, Step, Work, amount::Figure},
        expr::touches,
        file::{AmountFile, ExtendFile, ToolFile},
        yaml::{At, Entries},
    },
};

type Text = At<String>;

impl Compiler<'_> {
    /// All of a tool's work, not yet in order.
    pub(super) fn work(
        &mut self,
        file: &ToolFile,
        extensions: &[&ExtendFile],
        facts: &[(&Text, Arc<Fact>)],
    ) -> Vec<Work> {
        let mut work = Vec::new();
        for (index, (name, fact)) in facts.iter().enumerate() {
            if let Some((first, _)) = facts[..index].iter().find(|(other, _)| other == name) {
                let problem = name.problem(format!(
                    "a tool already has the fact `{name}`, from {}",
                    first.place
                ));
                self.problems
                    .add(problem.help("rename one, or narrow its `for`"));
            }
            work.push(Work::Fact(self.keeping_more(fact, extensions)));
        }
        let values = self.amended(
            &file.values,
            extensions.iter().map(|extension| &extension.values),
        );
        let labels = self.amended(
            &file.labels,
            extensions.iter().map(|extension| &extension.labels),
        );
        let subject = self.only(extensions.iter().flat_map(|extension| &extension.subject));
        let customer = self.only(extensions.iter().flat_map(|extension| &extension.customer));
        if let Some(text) = subject.or(file.subject.as_ref())
            && let Some(expr) = self.expr(text)
        {
            work.push(Work::Subject(expr));
        }
        if let Some(text) = customer.or(file.customer.as_ref())
            && let Some(expr) = self.expr(text)
        {
            work.push(Work::Customer(expr));
        }
        if let Some(amount) = &file.amount
            && let Some(amount) = self.amount(amount)
        {
            work.push(amount);
        }
        for (name, text) in values {
            if let Some(expr) = self.expr(text) {
                work.push(Work::Value(name.to_string(), expr));
            }
        }
        for (name, text) in labels {
            if let Some(expr) = self.expr(text) {
                work.push(Work::Label(name.to_string(), expr));
            }
        }
        work
    }

    /// The one text that extensions give for a key. A pack's gives way to a later edition's, and to the user's. Any
    /// other second one is a mistake, since order never matters.
    fn only<'t>(&mut self, texts: impl Iterator<Item = &'t Text>) -> Option<&'t Text> {
        let mut texts: Vec<_> = texts.collect();
        let top = texts.iter().map(|text| text.place.source.rank()).max()?;
        texts.retain(|text| text.place.source.rank() == top);
        let mut texts = texts.into_iter();
        let first = texts.next()?;
        for other in texts {
            let problem = other.problem(format!("{} extends a tool with this too", first.place));
            self.problems
                .add(problem.help("keep one, or narrow its `for`"));
        }
        Some(first)
    }

    /// A tool's own entries, with those of its extensions laid over them.
    fn amended<'t>(
        &mut self,
        own: &'t Entries<Text>,
        extensions: impl Iterator<Item = &'t Entries<Text>> + Clone,
    ) -> BTreeMap<&'t Text, &'t Text> {
        let mut all: BTreeMap<_, _> = own.iter().collect();
        for name in extensions.clone().flat_map(Entries::keys) {
            let texts = extensions.clone().filter_map(|entries| entries.get(name));
            if let Some(text) = self.only(texts) {
                all.insert(name, text);
            }
        }
        all
    }

    fn amount(&mut self, amount: &At<Or<AmountFile>>) -> Option<Work> {
        let file = match &amount.value {
            Or::Mapping(file) => file,
            Or::Word(word) if word == "unknown" => return Some(Work::Amount(None)),
            Or::Word(_) => {
                let help = "write `{value: …, currency: …, unit: …}` or `unknown`";
                self.problems
                    .add(amount.problem("this is not an amount").help(help));
                return None;
            }
        };
        // The tool has the units, which its functions need too.
        let figure = Figure::new(file, &BTreeMap::new(), &self.globals, &mut self.problems)?;
        Some(Work::Amount(Some((figure.value, figure.currency))))
    }

    /// Puts each step after those that it reads.
    pub(super) fn order(&mut self, mut waiting: Vec<Work>) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        while let Some(ready) = first_ready(&waiting) {
            let work = waiting.remove(ready);
            let after = (0..steps.len())
                .filter(|index| reads(&work, &steps[*index].work))
                .collect();
            steps.push(Step { work, after });
        }
        if !waiting.is_empty() {
            self.report_circle(&waiting);
        }
        // What could not be ordered still becomes steps, so that its names are checked too.
        for work in waiting {
            steps.push(Step {
                work,
                after: Vec::new(),
            });
        }
        steps
    }

    fn report_circle(&mut self, stuck: &[Work]) {
        let circle: Vec<_> = stuck
            .iter()
            .filter(|work| stuck.iter().any(|other| reads(other, work)))
            .collect();
        let names: Vec<_> = circle.iter().map(|work| work.name()).collect();
        if let Some(expr) = circle.iter().flat_map(|work| work.expressions()).next() {
            let message = format!("these need one another: {}", names.join(", "));
            self.problems
                .add(expr.source.problem(message).help("break the circle"));
        }
    }
}

/// The position of the first work that reads nothing that is still waiting.
fn first_ready(waiting: &[Work]) -> Option<usize> {
    waiting
        .iter()
        .position(|work| !waiting.iter().any(|other| reads(work, other)))
}

fn reads(work: &Work, other: &Work) -> bool {
    let name = other.name();
    work.expressions().iter().any(|expr| expr.reads(&name))
}

impl Tool {
    pub(super) fn definition_of(&self, expr: &Expr) -> String {
        expr.definition(&self.functions.globals)
    }

    /// The text of every step behind these names, however indirectly. If it changes, stored calls are looked at again.
    pub(super) fn derivation_of<'p>(
        &self,
        paths: impl Iterator<Item = &'p String> + Clone,
    ) -> Vec<String> {
        let identities = &self.identities;
        let reached = (
            identities.tools.ids(&self.name),
            identities.actions.ids(&self.action),
            identities.merchant_ids(identities.upstreams.id(&self.upstream.name)),
            identities.agents.renamed(),
        );
        let mut texts = vec![
            self.name.clone(),
            self.action.clone(),
            self.upstream.name.clone(),
            json::write(&reached),
            json::write(&(self.units.major, &self.units.decimals)),
            json::write(&Vec::from_iter(self.schema.root.properties.keys())),
        ];
        let mut wanted = Vec::new();
        for (index, step) in self.steps.iter().enumerate().rev() {
            let name = step.work.name();
            if wanted.contains(&index) || paths.clone().any(|path| touches(path, &name)) {
                wanted.extend(&step.after);
                for expr in step.work.expressions() {
                    texts.push(self.definition_of(expr));
                }
                if let Work::Amount(Some((_, CurrencySource::Fixed(currency)))) = &step.work {
                    texts.push(currency.code().into());
                }
            }
        }
        texts
    }
}
