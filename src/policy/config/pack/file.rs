//! The format of a pack's `pack.yaml`. The doc comments become help text in editors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{
    config::file::IdempotencyFile,
    file::AmountFile,
    yaml::{At, Entries, List, given, not_empty},
};

type Text = At<String>;

/// How a provider's API behaves. The pack's tools are in the other files of its folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PackFile {
    #[serde(default, deserialize_with = "given")]
    pub idempotency: Option<IdempotencyFile>,
    /// The agent's headers that are forwarded, beside those that describe the body.
    pub pass_headers: Option<List>,
    /// The header in which the provider's SDKs send their key, and so the agent's token.
    pub token_header: Option<Text>,
    /// What may stand before the agent's token, for SDKs that insist on a key's form.
    #[serde(default)]
    pub token_prefixes: Vec<String>,
    /// Where SDKs ask for an OAuth token. The gateway answers with the agent's own.
    pub token_path: Option<String>,
    /// The `account` of every tool that has none of its own.
    #[serde(default, deserialize_with = "given")]
    pub account: Option<Text>,
    /// How `reconcile` and `doctor` name an account.
    #[serde(default, deserialize_with = "given")]
    pub account_header: Option<Text>,
    /// How this provider's accounts start, among all that agents may name.
    #[serde(default)]
    pub account_prefix: String,
    pub organisation_key: Option<OrganisationKey>,
    /// Headers for the pack's facts, lists and rights, such as an API version.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub own_headers: Entries<Text>,
    /// Where the provider's minor unit differs from ISO 4217's.
    #[serde(default, deserialize_with = "not_empty")]
    #[schemars(with = "BTreeMap<String, u32>")]
    pub decimals: Entries<u32>,
    #[serde(default)]
    pub errors: ErrorShape,
    /// An expression over `reply`: the provider ran nothing, and asks for patience.
    #[serde(default, deserialize_with = "given")]
    pub throttled: Option<Text>,
    /// What `policy coverage --source` looks for.
    #[serde(default)]
    pub hosts: Vec<String>,
    /// A regular expression for the provider's keys, which `policy coverage --source` looks for.
    pub key_pattern: Option<Text>,
    /// The lines that `init` prints about the secrets to set.
    pub setup: Option<String>,
    #[serde(default, deserialize_with = "given")]
    pub webhooks: Option<WebhooksFile>,
    /// The list that `reconcile` compares with the calls.
    #[serde(default, deserialize_with = "given")]
    pub refunds: Option<At<ListingFile>>,
    /// A list whose items give each refund's `key`.
    #[serde(default, deserialize_with = "given")]
    pub origins: Option<At<ListingFile>>,
    /// The refunds of one `{subject}`. An event about it then reaches a call whose reply gave no id.
    #[serde(default, deserialize_with = "given")]
    pub subject_refunds: Option<At<ListingFile>>,
    /// How `policy backtest --provider` makes calls of the provider's own refunds.
    #[serde(default, deserialize_with = "given")]
    pub past_refunds: Option<PastRefundsFile>,
    /// How to read one refund.
    #[serde(default, deserialize_with = "given")]
    pub refund: Option<OneRefundFile>,
    /// How long after a call `reconcile` goes on following it. The default is `45d`.
    #[serde(default, deserialize_with = "given")]
    pub can_fail_for: Option<Text>,
    /// The reads by which `doctor` finds a key that lacks a right.
    #[serde(default)]
    pub rights: Vec<RightFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PastRefundsFile {
    /// The tool that would have made each refund.
    pub tool: String,
    /// As `refunds`, with `created` and `args` under its `each`.
    pub list: At<ListingFile>,
    /// The tool's value that says what is left to refund, in minor units. Later refunds are added back to it.
    #[serde(default, deserialize_with = "given")]
    pub refundable: Option<String>,
}

/// A kind of key that has no account of its own.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OrganisationKey {
    /// How such a key starts.
    pub prefix: String,
    /// The header in which it names an account.
    pub account_header: Text,
}

/// What the provider's SDKs look for in an error.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ErrorShape {
    /// Added inside `error`, when the agent is at fault.
    pub client: BTreeMap<String, String>,
    /// Added inside `error`, when it is not.
    pub server: BTreeMap<String, String>,
    /// Added beside `error`, with `{status}`, `{code}` and `{message}` filled in.
    pub beside: BTreeMap<String, serde_json::Value>,
    /// Says `true` or `false`: whether the SDK should retry by itself.
    pub retry_header: Option<Text>,
    /// The path of the text in the provider's own errors.
    pub message: Option<String>,
}

/// How to verify and read the provider's events.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhooksFile {
    /// The path to the events, if one post has several. It goes through lists.
    pub items: Option<String>,
    pub signature: SchemeFile,
    pub events: ObjectFile,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum SchemeFile {
    Hmac(Box<HmacFile>),
    AskProvider(Box<AskProviderFile>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HmacFile {
    /// What is signed: text with `{body}`, `{time}`, `{url}`, `{header.NAME}` and `{event.PATH}`.
    pub over: Text,
    /// The header that has the signature.
    pub header: Option<Text>,
    /// In place of `header`: its path in each event.
    pub field: Option<Text>,
    /// What parts several values in a header.
    pub separator: Option<Text>,
    /// How the values that are signatures start. Of a list, the first that fits.
    pub prefix: Option<List>,
    pub encoding: Encoding,
    #[serde(default)]
    pub hash: Hash,
    /// How the secret is written.
    #[serde(default)]
    pub key: KeyEncoding,
    /// What to drop from the secret's start.
    #[serde(default)]
    pub key_prefix: String,
    #[serde(default, deserialize_with = "given")]
    pub time: Option<TimeFile>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Hex,
    Base64,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyEncoding {
    #[default]
    Text,
    Hex,
    Base64,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Hash {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

/// Where a post says when it was signed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeFile {
    pub header: Text,
    /// How the value that is the time starts.
    #[serde(default)]
    pub prefix: String,
    #[serde(default)]
    pub unit: TimeUnit,
    /// How far from now it may be, such as `5m`.
    pub tolerance: Text,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TimeUnit {
    #[default]
    Seconds,
    Milliseconds,
    Date,
}

/// A POST that asks the provider whether it sent an event.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AskProviderFile {
    pub path: Text,
    /// The field that each of the event's headers goes in.
    #[schemars(with = "BTreeMap<String, String>")]
    pub headers: BTreeMap<String, Text>,
    /// The field for the secret.
    pub secret: String,
    /// The field for the event.
    pub event: String,
    /// An expression over the answer, as `object`.
    pub expect: Text,
}

/// Expressions over `object`, which is an event or a refund.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectFile {
    /// What the log calls an event that cannot be read.
    pub name: Option<Text>,
    /// What the tool's `provider_id` gave.
    pub id: Option<Text>,
    /// What `provider_id` gave, where the refund got its own `id` only later, as at a terminal.
    pub started_as: Option<Text>,
    /// What the tool's `subject` gave.
    pub subject: Option<Text>,
    pub amount: Option<AmountFile>,
    /// The part of `amount` that came back, if that can be less than all.
    pub failed: Option<AmountFile>,
    /// The idempotency key of the request that made it.
    pub key: Option<Text>,
    /// Seconds since 1970, or a date and time.
    pub created: Option<Text>,
    /// For `past_refunds`: a map of the arguments that would have made it.
    pub args: Option<Text>,
    /// The first that holds applies.
    pub says: At<Vec<StatusRuleFile>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusRuleFile {
    #[serde(default, deserialize_with = "given")]
    pub when: Option<Text>,
    pub then: At<Then>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Then {
    AwaitingAction,
    Submitted,
    Confirmed,
    Reversed,
    /// Of the subject.
    Disputed,
    /// It says only that something changed, so the `refund` is read.
    LookUp,
    Ignore,
}

/// One of the provider's lists, and how to read its pages.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListingFile {
    /// It may hold `{time}`, the start of the period.
    pub path: Text,
    /// Makes it a POST of this query.
    pub graphql: Option<Text>,
    /// They may hold `{time}` too.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub variables: Entries<Text>,
    /// The path to the items. It goes through lists.
    pub items: String,
    /// Stops at the first page that ends before the period.
    #[serde(default)]
    pub newest_first: bool,
    /// Left out, the list has one page.
    #[serde(default, deserialize_with = "given")]
    pub paging: Option<Paging>,
    pub each: ObjectFile,
}

/// How to ask for a list's next page.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum Paging {
    /// While the field `more` is true, the last item's `id` goes in `parameter`.
    AfterLast { more: String, parameter: String },
    /// `field` goes in `parameter`, until it is empty or `more` is false.
    Cursor {
        field: String,
        parameter: String,
        more: Option<String>,
    },
    /// The URL in this field has the next page's query.
    Link { field: String },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneRefundFile {
    /// It may hold `{id}` and `{subject}`.
    pub path: Text,
    /// Makes it a POST of this query.
    pub graphql: Option<Text>,
    /// They may hold `{id}` and `{subject}` too.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub variables: Entries<Text>,
    /// The path to the refund in the answer.
    pub at: Option<String>,
    pub each: ObjectFile,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RightFile {
    /// As the provider calls it.
    pub name: String,
    /// The tools, actions or globs that need it, or `reconcile`.
    #[serde(rename = "for")]
    pub targets: List,
    pub path: Text,
    /// Makes it a POST of this query.
    pub graphql: Option<Text>,
    /// An expression over the answer, as `object`.
    #[serde(default, deserialize_with = "given")]
    pub granted: Option<Text>,
}
