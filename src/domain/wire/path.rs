//! URL paths, as segments.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{WireError, decode, quote};

pub(super) const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// The decoded segments of an absolute path. An encoded slash stays inside its segment. A final slash gives an empty
/// last one, and no other may be empty.
pub fn segments(path: &str) -> Result<Vec<String>, WireError> {
    let rest = path
        .strip_prefix('/')
        .ok_or_else(|| WireError::Invalid("the path must start with `/`".into()))?;
    if rest
        .bytes()
        .any(|byte| matches!(byte, b';' | b'\\' | b'#' | b'?'))
    {
        return Err(WireError::Invalid(
            "the path has a raw `;`, `\\`, `#` or `?`; percent-encode it".into(),
        ));
    }
    if rest.is_empty() {
        return Ok(Vec::new());
    }
    let mut segments = Vec::new();
    for raw in rest.split_terminator('/') {
        let segment = decode(raw)?;
        check(&segment)?;
        segments.push(segment);
    }
    if rest.ends_with('/') {
        segments.push(String::new());
    }
    Ok(segments)
}

/// Writes text as exactly one segment.
pub fn encode(segment: &str) -> Result<String, WireError> {
    check(segment)?;
    Ok(encode_query_value(segment))
}

pub fn encode_query_value(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn check(segment: &str) -> Result<(), WireError> {
    // A server that decodes before it normalises would climb out through `a%2F..%2Fb`.
    let mut pieces = segment
        .as_bytes()
        .split(|byte| matches!(byte, b'/' | b'\\' | b';'));
    let climbs = pieces.any(|piece| matches!(piece, b"." | b".."));
    if segment.is_empty() || climbs || segment.contains(char::is_control) {
        return Err(WireError::Invalid(format!(
            "the path segment {} is empty, a dot segment, or has a control character",
            quote(segment)
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoded_slash_stays_in_its_segment() {
        assert_eq!(segments("/a/b%2Fc").unwrap(), ["a", "b/c"]);
        assert_eq!(segments("/a/").unwrap(), ["a", ""]);
        assert_eq!(encode("b/c?d").unwrap(), "b%2Fc%3Fd");
    }

    #[test]
    fn paths_that_servers_normalise_are_refused() {
        for path in [
            "a",
            "//a",
            "//",
            "/a//",
            "/a/./b",
            "/a/%2e%2E/b",
            "/a/..%2fb",
            "/a;x",
            "/a\\b",
            "/a%00",
            "/%",
            "/%c0%af",
        ] {
            assert!(segments(path).is_err(), "{path}");
        }
    }
}
