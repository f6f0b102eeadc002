//! Reads a request that was made under earlier files as today's files would.

use std::sync::Arc;

use super::{effort::effort_to_parse, live_config::LiveConfig};
use crate::{
    domain::{
        call::{Call, Cause, Inputs, Request},
        time::Time,
        wire::path,
    },
    policy::{Caller, ParsedCall},
};

fn altered() -> Arc<Cause> {
    Cause::denial(
        "integrity",
        "Its stored request is missing or was altered.",
        None,
    )
}

fn tool_gone(note: Option<String>) -> Arc<Cause> {
    Cause::denial(
        "tool-gone",
        "The agent no longer has a tool that takes this request.",
        note,
    )
}

impl LiveConfig {
    /// `request` is what the store has for the call.
    pub(super) async fn parse_stored(
        &self,
        call: &Call,
        request: Option<Request>,
    ) -> Result<ParsedCall, Arc<Cause>> {
        let request = request.filter(|request| request.sha256() == call.request_sha256);
        self.parse_again(&call.inputs, request.ok_or_else(altered)?)
            .await
    }

    /// It must reach the same tool, for the same agent, under whatever names they have today.
    pub(super) async fn parse_again(
        &self,
        earlier: &Inputs,
        request: Request,
    ) -> Result<ParsedCall, Arc<Cause>> {
        let identities = &self.policy.identities;
        let Some(agent) = self
            .config
            .directory
            .agents
            .get(identities.agent_of(earlier))
        else {
            return Err(Cause::denial(
                "agent-gone",
                "The agent has been removed.",
                None,
            ));
        };
        let segments = path::segments(request.path_and_query().0).map_err(|_| altered())?;
        let upstream = &self
            .upstream_of(earlier)
            .ok_or_else(|| tool_gone(None))?
            .config
            .name;
        let candidates = self
            .policy
            .router
            .find_below(upstream, &request.method, &segments);
        let candidates = candidates.unwrap_or_default().to_vec();
        let effort = effort_to_parse(&candidates, &request);
        let pace = self.pace(&agent.name).map_err(|_| tool_gone(None))?;
        // A call that came under enforcement stays under it.
        let observing = if earlier.is_observed {
            self.policy.observing(agent, upstream, Time::now())
        } else {
            None
        };
        let agent = agent.clone();
        let earlier_again = earlier.clone();
        let shape = self.config.bounds.shape;
        let secrets = self.secrets.clone();
        let parse = move || {
            let caller = Caller {
                agent: &agent,
                bearer: earlier_again.bearer,
                user: earlier_again.user,
                reference: earlier_again.reference,
                evidence: earlier_again.evidence,
                observing,
            };
            ParsedCall::new(
                &candidates,
                Arc::new(request),
                caller,
                shape,
                &secrets,
                Time::now(),
            )
        };
        let parsed = pace.compartment.cpu.run(effort, parse).await;
        let parsed = parsed.map_err(|refusal| tool_gone(Some(refusal.message)))?;
        if parsed.tool().name != identities.tool_of(earlier) || parsed.tool().read != earlier.read {
            return Err(tool_gone(None));
        }
        Ok(parsed)
    }
}
