//! What makes one call a repeat of another.

use std::{sync::Arc, time::Duration};

use super::tag_values;
use crate::{
    domain::{
        call::{Cause, Effect, Inputs, Tag, Tagger},
        wire::{Value, json},
    },
    policy::{Expr, ExprError, Policy, Scope, Tool, config::KeyPlace, expr::evaluate_all},
};

/// A compiled entry of `repeats`: which calls count as the same, for how long, and what the later one gets.
pub struct Repeat {
    pub cause: Arc<Cause>,
    /// What is compared. `None` compares the upstream, the subject and the amount.
    pub(in crate::policy) by: Option<Vec<Arc<Expr>>>,
    pub window: Duration,
}

impl Repeat {
    pub fn compares_subject(&self) -> bool {
        self.by.is_none()
    }
}

impl Tool {
    /// How long a call to this tool stands against a repeat. `None` if repeats are not checked.
    pub fn repeat_window(&self) -> Option<Duration> {
        if self.allows_repeats() {
            return None;
        }
        self.repeat.as_ref().map(|repeat| repeat.window)
    }

    pub fn allows_repeats(&self) -> bool {
        self.repeat
            .as_ref()
            .is_some_and(|repeat| repeat.cause.effect == Effect::Allow)
    }

    /// The tag that a call shares with its repeats.
    pub(super) fn repeat_tag(
        &self,
        repeat: &Repeat,
        scope: &Scope<'_>,
        tagger: &Tagger,
    ) -> Result<Tag, ExprError> {
        let compared = match &repeat.by {
            Some(by) => unordered(evaluate_all(by, scope)?),
            None => self.compared_by_default(scope.inputs),
        };
        Ok(tag_values(tagger, "repeat", &self.action, &compared))
    }

    fn compared_by_default(&self, inputs: &Inputs) -> Vec<Value> {
        let subject = match &inputs.subject {
            Some(subject) => subject.as_str().into(),
            None => Value::List(vec![
                inputs.account.as_deref().into(),
                self.given_arguments(inputs),
            ]),
        };
        vec![
            inputs.upstream.as_str().into(),
            subject,
            Value::Text(json::write(&inputs.amount)),
        ]
    }

    /// The arguments, less the idempotency key. Absent ones are left out too, so that declaring
    /// another does not hide earlier calls.
    fn given_arguments(&self, inputs: &Inputs) -> Value {
        let arguments = inputs.args.as_map().into_iter().flatten();
        arguments
            .filter(|(name, value)| !value.is_null() && !self.is_key_field(name))
            .map(|(name, value)| (name, value.clone()))
            .collect()
    }

    fn is_key_field(&self, name: &str) -> bool {
        let Some(idempotency) = &self.upstream.idempotency else {
            return false;
        };
        matches!(&idempotency.place, KeyPlace::Field(field) if field == name)
    }
}

/// Sorts each list among the values, since a batch in another order pays the same people.
fn unordered(mut values: Vec<Value>) -> Vec<Value> {
    for value in &mut values {
        if let Value::List(items) = value {
            items.sort_by_cached_key(Value::to_string);
        }
    }
    values
}

impl Policy {
    /// How far back any tool looks for a repeat.
    pub fn longest_repeat_window(&self) -> Duration {
        self.tools
            .values()
            .filter_map(|tool| tool.repeat_window())
            .max()
            .unwrap_or(Duration::ZERO)
    }
}
