//! Joins a tool's schema with its extensions', and refuses whatever would leave a constraint unenforced.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use crate::source::{At, Place, Problem, suggest};

/// `$ref` and `patternProperties` are left out: what is declared must be plain to see.
const KEYWORDS: &str = "type properties required additionalProperties items enum const minimum maximum exclusiveMinimum \
    exclusiveMaximum multipleOf minLength maxLength pattern format minItems maxItems uniqueItems minProperties maxProperties \
    dependentRequired oneOf anyOf allOf not if then else title description examples";

const NUMERIC: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
/// To replace one of these would drop the tool's own condition.
const CONDITIONS: [&str; 7] = ["oneOf", "anyOf", "not", "if", "then", "else", "dependentRequired"];

/// An extension's keywords are laid over the tool's, for each argument. Two extensions cannot both set one thing,
/// since order never matters.
pub(super) fn all(own: Option<&At<Json>>, extensions: &[&At<Json>]) -> Result<Json, Problem> {
    let mut document =
        json!({ "type": "object", "properties": {}, "required": [], "additionalProperties": false });
    let mut claims = BTreeMap::new();
    for (part, extends) in
        own.iter().map(|own| (own, false)).chain(extensions.iter().map(|part| (part, true)))
    {
        check_keywords(part, &part.place)?;
        let mut claim = |name: &str, is_argument: bool| match extends
            .then(|| claims.insert((name.to_owned(), is_argument), &part.place))
            .flatten()
        {
            Some(other) => Err(part
                .place
                .word(name)
                .problem(format!("{other} extends a tool with `{name}` too"))
                .help("keep one, or narrow its `for`")),
            None => Ok(()),
        };
        let entries =
            part.as_object().ok_or_else(|| part.problem("`args` must be the schema of an object"))?;
        for (keyword, value) in entries {
            match (keyword.as_str(), &mut document[keyword], value) {
                ("properties", Json::Object(all), Json::Object(more)) => {
                    for (name, schema) in more {
                        claim(name, true)?;
                        let slot = all.entry(name).or_insert(Json::Null);
                        lay_over(slot, schema);
                        check_bounds(name, slot, &part.place)?;
                    }
                }
                ("required" | "allOf", Json::Array(all), Json::Array(more)) => add_new(all, more),
                (_, slot, _) if slot == value => {}
                (keyword, slot, _) if CONDITIONS.contains(&keyword) && !slot.is_null() => {
                    let problem =
                        part.place.word(keyword).problem(format!("the tool already has `{keyword}`"));
                    return Err(problem.help("put this one under `allOf`, so that both hold"));
                }
                (keyword, slot, _) => {
                    claim(keyword, false)?;
                    *slot = value.clone();
                }
            }
        }
    }
    Ok(document)
}

fn lay_over(slot: &mut Json, schema: &Json) {
    match (slot, schema) {
        (Json::Object(own), Json::Object(more)) => {
            more.iter().for_each(|(key, value)| lay_over(own.entry(key).or_insert(Json::Null), value))
        }
        (slot, _) => *slot = schema.clone(),
    }
}

/// A bound ignores what is not a number, and without a `type` a form's digits stay text.
fn check_bounds(name: &str, schema: &Json, place: &Place) -> Result<(), Problem> {
    if let Some(bound) = NUMERIC.iter().find(|bound| !schema[bound].is_null() && schema["type"].is_null()) {
        let problem =
            place.word(bound).problem(format!("`{name}` has a `{bound}`, which text would get past"));
        return Err(problem.help("add `type: integer` or `type: number`"));
    }
    let fields =
        schema["properties"].as_object().into_iter().flatten().map(|(name, inner)| (name.as_str(), inner));
    let members =
        ["items", "additionalProperties"].into_iter().filter_map(|key| Some((name, schema.get(key)?)));
    fields.chain(members).try_for_each(|(name, inner)| check_bounds(name, inner, place))
}

pub(super) fn add_new(all: &mut Vec<Json>, more: &[Json]) {
    for item in more {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}

/// JSON Schema ignores a keyword that it does not know, so a misspelt `maximum` would bound nothing.
fn check_keywords(schema: &Json, place: &Place) -> Result<(), Problem> {
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let inner: Vec<&Json> = match keyword.as_str() {
            "properties" => {
                value.as_object().into_iter().flat_map(|properties| properties.values()).collect()
            }
            "oneOf" | "anyOf" | "allOf" => value.as_array().into_iter().flatten().collect(),
            "items" | "additionalProperties" | "not" | "if" | "then" | "else" => vec![value],
            known if KEYWORDS.split(' ').any(|name| name == known) => Vec::new(),
            unknown => {
                let problem = place
                    .word(unknown)
                    .problem(format!("`{unknown}` is not a schema keyword that is supported"));
                return Err(problem.help(suggest(unknown, KEYWORDS.split(' '))));
            }
        };
        inner.into_iter().try_for_each(|schema| check_keywords(schema, place))?;
    }
    Ok(())
}
