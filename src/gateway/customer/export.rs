//! Writes what the store has about one customer as one JSON document, a call at a time.

use std::io::Write;

use super::Traces;
use crate::{
    domain::{
        audit::{AuditEvent, Line, OPERATOR},
        call::Approvers,
        wire::{json, text},
    },
    gateway::{PersonView, Report, control::records::RecordView, live_config::LiveConfig},
    store::{RecordFilter, Store, StoreError},
};

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("the export could not be written: {0}")]
    Write(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Calls are as people see them. Those that may hold other customers' details are only named.
pub async fn export(
    store: &Store,
    live: &LiveConfig,
    customer: &str,
    traces: &Traces,
    mut output: impl Write,
) -> Result<(), ExportError> {
    let theirs: Vec<_> = traces.own.union(&traces.unattributed).collect();
    // Before anything leaves.
    let line = Line {
        count: Some((theirs.len() + traces.requests.len()) as u64),
        ..Line::new(AuditEvent::CustomerExported, store.now(), OPERATOR)
    };
    store.record(line.with(Vec::new())).await?;
    let delegations = store.global().await?.delegations;
    let approvers = Approvers {
        files: live,
        delegations: &delegations,
        now: store.now(),
    };

    write!(
        output,
        "{{\"customer\":{},\n\"calls\":[",
        json::write(customer)
    )?;
    let mut separator = "\n";
    for id in theirs {
        let Some(call) = store.call(*id).await? else {
            continue;
        };
        let mut result = None;
        if store.result_bytes(&call).await?.is_some() {
            result = store.result(&call).await?;
        }
        let report = Report::of(&call, result.map(|reply| live.redact_again(&call, reply)));
        let request = store.request(&call).await?;
        let view = PersonView::new(&call, report, request.as_ref(), live, approvers);
        write!(output, "{separator}{}", for_terminal(&view))?;
        separator = ",\n";
    }

    write!(output, "],\n\"reads_and_refusals\":[")?;
    separator = "\n";
    for position in &traces.requests {
        let filter = RecordFilter {
            after: position.checked_sub(1),
            limit: 1,
            with_details: true,
            ..RecordFilter::default()
        };
        // It may have been pruned meanwhile, and the next one is someone else's.
        if let Some(record) = store.records(&filter).await?.pop()
            && record.index == *position
        {
            write!(
                output,
                "{separator}{}",
                for_terminal(&RecordView::new(record)?)
            )?;
            separator = ",\n";
        }
    }
    writeln!(
        output,
        "],\n\"mentioned_in\":{}}}",
        json::write(&traces.mentioning)
    )?;
    Ok(output.flush()?)
}

fn for_terminal(value: &impl serde::Serialize) -> String {
    text::escape(&json::write(value), &[])
}
