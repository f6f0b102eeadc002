//! Writes the log and the calls out of the store, a page at a time.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use super::{Done, output};
use crate::{
    domain::{audit::export, calendar::Zone},
    gateway::control::calls_csv::CallsCsv,
    policy::config::Directory,
    store::{CallFilter, RecordFilter, Store},
    system::files,
};

const PAGE: usize = 500;

fn create(path: &Path) -> Done<BufWriter<File>> {
    let file = files::create_private(path)
        .map_err(|error| format!("cannot create {}: {error}", path.display()))?;
    Ok(BufWriter::new(file))
}

/// Puts a file on disk before the command ends, since `prune` may follow.
fn close(file: BufWriter<File>) -> Done {
    Ok(file.into_inner()?.sync_all()?)
}

fn write(path: &Path, text: &str) -> Done {
    let mut file = create(path)?;
    file.write_all(text.as_bytes())?;
    close(file)
}

/// Writes the whole log to a new folder, with all that is needed to verify it.
pub async fn log(store: &Store, folder: &Path) -> Done {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!("{} is not empty; name a new folder", folder.display()).into());
    }
    let (checkpoint, tree) = store.checkpoint().await?;
    write_records(store, folder, tree.size()).await?;
    write_policies(store, &folder.join(export::POLICIES)).await?;
    // Last, so that an export which was cut short never looks whole.
    write(&folder.join(export::CHECKPOINT), &checkpoint)
}

/// Writes the first `size` records. Later ones are not under the checkpoint.
async fn write_records(store: &Store, folder: &Path, size: u64) -> Done {
    let mut records = create(&folder.join(export::RECORDS))?;
    let mut details = create(&folder.join(export::DETAILS))?;
    let mut pruned = create(&folder.join(export::PRUNED))?;
    let mut locator = create(&folder.join(export::LOCATOR))?;
    let mut filter = RecordFilter {
        limit: PAGE,
        with_details: true,
        with_pruned: true,
        ..RecordFilter::default()
    };
    let progress = output::progress(size);
    loop {
        let mut page = store.records(&filter).await?;
        page.retain(|record| record.index < size);
        for record in &page {
            locator.write_all(&record.hash.0[..export::LOCATOR_BYTES])?;
            match &record.line {
                Some(line) => writeln!(records, "{line}")?,
                None => writeln!(pruned, "{}", record.hash)?,
            }
            if let Some(text) = &record.details {
                let index = record.index;
                writeln!(details, r#"{{"index":{index},"details":{text}}}"#)?;
            }
        }
        let Some(last) = page.last() else { break };
        filter.after = Some(last.index);
        progress.set_position(last.index);
    }
    for file in [records, details, pruned, locator] {
        close(file)?;
    }
    Ok(())
}

/// Writes every policy that was ever in force, and every configuration's summary, each under its hash.
async fn write_policies(store: &Store, folder: &Path) -> Done {
    let mut hash = String::new();
    while let Some((next, bundle)) = store.policy_after(&hash).await? {
        // The name comes from a plain column, and must not lead out of the folder.
        if next.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            write(&folder.join(format!("{next}.json")), &bundle)?;
        }
        hash = next;
    }
    Ok(())
}

/// Writes the calls that fit to one CSV file, and returns how many there were.
pub async fn csv(
    store: &Store,
    path: &Path,
    mut filter: CallFilter,
    zone: Zone,
    directory: &Directory,
) -> Done<u64> {
    filter.oldest_first = true;
    filter.limit = PAGE;
    let mut file = CallsCsv::start(create(path)?, zone, directory)?;
    let mut written = 0;
    loop {
        let (calls, next) = store.every_call(&filter).await?;
        for call in &calls {
            written += u64::from(file.add(call)?);
        }
        if next.is_none() {
            break;
        }
        filter.after = next;
    }
    close(
        file.writer
            .into_inner()
            .map_err(|error| error.into_error())?,
    )?;
    Ok(written)
}
