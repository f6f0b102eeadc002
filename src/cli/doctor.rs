//! `doctor`: every check that can be made without sending a call, each failure with its fix.

use std::{cmp::Ordering, net::TcpListener, os::unix::fs::PermissionsExt, sync::Arc};

use serde::Serialize;
use serde_json::json;

use super::{
    Context, Done,
    output::{count, remark, table},
};
use crate::{
    domain::time::Time,
    gateway::live_config::LiveConfig,
    http::server::certificate,
    policy::{Policy, config::Config},
    store::{FORMAT, Health, Opening, RecordFilter, Store, vault::MasterKey},
    system::{faults, net},
};

/// Leases have a margin of a few seconds.
const CLOCK_SLACK_MS: i64 = 2000;

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    message: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add<T>(
        &mut self,
        name: &str,
        result: Result<T, impl ToString>,
        told: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        let message = result.as_ref().map_or_else(ToString::to_string, told);
        self.0.push(Check {
            name: name.into(),
            ok: result.is_ok(),
            message,
        });
        result.ok()
    }
}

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
    match failed {
        0 => Ok(()),
        _ => Err(format!(
            "{} failed{}",
            count(failed, "check"),
            if ran_all {
                ""
            } else {
                ", and the rest could not run"
            }
        )
        .into()),
    }
}

async fn examine(context: &Context, checks: &mut Checks) -> Option<()> {
    let config = checks.add("configuration", Config::load(&context.config), |_| {
        context.config.display().to_string()
    })?;
    let fixed = config.fixed.clone();
    net::use_egress(fixed.egress.as_ref());
    let policy = checks.add("policy", Policy::load(&config), |policy| {
        format!(
            "{} and {}",
            count(policy.tools.len(), "tool"),
            count(policy.rules.len(), "rule")
        )
    });
    for (key, address) in [
        ("listen.agents", fixed.agents),
        ("listen.control", fixed.control),
    ] {
        let told = match TcpListener::bind(address).map_err(|error| (error.kind(), error)) {
            Ok(_) => Ok(format!("{address} is free")),
            Err((std::io::ErrorKind::AddrInUse, _)) => Ok(format!(
                "{address} is in use, as it is when the gateway runs"
            )),
            Err((_, error)) => Err(format!(
                "cannot listen on {address}: {error}; change `{key}`"
            )),
        };
        checks.add(key, told, String::clone);
    }
    if let Some(files) = &fixed.tls {
        checks.add("certificate", certificate::read(files), |(_, end)| {
            format!("it lasts until {end}")
        });
    }

    let is_open_to_all = !MasterKey::is_from_environment()
        && fixed
            .key_file
            .metadata()
            .is_ok_and(|about| about.permissions().mode() & 0o007 != 0);
    let private = if is_open_to_all {
        Err(format!(
            "any user can read it; run `chmod 600 {}`",
            fixed.key_file.display()
        ))
    } else {
        Ok(())
    };
    let store = Store::open(&config, Opening::Existing).await;
    checks.add(
        "master key",
        MasterKey::load(&fixed.key_file)
            .map_err(|error| error.to_string())
            .and_then(|key| private.map(|()| key)),
        |key| format!("its fingerprint is {}", key.fingerprint()),
    );
    let store = checks.add("store", store, |_| "it opens with this key".into())?;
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
    let Health {
        unsafe_settings,
        clock_ahead_ms: ahead,
    } = checks.add("writing", store.health().await, |_| "a commit works".into())?;
    let lossy = format!(
        "a crash could lose a commit, and so pay twice; turn on {}",
        unsafe_settings.join(", ")
    );
    checks.add(
        "durability",
        unsafe_settings.is_empty().then_some(()).ok_or(lossy),
        |()| "commits reach the disk".into(),
    );

    checks.add("freezes", store.global().await, |global| {
        match global.freezes.len() {
            0 => "there are none".into(),
            _ => "writes are frozen; see `tillkeeper freeze --list`".into(),
        }
    });

    let newest = store
        .records(&RecordFilter {
            newest_first: true,
            limit: 1,
            ..RecordFilter::default()
        })
        .await
        .unwrap_or_default();
    let written = newest
        .iter()
        .find_map(|record| {
            serde_json::from_str::<crate::domain::audit::Line>(record.line.as_ref()?).ok()
        })
        .map(|line| line.time);
    let skew = match written.filter(|time| time.0 > Time::now().0 + CLOCK_SLACK_MS) {
        _ if ahead.abs() > CLOCK_SLACK_MS => Err(format!(
            "it differs from the database's by {} s; run NTP on both",
            ahead.abs() / 1000
        )),
        Some(time) => Err(format!(
            "it is behind the log's last record, of {time}; run NTP"
        )),
        None => Ok(()),
    };
    checks.add("clock", skew, |()| "it agrees with the store".into());

    let stored = checks.add("vault", store.secrets().await, |stored| {
        format!("it holds {}", count(stored.count(), "secret"))
    })?;
    let live = LiveConfig::new(
        config,
        Arc::new(policy?),
        &stored,
        &store.vault().tagger,
        None,
        Time::now(),
    );
    let live = live
        .map_err(|why| checks.add("upstreams", Err::<(), _>(why), |()| String::new()))
        .ok()?;
    for name in live.config.secrets() {
        checks.add(&format!("secret {name}"), live.check_secret(name), |()| {
            "it is set".into()
        });
    }
    let reached =
        futures_util::future::join_all(live.upstreams.values().map(|upstream| upstream.reach()))
            .await;
    for ((name, upstream), reached) in live.upstreams.iter().zip(reached) {
        let advice = |why| {
            if upstream.problem().is_some() {
                why
            } else {
                format!("{why}; check its address, `ca_file` and `egress`")
            }
        };
        checks.add(&format!("upstream {name}"), reached.map_err(advice), |()| {
            "it can be reached; no call was sent".into()
        });
    }
    for (name, database) in &live.databases {
        let reached = async {
            database
                .clone()?
                .reach()
                .await
                .map_err(|why| format!("{why}; check its URL"))
        };
        checks.add(&format!("database {name}"), reached.await, |()| {
            "it answers".into()
        });
    }
    for channel in live.config.notify.iter() {
        checks.add(
            &channel.name(),
            crate::gateway::jobs::notify::check(&live, channel),
            |()| "its secret fits; nothing was sent".into(),
        );
    }
    if let Some(login) = &live.config.login {
        let reached = crate::http::console::reach_login(login)
            .await
            .map_err(|why| format!("{why}; check `login.issuer`"));
        checks.add("login", reached, |()| "the provider answers".into());
    }
    if let Some(users) = &live.users {
        let keys = users
            .fetch()
            .await
            .map_err(|why| format!("{why}; check `users.jwks_url`"));
        checks.add("users", keys, |keys| {
            format!("the login publishes {}", count(keys.len(), "key"))
        });
    }
    Some(())
}
