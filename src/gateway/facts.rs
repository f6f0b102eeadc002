//! Reads the facts that a derivation asks for, from upstreams and databases.

use futures_util::future::join_all;

use super::fact_database::{MAX_KEPT_BYTES, QueryError};
use crate::{
    domain::{
        call::{Inputs, Refusal},
        wire::Value,
    },
    gateway::{
        live_config::{DatabaseError, LiveConfig},
        upstream::{Busy, DocumentError, Exchange, Party},
    },
    policy::{Derivation, FactRead, FactReader, Locator, Lookup, ReadPermit, Stop, Tool},
};

/// Reads one tool's facts from their sources. Those that do not need one another are read side by side.
pub(super) struct LiveFacts<'a> {
    pub live: &'a LiveConfig,
    pub tool: &'a Tool,
    pub party: Party<'a>,
    /// Set if a fact was not read because its upstream may not be asked just now.
    pub refusal: Option<Refusal>,
}

/// Why a fact could not be read. The text may quote its source, so it is redacted before it is shown.
#[derive(Debug, thiserror::Error)]
enum FactError {
    #[error("its database is gone")]
    NoDatabase,
    #[error(transparent)]
    Database(DatabaseError),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("its upstream is gone")]
    NoUpstream,
    /// Carries the text of an [`Exchange`] that had no reply.
    #[error("{0}")]
    NoReply(String),
    #[error("`{upstream}` answered {status}")]
    Status { upstream: String, status: u16 },
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error("`{upstream}` {busy}")]
    Busy { upstream: String, busy: Busy },
    /// The document does not have the fields that the fact declares. Carries policy's text.
    #[error("{0}")]
    WrongShape(String),
}

impl FactReader for LiveFacts<'_> {
    async fn read(
        &mut self,
        reads: &[FactRead],
        derivation: &mut Derivation<'_>,
    ) -> Result<(), Stop> {
        let lookups = reads
            .iter()
            .map(|read| Box::pin(self.look_up(&derivation.inputs, read)));
        let lookups = join_all(lookups).await;
        for (read, lookup) in reads.iter().zip(lookups) {
            let lookup = lookup.unwrap_or_else(|error| self.note_failure(read, &error));
            derivation.supply(read, lookup)?;
        }
        Ok(())
    }
}

impl LiveFacts<'_> {
    #[tracing::instrument(target = "traces", name = "fact", skip_all, fields(name = read.fact.name))]
    async fn look_up(&self, inputs: &Inputs, read: &FactRead) -> Result<Lookup, FactError> {
        let paths = self.tool.paths_in(&read.fact);
        let lookup = match &read.locator {
            Locator::Http { upstream, target } => {
                self.over_http(inputs, upstream, target, &paths).await?
            }
            Locator::Sql {
                database,
                query,
                params,
            } => over_sql(self.live, database, query, params, &paths).await?,
        };
        check_shape(read, lookup)
    }

    fn note_failure(&mut self, read: &FactRead, error: &FactError) -> Lookup {
        if let FactError::Busy { upstream, busy } = error {
            self.refusal = Some(busy.refusal(upstream));
        }
        let why = self.live.redactor(self.tool).text(&error.to_string());
        tracing::warn!(
            fact = read.fact.name,
            tool = self.tool.name,
            "cannot read a fact: {why}"
        );
        Lookup::Failed
    }

    async fn over_http(
        &self,
        inputs: &Inputs,
        upstream: &str,
        target: &str,
        paths: &[&str],
    ) -> Result<Lookup, FactError> {
        let mut headers = vec![("accept".to_owned(), "application/json".to_owned())];
        if upstream == self.tool.upstream.name {
            let given = |name: &str| Some((name.to_owned(), inputs.headers.get(name)?.clone()));
            headers.extend(self.tool.account_headers().filter_map(given));
        }
        let permit = ReadPermit::get(target.into(), headers);
        let source = self
            .live
            .upstreams
            .get(upstream)
            .ok_or(FactError::NoUpstream)?;
        let mut exchange = source.read(&permit, self.party, None).await;
        // The gate now waits out a short pause, and refuses at once if it is a long one.
        if matches!(&exchange, Ok(Exchange::Answered(reply)) if reply.asks_to_wait().is_some()) {
            exchange = Box::pin(source.read(&permit, self.party, None)).await;
        }
        let reply = match exchange {
            Ok(Exchange::Answered(reply)) => reply,
            Ok(Exchange::NotSent(why) | Exchange::Unknown(why)) => {
                return Err(FactError::NoReply(why));
            }
            Err(busy) => {
                return Err(FactError::Busy {
                    upstream: upstream.into(),
                    busy,
                });
            }
        };
        match reply.status {
            404 | 410 => Ok(Lookup::NotFound),
            200..300 => {
                let paths: Vec<String> = paths.iter().map(ToString::to_string).collect();
                let effort = reply.effort();
                let cut_down = move || {
                    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
                    reply.parts(&paths, MAX_KEPT_BYTES).map(Value::compact)
                };
                Ok(Lookup::Found(
                    source.compartment.cpu.run(effort, cut_down).await?,
                ))
            }
            status => Err(FactError::Status {
                upstream: upstream.into(),
                status,
            }),
        }
    }
}

/// The derivation checks this too, but has no log to say why in.
fn check_shape(read: &FactRead, lookup: Lookup) -> Result<Lookup, FactError> {
    if let Lookup::Found(document) = &lookup
        && let Err(error) = read.fact.kept(document)
    {
        return Err(FactError::WrongShape(error.to_string()));
    }
    Ok(lookup)
}

async fn over_sql(
    live: &LiveConfig,
    database: &str,
    query: &str,
    params: &[Value],
    paths: &[&str],
) -> Result<Lookup, FactError> {
    match live.databases.get(database) {
        Some(Ok(database)) => Ok(database.look_up(query, params, paths).await?),
        Some(Err(error)) => Err(FactError::Database(error.clone())),
        None => Err(FactError::NoDatabase),
    }
}
