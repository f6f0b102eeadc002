//! Replays a provider's own past refunds as if an agent had asked for each. It only reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures_util::{StreamExt, stream};

use super::{
    accounts::{Account, account_header},
    facts::LiveFacts,
    jobs::settlement::listing::{self, ListingError},
    live_config::LiveConfig,
    upstream::{Party, Upstream},
};
use crate::{
    domain::{
        call::{Inputs, Notice, ProviderStatus, Tagger},
        money::Amount,
        time::Time,
    },
    policy::{
        self, Tool, Unjudged,
        config::pack::PastRefunds,
        simulate::{
            History, Simulation, SimulationError,
            backtest::{Backtest, BacktestError},
        },
    },
};

/// How many refunds have their facts read at once.
const AT_ONCE: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum PastRefundsError {
    #[error(
        "only a pack with `past_refunds` can list a provider's refunds, and the built-in ones are stripe, square, mollie and shopify. \
        `observe` tries a policy on live calls"
    )]
    NoList,
    #[error("the pack's `past_refunds` names `{0}`, which is not one of its tools")]
    NoTool(String),
    #[error(
        "no agent has `{0}`; give it to one under `agents`, so that there is someone to ask for these refunds"
    )]
    NoAgent(String),
    #[error(
        "its key is an organisation's, which has no account of its own; list one under an agent's `accounts`"
    )]
    NoAccount,
    /// The key may not read a fact.
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Listing(#[from] ListingError),
    #[error(transparent)]
    Backtest(#[from] BacktestError),
}

/// The refunds of one upstream, oldest first.
pub struct Listed<'l> {
    live: &'l LiveConfig,
    upstream: &'l Upstream,
    how: &'l PastRefunds,
    pub tool: &'l Arc<Tool>,
    pub refunds: Vec<Refund<'l>>,
    /// Those that failed paid nothing, and are left out.
    pub failed: u64,
}

pub struct Refund<'l> {
    notice: Notice,
    account: Account<'l>,
    /// What it and the later ones on its subject have taken from what was left to refund, in minor units.
    taken_since: i64,
}

impl LiveConfig {
    pub async fn past_refunds<'l>(
        &'l self,
        upstream: &'l Upstream,
        since: Time,
        until: Option<Time>,
    ) -> Result<Listed<'l>, PastRefundsError> {
        let pack = upstream.config.pack.as_ref();
        let how = pack
            .and_then(|pack| pack.past_refunds.as_ref())
            .ok_or(PastRefundsError::NoList)?;
        let tool = self.policy.tools.get(&how.tool);
        let tool = tool.ok_or_else(|| PastRefundsError::NoTool(how.tool.clone()))?;
        let mut agents = self.config.directory.agents.values();
        if !agents.any(|agent| agent.may_call(&tool.name, &tool.action)) {
            return Err(PastRefundsError::NoAgent(tool.name.clone()));
        }
        let accounts = self.accounts_at(upstream);
        if accounts.is_empty() {
            return Err(PastRefundsError::NoAccount);
        }

        let mut refunds = Vec::new();
        for account in accounts {
            let notices = listing::read(upstream, &how.list, account, since).await?;
            refunds.extend(notices.into_values().map(|notice| Refund {
                notice,
                account,
                taken_since: 0,
            }));
        }
        refunds.sort_by_key(|refund| refund.notice.created);
        note_what_was_taken(&mut refunds);
        refunds.retain(|refund| until.is_none_or(|until| refund.notice.created < Some(until)));
        let listed = refunds.len();
        refunds.retain(|refund| paid_by(&refund.notice) > 0);
        Ok(Listed {
            live: self,
            upstream,
            how,
            tool,
            failed: (listed - refunds.len()) as u64,
            refunds,
        })
    }
}

/// In minor units.
fn paid_by(notice: &Notice) -> i64 {
    let amount = notice.amount.map_or(0, |money| money.minor);
    match (notice.status, notice.failed) {
        (ProviderStatus::Reversed, Some(failed)) => amount.saturating_sub(failed.minor),
        (ProviderStatus::Reversed, None) => 0,
        _ => amount,
    }
}

/// Today's facts have every refund in them. Without this, each full refund would seem to be more than was left.
fn note_what_was_taken(oldest_first: &mut [Refund<'_>]) {
    let mut taken = BTreeMap::<_, i64>::new();
    for refund in oldest_first.iter_mut().rev() {
        let sum = taken
            .entry((refund.account, refund.notice.subject.clone()))
            .or_default();
        *sum = sum.saturating_add(paid_by(&refund.notice));
        refund.taken_since = *sum;
    }
}

impl Listed<'_> {
    /// Hands each refund to the backtest, and returns the fields of facts that were read for them.
    pub async fn replay(
        &self,
        backtest: &mut Backtest<'_>,
        tagger: &Tagger,
        mut progress: impl FnMut(),
    ) -> Result<BTreeSet<String>, PastRefundsError> {
        let parser = Simulation::new(&self.live.config, self.live.policy.clone());
        let read = |refund| self.with_facts(refund, &parser, tagger);
        let mut all = stream::iter(&self.refunds).map(read).buffered(AT_ONCE);
        let mut facts = BTreeSet::new();
        for (refund, number) in self.refunds.iter().zip(1..) {
            let Some(read) = all.next().await else { break };
            let (inputs, lack) = read?;
            for name in inputs.readings.keys() {
                let start = format!("facts.{name}");
                let paths = self.tool.paths_read().into_iter();
                let own = paths.filter(|path| path.split('.').take(2).eq(start.split('.')));
                facts.extend(own.map(String::from));
            }
            let call = History::paid_at_provider(number, refund.notice.id.clone(), inputs);
            backtest.replay_unless(&call, lack)?;
            progress();
        }
        Ok(facts)
    }

    /// The refund as a call with today's facts, and why it cannot be judged if it cannot.
    async fn with_facts(
        &self,
        refund: &Refund<'_>,
        parser: &Simulation<'_>,
        tagger: &Tagger,
    ) -> Result<(Inputs, Option<SimulationError>), PastRefundsError> {
        let given = self.as_asked(refund);
        // Nobody was signed in to the gateway, so a rule on identity would deny every refund.
        if let Some(path) = self
            .tool
            .paths_read()
            .into_iter()
            .find(|path| path.starts_with("user"))
        {
            return Ok((given, Some(SimulationError::NotAtProvider(path.into()))));
        }
        let call = match parser.parse(&given) {
            Ok(Ok(call)) => call,
            Ok(Err(refusal)) => return Ok((given, Some(SimulationError::NoRequest(refusal.code)))),
            Err(error) => return Ok((given, Some(error))),
        };
        let mut facts = LiveFacts {
            live: self.live,
            tool: call.tool(),
            party: Party::Backlog,
            refusal: None,
        };
        let judged = policy::judge(
            &call,
            &mut facts,
            &self.live.secrets,
            tagger,
            given.created_at,
        )
        .await;
        if let Some(refusal) = facts.refusal.filter(|refusal| refusal.needs_admin) {
            return Err(PastRefundsError::Forbidden(refusal.cause().into()));
        }
        let inputs = match judged {
            Ok(judged) => Arc::unwrap_or_clone(judged.inputs),
            Err(Unjudged::Invalid { inputs, .. }) => *inputs,
            Err(Unjudged::FactUnavailable { fact }) => {
                return Ok((given, Some(SimulationError::FactNotRead(fact))));
            }
            Err(Unjudged::Refused(_)) => return Ok((given, Some(SimulationError::WouldWait))),
        };
        let amount = inputs.amount.or(given.amount);
        Ok((Inputs { amount, ..inputs }, None))
    }

    /// What an agent would have given. It is the first agent that has the tool and the account.
    fn as_asked(&self, refund: &Refund<'_>) -> Inputs {
        let tool = self.tool;
        let mut agents = self.live.config.directory.agents.values();
        let agent = agents.find(|agent| {
            agent.may_call(&tool.name, &tool.action)
                && refund
                    .account
                    .is_none_or(|account| agent.accounts.contains(account))
        });
        let notice = &refund.notice;
        let header = account_header(self.upstream).zip(refund.account.cloned());
        let refundable = self.how.refundable.iter();
        Inputs {
            agent: agent.map(|agent| agent.name.clone()).unwrap_or_default(),
            tool: tool.name.clone(),
            action: tool.action.clone(),
            upstream: tool.upstream.name.clone(),
            created_at: notice.created.unwrap_or_default(),
            args: notice
                .args
                .as_ref()
                .map(|args| args.unpacked())
                .unwrap_or_default(),
            headers: header.into_iter().collect(),
            amount: notice.amount.map(Amount::Exact),
            subject: notice.subject.clone(),
            added_to_values: refundable
                .map(|name| (name.clone(), refund.taken_since))
                .collect(),
            ..Inputs::default()
        }
    }
}
