//! The gateway never writes a log that fails this check, so these are made up.

use serde_json::{Value as Json, json};

use super::*;

fn file(hash: &str) -> Option<String> {
    let policy = "rules: [{ name: large, approvers: [{ roles: lead }, { roles: [finance], quorum: '${two}' }] }]";
    let mut config = json!({
        "people": { "a": { "roles": ["lead"] }, "b": { "roles": ["finance", "lead"] }, "c": { "roles": ["finance"] },
                    "owner": { "roles": ["finance"] } },
        "agents": { "bot": { "owner": ["owner"] } },
    });
    match hash {
        "policy" => return Some(json!({ "a.yaml": policy, "(vars)": r#"{"two":2}"# }).to_string()),
        "without c" => config["people"]["c"] = json!({}),
        _ => {}
    }
    Some(config.to_string())
}

/// A call is held, gets these signatures, and is sent. Each value is laid over a usual record.
fn faults(signatures: &[Json], start: Json) -> Vec<String> {
    let requirements = json!([
        { "rule": "large", "roles": ["lead"], "quorum": 1, "stage": 1 },
        { "rule": "large", "roles": ["finance"], "quorum": 2, "stage": 2 },
    ]);
    let mut check = SignatureCheck::new(&file, false);
    let signed = signatures.iter().map(|own| ("call.signed", own.clone()));
    let records = [
        ("config.changed", json!({ "call": null })),
        ("call.pending_approval", json!({})),
    ]
    .into_iter()
    .chain(signed)
    .chain([("call.executing", start)]);
    for (step, (event, own)) in records.enumerate() {
        let mut line = json!({
            "version": 1, "event": event, "time": "2026-01-01", "actor": "bot", "agent": "bot", "step": step,
            "call": format!("call_{:032}", 1), "policy": "policy", "config": "usual", "digest": "d", "rules": ["large"],
            "requirements": requirements,
        });
        line.as_object_mut()
            .unwrap()
            .extend(own.as_object().unwrap().clone());
        check.add(serde_json::from_str(&line.to_string()).unwrap(), None);
    }
    let checked = check.finish();
    assert_eq!(checked.signed_as_required + checked.faulty, 1);
    checked
        .faults
        .into_iter()
        .map(|fault| fault.problem)
        .collect()
}

#[test]
fn a_call_passes_only_with_all_that_it_needed() {
    let by = |person: &str| json!({ "actor": person });
    assert_eq!(faults(&[by("a"), by("b"), by("c")], json!({})), [""; 0]);

    let for_c = json!({ "actor": "x", "on_behalf_of": "c" });
    let on_other_digest = json!({ "actor": "c", "digest": "old" });
    let before_the_role = json!({ "actor": "c", "roles": ["finance"], "config": "without c" });
    for signatures in [
        vec![by("a"), by("b")],
        vec![by("a"), by("b"), by("b")],
        vec![by("b"), by("b"), by("c")],
        vec![by("c"), by("a"), by("b")],
        vec![by("a"), by("b"), by("owner")],
        vec![by("a"), by("b"), by("stranger")],
        vec![by("a"), by("b"), for_c],
        vec![by("a"), by("b"), on_other_digest],
        vec![by("a"), by("b"), before_the_role],
    ] {
        let found = faults(&signatures, json!({}));
        assert_eq!(
            found,
            ["`large` needed 2 of finance at stage 2, and did not have that"],
            "{signatures:?}"
        );
    }

    let all = [by("a"), by("b"), by("c")];
    assert_eq!(faults(&all, json!({ "config": "without c" })).len(), 1);
    let too_little =
        json!({ "requirements": [{ "rule": "large", "roles": ["lead"], "quorum": 1 }] });
    assert_eq!(
        faults(&all, too_little),
        ["the policy's `large` asks for more than was required of it"]
    );
}

#[test]
fn a_start_cannot_talk_its_way_out_of_the_check() {
    let by_a_alone = [json!({ "actor": "a" })];
    for start in [json!({ "step": 1 }), json!({ "config": null })] {
        assert_eq!(faults(&by_a_alone, start.clone()).len(), 1, "{start}");
    }
    let all = ["a", "b", "c"].map(|person| json!({ "actor": person }));
    let escalated = json!({ "requirements": [
        { "rule": "large", "roles": ["lead"], "quorum": 1, "stage": 1, "escalate": { "after_ms": 0, "roles": ["admin"] } },
        { "rule": "large", "roles": ["finance"], "quorum": 2, "stage": 2 },
    ] });
    assert_eq!(
        faults(&all, escalated),
        ["the policy's `large` asks for more than was required of it"]
    );
}
