//! Checks that the entries fit together: no name or route is claimed twice, and the configuration names real tools.

use std::collections::BTreeMap;

use super::{Compiler, named};
use crate::policy::{
    Tool,
    config::Agent,
    route::Route,
    yaml::{check_name, suggest},
};

impl<'a> Compiler<'a> {
    /// Checks that what agents, notifications and roles name is a tool or an action.
    pub(super) fn check_configured_targets(&mut self, tools: &[Tool]) {
        let names = named(tools);
        let of_agents = self
            .config
            .directory
            .agents
            .values()
            .flat_map(|agent| &agent.tools);
        let of_channels = self
            .config
            .notify
            .iter()
            .flat_map(|channel| &channel.targets);
        for target in of_agents.chain(of_channels) {
            self.matching(target, &names);
        }
        let actions = || tools.iter().map(|tool| tool.action.as_str());
        for target in self.config.directory.sees.values().flatten() {
            if !actions().any(|action| target.is_action(action)) {
                let text = &target.text;
                let problem = text.problem(format!("`{text}` matches no action"));
                let help = match tools.iter().find(|tool| tool.name == text.value) {
                    Some(tool) => format!("that is a tool; write its action, `{}`", tool.action),
                    None => suggest(text, actions()),
                };
                self.problems.add(problem.help(help));
            }
        }
    }

    /// Checks that no request fits two tools, unless `match` or the agent tells them apart.
    pub(super) fn check_routes(&mut self, tools: &[Tool]) {
        for (index, tool) in tools.iter().enumerate() {
            for other in &tools[..index] {
                self.check_pair(tool, other);
            }
        }
    }

    fn check_pair(&mut self, tool: &Tool, other: &Tool) {
        if tool.upstream.name == other.upstream.name {
            let (share_requests, what) = match (&tool.graphql, &other.graphql) {
                (Some(ours), Some(theirs)) => (
                    ours.label() == theirs.label() && any_routes(tool, other, Route::overlaps),
                    "a root field",
                ),
                (None, None) => (any_routes(tool, other, Route::same_shape), "a route"),
                _ => {
                    if any_routes(tool, other, Route::overlaps) {
                        let message = format!(
                            "`{}` and `{}` share a route, and only one is GraphQL",
                            tool.name, other.name
                        );
                        self.report_at(
                            tool,
                            &message,
                            "give both `graphql`, or the one without could send any document",
                        );
                    }
                    return;
                }
            };
            let both_have_match = tool.matcher.is_some() && other.matcher.is_some();
            if share_requests && !both_have_match {
                let message = format!("`{}` and `{}` share {what}", tool.name, other.name);
                self.report_at(tool, &message, "give each a `match`");
            }
        } else if tool.upstream.mount == other.upstream.mount
            && any_routes(tool, other, Route::overlaps)
            && let Some(agent) = self.agent_with_both(tool, other)
        {
            let message = format!(
                "`{}` has both `{}` and `{}`, which share a mount and a route",
                agent.name, tool.name, other.name
            );
            let help = "give one upstream another `mount`, or the agent only one of the tools";
            self.report_at(tool, &message, help);
        }
    }

    fn agent_with_both(&self, tool: &Tool, other: &Tool) -> Option<&'a Agent> {
        let mut agents = self
            .config
            .directory
            .agents
            .values()
            .map(AsRef::<Agent>::as_ref);
        agents.find(|agent| {
            agent.may_call(&tool.name, &tool.action) && agent.may_call(&other.name, &other.action)
        })
    }

    /// Reports a mistake where the tool is defined.
    fn report_at(&mut self, tool: &Tool, message: &str, help: &str) {
        for name in self.files.iter().flat_map(|file| file.tools.keys()) {
            if name.value == tool.name {
                self.problems.add(name.problem(message).help(help));
            }
        }
    }

    /// Checks that no two rules or limits share a name.
    pub(super) fn check_unique_names(&mut self) {
        let rules = self.files.iter().flat_map(|file| &file.rules);
        let limits = self.files.iter().flat_map(|file| &file.limits);
        let names = rules
            .map(|rule| &rule.name)
            .chain(limits.map(|limit| &limit.name));
        let mut seen = BTreeMap::new();
        for name in names {
            check_name(name, &mut self.problems);
            if let Some(first) = seen.insert(name, &name.place) {
                let problem = name.problem(format!("the name `{name}` is also used at {first}"));
                self.problems.add(problem.help("rename one"));
            }
        }
    }
}

/// Whether a route of one tool and a route of the other pass `test`.
fn any_routes(tool: &Tool, other: &Tool, test: fn(&Route, &Route) -> bool) -> bool {
    tool.routes
        .iter()
        .any(|ours| other.routes.iter().any(|theirs| test(ours, theirs)))
}
