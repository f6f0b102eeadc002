//! What a known person may see and do. The API and the console both work through it.

pub mod calls_csv;
pub mod insights;
pub mod records;
pub mod settings;

use std::sync::Arc;

use crate::{
    domain::{
        call::{Call, CallId, Code, Refusal},
        redact::{Clean, Redactor},
        wire::quote,
    },
    gateway::{Gateway, live_config::Setup},
    policy::{
        admit::{Freeze, Needs, Said},
        config::Person,
        yaml::suggest,
    },
    store::{Backlog, CallFilter, Visibility},
};

pub struct Desk {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    pub person: Arc<Person>,
}

pub enum Decision {
    Approve {
        digest: String,
        passkey: Option<Clean>,
    },
    Reject {
        reason: Option<String>,
    },
    Cancel,
    Renew,
    Resolve {
        succeeded: bool,
    },
}

impl Desk {
    pub fn may_decide(&self, call: &Call) -> bool {
        call.may_be_decided_by(
            &self.person.name,
            &self.person.groups,
            &self.setup.config.directory,
        )
    }

    pub fn sees(&self, call: &Call) -> bool {
        self.person.reads_everything()
            || self.may_decide(call)
            || call.is_owned_by(&self.person.name, &self.setup.config.directory)
    }

    pub fn require_admin(&self) -> Result<(), Refusal> {
        self.person
            .is_admin()
            .then_some(())
            .ok_or_else(|| Code::NotAuthorized.because("This needs the `admin` role."))
    }

    pub async fn call(&self, id: CallId) -> Result<Arc<Call>, Refusal> {
        self.gateway
            .store
            .call(id)
            .await?
            .filter(|call| self.sees(call))
            .ok_or_else(|| Refusal::no_such_call(id))
    }

    /// A page of the calls that this person may see, and where the next one starts.
    pub async fn calls(
        &self,
        filter: CallFilter,
    ) -> Result<(Vec<Arc<Call>>, Option<i64>), Refusal> {
        let person = &self.person;
        let owned = self
            .setup
            .config
            .directory
            .agents
            .values()
            .filter(|agent| agent.owner.as_ref() == Some(&person.name));
        let visibility = (!person.reads_everything()).then(|| Visibility {
            roles: person.roles.clone(),
            agents: owned.map(|agent| agent.name.clone()).collect(),
        });
        let (mut calls, next) = self
            .gateway
            .store
            .calls(&CallFilter {
                visibility,
                ..filter
            })
            .await?;
        calls.retain(|call| self.sees(call));
        Ok((calls, next))
    }

    fn said(&self, comment: Option<&str>, reason: Option<&str>, redactor: Redactor<'_>) -> Said {
        let mut said = Said::new(&self.person.name, comment, reason, redactor);
        (said.groups, said.login) = (self.person.groups.clone(), self.person.login.clone());
        said
    }

    pub async fn decide(
        &self,
        id: CallId,
        decision: Decision,
        comment: Option<&str>,
    ) -> Result<Arc<Call>, Refusal> {
        if !matches!(decision, Decision::Approve { .. } | Decision::Reject { .. }) {
            self.require_admin()?;
        }
        // Roles are those of this moment, however long the request took to arrive.
        let (store, setup) = (&self.gateway.store, self.gateway.setup());
        let tool = store
            .call(id)
            .await?
            .ok_or_else(|| Refusal::no_such_call(id))?
            .inputs
            .tool
            .clone();
        let reason = if let Decision::Reject { reason } = &decision {
            reason.as_deref()
        } else {
            None
        };
        let said = self.said(comment, reason, setup.redactor_for(&tool));
        let renewal = matches!(decision, Decision::Renew).then(|| said.clone());
        let call = store.transact(Needs::call(id), move |book| match decision {
            Decision::Approve { digest, passkey } => book.sign(
                id,
                &digest,
                &passkey.into_iter().fold(said, Said::by_passkey),
                &setup.config.directory,
            ),
            Decision::Reject { .. } => book.reject(id, &said, &setup.config.directory),
            Decision::Cancel => book.cancel(id, &said),
            Decision::Resolve { succeeded } => book.resolve(id, succeeded, &said),
            // Through the writer, so that a call whose time has just run out counts as expired.
            Decision::Renew => book
                .call(id)
                .cloned()
                .ok_or_else(|| Refusal::no_such_call(id)),
        });
        match (call.await??, renewal) {
            (old, Some(said)) => self.call(self.gateway.renew(&old, said).await?).await,
            (call, None) => Ok(call),
        }
    }

    pub async fn freezes(&self) -> Result<Vec<Freeze>, Refusal> {
        Ok(self.gateway.store.registry().await?.freezes)
    }

    pub async fn freeze(&self, wanted: Freeze, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let setup = &self.setup;
        known("agent", &wanted.agent, setup.config.directory.agents.keys())?;
        known("upstream", &wanted.upstream, setup.config.upstreams.keys())?;
        known(
            "action",
            &wanted.action,
            setup.policy.tools.values().map(|tool| &tool.action),
        )?;
        let said = self.said(comment, None, Redactor::basic(&setup.secrets));
        self.gateway
            .store
            .transact(Needs::default(), move |book| book.freeze(wanted, &said))
            .await?
    }

    pub async fn unfreeze(&self, id: String, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let said = self.said(comment, None, Redactor::basic(&self.setup.secrets));
        self.gateway
            .store
            .transact(Needs::default(), move |book| book.unfreeze(&id, &said))
            .await?
    }

    /// Each channel's name, and its letters that have failed.
    pub async fn notifications(&self) -> Result<Vec<(String, Backlog)>, Refusal> {
        let mut all = Vec::new();
        for channel in self.setup.config.notify.iter() {
            all.push((
                channel.name(),
                self.gateway.store.backlog(channel.id).await?,
            ));
        }
        let failing = self
            .gateway
            .store
            .stranded_letters(self.setup.config.notify.iter().map(|channel| channel.id))
            .await?;
        let problem =
            Some("its entry has changed or gone; an entry with a `name` keeps its letters".into());
        all.extend((failing > 0).then(|| {
            (
                "an earlier address".into(),
                Backlog {
                    failing,
                    most_tries: 0,
                    problem,
                },
            )
        }));
        Ok(all)
    }
}

/// A misspelt name would freeze nothing, in the very moment that it matters.
fn known<'k>(
    what: &str,
    name: &Option<String>,
    names: impl Iterator<Item = &'k String> + Clone,
) -> Result<(), Refusal> {
    match name
        .as_ref()
        .filter(|name| !names.clone().any(|known| known == *name))
    {
        Some(name) => Err(Code::InvalidRequest.because(format!(
            "Nothing was frozen: there is no {what} {} ({}).",
            quote(name),
            suggest(name, names)
        ))),
        None => Ok(()),
    }
}
