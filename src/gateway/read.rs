//! The end of the path for a read that is neither held nor limited. It touches the store only to add its record.

use super::{Gateway, Report, new_call::NewCall, send};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::{CallEvent, Refusal, State},
        time::Time,
    },
    policy::{Judged, admit::SendResult},
};

impl Gateway {
    pub(super) async fn read(&self, call: &NewCall, judged: Judged) -> Result<Report, Refusal> {
        // Taken first, so that nothing is sent that could not be recorded.
        let slot = self.store.record_slot().await?;
        let tool = call.parsed.tool();
        let redactor = call.live.redactor(tool);
        let mut details = call.live.details(&judged.inputs);
        let causes = judged.verdict.causes.iter();
        let reasons: Vec<_> = causes.filter_map(|cause| cause.reason.as_ref()).collect();
        if !reasons.is_empty() {
            details.push(("reasons", redactor.clean(&reasons)));
        }
        let Judged {
            inputs,
            verdict,
            read_permit,
            ..
        } = judged;

        let (state, sent, reply) = match read_permit {
            None => (State::Denied, Some(false), None),
            Some(permit) => {
                let exchange = call.upstream()?.read(&permit).await;
                let result = send::redact(&call.live, tool, &inputs, exchange).await;
                let result = self.redact_by_newer_files(&call.live, &inputs, result);
                // What agents read is often personal, so its record names it by hash.
                details.extend(result.details(redactor, 0));
                if !matches!(result, SendResult::Answered(..)) {
                    tracing::warn!(call = %call.id, "a read failed: {}", result.summary());
                }
                match result {
                    SendResult::Answered(reply, outcome) => {
                        (outcome.state, Some(true), Some(reply))
                    }
                    SendResult::NotSent(_) => (State::Failed, Some(false), None),
                    SendResult::Unknown(_) => (State::Failed, None, None),
                }
            }
        };

        let report = Report::of_read(call.id, &inputs, &verdict, state, sent, reply);
        let event = AuditEvent::Call(CallEvent::Became(state));
        let line = Line {
            call: Some(call.id),
            step: Some(1),
            rules: verdict
                .causes
                .iter()
                .map(|cause| cause.name.clone())
                .collect(),
            shadow: verdict.shadow,
            policy: Some(verdict.policy),
            code: report.code,
            status: report.result.as_ref().map(|reply| reply.status()),
            ..Line::new(event, Time::now(), &inputs.agent).about(&inputs)
        };
        slot.write(line.with(details)).await?;
        Ok(report)
    }
}
