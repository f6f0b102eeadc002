//! What an admin does in the console: freezes, cancelling, resolving, and the policy page.

use crate::{console::sign_in, support::*};

#[test]
fn a_freeze_shows_its_scope_and_reason_and_one_of_everything_is_confirmed() {
    let app = App::running();
    let ops = sign_in(&app, "ops");
    let freezes = || app.get("/v1/freezes").data().len();
    for form in [
        "agent=&upstream=&action=&comment=",
        "comment=Incident",
        "agent=bot&comment=++",
        "confirmed=yes&comment=+",
    ] {
        assert_ne!(ops.post("/freezes", form).send().status, 303, "{form}");
    }
    assert_eq!(freezes(), 0);
    for form in [
        "agent=bot&comment=It+loops",
        "upstream=shop&action=refund&comment=Month+end",
        "comment=Incident&confirmed=yes",
    ] {
        assert_eq!(ops.post("/freezes", form).send().status, 303, "{form}");
    }
    assert_eq!(freezes(), 3);
    let page = ops.page("/policy");
    let section = page.split("id=\"freezes\"").nth(1).unwrap();
    let rows: Vec<_> = section.split("<form").skip(1).collect();
    for (scope, reason) in [
        ("bot", "It loops"),
        ("shop", "Month end"),
        ("All writes", "Incident"),
    ] {
        assert!(
            rows.iter()
                .any(|row| row.contains(scope) && row.contains(reason)),
            "{reason}: {rows:?}"
        );
    }
}

#[test]
fn cancelling_is_confirmed_and_resolving_needs_a_real_comment() {
    let (app, bank) = App::new().with_plain("bank", json!({}));
    let app = app.start();
    let ops = sign_in(&app, "ops");
    let held = app.refund("o-1", 240).send().held();
    let path = format!("/calls/{held}");
    assert_has(
        &ops.post(&path, "decision=cancel").send().body,
        "name=\"confirmed\"",
    );
    assert_eq!(app.call(&held)["state"], "pending_approval");
    ops.post(&path, "decision=cancel&confirmed=yes").send();
    assert_eq!(app.call(&held)["state"], "cancelled");

    bank.next_writes([Act::Drop]);
    let lost = app
        .pay("bank", "o-2", 10)
        .send()
        .is(502, "outcome_unknown")
        .id();
    let resolve = |comment| {
        ops.post(
            &format!("/calls/{lost}"),
            &format!("decision=failed&comment={comment}"),
        )
        .send()
    };
    assert_eq!(resolve("+++").status, 400);
    assert_eq!(app.call(&lost)["state"], "outcome_unknown");
    resolve("Not+on+the+statement");
    assert_eq!(app.call(&lost)["state"], "failed");
}

#[test]
fn the_policy_page_is_complete_and_marks_what_is_in_shadow() {
    let app = App::new()
        .with("rules: [{ name: on-trial, for: refund_order, effect: deny, shadow: true }]")
        .start();
    let page = sign_in(&app, "ops").page("/policy");
    let row = |name: &str| {
        page.split("<tr>")
            .find(|row| row.contains(&format!("tight\">{name}<")))
            .unwrap()
    };
    assert_has(row("on-trial"), "Shadow: would deny");
    assert_has(row("on-trial"), "<td>refund_order</td>");
    assert_has(row("review"), "<td>refund</td>");
    assert_has(row("review"), "1h");
    assert_has(&page, ">Repeat<");
}

/// An attribute of a tag, as a form would send it.
fn attribute(tag: &str, name: &str) -> String {
    let value = tag
        .split(&format!("data-{name}=\""))
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();
    let text = value.replace("&#34;", "\"");
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

#[test]
fn every_tools_example_can_be_explained_as_it_stands() {
    let mut faults = Vec::new();
    for app in [App::running(), crate::stripe::app()] {
        let ops = sign_in(&app, "ops");
        let page = ops.page("/policy");
        let options: Vec<_> = page
            .split("<option")
            .filter(|tag| tag.contains("data-arguments"))
            .collect();
        assert!(options.len() >= 5);
        for option in options {
            let tool = option
                .split("\">")
                .nth(1)
                .unwrap()
                .split('<')
                .next()
                .unwrap();
            let fields = ["agent", "arguments", "facts", "claims"]
                .map(|name| format!("{name}={}", attribute(option, name)));
            let answer = ops
                .post("/policy", &format!("tool={tool}&{}", fields.join("&")))
                .send()
                .ok()
                .body;
            let fault = answer
                .split("role=\"alert\">")
                .nth(1)
                .and_then(|rest| rest.split('<').next());
            if !answer.contains("<p role=\"status\">") {
                faults.push(format!("{tool}: {fault:?}"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
