//! What a known person may see and do. The API and the console both work through it.

pub mod calls_csv;
pub mod insights;
pub mod records;
pub mod settings;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use crate::store::{Backlog, CallFilter, RecordFilter};

use super::{PersonView, Report};
use crate::policy::admit::Reconciled;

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
    store::Visibility,
};

/// One request from a known person, under one version of the files. Only signing in makes one.
pub struct Control {
    gateway: Arc<Gateway>,
    pub live: Arc<LiveConfig>,
    pub person: Arc<Person>,
}

/// What a person does to a call.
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
    pub(super) fn new(gateway: Arc<Gateway>, live: Arc<LiveConfig>, person: Arc<Person>) -> Self {
        Self {
            gateway,
            live,
            person,
        }
    }

    /// The call once it has ended or `wait` has passed. One that is about to be answered gets `timeout` in any case.
    pub async fn wait_for(
        &self,
        call: Arc<Call>,
        wait: Option<Duration>,
        timeout: Duration,
    ) -> Arc<Call> {
        self.gateway.wait_for_call(call, wait, timeout).await
    }

    /// A call with its request and result.
    pub async fn view<'c>(&self, call: &'c Call) -> Result<PersonView<'c>, Refusal> {
        let report = self.gateway.report(call).await?;
        let request = self.gateway.store.request(call).await?;
        Ok(PersonView::new(call, report, request.as_ref(), &self.live))
    }

    /// Calls with their requests. Results may be large, so a list leaves them out.
    pub async fn views<'c>(&self, calls: &'c [Arc<Call>]) -> Result<Vec<PersonView<'c>>, Refusal> {
        let requests = self.gateway.store.requests(calls).await?;
        let view = |call: &'c Arc<Call>| {
            PersonView::new(
                call,
                Report::of(call, None),
                requests.get(&call.id),
                &self.live,
            )
        };
        Ok(calls.iter().map(view).collect())
    }

    /// The latest calls for this call's customer. An approver needs that whole history, so it has calls that they could
    /// not open.
    pub async fn customer_history(
        &self,
        call: &Call,
        limit: usize,
    ) -> Result<Vec<Arc<Call>>, Refusal> {
        if call.inputs.customer.is_none() {
            return Ok(Vec::new());
        }
        let filter = CallFilter {
            customer: call.inputs.customer.clone(),
            limit,
            ..CallFilter::default()
        };
        let (calls, _) = self.gateway.store.calls(&filter).await?;
        Ok(calls)
    }

    /// How many calls have an unknown outcome.
    pub async fn unknown_outcomes(&self) -> Result<i64, Refusal> {
        Ok(self.gateway.store.gauges().await?.unknown)
    }

    /// Each upstream's last `reconcile`.
    pub async fn reconciled(&self) -> Result<BTreeMap<String, Reconciled>, Refusal> {
        Ok(self.gateway.store.global().await?.reconciled)
    }

    /// A signed checkpoint of the log, and how many records it covers.
    pub async fn checkpoint(&self) -> Result<(String, u64), Refusal> {
        let (note, tree) = self.gateway.store.checkpoint().await?;
        Ok((note, tree.size()))
    }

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
        let mut by = self.by(comment, reason, live.redactor_for(&tool));
        let read_set = ReadSet::call(id);
        match decision {
            PersonDecision::Approve { digest, passkey } => {
                if let Some(proof) = passkey {
                    by.add_passkey(proof);
                }
                store
                    .transact(read_set, move |set| set.sign(id, &digest, &by, &*live))
                    .await?
            }
            PersonDecision::Reject { .. } => {
                store
                    .transact(read_set, move |set| set.reject(id, &by, &*live))
                    .await?
            }
            PersonDecision::Cancel => {
                store
                    .transact(read_set, move |set| set.cancel(id, &by))
                    .await?
            }
            PersonDecision::Resolve { succeeded } => {
                store
                    .transact(read_set, move |set| set.resolve(id, succeeded, &by))
                    .await?
            }
            PersonDecision::Renew => {
                // Through the writer, so that a call whose time has just run out counts as expired.
                let old = store
                    .transact(read_set, move |set| set.existing(id))
                    .await??;
                self.call(self.gateway.renew(&old, by).await?).await
            }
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
