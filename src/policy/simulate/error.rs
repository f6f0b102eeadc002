//! Why a simulation cannot say what the gateway would do.

use crate::{
    domain::{
        call::Code,
        time::{ParseDurationError, ParseTimeError},
    },
    policy::{admit::Defect, config::pack::ObjectError, yaml::Problems},
};

/// Why a call could not be simulated. A call that is refused or denied is a result, and none of these.
#[derive(Debug, thiserror::Error)]
pub enum SimulationError {
    #[error("the agent `{0}` is not configured")]
    AgentGone(String),
    #[error("the policy has no tool `{0}`")]
    ToolGone(String),
    #[error("it was observed on a route that no tool had")]
    UnknownRoute,
    #[error("its details were erased")]
    Erased,
    #[error("policy reads `{0}`, which an export lacks or has redacted")]
    NotExported(String),
    #[error("policy reads `{0}`, which the provider does not keep")]
    NotAtProvider(String),
    #[error("the request that would have made it gets `{0}`")]
    NoRequest(Code),
    #[error("the fact `{0}` could not be read")]
    FactNotRead(String),
    #[error("it was denied, and too large to be kept whole")]
    Abridged,
    #[error("the fact `{0}` was not stored")]
    FactNotStored(String),
    #[error("`facts.{fact}.{path}` was not stored")]
    FieldNotStored { fact: String, path: String },

    /// A made-up call names an agent, a tool or a fact that does not exist.
    #[error("there is no {kind} `{name}`; {help}")]
    UnknownName {
        kind: &'static str,
        name: String,
        help: String,
    },
    #[error(
        "give the fact `{0}` under `facts`: its fields, `null` for not found, or `unavailable`"
    )]
    FactNotGiven(String),
    #[error(
        "give the fact `{fact}` under `facts` as a list of {count}, with an entry for each item"
    )]
    EntriesNotGiven { fact: String, count: usize },
    /// A test's `vars` or `lists` do not fit the policy.
    #[error("{0}")]
    Overrides(Problems),
    #[error(transparent)]
    Time(#[from] ParseTimeError),
    #[error(transparent)]
    Duration(#[from] ParseDurationError),
    #[error("earlier call {number}: {error}")]
    Earlier {
        number: usize,
        error: Box<EarlierError>,
    },

    #[error("only a pack with `webhooks` can read an `event`")]
    NoWebhooks,
    #[error("the event makes the gateway read the refund; give that under `looked_up`")]
    NotLookedUp,
    #[error("the `event`, or what was `looked_up`, cannot be read: {0}")]
    Object(#[from] ObjectError),

    #[error("a fact was not at hand")]
    WouldWait,
    #[error("a temporary file failed: {0}")]
    TemporaryFile(rusqlite::Error),
    #[error(transparent)]
    Defect(#[from] Defect),
}

/// Why one of a test's earlier calls could not have happened as the test says.
#[derive(Debug, thiserror::Error)]
pub enum EarlierError {
    #[error("it would have been denied by {}", .0.join(", "))]
    Denied(Vec<String>),
    /// The refusal's message.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Simulation(#[from] SimulationError),
}
