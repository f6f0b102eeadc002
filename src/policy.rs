//! Policy: files are compiled to tools, and a tool judges its calls. Pure once loaded.

pub mod admit;
mod arguments;
mod compile;
pub mod config;
mod decide;
mod delegation;
mod derive;
pub mod exposure;
mod expr;
mod fetch;
pub mod file;
mod globals;
mod graphql;
mod identify;
mod identities;
mod judge;
mod lineage;
mod observe;
mod outcome;
mod permit;
mod route;
mod schema;
pub mod signature_check;
pub mod simulate;
mod tool;
mod warnings;
pub mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use compile::Bundle;
pub use decide::{Limit, Match, RepeatCheck, Rule, RuleVerdict};
pub use delegation::{Delegable, WantedDelegation};
pub use derive::{AtHand, Derivation, FactRead, FactReader, Locator, Lookup, Stop};
pub use expr::{Expr, ExprError, Scope};
pub use fetch::{Fetch, graphql_errors};
pub use globals::{Globals, IdList, ListSource};
pub use identities::Identities;
pub use judge::{Caller, Judged, ParsedCall, Unjudged, judge};
pub use lineage::{Lineage, Memory, Succession};
pub use outcome::Outcome;
pub use permit::ReadPermit;
pub use route::Route;
pub use schema::Schema;
pub use tool::Tool;

use self::{
    config::Config,
    yaml::{Problem, Problems, Source, yaml_paths},
};
use crate::domain::call::{Inputs, Tag};

/// All the policy files, checked and compiled. A call is judged under exactly one of these.
pub struct Policy {
    /// The SHA-256 of `bundle`.
    pub hash: String,
    /// Every file's text, as one JSON document. An audit export includes it.
    pub bundle: String,
    pub globals: Arc<Globals>,
    pub tools: BTreeMap<String, Arc<Tool>>,
    pub rules: Vec<Arc<Rule>>,
    pub limits: Vec<Arc<Limit>>,
    pub delegation: Vec<Delegable>,
    /// Names how calls get their subjects, customers and fingerprints, for all tools.
    pub tag_meter: Tag,
    /// Earlier such meters, under which each stored call got the tags that this one would give it.
    tag_kin: Vec<Tag>,
    pub identities: Arc<Identities>,
    pub succession: Succession,
    /// What the compiler found that is valid, and is probably not what was meant.
    remarks: Vec<String>,
    pub tests: Vec<file::TestFile>,
    pub router: route::Router,
    /// By upstream.
    unknown_routes: BTreeMap<String, Arc<observe::UnknownRoutes>>,
}

impl Policy {
    /// Reads and compiles the configured folder of policy files, as for a new store.
    pub fn load(config: &Config) -> Result<Self, Problems> {
        Self::load_with(config, &Memory::default())
    }

    /// The same, for a store that has this memory.
    pub fn load_with(config: &Config, memory: &Memory) -> Result<Self, Problems> {
        let own = read_folder(&config.policies, &config.pack_folders())?;
        let lists = ListSource::read(&ListSource::paths(config, &own));
        Self::compile(config, &own, &lists, memory)
    }

    pub fn write_actions(&self) -> BTreeSet<&String> {
        let writes = self.tools.values().filter(|tool| !tool.read);
        writes.map(|tool| &tool.action).collect()
    }

    /// The tool of a stored call, under whatever name it has today.
    pub fn tool_of(&self, stored: &Inputs) -> Option<&Arc<Tool>> {
        if stored.is_on_unknown_route() {
            let routes = self
                .unknown_routes
                .get(self.identities.upstream_of(stored))?;
            return Some(if stored.read {
                &routes.read
            } else {
                &routes.write
            });
        }
        self.tools.get(self.identities.tool_of(stored))
    }
}

/// Every YAML file under `folder`, in order of name, but those of packs that lie in it.
pub fn read_folder(folder: &Path, packs: &[PathBuf]) -> Result<Vec<Arc<Source>>, Problem> {
    let paths = yaml_paths(folder, packs)?;
    paths.iter().map(|path| Source::read(path)).collect()
}
