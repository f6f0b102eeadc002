//! The bytes that are judged, held, shown and sent.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::sha256;

/// An agent's HTTP request as the upstream will get it, less the gateway's credential.
#[derive(Clone, Debug, Default, Serialize, Deserialize, Encode, Decode)]
pub struct Request {
    #[n(0)]
    pub method: String,
    /// The path below the mount, and the query, as the agent wrote them.
    #[n(1)]
    pub target: String,
    /// The headers that are forwarded, with lower-case names.
    #[n(2)]
    pub headers: Vec<(String, String)>,
    /// JSON and forms are both UTF-8, and nothing else is accepted.
    #[n(3)]
    pub body: String,
}

impl Request {
    pub fn path_and_query(&self) -> (&str, &str) {
        self.target.split_once('?').unwrap_or((&self.target, ""))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Headers as policy reads them. One that is given twice is joined, as HTTP defines.
    pub fn joined_headers(&self) -> BTreeMap<String, String> {
        let mut joined = BTreeMap::<String, String>::new();
        for (name, value) in &self.headers {
            match joined.get_mut(name) {
                Some(all) => all.extend([", ", value]),
                None => {
                    joined.insert(name.clone(), value.clone());
                }
            }
        }
        joined
    }

    /// A hash of the whole request, which ties an approval to these exact bytes.
    pub fn sha256(&self) -> String {
        let headers = self
            .headers
            .iter()
            .flat_map(|(name, value)| [name.as_str(), value]);
        hex::encode(sha256(
            [self.method.as_str(), &self.target, &self.body]
                .into_iter()
                .chain(headers),
        ))
    }
}
