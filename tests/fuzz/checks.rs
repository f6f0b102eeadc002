//! What must hold for any text. The product has no library, so its parsers are compiled in from their source.

#[path = "../../src"]
#[allow(dead_code, unused_imports)]
mod product {
    pub mod domain;
    pub mod system {
        pub mod clock;
        pub mod faults;
    }
}

use std::sync::LazyLock;

use domain::{audit, call, money, redact, time, wire};
use product::{domain, system};
use redact::{Detector, Redactor, Rules, Secrets};
use wire::{Shape, Value};

const SHAPE: Shape = Shape {
    depth: 64,
    list_items: 1000,
    whole_characters: true,
};
const SECRET: &str = "sk_live_Zq9";

/// Where both accept a document, serde_json reads it as we do. So it reads in parts, and packed.
pub fn json(text: &str) {
    let parts = wire::parse_parts(text, &["a.b", "e"], usize::MAX);
    let Ok(ours) = wire::json::parse(text, SHAPE) else {
        return;
    };
    assert_eq!(
        wire::json::parse(&ours.to_string(), SHAPE).as_ref(),
        Ok(&ours)
    );
    let (parts, packed) = (parts.unwrap(), ours.clone().packed());
    for path in ["a.b", "e"] {
        assert_eq!(parts.part(path.split('.')), ours.part(path.split('.')));
        assert_eq!(packed.part(path.split('.')), ours.part(path.split('.')));
    }
    assert_eq!(packed.unpacked(), ours);
    assert_eq!(
        Value::read_within(&ours.to_string(), 0).as_ref(),
        Some(&ours)
    );
    match serde_json::from_str(text) {
        // With `raw_value`, serde_json takes this key as an order to parse a string again.
        _ if ours.to_string().contains("$serde_json::private") => {}
        Ok(theirs) => assert!(agrees(&ours, &theirs)),
        Err(error) => assert!(error.to_string().contains("out of range"), "{error}"),
    }
}

fn agrees(ours: &Value, theirs: &serde_json::Value) -> bool {
    use serde_json::Value as Json;
    match (ours, theirs) {
        (Value::Null, Json::Null) => true,
        (Value::Bool(a), Json::Bool(b)) => a == b,
        (Value::Text(a), Json::String(b)) => a == b,
        (Value::Number(a), Json::Number(b)) => {
            a.parse::<serde_json::Number>().is_ok_and(|a| a == *b)
        }
        (Value::List(a), Json::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b))
        }
        (Value::Map(a), Json::Object(b)) => {
            a.len() == b.len()
                && a.iter()
                    .all(|(key, a)| b.get(key).is_some_and(|b| agrees(a, b)))
        }
        _ => false,
    }
}

/// A form that is written again has the same values.
pub fn form(text: &str) {
    fn leaves<'v>(value: &'v Value, all: &mut Vec<&'v str>) {
        match value {
            Value::Map(map) => map.values().for_each(|item| leaves(item, all)),
            Value::List(items) => items.iter().for_each(|item| leaves(item, all)),
            other => all.extend(other.as_text()),
        }
    }
    let Ok(read) = wire::form::parse(text, SHAPE) else {
        return;
    };
    let (mut kept, mut given) = (Vec::new(), wire::form::pairs(text).unwrap());
    let written = wire::form::pairs(&wire::form::write(&read).unwrap()).unwrap();
    read.values().for_each(|value| leaves(value, &mut kept));
    assert_eq!(written.len(), given.len());
    kept.sort_unstable();
    given.sort_by(|a, b| a.1.cmp(&b.1));
    assert!(
        given.iter().map(|(_, value)| value).eq(kept),
        "a value was lost or overwritten"
    );
}

/// No segment climbs, and text that is encoded stays one segment.
pub fn path(text: &str) {
    for segment in wire::path::segments(text).unwrap_or_default() {
        assert!(!["", ".", ".."].contains(&segment.as_str()));
    }
    if let Ok(encoded) = wire::path::encode(text) {
        assert_eq!(
            wire::path::segments(&format!("/{encoded}")),
            Ok(vec![text.to_owned()])
        );
    }
}

/// JSON stays JSON, and neither the secret nor a named field gets through.
pub fn redact(text: &str) {
    static RULES: LazyLock<[Rules; 2]> = LazyLock::new(|| {
        let selectors = |texts: &[&str]| {
            texts
                .iter()
                .map(|text| text.parse().unwrap())
                .collect::<Vec<_>>()
        };
        let detect = vec![Detector::Email, Detector::Phone, Detector::Iban];
        let named = Rules {
            fields: selectors(&["e", "$.a[*].b"]),
            keep: vec![selectors(&["e", "$.a", "k"])],
            ..Rules::default()
        };
        [
            Rules {
                detect,
                patterns: vec![regex::Regex::new(r#"x.?\d*|"\\"#).unwrap()],
                ..Rules::default()
            },
            named,
        ]
    });
    let mut secrets = Secrets::none();
    secrets.add(SECRET);
    for rules in RULES.iter() {
        let redactor = Redactor {
            rules,
            secrets: &secrets,
        };
        let reply = redactor.reply(200, Vec::new(), Ok(text.to_owned().into()));
        let shown = str::from_utf8(reply.body()).unwrap();
        assert!(!shown.contains(SECRET) && !redactor.text(text).contains(SECRET));
        if reply.withheld().is_none() && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
        {
            serde_json::from_str::<serde::de::IgnoredAny>(shown).unwrap();
            let document = reply.document();
            let field = document.get("e").filter(|_| !rules.fields.is_empty());
            assert!(
                field.is_none_or(|value| value.is_null() || value.as_text() == Some(redact::MARK))
            );
        }
    }
}

/// Money, durations and times read back as they are written.
pub fn settings(text: &str) {
    if let Ok(money) = text.parse::<money::Money>() {
        assert_eq!(money.to_string().parse(), Ok(money));
    }
    if let Ok(duration) = time::parse_duration(text) {
        assert_eq!(
            time::parse_duration(&time::format_duration(duration)),
            Ok(duration)
        );
    }
    if let Some(number) = money::parse_decimal(text) {
        assert_eq!(money::parse_decimal(&number.to_string()), Some(number));
        money::Units::default()
            .minor(number, "KWD".parse().unwrap())
            .ok();
    }
    drop((
        text.parse::<time::Time>(),
        text.parse::<redact::Selector>(),
        text.parse::<call::CallId>(),
    ));
}

/// Nothing passes without the key's signature, and under a true signature no made-up record does.
pub fn receipt(text: &str) {
    use audit::note::{Checkpoint, Signer, VerifierKey};
    static SIGNED: LazyLock<(Vec<VerifierKey>, String)> = LazyLock::new(|| {
        let signer = Signer::new("log", &[7; 32]);
        let checkpoint = Checkpoint {
            origin: "log".into(),
            size: 1000,
            root: audit::merkle::Hash([9; 32]),
        };
        (vec![signer.verifier().clone()], signer.sign(&checkpoint))
    });
    let (keys, note) = &*SIGNED;
    let call = format!("call_{}", "0".repeat(32));
    let receipt = format!(
        r#"{{"version":1,"call":"{call}","checkpoint":{},"records":[{text}]}}"#,
        wire::json::write(note)
    );
    assert!(audit::verify::receipt(&receipt, keys, None).is_err());
    assert!(Checkpoint::open(text, keys).is_err());
    if let Ok(opened) = Checkpoint::open(&format!("{note}{text}"), keys) {
        assert_eq!(opened.size, 1000);
    }
    drop(text.parse::<VerifierKey>());
}

/// An event stream gives the same events wherever it is cut.
pub fn events(text: &str) {
    let whole = wire::events::Events::default().feed(text.as_bytes());
    for size in [1, 2, 7] {
        let mut events = wire::events::Events::default();
        assert_eq!(
            text.as_bytes()
                .chunks(size)
                .flat_map(|chunk| events.feed(chunk))
                .collect::<Vec<_>>(),
            whole
        );
    }
}
