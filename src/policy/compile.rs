//! Turns policy files into tools, and reports every mistake that it can find.

mod entries;
mod facts;
mod names;
mod tools;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use sha2::{Digest, Sha256};

use super::{Expr, Policy, Tool, file::PolicyFile, route::Router};
use crate::{
    domain::wire::json,
    policy::{
        config::{Config, Target},
        yaml::{At, List, Problems, Source, check_version, suggest},
    },
};

struct Compiler<'a> {
    config: &'a Config,
    files: &'a [PolicyFile],
    problems: Problems,
}

impl Policy {
    pub fn compile(config: &Config, own: &[Arc<Source>]) -> Result<Self, Problems> {
        let packs = config
            .upstreams
            .values()
            .filter_map(|upstream| Some(&upstream.pack.as_ref()?.policy));
        let sources: Vec<_> = packs.chain(own).collect();
        let mut problems = Problems::default();
        let files: Vec<PolicyFile> = sources
            .iter()
            .filter_map(|source| problems.keep(source.parse()))
            .collect();
        files
            .iter()
            .for_each(|file| check_version(&file.version, &mut problems));
        problems.finish(())?;

        // Names are relative to the folder, so the hash is the same wherever the files are mounted.
        let name = |source: &Source| {
            Path::new(&source.name)
                .strip_prefix(&config.policies)
                .map_or(source.name.clone(), |path| path.display().to_string())
        };
        let bundle = json::write(
            &sources
                .iter()
                .map(|source| (name(source), &source.text))
                .collect::<BTreeMap<_, _>>(),
        );
        let hash = hex::encode(Sha256::digest(&bundle));

        let mut compiler = Compiler {
            config,
            files: &files,
            problems: Problems::default(),
        };
        let mut tools = compiler.tools(&hash);
        // Rules would only repeat the mistakes of a tool that is broken.
        std::mem::take(&mut compiler.problems).finish(())?;
        compiler.check_routes(&tools);
        compiler.authority(&mut tools);
        let (rules, limits) = (compiler.rules(&mut tools), compiler.limits(&mut tools));
        compiler.repeats(&mut tools);
        compiler.redactions(&mut tools);
        compiler.answers(&mut tools);
        compiler.problems.finish(())?;
        tools.iter_mut().for_each(Tool::note_judged_headers);

        let tools: Vec<_> = tools.into_iter().map(Arc::new).collect();
        Ok(Self {
            hash,
            bundle,
            repeat_meter: crate::domain::call::Tag::of(
                &tools
                    .iter()
                    .flat_map(|tool| tool.repeat_definition())
                    .collect::<Vec<_>>(),
            ),
            router: Router::new(config.upstreams.values(), &tools),
            tools: tools
                .into_iter()
                .map(|tool| (tool.name.clone(), tool))
                .collect(),
            rules,
            limits,
            tests: files.into_iter().flat_map(|file| file.tests).collect(),
        })
    }
}

/// What `for` can name a tool by.
struct Named<'a> {
    tool: &'a str,
    action: &'a str,
    upstream: &'a str,
}

fn named(tools: &[Tool]) -> Vec<Named<'_>> {
    tools
        .iter()
        .map(|tool| Named {
            tool: &tool.name,
            action: &tool.action,
            upstream: &tool.upstream.name,
        })
        .collect()
}

impl Compiler<'_> {
    /// The index of each tool that `targets` covers, and how exactly it is named.
    fn covered(&mut self, targets: &List, tools: &[Named<'_>]) -> BTreeMap<usize, u8> {
        if targets.items.is_empty() {
            self.problems.add(
                targets
                    .place
                    .problem("`for` is empty")
                    .help("name a tool, an action or a glob"),
            );
        }
        let mut covered = BTreeMap::new();
        for text in &targets.items {
            for (index, closeness) in self.matching(&Target::new(text), tools) {
                let best = covered.entry(index).or_default();
                *best = closeness.max(*best);
            }
        }
        covered
    }

    fn matching(&mut self, target: &Target, tools: &[Named<'_>]) -> Vec<(usize, u8)> {
        let text = &target.text;
        let in_reach = |named: &Named<'_>| {
            text.place
                .source
                .upstream
                .as_ref()
                .is_none_or(|only| only == named.upstream)
        };
        let found: Vec<_> = (tools.iter().enumerate())
            .filter(|(_, named)| in_reach(named))
            .filter_map(|(index, named)| Some((index, target.closeness(named.tool, named.action)?)))
            .collect();
        if found.is_empty() {
            let known = tools.iter().flat_map(|named| [named.tool, named.action]);
            self.problems.add(
                text.problem(format!("`{text}` matches no tool or action"))
                    .help(suggest(text, known)),
            );
        }
        found
    }

    fn expr(&mut self, source: &At<String>) -> Option<Arc<Expr>> {
        self.problems.keep(Expr::parse(source)).map(Arc::new)
    }

    fn optional_expr(&mut self, source: &Option<At<String>>) -> Option<Arc<Expr>> {
        source.as_ref().and_then(|source| self.expr(source))
    }

    fn exprs(&mut self, sources: &[At<String>]) -> Vec<Arc<Expr>> {
        sources
            .iter()
            .filter_map(|source| self.expr(source))
            .collect()
    }
}
