//! An agent's `callbacks`: where it may ask to be told of a call's end.

use std::path::{Path, PathBuf};

use url::Url;

use super::{
    Agent,
    file::CallbacksFile,
    join,
    urls::{UrlError, web_url},
};
use crate::{
    domain::wire::path,
    policy::yaml::{Problems, check_name},
};

const MAX_URL_BYTES: usize = 2048;

#[derive(Clone)]
pub struct CallbackSettings {
    pub prefixes: Vec<Url>,
    /// The name of the signing secret.
    pub secret: String,
    pub ca_file: Option<PathBuf>,
}

/// Why an agent may not use a callback. No message quotes the URL, which is as good as a key to its conversation.
#[derive(Debug, thiserror::Error)]
pub enum CallbackError {
    #[error("this agent has no `callbacks` in the gateway's configuration")]
    NotConfigured,
    #[error("its callback exceeds {MAX_URL_BYTES} bytes")]
    TooLong,
    #[error("its callback is not a whole URL in ASCII, with no space or `#`")]
    Malformed,
    #[error("its callback has a user part before the host")]
    HasUser,
    #[error("its callback's path has a dot segment, an empty one, or a raw `;` or `\\`")]
    AmbiguousPath,
    #[error("its callback is not below any of the agent's `callbacks.prefixes`")]
    Outside,
}

/// Why a prefix in the configuration cannot be used.
#[derive(Debug, thiserror::Error)]
enum PrefixError {
    #[error(
        "plain `http` is accepted only for loopback; use `https`, or set `insecure: true` beside `prefixes`"
    )]
    PlainHttp,
    #[error(transparent)]
    Url(UrlError),
    #[error("a prefix ends in `/`, so that `/hooks/` does not cover `/hooks-old`; it has no query")]
    NoFinalSlash,
    #[error(
        "a prefix is plain text, with no `*`, dot segment or empty segment; write the host and the path out"
    )]
    NotPlain,
}

impl CallbackSettings {
    pub(super) fn new(file: &CallbacksFile, folder: &Path, problems: &mut Problems) -> Self {
        check_name(&file.secret, problems);
        if file.prefixes.items.is_empty() {
            let problem = file.prefixes.place.problem("this names no prefix");
            problems.add(problem.help("name one, or remove `callbacks`"));
        }
        let mut prefixes = Vec::new();
        for text in &file.prefixes.items {
            prefixes.extend(problems.read(text, |text| prefix(text, file.insecure)));
        }
        Self {
            prefixes,
            secret: file.secret.to_string(),
            ca_file: file.ca_file.as_ref().map(|path| join(folder, path)),
        }
    }
}

impl Agent {
    /// The URL to post to, if this agent may have a callback there.
    pub fn check_callback(&self, text: &str) -> Result<Url, CallbackError> {
        let callbacks = self.callbacks.as_ref();
        let callbacks = callbacks.ok_or(CallbackError::NotConfigured)?;
        let url = unambiguous_url(text)?;
        let covers =
            |prefix: &Url| url.origin() == prefix.origin() && url.path().starts_with(prefix.path());
        if !callbacks.prefixes.iter().any(covers) {
            return Err(CallbackError::Outside);
        }
        Ok(url)
    }
}

fn prefix(text: &str, insecure: bool) -> Result<Url, PrefixError> {
    let url = web_url(text, insecure).map_err(|error| match error {
        UrlError::PlainHttp => PrefixError::PlainHttp,
        other => PrefixError::Url(other),
    })?;
    if !text.ends_with('/') || url.query().is_some() || url.fragment().is_some() {
        return Err(PrefixError::NoFinalSlash);
    }
    if text.contains('*') || unambiguous_url(text).is_err() {
        return Err(PrefixError::NotPlain);
    }
    Ok(url)
}

/// Reads a URL that every server reads in one way. `Url` alone would quietly mend what is refused here.
fn unambiguous_url(text: &str) -> Result<Url, CallbackError> {
    if text.len() > MAX_URL_BYTES {
        return Err(CallbackError::TooLong);
    }
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) || text.contains('#') {
        return Err(CallbackError::Malformed);
    }
    let as_written: http::Uri = text.parse().map_err(|_| CallbackError::Malformed)?;
    let (Some("http" | "https"), Some(authority)) =
        (as_written.scheme_str(), as_written.authority())
    else {
        return Err(CallbackError::Malformed);
    };
    if authority.as_str().contains('@') {
        return Err(CallbackError::HasUser);
    }
    // A receiver behind a proxy may decode the path twice, and so find a dot or a slash in `%252e` or `%252f`.
    let lower = as_written.path().to_ascii_lowercase();
    let decoded_once = lower
        .replace("%252e", "%2e")
        .replace("%252f", "%2f")
        .replace("%255c", "%5c");
    path::segments(&decoded_once).map_err(|_| CallbackError::AmbiguousPath)?;
    Url::parse(text).map_err(|_| CallbackError::Malformed)
}
