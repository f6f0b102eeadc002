//! A signature, a delegation, and who has the right to sign today.

use serde::{Deserialize, Serialize};

use super::{Bearer, Inputs, who};
use crate::domain::time::Time;

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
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
    /// The person whose role a delegate signed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
    /// The id of that delegation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Via>,
}

/// Where a decision came from, if not from the API or the console.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Slack,
}

/// One person's leave for another to sign with one of their roles.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Delegation {
    pub id: String,
    pub from: String,
    pub to: String,
    pub role: String,
    pub created_at: Time,
    pub until: Time,
}

/// What the files say today: who has which role, who owns which agent, and what may be delegated.
pub trait Signers {
    fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool;
    fn owns_agent_of(&self, person: &str, call: &Inputs) -> bool;
    /// The names under which the holder of an agent's token could sign.
    fn names_of(&self, bearer: &Bearer) -> Vec<String>;
    fn permits(&self, delegation: &Delegation, now: Time) -> bool;
    /// What records call these files.
    fn config_hash(&self) -> &str;
}

/// All that decides whose signature counts at one moment.
#[derive(Clone, Copy)]
pub struct Approvers<'a> {
    pub files: &'a dyn Signers,
    pub delegations: &'a [Delegation],
    pub now: Time,
}

impl Signature {
    /// One that stands for a person and their roles under `people`, to ask what they could do.
    pub fn by(person: &str) -> Self {
        Self {
            person: person.into(),
            ..Self::default()
        }
    }

    /// Whether one human gave both, under whatever names.
    pub fn is_by_signer_of(&self, other: &Self) -> bool {
        self.person == other.person || (self.login.is_some() && self.login == other.login)
    }

    /// Whether anyone is behind both, as a signer or as a giver.
    pub fn shares_someone_with(&self, other: &Self) -> bool {
        let giver = self.on_behalf_of.as_ref();
        let other_giver = other.on_behalf_of.as_ref();
        self.is_by_signer_of(other)
            || giver == Some(&other.person)
            || other_giver == Some(&self.person)
            || (giver.is_some() && giver == other_giver)
    }

    /// As in "lead-2", or "agent-1 for lead-2".
    pub fn signer(&self) -> String {
        who(&self.person, self.on_behalf_of.as_deref(), None)
    }

    /// The same, as given under a delegation.
    pub fn under(&self, delegation: &Delegation) -> Self {
        Self {
            on_behalf_of: Some(delegation.from.clone()),
            delegation: Some(delegation.id.clone()),
            ..self.clone()
        }
    }
}

impl<'a> Approvers<'a> {
    /// A giver's role counts only if it is under `people`, since nobody knows their groups while they are away.
    pub fn is_in_force(&self, delegation: &Delegation) -> bool {
        delegation.until > self.now
            && self.files.has_role(&delegation.from, &[], &delegation.role)
            && self.files.permits(delegation, self.now)
    }

    /// The delegations in force that this person may sign under.
    pub fn given_to(self, person: &'a str) -> impl Iterator<Item = &'a Delegation> {
        let all = self.delegations.iter();
        all.filter(move |given| given.to == person && self.is_in_force(given))
    }

    /// Whether a signature has this role behind it. A delegate's has only the one that was delegated.
    pub fn has_role(&self, signature: &Signature, role: &str) -> bool {
        let Some(id) = &signature.delegation else {
            return self
                .files
                .has_role(&signature.person, &signature.groups, role);
        };
        self.given_to(&signature.person)
            .any(|given| given.id == *id && given.role == role)
    }
}
