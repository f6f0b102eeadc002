//! Compiles facts.

use std::sync::Arc;

use super::Compiler;
use crate::policy::{
    derive::{Fact, FactSource},
    file::{FactFile, HttpFact, OnError, SqlFact},
    yaml::{At, List, suggest},
};

impl Compiler<'_> {
    pub(super) fn fact(&mut self, name: &At<String>, file: &FactFile) -> Option<Arc<Fact>> {
        if !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            self.problems.add(
                name.problem("an expression could not name this fact")
                    .help("use letters, digits and `_`"),
            );
        }
        let keep = file.keep.texts();
        if keep.is_empty() {
            self.problems.add(
                file.keep
                    .place
                    .problem("`keep` is empty")
                    .help("list the fields that policy reads"),
            );
        }
        let whole_fields = || keep.iter().filter_map(|path| path.split('.').next());
        for field in List::items(&file.volatile)
            .iter()
            .filter(|field| !whole_fields().any(|kept| kept == field.value))
        {
            let problem = field.problem(format!(
                "`{field}` is not a kept field at the top of the fact"
            ));
            self.problems
                .add(problem.help(suggest(field, whole_fields())));
        }
        let source = match (&file.http, &file.sql) {
            (Some(http), None) => self.http(http)?,
            (None, Some(sql)) => self.sql(sql),
            _ => {
                return self.problems.keep(Err(name
                    .problem("a fact has exactly one source")
                    .help("give `http` or `sql`")));
            }
        };
        Some(Arc::new(Fact {
            name: name.to_string(),
            when: self.optional_expr(&file.when),
            source,
            volatile: file.volatile.as_ref().map(List::texts).unwrap_or_default(),
            keep,
            optional: file.optional,
            survives_error: file.on_error == Some(OnError::Continue),
            reason: file.reason.clone(),
        }))
    }

    fn http(&mut self, file: &HttpFact) -> Option<FactSource> {
        let upstream = self.upstream(&file.upstream)?;
        if upstream.protocol == crate::policy::config::file::Protocol::Mcp {
            self.problems.add(
                file.upstream
                    .problem("a fact cannot be read over MCP")
                    .help("add the provider's HTTP API as another upstream"),
            );
        }
        let upstream = upstream.name.clone();
        let split = self.problems.read(&file.path, split_template)?;
        let pieces = split.into_iter().map(|(text, source)| {
            (
                text,
                source.and_then(|value| {
                    self.expr(&At {
                        place: file.path.place.word(&value),
                        value,
                    })
                }),
            )
        });
        Some(FactSource::Http {
            upstream,
            pieces: pieces.collect(),
        })
    }

    fn sql(&mut self, file: &SqlFact) -> FactSource {
        let (database, known) = (&file.database, &self.config.databases);
        if !known.contains_key(&database.value) {
            self.problems.add(
                database
                    .problem(format!("`{database}` is not under `databases`"))
                    .help(suggest(database, known.keys())),
            );
        }
        // SQLite would bind a missing parameter as NULL without complaint.
        let number = |rest: &str| {
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse::<usize>()
                .ok()
        };
        let numbered = file
            .query
            .split(['$', '?'])
            .skip(1)
            .filter_map(number)
            .max();
        let (wanted, params) = (
            numbered.unwrap_or_else(|| file.query.matches('?').count()),
            List::items(&file.params),
        );
        if wanted != params.len() {
            let problem = file.query.problem(format!(
                "the query takes {wanted} parameters, and `params` has {}",
                params.len()
            ));
            self.problems.add(
                problem.help(
                    "write `$1`, `$2` and so on in the query, and one expression for each under `params`",
                ),
            );
        }
        FactSource::Sql {
            database: database.to_string(),
            query: file.query.trim().trim_end_matches(';').to_owned(),
            params: self.exprs(params),
        }
    }
}

/// `/a/{x}/b` is `("/a/", x), ("/b", none)`.
fn split_template(template: &str) -> Result<Vec<(String, Option<String>)>, String> {
    let bad = || {
        "this is not a path; write one like `/orders/{args.order_id}`, with balanced braces"
            .to_owned()
    };
    let (mut pieces, mut text, mut source, mut depth) =
        (Vec::new(), String::new(), String::new(), 0u32);
    for character in template.trim().chars() {
        match (character, depth) {
            ('}', 1) => pieces.push((std::mem::take(&mut text), Some(std::mem::take(&mut source)))),
            ('{', 0) => {}
            (_, 0) if character.is_ascii_graphic() && !"}#\"<>`".contains(character) => {
                text.push(character)
            }
            (_, 0) => return Err(bad()),
            _ => source.push(character),
        }
        depth = depth + u32::from(character == '{') - u32::from(character == '}');
    }
    pieces.push((text, None));
    if depth == 0 && template.trim().starts_with('/') {
        Ok(pieces)
    } else {
        Err(bad())
    }
}
