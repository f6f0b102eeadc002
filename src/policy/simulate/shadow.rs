//! What shadow rules and limits would have done, from the records that name them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::backtest::Tally;
use crate::domain::{
    audit::Line,
    call::{CallId, Effect},
};

const EXAMPLES: usize = 5;

/// What each shadow rule matched over a period, by rule name.
#[derive(Default, Serialize)]
pub struct ShadowReport {
    pub rules: BTreeMap<String, Matches>,
}

/// How often one shadow rule matched, and which verdicts it would have changed.
#[derive(Default, Serialize)]
pub struct Matches {
    pub matched: u64,
    /// By change, such as "hold instead of allow".
    pub changed: BTreeMap<String, Tally>,
    pub examples: Vec<CallId>,
}

impl ShadowReport {
    pub fn add(&mut self, line: &Line) {
        for shadow in &line.shadow {
            let rule = self.rules.entry(shadow.rule.clone()).or_default();
            rule.matched += 1;
            // Format 1 recorded what the rules alone said, even of a call that a repeat or a limit then denied.
            let was_stopped_anyway = line.code.is_some() && shadow.instead_of != Effect::Deny;
            if shadow.would != shadow.instead_of && !was_stopped_anyway {
                rule.changed
                    .entry(format!("{} instead of {}", shadow.would, shadow.instead_of))
                    .or_default()
                    .add(line.amount);
                if let Some(call) = line.call
                    && rule.examples.len() < EXAMPLES
                {
                    rule.examples.push(call);
                }
            }
        }
    }
}
