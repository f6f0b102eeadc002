//! Reads the facts that a derivation asks for, from upstreams and databases.

use futures_util::{StreamExt, stream};

use super::fact_database::{MAX_KEPT_BYTES, QueryError};
use crate::{
    domain::{
        call::{Code, Inputs, Refusal},
        wire::Value,
    },
    gateway::{
        live_config::{DatabaseError, LiveConfig},
        upstream::{OwnRead, OwnReadError, Party},
    },
    policy::{Derivation, FactRead, FactReader, Fetch, Locator, Lookup, Stop, Tool},
};

/// For one call.
const READS_AT_ONCE: usize = 16;

/// Reads one tool's facts from their sources. Those that do not need one another are read side by side.
pub(super) struct LiveFacts<'a> {
    pub live: &'a LiveConfig,
    pub tool: &'a Tool,
    pub party: Party<'a>,
    /// Set if a fact was not read because its upstream may not be asked just now, or refuses the key.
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
    #[error("`{upstream}`: {error}")]
    Read {
        upstream: String,
        error: OwnReadError,
    },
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
        let lookups: Vec<_> = reads
            .iter()
            .map(|read| Box::pin(self.look_up(&derivation.inputs, read)))
            .collect();
        let lookups: Vec<_> = stream::iter(lookups)
            .buffered(READS_AT_ONCE)
            .collect()
            .await;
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
            Locator::Http { upstream, fetch } => {
                self.over_http(inputs, read, upstream, fetch, &paths)
                    .await?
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
        let why = self.live.redactor(self.tool).text(&error.to_string());
        match error {
            FactError::Read {
                upstream,
                error: OwnReadError::Busy(busy),
            } => self.refusal = Some(busy.refusal(upstream)),
            FactError::Read {
                error: OwnReadError::Forbidden { .. },
                ..
            } => {
                let message = format!(
                    "The gateway may not read the fact `{}` from {}. Nothing was sent. Do not retry: an admin must mend the key.",
                    read.fact.name,
                    why.trim_end_matches('.')
                );
                self.refusal = Some(Refusal {
                    needs_admin: true,
                    ..Code::Unavailable.because(message)
                });
            }
            _ => {}
        }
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
        read: &FactRead,
        upstream: &str,
        fetch: &Fetch,
        paths: &[&str],
    ) -> Result<Lookup, FactError> {
        let source = self
            .live
            .upstreams
            .get(upstream)
            .ok_or(FactError::NoUpstream)?;
        let mut headers = Vec::new();
        if upstream == self.tool.upstream.name {
            headers = self.tool.account_headers(inputs);
        }
        // The user's own facts were written for the account's version of the API, and not for the pack's.
        if read.fact.is_of_pack {
            headers.extend(
                source
                    .config
                    .pack
                    .iter()
                    .flat_map(|pack| pack.own_headers()),
            );
        }
        let own_read = OwnRead {
            fetch: fetch.clone(),
            headers,
            party: self.party,
            paths: read.fact.paths_in_answer(paths),
            max_bytes: max_bytes(read),
        };
        match source.read_own(own_read).await {
            Ok(answer) => Ok(read.fact.find_in(answer)),
            // On a GraphQL route a 404 is about the route.
            Err(OwnReadError::NotFound(_)) if fetch.graphql.is_none() => Ok(Lookup::NotFound),
            Err(error) => Err(FactError::Read {
                upstream: upstream.into(),
                error,
            }),
        }
    }
}

/// The entries of a fact with `each` share the room of one fact.
fn max_bytes(read: &FactRead) -> usize {
    MAX_KEPT_BYTES / read.entry.map_or(1, |place| place.count)
}

/// The derivation checks this too, but has no log to say why in.
fn check_shape(read: &FactRead, lookup: Lookup) -> Result<Lookup, FactError> {
    if let Lookup::Found(document) = &lookup
        && read.entry.is_some()
        && document.held_bytes() > max_bytes(read)
    {
        return Err(FactError::WrongShape(
            "its entries are too large together".into(),
        ));
    }
    if let Lookup::Found(document) = &lookup
        && let Err(error) = read.fact.check_shape(document)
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
