//! Reads an HTTP body within a bound, and bounds how many large ones are in memory at once.

use std::{error::Error, pin::pin};

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::system::net;

const LARGE_BYTES: usize = 64 << 10;

/// A body, and for a large one its place among them. The place is given up when this is dropped.
#[derive(Default)]
pub struct Buffered {
    pub bytes: Bytes,
    place: Option<SemaphorePermit<'static>>,
}

/// Why a body could not be read.
pub enum BodyError {
    TooLarge,
    Broken(String),
}

impl Buffered {
    pub fn is_large(&self) -> bool {
        self.place.is_some()
    }

    /// Waits for a place among the large bodies, if `length` makes this one of them.
    pub async fn grow_to(&mut self, length: usize, places: &'static Semaphore) {
        if length > LARGE_BYTES {
            self.count_as_large(places).await;
        }
    }

    pub async fn count_as_large(&mut self, places: &'static Semaphore) {
        if self.place.is_none() {
            self.place = places.acquire().await.ok();
        }
    }
}

/// Reads a whole body of at most `max` bytes. The caller bounds the time.
pub async fn read<B>(body: B, max: usize, places: &'static Semaphore) -> Result<Buffered, BodyError>
where
    B: Body<Data = Bytes, Error: Error + 'static>,
{
    if body.size_hint().lower() > max as u64 {
        return Err(BodyError::TooLarge);
    }
    let mut body = pin!(body);
    let mut buffered = Buffered::default();
    let mut joined = BytesMut::new();
    let broken = |error: B::Error| BodyError::Broken(net::describe(&error));
    while let Some(frame) = body.frame().await.transpose().map_err(broken)? {
        let Ok(data) = frame.into_data() else {
            continue;
        };
        let length = buffered.bytes.len() + joined.len() + data.len();
        if length > max {
            return Err(BodyError::TooLarge);
        }
        buffered.grow_to(length, places).await;
        // Most bodies are one frame, which needs no copy.
        if length == data.len() {
            buffered.bytes = data;
        } else {
            joined.extend_from_slice(&std::mem::take(&mut buffered.bytes));
            joined.extend_from_slice(&data);
        }
    }
    if !joined.is_empty() {
        buffered.bytes = joined.freeze();
    }
    Ok(buffered)
}
