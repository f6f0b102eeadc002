//! A request's body, of which whatever a door leaves unread goes back to the listener. HTTP/1.1 cannot carry another
//! request on the connection until that has been read.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{sync::oneshot, time::timeout};

/// How long a refusal waits for the rest of its request.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

pub struct RequestBody {
    /// `None` once it has ended.
    unread: Option<Incoming>,
    back: Option<oneshot::Sender<Incoming>>,
}

/// The listener's end.
pub struct Rest(Option<oneshot::Receiver<Incoming>>);

impl RequestBody {
    pub fn new(body: Incoming) -> (Self, Rest) {
        if body.is_end_stream() {
            return (
                Self {
                    unread: None,
                    back: None,
                },
                Rest(None),
            );
        }
        let (back, rest) = oneshot::channel();
        let body = Self {
            unread: Some(body),
            back: Some(back),
        };
        (body, Rest(Some(rest)))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some(unread) = &mut self.unread else {
            return Poll::Ready(None);
        };
        let frame = ready!(Pin::new(unread).poll_frame(context));
        if frame.is_none() {
            self.unread = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.unread.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.unread
            .as_ref()
            .map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let (Some(unread), Some(back)) = (self.unread.take(), self.back.take()) {
            // If the listener has gone, so has the connection.
            back.send(unread).ok();
        }
    }
}

impl Rest {
    /// Reads and drops up to `max_bytes` of what was left. Returns whether the connection is ready for another request.
    pub async fn drain(self, max_bytes: usize) -> bool {
        let Some(Ok(mut body)) = self.0.map(|mut rest| rest.try_recv()) else {
            return true;
        };
        let read_all = async {
            let mut left = max_bytes as u64;
            while body.size_hint().lower() <= left && left > 0 {
                match body.frame().await {
                    Some(Ok(frame)) => {
                        left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64)
                    }
                    Some(Err(_)) => return false,
                    None => return true,
                }
            }
            body.is_end_stream()
        };
        timeout(DRAIN_TIMEOUT, read_all).await.unwrap_or(false)
    }
}
