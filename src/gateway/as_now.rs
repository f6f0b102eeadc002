//! Brings what a stored call says up to date before anyone is told it.

use std::sync::Arc;

use super::{Gateway, live_config::LiveConfig};
use crate::{
    domain::{call::Call, redact::Redacted},
    store::StoreError,
};

impl Gateway {
    /// A copy of the call with today's answers and redactions, and with what has become of the call that it repeats.
    pub(super) async fn as_now(&self, mut call: Arc<Call>) -> Result<Arc<Call>, StoreError> {
        if let Some(id) = call.verdict.original
            && let Some(original) = self.store.call(id).await?
        {
            Arc::make_mut(&mut call).learn_of(&original);
        }
        let live = self.live_config();
        if call.verdict.policy != live.policy.hash
            && let Some(tool) = live.policy.tool_of(&call.inputs)
        {
            let call = Arc::make_mut(&mut call);
            call.verdict.answers = tool.answers.clone();
            tool.redact_names(Arc::make_mut(&mut call.inputs), live.redactor(tool));
        }
        Ok(call)
    }

    pub(super) async fn all_as_now(
        &self,
        calls: Vec<Arc<Call>>,
    ) -> Result<Vec<Arc<Call>>, StoreError> {
        let mut current = Vec::new();
        for call in calls {
            current.push(self.as_now(call).await?);
        }
        Ok(current)
    }
}

impl LiveConfig {
    /// A stored reply, less what policy has come to redact since.
    pub(super) fn redact_again(&self, call: &Call, reply: Redacted) -> Redacted {
        if call.verdict.policy == self.policy.hash {
            return reply;
        }
        self.redactor_for(&call.inputs).again(reply)
    }
}
