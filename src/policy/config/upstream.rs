//! One upstream's settings.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use http::HeaderName;
use url::Url;

use super::{
    Pack, duration,
    file::{AuthFile, IdempotencyFile, Or, Protocol, UpstreamFile},
    join,
};
use crate::{
    domain::{
        time::parse_duration,
        wire::{json, mcp, path},
    },
    policy::yaml::{At, Problems, check_name},
};

pub struct UpstreamConfig {
    pub name: String,
    /// With no final slash, unless it is an MCP endpoint. For a command, `command:` and its words.
    pub url: String,
    pub protocol: Protocol,
    /// The words, and the folder to start in.
    pub command: Option<(Vec<String>, PathBuf)>,
    pub ca_file: Option<PathBuf>,
    pub mount: Vec<String>,
    pub pack: Option<Pack>,
    pub auth: Auth,
    pub idempotency: Option<Idempotency>,
    pub timeout: Duration,
    pub pass_headers: Option<Vec<String>>,
    pub webhook_secret: Option<String>,
    pub webhook_url: Option<String>,
    pub reconcile: Option<Duration>,
}

/// Each variant holds the names of secrets, never their values.
#[derive(Clone, Debug, PartialEq)]
pub enum Auth {
    None,
    Bearer(String),
    Basic(String),
    Headers(Vec<(String, String)>),
    Oauth2 { secret: String, token_url: String },
    Env(Vec<(String, String)>),
}

pub struct Idempotency {
    pub place: KeyPlace,
    pub kept: Duration,
    pub methods: Vec<String>,
}

pub enum KeyPlace {
    /// The gateway puts its own key in this header.
    Header(String),
    /// The agent's key is this argument, and travels in the body.
    Field(String),
}

impl KeyPlace {
    pub fn name(&self) -> &str {
        let (Self::Header(name) | Self::Field(name)) = self;
        name
    }

    /// The key, if it travels among the arguments.
    pub fn in_args<'a>(&self, args: &'a crate::domain::wire::Value) -> Option<&'a str> {
        let Self::Field(field) = self else {
            return None;
        };
        args.get(field)?.as_id()
    }
}

impl Auth {
    pub fn secrets(&self) -> Vec<&str> {
        match self {
            Self::None => Vec::new(),
            Self::Bearer(secret) | Self::Basic(secret) | Self::Oauth2 { secret, .. } => {
                vec![secret]
            }
            Self::Headers(named) | Self::Env(named) => {
                named.iter().map(|(_, secret)| secret.as_str()).collect()
            }
        }
    }

    pub fn sets_header(&self, name: &str) -> bool {
        matches!(self, Self::Headers(headers) if headers.iter().any(|(header, _)| header == name))
    }
}

impl UpstreamConfig {
    pub(super) fn new(
        name: &At<String>,
        file: &UpstreamFile,
        folder: &Path,
        problems: &mut Problems,
    ) -> Option<Self> {
        check_name(name, problems);
        let pack = file
            .pack
            .as_ref()
            .and_then(|pack| problems.keep(Pack::load(pack, name)));
        let settings = pack.as_ref().map(|pack| &pack.settings);
        let mut idempotency = match &file.idempotency {
            Some(At {
                value: Or::Mapping(own),
                ..
            }) => idempotency(own, problems),
            Some(At {
                value: Or::Word(word),
                ..
            }) if word == "none" => None,
            Some(other) => {
                problems.add(
                    other
                        .problem("this is not an idempotency setting")
                        .help("write `{header: …, kept: …}` or `none`"),
                );
                None
            }
            None => {
                settings.and_then(|settings| idempotency(settings.idempotency.as_ref()?, problems))
            }
        };
        if let Some(idempotency) = idempotency
            .as_mut()
            .filter(|_| file.protocol == Protocol::Mcp)
        {
            idempotency.methods = vec![mcp::CALL.into()];
        }
        if let Some(secret) = file.webhook_secret.as_ref().filter(|_| file.pack.is_none()) {
            problems.add(
                secret
                    .problem("only a pack knows how to read a provider's events")
                    .help("add `pack`, or remove this"),
            );
        }
        if let Some(every) = file
            .reconcile
            .as_ref()
            .filter(|_| settings.is_none_or(|settings| settings.refunds.is_none()))
        {
            problems.add(
                every
                    .problem("this upstream has no list of refunds to compare")
                    .help("remove this, and use `webhook_secret`"),
            );
        }
        // Added to a pack's list: dropping its account header would send the call to another account.
        let lists: Vec<_> = settings
            .map(|settings| &settings.pass_headers)
            .into_iter()
            .chain(&file.pass_headers)
            .collect();
        let passed = lists
            .iter()
            .flat_map(|list| &list.items)
            .filter_map(|name| problems.read(name, header_name))
            .collect();
        Some(Self {
            name: name.value.clone(),
            ca_file: file.ca_file.as_ref().map(|path| join(folder, path)),
            mount: file
                .mount
                .as_ref()
                .and_then(|text| problems.read(text, mount))
                .unwrap_or_else(|| vec![name.value.clone()]),
            auth: file
                .auth
                .as_ref()
                .and_then(|entry| auth(entry, file.insecure, problems))
                .unwrap_or(Auth::None),
            idempotency,
            timeout: duration(&file.timeout, problems).unwrap_or(Duration::from_secs(30)),
            pass_headers: (!lists.is_empty()).then_some(passed),
            url: address(name, file, problems)?,
            protocol: file.protocol,
            webhook_secret: file.webhook_secret.as_ref().map(At::to_string),
            webhook_url: file.webhook_url.clone(),
            reconcile: duration(&file.reconcile, problems),
            command: file
                .command
                .as_ref()
                .map(|words| (words.value.clone(), join(folder, "."))),
            pack,
        })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.auth
            .secrets()
            .into_iter()
            .chain(self.webhook_secret.as_deref())
    }

    /// The upstream's de-duplication, if it applies to this method.
    pub fn idempotency_for(&self, method: &str) -> Option<&Idempotency> {
        self.idempotency
            .as_ref()
            .filter(|idempotency| idempotency.methods.iter().any(|known| known == method))
    }
}

/// Where calls go. Also refuses the keys that this kind of upstream would ignore.
fn address(name: &At<String>, file: &UpstreamFile, problems: &mut Problems) -> Option<String> {
    let is_mcp = file.protocol == Protocol::Mcp;
    let keyed_by_header =
        matches!(file.idempotency.as_deref(), Some(Or::Mapping(own)) if own.header.is_some());
    let (message, help) = match (&file.url, &file.command) {
        _ if is_mcp
            && (file.pack.is_some()
                || file.mount.is_some()
                || file.pass_headers.is_some()
                || keyed_by_header) =>
        {
            (
                "an MCP upstream has no `pack`, `mount`, `pass_headers` or idempotency `header`",
                "remove it; agents reach its tools at /_tillkeeper/mcp",
            )
        }
        _ if file
            .auth
            .as_ref()
            .is_some_and(|auth| auth.env.is_some() != file.command.is_some()) =>
        {
            (
                "`auth: {env: …}` goes with `command`, and the other kinds with `url`",
                "change `auth`",
            )
        }
        (Some(url), None) if is_mcp => {
            return problems
                .read(url, |url| web_url(url, file.insecure))
                .map(String::from);
        }
        (Some(url), None) => return problems.read(url, |url| base_url(url, file.insecure)),
        (None, Some(words)) if is_mcp && !words.is_empty() => {
            return Some(format!("command:{}", json::write(&words.value)));
        }
        _ => (
            "an upstream has one address",
            "give `url`, or else `protocol: mcp` and `command: [program, argument]`",
        ),
    };
    problems.keep(Err(name.problem(message).help(help)))
}

pub(super) fn web_url(text: &str, insecure: bool) -> Result<Url, String> {
    let url = Url::parse(text)
        .map_err(|error| format!("this is not a URL ({error}); write `https://api.example.com`"))?;

    match url.scheme() {
        _ if !url.username().is_empty() || url.password().is_some() => {
            Err("the URL holds a credential; store it with `tillkeeper secret set`, and name it under `auth`"
                .into())
        }
        "https" => Ok(url),
        "http" if crate::system::net::is_loopback(&url) || insecure => Ok(url),
        "http" => Err(
            "plain `http` is accepted only for loopback; use `https`, or set `insecure: true` on an upstream"
                .into(),
        ),
        other => Err(format!("`{other}` is not a web scheme; use `https`")),
    }
}

pub(super) fn base_url(text: &str, insecure: bool) -> Result<String, String> {
    let url = web_url(text, insecure)?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err("a base URL has no query or fragment; remove what follows the path".into());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn mount(text: &str) -> Result<Vec<String>, String> {
    let trimmed = if text == "/" {
        text
    } else {
        text.trim_end_matches('/')
    };
    match path::segments(trimmed) {
        Ok(segments) if segments.first().is_some_and(|first| first == "_tillkeeper") => {
            Err("`/_tillkeeper` is the gateway's own; choose another mount".into())
        }
        result => result.map_err(|error| format!("{error}; write a mount such as `/shop`")),
    }
}

fn header_name(text: &str) -> Result<String, String> {
    let name = HeaderName::try_from(text)
        .map_err(|_| format!("`{text}` is not a header name; write one such as `X-API-Key`"))?;
    Ok(name.as_str().to_owned())
}

fn auth(file: &At<AuthFile>, insecure: bool, problems: &mut Problems) -> Option<Auth> {
    let named = file
        .headers
        .iter()
        .chain(&file.env)
        .flat_map(|headers| headers.values());
    [&file.bearer, &file.basic, &file.oauth2]
        .into_iter()
        .flatten()
        .chain(named)
        .for_each(|name| check_name(name, problems));
    match (
        &file.bearer,
        &file.basic,
        &file.headers,
        &file.oauth2,
        &file.token_url,
    ) {
        (None, None, None, None, None) if file.env.is_some() => {
            let variables = file.env.iter().flatten();
            Some(Auth::Env(
                variables
                    .map(|(name, secret)| (name.to_string(), secret.to_string()))
                    .collect(),
            ))
        }
        _ if file.env.is_some() => problems.keep(Err(file
            .problem("`env` is the only credential of a command")
            .help("remove the others"))),
        (Some(secret), None, None, None, None) => Some(Auth::Bearer(secret.to_string())),
        (None, Some(secret), None, None, None) => Some(Auth::Basic(secret.to_string())),
        (None, None, Some(headers), None, None) => Some(Auth::Headers(
            headers
                .iter()
                .filter_map(|(name, secret)| {
                    Some((problems.read(name, header_name)?, secret.to_string()))
                })
                .collect(),
        )),
        (None, None, None, Some(secret), Some(url)) => Some(Auth::Oauth2 {
            secret: secret.to_string(),
            token_url: problems.read(url, |url| web_url(url, insecure))?.into(),
        }),
        _ => problems.keep(Err(file
            .problem("`auth` takes exactly one kind of credential")
            .help("give `bearer`, `basic`, `headers`, or `oauth2` with `token_url`"))),
    }
}

fn idempotency(file: &IdempotencyFile, problems: &mut Problems) -> Option<Idempotency> {
    let place = match (&file.header, &file.field) {
        (Some(header), None) => KeyPlace::Header(problems.read(header, header_name)?),
        (None, Some(field)) => KeyPlace::Field(field.clone()),
        _ => {
            return problems.keep(Err(file
                .kept
                .problem("`idempotency` names no single key")
                .help("give `header` or `field`")));
        }
    };
    let method = |text: &str| match text.to_uppercase() {
        method if ["POST", "PUT", "PATCH", "DELETE"].contains(&method.as_str()) => Ok(method),
        _ => Err(format!(
            "`{text}` is not a method that writes; use POST, PUT, PATCH or DELETE"
        )),
    };
    let methods = match &file.methods {
        Some(list) => list
            .items
            .iter()
            .filter_map(|text| problems.read(text, method))
            .collect(),
        None => vec!["POST".into()],
    };
    Some(Idempotency {
        place,
        methods,
        kept: problems.read(&file.kept, parse_duration)?,
    })
}
