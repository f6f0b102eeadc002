//! Compiles tools, with their extensions and facts.

use std::{collections::BTreeMap, sync::Arc};

use super::{Compiler, Named, names::Stage};
use crate::{
    domain::{call::State, money::Units, redact, wire::graphql::Kind},
    policy::{
        Expr, Tool,
        arguments::is_json_suffixed,
        config::{
            UpstreamConfig,
            file::{Or, Protocol},
        },
        derive::{Fact, Work, amount::Figure, former::Former},
        expr::Functions,
        file::{AmountFile, Body, ExtendFile, OutcomeFile, ToolFile, Unit},
        outcome::{OutcomeRule, Paid},
        route::Route,
        schema::Schema,
        yaml::{At, List, check_name, suggest},
    },
};

type Text = At<String>;

/// What entries elsewhere in the files add to one tool.
#[derive(Clone, Default)]
struct Additions<'a> {
    extensions: Vec<&'a ExtendFile>,
    facts: Vec<(&'a Text, Arc<Fact>)>,
}

impl<'a> Compiler<'a> {
    /// Compiles every tool, in order of name. They have no rules or limits yet.
    pub(super) fn tools(&mut self, policy_hash: &str) -> Vec<Tool> {
        let entries = self.tool_entries();
        let names: Vec<_> = entries
            .iter()
            .map(|(name, file)| Named {
                tool: name,
                action: file.action.as_ref().unwrap_or(name),
                upstream: &file.upstream,
            })
            .collect();
        let additions = self.additions(&names);
        let mut tools = Vec::new();
        for ((name, file), additions) in entries.iter().zip(&additions) {
            if let Some(tool) = self.tool(name, file, additions, policy_hash) {
                self.check_query(file, &tool);
                self.check_tool_names(&tool);
                tools.push(tool);
            }
        }
        tools
    }

    fn tool_entries(&mut self) -> BTreeMap<&'a Text, &'a ToolFile> {
        let mut entries: BTreeMap<&Text, &ToolFile> = BTreeMap::new();
        for (name, file) in self.files.iter().flat_map(|file| &file.tools) {
            check_name(name, &mut self.problems);
            if let Some(action) = &file.action {
                check_name(action, &mut self.problems);
            }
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
        entries
    }

    /// The additions to each of these tools, in the same order.
    fn additions(&mut self, tools: &[Named<'_>]) -> Vec<Additions<'a>> {
        let mut additions = vec![Additions::default(); tools.len()];
        for file in self.files {
            for extension in &file.extend {
                for index in self.covered(&extension.targets, tools).into_keys() {
                    additions[index].extensions.push(extension);
                }
            }
            for (name, entry) in &file.facts {
                let covered = self.covered(&entry.targets, tools);
                let Some(fact) = self.fact(name, entry) else {
                    continue;
                };
                for index in covered.into_keys() {
                    additions[index].facts.push((name, fact.clone()));
                }
            }
        }
        for extension in self.files.iter().flat_map(|file| &file.extend) {
            let extended = additions.iter().filter(|added| {
                let mut extensions = added.extensions.iter();
                extensions.any(|other| std::ptr::eq(*other, extension))
            });
            let facts = extended.flat_map(|added| &added.facts);
            let facts: Vec<_> = facts.map(|(_, fact)| &**fact).collect();
            self.check_extended_keep(extension, &facts);
        }
        additions
    }

    pub(super) fn upstream(&mut self, name: &Text) -> Option<Arc<UpstreamConfig>> {
        let upstreams = &self.config.upstreams;
        let upstream = upstreams.get(&name.value);
        if upstream.is_none() {
            let problem = name.problem(format!("`{name}` is not under `upstreams`"));
            self.problems
                .add(problem.help(suggest(name, upstreams.keys())));
        }
        upstream.cloned()
    }

    fn tool(
        &mut self,
        name: &Text,
        file: &ToolFile,
        additions: &Additions<'_>,
        policy_hash: &str,
    ) -> Option<Tool> {
        let upstream = self.upstream(&file.upstream)?;
        let routes = self.routes(name, file, upstream.protocol);
        let reads = routes
            .iter()
            .filter(|route| matches!(route.method.as_str(), "GET" | "HEAD"))
            .count();
        if reads > 0 && reads < routes.len() && !file.read {
            let problem = name.problem("a tool's routes must be all reads or all writes");
            self.problems.add(problem.help("split the tool"));
        }
        let units = units(file, &upstream);
        let work = self.work(file, &additions.extensions, &additions.facts);
        let schema = self.schema(name, file, &additions.extensions, &routes)?;
        let graphql = self.graphql(file, &upstream, &routes, &schema);
        let is_query = graphql
            .as_ref()
            .is_some_and(|graphql| graphql.kind == Kind::Query);
        Some(Tool {
            name: name.to_string(),
            description: file.description.clone(),
            action: file.action.as_ref().unwrap_or(name).to_string(),
            same_as: file.same_as.as_ref().map(At::to_string),
            differs_from: file.differs_from.iter().flat_map(List::texts).collect(),
            identities: Arc::default(),
            former: Former::default(),
            read: file.read || reads > 0 || is_query,
            graphql,
            routes,
            schema,
            body: file.body,
            media_type: self.media_type(file),
            list_style: file.list_style.unwrap_or_default(),
            query: file.query.as_ref().map(List::texts),
            judged_headers: Default::default(),
            is_pairwise: false,
            matcher: self.optional_expr(&file.matcher),
            account: self.account(file, &upstream),
            steps: self.order(work),
            outcomes: self.outcomes(&file.outcome, &upstream),
            provider_id: self.optional_expr(&file.provider_id),
            paid: self.paid(file, &upstream, &units),
            redaction: redact::Rules {
                binary: file.binary,
                ..redact::Rules::default()
            },
            functions: Functions::new(units.clone(), self.globals.clone()),
            units,
            upstream,
            rules: Vec::new(),
            limits: Vec::new(),
            authority: None,
            repeat: None,
            answers: Arc::default(),
            policy_hash: policy_hash.into(),
        })
    }

    fn routes(&mut self, name: &Text, file: &ToolFile, protocol: Protocol) -> Vec<Route> {
        if name.starts_with("tillkeeper_") {
            let problem = name.problem("names that start with `tillkeeper_` are the gateway's own");
            self.problems.add(problem.help("rename the tool"));
            return Vec::new();
        }
        match protocol {
            Protocol::Http => self.http_routes(name, file),
            Protocol::Mcp => self.mcp_route(name, file).into_iter().collect(),
        }
    }

    fn http_routes(&mut self, name: &Text, file: &ToolFile) -> Vec<Route> {
        let texts = List::items(&file.route);
        if texts.is_empty() || file.mcp.is_some() {
            let problem = name.problem("a tool on an HTTP upstream has a `route`, and no `mcp`");
            self.problems
                .add(problem.help("write `route: POST /refunds`"));
            return Vec::new();
        }
        self.problems.read_each(texts, str::parse)
    }

    fn mcp_route(&mut self, name: &Text, file: &ToolFile) -> Option<Route> {
        let has_http_keys = file.route.is_some()
            || file.body != Body::Json
            || file.query.is_some()
            || file.graphql.is_some();
        if let Some(tool) = &file.mcp
            && !has_http_keys
        {
            return self.problems.read(tool, Route::for_mcp);
        }
        let problem =
            name.problem("a tool on an MCP upstream has `mcp`, and no `route`, `body` or `query`");
        self.problems
            .add(problem.help("write `mcp: create_refund`"));
        None
    }

    fn media_type(&mut self, file: &ToolFile) -> Option<String> {
        let text = file.media_type.as_ref()?;
        let is_json = is_json_suffixed(text) || text.value == Body::Json.media_type();
        if file.body != Body::Json || !is_json {
            let problem =
                text.problem("this is not a media type of JSON, on a tool with a JSON body");
            self.problems
                .add(problem.help("write one such as `application/vnd.api+json`"));
        }
        Some(text.to_lowercase())
    }

    fn paid(&mut self, tool: &ToolFile, upstream: &UpstreamConfig, units: &Units) -> Option<Paid> {
        let file = tool.paid.as_ref()?;
        if tool.amount.is_none() {
            let problem = file
                .value
                .problem("a tool with `paid` moves money, and has no `amount`");
            self.problems
                .add(problem.help("add `amount`, or `amount: unknown`"));
        }
        if let Some(look_up) = &file.look_up
            && (tool.provider_id.is_none()
                || upstream
                    .pack
                    .as_ref()
                    .is_none_or(|pack| pack.refund.is_none()))
        {
            let problem = look_up.problem("the gateway could not look this up");
            self.problems
                .add(problem.help("give the tool a `provider_id`, and its pack a `refund`"));
        }
        let amount = AmountFile {
            value: file.value.clone(),
            currency: file.currency.clone(),
            unit: file.unit,
            may_be_zero: false,
        };
        Some(Paid {
            figure: Figure::new(&amount, &units.decimals, &self.globals, &mut self.problems)?,
            look_up: self.optional_expr(&file.look_up),
        })
    }

    fn schema(
        &mut self,
        name: &Text,
        file: &ToolFile,
        extensions: &[&ExtendFile],
        routes: &[Route],
    ) -> Option<Schema> {
        let mut parameters = Vec::new();
        for parameter in routes.iter().flat_map(Route::parameters) {
            let in_every_route = routes
                .iter()
                .all(|route| route.parameters().any(|other| other == parameter));
            parameters.push((parameter.to_owned(), in_every_route));
        }
        let more_args: Vec<_> = extensions
            .iter()
            .flat_map(|extension| &extension.args)
            .collect();
        let schema = Schema::new(file.args.as_ref(), &more_args, &parameters, &name.place);
        self.problems.keep(schema)
    }

    /// The tool's own `account`, or else its pack's.
    fn account(&mut self, file: &ToolFile, upstream: &UpstreamConfig) -> Option<Arc<Expr>> {
        match &file.account {
            Some(own) => self.expr(own),
            None => self.optional_expr(&upstream.pack.as_ref()?.settings.account),
        }
    }

    pub(super) fn outcomes(
        &mut self,
        files: &[OutcomeFile],
        upstream: &UpstreamConfig,
    ) -> Vec<OutcomeRule> {
        let throttled = upstream.pack.iter().flat_map(|pack| pack.throttled.clone());
        let mut outcomes: Vec<_> = throttled.map(OutcomeRule::throttled).collect();
        for file in files {
            if let Some(state) = &file.state
                && !matches!(
                    state.value,
                    State::Succeeded | State::Failed | State::OutcomeUnknown
                )
            {
                let problem = state.problem("a reply cannot lead to this state");
                self.problems
                    .add(problem.help("use succeeded, failed or outcome_unknown"));
            }
            let Some(when) = self.expr(&file.when) else {
                continue;
            };
            outcomes.push(OutcomeRule {
                when,
                state: file.state.as_deref().copied(),
                settlement: file.settlement,
                resend: file.resend.unwrap_or(true),
                proof: file.proof,
                is_throttled: false,
            });
        }
        outcomes
    }

    /// Checks that `query` lists only the tool's arguments.
    fn check_query(&mut self, file: &ToolFile, tool: &Tool) {
        let declared = &tool.schema.root.properties;
        for name in List::items(&file.query) {
            if !declared.contains_key(name.as_str()) {
                let problem = name.problem(format!("`{name}` is not one of this tool's `args`"));
                self.problems
                    .add(problem.help(suggest(name, declared.keys())));
            }
        }
    }

    /// Checks the names in each of the tool's own expressions.
    fn check_tool_names(&mut self, tool: &Tool) {
        self.check_names(&tool.matcher, tool, Stage::Match);
        self.check_names(&tool.account, tool, Stage::Account);
        for step in &tool.steps {
            if let Work::Fact(fact) = &step.work
                && fact.each.is_some()
            {
                self.check_names(fact.each.iter().chain(&fact.when), tool, Stage::Judge);
                self.check_names(fact.source.expressions(), tool, Stage::Item);
            } else {
                self.check_names(step.work.expressions(), tool, Stage::Judge);
            }
        }
        for outcome in &tool.outcomes {
            self.check_names([&outcome.when], tool, Stage::Outcome);
        }
        self.check_names(&tool.provider_id, tool, Stage::Outcome);
        if let Some(paid) = &tool.paid {
            self.check_names(paid.figure.expressions(), tool, Stage::Outcome);
            self.check_names(&paid.look_up, tool, Stage::Judge);
        }
    }
}

fn units(file: &ToolFile, upstream: &UpstreamConfig) -> Units {
    let amount = match file.amount.as_deref() {
        Some(Or::Mapping(amount)) => Some(amount),
        _ => None,
    };
    let decimals = upstream.pack.as_ref().map(|pack| pack.decimals.clone());
    Units {
        major: amount.is_some_and(|amount| amount.unit == Unit::Major),
        may_be_zero: amount.is_some_and(|amount| amount.may_be_zero),
        decimals: decimals.unwrap_or_default(),
    }
}
