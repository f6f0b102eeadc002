//! Reads the facts that a derivation asks for, from upstreams and databases.

use futures_util::future::join_all;
use tokio::task::{JoinError, spawn_blocking};

use super::fact_database::QueryError;
use crate::{
    domain::{call::Inputs, wire::Value},
    gateway::{
        live_config::{DatabaseError, LiveConfig},
        upstream::{DocumentError, Exchange},
    },
    policy::{Derivation, FactRead, FactReader, Locator, Lookup, ReadPermit, Stop, Tool},
};

/// Reads one tool's facts from their sources. Those that do not need one another are read side by side.
pub(super) struct LiveFacts<'a> {
    pub live: &'a LiveConfig,
    pub tool: &'a Tool,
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
    #[error(transparent)]
    Task(#[from] JoinError),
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
            .map(|read| Box::pin(look_up(self.live, self.tool, &derivation.inputs, read)));
        let lookups = join_all(lookups).await;
        for (read, lookup) in reads.iter().zip(lookups) {
            derivation.supply(read, lookup)?;
        }
        Ok(())
    }
}

/// Reads one fact. A failure is logged here, and becomes `Lookup::Failed`.
#[tracing::instrument(target = "traces", name = "fact", skip_all, fields(name = read.fact.name))]
async fn look_up(live: &LiveConfig, tool: &Tool, inputs: &Inputs, read: &FactRead) -> Lookup {
    let lookup = match &read.locator {
        Locator::Http { upstream, target } => over_http(live, tool, inputs, upstream, target).await,
        Locator::Sql {
            database,
            query,
            params,
        } => over_sql(live, database, query, params).await,
    };
    match lookup.and_then(|lookup| check_shape(read, lookup)) {
        Ok(lookup) => lookup,
        Err(error) => {
            let why = live.redactor(tool).text(&error.to_string());
            tracing::warn!(
                fact = read.fact.name,
                tool = tool.name,
                "cannot read a fact: {why}"
            );
            Lookup::Failed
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
) -> Result<Lookup, FactError> {
    match live.databases.get(database) {
        Some(Ok(database)) => Ok(database.look_up(query, params).await?),
        Some(Err(error)) => Err(FactError::Database(error.clone())),
        None => Err(FactError::NoDatabase),
    }
}

async fn over_http(
    live: &LiveConfig,
    tool: &Tool,
    inputs: &Inputs,
    upstream: &str,
    target: &str,
) -> Result<Lookup, FactError> {
    let mut headers = vec![("accept".to_owned(), "application/json".to_owned())];
    if upstream == tool.upstream.name {
        headers.extend(
            tool.account_headers()
                .filter_map(|name| Some((name.to_owned(), inputs.headers.get(name)?.clone()))),
        );
    }
    let permit = ReadPermit::get(target.into(), headers);
    let source = live.upstreams.get(upstream).ok_or(FactError::NoUpstream)?;
    let reply = match source.read(&permit).await {
        Exchange::Answered(reply) => reply,
        Exchange::NotSent(why) | Exchange::Unknown(why) => return Err(FactError::NoReply(why)),
    };
    match reply.status {
        404 | 410 => Ok(Lookup::NotFound),
        200..300 if reply.is_large() => {
            let document = spawn_blocking(move || reply.document()).await??;
            Ok(Lookup::Found(document))
        }
        200..300 => Ok(Lookup::Found(reply.document()?)),
        status => Err(FactError::Status {
            upstream: upstream.into(),
            status,
        }),
    }
}
