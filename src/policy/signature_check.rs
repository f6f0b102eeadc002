//! Checks, from an export alone, that each held call was sent with the signatures that it needed.
//!
//! It shares no code with the count that the gateway makes before sending, so a fault there shows here.

mod written_rules;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;

use self::written_rules::WrittenRules;
use crate::domain::{
    audit::{AuditEvent, Line, config_summary::ConfigSummary},
    call::{CallEvent, CallId, Delegation, Requirement, State},
    time::Time,
};

/// How many faults are named. All are counted.
const MAX_NAMED: usize = 1000;
/// How many policies, and how many configurations, stay in memory.
const MAX_KEPT: usize = 64;

#[derive(Default, Serialize)]
pub struct Checked {
    /// Calls that policy allowed, and that needed nobody.
    pub sent_automatically: u64,
    /// Held calls that had all that they needed.
    pub signed_as_required: u64,
    /// Held calls whose first records were pruned, or that an earlier release sent without saying who had which role.
    pub unchecked: u64,
    pub faulty: u64,
    pub faults: Vec<Fault>,
}

#[derive(Serialize)]
pub struct Fault {
    pub call: CallId,
    pub problem: String,
}

/// One pass over the records, in order.
pub struct SignatureCheck<'a> {
    /// Gives the text of one of the export's policies or configurations.
    read: &'a dyn Fn(&str) -> Option<String>,
    is_pruned: bool,
    /// A `config.changed` has come, so the first release wrote nothing from here on.
    has_configs: bool,
    configs: HashMap<String, ConfigSummary>,
    policies: HashMap<String, WrittenRules>,
    /// The calls that are open, and were held.
    held: HashMap<CallId, Held>,
    /// By id: those that have started and not been ended. They lack their terms if those were erased.
    delegations: BTreeMap<String, (Line, Option<Delegation>)>,
    checked: Checked,
}

#[derive(Default)]
struct Held {
    /// When its latest wait began. `None` if that record was pruned.
    since: Option<Time>,
    signatures: Vec<Line>,
    /// The first release took one of them. Its records name no configuration, and no groups or passkeys either.
    has_older_signature: bool,
    policies: BTreeSet<String>,
    /// A call that met a 429 starts again.
    is_counted: bool,
}

enum Verdict {
    Signed,
    Unchecked,
    Faulty(String),
}

impl<'a> SignatureCheck<'a> {
    pub fn new(read: &'a dyn Fn(&str) -> Option<String>, is_pruned: bool) -> Self {
        Self {
            read,
            is_pruned,
            has_configs: false,
            configs: HashMap::new(),
            policies: HashMap::new(),
            held: HashMap::new(),
            delegations: BTreeMap::new(),
            checked: Checked::default(),
        }
    }

    pub fn finish(self) -> Checked {
        self.checked
    }

    pub fn add(&mut self, line: Line, details: Option<&str>) {
        self.has_configs |= line.event == AuditEvent::ConfigChanged.name();
        let event = line.event.strip_prefix("call.").and_then(CallEvent::named);
        let (Some(id), Some(event)) = (line.call, event) else {
            return self.follow_delegations(line, details);
        };
        match event {
            CallEvent::Became(State::PendingApproval) => {
                let held = self.held.entry(id).or_default();
                held.since = Some(line.time);
                held.signatures.clear();
                held.has_older_signature = false;
                held.policies.extend(line.policy);
            }
            CallEvent::Signed => {
                let held = self.held.entry(id).or_default();
                held.has_older_signature |= line.config.is_none() && !self.has_configs;
                held.signatures.push(line);
            }
            CallEvent::Became(State::Executing)
                if line.step == Some(1) && !self.held.contains_key(&id) =>
            {
                self.checked.sent_automatically += 1;
            }
            CallEvent::Became(State::Executing) => self.check_start(id, &line),
            CallEvent::Became(state) if !state.is_open() => {
                self.held.remove(&id);
            }
            _ => {}
        }
    }

    fn follow_delegations(&mut self, line: Line, details: Option<&str>) {
        #[derive(serde::Deserialize)]
        struct Terms {
            delegation: Delegation,
        }
        let Some(id) = line.name.clone() else { return };
        if line.event == AuditEvent::DelegationStarted.name() {
            let terms = details.and_then(|text| serde_json::from_str::<Terms>(text).ok());
            self.delegations
                .insert(id, (line, terms.map(|terms| terms.delegation)));
        } else if line.event == AuditEvent::DelegationEnded.name() {
            self.delegations.remove(&id);
        }
    }

    fn check_start(&mut self, id: CallId, start: &Line) {
        let mut held = self.held.remove(&id).unwrap_or_default();
        held.policies.extend(start.policy.clone());
        self.load_files(&held, start);
        match self.verdict(&held, start) {
            Verdict::Faulty(problem) => {
                self.checked.faulty += 1;
                if self.checked.faults.len() < MAX_NAMED {
                    self.checked.faults.push(Fault { call: id, problem });
                }
            }
            _ if held.is_counted => {}
            Verdict::Signed => self.checked.signed_as_required += 1,
            Verdict::Unchecked => self.checked.unchecked += 1,
        }
        held.is_counted = true;
        self.held.insert(id, held);
    }

    fn load_files(&mut self, held: &Held, start: &Line) {
        if self.configs.len().max(self.policies.len()) > MAX_KEPT {
            self.configs.clear();
            self.policies.clear();
        }
        for hash in held
            .signatures
            .iter()
            .chain([start])
            .flat_map(|line| &line.config)
        {
            if !self.configs.contains_key(hash)
                && let Some(config) =
                    (self.read)(hash).and_then(|text| serde_json::from_str(&text).ok())
            {
                self.configs.insert(hash.clone(), config);
            }
        }
        for hash in &held.policies {
            if !self.policies.contains_key(hash)
                && let Some(text) = (self.read)(hash)
            {
                self.policies
                    .insert(hash.clone(), WrittenRules::read(&text));
            }
        }
    }

    fn verdict(&self, held: &Held, start: &Line) -> Verdict {
        if held.has_older_signature || (start.config.is_none() && !self.has_configs) {
            return Verdict::Unchecked;
        }
        let Some(hash) = &start.config else {
            return Verdict::Faulty("it was sent with no word of who had which role".into());
        };
        let Some(config) = self.configs.get(hash) else {
            return Verdict::Faulty(format!("its configuration, {hash}, cannot be read"));
        };
        let Some(since) = held.since else {
            return self
                .unless_pruned("it was started as an approved call, and was never held".into());
        };
        if start.requirements.is_empty() {
            return Verdict::Faulty("it was held, and was sent with no requirement".into());
        }
        for rule in &start.rules {
            let policies = held
                .policies
                .iter()
                .filter_map(|hash| self.policies.get(hash));
            if WrittenRules::ask_more(policies, rule, &start.requirements) {
                return Verdict::Faulty(format!(
                    "the policy's `{rule}` asks for more than was required of it"
                ));
            }
        }
        let unmet = |trusts_delegations| {
            let mut chains = Requirement::chains(&start.requirements);
            chains.find_map(|stages| {
                self.first_unmet(stages, since, held, start, config, trusts_delegations)
            })
        };
        match unmet(false) {
            None => Verdict::Signed,
            // The delegation's own record may be among the pruned ones.
            Some(_) if self.is_pruned && unmet(true).is_none() => Verdict::Unchecked,
            Some(needed) => Verdict::Faulty(format!(
                "`{}` needed {needed}, and did not have that",
                needed.rule
            )),
        }
    }

    fn unless_pruned(&self, problem: String) -> Verdict {
        if self.is_pruned {
            Verdict::Unchecked
        } else {
            Verdict::Faulty(problem)
        }
    }

    /// Stages take signatures in order, and nobody stands behind two of one rule's.
    fn first_unmet<'r>(
        &self,
        stages: &'r [Requirement],
        mut opened_at: Time,
        held: &Held,
        start: &Line,
        config: &ConfigSummary,
        trusts_delegations: bool,
    ) -> Option<&'r Requirement> {
        let mut signatures = held
            .signatures
            .iter()
            .filter(|given| given.digest == start.digest);
        let mut used = HashSet::new();
        for stage in stages {
            let escalates_at = stage
                .escalate
                .as_ref()
                .map(|escalation| opened_at + escalation.after());
            let mut count = 0;
            while count < stage.quorum.max(1) {
                let Some(given) = signatures.next() else {
                    return Some(stage);
                };
                let mut roles = Vec::from_iter(&stage.roles);
                if escalates_at.is_some_and(|at| at <= given.time) {
                    roles.extend(stage.escalation_roles());
                }
                let behind: Vec<_> = given.on_behalf_of.iter().chain([&given.actor]).collect();
                let agent = start.agent.as_deref().unwrap_or_default();
                let counts = behind
                    .iter()
                    .all(|person| !used.contains(person) && !config.owns(person, agent))
                    && (given.passkey || !stage.passkey)
                    && self.had_its_roles(given)
                    && roles.iter().any(|role| {
                        has_role(config, given, role)
                            && (trusts_delegations || self.may_sign_as(given, role, start.time))
                    });
                if counts {
                    count += 1;
                    used.extend(behind);
                    opened_at = given.time;
                }
            }
        }
        None
    }

    /// Whether the signer had, when they signed, the roles that their record names.
    fn had_its_roles(&self, given: &Line) -> bool {
        let holder = given.on_behalf_of.as_ref().unwrap_or(&given.actor);
        let has = |config: &ConfigSummary| {
            given
                .roles
                .iter()
                .all(|role| config.has_role(holder, &given.groups, role))
        };
        given
            .config
            .as_ref()
            .and_then(|hash| self.configs.get(hash))
            .is_some_and(has)
    }

    /// Whether a delegate's signature has a delegation of the role behind it. Anyone may sign in their own name.
    fn may_sign_as(&self, given: &Line, role: &String, now: Time) -> bool {
        let Some(giver) = &given.on_behalf_of else {
            return true;
        };
        let covers = |(started, terms): &(Line, Option<Delegation>)| {
            started.actor == *giver
                && started.roles.contains(role)
                && terms
                    .as_ref()
                    .is_none_or(|terms| terms.to == given.actor && terms.until > now)
        };
        self.delegations.values().any(covers)
    }
}

/// Whether the signer has the role, or the person for whom they signed.
fn has_role(config: &ConfigSummary, given: &Line, role: &str) -> bool {
    match &given.on_behalf_of {
        Some(giver) => config.has_role(giver, &[], role),
        None => config.has_role(&given.actor, &given.groups, role),
    }
}

#[cfg(test)]
mod tests;
