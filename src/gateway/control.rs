//! What a known person may see and do. The API and the console both work through it.

pub mod batch;
mod books;
mod calls;
pub mod calls_csv;
mod decide;
mod delegations;
mod freezes;
mod history;
pub mod insights;
pub mod records;
pub mod settings;
mod waiting;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::{OnceCell, Semaphore, SemaphorePermit},
    time::timeout,
};

pub use self::{
    decide::{MAX_RESOLVED_AT_ONCE, PersonDecision},
    history::History,
};
pub use crate::store::{
    Backlog, BookFilter, CallFilter, FindingFilter, Label, RecordFilter, Split,
};
use crate::{
    domain::{
        call::{Approvers, Code, Delegation, Refusal, Via},
        redact::Redactor,
    },
    gateway::{Gateway, jobs::notify::callbacks, live_config::LiveConfig},
    policy::{
        admit::{Actor, Reconciled},
        config::Person,
    },
};

/// How many of people's requests may hold a list or a large call at once. Deciding and freezing never wait for these.
static READERS: Semaphore = Semaphore::const_new(3);
const READER_WAIT: Duration = Duration::from_secs(20);

/// A known person's access to the gateway, for one request and under one version of the files. Only
/// signing in makes one, so whatever takes it knows who acts.
pub struct Control {
    gateway: Arc<Gateway>,
    pub live: Arc<LiveConfig>,
    pub person: Arc<Person>,
    delegations: Vec<Delegation>,
    via: Option<Via>,
    reader: OnceCell<SemaphorePermit<'static>>,
}

impl Control {
    pub(super) async fn new(
        gateway: Arc<Gateway>,
        live: Arc<LiveConfig>,
        person: Arc<Person>,
    ) -> Result<Self, Refusal> {
        Ok(Self {
            delegations: gateway.delegations(&live).await?,
            gateway,
            live,
            person,
            via: None,
            reader: OnceCell::new(),
        })
    }

    /// The same access, whose decisions the record says came from there.
    pub(super) fn via(self, via: Via) -> Self {
        Self {
            via: Some(via),
            ..self
        }
    }

    /// Runs work that goes on if the person hangs up, and that a stopping gateway waits for.
    async fn to_the_end<T, Work>(&self, work: impl FnOnce(Self) -> Work) -> Result<T, Refusal>
    where
        T: Send + 'static,
        Work: Future<Output = T> + Send + 'static,
    {
        let own = Self {
            gateway: self.gateway.clone(),
            live: self.live.clone(),
            person: self.person.clone(),
            delegations: self.delegations.clone(),
            via: self.via,
            reader: OnceCell::new(),
        };
        self.gateway.tasks.spawn(work(own)).await.map_err(|_| {
            Code::Unavailable.because("It failed midway. Look at the calls before you try again.")
        })
    }

    /// Whose signature counts, as far as this request can see. A decision asks again under the store's lock.
    pub fn approvers(&self) -> Approvers<'_> {
        self.gateway.approvers(&self.live, &self.delegations)
    }

    /// Waits for a turn at reading much. It lasts for the rest of the request, in which what was read is in memory.
    async fn become_reader(&self) -> Result<(), Refusal> {
        let turn = self.reader.get_or_try_init(|| READERS.acquire());
        match timeout(READER_WAIT, turn).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Code::RateLimited
                .because("Too many lists are being read at once. Try again in a moment.")),
        }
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

    /// Each channel's name, and its notifications that have failed. Those whose channel is no longer
    /// configured come last, under one name.
    pub async fn notifications(&self) -> Result<Vec<(String, Backlog)>, Refusal> {
        let store = &self.gateway.store;
        let channels = &self.live.config.notify;
        let mut backlogs = Vec::new();
        for channel in channels.iter() {
            backlogs.push((channel.name(), store.backlog(channel.id).await?));
        }
        let mut of_agents = callbacks::channels(&self.live);
        of_agents.retain(|_, agent| agent.callbacks.is_some());
        for (id, agent) in &of_agents {
            backlogs.push((callbacks::name(agent), store.backlog(*id).await?));
        }
        let known = channels.iter().map(|channel| channel.id);
        let stranded = store
            .stranded_notifications(known.chain(of_agents.into_keys()))
            .await?;
        if stranded > 0 {
            let problem = "its entry under `notify`, or its agent's `callbacks`, has changed or gone; an entry with a `name` keeps its notifications";
            let backlog = Backlog {
                failing: stranded,
                most_tries: 0,
                problem: Some(problem.into()),
            };
            backlogs.push(("an earlier address".into(), backlog));
        }
        Ok(backlogs)
    }

    pub fn require_admin(&self) -> Result<(), Refusal> {
        if !self.person.is_admin() {
            return Err(Code::NotAuthorized.because("This needs the `admin` role."));
        }
        Ok(())
    }

    /// This person and their words, as the record of what they do will show them.
    fn actor(&self, comment: Option<&str>, reason: Option<&str>, redactor: Redactor<'_>) -> Actor {
        let mut actor = Actor::new(&self.person.name, comment, reason, redactor);
        actor.groups = self.person.groups.clone();
        actor.login = self.person.login.clone();
        actor.via = self.via;
        actor
    }
}
