//! Compiles what rules, limits and repeats share: an effect with its approvers, and thresholds.

use super::Compiler;
use crate::{
    domain::{
        call::{Cause, Effect, Requirement},
        money::{Money, Threshold},
    },
    policy::{
        Tool,
        config::duration,
        file::ApproversFile,
        yaml::{At, List},
    },
};

/// The keys of a rule, limit or repeat that say what happens when it applies.
pub(super) struct Consequence<'f> {
    pub effect: &'f At<Effect>,
    pub approvers: &'f Option<At<ApproversFile>>,
    pub expires: &'f Option<At<String>>,
    pub reason: &'f Option<String>,
    pub answer: &'f Option<At<String>>,
}

impl Compiler<'_> {
    pub(super) fn cause(&mut self, name: &str, file: &Consequence<'_>) -> Cause {
        let is_hold = file.effect.value == Effect::Hold;
        if is_hold && file.approvers.is_none() {
            let problem = file.effect.problem("a hold needs `approvers`");
            self.problems
                .add(problem.help("add `approvers: { roles: [finance] }`"));
        }
        if !is_hold && (file.approvers.is_some() || file.expires.is_some()) {
            let problem = file
                .effect
                .problem("only a hold has `approvers` and `expires`");
            self.problems
                .add(problem.help("remove them, or write `effect: hold`"));
        }
        if let Some(answer) = file.answer {
            self.check_template(answer);
        }
        Cause {
            name: name.into(),
            effect: file.effect.value,
            reason: file.reason.clone(),
            answer: file.answer.as_ref().map(At::to_string),
            requirement: self.requirement(name, file.approvers),
            expires: duration(file.expires, &mut self.problems),
            ..Cause::default()
        }
    }

    fn requirement(
        &mut self,
        rule: &str,
        approvers: &Option<At<ApproversFile>>,
    ) -> Option<Requirement> {
        let approvers = approvers.as_ref()?;
        for role in &approvers.roles.items {
            self.check_role(role);
        }
        let quorum = approvers.quorum.as_deref().copied().map_or(1, usize::from);
        if quorum == 0 || approvers.roles.items.is_empty() {
            let problem = approvers.problem("nobody would have to sign");
            self.problems
                .add(problem.help("give a role, and a `quorum` of 1 or more"));
        }
        Some(Requirement {
            rule: rule.into(),
            roles: approvers.roles.texts(),
            quorum,
            passkey: approvers.passkey,
        })
    }

    pub(super) fn threshold(&mut self, list: &Option<List>) -> Option<Threshold> {
        let list = list.as_ref()?;
        if list.items.is_empty() {
            let problem = list.place.problem("this lists no amount");
            self.problems
                .add(problem.help("write one for each currency: `[100 USD, 90 EUR]`"));
        }
        let mut threshold = Threshold::default();
        for text in &list.items {
            let Some(money) = self.problems.read(text, str::parse::<Money>) else {
                continue;
            };
            if threshold.figure(money.currency).is_some() {
                let problem = text.problem(format!("{} is listed twice", money.currency.code()));
                self.problems.add(problem.help("keep one figure"));
            } else {
                threshold.0.push(money);
            }
        }
        Some(threshold)
    }

    /// Checks that the tool has an amount, if there is a threshold to compare it with.
    pub(super) fn check_measurable(&mut self, threshold: &Option<List>, tool: &Tool) {
        if let Some(list) = threshold
            && !tool.has_amount()
        {
            let problem = list.place.problem(format!(
                "`{}` has no amount to compare with this",
                tool.name
            ));
            self.problems
                .add(problem.help("give the tool an `amount`, or narrow this entry's `for`"));
        }
    }
}
