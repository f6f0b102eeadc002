//! The one path that every call takes: find a retry, judge, admit, send, redact, record.
//!
//! Waiting and trying again belong to its caller, in `run.rs`. An approved call joins it at `judge`, from `resume.rs`.

use std::sync::Arc;

use super::{Gateway, Report, live_config::LiveConfig, new_call::NewCall, send};
use crate::{
    domain::call::{Cause, Code, Refusal, Request},
    policy::{
        Tool, Unjudged,
        admit::{Admission, Next, Precheck},
    },
    store::Clearance,
};

/// Where one pass over the path ended.
#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Pass {
    Done(Report),
    /// Nothing was sent. `subject` is the call's, if it got far enough to have one.
    Stopped {
        admission: Admission,
        subject: Option<String>,
    },
}

impl Pass {
    fn retry(admission: Admission) -> Self {
        Self::Stopped {
            admission,
            subject: None,
        }
    }
}

impl Gateway {
    pub(super) async fn take_path(&self, call: &NewCall) -> Result<Pass, Refusal> {
        // A retry is answered from the record, and a frozen call is denied, without waiting for facts.
        let (judged, facts_version) = match self.find_retry(call).await? {
            Precheck::Retry(admission) => return Ok(Pass::retry(admission)),
            Precheck::Frozen => (Ok(call.parsed.deny(Cause::frozen(), Code::Frozen)), None),
            Precheck::New { facts_version } => {
                (self.judge(&call.live, &call.parsed).await, facts_version)
            }
        };
        let judged = match judged {
            Ok(judged) => judged,
            Err(unjudged) => return Box::pin(self.retry_or_refuse(call, unjudged)).await,
        };
        if call.live.superseded.is_set() {
            return Ok(Pass::retry(Admission::Stale));
        }
        if call.is_plain_read(&judged) {
            return self.read(call, judged).await.map(Pass::Done);
        }

        // Repeats and limits are checked here. A call that passes is on disk as started before this returns.
        let subject = judged.inputs.subject.clone();
        let clearance = match Box::pin(self.admit(call, judged, facts_version)).await? {
            Next::Send(clearance) => clearance,
            Next::Stop(admission) => return Ok(Pass::Stopped { admission, subject }),
        };
        let parsed = &call.parsed;
        let report = self.send_and_record(&call.live, parsed.tool(), clearance, parsed.request());
        Ok(Pass::Done(Box::pin(report).await))
    }

    pub(super) async fn send_and_record(
        &self,
        live: &LiveConfig,
        tool: &Arc<Tool>,
        clearance: Clearance,
        request: &Request,
    ) -> Report {
        let started = clearance.call().clone();
        let exchange = send::send(live, clearance, request).await;
        let result = send::redact(live, tool, &started.inputs, exchange).await;
        let result = self.redact_by_newer_files(live, &started.inputs, result);
        self.record_result(&started, result).await
    }

    /// For a call that got no verdict. Its facts may have failed because this very request was paid meanwhile.
    async fn retry_or_refuse(&self, call: &NewCall, unjudged: Unjudged) -> Result<Pass, Refusal> {
        if !call.parsed.tool().read
            && let Precheck::Retry(admission) = self.precheck(call).await?
        {
            return Ok(Pass::retry(admission));
        }
        Err(unjudged.into())
    }
}
