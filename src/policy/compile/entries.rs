//! Compiles the entries that cover tools: authority, rules, limits, repeats, redaction and answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{Compiler, named, names::Stage};
use crate::{
    domain::{
        call::{Cause, Effect, Inputs, Requirement, Tag},
        money::{Money, Threshold},
        redact::Selector,
        time::{millis, parse_duration},
        wire::json,
    },
    policy::{
        Limit, Rule, Tool,
        config::{Person, Target, duration},
        decide::{Authority, Repeat},
        file::{ApproversFile, LimitFile},
        yaml::{At, List, Place, check_name, suggest},
    },
};

const REPEAT_WINDOW: Duration = Duration::from_secs(86_400);
const PATTERN_BYTES: usize = 1 << 20;

type Text = At<String>;

/// The keys that rules, limits and repeats share.
struct Consequence<'f> {
    effect: &'f At<Effect>,
    approvers: &'f Option<At<ApproversFile>>,
    expires: &'f Option<Text>,
    reason: &'f Option<String>,
    answer: &'f Option<Text>,
}

impl Compiler<'_> {
    /// Calls `each` for every tool that `targets` covers.
    fn cover(
        &mut self,
        targets: &List,
        tools: &mut [Tool],
        mut each: impl FnMut(&mut Self, &mut Tool),
    ) {
        for index in self.covered(targets, &named(tools)).into_keys() {
            each(self, &mut tools[index]);
        }
    }

    pub(super) fn authority(&mut self, tools: &mut [Tool]) {
        for file in self.files.iter().flat_map(|file| &file.authority) {
            self.check_role(&file.role);
            let row = Arc::new(Authority {
                role: file.role.to_string(),
                up_to: self.threshold(&file.up_to),
            });
            self.cover(&file.targets, tools, |this, tool| {
                this.check_measurable(&file.up_to, tool);
                tool.authority.get_or_insert_default().push(row.clone());
            });
        }
        // A second route to the same action must not escape the table.
        let governed: Vec<_> = tools
            .iter()
            .filter(|tool| tool.authority.is_some())
            .map(|tool| tool.action.clone())
            .collect();
        for tool in tools
            .iter_mut()
            .filter(|tool| governed.contains(&tool.action))
        {
            tool.authority.get_or_insert_default();
        }
    }

    pub(super) fn rules(&mut self, tools: &mut [Tool]) -> Vec<Arc<Rule>> {
        self.check_unique_names();
        let mut files: Vec<_> = self.files.iter().flat_map(|file| &file.rules).collect();
        files.sort_by_key(|file| &file.name);
        let mut rules = Vec::new();
        for file in files {
            let (right, wrong, advice) = match file.effect.value {
                Effect::Allow => (
                    &file.up_to,
                    &file.over,
                    "an allow takes `up_to`, not `over`",
                ),
                _ => (
                    &file.over,
                    &file.up_to,
                    "a hold or a deny takes `over`, not `up_to`",
                ),
            };
            if let Some(wrong) = wrong {
                let help =
                    "a currency that is not listed counts as above, so this would let it through";
                self.problems.add(wrong.place.problem(advice).help(help));
            }
            if file.otherwise && file.effect.value != Effect::Hold {
                self.problems.add(
                    file.effect
                        .problem("`otherwise` belongs to a hold")
                        .help("what no rule matches is denied already"),
                );
            }
            let (effect, approvers, expires) = (&file.effect, &file.approvers, &file.expires);
            let cause = self.cause(
                &file.name,
                &Consequence {
                    effect,
                    approvers,
                    expires,
                    reason: &file.reason,
                    answer: &file.answer,
                },
            );
            let rule = Arc::new(Rule {
                cause: Arc::new(Cause {
                    note: file.note.clone(),
                    labels: file.labels.clone(),
                    ..cause
                }),
                when: self.optional_expr(&file.when),
                threshold: self.threshold(right),
                otherwise: file.otherwise,
                shadow: file.shadow,
            });
            self.cover(&file.targets, tools, |this, tool| {
                this.check_names(&rule.when, tool, Stage::Judge);
                this.check_measurable(right, tool);
                this.check_authority(approvers, tool);
                tool.rules.push(rule.clone());
            });
            rules.push(rule);
        }
        rules
    }

    pub(super) fn limits(&mut self, tools: &mut [Tool]) -> Vec<Arc<Limit>> {
        let mut files: Vec<_> = self.files.iter().flat_map(|file| &file.limits).collect();
        files.sort_by_key(|file| &file.name);
        files
            .into_iter()
            .filter_map(|file| self.limit(file, tools))
            .collect()
    }

    fn limit(&mut self, file: &LimitFile, tools: &mut [Tool]) -> Option<Arc<Limit>> {
        if file.effect.value == Effect::Allow {
            self.problems.add(
                file.effect
                    .problem("a limit never allows")
                    .help("use `hold` or `deny`"),
            );
        }
        if file.total.is_none() && file.count.is_none() {
            self.problems.add(
                file.name
                    .problem("this limit bounds nothing")
                    .help("give it a `total`, a `count` or both"),
            );
        }
        let (effect, approvers, expires) = (&file.effect, &file.approvers, &file.expires);
        let cause = self.cause(
            &file.name,
            &Consequence {
                effect,
                approvers,
                expires,
                reason: &file.reason,
                answer: &file.answer,
            },
        );
        let (when, per) = (
            self.optional_expr(&file.when),
            self.exprs(List::items(&file.per)),
        );
        let window = self.problems.read(&file.window, parse_duration)?;

        // All that decides which calls share a counter, down to how each tool derives what is read.
        let mut definition = vec![json::write(&(
            file.targets.texts(),
            effect.value,
            millis(window),
            when.is_some(),
        ))];
        definition.extend(when.iter().chain(&per).map(|expr| expr.source.to_string()));
        self.cover(&file.targets, tools, |this, tool| {
            this.check_names(when.iter().chain(&per), tool, Stage::Judge);
            this.check_measurable(&file.total, tool);
            this.check_authority(approvers, tool);
            definition
                .extend(tool.derivation_of(when.iter().chain(&per).flat_map(|expr| &expr.paths)));
        });
        if (when.is_some() || !per.is_empty())
            && self
                .config
                .retention
                .details
                .is_some_and(|kept| kept < window)
        {
            let problem = file.window.problem(
                "`retention.details` would erase what this limit needs to count calls again",
            );
            self.problems
                .add(problem.help("keep details at least as long as this window"));
        }
        let meter = Tag::of(&definition);

        let limit = Arc::new(Limit {
            cause: Arc::new(Cause {
                note: file.note.clone(),
                labels: file.labels.clone(),
                ..cause
            }),
            targets: file.targets.items.iter().map(Target::new).collect(),
            total: self.threshold(&file.total),
            count: file.count.map(i64::from),
            when,
            per,
            window,
            meter,
        });
        self.cover(&file.targets, tools, |_, tool| {
            tool.limits.push(limit.clone())
        });
        Some(limit)
    }

    pub(super) fn repeats(&mut self, tools: &mut [Tool]) {
        let default = Arc::new(Repeat {
            cause: Arc::new(Cause {
                name: "repeat".into(),
                ..Cause::default()
            }),
            by: None,
            window: REPEAT_WINDOW,
        });
        tools
            .iter_mut()
            .filter(|tool| tool.has_amount() && !tool.read)
            .for_each(|tool| tool.repeat = Some(default.clone()));
        let mut claims = Claims::new();
        for file in self.files.iter().flat_map(|file| &file.repeats) {
            let place = &file.targets.place;
            let effect = &file.effect.clone().unwrap_or(At {
                value: Effect::Deny,
                place: place.clone(),
            });
            let (approvers, expires) = (&file.approvers, &file.expires);
            let repeat = Arc::new(Repeat {
                cause: Arc::new(self.cause(
                    "repeat",
                    &Consequence {
                        effect,
                        approvers,
                        expires,
                        reason: &file.reason,
                        answer: &file.answer,
                    },
                )),
                by: file.by.as_ref().map(|by| self.exprs(&by.items)),
                window: duration(&file.window, &mut self.problems).unwrap_or(REPEAT_WINDOW),
            });
            for (index, closeness) in self.covered(&file.targets, &named(tools)) {
                let tool = &mut tools[index];
                self.check_names(repeat.by.iter().flatten(), tool, Stage::Judge);
                self.check_authority(approvers, tool);
                if self.claim(&mut claims, (index, "repeats"), closeness, place) && !tool.read {
                    tool.repeat = Some(repeat.clone());
                }
            }
        }
    }

    pub(super) fn redactions(&mut self, tools: &mut [Tool]) {
        let pattern = |text: &str| {
            regex::RegexBuilder::new(text)
                .size_limit(PATTERN_BYTES)
                .build()
                .map_err(|error| {
                    format!(
                        "this is not a regular expression; {}",
                        error.to_string().lines().last().unwrap_or_default()
                    )
                })
        };
        for file in self.files.iter().flat_map(|file| &file.redact) {
            let mut selectors = |list: &List| -> Vec<Selector> {
                list.items
                    .iter()
                    .filter_map(|text| self.problems.read(text, str::parse))
                    .collect()
            };
            let (fields, keep) = (
                file.fields.as_ref().map(&mut selectors),
                file.keep.as_ref().map(&mut selectors),
            );
            let patterns: Vec<_> = List::items(&file.patterns)
                .iter()
                .filter_map(|text| self.problems.read(text, pattern))
                .collect();
            self.cover(&file.targets, tools, |_, tool| {
                let is_mcp = tool.upstream.protocol == crate::policy::config::file::Protocol::Mcp;
                let widen = |all: &Vec<Selector>| -> Vec<_> {
                    all.iter()
                        .cloned()
                        .chain(all.iter().filter(|_| is_mcp).map(Selector::in_mcp_result))
                        .collect()
                };
                tool.redaction.fields.extend(fields.iter().flat_map(widen));
                tool.redaction.keep.extend(keep.iter().map(widen));
                tool.redaction.detect.extend(&file.detect);
                tool.redaction.patterns.extend_from_slice(&patterns);
            });
        }
    }

    pub(super) fn answers(&mut self, tools: &mut [Tool]) {
        let mut claims = Claims::new();
        for file in self.files.iter().flat_map(|file| &file.answers) {
            let covered = self.covered(&file.targets, &named(tools));
            for (state, text) in file.entries() {
                self.check_template(text);
                for (index, closeness) in &covered {
                    if self.claim(&mut claims, (*index, state), *closeness, &text.place) {
                        Arc::make_mut(&mut tools[*index].answers)
                            .insert(state.into(), text.to_string());
                    }
                }
            }
        }
    }

    /// Where one entry applies, a tool's name beats its action, which beats a glob. A tie is an error.
    fn claim(
        &mut self,
        claims: &mut Claims,
        key: (usize, &'static str),
        closeness: u8,
        place: &Place,
    ) -> bool {
        let rivals = claims.entry(key).or_default();
        if let Some(other) = rivals.insert(closeness, place.clone()) {
            self.problems.add(
                place
                    .problem(format!("{other} sets `{}` for the same tool", key.1))
                    .help("keep one, or narrow its `for`"),
            );
        }
        rivals.keys().max() == Some(&closeness)
    }

    fn cause(&mut self, name: &str, file: &Consequence<'_>) -> Cause {
        match (
            file.effect.value == Effect::Hold,
            file.approvers.is_some(),
            file.expires.is_some(),
        ) {
            (true, false, _) => self.problems.add(
                file.effect
                    .problem("a hold needs `approvers`")
                    .help("add `approvers: { roles: [finance] }`"),
            ),
            (false, true, _) | (false, _, true) => self.problems.add(
                file.effect
                    .problem("only a hold has `approvers` and `expires`")
                    .help("remove them, or write `effect: hold`"),
            ),
            _ => {}
        }
        file.answer
            .iter()
            .for_each(|text| self.check_template(text));
        let requirement = file.approvers.as_ref().map(|approvers| {
            approvers
                .roles
                .items
                .iter()
                .for_each(|role| self.check_role(role));
            let quorum = approvers.quorum.as_deref().copied().map_or(1, usize::from);
            if quorum == 0 || approvers.roles.items.is_empty() {
                self.problems.add(
                    approvers
                        .problem("nobody would have to sign")
                        .help("give a role, and a `quorum` of 1 or more"),
                );
            }
            Requirement {
                rule: name.into(),
                roles: approvers.roles.texts(),
                quorum,
                passkey: approvers.passkey,
            }
        });
        Cause {
            name: name.into(),
            effect: file.effect.value,
            reason: file.reason.clone(),
            answer: file.answer.as_ref().map(At::to_string),
            requirement,
            expires: duration(file.expires, &mut self.problems),
            ..Cause::default()
        }
    }

    fn threshold(&mut self, list: &Option<List>) -> Option<Threshold> {
        let list = list.as_ref()?;
        if list.items.is_empty() {
            self.problems.add(
                list.place
                    .problem("this lists no amount")
                    .help("write one for each currency: `[100 USD, 90 EUR]`"),
            );
        }
        let mut threshold = Threshold::default();
        for text in &list.items {
            let figure = self
                .problems
                .read(text, |text| match text.parse::<Money>()? {
                    money if threshold.figure(money.currency).is_some() => Err(format!(
                        "{} is listed twice; keep one figure",
                        money.currency.code()
                    )),
                    money => Ok(money),
                });
            threshold.0.extend(figure);
        }
        Some(threshold)
    }

    fn check_measurable(&mut self, threshold: &Option<List>, tool: &Tool) {
        if let Some(list) = threshold.as_ref().filter(|_| !tool.has_amount()) {
            let problem = list.place.problem(format!(
                "`{}` has no amount to compare with this",
                tool.name
            ));
            self.problems
                .add(problem.help("give the tool an `amount`, or narrow this entry's `for`"));
        }
    }

    fn check_role(&mut self, role: &Text) {
        let held = || self.config.directory.roles();
        if Person::BUILT_IN_ROLES.contains(&role.as_str()) {
            self.problems.add(
                role.problem(format!("`{role}` never approves"))
                    .help("give approvers a role of their own"),
            );
        } else if !held().any(|known| *known == role.value) {
            let own = held().filter(|known| !Person::BUILT_IN_ROLES.contains(&known.as_str()));
            self.problems.add(
                role.problem(format!(
                    "nobody under `people` or `login` has the role `{role}`"
                ))
                .help(suggest(role, own)),
            );
        }
    }

    fn check_authority(&mut self, approvers: &Option<At<ApproversFile>>, tool: &Tool) {
        let Some(rows) = &tool.authority else { return };
        for role in approvers
            .iter()
            .flat_map(|approvers| &approvers.roles.items)
        {
            if !rows.iter().any(|row| row.role == role.value) {
                let problem =
                    role.problem(format!("`{role}` has no authority row for `{}`", tool.name));
                self.problems.add(problem.help(format!(
                    "add `{{ role: {role}, for: {}, up_to: […] }}` under `authority`",
                    tool.action
                )));
            }
        }
    }

    fn check_template(&mut self, text: &Text) {
        for piece in text.split('{').skip(1) {
            let name = piece.split_once('}').map_or(piece, |(name, _)| name);
            if !Inputs::PLACEHOLDERS.contains(&name) || !piece.contains('}') {
                let problem = text
                    .place
                    .word(name)
                    .problem(format!("an answer cannot show `{{{name}}}`"));
                self.problems
                    .add(problem.help(suggest(name, Inputs::PLACEHOLDERS)));
            }
        }
    }

    fn check_unique_names(&mut self) {
        let rules = self
            .files
            .iter()
            .flat_map(|file| &file.rules)
            .map(|rule| &rule.name);
        let mut seen = BTreeMap::new();
        for name in rules.chain(
            self.files
                .iter()
                .flat_map(|file| &file.limits)
                .map(|limit| &limit.name),
        ) {
            check_name(name, &mut self.problems);
            if let Some(first) = seen.insert(name, &name.place) {
                self.problems.add(
                    name.problem(format!("the name `{name}` is also used at {first}"))
                        .help("rename one"),
                );
            }
        }
    }
}

/// For each tool and key, the entries that set it, by how exactly they name the tool.
type Claims = BTreeMap<(usize, &'static str), BTreeMap<u8, Place>>;
