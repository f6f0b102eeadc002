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
use redact::{Detector, Pattern, Redactor, Rules, Secrets};
use wire::{Shape, Value, form::ListStyle, graphql};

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
    let Ok(read) = wire::form::parse(text, SHAPE, ListStyle::Brackets, |_| false) else {
        return;
    };
    let (mut kept, mut given) = (Vec::new(), wire::form::pairs(text).unwrap());
    let written =
        wire::form::pairs(&wire::form::write(&read, ListStyle::Brackets).unwrap()).unwrap();
    read.values().for_each(|value| leaves(value, &mut kept));
    assert_eq!(written.len(), given.len());
    kept.sort_unstable();
    given.sort_by(|a, b| a.1.cmp(&b.1));
    assert!(
        given.iter().map(|(_, value)| value).eq(kept),
        "a value was lost or overwritten"
    );
}

/// A list that is read in a style, and written in it again, is the same list.
pub fn lists(text: &str) {
    for style in [ListStyle::Repeat, ListStyle::Comma] {
        let read = |text: &str| wire::form::parse(text, SHAPE, style, |path| path == ["a"]);
        let Some(list) = read(text).ok().and_then(|mut form| form.remove("a")) else {
            continue;
        };
        assert!(matches!(list, Value::List(_)));
        let form = [("a".to_owned(), list)].into();
        assert_eq!(read(&wire::form::write(&form, style).unwrap()), Ok(form));
    }
}

/// An operation that is written out plainly, with no fragment or variable, reads the same. And whatever its aliases, a
/// reply to it shows no field called `e`.
pub fn graphql(text: &str) {
    fn literal(value: &Value) -> Option<String> {
        Some(match value {
            Value::List(items) => format!(
                "[{}]",
                items
                    .iter()
                    .map(literal)
                    .collect::<Option<Vec<_>>>()?
                    .join(" ")
            ),
            Value::Map(map) => format!("{{{}}}", entries(map)?),
            // JSON writes these as they are, and a document may not have them so.
            Value::Text(text)
                if text.contains(|c: char| c.is_control() || "\"\u{2028}\u{2029}".contains(c)) =>
            {
                return None;
            }
            other => other.to_string(),
        })
    }
    fn entries(map: &wire::Map) -> Option<String> {
        map.iter()
            .map(|(name, value)| Some(format!("{name}: {} ", literal(value)?)))
            .collect()
    }
    fn plain(field: &graphql::Field) -> Option<String> {
        let mut text = format!("{}: {}", field.key, field.name);
        if !field.args.is_empty() {
            text += &format!("({})", entries(&field.args)?);
        }
        if !field.fields.is_empty() {
            text += &format!(
                "{{{}}}",
                field
                    .fields
                    .iter()
                    .map(plain)
                    .collect::<Option<Vec<_>>>()?
                    .join(" ")
            );
        }
        Some(text)
    }
    fn answer(fields: &[&graphql::Field]) -> Value {
        let value = |field: &graphql::Field| {
            let copies = fields.iter().filter(|other| other.key == field.key);
            match (
                field.name.as_str(),
                copies.flat_map(|copy| &copy.fields).collect::<Vec<_>>(),
            ) {
                ("e", _) => "<private>".into(),
                (_, below) => Value::List(vec![answer(&below)]),
            }
        };
        fields
            .iter()
            .map(|field| (&field.key, value(field)))
            .collect()
    }

    drop(graphql::read_request(text, SHAPE));
    let variables = [
        ("a".to_owned(), Value::List(vec![1.into()])),
        ("b".to_owned(), Value::Null),
    ]
    .into();
    let Ok(operation) = graphql::read(text, &variables) else {
        return;
    };
    if let Some(written) = plain(&operation.root) {
        match graphql::read(
            &format!("{} {{ {written} }}", operation.kind.name()),
            &wire::Map::new(),
        ) {
            Ok(again) => assert_eq!(plain(&again.root), Some(written)),
            Err(error) => assert!(matches!(error, wire::WireError::TooLarge(_)), "{error}"),
        }
    }
    let reply = Value::from_iter([("data", answer(&[&operation.root]))]);
    let redactor = Redactor {
        rules: &Rules {
            fields: vec!["e".parse().unwrap()],
            ..Rules::default()
        },
        secrets: &Secrets::none(),
    };
    let aliases = graphql::Aliases::of_reply(&operation.root);
    let shown = redactor.reply(200, Vec::new(), Ok(reply.to_string().into()), &aliases);
    assert!(!str::from_utf8(shown.body()).unwrap().contains("<private>"));
}

/// No segment climbs, and text that is encoded stays one segment.
pub fn path(text: &str) {
    let mut segments = wire::path::segments(text).unwrap_or_default();
    if text.ends_with('/') {
        segments.pop();
    }
    for segment in segments {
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
                patterns: vec![Pattern::new(regex::Regex::new(r#"x.?\d*|"\\"#).unwrap())],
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
        let reply = redactor.reply(
            200,
            Vec::new(),
            Ok(text.to_owned().into()),
            graphql::Aliases::none(),
        );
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
