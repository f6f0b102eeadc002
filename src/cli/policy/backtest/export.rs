//! A backtest over an export. It is read twice: for what became of each call, and then to replay them in order.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::{Exposures, Period, Report};
use crate::{
    cli::{Done, output},
    domain::audit::{
        AuditEvent,
        export::POLICIES,
        verify::{Records, read_text},
    },
    policy::{
        Bundle, Memory, Policy,
        config::Config,
        simulate::{Simulation, backtest::Backtest, exported::Histories},
    },
};

/// Each takes about 100 bytes of memory.
const MAX_CALLS: usize = 10_000_000;
/// How many earlier policies stay compiled.
const MAX_POLICIES: usize = 8;

pub(super) fn replay(
    config: &Config,
    proposed: Arc<Policy>,
    folder: &Path,
    period: &Period,
) -> Done<Report> {
    let open = || {
        Records::open(folder).map_err(|error| {
            format!("{error}; `--export` takes a folder that `tillkeeper audit export` wrote")
        })
    };
    let (histories, before) = read_histories(open()?, &proposed.hash)?;
    let in_force = before.and_then(|hash| policy_in(folder, &hash, config, &proposed));
    let exposure = Exposures::new(config, in_force.as_deref(), &proposed);
    let simulation = |policy: &Arc<Policy>| Simulation::new(config, policy.clone());
    let mut backtest = Backtest::new(
        simulation(&proposed),
        in_force.as_ref().map(simulation),
        period.since.unwrap_or_default(),
    );

    let starts_at = backtest.starts_at();
    let as_proposed = simulation(&proposed);
    let mut earlier = BTreeMap::new();
    let mut records = open()?;
    let progress = output::progress(records.size());
    while let Some(record) = records.next_record()? {
        let line = &record.line;
        let is_in_period =
            line.time >= starts_at && period.until.is_none_or(|until| line.time < until);
        let (Some(1), Some(hash), true) = (line.step, &line.policy, is_in_period) else {
            continue;
        };
        if earlier.len() >= MAX_POLICIES && !earlier.contains_key(hash) {
            earlier.clear();
        }
        let then = earlier.entry(hash.clone()).or_insert_with(|| {
            policy_in(folder, hash, config, &proposed)
                .as_ref()
                .map(simulation)
        });
        let details = record
            .details
            .as_deref()
            .map(serde_json::from_str)
            .transpose()?;
        let then = then.as_ref().unwrap_or(&as_proposed);
        if let Some(exported) = histories.call_of(record.index, line, details, then, &as_proposed) {
            backtest.replay_unless(&exported.call, exported.lack)?;
        }
        progress.set_position(record.index);
    }
    Ok(Report {
        findings: backtest.finish()?,
        exposure,
        provider: None,
    })
}

/// What became of each call, and the hash of the policy to hold the proposal against, chosen as for the store.
fn read_histories(mut records: Records, proposed: &str) -> Done<(Histories, Option<String>)> {
    let mut histories = Histories::default();
    let mut last_loaded = None;
    let mut last_to_judge = None;
    let loaded = AuditEvent::PolicyLoaded.name();
    while let Some(record) = records.next_record()? {
        let calls_before = histories.calls();
        histories.add(&record.line);
        if histories.calls() > MAX_CALLS {
            return Err(format!("the export has more than {MAX_CALLS} calls; prune the log, or run the backtest on the store").into());
        }
        if record.line.event == loaded {
            last_loaded = record.line.policy;
        } else if histories.calls() > calls_before {
            last_to_judge = record.line.policy;
        }
    }
    if last_loaded.as_deref() == Some(proposed) {
        return Ok((histories, last_to_judge.or(last_loaded)));
    }
    Ok((histories, last_loaded))
}

/// One of the export's policies. It has its lists only by hash, so those that have not changed come from the proposal.
fn policy_in(
    folder: &Path,
    hash: &str,
    config: &Config,
    proposed: &Arc<Policy>,
) -> Option<Arc<Policy>> {
    if hash == proposed.hash {
        return Some(proposed.clone());
    }
    // The name must not lead out of the folder.
    if !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let text = read_text(&folder.join(POLICIES).join(format!("{hash}.json"))).ok()?;
    let bundle = Bundle::read(&text)?;
    let mut lists = BTreeMap::new();
    for (name, hash) in bundle.lists() {
        let mut known = proposed.globals.lists.values();
        lists.extend(
            known
                .find(|list| list.hash == hash)
                .map(|list| (name, list.clone())),
        );
    }
    bundle
        .compile(config, lists, &Memory::default())
        .map(Arc::new)
}
