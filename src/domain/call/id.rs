//! Call ids: `call_` and a version 7 UUID, so that they sort by time.

use std::{fmt, str::FromStr};

use minicbor::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use uuid::{Builder, Uuid};

use crate::domain::{time::Time, wire::quote};

/// The name by which agents, people and records refer to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct CallId(#[cbor(with = "minicbor::bytes")] [u8; 16]);

impl CallId {
    pub fn new(now: Time, random: [u8; 10]) -> Self {
        let uuid = Builder::from_unix_timestamp_millis(now.0.unsigned_abs(), &random).into_uuid();
        Self(uuid.into_bytes())
    }

    pub fn uuid(self) -> Uuid {
        Uuid::from_bytes(self.0)
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

/// As `to_string`, without the formatter. A write needs its id as text a dozen times.
impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        ["call_", hex::Buffer::<16>::new().format(&id.0)].concat()
    }
}

/// Text that is not a call id. It keeps the text quoted and shortened, since an agent may have sent it.
#[derive(Debug, thiserror::Error)]
#[error("{quoted} is not a call id; one is `call_` and 32 hex digits")]
pub struct ParseCallIdError {
    quoted: String,
}

impl FromStr for CallId {
    type Err = ParseCallIdError;
    fn from_str(text: &str) -> Result<Self, ParseCallIdError> {
        if let Some(digits) = text.strip_prefix("call_")
            && let Ok(uuid) = Uuid::try_parse(digits)
        {
            return Ok(Self(uuid.into_bytes()));
        }
        Err(ParseCallIdError {
            quoted: quote(text),
        })
    }
}

impl Serialize for CallId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from(*self))
    }
}

impl<'de> Deserialize<'de> for CallId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}
