//! Looks through source code for providers' keys and hosts. What it finds is named, never printed.

use std::{fs, path::Path};

use regex::bytes::Regex;
use serde::Serialize;

use crate::{
    cli::Done,
    policy::config::{Config, Pack},
    system::net,
};

const FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 200_000;
/// Installed SDKs name their providers' hosts, and that proves nothing.
const SKIPPED: [&str; 7] = [
    ".git",
    "node_modules",
    "target",
    "vendor",
    "site-packages",
    "__pycache__",
    ".venv",
];

#[derive(Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub what: String,
}

pub fn find(folder: &Path, config: &Config) -> Done<Vec<Place>> {
    let (mut wanted, mut hosts) = (Vec::new(), std::collections::BTreeSet::new());
    for (name, settings) in Pack::all_settings() {
        wanted.push((
            Regex::new(&settings.key_pattern)?,
            format!("what looks like a key for {name}"),
        ));
        hosts.extend(settings.hosts);
    }
    let urls = config
        .upstreams
        .values()
        .filter_map(|upstream| url::Url::parse(&upstream.url).ok());
    hosts.extend(
        urls.filter(|url| !net::is_loopback(url))
            .filter_map(|url| url.host_str().map(String::from)),
    );
    for host in hosts {
        wanted.push((
            Regex::new(&format!(r"(?i-u)\b{}\b", regex::escape(&host)))?,
            format!("the host {host}"),
        ));
    }

    let (mut places, mut waiting, mut files) = (Vec::new(), vec![folder.to_owned()], 0);
    while let Some(path) = waiting.pop() {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        // Links inside are not followed.
        let about = if path == folder {
            path.metadata()
        } else {
            path.symlink_metadata()
        }
        .map_err(unreadable)?;
        files += 1;
        if files > MAX_FILES {
            return Err(format!(
                "{} has more than {MAX_FILES} files; name a smaller folder",
                folder.display()
            )
            .into());
        } else if about.is_dir() {
            let entries = fs::read_dir(&path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .map_err(unreadable)?;
            waiting.extend(
                entries
                    .iter()
                    .filter(|entry| !SKIPPED.iter().any(|name| entry.file_name() == *name))
                    .map(fs::DirEntry::path),
            );
        } else if about.is_file() && about.len() <= FILE_BYTES {
            let bytes = fs::read(&path).map_err(unreadable)?;
            for (pattern, what) in wanted
                .iter()
                .filter(|(pattern, _)| pattern.is_match(&bytes))
            {
                let lines = bytes
                    .split(|byte| *byte == b'\n')
                    .zip(1..)
                    .filter(|(text, _)| pattern.is_match(text));
                places.extend(lines.map(|(_, line)| Place {
                    file: path.display().to_string(),
                    line,
                    what: what.clone(),
                }));
            }
        }
    }
    places.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    Ok(places)
}
