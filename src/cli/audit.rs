//! The audit log's commands.

mod follow;
mod signatures;
mod story;

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::{Context, Done, export, output::count, report::Period};
use crate::{
    domain::{
        audit::{
            export::CHECKPOINT,
            merkle::Hash,
            note::{Checkpoint, VerifierKey},
            verify::{self, Report},
        },
        calendar::Zone,
        time::Time,
    },
    gateway::maintenance::{self, Exported},
    policy::Policy,
    store::{CallFilter, Opening, Store},
};

#[derive(Subcommand)]
pub enum Command {
    /// Print the keys that verify the log, the current one first
    Keys,
    /// Print a signed checkpoint of the log as it stands, for a later `verify --since`
    Checkpoint,
    /// Write the whole log, with its proofs, to a new folder
    Export {
        #[arg(value_name = "DIR")]
        path: PathBuf,
        /// Write one CSV file of calls instead, for spreadsheets. It carries no proof
        #[arg(long)]
        csv: bool,
        #[command(flatten)]
        which: WhichCalls,
    },
    /// Check an export or a receipt. It needs no configuration, store or network
    #[command(
        after_help = "Example:\n  tillkeeper audit keys > keys.txt\n  tillkeeper audit verify export/ --key keys.txt"
    )]
    Verify {
        path: PathBuf,
        /// A line that `audit keys` printed, or a file of them
        #[arg(long, required = true)]
        key: Vec<String>,
        /// An earlier checkpoint, or export: also prove that nothing it covered has changed
        #[arg(long, value_name = "CHECKPOINT")]
        since: Option<PathBuf>,
        /// Also check that each held call in an export had the signatures that it needed, from people who had the roles
        #[arg(long)]
        signatures: bool,
    },
    /// Print records as JSON lines as they are written, for a log shipper
    Follow(follow::Options),
    /// Drop from the store the records that an export holds, and keep their hashes
    Prune {
        /// The export, which is verified first
        #[arg(value_name = "DIR")]
        export: PathBuf,
        /// Keep records from this time on
        #[arg(long, value_name = "TIME")]
        before: Option<Time>,
    },
}

/// With none of these, a CSV file has every write.
#[derive(clap::Args)]
pub struct WhichCalls {
    #[command(flatten)]
    period: Period,
    /// With --csv: only this action, such as `refund`
    #[arg(long, requires = "csv")]
    action: Option<String>,
    /// With --csv: calls that arrived from this date or time on, in UTC
    #[arg(long, requires = "csv", value_name = "TIME")]
    since: Option<Time>,
    /// With --csv: calls that arrived before this date or time, in UTC
    #[arg(long, requires = "csv", value_name = "TIME")]
    until: Option<Time>,
}

pub async fn run(context: &Context, command: Command) -> Done {
    match command {
        Command::Keys => show_keys(context).await,
        Command::Checkpoint => show_checkpoint(context).await,
        Command::Export { path, csv, which } => {
            if csv {
                return export_calls(context, &path, which).await;
            }
            if which
                .period
                .as_query()
                .iter()
                .any(|(_, value)| value.is_some())
            {
                return Err("the log is always exported whole; `--from`, `--to` and `--timezone` go with `--csv`".into());
            }
            export_log(context, &path).await
        }
        Command::Verify {
            path,
            key,
            since,
            signatures,
        } => check(context, &path, &key, since, signatures),
        Command::Follow(options) => follow::run(context, options).await,
        Command::Prune { export, before } => prune(context, &export, before).await,
    }
}

async fn show_keys(context: &Context) -> Done {
    let store = context.store(Opening::Create).await?;
    let keys = store.vault().verifier_keys();
    context.show(&json!({ "data": keys }), keys.join("\n"))
}

async fn show_checkpoint(context: &Context) -> Done {
    let store = context.store(Opening::Existing).await?;
    let (note, tree) = store.checkpoint().await?;
    context.show(&json!({ "checkpoint": note, "size": tree.size() }), &note)
}

async fn export_calls(context: &Context, path: &Path, which: WhichCalls) -> Done {
    let WhichCalls {
        period,
        action,
        since,
        until,
    } = which;
    let config = context.load()?;
    let store = Store::open(&config, Opening::Existing).await?;
    let mut filter = CallFilter {
        since,
        until,
        ..CallFilter::default()
    };
    let mut zone = period.timezone.unwrap_or(Zone::UTC);
    let has_days = period.from.is_some() || period.to.is_some();
    // Only these need the policy. Calls can still be exported while it does not load.
    if has_days || action.is_some() {
        store.require_books()?;
        let policy = Policy::load_with(&config, &store.memory().await?)
            .map_err(|problems| problems.render())?;
        filter.books = policy.book_filter(action.as_deref(), None);
        if has_days {
            let days = period.days(policy.own_zone())?;
            zone = days.zone;
            filter.books.days = Some(days);
        }
    }
    let calls = export::csv(&store, path, filter, zone, &config.directory).await?;
    let text = format!("Wrote {} to {}.", count(calls, "call"), path.display());
    context.show(&json!({ "calls": calls }), text)
}

/// Exports the whole log, and verifies what it wrote.
async fn export_log(context: &Context, folder: &Path) -> Done {
    if folder
        .extension()
        .is_some_and(|end| end.eq_ignore_ascii_case("csv"))
    {
        return Err("a whole export is a folder; for one CSV file of calls, add `--csv`".into());
    }
    let store = context.store(Opening::Existing).await?;
    export::log(&store, folder).await?;
    let keys = read_keys(&store.vault().verifier_keys())?;
    let report = verify::export(folder, &keys, None).map_err(|why| {
        format!("the store's log does not verify, so it was altered or is damaged: {why}")
    })?;
    let records = count(report.records, "record");
    context.show(&report, format!("Wrote {records} to {}.", folder.display()))
}

async fn prune(context: &Context, export: &Path, before: Option<Time>) -> Done {
    let store = context.store(Opening::Existing).await?;
    let keys = read_keys(&store.vault().verifier_keys())?;
    let report =
        verify::export(export, &keys, None).map_err(|why| format!("{why}; nothing was pruned"))?;
    let exported = Exported {
        folder: export,
        size: report.size,
        root: Hash::from_base64(&report.root).ok_or("the export has no root")?,
        last_without_details: report.last_absent,
    };
    let earlier = store.log_marks().await?.pruned;
    let cutoff = before.map_or(Time(i64::MAX), |time| Time(time.0 - 1));
    let pruned = maintenance::prune(&store, exported, cutoff).await?;
    let text = format!(
        "Pruned {}; {} of this export stay, being newer or behind an open call. Keep the export: it is now the only copy.",
        count(pruned - earlier, "record"),
        report.size.saturating_sub(pruned)
    );
    context.show(
        &json!({ "pruned": pruned - earlier, "pruned_in_all": pruned }),
        text,
    )
}

/// Reads verifier keys, each given as itself or as a file of them.
fn read_keys(given: &[String]) -> Done<Vec<VerifierKey>> {
    let mut keys = Vec::new();
    for key in given {
        // A key has a `+` in it, so anything else is meant as a file.
        let text = if Path::new(key).exists() || !key.contains('+') {
            verify::read_text(Path::new(key))?
        } else {
            key.clone()
        };
        for line in text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter(|line| !line.trim().is_empty())
        {
            keys.push(line.parse().map_err(|why| format!("--key: {why}"))?);
        }
    }
    Ok(keys)
}

/// Verifies an export, which is a folder, or a receipt, which is a file.
fn check(
    context: &Context,
    path: &Path,
    keys: &[String],
    since: Option<PathBuf>,
    with_signatures: bool,
) -> Done {
    let keys = read_keys(keys)?;
    let since = match since {
        Some(path) => Some(earlier_checkpoint(&path, &keys)?),
        None => None,
    };
    let since = since.as_ref();
    if path.is_dir() {
        let report = verify::export(path, &keys, since)?;
        let text = summary(&report, &keys, since);
        if with_signatures {
            return signatures::check(context, path, &report, text);
        }
        return context.show(&report, text);
    }
    if with_signatures {
        return Err(
            "`--signatures` needs a whole export, since a receipt does not say who had which role"
                .into(),
        );
    }
    let (report, records) = verify::receipt(&verify::read_text(path)?, &keys, since)
        .map_err(|why| format!("{}: {why}", path.display()))?;
    context.show(
        &report,
        story::tell(&records) + &summary(&report, &keys, since),
    )
}

/// Reads a checkpoint file, or the checkpoint of an export.
fn earlier_checkpoint(path: &Path, keys: &[VerifierKey]) -> Done<Checkpoint> {
    let file = if path.is_dir() {
        path.join(CHECKPOINT)
    } else {
        path.to_owned()
    };
    Ok(verify::read_checkpoint(&file, keys)?)
}

/// What was verified, and what the reader should not take as proven.
fn summary(report: &Report, keys: &[VerifierKey], since: Option<&Checkpoint>) -> String {
    let Report {
        origin,
        size,
        records,
        pruned,
        details_absent,
        ..
    } = report;
    let mut text = format!(
        "Verified {}, in the log {origin} at size {size}.",
        count(*records, "record")
    );
    if keys
        .first()
        .is_some_and(|current| current.to_string() != report.key)
    {
        text += &format!(
            "\nIt is signed by {}, which is not the first key given. Trust it only if you had it before that key was retired.",
            report.key
        );
    }
    if *pruned > 0 {
        text += &format!("\nThe first {pruned} were pruned, and are here only as hashes.");
    }
    if *details_absent > 0 {
        text += &format!(
            "\nThe details of {} are not here: they were erased or left out.",
            count(*details_absent, "record")
        );
    }
    if let Some(since) = since {
        text += &format!(
            "\nNothing has changed in the {} of the earlier checkpoint.",
            count(since.size, "record")
        );
    }
    text
}
