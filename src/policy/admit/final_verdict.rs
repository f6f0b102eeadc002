//! Turns the rules' verdict into the final one, once repeats, limits and authority have had their say.

use std::sync::Arc;

use super::WorkingSet;
use crate::{
    domain::{
        call::{CallId, Cause, Code, Effect, Inputs, Requirement, Standing, State},
        time::Time,
    },
    policy::RuleVerdict,
};

#[derive(Default)]
pub(super) struct FinalVerdict {
    /// All have the same effect.
    pub causes: Vec<Arc<Cause>>,
    /// Set for a denial.
    pub code: Option<Code>,
    /// The call that this one repeats.
    pub original: Option<CallId>,
    pub standings: Vec<Standing>,
}

impl FinalVerdict {
    pub fn denial(causes: Vec<Arc<Cause>>, code: Code) -> Self {
        Self {
            causes,
            code: Some(code),
            ..Self::default()
        }
    }

    pub fn effect(&self) -> Effect {
        self.causes
            .first()
            .map_or(Effect::Deny, |cause| cause.effect)
    }
}

impl WorkingSet {
    pub(super) fn final_verdict(&self, rules: &RuleVerdict, inputs: &Inputs) -> FinalVerdict {
        if rules.effect == Effect::Deny {
            return FinalVerdict::denial(rules.causes.clone(), rules.code);
        }
        let mut verdict = FinalVerdict {
            causes: rules.causes.clone(),
            ..FinalVerdict::default()
        };

        if let Some((cause, original)) = self.find_repeat(rules) {
            if cause.effect == Effect::Deny {
                return FinalVerdict {
                    original,
                    ..FinalVerdict::denial(vec![cause], Code::Duplicate)
                };
            }
            verdict.original = original;
            verdict.causes.push(cause);
        }
        for (limit, share) in &rules.limits {
            let standing = self.check_limit(limit, share, inputs.amount);
            if standing.exceeded {
                verdict.causes.push(limit.cause.clone());
            }
            verdict.standings.push(standing);
        }

        let strongest = verdict.causes.iter().map(|cause| cause.effect).max();
        verdict
            .causes
            .retain(|cause| Some(cause.effect) == strongest);
        if strongest == Some(Effect::Deny) {
            verdict.code = Some(Code::LimitExceeded);
        } else if let Some(cause) = beyond_authority(&requirements(&verdict.causes, rules), inputs)
        {
            verdict.causes = vec![cause];
            verdict.code = Some(Code::Denied);
        }
        verdict
    }

    /// The cause to add if the call repeats another, and that other call where it is known.
    fn find_repeat(&self, rules: &RuleVerdict) -> Option<(Arc<Cause>, Option<CallId>)> {
        let (repeat, tag) = rules.repeat_to_check()?;
        let is_recent = |ended: Time| ended + repeat.window > self.now;
        if self
            .forgotten_repeat
            .is_some_and(|(earlier, ended)| earlier == tag && is_recent(ended))
        {
            return Some((repeat.cause.clone(), None));
        }

        let original = self
            .tagged(tag)
            .filter(|call| call.may_be_repeated() && call.ended_at.is_none_or(is_recent))
            .max_by_key(|call| (call.state() == State::Succeeded, call.number))?;
        let fate = match original.state() {
            State::Succeeded => "which was paid",
            State::Rejected => "which a person rejected, so it was not paid",
            State::Executing | State::OutcomeUnknown => "which may have been paid",
            _ => "which is still waiting and has not been paid",
        };
        let reason = match &repeat.cause.reason {
            Some(own) => format!("{own} It repeats {}, {fate}.", original.id),
            None => format!("It repeats {}, {fate}.", original.id),
        };
        let cause = Cause {
            reason: Some(reason),
            ..Cause::clone(&repeat.cause)
        };
        Some((Arc::new(cause), Some(original.id)))
    }
}

/// What the causes of a hold ask for, with only the roles that have authority over the amount.
pub(super) fn requirements(causes: &[Arc<Cause>], rules: &RuleVerdict) -> Vec<Requirement> {
    let asked = causes.iter().filter_map(|cause| cause.requirement.as_ref());
    asked.map(|requirement| rules.narrow(requirement)).collect()
}

/// The denial for a hold that no role could satisfy.
pub(super) fn beyond_authority(
    requirements: &[Requirement],
    inputs: &Inputs,
) -> Option<Arc<Cause>> {
    let impossible = requirements
        .iter()
        .find(|requirement| requirement.roles.is_empty())?;
    let amount = inputs
        .amount
        .map_or("this".into(), |amount| amount.to_string());
    let reason = format!("Nobody has the authority to approve {amount}.");
    let note = format!(
        "No role of `{}` has an authority row that covers the amount.",
        impossible.rule
    );
    Some(Cause::denial("authority", reason, Some(note)))
}
