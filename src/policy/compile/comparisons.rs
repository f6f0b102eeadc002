//! Refuses a comparison that can never hold. CEL finds `"150" == 150` false without complaint, so a deny that never
//! matches would pass unseen.

use super::names::Check;
use crate::{
    domain::{money::Currency, wire::Value},
    policy::{
        derive::Work,
        yaml::{Problem, suggest},
    },
};

/// The types of JSON Schema, and one more.
const TEXT: &str = "string";
const NUMBER: &str = "number";
const TIME: &str = "timestamp";

impl Check<'_> {
    /// Checks that `path` could equal `constant`, unless the expression covers itself by also comparing it with another
    /// spelling that could, as `id == '7' || id == 7` does.
    pub fn in_any_spelling(
        &self,
        path: &str,
        constant: &Value,
        all: &[(String, Value)],
    ) -> Result<(), Problem> {
        let spelling = |value: &Value| value.to_string().trim_matches('"').to_lowercase();
        let is_covered = all.iter().any(|(other_path, other)| {
            other_path == path
                && spelling(other) == spelling(constant)
                && self.comparison(path, other).is_ok()
        });
        if is_covered {
            return Ok(());
        }
        self.comparison(path, constant)
    }

    fn comparison(&self, path: &str, constant: &Value) -> Result<(), Problem> {
        let text = constant
            .as_id()
            .map_or_else(|| constant.to_string(), String::from);
        let never = |help: String| {
            Err(self
                .problem(&text, format!("`{path}` can never be {constant}"))
                .help(help))
        };
        let wanted = match constant {
            Value::Null => return Ok(()),
            Value::Text(_) => TEXT,
            Value::Number(_) => NUMBER,
            _ => "boolean",
        };
        let origin = self.origin(path);
        let steps: Vec<_> = origin.split('.').collect();
        if origin == "amount.currency" {
            return match text.parse::<Currency>() {
                Ok(currency) if currency.code() == text => Ok(()),
                Ok(currency) => never(format!("write `{}`", currency.code())),
                Err(error) => never(error.to_string()),
            };
        }
        if let ["args", rest @ ..] = &steps[..]
            && let Ok(Some(declared)) = self.argument(rest)
            && let Some(choices) = &declared.choices
            && wanted == TEXT
            && !choices.contains(constant)
        {
            return never(suggest(&text, choices.iter().filter_map(Value::as_id)));
        }
        let is_whole = matches!(origin.as_str(), "amount.minor" | "reply.status");
        match self.types_of(&origin)[..] {
            [NUMBER] if is_whole && wanted == NUMBER && text.contains('.') => {
                never("it is a whole number; an amount is in minor units, so 19.99 is 1999".into())
            }
            [] => Ok(()),
            ref types if types.contains(&wanted) => Ok(()),
            // YAML reads `00123` as that number.
            [TEXT] if text.ends_with(".0") => {
                never("it is of type string; write it in quotes, with any leading zeros".into())
            }
            [TEXT] => never(format!("it is of type string; write `'{text}'`, in quotes")),
            [TIME] => never(format!("it is a time; write `timestamp('{text}')`")),
            [NUMBER] if wanted == TEXT => {
                never("it is of type number; leave out the quotes".into())
            }
            ref types => never(format!("it is of type {}", types.join(" or "))),
        }
    }

    /// Checks that two names could be equal.
    pub fn two_names(&self, one: &str, other: &str) -> Result<(), Problem> {
        let ours = self.types_of(&self.origin(one));
        let theirs = self.types_of(&self.origin(other));
        if ours.is_empty() || theirs.is_empty() || ours.iter().any(|name| theirs.contains(name)) {
            return Ok(());
        }
        let message = format!(
            "`{one}`, a {}, can never equal `{other}`, a {}",
            ours.join(" or "),
            theirs.join(" or ")
        );
        let help = "convert one of them, with `string(…)`, `int(…)` or `timestamp(…)`";
        Err(self.problem(one, message).help(help))
    }

    /// Checks that a name can be less or more than a variable. CEL would fail on every call.
    pub fn ordering(&self, path: &str, var: &str) -> Result<(), Problem> {
        let help = format!(
            "compare like with like: a sum of money has `{var}.minor`, and `duration({var})` reads `30d`"
        );
        self.two_names(path, var).map_err(|_| {
            let message = format!(
                "`{path}` and `{var}` are of different types, so neither is less than the other"
            );
            self.problem(var, message).help(help)
        })
    }

    /// The name that `path` copies, through values that are nothing but another name.
    fn origin(&self, path: &str) -> String {
        let mut origin = path;
        // A step reads only earlier ones, so one pass from the end follows the whole chain.
        for step in self.tool.steps.iter().rev() {
            if let Work::Value(_, expr) = &step.work
                && step.work.name() == origin
                && let Some(copied) = &expr.bare_path
            {
                origin = copied;
            }
        }
        origin.into()
    }

    /// The types that a name can have, apart from null. There are none if the files do not say.
    fn types_of(&self, path: &str) -> Vec<&str> {
        let steps: Vec<_> = path.split('.').collect();
        match steps[..] {
            ["now"] | ["call", "created_at"] => vec![TIME],
            ["amount", "minor"] | ["reply", "status"] => vec![NUMBER],
            ["call", "headers"] => Vec::new(),
            ["calendar", "open"] => vec!["boolean"],
            ["calendar", "today"] => vec![TEXT],
            ["vars", ref rest @ ..] => match self.tool.functions.globals.var(&rest.join(".")) {
                Some(Value::Text(_)) => vec![TEXT],
                Some(Value::Number(_)) => vec![NUMBER],
                Some(Value::Bool(_)) => vec!["boolean"],
                _ => Vec::new(),
            },
            ["call" | "agent" | "amount", _] | ["call" | "reply", "headers", _] => vec![TEXT],
            ["args", ref rest @ ..] => {
                let Ok(Some(declared)) = self.argument(rest) else {
                    return Vec::new();
                };
                let names = declared.types.iter().map(String::as_str);
                names
                    .map(|name| if name == "integer" { NUMBER } else { name })
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}
