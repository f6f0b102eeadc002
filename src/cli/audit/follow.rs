//! `audit follow`. Records commit in the order of their index, so going on from the last index leaves no gap.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    cli::{Context, Done, output},
    domain::wire::{json, text::escape},
    gateway::control::records::RecordView,
    store::{Opening, RecordFilter, Store, StoreError, StoredRecord},
    system::files,
};

const PAGE: usize = 500;
const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tillkeeper audit follow --cursor data/shipped >> tillkeeper.jsonl"
)]
pub struct Options {
    /// Start after the record with this index. The default is the oldest that the store has
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// Keep the last index that was printed in this file, and go on from there at the next start
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Add each record's details, which are personal data
    #[arg(long)]
    details: bool,
    /// Stop at the end of the log
    #[arg(long)]
    once: bool,
}

pub async fn run(context: &Context, options: Options) -> Done {
    let store = context.store(Opening::Existing).await?;
    let kept = options
        .cursor
        .as_deref()
        .map(read_cursor)
        .transpose()?
        .flatten();
    let mut filter = RecordFilter {
        after: kept.or(options.after),
        limit: PAGE,
        with_details: options.details,
        ..RecordFilter::default()
    };
    let size = store.checkpoint().await?.1.size();
    if let Some(after) = filter.after.filter(|after| *after >= size) {
        return Err(format!(
            "the log has {size} records, so none has the index {after}; it was restored from a backup, or is another log. Start again from an earlier index"
        )
        .into());
    }

    let mut is_failing = false;
    loop {
        let page = match next_page(&store, &filter).await {
            Ok(page) => page,
            Err(error @ StoreError::Unavailable(_)) if !options.once => {
                if !std::mem::replace(&mut is_failing, true) {
                    output::remark(&format!("{error}; trying again until it answers"));
                }
                tokio::time::sleep(RETRY).await;
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        is_failing = false;
        let Some(last) = page.last().map(|record| record.index) else {
            if options.once {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
            continue;
        };
        match io::stdout().write_all(lines(page, filter.after)?.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
        filter.after = Some(last);
        // After the lines, so that a kill repeats some and loses none.
        if let Some(file) = &options.cursor {
            files::replace_private(file, format!("{last}\n").as_bytes())
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        }
    }
}

/// `None` if there is no such file yet.
fn read_cursor(file: &Path) -> Done<Option<u64>> {
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
    };
    let index = text.trim_start_matches('\u{feff}').trim().parse();
    let index = index.map_err(|_| {
        format!(
            "{} must hold only the index of the last record that was shipped",
            file.display()
        )
    })?;
    Ok(Some(index))
}

async fn next_page(store: &Store, filter: &RecordFilter) -> Result<Vec<StoredRecord>, StoreError> {
    match store.records(filter).await {
        // Their details may be sealed under a key that this process has not read yet.
        Err(StoreError::Damaged(_)) => {
            store.check().await?;
            store.records(filter).await
        }
        page => page,
    }
}

fn lines(page: Vec<StoredRecord>, mut last: Option<u64>) -> Done<String> {
    let mut text = String::new();
    for record in page {
        if let Some(last) = last
            && record.index != last + 1
        {
            let gap_end = record.index - 1;
            return Err(format!(
                "the records from {} to {gap_end} were pruned; take them from the export, and go on after {gap_end}",
                last + 1
            )
            .into());
        }
        last = Some(record.index);
        text += &escape(&json::write(&RecordView::new(record)?), &[]);
        text.push('\n');
    }
    Ok(text)
}
