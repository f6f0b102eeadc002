//! The audit log's commands.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::{
    Context, Done,
    describe::text,
    export,
    output::{self, count},
};
use crate::{
    domain::{
        audit::{
            Line,
            merkle::Hash,
            note::VerifierKey,
            verify::{self, Report},
        },
        time::Time,
        wire::{Shape, json},
    },
    gateway::maintenance::{self, Exported},
    store::Opening,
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
        /// With --csv: a date or a time, such as 2026-01-31
        #[arg(long, requires = "csv", value_name = "TIME")]
        since: Option<Time>,
        #[arg(long, requires = "csv", value_name = "TIME")]
        until: Option<Time>,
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
    },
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

pub async fn run(context: &Context, command: Command) -> Done {
    let open = || context.store(Opening::Existing);
    match command {
        Command::Verify { path, key, since } => check(context, &path, &key, since),
        Command::Keys => {
            let keys = context
                .store(Opening::Create)
                .await?
                .vault()
                .verifier_keys();
            context.show(&json!({ "data": keys }), keys.join("\n"))
        }
        Command::Checkpoint => {
            let (note, tree) = open().await?.checkpoint().await?;
            context.show(&json!({ "checkpoint": note, "size": tree.size() }), &note)
        }
        Command::Export {
            path,
            csv: true,
            since,
            until,
        } => {
            let calls = export::csv(&open().await?, &path, since, until).await?;
            context.show(
                &json!({ "calls": calls }),
                format!("Wrote {} to {}.", count(calls, "call"), path.display()),
            )
        }
        Command::Export { path, .. }
            if path
                .extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("csv")) =>
        {
            Err("a whole export is a folder; for one CSV file of calls, add `--csv`".into())
        }
        Command::Export { path, .. } => {
            let store = open().await?;
            export::log(&store, &path).await?;
            let report = verify::export(&path, &read_keys(&store.vault().verifier_keys())?, None)
                .map_err(|why| {
                format!("the store's log does not verify, so it was altered or is damaged: {why}")
            })?;
            context.show(
                &report,
                format!(
                    "Wrote {} to {}.",
                    count(report.records, "record"),
                    path.display()
                ),
            )
        }
        Command::Prune { export, before } => {
            let store = open().await?;
            let report = verify::export(&export, &read_keys(&store.vault().verifier_keys())?, None)
                .map_err(|why| format!("{why}; nothing was pruned"))?;
            let exported = Exported {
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
    }
}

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

fn check(context: &Context, path: &Path, keys: &[String], since: Option<PathBuf>) -> Done {
    let keys = read_keys(keys)?;
    let since = since.map(|path| {
        if path.is_dir() {
            path.join(crate::domain::audit::export::CHECKPOINT)
        } else {
            path
        }
    });
    let since = since
        .map(|path| verify::read_checkpoint(&path, &keys))
        .transpose()?;
    let (report, story) = if path.is_dir() {
        (verify::export(path, &keys, since.as_ref())?, String::new())
    } else {
        let (report, records) = verify::receipt(&verify::read_text(path)?, &keys, since.as_ref())
            .map_err(|why| format!("{}: {why}", path.display()))?;
        (report, story(&records))
    };
    let Report {
        origin,
        size,
        records,
        pruned,
        details_absent,
        ..
    } = &report;
    let mut text = format!(
        "{story}Verified {}, in the log {origin} at size {size}.",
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
    context.show(&report, text)
}

/// Asked, checked, signed by whom, sent, answered.
fn story(records: &[(Line, Option<String>)]) -> String {
    let mut rows = Vec::new();
    for (line, details) in records {
        let details = details
            .as_ref()
            .and_then(|details| json::parse(details, Shape::TRUSTED).ok())
            .unwrap_or_default();
        let mut tell =
            |verb: &str, what: String| rows.push([line.time.to_string(), verb.to_owned(), what]);
        let part = |before: &str, path: &str| {
            Some(text(&details, path))
                .filter(|text| !text.is_empty())
                .map(|text| format!("{before}{text}"))
                .unwrap_or_default()
        };
        let (actor, event) = (&line.actor, line.event.trim_start_matches("call."));
        let [policy, digest] = [&line.policy, &line.digest].map(|hash| {
            hash.iter()
                .flat_map(|hash| hash.chars().take(12))
                .collect::<String>()
        });
        if line.step == Some(1) {
            let amount = line
                .amount
                .map(|amount| format!(" for {amount}"))
                .unwrap_or_default();
            tell(
                "asked",
                format!(
                    "{actor} called {}{amount}{}",
                    line.tool.as_deref().unwrap_or_default(),
                    part(" with ", "args")
                ),
            );
        }
        if line.step == Some(1) || matches!(event, "executing" | "denied" | "pending_approval") {
            tell(
                "checked",
                format!("policy {policy}{}", part(", on the facts ", "facts")),
            );
        }
        let (rules, comment) = (line.rules.join(", "), part(": ", "comment"));
        match (event, line.status) {
            ("pending_approval", _) => tell(
                "held",
                format!(
                    "by {rules}, as digest {digest}{}",
                    part(", after a change in ", "changed")
                ),
            ),
            ("denied", _) => tell("denied", format!("by {rules}")),
            ("signed", _) => tell("signed", format!("by {actor}, on digest {digest}{comment}")),
            ("approved", _) if !details.is_null() => tell(
                "not run",
                format!(
                    "it stays approved{}{}",
                    part(": ", "problem"),
                    part(": status ", "result.status")
                ),
            ),
            ("approved", _) => tell("approved", "every requirement is met".into()),
            ("executing", _) => tell(
                "sent",
                if line.digest.is_some() {
                    "as approved".into()
                } else {
                    format!("as allowed by {rules}")
                },
            ),
            (_, Some(status)) => tell(
                "answered",
                format!("{status}, so it is {event}{}", part(": ", "result.body")),
            ),
            _ => tell(
                event,
                format!(
                    "by {actor}{comment}{}{}",
                    part(": ", "reason"),
                    part(": ", "problem")
                ),
            ),
        }
    }
    let call = records
        .first()
        .and_then(|(line, _)| line.call)
        .map(|id| id.to_string())
        .unwrap_or_default();
    format!("{call}\n{}\n", output::table(rows))
}
