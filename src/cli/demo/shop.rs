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

/// What the shop remembers: its refunds, and how many requests of each kind it has had.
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
    axum::serve(listener, Router::new().fallback(handle).with_state(shop)).await
}

async fn handle(State(shop): State<Arc<Mutex<Shop>>>, request: Request) -> Reply {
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
    let route = (parts.method.as_str(), &segments[..]);
    if matches!(route, ("GET", ["counts"])) {
        return json_reply(200, &shop.received);
    }
    if header("authorization") != Some(&format!("Bearer {KEY}")) {
        return shop.reply("wrong_key", Err((401, "wrong key")));
    }
    let (kind, result) = match route {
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
    shop.reply(kind, result)
}

/// A value, or the status and text of an error.
type ShopResult<T> = Result<T, (u16, &'static str)>;

/// The shop has the orders `o-1` to `o-9999`, each of 300 USD.
fn number(id: &str, prefix: &str) -> ShopResult<u32> {
    let number = id
        .strip_prefix(prefix)
        .and_then(|digits| digits.parse().ok());
    match number {
        Some(number @ 1..10_000) if id == format!("{prefix}{number}") => Ok(number),
        _ => Err((404, "not found")),
    }
}

fn dollars_to_cents(dollars: &str) -> Option<i64> {
    let units = Units {
        major: true,
        ..Units::default()
    };
    units
        .minor(parse_decimal(dollars)?, "USD".parse().ok()?)
        .ok()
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

    /// Counts a request of this kind, and writes its reply.
    fn reply(&mut self, kind: &'static str, result: ShopResult<Json>) -> Reply {
        *self.received.entry(kind).or_default() += 1;
        match result {
            Ok(body) => json_reply(200, &body),
            Err((status, why)) => json_reply(status, &json!({ "error": why })),
        }
    }

    fn order(&self, number: u32) -> Json {
        let customer = if number < HISTORY_FROM {
            number
        } else {
            HISTORY_FROM + number % 60
        };
        json!({
            "id": format!("o-{number}"),
            "customer_id": format!("c-{customer}"),
            "currency": "USD",
            "total_cents": ORDER_CENTS,
            "refunded_cents": self.refunded_cents.get(&number).unwrap_or(&0),
            "disputed": number > HISTORY_FROM && number.is_multiple_of(47),
        })
    }

    fn refund(&mut self, key: Option<&str>, body: &str) -> ShopResult<Json> {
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
        let refunded = self.refunded_cents.entry(order).or_default();
        let refundable = 1..=ORDER_CENTS - *refunded;
        let has_room = self.refunds.len() < MAX_REFUNDS;
        let cents = match dollars_to_cents(field("amount")) {
            Some(cents) if has_room && refundable.contains(&cents) => cents,
            _ => return Err((400, "that amount cannot be refunded")),
        };
        *refunded += cents;
        let id = format!("re-{}", self.refunds.len() + 1);
        let refund = json!({ "id": id, "order_id": field("order_id"), "amount_cents": cents });
        self.refunds
            .insert(key.map_or(id, String::from), refund.clone());
        Ok(refund)
    }
}
