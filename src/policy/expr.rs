//! CEL expressions: parsed once, and run against a call.

mod budget;
mod functions;
mod parse;
mod scope;

use std::sync::{Arc, LazyLock};

use cel::{Env, IdedExpr};

pub use functions::Functions;
pub use scope::{CALL_FIELDS, Scope};

use self::budget::Metered;
use crate::{
    domain::{money::plain_number, wire::Value},
    policy::{Globals, yaml::At},
};

/// CEL's standard functions. They are shared, because building them costs some thirty times an
/// evaluation.
static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(false);
    #[expect(clippy::expect_used, reason = "it fails only if it is added twice")]
    env.add_extension(cel::extensions::strings)
        .and(env.add_extension(cel::extensions::lists))
        .expect("the string and list functions");
    Arc::new(env)
});

/// A parsed CEL expression, and what it reads.
#[derive(Debug)]
pub struct Expr {
    pub source: At<String>,
    tree: IdedExpr,
    /// Every dotted name that it reads, such as `facts.order.currency`.
    pub paths: Vec<String>,
    /// Each name that is compared for equality with a constant.
    pub comparisons: Vec<(String, Value)>,
    /// Each two names that are compared for equality.
    pub compared_names: Vec<(String, String)>,
    /// Each name that is compared with a variable by `<` or its like, and that variable.
    pub ordered_by_var: Vec<(String, String)>,
    /// Set if it is nothing but a name. Those are read directly, so a number never passes through a float.
    pub bare_path: Option<String>,
    /// A loop has another loop in it, or reads from the call at each step. Its work can then be the square of a list's length.
    pub is_pairwise: bool,
}

/// An expression that could not be run against a call, or that gave the wrong kind of value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExprError {
    #[error("`{expression}` failed: {why}")]
    Failed { expression: String, why: String },
    #[error("`{expression}` is null")]
    Null { expression: String },
}

/// Whether `path` reads the thing called `name`, a part of it, or a whole that contains it.
pub(super) fn touches(path: &str, name: &str) -> bool {
    path.split('.').zip(name.split('.')).all(|(a, b)| a == b)
}

impl Expr {
    pub(super) fn reads(&self, name: &str) -> bool {
        self.paths.iter().any(|path| touches(path, name))
    }

    /// Its text, with what its variables, lists and calendar stand for. If this changes, so may what it gives.
    pub(super) fn definition(&self, globals: &Globals) -> String {
        let mut text = self.source.to_string();
        for path in &self.paths {
            if let Some(definition) = globals.definition_of(path) {
                text += &format!("\n{path} = {definition}");
            }
        }
        text
    }

    /// Runs the expression. An error quotes its source.
    pub fn evaluate(&self, scope: &Scope<'_>) -> Result<Value, ExprError> {
        let metered = Metered::new(scope);
        if let Some(value) = self.bare_path.as_ref().and_then(|path| metered.read(path)) {
            return Ok(value);
        }
        let mut context = scope.functions.context.new_inner_scope();
        context.set_variable_resolver(&metered);
        let value = context.resolve(&self.tree);
        if metered.is_spent() {
            return Err(self.failure(
                "it went over the cost budget of an expression; bound its lists with `maxItems`, or read less of them",
            ));
        }
        let value = value.map_err(|error| self.failure(&error.to_string()))?;
        scope::from_cel(&value).map_err(|error| self.failure(&error.to_string()))
    }

    /// Runs a condition. Anything but true or false is an error.
    pub fn is_true(&self, scope: &Scope<'_>) -> Result<bool, ExprError> {
        match self.evaluate(scope)? {
            Value::Bool(flag) => Ok(flag),
            other => Err(self.failure(&format!("it gave {other}, not true or false"))),
        }
    }

    /// Runs an expression that must give text, a number or null.
    pub fn id(&self, scope: &Scope<'_>) -> Result<Option<String>, ExprError> {
        match self.evaluate(scope)? {
            Value::Null => Ok(None),
            Value::Text(text) => Ok(Some(text)),
            Value::Number(text) => Ok(Some(plain_number(&text))),
            other => Err(self.failure(&format!("it gave {other}, not text or a number"))),
        }
    }

    /// Runs an expression that must give a list or null.
    pub(super) fn list(&self, scope: &Scope<'_>) -> Result<Option<Vec<Value>>, ExprError> {
        match self.evaluate(scope)? {
            Value::Null => Ok(None),
            Value::List(items) => Ok(Some(items)),
            other => Err(self.failure(&format!("it gave {other}, not a list"))),
        }
    }

    /// Runs an expression that must give text or a number.
    pub(super) fn required_id(&self, scope: &Scope<'_>) -> Result<String, ExprError> {
        self.id(scope)?.ok_or_else(|| ExprError::Null {
            expression: self.source.to_string(),
        })
    }

    fn failure(&self, error: &str) -> ExprError {
        const SHOWN_CHARS: usize = 300;
        ExprError::Failed {
            expression: self.source.trim().into(),
            why: error.chars().take(SHOWN_CHARS).collect(),
        }
    }
}

/// Runs a condition that policy may leave out. One that is absent is met.
pub(super) fn is_met(condition: Option<&Expr>, scope: &Scope<'_>) -> Result<bool, ExprError> {
    match condition {
        Some(condition) => condition.is_true(scope),
        None => Ok(true),
    }
}

/// Runs each expression, and stops at the first that fails.
pub(super) fn evaluate_all(
    exprs: &[Arc<Expr>],
    scope: &Scope<'_>,
) -> Result<Vec<Value>, ExprError> {
    exprs.iter().map(|expr| expr.evaluate(scope)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        domain::{
            call::Inputs,
            money::Units,
            time::Time,
            wire::{Shape, json},
        },
        policy::yaml::Source,
    };

    fn run(text: &str) -> Result<String, String> {
        let source: At<String> = Source::new("test", &json::write(text)).parse().unwrap();
        let expr =
            Expr::parse(&source, &Globals::default()).map_err(|problem| problem.to_string())?;
        let args = json::parse(
            r#"{"n":150,"price":19.99,"none":null,"lines":[{"n":1},{"n":2}]}"#,
            Shape::TRUSTED,
        )
        .unwrap();
        let inputs = Inputs {
            args,
            headers: [("x-a".into(), "b".into())].into(),
            ..Inputs::default()
        };
        let functions = Functions::new(
            Units {
                major: true,
                ..Units::default()
            },
            Arc::default(),
        );
        let scope = Scope {
            inputs: &inputs,
            now: Time(86_400_000),
            reply: None,
            body_is_unreadable: false,
            item: None,
            functions: &functions,
        };
        expr.evaluate(&scope)
            .map(|value| value.to_string())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn expressions_read_the_call() {
        for (text, expected) in [
            ("args.n + 1", "151"),
            ("args.price > 19 && args.n < 150.5", "true"),
            ("minor(args.price, 'usd')", "1999"),
            ("args.lines.map(line, line.n)", "[1,2]"),
            (
                "[has(args.none), has(args.n), has(user.sub)]",
                "[false,true,false]",
            ),
            (
                "[call.headers['x-a'], call.headers['x-b']]",
                r#"["b",null]"#,
            ),
            ("now - duration('1d')", r#""1970-01-01T00:00:00.000Z""#),
            ("'A b'.lowerAscii().split(' ')", r#"["a","b"]"#),
            ("'ab'.reverse()", r#""ba""#),
            ("[[2], [1, 3]].flatten().sort().slice(1, 3)", "[2,3]"),
            ("timestamp('2026-07-01T23:30:00+02:00').getHours()", "21"),
            (
                "(timestamp('2026-07-01T00:30:00' + '+02:00') + duration('1h')).getDate()",
                "30",
            ),
            (
                "timestamp('2026-07-01T23:30:00+02:00').getHours('Asia/Tokyo')",
                "6",
            ),
        ] {
            assert_eq!(run(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn mistakes_fail_rather_than_read_as_false() {
        for (text, expected) in [
            ("user.sub == 'a'", "failed"),
            ("args.none > 1", "failed"),
            ("minor(19.999, 'USD')", "finer"),
            ("1.0 / 0.0", "failed"),
            ("args.n >", "cannot read"),
            ("'a'.startswith('a')", "did you mean `startsWith`"),
            ("duration('soon')", "soon"),
            (
                "now.getDayOfWeek('America/NewYork')",
                "did you mean `America/New_York`",
            ),
            ("now.getHours('+25:00')", "not a time zone"),
            ("'a'.matches('(')", "not a regular expression"),
            ("size(lists.vip) > 0", "only be asked"),
            (
                "args.lines.all(a, args.lines.all(b, args.lines.all(c, true)))",
                "nest",
            ),
        ] {
            let error = run(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
