//! Two weeks of made-up tickets for the console to show. They are real calls, made with the clock turned back.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::Tour;
use crate::{
    cli::{Done, demo::shop::HISTORY_FROM},
    system::{clock, net},
};

pub(super) const LENGTH: Duration = Duration::from_secs(14 * 86_400);
const TICKETS: u32 = 220;
/// The newest are left for the visitor to decide.
const WAITING: u32 = 5;
const CASES: [(&str, &str); 4] = [
    ("damaged", "The customer sent a photo of a cracked lid."),
    (
        "not_received",
        "Tracking has shown no movement for nine days.",
    ),
    ("wrong_item", "The packing slip names a different size."),
    ("changed_mind", "The customer says that it is unopened."),
];

async fn send(request: reqwest::RequestBuilder) -> Done<Json> {
    Ok(serde_json::from_str(
        &net::fetch(request, net::SMALL_REPLY_BYTES).await?.1,
    )?)
}

pub(super) async fn play(tour: &Tour) -> Done {
    for left in (0..TICKETS).rev() {
        // Scattered, and the same on every run.
        let luck = (left + 1).wrapping_mul(2_654_435_761) >> 8;
        let minutes = if left < WAITING {
            6 + left * left * 14
        } else {
            240 + left * 88 + (left * 7 % 31).abs_diff(15) * 16
        };
        let ago = Duration::from_secs(60) * minutes;
        clock::turn_back(ago);
        let cents = match luck % 17 {
            _ if left < WAITING => 11_000 + luck % 18_000,
            0 => 31_000 + luck % 9000,
            1..=4 => 10_100 + luck % 19_000,
            _ => 500 + luck % 9000,
        };
        let (reason, evidence) = CASES[(luck / 17) as usize % CASES.len()];
        let body = format!(
            r#"{{"order_id":"o-{}","amount":{}.{:02},"reason":"{reason}"}}"#,
            HISTORY_FROM + 1 + left,
            cents / 100,
            cents % 100
        );
        let ask = || {
            let request = tour
                .client
                .post(format!("{}/shop/refunds", tour.agents))
                .bearer_auth(tour.token("support-bot"));
            let request = request
                .header("tillkeeper-reference", format!("T-{}", 4400 - left))
                .header("tillkeeper-evidence", evidence);
            send(
                request
                    .header("content-type", "application/json")
                    .body(body.clone()),
            )
        };
        let error = ask().await?["error"].take();
        if error.is_null() && left % 23 == 0 {
            ask().await?;
        }
        let Some(id) = error["call"]
            .as_str()
            .filter(|_| error["code"] == "approval_required" && left >= WAITING)
        else {
            continue;
        };

        clock::turn_back(ago - Duration::from_secs(60) * (2 + luck % 40));
        let (url, token) = (
            format!("{}/v1/approvals/{id}", tour.control),
            tour.token(if luck % 3 == 0 { "finance-1" } else { "lead-2" }),
        );
        let (verb, decision) = match cents {
            28_000.. => (
                "reject",
                json!({ "reason": "Ask the customer to return the item first." }),
            ),
            _ => (
                "approve",
                json!({ "digest": send(tour.client.get(&url).bearer_auth(token)).await?["digest"] }),
            ),
        };
        send(
            tour.client
                .post(format!("{url}/{verb}"))
                .bearer_auth(token)
                .header("prefer", "wait=5")
                .json(&decision),
        )
        .await?;
    }
    clock::turn_back(Duration::ZERO);
    Ok(())
}
