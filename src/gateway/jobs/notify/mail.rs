//! Notifications by SMTP.

use std::{collections::BTreeSet, sync::Arc};

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};

use super::{TIMEOUT, render};
use crate::{
    domain::call::Call,
    gateway::live_config::LiveConfig,
    policy::{admit::Notification, config::Person},
    system::net,
};

pub(super) fn recipients(to: &[String], call: &Call, live: &LiveConfig) -> BTreeSet<String> {
    let directory = &live.config.directory;
    let is_meant = |person: &&Arc<Person>| {
        to.iter().any(|name| {
            person.roles.contains(name)
                || (name == "approvers" && call.may_be_decided_by(&person.name, &[], directory))
        })
    };
    let people = directory
        .people
        .values()
        .filter(is_meant)
        .filter_map(|person| person.email.as_ref());
    to.iter()
        .filter(|name| name.contains('@'))
        .chain(people)
        .cloned()
        .collect()
}

pub(super) fn transport(url: &str) -> Result<AsyncSmtpTransport<Tokio1Executor>, String> {
    let bad = || "its secret is not an `smtp://` or `smtps://` URL".to_owned();
    let mut url = url::Url::parse(url).map_err(|_| bad())?;
    let is_local = url::Url::parse(&format!("http://{}", url.host_str().ok_or_else(bad)?))
        .is_ok_and(|url| net::is_loopback(&url));
    // lettre would send the password in the clear.
    if url.scheme() == "smtp" && url.query().is_none() && !is_local {
        url.set_query(Some("tls=required"));
    }
    Ok(AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())
        .map_err(|_| bad())?
        .timeout(Some(TIMEOUT))
        .build())
}

/// One message to each, so that a mailbox that is gone does not stop the others'.
pub(super) async fn send(
    url: &str,
    from: &Mailbox,
    to: BTreeSet<String>,
    notification: &Notification,
    link: &str,
) -> Result<(), String> {
    let (transport, mut delivered, mut refusal) = (transport(url)?, false, None);
    if to.is_empty() {
        tracing::warn!(call = %notification.id, "no mail was sent: nobody it is meant for has an `email` under `people`");
    }
    for address in to
        .iter()
        .filter_map(|address| address.parse::<Mailbox>().ok())
    {
        let message = Message::builder()
            .from(from.clone())
            .to(address)
            .subject(render::headline(notification))
            .header(ContentType::TEXT_PLAIN);
        let message = message
            .body(format!("{}\n\n{link}\n", render::facts(notification)))
            .map_err(|error| error.to_string())?;
        match transport.send(message).await {
            Ok(_) => delivered = true,
            Err(error) if error.is_permanent() => refusal = Some(error.to_string()),
            Err(error) => return Err(error.to_string()),
        }
    }
    match refusal {
        Some(why) if !delivered => return Err(why),
        Some(why) => tracing::warn!(call = %notification.id, "some of its mail was refused: {why}"),
        None => {}
    }
    Ok(())
}
