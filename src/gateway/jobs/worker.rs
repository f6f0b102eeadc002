//! Work that no request waits for: approved calls, expiry, lapsed leases, resends and retention.
//! Any number of workers may run: each change is checked again under the store's lock.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    domain::{
        call::{CallId, State},
        time::Time,
    },
    gateway::Gateway,
    policy::admit::ReadSet,
    store::StoreError,
    system::clock,
};

const POLL: Duration = Duration::from_millis(200);
/// How many calls in each state are attended to at once, so that a flood of expiries cannot delay an approval.
const AT_ONCE: usize = 128;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(300);
/// Damaged calls that are set aside do not use up `AT_ONCE`, up to this many.
const MAX_SET_ASIDE: usize = 1000;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

enum Progress {
    SetAside(CallId),
    Done(CallId),
}

pub async fn run(gateway: Arc<Gateway>) {
    let (report, mut reports) = mpsc::channel(4 * AT_ONCE);
    // The state in which each call was taken up, or `None` once it is set aside.
    let mut taken: HashMap<CallId, Option<State>> = HashMap::new();
    loop {
        let mut backlog = false;
        for state in [
            State::Approved,
            State::Executing,
            State::OutcomeUnknown,
            State::PendingApproval,
        ] {
            let room = AT_ONCE
                - taken
                    .values()
                    .filter(|taken| **taken == Some(state))
                    .count();
            let limit = AT_ONCE + taken.len().min(AT_ONCE + MAX_SET_ASIDE);
            let mut due = gateway
                .store
                .due(state, clock::now(), limit)
                .await
                .unwrap_or_default();
            due.retain(|id| !taken.contains_key(id));
            backlog |= due.len() > room;
            for id in due.into_iter().take(room) {
                taken.insert(id, Some(state));
                tokio::spawn(run_due(gateway.clone(), id, report.clone()));
            }
        }
        let mut first = None;
        tokio::select! {
            () = sleep(POLL) => {}
            () = gateway.store.work_arrived() => {}
            progress = reports.recv(), if backlog => first = progress,
        }
        for progress in first
            .into_iter()
            .chain(std::iter::from_fn(|| reports.try_recv().ok()))
        {
            match progress {
                Progress::SetAside(id) => taken.insert(id, None),
                Progress::Done(id) => taken.remove(&id),
            };
        }
    }
}

async fn run_due(gateway: Arc<Gateway>, id: CallId, report: mpsc::Sender<Progress>) {
    let inner = gateway.clone();
    match gateway
        .tasks
        .spawn(async move { inner.run_due(id).await })
        .await
    {
        Ok(Ok(())) => {}
        Ok(Err(error @ StoreError::Damaged(_))) => {
            tracing::error!(call = %id, "set aside: {error}");
            report.send(Progress::SetAside(id)).await.ok();
            sleep(PAUSE_AFTER_DAMAGE).await;
        }
        Ok(Err(_)) | Err(_) => sleep(PAUSE_AFTER_ERROR).await,
    }
    report.send(Progress::Done(id)).await.ok();
}

/// On a store with one server, whatever was executing when this one started has lost its sender.
pub async fn recover(gateway: &Gateway) -> Result<(), StoreError> {
    const MAX_UNDER_WAY: usize = 100_000;
    if gateway.store.is_shared() {
        return Ok(());
    }
    for chunk in gateway
        .store
        .due(State::Executing, Time(i64::MAX), MAX_UNDER_WAY)
        .await?
        .chunks(AT_ONCE)
    {
        let abandon = |id: &CallId| {
            let id = *id;
            tracing::warn!(call = %id, "was being sent when the gateway stopped; its outcome is unknown");
            gateway
                .store
                .transact(ReadSet::call(id), move |set| set.abandon(id))
        };
        for result in futures_util::future::join_all(chunk.iter().map(abandon)).await {
            result.or_else(|error| {
                if matches!(error, StoreError::Damaged(_)) {
                    Ok(())
                } else {
                    Err(error)
                }
            })?;
        }
    }
    Ok(())
}

/// Applies retention, and fills limits that are new, so that no call has to wait for that.
pub async fn upkeep(gateway: Arc<Gateway>) {
    let (mut next_sweep, mut counted_for) = (Time(0), String::new());
    loop {
        let (live, now) = (gateway.live_config(), clock::now());
        let mut more = false;
        if counted_for != live.policy.hash {
            let policy = live.policy.clone();
            let read_set = ReadSet {
                policy: Some(policy.clone()),
                ..ReadSet::default()
            };
            match gateway
                .store
                .transact(read_set, move |set| {
                    policy
                        .limits
                        .iter()
                        .all(|limit| set.uncounted_after(limit).is_none())
                        && set.untagged_after(&policy).is_none()
                })
                .await
            {
                Ok(true) => counted_for.clone_from(&live.policy.hash),
                filled => more = filled.is_ok(),
            }
        }
        gateway.store.checkpoint_wal().await.ok();
        if now >= next_sweep {
            match timeout(SWEEP_EVERY, gateway.store.sweep(live.config.retention, now)).await {
                Ok(Ok(true)) => more = true,
                _ => next_sweep = now + SWEEP_EVERY,
            }
        }
        sleep(if more { Duration::from_millis(5) } else { POLL }).await;
    }
}

/// Runs `reconcile` for each upstream that asks for it. The store says whose turn it is.
pub async fn reconcile(gateway: Arc<Gateway>) {
    use crate::{gateway::jobs::settlement::reconcile, policy::admit::Reconciled};
    loop {
        sleep(Duration::from_secs(1)).await;
        let live = gateway.live_config();
        for (upstream, every) in live
            .upstreams
            .values()
            .filter_map(|upstream| Some((upstream, upstream.config.reconcile?)))
        {
            let name = upstream.config.name.clone();
            let claim = gateway.store.transact(ReadSet::default(), move |set| {
                let is_due = set
                    .global
                    .reconciled
                    .get(&name)
                    .is_none_or(|last| last.at + every <= set.now);
                if is_due {
                    set.global.reconciled.insert(
                        name,
                        Reconciled {
                            at: set.now,
                            findings: None,
                        },
                    );
                    set.changes.global = true;
                }
                is_due
            });
            if !claim.await.unwrap_or(false) {
                continue;
            }
            let (name, since) = (
                &upstream.config.name,
                clock::now() - reconcile::USUAL_PERIOD.max(every * 2),
            );
            match reconcile::run(&gateway.store, &live, upstream, since)
                .await
                .map(|comparison| comparison.findings.len())
            {
                Ok(0) => {}
                Ok(findings) => tracing::warn!(
                    findings,
                    "`{name}` and our calls differ; `tillkeeper reconcile {name}` says how"
                ),
                Err(why) => {
                    crate::system::metrics::reconciled(name, None);
                    tracing::error!("cannot reconcile `{name}`: {why}");
                }
            }
        }
    }
}
