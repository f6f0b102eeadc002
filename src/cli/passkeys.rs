//! Passkeys. Whoever makes a link can sign as its person, so this takes the master key, and no token will do.

use serde_json::json;

use super::{Context, Done, output};
use crate::{
    domain::audit::OPERATOR,
    gateway::sign_in::holders,
    policy::yaml::{is_name, suggest},
    store::Opening,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a link with which this person enrols one passkey
    #[command(alias = "enroll")]
    Enrol { person: String },
    /// Remove a person's passkeys, with their unused links and the sessions that the passkeys began
    Remove { person: String },
}

pub async fn run(context: &Context, command: Command) -> Done {
    let (Command::Enrol { person: given } | Command::Remove { person: given }) = &command;
    let (config, enrols) = (context.load()?, matches!(command, Command::Enrol { .. }));
    let people = &config.directory.people;
    let person = match people.get(given).or(config.directory.person_at(given)) {
        Some(entry) => entry.name.clone(),
        None if is_name(given) && given.contains('@') && config.login.is_some() => {
            given.to_ascii_lowercase()
        }
        None if is_name(given) && !enrols => {
            output::remark(&format!(
                "note: `{given}` is not under `people` ({})",
                suggest(given, people.keys())
            ));
            given.clone()
        }
        None => {
            return Err(format!(
                "`{given}` is not under `people`; {}",
                suggest(given, people.keys())
            )
            .into());
        }
    };
    let store = context.store(Opening::Existing).await?;
    if !enrols {
        holders::remove_passkeys(&store, &person, OPERATOR).await?;
        return output::print(&format!("No passkey or link of {person}'s works any more."));
    }
    let scheme = if config.fixed.tls.is_some() {
        "https"
    } else {
        "http"
    };
    let site = config.public_url.unwrap_or(format!(
        "{scheme}://localhost:{}",
        config.fixed.control.port()
    ));
    let (secret, expires_at) = holders::invite(&store, &person, OPERATOR).await?;
    // Browsers do not send a fragment, so no proxy logs the secret.
    let url = format!("{site}/enrol#{secret}");
    let told =
        format!("Give this link to {person} alone. It works once, until {expires_at}.\n{url}");
    context.show(&json!({ "url": url, "expires_at": expires_at }), told)
}
