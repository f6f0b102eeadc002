//! A request on its way to becoming a call, and what the store is told of it.

use std::{sync::Arc, time::Duration};

use tokio::sync::SemaphorePermit;

use super::{
    Allowance,
    effort::effort_to_parse,
    live_config::LiveConfig,
    sign_in::{agents::Credential, jwt},
    upstream::{Party, Upstream},
};
use crate::{
    domain::{
        call::{CallId, Code, Effect, Inputs, Refusal, Request, Tagger, sha256},
        redact::Redactor,
        time::Time,
        wire::{Value, WireError},
    },
    policy::{
        Caller, Judged, ParsedCall, Tool,
        admit::{Arrival, Renewal, RetryTags},
        config::Agent,
    },
};

/// What a door hands over.
pub struct Incoming {
    /// The tools on the request's route.
    pub candidates: Vec<Arc<Tool>>,
    /// Set by a door at which the agent named the tool.
    pub named: Option<String>,
    pub request: Arc<Request>,
    /// Set if the gateway has put a key of its own into the request: the body as it is without that.
    pub keyless_body: Option<String>,
    /// The agent's idempotency key.
    pub key: Option<String>,
    pub user_token: Option<String>,
    pub reference: Option<String>,
    pub evidence: Option<String>,
    /// The URL to tell when the call ends, not yet checked.
    pub callback: Option<String>,
    /// How long the agent will wait for a held call to end.
    pub wait: Option<Duration>,
    pub span: tracing::Span,
}

/// The agent that a request comes from.
#[derive(Clone)]
pub(super) struct Sender {
    pub agent: Arc<Agent>,
    pub credential: Credential,
    pub allowance: Arc<Allowance>,
}

/// A parsed request, with the id that it will have if it is admitted and the files that it is judged by.
pub(super) struct NewCall {
    pub id: CallId,
    pub live: Arc<LiveConfig>,
    pub parsed: ParsedCall,
    key: Option<String>,
    keyless_body: Option<String>,
    /// It lies below one of the agent's prefixes.
    pub callback: Option<String>,
    origin: Origin,
}

/// On whose word a call is made.
enum Origin {
    Agent(Sender),
    Renewal(Renewal),
}

impl NewCall {
    /// Checks the callback and the customer's token, and reads the request as one tool's.
    pub async fn parse(
        live: Arc<LiveConfig>,
        sender: Sender,
        incoming: Incoming,
    ) -> Result<Self, Refusal> {
        if sender.credential.is_inside(&incoming.request) {
            let why = "its arguments have the agent's own token in them";
            return Err(WireError::Invalid(why.into()).into());
        }
        let callback = match &incoming.callback {
            Some(url) => Some(checked_callback(&sender.agent, url)?),
            None => None,
        };
        let user = match &incoming.user_token {
            Some(token) => Box::pin(verified_user(&live, token)).await?,
            None => Value::Null,
        };
        let bearer = sender.credential.bearer(&live.config);
        let scrub = |text| Redactor::basic(&live.secrets).text(&sender.credential.hidden_in(text));
        let reference = incoming.reference.map(scrub);
        let evidence = incoming.evidence.map(scrub);
        let now = Time::now();
        let effort = effort_to_parse(&incoming.candidates, &incoming.request);
        let agent = sender.agent.clone();
        let files = live.clone();
        let parse = move || {
            let upstream = incoming.candidates.first().map(|tool| &tool.upstream.name);
            let caller = Caller {
                observing: upstream.and_then(|name| files.policy.observing(&agent, name, now)),
                agent: &agent,
                bearer,
                user,
                reference,
                evidence,
            };
            let shape = files.config.bounds.shape;
            ParsedCall::new(
                &incoming.candidates,
                incoming.request,
                caller,
                shape,
                &files.secrets,
                now,
            )
        };
        let parsed = sender
            .allowance
            .pace
            .compartment
            .cpu
            .run(effort, parse)
            .await?;
        sender
            .allowance
            .cover(size_of_call(parsed.inputs(), parsed.request()))?;
        let tool = &parsed.tool().name;
        if incoming.named.is_some_and(|named| named != *tool) {
            return Err(Code::InvalidRequest.because(format!(
                "These arguments belong to the tool `{tool}`. Nothing was sent."
            )));
        }
        let key = match incoming.keyless_body {
            Some(_) => incoming.key,
            None => key_in_body(&parsed).or(incoming.key),
        };
        Ok(Self {
            id: CallId::new(now, rand::random()),
            live,
            parsed,
            key,
            keyless_body: incoming.keyless_body,
            callback,
            origin: Origin::Agent(sender),
        })
    }

    /// A new call from the request of an expired one.
    pub fn renewing(live: Arc<LiveConfig>, parsed: ParsedCall, renewal: Renewal) -> Self {
        Self {
            id: CallId::new(Time::now(), rand::random()),
            live,
            parsed,
            key: None,
            keyless_body: None,
            callback: None,
            origin: Origin::Renewal(renewal),
        }
    }

    fn renewal(&self) -> Option<&Renewal> {
        match &self.origin {
            Origin::Agent(_) => None,
            Origin::Renewal(renewal) => Some(renewal),
        }
    }

    /// `None` for a renewal, which no agent waits for.
    pub fn allowance(&self) -> Option<&Allowance> {
        match &self.origin {
            Origin::Agent(sender) => Some(&sender.allowance),
            Origin::Renewal(_) => None,
        }
    }

    /// Makes the agent's room fit the call with its facts, or refuses.
    pub fn cover(&self, judged: &Judged) -> Result<(), Refusal> {
        match self.allowance() {
            Some(allowance) => allowance.cover(size_of_call(&judged.inputs, self.parsed.request())),
            None => Ok(()),
        }
    }

    pub fn party(&self) -> Party<'_> {
        Party::Agent(&self.parsed.inputs().agent)
    }

    /// Reads the request again under the files that are now in force. Its token must still be good.
    pub async fn switch_files(&mut self, live: Arc<LiveConfig>) -> Result<(), Refusal> {
        let inputs = self.parsed.inputs();
        if let Origin::Agent(sender) = &self.origin {
            let holder = sender.credential.holder(&live);
            if holder.is_none_or(|agent| agent.name != live.policy.identities.agent_of(inputs)) {
                return Err(Code::Unauthenticated.because(
                    "The agent's token was withdrawn while this request waited. Nothing was sent.",
                ));
            }
        }
        let request = Request::clone(self.parsed.request());
        self.parsed = live
            .parse_again(inputs, request)
            .await
            .map_err(|_| Tool::unknown())?;
        self.live = live;
        Ok(())
    }

    /// Refuses a write whose tool the files have left in doubt.
    pub fn check_doubt(&self) -> Result<(), Refusal> {
        let tool = self.parsed.tool();
        if tool.read || !self.live.policy.succession.doubts.contains_key(&tool.name) {
            return Ok(());
        }
        Err(Code::Unavailable.because(
            "The gateway cannot tell which earlier payments this tool must remember, until an admin adds `same_as` or `differs_from` to its files. \
             This try sent nothing. Retry later with the same key.",
        ))
    }

    pub fn upstream(&self) -> Result<&Arc<Upstream>, Refusal> {
        self.live
            .upstreams
            .get(&self.parsed.tool().upstream.name)
            .ok_or_else(Tool::unknown)
    }

    /// Whether it is a read that is neither held nor limited, and so needs nothing of the store but a record.
    pub fn is_plain_read(&self, judged: &Judged) -> bool {
        let is_decided = judged.read_permit.is_some() || judged.verdict.effect == Effect::Deny;
        self.parsed.tool().read && is_decided && self.renewal().is_none()
    }

    /// Waits for one of its agent's places in the store's next batch.
    pub async fn place_at_store(&self) -> Result<SemaphorePermit<'_>, Refusal> {
        self.live
            .pace(&self.parsed.inputs().agent)?
            .at_store()
            .await
    }

    pub fn retry_tags(&self, tagger: &Tagger) -> RetryTags {
        let parsed = &self.parsed;
        // Two calls by name are identical whatever keys the gateway has made for them.
        let keyless = self.keyless_body.clone().map(|body| Request {
            body,
            ..Request::clone(parsed.request())
        });
        RetryTags::new(
            tagger,
            parsed.tool(),
            parsed.inputs(),
            keyless.as_ref().unwrap_or(parsed.request()),
            self.key.as_deref(),
        )
    }

    pub fn arrival(
        &self,
        judged: Judged,
        facts_version: Option<i64>,
        tagger: &Tagger,
    ) -> Result<Arrival, Refusal> {
        let tool = self.parsed.tool();
        let request = self.parsed.request();
        Ok(Arrival {
            id: self.id,
            salt: rand::random(),
            retry_tags: self.retry_tags(tagger),
            request: request.clone(),
            upstream_key: if tool.read {
                None
            } else {
                Some(self.upstream_key())
            },
            policy: self.live.policy.clone(),
            facts_version,
            terms: self.upstream()?.terms(&request.method, &judged.inputs),
            open_holds: self.live.config.bounds.open_holds,
            details: self.live.details(&judged.inputs),
            renewal: self.renewal().cloned(),
            callback: self.callback.clone(),
            inputs: judged.inputs,
            verdict: judged.verdict,
        })
    }

    /// The idempotency key that the provider gets. It is derived rather than random, so that the provider still sees a
    /// retry as one after this store has been lost.
    fn upstream_key(&self) -> String {
        if let Some(key) = key_in_body(&self.parsed) {
            return key;
        }
        let Some(key) = &self.key else {
            return self.id.uuid().to_string();
        };
        derived_key(
            key,
            RetryTags::texts(self.parsed.inputs(), self.parsed.request()),
        )
    }
}

fn checked_callback(agent: &Agent, url: &str) -> Result<String, Refusal> {
    match agent.check_callback(url) {
        Ok(url) => Ok(url.into()),
        Err(error) => Err(WireError::Invalid(error.to_string()).into()),
    }
}

async fn verified_user(live: &LiveConfig, token: &str) -> Result<Value, Refusal> {
    const WHOSE: &str = "Tillkeeper-User token";
    let Some(users) = &live.config.users else {
        let why = "this gateway has no login configured to check it against";
        return Err(jwt::refused(WHOSE, why));
    };
    let claims = live.verify(token, users).await;
    claims.map_err(|error| error.refusal(WHOSE))
}

fn derived_key<'t>(agents_key: &'t str, request: impl IntoIterator<Item = &'t str>) -> String {
    let hash = sha256(
        ["tillkeeper upstream key", agents_key]
            .into_iter()
            .chain(request),
    );
    let first_half = std::array::from_fn(|index| hash[index]);
    uuid::Builder::from_random_bytes(first_half)
        .into_uuid()
        .to_string()
}

impl Incoming {
    /// Gives a GraphQL call by name the key that its document's directive takes. Agents share the provider's keys, so
    /// it is derived from the agent's own, and random if there is none.
    pub fn add_document_key(&mut self, tool: &Tool, agent: &str) {
        let key = match &self.key {
            Some(key) => derived_key(
                key,
                [
                    tool.identities.agents.id(agent),
                    &self.request.target,
                    &self.request.body,
                ],
            ),
            None => uuid::Builder::from_random_bytes(rand::random())
                .into_uuid()
                .to_string(),
        };
        if let Some(body) = tool
            .graphql
            .as_ref()
            .and_then(|graphql| graphql.with_key(&self.request.body, &key))
        {
            self.keyless_body = Some(std::mem::replace(
                &mut Arc::make_mut(&mut self.request).body,
                body,
            ));
        }
    }
}

fn size_of_call(inputs: &Inputs, request: &Request) -> usize {
    inputs.large_bytes().max(request.large_bytes().unwrap_or(0))
}

fn key_in_body(call: &ParsedCall) -> Option<String> {
    let idempotency = call
        .tool()
        .upstream
        .idempotency_for(&call.request().method)?;
    idempotency.place.in_body(call.inputs()).map(String::from)
}
