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
    gateway::{Gateway, live_config::LiveConfig},
    policy::{
        admit::{Actor, Freeze, ReadSet},
        config::Person,
        yaml::suggest,
    },
    store::{Backlog, CallFilter, Visibility},
};

pub struct Control {
    pub gateway: Arc<Gateway>,
    pub live: Arc<LiveConfig>,
    pub person: Arc<Person>,
}

pub enum PersonDecision {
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

impl Control {
    pub fn may_decide(&self, call: &Call) -> bool {
        call.may_be_decided_by(
            &self.person.name,
            &self.person.groups,
            &self.live.config.directory,
        )
    }

    pub fn sees(&self, call: &Call) -> bool {
        self.person.reads_everything()
            || self.may_decide(call)
            || call.is_owned_by(&self.person.name, &self.live.config.directory)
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
            .live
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

    fn by(&self, comment: Option<&str>, reason: Option<&str>, redactor: Redactor<'_>) -> Actor {
        let mut by = Actor::new(&self.person.name, comment, reason, redactor);
        (by.groups, by.login) = (self.person.groups.clone(), self.person.login.clone());
        by
    }

    pub async fn decide(
        &self,
        id: CallId,
        decision: PersonDecision,
        comment: Option<&str>,
    ) -> Result<Arc<Call>, Refusal> {
        if !matches!(
            decision,
            PersonDecision::Approve { .. } | PersonDecision::Reject { .. }
        ) {
            self.require_admin()?;
        }
        // Roles are those of this moment, however long the request took to arrive.
        let (store, live) = (&self.gateway.store, self.gateway.live_config());
        let tool = store
            .call(id)
            .await?
            .ok_or_else(|| Refusal::no_such_call(id))?
            .inputs
            .tool
            .clone();
        let reason = if let PersonDecision::Reject { reason } = &decision {
            reason.as_deref()
        } else {
            None
        };
        let by = self.by(comment, reason, live.redactor_for(&tool));
        let renewal = matches!(decision, PersonDecision::Renew).then(|| by.clone());
        let call = store.transact(ReadSet::call(id), move |set| match decision {
            PersonDecision::Approve { digest, passkey } => set.sign(
                id,
                &digest,
                &passkey.into_iter().fold(by, Actor::by_passkey),
                &live.config.directory,
            ),
            PersonDecision::Reject { .. } => set.reject(id, &by, &live.config.directory),
            PersonDecision::Cancel => set.cancel(id, &by),
            PersonDecision::Resolve { succeeded } => set.resolve(id, succeeded, &by),
            // Through the writer, so that a call whose time has just run out counts as expired.
            PersonDecision::Renew => set
                .call(id)
                .cloned()
                .ok_or_else(|| Refusal::no_such_call(id)),
        });
        match (call.await??, renewal) {
            (old, Some(by)) => self.call(self.gateway.renew(&old, by).await?).await,
            (call, None) => Ok(call),
        }
    }

    pub async fn freezes(&self) -> Result<Vec<Freeze>, Refusal> {
        Ok(self.gateway.store.global().await?.freezes)
    }

    pub async fn freeze(&self, wanted: Freeze, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let live = &self.live;
        known("agent", &wanted.agent, live.config.directory.agents.keys())?;
        known("upstream", &wanted.upstream, live.config.upstreams.keys())?;
        known(
            "action",
            &wanted.action,
            live.policy.tools.values().map(|tool| &tool.action),
        )?;
        let by = self.by(comment, None, Redactor::basic(&live.secrets));
        self.gateway
            .store
            .transact(ReadSet::default(), move |set| set.freeze(wanted, &by))
            .await?
    }

    pub async fn unfreeze(&self, id: String, comment: Option<&str>) -> Result<Freeze, Refusal> {
        self.require_admin()?;
        let by = self.by(comment, None, Redactor::basic(&self.live.secrets));
        self.gateway
            .store
            .transact(ReadSet::default(), move |set| set.unfreeze(&id, &by))
            .await?
    }

    /// Each channel's name, and its letters that have failed.
    pub async fn notifications(&self) -> Result<Vec<(String, Backlog)>, Refusal> {
        let mut all = Vec::new();
        for channel in self.live.config.notify.iter() {
            all.push((
                channel.name(),
                self.gateway.store.backlog(channel.id).await?,
            ));
        }
        let failing = self
            .gateway
            .store
            .stranded_notifications(self.live.config.notify.iter().map(|channel| channel.id))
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
