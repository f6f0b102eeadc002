//! Signs a post as Standard Webhooks says.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::RequestBuilder;

use super::DeliveryError;
use crate::domain::time::Time;

/// Adds the body and its signature. `id` is the same on every try, so a receiver can drop repeats.
pub(super) fn signed(
    post: RequestBuilder,
    key: &hmac::Key,
    id: &str,
    body: String,
) -> RequestBuilder {
    let time = Time::now().0 / 1000;
    let signature = hmac::sign(key, format!("{id}.{time}.{body}").as_bytes());
    post.header("webhook-id", id)
        .header("webhook-timestamp", time)
        .header(
            "webhook-signature",
            format!("v1,{}", STANDARD.encode(signature)),
        )
        .body(body)
}

pub(super) fn signing_key(secret: &str) -> Result<hmac::Key, DeliveryError> {
    match STANDARD.decode(secret.trim_start_matches("whsec_")) {
        Ok(key) if !key.is_empty() => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        _ => Err(DeliveryError::BadSigningKey),
    }
}
