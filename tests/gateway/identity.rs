//! An agent acts only for the customer who is signed in.

use crate::support::*;

pub fn publish(app: &App, seed: u8) {
    jwt::publish(&app.shop, seed);
}

fn claims(changes: Json) -> Json {
    let usual =
        json!({ "iss": "login", "aud": "support", "sub": "c-1", "exp": (START + DAY) / SECOND });
    jwt::with(usual, changes)
}

pub fn user(seed: u8, changes: Json) -> String {
    jwt::signed(seed, claims(changes))
}

fn app() -> App {
    let app = App::new().with(
        "rules: [{ name: own, for: refund, when: user == null || user.sub != call.customer, effect: deny }]",
    );
    let users = json!({ "issuer": "login", "audience": "support", "jwks_url": format!("{}/jwks", app.shop.url) });
    publish(&app, 1);
    app.set("users", users).start()
}

#[test]
fn another_customers_order_is_denied_and_a_bad_token_is_refused() {
    let app = app();
    let refund = |token: &str| app.refund("o-1", 5).header("tillkeeper-user", token).send();
    app.refund("o-1", 5).send().is(403, "denied");
    refund(&user(1, json!({ "sub": "c-2" }))).is(403, "denied");
    let wrong_claims = [
        json!({ "iss": "other" }),
        json!({ "aud": "other" }),
        json!({ "exp": START / SECOND - 60 }),
        json!({ "exp": null }),
        json!({ "nbf": START }),
    ];
    let forged = [("EdDSA", 2), ("HS256", 1), ("none", 1)].map(|(alg, seed)| {
        jwt::signed_as(json!({ "alg": alg, "kid": "1" }), seed, claims(json!({})))
    });
    for token in wrong_claims
        .map(|claims| user(1, claims))
        .iter()
        .chain(&forged)
        .chain([&"nonsense".into()])
    {
        refund(token).is(401, "unauthenticated");
    }
    assert_eq!(app.shop.count(), 0);
    refund(&user(1, json!({}))).ok();
    assert_eq!(
        (
            app.shop.reads_of("/jwks"),
            app.shop.writes()[0].header("tillkeeper-user")
        ),
        (1, None)
    );
}

#[test]
fn keys_rotate_and_a_held_call_outlives_its_users_token() {
    let app = app();
    let refund = |order, amount, token: String| {
        app.refund(order, amount)
            .header("tillkeeper-user", &token)
            .send()
    };
    let id = refund("o-1", 240, user(1, json!({ "exp": START / SECOND + 60 }))).held();
    publish(&app, 2);
    app.advance(10 * SECOND);
    refund("o-2", 5, user(2, json!({}))).ok();
    refund("o-3", 5, user(1, json!({}))).is(401, "unauthenticated");

    app.shop.page("/jwks", Act::Drop);
    app.advance(HOUR / 2);
    refund("o-4", 5, user(2, json!({}))).ok();
    app.approve("lead", &id).ok();
    app.reaches(&id, "succeeded");
    app.advance(HOUR);
    refund("o-5", 5, user(2, json!({}))).is(503, "unavailable");
    assert_eq!(app.shop.count(), 3);
}
