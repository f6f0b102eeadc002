//! Passkeys. Whoever makes a link can sign as its person, so this takes the master key, and no token will do.

use serde_json::json;

use super::{Context, Done, output};
use crate::{
    domain::audit::OPERATOR,
    gateway::sign_in::holders,
    policy::{
        config::Config,
        yaml::{is_name, suggest},
    },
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
    let config = context.load()?;
    match command {
        Command::Enrol { person } => enrol(context, config, &person).await,
        Command::Remove { person } => remove(context, &config, &person).await,
    }
}

/// The person with this name or address: one under `people`, or one who signs in by the company login.
fn find_person(config: &Config, given: &str) -> Option<String> {
    let directory = &config.directory;
    if let Some(person) = directory.people.get(given).or(directory.person_at(given)) {
        return Some(person.name.clone());
    }
    if is_name(given) && given.contains('@') && config.login.is_some() {
        return Some(given.to_ascii_lowercase());
    }
    None
}

fn no_such_person(config: &Config, given: &str) -> String {
    let help = suggest(given, config.directory.people.keys());
    format!("`{given}` is not under `people`; {help}")
}

async fn remove(context: &Context, config: &Config, given: &str) -> Done {
    let person = match find_person(config, given) {
        Some(person) => person,
        // Someone who has left the file may still have passkeys in the store.
        None if is_name(given) => {
            let help = suggest(given, config.directory.people.keys());
            output::remark(&format!("note: `{given}` is not under `people` ({help})"));
            given.to_owned()
        }
        None => return Err(no_such_person(config, given).into()),
    };
    let store = context.store(Opening::Existing).await?;
    holders::remove_passkeys(&store, &person, OPERATOR).await?;
    output::print(&format!("No passkey or link of {person}'s works any more."))
}

async fn enrol(context: &Context, config: Config, given: &str) -> Done {
    let person = find_person(&config, given).ok_or_else(|| no_such_person(&config, given))?;
    let store = context.store(Opening::Existing).await?;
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
