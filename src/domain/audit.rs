//! The audit log: records, the Merkle tree over them, signed checkpoints, and the offline verifier.

pub mod config_summary;
mod event;
pub mod merkle;
pub mod note;
pub mod verify;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::domain::{
    call::{CallId, Code, Inputs, Observed, Requirement, Shadow, Via},
    money::Amount,
    redact::Clean,
    time::Time,
    wire::json,
};

pub use event::AuditEvent;

/// The format of lines and receipts. A verifier refuses a receipt with a higher one.
pub const VERSION: u32 = 1;

/// The actor when the gateway acts by itself.
pub const GATEWAY: &str = "tillkeeper";
/// The actor of a command that needs the master key.
pub const OPERATOR: &str = "operator";

/// The files of an export.
pub mod export {
    pub const RECORDS: &str = "records.jsonl";
    pub const DETAILS: &str = "details.jsonl";
    pub const CHECKPOINT: &str = "checkpoint";
    pub const PRUNED: &str = "pruned.txt";
    pub const POLICIES: &str = "policies";
    /// The first bytes of each leaf hash, by which `verify` says where an export is damaged.
    pub const LOCATOR: &str = "locator.bin";
    pub const LOCATOR_BYTES: usize = 4;
}

/// One entry of the audit log before it is stored: a line for the tree, and details beside it.
#[derive(Clone, Debug)]
pub struct Record {
    pub line: Line,
    pub details: Details,
}

/// What may be personal. It is kept sealed beside the line, and can be erased without breaking a proof.
pub type Details = Vec<(&'static str, Clean)>;

/// A leaf of the tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Line {
    pub version: u32,
    pub event: String,
    pub time: Time,
    pub actor: String,
    /// The person whose role the actor used, as their delegate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
    /// Those that a signature counted by, that an escalation added, or that were delegated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    /// The signer's groups at the company's login that gave a role.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The signature was made with a passkey.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passkey: bool,
    /// What a held call's signatures had to meet when it was sent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<Requirement>,
    /// The hash of the people, agents and upstreams in force. An export has them under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// How those differ from the ones before.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<String>,
    /// The stage that a signature was for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    /// This record's number among its call's, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Amount>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shadow: Vec<Shadow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Observed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The upstream's HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The secret, freeze, key or origin that the event is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The SHA-256 of the details, which hold a salt.
    #[schemars(skip)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<String>,
}

impl Line {
    pub fn new(event: AuditEvent, time: Time, actor: &str) -> Self {
        Self {
            version: VERSION,
            event: event.name(),
            time,
            actor: actor.into(),
            ..Self::default()
        }
    }

    /// Adds the call's agent, tool and amount.
    pub fn about(self, inputs: &Inputs) -> Self {
        Self {
            agent: Some(inputs.agent.clone()),
            tool: Some(inputs.tool.clone()),
            amount: inputs.amount,
            ..self
        }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// The leaf's bytes.
    pub fn to_json(&self) -> String {
        const USUAL_BYTES: usize = 512;
        json::write_with_room(self, USUAL_BYTES)
    }

    /// Makes a record of this line and its details.
    pub fn with(self, details: Details) -> Record {
        Record {
            line: self,
            details,
        }
    }
}

impl Record {
    /// The finished line, and the details that it names.
    pub fn finish(mut self, salt: [u8; 16]) -> (Line, Option<String>) {
        if self.details.is_empty() {
            return (self.line, None);
        }
        const SALT_FIELD_BYTES: usize = 48;
        const FIELD_NAME_BYTES: usize = 16;
        let field_bytes: usize = self
            .details
            .iter()
            .map(|(_, value)| FIELD_NAME_BYTES + value.json().len())
            .sum();
        let mut text = String::with_capacity(SALT_FIELD_BYTES + field_bytes);
        text.extend(["{\"salt\":\"", hex::Buffer::<16>::new().format(&salt), "\""]);
        for (name, value) in &self.details {
            text.extend([",\"", name, "\":", value.json()]);
        }
        text.push('}');
        self.line.details = Some(hex::encode(Sha256::digest(&text)));
        (self.line, Some(text))
    }
}

/// One call's records, each with its proof of inclusion in the checkpoint.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Receipt {
    pub version: u32,
    pub call: CallId,
    pub checkpoint: String,
    pub records: Vec<ProvenRecord>,
    /// Proves that the checkpoint extends the tree of an earlier size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consistency: Option<Consistency>,
}

/// `line` and `details` are text, so that a tool which reformats the receipt cannot change the hashed bytes.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct ProvenRecord {
    pub index: u64,
    pub line: String,
    pub details: Option<String>,
    pub proof: Vec<merkle::Hash>,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct Consistency {
    pub since: u64,
    pub proof: Vec<merkle::Hash>,
}

/// A line of an export's details file.
#[derive(Serialize, Deserialize)]
pub struct DetailsLine<'a> {
    pub index: u64,
    #[serde(borrow)]
    pub details: &'a RawValue,
}
