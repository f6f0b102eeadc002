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

/// Each absent field is given a null, so `{}` can stand for many.
const MAX_DECLARED_FIELDS: usize = 200_000;
const SHOWN_PATH_BYTES: usize = 400;

/// What a request must fit. The looser two are for an agent that is only observed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    Usual,
    /// The tool need not be one of the agent's.
    AnyTool,
    /// Nor need it declare the arguments, or what a GraphQL document selects.
    AnyArguments,
}

/// The compiled schema of one tool's arguments.
pub struct Schema {
    /// The whole schema, which the gateway enforces.
    pub(super) document: Json,
    pub published: publish::Published,
    pub root: Declared,
    /// The same, but that any other key is let through too.
    open_root: Declared,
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
            if *in_every_route && let Some(required) = document["required"].as_array_mut() {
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
            open_root: Declared::new(&document).opened(),
            document,
            root,
            validator,
        })
    }

    /// Joins a request's arguments. Those in `text` came from a path, query or form, and are converted by type.
    pub fn read(&self, text: Map, typed: Map) -> Result<Value, WireError> {
        let mut args = self.root.read_both(text, typed)?;
        let given = args.to_string();
        self.root.add_nulls(&mut args, &mut 0)?;
        // The validator takes only serde_json's tree. Ours goes first, so that a large request never has both.
        let args = args.compact();
        let given: Json =
            serde_json::from_str(&given).map_err(|error| WireError::Invalid(error.to_string()))?;
        if let Err(error) = self.validator.validate(&given) {
            return Err(WireError::Invalid(self.explain(&error)));
        }
        Ok(args)
    }

    /// As [`Self::read`], but it refuses only what a server could read otherwise, whatever the schema declares.
    pub fn read_any(&self, text: Map, typed: Map) -> Result<Value, WireError> {
        let mut args = self.open_root.read_both(text, typed)?;
        self.root.add_nulls(&mut args, &mut 0)?;
        Ok(args.compact())
    }

    /// The arguments as they were given, with a null for each that is absent; and how many are undeclared or missing.
    pub fn sketch(&self, text: Map, typed: Map) -> (Value, usize) {
        let given: Map = text.into_iter().chain(typed).collect();
        let is_undeclared = |name: &&String| !self.root.properties.contains_key(*name);
        let required = self.document["required"].as_array().into_iter().flatten();
        let missing = required
            .filter_map(Json::as_str)
            .filter(|name| !given.contains_key(*name));
        let misfits = given.keys().filter(is_undeclared).count() + missing.count();
        let mut args = Value::Map(given);
        // Too many fields only make it a poorer sketch.
        self.root.add_nulls(&mut args, &mut 0).ok();
        (args, misfits)
    }

    /// Words the validator's error without the value, which may be private: this message is recorded.
    fn explain(&self, error: &jsonschema::ValidationError<'_>) -> String {
        let pointer = error.instance_path().to_string();
        let name = match pointer.strip_prefix('/') {
            Some(path) => quote(&path.replace('/', ".")),
            None => "the request".into(),
        };
        let message = error.masked_with(name).to_string();
        if matches!(error.kind().keyword(), "oneOf" | "anyOf")
            && let Some(choices) = self.document.pointer(&error.schema_path().to_string())
        {
            return format!("{message}: {choices}");
        }
        message
    }
}

/// serde_json reads an object with such a key as the JSON in its text, so the validator would see another value.
const SERDE_MARKER: &str = "$serde_json::private::";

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
    /// Reads the parts of a JSON Schema that say what a value may be.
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

    /// The same, with any undeclared key admitted at any depth.
    fn opened(self) -> Self {
        let anything = Self {
            open: true,
            ..Self::default()
        };
        let properties = self.properties.into_iter();
        Self {
            properties: properties
                .map(|(name, inner)| (name, inner.opened()))
                .collect(),
            additional: Some(Box::new(
                self.additional.map_or(anything, |inner| inner.opened()),
            )),
            items: self.items.map(|inner| Box::new(inner.opened())),
            open: true,
            ..self
        }
    }

    fn read_both(&self, text: Map, typed: Map) -> Result<Value, WireError> {
        let text = self.read(Value::Map(text), true, "")?;
        let typed = self.read(Value::Map(typed), false, "")?;
        let (Value::Map(mut args), Value::Map(typed)) = (text, typed) else {
            return Err(WireError::Invalid("the arguments are not an object".into()));
        };
        join(&mut args, typed)?;
        Ok(Value::Map(args))
    }

    fn is(&self, name: &str) -> bool {
        self.types.iter().any(|known| known == name)
    }

    /// Whether it has a list at this path, of anything but lists and objects.
    pub fn is_plain_list(&self, path: &[&str]) -> bool {
        let declared = path
            .iter()
            .try_fold(self, |outer, name| outer.properties.get(*name));
        let is_nested = |item: &Self| {
            item.is("object")
                || item.is("array")
                || item.items.is_some()
                || !item.properties.is_empty()
        };
        declared.is_some_and(|list| {
            (list.is("array") || list.items.is_some())
                && !list.items.as_deref().is_some_and(is_nested)
        })
    }

    /// Converts a value to its declared type, and refuses undeclared keys. `path` names it in
    /// errors.
    fn read(&self, value: Value, from_text: bool, path: &str) -> Result<Value, WireError> {
        match value {
            Value::Text(text) if from_text && !self.is("string") => self.convert_text(text, path),
            Value::Number(text) => exact(&text).ok_or_else(|| {
                invalid(
                    path,
                    "is too large or too precise for all parsers to read alike",
                )
            }),
            Value::Map(map) if from_text && (self.is("array") || self.items.is_some()) => {
                self.read_list(numbered_items(map, path)?, from_text, path)
            }
            Value::List(items) => self.read_list(items, from_text, path),
            Value::Map(map) => self.read_map(map, from_text, path),
            other => Ok(other),
        }
    }

    /// Converts text from a path, query or form to the number or boolean that is declared.
    fn convert_text(&self, text: String, path: &str) -> Result<Value, WireError> {
        if self.is("integer") || self.is("number") {
            return self.plain_number(&text).ok_or_else(|| {
                invalid(
                    path,
                    "is not a plain number of the type that the tool takes",
                )
            });
        }
        if !self.is("boolean") {
            return Ok(Value::Text(text));
        }
        match text.as_str() {
            "true" | "True" => Ok(Value::Bool(true)),
            "false" | "False" => Ok(Value::Bool(false)),
            _ => Err(invalid(path, "is not `true` or `false`")),
        }
    }

    /// Reads only a JSON number without an exponent: `010` is eight to some parsers, and `1e3` is one.
    fn plain_number(&self, text: &str) -> Option<Value> {
        let is_allowed =
            |byte: u8| byte.is_ascii_digit() || byte == b'-' || (byte == b'.' && self.is("number"));
        if serde_json::from_str::<serde_json::Number>(text).is_err()
            || !text.bytes().all(is_allowed)
        {
            return None;
        }
        exact(text)
    }

    fn read_list(
        &self,
        items: Vec<Value>,
        from_text: bool,
        path: &str,
    ) -> Result<Value, WireError> {
        let closed = Self::default();
        let declared = match &self.items {
            Some(declared) => declared,
            None if self.open => self,
            None => &closed,
        };
        let items = items
            .into_iter()
            .map(|item| declared.read(item, from_text, path));
        Ok(Value::List(items.collect::<Result<_, _>>()?))
    }

    fn read_map(&self, mut map: Map, from_text: bool, path: &str) -> Result<Value, WireError> {
        for (name, item) in &mut map {
            let path = if path.is_empty() {
                name.clone()
            } else if path.len() > SHOWN_PATH_BYTES {
                // An error shows only the start, and a long key would be copied for each key below it.
                path[..path.floor_char_boundary(SHOWN_PATH_BYTES)].to_owned()
            } else {
                format!("{path}.{name}")
            };
            let declared = self.child(name, &path)?;
            *item = declared.read(std::mem::take(item), from_text, &path)?;
        }
        Ok(Value::Map(map))
    }

    /// What the schema says of the key `name`. A key that it does not allow is an error.
    fn child(&self, name: &str, path: &str) -> Result<&Self, WireError> {
        if let Some(declared) = self.properties.get(name) {
            return Ok(declared);
        }
        let additional = match self.additional.as_deref() {
            None if self.open => Some(self),
            declared => declared,
        };
        if let Some(declared) = additional
            && !self.could_be_misread(name, path)
            && !name.starts_with(SERDE_MARKER)
        {
            return Ok(declared);
        }
        let hint = if self.properties.is_empty() {
            "it takes none there".into()
        } else {
            suggest(name, self.properties.keys())
        };
        Err(invalid(
            path,
            &format!("is not an argument of this tool ({hint})"),
        ))
    }

    /// Whether a server could take this undeclared key for something else.
    /// Go reads `Amount` as `amount`, PHP reads `order.id` as `order_id`, and Rack obeys `_method`.
    fn could_be_misread(&self, name: &str, path: &str) -> bool {
        let fold = |name: &str| {
            name.to_uppercase()
                .to_lowercase()
                .replace(['_', '-', '.', ' '], "")
        };
        path == "_method"
            || self
                .properties
                .keys()
                .any(|declared| fold(declared) == fold(name))
    }

    /// Gives each declared property that is absent a null, so that expressions can read it.
    fn add_nulls(&self, value: &mut Value, fields: &mut usize) -> Result<(), WireError> {
        match (value, &self.items) {
            (Value::Map(map), _) => {
                *fields += self.properties.len();
                if *fields > MAX_DECLARED_FIELDS {
                    return Err(WireError::TooLarge(format!(
                        "its objects have more than {MAX_DECLARED_FIELDS} fields in all, counting those left out"
                    )));
                }
                for (name, declared) in &self.properties {
                    declared.add_nulls(map.entry(name.clone()).or_default(), fields)?;
                }
            }
            (Value::List(items), Some(declared)) => {
                for item in items {
                    declared.add_nulls(item, fields)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The number in its shortest form, if a 64-bit integer or a double carries it without loss.
fn exact(text: &str) -> Option<Value> {
    let number = parse_decimal(text)?;
    if number.scale() == 0 {
        return number.to_i64().map(Value::from);
    }
    let shortest = text.parse::<f64>().ok()?.to_string();
    if parse_decimal(&shortest)? != number {
        return None;
    }
    Some(Value::Number(shortest))
}

/// Turns a form's `a[0]`, `a[1]` and so on into a list.
fn numbered_items(mut map: Map, path: &str) -> Result<Vec<Value>, WireError> {
    let count = map.len();
    let mut items = Vec::with_capacity(count);
    for index in 0..count {
        let Some(item) = map.remove(&index.to_string()) else {
            return Err(invalid(path, "must be numbered from 0, with no gaps"));
        };
        items.push(item);
    }
    Ok(items)
}

fn invalid(path: &str, what: &str) -> WireError {
    WireError::Invalid(format!("{} {what}", quote(path)))
}
