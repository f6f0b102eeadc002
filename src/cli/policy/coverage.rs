//! `policy coverage`: what policy makes of each write route in an OpenAPI file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::{bypass, draft};
use crate::{
    cli::{
        Context, Done,
        output::{self, count, table},
    },
    domain::call::Effect,
    policy::{
        Policy, Tool,
        config::{Config, UpstreamConfig},
        yaml::suggest,
    },
};

const FILE_BYTES: u64 = 64 << 20;
const MONEY_WORDS: &str = "refund payout transfer revers credit balance charge payment pay capture void dispute withdraw \
    invoice coupon discount gift cancel amount price";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what").args(["openapi", "source"]).required(true).multiple(true),
    after_help = "Examples:\n  tillkeeper policy coverage openapi.yaml --upstream shop\n  \
        tillkeeper policy coverage openapi.yaml --draft > policies/drafted.yaml\n  tillkeeper policy coverage --source ../agent"
)]
pub struct Options {
    /// An OpenAPI file, in JSON or YAML
    openapi: Option<PathBuf>,
    /// The upstream that it describes. It may be left out when there is one
    #[arg(long, requires = "openapi")]
    upstream: Option<String>,
    /// Print tools for the routes that have none. They allow nothing
    #[arg(long, requires = "openapi", conflicts_with = "source")]
    draft: bool,
    /// Look for providers' keys and hosts in this folder
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Route<'d> {
    pub method: String,
    /// Below the upstream's URL.
    pub path: String,
    status: &'static str,
    pub moves_money: bool,
    pub tools: Vec<String>,
    #[serde(skip)]
    pub item: &'d Json,
}

impl Route<'_> {
    pub fn operation(&self) -> &Json {
        &self.item[self.method.to_lowercase()]
    }
}

const STATUSES: [&str; 3] = ["refused", "governed", "allowed_unconditionally"];

pub fn run(context: &Context, config: &Config, policy: &Policy, options: Options) -> Done {
    let document = options.openapi.as_deref().map(read).transpose()?;
    let mut routes = Vec::new();
    if let Some(document) = &document {
        let only = config
            .upstreams
            .keys()
            .next()
            .filter(|_| config.upstreams.len() == 1);
        let name = options
            .upstream
            .as_ref()
            .or(only)
            .map_or("", String::as_str);
        let unknown = || {
            format!(
                "name the upstream with --upstream; {}",
                suggest(name, config.upstreams.keys())
            )
        };
        let upstream = config.upstreams.get(name).ok_or_else(unknown)?;
        routes = list(document, upstream, config, policy);
        if options.draft {
            return output::print(&draft::tools(document, name, &routes));
        }
        routes.retain(|route| route.method != "GET");
    }
    let bypasses = options
        .source
        .as_deref()
        .map(|folder| bypass::find(folder, config))
        .transpose()?;

    let row = |route: &Route<'_>| {
        let mark = if route.moves_money { "money" } else { "" };
        [
            route.status.replace('_', " "),
            mark.into(),
            route.method.clone(),
            route.path.clone(),
            route.tools.join(", "),
        ]
    };
    let mut text = table(routes.iter().map(row));
    if document.is_some() {
        let [refused, governed, open] =
            STATUSES.map(|status| routes.iter().filter(|route| route.status == status).count());
        text += &format!(
            "{}: {governed} governed, {refused} refused, {open} allowed unconditionally.\n",
            count(routes.len(), "write route")
        );
    }
    if let Some(found) = &bypasses {
        text += &table(
            found
                .iter()
                .map(|one| [format!("{}:{}", one.file, one.line), one.what.clone()]),
        );
        text += &format!(
            "{} could go around the gateway.",
            count(found.len(), "place")
        );
    }
    context.show(&json!({ "routes": routes, "bypasses": bypasses }), text)?;
    if routes
        .iter()
        .any(|route| route.moves_money && route.status == STATUSES[2])
    {
        return Err("a route that looks as if it moves money is allowed unconditionally".into());
    }
    bypasses
        .filter(|found| !found.is_empty())
        .map_or(Ok(()), |_| {
            Err("give the agent the gateway's address and its own token instead".into())
        })
}

fn read(path: &Path) -> Done<Json> {
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(FILE_BYTES).read_to_string(&mut text));
    read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}');
    let document: Result<Json, String> = match text.trim_start().starts_with('{') {
        true => serde_json::from_str(text).map_err(|error| error.to_string()),
        // The usual budget is for small files. This one's size is bounded already.
        false => serde_saphyr::from_str_with_options(text, serde_saphyr::options! { budget: serde_saphyr::budget! { max_nodes: 20_000_000, max_events: 40_000_000 }, with_snippet: false }).map_err(|error| error.to_string()),
    };
    match document.map_err(|why| format!("{}: {why}", path.display()))? {
        document if document["paths"].is_object() => Ok(document),
        _ => Err(format!(
            "{} has no `paths`, so it is not an OpenAPI file",
            path.display()
        )
        .into()),
    }
}

fn list<'d>(
    document: &'d Json,
    upstream: &UpstreamConfig,
    config: &Config,
    policy: &Policy,
) -> Vec<Route<'d>> {
    let path_of = |url: &str| {
        url.split_once("://")
            .map_or(url, |(_, rest)| rest.find('/').map_or("", |at| &rest[at..]))
            .trim_end_matches('/')
            .to_owned()
    };
    let base = path_of(
        document["servers"][0]["url"]
            .as_str()
            .or(document["basePath"].as_str())
            .unwrap_or_default(),
    );
    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().into_iter().flatten() {
        let (whole, item) = (format!("{base}{path}"), draft::resolve(document, item));
        let path = whole
            .strip_prefix(&path_of(&upstream.url))
            .filter(|rest| rest.starts_with('/'))
            .unwrap_or(path);
        let segments: Vec<_> = path
            .split_terminator('/')
            .skip(1)
            .map(String::from)
            .collect();
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"]
            .into_iter()
            .filter(|method| item[method.to_lowercase()].is_object())
        {
            // A template such as `/orders/{id}/{action}` stands for narrower routes too.
            let narrower = || {
                let template = format!("{method} {path}").parse().ok();
                let fits = |tool: &&Arc<Tool>| {
                    tool.upstream.name == upstream.name
                        && template.iter().any(|template| {
                            tool.routes.iter().any(|route| route.overlaps(template))
                        })
                };
                policy.tools.values().filter(fits).cloned().collect()
            };
            let tools = policy
                .router
                .find_below(&upstream.name, method, &segments)
                .map_or_else(narrower, <[_]>::to_vec);
            let status = STATUSES[tools
                .iter()
                .map(|tool| openness(tool, config))
                .max()
                .unwrap_or(0)];
            let mut route = Route {
                method: method.into(),
                path: path.into(),
                status,
                moves_money: false,
                tools: Vec::new(),
                item,
            };
            let names = draft::arguments(document, &route).0["properties"]
                .as_object()
                .map(|all| all.keys().cloned().collect::<Vec<_>>());
            let words = format!("{path} {}", names.unwrap_or_default().join(" ")).to_lowercase();
            route.moves_money = MONEY_WORDS.split(' ').any(|word| words.contains(word));
            route.tools = tools.iter().map(|tool| tool.name.clone()).collect();
            routes.push(route);
        }
    }
    routes
}

/// An index into `STATUSES`.
fn openness(tool: &Tool, config: &Config) -> usize {
    let enforced = || tool.rules.iter().filter(|rule| !rule.shadow);
    let always = |effect| {
        enforced().any(|rule| {
            rule.cause.effect == effect && rule.when.is_none() && rule.threshold.is_none()
        })
    };
    let is_offered = config
        .directory
        .agents
        .values()
        .any(|agent| agent.may_call(&tool.name, &tool.action));
    if !is_offered
        || always(Effect::Deny)
        || enforced().all(|rule| rule.cause.effect == Effect::Deny)
    {
        return 0;
    }
    let is_checked = !tool.limits.is_empty()
        || enforced().any(|rule| rule.cause.effect != Effect::Allow && !rule.otherwise);
    if always(Effect::Allow) && !is_checked {
        2
    } else {
        1
    }
}
