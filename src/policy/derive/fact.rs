//! A fact: where it is read for a call, and which of its fields are kept.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::{Stop, failed_expression};
use crate::{
    domain::{
        call::{Cause, Found, Reading, sha256},
        wire::{Map, Value, graphql::Query, path},
    },
    policy::{Expr, Scope, expr::evaluate_all, fetch::Fetch},
};

/// Something that the gateway looks up before it judges a call, so that rules need not trust the agent for it.
#[derive(Clone)]
pub struct Fact {
    pub name: String,
    pub keep: Vec<String>,
    /// A pack's facts are read with its `own_headers`.
    pub is_of_pack: bool,
    pub(in crate::policy) when: Option<Arc<Expr>>,
    /// Gives the items for each of which the source is read.
    pub(in crate::policy) each: Option<Arc<Expr>>,
    pub(in crate::policy) source: FactSource,
    pub(in crate::policy) volatile: Vec<String>,
    pub(in crate::policy) optional: bool,
    pub(in crate::policy) survives_error: bool,
    pub(in crate::policy) reason: Option<String>,
}

/// Where a fact is read, as policy writes it: with expressions for the parts that depend on the call.
#[derive(Clone)]
pub(in crate::policy) enum FactSource {
    /// Literal text, each piece followed by an expression or the end.
    Http {
        upstream: String,
        pieces: Vec<(String, Option<Arc<Expr>>)>,
        graphql: Option<GraphqlSource>,
    },
    Sql {
        database: String,
        query: String,
        params: Vec<Arc<Expr>>,
    },
}

/// The query that an HTTP fact posts.
#[derive(Clone)]
pub(in crate::policy) struct GraphqlSource {
    pub query: Query,
    pub variables: BTreeMap<String, Arc<Expr>>,
    /// The paths in `keep` start with `data`.
    pub keeps_from_top: bool,
}

/// Where a fact is read for one call, with every expression worked out.
pub enum Locator {
    Http {
        upstream: String,
        fetch: Fetch,
    },
    Sql {
        database: String,
        query: String,
        params: Vec<Value>,
    },
}

/// What came of looking a fact up.
pub enum Lookup {
    Found(Value),
    NotFound,
    /// Whoever looked it up says why.
    Failed,
}

impl FactSource {
    pub fn expressions(&self) -> Vec<&Arc<Expr>> {
        match self {
            Self::Http {
                pieces, graphql, ..
            } => {
                let of_path = pieces.iter().flat_map(|(_, expr)| expr);
                let variables = graphql.iter().flat_map(|source| source.variables.values());
                of_path.chain(variables).collect()
            }
            Self::Sql { params, .. } => params.iter().collect(),
        }
    }
}

impl Fact {
    /// False if the fact's GraphQL query shows that its answer cannot have this dotted path.
    pub(in crate::policy) fn may_have(&self, path: &str) -> bool {
        let Some(source) = self.graphql() else {
            return true;
        };
        let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
        let words: Vec<_> = source.query.text().split(is_separator).collect();
        let mut steps = path.split('.');
        (!source.keeps_from_top || steps.next() == Some("data"))
            && steps.all(|step| words.contains(&step))
    }

    pub(super) fn locate(&self, scope: &Scope<'_>) -> Result<Locator, Stop> {
        let fail = |error| Stop::Denied(failed_expression(&format!("facts.{}", self.name), error));
        match &self.source {
            FactSource::Sql {
                database,
                query,
                params,
            } => Ok(Locator::Sql {
                database: database.clone(),
                query: query.clone(),
                params: evaluate_all(params, scope).map_err(fail)?,
            }),
            FactSource::Http {
                upstream,
                pieces,
                graphql,
            } => {
                let mut target = String::new();
                for (text, expr) in pieces {
                    target.push_str(text);
                    let Some(expr) = expr else { continue };
                    let id = expr.required_id(scope).map_err(fail)?;
                    let segment =
                        path::encode(&id).map_err(|error| Stop::Invalid(error.to_string()))?;
                    target.push_str(&segment);
                }
                let mut fetch = Fetch {
                    target,
                    graphql: None,
                };
                if let Some(source) = graphql {
                    let mut variables = Map::new();
                    for (name, expr) in &source.variables {
                        variables.insert(name.clone(), expr.evaluate(scope).map_err(fail)?);
                    }
                    fetch.graphql = Some((source.query.clone(), variables));
                }
                Ok(Locator::Http {
                    upstream: upstream.clone(),
                    fetch,
                })
            }
        }
    }

    fn graphql(&self) -> Option<&GraphqlSource> {
        match &self.source {
            FactSource::Http { graphql, .. } => graphql.as_ref(),
            FactSource::Sql { .. } => None,
        }
    }

    /// Where in an upstream's answer these paths of the fact are.
    pub fn paths_in_answer(&self, paths: &[&str]) -> Vec<String> {
        let is_below_data = self.graphql().is_some_and(|source| !source.keeps_from_top);
        let start = if is_below_data { "data." } else { "" };
        paths.iter().map(|path| format!("{start}{path}")).collect()
    }

    /// The fact in an answer that has no errors. GraphQL says "not found" with a null.
    pub fn find_in(&self, answer: Value) -> Lookup {
        let Some(source) = self.graphql() else {
            return Lookup::Found(answer.compact());
        };
        let data = answer
            .part(["data"])
            .map(|data| data.unpacked())
            .unwrap_or_default();
        if data
            .as_map()
            .is_some_and(|roots| !roots.is_empty() && roots.values().all(Value::is_null))
        {
            return Lookup::NotFound;
        }
        match data {
            Value::Map(ref roots) if source.keeps_from_top && !roots.is_empty() => {
                Lookup::Found(answer.compact())
            }
            _ => Lookup::Found(data.compact()),
        }
    }

    pub(super) fn reading(&self, source: String, found: Found) -> Reading {
        Reading {
            source,
            found,
            volatile: self.volatile.clone(),
            items: Vec::new(),
        }
    }

    /// The denial of a call for which this fact does not exist.
    pub(super) fn not_found(&self) -> Arc<Cause> {
        let reason = match &self.reason {
            Some(reason) => reason.clone(),
            None => format!("The {} was not found.", self.name.replace('_', " ")),
        };
        Cause::denial(&format!("facts.{}", self.name), reason, None)
    }

    /// The fields of `document` that policy keeps, with null for each that is absent.
    pub fn kept(&self, document: &Value) -> Result<Value, String> {
        self.check_shape(document)?;
        Ok(fields_of(document, self.keep.iter().map(String::as_str)))
    }

    pub fn check_shape(&self, document: &Value) -> Result<(), String> {
        let has_start_of = |path: &String| {
            let first = path.split('.').next();
            first.is_some_and(|first| document.get(first).is_some())
        };
        // `{}` or an error with status 200 would otherwise read as all nulls, which no `==` objects to.
        if !self.keep.iter().any(has_start_of) {
            return Err("the answer has none of the kept fields".into());
        }
        Ok(())
    }
}

/// The fields of `document` at these dotted paths, with null for each that is absent.
pub(super) fn fields_of<'p>(document: &Value, paths: impl Iterator<Item = &'p str>) -> Value {
    let mut kept = Map::new();
    for path in paths {
        let steps: Vec<_> = path.split('.').collect();
        let value = document.part(steps.iter().copied());
        put(
            &mut kept,
            &steps,
            value.map_or(Value::Null, |value| value.unpacked()),
        );
    }
    Value::Map(kept)
}

/// Sets the value at `path`, making the maps on the way to it.
fn put(map: &mut Map, path: &[&str], value: Value) {
    match path {
        [] => {}
        [last] => {
            map.insert((*last).into(), value);
        }
        [first, rest @ ..] => {
            let entry = map.entry((*first).into()).or_insert(Value::Map(Map::new()));
            if let Value::Map(inner) = entry {
                put(inner, rest, value);
            }
        }
    }
}

impl fmt::Display for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http { upstream, fetch } => match &fetch.graphql {
                None => write!(f, "{upstream}: GET {}", fetch.target),
                // Each call stores this, so a short hash stands for the query.
                Some((query, variables)) => {
                    let hash = hex::encode(&sha256([query.text()])[..4]);
                    let variables = Value::Map(variables.clone());
                    write!(
                        f,
                        "{upstream}: POST {}, query {hash} with {variables}",
                        fetch.target
                    )
                }
            },
            Self::Sql {
                database,
                query,
                params,
            } => {
                let params = Value::List(params.clone());
                write!(f, "{database}: {query} with {params}")
            }
        }
    }
}
