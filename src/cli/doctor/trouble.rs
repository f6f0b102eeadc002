//! The checks for trouble in a running gateway: a disk that fills, a stalled replica, a paused upstream, and unknown
//! outcomes that hold budget.

use super::checks::Checks;
use crate::{
    cli::output::count,
    gateway::health::{self, LOW_DISK_BYTES},
    store::Store,
};

/// These only read, so they answer even while a stalled replica has the lock or the disk is full.
pub async fn check(checks: &mut Checks, store: &Store) {
    check_disk(checks, store);
    check_replicas(checks, store).await;
    check_pauses(checks, store).await;
    check_unknown_outcomes(checks, store).await;
}

fn check_disk(checks: &mut Checks, store: &Store) {
    let Some(free) = store.free_disk_bytes() else {
        return;
    };
    let room = format!("{} MiB are free", free >> 20);
    if free >> 20 == 0 {
        checks.fail("disk", "it is full; make room, and do not restart a gateway, which may have answers yet to record");
    } else if free < LOW_DISK_BYTES {
        checks.fail(
            "disk",
            format!("only {room}, and writes stop when it is full; make room"),
        );
    } else {
        checks.pass("disk", room);
    }
}

async fn check_replicas(checks: &mut Checks, store: &Store) {
    const NAME: &str = "replicas";
    match store.stalled_replicas().await {
        Ok(0) => checks.pass(NAME, "none has stalled"),
        Ok(stalled) => checks.fail(
            NAME,
            format!("{} stalled, still connected and doing nothing; end whichever does not answer /healthz", count(stalled, "replica")),
        ),
        Err(error) => checks.fail(NAME, error.to_string()),
    }
}

async fn check_pauses(checks: &mut Checks, store: &Store) {
    const NAME: &str = "pauses";
    let global = match store.global().await {
        Ok(global) => global,
        Err(error) => return checks.fail(NAME, error.to_string()),
    };
    let pauses = global.pauses(store.now());
    let mut pauses: Vec<_> = pauses
        .map(|pause| format!("the upstream `{}` {}", pause.upstream, pause.why))
        .collect();
    pauses.sort();
    pauses.dedup();
    if pauses.is_empty() {
        checks.pass(NAME, "no upstream is paused");
    } else {
        checks.fail(
            NAME,
            format!(
                "{}; writes go on by themselves once the provider answers again",
                pauses.join("; ")
            ),
        );
    }
}

async fn check_unknown_outcomes(checks: &mut Checks, store: &Store) {
    const NAME: &str = "unknown outcomes";
    let unknown = match health::unknown_outcomes(store).await {
        Ok(unknown) if unknown.calls == 0 => return checks.pass(NAME, "there are none"),
        Ok(unknown) => unknown,
        Err(error) => return checks.fail(NAME, error.to_string()),
    };
    let mut held = count(unknown.calls, "call");
    if !unknown.amount.0.is_empty() {
        held += &format!(" for {}", unknown.amount);
    }
    if unknown.has_more {
        held = format!("more than {held}");
    }
    if unknown.stuck == 0 {
        checks.pass(
            NAME,
            format!("limits count {held}, which the gateway is still resending"),
        );
    } else {
        checks.fail(
            NAME,
            format!("limits count {held} until resolved; see `tillkeeper calls list --state outcome_unknown`, ask the provider, and use `calls resolve`"),
        );
    }
}
