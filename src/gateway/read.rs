//! The end of the path for a read that is neither held nor limited. It touches the store only to add its record.

use super::{Allowance, Gateway, Report, allowance::too_many_replies, new_call::NewCall, send};
use crate::{
    domain::{
        audit::{AuditEvent, Line},
        call::{CallEvent, Observed, Refusal, State},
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

        let mut has_room = true;
        let (state, sent, reply) = match read_permit {
            None => {
                for (_, detail) in &mut details {
                    detail.abridge();
                }
                (State::Denied, Some(false), None)
            }
            Some(permit) => {
                let upstream = call.upstream()?;
                let reader = call.allowance().map(Allowance::replies);
                let exchange = upstream.read(&permit, call.party(), reader).await;
                let exchange = exchange.map_err(|busy| busy.refusal(&upstream.config.name))?;
                let lacked_room = exchange.lacked_room();
                let (result, room) = send::redact(&call.live, tool, &inputs, exchange).await;
                drop(room);
                has_room = !lacked_room
                    && call
                        .allowance()
                        .is_none_or(|own| own.keep_reply(result.bytes()));
                let result = self.redact_by_newer_files(&call.live, &inputs, result);
                // What agents read is often personal, so its record names it by hash.
                details.extend(result.details(redactor, 0));
                if has_room && !matches!(result, SendResult::Answered(..)) {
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
            observed: verdict
                .unobserved
                .map(|would| Observed::new(would.effect, would.code, &would.causes)),
            policy: Some(verdict.policy),
            code: report.code,
            status: report.result.as_ref().map(|reply| reply.status()),
            ..Line::new(event, Time::now(), &inputs.agent).about(&inputs)
        };
        let answer = if has_room {
            Ok(report)
        } else {
            drop(report);
            Err(Refusal {
                sent: Some(true),
                ..too_many_replies()
            })
        };
        slot.write(line.with(details)).await?;
        answer
    }
}
