//! Holds an observed request that no tool fully describes against its agent's `accounts`.

use std::{collections::BTreeSet, sync::Arc};

use super::BODY_HASH;
use crate::{
    domain::{
        call::{Cause, Inputs, Request},
        time::Time,
        wire::{Value, path},
    },
    policy::{Expr, Route, Tool},
};

/// Every way in which one upstream's pack and tools name an account.
pub struct AccountPlaces {
    /// Expressions over headers, the query and the body.
    in_request: Vec<Arc<Expr>>,
    /// Expressions over a path, each with its route up to the last parameter that it reads.
    in_path: Vec<(Route, Arc<Expr>)>,
    /// How the provider's accounts start, or nothing.
    prefix: String,
}

impl AccountPlaces {
    pub fn new(of_pack: Option<Arc<Expr>>, prefix: String, tools: &[&Tool]) -> Self {
        let mut places = Self {
            in_request: Vec::from_iter(of_pack),
            in_path: Vec::new(),
            prefix,
        };
        for tool in tools {
            let Some(expr) = &tool.account else { continue };
            for route in &tool.routes {
                let is_known = |other: &Arc<Expr>| other.source.value == expr.source.value;
                match route.up_to_last_of(&arguments_of(expr)) {
                    Some(start) => places.in_path.push((start, expr.clone())),
                    None if places.in_request.iter().any(is_known) => {}
                    None => places.in_request.push(expr.clone()),
                }
            }
        }
        places
    }

    /// Denies a call that names an account which is not `allowed`, or that may name one in a way that cannot be read.
    pub fn check(
        &self,
        tool: &Tool,
        request: &Request,
        inputs: &mut Inputs,
        allowed: &[String],
        now: Time,
    ) -> Result<(), Arc<Cause>> {
        let mut named = Vec::new();
        for expr in &self.in_request {
            named.extend(account_in_request(expr, tool, inputs, now)?);
        }
        if inputs.is_on_unknown_route() {
            named.extend(self.accounts_in_path(tool, request, inputs, now)?);
            inputs.account = named.first().cloned();
        }
        if let Some(other) = named.into_iter().find(|name| !allowed.contains(name)) {
            inputs.account = Some(other);
        }
        inputs.check_account(allowed)
    }

    /// If a tool has `/accounts/{id}/payouts`, then `/accounts/a-1/transfers` names `a-1` too.
    fn accounts_in_path(
        &self,
        tool: &Tool,
        request: &Request,
        inputs: &Inputs,
        now: Time,
    ) -> Result<Vec<String>, Arc<Cause>> {
        let segments = path::segments(request.path_and_query().0).map_err(|_| unclear())?;
        let mut named = segments.clone();
        named.retain(|segment| !self.prefix.is_empty() && segment.starts_with(&self.prefix));
        for (start, expr) in &self.in_path {
            if let Some(args) = start.bind_start(&segments) {
                let trial = Inputs {
                    args: Value::Map(args),
                    ..inputs.clone()
                };
                named.extend(expr.id(&tool.scope(&trial, now)).map_err(|_| unclear())?);
            }
        }
        Ok(named)
    }
}

fn account_in_request(
    expr: &Expr,
    tool: &Tool,
    inputs: &Inputs,
    now: Time,
) -> Result<Option<String>, Arc<Cause>> {
    let mut args = inputs.args.opened().as_map().cloned().unwrap_or_default();
    let mut is_given = false;
    for name in arguments_of(expr) {
        // A body that was not read, JSON that was sent as a form, and a twin in case may each hold the account.
        let may_hide_it = |key: &String| {
            key == BODY_HASH
                || key.starts_with(['{', '['])
                || (key != name && key.eq_ignore_ascii_case(name))
        };
        if args.keys().any(may_hide_it) {
            return Err(unclear());
        }
        is_given |= !args.entry(name.into()).or_default().is_null();
    }
    let trial = Inputs {
        args: Value::Map(args),
        ..inputs.clone()
    };
    match expr.id(&tool.scope(&trial, now)) {
        Ok(account) => Ok(account),
        Err(_) if is_given => Err(unclear()),
        // It reads inside an argument that this request does not have.
        Err(_) => Ok(None),
    }
}

/// The names at the top of `args` that an expression reads.
fn arguments_of(expr: &Expr) -> BTreeSet<&str> {
    let below = expr
        .paths
        .iter()
        .filter_map(|path| path.strip_prefix("args."));
    below.filter_map(|path| path.split('.').next()).collect()
}

fn unclear() -> Arc<Cause> {
    let reason = "The gateway cannot tell which account this request is for.";
    Cause::denial("account", reason, None)
}
