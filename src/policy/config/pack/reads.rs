//! The reads that a pack describes: its lists, one refund, and the tests of a key's rights.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    file::{ListingFile, OneRefundFile, Paging, PastRefundsFile, RightFile},
    objects::{self, ObjectReader},
};
use crate::{
    domain::{
        money::Currency,
        wire::{Map, Value, WireError, graphql::Query, path},
    },
    policy::{
        expr::Expr,
        fetch::Fetch,
        yaml::{At, Entries, Problems, suggest},
    },
};

/// Each placeholder's name, with its text.
pub type Placeholders<'a> = [(&'a str, &'a str)];

/// A read with placeholders in its path and variables.
pub struct Template {
    path: String,
    query: Option<Query>,
    variables: Vec<(String, String)>,
}

/// One of the provider's lists.
pub struct Listing {
    pub request: Template,
    pub items: String,
    pub newest_first: bool,
    pub paging: Option<Paging>,
    pub each: ObjectReader,
}

/// How a backtest makes calls of the provider's own refunds.
pub struct PastRefunds {
    pub tool: String,
    pub list: Listing,
    pub refundable: Option<String>,
}

/// How to read one refund.
pub struct OneRefund {
    pub request: Template,
    pub at: Option<String>,
    pub each: ObjectReader,
}

/// A right that the key needs, and a read that shows whether it has it.
pub struct Right {
    pub name: String,
    /// The tools, actions or globs that need it, or `reconcile`.
    pub targets: Vec<At<String>>,
    pub request: Template,
    granted: Option<Arc<Expr>>,
}

impl Template {
    fn new(
        path: &At<String>,
        graphql: &Option<At<String>>,
        variables: &Entries<At<String>>,
        known: &[&str],
        problems: &mut Problems,
    ) -> Self {
        if !path.starts_with('/') || !path.chars().all(|c| c.is_ascii_graphic() && c != '#') {
            problems.add(
                path.problem("this is not a path")
                    .help("write one such as `/refunds?limit=100`"),
            );
        }
        for text in variables.values().chain([path]) {
            for piece in text.split('{').skip(1) {
                let name = piece.split_once('}').map_or(piece, |(name, _)| name);
                if !known.contains(&name) {
                    let problem = text
                        .place
                        .word(name)
                        .problem(format!("there is no `{{{name}}}` here"));
                    problems.add(problem.help(suggest(name, known)));
                }
            }
        }
        let query = problems.read_optional(graphql, Query::parse);
        let declared = query.as_ref().map_or(Vec::new(), Query::variables);
        for name in variables.keys().filter(|name| !declared.contains(name)) {
            let problem = name.problem(format!("`graphql` declares no `${name}`"));
            problems.add(problem.help(suggest(name, &declared)));
        }
        let variables = variables.iter();
        Self {
            path: path.to_string(),
            query,
            variables: variables
                .map(|(name, text)| (name.to_string(), text.to_string()))
                .collect(),
        }
    }

    /// Whether it has this placeholder.
    pub fn needs(&self, name: &str) -> bool {
        let placeholder = format!("{{{name}}}");
        let mut texts = self
            .variables
            .iter()
            .map(|(_, text)| text)
            .chain([&self.path]);
        texts.any(|text| text.contains(&placeholder))
    }

    /// In the path, each text becomes one encoded segment.
    pub fn fill(&self, given: &Placeholders<'_>) -> Result<Fetch, WireError> {
        let target = fill(&self.path, given, path::encode)?;
        let mut variables = Map::new();
        for (name, text) in &self.variables {
            let text = fill(text, given, |text| Ok(text.into()))?;
            variables.insert(name.clone(), Value::Text(text));
        }
        Ok(Fetch {
            target,
            graphql: self.query.clone().map(|query| (query, variables)),
        })
    }
}

/// Replaces the placeholders in one pass, so that a value is never read as another.
fn fill(
    template: &str,
    given: &Placeholders<'_>,
    write: fn(&str) -> Result<String, WireError>,
) -> Result<String, WireError> {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, after) = piece.split_once('}').unwrap_or((piece, ""));
        let Some((_, value)) = given.iter().find(|(known, _)| *known == name) else {
            return Err(WireError::Invalid(format!("its {name} is not known")));
        };
        text.push_str(&write(value)?);
        text.push_str(after);
    }
    Ok(text)
}

impl Listing {
    pub(super) fn new(
        file: &At<ListingFile>,
        placeholders: &[&str],
        decimals: &BTreeMap<Currency, u32>,
        problems: &mut Problems,
    ) -> Self {
        let request = Template::new(
            &file.path,
            &file.graphql,
            &file.variables,
            placeholders,
            problems,
        );
        let each = file.place.word("each");
        // A list of the whole account that stopped at its first page would hide bypasses.
        if file.paging.is_none() && !request.needs("subject") {
            let problem = file
                .path
                .problem("only the list of one `{subject}` can do without pages");
            problems.add(problem.help("add `paging`"));
        }
        check_paths(file, problems);
        if file.each.amount.is_none() {
            let problem = each.problem("the items of a list need an `amount`");
            problems.add(problem.help("add it to `each`"));
        }
        if file.newest_first && file.each.created.is_none() {
            let problem = each.problem("`newest_first` needs each item's `created`");
            problems.add(problem.help("add it to `each`"));
        }
        if let (Some(query), Some(paging)) = (&request.query, &file.paging) {
            let is_declared = match paging {
                Paging::AfterLast { parameter, .. } | Paging::Cursor { parameter, .. } => {
                    query.variables().contains(parameter)
                }
                Paging::Link { .. } => false,
            };
            if !is_declared {
                let problem = file
                    .place
                    .word("paging")
                    .problem("`graphql` has no variable for the next page");
                problems.add(problem.help("name one that it declares as `parameter`"));
            }
        }
        Self {
            request,
            items: file.items.clone(),
            newest_first: file.newest_first,
            paging: file.paging.clone(),
            each: ObjectReader::of_refund(&file.each, decimals, problems),
        }
    }
}

/// A wrong path to the cursor would look like the last page.
fn check_paths(file: &At<ListingFile>, problems: &mut Problems) {
    let mut paths = vec![("items", &file.items)];
    if let Some(Paging::Cursor { field, .. } | Paging::Link { field }) = &file.paging {
        paths.push(("paging", field));
    }
    for (key, path) in paths {
        if path.is_empty() || path.starts_with("object.") {
            let problem = file.place.word(key).problem(format!(
                "`{key}` takes a path in the answer, not an expression"
            ));
            problems.add(problem.help("name the field with no `object.` before it, as in `data`"));
        }
    }
}

impl PastRefunds {
    pub(super) fn new(
        file: &PastRefundsFile,
        decimals: &BTreeMap<Currency, u32>,
        problems: &mut Problems,
    ) -> Self {
        let each = &file.list.each;
        if each.args.is_none() || each.created.is_none() || each.subject.is_none() {
            let problem = file
                .list
                .problem("a past refund needs its `args`, `created` and `subject`");
            problems.add(problem.help("add them to `each`"));
        }
        Self {
            tool: file.tool.clone(),
            list: Listing::new(&file.list, &["time"], decimals, problems),
            refundable: file.refundable.clone(),
        }
    }
}

impl OneRefund {
    pub(super) fn new(
        file: &OneRefundFile,
        decimals: &BTreeMap<Currency, u32>,
        problems: &mut Problems,
    ) -> Self {
        let request = Template::new(
            &file.path,
            &file.graphql,
            &file.variables,
            &["id", "subject"],
            problems,
        );
        if !request.needs("id") {
            problems.add(
                file.path
                    .problem("this does not say which refund")
                    .help("put `{id}` in the path or in `variables`"),
            );
        }
        Self {
            request,
            at: file.at.clone(),
            each: ObjectReader::of_refund(&file.each, decimals, problems),
        }
    }
}

impl Right {
    /// What a right is `for` when no tool needs it.
    pub const FOR_RECONCILE: &str = "reconcile";

    pub(super) fn new(file: &RightFile, problems: &mut Problems) -> Self {
        Self {
            name: file.name.clone(),
            targets: file.targets.items.clone(),
            request: Template::new(&file.path, &file.graphql, &Entries::new(), &[], problems),
            granted: file
                .granted
                .as_ref()
                .and_then(|text| objects::expression(text, "object", problems)),
        }
    }

    /// Whether this answer, which was no refusal, shows the right. `None` if it cannot be read.
    pub fn is_shown_by(&self, answer: &Value) -> Option<bool> {
        match &self.granted {
            Some(granted) => objects::holds(granted, answer).ok(),
            None => Some(true),
        }
    }
}
