//! `doctor`: every check that can be made without changing anything, each failure with its fix.

mod checks;
mod trouble;

use std::{
    cmp::Ordering,
    io,
    net::{SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use futures_util::future::join_all;
use serde_json::json;

use self::checks::Checks;
use super::{
    Context, Done,
    output::{count, remark, table},
};
use crate::{
    domain::{audit::Line, time::Time},
    gateway::{
        jobs::notify, live_config::LiveConfig, rights::Standing, sign_in::oidc, upstream::Upstream,
    },
    http::server::certificate,
    policy::{
        Policy,
        config::{Config, Issuer},
    },
    store::{FORMAT, Health, Opening, RecordFilter, Store, vault::MasterKey},
    system::{faults, net},
};

/// Leases have a margin of a few seconds.
const CLOCK_SLACK_MS: i64 = 2000;

/// Runs the checks and prints them. It fails if any of them did.
pub async fn run(context: &Context) -> Done {
    let mut checks = Checks::default();
    let ran_all = examine(context, &mut checks).await.is_some();
    let failed = checks.0.iter().filter(|check| !check.ok).count();
    let rows = checks.0.iter().map(|check| {
        [
            if check.ok { "ok" } else { "FAIL" }.into(),
            check.name.clone(),
            check.message.replace('\n', " | "),
        ]
    });
    let report =
        json!({ "ok": failed == 0, "checks": checks.0, "warnings": faults::WARNING.as_slice() });
    context.show(&report, table(rows))?;
    if let Some(warning) = faults::WARNING {
        remark(&format!("warning: {warning}"));
    }
    if failed == 0 {
        return Ok(());
    }
    let mut summary = format!("{} failed", count(failed, "check"));
    if !ran_all {
        summary += ", and the rest could not run";
    }
    Err(summary.into())
}

/// Runs the checks in order. Returns `None` at a failure that the rest cannot run after.
async fn examine(context: &Context, checks: &mut Checks) -> Option<()> {
    let loaded = Config::load(&context.config)
        .and_then(|config| config.check_dates(Time::now()).map(|()| config));
    let config = checks.add("configuration", loaded, |_| {
        context.config.display().to_string()
    })?;
    for observation in config.observations(Time::now()) {
        checks.pass("observing", observation);
    }
    let fixed = config.fixed.clone();
    net::use_egress(fixed.egress.as_ref());
    let policy = checks.add("policy", Policy::load(&config), |policy| {
        format!(
            "{} and {}",
            count(policy.tools.len(), "tool"),
            count(policy.rules.len(), "rule")
        )
    });
    check_address(checks, "listen.agents", fixed.agents);
    check_address(checks, "listen.control", fixed.control);
    if let Some(files) = &fixed.tls {
        checks.add("certificate", certificate::read(files), |(_, end)| {
            format!("it lasts until {end}")
        });
    }

    let store = Store::open(&config, Opening::Existing).await;
    check_master_key(checks, &fixed.key_file);
    let store = checks.add("store", store, |_| "it opens with this key".into())?;
    trouble::check(checks, &store).await;
    check_store(checks, &store).await?;

    let policy = match policy {
        Some(_) => check_names(checks, &config, &store).await,
        None => None,
    };

    let stored = checks.add("vault", store.secrets().await, |stored| {
        format!("it holds {}", count(stored.count(), "secret"))
    })?;
    let tagger = &store.vault().tagger;
    let live = match LiveConfig::new(
        config,
        Arc::new(policy?),
        &stored,
        tagger,
        None,
        Time::now(),
    ) {
        Ok(live) => live,
        Err(error) => {
            checks.fail("upstreams", error.to_string());
            return None;
        }
    };
    for name in live.config.secrets() {
        checks.add(&format!("secret {name}"), live.check_secret(name), |()| {
            "it is set".into()
        });
    }
    check_upstreams(checks, &live).await;
    check_databases(checks, &live).await;
    for channel in live.config.notify.iter() {
        checks.add(&channel.name(), notify::check(&live, channel).await, |()| {
            "its secret fits; nothing was sent".into()
        });
    }
    for (agent, settings) in live.config.directory.callback_agents() {
        let checked = notify::callbacks::check(&live, settings);
        checks.add(&notify::callbacks::name(agent), checked, |()| {
            "its secret fits; nothing was sent".into()
        });
    }
    check_sign_in(checks, &live).await;
    Some(())
}

/// Holds the files against what the store remembers of earlier ones, and gives the policy as a server would have it.
async fn check_names(checks: &mut Checks, config: &Config, store: &Store) -> Option<Policy> {
    const NAME: &str = "renames";
    let loaded = match store.memory().await {
        Ok(memory) => Policy::load_with(config, &memory).map_err(|problems| problems.to_string()),
        Err(error) => Err(error.to_string()),
    };
    let policy = loaded.map_err(|error| checks.fail(NAME, error)).ok()?;
    let succession = &policy.succession;
    match succession.refusal() {
        Some(doubt) => checks.fail(NAME, doubt),
        None if succession.notes.is_empty() => {
            checks.pass(NAME, "there are none since the last load")
        }
        None => checks.pass(NAME, succession.notes.join("; ")),
    }
    Some(policy)
}

fn check_address(checks: &mut Checks, key: &str, address: SocketAddr) {
    match TcpListener::bind(address) {
        Ok(_) => checks.pass(key, format!("{address} is free")),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            checks.pass(
                key,
                format!("{address} is in use, as it is when the gateway runs"),
            );
        }
        Err(error) => checks.fail(
            key,
            format!("cannot listen on {address}: {error}; change `{key}`"),
        ),
    }
}

fn check_master_key(checks: &mut Checks, file: &Path) {
    const NAME: &str = "master key";
    let is_open_to_all = !MasterKey::is_from_environment()
        && file
            .metadata()
            .is_ok_and(|about| about.permissions().mode() & 0o007 != 0);
    match MasterKey::load(file) {
        Err(error) => checks.fail(NAME, error.to_string()),
        Ok(_) if is_open_to_all => {
            checks.fail(
                NAME,
                format!("any user can read it; run `chmod 600 {}`", file.display()),
            );
        }
        Ok(key) => checks.pass(NAME, format!("its fingerprint is {}", key.fingerprint())),
    }
}

/// Returns `None` if the store cannot be written.
async fn check_store(checks: &mut Checks, store: &Store) -> Option<()> {
    checks.add("format", store.format().await, |format| {
        match format.cmp(&FORMAT) {
            Ordering::Equal => format!("it is {format}, this release's own"),
            Ordering::Less => {
                format!("it is {format}; `serve` or `migrate` will bring it to {FORMAT}")
            }
            Ordering::Greater => {
                format!("it is {format}, from a later release, which lets this one go on")
            }
        }
    });
    let health = checks.add("writing", store.health().await, |_| "a commit works".into())?;
    if health.unsafe_settings.is_empty() {
        checks.pass("durability", "commits reach the disk");
    } else {
        let settings = health.unsafe_settings.join(", ");
        checks.fail(
            "durability",
            format!("a crash could lose a commit, and so pay twice; turn on {settings}"),
        );
    }
    checks.add("freezes", store.global().await, |global| {
        match global.freezes.len() {
            0 => "there are none".into(),
            _ => "writes are frozen; see `tillkeeper freeze --list`".into(),
        }
    });
    check_clock(checks, store, &health).await;
    Some(())
}

async fn check_clock(checks: &mut Checks, store: &Store, health: &Health) {
    let ahead_ms = health.clock_ahead_ms;
    if ahead_ms.abs() > CLOCK_SLACK_MS {
        let seconds = ahead_ms.abs() / 1000;
        checks.fail(
            "clock",
            format!("it differs from the database's by {seconds} s; run NTP on both"),
        );
    } else if let Some(time) = last_record_time(store).await
        && time.0 > Time::now().0 + CLOCK_SLACK_MS
    {
        checks.fail(
            "clock",
            format!("it is behind the log's last record, of {time}; run NTP"),
        );
    } else {
        checks.pass("clock", "it agrees with the store");
    }
}

/// `None` if the log is empty, or its last record cannot be read.
async fn last_record_time(store: &Store) -> Option<Time> {
    let filter = RecordFilter {
        newest_first: true,
        limit: 1,
        ..RecordFilter::default()
    };
    let records = store.records(&filter).await.ok()?;
    let line: Line = serde_json::from_str(records.first()?.line.as_ref()?).ok()?;
    Some(line.time)
}

async fn check_upstreams(checks: &mut Checks, live: &LiveConfig) {
    let reached = join_all(live.upstreams.values().map(|upstream| upstream.reach())).await;
    for ((name, upstream), reached) in live.upstreams.iter().zip(reached) {
        let name = format!("upstream {name}");
        match reached {
            Ok(()) => {
                checks.pass(&name, "it can be reached; no call was sent");
                check_rights(checks, live, upstream).await;
            }
            // An error about a secret has its own advice.
            Err(error) if upstream.problem().is_some() => checks.fail(&name, error.to_string()),
            Err(error) => checks.fail(
                &name,
                format!("{error}; check its address, `ca_file` and `egress`"),
            ),
        }
    }
}

async fn check_rights(checks: &mut Checks, live: &LiveConfig, upstream: &Upstream) {
    let name = format!("rights of {}", upstream.config.name);
    for (right, standing) in live.rights_at(upstream).await {
        match standing {
            Standing::Granted => checks.pass(&name, format!("the key has `{right}`")),
            Standing::Lacking(why) => checks.fail(&name, format!("the key needs `{right}`: {why}")),
            Standing::Unknown(why) => checks.pass(
                &name,
                format!("cannot tell whether the key has `{right}`: {why}"),
            ),
        }
    }
}

async fn check_databases(checks: &mut Checks, live: &LiveConfig) {
    for (name, database) in &live.databases {
        let name = format!("database {name}");
        match database {
            Ok(database) => match database.reach().await {
                Ok(()) => checks.pass(&name, "it answers"),
                Err(error) => checks.fail(&name, format!("{error}; check its URL")),
            },
            Err(error) => checks.fail(&name, error.to_string()),
        }
    }
}

async fn check_sign_in(checks: &mut Checks, live: &LiveConfig) {
    if let Some(login) = &live.config.login {
        match oidc::reach(login).await {
            Ok(()) => checks.pass("login", "the provider answers"),
            Err(error) => checks.fail("login", format!("{error}; check `login.issuer`")),
        }
    }
    if let Some(users) = &live.config.users {
        check_issuer(checks, live, "users", "users", users).await;
    }
    for (agent, jwt) in live.config.directory.jwt_agents() {
        let name = format!("jwt of {}", agent.name);
        let key = format!("agents.{}.jwt", agent.name);
        check_issuer(checks, live, &name, &key, &jwt.issuer).await;
    }
}

/// `key` is where the configuration has this issuer.
async fn check_issuer(
    checks: &mut Checks,
    live: &LiveConfig,
    name: &str,
    key: &str,
    issuer: &Issuer,
) {
    let fetched = match live.verifier(issuer) {
        Some(verifier) => verifier.fetch().await.map_err(|error| error.to_string()),
        None => Err("its keys were not looked for".into()),
    };
    match fetched {
        Ok(keys) if keys.is_empty() => checks.fail(
            name,
            format!("it publishes no key that checks signatures; check `{key}.jwks_url`"),
        ),
        Ok(keys) => checks.pass(
            name,
            format!("the issuer publishes {}", count(keys.len(), "key")),
        ),
        Err(error) => checks.fail(name, format!("{error}; check `{key}.jwks_url`")),
    }
}
