//! The `mcp` section: how the agents' listener looks from outside.

use url::Url;

use super::{
    file::McpFile,
    urls::{UrlError, url_without_query},
};
use crate::policy::yaml::{List, Problems};

/// Where the gateway serves MCP.
pub const MCP_PATH: &str = "/_tillkeeper/mcp";

#[derive(Clone, Default)]
pub struct Mcp {
    /// As written, since an OAuth server compares it letter for letter.
    pub url: Option<String>,
    /// The public address of the agents' listener, which `url` implies.
    pub listener_url: Option<String>,
    /// As browsers write them.
    origins: Vec<String>,
    pub scopes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum McpError {
    #[error(
        "this is not an origin; write a scheme and a host with no path or `*`, as in `https://claude.ai`"
    )]
    NotAnOrigin,
    #[error("a scope is one word, with no quote or backslash; write several as a list")]
    NotAScope,
}

impl Mcp {
    pub(super) fn new(file: &McpFile, problems: &mut Problems) -> Self {
        let mut mcp = Self {
            url: file.url.as_ref().map(ToString::to_string),
            listener_url: problems.read_optional(&file.url, listener_url),
            ..Self::default()
        };
        for text in List::items(&file.origins) {
            mcp.origins.extend(problems.read(text, origin));
        }
        for text in List::items(&file.scopes) {
            mcp.scopes.extend(problems.read(text, scope));
        }
        mcp
    }

    pub fn lists_origin(&self, origin: &str) -> bool {
        self.origins.iter().any(|listed| listed == origin)
    }
}

/// A proxy may put a prefix before the gateway's paths, or give the endpoint another path altogether.
fn listener_url(endpoint: &str) -> Result<String, UrlError> {
    let url = url_without_query(endpoint, true)?;
    let prefix = url.path().strip_suffix(MCP_PATH).unwrap_or("");
    Ok(url.origin().ascii_serialization() + prefix)
}

fn origin(text: &str) -> Result<String, McpError> {
    let url = Url::parse(text).map_err(|_| McpError::NotAnOrigin)?;
    let origin = url.origin().ascii_serialization();
    if text.contains('*') || url.as_str() != format!("{origin}/") {
        return Err(McpError::NotAnOrigin);
    }
    Ok(origin)
}

/// It goes between quotes in a header.
fn scope(text: &str) -> Result<String, McpError> {
    let is_plain = |c: char| c.is_ascii_graphic() && c != '"' && c != '\\';
    if text.is_empty() || !text.chars().all(is_plain) {
        return Err(McpError::NotAScope);
    }
    Ok(text.into())
}
