//! The building blocks of the file formats.

use std::{borrow::Cow, cmp::Ordering, collections::BTreeMap, fmt, ops::Deref, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use serde_saphyr::Spanned;

use super::{Place, Problem, READING};

/// Serde carries only text, so `Source::explain` knows this error by these words.
pub(super) const EMPTY_KEY: &str = "this key has no value";

pub(super) const NOT_A_COUNT: &str = "this is not a count";

/// A value from a file, and the place where it stands.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

/// A mapping whose keys remember their places.
pub type Entries<T> = BTreeMap<At<String>, T>;

impl<T> At<T> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.place.problem(message)
    }
}

impl<T> Deref for At<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: fmt::Display> fmt::Display for At<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl PartialEq for At<String> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Eq for At<String> {}

impl Ord for At<String> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.cmp(&other.value)
    }
}

impl PartialOrd for At<String> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        let source = READING
            .with_borrow(Clone::clone)
            .ok_or_else(|| de::Error::custom("no file is being read"))?;
        Ok(Self {
            value,
            place: source.place(Some(defined)),
        })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Refuses a key with no value, where its absence is the looser reading: a bare `passkey:` must
/// not mean "no passkey".
pub fn not_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer)?.ok_or_else(|| de::Error::custom(EMPTY_KEY))
}

/// As [`not_empty`], for an `Option`: a bare `up_to:` must not mean "any amount".
pub fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    not_empty(deserializer).map(Some)
}

/// A whole number, with quotes or without. Templates and JSON editors often add them.
pub fn number<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<At<T>, D::Error> {
    parse_number(not_empty(deserializer)?)
}

/// As [`given`], for such a number.
pub fn given_number<'de, D: Deserializer<'de>, T: FromStr>(
    deserializer: D,
) -> Result<Option<At<T>>, D::Error> {
    number(deserializer).map(Some)
}

fn parse_number<T: FromStr, E: de::Error>(given: At<serde_json::Value>) -> Result<At<T>, E> {
    let text = match given.value {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    // `010` is eight to some readers.
    let has_two_readings = text.len() > 1 && text.starts_with('0');
    match text.parse() {
        Ok(value) if !has_two_readings => Ok(At {
            value,
            place: given.place,
        }),
        _ => Err(E::custom(NOT_A_COUNT)),
    }
}

/// One piece of text, or a list of them.
#[derive(Clone, Debug)]
pub struct List {
    pub items: Vec<At<String>>,
    pub place: Place,
}

impl List {
    pub fn texts(&self) -> Vec<String> {
        self.items.iter().map(|item| item.value.clone()).collect()
    }

    pub fn items(list: &Option<Self>) -> &[At<String>] {
        list.as_ref().map_or(&[], |list| &list.items)
    }
}

enum OneOrMany {
    One(String),
    Many(Vec<At<String>>),
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = OneOrMany;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(
                    "text (a figure needs its currency; other numbers need quotes) or a list",
                )
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<OneOrMany, E> {
                Ok(OneOrMany::One(text.into()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<OneOrMany, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(OneOrMany::Many)
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let At { value, place } = At::deserialize(deserializer)?;
        let items = match value {
            OneOrMany::One(value) => vec![At {
                value,
                place: place.clone(),
            }],
            OneOrMany::Many(items) => items,
        };
        Ok(Self { items, place })
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "OneOrMany".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
    }
}
