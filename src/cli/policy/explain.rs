//! `policy explain`.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use crate::{
    cli::{
        Context, Done,
        output::{self, Sheet},
    },
    domain::{
        call::{Call, CallId, Found},
        redact::{Redactor, Secrets},
        time::Time,
    },
    policy::{
        Policy,
        config::Config,
        file::CallFile,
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

fn object(text: &str) -> Result<Object, String> {
    serde_json::from_str(text).map_err(|error| format!("this is not a JSON object: {error}"))
}

pub async fn run(
    context: &Context,
    config: &Config,
    policy: Arc<Policy>,
    proposed: bool,
    options: Options,
) -> Done {
    let (mut simulation, now) = (
        Simulation::new(config, policy.clone()),
        options.now.unwrap_or_else(Time::now),
    );
    let rehearsed = match (options.call, &options.test, options.tool) {
        (Some(id), ..) => stored(config, policy, proposed, id).await?,
        (_, Some(name), _) => {
            let names = policy.tests.iter().map(|test| &test.name.value);
            let test = policy.tests.iter().find(|test| test.name.value == *name);
            simulation.play(
                test.ok_or_else(|| format!("there is no test `{name}`; {}", suggest(name, names)))?,
                now,
            )
        }
        (_, _, tool) => {
            let (tool, agents) = (tool.unwrap_or_default(), &config.directory.agents);
            let action = policy
                .tools
                .get(&tool)
                .map(|tool| tool.action.as_str())
                .unwrap_or_default();
            let first = agents
                .values()
                .find(|agent| agent.may_call(&tool, action))
                .or(agents.values().next());
            let agent = options
                .agent
                .or(first.map(|agent| agent.name.clone()))
                .unwrap_or_default();
            let call = CallFile {
                agent,
                tool,
                args: options.args.unwrap_or_default(),
                headers: BTreeMap::new(),
                reference: None,
            };
            simulation.judge_made_up(
                &call,
                &options.facts.unwrap_or_default(),
                options.user.map(|claims| json!(claims)).as_ref(),
                now,
            )
        }
    };
    match rehearsed.map_err(|why| {
        format!(
            "cannot tell: {}",
            why.to_string()
                .replace("under `facts`", "under `facts`, or in --facts")
        )
    })? {
        Ok(judged) => {
            let (trace, secrets) = (Trace::new(&judged), Secrets::none());
            let redactor = Redactor::basic(&secrets);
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

async fn stored(
    config: &Config,
    mut policy: Arc<Policy>,
    proposed: bool,
    id: CallId,
) -> Done<Simulated> {
    let store = Store::open(config, Opening::Existing).await?;
    let call = store.call(id).await?.ok_or_else(|| {
        format!("the store has no {id}; a read that was not held leaves only a record")
    })?;
    if !proposed && call.verdict.policy != policy.hash {
        match store
            .policy(&call.verdict.policy)
            .await?
            .and_then(|bundle| Policy::from_bundle(config, &bundle))
        {
            Some(then) => policy = Arc::new(then),
            None => output::remark(
                "note: the policy that judged it does not fit today's configuration, so this trace uses today's.",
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
    let mut rehearsed = Simulation::new(config, policy).judge_stored(&call);
    // Limits and repeats depended on other calls, so the stored judgement speaks for them.
    if same && let Ok(Ok(judged)) = &mut rehearsed {
        let mut stored = Call::clone(&call);
        stored.inputs = judged.call.inputs.clone();
        judged.call = Arc::new(stored);
    }
    Ok(rehearsed)
}

fn describe(trace: &Trace) -> String {
    let mut sheet = Sheet::default();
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
    trace
        .values
        .iter()
        .for_each(|(name, value)| sheet.add("Values", format!("{name} = {value}")));
    trace
        .amount
        .iter()
        .for_each(|amount| sheet.add("Amount", amount));
    trace
        .subject
        .iter()
        .for_each(|subject| sheet.add("Subject", subject));
    trace
        .customer
        .iter()
        .for_each(|customer| sheet.add("Customer", customer));
    for (label, checks, yes) in [
        ("Rules", &trace.rules, "MATCH"),
        ("Limits", &trace.limits, "ABOVE"),
    ] {
        let row = |check: &Check| {
            let effect = format!(
                "{}{}",
                check.effect,
                if check.shadow { " (shadow)" } else { "" }
            );
            [
                if check.matched { yes } else { "no" }.into(),
                check.name.clone(),
                effect,
                check.why.clone(),
            ]
        };
        output::table(checks.iter().map(row))
            .lines()
            .for_each(|line| sheet.add(label, line));
    }
    trace
        .authority
        .iter()
        .for_each(|row| sheet.add("Authority", row));
    let code = trace
        .code
        .map(|code| format!(" ({code})"))
        .unwrap_or_default();
    sheet.add(
        "Verdict",
        format!("{}{code}, by {}", trace.effect, trace.decided_by.join(", ")),
    );
    trace
        .requirements
        .iter()
        .for_each(|needed| sheet.add("Needs", format!("{needed} ({})", needed.rule)));
    trace
        .reasons
        .iter()
        .for_each(|reason| sheet.add("Reason", reason));
    trace
        .notes
        .iter()
        .for_each(|(rule, note)| sheet.add("Note", format!("{rule}: {note}")));
    trace
        .answer
        .iter()
        .for_each(|answer| sheet.add("Answer", answer));
    sheet.finish()
}
