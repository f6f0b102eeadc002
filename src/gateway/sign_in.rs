//! Who is calling: people's tokens, sessions, passkeys and OIDC logins, and customers' and agents' tokens.

pub(super) mod agents;
pub mod holders;
pub mod jwt;
pub mod oidc;
pub mod passkeys;
pub mod sessions;

/// A name that nobody can guess, for a session, a link or a challenge.
pub fn random_name() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}
