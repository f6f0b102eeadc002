//! Checks that every name in an expression exists on the tool that it runs for.

use std::sync::Arc;

use super::Compiler;
use crate::policy::{
    Expr, Tool,
    derive::Work,
    expr::CALL_FIELDS,
    globals::CALENDAR_FIELDS,
    schema::Declared,
    yaml::{Problem, suggest},
};

/// When an expression runs, which decides what it can read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Match,
    Account,
    Judge,
    /// Where one entry of a fact with `each` is read.
    Item,
    Outcome,
}

impl Stage {
    fn roots(self) -> Vec<&'static str> {
        const OF_A_CALL: [&str; 11] = [
            "args", "facts", "values", "amount", "call", "agent", "user", "now", "vars", "lists",
            "calendar",
        ];
        match self {
            Self::Match => vec!["args", "vars"],
            Self::Account => vec!["args", "call", "agent", "user", "vars"],
            Self::Judge => OF_A_CALL.into(),
            Self::Item => [&OF_A_CALL[..], &["item"]].concat(),
            Self::Outcome => [&OF_A_CALL[..], &["reply"]].concat(),
        }
    }
}

impl Compiler<'_> {
    /// Reports each name that these expressions could not read, and each comparison that could
    /// never be true.
    pub(super) fn check_names<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Arc<Expr>>,
        tool: &Tool,
        stage: Stage,
    ) {
        for expr in exprs {
            self.check_expression(expr, &[tool], stage);
        }
    }

    /// The same for an entry that covers several tools. Each must have its names, and a comparison need hold for only one.
    pub(super) fn check_shared<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Arc<Expr>>,
        tools: &[&Tool],
    ) {
        for expr in exprs {
            self.check_expression(expr, tools, Stage::Judge);
        }
    }

    fn check_expression(&mut self, expr: &Expr, tools: &[&Tool], stage: Stage) {
        let checks: Vec<_> = tools.iter().map(|tool| self.check(expr, tool)).collect();
        let mut problems = Vec::new();
        for check in &checks {
            for path in &expr.paths {
                problems.extend(check.path(path, stage).err());
            }
        }
        for (path, constant) in &expr.comparisons {
            if let (Some(known), Some(name)) = (self.names_for(path), constant.as_text()) {
                let what = format!("`{path}` can never be");
                problems.extend(if_all_fail(&checks, |check| {
                    check.among(name, &what, &known)
                }));
            } else {
                problems.extend(if_all_fail(&checks, |check| {
                    check.in_any_spelling(path, constant, &expr.comparisons)
                }));
            }
        }
        for (one, other) in &expr.compared_names {
            problems.extend(if_all_fail(&checks, |check| check.two_names(one, other)));
        }
        for (path, var) in &expr.ordered_by_var {
            problems.extend(if_all_fail(&checks, |check| check.ordering(path, var)));
        }
        for problem in problems {
            self.problems.add(problem);
        }
    }

    pub(super) fn check<'c>(&self, expr: &'c Expr, tool: &'c Tool) -> Check<'c> {
        Check {
            expr,
            tool,
            has_users: self.config.users.is_some(),
        }
    }

    /// Every value that a path can have, if it is one of the names in the files.
    fn names_for(&self, path: &str) -> Option<Vec<&str>> {
        let tools = self.files.iter().flat_map(|file| &file.tools);
        Some(match path {
            "call.tool" => tools.map(|(name, _)| name.as_str()).collect(),
            "call.action" => tools
                .map(|(name, tool)| tool.action.as_ref().unwrap_or(name).as_str())
                .collect(),
            "call.upstream" => self.config.upstreams.keys().map(String::as_str).collect(),
            "agent.name" => self
                .config
                .directory
                .agents
                .keys()
                .map(String::as_str)
                .collect(),
            _ => return None,
        })
    }
}

/// The checks of one expression against one tool.
pub(super) struct Check<'a> {
    expr: &'a Expr,
    pub tool: &'a Tool,
    has_users: bool,
}

impl Check<'_> {
    pub fn problem(&self, word: &str, message: String) -> Problem {
        self.expr.source.place.word(word).problem(message)
    }

    /// Checks that `name` is known. If not, the message is `what` followed by the name.
    fn among<S: AsRef<str>>(
        &self,
        name: &str,
        what: &str,
        known: impl IntoIterator<Item = S> + Clone,
    ) -> Result<(), Problem> {
        if known
            .clone()
            .into_iter()
            .any(|other| other.as_ref() == name)
        {
            return Ok(());
        }
        Err(self
            .problem(name, format!("{what} `{name}`"))
            .help(suggest(name, known)))
    }

    fn lacks(&self, what: &str) -> String {
        format!("`{}` has no {what}", self.tool.name)
    }

    pub fn path(&self, path: &str, stage: Stage) -> Result<(), Problem> {
        let steps: Vec<_> = path.split('.').collect();
        self.among(steps[0], "nothing here is called", stage.roots())?;
        let globals = &self.tool.functions.globals;
        match steps[..] {
            ["args", ref rest @ ..] => {
                self.argument(rest)?;
                Ok(())
            }
            ["facts", name, ref rest @ ..] => self.fact(name, rest),
            ["values", name, ..] => self.value(name),
            ["vars", ref rest @ ..] => self.var(rest),
            ["lists", name, ..] => self.among(name, "there is no list", globals.lists.keys()),
            ["calendar", ref rest @ ..] => self.calendar(rest),
            ["amount", ..] if !self.tool.has_amount() => Err(self
                .problem("amount", self.lacks("amount"))
                .help("give the tool an `amount`, or narrow this entry's `for`")),
            ["user", ..] if !self.has_users => Err(self
                .problem(
                    "user",
                    "`user` is always null, because no login is configured".into(),
                )
                .help("add `users: {issuer, audience, jwks_url}` to the configuration")),
            ["amount", field, ..] => self.among(field, "`amount` has no", ["minor", "currency"]),
            ["agent", field, ..] => self.among(field, "`agent` has no", ["name", "owner"]),
            ["call" | "reply", "headers", name, ..] if name != name.to_lowercase() => Err(self
                .problem(name, "header names are in lower case here".into())
                .help(format!("write `{}`", name.to_lowercase()))),
            ["reply", field, ..] => {
                self.among(field, "`reply` has no", ["status", "headers", "body"])
            }
            ["call", field, ..] if stage == Stage::Account => {
                self.among(field, "`account` cannot read", ["headers"])
            }
            ["call", field, ..] => self.among(field, "`call` has no", CALL_FIELDS),
            ["now", field, ..] => Err(self
                .problem(field, "`now` has no fields".into())
                .help("call a method: `now.getHours('UTC')`")),
            _ => Ok(()),
        }
    }

    fn var(&self, steps: &[&str]) -> Result<(), Problem> {
        let globals = &self.tool.functions.globals;
        let Some((name, fields)) = steps.split_first() else {
            let problem = self.problem("vars", "this names no variable".into());
            return Err(problem.help("write `vars.NAME`"));
        };
        self.among(name, "there is no variable", globals.vars.keys())?;
        match fields.last() {
            Some(field) if globals.var(&steps.join(".")).is_none() => Err(self
                .problem(
                    field,
                    format!("`vars.{name}` has no `{}`", fields.join(".")),
                )
                .help("a mapping has its keys, and a sum of money has `minor` and `currency`")),
            _ => Ok(()),
        }
    }

    fn calendar(&self, steps: &[&str]) -> Result<(), Problem> {
        let field = steps.join(".");
        let calendar = &self.tool.functions.globals.calendar;
        let has_hours = calendar.as_ref().is_some_and(|own| own.hours.is_some());
        if calendar.is_none() || (field == "open" && !has_hours) {
            let problem = self.problem(
                "calendar",
                "the files have no `calendar` that says this".into(),
            );
            return Err(problem.help(
                "add `calendar: { timezone: America/New_York, hours: Mon-Fri 09:00-17:00 }`",
            ));
        }
        self.among(&field, "`calendar` has no", CALENDAR_FIELDS)
    }

    /// Checks that the tool has this fact, and that the fact keeps these nested fields.
    fn fact(&self, name: &str, fields: &[&str]) -> Result<(), Problem> {
        let mut known = Vec::new();
        let mut kept: Vec<Vec<&str>> = Vec::new();
        for step in &self.tool.steps {
            if let Work::Fact(fact) = &step.work {
                known.push(&fact.name);
                if fact.name == name {
                    if let Some(field) = fields.first()
                        && fact.each.is_some()
                    {
                        let message = format!("`facts.{name}` is a list, since it has `each`");
                        let help = format!(
                            "write `facts.{name}.exists(one, one.{field} == …)`, or use `all` or `map`"
                        );
                        return Err(self.problem(field, message).help(help));
                    }
                    kept.extend(fact.keep.iter().map(|path| path.split('.').collect()));
                }
            }
        }
        self.among(name, &self.lacks("fact"), known)?;
        for (depth, field) in fields.iter().enumerate() {
            // A kept path that ends here keeps everything below it.
            if kept.iter().any(|path| path.len() == depth) {
                break;
            }
            let what = format!("the fact `{name}` does not keep");
            self.among(field, &what, kept.iter().map(|path| path[depth]))?;
            kept.retain(|path| path[depth] == *field);
        }
        Ok(())
    }

    fn value(&self, name: &str) -> Result<(), Problem> {
        let mut known = Vec::new();
        for step in &self.tool.steps {
            if let Work::Value(name, _) = &step.work {
                known.push(name);
            }
        }
        let help = format!(
            "{} Supply it with `extend`, or narrow this entry's `for`",
            sentence(suggest(name, &known))
        );
        self.among(name, &self.lacks("value"), &known)
            .map_err(|problem| problem.help(help))
    }

    /// What the schema says of an argument, if it says anything.
    pub fn argument(&self, steps: &[&str]) -> Result<Option<&Declared>, Problem> {
        let mut declared = &self.tool.schema.root;
        for (depth, name) in steps.iter().enumerate() {
            // An undeclared key that `additionalProperties` lets through is only believable below the top.
            let free = declared.additional.is_some() && depth > 0;
            if free && !declared.properties.contains_key(*name) {
                return Ok(None);
            }
            self.among(
                name,
                &format!("`{}` has no argument", self.tool.name),
                declared.properties.keys(),
            )?;
            declared = &declared.properties[*name];
        }
        Ok(Some(declared))
    }
}

/// The first tool's problem, if every tool has one.
fn if_all_fail(
    checks: &[Check<'_>],
    test: impl Fn(&Check<'_>) -> Result<(), Problem>,
) -> Option<Problem> {
    let problems: Option<Vec<_>> = checks.iter().map(|check| test(check).err()).collect();
    problems?.into_iter().next()
}

fn sentence(text: String) -> String {
    if text.ends_with('?') {
        text
    } else {
        text + "."
    }
}

impl Tool {
    pub fn has_amount(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.work, Work::Amount(_)))
    }
}
