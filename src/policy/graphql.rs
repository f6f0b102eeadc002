//! What a GraphQL tool lets a document ask for, and the document that a call by name sends.

use std::collections::BTreeSet;

use super::schema::Strictness;
use crate::domain::{
    call::DocumentKey,
    wire::{
        Map, Value, WireError,
        graphql::{self, Field, Kind, Operation},
        quote,
    },
};

/// The argument of an idempotency directive.
const KEY_ARGUMENT: &str = "key";
const MAX_KEY_BYTES: usize = 255;
const TYPE_NAME: &str = "__typename";

/// The GraphQL side of a tool.
pub struct GraphqlTool {
    pub kind: Kind,
    pub field: String,
    /// `None` lets anything be selected.
    pub(super) may_select: Option<Paths>,
    pub(super) must_select: Paths,
    pub(super) nested_args: Paths,
    pub(super) document: Option<Document>,
    /// The upstream's idempotency directive.
    pub(super) directive: Option<String>,
    /// The provider honours that directive on this field.
    pub(super) is_keyed: bool,
}

/// What a call by name sends.
pub(super) struct Document {
    pub text: String,
    /// The variable that the idempotency directive takes its key from.
    pub key_variable: Option<String>,
}

/// Dotted paths below a root field. One that ends in `*` covers all below it.
#[derive(Default)]
pub(super) struct Paths(BTreeSet<String>);

/// The two ways to the items of a connection are one path.
fn plain_path(path: &str) -> String {
    let dotted = format!(".{path}.").replace(".edges.node.", ".nodes.");
    dotted.trim_matches('.').to_owned()
}

fn without_edges(path: &str) -> &str {
    match path {
        "edges" => "",
        path => path.strip_suffix(".edges").unwrap_or(path),
    }
}

fn below(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.into()
    } else {
        plain_path(&format!("{path}.{name}"))
    }
}

impl Paths {
    pub fn add(&mut self, path: &str) {
        self.0.insert(plain_path(path));
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|path| path.trim_end_matches(".*"))
    }

    fn covers(&self, path: &str) -> bool {
        let mut parents = path.match_indices('.').map(|(dot, _)| &path[..=dot]);
        self.0.contains(path)
            || self.0.contains("*")
            || parents.any(|parent| self.0.contains(&format!("{parent}*")))
    }

    /// Whether it covers this path, or something below it.
    pub fn reaches(&self, path: &str) -> bool {
        let start = format!("{path}.");
        let next = self.0.range(start.clone()..).next();
        path.is_empty() || self.covers(path) || next.is_some_and(|next| next.starts_with(&start))
    }
}

impl GraphqlTool {
    /// As in `mutation refundCreate`.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind.name(), self.field)
    }

    pub(super) fn is_for(&self, operation: &Operation) -> bool {
        self.kind == operation.kind && self.field == operation.root.name
    }

    /// Checks all of a root field but its arguments.
    pub(super) fn check(&self, root: &Field, strictness: Strictness) -> Result<(), WireError> {
        for (name, args) in &root.directives {
            if self.kind == Kind::Query || Some(name) != self.directive.as_ref() {
                return Err(undeclared_directive(name));
            }
            let is_usable = |(name, value): (&String, &Value)| {
                name == KEY_ARGUMENT
                    && value
                        .as_text()
                        .is_some_and(|key| !key.trim().is_empty() && key.len() <= MAX_KEY_BYTES)
            };
            if !args.iter().all(is_usable) {
                return Err(WireError::Invalid(format!(
                    "`@{name}` takes only `{KEY_ARGUMENT}`, as text of 1 to {MAX_KEY_BYTES} bytes"
                )));
            }
        }
        let mut certain = BTreeSet::new();
        self.check_below(root, "", true, strictness, &mut certain)?;
        match self
            .must_select
            .iter()
            .find(|path| !certain.contains(*path))
        {
            Some(path) => Err(WireError::Invalid(format!(
                "it must select `{path}`, with no `@skip` or `@include`, and not in a fragment within one on another type, or the gateway could not tell what happened"
            ))),
            None => Ok(()),
        }
    }

    /// Adds to `certain` each path that the reply is sure to have.
    fn check_below(
        &self,
        parent: &Field,
        parent_path: &str,
        is_certain: bool,
        strictness: Strictness,
        certain: &mut BTreeSet<String>,
    ) -> Result<(), WireError> {
        let is_strict = strictness != Strictness::AnyArguments;
        for field in &parent.fields {
            let path = below(parent_path, &field.name);
            if is_strict && field.fields.is_empty() && !self.may_select(parent_path, &field.name) {
                return Err(WireError::Invalid(format!(
                    "this tool may not select {}",
                    quote(&path)
                )));
            }
            if let Some(name) = field.directives.keys().next() {
                return Err(undeclared_directive(name));
            }
            for name in field.args.keys() {
                if is_strict
                    && !self.nested_args.covers(name)
                    && !self.nested_args.covers(&below(&path, name))
                {
                    return Err(WireError::Invalid(format!(
                        "{} may not have the argument {}",
                        quote(&path),
                        quote(name)
                    )));
                }
            }
            let is_certain = is_certain && !field.is_conditional;
            self.check_below(field, &path, is_certain, strictness, certain)?;
            if is_certain {
                certain.insert(path);
            }
        }
        Ok(())
    }

    fn may_select(&self, parent_path: &str, name: &str) -> bool {
        let Some(allowed) = &self.may_select else {
            return true;
        };
        if name == TYPE_NAME {
            // Some clients add it everywhere. It must not open a way to what is not listed.
            return allowed.reaches(without_edges(parent_path));
        }
        allowed.covers(&below(parent_path, name))
    }

    /// The key in a root field's idempotency directive.
    pub(super) fn key_in(&self, root: &Field) -> Option<DocumentKey> {
        let args = root.directives.get(self.directive.as_ref()?)?;
        Some(DocumentKey {
            key: args.get(KEY_ARGUMENT)?.as_text()?.into(),
            is_honoured: self.is_keyed,
        })
    }

    pub fn can_be_called_by_name(&self) -> bool {
        self.document.is_some()
    }

    /// The body that asks for these arguments. A tool with no `document` gets one that only a simulation can use.
    pub(super) fn body(&self, args: Map) -> String {
        match &self.document {
            Some(document) => graphql::write_request(&document.text, args),
            None => graphql::write_request(&self.sketch(&args), args),
        }
    }

    /// That body with an idempotency key. `None` if the document takes none.
    pub fn with_key(&self, body: &str, key: &str) -> Option<String> {
        let document = self.document.as_ref()?;
        let name = document.key_variable.clone()?;
        let mut variables = Value::read_within(body, 0)?
            .part(["variables"])?
            .opened()
            .as_map()?
            .clone();
        variables.insert(name, key.into());
        Some(graphql::write_request(&document.text, variables))
    }

    /// A document that selects only what it must. Its variables have no true types, which only a server would mind.
    fn sketch(&self, args: &Map) -> String {
        let mut variables = String::new();
        let mut arguments = String::new();
        for name in args.keys() {
            variables += &format!("${name}: Unknown ");
            arguments += &format!("{name}: ${name} ");
        }
        if !args.is_empty() {
            variables = format!("({variables})");
            arguments = format!("({arguments})");
        }
        let mut selection = TYPE_NAME.to_owned();
        for path in self.must_select.iter() {
            let is_leaf = self
                .may_select
                .as_ref()
                .is_none_or(|allowed| allowed.covers(path));
            let whole = if is_leaf {
                path.into()
            } else {
                below(path, TYPE_NAME)
            };
            let closers = "}".repeat(whole.matches('.').count());
            selection += &format!(" {}{closers}", whole.replace('.', "{"));
        }
        format!(
            "{}{variables} {{ {}{arguments} {{ {selection} }} }}",
            self.kind.name(),
            self.field
        )
    }
}

fn undeclared_directive(name: &str) -> WireError {
    WireError::Invalid(format!(
        "the directive {} is not allowed there",
        quote(&format!("@{name}"))
    ))
}
