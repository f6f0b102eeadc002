//! Reads the URLs in the configuration, and refuses those that would leak a secret.

use url::Url;

use crate::system::net;

/// Why a URL in the configuration cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum UrlError {
    #[error("this is not a URL ({0}); write `https://api.example.com`")]
    Malformed(url::ParseError),
    #[error(
        "the URL holds a credential; store it with `tillkeeper secret set`, and name it under `auth`"
    )]
    HasCredential,
    #[error(
        "plain `http` is accepted only for loopback; use `https`, or set `insecure: true` on an upstream"
    )]
    PlainHttp,
    #[error("`{0}` is not a web scheme; use `https`")]
    OtherScheme(String),
    #[error("a base URL has no query or fragment; remove what follows the path")]
    NotABase,
}

/// Reads a URL that is safe to send secrets to. `insecure` accepts plain `http` to any host.
pub(super) fn web_url(text: &str, insecure: bool) -> Result<Url, UrlError> {
    let url = Url::parse(text).map_err(UrlError::Malformed)?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(UrlError::HasCredential);
    }
    match url.scheme() {
        "https" => Ok(url),
        "http" if net::is_loopback(&url) || insecure => Ok(url),
        "http" => Err(UrlError::PlainHttp),
        other => Err(UrlError::OtherScheme(other.into())),
    }
}

/// Reads a URL that has nothing after its path.
pub(super) fn url_without_query(text: &str, insecure: bool) -> Result<Url, UrlError> {
    let url = web_url(text, insecure)?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err(UrlError::NotABase);
    }
    Ok(url)
}

/// Reads a URL that paths are added to, and drops its final slash.
pub(super) fn base_url(text: &str, insecure: bool) -> Result<String, UrlError> {
    let url = url_without_query(text, insecure)?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
