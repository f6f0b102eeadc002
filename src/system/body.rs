//! Reads an HTTP body within a bound, in steps between which the caller can make room for it.

use std::{error::Error, pin::Pin};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Body;

use crate::system::net;

/// A body up to this size needs no room of its own. Each request under way is counted as holding one.
pub const SMALL_BYTES: usize = 16 << 10;

/// Why a body could not be read.
pub enum BodyError {
    TooLarge,
    Broken(String),
}

/// A body that is being read. The caller bounds the time.
pub struct Reader<'b, B> {
    body: Pin<&'b mut B>,
    max: usize,
    /// Most bodies are one frame, which needs no copy.
    only_frame: Bytes,
    joined: BytesMut,
}

impl<'b, B: Body<Data = Bytes, Error: Error + 'static>> Reader<'b, B> {
    pub fn new(body: Pin<&'b mut B>, max: usize) -> Self {
        Self {
            body,
            max,
            only_frame: Bytes::new(),
            joined: BytesMut::new(),
        }
    }

    /// Reads on, and returns the length so far. `None` at the end.
    pub async fn more(&mut self) -> Result<Option<usize>, BodyError> {
        let before = self.only_frame.len() + self.joined.len();
        let to_come = self.body.size_hint().lower();
        if to_come > (self.max - before) as u64 {
            return Err(BodyError::TooLarge);
        }
        let frame = self.body.frame().await.transpose();
        let Some(frame) = frame.map_err(|error| BodyError::Broken(net::describe(&error)))? else {
            return Ok(None);
        };
        // Trailers add nothing.
        let data = frame.into_data().unwrap_or_default();
        let length = before + data.len();
        if length > self.max {
            return Err(BodyError::TooLarge);
        }
        if before == 0 {
            self.only_frame = data;
        } else {
            self.joined
                .extend_from_slice(&std::mem::take(&mut self.only_frame));
            self.joined.extend_from_slice(&data);
        }
        Ok(Some(length))
    }

    pub fn into_bytes(self) -> Bytes {
        if self.joined.is_empty() {
            self.only_frame
        } else {
            self.joined.freeze()
        }
    }
}
