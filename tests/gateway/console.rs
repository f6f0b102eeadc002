//! The console's guards, and the dashboard's figures. `tests/peers` drives it in a browser.

use crate::support::*;

pub struct Session<'a> {
    app: &'a App,
    pub cookie: String,
}

pub fn sign_in<'a>(app: &'a App, person: &str) -> Session<'a> {
    let reply = Request::new(&app.server().control, "POST /login")
        .form(&format!("token={}&next=//example.com", token(person)))
        .send();
    assert_eq!(reply.header("location"), Some("/"));
    Session {
        app,
        cookie: reply
            .header("set-cookie")
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .into(),
    }
}

impl Session<'_> {
    pub fn request(&self, line: &str) -> Request {
        Request::new(&self.app.server().control, line).header("cookie", &self.cookie)
    }

    #[track_caller]
    pub fn page(&self, path: &str) -> String {
        self.request(&format!("GET {path}")).send().ok().body
    }

    pub fn post(&self, path: &str, form: &str) -> Request {
        let page = self.request("GET /").send().body;
        let csrf = &page.split("name=\"csrf\" value=\"").nth(1).unwrap()[..32];
        self.request(&format!("POST {path}"))
            .form(&format!("csrf={csrf}&{form}"))
    }
}

#[test]
fn a_cross_site_form_cannot_decide_and_pages_cannot_be_framed() {
    let app = App::running();
    let (id, lead) = (app.refund("o-1", 240).send().held(), sign_in(&app, "lead"));
    let (path, form) = (
        format!("/calls/{id}"),
        format!(
            "decision=approve&digest={}",
            app.call(&id)["digest"].as_str().unwrap()
        ),
    );
    let good = lead.post(&path, &form);
    for bad in [
        good.clone().form(&form),
        good.clone().header("sec-fetch-site", "same-site"),
        good.clone().header("origin", "https://example.com"),
        sign_in(&app, "finance-1")
            .post(&path, &form)
            .header("cookie", &lead.cookie),
        sign_in(&app, "owner").post(&path, &form),
    ] {
        assert_eq!(bad.send().status, 403);
    }
    let page = lead.request(&format!("GET {path}?{form}")).send();
    assert_has(
        page.header("content-security-policy").unwrap(),
        "frame-ancestors 'none'",
    );
    lead.request(&format!("POST /v1/approvals/{id}/reject"))
        .send()
        .is(401, "unauthenticated");
    assert_eq!(
        sign_in(&app, "risk")
            .request(&format!("GET {path}"))
            .send()
            .status,
        404
    );
    assert_eq!(app.call(&id)["signatures"], json!([]));
    assert_eq!(good.send().status, 303);
    app.reaches(&id, "succeeded");
}

#[test]
fn a_session_survives_a_restart_and_ends_with_its_person_its_time_or_signing_out() {
    let mut app = App::running();
    let [lead, finance, ops, out] =
        ["lead", "finance-1", "ops", "risk"].map(|name| sign_in(&app, name).cookie);
    app.restart();
    app.change("people.lead", json!(null));
    app.change("people.finance-1.blocked", true);
    app.reload();
    let session = |cookie: &String| Session {
        app: &app,
        cookie: cookie.clone(),
    };
    session(&out).post("/logout", "").send();
    assert_eq!(
        [&lead, &finance, &out, &ops].map(|cookie| session(cookie).request("GET /").send().status),
        [303, 303, 303, 200]
    );
    app.advance(12 * HOUR);
    assert_eq!(session(&ops).request("GET /").send().status, 303);
    assert_eq!(
        Request::new(&app.server().control, "POST /login")
            .form(&format!("token={}", token("bot")))
            .send()
            .status,
        401
    );
}

#[test]
fn an_agents_text_is_text_on_every_page() {
    let app = App::running();
    let text = "<script>\"\u{202e}\u{1b}";
    app.shop.order("o-1", "customer", text);
    let args = json!({ "order_id": "o-1", "amount": 2400, "note": text, "_tillkeeper": { "reference": text, "evidence": text } });
    let id = app.tool("refund_order", args)["_meta"]["tillkeeper/call"]["id"].take();
    let ops = sign_in(&app, "ops");
    for path in [
        "/",
        "/calls",
        "/audit",
        &format!("/calls/{}", id.as_str().unwrap()),
    ] {
        let page = ops.request(&format!("GET {path}")).send().ok().body;
        assert!(
            page.contains("2,400.00 USD")
                && page.contains("&#60;script&#62;")
                && page.contains("\\u202e"),
            "{path}"
        );
        assert!(
            !page.contains("<script>") && !page.contains(['\u{202e}', '\u{1b}']),
            "{path}"
        );
    }
}

#[test]
fn a_token_cannot_meet_a_requirement_for_a_passkey() {
    let app = App::new().with("rules: [{ name: key, for: refund, effect: hold, approvers: { roles: [finance], passkey: true } }]").start();
    let [only, both] = [5, 240].map(|amount| app.refund("o-1", amount).send().held());
    assert_has(
        &app.approve("finance-1", &only).is(403, "not_authorized"),
        "needs your passkey",
    );
    assert_eq!(
        app.approve("finance-1", &both).ok().json["state"],
        "pending_approval"
    );
    let forged = format!(
        "decision=approve&digest={}&challenge=x&credential=%7B%7D",
        app.call(&only)["digest"].as_str().unwrap()
    );
    assert_eq!(
        sign_in(&app, "finance-1")
            .post(&format!("/calls/{only}"), &forged)
            .send()
            .status,
        403
    );
    assert_eq!(app.shop.count(), 0);
}

#[test]
fn a_link_is_void_once_its_persons_passkeys_or_entry_are_removed() {
    let mut app = App::running();
    let links = ["finance-1", "finance-2", "finance-3"]
        .map(|name| app.run(&format!("passkey enrol {name}")).ok());
    app.run("passkey remove finance-1").ok();
    let entry = app.config["people"]["finance-2"].clone();
    for entry in [json!(null), entry] {
        app.change("people.finance-2", entry);
        app.reload();
    }
    let open = |link: String| {
        Request::new(&app.server().control, "POST /enrol/challenge")
            .form(&format!("link={}", link.split_once('#').unwrap().1.trim()))
            .send()
            .status
    };
    assert_eq!(links.map(open), [404, 404, 200]);
}

#[test]
fn insights_add_up_and_suggest_only_what_the_data_supports() {
    let app = App::new()
        .with("limits: [{ name: day, for: refund, window: 24h, total: 10000 USD, effect: deny }]")
        .start();
    app.refund("o-small", 50).send().ok();
    app.refund("o-small", 50).send().is(403, "duplicate");
    let ids: Vec<_> = (101..=124)
        .map(|amount| app.refund(&format!("o-{amount}"), amount).send().held())
        .collect();
    app.advance(60 * SECOND);
    app.reject("lead", &ids[21]).ok();
    for id in ids[..21].iter().chain(&ids[22..23]) {
        app.approve("lead", id).ok();
        app.reaches(id, "succeeded");
    }
    app.refund("o-last", 9000).send().is(403, "limit_exceeded");
    let found = app.get("/v1/insights").ok().json;
    for (path, expected) in [
        (
            "/waiting",
            json!({ "calls": 1, "amount": { "USD": 12400 } }),
        ),
        ("/succeeded/calls", json!(23)),
        ("/duplicates_blocked/amount/USD", json!(5000)),
        (
            "/automatic_by_category/refund",
            json!({ "count": 1, "of": 25, "percent": 4 }),
        ),
        (
            "/overridden_by_rule/review",
            json!({ "count": 22, "of": 23, "percent": 95 }),
        ),
        ("/decision_ms_by_tier/review/median", json!(60_000)),
        ("/limits/day", json!({ "peak_percent": 25, "exceeded": 1 })),
        ("/blocks_by_gate/day/calls", json!(1)),
        ("/suggestions/0/up_to/text", json!("121.00 USD")),
    ] {
        assert_eq!(found.pointer(path), Some(&expected), "{path}");
    }
    assert_eq!(
        app.person("risk", "GET /v1/insights").send().json["calls"],
        0
    );
}
