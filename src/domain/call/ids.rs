//! What a call reached, apart from what the files called it. A name is a label, and may change; an id does not.

use serde::{Deserialize, Serialize};

use super::Inputs;

/// The id of a thing is the first name that it had, so each of these is `None` until something is renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ids {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
    /// The oldest of the upstreams that reach the same account at the provider. `None` if that is its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merchant: Option<String>,
}

impl Ids {
    pub fn are_the_names(&self) -> bool {
        *self == Self::default()
    }
}

impl Inputs {
    pub fn agent_id(&self) -> &str {
        self.ids.agent.as_ref().unwrap_or(&self.agent)
    }

    pub fn tool_id(&self) -> &str {
        self.ids.tool.as_ref().unwrap_or(&self.tool)
    }

    pub fn action_id(&self) -> &str {
        self.ids.action.as_ref().unwrap_or(&self.action)
    }

    pub fn upstream_id(&self) -> &str {
        self.ids.upstream.as_ref().unwrap_or(&self.upstream)
    }

    pub fn merchant_id(&self) -> &str {
        self.ids.merchant.as_deref().unwrap_or(self.upstream_id())
    }
}
