//! Works out the effective `vars`, and writes each in place of its `${name}`.
//!
//! A value is written into the file's text as JSON, which is YAML too. So it stays one value whatever it holds, every key
//! can take one, and each line keeps its number.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::check_identifier;
use crate::{
    domain::wire::{Map, Value, json},
    policy::{
        config::Config,
        yaml::{At, Entries, Place, Problem, Problems, Source, suggest},
    },
};

/// How large a file may grow.
const MAX_FILLED_BYTES: usize = 16 << 20;

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static MENTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([\w-]+)\}").expect("a valid pattern"));

/// The user's policy files, with their variables written in.
pub struct Filled {
    pub sources: Vec<Arc<Source>>,
    pub vars: Map,
    /// Each `${name}` that was left as text, since the files define no variable at all.
    pub left_as_text: Vec<Problem>,
}

/// Each variable's value in force, with where it was set.
type Values = BTreeMap<String, At<Json>>;

/// A `${name}` in one of a file's values.
struct Mention {
    name: String,
    /// With its quotes, if it is the whole value.
    range: Range<usize>,
    is_whole: bool,
}

#[derive(Deserialize)]
struct OnlyVars {
    vars: Option<Entries<At<Json>>>,
}

pub fn fill(config: &Config, own: &[Arc<Source>]) -> Result<Filled, Problems> {
    let mut problems = Problems::default();
    let mentions: Vec<_> = own.iter().map(|source| mentions(&source.text)).collect();
    let mut defined = Entries::new();
    for (source, mentions) in own.iter().zip(&mentions) {
        if source.text.contains("vars") {
            define(source, mentions, &mut defined, &mut problems);
        }
    }
    // A file that cannot be read may be the one that defines what the others use.
    std::mem::take(&mut problems).finish(())?;
    let values = with_overrides(defined, config, &mut problems);

    let mut filled = Filled {
        sources: Vec::new(),
        vars: values
            .iter()
            .map(|(name, value)| (name.clone(), Value::from_serde(value)))
            .collect(),
        left_as_text: Vec::new(),
    };
    for (source, mentions) in own.iter().zip(&mentions) {
        for mention in mentions {
            match check_mention(source, mention, &values) {
                Ok(()) => {}
                Err(problem) if values.is_empty() => filled.left_as_text.push(problem),
                Err(problem) => problems.add(problem),
            }
        }
        let written = write_in(source, mentions, &values);
        filled.sources.extend(problems.keep(written));
    }
    problems.finish(filled)
}

/// Adds the variables of one file.
fn define(
    source: &Arc<Source>,
    mentions: &[Mention],
    defined: &mut Entries<At<Json>>,
    problems: &mut Problems,
) {
    let quoted = write_in(source, mentions, &Values::new());
    let Some(file) = problems.keep(quoted.and_then(|source| source.parse::<OnlyVars>())) else {
        return;
    };
    for (name, value) in file.vars.unwrap_or_default() {
        check_identifier(&name, "variable", problems);
        if let Some((first, _)) = defined.get_key_value(&name) {
            let message = format!("the variable `{name}` is also defined at {}", first.place);
            let help =
                "keep one; another environment's value goes under `vars` in its configuration";
            problems.add(name.problem(message).help(help));
        }
        defined.insert(name, value);
    }
}

fn with_overrides(
    mut defined: Entries<At<Json>>,
    config: &Config,
    problems: &mut Problems,
) -> Values {
    for (name, value) in &config.vars {
        let Some(default) = defined.get_mut(name) else {
            // A misspelt override would leave another environment's value in force.
            let problem = name.problem(format!("no policy file has the variable `{name}`"));
            let known = defined.keys().map(|known| known.as_str());
            problems.add(problem.help(suggest(name, known)));
            continue;
        };
        if !default.is_null() && !value.is_null() && kind_of(default) != kind_of(value) {
            let message = format!(
                "this is {}, and at {} `{name}` is {}",
                kind_of(value),
                default.place,
                kind_of(default)
            );
            let help = format!("write both in the same way, such as {}", default.value);
            problems.add(value.problem(message).help(help));
        }
        let was_list = default.is_array();
        *default = value.clone();
        // An expression takes no text in place of a list.
        if was_list && value.is_string() {
            default.value = Json::Array(vec![value.value.clone()]);
        }
    }

    let mut values = BTreeMap::new();
    for (name, value) in &defined {
        if value.is_null() {
            let problem = value.problem(format!("the variable `{name}` has no value"));
            problems.add(
                problem.help("give it one, in the policy or under `vars` in the configuration"),
            );
        }
        let text = value.value.to_string();
        let mut mentioned = MENTION.captures_iter(&text);
        if mentioned.any(|found| defined.keys().any(|known| known.value == found[1])) {
            let problem = value.problem("a variable cannot use another");
            problems.add(problem.help("write the value out"));
        }
        values.insert(name.to_string(), value.clone());
    }
    values
}

/// Wherever a file takes a list of texts it takes one alone, so those two are one kind.
fn kind_of(value: &Json) -> &'static str {
    match value {
        Json::Bool(_) => "true or false",
        Json::Number(_) => "a number",
        Json::Object(_) => "a mapping",
        Json::Null | Json::String(_) | Json::Array(_) => "text or a list",
    }
}

fn check_mention(source: &Arc<Source>, mention: &Mention, values: &Values) -> Result<(), Problem> {
    let name = &mention.name;
    let place = Place::new(source.clone(), mention.range.clone());
    match (mention.is_whole, values.contains_key(name)) {
        (true, false) => Err(place
            .problem(format!("there is no variable `{name}`"))
            .help(suggest(name, values.keys()))),
        (false, true) => Err(place
            .problem(format!("`${{{name}}}` can stand only for a whole value"))
            .help(format!(
                "put the whole value in the variable; in an expression, write `vars.{name}`"
            ))),
        // Other text may have a dollar sign before a placeholder.
        _ => Ok(()),
    }
}

/// The file with each whole mention replaced. One with no value is put in quotes.
fn write_in(
    source: &Arc<Source>,
    mentions: &[Mention],
    values: &Values,
) -> Result<Arc<Source>, Problem> {
    if mentions.is_empty() {
        return Ok(source.clone());
    }
    let mut text = String::new();
    let mut copied = 0;
    let mut filled = Vec::new();
    for Mention { name, range, .. } in mentions.iter().filter(|mention| mention.is_whole) {
        text += &source.text[copied..range.start];
        if let Some(value) = values.get(name) {
            let start = text.len();
            text += &json::write(&value.value);
            let origin = format!(" (this is `${{{name}}}`, set at {})", value.place);
            filled.push((start..text.len(), origin));
        } else {
            text += &format!("\"${{{name}}}\"");
        }
        copied = range.end;
        if text.len() > MAX_FILLED_BYTES {
            let message = format!("with its variables, {} is larger than 16 MiB", source.name);
            return Err(Problem::new(message).help("put long lists of ids under `lists`"));
        }
    }
    text += &source.text[copied..];
    Ok(Arc::new(Source {
        text,
        filled,
        ..Source::clone(source)
    }))
}

/// The mentions in a file's values, in order. Those in comments are left out.
fn mentions(text: &str) -> Vec<Mention> {
    let mut found = Vec::new();
    if !MENTION.is_match(text) {
        return found;
    }
    // Inside `{ }` or `[ ]`, YAML would take the braces for a mapping. This text has the same length, and no such braces.
    let masked = MENTION.replace_all(text, "$$<$1>");
    // A syntax error is reported when the file itself is parsed.
    for (event, span) in Parser::new_from_str(&masked).map_while(Result::ok) {
        let Event::Scalar { value, style, .. } = event else {
            continue;
        };
        let Some(range) = span.byte_range() else {
            continue;
        };
        let quotes = usize::from(matches!(
            style,
            ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. }
        ));
        for inside in MENTION.captures_iter(text.get(range.clone()).unwrap_or_default()) {
            let at = inside.get_match().range();
            let is_whole = at.start == quotes
                && at.len() == value.len()
                && (quotes == 1 || matches!(style, ScalarStyle::Plain { .. }));
            let margin = if is_whole { quotes } else { 0 };
            found.push(Mention {
                name: inside[1].into(),
                range: range.start + at.start - margin..range.start + at.end + margin,
                is_whole,
            });
        }
    }
    found
}
