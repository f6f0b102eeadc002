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

/// Each pack's name, settings and policy.
const PACKS: &[(&str, &str, &str)] = packs!("adyen", "paypal", "square", "stripe");

/// What the gateway knows of one provider, applied to one upstream.
pub struct Pack {
    pub name: String,
    pub settings: Settings,
    pub policy: Arc<Source>,
}

/// A pack's `pack.yaml`: how the provider handles keys, accounts, errors and events.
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

/// How to verify and read the provider's events.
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

/// The paths of the fields in a provider's event or refund. Of several paths, the first that is
/// there counts.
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

/// The status that a provider's object reports when it meets these conditions.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StatusRule {
    pub r#where: Conditions,
    pub then: ProviderStatus,
}

/// A provider's endpoint that lists objects, and how to read its pages.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    /// It may hold `{time}`, the start of the period.
    pub path: String,
    pub items: String,
    pub paging: Paging,
    pub each: ObjectFields,
}

/// How to ask for a listing's next page.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Paging {
    /// Newest first. While the flag `more` is true, the last item's id goes in `parameter`.
    AfterLast { more: String, parameter: String },
    /// This field of a page is the parameter for the next. An empty list may be left out.
    Cursor(String),
}

impl Pack {
    /// Loads the named pack, with its policy bound to `upstream`.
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

    /// The name and settings of every pack.
    pub fn all_settings() -> impl Iterator<Item = (&'static str, Settings)> {
        PACKS.iter().filter_map(|(name, settings, _)| {
            Some((*name, Source::new(*name, settings).parse().ok()?))
        })
    }
}
