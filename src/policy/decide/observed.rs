//! The verdict for an agent that is only observed: the call goes, and what policy would have said is kept beside it.

use std::sync::Arc;

use super::{Repeat, RuleVerdict};
use crate::{
    domain::{
        call::{Cause, Code, Effect, Inputs, Tagger},
        time::Time,
    },
    policy::Tool,
};

/// What the rules would have said.
#[derive(Clone)]
pub struct Unobserved {
    pub effect: Effect,
    pub code: Code,
    pub causes: Vec<Arc<Cause>>,
}

impl Tool {
    /// Allows the call whatever `would` says. It is really paid, so it counts in every limit that can be worked out for it.
    pub(in crate::policy) fn observe(
        &self,
        would: RuleVerdict,
        inputs: &Inputs,
        now: Time,
        tagger: &Tagger,
    ) -> RuleVerdict {
        let scope = self.scope(inputs, now);
        let checks = self.limits.iter();
        let checks = checks.filter_map(|limit| limit.check_of_call(&scope, tagger).ok()?);
        let mut repeat = None;
        if let Some(entry) = &self.repeat {
            let check = |entry| self.repeat_check(&entry, inputs, now, tagger).ok();
            // The default comparison needs no expression.
            let default = Repeat {
                by: Vec::new(),
                ..Repeat::clone(entry)
            };
            repeat = check(entry.clone()).or_else(|| check(Arc::new(default)));
        }
        let cause = Cause {
            name: "observe".into(),
            effect: Effect::Allow,
            ..Cause::default()
        };
        RuleVerdict {
            effect: Effect::Allow,
            code: Code::Denied,
            causes: vec![Arc::new(cause)],
            limits: checks.collect(),
            repeat,
            authorized: self.authorized_roles(inputs),
            unobserved: Some(Unobserved {
                effect: would.effect,
                code: would.code,
                causes: would.causes,
            }),
            ..would
        }
    }
}
