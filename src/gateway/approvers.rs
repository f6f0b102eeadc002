//! Who may sign, by the files in force and the delegations in the store.

use super::{Gateway, live_config::LiveConfig};
use crate::{
    domain::{
        call::{Approvers, Bearer, Call, Delegation, Inputs, Progress, Signature, Signers},
        time::Time,
    },
    store::StoreError,
};

impl Signers for LiveConfig {
    fn has_role(&self, person: &str, groups: &[String], role: &str) -> bool {
        self.config.directory.has_role(person, groups, role)
    }

    fn owns_agent_of(&self, person: &str, call: &Inputs) -> bool {
        let agent = self.policy.identities.agent_of(call);
        self.config.directory.owns(person, agent)
    }

    fn names_of(&self, bearer: &Bearer) -> Vec<String> {
        self.config.directory.names_of(bearer)
    }

    fn config_hash(&self) -> &str {
        &self.config_hash
    }

    fn permits(&self, delegation: &Delegation, now: Time) -> bool {
        let Delegation { role, to, .. } = delegation;
        let longest = self
            .policy
            .longest_delegation(role, to, &self.config.directory);
        longest.is_some_and(|longest| delegation.created_at + longest > now)
    }
}

impl Gateway {
    /// The stored delegations. Where policy permits none, none could count, so the store is not asked.
    pub(super) async fn delegations(
        &self,
        live: &LiveConfig,
    ) -> Result<Vec<Delegation>, StoreError> {
        if live.policy.delegation.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.store.global().await?.delegations)
    }

    pub(super) fn approvers<'a>(
        &self,
        live: &'a LiveConfig,
        delegations: &'a [Delegation],
    ) -> Approvers<'a> {
        Approvers {
            files: live,
            delegations,
            now: self.store.now(),
        }
    }
}

impl LiveConfig {
    /// Those under `people` who could still sign for `wanted`, which is one of the call's `progress`.
    pub fn who_can_sign(
        &self,
        call: &Call,
        progress: &[Progress<'_>],
        wanted: &Progress<'_>,
        approvers: Approvers<'_>,
    ) -> Vec<String> {
        let roles = wanted.roles_at(approvers.now);
        let of_its_rule = progress
            .iter()
            .filter(|one| one.requirement.rule == wanted.requirement.rule);
        let counted: Vec<_> = of_its_rule.flat_map(|one| &one.signatures).collect();
        let would_count = |standing: &&Signature| {
            roles.iter().any(|role| approvers.has_role(standing, role))
                && !counted
                    .iter()
                    .any(|given| given.shares_someone_with(standing))
        };
        let mut names = Vec::new();
        for person in self.config.directory.people.keys() {
            let standings = call
                .standings(&Signature::by(person), approvers)
                .unwrap_or_default();
            names.extend(standings.iter().find(would_count).map(Signature::signer));
        }
        names
    }
}
