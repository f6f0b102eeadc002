//! The functions that expressions have beside CEL's own.

use std::sync::Arc;

use cel::{Context, ExecutionError};

use super::{ENV, scope};
use crate::{
    domain::{
        money::{Units, parse_decimal, plain_number},
        wire::Value,
    },
    policy::Globals,
};

/// What `id in lists.name` becomes, so that the list is never copied into CEL. No policy can write this name.
pub(super) const IN_LIST: &str = "@in_list";
/// What `timestamp(…)` is wrapped in.
pub(super) const IN_UTC: &str = "@in_utc";

/// The functions of one tool: `minor` reads numbers in that tool's units.
pub struct Functions {
    pub(super) context: Context<'static, 'static>,
    pub globals: Arc<Globals>,
}

impl Functions {
    pub fn new(units: Units, globals: Arc<Globals>) -> Self {
        let minor =
            move |number: cel::Value, currency: Arc<String>| minor(&units, &number, &currency);
        let lists = globals.clone();
        let in_list = move |id: cel::Value, name: Arc<String>| in_list(&lists, &id, &name);
        let mut context = Context::with_env(ENV.clone());
        #[expect(clippy::expect_used, reason = "CEL has no functions of these names")]
        context
            .add_function("minor", minor)
            .and(context.add_function("sum", sum))
            .and(context.add_function(IN_LIST, in_list))
            .and(context.add_function(IN_UTC, in_utc))
            .expect("free names");
        Self { context, globals }
    }
}

/// Null is in no list, and `7` is the same id as `"7"`.
fn in_list(globals: &Globals, id: &cel::Value, name: &str) -> Result<bool, ExecutionError> {
    let fail = |why: &str| ExecutionError::function_error("in", why);
    let list = globals
        .lists
        .get(name)
        .ok_or_else(|| fail("there is no such list"))?;
    match scope::from_cel(id) {
        Ok(Value::Null) => Ok(false),
        Ok(Value::Text(text)) => Ok(list.contains(&text)),
        Ok(Value::Number(text)) => Ok(list.contains(&plain_number(&text))),
        _ => Err(fail("a list has only text and numbers")),
    }
}

/// CEL says that `getHours()` and its like are in UTC. The crate would keep the offset that the time was written with.
fn in_utc(time: cel::Value) -> Result<cel::Value, ExecutionError> {
    Ok(match time {
        cel::Value::Timestamp(time) => cel::Value::Timestamp(time.to_utc().fixed_offset()),
        other => other,
    })
}

/// CEL's `minor(number, currency)`: a number in the tool's units, as ISO 4217 minor units.
fn minor(units: &Units, number: &cel::Value, currency: &str) -> Result<i64, ExecutionError> {
    let fail = |error: String| ExecutionError::function_error("minor", error);
    let number = scope::from_cel(number).map_err(|error| fail(error.to_string()))?;
    let Some(decimal) = number.as_id().and_then(parse_decimal) else {
        return Err(fail(format!("{number} is not a number")));
    };
    let minor = currency
        .parse()
        .and_then(|currency| units.minor(decimal, currency));
    minor.map_err(|error| fail(error.to_string()))
}

/// CEL's `sum(list)`, for whole numbers.
fn sum(items: Arc<Vec<cel::Value>>) -> Result<i64, ExecutionError> {
    let fail = || ExecutionError::function_error("sum", "it takes whole numbers");
    let mut total: i64 = 0;
    for item in items.iter() {
        let cel::Value::Int(number) = item else {
            return Err(fail());
        };
        total = total.checked_add(*number).ok_or_else(fail)?;
    }
    Ok(total)
}
