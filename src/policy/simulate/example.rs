//! A made-up call to a tool, for people to start from.

use serde_json::{Value as Json, json};

use crate::{
    domain::{call::Effect, time::Time},
    policy::{Policy, Tool, config::Config, derive::Work, file::TestFile},
};

const MAX_DEPTH: usize = 8;

pub struct Example {
    pub agent: String,
    pub args: Json,
    pub facts: Json,
    pub user: Json,
    pub is_from_a_test: bool,
}

impl Example {
    /// One of policy's own tests, whose values are known to fit. With none, it is guessed from the tool's schema and facts.
    pub fn new(tool: &Tool, policy: &Policy, config: &Config, now: Time) -> Self {
        let stands_alone = |test: &&TestFile| {
            let expected = &test.expect.value;
            test.call.tool == tool.name
                && test.call.headers.is_empty()
                && test.earlier.is_empty()
                && matches!(expected.effect, Some(Effect::Allow | Effect::Hold))
        };
        // A test at a fixed time has dates that are stale by now.
        if let Some(test) = policy
            .tests
            .iter()
            .filter(stands_alone)
            .min_by_key(|test| test.now.is_some())
        {
            return Self {
                agent: test.call.agent.clone(),
                args: json!(test.call.args),
                facts: json!(test.facts),
                user: json!(test.user),
                is_from_a_test: true,
            };
        }
        let agents = &config.directory.agents;
        let agent = agents
            .values()
            .find(|agent| agent.may_call(&tool.name, &tool.action));
        let mut listed = tool
            .thresholds()
            .flat_map(|threshold| threshold.currencies());
        let guess = Guess {
            currency: listed.next().map_or("USD", |currency| currency.code()),
            now,
        };
        Self {
            agent: agent.map(|agent| agent.name.clone()).unwrap_or_default(),
            args: guess.argument("", &tool.schema.document, 0),
            facts: guess.facts(tool),
            user: Json::Null,
            is_from_a_test: false,
        }
    }
}

struct Guess {
    currency: &'static str,
    now: Time,
}

impl Guess {
    fn argument(&self, name: &str, schema: &Json, depth: usize) -> Json {
        let given = [&schema["examples"][0], &schema["const"], &schema["enum"][0]];
        if let Some(value) = given.into_iter().find(|value| !value.is_null()) {
            return value.clone();
        }
        let kind = schema["type"].as_str().or(schema["type"][0].as_str());
        match kind {
            _ if depth > MAX_DEPTH => Json::Null,
            Some("integer" | "number") => json!(
                schema["minimum"]
                    .as_i64()
                    .unwrap_or(0)
                    .max(50)
                    .min(schema["maximum"].as_i64().unwrap_or(i64::MAX))
            ),
            Some("boolean") => json!(false),
            Some("array") => json!([self.argument(name, &schema["items"], depth + 1)]),
            _ if schema["properties"].is_object() => self.object(schema, depth),
            _ if name.to_lowercase().contains("currency") => json!(self.currency),
            _ if name == "value" || name.contains("amount") => json!("50"),
            _ => json!(text_for(schema["pattern"].as_str().unwrap_or_default())),
        }
    }

    /// It has what is required, the first of any choice, and an amount if it may have one.
    fn object(&self, schema: &Json, depth: usize) -> Json {
        let lists = [
            &schema["required"],
            &schema["oneOf"][0]["required"],
            &schema["anyOf"][0]["required"],
        ];
        let required = lists
            .into_iter()
            .filter_map(Json::as_array)
            .flatten()
            .filter_map(Json::as_str);
        let mut object = json!({});
        for name in required.chain(["amount"]) {
            if let Some(own) = schema["properties"].get(name) {
                object[name] = self.argument(name, own, depth + 1);
            }
        }
        object
    }

    /// Each fact, with every field that policy keeps of it.
    fn facts(&self, tool: &Tool) -> Json {
        let mut facts = json!({});
        for step in &tool.steps {
            let Work::Fact(fact) = &step.work else {
                continue;
            };
            let mut document = json!({});
            for path in &fact.keep {
                let mut place = &mut document;
                for key in path.split('.') {
                    if !place.is_object() {
                        *place = json!({});
                    }
                    place = &mut place[key];
                }
                *place = self.field(&path.to_lowercase());
            }
            facts[&fact.name] = if fact.each.is_some() {
                json!([document])
            } else {
                document
            };
        }
        facts
    }

    /// No schema says what a fact holds, so this goes by the field's name.
    fn field(&self, path: &str) -> Json {
        let name = path.rsplit('.').next().unwrap_or(path);
        let has = |words: &[&str]| words.iter().any(|word| path.contains(word));
        if name.contains("currency") {
            json!(self.currency)
        } else if name == "id" || name.ends_with("_id") || name == "customer" {
            json!("1001")
        } else if name.ends_with("_at") {
            json!(self.now)
        } else if has(&["refunded"]) {
            json!(0)
        } else if has(&["amount", "total", "price", "balance"]) {
            json!(100_000)
        } else if name.ends_with("ed") || name.starts_with("is_") || name.starts_with("has_") {
            json!(false)
        } else {
            Json::Null
        }
    }
}

/// An id, or else the first other usual text that fits the pattern.
fn text_for(pattern: &str) -> String {
    // A pattern such as `^ch_` says how an id starts.
    let start: String = pattern
        .trim_start_matches(['^', '('])
        .chars()
        .take_while(|c| c.is_ascii_alphanumeric() || "_-:/".contains(*c))
        .collect();
    let id = format!("{start}1001");
    let Ok(pattern) = regex::Regex::new(pattern) else {
        return id;
    };
    let usual = [&id, &start, "id_1001", "2026-01-31", "name@example.com"];
    let fitting = usual.into_iter().find(|text| pattern.is_match(text));
    fitting.unwrap_or(&id).into()
}
