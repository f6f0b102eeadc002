//! Drafts tools from an OpenAPI file.

use std::collections::BTreeSet;

use serde_json::json;

use super::openapi::Operation;
use crate::policy::Route;

const HEADING: &str = "# Drafted from an OpenAPI file. Keep the tools and arguments that agents need; no rule allows them yet.\nversion: 1\n\ntools:";
const MAX_NAME_CHARS: usize = 90;

/// Writes a policy file with one tool for each operation.
/// Text from the OpenAPI file is written as JSON, which is YAML too, so that it stays text.
pub fn tools(upstream: &str, operations: &[&Operation<'_>]) -> String {
    let mut text = String::new();
    let mut names = BTreeSet::new();
    for operation in operations {
        let route = operation.route();
        if route.parse::<Route>().is_err() {
            text += &format!("\n  # No tool can have the route {}.\n", json!(route));
            continue;
        }
        let mut name = tool_name(upstream, operation);
        if !names.insert(name.clone()) {
            // The text only grows, so its length is a suffix that no other tool has.
            name += &format!("_{}", text.len());
        }
        text += &format!("\n  {name}:\n");
        text += &tool_keys(upstream, operation);
    }
    let empty = if names.is_empty() { " {}\n" } else { "" };
    format!("{HEADING}{empty}{text}")
}

fn tool_name(upstream: &str, operation: &Operation<'_>) -> String {
    let route = operation.route();
    let given = operation.definition()["operationId"]
        .as_str()
        .unwrap_or(&route);
    let words: Vec<_> = given
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    let name = format!("{upstream}_{}", words.join("_"));
    name.chars().take(MAX_NAME_CHARS).collect()
}

/// The lines under a tool's name.
fn tool_keys(upstream: &str, operation: &Operation<'_>) -> String {
    let mut text = String::new();
    if let Some(summary) = operation.definition()["summary"].as_str() {
        text += &format!("    description: {}\n", json!(summary));
    }
    text += &format!("    upstream: {}\n", json!(upstream));
    text += &format!("    route: {}\n", json!(operation.route()));
    if operation.takes_form() {
        text += "    body: \"form\"\n";
    }
    let query: Vec<_> = operation
        .query_parameters()
        .map(|parameter| &parameter["name"])
        .collect();
    let is_default_query = match operation.method {
        "GET" | "HEAD" => true,
        "DELETE" => operation.definition()["requestBody"].is_null(),
        _ => query.is_empty(),
    };
    if !is_default_query {
        text += &format!("    query: {}\n", json!(query));
    }
    text += &format!("    args: {}\n", operation.arguments());
    if operation.method != "GET" && operation.moves_money() {
        text += "    # It may move money. Give it an `action` and a `subject`, and say where its amount is.\n    amount: unknown\n";
    }
    text
}
