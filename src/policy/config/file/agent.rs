//! The configuration file's format for agents and their doors. The doc comments become help text in editors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::yaml::{At, Entries, List, given};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentFile {
    /// From `tillkeeper token`. A list lets an old and a new token overlap.
    #[serde(default, deserialize_with = "given")]
    pub token_sha256: Option<List>,
    /// Signed tokens from an OAuth server, Kubernetes, SPIFFE or CI, in place of a fixed token or beside one.
    #[serde(default, deserialize_with = "given")]
    pub jwt: Option<At<JwtFile>>,
    /// The person who answers for this agent, and so can never approve its calls.
    #[serde(default, deserialize_with = "given")]
    pub owner: Option<At<String>>,
    /// The tools, actions or globs that it may call.
    pub tools: List,
    /// The provider's sub-accounts that it may name.
    pub accounts: Option<List>,
    /// On each replica, such as `50/s`.
    #[serde(default, deserialize_with = "given")]
    pub rate: Option<At<String>>,
    /// Sends its calls whatever rules and limits say, and records the verdict that each would have had.
    #[serde(default, deserialize_with = "given")]
    pub observe: Option<ObserveFile>,
    /// Where it may ask to be told that a held or unknown call has ended.
    #[serde(default, deserialize_with = "given")]
    pub callbacks: Option<CallbacksFile>,
}

/// Give `subject`, `claims` or both.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JwtFile {
    /// The token's `iss`, letter for letter.
    pub issuer: At<String>,
    /// It must differ from `users.audience` and `login.client_id`. For MCP clients it is usually `mcp.url`.
    pub audience: At<String>,
    /// The claim that has `audience`, such as `client_id`. The default is `aud`.
    #[serde(default, deserialize_with = "given")]
    pub audience_claim: Option<String>,
    pub jwks_url: At<String>,
    /// The token's `sub`. Of a list, any will do.
    #[serde(default, deserialize_with = "given")]
    pub subject: Option<List>,
    /// Other claims, all of which the token must have. They may be nested.
    #[serde(default, deserialize_with = "given")]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub claims: Option<Entries<serde_json::Value>>,
    /// A further root certificate, in PEM.
    pub ca_file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObserveFile {
    /// A date at most 30 days ahead. Policy is enforced from 00:00 UTC on that day.
    pub until: At<String>,
    pub upstreams: List,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallbacksFile {
    /// URLs that end in `/`. A callback must lie below one of them.
    pub prefixes: List,
    /// The name of the secret that signs them, as `whsec_` and base64.
    pub secret: At<String>,
    /// Accepts plain `http` to a host that is not loopback.
    #[serde(default)]
    pub insecure: bool,
    /// A further root certificate, in PEM.
    pub ca_file: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpFile {
    /// The endpoint's public address, such as `https://pay.example.com/_tillkeeper/mcp`.
    #[serde(default, deserialize_with = "given")]
    pub url: Option<At<String>>,
    /// The origins, beside loopback, whose requests it accepts, such as `https://claude.ai`.
    pub origins: Option<List>,
    /// The scopes that a client should ask its OAuth server for.
    pub scopes: Option<List>,
}
