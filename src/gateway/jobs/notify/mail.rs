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

/// Why a notification was not mailed.
#[derive(Debug, thiserror::Error)]
pub enum MailError {
    #[error("its secret is not an `smtp://` or `smtps://` URL")]
    BadUrl,
    #[error(transparent)]
    Message(#[from] lettre::error::Error),
    #[error(transparent)]
    Smtp(#[from] lettre::transport::smtp::Error),
}

/// The addresses that `to` stands for. Each entry is an address, a role, or `approvers`.
pub(super) fn recipients(to: &[String], call: &Call, live: &LiveConfig) -> BTreeSet<String> {
    let directory = &live.config.directory;
    let is_meant = |person: &&Arc<Person>| {
        to.iter().any(|name| {
            person.roles.contains(name)
                || (name == "approvers" && call.may_be_decided_by(&person.name, &[], live))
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

/// A client for the mail server at `url`. It connects only when it sends.
pub(super) fn transport(url: &str) -> Result<AsyncSmtpTransport<Tokio1Executor>, MailError> {
    let mut url = url::Url::parse(url).map_err(|_| MailError::BadUrl)?;
    let host = url.host_str().ok_or(MailError::BadUrl)?;
    // Only under a web scheme is a host read as an IP address.
    let is_local =
        url::Url::parse(&format!("http://{host}")).is_ok_and(|url| net::is_loopback(&url));
    // lettre would send the password in the clear.
    if url.scheme() == "smtp" && url.query().is_none() && !is_local {
        url.set_query(Some("tls=required"));
    }
    Ok(AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str())
        .map_err(|_| MailError::BadUrl)?
        .timeout(Some(TIMEOUT))
        .build())
}

/// Sends one message to each address, so that a mailbox that is gone does not stop the others'.
pub(super) async fn send(
    url: &str,
    from: &Mailbox,
    to: BTreeSet<String>,
    notification: &Notification,
    link: &str,
) -> Result<(), MailError> {
    let transport = transport(url)?;
    let mut delivered = false;
    let mut refusal = None;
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
        let message = message.body(format!("{}\n\n{link}\n", render::details(notification)))?;
        match transport.send(message).await {
            Ok(_) => delivered = true,
            Err(error) if error.is_permanent() => refusal = Some(error),
            Err(error) => return Err(error.into()),
        }
    }
    match refusal {
        Some(why) if !delivered => return Err(why.into()),
        Some(why) => tracing::warn!(call = %notification.id, "some of its mail was refused: {why}"),
        None => {}
    }
    Ok(())
}
