//! What is valid, and is probably not what was meant.

use std::collections::BTreeSet;

use super::{Expr, Policy, Tool, schema::publish::is_portable_tool_name};
use crate::{
    domain::call::{Effect, Requirement},
    policy::config::{Agent, Config, Directory},
};

impl Policy {
    /// What `policy check` points out in files that are valid.
    pub fn warnings(&self, config: &Config) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for tool in self.tools.values() {
            warnings.extend(too_few_signers(tool, config));
            warnings.extend(shared_counters(tool));
            warnings.extend(unbounded_splitting(tool));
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

/// Warns of each requirement that too few people could ever meet.
fn too_few_signers(tool: &Tool, config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();
    // With a company login, people who are not in the file can sign too.
    if config.login.is_some() {
        return warnings;
    }
    let of_rules = tool.rules.iter().map(|rule| &rule.cause);
    let of_limits = tool.limits.iter().map(|limit| &limit.cause);
    for cause in of_rules.chain(of_limits) {
        let Some(needed) = &cause.requirement else {
            continue;
        };
        for agent in config.directory.agents.values() {
            if !agent.may_call(&tool.name, &tool.action) {
                continue;
            }
            let able = count_signers(&config.directory, agent, needed);
            if able < needed.quorum {
                warnings.push(format!(
                    "`{}` needs {needed}, and {able} could sign for `{}`, whose owner never counts",
                    needed.rule, agent.name
                ));
            }
        }
    }
    warnings
}

fn count_signers(directory: &Directory, agent: &Agent, needed: &Requirement) -> usize {
    directory
        .people
        .values()
        .filter(|person| Some(&person.name) != agent.owner.as_ref())
        .filter(|person| person.roles.iter().any(|role| needed.roles.contains(role)))
        .count()
}

/// A refund that is too large to pass can be asked for in parts, unless a limit adds the parts up.
fn unbounded_splitting(tool: &Tool) -> Option<String> {
    let mut grouped_by = tool
        .limits
        .iter()
        .flat_map(|limit| &limit.per)
        .flat_map(|per| &per.paths);
    if tool.action != "refund" || grouped_by.any(|path| !path.starts_with("agent")) {
        return None;
    }
    let allows_small = tool.rules.iter().find(|rule| {
        rule.cause.effect == Effect::Allow && rule.threshold.is_some() && !rule.shadow
    })?;
    Some(format!(
        "`{}` lets a large refund pass as many small ones; add a limit with `per: [call.subject]`, and one for each customer",
        allows_small.cause.name
    ))
}

/// Warns of each limit that is counted per something that the tool does not have.
fn shared_counters(tool: &Tool) -> Vec<String> {
    let mut warnings = Vec::new();
    for limit in &tool.limits {
        for per in &limit.per {
            let Some(lacking) = lacking_name(tool, per) else {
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

/// `customer` or `subject`, if `per` needs it and the tool does not work it out.
fn lacking_name(tool: &Tool, per: &Expr) -> Option<&'static str> {
    let reads_customer = per.paths.iter().any(|path| path == "call.customer");
    let reads_subject = per.paths.iter().any(|path| path == "call.subject");
    let gets_customer = reads_customer && tool.step_that_gives("customer").is_some();
    let gets_subject = reads_subject && tool.step_that_gives("subject").is_some();
    // An expression that falls back from one to the other needs only one of them.
    if gets_customer || gets_subject {
        None
    } else if reads_customer {
        Some("customer")
    } else if reads_subject {
        Some("subject")
    } else {
        None
    }
}
