//! The doctor's report.

use serde::Serialize;

/// One line of the report.
#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    pub message: String,
}

/// The report so far, in the order in which the checks ran.
#[derive(Default)]
pub struct Checks(pub Vec<Check>);

impl Checks {
    pub fn pass(&mut self, name: &str, message: impl Into<String>) {
        self.0.push(Check {
            name: name.into(),
            ok: true,
            message: message.into(),
        });
    }

    pub fn fail(&mut self, name: &str, message: impl Into<String>) {
        self.0.push(Check {
            name: name.into(),
            ok: false,
            message: message.into(),
        });
    }

    /// Passes with what `describe` says of the value, or fails with the error's text. Returns the value.
    pub fn add<T>(
        &mut self,
        name: &str,
        result: Result<T, impl ToString>,
        describe: impl FnOnce(&T) -> String,
    ) -> Option<T> {
        match result {
            Ok(value) => {
                self.pass(name, describe(&value));
                Some(value)
            }
            Err(error) => {
                self.fail(name, error.to_string());
                None
            }
        }
    }
}
