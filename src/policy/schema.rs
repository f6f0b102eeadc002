//! A tool's arguments: declared by JSON Schema, and read strictly.

mod merge;
pub(super) mod publish;

use std::collections::BTreeMap;

use rust_decimal::prelude::ToPrimitive;
use serde_json::{Value as Json, json};

use crate::{
    domain::{
        money::parse_decimal,
        wire::{Map, Value, WireError, quote},
    },
    policy::yaml::{At, Place, Problem, suggest},
};

pub struct Schema {
    /// The whole schema, which the gateway enforces.
    document: Json,
    pub published: publish::Published,
    pub root: Declared,
    validator: jsonschema::Validator,
}

/// What the schema says of one value.
#[derive(Default)]
pub struct Declared {
    pub types: Vec<String>,
    pub choices: Option<Vec<Value>>,
    pub properties: BTreeMap<String, Declared>,
    /// What an undeclared key may hold. `None` refuses it.
    pub additional: Option<Box<Declared>>,
    items: Option<Box<Declared>>,
    /// Anything goes, at any depth.
    pub open: bool,
}

impl Schema {
    /// Joins the tool's own `args`, those of `extend`, and its routes' parameters.
    pub fn new(
        own: Option<&At<Json>>,
        extensions: &[&At<Json>],
        parameters: &[(String, bool)],
        place: &Place,
    ) -> Result<Self, Problem> {
        let mut document = merge::all(own, extensions)?;
        let place = own
            .or(extensions.first().copied())
            .map_or(place, |part| &part.place);
        for (name, in_every_route) in parameters {
            if let Some(properties) = document["properties"].as_object_mut() {
                properties
                    .entry(name)
                    .or_insert(json!({ "type": "string" }));
            }
            if let (Some(required), true) = (document["required"].as_array_mut(), in_every_route) {
                merge::add_new(required, &[name.as_str().into()]);
            }
        }
        let validator = jsonschema::options()
            .should_validate_formats(true)
            .should_ignore_unknown_formats(false)
            .with_pattern_options(jsonschema::PatternOptions::regex())
            .build(&document)
            .map_err(|error| {
                place
                    .problem(format!(
                        "this is not a valid JSON Schema at `{}`: {error}",
                        error.instance_path()
                    ))
                    .help("correct `args`")
            })?;
        let root = Declared::new(&document);
        let mut required = document["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Json::as_str);
        if let Some(name) =
            required.find(|name| root.additional.is_none() && !root.properties.contains_key(*name))
        {
            let problem = place
                .word(name)
                .problem(format!("`{name}` is required but not under `properties`"));
            return Err(problem.help(suggest(name, root.properties.keys())));
        }
        Ok(Self {
            published: publish::Published::new(&document),
            document,
            root,
            validator,
        })
    }

    /// Joins a request's arguments. Those in `text` came from a path, query or form, and are converted by type.
    pub fn read(&self, text: Map, typed: Map) -> Result<Value, WireError> {
        let (Value::Map(mut args), Value::Map(typed)) = (
            self.root.read(Value::Map(text), true, "")?,
            self.root.read(Value::Map(typed), false, "")?,
        ) else {
            return Err(WireError::Invalid("the arguments are not an object".into()));
        };
        join(&mut args, typed)?;
        let mut args = Value::Map(args);
        if let Err(error) = self.validator.validate(&args.to_serde()) {
            // Masked, because the value may be private and this message is recorded.
            let path = error.instance_path().to_string();
            let name = if path.is_empty() {
                "the request".into()
            } else {
                quote(&path[1..].replace('/', "."))
            };
            let mut message = error.masked_with(name).to_string();
            if let ("oneOf" | "anyOf", Some(choices)) = (
                error.kind().keyword(),
                self.document.pointer(&error.schema_path().to_string()),
            ) {
                message = format!("{message}: {choices}");
            }
            return Err(WireError::Invalid(message));
        }
        self.root.add_nulls(&mut args);
        Ok(args)
    }
}

/// Adds arguments from another place in the request. Servers differ on which place wins.
pub fn join(args: &mut Map, more: Map) -> Result<(), WireError> {
    for (name, value) in more {
        if args.contains_key(&name) {
            return Err(WireError::Invalid(format!(
                "{} is given twice, across path, query and body",
                quote(&name)
            )));
        }
        args.insert(name, value);
    }
    Ok(())
}

impl Declared {
    fn new(schema: &Json) -> Self {
        let choices = schema["enum"]
            .as_array()
            .map(|choices| choices.iter().map(Value::from_serde).collect::<Vec<_>>());
        let types = schema["type"]
            .as_array()
            .map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let properties = schema["properties"].as_object().into_iter().flatten();
        Self {
            types: types
                .iter()
                .filter_map(Json::as_str)
                .map(String::from)
                .collect(),
            choices,
            properties: properties
                .map(|(name, schema)| (name.clone(), Self::new(schema)))
                .collect(),
            additional: match &schema["additionalProperties"] {
                Json::Bool(true) => Some(Box::new(Self {
                    open: true,
                    ..Self::default()
                })),
                inner @ Json::Object(_) => Some(Box::new(Self::new(inner))),
                _ => None,
            },
            items: schema.get("items").map(|items| Box::new(Self::new(items))),
            open: false,
        }
    }

    fn is(&self, name: &str) -> bool {
        self.types.iter().any(|known| known == name)
    }

    fn read(&self, value: Value, from_text: bool, path: &str) -> Result<Value, WireError> {
        let invalid = |what: &str| WireError::Invalid(format!("{} {what}", quote(path)));
        match value {
            Value::Text(text)
                if from_text && !self.is("string") && (self.is("integer") || self.is("number")) =>
            {
                // Only a JSON number without an exponent: `010` is eight to some parsers, and `1e3` is one.
                let plain = serde_json::from_str::<serde_json::Number>(&text).is_ok()
                    && text.bytes().all(|byte| {
                        byte.is_ascii_digit() || byte == b'-' || (byte == b'.' && self.is("number"))
                    });
                exact(&text)
                    .filter(|_| plain)
                    .ok_or_else(|| invalid("is not a plain number of the type that the tool takes"))
            }
            Value::Text(text) if from_text && !self.is("string") && self.is("boolean") => {
                match text.as_str() {
                    "true" | "True" => Ok(Value::Bool(true)),
                    "false" | "False" => Ok(Value::Bool(false)),
                    _ => Err(invalid("is not `true` or `false`")),
                }
            }
            Value::Number(text) => exact(&text).ok_or_else(|| {
                invalid("is too large or too precise for all parsers to read alike")
            }),
            Value::Map(mut map) if from_text && (self.is("array") || self.items.is_some()) => {
                let items: Option<Vec<_>> = (0..map.len())
                    .map(|index| map.remove(&index.to_string()))
                    .collect();
                self.read(
                    Value::List(
                        items.ok_or_else(|| invalid("must be numbered from 0, with no gaps"))?,
                    ),
                    true,
                    path,
                )
            }
            Value::List(items) => {
                let closed = Self::default();
                let declared =
                    self.items
                        .as_deref()
                        .unwrap_or(if self.open { self } else { &closed });
                items
                    .into_iter()
                    .map(|item| declared.read(item, from_text, path))
                    .collect::<Result<_, _>>()
                    .map(Value::List)
            }
            Value::Map(map) => {
                let read = |(name, item): (String, Value)| {
                    let path = if path.is_empty() {
                        name.clone()
                    } else {
                        format!("{path}.{name}")
                    };
                    Ok((
                        self.child(&name, &path)?.read(item, from_text, &path)?,
                        name,
                    ))
                    .map(|(item, name)| (name, item))
                };
                map.into_iter()
                    .map(read)
                    .collect::<Result<_, WireError>>()
                    .map(Value::Map)
            }
            other => Ok(other),
        }
    }

    fn child(&self, name: &str, path: &str) -> Result<&Self, WireError> {
        // Go reads `Amount` as `amount`, PHP reads `order.id` as `order_id`, and Rack obeys `_method`.
        let fold = |name: &str| {
            name.to_uppercase()
                .to_lowercase()
                .replace(['_', '-', '.', ' '], "")
        };
        let stands_in = || {
            path == "_method"
                || self
                    .properties
                    .keys()
                    .any(|declared| fold(declared) == fold(name))
        };
        let additional = || {
            self.additional
                .as_deref()
                .or(self.open.then_some(self))
                .filter(|_| !stands_in())
        };
        self.properties
            .get(name)
            .or_else(additional)
            .ok_or_else(|| {
                let hint = if self.properties.is_empty() {
                    "it takes none there".into()
                } else {
                    suggest(name, self.properties.keys())
                };
                WireError::Invalid(format!(
                    "{} is not an argument of this tool ({hint})",
                    quote(path)
                ))
            })
    }

    fn add_nulls(&self, value: &mut Value) {
        match (value, &self.items) {
            (Value::Map(map), _) => {
                for (name, declared) in &self.properties {
                    declared.add_nulls(map.entry(name.clone()).or_default());
                }
            }
            (Value::List(items), Some(declared)) => {
                items.iter_mut().for_each(|item| declared.add_nulls(item))
            }
            _ => {}
        }
    }
}

/// The number in its shortest form, if a 64-bit integer or a double carries it without loss.
fn exact(text: &str) -> Option<Value> {
    let number = parse_decimal(text)?;
    if number.scale() == 0 {
        return number.to_i64().map(Value::from);
    }
    let shortest = text.parse::<f64>().ok()?.to_string();
    (parse_decimal(&shortest)? == number).then_some(Value::Number(shortest))
}
