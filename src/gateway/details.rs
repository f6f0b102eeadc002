//! What a record keeps of a judged call.

use std::{borrow::Cow, sync::Arc};

use super::live_config::LiveConfig;
use crate::{
    domain::{
        audit::Details,
        call::Inputs,
        redact::{Detector, Redactor, Rules},
        wire::{Map, Value, path},
    },
    policy::Tool,
};

/// The most memory that facts may take while they are laid out for a message.
const OUTSIDE_BYTES: usize = 1 << 20;

impl LiveConfig {
    pub(super) fn details(&self, inputs: &Inputs) -> Details {
        let redactor = Redactor::basic(&self.secrets);
        let rules = match self.policy.tool_of(inputs) {
            Some(tool) => self.policy.redaction_of(tool, inputs),
            None => Cow::Borrowed(redactor.rules),
        };
        let rules = rules.and_showing(&inputs.not_cards);
        let redactor = Redactor {
            rules: &rules,
            ..redactor
        };
        let mut details = vec![("args", redactor.clean(&inputs.args))];
        if !inputs.facts.is_empty() {
            details.push((
                "facts",
                redactor.clean(&self.redacted_facts(inputs, redactor)),
            ));
        }
        if inputs.is_on_unknown_route() {
            details.extend(self.unknown_route_details(inputs));
        }
        if !inputs.rates.is_empty() {
            details.push(("rates", Redactor::basic(&self.secrets).clean(&inputs.rates)));
        }
        let texts = [
            ("user", inputs.user.get("sub").and_then(Value::as_id)),
            ("account", inputs.account.as_deref()),
            ("reference", inputs.reference.as_deref()),
            ("evidence", inputs.evidence.as_deref()),
            ("misfit", inputs.misfit.as_deref()),
        ];
        for (name, text) in texts {
            if let Some(text) = text {
                details.push((name, redactor.clean(text)));
            }
        }
        details.extend(self.subject_details(inputs.token_subject()));
        details
    }

    /// Who held the agent's signed token. Its issuer vouches for it, so no tool's redaction applies, and digits are no card.
    pub(super) fn subject_details(&self, token_subject: Option<&str>) -> Details {
        let Some(subject) = token_subject else {
            return Vec::new();
        };
        let redactor = Redactor {
            rules: &Rules::showing(&[subject.into()]),
            secrets: &self.secrets,
        };
        vec![("token_subject", redactor.clean(subject))]
    }

    /// The facts as they may leave the gateway, less all that policy redacts.
    pub(super) fn facts_for_outsiders(&self, inputs: &Inputs) -> Value {
        let details = self.details(inputs);
        let facts = details.iter().find(|(name, _)| *name == "facts");
        facts
            .and_then(|(_, facts)| Value::read_within(facts.json(), OUTSIDE_BYTES))
            .unwrap_or_default()
    }

    /// Where an observed call on an unknown route went, and what `policy observed --draft` needs to describe it.
    fn unknown_route_details(&self, inputs: &Inputs) -> Details {
        // As in `POST /graphql mutation refundCreate`.
        let mut words = inputs.route.as_deref().unwrap_or_default().splitn(3, ' ');
        let method = words.next().unwrap_or_default();
        let segments = path::segments(words.next().unwrap_or_default()).unwrap_or_default();
        let mut details = self.route_details(method, &segments);
        let texts = [
            ("upstream", Some(inputs.upstream.as_str())),
            ("graphql", words.next()),
            (
                "media_type",
                inputs.headers.get("content-type").map(String::as_str),
            ),
        ];
        for (name, text) in texts {
            if let Some(text) = text {
                details.push((name, Redactor::basic(&self.secrets).clean(text)));
            }
        }
        details
    }

    /// What a record keeps of a request that no tool took. Its path loses whatever any tool redacts from text, and its
    /// query is left out.
    pub(super) fn route_details(&self, method: &str, segments: &[String]) -> Details {
        let mut rules = Rules::default();
        for tool in self.policy.tools.values() {
            rules.add_searches_of(&tool.redaction);
        }
        // No schema says what the segments are, and an address is the likeliest personal one.
        rules.detect.push(Detector::Email);
        let redactor = Redactor {
            rules: &rules,
            secrets: &self.secrets,
        };
        let path = format!("/{}", segments.join("/"));
        vec![
            ("method", redactor.clean(method)),
            ("path", redactor.clean(&path)),
        ]
    }

    /// Each fact is a document of its own, from whose root a path starts. It loses what the call's tool redacts, and
    /// what the agent would not see if it read the same document through a tool.
    fn redacted_facts(&self, inputs: &Inputs, own: Redactor<'_>) -> Map {
        let mut facts = inputs.facts.clone();
        for (name, fact) in &mut facts {
            let reading = inputs.readings.get(name);
            match (fact, reading) {
                (Value::List(entries), Some(reading)) => {
                    for (entry, item) in entries.iter_mut().zip(&reading.items) {
                        *entry = self.redacted_fact(&entry.opened(), &item.source, own);
                    }
                }
                (fact, Some(reading)) => *fact = self.redacted_fact(fact, &reading.source, own),
                (fact, None) => *fact = own.fields_of(fact),
            }
        }
        facts
    }

    fn redacted_fact(&self, fact: &Value, source: &str, own: Redactor<'_>) -> Value {
        let mut fact = own.fields_of(fact);
        for tool in self.tools_that_read(source) {
            fact = self.redactor(tool).document(&fact);
        }
        for tool in self.tools_that_query(source, &fact) {
            // Paths may start at `data`, which the fact may have left out.
            let reply = [("data", fact.clone())].into_iter().collect();
            let redacted = self.redactor(tool).document(&reply);
            fact = redacted.get("data").cloned().unwrap_or_default();
        }
        fact
    }

    /// The tools on the route from which a fact was read. `source` is as in `shop: GET /orders/1`.
    fn tools_that_read(&self, source: &str) -> &[Arc<Tool>] {
        self.tools_on_route(source, "GET")
    }

    /// The same for a GraphQL fact: the tools on its route whose root field is one of the fact's.
    fn tools_that_query(&self, source: &str, fact: &Value) -> Vec<&Arc<Tool>> {
        let route = source.split_once(", query ").map_or("", |(route, _)| route);
        let has_field = |field: &str| fact.get("data").unwrap_or(fact).get(field).is_some();
        let tools = self.tools_on_route(route, "POST").iter();
        tools
            .filter(|tool| {
                tool.read
                    && tool
                        .graphql
                        .as_ref()
                        .is_some_and(|own| has_field(&own.field))
            })
            .collect()
    }

    fn tools_on_route(&self, source: &str, method: &str) -> &[Arc<Tool>] {
        let Some((upstream, target)) = source.split_once(&format!(": {method} ")) else {
            return &[];
        };
        let path = target.split_once('?').map_or(target, |(path, _)| path);
        let segments = path::segments(path).unwrap_or_default();
        self.policy
            .router
            .find_below(upstream, method, &segments)
            .unwrap_or_default()
    }
}
