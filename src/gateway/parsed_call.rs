//! A request once it has been read as one tool's, and what the store is told of it.

use std::sync::Arc;

use tokio::sync::SemaphorePermit;

use super::Incoming;
use crate::{
    domain::{
        audit::Details,
        call::{CallId, Code, Inputs, Refusal, Request, sha256},
        redact::Redactor,
    },
    gateway::{live_config::LiveConfig, sign_in::user_token, upstream::Upstream},
    policy::{
        RuleVerdict, Stop, Tool,
        admit::{Arrival, Renewal, RetryTags},
        config::Agent,
    },
    system::clock,
};

pub(super) struct ParsedCall {
    pub id: CallId,
    pub live: Arc<LiveConfig>,
    pub tool: Arc<Tool>,
    pub request: Arc<Request>,
    pub inputs: Inputs,
    /// Why it is denied before any fact is read.
    pub barred: Option<Stop>,
    pub key: Option<String>,
    pub renewal: Option<Renewal>,
}

impl ParsedCall {
    pub async fn read(live: Arc<LiveConfig>, incoming: Incoming) -> Result<Self, Refusal> {
        let user = match (&incoming.user_token, &live.users) {
            (Some(token), Some(users)) => Box::pin(users.verify(token)).await?,
            (Some(_), None) => {
                return Err(user_token::bad_user(
                    "this gateway has no login configured to check it against",
                ));
            }
            (None, _) => Default::default(),
        };
        let Incoming { agent, request, .. } = &incoming;
        let (tool, inputs) = Tool::identify(
            &incoming.candidates,
            agent,
            request,
            live.config.bounds.shape,
            clock::now(),
        )?;
        if incoming
            .named
            .as_ref()
            .is_some_and(|named| *named != tool.name)
        {
            return Err(Code::InvalidRequest.because(format!(
                "These arguments belong to the tool `{}`. Nothing was sent.",
                tool.name
            )));
        }
        let in_body = key_in_body(&tool, request, &inputs);
        let basic =
            |text: Option<String>| text.map(|text| Redactor::basic(&live.secrets).text(&text));
        let inputs = Inputs {
            user,
            reference: basic(incoming.reference),
            evidence: basic(incoming.evidence),
            ..inputs
        };
        Ok(Self {
            key: in_body.or(incoming.key),
            ..Self::new(live, &incoming.agent, tool, incoming.request, inputs)
        })
    }

    pub fn new(
        live: Arc<LiveConfig>,
        agent: &Agent,
        tool: Arc<Tool>,
        request: Request,
        mut inputs: Inputs,
    ) -> Self {
        let now = clock::now();
        let barred = tool.name_account(&mut inputs, &agent.accounts, now).err();
        // A call that is barred or frozen gets no further, and is still told of.
        tool.redact_names(&mut inputs, live.redactor(&tool));
        Self {
            id: CallId::new(now, rand::random()),
            live,
            tool,
            request: Arc::new(request),
            inputs,
            barred,
            key: None,
            renewal: None,
        }
    }

    pub fn upstream(&self) -> Result<&Arc<Upstream>, Refusal> {
        self.live
            .upstreams
            .get(&self.tool.upstream.name)
            .ok_or_else(Tool::unknown)
    }

    pub async fn place_at_store(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        self.live.pace(&self.inputs.agent)?.at_store().await
    }

    pub fn arrival(
        &self,
        retry_tags: RetryTags,
        inputs: Inputs,
        verdict: RuleVerdict,
        facts_version: Option<i64>,
    ) -> Result<Arrival, Refusal> {
        Ok(Arrival {
            id: self.id,
            salt: rand::random(),
            retry_tags,
            request: self.request.clone(),
            upstream_key: (!self.tool.read).then(|| self.upstream_key()),
            policy: self.live.policy.clone(),
            facts_version,
            terms: self.upstream()?.terms(&self.request.method, &inputs),
            open_holds: self.live.config.bounds.open_holds,
            details: details(self.live.redactor(&self.tool), &inputs, &verdict),
            renewal: self.renewal.clone(),
            inputs: Arc::new(inputs),
            verdict,
        })
    }

    /// Derived rather than random, so that the provider still sees a retry as one after this store has been lost.
    fn upstream_key(&self) -> String {
        match (
            key_in_body(&self.tool, &self.request, &self.inputs),
            &self.key,
        ) {
            (Some(key), _) => key,
            (None, Some(key)) => {
                let hash = sha256(
                    ["tillkeeper upstream key", key]
                        .into_iter()
                        .chain(RetryTags::texts(&self.inputs, &self.request)),
                );
                uuid::Builder::from_random_bytes(hash.first_chunk().copied().unwrap_or_default())
                    .into_uuid()
                    .to_string()
            }
            (None, None) => self.id.uuid().to_string(),
        }
    }
}

fn key_in_body(tool: &Tool, request: &Request, inputs: &Inputs) -> Option<String> {
    tool.upstream
        .idempotency_for(&request.method)?
        .place
        .in_args(&inputs.args)
        .map(String::from)
}

/// What a record keeps of a judged call.
pub(super) fn details(redactor: Redactor<'_>, inputs: &Inputs, verdict: &RuleVerdict) -> Details {
    let mut details = vec![("args", redactor.clean(&inputs.args))];
    if !inputs.facts.is_empty() {
        details.push(("facts", redactor.clean(&inputs.facts)));
    }
    let user = inputs.user.get("sub").and_then(|sub| sub.as_id());
    let texts = [
        ("user", user),
        ("account", inputs.account.as_deref()),
        ("reference", inputs.reference.as_deref()),
        ("evidence", inputs.evidence.as_deref()),
    ];
    details.extend(
        texts
            .into_iter()
            .filter_map(|(name, text)| Some((name, redactor.clean(text?)))),
    );
    let reasons: Vec<_> = verdict
        .causes
        .iter()
        .filter_map(|cause| cause.reason.as_ref())
        .collect();
    if !reasons.is_empty() {
        details.push(("reasons", redactor.clean(&reasons)));
    }
    details
}
