//! `policy explain`: traces one stored, tested or made-up call through policy.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use crate::{
    cli::{
        Context, Done,
        output::{self, Sheet},
    },
    domain::{
        call::{Call, CallId, Found},
        redact::{Redactor, Rules, Secrets},
        time::Time,
    },
    policy::{
        Memory, Policy,
        config::Config,
        file::{CallFile, TestFile},
        simulate::{
            Simulated, Simulation,
            trace::{Check, Trace},
        },
        yaml::suggest,
    },
    store::{Opening, Store},
};

type Object = BTreeMap<String, Json>;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").args(["call", "test", "tool"]).required(true),
    after_help = "Examples:\n  tillkeeper policy explain call_0193…\n  tillkeeper policy explain --test 'a large refund waits'\n  \
        tillkeeper policy explain --tool refund_order --args '{\"order_id\":\"o-1\",\"amount\":240}' --facts '{\"order\":{…}}'"
)]
pub struct Options {
    /// A stored call, under the policy that judged it, or else the one in --policies
    call: Option<CallId>,
    /// One of the files' tests, by name
    #[arg(long, value_name = "NAME")]
    test: Option<String>,
    /// The tool of a made-up call
    #[arg(long)]
    tool: Option<String>,
    /// Its agent. The default is the first that has the tool
    #[arg(long, requires = "tool")]
    agent: Option<String>,
    /// Its arguments
    #[arg(long, requires = "tool", value_name = "JSON", value_parser = object)]
    args: Option<Object>,
    /// Each fact's fields, null for not found, or "unavailable"
    #[arg(long, requires = "tool", value_name = "JSON", value_parser = object)]
    facts: Option<Object>,
    /// The signed-in user's claims
    #[arg(long, requires = "tool", value_name = "JSON", value_parser = object)]
    user: Option<Object>,
    #[arg(long, requires = "tool", value_name = "TIME")]
    now: Option<Time>,
}

/// An option's value that should be a JSON object, and is not.
#[derive(Debug, thiserror::Error)]
#[error("this is not a JSON object: {0}")]
struct NotAnObject(serde_json::Error);

fn object(text: &str) -> Result<Object, NotAnObject> {
    serde_json::from_str(text).map_err(NotAnObject)
}

/// Prints the trace. `proposed` says that `policy` came from `--policies`.
pub async fn run(
    context: &Context,
    config: &Config,
    policy: Arc<Policy>,
    proposed: bool,
    options: Options,
) -> Done {
    let now = options.now.unwrap_or_else(Time::now);
    let simulated = if let Some(id) = options.call {
        stored(config, proposed, id).await?
    } else if let Some(name) = &options.test {
        let test = find_test(&policy, name)?;
        Simulation::of_test(config, &policy, test, now)
    } else {
        made_up(config, policy, options, now)?
    };
    let result = simulated.map_err(|error| {
        let why = error
            .to_string()
            .replace("under `facts`", "under `facts`, or in --facts");
        format!("cannot tell: {why}")
    })?;
    match result {
        Ok(judged) => {
            let trace = Trace::new(&judged);
            let secrets = Secrets::none();
            let redactor = Redactor {
                rules: &Rules::showing(&judged.call.inputs.not_cards),
                secrets: &secrets,
            };
            context.show(&redactor.clean(&trace), redactor.text(&describe(&trace)))
        }
        Err(refusal) => context.show(
            &json!({ "effect": "deny", "code": refusal.code, "reasons": [refusal.message] }),
            format!(
                "It gets `{}` before any rule. {}",
                refusal.code, refusal.message
            ),
        ),
    }
}

fn find_test<'p>(policy: &'p Policy, name: &str) -> Done<&'p TestFile> {
    if let Some(test) = policy.tests.iter().find(|test| test.name.value == name) {
        return Ok(test);
    }
    let names = policy.tests.iter().map(|test| &test.name.value);
    Err(format!("there is no test `{name}`; {}", suggest(name, names)).into())
}

/// Simulates the call that `--tool` and the options beside it describe.
fn made_up(config: &Config, policy: Arc<Policy>, options: Options, now: Time) -> Done<Simulated> {
    let tool = options.tool.ok_or("give a call, --test or --tool")?;
    let agent = match options.agent {
        Some(agent) => agent,
        None => default_agent(config, &policy, &tool),
    };
    let call = CallFile {
        agent,
        tool,
        args: options.args.unwrap_or_default(),
        headers: BTreeMap::new(),
        reference: None,
    };
    let facts = options.facts.unwrap_or_default();
    let user = options.user.map(|claims| json!(claims));
    Ok(Simulation::new(config, policy).judge_made_up(&call, &facts, user.as_ref(), now))
}

/// The first agent that has the tool, or else the first of all. The simulation reports an unknown tool or agent.
fn default_agent(config: &Config, policy: &Policy, tool: &str) -> String {
    let action = policy.tools.get(tool).map_or("", |tool| &tool.action);
    let agents = &config.directory.agents;
    let with_tool = agents.values().find(|agent| agent.may_call(tool, action));
    match with_tool.or(agents.values().next()) {
        Some(agent) => agent.name.clone(),
        None => String::new(),
    }
}

/// Simulates a stored call, under the policy that judged it unless another is proposed.
async fn stored(config: &Config, proposed: bool, id: CallId) -> Done<Simulated> {
    let store = Store::open(config, Opening::Existing).await?;
    let call = store.call(id).await?.ok_or_else(|| {
        format!("the store has no {id}; a read that was not held leaves only a record")
    })?;
    let mut policy = super::load_for(config, &store).await?;
    if !proposed && call.verdict.policy != policy.hash {
        match store
            .earlier_policy(&call.verdict.policy, config, &Memory::default())
            .await?
        {
            Some(then) => policy = Arc::new(then),
            None => output::remark(
                "note: the policy that judged it does not fit today's configuration, or its lists have been erased, so this trace uses today's.",
            ),
        }
    }
    let same = !proposed && call.verdict.policy == policy.hash;
    output::remark(&format!(
        "{id} got `{}` on arrival, and is now {}.",
        call.verdict.effect,
        call.state()
    ));
    if !same {
        output::remark("Limits and repeats count as empty here; `policy backtest` replays them.");
    }
    let mut simulated = Simulation::new(config, policy).judge_stored(&call);
    // Limits and repeats depended on other calls, so the stored verdict speaks for them.
    if same && let Ok(Ok(judged)) = &mut simulated {
        let mut stored = Call::clone(&call);
        stored.inputs = judged.call.inputs.clone();
        judged.call = Arc::new(stored);
    }
    Ok(simulated)
}

fn describe(trace: &Trace) -> String {
    let mut sheet = Sheet::default();
    describe_inputs(&mut sheet, trace);
    describe_checks(&mut sheet, "Rules", &trace.rules, "MATCH");
    describe_checks(&mut sheet, "Limits", &trace.limits, "ABOVE");
    describe_verdict(&mut sheet, trace);
    sheet.finish()
}

fn describe_inputs(sheet: &mut Sheet, trace: &Trace) {
    sheet.add(
        "Call",
        format!("{} by {}, with {}", trace.tool, trace.agent, trace.args),
    );
    for fact in &trace.facts {
        let value = match fact.found {
            Found::Yes => fact.value.to_string(),
            Found::No => "not found".into(),
            Found::Unreadable => "unreadable".into(),
        };
        sheet.add(
            "Facts",
            format!("{} ({}) = {value}", fact.name, fact.source),
        );
    }
    for (name, value) in &trace.values {
        sheet.add("Values", format!("{name} = {value}"));
    }
    if let Some(amount) = trace.amount {
        sheet.add("Amount", amount);
    }
    for (currency, rate) in trace.rates.iter().filter(|(key, _)| *key != "base") {
        let base = trace.rates.get("base").map_or("", String::as_str);
        sheet.add("Rate", format!("1 {currency} is {rate} {base}"));
    }
    if let Some(subject) = &trace.subject {
        sheet.add("Subject", subject);
    }
    if let Some(customer) = &trace.customer {
        sheet.add("Customer", customer);
    }
}

/// Adds a table of rules or limits. `yes` marks those that applied.
fn describe_checks(sheet: &mut Sheet, label: &str, checks: &[Check], yes: &str) {
    let mut rows = Vec::new();
    for check in checks {
        let mark = if check.matched { yes } else { "no" };
        let shadow = if check.shadow { " (shadow)" } else { "" };
        rows.push([
            mark.into(),
            check.name.clone(),
            format!("{}{shadow}", check.effect),
            check.why.clone(),
        ]);
    }
    for line in output::table(rows).lines() {
        sheet.add(label, line);
    }
}

fn describe_verdict(sheet: &mut Sheet, trace: &Trace) {
    for row in &trace.authority {
        sheet.add("Authority", row);
    }
    let effect = match trace.code {
        Some(code) => format!("{} ({code})", trace.effect),
        None => trace.effect.to_string(),
    };
    sheet.add(
        "Verdict",
        format!("{effect}, by {}", trace.decided_by.join(", ")),
    );
    for needed in &trace.requirements {
        sheet.add("Needs", format!("{needed} ({})", needed.rule));
    }
    if let Some(time) = trace.expires_at {
        sheet.add("Expires", time.to_string());
    }
    for reason in &trace.reasons {
        sheet.add("Reason", reason);
    }
    for (rule, note) in &trace.notes {
        sheet.add("Note", format!("{rule}: {note}"));
    }
    if let Some(answer) = &trace.answer {
        sheet.add("Answer", answer);
    }
}
