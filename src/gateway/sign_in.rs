//! Who is calling: people's tokens, sessions, passkeys and OIDC logins, and customers' tokens.

pub mod holders;
pub mod oidc;
pub mod passkeys;
pub mod sessions;
pub mod user_token;

/// A name that nobody can guess, for a session, a link or a challenge.
pub fn random_name() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}
