//! The rules of `docs/architecture.md` that the compiler does not keep.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use regex::Regex;

/// From the top down.
const LAYERS: [&str; 7] = [
    "cli", "http", "gateway", "store", "policy", "domain", "system",
];

struct Source {
    /// Below `src`, with no ending: `gateway/path`.
    name: String,
    /// Without comments and unit tests.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut folders = vec![root.clone()];
    let mut sources = Vec::new();
    while let Some(folder) = folders.pop() {
        for path in folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().unwrap() == "rs"
                && !path.ends_with("tests.rs")
                && !path.ends_with("main.rs")
            {
                let name = path.strip_prefix(&root).unwrap().with_extension("");
                sources.push(Source::new(
                    name.to_str().unwrap(),
                    &fs::read_to_string(&path).unwrap(),
                ));
            }
        }
    }
    assert!(sources.len() > 100);
    sources
}

impl Source {
    fn new(name: &str, text: &str) -> Self {
        let before_tests = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines: Vec<_> = before_tests
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        Self {
            name: name.into(),
            code: lines.join("\n"),
        }
    }

    fn layer(&self) -> &str {
        self.name.split('/').next().unwrap()
    }

    /// Every path that starts at `crate` or `super`, in an import or in the code, from the crate's root.
    fn paths(&self) -> Vec<Vec<String>> {
        let word = Regex::new(r"::|\w+|\S").unwrap();
        let mut words = word
            .find_iter(&self.code)
            .map(|found| found.as_str())
            .peekable();
        let mut paths = Vec::new();
        while let Some(first) = words.peek().copied() {
            match first {
                "crate" | "super" => read_tree(
                    &mut words,
                    self.name.split('/').map(String::from).collect(),
                    &mut paths,
                ),
                _ => _ = words.next(),
            }
        }
        paths
    }
}

/// Reads `a::b::{c, d::e}`, which goes on from `path`.
fn read_tree<'t>(
    words: &mut std::iter::Peekable<impl Iterator<Item = &'t str>>,
    mut path: Vec<String>,
    paths: &mut Vec<Vec<String>>,
) {
    let start = path.clone();
    loop {
        match words.next().unwrap() {
            "{" => {
                while words.next_if_eq(&"}").is_none() {
                    read_tree(words, path.clone(), paths);
                    // A comma, or `as` and a name.
                    while words.next_if(|word| ![",", "}"].contains(word)).is_some() {}
                    words.next_if_eq(&",");
                }
                return;
            }
            // `pub(super)` and `pub(crate)` name no path.
            "crate" | "super" if path == start && words.peek() != Some(&"::") => return,
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            name => path.push(name.into()),
        }
        if words.next_if_eq(&"::").is_none() {
            paths.push(path);
            return;
        }
    }
}

fn upward_imports(source: &Source) -> Vec<String> {
    let depth = |layer: &str| LAYERS.iter().position(|known| *known == layer).unwrap();
    let paths = source.paths().into_iter();
    let upward = paths.filter(|path| depth(&path[0]) < depth(source.layer()));
    upward
        .map(|path| format!("{} imports {}", source.name, path.join("::")))
        .collect()
}

#[test]
fn every_import_points_down() {
    assert_eq!(
        sources()
            .iter()
            .flat_map(upward_imports)
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn an_import_that_points_up_is_found_however_it_is_written() {
    for code in [
        "use crate::{domain::time, gateway::{Gateway as G, Report}};",
        "pub(super) fn f() { crate::http::serve() }",
        "use super::super::cli;",
    ] {
        assert!(
            !upward_imports(&Source::new("store/log", code)).is_empty(),
            "{code}"
        );
    }
    assert!(
        upward_imports(&Source::new(
            "store/log",
            "use crate::policy::{self, Tool}; use super::Store;"
        ))
        .is_empty()
    );
}

#[test]
fn doors_do_not_touch_the_store() {
    for source in sources().iter().filter(|source| source.layer() == "http") {
        assert!(
            source.paths().iter().all(|path| path[0] != "store"),
            "{}",
            source.name
        );
    }
}

/// A folder's own file and the files in it may use one another. Files beside one another may not, in a circle.
#[test]
fn no_files_import_one_another_in_a_circle() {
    let sources = sources();
    let names: BTreeSet<_> = sources.iter().map(|source| source.name.as_str()).collect();
    let mut imports = BTreeMap::<&str, BTreeSet<&str>>::new();
    for source in &sources {
        let Some((folder, _)) = source.name.rsplit_once('/') else {
            continue;
        };
        let depth = folder.split('/').count();
        for path in source
            .paths()
            .iter()
            .filter(|path| path.len() > depth && path[..depth].join("/") == folder)
        {
            let beside = names.get(path[..=depth].join("/").as_str());
            imports
                .entry(&source.name)
                .or_default()
                .extend(beside.filter(|name| **name != source.name));
        }
    }
    // Take away each file that imports none of those left, and each that none imports. What then remains is circles.
    loop {
        let left: BTreeSet<_> = imports.keys().copied().collect();
        let imported: BTreeSet<_> = imports.values().flatten().copied().collect();
        imports.retain(|name, beside| imported.contains(name) && !beside.is_disjoint(&left));
        if imports.len() == left.len() {
            break;
        }
    }
    assert_eq!(imports, BTreeMap::new());
}

#[test]
fn what_must_stay_in_one_place_does() {
    let only_in: [(&str, &[&str]); 6] = [
        // Secrets are opened to be handed out, and used by whoever they were handed to.
        (".unseal_all(", &["store/keys", "gateway/live_config"]),
        (
            "expose_secret",
            &["store/keys", "gateway/live_config", "gateway/upstream/"],
        ),
        // A redactor that knows no secrets must not stand in for a real one.
        (
            "Secrets::none(",
            &[
                "domain/redact",
                "policy/simulate",
                "policy/admit/in_memory",
                "cli/policy/",
            ],
        ),
        // The store decides nothing: only admission moves a call, and the store never reads a rule or a limit.
        (".move_to(", &["policy/admit/"]),
        (
            ".limits",
            &["cli/", "http/", "gateway/", "policy/", "domain/"],
        ),
        // Policy and the values below it are pure: time is passed in.
        (
            "Time::now",
            &["cli/", "http/", "gateway/", "store/", "system/"],
        ),
    ];
    let sources = sources();
    for (text, places) in only_in {
        let users: Vec<_> = sources
            .iter()
            .filter(|source| source.code.contains(text))
            .collect();
        assert!(!users.is_empty(), "nothing has `{text}`");
        for source in users {
            assert!(
                places.iter().any(|place| source.name.starts_with(place)),
                "{} has `{text}`",
                source.name
            );
        }
    }
}
