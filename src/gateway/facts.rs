//! Reads the facts that a derivation asks for, from upstreams and databases.

pub mod sql;

use futures_util::future::join_all;

use crate::{
    domain::call::Inputs,
    gateway::{live_config::LiveConfig, upstream::Exchange},
    policy::{Derivation, FactRead, FactReader, Locator, Lookup, ReadPermit, Stop, Tool},
};

/// Reads one tool's facts from their sources. Those that do not need one another are read side by side.
pub(super) struct LiveFacts<'a> {
    pub live: &'a LiveConfig,
    pub tool: &'a Tool,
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

#[tracing::instrument(target = "traces", name = "fact", skip_all, fields(name = read.fact.name))]
async fn look_up(live: &LiveConfig, tool: &Tool, inputs: &Inputs, read: &FactRead) -> Lookup {
    let lookup = match &read.locator {
        Locator::Http { upstream, target } => over_http(live, tool, inputs, upstream, target).await,
        Locator::Sql {
            database,
            query,
            params,
        } => match live.databases.get(database) {
            Some(Ok(database)) => database.look_up(query, params).await,
            Some(Err(why)) => Err(why.clone()),
            None => Err("its database is gone".into()),
        },
    };
    // Checked here as well as in the derivation, which has no log to say why in.
    let checked = lookup.and_then(|lookup| match &lookup {
        Lookup::Found(document) => read.fact.kept(document).map(|_| lookup),
        _ => Ok(lookup),
    });
    checked.unwrap_or_else(|why| {
        let why = live.redactor(tool).text(&why);
        tracing::warn!(
            fact = read.fact.name,
            tool = tool.name,
            "cannot read a fact: {why}"
        );
        Lookup::Failed(why)
    })
}

async fn over_http(
    live: &LiveConfig,
    tool: &Tool,
    inputs: &Inputs,
    upstream: &str,
    target: &str,
) -> Result<Lookup, String> {
    let mut headers = vec![("accept".to_owned(), "application/json".to_owned())];
    if upstream == tool.upstream.name {
        headers.extend(
            tool.account_headers()
                .filter_map(|name| Some((name.to_owned(), inputs.headers.get(name)?.clone()))),
        );
    }
    let permit = ReadPermit::get(target.into(), headers);
    match live
        .upstreams
        .get(upstream)
        .ok_or("its upstream is gone")?
        .read(&permit)
        .await
    {
        Exchange::Answered(reply) => match reply.status {
            404 | 410 => Ok(Lookup::NotFound),
            200..300 if reply.is_large() => tokio::task::spawn_blocking(move || reply.document())
                .await
                .map_err(|error| error.to_string())?
                .map(Lookup::Found),
            200..300 => reply.document().map(Lookup::Found),
            status => Err(format!("`{upstream}` answered {status}")),
        },
        Exchange::NotSent(why) | Exchange::Unknown(why) => Err(why),
    }
}
