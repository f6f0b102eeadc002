//! Arguments that an MCP server wants repeated in headers, so that its proxies can route by them.

use serde_json::Value as Json;

use crate::domain::wire::{Value, mcp};

/// One argument that is repeated in a header.
pub(super) struct Mirror {
    pub header: String,
    /// Where the argument is, among the tool's arguments.
    path: Vec<String>,
}

impl Mirror {
    /// Each `x-mcp-header` in a tool's input schema.
    pub fn all_in(schema: &Json) -> Vec<Self> {
        let mut mirrors = Vec::new();
        collect(schema, &mut Vec::new(), &mut mirrors);
        mirrors
    }

    /// The header's value for a call. `None` if the argument is absent or null.
    pub fn value_in(&self, arguments: &Value) -> Option<String> {
        let value = arguments.at(self.path.iter().map(String::as_str))?;
        if value.is_null() {
            return None;
        }
        match value.as_id() {
            Some(text) => Some(mcp::encode_header(text)),
            None => Some(value.to_string()),
        }
    }
}

/// The recursion is bounded, since serde_json bounds a document's depth.
fn collect(schema: &Json, path: &mut Vec<String>, mirrors: &mut Vec<Mirror>) {
    if let Some(name) = schema["x-mcp-header"].as_str() {
        mirrors.push(Mirror {
            header: format!("mcp-param-{name}"),
            path: path.clone(),
        });
    }
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    for (name, inner) in properties {
        path.push(name.clone());
        collect(inner, path, mirrors);
        path.pop();
    }
}
