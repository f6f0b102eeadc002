//! An exclusive deny, after which the agent learns nothing that facts supplied.

use std::sync::Arc;

use super::{Match, Rule};
use crate::{
    domain::{
        call::{Cause, Inputs},
        time::Time,
    },
    policy::{Tool, derive::Work},
};

impl Tool {
    /// The exclusive deny that matches a call whose derivation stopped early, if all that it reads was worked out.
    /// Otherwise "that amount is too fine for the order's currency" would show that the order exists.
    pub(in crate::policy) fn exclusive_denial(
        &self,
        inputs: &Inputs,
        done: &[bool],
        now: Time,
    ) -> Option<Arc<Cause>> {
        let can_be_tried = |rule: &Rule| {
            let mut missing = self.steps.iter().zip(done).filter(|(_, done)| !**done);
            missing.all(|(step, _)| !reads(rule, &step.work))
        };
        let scope = self.scope(inputs, now);
        let mut rules = self
            .rules
            .iter()
            .filter(|rule| rule.cause.exclusive && !rule.shadow);
        let matched =
            rules.find(|rule| can_be_tried(rule) && matches!(rule.test(&scope), Match::Yes))?;
        Some(matched.cause.clone())
    }

    /// Notes which of the call's amount, subject and customer came from facts.
    pub(in crate::policy) fn conceal(&self, inputs: &mut Inputs) {
        for name in ["amount", "subject", "customer"] {
            let Some(step) = self.step_that_gives(name) else {
                continue;
            };
            if self
                .paths_behind(step)
                .iter()
                .any(|path| path.starts_with("facts"))
            {
                inputs.concealed.push(name.into());
            }
        }
    }
}

fn reads(rule: &Rule, work: &Work) -> bool {
    let is_measured = rule.threshold.is_some() && matches!(work, Work::Amount(_));
    is_measured
        || rule
            .when
            .as_ref()
            .is_some_and(|when| when.reads(&work.name()))
}
