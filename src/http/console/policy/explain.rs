//! The form that explains a made-up call.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::{
    domain::{redact::Redactor, time::Time},
    gateway::live_config::LiveConfig,
    http::console::session::ConsoleRequest,
    policy::{
        file::CallFile,
        simulate::{Simulation, SimulationError, example::Example, trace::Trace},
    },
};

/// The form's fields.
#[derive(Clone, Default)]
pub(super) struct MadeUp {
    pub tool: String,
    pub agent: String,
    pub arguments: String,
    pub facts: String,
    pub claims: String,
}

/// Why the form's call has no trace. The page shows the text.
#[derive(Debug, thiserror::Error)]
pub(super) enum ExplainError {
    #[error("The {field} are not a JSON object: {error}.")]
    NotAnObject {
        field: &'static str,
        error: serde_json::Error,
    },
    #[error("Cannot tell: {0}.")]
    Simulation(#[from] SimulationError),
    /// The refusal's message.
    #[error("{0}")]
    Refused(String),
}

impl MadeUp {
    /// `None` unless the form was sent.
    pub fn typed(form: &ConsoleRequest) -> Option<Self> {
        Some(Self {
            tool: form.optional("tool")?,
            agent: form.field("agent").into(),
            arguments: form.field("arguments").into(),
            facts: form.field("facts").into(),
            claims: form.field("claims").into(),
        })
    }

    /// One for each tool. Those that move money come first, and among them those that policy's tests have.
    pub fn examples(live: &LiveConfig) -> Vec<Self> {
        let write = |document: &Json| match document {
            Json::Null => String::new(),
            _ => Redactor::basic(&live.secrets).text(&format!("{document:#}")),
        };
        let tools = live.policy.tools.values();
        let mut all: Vec<_> = tools
            .map(|tool| {
                (
                    tool,
                    Example::new(tool, &live.policy, &live.config, Time::now()),
                )
            })
            .collect();
        all.sort_by_key(|(tool, example)| (!tool.has_amount(), !example.is_from_a_test, tool.read));
        let fields = all.iter().map(|(tool, example)| Self {
            tool: tool.name.clone(),
            agent: example.agent.clone(),
            arguments: write(&example.args),
            facts: write(&example.facts),
            claims: write(&example.user),
        });
        fields.collect()
    }

    pub fn explain(&self, live: &LiveConfig) -> Result<Trace, ExplainError> {
        let call = CallFile {
            agent: self.agent.clone(),
            tool: self.tool.clone(),
            args: object("arguments", &self.arguments)?,
            headers: BTreeMap::new(),
            reference: None,
        };
        let claims = object("claims", &self.claims)?;
        let user = if claims.is_empty() {
            None
        } else {
            Some(serde_json::json!(claims))
        };
        let facts = object("facts", &self.facts)?;
        let mut simulation = Simulation::new(&live.config, live.policy.clone());
        match simulation.judge_made_up(&call, &facts, user.as_ref(), Time::now())? {
            Ok(judged) => Ok(Trace::new(&judged)),
            Err(refusal) => Err(ExplainError::Refused(refusal.message)),
        }
    }
}

/// A field that takes a JSON object. Left empty, it is `{}`.
fn object(field: &'static str, text: &str) -> Result<BTreeMap<String, Json>, ExplainError> {
    if text.is_empty() {
        return Ok(BTreeMap::new());
    }
    serde_json::from_str(text).map_err(|error| ExplainError::NotAnObject { field, error })
}
