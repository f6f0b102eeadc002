//! Counts a hold's signatures, by the roles and delegations of the moment. Signing, sending and every page use this.

use super::{Approvers, Call, Hold, Requirement, Signature, Signers};
use crate::domain::time::Time;

/// How far one requirement has got.
pub struct Progress<'a> {
    pub requirement: &'a Requirement,
    /// Those that count toward it, in the order in which they were given.
    pub signatures: Vec<&'a Signature>,
    /// When its turn came. `None` while an earlier stage is not met.
    pub opened_at: Option<Time>,
}

impl<'a> Progress<'a> {
    pub fn is_met(&self) -> bool {
        self.signatures.len() >= self.requirement.quorum.max(1)
    }

    /// Whether the call waits for this now.
    pub fn is_open(&self) -> bool {
        self.opened_at.is_some() && !self.is_met()
    }

    pub fn escalates_at(&self) -> Option<Time> {
        Some(self.opened_at? + self.requirement.escalate.as_ref()?.after())
    }

    pub fn has_escalated_by(&self, time: Time) -> bool {
        self.escalates_at().is_some_and(|at| at <= time)
    }

    /// The roles that may sign for it at this time.
    pub fn roles_at(&self, time: Time) -> Vec<&'a String> {
        let mut roles = Vec::from_iter(&self.requirement.roles);
        if self.has_escalated_by(time) {
            roles.extend(self.requirement.escalation_roles());
        }
        roles
    }

    /// A stage that is met leaves later signatures to the next one.
    fn takes_more(&self) -> bool {
        self.is_open() || self.requirement.stage.is_none()
    }
}

impl Call {
    /// Whether this person owned the agent when the request was made or renewed, or owns it now.
    pub fn is_owned_by(&self, person: &str, signers: &dyn Signers) -> bool {
        self.inputs.owner.as_deref() == Some(person)
            || self.former_owners.iter().any(|owner| owner == person)
            || signers.owns_agent_of(person, &self.inputs)
    }

    /// Whether this person's own sign-in made the request.
    pub fn was_asked_by(&self, person: &str, signers: &dyn Signers) -> bool {
        let Some(bearer) = &self.inputs.bearer else {
            return false;
        };
        let today = signers.names_of(bearer);
        bearer.names.iter().chain(&today).any(|name| name == person)
    }

    /// Whether the agent's owner, or the person who asked, gave this signature, or it was given for them. It then never counts.
    pub fn is_barred(&self, signature: &Signature, signers: &dyn Signers) -> bool {
        let mut behind = signature.on_behalf_of.iter().chain([&signature.person]);
        behind.any(|person| self.is_owned_by(person, signers) || self.was_asked_by(person, signers))
    }

    /// Each of the hold's requirements. Once the call has been sent, they are as they were counted then.
    pub fn progress(&self, approvers: Approvers<'_>) -> Vec<Progress<'_>> {
        let Some(hold) = &self.hold else {
            return Vec::new();
        };
        if self.state.is_waiting() || hold.counted.is_empty() {
            return self.tally(&hold.requirements, &hold.signatures, approvers);
        }
        let as_counted = hold.requirements.iter().zip(&hold.counted);
        as_counted
            .map(|(requirement, people)| Progress {
                requirement,
                signatures: hold.signatures_of(people),
                opened_at: Some(hold.since),
            })
            .collect()
    }

    /// Holds signatures against requirements. A stage takes only those that were given after the one before it was
    /// met, and nobody counts twice for one rule.
    pub fn tally<'a>(
        &self,
        requirements: &'a [Requirement],
        signatures: &'a [Signature],
        approvers: Approvers<'_>,
    ) -> Vec<Progress<'a>> {
        let Some(hold) = &self.hold else {
            return Vec::new();
        };
        let mut all = Vec::new();
        for chain in Requirement::chains(requirements) {
            let mut rest = signatures.iter();
            let mut counted: Vec<&Signature> = Vec::new();
            let mut opened_at = Some(hold.since.max(self.inputs.created_at));
            for requirement in chain {
                let mut progress = Progress {
                    requirement,
                    signatures: Vec::new(),
                    opened_at,
                };
                while progress.takes_more()
                    && let Some(given) = rest.next()
                {
                    let is_new = !counted.iter().any(|other| other.shares_someone_with(given));
                    if is_new
                        && given.digest == hold.digest
                        && self.fits(given, &progress, approvers)
                    {
                        progress.signatures.push(given);
                        counted.push(given);
                    }
                }
                opened_at = match progress.signatures.last() {
                    Some(last) if progress.is_met() => Some(last.time),
                    _ => None,
                };
                all.push(progress);
            }
        }
        all
    }

    fn fits(&self, given: &Signature, progress: &Progress<'_>, approvers: Approvers<'_>) -> bool {
        let roles = progress.roles_at(given.time);
        (given.passkey || !progress.requirement.passkey)
            && !self.is_barred(given, approvers.files)
            && roles.iter().any(|role| approvers.has_role(given, role))
    }
}

impl Hold {
    fn signatures_of(&self, people: &[String]) -> Vec<&Signature> {
        let latest = |person: &String| {
            self.signatures
                .iter()
                .rfind(|given| given.person == *person)
        };
        people.iter().filter_map(latest).collect()
    }
}
