//! Where providers post their events. A signature stands in for the token.

use hyper::body::Incoming as Body;

use crate::{
    domain::call::{Code, Refusal},
    gateway::{Gateway, jobs::settlement::Posted, live_config::LiveConfig},
    http::common::{self, Reply},
};

/// Takes one event from the provider behind the upstream called `name`.
pub(super) async fn handle(
    gateway: &Gateway,
    live: &LiveConfig,
    name: &str,
    request: http::Request<Body>,
) -> Reply {
    match receive(gateway, live, name, request).await {
        // Adyen wants these words, and the others any 2xx.
        Ok(()) => Reply::new("[accepted]".into()),
        Err(mut refusal) => {
            // An event is no call, so its error says nothing of whether one was sent.
            refusal.sent = None;
            common::error_reply(&refusal.into(), None)
        }
    }
}

async fn receive(
    gateway: &Gateway,
    live: &LiveConfig,
    name: &str,
    request: http::Request<Body>,
) -> Result<(), Refusal> {
    let upstream = match live.upstreams.get(name) {
        Some(upstream) if upstream.config.webhook_secret.is_some() => upstream,
        _ => return Err(Code::NotFound.because("No upstream of this name has a `webhook_secret`.")),
    };
    let (parts, body) = request.into_parts();
    let bounds = &live.config.bounds;
    let buffered = common::read_body(body, bounds.request_bytes, bounds).await?;
    let body =
        str::from_utf8(&buffered.bytes).map_err(|_| common::invalid("its body is not UTF-8"))?;
    let posted = Posted {
        parts: &parts,
        body,
    };
    gateway.receive_webhook(live, upstream, &posted).await
}
