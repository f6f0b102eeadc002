//! A pack's files, from a folder on disk or from one that the binary embeds.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use include_dir::{Dir, include_dir};

use super::file::PackFile;
use crate::policy::yaml::{Problem, Source, suggest, yaml_paths};

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/policies/packs");

pub(super) const SETTINGS: &str = "pack.yaml";
const TESTS: &str = "tests.yaml";
const TEMPLATE: &str = "init/";
/// What stands for the upstream's name.
const PLACEHOLDER: &str = "UPSTREAM";
const MAX_PACK_BYTES: usize = 16 << 20;

/// The packs on disk that a configuration names, as they were read at one moment, or why they could not be.
pub type Folders = BTreeMap<PathBuf, Result<Folder, String>>;

/// The YAML files of one pack. Its errors read "what is wrong; how to mend it".
#[derive(Clone, PartialEq)]
pub struct Folder {
    pub name: String,
    /// By their paths in the pack, such as `2/policy.yaml`.
    pub files: BTreeMap<String, Arc<Source>>,
}

impl Folder {
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.dirs().filter_map(|folder| folder.path().to_str())
    }

    pub fn built_in(name: &str) -> Result<Self, String> {
        let Some(root) = BUILT_IN
            .dirs()
            .find(|folder| folder.path() == Path::new(name))
        else {
            return Err(format!(
                "this version has no pack `{name}`; {} (a folder is written `./{name}`)",
                suggest(name, Self::built_in_names())
            ));
        };
        let mut files = BTreeMap::new();
        let mut folders = vec![root];
        while let Some(folder) = folders.pop() {
            folders.extend(folder.dirs());
            for file in folder.files() {
                if let Ok(path) = file.path().strip_prefix(name)
                    && path.extension().is_some_and(|end| end == "yaml")
                    && let Some(text) = file.contents_utf8()
                {
                    let source = Source::new(format!("pack {}", file.path().display()), text);
                    files.insert(path.display().to_string(), source);
                }
            }
        }
        Self::new(name.into(), files)
    }

    pub fn read(root: &Path) -> Result<Self, String> {
        if !root.join(SETTINGS).is_file() {
            return Err(format!(
                "there is no {}; name the folder that has it, from the configuration's own",
                root.join(SETTINGS).display()
            ));
        }
        let mut files = BTreeMap::new();
        let mut bytes = 0;
        for path in yaml_paths(root, &[]).map_err(|problem| problem.to_string())? {
            let source = Source::read(&path).map_err(|problem| problem.to_string())?;
            bytes += source.text.len();
            if bytes > MAX_PACK_BYTES {
                return Err(format!(
                    "{} has over {} MiB of YAML; keep only the pack in it",
                    root.display(),
                    MAX_PACK_BYTES >> 20
                ));
            }
            let inside = path.strip_prefix(root).unwrap_or(&path);
            files.insert(inside.display().to_string(), source);
        }
        // Not through its links, whose targets may change at each update.
        let name = match root.file_name() {
            Some(name) => name.into(),
            None => root
                .canonicalize()
                .ok()
                .and_then(|whole| Some(whole.file_name()?.to_owned()))
                .unwrap_or("pack".into()),
        };
        Self::new(name.display().to_string(), files)
    }

    /// Refuses a file that no edition would read, since its redactions would be missing without a word.
    fn new(name: String, files: BTreeMap<String, Arc<Source>>) -> Result<Self, String> {
        for (path, source) in &files {
            if edition_of(path).is_none() && !path.starts_with(TEMPLATE) {
                return Err(format!(
                    "{} is in no edition of the pack; put it beside {SETTINGS}, or in a folder such as `2`",
                    source.name
                ));
            }
        }
        Ok(Self { name, files })
    }

    pub fn editions(&self) -> BTreeSet<u32> {
        self.files
            .keys()
            .filter_map(|path| edition_of(path))
            .collect()
    }

    pub fn newest_edition(&self) -> u32 {
        self.editions().pop_last().unwrap_or(1)
    }

    pub fn check_edition(&self, edition: u32) -> Result<(), String> {
        let newest = self.newest_edition();
        if (1..=newest).contains(&edition) {
            return Ok(());
        }
        Err(format!(
            "the pack `{}` has no edition {edition}; its newest is {newest}",
            self.name
        ))
    }

    /// The policy files up to this edition, earlier editions first.
    pub(super) fn policy_paths(&self, edition: u32) -> Vec<&str> {
        let mut paths = Vec::new();
        for path in self.files.keys() {
            if let Some(its_edition) = edition_of(path)
                && its_edition <= edition
                && path != SETTINGS
                && !is_tests(path)
            {
                paths.push((its_edition, path.as_str()));
            }
        }
        paths.sort_unstable();
        paths.into_iter().map(|(_, path)| path).collect()
    }

    /// A file as it applies to one upstream, whose tools alone it reaches.
    pub(super) fn bound(&self, path: &str, upstream: &str) -> Option<Arc<Source>> {
        let source = self.files.get(path)?;
        Some(Arc::new(Source {
            name: source.name.clone(),
            text: source.text.replace(PLACEHOLDER, upstream),
            upstream: Some(upstream.into()),
            edition: edition_of(path)?,
            filled: Vec::new(),
        }))
    }

    /// An edition's tests, as an ordinary policy file for an upstream of this name.
    pub fn tests(&self, edition: u32, upstream: &str) -> Option<Arc<Source>> {
        let mut files = self.files.iter();
        let (_, source) =
            files.find(|(path, _)| edition_of(path) == Some(edition) && is_tests(path))?;
        Some(Source::new(
            &source.name,
            &source.text.replace(PLACEHOLDER, upstream),
        ))
    }

    /// What `init` says about the secrets to set.
    pub fn setup(&self) -> Result<String, Problem> {
        let settings: Option<PackFile> = self.files.get(SETTINGS).map(Source::parse).transpose()?;
        Ok(settings
            .and_then(|settings| settings.setup)
            .unwrap_or_default())
    }

    /// What `init` writes: each file's path in a new set-up, and its text.
    pub fn template(&self) -> impl Iterator<Item = (&str, &str)> {
        let files = self.files.iter();
        files
            .filter_map(|(path, source)| Some((path.strip_prefix(TEMPLATE)?, source.text.as_str())))
    }
}

/// The edition that a file belongs to. The first is at the top.
fn edition_of(path: &str) -> Option<u32> {
    match path.split_once('/') {
        None => Some(1),
        Some((folder, _)) => folder.parse().ok().filter(|edition| *edition > 1),
    }
}

fn is_tests(path: &str) -> bool {
    path.rsplit('/').next() == Some(TESTS)
}
