//! The schema that agents are shown. A model API refuses a whole request if one tool's schema has a keyword
//! that it does not take, so this keeps to what Anthropic's, OpenAI's and Gemini's all take, and says the rest
//! in words. The gateway still enforces the full schema.

use serde_json::{Map, Value as Json, json};

/// The longest name of a tool or an argument that every model API takes.
const MAX_NAME_CHARS: usize = 64;

/// Whether every model API takes this as the name of a tool.
pub fn is_portable_tool_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic()) && is_plain(name, &['_', '-'])
}

fn is_plain(name: &str, marks: &[char]) -> bool {
    (1..=MAX_NAME_CHARS).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}

/// A tool's arguments, as agents are shown them.
pub struct Published {
    pub schema: Json,
    /// Sentences for the tool's description: the conditions that span several arguments.
    pub conditions: Vec<String>,
}

impl Published {
    pub(super) fn new(full: &Json) -> Self {
        let (schema, conditions) = reduce(full, "object");
        Self { schema, conditions }
    }
}

/// One value's schema, with the rest in its description. `None` if it takes no value but null.
fn publish_value(full: &Json) -> Option<Json> {
    let mut types = types_of(full);
    if *full == false || types == ["null"] {
        return None;
    }
    types.retain(|name| *name != "null");

    let (mut schema, mut sentences) = reduce(full, types.first().unwrap_or(&"string"));
    match types.len() {
        0 => sentences.push("It need not be text.".into()),
        1 => {}
        _ => sentences.push(format!("Its type may also be {}.", types[1..].join(" or "))),
    }
    if let Some(description) = describe(schema["description"].as_str(), &sentences) {
        schema["description"] = description.into();
    }
    Some(schema)
}

/// An author's own description, followed by our sentences.
pub fn describe(own: Option<&str>, sentences: &[String]) -> Option<String> {
    let parts: Vec<_> = own
        .into_iter()
        .chain(sentences.iter().map(String::as_str))
        .collect();
    if parts.is_empty() {
        None
    } else {
        Some(parts.join(" "))
    }
}

/// The types that a schema admits, as far as it says or implies. None means any.
fn types_of(schema: &Json) -> Vec<&str> {
    let mut types = Vec::new();
    if let Some(name) = schema["type"].as_str() {
        types.push(name);
    } else if let Some(names) = schema["type"].as_array() {
        types.extend(names.iter().filter_map(Json::as_str));
    } else if let Some(choices) = choices_of(schema) {
        types.extend(choices.iter().map(type_of_value));
    } else if schema.get("properties").is_some() || schema.get("additionalProperties").is_some() {
        types.push("object");
    } else if schema.get("items").is_some() {
        types.push("array");
    } else {
        let branches = ["oneOf", "anyOf", "allOf"]
            .iter()
            .filter_map(|keyword| schema[keyword].as_array());
        types.extend(branches.flatten().flat_map(types_of));
    }

    let mut distinct = Vec::new();
    for name in types {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    distinct
}

fn choices_of(schema: &Json) -> Option<&[Json]> {
    match schema.get("const") {
        Some(only) => Some(std::slice::from_ref(only)),
        None => schema["enum"].as_array().map(Vec::as_slice),
    }
}

fn type_of_value(value: &Json) -> &str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.is_f64() => "number",
        Json::Number(_) => "integer",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

/// The portable keywords of a value of type `kind`, and a sentence for each of the others.
fn reduce(full: &Json, kind: &str) -> (Json, Vec<String>) {
    let mut schema = json!({ "type": kind });
    let mut sentences = Vec::new();
    match kind {
        "object" => publish_properties(full, &mut schema, &mut sentences),
        // OpenAI and Gemini refuse a list that does not say what it holds.
        "array" => {
            schema["items"] = publish_value(&full["items"]).unwrap_or(json!({ "type": "string" }))
        }
        _ => {}
    }
    if let Some(choices) = choices_of(full) {
        publish_choices(choices, &mut schema, &mut sentences);
    }

    for (keyword, value) in full.as_object().into_iter().flatten() {
        match (keyword.as_str(), kind) {
            ("description", _)
            | ("minimum" | "maximum", "integer" | "number")
            | ("minLength" | "maxLength" | "pattern", "string")
            | ("minItems" | "maxItems", "array") => schema[keyword] = value.clone(),
            ("type" | "properties" | "required" | "items" | "enum" | "const" | "title", _) => {}
            _ => sentences.extend(in_words(keyword, value, full)),
        }
    }
    (schema, sentences)
}

fn publish_properties(full: &Json, schema: &mut Json, sentences: &mut Vec<String>) {
    let all_required = names_in(&full["required"]);
    let mut properties = Map::new();
    for (name, inner) in full["properties"].as_object().into_iter().flatten() {
        let Some(inner) = publish_value(inner) else {
            continue;
        };
        if is_plain(name, &['_', '-', '.']) {
            properties.insert(name.clone(), inner);
        } else {
            sentences.push(format!("It also takes `{name}`: {inner}."));
        }
    }

    // Gemini refuses a required name that is not among the properties.
    let (required, unlisted): (Vec<_>, Vec<_>) = all_required
        .into_iter()
        .partition(|name| properties.contains_key(*name));
    if !unlisted.is_empty() {
        sentences.push(format!("Also give {}.", quoted(&unlisted)));
    }
    schema["required"] = required.into();
    schema["properties"] = properties.into();
}

/// Gemini takes an `enum` only of texts, and none that is empty.
fn publish_choices(choices: &[Json], schema: &mut Json, sentences: &mut Vec<String>) {
    let choices: Vec<_> = choices.iter().filter(|choice| !choice.is_null()).collect();
    let is_text = |choice: &&Json| choice.as_str().is_some_and(|text| !text.is_empty());
    if schema["type"] == "string" && !choices.is_empty() && choices.iter().all(is_text) {
        schema["enum"] = json!(choices);
    } else {
        let listed: Vec<_> = choices.iter().map(ToString::to_string).collect();
        sentences.push(format!("It must be {}.", listed.join(" or ")));
    }
}

/// What a keyword that is not published asks for.
fn in_words(keyword: &str, value: &Json, full: &Json) -> Option<String> {
    let sentence = match (keyword, required_alternatives(value)) {
        ("oneOf", Some(names)) => format!("Give exactly one of {names}."),
        ("anyOf", Some(names)) => format!("Give at least one of {names}."),
        ("additionalProperties", _) if *value == false => return None,
        ("additionalProperties", _) => match value["type"].as_str() {
            Some(kind)
                if value
                    .as_object()
                    .is_some_and(|keywords| keywords.len() == 1) =>
            {
                format!("It takes keys of your choice, each with a value of type {kind}.")
            }
            _ if *value == true => "It takes keys of your choice.".into(),
            _ => format!("It takes keys of your choice, each with a value that fits {value}."),
        },
        ("exclusiveMinimum", _) => format!("It must be more than {value}."),
        ("exclusiveMaximum", _) => format!("It must be less than {value}."),
        ("multipleOf", _) => format!("It must be a multiple of {value}."),
        ("format", _) => format!("Its format is {value}."),
        ("examples", _) => format!("Examples: {value}."),
        // These two mean something only beside `if`.
        ("then" | "else", _) => return None,
        ("if", _) => {
            let parts = ["if", "then", "else"]
                .into_iter()
                .filter_map(|part| Some((part, full.get(part)?.clone())));
            format!("It must also fit {}.", parts.collect::<Json>())
        }
        _ => format!("It must also fit {}.", json!({ keyword: value })),
    };
    Some(sentence)
}

/// "`a` and `b`", if each branch does nothing but require one argument.
fn required_alternatives(branches: &Json) -> Option<String> {
    let mut names = Vec::new();
    for branch in branches.as_array()? {
        match names_in(&branch["required"])[..] {
            [name] if branch.as_object()?.len() == 1 => names.push(name),
            _ => return None,
        }
    }
    Some(quoted(&names))
}

fn names_in(list: &Json) -> Vec<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
        .collect()
}

fn quoted(names: &[&str]) -> String {
    names
        .iter()
        .map(|name| format!("`{name}`"))
        .collect::<Vec<_>>()
        .join(" and ")
}
