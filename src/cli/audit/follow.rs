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
const START_AGAIN: &str = "it was restored from a backup, or is another log. Remove any cursor's file, and start again with an earlier `--after`";
const RETRY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tillkeeper audit follow --cursor data/shipped >> tillkeeper.jsonl"
)]
pub struct Options {
    /// Start after the record with this index. The default is the oldest that the store has
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// Keep the last index that was printed in this file, and go on from there, or from a later --after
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
    let mut kept = options
        .cursor
        .as_deref()
        .map(read_cursor)
        .transpose()?
        .flatten();
    let mut filter = RecordFilter {
        after: kept.as_ref().map(|cursor| cursor.index).max(options.after),
        limit: PAGE,
        with_details: options.details,
        ..RecordFilter::default()
    };
    let size = store.checkpoint().await?.1.size();
    if let Some(after) = filter.after.filter(|after| *after >= size) {
        return Err(format!(
            "the log has {size} records, so none has the index {after}; {START_AGAIN}"
        )
        .into());
    }

    let mut is_failing = false;
    loop {
        let page = match next_page(&store, &filter, kept.as_ref()).await {
            Ok(Some(page)) => page,
            Ok(None) => {
                return Err(format!(
                    "the log no longer has the record that was shipped last; {START_AGAIN}"
                )
                .into());
            }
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
        let Some(last) = page.last().map(Cursor::at) else {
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
        filter.after = Some(last.index);
        // After the lines, so that a kill repeats some and loses none.
        if let Some(file) = &options.cursor {
            files::replace_private(file, format!("{} {}\n", last.index, last.hash).as_bytes())
                .map_err(|error| format!("cannot write {}: {error}", file.display()))?;
        }
        kept = Some(last);
    }
}

/// The last record that was shipped. After a restore, another record may have its index.
struct Cursor {
    index: u64,
    /// In hex. It is empty in a file that someone wrote by hand.
    hash: String,
}

impl Cursor {
    fn at(record: &StoredRecord) -> Self {
        Self {
            index: record.index,
            hash: hex::encode(record.hash.0),
        }
    }

    async fn was_replaced(&self, store: &Store) -> Result<bool, StoreError> {
        let filter = RecordFilter {
            after: self.index.checked_sub(1),
            limit: 1,
            ..RecordFilter::default()
        };
        let found = store.records(&filter).await?.first().map(Self::at);
        Ok(!self.hash.is_empty()
            && found.is_some_and(|found| found.index == self.index && found.hash != self.hash))
    }
}

/// `None` if there is no such file yet.
fn read_cursor(file: &Path) -> Done<Option<Cursor>> {
    let text = match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("cannot read {}: {error}", file.display()))?,
    };
    let text = text.trim_start_matches('\u{feff}').trim();
    let (index, hash) = text.split_once(' ').unwrap_or((text, ""));
    let index = index.parse().map_err(|_| {
        format!(
            "{} must start with the index of the last record that was shipped",
            file.display()
        )
    })?;
    Ok(Some(Cursor {
        index,
        hash: hash.into(),
    }))
}

/// `None` if the log does not go on from the cursor.
async fn next_page(
    store: &Store,
    filter: &RecordFilter,
    cursor: Option<&Cursor>,
) -> Result<Option<Vec<StoredRecord>>, StoreError> {
    let page = match store.records(filter).await {
        // Their details may be sealed under a key that this process has not read yet.
        Err(StoreError::Damaged(_)) => {
            store.check().await?;
            store.records(filter).await?
        }
        page => page?,
    };
    match cursor {
        Some(cursor) if cursor.was_replaced(store).await? => Ok(None),
        _ => Ok(Some(page)),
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
