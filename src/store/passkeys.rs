//! Whose passkeys are whose. A removal starts a new generation, and so voids older passkeys, links and sessions.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Store, StoreError};
use crate::{
    domain::{audit::Line, time::Time},
    system::clock,
};

const LINK_LIFE: Duration = Duration::from_secs(86_400);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub person: String,
    generation: u64,
}

impl Holder {
    /// The name under which their passkeys are kept.
    pub fn key(&self) -> String {
        format!("{} {}", self.person, self.generation)
    }
}

impl Store {
    pub async fn holder(&self, person: &str) -> Result<Holder, StoreError> {
        Ok(Holder {
            person: person.into(),
            generation: self.item("generation", person).await?.unwrap_or(0),
        })
    }

    /// The secret of a one-time link, and when it expires.
    pub async fn invite(&self, person: &str, actor: &str) -> Result<(String, Time), StoreError> {
        let (secret, now) = (hex::encode(rand::random::<[u8; 32]>()), clock::now());
        let record = Line::new("passkey.invited", now, actor)
            .named(person)
            .with(Vec::new());
        self.put_item(
            "link",
            &secret,
            &self.holder(person).await?,
            now + LINK_LIFE,
            Some(record),
        )
        .await?;
        Ok((secret, now + LINK_LIFE))
    }

    pub async fn remove_passkeys(&self, person: &str, actor: &str) -> Result<(), StoreError> {
        let record = Line::new("passkey.removed", clock::now(), actor)
            .named(person)
            .with(Vec::new());
        self.put_item(
            "generation",
            person,
            &rand::random::<u64>(),
            Time::NEVER,
            Some(record),
        )
        .await
    }
}
