//! The configuration file, checked and with its defaults filled in.

mod agent_jwt;
mod callbacks;
mod directory;
pub mod file;
mod issuer;
mod login;
mod mcp;
mod notify;
mod observe;
pub mod pack;
mod paths;
mod rate;
mod secrets;
mod slack_app;
mod upstream;
mod urls;

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use agent_jwt::AgentJwt;
pub use callbacks::{CallbackError, CallbackSettings};
pub use directory::{Agent, Directory, Person, Target, new_token, token_digest};
pub use issuer::{Issuer, KeySource, named_claim};
pub use login::Login;
pub use mcp::{MCP_PATH, Mcp};
pub use notify::{Channel, Destination};
pub use pack::Pack;
pub use paths::join;
pub use rate::Rate;
pub use secrets::{SECRET_BYTES, secret_text};
pub use slack_app::SlackApp;
pub use upstream::{Auth, KeyPlace, Oauth2, UpstreamConfig};

use self::{
    file::{ConfigFile, EgressFile, Size, UsersFile},
    pack::{Folders, Reference},
};
use crate::{
    domain::{time::parse_duration, wire::Shape},
    policy::yaml::{At, Entries, List, Problem, Problems, Source, check_name, check_version},
    system::net::Egress,
};

const LEAST_MEMORY_BYTES: usize = 512 << 20;
const MAX_MEMORY_BYTES: usize = 1024 << 30;

/// A gateway's whole configuration. It has the names of secrets, never their values.
#[derive(Clone)]
pub struct Config {
    pub fixed: Fixed,
    pub public_url: Option<String>,
    pub policies: PathBuf,
    /// These override the policy's.
    pub vars: Entries<At<serde_json::Value>>,
    pub upstreams: BTreeMap<String, Arc<UpstreamConfig>>,
    pub directory: Directory,
    pub bounds: Bounds,
    /// Signs the token that says which user an agent acts for.
    pub users: Option<Issuer>,
    pub login: Option<Login>,
    pub mcp: Mcp,
    pub outside_secrets: BTreeMap<String, file::SecretSource>,
    pub notify: Arc<Vec<Channel>>,
    /// The secret that holds each database's URL.
    pub databases: BTreeMap<String, String>,
    pub retention: Retention,
    pub folder: PathBuf,
}

/// The settings that a running server cannot change.
#[derive(Clone, PartialEq)]
pub struct Fixed {
    pub agents: SocketAddr,
    pub control: SocketAddr,
    pub store: StoreAddress,
    pub key_file: PathBuf,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub egress: Option<Egress>,
}

/// Where the gateway keeps its state: a SQLite file, or a PostgreSQL URL.
#[derive(Clone, PartialEq)]
pub enum StoreAddress {
    Sqlite(PathBuf),
    Postgres(String),
}

/// How large and how slow requests and replies may be, and how many holds may be open.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub memory_bytes: usize,
    pub request_bytes: usize,
    pub response_bytes: usize,
    pub header_bytes: usize,
    pub shape: Shape,
    pub open_holds: u32,
    pub read_timeout: Duration,
    pub wait: Duration,
}

/// How long requests and details are kept. Details with no duration are kept for ever.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub requests: Duration,
    pub details: Option<Duration>,
}

impl Config {
    /// Reads and checks the configuration file.
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Self::parse(&Self::read(path)?, path, &Folders::new())
    }

    /// Reads the file's text, without checking it.
    pub fn read(path: &Path) -> Result<Arc<Source>, Problems> {
        let help = "run `tillkeeper init` to make one, or name it with `--config FILE`";
        match Source::read(path) {
            Ok(source) => Ok(source),
            Err(problem) if path.exists() => Err(problem.into()),
            Err(problem) => Err(problem.help(help).into()),
        }
    }

    /// The root certificates that are read when the files are loaded, and not again at each use.
    pub fn ca_files(&self) -> Vec<PathBuf> {
        let upstreams = self
            .upstreams
            .values()
            .flat_map(|upstream| &upstream.ca_file);
        upstreams
            .chain(self.issuers().flat_map(|issuer| &issuer.keys.ca_file))
            .cloned()
            .collect()
    }

    /// Those who sign customers' and agents' tokens. One may come several times.
    pub fn issuers(&self) -> impl Iterator<Item = &Issuer> {
        let of_agents = self.directory.jwt_agents().map(|(_, jwt)| &jwt.issuer);
        self.users.iter().chain(of_agents)
    }

    /// The folders of the packs on disk that it names.
    pub fn pack_folders(&self) -> Vec<PathBuf> {
        let packs = self.upstreams.values().flat_map(|upstream| &upstream.pack);
        packs
            .filter_map(|pack| pack.reference.path(&self.folder))
            .collect()
    }

    /// The same for a configuration that may not load, since one of those packs may be what is wrong with it.
    pub fn pack_folders_in(source: &Arc<Source>, path: &Path) -> Option<Vec<PathBuf>> {
        let file: ConfigFile = source.parse().ok()?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let packs = file.upstreams.values().flat_map(|upstream| &upstream.pack);
        Some(
            packs
                .filter_map(|pack| Reference::parse(pack).path(folder))
                .collect(),
        )
    }

    /// Checks a configuration and fills in its defaults. Relative paths start at the folder of `path`. A pack that is not
    /// among `packs` is read now.
    pub fn parse(source: &Arc<Source>, path: &Path, packs: &Folders) -> Result<Self, Problems> {
        let file: ConfigFile = source.parse()?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let mut problems = Problems::default();
        check_version(&file.version, &mut problems);
        let fixed = fixed(&file, &folder, &mut problems);
        let databases = databases(&file, &mut problems);
        let upstreams = upstreams(&file, &folder, packs, &mut problems);
        let public_url = problems.read_optional(&file.public_url, |url| urls::base_url(url, true));
        let directory = Directory::new(&file, &folder, &mut problems);
        let mcp = Mcp::new(&file.mcp, &mut problems);
        let bounds = bounds(&file.bounds, &mut problems);
        let users = users(file.users.as_ref(), &folder, &mut problems);
        let retention = retention(&file.retention, &mut problems);
        let login = match &file.login {
            Some(login) => Login::new(login, &file, &folder, &mut problems),
            None => None,
        };
        let notify = channels(&file, &directory, &mut problems);
        problems.finish(Self {
            fixed,
            public_url,
            policies: join(&folder, file.policies.as_deref().unwrap_or("../policies")),
            vars: file.vars.clone(),
            upstreams,
            directory,
            bounds,
            users,
            login,
            mcp,
            outside_secrets: file
                .secrets
                .iter()
                .map(|(name, source)| (name.to_string(), source.clone()))
                .collect(),
            notify: Arc::new(notify),
            databases,
            retention,
            folder,
        })
    }
}

fn fixed(file: &ConfigFile, folder: &Path, problems: &mut Problems) -> Fixed {
    let key_file = file.key_file.as_deref().unwrap_or("../data/master.key");
    Fixed {
        agents: address(&file.listen.agents, 8080, problems),
        control: address(&file.listen.control, 8081, problems),
        store: store(&file.store, folder, problems),
        key_file: join(folder, key_file),
        egress: egress(file.egress.as_ref(), problems),
        tls: file
            .tls
            .as_ref()
            .map(|tls| (join(folder, &tls.cert_file), join(folder, &tls.key_file))),
    }
}

fn egress(file: Option<&EgressFile>, problems: &mut Problems) -> Option<Egress> {
    let file = file?;
    let Some(proxy) = proxy_address(&file.proxy) else {
        let problem = file.proxy.problem("this is not a proxy's address");
        problems.add(problem.help("write `http://HOST:PORT`"));
        return None;
    };
    let except = file.except.iter().flat_map(List::texts).collect();
    Some(Egress { proxy, except })
}

fn proxy_address(text: &str) -> Option<http::Uri> {
    let url = urls::web_url(text, true).ok()?;
    if url.scheme() != "http" {
        return None;
    }
    url.as_str().parse().ok()
}

fn databases(file: &ConfigFile, problems: &mut Problems) -> BTreeMap<String, String> {
    let mut databases = BTreeMap::new();
    for (name, database) in &file.databases {
        check_name(name, problems);
        databases.insert(name.to_string(), database.url.clone());
    }
    databases
}

fn upstreams(
    file: &ConfigFile,
    folder: &Path,
    packs: &Folders,
    problems: &mut Problems,
) -> BTreeMap<String, Arc<UpstreamConfig>> {
    let mut upstreams = BTreeMap::new();
    for (name, entry) in &file.upstreams {
        if let Some(upstream) = UpstreamConfig::new(name, entry, folder, packs, problems) {
            upstreams.insert(name.to_string(), Arc::new(upstream));
        }
    }
    upstreams
}

fn users(file: Option<&UsersFile>, folder: &Path, problems: &mut Problems) -> Option<Issuer> {
    let file = file?;
    Some(Issuer {
        name: file.issuer.clone(),
        audience: file.audience.clone(),
        audience_claim: file.audience_claim.clone(),
        keys: KeySource::new(&file.jwks_url, file.ca_file.as_deref(), folder, problems)?,
    })
}

fn retention(file: &file::RetentionFile, problems: &mut Problems) -> Retention {
    Retention {
        requests: duration(&file.requests, problems).unwrap_or(Duration::from_secs(30 * 86_400)),
        details: duration(&file.details, problems),
    }
}

fn channels(file: &ConfigFile, directory: &Directory, problems: &mut Problems) -> Vec<Channel> {
    let mut names = BTreeSet::new();
    for name in file.notify.iter().flat_map(|entry| &entry.name) {
        if !names.insert(name) {
            let problem = name.problem(format!("another notification is called `{name}`"));
            problems.add(problem.help("rename one"));
        }
    }
    let mut channels = Vec::<Channel>::new();
    for entry in &file.notify {
        let Some(channel) = Channel::new(entry, directory, problems) else {
            continue;
        };
        // A button finds its `approve_up_to` by this id.
        if channel.slack_app().is_some() && channels.iter().any(|other| other.id == channel.id) {
            let problem = entry.problem("another entry has this app and channel");
            problems.add(problem.help("join their `roles` in one entry, or give each a `name`"));
        }
        channels.push(channel);
    }
    channels
}

/// Reads a duration that may be absent.
pub fn duration(text: &Option<At<String>>, problems: &mut Problems) -> Option<Duration> {
    problems.read_optional(text, parse_duration)
}

/// Why an address to listen on, or a bound, cannot be used.
#[derive(Debug, thiserror::Error)]
enum SettingError {
    #[error(
        "`{text}` is not an address; write a host and a port, as in `127.0.0.1:{default_port}`"
    )]
    NotAnAddress { text: String, default_port: u16 },
    #[error(
        "`{text}` is not a valid bound; write a whole number from 1 to {max}, plain or in KiB or MiB"
    )]
    NotABound { text: String, max: usize },
    #[error("`{0}` cannot be the bound on memory; write a size from `512MiB` to `1024GiB`")]
    MemoryOutOfRange(String),
}

fn address(text: &Option<At<String>>, default_port: u16, problems: &mut Problems) -> SocketAddr {
    let parse = |text: &str| {
        let first = text
            .to_socket_addrs()
            .ok()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        first.ok_or_else(|| SettingError::NotAnAddress {
            text: text.into(),
            default_port,
        })
    };
    problems
        .read_optional(text, parse)
        .unwrap_or(([127, 0, 0, 1], default_port).into())
}

impl StoreAddress {
    /// Reads a database URL. A SQLite path is relative to `folder`.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        // The message leaves the URL out, because it may have a password.
        const BAD: &str =
            "this is not a database URL; write `sqlite://PATH` or `postgres://USER@HOST/DATABASE`";
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            Some(("sqlite", path)) => {
                if path.contains(":memory:") || path.contains('?') || path.len() <= 2 {
                    return Err(BAD.into());
                }
                let path = path.strip_prefix("//").unwrap_or(path);
                Ok(Self::Sqlite(join(folder, path)))
            }
            _ => Err(BAD.into()),
        }
    }
}

/// The store's address: from `DATABASE_URL`, or else the file, or else the default.
fn store(url: &Option<At<String>>, folder: &Path, problems: &mut Problems) -> StoreAddress {
    let from_file = problems.read_optional(url, |url| StoreAddress::parse(url, folder));
    if let Ok(url) = env::var("DATABASE_URL")
        && !url.is_empty()
    {
        match StoreAddress::parse(&url, folder) {
            Ok(address) => return address,
            Err(error) => problems.add(Problem::new(format!("DATABASE_URL: {error}"))),
        }
    }
    from_file.unwrap_or_else(|| StoreAddress::Sqlite(join(folder, "../data/tillkeeper.db")))
}

fn bounds(file: &file::BoundsFile, problems: &mut Problems) -> Bounds {
    let read_timeout = duration(&file.read_timeout, problems);
    let wait = duration(&file.wait, problems);
    Bounds {
        memory_bytes: memory(&file.memory, problems).unwrap_or(LEAST_MEMORY_BYTES),
        request_bytes: size(&file.request_bytes, 64 << 20, problems).unwrap_or(1 << 20),
        response_bytes: size(&file.response_bytes, 256 << 20, problems).unwrap_or(16 << 20),
        header_bytes: size(&file.header_bytes, 256 << 10, problems).unwrap_or(64 << 10),
        shape: Shape {
            depth: size(&file.depth, 100, problems).unwrap_or(64),
            list_items: size(&file.list_items, 100_000, problems).unwrap_or(1000),
            whole_characters: true,
        },
        open_holds: size(&file.open_holds, 10_000_000, problems).unwrap_or(1000) as u32,
        read_timeout: read_timeout.unwrap_or(Duration::from_secs(10)),
        wait: wait.unwrap_or(Duration::from_secs(60)),
    }
}

/// Reads a bound that may be absent, and must be from 1 to `max`.
fn size(text: &Option<Size>, max: usize, problems: &mut Problems) -> Option<usize> {
    let Size(text) = text.as_ref()?;
    problems.read(text, |text| match parse_size(text) {
        Some(size) if (1..=max).contains(&size) => Ok(size),
        _ => Err(SettingError::NotABound {
            text: text.into(),
            max,
        }),
    })
}

fn memory(text: &Option<Size>, problems: &mut Problems) -> Option<usize> {
    let Size(text) = text.as_ref()?;
    problems.read(text, |text| match parse_size(text) {
        Some(size) if (LEAST_MEMORY_BYTES..=MAX_MEMORY_BYTES).contains(&size) => Ok(size),
        _ => Err(SettingError::MemoryOutOfRange(text.into())),
    })
}

fn parse_size(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let scale = match text[digits.len()..].trim() {
        "" => 1,
        "KiB" => 1 << 10,
        "MiB" => 1 << 20,
        "GiB" => 1 << 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(scale)
}
