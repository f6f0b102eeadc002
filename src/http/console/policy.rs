//! The policy in force, freezes, and the form that explains a made-up call.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use serde_json::Value as Json;

use super::{Frame, PageResult, format, page, session::SignedIn};
use crate::{
    domain::{
        time::{Time, format_duration},
        wire::Value,
    },
    gateway::control::{Backlog, settings},
    policy::{
        Policy,
        file::CallFile,
        simulate::{Simulation, trace::Trace},
    },
};

#[derive(Template)]
#[template(path = "policy.html")]
struct Page<'a> {
    frame: Frame,
    visit: &'a SignedIn,
    policy: &'a Policy,
    /// Action, role and bound.
    authority: BTreeSet<(&'a String, &'a String, String)>,
    actions: BTreeSet<&'a String>,
    upstreams: Vec<(String, Vec<(String, String)>)>,
    notifications: Vec<(String, Backlog)>,
    explained: Option<Result<Trace, String>>,
}

pub(super) async fn show(visit: SignedIn) -> PageResult {
    let (live, policy) = (&visit.live, &*visit.live.policy);
    let authority = policy
        .tools
        .values()
        .flat_map(|tool| {
            tool.authority().iter().map(|row| {
                (
                    &tool.action,
                    &row.role,
                    row.up_to
                        .as_ref()
                        .map_or("Any amount".into(), format::grouped),
                )
            })
        })
        .collect();
    let describe = |mut upstream: Json| {
        (
            upstream["name"]
                .take()
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            format::rows(&Value::from_serde(&upstream), ""),
        )
    };
    Ok(page(&Page {
        frame: visit.frame("Policy").await?,
        visit: &visit,
        policy,
        authority,
        actions: policy
            .tools
            .values()
            .filter(|tool| !tool.read)
            .map(|tool| &tool.action)
            .collect(),
        upstreams: settings::upstreams(live, &visit.reconciled().await?)
            .into_iter()
            .map(describe)
            .collect(),
        notifications: visit.notifications().await?,
        explained: visit
            .request
            .optional("tool")
            .map(|tool| explain(&visit, tool)),
    }))
}

fn explain(visit: &SignedIn, tool: String) -> Result<Trace, String> {
    let object = |name: &str| -> Result<BTreeMap<String, Json>, String> {
        serde_json::from_str(&visit.request.optional(name).unwrap_or("{}".into()))
            .map_err(|error| format!("The {name} are not a JSON object: {error}."))
    };
    let call = CallFile {
        agent: visit.request.field("agent").into(),
        tool,
        args: object("arguments")?,
        headers: BTreeMap::new(),
        reference: None,
    };
    let user = Some(object("claims")?)
        .filter(|claims| !claims.is_empty())
        .map(|claims| serde_json::json!(claims));
    let judged = Simulation::new(&visit.live.config, visit.live.policy.clone()).judge_made_up(
        &call,
        &object("facts")?,
        user.as_ref(),
        Time::now(),
    );
    judged
        .map_err(|why| format!("Cannot tell: {why}."))?
        .map(|judged| Trace::new(&judged))
        .map_err(|refusal| refusal.message)
}
