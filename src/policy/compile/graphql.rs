//! Compiles the GraphQL side of a tool, and checks that its `document` is one that the tool takes.

use serde_json::Value as Json;

use super::Compiler;
use crate::{
    domain::wire::{
        Map, Value,
        graphql::{self, Kind},
    },
    policy::{
        config::{KeyPlace, UpstreamConfig},
        file::{Body, GraphqlFile, ToolFile},
        graphql::{Document, GraphqlTool, Paths},
        route::Route,
        schema::Schema,
        schema::Strictness,
        yaml::{At, Problem},
    },
};

impl Compiler<'_> {
    pub(super) fn graphql(
        &mut self,
        file: &ToolFile,
        upstream: &UpstreamConfig,
        routes: &[Route],
        schema: &Schema,
    ) -> Option<GraphqlTool> {
        let Some(entry) = &file.graphql else {
            let lists = [&file.may_select, &file.must_select, &file.nested_args];
            let places = lists.into_iter().flatten().map(|list| &list.place);
            for place in places.chain(file.document.iter().map(|text| &text.place)) {
                let problem = place.problem("this belongs to a GraphQL tool");
                self.problems
                    .add(problem.help("add `graphql: {mutation: FIELD}`, or remove it"));
            }
            return None;
        };
        let has_other_keys =
            file.body != Body::Json || file.query.is_some() || file.list_style.is_some();
        if has_other_keys || routes.iter().any(|route| route.method != "POST") {
            let problem = entry
                .problem("a GraphQL tool is a POST, and has no `body`, `query` or `list_style`");
            self.problems
                .add(problem.help("write `route: POST /graphql`"));
        }
        self.problems
            .keep(compile(file, entry, upstream, routes, schema))
    }
}

fn compile(
    file: &ToolFile,
    entry: &At<GraphqlFile>,
    upstream: &UpstreamConfig,
    routes: &[Route],
    schema: &Schema,
) -> Result<GraphqlTool, Problem> {
    let (kind, field) = match (&entry.mutation, &entry.query) {
        (Some(field), None) => (Kind::Mutation, field),
        (None, Some(field)) => (Kind::Query, field),
        _ => {
            return Err(entry
                .problem("`graphql` names exactly one root field")
                .help("give `mutation` or `query`"));
        }
    };
    if !is_name(field) {
        let problem = field.problem("this is not the name of a field");
        return Err(problem
            .help("write one such as `refundCreate`; a whole document goes under `document`"));
    }
    let must_select = either(&file.must_select, &entry.must_select)?;
    let mut tool = GraphqlTool {
        kind,
        field: field.to_string(),
        may_select: either(&file.may_select, &entry.may_select)?
            .map(paths)
            .transpose()?,
        must_select: must_select.map(paths).transpose()?.unwrap_or_default(),
        nested_args: either(&file.nested_args, &entry.nested_args)?
            .map(paths)
            .transpose()?
            .unwrap_or_default(),
        document: None,
        directive: match upstream
            .idempotency
            .as_ref()
            .map(|idempotency| &idempotency.place)
        {
            Some(KeyPlace::Directive(name)) => Some(name.clone()),
            _ => None,
        },
        is_keyed: entry.keyed.unwrap_or(true),
    };
    if let (Some(allowed), Some(list)) = (&tool.may_select, must_select)
        && let Some(path) = tool.must_select.iter().find(|path| !allowed.reaches(path))
    {
        return Err(list
            .problem(format!("`{path}` must be selected, and may not be"))
            .help("add it to `may_select`"));
    }
    if let Some(text) = either(&file.document, &entry.document)? {
        let is_parameter = |name: &String| {
            routes
                .iter()
                .flat_map(Route::parameters)
                .any(|known| known == name)
        };
        let args: Vec<_> = schema
            .root
            .properties
            .keys()
            .filter(|name| !is_parameter(name))
            .collect();
        tool.document = Some(document(text, &tool, &args)?);
    }
    Ok(tool)
}

/// A key that may stand beside `graphql` or inside it.
fn either<'f, T>(
    beside: &'f Option<At<T>>,
    inside: &'f Option<At<T>>,
) -> Result<Option<&'f At<T>>, Problem> {
    match (beside, inside) {
        (Some(_), Some(inside)) => Err(inside
            .problem("this is given beside `graphql` too")
            .help("keep one")),
        _ => Ok(beside.as_ref().or(inside.as_ref())),
    }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn paths(list: &At<Json>) -> Result<Paths, Problem> {
    let mut paths = Paths::default();
    let mut waiting = vec![(String::new(), &list.value)];
    while let Some((prefix, entry)) = waiting.pop() {
        match entry {
            Json::Array(entries) => {
                waiting.extend(entries.iter().map(|entry| (prefix.clone(), entry)))
            }
            Json::Object(entries) => {
                waiting.extend(
                    entries
                        .iter()
                        .map(|(key, entry)| (format!("{prefix}{key}."), entry)),
                );
            }
            Json::String(end) if is_path(&format!("{prefix}{end}")) => {
                paths.add(&format!("{prefix}{end}"))
            }
            other => {
                let text = other.as_str().map_or(other.to_string(), String::from);
                let problem = list
                    .place
                    .word(&text)
                    .problem(format!("`{prefix}{text}` is not a path"));
                return Err(problem.help("write `refund.id`, or `refund.*` for all below it"));
            }
        }
    }
    Ok(paths)
}

fn is_path(text: &str) -> bool {
    text == "*"
        || text
            .strip_suffix(".*")
            .unwrap_or(text)
            .split('.')
            .all(is_name)
}

/// Reads the document with each variable standing for its own name, to see where each one goes.
fn document(text: &At<String>, tool: &GraphqlTool, args: &[&String]) -> Result<Document, Problem> {
    let refuse = |why: String| text.problem(format!("the tool would refuse this document: {why}"));
    let declared = graphql::variables_in(text);
    let variables: Map = declared
        .iter()
        .map(|name| (name.clone(), Value::Text(format!("${name}"))))
        .collect();
    let operation = graphql::read(text, &variables).map_err(|error| refuse(error.to_string()))?;
    if !tool.is_for(&operation) {
        return Err(refuse(format!("it is not the {}", tool.label())));
    }
    let root = &operation.root;
    tool.check(root, Strictness::Usual)
        .map_err(|error| refuse(error.to_string()))?;
    for name in args {
        if !root.args.contains_key(*name) || root.args.get(*name) != variables.get(*name) {
            let problem = text.problem(format!("this would drop the argument `{name}`"));
            return Err(problem.help(format!(
                "declare `${name}`, and pass it as `{name}: ${name}`"
            )));
        }
    }
    if let Some(name) = root.args.keys().find(|name| !args.contains(name)) {
        return Err(refuse(format!("`{name}` is not under `args`")));
    }
    let mut key_variable = None;
    if let Some(given) = tool.key_in(root) {
        let is_own =
            |name: &&str| variables.contains_key(*name) && !args.iter().any(|arg| arg == name);
        let Some(name) = given.key.strip_prefix('$').filter(is_own) else {
            let problem = text.problem("the directive's key needs a variable of its own");
            return Err(problem.help("write `key: $key`, and the gateway fills it"));
        };
        key_variable = Some(name.into());
    }
    Ok(Document {
        text: text.to_string(),
        key_variable,
    })
}
