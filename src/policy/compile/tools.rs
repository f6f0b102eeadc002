//! Compiles tools, with their extensions and facts.

use std::{collections::BTreeMap, sync::Arc};

use super::{Compiler, Named, named, names::Stage};
use crate::{
    domain::{call::State, money::Units, redact},
    policy::{
        Tool,
        config::{
            UpstreamConfig,
            file::{Or, Protocol},
        },
        derive::{CurrencySource, Fact, Step, Work},
        expr::{Functions, touches},
        file::{AmountFile, Body, ExtendFile, OutcomeFile, ToolFile, Unit},
        outcome::OutcomeRule,
        route::Route,
        schema::Schema,
        yaml::{At, Entries, List, check_name, suggest},
    },
};

type Text = At<String>;

impl<'a> Compiler<'a> {
    pub(super) fn tools(&mut self, policy_hash: &str) -> Vec<Tool> {
        let mut entries: BTreeMap<&Text, &'a ToolFile> = BTreeMap::new();
        for (name, file) in self.files.iter().flat_map(|file| &file.tools) {
            [name]
                .into_iter()
                .chain(&file.action)
                .for_each(|name| check_name(name, &mut self.problems));
            if let Some((first, _)) = entries.get_key_value(name) {
                let problem = name.problem(format!(
                    "the tool `{name}` is also defined at {}",
                    first.place
                ));
                self.problems
                    .add(problem.help("rename one, or amend the first with `extend`"));
            }
            entries.insert(name, file);
        }
        let names: Vec<_> = (entries.iter())
            .map(|(name, file)| Named {
                tool: name,
                action: file.action.as_ref().unwrap_or(name),
                upstream: &file.upstream,
            })
            .collect();
        let (mut extensions, mut facts) =
            (vec![Vec::new(); names.len()], vec![Vec::new(); names.len()]);
        for file in self.files {
            for extension in &file.extend {
                self.covered(&extension.targets, &names)
                    .into_keys()
                    .for_each(|index| extensions[index].push(extension));
            }
            for (name, entry) in &file.facts {
                let covered = self.covered(&entry.targets, &names);
                let Some(fact) = self.fact(name, entry) else {
                    continue;
                };
                covered
                    .into_keys()
                    .for_each(|index| facts[index].push((name, fact.clone())));
            }
        }
        (entries.iter().zip(extensions).zip(facts))
            .filter_map(|(((name, file), extensions), facts)| {
                self.tool(name, file, &extensions, facts, policy_hash)
            })
            .collect()
    }

    pub(super) fn upstream(&mut self, name: &Text) -> Option<Arc<UpstreamConfig>> {
        let upstreams = &self.config.upstreams;
        let unknown = || {
            name.problem(format!("`{name}` is not under `upstreams`"))
                .help(suggest(name, upstreams.keys()))
        };
        self.problems
            .keep(upstreams.get(&name.value).cloned().ok_or_else(unknown))
    }

    fn tool(
        &mut self,
        name: &Text,
        file: &ToolFile,
        extensions: &[&ExtendFile],
        facts: Vec<(&Text, Arc<Fact>)>,
        policy_hash: &str,
    ) -> Option<Tool> {
        let upstream = self.upstream(&file.upstream)?;
        let pack = upstream.pack.as_ref().map(|pack| &pack.settings);
        let routes = self.routes(name, file, upstream.protocol);
        let reads = routes
            .iter()
            .filter(|route| matches!(route.method.as_str(), "GET" | "HEAD"))
            .count();
        if reads > 0 && reads < routes.len() && !file.read {
            self.problems.add(
                name.problem("a tool's routes must be all reads or all writes")
                    .help("split the tool"),
            );
        }
        let in_every = |name: &str| {
            routes
                .iter()
                .all(|route| route.parameters().any(|other| other == name))
        };
        let parameters: Vec<_> = routes
            .iter()
            .flat_map(Route::parameters)
            .map(|name| (name.to_owned(), in_every(name)))
            .collect();
        let more_args: Vec<_> = extensions
            .iter()
            .flat_map(|extension| &extension.args)
            .collect();
        let units = Units {
            major: matches!(file.amount.as_deref(), Some(Or::Mapping(amount)) if amount.unit == Unit::Major),
            decimals: (pack.iter().flat_map(|pack| &pack.decimals))
                .filter_map(|(code, decimals)| {
                    Some((self.problems.read(code, str::parse)?, *decimals))
                })
                .collect(),
        };
        let work = self.work(file, extensions, facts);
        let tool = Tool {
            name: name.to_string(),
            description: file.description.clone(),
            action: file.action.as_ref().unwrap_or(name).to_string(),
            read: file.read || reads > 0,
            routes,
            schema: self.problems.keep(Schema::new(
                file.args.as_ref(),
                &more_args,
                &parameters,
                &name.place,
            ))?,
            body: file.body,
            query: file.query.as_ref().map(List::texts),
            judged_headers: Default::default(),
            matcher: self.optional_expr(&file.matcher),
            account: file
                .account
                .as_ref()
                .or(pack.and_then(|pack| pack.account.as_ref()))
                .and_then(|text| self.expr(text)),
            steps: self.order(work),
            outcomes: file
                .outcome
                .iter()
                .filter_map(|entry| self.outcome(entry))
                .collect(),
            provider_id: self.optional_expr(&file.provider_id),
            redaction: redact::Rules {
                binary: file.binary,
                ..redact::Rules::default()
            },
            functions: Functions::new(units.clone()),
            units,
            upstream: upstream.clone(),
            rules: Vec::new(),
            limits: Vec::new(),
            authority: None,
            repeat: None,
            answers: Arc::default(),
            policy_hash: policy_hash.into(),
        };
        let declared = &tool.schema.root.properties;
        for name in List::items(&file.query)
            .iter()
            .filter(|name| !declared.contains_key(name.as_str()))
        {
            let problem = name.problem(format!("`{name}` is not one of this tool's `args`"));
            self.problems
                .add(problem.help(suggest(name, declared.keys())));
        }
        self.check_names(&tool.matcher, &tool, Stage::Match);
        self.check_names(&tool.account, &tool, Stage::Account);
        self.check_names(
            tool.steps.iter().flat_map(|step| step.work.expressions()),
            &tool,
            Stage::Judge,
        );
        self.check_names(
            tool.outcomes
                .iter()
                .map(|outcome| &outcome.when)
                .chain(&tool.provider_id),
            &tool,
            Stage::Outcome,
        );
        Some(tool)
    }

    fn routes(&mut self, name: &Text, file: &ToolFile, protocol: Protocol) -> Vec<Route> {
        let (message, help) = match (protocol, &file.route, &file.mcp) {
            _ if name.starts_with("tillkeeper_") => (
                "names that start with `tillkeeper_` are the gateway's own",
                "rename the tool",
            ),
            (Protocol::Http, Some(list), None) if !list.items.is_empty() => {
                return list
                    .items
                    .iter()
                    .filter_map(|text| self.problems.read(text, str::parse))
                    .collect();
            }
            (Protocol::Mcp, None, Some(tool))
                if file.body == Body::Json && file.query.is_none() =>
            {
                return self
                    .problems
                    .read(tool, Route::for_mcp)
                    .into_iter()
                    .collect();
            }
            (Protocol::Http, ..) => (
                "a tool on an HTTP upstream has a `route`, and no `mcp`",
                "write `route: POST /refunds`",
            ),
            (Protocol::Mcp, ..) => (
                "a tool on an MCP upstream has `mcp`, and no `route`, `body` or `query`",
                "write `mcp: create_refund`",
            ),
        };
        self.problems.add(name.problem(message).help(help));
        Vec::new()
    }

    fn work(
        &mut self,
        file: &ToolFile,
        extensions: &[&ExtendFile],
        facts: Vec<(&Text, Arc<Fact>)>,
    ) -> Vec<Work> {
        let mut work = Vec::new();
        for (index, (name, fact)) in facts.iter().enumerate() {
            if let Some((first, _)) = facts[..index].iter().find(|(other, _)| other == name) {
                let problem = name.problem(format!(
                    "a tool already has the fact `{name}`, from {}",
                    first.place
                ));
                self.problems
                    .add(problem.help("rename one, or narrow its `for`"));
            }
            work.push(Work::Fact(fact.clone()));
        }
        let values = self.amended(
            &file.values,
            extensions.iter().map(|extension| &extension.values),
        );
        let labels = self.amended(
            &file.labels,
            extensions.iter().map(|extension| &extension.labels),
        );
        let subject = self
            .only(extensions.iter().flat_map(|extension| &extension.subject))
            .or(file.subject.as_ref());
        let customer = self
            .only(extensions.iter().flat_map(|extension| &extension.customer))
            .or(file.customer.as_ref());
        work.extend(subject.and_then(|text| self.expr(text)).map(Work::Subject));
        work.extend(
            customer
                .and_then(|text| self.expr(text))
                .map(Work::Customer),
        );
        work.extend(file.amount.as_ref().and_then(|amount| self.amount(amount)));
        work.extend(
            values
                .into_iter()
                .filter_map(|(name, text)| Some(Work::Value(name.to_string(), self.expr(text)?))),
        );
        work.extend(
            labels
                .into_iter()
                .filter_map(|(name, text)| Some(Work::Label(name.to_string(), self.expr(text)?))),
        );
        work
    }

    /// An extension overrides the tool. Two extensions cannot both, since order never matters.
    fn only<'t>(&mut self, mut texts: impl Iterator<Item = &'t Text>) -> Option<&'t Text> {
        let first = texts.next()?;
        for other in texts {
            let problem = other.problem(format!("{} extends a tool with this too", first.place));
            self.problems
                .add(problem.help("keep one, or narrow its `for`"));
        }
        Some(first)
    }

    fn amended<'t>(
        &mut self,
        own: &'t Entries<Text>,
        extensions: impl Iterator<Item = &'t Entries<Text>> + Clone,
    ) -> BTreeMap<&'t Text, &'t Text> {
        let mut all: BTreeMap<_, _> = own.iter().collect();
        for name in extensions.clone().flat_map(Entries::keys) {
            all.extend(
                self.only(extensions.clone().filter_map(|entries| entries.get(name)))
                    .map(|text| (name, text)),
            );
        }
        all
    }

    fn amount(&mut self, amount: &At<Or<AmountFile>>) -> Option<Work> {
        match &amount.value {
            Or::Word(word) if word == "unknown" => Some(Work::Amount(None)),
            Or::Word(_) => self.problems.keep(Err(amount
                .problem("this is not an amount")
                .help("write `{value: …, currency: …, unit: …}` or `unknown`"))),
            Or::Mapping(AmountFile {
                value, currency, ..
            }) => {
                let currency = if currency.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                    CurrencySource::Fixed(self.problems.read(currency, str::parse)?)
                } else {
                    CurrencySource::Computed(self.expr(currency)?)
                };
                Some(Work::Amount(Some((self.expr(value)?, currency))))
            }
        }
    }

    /// Puts each step after those that it reads.
    fn order(&mut self, mut waiting: Vec<Work>) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::new();
        while !waiting.is_empty() {
            let Some(ready) = waiting
                .iter()
                .position(|work| !waiting.iter().any(|other| reads(work, other)))
            else {
                let circle: Vec<_> = waiting
                    .iter()
                    .filter(|work| waiting.iter().any(|other| reads(other, work)))
                    .collect();
                if let Some(expr) = circle
                    .iter()
                    .find_map(|work| work.expressions().first().copied())
                {
                    let names = circle
                        .iter()
                        .map(|work| work.name())
                        .collect::<Vec<_>>()
                        .join(", ");
                    self.problems.add(
                        expr.source
                            .problem(format!("these need one another: {names}"))
                            .help("break the circle"),
                    );
                }
                steps.extend(waiting.into_iter().map(|work| Step {
                    work,
                    after: Vec::new(),
                }));
                break;
            };
            let work = waiting.remove(ready);
            let after = (0..steps.len())
                .filter(|index| reads(&work, &steps[*index].work))
                .collect();
            steps.push(Step { work, after });
        }
        steps
    }

    fn outcome(&mut self, file: &OutcomeFile) -> Option<OutcomeRule> {
        let ends = |state: &&At<State>| {
            matches!(
                state.value,
                State::Succeeded | State::Failed | State::OutcomeUnknown
            )
        };
        if let Some(state) = file.state.as_ref().filter(|state| !ends(state)) {
            self.problems.add(
                state
                    .problem("a reply cannot lead to this state")
                    .help("use succeeded, failed or outcome_unknown"),
            );
        }
        Some(OutcomeRule {
            when: self.expr(&file.when)?,
            state: file.state.as_deref().copied(),
            settlement: file.settlement,
            resend: file.resend.unwrap_or(true),
            proof: file.proof,
        })
    }

    /// No request may fit two tools, unless `match` tells them apart.
    pub(super) fn check_routes(&mut self, tools: &[Tool]) {
        let agents = &self.config.directory.agents;
        agents
            .values()
            .flat_map(|agent| &agent.tools)
            .chain(
                self.config
                    .notify
                    .iter()
                    .flat_map(|channel| &channel.targets),
            )
            .for_each(|target| drop(self.matching(target, &named(tools))));
        for (tool, other) in tools
            .iter()
            .enumerate()
            .flat_map(|(index, tool)| tools[..index].iter().map(move |other| (tool, other)))
        {
            let any = |same: fn(&Route, &Route) -> bool| {
                tool.routes
                    .iter()
                    .any(|a| other.routes.iter().any(|b| same(a, b)))
            };
            let (message, help) = if tool.upstream.name == other.upstream.name {
                if !any(Route::same_shape) || (tool.matcher.is_some() && other.matcher.is_some()) {
                    continue;
                }
                (
                    format!("`{}` and `{}` share a route", tool.name, other.name),
                    "give each a `match`",
                )
            } else {
                let collide = tool.upstream.mount == other.upstream.mount && any(Route::overlaps);
                let has_both = |agent: &&Arc<crate::policy::config::Agent>| {
                    [tool, other]
                        .iter()
                        .all(|t| agent.may_call(&t.name, &t.action))
                };
                let Some(agent) = agents.values().filter(|_| collide).find(has_both) else {
                    continue;
                };
                (
                    format!(
                        "`{}` has both `{}` and `{}`, which share a mount and a route",
                        agent.name, tool.name, other.name
                    ),
                    "give one upstream another `mount`, or the agent only one of the tools",
                )
            };
            let entries = self.files.iter().flat_map(|file| &file.tools);
            for (name, _) in entries.filter(|(name, _)| name.value == tool.name) {
                self.problems.add(name.problem(&message).help(help));
            }
        }
    }
}

fn reads(work: &Work, other: &Work) -> bool {
    let name = other.name();
    work.expressions().iter().any(|expr| expr.reads(&name))
}

impl Tool {
    /// The text of every step behind these names, however indirectly. If it changes, stored calls are looked at again.
    pub(super) fn derivation_of<'p>(
        &self,
        paths: impl Iterator<Item = &'p String> + Clone,
    ) -> Vec<String> {
        let (mut texts, mut wanted) = (vec![self.name.clone()], Vec::new());
        for (index, step) in self.steps.iter().enumerate().rev() {
            if wanted.contains(&index) || paths.clone().any(|path| touches(path, &step.work.name()))
            {
                wanted.extend(&step.after);
                texts.extend(
                    step.work
                        .expressions()
                        .iter()
                        .map(|expr| expr.source.to_string()),
                );
            }
        }
        texts
    }

    /// All that decides which calls repeat one another.
    pub(super) fn repeat_definition(&self) -> Vec<String> {
        let Some(repeat) = &self.repeat else {
            return Vec::new();
        };
        let (usual, by) = (
            ["call.subject".to_owned(), "amount".to_owned()],
            repeat.by.iter().flatten(),
        );
        let mut texts = self.derivation_of(by.clone().flat_map(|expr| &expr.paths).chain(&usual));
        texts.extend(
            by.map(|expr| expr.source.to_string())
                .chain([self.action.clone(), repeat.window.as_millis().to_string()]),
        );
        texts
    }
}
