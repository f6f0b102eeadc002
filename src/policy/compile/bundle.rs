//! A policy's bundle: all that it was compiled from, as one JSON object. Its hash names the policy, and exports include it.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde_json::Value as Json;

use crate::{
    domain::wire::json,
    policy::{
        Globals, IdList, ListSource, Memory, Policy,
        config::Config,
        file::TestFile,
        yaml::{At, Entries, Problem, Problems, Source, is_yaml, suggest},
    },
};

/// The keys that are not files. No policy file has such a name, since those end in `.yaml` or `.yml`.
const VARS: &str = "(vars)";
const LISTS: &str = "(lists)";

/// Names are relative to the folder, so the hash is the same wherever the files are mounted. Lists may be personal, so
/// only their hashes are in it.
pub(super) fn write(config: &Config, own: &[Arc<Source>], globals: &Globals) -> String {
    let mut texts = BTreeMap::new();
    for (name, upstream) in &config.upstreams {
        for (path, source) in upstream.pack.iter().flat_map(|pack| &pack.files) {
            texts.insert(format!("{path} (the pack of {name})"), &source.text);
        }
    }
    for source in own {
        let name = match Path::new(&source.name).strip_prefix(&config.policies) {
            Ok(relative) => relative.display().to_string(),
            Err(_) => source.name.clone(),
        };
        texts.insert(name, &source.text);
    }
    let vars = json::write(&globals.vars);
    if !globals.vars.is_empty() {
        texts.insert(VARS.into(), &vars);
    }
    let hashes = globals.lists.iter().map(|(name, list)| (name, &list.hash));
    let lists = json::write(&BTreeMap::from_iter(hashes));
    if !globals.lists.is_empty() {
        texts.insert(LISTS.into(), &lists);
    }
    json::write(&texts)
}

/// The bundle of a policy that was in force once.
pub struct Bundle(BTreeMap<String, String>);

impl Bundle {
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().map(Self)
    }

    /// The hash of each of its lists, by name.
    pub fn lists(&self) -> BTreeMap<String, String> {
        let text = self.0.get(LISTS);
        text.and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    /// The policy with the variables that it had then, and with today's configuration and packs. `None` if those do not
    /// fit it.
    pub fn compile(
        &self,
        config: &Config,
        lists: BTreeMap<String, Arc<IdList>>,
        memory: &Memory,
    ) -> Option<Policy> {
        self.compile_with(config, &Entries::new(), lists, memory)
            .ok()
    }

    fn compile_with(
        &self,
        config: &Config,
        overrides: &Entries<At<Json>>,
        lists: BTreeMap<String, Arc<IdList>>,
        memory: &Memory,
    ) -> Result<Policy, Problems> {
        let stored = self.0.get(VARS).map_or("{}", String::as_str);
        let mut vars: Entries<At<Json>> = Source::new(VARS, stored).parse()?;
        vars.extend(overrides.clone());
        let config = Config {
            vars,
            ..config.clone()
        };
        let own = self.0.iter().filter(|(name, _)| is_yaml(Path::new(name)));
        let own: Vec<_> = own.map(|(name, text)| Source::new(name, text)).collect();
        Policy::compile(&config, &own, &ListSource::Stored(lists), memory)
    }
}

impl Policy {
    /// The policy with the variables and the lists that one of its tests gives.
    pub fn for_test(
        self: &Arc<Self>,
        config: &Config,
        test: &TestFile,
    ) -> Result<Arc<Self>, Problems> {
        if test.vars.is_empty() && test.lists.is_empty() {
            return Ok(self.clone());
        }
        let mut lists = self.globals.lists.clone();
        for (name, entries) in &test.lists {
            let list = Arc::new(IdList::of(entries));
            if lists.insert(name.to_string(), list).is_none() {
                let problem = name.problem(format!("there is no list `{name}`"));
                return Err(problem
                    .help(suggest(name, self.globals.lists.keys()))
                    .into());
            }
        }
        let bundle = Bundle::read(&self.bundle)
            .ok_or_else(|| Problem::new("the policy cannot be read again"))?;
        let policy = bundle.compile_with(config, &test.vars, lists, &Memory::default())?;
        Ok(Arc::new(policy))
    }
}
