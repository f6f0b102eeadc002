//! What is valid, and is probably not what was meant.

mod signers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Expr, Limit, Policy, Tool, schema::publish::is_portable_tool_name};
use crate::{
    domain::{
        call::Effect,
        money::{Amount, Money, Threshold},
    },
    policy::config::{Config, UpstreamConfig},
};

impl Policy {
    /// What `policy check` points out in files that are valid.
    pub fn warnings(&self, config: &Config) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        warnings.extend(
            self.remarks
                .iter()
                .chain(&self.succession.warnings)
                .cloned(),
        );
        warnings.extend(unlinked_twins(self, config));
        warnings.extend(config.shared_callback_secrets());
        for role in config.directory.sees.keys() {
            if !config.directory.roles().any(|held| held == role) {
                warnings.insert(format!(
                    "nobody has the role `{role}`, which is under `roles`; check its spelling"
                ));
            }
        }
        for tool in self.tools.values() {
            warnings.extend(guests_share_a_budget(tool));
            warnings.extend(signers::too_few(tool, config));
            warnings.extend(signers::one_meets_two(tool, config));
            warnings.extend(signers::untold(tool, config));
            warnings.extend(holds_beyond_authority(tool));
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

/// Warns of each hold that can get an amount for which none of its roles has the authority. Such a call is denied.
fn holds_beyond_authority(tool: &Tool) -> Vec<String> {
    let rules = tool.rules.iter().filter(|rule| !rule.shadow);
    let limits = tool.limits.iter().filter(|limit| !limit.shadow);
    // What these stop is meant to be denied.
    let mut ceilings = Vec::new();
    for rule in rules.clone() {
        if rule.cause.effect == Effect::Deny && rule.when.iter().all(|when| is_about_currency(when))
        {
            ceilings.extend(&rule.threshold);
        }
    }
    for limit in limits.clone() {
        if limit.cause.effect == Effect::Deny && limit.when.is_none() {
            ceilings.extend(&limit.total);
        }
    }

    let causes = rules
        .map(|rule| &rule.cause)
        .chain(limits.map(|limit| &limit.cause));
    let mut gaps = BTreeMap::<String, Vec<String>>::new();
    for needed in causes.flat_map(|cause| &cause.requirements) {
        let rows = tool
            .authority()
            .iter()
            .filter(|row| needed.roles.contains(&row.role));
        let Some(bounds) = rows
            .map(|row| row.up_to.as_ref())
            .collect::<Option<Vec<_>>>()
        else {
            continue;
        };
        let is_above_all = |amount: Money, bounds: &[&Threshold]| {
            bounds
                .iter()
                .all(|bound| !bound.covers(Some(Amount::Exact(amount))))
        };
        let is_a_gap = |figure: &&Money| {
            let just_above = Money {
                minor: figure.minor.saturating_add(1),
                ..**figure
            };
            is_above_all(just_above, &bounds)
                && ceilings
                    .iter()
                    .all(|ceiling| !is_above_all(just_above, &[ceiling]))
        };
        if let Some(most) = bounds
            .iter()
            .flat_map(|bound| &bound.figures)
            .find(is_a_gap)
        {
            let hold = match needed.stage {
                Some(stage) => format!("stage {stage} of `{}`", needed.rule),
                None => format!("`{}`", needed.rule),
            };
            gaps.entry(most.to_string()).or_default().push(hold);
        }
    }
    let warning = |(most, holds): (String, Vec<String>)| {
        format!(
            "no role of {} has the authority for a `{}` above {most}, so such a call is denied and not held; add a role that has, or say so in a rule with `over` and `effect: deny`",
            holds.join(" or "),
            tool.action
        )
    };
    gaps.into_iter().map(warning).collect()
}

fn is_about_currency(condition: &Expr) -> bool {
    condition.paths.iter().all(|path| path == "amount.currency")
}

/// A refund that is too large to pass can be asked for in parts, unless a limit adds the parts up.
fn unbounded_splitting(tool: &Tool) -> Option<String> {
    let mut grouped_by = tool
        .limits
        .iter()
        .filter(|limit| !limit.shadow)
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

/// Warns of each limit per customer, where a call may have no customer.
fn guests_share_a_budget(tool: &Tool) -> Vec<String> {
    let Some(step) = tool.step_that_gives("customer") else {
        return Vec::new();
    };
    // With more than one name it has a fallback of its own.
    let may_be_null = match tool.paths_behind(step)[..] {
        [.., path] if path.starts_with("facts.") => step.work.paths().count() == 1,
        _ => false,
    };
    let is_by_customer_alone = |limit: &Limit| {
        let exprs = limit.per.iter().chain(&limit.when);
        let mut guards = exprs.filter(|expr| expr.bare_path.as_deref() != Some("call.customer"));
        limit
            .per
            .iter()
            .any(|per| per.bare_path.as_deref() == Some("call.customer"))
            && !guards.any(|expr| expr.reads("call.customer") || expr.reads("call.subject"))
    };
    let limits = tool
        .limits
        .iter()
        .filter(|limit| may_be_null && is_by_customer_alone(limit));
    limits
        .map(|limit| {
            format!(
                "`{}` is per customer, so guests, who have none, share one budget; write `per: [\"call.customer != null ? call.customer : call.subject\"]`",
                limit.cause.name
            )
        })
        .collect()
}

/// Warns of two upstreams that reach one account and do not say so. A payment through one would not stop the other.
fn unlinked_twins(policy: &Policy, config: &Config) -> Vec<String> {
    let identities = &policy.identities;
    let pays = |upstream: &&Arc<UpstreamConfig>| {
        let mut tools = policy.tools.values();
        tools.any(|tool| tool.upstream.name == upstream.name && tool.repeat.is_some())
    };
    let paying: Vec<_> = config.upstreams.values().filter(pays).collect();
    let mut warnings = Vec::new();
    for (index, one) in paying.iter().enumerate() {
        let linked = identities.merchant_ids(identities.upstreams.id(&one.name));
        for other in &paying[..index] {
            if one.url == other.url
                && one.auth == other.auth
                && !one.differs_from.contains(&other.name)
                && !other.differs_from.contains(&one.name)
                && !linked.contains(&identities.upstreams.id(&other.name))
            {
                warnings.push(format!(
                    "`{}` has the URL and secret of `{}`, and neither knows of the other's payments; give it `same_as: {}`, or `differs_from: {}`",
                    one.name, other.name, other.name, other.name
                ));
            }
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
