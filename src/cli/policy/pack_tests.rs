//! The set-ups in which a pack's own tests run: one for each edition, with one upstream, one agent and one approver.

use std::{path::Path, sync::Arc};

use serde_json::json;

use crate::{
    cli::Done,
    policy::{
        Memory, Policy,
        config::{
            Config, Target,
            pack::{Folders, Reference, Right},
        },
        yaml::{Problems, Source, is_name},
    },
};

/// Loads each edition of the pack with its tests. A folder's path starts at `base`.
pub fn load(pack: &Reference, base: &Path) -> Done<Vec<(Config, Arc<Policy>)>> {
    let folder = pack.open(base)?;
    folder.check_edition(pack.edition)?;
    let upstream = if is_name(&folder.name) {
        &folder.name
    } else {
        "pack"
    };
    let mut set_ups = Vec::new();
    for edition in folder.editions() {
        let tests = folder.tests(edition, upstream);
        let named = Reference {
            edition,
            ..pack.clone()
        };
        // Nothing is ever sent to this address, and no token has this digest.
        let file = json!({
            "version": 1,
            "upstreams": { upstream: { "url": "https://pack.invalid", "pack": named.to_string() } },
            "agents": { "bot": { "token_sha256": "0".repeat(64), "tools": "*", "accounts": ["Shop"] } },
            "people": { "lead-1": { "roles": ["lead"] } },
        });
        let source = Source::new("the tests' configuration", &format!("{file:#}"));
        let config = Config::parse(&source, &base.join("tests"), &Folders::new())
            .map_err(|problems| problems.render())?;
        let policy = Policy::compile(
            &config,
            tests.as_slice(),
            &Default::default(),
            &Memory::default(),
        )
        .map_err(|problems| problems.render())?;
        if edition == folder.newest_edition() {
            check_rights(&config, &policy).map_err(|problems| problems.render())?;
        }
        set_ups.push((config, Arc::new(policy)));
    }
    Ok(set_ups)
}

/// A misspelt `for` would silently take a check out of `doctor`. Only the newest edition has every tool.
fn check_rights(config: &Config, policy: &Policy) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let packs = config
        .upstreams
        .values()
        .flat_map(|upstream| &upstream.pack);
    let rights = packs.flat_map(|pack| &pack.rights);
    for text in rights.flat_map(|right| &right.targets) {
        let target = Target::new(text);
        let mut tools = policy.tools.values();
        let is_known = tools.any(|tool| target.closeness(&tool.name, &tool.action).is_some());
        if !is_known && text.value != Right::FOR_RECONCILE {
            let problem = text.problem("the pack has no such tool or action");
            problems.add(problem.help("name one that it has, or `reconcile`"));
        }
    }
    problems.finish(())
}
