//! Headers that belong to one connection, and never cross a proxy.

use http::{HeaderMap, HeaderName, HeaderValue, header};

/// The headers that may be passed on. Framing is left out too: the next hop gets its own.
pub fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let connection = headers
        .get_all(header::CONNECTION)
        .into_iter()
        .filter_map(|value| value.to_str().ok());
    let named: Vec<_> = connection
        .flat_map(|value| value.split(','))
        .map(str::trim)
        .collect();
    headers.iter().filter(move |(name, _)| {
        let name = name.as_str();
        let fixed = matches!(
            name,
            "connection"
                | "keep-alive"
                | "te"
                | "trailer"
                | "transfer-encoding"
                | "upgrade"
                | "http2-settings"
                | "content-length"
        );
        !fixed
            && !name.starts_with("proxy-")
            && !name.starts_with("tillkeeper-")
            && !named.iter().any(|other| other.eq_ignore_ascii_case(name))
    })
}
