//! Finds the agent that a request's token stands for. The token is a fixed one, or a JWT that an issuer has signed.

use std::sync::Arc;

use super::jwt::{self, TokenError};
use crate::{
    domain::{
        call::{Bearer, Code, Refusal, Request},
        redact,
        wire::{Value, WireError},
    },
    gateway::live_config::LiveConfig,
    policy::config::{Agent, AgentJwt, Config, Issuer, KeySource, token_digest},
};

/// A longer token is not read, since anyone can send one.
const MAX_JWT_BYTES: usize = 16 << 10;
/// SPIFFE's ids may be this long. Every call keeps one.
const MAX_SUBJECT_BYTES: usize = 2048;
const WHOSE: &str = "agent's token";

/// What may be an agent's token, in the places where a request can carry one.
pub struct AgentTokens<'a> {
    /// Any one of these may be it.
    pub first: Vec<String>,
    pub second: Option<&'a str>,
}

/// How an agent proved who it is. It is kept so that files which change meanwhile can withdraw it.
#[derive(Clone)]
pub enum Credential {
    /// The digest of a fixed token.
    Fixed([u8; 32]),
    Signed(Arc<SignedToken>),
}

pub struct SignedToken {
    text: String,
    claims: Value,
    /// Where the key came from that verified it.
    keys: KeySource,
}

type Found = (Arc<Agent>, Credential);

impl Credential {
    /// The `sub` of a signed token.
    pub fn subject(&self) -> Option<&str> {
        match self {
            Self::Fixed(_) => None,
            Self::Signed(token) => token.claims.get("sub")?.as_text(),
        }
    }

    /// What a call keeps of a signed token.
    pub fn bearer(&self, config: &Config) -> Option<Box<Bearer>> {
        let Self::Signed(token) = self else {
            return None;
        };
        config.bearer_of(&token.claims).map(Box::new)
    }

    /// Whether the request for the upstream has the agent's signed token in it. It would reach the provider and the record.
    pub fn is_inside(&self, request: &Request) -> bool {
        match self {
            Self::Fixed(_) => false,
            Self::Signed(token) => {
                request.target.contains(&token.text) || request.body.contains(&token.text)
            }
        }
    }

    /// Takes a signed token out of the agent's own words. Redaction knows a fixed one by its prefix.
    pub fn hidden_in(&self, text: String) -> String {
        match self {
            Self::Fixed(_) => text,
            Self::Signed(token) => text.replace(&token.text, redact::MARK),
        }
    }

    /// The one agent that it stands for under these files.
    pub fn holder<'a>(&self, live: &'a LiveConfig) -> Option<&'a Arc<Agent>> {
        let config = &live.config;
        let token = match self {
            Self::Fixed(digest) => return config.directory.agent_with_digest(digest),
            Self::Signed(token) => token,
        };
        let mut matching = config
            .directory
            .jwt_agents()
            .filter(|(_, jwt)| jwt.issuer.keys == token.keys && jwt.matches(&token.claims));
        let (agent, _) = matching.next()?;
        if matching.next().is_some() || config.is_token_of_a_person(&token.claims) {
            return None;
        }
        Some(agent)
    }
}

/// What a token says, if it has the shape of a JWT. The first tests spare most texts the decoding.
fn claims_of(token: &str) -> Option<Value> {
    if token.len() > MAX_JWT_BYTES || token.split('.').count() != 3 {
        return None;
    }
    jwt::unverified_claims(token)
}

impl LiveConfig {
    /// Whether this text is, or claims to be, an agent's token. It proves nothing, and only keeps tokens from spreading.
    pub fn looks_like_agent_token(&self, text: &str) -> bool {
        let directory = &self.config.directory;
        if directory.jwt_agents().next().is_some()
            && let Some(claims) = claims_of(text)
        {
            return directory.jwt_agents().any(|(_, jwt)| jwt.matches(&claims));
        }
        text.starts_with("tk_") && directory.agent_with(text).is_some()
    }

    /// A token that is not good counts for nothing beside one that is: a proxy in front may have added its own.
    pub(in crate::gateway) async fn find_agent(
        &self,
        tokens: &AgentTokens<'_>,
    ) -> Result<Found, Refusal> {
        let first = tokens.first.iter().map(String::as_str);
        let first = self.holder_of_any(first).await;
        let second = self.holder_of_any(tokens.second.into_iter()).await;
        match (first, second) {
            (Some(Ok((first, _))), Some(Ok((second, _)))) if first.name != second.name => {
                Err(WireError::Invalid("it carries the tokens of two agents".into()).into())
            }
            (Some(Ok(found)), _) | (_, Some(Ok(found))) => Ok(found),
            (Some(Err(refusal)), _) | (_, Some(Err(refusal))) => Err(refusal),
            (None, None) => Err(Code::Unauthenticated.because(
                "The agent's token is missing or unknown. Send it as `Authorization: Bearer TOKEN`. Nothing was sent.",
            )),
        }
    }

    /// `None` if none of these is a known fixed token or a JWT.
    async fn holder_of_any(
        &self,
        mut tokens: impl Iterator<Item = &str> + Clone,
    ) -> Option<Result<Found, Refusal>> {
        let directory = &self.config.directory;
        for digest in tokens.clone().map(token_digest) {
            if let Some(agent) = directory.agent_with_digest(&digest) {
                return Some(Ok((agent.clone(), Credential::Fixed(digest))));
            }
        }
        directory.jwt_agents().next()?;
        let (token, claims) = tokens.find_map(|token| Some((token, claims_of(token)?)))?;
        Some(Box::pin(self.holder_of_jwt(token, &claims)).await)
    }

    async fn holder_of_jwt(&self, token: &str, unverified: &Value) -> Result<Found, Refusal> {
        let mut found = Vec::new();
        let mut failure = None;
        // Two clusters may use the same names, and differ only in their keys. So each agent's own keys decide.
        let agents = self.config.directory.jwt_agents();
        let mut matching: Vec<_> = agents.filter(|(_, jwt)| jwt.matches(unverified)).collect();
        let lacks_key = |jwt: &AgentJwt| {
            let verifier = self.verifier(&jwt.issuer);
            verifier.and_then(|verifier| verifier.has_key_for(token)) == Some(false)
        };
        matching.sort_by_cached_key(|(_, jwt)| lacks_key(jwt));
        for (agent, jwt) in matching {
            // The other cluster's issuer, which may be down, need not be asked about a key that is this one's.
            if !found.is_empty() && lacks_key(jwt) {
                continue;
            }
            match self.verify(token, &jwt.issuer).await {
                Ok(claims) => found.push((agent, claims, &jwt.issuer.keys)),
                Err(down @ TokenError::IssuerDown) => return Err(down.refusal(WHOSE)),
                Err(TokenError::NotSigned) => failure = failure.or(Some(TokenError::NotSigned)),
                Err(error) => failure = Some(error),
            }
        }
        if found.len() > 1 {
            let why = "it matches more than one agent, so an admin must tell their `jwt` apart";
            return Err(jwt::refused(WHOSE, why));
        }
        let (agent, claims, keys) = match (found.pop(), failure) {
            (Some(one), _) => one,
            (None, Some(error)) => return Err(error.refusal(WHOSE)),
            (None, None) => return Err(self.explain_mismatch(token, unverified).await),
        };
        self.check_fit_for_agent(&claims)?;
        let signed = SignedToken {
            text: token.into(),
            claims,
            keys: keys.clone(),
        };
        Ok((agent.clone(), Credential::Signed(Arc::new(signed))))
    }

    fn check_fit_for_agent(&self, claims: &Value) -> Result<(), Refusal> {
        let subject = claims.get("sub").and_then(Value::as_text).unwrap_or("");
        let why = if self.config.is_token_of_a_person(claims) {
            "it was also made for a customer or for the console"
        } else if claims.get("cnf").is_some() {
            "it is bound to a key or a certificate, and the gateway takes only bearer tokens"
        } else if subject.is_empty() || subject.len() > MAX_SUBJECT_BYTES {
            "its subject is empty or too long"
        } else {
            return Ok(());
        };
        Err(jwt::refused(WHOSE, why))
    }

    /// Says what is wrong with a token that matches no agent. Only one who holds a real token learns more than that.
    async fn explain_mismatch(&self, token: &str, unverified: &Value) -> Refusal {
        let agents = self.config.directory.jwt_agents();
        let issuers = agents.map(|(_, jwt)| &jwt.issuer);
        let fit = |issuer: &Issuer| {
            (
                issuer.is_named_in(unverified),
                issuer.is_audience_of(unverified),
            )
        };
        let nearest = issuers.max_by_key(|issuer| fit(issuer));
        let Some(issuer) = nearest.filter(|issuer| fit(issuer) != (false, false)) else {
            return TokenError::NotSigned.refusal(WHOSE);
        };
        match self.verify(token, issuer).await {
            Ok(_) => jwt::refused(WHOSE, "no agent has its subject and claims under `jwt`"),
            Err(error) => error.refusal(WHOSE),
        }
    }
}
