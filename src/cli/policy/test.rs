//! `policy test`: runs the tests in the policy files, and names the rules and limits that none reached.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use serde_json::{Value as Json, json};

use super::pack_tests;
use crate::{
    cli::{Context, Done, output::count},
    domain::time::Time,
    policy::{
        Policy,
        config::{Config, pack::Reference},
        file::TestFile,
        simulate::{Simulation, differences},
    },
};

/// How one test went. It passed if it has no problems.
struct TestResult<'a> {
    test: &'a TestFile,
    problems: Vec<String>,
    /// The rules that its call matched, and the limits that it went above.
    reached: Vec<String>,
}

/// Runs the policy's tests, and those of each pack that it has from a folder.
pub fn run(context: &Context, config: &Config, policy: &Arc<Policy>, strict: bool) -> Done {
    let mut results = TestResult::play_all(config, policy);
    let unreached = unreached(policy, &results);
    let packs = config
        .upstreams
        .values()
        .flat_map(|upstream| &upstream.pack);
    let on_disk: BTreeMap<_, _> = packs
        .filter_map(|pack| Some((pack.reference.path(&config.folder)?, &pack.reference)))
        .collect();
    let mut set_ups = Vec::new();
    for pack in on_disk.into_values() {
        set_ups.extend(pack_tests::load(pack, &config.folder)?);
    }
    for (config, policy) in &set_ups {
        results.extend(TestResult::play_all(config, policy));
    }
    report(context, &results, policy.warnings(config), &unreached)?;
    all_passed(&results)
        .map_err(|failed| format!("{failed}; `policy explain --test NAME` traces one"))?;
    if strict && !unreached.is_empty() {
        return Err("with --strict, every rule and limit needs a test that reaches it".into());
    }
    Ok(())
}

/// Runs only a pack's own tests.
pub fn run_pack(context: &Context, pack: &str) -> Done {
    let set_ups = pack_tests::load(&Reference::parse(pack), Path::new(""))?;
    let results: Vec<_> = set_ups
        .iter()
        .flat_map(|(config, policy)| TestResult::play_all(config, policy))
        .collect();
    if results.is_empty() {
        return Err(format!("the pack `{pack}` has no tests; put some in its tests.yaml").into());
    }
    report(context, &results, BTreeSet::new(), &[])?;
    Ok(all_passed(&results)?)
}

fn all_passed(results: &[TestResult<'_>]) -> Result<(), String> {
    match results.iter().filter(|result| !result.passed()).count() {
        0 => Ok(()),
        failed => Err(format!("{} failed", count(failed, "test"))),
    }
}

/// Prints the results.
fn report(
    context: &Context,
    results: &[TestResult<'_>],
    warnings: BTreeSet<String>,
    unreached: &[&str],
) -> Done {
    let passed = results.iter().filter(|result| result.passed()).count();
    let failed = results.len() - passed;
    let mut text: String = results.iter().map(TestResult::describe).collect();
    if results.is_empty() {
        text += "The files have no `tests`.\n";
    } else {
        text += &format!("\n{passed} passed, {failed} failed.\n");
    }
    for warning in warnings {
        text += &format!("warning: {warning}\n");
    }
    if !unreached.is_empty() {
        text += &format!("No test reached: {}", unreached.join(", "));
    }
    let tests: Vec<_> = results.iter().map(TestResult::to_json).collect();
    context.show(
        &json!({ "passed": passed, "failed": failed, "tests": tests, "unreached": unreached }),
        text,
    )
}

/// The names of the rules and limits that no test reached, in order.
fn unreached<'p>(policy: &'p Policy, results: &[TestResult<'_>]) -> Vec<&'p str> {
    let rules = policy
        .rules
        .iter()
        .filter(|rule| !rule.is_of_pack)
        .map(|rule| rule.cause.name.as_str());
    let limits = policy.limits.iter().map(|limit| limit.cause.name.as_str());
    let mut names: BTreeSet<_> = rules.chain(limits).collect();
    for name in results.iter().flat_map(|result| &result.reached) {
        names.remove(name.as_str());
    }
    names.into_iter().collect()
}

impl<'a> TestResult<'a> {
    fn play_all(config: &Config, policy: &'a Arc<Policy>) -> Vec<Self> {
        policy
            .tests
            .iter()
            .map(|test| Self::play(config, policy, test))
            .collect()
    }

    fn play(config: &Config, policy: &Arc<Policy>, test: &'a TestFile) -> Self {
        let simulated = Simulation::of_test(config, policy, test, Time::now());
        let problems = match &simulated {
            Ok(result) => differences(&test.expect, result),
            Err(error) => vec![error.to_string()],
        };
        let reached = match &simulated {
            Ok(Ok(judged)) => judged.reached(),
            _ => Vec::new(),
        };
        Self {
            test,
            problems,
            reached,
        }
    }

    fn passed(&self) -> bool {
        self.problems.is_empty()
    }

    fn describe(&self) -> String {
        let name = &self.test.name;
        if self.passed() {
            return format!("ok    {name}\n");
        }
        let problems = self.problems.join("\n      ");
        format!("FAIL  {name} ({})\n      {problems}\n", name.place)
    }

    fn to_json(&self) -> Json {
        json!({
            "name": self.test.name.value,
            "place": self.test.name.place.to_string(),
            "passed": self.passed(),
            "problems": self.problems,
        })
    }
}
