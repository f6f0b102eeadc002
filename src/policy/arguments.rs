//! Reads a tool's arguments from a request, and writes them into one.

use std::sync::Arc;

use super::{
    Expr, Route, Tool,
    derive::Work,
    file::Body,
    schema::{self, Strictness},
};
use crate::{
    domain::{
        call::Request,
        wire::{Map, Shape, Value, WireError, form, graphql::Operation, json, path, quote},
    },
    policy::config::KeyPlace,
};

/// The part of a request in which arguments were given.
#[derive(Clone, Copy, PartialEq)]
enum Given {
    InQuery,
    InBody,
}

impl Body {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
        }
    }
}

/// A request's arguments, before the schema has read them.
#[derive(Clone)]
pub(super) struct RawArguments {
    /// From a path, a query or a form.
    pub text: Map,
    pub typed: Map,
}

/// Whether this is a media type such as `application/vnd.api+json`, with no parameters.
pub(super) fn is_json_suffixed(media_type: &str) -> bool {
    let lower = media_type.to_ascii_lowercase();
    let name = lower
        .strip_prefix("application/")
        .and_then(|rest| rest.strip_suffix("+json"));
    // Some servers take whatever starts like a form's type for one.
    name.is_some_and(|name| is_token(name) && !name.starts_with("x-www-form"))
}

fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

/// Whether the parameters of a `+json` media type leave its body as UTF-8 JSON. Vendors put versions there.
fn are_harmless(parameters: &str) -> bool {
    parameters
        .split(';')
        .all(|parameter| match parameter.split_once('=') {
            Some(("charset", value)) => value.trim_matches('"') == "utf-8",
            Some((name, value)) => is_token(name) && is_token(value.trim_matches('"')),
            None => false,
        })
}

impl Tool {
    /// The route that a request takes.
    pub(super) fn route_of(&self, request: &Request) -> Option<String> {
        let segments = path::segments(request.path_and_query().0).ok()?;
        let mut routes = self.routes.iter();
        let taken = routes.find(|route| route.fits(&request.method, &segments));
        Some(self.shape_of(taken?))
    }

    /// What one of its routes is known by, whatever the names in it.
    pub(super) fn shape_of(&self, route: &Route) -> String {
        match &self.graphql {
            // The path has only an API's version, if anything.
            Some(graphql) => graphql.label(),
            None => route.shape(),
        }
    }

    /// Gathers the arguments from a request's path, query and body. `operation` is its body, if that is GraphQL.
    pub(super) fn gather_args(
        &self,
        request: &Request,
        operation: Option<&Operation>,
        shape: Shape,
        strictness: Strictness,
    ) -> Result<RawArguments, WireError> {
        self.check_headers(request)?;
        let (path, query) = request.path_and_query();
        let segments = path::segments(path)?;
        let bound = self
            .routes
            .iter()
            .find_map(|route| route.bind(&request.method, &segments));
        let mut text = bound.ok_or_else(|| {
            WireError::Invalid("the path is not one of this tool's routes".into())
        })?;
        if let Some((graphql, operation)) = self.graphql.as_ref().zip(operation) {
            self.check_content_type(request.header("content-type").unwrap_or(""))?;
            if !query.is_empty() {
                return Err(WireError::Invalid(
                    "a GraphQL request has no query string, since a server might run that instead"
                        .into(),
                ));
            }
            graphql.check(&operation.root, strictness)?;
            let typed = operation.root.args.clone();
            return Ok(RawArguments { text, typed });
        }
        let query = self.read_form(query, shape)?;
        self.check_place(&request.method, &query, Given::InQuery)?;
        schema::join(&mut text, query)?;
        let mut typed = Map::new();
        if !request.body.is_empty() {
            let fields = self.read_body(request, shape)?;
            self.check_place(&request.method, &fields, Given::InBody)?;
            match self.body {
                Body::Form => schema::join(&mut text, fields)?,
                Body::Json => schema::join(&mut typed, fields)?,
            }
        }
        Ok(RawArguments { text, typed })
    }

    fn read_form(&self, text: &str, shape: Shape) -> Result<Map, WireError> {
        form::parse(text, shape, self.list_style, |path| {
            self.schema.root.is_plain_list(path)
        })
    }

    fn read_body(&self, request: &Request, shape: Shape) -> Result<Map, WireError> {
        if matches!(request.method.as_str(), "GET" | "HEAD") {
            return Err(WireError::Invalid(
                "a GET has no body; put its arguments in the query".into(),
            ));
        }
        self.check_content_type(request.header("content-type").unwrap_or(""))?;
        match self.body {
            Body::Form => self.read_form(&request.body, shape),
            Body::Json => match json::parse(&request.body, shape)? {
                Value::Map(map) => Ok(map),
                _ => Err(WireError::Invalid("the body must be a JSON object".into())),
            },
        }
    }

    fn belongs_in_query(&self, method: &str, name: &str) -> bool {
        if matches!(method, "GET" | "HEAD") {
            return true;
        }
        match &self.query {
            Some(names) => names.iter().any(|listed| listed == name),
            None => method == "DELETE",
        }
    }

    /// Refuses a judged argument that is in the wrong place. An upstream would ignore it, and an
    /// amount that it ignores may mean "all of it".
    fn check_place(&self, method: &str, args: &Map, given: Given) -> Result<(), WireError> {
        let in_query = given == Given::InQuery;
        for name in args.keys() {
            if self.belongs_in_query(method, name) != in_query && self.is_judged_by(name) {
                let found = if in_query { "query" } else { "body" };
                let wanted = if in_query { "body" } else { "query" };
                return Err(WireError::Invalid(format!(
                    "{} is in the {found}, where the provider might ignore it; put it in the {wanted}",
                    quote(name)
                )));
            }
        }
        Ok(())
    }

    /// Whether a decision could depend on this argument. Where the amount is unknown, people judge
    /// by all of them. All count with a pack too, whose provider takes each in one place only.
    fn is_judged_by(&self, argument: &str) -> bool {
        let key = self
            .upstream
            .idempotency
            .as_ref()
            .map(|idempotency| &idempotency.place);
        self.upstream.pack.is_some()
            || matches!(key, Some(KeyPlace::Field(field)) if field == argument)
            || self
                .steps
                .iter()
                .any(|step| matches!(step.work, Work::Amount(None)))
            || self
                .expressions()
                .any(|expr| expr.reads(&format!("args.{argument}")))
    }

    /// Refuses another spelling of a header that policy reads. CGI-style servers read `_` and `-`
    /// alike, and so would see a header that policy did not.
    pub(super) fn check_headers(&self, request: &Request) -> Result<(), WireError> {
        let is_twin = |given: &str, judged: &str| {
            given != judged && given.split(['_', '-']).eq(judged.split(['_', '-']))
        };
        for judged in &self.judged_headers {
            if request
                .headers
                .iter()
                .any(|(name, _)| is_twin(name, judged))
            {
                return Err(WireError::Invalid(format!(
                    "the header `{judged}` must be spelt just so"
                )));
            }
        }
        Ok(())
    }

    /// Records which headers policy reads, and whether its work can grow faster than a call. Call it once every rule,
    /// limit and repeat has been added.
    pub(super) fn note_expressions(&mut self) {
        let is_pairwise = self.expressions().any(|expr| expr.is_pairwise);
        self.is_pairwise = is_pairwise;
        let paths = self.expressions().flat_map(|expr| &expr.paths);
        self.judged_headers = paths
            .filter_map(|path| path.strip_prefix("call.headers."))
            .map(String::from)
            .collect();
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Arc<Expr>> {
        let of_rules = self.rules.iter().flat_map(|rule| &rule.when);
        let of_limits = self
            .limits
            .iter()
            .flat_map(|limit| limit.when.iter().chain(&limit.per));
        let of_repeats = self
            .repeat
            .iter()
            .flat_map(|repeat| repeat.by.iter().flatten());
        let of_steps = self.steps.iter().flat_map(|step| step.work.expressions());
        let own = self.matcher.iter().chain(&self.account).chain(of_steps);
        own.chain(of_rules).chain(of_limits).chain(of_repeats)
    }

    fn check_content_type(&self, given: &str) -> Result<(), WireError> {
        let plain = given.to_ascii_lowercase().replace([' ', '\t'], "");
        let (media_type, parameters) = plain.split_once(';').unwrap_or((&plain, "charset=utf-8"));
        let is_taken = if media_type == self.body.media_type() {
            matches!(parameters, "charset=utf-8" | "charset=\"utf-8\"")
        } else {
            // A server may skip a body of a type that it does not know, and no amount may mean "all of it".
            let is_known = match &self.media_type {
                Some(named) => named == media_type,
                None => self.upstream.pack.is_none(),
            };
            self.body == Body::Json
                && is_known
                && is_json_suffixed(media_type)
                && are_harmless(parameters)
        };
        if is_taken {
            return Ok(());
        }
        Err(WireError::Invalid(format!(
            "the content type is {}, and this tool takes `{}` in UTF-8",
            quote(given),
            self.sent_media_type()
        )))
    }

    fn sent_media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(self.body.media_type())
    }

    /// Checks arguments that came as JSON while they still are: in a form, `[]` would vanish and `null` mean "all of it".
    /// An agent that is only observed may give any others.
    pub fn check_typed(&self, args: &Map, is_observed: bool) -> Result<(), WireError> {
        let amount = self.step_that_gives("amount").into_iter();
        let paths = amount.flat_map(|step| self.paths_behind(step));
        for path in paths.filter_map(|path| path.strip_prefix("args.")) {
            let (first, rest) = path.split_once('.').unwrap_or((path, ""));
            let value = args
                .get(first)
                .and_then(|value| value.part(rest.split_terminator('.')));
            if value.is_some_and(|value| value.is_null()) {
                return Err(WireError::Invalid(format!(
                    "`{path}` is null; give a value, or leave it out"
                )));
            }
        }
        if is_observed {
            return Ok(());
        }
        let given = args
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.clone(), value.unpacked()));
        self.schema.read(Map::new(), given.collect())?;
        Ok(())
    }

    /// Builds the HTTP request for arguments that came as JSON. From here on it is judged like any other.
    pub fn build_request(&self, mut args: Map) -> Result<Request, WireError> {
        args.retain(|_, value| !value.is_null());
        let usable = self
            .routes
            .iter()
            .rev()
            .filter(|route| route.parameters().all(|name| args.contains_key(name)));
        let route = usable
            .max_by_key(|route| route.parameters().count())
            .or(self.routes.first());
        let route = route.ok_or_else(|| WireError::Invalid("the tool has no route".into()))?;
        let mut target = route.build_path(&mut args)?;
        let mut headers = Vec::new();
        let mut body = String::new();
        let (query, fields): (Map, Map) = args
            .into_iter()
            .partition(|(name, _)| self.belongs_in_query(&route.method, name));
        if !fields.is_empty() || !matches!(route.method.as_str(), "GET" | "HEAD" | "DELETE") {
            headers.push(("content-type".into(), self.sent_media_type().into()));
            body = match (&self.graphql, self.body) {
                (Some(graphql), _) => graphql.body(fields),
                (None, Body::Form) => form::write(&fields, self.list_style)?,
                (None, Body::Json) => json::write(&fields),
            };
        }
        if !query.is_empty() {
            target = format!("{target}?{}", form::write(&query, self.list_style)?);
        }
        Ok(Request {
            method: route.method.clone(),
            target,
            headers,
            body,
        })
    }
}
