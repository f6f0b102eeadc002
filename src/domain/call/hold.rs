//! What a held call needs, who has signed, and the digest that they sign.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Change, Fate, Inputs, sha256};
use crate::domain::{time::Time, wire::json};

/// However near its expiry a call is approved, it has this long to start.
const START_GRACE: Duration = Duration::from_secs(300);
/// How long people have to decide, where no rule says.
const DEFAULT_EXPIRY: Duration = Duration::from_secs(3600);

/// A call's wait for people: who must sign, who has, and until when they can.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hold {
    pub salt: String,
    pub digest: String,
    pub expires_at: Time,
    pub requirements: Vec<Requirement>,
    pub signatures: Vec<Signature>,
    pub approved_at: Option<Time>,
    /// How often it has come back for approval, and why it last did.
    pub returns: u32,
    pub changes: Vec<Change>,
    /// What has become of the call that it repeats, if that changed during the wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub news: Option<Fate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Requirement {
    pub rule: String,
    /// The rule's roles that have authority over the amount.
    pub roles: Vec<String>,
    pub quorum: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passkey: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Signature {
    pub person: String,
    pub digest: String,
    pub time: Time,
    pub comment: Option<String>,
    /// Those of the signer's groups at the company's login that gave a role.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// The signer's id at the company's login, which outlasts a change of name or address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    #[serde(default)]
    pub passkey: bool,
}

/// Who has which role, and who owns which agent, today.
pub trait Signers {
    fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool;
    fn owns_agent_of(&self, person: &str, call: &Inputs) -> bool;
}

impl Hold {
    /// The last moment at which the call may start to be sent.
    pub fn start_by(&self) -> Time {
        match self.approved_at {
            Some(approved) => self.expires_at.max(approved + START_GRACE),
            None => self.expires_at,
        }
    }
}

impl Call {
    /// Starts a wait for signatures, under a new digest.
    pub fn put_on_hold(&mut self, requirements: Vec<Requirement>, salt: [u8; 16], now: Time) {
        let soonest = self
            .verdict
            .causes
            .iter()
            .filter_map(|cause| cause.expiry_from(now))
            .min();
        let mut hold = Hold {
            salt: hex::encode(salt),
            expires_at: soonest.unwrap_or(now + DEFAULT_EXPIRY),
            requirements,
            ..Hold::default()
        };
        hold.digest = self.digest(&hold);
        self.hold = Some(hold);
    }

    /// Whether the call is still what was signed, if it was held: its digest covers it, and someone signed that digest.
    pub fn approval_is_intact(&self) -> bool {
        let Some(hold) = &self.hold else { return true };
        hold.digest == self.digest(hold)
            && hold
                .signatures
                .iter()
                .any(|signature| signature.digest == hold.digest)
    }

    /// The hash that approvers sign. It covers all that they were shown and that decides what is sent.
    pub fn digest(&self, hold: &Hold) -> String {
        let inputs = &self.inputs;
        hex::encode(sha256(
            [
                "tillkeeper approval 1",
                &self.id.to_string(),
                &hold.salt,
                &inputs.agent,
                &inputs.user.to_string(),
                &inputs.tool,
                &self.url,
                &self.request_sha256,
                &json::write(&inputs.amount),
                &inputs.stable_facts().to_string(),
                &json::write(&hold.requirements),
                &hold.expires_at.to_string(),
            ]
            .into_iter()
            .chain(hold.news.map(Fate::words)),
        ))
    }

    /// Whether this person owned the agent when the call was made, or owns it now.
    pub fn is_owned_by(&self, person: &str, signers: &dyn Signers) -> bool {
        self.inputs.owner.as_deref() == Some(person) || signers.owns_agent_of(person, &self.inputs)
    }

    /// Whether this person's signature would count toward `requirement`. An owner's never does.
    pub fn counts(
        &self,
        person: &str,
        groups: &[String],
        requirement: &Requirement,
        signers: &dyn Signers,
    ) -> bool {
        !self.is_owned_by(person, signers)
            && requirement
                .roles
                .iter()
                .any(|role| signers.has_role(person, groups, role))
    }

    /// Whether this person counts toward any of the hold's requirements.
    pub fn may_be_decided_by(
        &self,
        person: &str,
        groups: &[String],
        signers: &dyn Signers,
    ) -> bool {
        self.hold
            .iter()
            .flat_map(|hold| &hold.requirements)
            .any(|requirement| self.counts(person, groups, requirement, signers))
    }

    /// The people whose signatures count toward `requirement` today.
    pub fn signed(&self, requirement: &Requirement, signers: &dyn Signers) -> Vec<&str> {
        let Some(hold) = &self.hold else {
            return Vec::new();
        };
        let mut people: Vec<_> = hold
            .signatures
            .iter()
            .filter(|given| given.digest == hold.digest)
            .filter(|given| given.passkey || !requirement.passkey)
            .filter(|given| self.counts(&given.person, &given.groups, requirement, signers))
            .map(|given| given.person.as_str())
            .collect();
        people.sort_unstable();
        people.dedup();
        people
    }

    /// Whether enough people have signed for `requirement`.
    pub fn meets(&self, requirement: &Requirement, signers: &dyn Signers) -> bool {
        self.signed(requirement, signers).len() >= requirement.quorum.max(1)
    }
}

impl std::fmt::Display for Requirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.quorum, self.roles.join(" or "))?;
        if self.passkey {
            f.write_str(", by passkey")?;
        }
        Ok(())
    }
}
