//! Who is calling: people's sessions, passkeys and company login, and customers' tokens.

pub mod passkeys;
pub mod user_token;
