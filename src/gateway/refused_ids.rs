//! The ids in a write that was refused before it became a call. Its record keeps them, so that a search finds it.

use std::sync::Arc;

use super::live_config::LiveConfig;
use crate::{
    domain::{
        audit::Details,
        call::Request,
        search::{REFUSED_IDS, ids_in},
        wire::{Map, Value, form, path},
    },
    policy::Tool,
};

/// Of a larger body nothing is read. It was refused, so no room has been made for it.
const BODY_BYTES: usize = 64 << 10;

/// What an agent asked of a tool, as far as that can be read.
#[derive(Clone)]
pub struct RefusedIds {
    pub(super) tool: Arc<Tool>,
    /// Only those that the tool declares, since nothing says what any other may hold.
    args: Map,
    reference: Option<String>,
}

impl RefusedIds {
    pub fn new(tool: &Arc<Tool>, args: Option<&Map>, reference: Option<&str>) -> Self {
        let declared = &tool.schema.root.properties;
        let given = args.into_iter().flatten();
        let kept = given.filter(|(name, value)| {
            declared.contains_key(*name) && value.held_bytes() < BODY_BYTES
        });
        Self {
            tool: tool.clone(),
            args: kept
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
            reference: reference.map(String::from),
        }
    }

    /// For a request that did not fit the tool. Its arguments are read loosely, wherever they are.
    pub(super) fn of_request(tool: &Arc<Tool>, request: &Request, reference: Option<&str>) -> Self {
        let (path, query) = request.path_and_query();
        let body = if request.body.len() <= BODY_BYTES {
            &request.body
        } else {
            ""
        };
        let mut args = Map::new();
        let document = Value::read_within(body, 16 * BODY_BYTES);
        for text in [query, if document.is_none() { body } else { "" }] {
            for (name, value) in form::pairs(text).unwrap_or_default() {
                args.insert(name, Value::Text(value));
            }
        }
        if let Some(Value::Map(fields)) = document {
            // GraphQL has them one level down.
            let variables = fields.get("variables").and_then(Value::as_map).cloned();
            args.extend(fields.into_iter().chain(variables.unwrap_or_default()));
        }
        let segments = path::segments(path).unwrap_or_default();
        for route in &tool.routes {
            args.extend(route.bind(&request.method, &segments).unwrap_or_default());
        }
        Self::new(tool, Some(&args), reference)
    }

    /// Nothing for a read, and nothing that policy redacts.
    pub(super) fn details(&self, live: &LiveConfig) -> Details {
        if self.tool.read {
            return Vec::new();
        }
        let redactor = live.redactor(&self.tool);
        let args = Value::read_within(redactor.clean(&self.args).json(), 16 * BODY_BYTES)
            .unwrap_or_default();
        let reference = self.reference.as_ref().map(|text| {
            redactor
                .changed_field("reference", text)
                .unwrap_or_else(|| text.clone())
        });
        let mut ids = Vec::from_iter(reference.as_deref());
        ids_in(&args, &mut ids);
        if ids.is_empty() {
            return Vec::new();
        }
        let mut details = vec![(REFUSED_IDS, redactor.clean(&ids))];
        // Only its key says whether 1042 is an order or a customer, and an erasure must know.
        let mut numbers = args.as_map().cloned().unwrap_or_default();
        numbers.extend(
            reference
                .as_deref()
                .map(|text| ("reference".into(), text.into())),
        );
        numbers.retain(|_, value| {
            let is_number = |id: &str| id.bytes().all(|byte| byte.is_ascii_digit());
            value
                .as_id()
                .is_some_and(|id| is_number(id) && ids.contains(&id))
        });
        if !numbers.is_empty() {
            details.push(("args", redactor.clean(&numbers)));
        }
        details
    }
}
