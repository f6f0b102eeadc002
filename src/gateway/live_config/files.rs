//! One reading of the configuration, its packs, the policy and its lists from disk.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::domain::time::Time;
use crate::policy::{
    self, ListSource, Memory, Policy,
    config::{
        Config,
        pack::{Folder, Folders},
    },
    yaml::{Problems, Source},
};

/// The files as they were read at one moment.
#[derive(Clone)]
pub struct Files {
    pub(super) path: PathBuf,
    pub(super) config: Result<Arc<Source>, Problems>,
    policies: Result<Vec<Arc<Source>>, Problems>,
    lists: ListSource,
    list_paths: Vec<PathBuf>,
    packs: Folders,
    /// Where the last configuration that could be parsed keeps its policy and its root certificates.
    policy_folder: PathBuf,
    ca_files: Vec<PathBuf>,
    /// The content of each of `ca_files`. It is only compared, so that a replaced one causes a reload.
    roots: Vec<Option<Vec<u8>>>,
}

impl Files {
    /// `before` spares parsing a configuration that has not changed.
    pub(super) fn read(path: &Path, before: Option<&Self>) -> Self {
        let config = Config::read(path);
        let mut policy_folder = PathBuf::new();
        let mut ca_files = Vec::new();
        if let Some(before) = before {
            policy_folder = before.policy_folder.clone();
            ca_files = before.ca_files.clone();
        }
        let mut pack_folders: Vec<_> = before
            .iter()
            .flat_map(|files| files.packs.keys().cloned())
            .collect();
        let is_new = |source| before.is_none_or(|files| files.config.as_ref().ok() != Some(source));
        if let Ok(source) = &config
            && is_new(source)
            && let Some(named) = Config::pack_folders_in(source, path)
        {
            pack_folders = named;
        }
        let read_pack = |folder: &PathBuf| (folder.clone(), Folder::read(folder));
        let packs: Folders = pack_folders.iter().map(read_pack).collect();
        let parse = || Config::parse(config.as_ref().ok()?, path, &packs).ok();
        // A configuration may load only now that its pack has been mended.
        let has_changed =
            config.as_ref().is_ok_and(is_new) || before.is_some_and(|files| files.packs != packs);
        let mut parsed = if has_changed { parse() } else { None };
        if let Some(parsed) = &parsed {
            ca_files = parsed.ca_files();
            policy_folder = parsed.policies.clone();
        }
        let policies = policy::read_folder(&policy_folder, &pack_folders).map_err(Problems::from);
        if before.is_some_and(|files| !same_reading(&files.policies, &policies)) {
            parsed = parsed.or_else(parse);
        }
        let list_paths = match (&parsed, &policies, before) {
            (Some(parsed), Ok(own), _) => ListSource::paths(parsed, own),
            (_, _, Some(before)) => before.list_paths.clone(),
            _ => Vec::new(),
        };
        Self {
            path: path.into(),
            config,
            policies,
            lists: ListSource::read(&list_paths),
            list_paths,
            packs,
            roots: ca_files
                .iter()
                .map(|file| std::fs::read(file).ok())
                .collect(),
            policy_folder,
            ca_files,
        }
    }

    /// Reads the configuration at `path` and the policy that it names, and checks that they compile.
    pub fn load(path: &Path) -> Result<(Self, Config), Problems> {
        let files = Self::read(path, None);
        let (config, _) = files.compile(&Memory::default())?;
        Ok((files, config))
    }

    pub(super) fn compile(&self, memory: &Memory) -> Result<(Config, Policy), Problems> {
        let config = Config::parse(&self.config.clone()?, &self.path, &self.packs)?;
        config.check_dates(Time::now())?;
        let policy = Policy::compile(&config, &self.policies.clone()?, &self.lists, memory)?;
        Ok((config, policy))
    }

    pub(super) fn same(&self, other: &Self) -> bool {
        same_reading(&self.config, &other.config)
            && same_reading(&self.policies, &other.policies)
            && self.lists.is_same(&other.lists)
            && self.packs == other.packs
            && self.roots == other.roots
    }
}

/// Whether two reads gave the same content, or failed in the same words.
fn same_reading<T: PartialEq>(one: &Result<T, Problems>, other: &Result<T, Problems>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one == other,
        (Err(one), Err(other)) => one.to_string() == other.to_string(),
        _ => false,
    }
}
