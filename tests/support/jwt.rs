//! Signed tokens, and an issuer's keys at a mock.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use super::{Json, Shop, json, json_reply};

fn key(seed: u8) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
}

pub fn public_key(seed: u8) -> Json {
    json!({ "kty": "OKP", "crv": "Ed25519", "kid": seed.to_string(), "x": BASE64.encode(key(seed).public_key()) })
}

/// Serves the key with this seed, and no other, at `/jwks`.
pub fn publish(issuer: &Shop, seed: u8) {
    issuer.page(
        "/jwks",
        json_reply(200, json!({ "keys": [public_key(seed)] })),
    );
}

pub fn signed_as(header: Json, seed: u8, claims: Json) -> String {
    let signed = [header, claims]
        .map(|part| BASE64.encode(part.to_string()))
        .join(".");
    let signature = key(seed).sign(signed.as_bytes());
    format!("{signed}.{}", BASE64.encode(signature))
}

pub fn signed(seed: u8, claims: Json) -> String {
    signed_as(
        json!({ "alg": "EdDSA", "kid": seed.to_string() }),
        seed,
        claims,
    )
}

/// An object with some of its keys replaced or added.
pub fn with(mut object: Json, changes: Json) -> Json {
    for (name, value) in changes.as_object().unwrap() {
        object[name] = value.clone();
    }
    object
}
