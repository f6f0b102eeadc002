//! The policy in force, freezes, and the form that explains a made-up call.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use serde_json::Value as Json;

use super::{Frame, Shown, format, page, session::Visit};
use crate::{
    domain::{time::format_duration, wire::Value},
    gateway::control::settings,
    policy::{
        Policy,
        file::CallFile,
        simulate::{Rehearsal, trace::Trace},
    },
    store::Backlog,
    system::clock,
};

#[derive(Template)]
#[template(path = "policy.html")]
struct Page<'a> {
    frame: Frame,
    visit: &'a Visit,
    policy: &'a Policy,
    /// Action, role and bound.
    authority: BTreeSet<(&'a String, &'a String, String)>,
    actions: BTreeSet<&'a String>,
    upstreams: Vec<(String, Vec<(String, String)>)>,
    notifications: Vec<(String, Backlog)>,
    explained: Option<Result<Trace, String>>,
}

pub(super) async fn show(visit: Visit) -> Shown {
    let (setup, policy) = (&visit.setup, &*visit.setup.policy);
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
        upstreams: settings::upstreams(setup, &visit.gateway.store.registry().await?.reconciled)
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

fn explain(visit: &Visit, tool: String) -> Result<Trace, String> {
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
    let judged = Rehearsal::new(&visit.setup.config, visit.setup.policy.clone()).judge_made_up(
        &call,
        &object("facts")?,
        user.as_ref(),
        clock::now(),
    );
    judged
        .map_err(|why| format!("Cannot tell: {why}."))?
        .map(|judged| Trace::new(&judged))
        .map_err(|refusal| refusal.message)
}
