//! Provider packs: data from `policies/packs`, embedded in the binary.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::file::IdempotencyFile;
use crate::{
    domain::call::ProviderStatus,
    policy::yaml::{At, List, Problem, Source, suggest},
};

macro_rules! packs {
    ($($name:literal),*) => {
        &[$((
            $name,
            include_str!(concat!("../../../policies/packs/", $name, "/pack.yaml")),
            include_str!(concat!("../../../policies/packs/", $name, "/policy.yaml")),
        )),*]
    };
}

/// Name, settings and policy.
const PACKS: &[(&str, &str, &str)] = packs!("adyen", "paypal", "square", "stripe");

pub struct Pack {
    pub name: String,
    pub settings: Settings,
    pub policy: Arc<Source>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub idempotency: Option<IdempotencyFile>,
    pub pass_headers: List,
    /// The `account` of every tool on the upstream that does not give its own.
    pub account: Option<At<String>>,
    /// Lists a sub-account's refunds.
    pub account_header: Option<String>,
    /// How this provider's accounts start, among all that agents may name.
    #[serde(default)]
    pub account_prefix: String,
    /// Where the provider's minor unit differs from ISO 4217's.
    #[serde(default)]
    pub decimals: BTreeMap<At<String>, u32>,
    /// Where SDKs ask for an access token.
    pub token_path: Option<String>,
    pub errors: ErrorShape,
    /// What `policy coverage --source` looks for.
    pub hosts: Vec<String>,
    pub key_pattern: String,
    pub webhooks: Webhooks,
    /// What `reconcile` reads: the refunds, and which key made each.
    pub refunds: Option<Listing>,
    pub origins: Option<Listing>,
}

/// What the provider's SDKs look for in an error.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ErrorShape {
    /// Added inside `error`, when the agent is at fault and when it is not.
    pub client: BTreeMap<String, String>,
    pub server: BTreeMap<String, String>,
    /// Added beside `error`, with `{status}`, `{code}` and `{message}` filled in.
    pub beside: BTreeMap<String, serde_json::Value>,
    /// Says `true` or `false`: whether the SDK should retry by itself.
    pub retry_header: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhooks {
    /// The list of events, if one request carries several.
    pub items: Option<String>,
    pub signature: Scheme,
    pub events: ObjectFields,
}

/// Dotted paths, each with the texts that it may hold.
pub type Conditions = BTreeMap<String, Vec<String>>;

/// How an event is signed. Each HMAC is SHA-256.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Scheme {
    /// `t=SECONDS,v1=HEX`, over the time, a dot and the body.
    TimestampedHmac {
        header: String,
        tolerance_seconds: u64,
    },
    /// Base64, over the URL and then the body.
    UrlHmac { header: String },
    /// Base64 inside each event, over some of its fields joined by colons, with a key in hex.
    FieldsHmac {
        within: String,
        field: String,
        over: Vec<String>,
    },
    /// A POST of these headers, the secret and the event, under these names.
    AskProvider {
        path: String,
        headers: BTreeMap<String, String>,
        secret: String,
        event: String,
        expect: Conditions,
    },
}

/// Where a provider's object says what. Of several paths, the first that is there counts.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ObjectFields {
    pub id: List,
    pub subject: Option<List>,
    /// In the provider's minor units.
    pub amount: Option<List>,
    pub currency: Option<List>,
    pub key: Option<List>,
    pub created: Option<List>,
    /// The first that fits applies. With none, the object is of no interest.
    pub says: Vec<StatusRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusRule {
    pub r#where: Conditions,
    pub then: ProviderStatus,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// It may hold `{time}`, the start of the period.
    pub path: String,
    pub items: String,
    pub paging: Paging,
    pub each: ObjectFields,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Paging {
    /// Newest first. While the flag `more` is true, the last item's id goes in `parameter`.
    AfterLast { more: String, parameter: String },
    /// This field of a page is the parameter for the next. An empty list may be left out.
    Cursor(String),
}

impl Pack {
    pub fn load(name: &At<String>, upstream: &str) -> Result<Self, Problem> {
        let (_, settings, policy) = PACKS
            .iter()
            .find(|(known, ..)| *known == name.value)
            .ok_or_else(|| {
                name.problem(format!("this version has no pack `{name}`"))
                    .help(suggest(name, PACKS.iter().map(|(known, ..)| known)))
            })?;
        Ok(Self {
            name: name.value.clone(),
            settings: Source::new(format!("pack {name}"), settings).parse()?,
            policy: Arc::new(Source {
                name: format!("pack {name} for {upstream}"),
                text: policy.replace("UPSTREAM", upstream),
                upstream: Some(upstream.into()),
            }),
        })
    }

    pub fn all_settings() -> impl Iterator<Item = (&'static str, Settings)> {
        PACKS.iter().filter_map(|(name, settings, _)| {
            Some((*name, Source::new(*name, settings).parse().ok()?))
        })
    }
}
