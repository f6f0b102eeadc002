//! Tokens, secrets and key rotation.

use std::io::{self, IsTerminal, Read};

use clap::Subcommand;
use secrecy::SecretString;
use serde_json::json;
use zeroize::Zeroizing;

use super::{Context, Done, output};
use crate::{
    domain::audit::AuditEvent,
    policy::{
        config::{SECRET_BYTES, new_token, secret_text, token_digest},
        yaml::{is_name, suggest},
    },
    store::{
        Opening, Store,
        vault::{Keyring, MasterKey},
    },
};

#[derive(Subcommand)]
pub enum Secret {
    /// Store a secret. Its value comes from standard input, less one final newline
    #[command(after_help = "Example:\n  printenv STRIPE_KEY | tillkeeper secret set stripe-key")]
    Set { name: String },
    /// List the secrets' names
    List,
    /// Remove a secret
    Remove { name: String },
}

#[derive(Subcommand)]
pub enum Key {
    /// Add a new master key. Both open the store until you run this again with --finish
    Rotate {
        /// Drop the old master key
        #[arg(long)]
        finish: bool,
        /// Replace the key that signs the audit log instead
        #[arg(long, conflicts_with = "finish")]
        signing: bool,
    },
}

pub fn token(context: &Context) -> Done {
    let token = new_token();
    let digest = hex::encode(token_digest(&token));
    context.show(
        &json!({ "token": token, "token_sha256": digest }),
        format!("token: {token}\ntoken_sha256: \"{digest}\""),
    )
}

fn read_value(name: &str) -> Done<SecretString> {
    let mut text = Zeroizing::new(String::new());
    if io::stdin().is_terminal() {
        *text = rpassword::prompt_password(format!("The value of {name} (not shown): "))?;
    } else {
        let read = io::stdin()
            .take(SECRET_BYTES as u64 + 1)
            .read_to_string(&mut text);
        read.map_err(|error| format!("cannot read the secret from standard input: {error}"))?;
    }
    let value = secret_text(&text);
    match value {
        _ if text.len() > SECRET_BYTES => {
            Err("the secret is larger than 64 KiB; nothing was stored".into())
        }
        "" => Err(format!(
            "the secret is empty; pipe it in, as in `printenv KEY | tillkeeper secret set {name}`"
        )
        .into()),
        _ => Ok(value.into()),
    }
}

pub async fn secret(context: &Context, command: Secret) -> Done {
    let config = context.load()?;
    let (store, wanted) = (
        Store::open(&config, Opening::Create).await?,
        config.secrets(),
    );
    match command {
        Secret::Set { name } => {
            if !is_name(&name) {
                return Err("a secret's name is up to 100 letters, digits and `_-.@+`".into());
            }
            if config.outside_secrets.contains_key(&name) {
                return Err(format!(
                    "`{name}` comes from outside, under `secrets`; change it there"
                )
                .into());
            }
            store
                .set_secret(name.clone(), Some(read_value(&name)?))
                .await?;
            if !wanted.contains(name.as_str()) {
                output::remark(&format!(
                    "note: the configuration does not name `{name}` ({})",
                    suggest(&name, &wanted)
                ));
            }
            output::print(&format!("Stored {name}."))
        }
        Secret::Remove { name } => {
            let names: Vec<_> = store
                .secret_names()
                .await?
                .into_iter()
                .map(|(name, _)| name)
                .collect();
            if !names.contains(&name) {
                return Err(
                    format!("there is no secret `{name}`; {}", suggest(&name, &names)).into(),
                );
            }
            store.set_secret(name.clone(), None).await?;
            output::print(&format!("Removed {name}."))
        }
        Secret::List => {
            let stored = store.secret_names().await?;
            for name in wanted.iter().filter(|name| {
                !config.outside_secrets.contains_key(**name)
                    && stored.iter().all(|(known, _)| known != *name)
            }) {
                output::remark(&format!(
                    "note: the configuration names `{name}`, which is not set"
                ));
            }
            let data: Vec<_> = stored
                .iter()
                .map(|(name, time)| json!({ "name": name, "value": "***", "updated_at": time }))
                .collect();
            let rows = stored
                .iter()
                .map(|(name, time)| [name.clone(), "***".into(), time.to_string()]);
            context.show(
                &json!({ "data": data }),
                output::table(
                    [["NAME", "VALUE", "UPDATED"].map(String::from)]
                        .into_iter()
                        .chain(rows),
                ),
            )
        }
    }
}

pub async fn key(context: &Context, Key::Rotate { finish, signing }: Key) -> Done {
    let config = context.load()?;
    let fixed = &config.fixed;
    let (store, master) = (
        Store::open(&config, Opening::Existing).await?,
        MasterKey::load(&fixed.key_file)?,
    );
    let known = store.master_keys().await?;
    match (finish, signing, known.len() > 1) {
        (_, true, true) => Err("a master key rotation is under way; end it first, with `key rotate --finish`".into()),
        (_, true, false) => {
            store.replace_keyring(master, AuditEvent::SigningKeyRotated, Keyring::replace_signing_key).await?;
            let key = store.vault().signer.verifier().to_string();
            context.show(&json!({ "verifier_key": key }), format!("Checkpoints are now signed by this key. Give it to your auditors:\n{key}"))
        }
        (true, _, false) => output::print("Only one master key opens the store. There is nothing to finish."),
        (true, _, true) if known.last() != Some(&master.fingerprint()) => {
            Err("this is not the newest master key; use the one that `key rotate` made, or run `key rotate` again".into())
        }
        (true, _, true) => {
            store.replace_keyring(master, AuditEvent::KeyRotated, Keyring::add_data_key).await?;
            output::print("Now only the new master key opens the store. Backups made before the rotation still need the old one.")
        }
        (false, false, _) => {
            // The store learns the key before the file does, so a kill in between leaves the old one working.
            let new = MasterKey::generate();
            store.add_master_key(new.clone()).await?;
            let next = "Give it to every replica, then run `tillkeeper key rotate --finish`.";
            if MasterKey::is_from_environment() {
                output::remark(&format!("This is the new TILLKEEPER_MASTER_KEY. It is shown once. {next}"));
                return context.show(&json!({ "master_key": *new.to_base64() }), new.to_base64());
            }
            let old_file = fixed.key_file.with_added_extension(format!("{}.old", master.fingerprint()));
            let saved = master.save(&old_file).and_then(|()| new.save(&fixed.key_file));
            saved.map_err(|error| format!("cannot replace {}: {error}; the old key still works", fixed.key_file.display()))?;
            let text = format!(
                "{} holds the new master key. {next}\nThe old key is in {}: earlier backups need it, so move it somewhere safe.",
                fixed.key_file.display(),
                old_file.display()
            );
            context.show(&json!({ "key_file": fixed.key_file, "old_key_file": old_file }), text)
        }
    }
}
