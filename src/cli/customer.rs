//! `customer export` and `customer erase`.

use std::io::{self, BufWriter};

use clap::{Args, Subcommand};
use serde_json::json;

use super::{
    Context, Done, live_config,
    output::{self, count},
};
use crate::{
    domain::wire::quote,
    gateway::customer::{self, CALLS_NAMED, Traces, Wanted},
    store::{Opening, Store},
};

#[derive(Subcommand)]
pub enum Command {
    /// Print one customer's calls, reads and refused requests as JSON
    Export(Who),
    /// Erase those details for good. Amounts, proofs, keys, repeats and limits stay
    #[command(
        after_help = "Example:\n  tillkeeper customer erase cus_123 --also zoe@example.com --yes"
    )]
    Erase {
        #[command(flatten)]
        who: Who,
        /// Do it. Without this, it only says what it would erase
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Who {
    /// As policy's `customer` gives it
    id: String,
    /// Anything else that they are known by, such as an email address or a name. It may be given many times
    #[arg(long, value_name = "TEXT")]
    also: Vec<String>,
}

pub async fn run(context: &Context, command: Command) -> Done {
    match command {
        Command::Export(who) => export(context, &who).await,
        Command::Erase { who, yes } => erase(context, &who, yes).await,
    }
}

async fn export(context: &Context, who: &Who) -> Done {
    let wanted = Wanted::new(&who.id, &who.also)?;
    let id = wanted.id.clone();
    let config = context.load()?;
    let (store, policy) = context.store_and_policy(&config).await?;
    let live = live_config(&store, config, policy).await?;
    let traces = Traces::find(&store, wanted).await?;
    check_id(&store, &id, &traces).await?;
    customer::export(&store, &live, &id, &traces, BufWriter::new(io::stdout())).await?;
    if is_empty(&traces) {
        output::remark(&nothing_found(&id));
    }
    Ok(())
}

async fn erase(context: &Context, who: &Who, is_confirmed: bool) -> Done {
    let wanted = Wanted::new(&who.id, &who.also)?;
    let id = wanted.id.clone();
    let store = context.store(Opening::Existing).await?;
    store.require_books()?;
    let traces = Traces::find(&store, wanted).await?;
    check_id(&store, &id, &traces).await?;
    traces.check_none_open()?;
    let data = json!({
        "erased": is_confirmed && !is_empty(&traces),
        "calls": traces.own.union(&traces.unattributed).collect::<Vec<_>>(),
        "mentioned_in": traces.mentioning,
        "reads_and_refusals": traces.requests.len(),
        "records": traces.records().len(),
    });
    if is_empty(&traces) {
        return context.show(&data, nothing_found(&id));
    }
    if !is_confirmed {
        context.show(
            &data,
            format!("This would erase the details of:\n{}", describe(&traces)),
        )?;
        return Err("nothing was erased; it cannot be undone, so add `--yes` to do it".into());
    }
    traces.erase(&store, &id).await?;
    let text = format!(
        "Erased the details of:\n{}\nBackups, earlier exports and messages that were sent still have them.",
        describe(&traces)
    );
    context.show(&data, text)
}

/// An order's id, or a customer's in the wrong letter case, would give an answer that only looks whole.
async fn check_id(store: &Store, id: &str, traces: &Traces) -> Done {
    if !traces.own.is_empty() || !store.is_upgraded() {
        return Ok(());
    }
    let found = customer::customers_found_by(store, id).await?;
    let names: Vec<_> = found.iter().map(|customer| quote(customer)).collect();
    if let Some(same) = found
        .iter()
        .find(|customer| customer.eq_ignore_ascii_case(id))
    {
        return Err(format!(
            "no call has the customer {}; did you mean {}?",
            quote(id),
            quote(same)
        )
        .into());
    }
    if !names.is_empty() {
        output::remark(&format!(
            "No call has the customer {}. A search for it finds calls of {}.",
            quote(id),
            names.join(", ")
        ));
    }
    Ok(())
}

fn is_empty(traces: &Traces) -> bool {
    traces.calls().next().is_none() && traces.records().is_empty()
}

fn nothing_found(id: &str) -> String {
    format!(
        "The store has no details of {}. Check the id, as `tillkeeper calls show` has it. They may also have been erased already.",
        quote(id)
    )
}

fn describe(traces: &Traces) -> String {
    let parts = [
        (traces.own.len(), "call", "for this customer"),
        (
            traces.unattributed.len(),
            "call",
            "with no customer, naming them, their orders or their tickets",
        ),
        (
            traces.mentioning.len(),
            "call",
            "of other customers, mentioning them",
        ),
        (
            traces.requests.len(),
            "record",
            "of their reads and refused requests",
        ),
        (
            traces.other_records.len(),
            "other record",
            "mentioning them",
        ),
    ];
    let lines = parts.iter().filter(|(number, ..)| *number > 0);
    let mut lines: Vec<_> = lines
        .map(|(number, noun, rest)| format!("  {} {rest}", count(*number, noun)))
        .collect();
    if !traces.mentioning.is_empty() {
        let first = traces.mentioning.iter().take(CALLS_NAMED);
        lines.push("Other customers' calls lose all their details too. They include:".into());
        lines.extend(first.map(|id| format!("  {id}")));
    }
    lines.join("\n")
}
