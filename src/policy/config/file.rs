//! The configuration file's format. The doc comments become help text in editors.

mod agent;

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};

pub use self::agent::{AgentFile, CallbacksFile, JwtFile, McpFile, ObserveFile};
use crate::policy::yaml::{At, Entries, List, given, given_number, not_empty, number};

/// A tillkeeper configuration. Relative paths start at this file's folder.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    #[serde(deserialize_with = "number")]
    pub version: At<u32>,
    #[serde(default)]
    pub listen: Listen,
    /// Where people reach the control listener.
    pub public_url: Option<At<String>>,
    /// `sqlite://PATH` or `postgres://…`. `DATABASE_URL` overrides it.
    #[serde(default, deserialize_with = "given")]
    pub store: Option<At<String>>,
    /// Holds the master key. `TILLKEEPER_MASTER_KEY` overrides it.
    #[serde(default, deserialize_with = "given")]
    pub key_file: Option<String>,
    /// The folder of policy files.
    #[serde(default, deserialize_with = "given")]
    pub policies: Option<String>,
    /// This environment's values for the policy's `vars`.
    #[serde(default, deserialize_with = "not_empty")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub vars: Entries<At<serde_json::Value>>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, UpstreamFile>")]
    pub upstreams: Entries<UpstreamFile>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, AgentFile>")]
    pub agents: Entries<AgentFile>,
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, PersonFile>")]
    pub people: Entries<PersonFile>,
    /// What a role may do beyond deciding the calls that are held for it.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, RoleFile>")]
    pub roles: Entries<RoleFile>,
    #[serde(default)]
    pub bounds: BoundsFile,
    /// Serves both listeners over TLS.
    #[serde(default, deserialize_with = "given")]
    pub tls: Option<Tls>,
    /// Verifies the `Tillkeeper-User` header.
    #[serde(default, deserialize_with = "given")]
    pub users: Option<UsersFile>,
    /// Lets people sign in to the console through the company's OpenID Connect provider.
    pub login: Option<At<LoginFile>>,
    /// How the MCP endpoint looks from outside.
    #[serde(default)]
    pub mcp: McpFile,
    #[serde(default)]
    pub notify: Vec<At<NotifyFile>>,
    /// Secrets that come from a file or the environment, rather than from `tillkeeper secret set`.
    #[serde(default, deserialize_with = "not_empty")]
    #[schemars(with = "BTreeMap<String, SecretSource>")]
    pub secrets: Entries<SecretSource>,
    /// A proxy for outgoing HTTP. `HTTP_PROXY` and its like are never obeyed.
    #[serde(default, deserialize_with = "given")]
    pub egress: Option<EgressFile>,
    /// Databases that facts may read.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, Database>")]
    pub databases: Entries<Database>,
    #[serde(default, deserialize_with = "not_empty")]
    pub retention: RetentionFile,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    pub agents: Option<At<String>>,
    pub control: Option<At<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM.
    pub cert_file: String,
    /// Its private key, in PEM.
    pub key_file: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamFile {
    pub url: Option<At<String>>,
    #[serde(default)]
    pub protocol: Protocol,
    /// For `protocol: mcp`, in place of `url`: a program and its arguments. It starts in this file's folder.
    pub command: Option<At<Vec<String>>>,
    /// Accepts plain `http` to a host that is not loopback.
    #[serde(default)]
    pub insecure: bool,
    /// A further root certificate, in PEM.
    pub ca_file: Option<String>,
    /// The path prefix on the agents' listener. The default is `/NAME`.
    pub mount: Option<At<String>>,
    /// Another upstream, present or former, that reaches the same account at the provider.
    #[serde(default, deserialize_with = "given")]
    pub same_as: Option<At<String>>,
    /// Other upstreams, present or former, that it could be taken for and that reach other accounts.
    #[serde(default, deserialize_with = "given")]
    pub differs_from: Option<List>,
    /// A provider's tools, facts, redactions, units and error shape: `NAME`, `NAME@EDITION` or `./FOLDER`.
    #[serde(default, deserialize_with = "given")]
    pub pack: Option<At<String>>,
    #[serde(default, deserialize_with = "given")]
    pub auth: Option<At<AuthFile>>,
    #[serde(default, deserialize_with = "given")]
    pub idempotency: Option<At<Or<IdempotencyFile>>>,
    /// For one exchange. The default is `30s`.
    pub timeout: Option<At<String>>,
    /// Of all requests to it from one replica, facts included, such as `25/s`.
    #[serde(default, deserialize_with = "given")]
    pub rate: Option<At<String>>,
    /// How many requests one replica may have under way to it, facts included.
    #[serde(default, deserialize_with = "given_number")]
    pub concurrency: Option<At<u32>>,
    /// After this many writes in a row meet silence or a 5xx, it gets no more but for trials. The default is 10.
    #[serde(default, deserialize_with = "given_number")]
    pub pause_after: Option<At<u32>>,
    /// Forwards only these and the content headers.
    #[serde(default, deserialize_with = "given")]
    pub pass_headers: Option<List>,
    /// The secret that checks the provider's events, which it posts to `/_tillkeeper/webhooks/NAME`. Of a list, any will do.
    #[serde(default, deserialize_with = "given")]
    pub webhook_secret: Option<List>,
    /// The address that the provider was given, if it signs that and a proxy in front rewrites it.
    pub webhook_url: Option<String>,
    /// How often the worker runs `reconcile`, such as `1h`.
    #[serde(default, deserialize_with = "given")]
    pub reconcile: Option<At<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Http,
    Mcp,
}

/// One kind of credential. Each value is the name of a secret.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthFile {
    pub bearer: Option<At<String>>,
    /// The secret is `id:secret`.
    pub basic: Option<At<String>>,
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub headers: Option<Entries<At<String>>>,
    /// The secret is `id:secret`.
    pub oauth2: Option<At<String>>,
    pub token_url: Option<At<String>>,
    /// For `oauth2`: the scopes to ask for.
    #[serde(default, deserialize_with = "given")]
    pub scope: Option<List>,
    /// For `oauth2`: the API that the token is for.
    #[serde(default, deserialize_with = "given")]
    pub audience: Option<String>,
    /// For `oauth2`: where the client's id and secret go. The default is `basic`.
    pub client_auth: Option<ClientAuth>,
    /// For `oauth2`: the header that carries the bare token, in place of `Authorization: Bearer`.
    pub header: Option<At<String>>,
    /// For a `command`: environment variables.
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub env: Option<Entries<At<String>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

/// How the upstream de-duplicates writes, or `none`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdempotencyFile {
    pub header: Option<At<String>>,
    /// A key that the agent puts in the body.
    pub field: Option<String>,
    /// A directive whose `key` the agent puts in a GraphQL document.
    pub directive: Option<String>,
    /// How long the upstream remembers a key.
    pub kept: At<String>,
    /// The default is POST.
    #[serde(default, deserialize_with = "given")]
    pub methods: Option<List>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PersonFile {
    /// Your own roles, or the built-in `admin` and `auditor`.
    pub roles: Option<List>,
    pub token_sha256: Option<List>,
    /// For notifications, and to know this person at the company's login.
    #[serde(default, deserialize_with = "given")]
    pub email: Option<At<String>>,
    /// Their value of the claim that `login.subject_claim` names.
    #[serde(default, deserialize_with = "given")]
    pub login: Option<At<String>>,
    /// Ends this person's sessions and voids their signatures, whatever the company's login says.
    #[serde(default, deserialize_with = "not_empty")]
    pub blocked: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RoleFile {
    /// Actions, or globs over them. The role reads every call of those, whether or not it may decide them.
    pub sees: List,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
pub enum SecretSource {
    /// Read again whenever it changes.
    File(String),
    Env(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EgressFile {
    /// `http://HOST:PORT`, of a proxy that takes CONNECT.
    pub proxy: At<String>,
    /// Hosts that are reached directly.
    pub except: Option<List>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoginFile {
    pub issuer: At<String>,
    pub client_id: String,
    /// The name of a secret. A public client has none.
    #[serde(alias = "secret")]
    pub client_secret: Option<String>,
    /// The roles that each group gives.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, List>")]
    pub groups: Entries<List>,
    /// Where the client's id and secret go. The default is `basic`, unless the provider takes only `body`.
    pub client_auth: Option<ClientAuth>,
    /// A claim that never changes, such as Entra's `oid`. People are then known by it, and not by their address.
    #[serde(default, deserialize_with = "given")]
    pub subject_claim: Option<String>,
    /// A claim's name, or a path such as `realm_access.roles`. The default is `groups`.
    pub groups_claim: Option<String>,
    /// The default is `openid`, `email` and `profile`.
    pub scopes: Option<List>,
    /// How long the provider's word is taken before it is asked again. The default is `1h`.
    #[serde(default, deserialize_with = "given")]
    pub session: Option<At<String>>,
    /// Takes an address that comes with no `email_verified`. Set it only if people cannot change their own.
    #[serde(default)]
    pub trust_email: bool,
    /// A further root certificate, in PEM.
    pub ca_file: Option<String>,
}

/// One of `webhook`, `slack`, `slack_app` and `email`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NotifyFile {
    /// With a name, what is queued follows this entry when its address is corrected.
    pub name: Option<At<String>>,
    /// States, settlements, `escalated`, `expiring`, `disputed` or `alarm`. The default is `pending_approval`.
    #[serde(default, deserialize_with = "given")]
    pub on: Option<List>,
    /// Tools, actions or globs. The default is all.
    #[serde(rename = "for", default, deserialize_with = "given")]
    pub targets: Option<List>,
    /// Only holds that wait for one of these roles.
    #[serde(default, deserialize_with = "given")]
    pub roles: Option<List>,
    /// A URL that takes Standard Webhooks.
    pub webhook: Option<At<String>>,
    /// The name of the secret that holds an incoming webhook's URL.
    pub slack: Option<At<String>>,
    pub slack_app: Option<At<SlackAppFile>>,
    /// Addresses, roles, or `approvers` for those whose turn it is to sign.
    pub email: Option<List>,
    /// The address that mail comes from.
    pub from: Option<At<String>>,
    /// The name of a secret: a webhook's signing key, or the `smtp://` or `smtps://` URL for mail.
    pub secret: Option<String>,
}

/// A Slack app in Socket Mode, whose messages follow a call and can decide it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SlackAppFile {
    /// The name of the secret that holds the `xoxb-` token.
    pub bot_token: At<String>,
    /// The name of the secret that holds the `xapp-` token.
    pub app_token: At<String>,
    /// A channel's id, or its name in quotes.
    pub channel: At<String>,
    /// The most that a click may approve, one figure for each currency. Without it there are no buttons.
    #[serde(default, deserialize_with = "given")]
    pub approve_up_to: Option<List>,
    /// The default is `https://slack.com/api`.
    #[serde(default, deserialize_with = "given")]
    pub url: Option<At<String>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BoundsFile {
    /// What one process may use. The default, and the least, is `512MiB`.
    #[serde(default, deserialize_with = "given")]
    pub memory: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub request_bytes: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub response_bytes: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub header_bytes: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub depth: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub list_items: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub open_holds: Option<Size>,
    #[serde(default, deserialize_with = "given")]
    pub read_timeout: Option<At<String>>,
    #[serde(default, deserialize_with = "given")]
    pub wait: Option<At<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UsersFile {
    pub issuer: String,
    pub audience: String,
    /// The claim that has `audience`, such as `client_id` or `azp`. The default is `aud`.
    #[serde(default, deserialize_with = "given")]
    pub audience_claim: Option<String>,
    pub jwks_url: At<String>,
    /// A further root certificate, in PEM.
    pub ca_file: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Database {
    /// The name of the secret that holds the URL.
    pub url: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RetentionFile {
    /// How long an ended call's request bytes are kept. The default is `30d`.
    #[serde(default, deserialize_with = "given")]
    pub requests: Option<At<String>>,
    /// How long arguments, facts, evidence, comments and results are kept. The default is for ever.
    #[serde(default, deserialize_with = "given")]
    pub details: Option<At<String>>,
}

/// A whole number, plain or in KiB, MiB or GiB.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Size(#[schemars(schema_with = "size_schema")] pub At<String>);

fn size_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": ["integer", "string"] })
}

/// A mapping, or a single word in its place. An untagged enum would lose the positions inside.
pub enum Or<T> {
    Word(String),
    Mapping(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Or<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(std::marker::PhantomData<T>);
        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = Or<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a mapping or a word")
            }

            fn visit_str<E: de::Error>(self, word: &str) -> Result<Or<T>, E> {
                Ok(Or::Word(word.into()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Or<T>, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map)).map(Or::Mapping)
            }
        }
        deserializer.deserialize_any(Visitor(std::marker::PhantomData))
    }
}

impl<T: JsonSchema> JsonSchema for Or<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}OrWord", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), { "type": "string" }] })
    }
}
