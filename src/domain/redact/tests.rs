use bytes::Bytes;

use super::*;

fn selectors(texts: &[&str]) -> Vec<Selector> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn reply(rules: &Rules, content_type: &str, body: &[u8]) -> Result<String, String> {
    let mut secrets = Secrets::none();
    secrets.add("sk_live/abc");
    let headers = vec![("content-type".into(), content_type.into())];
    let reply = Redactor {
        rules,
        secrets: &secrets,
    }
    .reply(
        200,
        headers,
        Ok(Bytes::copy_from_slice(body)),
        Aliases::none(),
    );
    reply.withheld().map_or_else(
        || Ok(String::from_utf8_lossy(reply.body()).into()),
        |why| Err(why.into()),
    )
}

fn redact(rules: &Rules, body: &str) -> String {
    reply(rules, "application/json", body.as_bytes()).unwrap()
}

#[test]
fn only_the_named_bytes_change() {
    let rules = Rules {
        fields: selectors(&["email", "$.data[*].name"]),
        ..Rules::default()
    };
    assert_eq!(
        redact(
            &rules,
            r#"{ "n": 1.10, "name":"\u00eb", "data":[{"name":{"a":1},"\u0045mail" : "x"}], "email":null }"#
        ),
        r#"{ "n": 1.10, "name":"\u00eb", "data":[{"name":"[REDACTED]","\u0045mail" : "[REDACTED]"}], "email":null }"#
    );
}

#[test]
fn cards_are_found_and_lookalikes_are_not() {
    let text = |text| Redactor::basic(&Secrets::none()).text(text);
    for card in [
        "2223003122003222",
        "6205500000000000004",
        "3782 822463 10005",
        "4242-4242-4242-4242",
        "4007000000027",
    ] {
        assert_eq!(text(card), MARK);
    }
    assert_eq!(
        text("order 12 4242 4242 4242 4242 12/30"),
        "order 12 [REDACTED] 12/30"
    );
    assert_eq!(text("card4242424242424242."), "card[REDACTED].");
    assert_eq!(
        text("a%204242424242424242&b%3D4242%204242%204242%204242 cc4242424242424242"),
        "a%20[REDACTED]&b%3D[REDACTED] cc[REDACTED]"
    );
    for other in [
        "1767225600009",
        "41234567-1234-4124-8abc-0123456789ab",
        "0.4242424242424242",
        "ab4242424242424242cd",
    ] {
        assert_eq!(text(other), other);
    }
    assert_eq!(
        redact(&Rules::default(), "[4242424242424242]"),
        r#"["[REDACTED]"]"#
    );
}

#[test]
fn escapes_hide_nothing_and_stay_as_written() {
    assert_eq!(
        redact(
            &Rules::default(),
            r#"["\u00eb \u00342424242424242\u00342\n", "key sk_live\/abc", "sk_live%2Fabc"]"#
        ),
        r#"["\u00eb [REDACTED]\n", "key [REDACTED]", "[REDACTED]"]"#
    );
}

#[test]
fn json_inside_a_string_is_redacted_and_still_parses() {
    let rules = Rules {
        fields: selectors(&["secret"]),
        ..Rules::default()
    };
    let wrap = |inner: String| serde_json::json!({ "text": inner }).to_string();
    assert_eq!(
        redact(&rules, &wrap(wrap(r#"{"secret":[1]}"#.into()))),
        wrap(wrap(r#"{"secret":"[REDACTED]"}"#.into()))
    );
    let deep = (0..8).fold(r#"{"secret":"hush"}"#.to_owned(), |inner, _| wrap(inner));
    assert!(!redact(&rules, &deep).contains("hush"));
}

#[test]
fn keep_passes_only_what_it_names() {
    let rules = Rules {
        keep: vec![selectors(&["id", "$.total"])],
        ..Rules::default()
    };
    assert_eq!(
        redact(
            &rules,
            r#"{"id":1,"total":{"a":2},"owner":{"id":3,"total":4},"tags":{"a@b.co":true},"none":[]}"#
        ),
        r#"{"id":1,"total":{"a":2},"owner":{"id":3,"total":"[REDACTED]"},"tags":"[REDACTED]","none":[]}"#
    );
}

#[test]
fn detectors_and_patterns_replace_the_matched_part() {
    let rules = Rules {
        detect: vec![Detector::Email, Detector::Phone, Detector::Iban],
        patterns: vec![Pattern::new(regex::Regex::new(r"VIP-\d+").unwrap())],
        ..Rules::default()
    };
    assert_eq!(
        redact(
            &rules,
            r#""zoë@example.com, +44 20 7946 0958, (415) 555-0100, GB82 WEST 1234 5698 7654 32 for VIP-7""#
        ),
        r#""[REDACTED], [REDACTED], [REDACTED], [REDACTED] for [REDACTED]""#
    );
    let innocent = r#"["2026-01-31T09:00:00+01:00", 1767225600, "GB82 WEST 1234 5698 7654 33"]"#;
    assert_eq!(redact(&rules, innocent), innocent);
}

#[test]
fn what_cannot_be_read_is_withheld() {
    let (none, fields) = (
        Rules::default(),
        Rules {
            fields: selectors(&["email"]),
            ..Rules::default()
        },
    );
    let binary = Rules {
        binary: true,
        ..Rules::default()
    };
    assert!(reply(&none, "application/json", b"{\"a\":").is_err());
    assert!(reply(&fields, "text/html", b"<p>email</p>").is_err());
    assert!(reply(&none, "application/pdf", b"%PDF").is_err());
    assert!(reply(&none, "text/plain", b"4\x002\x00").is_err());
    assert!(reply(&binary, "image/png", b"\xff sk_live/abc").is_err());
    assert!(reply(&binary, "image/png", b"\xff\x00").is_ok());
    assert_eq!(
        reply(&none, "text/plain", b"a 4242424242424242").unwrap(),
        "a [REDACTED]"
    );
    assert_eq!(
        reply(&fields, "text/plain", b"{\"email\":1}").unwrap(),
        r#"{"email":"[REDACTED]"}"#
    );
}

#[test]
fn a_dotted_key_is_refused_rather_than_matching_nothing() {
    for text in ["address.street", "$", "$..a", "$[x]", "$a", ""] {
        assert!(text.parse::<Selector>().is_err(), "{text}");
    }
}

#[test]
fn half_a_surrogate_pair_does_not_turn_json_into_plain_text() {
    let rules = Rules {
        fields: selectors(&["email"]),
        patterns: vec![Pattern::new(regex::Regex::new("x.?").unwrap())],
        ..Rules::default()
    };
    assert_eq!(
        redact(&rules, r#""!s!\ude00x[x""#),
        r#""!s!\ude00[REDACTED][REDACTED]""#
    );
    assert_eq!(
        redact(&rules, r#"["{\"a\":\"\\ud83d\",\"email\":1}"]"#),
        r#"["{\"a\":\"\\ud83d\",\"email\":\"[REDACTED]\"}"]"#
    );
}

#[test]
fn a_named_field_in_json_among_other_text_goes_and_so_does_the_rest_if_its_end_is_unclear() {
    let rules = Rules {
        fields: selectors(&["$.a.secret"]),
        ..Rules::default()
    };
    let wrap = |inner: String| serde_json::json!([inner]).to_string();
    for before in [
        r#"Result: {"Secret" :"#,
        "{}\n{\"secret\":",
        r#"{"a":{"secret":"#,
    ] {
        for (value, expected) in [
            (r#" "hush"} and on"#, r#" "[REDACTED]"} and on"#),
            (
                r#"{"b":[1]}, "secret": 7, "c""#,
                r#"[REDACTED], "secret": [REDACTED], "c""#,
            ),
            (r#""hu"sh"} and on"#, MARK),
            (r#""hush"#, MARK),
            (" 1,234.56}", MARK),
            (r#""Flat 5", 12 High St"}"#, MARK),
            (r#""hush", "card": "\u00a04242424242424242"}"#, MARK),
            (r#"\"hush\"} and on"#, MARK),
        ] {
            assert_eq!(
                redact(&rules, &wrap(format!("{before}{value}"))),
                wrap(format!("{before}{expected}"))
            );
        }
    }
    assert_eq!(
        redact(&rules, r#"["a \"secret\" word"]"#),
        r#"["a \"secret\" word"]"#
    );
}
