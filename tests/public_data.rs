//! Test data that others published. `TILLKEEPER_TEST_DATA` names its folder; `docs/testing.md` lists the sources.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

#[path = "../src"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the product has no library, so its modules are compiled in"
)]
mod product {
    pub mod domain;
    pub mod system {
        pub mod clock;
        pub mod faults;
    }
}
mod support;

use domain::{
    audit::{
        self,
        merkle::{self, Frontier, Hash},
    },
    redact, wire,
};
use product::{domain, system};
use support::*;

fn text(name: &str) -> String {
    let folder = std::env::var("TILLKEEPER_TEST_DATA")
        .expect("set TILLKEEPER_TEST_DATA to the data's folder");
    std::fs::read_to_string(format!("{folder}/{name}")).unwrap()
}

fn data(name: &str) -> Json {
    serde_json::from_str(&text(name)).unwrap()
}

fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn hash(text: &Json) -> Option<Hash> {
    Hash::from_base64(text.as_str()?)
}

#[test]
fn the_roots_of_rfc_6962_match() {
    let (vectors, mut tree) = (data("merkle/rfc6962-roots.json"), Frontier::default());
    let mut roots = vec![hex::encode(tree.root().0)];
    for leaf in items(&vectors["leaves_hex"]) {
        tree.push(
            merkle::leaf(&hex::decode(leaf.as_str().unwrap()).unwrap()),
            |_, _, _| {},
        );
        roots.push(hex::encode(tree.root().0));
    }
    assert_eq!(json!(roots), vectors["root_hex_by_tree_size"]);
}

#[test]
fn merkle_proofs_are_accepted_and_rejected_as_listed() {
    let cases = [
        data("merkle/inclusion.json"),
        data("merkle/consistency.json"),
    ]
    .map(|list| items(&list).to_vec())
    .concat();
    assert_eq!(cases.len(), 196);
    for case in cases {
        let number = |name: &str| case[name].as_u64();
        let holds = || {
            let proof: Vec<_> = items(&case["proof"])
                .iter()
                .map(hash)
                .collect::<Option<_>>()?;
            Some(match number("leafIdx") {
                Some(index) => merkle::is_included(
                    hash(&case["leafHash"])?,
                    index,
                    number("treeSize")?,
                    &proof,
                    hash(&case["root"])?,
                ),
                None => {
                    // Some cases have short text for a root. Ours are always 32 bytes, so it is hashed to that.
                    let root = |name: &str| {
                        hash(&case[name]).unwrap_or(merkle::leaf(case[name].to_string().as_bytes()))
                    };
                    merkle::is_consistent(
                        (number("size1")?, root("root1")),
                        (number("size2")?, root("root2")),
                        &proof,
                    )
                }
            })
        };
        assert_eq!(holds() != Some(true), case["wantErr"], "{case}");
    }
}

#[test]
fn the_signed_note_is_accepted_and_a_changed_one_is_not() {
    let example = data("signed-note-example.json");
    let [key, text, signature] =
        ["vkey", "text", "signature_line"].map(|name| example[name].as_str().unwrap());
    let (keys, note) = ([key.parse().unwrap()], format!("{text}\n{signature}"));
    assert_eq!(audit::note::open(&note, &keys), Ok(text));
    assert!(audit::note::open(&note.replace("This", "That"), &keys).is_err());
}

#[test]
fn each_form_is_read_as_browsers_do_or_refused() {
    let mut read = 0;
    for case in items(&data("urlencoded-parser-data.json")) {
        if let Ok(pairs) = wire::form::pairs(case["input"].as_str().unwrap()) {
            assert_eq!(json!(pairs), case["output"]);
            read += 1;
        }
    }
    assert!(read >= 15, "only {read} were read");
}

#[test]
fn every_published_test_card_is_redacted() {
    let (table, secrets) = (text("test-cards.tsv"), redact::Secrets::none());
    let cards: Vec<_> = table
        .lines()
        .skip(1)
        .map(|row| row.rsplit('\t').next().unwrap())
        .collect();
    assert_eq!(cards.len(), 24);
    for card in cards {
        assert_eq!(
            redact::Redactor::basic(&secrets).text(&format!("paid by {card}.")),
            "paid by [REDACTED]."
        );
    }
}

/// Every Stripe tool is offered, reads are allowed, and writes are held.
fn stripe() -> App {
    let app = App::new();
    let rules = "[{ name: reads, for: read, effect: allow }, { name: rest, for: '*', otherwise: true, effect: hold, approvers: { roles: lead } }]";
    app.write("policies/base.yaml", format!("version: 1\nrules: {rules}"));
    let upstream = json!({ "url": app.shop.url, "pack": "stripe", "mount": "/", "auth": { "bearer": "shop-key" } });
    app.set("upstreams", json!({ "stripe": upstream }))
        .set("agents.reader", json!(null))
        .start()
}

#[test]
fn in_stripes_fixtures_every_secret_is_redacted_and_no_other_byte_changes() {
    fn expected(value: &Json, hidden: &mut usize) -> Json {
        let is_secret = |key: &str| {
            key.ends_with("secret")
                || [
                    "secret_key",
                    "authentication_token",
                    "cvc",
                    "receipt_url",
                    "hosted_invoice_url",
                    "invoice_pdf",
                    "pdf",
                ]
                .contains(&key)
        };
        let mut field = |key: &String, value: &Json| match is_secret(key) && !value.is_null() {
            true => (*hidden += 1, json!("[REDACTED]")).1,
            false => expected(value, hidden),
        };
        match value {
            Json::Object(fields) => fields
                .iter()
                .map(|(key, value)| (key.clone(), field(key, value)))
                .collect(),
            Json::Array(items) => items
                .iter()
                .map(|item| field(&String::new(), item))
                .collect(),
            // A forwarded request quotes its body, which is not quite JSON.
            Json::String(text) => json!(text.replace(r#""cvc": "***""#, r#""cvc": "[REDACTED]""#)),
            other => other.clone(),
        }
    }
    let (app, fixtures, mut hidden) = (stripe(), data("stripe/fixtures3.json"), 0);
    let fixtures = fixtures["resources"].as_object().unwrap();
    for (name, fixture) in fixtures {
        app.shop
            .page("/v1/charges/ch_1", json_reply(200, format!("{fixture:#}")));
        assert_eq!(
            app.agent("GET /v1/charges/ch_1").send().ok().body,
            format!("{:#}", expected(fixture, &mut hidden)),
            "{name}"
        );
    }
    assert!(fixtures.len() == 176 && hidden > 5, "{hidden}");
}

#[test]
fn every_stripe_write_route_is_governed_or_refused() {
    let (app, table) = (stripe(), text("stripe/routes-post-delete.tsv"));
    let routes: Vec<_> = table
        .lines()
        .skip(1)
        .map(|row| row.split('\t').take(2).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(routes.len(), 407);
    for route in routes {
        let reply = app.agent(&route.replace('{', "x_").replace('}', "")).send();
        assert!(
            [
                "unknown_tool",
                "invalid_request",
                "denied",
                "approval_required"
            ]
            .contains(&reply.code()),
            "{route}: {reply}"
        );
    }
    assert_eq!(app.shop.count(), 0);
}
