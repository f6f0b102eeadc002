//! What is configured, as people may see it.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value as Json, json};

use crate::{
    domain::time::format_duration,
    gateway::{live_config::Setup, upstream::Upstream},
    policy::{
        admit::Reconciled,
        config::{Auth, KeyPlace},
    },
};

const HIDDEN: &str = "***";

pub fn policy(setup: &Setup) -> Json {
    let policy = &setup.policy;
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
            "rules": tool.rules.iter().map(|rule| &rule.ground.name).collect::<Vec<_>>(),
            "limits": tool.limits.iter().map(|limit| &limit.ground.name).collect::<Vec<_>>(),
            "authority": tool.authority().iter().map(|row| json!({ "role": row.role, "up_to": row.up_to })).collect::<Vec<_>>(),
        })
    });
    let rules = policy.rules.iter().map(|rule| {
        json!({
            "name": rule.ground.name,
            "effect": rule.ground.effect,
            "when": rule.when.as_ref().map(|when| when.source.to_string()),
            (rule.threshold_key()): rule.threshold,
            "approvers": rule.ground.requirement.as_ref().map(|needed| json!({ "roles": needed.roles, "quorum": needed.quorum, "passkey": needed.passkey })),
            "otherwise": rule.otherwise,
            "shadow": rule.shadow,
            "labels": rule.ground.labels,
            "reason": rule.ground.reason,
        })
    });
    let limits = policy.limits.iter().map(|limit| {
        json!({
            "name": limit.ground.name,
            "effect": limit.ground.effect,
            "when": limit.when.as_ref().map(|when| when.source.to_string()),
            "per": sources(&limit.per),
            "window": format_duration(limit.window),
            "total": limit.total,
            "count": limit.count,
        })
    });
    json!({
        "hash": policy.hash,
        "loaded_at": setup.loaded_at,
        "error": setup.error,
        "tools": tools.collect::<Vec<_>>(),
        "rules": rules.collect::<Vec<_>>(),
        "limits": limits.collect::<Vec<_>>(),
    })
}

pub fn upstreams(setup: &Setup, reconciled: &BTreeMap<String, Reconciled>) -> Vec<Json> {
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
    setup.upstreams.values().map(describe).collect()
}
