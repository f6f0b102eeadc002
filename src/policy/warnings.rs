//! What is valid, and is probably not what was meant.

use std::collections::BTreeSet;

use super::{Policy, Tool, derive::Work, schema::publish::is_portable_tool_name};
use crate::policy::config::Config;

impl Policy {
    pub fn warnings(&self, config: &Config) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for tool in self.tools.values() {
            warnings.extend(too_few_signers(tool, config));
            warnings.extend(shared_counters(tool));
            if !is_portable_tool_name(&tool.name) {
                warnings.insert(format!(
                    "model APIs refuse a tool called `{}`; use up to 64 letters, digits, `_` and `-`, starting with a letter",
                    tool.name
                ));
            }
        }
        warnings
    }
}

fn too_few_signers(tool: &Tool, config: &Config) -> Vec<String> {
    let (directory, mut warnings) = (&config.directory, Vec::new());
    let causes = tool
        .rules
        .iter()
        .map(|rule| &rule.cause)
        .chain(tool.limits.iter().map(|limit| &limit.cause));
    for needed in causes.filter_map(|cause| cause.requirement.as_ref()) {
        for agent in directory
            .agents
            .values()
            .filter(|agent| agent.may_call(&tool.name, &tool.action))
        {
            let others = directory
                .people
                .values()
                .filter(|person| Some(&person.name) != agent.owner.as_ref());
            let able = others
                .filter(|person| person.roles.iter().any(|role| needed.roles.contains(role)))
                .count();
            if able < needed.quorum && config.login.is_none() {
                warnings.push(format!(
                    "`{}` needs {needed}, and {able} could sign for `{}`, whose owner never counts",
                    needed.rule, agent.name
                ));
            }
        }
    }
    warnings
}

fn shared_counters(tool: &Tool) -> Vec<String> {
    let has_subject = tool
        .steps
        .iter()
        .any(|step| matches!(step.work, Work::Subject(_)));
    let has_customer = tool
        .steps
        .iter()
        .any(|step| matches!(step.work, Work::Customer(_)));
    let mut warnings = Vec::new();
    for limit in &tool.limits {
        for per in &limit.per {
            let reads = |path: &str| per.paths.iter().any(|read| read == path);
            // An expression that falls back from the customer to the subject needs only one of them.
            let falls_back = has_subject && reads("call.subject");
            let lacking = if reads("call.customer") && !has_customer && !falls_back {
                "customer"
            } else if reads("call.subject")
                && !has_subject
                && !(has_customer && reads("call.customer"))
            {
                "subject"
            } else {
                continue;
            };
            warnings.push(format!(
                "`{}` is per {lacking}, and `{}` has no `{lacking}`, so all its calls share one count; give it one with `extend`",
                limit.cause.name, tool.name
            ));
        }
    }
    warnings
}
