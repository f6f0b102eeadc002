//! Reads from an upstream's reply what became of a call.

use std::sync::Arc;

use super::{
    Expr, Scope, Tool,
    config::file::Protocol,
    derive::{CurrencySource, amount},
};
use crate::domain::{
    call::{Inputs, Settlement, State},
    money::{Money, Units},
    redact::PrivateReply,
    time::Time,
    wire::Value,
};

/// One entry of a tool's `outcome`.
pub(super) struct OutcomeRule {
    pub when: Arc<Expr>,
    pub state: Option<State>,
    pub settlement: Option<Settlement>,
    pub resend: bool,
    pub proof: bool,
}

/// A tool's `paid`: where its reply says how much really moved.
pub(super) struct Paid {
    pub value: Arc<Expr>,
    pub currency: CurrencySource,
    pub units: Units,
}

impl Paid {
    /// `None` if the reply does not say. What was judged then stands.
    fn read(&self, scope: &Scope<'_>) -> Option<Money> {
        let value = self.value.evaluate(scope).ok()?;
        let currency = self.currency.evaluate(scope).ok()?;
        amount::sum(&value, &currency, &self.units).ok()
    }
}

/// What a reply says about a call.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub provider_id: Option<String>,
    pub paid: Option<Money>,
    pub state: State,
    pub settlement: Option<Settlement>,
    /// Whether an unknown call may be sent again.
    pub resend: bool,
    /// Whether this also ends a call that was sent before. A resend may be refused because the first one paid.
    pub proof: bool,
}

fn is_accepted(status: u16) -> bool {
    (200..300).contains(&status)
}

impl Tool {
    /// `reply` is called only if the tool reads more than the status, since it costs a pass over the body.
    pub fn outcome(
        &self,
        inputs: &Inputs,
        status: u16,
        reply: impl FnOnce() -> PrivateReply,
        now: Time,
    ) -> Outcome {
        let mut outcome = Outcome {
            provider_id: None,
            paid: None,
            state: self.state_by_status(inputs, status),
            settlement: None,
            resend: true,
            proof: is_accepted(status),
        };

        if !self.outcomes.is_empty() || self.provider_id.is_some() || self.paid.is_some() {
            let (document, is_withheld) = reply().to_value(&self.paths_in_reply());
            let scope = Scope {
                reply: Some(&document),
                ..self.scope(inputs, now)
            };
            self.apply_outcome_rules(&mut outcome, &scope, status, is_withheld);
            if let Some(expr) = &self.provider_id
                && is_accepted(status)
            {
                outcome.provider_id = expr.id(&scope).ok().flatten();
            }
            if let Some(paid) = &self.paid
                && outcome.state == State::Succeeded
            {
                outcome.paid = paid.read(&scope);
            }
        }

        if outcome.state == State::Succeeded && inputs.amount.is_some() {
            outcome.settlement.get_or_insert(Settlement::Submitted);
        }
        outcome
    }

    /// The dotted paths that are read of a reply's body. An empty one is all of it.
    fn paths_in_reply(&self) -> Vec<&str> {
        let mut exprs: Vec<_> = self.outcomes.iter().map(|rule| &rule.when).collect();
        exprs.extend(&self.provider_id);
        if let Some(paid) = &self.paid {
            exprs.push(&paid.value);
            exprs.extend(paid.currency.expression());
        }
        let mut paths = Vec::new();
        for path in exprs.into_iter().flat_map(|expr| &expr.paths) {
            match path.as_str() {
                "reply" | "reply.body" => paths.push(""),
                path => paths.extend(path.strip_prefix("reply.body.")),
            }
        }
        paths
    }

    /// The state when a reply does not say what happened. A read changes nothing, so it has simply failed.
    fn unclear_state(&self) -> State {
        if self.read {
            State::Failed
        } else {
            State::OutcomeUnknown
        }
    }

    fn state_by_status(&self, inputs: &Inputs, status: u16) -> State {
        match status {
            200..300 => State::Succeeded,
            408 | 409 => self.unclear_state(),
            // MCP has one sign for a refusal and for a failure after the money has moved.
            422 if self.upstream.protocol == Protocol::Mcp && inputs.amount.is_some() => {
                self.unclear_state()
            }
            400..500 => State::Failed,
            _ => self.unclear_state(),
        }
    }

    /// Whether the rules could find, in the body of a reply with this status, that it means the opposite.
    fn body_decides(&self, status: u16) -> bool {
        let mut rules = self.outcomes.iter();
        match status {
            // These say by themselves that there is no body, or that nothing ran.
            204 | 401 | 429 => false,
            200..300 => rules.any(|rule| {
                rule.state.is_some_and(|state| state != State::Succeeded)
                    || rule.settlement == Some(Settlement::Reversed)
            }),
            _ => rules.any(|rule| rule.state == Some(State::Succeeded)),
        }
    }

    /// Whether a field that an expression reads could be in this reply, in a form in which it would read as null.
    fn hides_field(&self, reply: &Value, path: &str) -> bool {
        let Some(field) = path.strip_prefix("reply.body.") else {
            return false;
        };
        let Some(mut value) = reply.get("body").filter(|body| body.as_map().is_some()) else {
            return true;
        };
        if self.upstream.protocol == Protocol::Mcp && field.starts_with("structuredContent.") {
            // The body is MCP's envelope, and the tool's own reply may be only in its text.
            let content = value.get("structuredContent");
            if content.and_then(Value::as_map).is_none() {
                return true;
            }
        }
        for step in field.split('.') {
            // An object that was encoded twice.
            if value
                .as_text()
                .is_some_and(|text| text.trim_start().starts_with('{'))
            {
                return true;
            }
            match value.get(step) {
                Some(inner) => value = inner,
                None => return false,
            }
        }
        false
    }

    /// The first rule that is true decides. One that fails, or that needs a withheld body, leaves the outcome unclear.
    fn apply_outcome_rules(
        &self,
        outcome: &mut Outcome,
        scope: &Scope<'_>,
        status: u16,
        is_withheld: bool,
    ) {
        let by_status = outcome.state;
        let would_matter =
            |state: State| state != by_status && (is_accepted(status) || state != State::Failed);
        let may_have_missed = is_withheld && !matches!(status, 401 | 429);

        let body_decides = self.body_decides(status);

        for rule in &self.outcomes {
            let is_hidden = |path: &String| {
                scope
                    .reply
                    .is_some_and(|reply| self.hides_field(reply, path))
            };
            let scope = Scope {
                // Null for every field would make a body that says "Error" in some other form look like one that does not.
                body_is_unreadable: body_decides && rule.when.paths.iter().any(is_hidden),
                ..*scope
            };
            match rule.when.is_true(&scope) {
                Ok(true) => {
                    outcome.state = match rule.state {
                        Some(State::OutcomeUnknown) => self.unclear_state(),
                        Some(state) => state,
                        None => by_status,
                    };
                    outcome.settlement = rule.settlement;
                    outcome.resend = rule.resend;
                    outcome.proof |= rule.proof || outcome.state == State::Succeeded;
                    return;
                }
                Ok(false) if !(may_have_missed && rule.state.is_some_and(would_matter)) => {}
                Ok(false) | Err(_) => {
                    outcome.state = self.unclear_state();
                    return;
                }
            }
        }
    }
}
