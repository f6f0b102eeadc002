//! Compiles `redact` entries, which say what to hide in a tool's replies.

use regex::RegexBuilder;

use super::Compiler;
use crate::{
    domain::redact::{Pattern, Selector},
    policy::{Tool, config::file::Protocol, yaml::List},
};

const PATTERN_BYTES: usize = 1 << 20;

impl Compiler<'_> {
    pub(super) fn redactions(&mut self, tools: &mut [Tool]) {
        for file in self.files.iter().flat_map(|file| &file.redact) {
            let fields = self
                .problems
                .read_each(List::items(&file.fields), str::parse);
            let keep = self.problems.read_each(List::items(&file.keep), str::parse);
            let not_cards = self
                .problems
                .read_each(List::items(&file.not_cards), str::parse);
            let patterns = self
                .problems
                .read_each(List::items(&file.patterns), pattern);
            for tool in self.covered_tools(&file.targets, tools) {
                let fields = for_tool(&fields, tool);
                tool.redaction.fields.extend(fields);
                // An empty `keep` keeps nothing, so it differs from one that is absent.
                if file.keep.is_some() {
                    tool.redaction.keep.push(for_tool(&keep, tool));
                }
                let not_cards = for_tool(&not_cards, tool);
                tool.redaction.not_cards.extend(not_cards);
                tool.redaction.detect.extend(&file.detect);
                tool.redaction.patterns.extend_from_slice(&patterns);
            }
        }
    }
}

/// The selectors, and for MCP and GraphQL also their forms that reach inside a result.
fn for_tool(selectors: &[Selector], tool: &Tool) -> Vec<Selector> {
    if tool.graphql.is_some() {
        return selectors
            .iter()
            .flat_map(Selector::in_graphql_reply)
            .collect();
    }
    let mut all = selectors.to_vec();
    if tool.upstream.protocol == Protocol::Mcp {
        all.extend(selectors.iter().map(Selector::in_mcp_result));
    }
    all
}

/// Text under `patterns` that does not compile, and the reason.
#[derive(Debug, thiserror::Error)]
#[error("this is not a regular expression; {0}")]
struct PatternError(String);

fn pattern(text: &str) -> Result<Pattern, PatternError> {
    let built = RegexBuilder::new(text).size_limit(PATTERN_BYTES).build();
    built.map(Pattern::new).map_err(|error| {
        // The lines before the last repeat the pattern, which the problem underlines anyway.
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or(&error);
        PatternError(reason.into())
    })
}
