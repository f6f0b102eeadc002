//! Checks each function and operator of an expression, as far as its constants allow.

use cel::{
    Context, IdedExpr,
    common::ast::{CallExpr, Expr as Node, operators},
};

use super::{
    ENV, Walk,
    tree::{call, constant, dotted, node, text_node},
};
use crate::{
    domain::{
        time::{millis, parse_duration},
        wire::Value,
    },
    policy::yaml::{Place, Problem, suggest, suggest_zone},
};

const FUNCTIONS: &str = "minor sum size contains startsWith endsWith matches int uint double string bool type dyn duration \
    timestamp getFullYear getMonth getDate getDayOfMonth getDayOfWeek getDayOfYear getHours getMinutes getSeconds \
    getMilliseconds charAt indexOf lastIndexOf lowerAscii upperAscii replace split substring trim join reverse \
    flatten slice sort";

impl Walk<'_> {
    pub(super) fn check_call(&mut self, called: &mut CallExpr) -> Result<(), Problem> {
        let name = called.func_name.as_str();
        if name.starts_with(char::is_alphabetic) && !FUNCTIONS.split(' ').any(|known| known == name)
        {
            let problem = self
                .source
                .place
                .word(name)
                .problem(format!("unknown function `{name}`"));
            return Err(problem.help(suggest(name, FUNCTIONS.split(' '))));
        }
        let is_amount = |side: &IdedExpr| {
            dotted(side).is_some_and(|path| path == "amount" && self.is_global(&path))
        };
        if called.args.iter().any(is_amount)
            && called
                .args
                .iter()
                .any(|side| matches!(constant(side), Some(Value::Number(_))))
        {
            let problem = self
                .source
                .place
                .word("amount")
                .problem("`amount` is not a number".to_owned());
            return Err(problem
                .help("use `up_to` or `over`, or compare `amount.minor` and `amount.currency`"));
        }
        match (name, &mut called.args[..]) {
            (operators::EQUALS | operators::NOT_EQUALS | operators::IN, [left, right]) => {
                self.note_comparison(name, left, right);
                self.note_comparison(name, right, left);
                if name != operators::IN
                    && let Some(one) = dotted(left).filter(|path| self.is_global(path))
                    && let Some(other) = dotted(right).filter(|path| self.is_global(path))
                {
                    self.compared_names.push((one, other));
                }
            }
            (
                operators::LESS
                | operators::LESS_EQUALS
                | operators::GREATER
                | operators::GREATER_EQUALS,
                [left, right],
            ) => {
                self.note_ordering(left, right);
                self.note_ordering(right, left);
            }
            ("duration" | "timestamp", [argument]) => self.check_time(name, argument)?,
            ("matches", [.., pattern]) => self.check_pattern(pattern)?,
            (_, [zone]) if name.starts_with("get") => self.check_zone(zone)?,
            _ => {}
        }
        Ok(())
    }

    /// Records the constants in `other`, if `side` is a name that is compared with them.
    fn note_comparison(&mut self, operator: &str, side: &IdedExpr, other: &IdedExpr) {
        let Some(path) = dotted(side).filter(|path| self.is_global(path)) else {
            return;
        };
        // A variable is checked as the constant that it is in this environment.
        if let Some(value) = self.known_value(other)
            && dotted(other).is_some()
            && self.known_value(side).is_none()
        {
            let values = match (operator, value) {
                (operators::IN, Value::List(items)) => items,
                (operators::IN, _) | (_, Value::List(_) | Value::Map(_)) => Vec::new(),
                (_, value) => vec![value],
            };
            let scalars = values.into_iter().filter(|value| value.as_id().is_some());
            self.comparisons
                .extend(scalars.map(|value| (path.clone(), value)));
            return;
        }
        let candidates = match (operator, &other.expr) {
            (operators::IN, Node::List(list)) => &list.elements[..],
            (operators::IN, _) => return,
            _ => std::slice::from_ref(other),
        };
        for value in candidates.iter().filter_map(constant) {
            self.comparisons.push((path.clone(), value));
        }
    }

    fn note_ordering(&mut self, side: &IdedExpr, other: &IdedExpr) {
        if let Some(path) = dotted(side).filter(|path| self.is_global(path))
            && let Some(var) = dotted(other)
            && self.known_value(other).is_some()
        {
            self.ordered_by_var.push((path, var));
        }
    }

    /// Checks a constant zone, as in `now.getHours('Europe/Paris')`.
    fn check_zone(&self, argument: &IdedExpr) -> Result<(), Problem> {
        let Some(Value::Text(zone)) = self.known_value(argument) else {
            return Ok(());
        };
        let epoch = call("timestamp", vec![text_node("1970-01-01T00:00:00Z")]);
        if fails(epoch, "getHours", &zone) {
            let problem = self
                .place_of(&zone)
                .problem(format!("`{zone}` is not a time zone"));
            return Err(problem.help(suggest_zone(&zone)));
        }
        Ok(())
    }

    fn check_pattern(&self, argument: &IdedExpr) -> Result<(), Problem> {
        match self.known_value(argument) {
            Some(Value::Text(pattern)) if fails(text_node(""), "matches", &pattern) => {
                let problem = self
                    .place_of(&pattern)
                    .problem(format!("`{pattern}` is not a regular expression"));
                Err(problem.help(
                    "close its brackets, and write `[.]` or `[(]` for such a character itself",
                ))
            }
            _ => Ok(()),
        }
    }

    /// Where a constant stands. A variable's value is not in the expression, so that gives the whole.
    fn place_of(&self, text: &str) -> Place {
        if self.source.contains(text) {
            self.source.place.word(text)
        } else {
            self.source.place.clone()
        }
    }

    /// Checks a constant argument of `duration` or `timestamp` now, so that it cannot fail during a call.
    fn check_time(&self, function: &str, argument: &mut IdedExpr) -> Result<(), Problem> {
        let Some(Value::Text(text)) = self.known_value(argument) else {
            return Ok(());
        };
        *argument = text_node(&text);
        // CEL has no days, but the rest of the file does.
        if function == "duration"
            && let Ok(duration) = parse_duration(&text)
        {
            let in_milliseconds = format!("{}ms", millis(duration));
            *argument = text_node(&in_milliseconds);
        }
        let trial = call(function, vec![argument.clone()]);
        if Context::with_env(ENV.clone()).resolve(&trial).is_err() {
            let place = self.place_of(&text);
            let problem = place.problem(format!("`{text}` is not a {function}"));
            return Err(
                problem.help("write `duration('30d')` or `timestamp('2026-01-31T00:00:00Z')`")
            );
        }
        Ok(())
    }
}

/// Whether CEL fails on `target.method(argument)`.
fn fails(target: IdedExpr, method: &str, argument: &str) -> bool {
    let trial = node(Node::Call(CallExpr {
        func_name: method.into(),
        target: Some(Box::new(target)),
        args: vec![text_node(argument)],
    }));
    Context::with_env(ENV.clone()).resolve(&trial).is_err()
}
