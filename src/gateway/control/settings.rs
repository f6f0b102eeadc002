//! What is configured, as people may see it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use crate::{
    domain::time::format_duration,
    gateway::{live_config::LiveConfig, upstream::Upstream},
    policy::{
        admit::Reconciled,
        config::{Auth, KeyPlace},
    },
};

const HIDDEN: &str = "***";

pub fn policy(live: &LiveConfig) -> Json {
    let policy = &live.policy;
    let sources = |exprs: &[Arc<crate::policy::Expr>]| {
        exprs
            .iter()
            .map(|expr| expr.source.to_string())
            .collect::<Vec<_>>()
    };
    let tools = policy.tools.values().map(|tool| {
        json!({
            "name": tool.name,
            "action": tool.action,
            "upstream": tool.upstream.name,
            "routes": tool.routes.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "read": tool.read,
            "rules": tool.rules.iter().map(|rule| &rule.cause.name).collect::<Vec<_>>(),
            "limits": tool.limits.iter().map(|limit| &limit.cause.name).collect::<Vec<_>>(),
            "authority": tool.authority().iter().map(|row| json!({ "role": row.role, "up_to": row.up_to })).collect::<Vec<_>>(),
        })
    });
    let rules = policy.rules.iter().map(|rule| {
        json!({
            "name": rule.cause.name,
            "effect": rule.cause.effect,
            "when": rule.when.as_ref().map(|when| when.source.to_string()),
            (rule.threshold_key()): rule.threshold,
            "approvers": rule.cause.requirement.as_ref().map(|needed| json!({ "roles": needed.roles, "quorum": needed.quorum, "passkey": needed.passkey })),
            "otherwise": rule.otherwise,
            "shadow": rule.shadow,
            "labels": rule.cause.labels,
            "reason": rule.cause.reason,
        })
    });
    let limits = policy.limits.iter().map(|limit| {
        json!({
            "name": limit.cause.name,
            "effect": limit.cause.effect,
            "when": limit.when.as_ref().map(|when| when.source.to_string()),
            "per": sources(&limit.per),
            "window": format_duration(limit.window),
            "total": limit.total,
            "count": limit.count,
        })
    });
    json!({
        "hash": policy.hash,
        "loaded_at": live.loaded_at,
        "error": live.error,
        "tools": tools.collect::<Vec<_>>(),
        "rules": rules.collect::<Vec<_>>(),
        "limits": limits.collect::<Vec<_>>(),
    })
}

pub fn upstreams(live: &LiveConfig, reconciled: &BTreeMap<String, Reconciled>) -> Vec<Json> {
    let describe = |upstream: &Arc<Upstream>| {
        let config = &upstream.config;
        let auth = match &config.auth {
            Auth::None => json!(null),
            Auth::Bearer(_) => json!({ "bearer": HIDDEN }),
            Auth::Basic(_) => json!({ "basic": HIDDEN }),
            Auth::Headers(headers) => {
                json!({ "headers": headers.iter().map(|(name, _)| (name, HIDDEN)).collect::<BTreeMap<_, _>>() })
            }
            Auth::Env(named) => {
                json!({ "env": named.iter().map(|(name, _)| (name, HIDDEN)).collect::<BTreeMap<_, _>>() })
            }
            Auth::Oauth2 { token_url, .. } => json!({ "oauth2": HIDDEN, "token_url": token_url }),
        };
        let idempotency = config.idempotency.as_ref().map(|idempotency| {
            let (key, name) = match &idempotency.place {
                KeyPlace::Header(name) => ("header", name),
                KeyPlace::Field(name) => ("field", name),
            };
            json!({ key: name, "kept": format_duration(idempotency.kept), "methods": idempotency.methods })
        });
        json!({
            "name": config.name,
            "url": config.url, "protocol": config.protocol,
            "mount": format!("/{}", config.mount.join("/")),
            "pack": config.pack.as_ref().map(|pack| &pack.name),
            "auth": auth,
            "idempotency": idempotency,
            "timeout": format_duration(config.timeout),
            "problem": upstream.problem(), "webhook_secret": config.webhook_secret.as_ref().map(|_| HIDDEN), "reconciled": reconciled.get(&config.name),
        })
    };
    live.upstreams.values().map(describe).collect()
}
