//! Where providers post their events. A signature stands in for the token.

use hyper::body::Incoming as Body;

use crate::{
    domain::call::{Code, Refusal},
    gateway::{Gateway, jobs::settlement::Posted, live_config::LiveConfig},
    http::common::{self, Reply},
};

pub(super) async fn handle(
    gateway: &Gateway,
    live: &LiveConfig,
    name: &str,
    request: http::Request<Body>,
) -> Reply {
    let served = async {
        let upstream = live
            .upstreams
            .get(name)
            .filter(|upstream| upstream.config.webhook_secret.is_some());
        let upstream = upstream.ok_or_else(|| {
            Code::NotFound.because("No upstream of this name has a `webhook_secret`.")
        })?;
        let ((parts, body), bounds) = (request.into_parts(), &live.config.bounds);
        let buffered = common::read_body(body, bounds.request_bytes, bounds).await?;
        let body = str::from_utf8(&buffered.bytes)
            .map_err(|_| common::invalid("its body is not UTF-8"))?;
        gateway
            .receive_webhook(
                live,
                upstream,
                &Posted {
                    parts: &parts,
                    body,
                },
            )
            .await
    };
    match served.await {
        // Adyen wants these words, and the others any 2xx.
        Ok(()) => Reply::new("[accepted]".into()),
        Err(refusal) => common::error_reply(
            &Refusal {
                sent: None,
                ..refusal
            }
            .into(),
            None,
        ),
    }
}
