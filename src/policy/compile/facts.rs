//! Compiles facts: what the gateway looks up, over HTTP or SQL, before it judges a call.

use std::{collections::BTreeMap, sync::Arc};

use super::Compiler;
use crate::domain::wire::graphql::Query;
use crate::policy::{
    config::file::Protocol,
    derive::{Fact, FactSource, GraphqlSource},
    file::{ExtendFile, FactFile, HttpFact, OnError, SqlFact},
    globals::check_identifier,
    yaml::{At, List, suggest},
};

impl Compiler<'_> {
    pub(super) fn fact(&mut self, name: &At<String>, file: &FactFile) -> Option<Arc<Fact>> {
        check_identifier(name, "fact", &mut self.problems);
        let keep = file.keep.texts();
        if keep.is_empty() {
            self.problems.add(
                file.keep
                    .place
                    .problem("`keep` is empty")
                    .help("list the fields that policy reads"),
            );
        }
        let top_fields: Vec<_> = keep
            .iter()
            .filter_map(|path| path.split('.').next())
            .collect();
        for field in List::items(&file.volatile) {
            if !top_fields.contains(&field.as_str()) {
                let problem = field.problem(format!(
                    "`{field}` is not a kept field at the top of the fact"
                ));
                self.problems.add(problem.help(suggest(field, &top_fields)));
            }
        }
        let source = match (&file.http, &file.sql) {
            (Some(http), None) => self.http(http, &keep)?,
            (None, Some(sql)) => self.sql(sql),
            _ => {
                let problem = name.problem("a fact has exactly one source");
                self.problems.add(problem.help("give `http` or `sql`"));
                return None;
            }
        };
        if let Some(each) = &file.each
            && !source.expressions().iter().any(|expr| expr.reads("item"))
        {
            let problem = each.problem("every entry would be read from the same place");
            self.problems
                .add(problem.help("use `item` in the `path`, `variables` or `params`"));
        }
        Some(Arc::new(Fact {
            name: name.to_string(),
            when: self.optional_expr(&file.when),
            each: self.optional_expr(&file.each),
            source,
            volatile: file.volatile.iter().flat_map(List::texts).collect(),
            keep,
            optional: file.optional,
            survives_error: file.on_error == Some(OnError::Continue),
            reason: file.reason.clone(),
            is_of_pack: name.place.source.upstream.is_some(),
        }))
    }

    /// The fact, with the further fields that a tool's extensions keep of it.
    pub(super) fn keeping_more(&self, fact: &Arc<Fact>, extensions: &[&ExtendFile]) -> Arc<Fact> {
        let mut fact = fact.clone();
        for (name, paths) in extensions.iter().flat_map(|extension| &extension.keep) {
            for path in &paths.items {
                if name.value == fact.name && !fact.keep.contains(path) {
                    Arc::make_mut(&mut fact).keep.push(path.to_string());
                }
            }
        }
        fact
    }

    /// Checks an extension's `keep` against the facts of all the tools that it covers.
    pub(super) fn check_extended_keep(&mut self, extension: &ExtendFile, facts: &[&Fact]) {
        for (name, paths) in &extension.keep {
            let named: Vec<_> = facts
                .iter()
                .filter(|fact| fact.name == name.value)
                .collect();
            if named.is_empty() {
                let problem = name.problem(format!("none of these tools has the fact `{name}`"));
                let known = facts.iter().map(|fact| &fact.name);
                self.problems.add(problem.help(suggest(name, known)));
            }
            for path in &paths.items {
                // It would always be null, which no `==` objects to.
                if named.iter().any(|fact| !fact.may_have(path)) {
                    let problem =
                        path.problem(format!("the query of `{name}` does not select this"));
                    self.problems
                        .add(problem.help("read it with a fact of your own"));
                }
            }
        }
    }

    fn http(&mut self, file: &HttpFact, keep: &[String]) -> Option<FactSource> {
        let upstream = self.upstream(&file.upstream)?;
        if upstream.protocol == Protocol::Mcp {
            self.problems.add(
                file.upstream
                    .problem("a fact cannot be read over MCP")
                    .help("add the provider's HTTP API as another upstream"),
            );
        }
        let mut pieces = Vec::new();
        for (text, source) in self.problems.read(&file.path, split_template)? {
            let source = source.map(|value| At {
                place: file.path.place.word(&value),
                value,
            });
            pieces.push((text, self.optional_expr(&source)));
        }
        Some(FactSource::Http {
            upstream: upstream.name.clone(),
            pieces,
            graphql: self.graphql_source(file, keep),
        })
    }

    fn graphql_source(&mut self, file: &HttpFact, keep: &[String]) -> Option<GraphqlSource> {
        let query = self.problems.read_optional(&file.graphql, Query::parse);
        if file.graphql.is_some() && query.is_none() {
            return None;
        }
        let declared = query.as_ref().map_or(Vec::new(), Query::variables);
        let mut variables = BTreeMap::new();
        for (name, text) in &file.variables {
            if !declared.contains(name) {
                let problem = name.problem(format!("`graphql` declares no `${name}`"));
                self.problems.add(problem.help(suggest(name, &declared)));
            }
            variables.extend(self.expr(text).map(|expr| (name.to_string(), expr)));
        }
        Some(GraphqlSource {
            query: query?,
            variables,
            keeps_from_top: keep
                .iter()
                .all(|path| path.split('.').next() == Some("data")),
        })
    }

    fn sql(&mut self, file: &SqlFact) -> FactSource {
        let database = &file.database;
        let known = &self.config.databases;
        if !known.contains_key(&database.value) {
            self.problems.add(
                database
                    .problem(format!("`{database}` is not under `databases`"))
                    .help(suggest(database, known.keys())),
            );
        }
        // SQLite would bind a missing parameter as NULL without complaint.
        let wanted = count_parameters(&file.query);
        let params = List::items(&file.params);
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

/// How many parameters a query takes: the highest `$N` or `?N`, or else the count of `?`.
fn count_parameters(query: &str) -> usize {
    let after_marks = query.split(['$', '?']).skip(1);
    match after_marks.filter_map(leading_number).max() {
        Some(highest) => highest,
        None => query.matches('?').count(),
    }
}

fn leading_number(text: &str) -> Option<usize> {
    let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

/// A fact's `path` that no URL can be built from.
#[derive(Debug, thiserror::Error)]
#[error("this is not a path; write one like `/orders/{{args.order_id}}`, with balanced braces")]
struct TemplateError;

/// Splits a path into literal texts, each with the expression that follows it:
/// `/a/{x}/b` is `("/a/", x), ("/b", none)`.
fn split_template(template: &str) -> Result<Vec<(String, Option<String>)>, TemplateError> {
    let mut rest = template.trim();
    if !rest.starts_with('/') {
        return Err(TemplateError);
    }
    let mut pieces = Vec::new();
    while let Some((text, after)) = rest.split_once('{') {
        let end = closing_brace(after).ok_or(TemplateError)?;
        pieces.push((text.to_owned(), Some(after[..end].to_owned())));
        rest = &after[end + 1..];
    }
    pieces.push((rest.to_owned(), None));
    let fits_in_url = |c: char| c.is_ascii_graphic() && !"}#\"<>`".contains(c);
    if !pieces.iter().all(|(text, _)| text.chars().all(fits_in_url)) {
        return Err(TemplateError);
    }
    Ok(pieces)
}

/// Where the brace that was opened just before `text` closes. An expression may have braces of its own.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (at, character) in text.char_indices() {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 => return Some(at),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}
