//! Writes the log and the calls out of the store, a page at a time.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use super::{Done, output};
use crate::{
    domain::{audit::export, time::Time},
    gateway::control::calls_csv,
    store::{CallFilter, RecordFilter, Store, StoredRecord},
    system::files,
};

const PAGE: usize = 500;

fn create(path: &Path) -> Done<BufWriter<File>> {
    Ok(BufWriter::new(files::create_private(path).map_err(
        |error| format!("cannot create {}: {error}", path.display()),
    )?))
}

/// On disk before the command ends, since `prune` may follow.
fn close(file: BufWriter<File>) -> Done {
    Ok(file.into_inner()?.sync_all()?)
}

fn write(path: &Path, text: &str) -> Done {
    let mut file = create(path)?;
    file.write_all(text.as_bytes())?;
    close(file)
}

pub async fn log(store: &Store, folder: &Path) -> Done {
    if fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!("{} is not empty; name a new folder", folder.display()).into());
    }
    let (checkpoint, tree) = store.checkpoint().await?;
    let [records, details, pruned, locator] = [
        export::RECORDS,
        export::DETAILS,
        export::PRUNED,
        export::LOCATOR,
    ]
    .map(|name| create(&folder.join(name)));
    let (mut records, mut details, mut pruned, mut locator) =
        (records?, details?, pruned?, locator?);
    let mut filter = RecordFilter {
        limit: PAGE,
        with_details: true,
        with_pruned: true,
        ..RecordFilter::default()
    };
    let progress = output::progress(tree.size());
    loop {
        let mut page = store.records(&filter).await?;
        page.retain(|record| record.index < tree.size());
        for StoredRecord {
            index,
            hash,
            line,
            details: text,
        } in &page
        {
            locator.write_all(&hash.0[..export::LOCATOR_BYTES])?;
            match line {
                Some(line) => writeln!(records, "{line}")?,
                None => writeln!(pruned, "{hash}")?,
            }
            text.iter().try_for_each(|text| {
                writeln!(details, r#"{{"index":{index},"details":{text}}}"#)
            })?;
        }
        let Some(last) = page.last() else { break };
        filter.after = Some(last.index);
        progress.set_position(last.index);
    }
    let mut hash = String::new();
    while let Some((next, bundle)) = store.policy_after(&hash).await? {
        // The name comes from a plain column, and must not lead out of the folder.
        if next.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            write(
                &folder.join(export::POLICIES).join(format!("{next}.json")),
                &bundle,
            )?;
        }
        hash = next;
    }
    [records, details, pruned, locator]
        .into_iter()
        .try_for_each(close)?;
    // Last, so that an export which was cut short never looks whole.
    write(&folder.join(export::CHECKPOINT), &checkpoint)
}

/// Returns how many calls it wrote.
pub async fn csv(
    store: &Store,
    path: &Path,
    since: Option<Time>,
    until: Option<Time>,
) -> Done<u64> {
    let mut writer = calls_csv::start(create(path)?)?;
    let (mut filter, mut written) = (
        CallFilter {
            since,
            until,
            oldest_first: true,
            limit: PAGE,
            ..CallFilter::default()
        },
        0,
    );
    loop {
        let (calls, next) = store.every_call(&filter).await?;
        for call in &calls {
            writer.write_record(calls_csv::row(call))?;
            written += 1;
        }
        filter.after = next;
        if next.is_none() {
            return close(writer.into_inner().map_err(|error| error.into_error())?)
                .map(|()| written);
        }
    }
}
