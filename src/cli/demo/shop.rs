//! The demo's mock shop. It counts what reaches it, so that you can see what did not.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
};
use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use crate::{
    domain::{
        money::{Units, parse_decimal},
        wire::{Shape, json},
    },
    http::common::{Reply, json_reply},
};

pub const KEY: &str = "demo-shop-key";
const ORDER_CENTS: i64 = 30_000;
/// The orders of the demo's history start here. They share customers, and a few are disputed.
pub const HISTORY_FROM: u32 = 9000;
const BODY_BYTES: usize = 64 << 10;
const MAX_REFUNDS: usize = 100_000;

#[derive(Default)]
pub struct Shop {
    refunded_cents: BTreeMap<u32, i64>,
    /// By idempotency key.
    refunds: BTreeMap<String, Json>,
    received: BTreeMap<&'static str, u64>,
}

pub async fn serve(
    listener: tokio::net::TcpListener,
    shop: Arc<Mutex<Shop>>,
) -> std::io::Result<()> {
    axum::serve(listener, Router::new().fallback(answer).with_state(shop)).await
}

async fn answer(State(shop): State<Arc<Mutex<Shop>>>, request: Request) -> Reply {
    let (parts, body) = request.into_parts();
    let body = axum::body::to_bytes(body, BODY_BYTES)
        .await
        .unwrap_or_default();
    let header = |name| {
        parts
            .headers
            .get(name)
            .and_then(|value| value.to_str().ok())
    };
    let segments: Vec<_> = parts.uri.path().split('/').skip(1).collect();
    let mut shop = shop.lock();
    let (kind, result) = match (parts.method.as_str(), &segments[..]) {
        ("GET", ["counts"]) => return json_reply(200, &shop.received),
        _ if header("authorization") != Some(&format!("Bearer {KEY}")) => {
            ("wrong_key", Err((401, "wrong key")))
        }
        ("GET", ["orders", id]) => (
            "order_reads",
            number(id, "o-").map(|order| shop.order(order)),
        ),
        ("GET", ["customers", id]) => ("customer_reads", number(id, "c-").map(customer)),
        ("DELETE", ["customers", id]) => (
            "deletes",
            number(id, "c-").map(|_| json!({ "deleted": true })),
        ),
        ("POST", ["refunds"]) => (
            "refunds",
            shop.refund(header("idempotency-key"), &String::from_utf8_lossy(&body)),
        ),
        _ => ("other", Err((404, "no such route"))),
    };
    *shop.received.entry(kind).or_default() += 1;
    result.map_or_else(
        |(status, why)| json_reply(status, &json!({ "error": why })),
        |body| json_reply(200, &body),
    )
}

type Answer<T> = Result<T, (u16, &'static str)>;

/// The shop has the orders `o-1` to `o-9999`, each of 300 USD.
fn number(id: &str, prefix: &str) -> Answer<u32> {
    let number = id
        .strip_prefix(prefix)
        .and_then(|digits| digits.parse().ok());
    number
        .filter(|number| (1..10_000).contains(number) && id == format!("{prefix}{number}"))
        .ok_or((404, "not found"))
}

fn customer(number: u32) -> Json {
    json!({
        "id": format!("c-{number}"),
        "email": format!("customer-{number}@example.com"),
        "plan": "gold",
        "note": "Paid with 4242 4242 4242 4242.",
    })
}

impl Shop {
    pub fn reset_counts(&mut self) {
        self.received.clear();
    }

    fn order(&self, number: u32) -> Json {
        json!({
            "id": format!("o-{number}"),
            "customer_id": format!("c-{}", if number < HISTORY_FROM { number } else { HISTORY_FROM + number % 60 }),
            "currency": "USD",
            "total_cents": ORDER_CENTS,
            "refunded_cents": self.refunded_cents.get(&number).unwrap_or(&0),
            "disputed": number > HISTORY_FROM && number.is_multiple_of(47),
        })
    }

    fn refund(&mut self, key: Option<&str>, body: &str) -> Answer<Json> {
        if let Some(earlier) = key.and_then(|key| self.refunds.get(key)) {
            return Ok(earlier.clone());
        }
        let asked = json::parse(body, Shape::TRUSTED).unwrap_or_default();
        let field = |name| {
            asked
                .get(name)
                .and_then(|value| value.as_id())
                .unwrap_or_default()
        };
        let order = number(field("order_id"), "o-")?;
        let cents = || {
            Units {
                major: true,
                ..Units::default()
            }
            .minor(parse_decimal(field("amount"))?, "USD".parse().ok()?)
            .ok()
        };
        let refunded = self.refunded_cents.entry(order).or_default();
        let possible = |cents: &i64| {
            (1..=ORDER_CENTS - *refunded).contains(cents) && self.refunds.len() < MAX_REFUNDS
        };
        let cents = cents()
            .filter(possible)
            .ok_or((400, "that amount cannot be refunded"))?;
        *refunded += cents;
        let id = format!("re-{}", self.refunds.len() + 1);
        let refund = json!({ "id": id, "order_id": field("order_id"), "amount_cents": cents });
        self.refunds
            .insert(key.map_or(id, String::from), refund.clone());
        Ok(refund)
    }
}
