//! Drafts tools from an OpenAPI file.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::coverage::Route;

/// Schemas may refer to themselves.
const DEPTH: usize = 4;
const MAX_REFERENCES: usize = 16;

pub fn resolve<'d>(document: &'d Json, mut value: &'d Json) -> &'d Json {
    for _ in 0..MAX_REFERENCES {
        match value["$ref"]
            .as_str()
            .and_then(|pointer| document.pointer(pointer.strip_prefix('#')?))
        {
            Some(target) => value = target,
            None => break,
        }
    }
    value
}

/// Only what is plain to see. Whatever is left out stays undeclared, and so is refused.
fn simplify(document: &Json, schema: &Json, depth: usize) -> Json {
    let (schema, mut simple) = (resolve(document, schema), json!({}));
    for key in ["type", "enum", "minimum", "maximum", "maxLength"]
        .into_iter()
        .filter(|key| !schema[key].is_null())
    {
        simple[key] = schema[key].clone();
    }
    let Some(depth) = depth.checked_sub(1) else {
        return simple;
    };
    if schema["items"].is_object() {
        simple["items"] = simplify(document, &schema["items"], depth);
    }
    for part in schema["allOf"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|part| resolve(document, part))
        .chain([schema])
    {
        for (name, inner) in part["properties"].as_object().into_iter().flatten() {
            let required = part["required"]
                .as_array()
                .is_some_and(|names| names.contains(&json!(name)));
            declare(
                &mut simple,
                name,
                simplify(document, inner, depth),
                required,
            );
        }
    }
    simple
}

fn declare(object: &mut Json, name: &str, schema: Json, required: bool) {
    let is_new = object["properties"][name].is_null();
    object["properties"][name] = schema;
    if required && is_new {
        object["required"] = object["required"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .chain([json!(name)])
            .collect();
    }
}

fn query_parameters<'d>(
    document: &'d Json,
    route: &'d Route<'_>,
) -> impl Iterator<Item = &'d Json> {
    let lists = [route.item, route.operation()]
        .into_iter()
        .filter_map(|holder| holder["parameters"].as_array());
    let parameters = lists
        .flatten()
        .map(|parameter| resolve(document, parameter));
    parameters.filter(|parameter| parameter["in"] == "query")
}

/// One schema for query and body, and whether the body is a form.
pub fn arguments(document: &Json, route: &Route<'_>) -> (Json, bool) {
    let content = &resolve(document, &route.operation()["requestBody"])["content"];
    let (json, form) = (
        &content["application/json"],
        &content["application/x-www-form-urlencoded"],
    );
    let is_form = json.is_null() && !form.is_null();
    let mut args = simplify(
        document,
        &(if is_form { form } else { json })["schema"],
        DEPTH,
    );
    for parameter in query_parameters(document, route) {
        let name = parameter["name"].as_str().unwrap_or_default();
        declare(
            &mut args,
            name,
            simplify(document, &parameter["schema"], DEPTH),
            parameter["required"] == true,
        );
    }
    args["type"] = "object".into();
    (args, is_form)
}

/// Text from the file is written as JSON, which is YAML too, so that it stays text.
pub fn tools(document: &Json, upstream: &str, routes: &[Route<'_>]) -> String {
    let (mut text, mut names) = (String::new(), BTreeSet::new());
    for route in routes.iter().filter(|route| route.tools.is_empty()) {
        let line = format!("{} {}", route.method, route.path);
        if line.parse::<crate::policy::Route>().is_err() {
            text += &format!("\n  # No tool can have the route {}.\n", json!(line));
            continue;
        }
        let given = route.operation()["operationId"].as_str().unwrap_or(&line);
        let words: Vec<_> = given
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let mut name: String = format!("{upstream}_{}", words.join("_"))
            .chars()
            .take(90)
            .collect();
        if !names.insert(name.clone()) {
            name += &format!("_{}", text.len());
        }
        text += &format!("\n  {name}:\n");
        let (args, is_form) = arguments(document, route);
        let body = json!(is_form.then_some("form"));
        let summary = json!(route.operation()["summary"].as_str());
        let query: Vec<_> = query_parameters(document, route)
            .map(|parameter| &parameter["name"])
            .collect();
        let is_usual = match route.method.as_str() {
            "GET" | "HEAD" => true,
            "DELETE" => route.operation()["requestBody"].is_null(),
            _ => query.is_empty(),
        };
        for (key, value) in [
            ("description", summary),
            ("upstream", json!(upstream)),
            ("route", json!(line)),
            ("body", body),
            ("query", json!((!is_usual).then_some(query))),
            ("args", args),
        ] {
            text.extend((!value.is_null()).then(|| format!("    {key}: {value}\n")));
        }
        if route.moves_money && route.method != "GET" {
            text += "    # It may move money. Give it an `action` and a `subject`, and say where its amount is.\n    amount: unknown\n";
        }
    }
    format!(
        "# Drafted from an OpenAPI file. Keep the tools and arguments that agents need; no rule allows them yet.\nversion: 1\n\ntools:{}",
        if names.is_empty() { " {}\n" } else { "" }
    ) + &text
}
