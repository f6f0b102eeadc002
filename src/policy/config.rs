//! The configuration file, checked and with its defaults filled in.

mod directory;
pub mod file;
mod login;
mod notify;
pub mod pack;
mod secrets;
mod upstream;

use std::{
    collections::BTreeMap,
    env,
    net::{SocketAddr, ToSocketAddrs},
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use directory::{Agent, Directory, Person, Target, new_token, token_digest};
pub use login::Login;
pub use notify::{Channel, Destination};
pub use pack::Pack;
pub use secrets::{SECRET_BYTES, secret_text};
pub use upstream::{Auth, KeyPlace, UpstreamConfig};

use self::file::{ConfigFile, Size};
use crate::{
    domain::{time::parse_duration, wire::Shape},
    policy::yaml::{At, Problems, Source, check_name, check_version},
};

#[derive(Clone)]
pub struct Config {
    pub fixed: Fixed,
    pub public_url: Option<String>,
    pub policies: PathBuf,
    pub upstreams: BTreeMap<String, Arc<UpstreamConfig>>,
    pub directory: Directory,
    pub bounds: Bounds,
    pub users: Option<Users>,
    pub login: Option<Login>,
    pub outside_secrets: BTreeMap<String, file::SecretSource>,
    pub notify: Arc<Vec<Channel>>,
    /// The secret that holds each database's URL.
    pub databases: BTreeMap<String, String>,
    pub retention: Retention,
    pub folder: PathBuf,
}

/// What a running server cannot change.
#[derive(Clone, PartialEq)]
pub struct Fixed {
    pub agents: SocketAddr,
    pub control: SocketAddr,
    pub store: StoreAddress,
    pub key_file: PathBuf,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub egress: Option<crate::system::net::Egress>,
}

#[derive(Clone, PartialEq)]
pub enum StoreAddress {
    Sqlite(PathBuf),
    Postgres(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub request_bytes: usize,
    pub response_bytes: usize,
    pub header_bytes: usize,
    pub shape: Shape,
    pub open_holds: u32,
    pub read_timeout: Duration,
    pub wait: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Users {
    pub issuer: String,
    pub audience: String,
    pub jwks_url: String,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub requests: Duration,
    pub details: Option<Duration>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Self::parse(&Self::read(path)?, path)
    }

    pub fn read(path: &Path) -> Result<Arc<Source>, Problems> {
        let help = "run `tillkeeper init` to make one, or name it with `--config FILE`";
        Ok(Source::read(path).map_err(|problem| {
            if path.exists() {
                problem
            } else {
                problem.help(help)
            }
        })?)
    }

    /// The root certificates that are read when the files are loaded, and not again at each use.
    pub fn ca_files(&self) -> Vec<PathBuf> {
        let upstreams = self
            .upstreams
            .values()
            .flat_map(|upstream| &upstream.ca_file);
        upstreams
            .chain(self.users.iter().flat_map(|users| &users.ca_file))
            .cloned()
            .collect()
    }

    pub fn parse(source: &Arc<Source>, path: &Path) -> Result<Self, Problems> {
        let file: ConfigFile = source.parse()?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let relative = |path: &Option<String>, default: &str| {
            join(&folder, path.as_deref().unwrap_or(default))
        };
        let mut problems = Problems::default();
        let p = &mut problems;
        check_version(&file.version, p);
        let fixed = Fixed {
            agents: address(&file.listen.agents, 8080, p),
            control: address(&file.listen.control, 8081, p),
            store: store(&file.store, &folder, p),
            key_file: relative(&file.key_file, "../data/master.key"),
            egress: file.egress.as_ref().and_then(|egress| {
                let plain =
                    |url: url::Url| url.as_str().parse().ok().filter(|_| url.scheme() == "http");
                let read = |text: &str| {
                    upstream::web_url(text, true)
                        .ok()
                        .and_then(plain)
                        .ok_or("this is not a proxy's address; write `http://HOST:PORT`".into())
                };
                Some(crate::system::net::Egress {
                    proxy: p.read(&egress.proxy, read)?,
                    except: egress
                        .except
                        .iter()
                        .flat_map(crate::policy::yaml::List::texts)
                        .collect(),
                })
            }),
            tls: file
                .tls
                .as_ref()
                .map(|tls| (join(&folder, &tls.cert_file), join(&folder, &tls.key_file))),
        };
        file.databases.keys().for_each(|name| check_name(name, p));
        let upstreams = file
            .upstreams
            .iter()
            .filter_map(|(name, entry)| UpstreamConfig::new(name, entry, &folder, p));
        let mut config = Self {
            fixed,
            login: None,
            outside_secrets: file
                .secrets
                .iter()
                .map(|(name, source)| (name.to_string(), source.clone()))
                .collect(),
            notify: Arc::default(),
            upstreams: upstreams
                .map(|upstream| (upstream.name.clone(), Arc::new(upstream)))
                .collect(),
            public_url: file
                .public_url
                .as_ref()
                .and_then(|url| p.read(url, |url| upstream::base_url(url, true))),
            policies: relative(&file.policies, "../policies"),
            directory: Directory::new(&file, p),
            bounds: bounds(&file.bounds, p),
            users: file.users.as_ref().map(|users| Users {
                issuer: users.issuer.clone(),
                audience: users.audience.clone(),
                jwks_url: p
                    .read(&users.jwks_url, |url| upstream::web_url(url, false))
                    .map(String::from)
                    .unwrap_or_default(),
                ca_file: users.ca_file.as_ref().map(|path| join(&folder, path)),
            }),
            databases: file
                .databases
                .iter()
                .map(|(name, database)| (name.value.clone(), database.url.clone()))
                .collect(),
            retention: Retention {
                requests: duration(&file.retention.requests, p)
                    .unwrap_or(Duration::from_secs(30 * 86_400)),
                details: duration(&file.retention.details, p),
            },
            folder,
        };
        config.login = file
            .login
            .as_ref()
            .and_then(|login| Login::new(login, &file, &config.folder, &mut problems));
        let mut names = std::collections::BTreeSet::new();
        for name in file
            .notify
            .iter()
            .flat_map(|entry| &entry.name)
            .filter(|name| !names.insert(*name))
        {
            problems.add(
                name.problem(format!("another notification is called `{name}`"))
                    .help("rename one"),
            );
        }
        config.notify = Arc::new(
            file.notify
                .iter()
                .filter_map(|entry| Channel::new(entry, &config.directory, &mut problems))
                .collect(),
        );
        problems.finish(config)
    }
}

pub fn duration(text: &Option<At<String>>, problems: &mut Problems) -> Option<Duration> {
    text.as_ref()
        .and_then(|text| problems.read(text, parse_duration))
}

/// Joins, and drops a `folder/..` where no link makes it matter, so that messages name files as people would.
pub fn join(folder: &Path, path: &str) -> PathBuf {
    let mut joined = PathBuf::new();
    for component in folder
        .join(path)
        .components()
        .filter(|component| *component != Component::CurDir)
    {
        if component == Component::ParentDir && joined.file_name().is_some() && !joined.is_symlink()
        {
            joined.pop();
        } else {
            joined.push(component);
        }
    }
    if joined.as_os_str().is_empty() {
        ".".into()
    } else {
        joined
    }
}

fn address(text: &Option<At<String>>, default_port: u16, problems: &mut Problems) -> SocketAddr {
    let parse = |text: &str| {
        let first = text
            .to_socket_addrs()
            .ok()
            .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        first.ok_or_else(|| {
            format!("`{text}` is not an address; write a host and a port, as in `127.0.0.1:{default_port}`")
        })
    };
    text.as_ref()
        .and_then(|text| problems.read(text, parse))
        .unwrap_or(([127, 0, 0, 1], default_port).into())
}

impl StoreAddress {
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        match url.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(url.into())),
            Some(("sqlite", path)) if !path.contains(":memory:") && !path.contains('?') && path.len() > 2 => {
                Ok(Self::Sqlite(join(folder, path.strip_prefix("//").unwrap_or(path))))
            }
            // The URL is left out because it may hold a password.
            _ => {
                Err("this is not a database URL; write `sqlite://PATH` or `postgres://USER@HOST/DATABASE`"
                    .into())
            }
        }
    }
}

fn store(url: &Option<At<String>>, folder: &Path, problems: &mut Problems) -> StoreAddress {
    let from_file = url
        .as_ref()
        .and_then(|url| problems.read(url, |url| StoreAddress::parse(url, folder)));
    let from_environment = env::var("DATABASE_URL")
        .ok()
        .filter(|url| !url.is_empty())
        .and_then(|url| {
            let parsed = StoreAddress::parse(&url, folder);
            problems.keep(parsed.map_err(|error| {
                crate::policy::yaml::Problem::new(format!("DATABASE_URL: {error}"))
            }))
        });
    from_environment
        .or(from_file)
        .unwrap_or_else(|| StoreAddress::Sqlite(join(folder, "../data/tillkeeper.db")))
}

fn bounds(file: &file::BoundsFile, problems: &mut Problems) -> Bounds {
    let (read_timeout, wait) = (
        duration(&file.read_timeout, problems),
        duration(&file.wait, problems),
    );
    let mut size = |text: &Option<Size>, default: usize, max: usize| {
        let parse = |text: &str| {
            let digits = text.trim_end_matches(|c: char| !c.is_ascii_digit());
            let scale = match text[digits.len()..].trim() {
                "" => Some(1),
                "KiB" => Some(1 << 10),
                "MiB" => Some(1 << 20),
                _ => None,
            };
            let size = digits
                .parse::<usize>()
                .ok()
                .zip(scale)
                .and_then(|(count, scale)| count.checked_mul(scale));
            size.filter(|size| (1..=max).contains(size))
                .ok_or_else(|| format!("`{text}` is not a valid bound; write a whole number from 1 to {max}, plain or in KiB or MiB"))
        };
        text.as_ref()
            .and_then(|text| problems.read(&text.0, parse))
            .unwrap_or(default)
    };
    Bounds {
        request_bytes: size(&file.request_bytes, 1 << 20, 64 << 20),
        response_bytes: size(&file.response_bytes, 16 << 20, 256 << 20),
        header_bytes: size(&file.header_bytes, 64 << 10, 256 << 10),
        shape: Shape {
            depth: size(&file.depth, 64, 100),
            list_items: size(&file.list_items, 1000, 100_000),
            whole_characters: true,
        },
        open_holds: size(&file.open_holds, 1000, 10_000_000) as u32,
        read_timeout: read_timeout.unwrap_or(Duration::from_secs(10)),
        wait: wait.unwrap_or(Duration::from_secs(60)),
    }
}
