//! The URLs that an agent has asked to have told of a call's end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many URLs one call keeps: its own, and those of retries that joined it.
pub const MAX_CALLBACKS: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Callbacks {
    urls: Vec<String>,
    /// The agent may have been told that the call is still open. Otherwise its own reply has the end.
    pub are_awaited: bool,
}

impl Callbacks {
    pub fn is_empty(&self) -> bool {
        self.urls.is_empty()
    }

    pub fn urls(&self) -> &[String] {
        &self.urls
    }

    pub fn has(&self, url: &str) -> bool {
        self.urls.iter().any(|known| known == url)
    }

    pub fn has_room(&self) -> bool {
        self.urls.len() < MAX_CALLBACKS
    }

    /// Adds a URL, unless it is there already or there is no room.
    pub fn add(&mut self, url: String) {
        if self.has_room() && !self.has(&url) {
            self.urls.push(url);
        }
    }
}

/// Whoever has such a URL may be able to resume a conversation, so no log shows one.
impl fmt::Debug for Callbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} callbacks", self.urls.len())
    }
}
