//! Reads a provider's event or refund, by its pack's expressions.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use super::file::{ObjectFile, Then};
use crate::{
    domain::{
        call::{Inputs, Notice, ProviderStatus},
        money::{Currency, Units},
        time::Time,
        wire::Value,
    },
    policy::{
        Globals,
        derive::amount::Figure,
        expr::{Expr, ExprError, Functions, Scope},
        yaml::{At, Place, Problems},
    },
};

/// A compiled description of one kind of object.
pub struct ObjectReader {
    name: Option<Arc<Expr>>,
    id: Option<Arc<Expr>>,
    started_as: Option<Arc<Expr>>,
    subject: Option<Arc<Expr>>,
    amount: Option<Figure>,
    failed: Option<Figure>,
    key: Option<Arc<Expr>>,
    created: Option<Arc<Expr>>,
    args: Option<Arc<Expr>>,
    says: Vec<(Option<Arc<Expr>>, At<Then>)>,
}

/// What an object tells.
pub enum Said {
    Notice(Notice),
    /// Something about this refund has changed, or about the refunds of this subject.
    LookUp {
        id: Option<String>,
        subject: Option<String>,
        key: Option<String>,
    },
    Nothing,
}

/// Why an object tells nothing that can be used. No message quotes it, since it may be personal.
#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("no entry of `says` fits it")]
    NoRule,
    #[error("the expression at {0} failed on it")]
    Failed(Place),
    #[error("it has no id")]
    NoId,
}

impl ObjectReader {
    pub(super) fn new(
        file: &ObjectFile,
        decimals: &BTreeMap<Currency, u32>,
        problems: &mut Problems,
    ) -> Self {
        check_says(file, problems);
        let mut figure = |file: &Option<_>| {
            let figure = Figure::new(file.as_ref()?, decimals, &Globals::default(), problems)?;
            for expr in figure.expressions() {
                check_root(expr, "object", problems);
            }
            Some(figure)
        };
        let amount = figure(&file.amount);
        let failed = figure(&file.failed);
        let mut optional =
            |text: &Option<At<String>>| expression(text.as_ref()?, "object", problems);
        let says = file.says.iter();
        Self {
            says: says
                .map(|rule| (optional(&rule.when), rule.then.clone()))
                .collect(),
            name: optional(&file.name),
            started_as: optional(&file.started_as),
            subject: optional(&file.subject),
            key: optional(&file.key),
            created: optional(&file.created),
            args: optional(&file.args),
            id: optional(&file.id),
            amount,
            failed,
        }
    }

    /// For an object that is the provider's whole word on a refund.
    pub(super) fn of_refund(
        file: &ObjectFile,
        decimals: &BTreeMap<Currency, u32>,
        problems: &mut Problems,
    ) -> Self {
        let reader = Self::new(file, decimals, problems);
        if let Some(then) = reader.first_look_up() {
            let problem = then.problem("only an event can ask for a look-up");
            problems.add(problem.help("give a settlement, or `ignore`"));
        }
        reader
    }

    pub(super) fn first_look_up(&self) -> Option<&At<Then>> {
        let mut all = self.says.iter().map(|(_, then)| then);
        all.find(|then| then.value == Then::LookUp)
    }

    /// What the provider calls this kind of event.
    pub fn name_of(&self, object: &Value) -> Option<String> {
        text(self.name.as_deref(), &scope(object))
    }

    pub fn read(&self, object: &Value) -> Result<Said, ObjectError> {
        let scope = scope(object);
        let id = text(self.id.as_deref(), &scope);
        let subject = text(self.subject.as_deref(), &scope);
        let key = text(self.key.as_deref(), &scope);
        let status = match self.verdict(object)? {
            Then::Ignore => return Ok(Said::Nothing),
            Then::LookUp if id.is_none() && subject.is_none() => return Err(ObjectError::NoId),
            Then::LookUp => return Ok(Said::LookUp { id, subject, key }),
            Then::AwaitingAction => ProviderStatus::AwaitingAction,
            Then::Submitted => ProviderStatus::Submitted,
            Then::Confirmed => ProviderStatus::Confirmed,
            Then::Reversed => ProviderStatus::Reversed,
            Then::Disputed => ProviderStatus::Disputed,
        };
        // A detail that cannot be read must not cost the news that a refund failed.
        Ok(Said::Notice(Notice {
            id: id.ok_or(ObjectError::NoId)?,
            started_as: text(self.started_as.as_deref(), &scope),
            status,
            subject,
            amount: self.amount.as_ref().and_then(|figure| figure.read(&scope)),
            failed: self.failed.as_ref().and_then(|figure| figure.read(&scope)),
            key,
            created: text(self.created.as_deref(), &scope).and_then(|text| time(&text)),
            args: self
                .args
                .as_ref()
                .and_then(|args| args.evaluate(&scope).ok())
                .map(Value::packed),
        }))
    }

    fn verdict(&self, object: &Value) -> Result<Then, ObjectError> {
        for (when, then) in &self.says {
            let Some(when) = when else {
                return Ok(then.value);
            };
            if holds(when, object).map_err(|_| ObjectError::Failed(when.source.place.clone()))? {
                return Ok(then.value);
            }
        }
        Err(ObjectError::NoRule)
    }
}

/// Refuses entries that could never settle a call.
fn check_says(file: &ObjectFile, problems: &mut Problems) {
    if file.says.is_empty() {
        let problem = file.says.problem("with no entry, nothing can be read");
        problems.add(problem.help("add one such as `{ then: confirmed }`"));
    }
    for pair in file.says.windows(2) {
        if pair[0].when.is_none() {
            let problem = pair[0]
                .then
                .problem("this has no `when`, so the entries below it never apply");
            problems.add(problem.help("move it to the end"));
        }
    }
    let lacking = |then: Then| match then {
        Then::Ignore => None,
        Then::LookUp if file.subject.is_some() => None,
        _ if file.id.is_none() => Some("id"),
        Then::Disputed if file.subject.is_none() => Some("subject"),
        _ => None,
    };
    let mut says = file.says.iter();
    if let Some((rule, key)) = says.find_map(|rule| Some((rule, lacking(rule.then.value)?))) {
        let problem = rule.then.problem("nothing says which call this is about");
        problems.add(problem.help(format!("add `{key}` beside `says`")));
    }
}

/// Parses an expression that may read only `root`.
pub(super) fn expression(
    text: &At<String>,
    root: &str,
    problems: &mut Problems,
) -> Option<Arc<Expr>> {
    let expr = problems.keep(Expr::parse(text, &Globals::default()))?;
    check_root(&expr, root, problems);
    Some(Arc::new(expr))
}

fn check_root(expr: &Expr, root: &str, problems: &mut Problems) {
    for first in expr.paths.iter().filter_map(|path| path.split('.').next()) {
        if first != root {
            let problem = expr
                .source
                .place
                .word(first)
                .problem(format!("nothing here is called `{first}`"));
            problems.add(problem.help(format!("start at `{root}`, as in `{root}.{first}`")));
        }
    }
}

/// Runs a condition over one document.
pub(super) fn holds(condition: &Expr, document: &Value) -> Result<bool, ExprError> {
    condition.is_true(&scope(document))
}

/// A scope with no call in it.
fn scope(document: &Value) -> Scope<'_> {
    static NO_CALL: LazyLock<Inputs> = LazyLock::new(Inputs::default);
    static FUNCTIONS: LazyLock<Functions> =
        LazyLock::new(|| Functions::new(Units::default(), Arc::default()));
    Scope {
        inputs: &NO_CALL,
        now: Time::default(),
        reply: Some(document),
        body_is_unreadable: false,
        item: None,
        functions: &FUNCTIONS,
    }
}

fn text(expr: Option<&Expr>, scope: &Scope<'_>) -> Option<String> {
    expr?.id(scope).ok()?
}

fn time(text: &str) -> Option<Time> {
    match text.parse::<i64>() {
        Ok(seconds) => Some(Time(seconds.saturating_mul(1000))),
        Err(_) => text.parse().ok(),
    }
}
