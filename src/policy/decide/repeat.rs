//! What makes one call a repeat of another. A call's fingerprints are tags that it shares with its repeats.

use std::{sync::Arc, time::Duration};

use super::meaning::{meaning, meanings, tag_values};
use crate::{
    domain::{
        call::{Cause, Effect, Inputs, Tag, Tagger, Tags},
        time::{Time, format_duration},
        wire::{Value, json},
    },
    policy::{Expr, ExprError, Policy, Tool, config::KeyPlace, expr::evaluate_all},
};

/// A compiled entry of `repeats`: which calls count as the same, for how long, and what the later one gets.
#[derive(Clone)]
pub struct Repeat {
    pub cause: Arc<Cause>,
    /// The comparisons that the files add to the default one. Each is a list of expressions.
    pub(in crate::policy) by: Vec<Vec<Arc<Expr>>>,
    pub window: Duration,
    /// The longest of all the tools with this one's action.
    pub longest_window: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    pub tag: Tag,
    /// The subject's tag, if only a call on that subject can have this fingerprint.
    pub subject: Option<Tag>,
    /// It comes from an entry's `by`.
    pub is_from_by: bool,
}

impl Fingerprint {
    /// The last resort, for a stored call that today's files would read in another way: the very same request.
    pub fn of_request(request: Tag, tagger: &Tagger) -> Self {
        Self {
            tag: tagger.tag("repeat of a request", [hex::encode(request.0).as_str()]),
            subject: None,
            is_from_by: false,
        }
    }
}

/// What the store must look for to tell whether a call is a repeat.
#[derive(Clone)]
pub struct RepeatCheck {
    pub entry: Arc<Repeat>,
    /// Those that the call gets. The default one is first.
    pub own: Vec<Fingerprint>,
    /// Those, and the ones that the same call would have got under earlier files.
    pub sought: Vec<Fingerprint>,
}

impl Tool {
    /// How long a call to this tool stands against a repeat. `None` if repeats are not checked.
    pub fn repeat_window(&self) -> Option<Duration> {
        if self.allows_repeats() {
            return None;
        }
        self.repeat.as_ref().map(|repeat| repeat.window)
    }

    /// What becomes of a repeat, and what counts as one.
    pub fn repeat_in_words(&self) -> Option<(&Cause, String)> {
        let repeat = self.repeat.as_ref()?;
        let mut words = format!(
            "The same call again within {}",
            format_duration(repeat.window)
        );
        for expressions in &repeat.by {
            let sources: Vec<_> = expressions
                .iter()
                .map(|expr| expr.source.to_string())
                .collect();
            words += &format!(", or one with the same {}", sources.join(" and "));
        }
        Some((&repeat.cause, words))
    }

    pub fn allows_repeats(&self) -> bool {
        self.repeat
            .as_ref()
            .is_some_and(|repeat| repeat.cause.effect == Effect::Allow)
    }

    pub(super) fn repeat_check(
        &self,
        entry: &Arc<Repeat>,
        inputs: &Inputs,
        now: Time,
        tagger: &Tagger,
    ) -> Result<RepeatCheck, ExprError> {
        let mut own = vec![self.default_fingerprint(inputs, tagger)];
        for by in &entry.by {
            let values = evaluate_all(by, &self.scope(inputs, now))?;
            own.push(by_fingerprint(
                inputs.action_id(),
                &meanings(&values),
                tagger,
            ));
        }

        let mut sought = own.clone();
        let former = inputs.under_former_names();
        for action in self.identities.actions.ids(&self.action) {
            let mut found = self.by_arguments_then(action, inputs, tagger);
            for named in [inputs].into_iter().chain(&former) {
                found.extend(self.by_subject_then(action, named, tagger));
                found.extend(self.by_entry_then(action, named, now, tagger));
            }
            for fingerprint in found {
                if !sought.contains(&fingerprint) {
                    sought.push(fingerprint);
                }
            }
        }
        Ok(RepeatCheck {
            entry: entry.clone(),
            own,
            sought,
        })
    }

    /// A stored call gets each fingerprint that can be worked out for it.
    pub(super) fn fingerprints_of_stored(
        &self,
        inputs: &Inputs,
        tagger: &Tagger,
    ) -> Vec<Fingerprint> {
        let Some(entry) = &self.repeat else {
            return Vec::new();
        };
        let mut fingerprints = vec![self.default_fingerprint(inputs, tagger)];
        for by in &entry.by {
            if let Ok(values) = evaluate_all(by, &self.scope(inputs, inputs.created_at)) {
                fingerprints.push(by_fingerprint(
                    inputs.action_id(),
                    &meanings(&values),
                    tagger,
                ));
            }
        }
        fingerprints
    }

    /// The account at the provider, the action, the subject and the amount.
    fn default_fingerprint(&self, inputs: &Inputs, tagger: &Tagger) -> Fingerprint {
        match &inputs.subject {
            Some(subject) => subject_fingerprint(
                inputs.action_id(),
                inputs.merchant_id(),
                subject,
                inputs,
                tagger,
            ),
            None => self.fingerprint_of_arguments(inputs, tagger),
        }
    }

    /// What stands in for the default where there is no subject, or none that today's files would know again.
    pub(super) fn fingerprint_of_arguments(&self, inputs: &Inputs, tagger: &Tagger) -> Fingerprint {
        let arguments = meaning(&self.given_arguments(inputs));
        arguments_fingerprint(
            inputs.action_id(),
            inputs.merchant_id(),
            arguments,
            inputs,
            tagger,
        )
    }

    /// The default fingerprints that a call has had, through any upstream that reaches the same account.
    fn by_subject_then(&self, action: &str, inputs: &Inputs, tagger: &Tagger) -> Vec<Fingerprint> {
        let Some(subject) = &inputs.subject else {
            return Vec::new();
        };
        let merchants = self
            .identities
            .merchant_ids(inputs.upstream_id())
            .into_iter();
        merchants
            .map(|merchant| subject_fingerprint(action, merchant, subject, inputs, tagger))
            .collect()
    }

    /// The same for a call that had no subject. Format 1 compared the arguments as they were spelt.
    fn by_arguments_then(
        &self,
        action: &str,
        inputs: &Inputs,
        tagger: &Tagger,
    ) -> Vec<Fingerprint> {
        let given = self.given_arguments(inputs);
        let mut spellings = vec![meaning(&given)];
        if inputs.subject.is_none() {
            spellings.push(given);
        }
        let mut fingerprints = Vec::new();
        for merchant in self.identities.merchant_ids(inputs.upstream_id()) {
            for arguments in &spellings {
                fingerprints.push(arguments_fingerprint(
                    action,
                    merchant,
                    arguments.clone(),
                    inputs,
                    tagger,
                ));
            }
        }
        fingerprints
    }

    /// The same for the entry's `by`.
    fn by_entry_then(
        &self,
        action: &str,
        inputs: &Inputs,
        now: Time,
        tagger: &Tagger,
    ) -> Vec<Fingerprint> {
        let mut fingerprints = Vec::new();
        for by in self.repeat.iter().flat_map(|entry| &entry.by) {
            if let Ok(values) = evaluate_all(by, &self.scope(inputs, now)) {
                fingerprints.push(by_fingerprint(action, &meanings(&values), tagger));
                fingerprints.push(by_fingerprint(action, &unordered(values), tagger));
            }
        }
        fingerprints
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

fn subject_fingerprint(
    action: &str,
    merchant: &str,
    subject: &str,
    inputs: &Inputs,
    tagger: &Tagger,
) -> Fingerprint {
    let amount = Value::Text(json::write(&inputs.amount));
    Fingerprint {
        tag: tag_values(
            tagger,
            "repeat",
            action,
            &[merchant.into(), subject.into(), amount],
        ),
        subject: Some(Tags::subject(tagger, subject)),
        is_from_by: false,
    }
}

fn arguments_fingerprint(
    action: &str,
    merchant: &str,
    arguments: Value,
    inputs: &Inputs,
    tagger: &Tagger,
) -> Fingerprint {
    let asked = Value::List(vec![inputs.account.as_deref().into(), arguments]);
    let amount = Value::Text(json::write(&inputs.amount));
    Fingerprint {
        tag: tag_values(tagger, "repeat", action, &[merchant.into(), asked, amount]),
        subject: None,
        is_from_by: false,
    }
}

fn by_fingerprint(action: &str, values: &[Value], tagger: &Tagger) -> Fingerprint {
    Fingerprint {
        tag: tag_values(tagger, "repeat", action, values),
        subject: None,
        is_from_by: true,
    }
}

/// The values as format 1 compared them: as they were spelt, with each list sorted.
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

    /// Whether `by` shows that two calls with one default fingerprint are different payments. Only a `by` that divides
    /// the subject can. That takes a value on both sides: null, or one that cannot be worked out, shows nothing.
    pub fn tells_apart(&self, new: &Inputs, stored: &Inputs) -> bool {
        let (Some(new_tool), Some(stored_tool)) = (self.tool_of(new), self.tool_of(stored)) else {
            return false;
        };
        let Some(entry) = new_tool
            .repeat
            .as_ref()
            .filter(|entry| !entry.by.is_empty())
        else {
            return false;
        };
        let stored = stored_tool.derive_stored(stored).inputs;
        let ours = new_tool.scope(new, new.created_at);
        let theirs = stored_tool.scope(&stored, stored.created_at);
        let subject = new_tool.spelt_out("subject");
        let is_subject = |expr: &Arc<Expr>| {
            expr.source.value == "call.subject" || Some(&expr.source.value) == subject.as_ref()
        };
        let differs = |expr: &Arc<Expr>| match (expr.evaluate(&ours), expr.evaluate(&theirs)) {
            // They share a subject, although it may have two names.
            _ if is_subject(expr) => false,
            (Ok(one), Ok(other)) => {
                !one.is_null() && !other.is_null() && meaning(&one) != meaning(&other)
            }
            _ => false,
        };
        entry
            .by
            .iter()
            .all(|by| by.iter().any(is_subject) && by.iter().any(differs))
    }
}
