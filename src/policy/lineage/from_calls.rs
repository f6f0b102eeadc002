//! Format 1 kept no lineage. This makes one from its calls and its policies, so that files can be renamed across the upgrade.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde_json::Value as Json;

use super::{
    Memory,
    trace::Known,
    traits::{ActionTraits, ToolTraits, UpstreamTraits},
};
use crate::{
    domain::call::Call,
    policy::{
        Route,
        yaml::{Source, is_yaml},
    },
};

impl Memory {
    /// `calls` has the newest call of each tool, oldest first, with the text of its policy. `last` is the text of the
    /// policy that was loaded last.
    pub fn recall_format_1(&mut self, calls: &[(Arc<Call>, String)], last: &str) {
        // The record of the last load may have been pruned.
        let newest = calls.last().map_or("", |(_, bundle)| bundle);
        let last = tools_in(if last.is_empty() { newest } else { last });
        let mut tools = BTreeMap::new();
        let mut upstreams = BTreeMap::<String, UpstreamTraits>::new();
        for (call, bundle) in calls {
            let inputs = &call.inputs;
            let traits = tools_in(bundle).remove(&inputs.tool).unwrap_or_default();
            let traits = ToolTraits {
                upstream_ids: [inputs.upstream.clone()].into(),
                action: inputs.action.clone(),
                read: inputs.read,
                ..traits
            };
            tools.insert(inputs.tool.clone(), traits);
            upstreams.entry(inputs.upstream.clone()).or_default().url = call.url.clone();
            if !inputs.read {
                self.used_tools.insert(inputs.tool.clone());
            }
        }
        for (name, traits) in &last {
            let known = tools.entry(name.clone()).or_insert(traits.clone());
            // A move that was made before the upgrade must not stop the same files after it.
            known.upstream_ids.extend(traits.upstream_ids.clone());
        }

        let mut actions = BTreeMap::<String, ActionTraits>::new();
        for (name, traits) in tools {
            let action = actions.entry(traits.action.clone()).or_default();
            action.tool_ids.insert(name.clone());
            for upstream in &traits.upstream_ids {
                let upstream = upstreams.entry(upstream.clone()).or_default();
                if !traits.read {
                    upstream.write_routes.extend(traits.routes.iter().cloned());
                }
            }
            self.lineage.tools.push(Known {
                is_present: last.contains_key(&name),
                ..Known::new(&name, &name, traits)
            });
        }
        for (name, traits) in upstreams {
            self.lineage.upstreams.push(Known {
                is_present: last.values().any(|tool| tool.upstream_ids.contains(&name)),
                ..Known::new(&name, &name, traits)
            });
        }
        for (name, traits) in actions {
            self.lineage.actions.push(Known {
                is_present: last.values().any(|tool| tool.action == name),
                ..Known::new(&name, &name, traits)
            });
        }
    }
}

/// The tools of a stored policy. It is read loosely, since it may have what today's release refuses.
fn tools_in(bundle: &str) -> BTreeMap<String, ToolTraits> {
    let texts: BTreeMap<String, String> = serde_json::from_str(bundle).unwrap_or_default();
    let mut files: Vec<Json> = Vec::new();
    for (name, text) in &texts {
        if is_yaml(Path::new(name)) || name.starts_with("pack ") {
            files.extend(Source::new(name, text).parse());
        }
    }
    let mut tools = BTreeMap::new();
    for (name, tool) in files
        .iter()
        .filter_map(|file| file["tools"].as_object())
        .flatten()
    {
        tools.insert(name.clone(), traits_of(name, tool));
    }
    for extension in files
        .iter()
        .filter_map(|file| file["extend"].as_array())
        .flatten()
    {
        let targets = texts_of(&extension["for"]);
        for (name, traits) in &mut tools {
            if targets.contains(name) || targets.contains(&traits.action) {
                traits.subject = text_of(&extension["subject"]).or(traits.subject.take());
                traits.customer = text_of(&extension["customer"]).or(traits.customer.take());
            }
        }
    }
    tools
}

fn traits_of(name: &str, tool: &Json) -> ToolTraits {
    let mut routes: Vec<Route> = Vec::new();
    for text in texts_of(&tool["route"]) {
        routes.extend(text.parse());
    }
    if let Some(name) = tool["mcp"].as_str() {
        routes.extend(Route::for_mcp(name));
    }
    let only_reads = routes
        .iter()
        .any(|route| matches!(route.method.as_str(), "GET" | "HEAD"));
    ToolTraits {
        upstream_ids: text_of(&tool["upstream"]).into_iter().collect(),
        routes: routes.iter().map(Route::shape).collect(),
        matcher: text_of(&tool["match"]),
        action: text_of(&tool["action"]).unwrap_or(name.into()),
        read: only_reads || tool["read"] == true,
        subject: text_of(&tool["subject"]),
        customer: text_of(&tool["customer"]),
        ..ToolTraits::default()
    }
}

fn text_of(value: &Json) -> Option<String> {
    value.as_str().map(String::from)
}

/// One text, or a list of them.
fn texts_of(value: &Json) -> Vec<String> {
    match value.as_array() {
        Some(items) => items.iter().filter_map(text_of).collect(),
        None => text_of(value).into_iter().collect(),
    }
}
