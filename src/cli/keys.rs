//! Tokens, secrets and key rotation.

use std::{
    io::{self, IsTerminal, Read},
    path::Path,
};

use clap::Subcommand;
use secrecy::SecretString;
use serde_json::json;
use zeroize::Zeroizing;

use super::{Context, Done, output};
use crate::{
    domain::audit::AuditEvent,
    policy::{
        config::{Config, SECRET_BYTES, new_token, secret_text, token_digest},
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

/// Prints a new token, and the digest that goes in the configuration.
pub fn token(context: &Context) -> Done {
    let token = new_token();
    let digest = hex::encode(token_digest(&token));
    context.show(
        &json!({ "token": token, "token_sha256": digest }),
        format!("token: {token}\ntoken_sha256: \"{digest}\""),
    )
}

/// Reads a secret from a hidden prompt or a pipe. It is never an argument, which `ps` would show.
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
    if text.len() > SECRET_BYTES {
        return Err("the secret is larger than 64 KiB; nothing was stored".into());
    }
    let value = secret_text(&text);
    if value.is_empty() {
        return Err(format!(
            "the secret is empty; pipe it in, as in `printenv KEY | tillkeeper secret set {name}`"
        )
        .into());
    }
    Ok(value.into())
}

/// Sets, removes or lists the secrets in the vault.
pub async fn secret(context: &Context, command: Secret) -> Done {
    let config = context.load()?;
    let store = Store::open(&config, Opening::Create).await?;
    match command {
        Secret::Set { name } => set_secret(&config, &store, &name).await,
        Secret::Remove { name } => remove_secret(&store, &name).await,
        Secret::List => list_secrets(context, &config, &store).await,
    }
}

async fn set_secret(config: &Config, store: &Store, name: &str) -> Done {
    if !is_name(name) {
        return Err("a secret's name is up to 100 letters, digits and `_-.@+`".into());
    }
    if config.outside_secrets.contains_key(name) {
        return Err(
            format!("`{name}` comes from outside, under `secrets`; change it there").into(),
        );
    }
    let value = read_value(name)?;
    store.set_secret(name.into(), Some(value)).await?;
    let wanted = config.secrets();
    if !wanted.contains(name) {
        output::remark(&format!(
            "note: the configuration does not name `{name}` ({})",
            suggest(name, &wanted)
        ));
    }
    output::print(&format!("Stored {name}."))
}

async fn remove_secret(store: &Store, name: &str) -> Done {
    let stored = store.secret_names().await?;
    let names: Vec<_> = stored.iter().map(|(name, _)| name.as_str()).collect();
    if !names.contains(&name) {
        return Err(format!("there is no secret `{name}`; {}", suggest(name, &names)).into());
    }
    store.set_secret(name.into(), None).await?;
    output::print(&format!("Removed {name}."))
}

async fn list_secrets(context: &Context, config: &Config, store: &Store) -> Done {
    let stored = store.secret_names().await?;
    for name in config.secrets() {
        let is_stored = stored.iter().any(|(known, _)| known == name);
        if !is_stored && !config.outside_secrets.contains_key(name) {
            output::remark(&format!(
                "note: the configuration names `{name}`, which is not set"
            ));
        }
    }
    let mut data = Vec::new();
    let mut rows = vec![["NAME", "VALUE", "UPDATED"].map(String::from)];
    for (name, time) in stored {
        data.push(json!({ "name": name, "value": "***", "updated_at": time }));
        rows.push([name, "***".into(), time.to_string()]);
    }
    context.show(&json!({ "data": data }), output::table(rows))
}

/// Rotates a key. A master key takes two runs, so that every replica can be given the new one in between.
pub async fn key(context: &Context, Key::Rotate { finish, signing }: Key) -> Done {
    let config = context.load()?;
    let key_file = &config.fixed.key_file;
    let store = Store::open(&config, Opening::Existing).await?;
    let master = MasterKey::load(key_file)?;
    let fingerprints = store.master_keys().await?;
    if signing {
        rotate_signing_key(context, &store, master, &fingerprints).await
    } else if finish {
        finish_rotation(&store, master, &fingerprints).await
    } else {
        start_rotation(context, &store, &master, key_file).await
    }
}

async fn rotate_signing_key(
    context: &Context,
    store: &Store,
    master: MasterKey,
    fingerprints: &[String],
) -> Done {
    if fingerprints.len() > 1 {
        return Err(
            "a master key rotation is under way; end it first, with `key rotate --finish`".into(),
        );
    }
    store
        .replace_keyring(
            master,
            AuditEvent::SigningKeyRotated,
            Keyring::replace_signing_key,
        )
        .await?;
    let key = store.vault().signer.verifier().to_string();
    let text = format!("Checkpoints are now signed by this key. Give it to your auditors:\n{key}");
    context.show(&json!({ "verifier_key": key }), text)
}

async fn start_rotation(
    context: &Context,
    store: &Store,
    old: &MasterKey,
    key_file: &Path,
) -> Done {
    // The store learns the key before the file does, so a kill in between leaves the old one working.
    let new = MasterKey::generate();
    store.add_master_key(new.clone()).await?;
    let next = "Give it to every replica, then run `tillkeeper key rotate --finish`.";
    if MasterKey::is_from_environment() {
        output::remark(&format!(
            "This is the new TILLKEEPER_MASTER_KEY. It is shown once. {next}"
        ));
        return context.show(&json!({ "master_key": *new.to_base64() }), new.to_base64());
    }

    let old_file = key_file.with_added_extension(format!("{}.old", old.fingerprint()));
    let not_replaced = |error| {
        format!(
            "cannot replace {}: {error}; the old key still works",
            key_file.display()
        )
    };
    old.save(&old_file).map_err(not_replaced)?;
    new.save(key_file).map_err(not_replaced)?;
    let text = format!(
        "{} holds the new master key. {next}\nThe old key is in {}: earlier backups need it, so move it somewhere safe.",
        key_file.display(),
        old_file.display()
    );
    context.show(
        &json!({ "key_file": key_file, "old_key_file": old_file }),
        text,
    )
}

async fn finish_rotation(store: &Store, master: MasterKey, fingerprints: &[String]) -> Done {
    if fingerprints.len() <= 1 {
        return output::print("Only one master key opens the store. There is nothing to finish.");
    }
    if fingerprints.last() != Some(&master.fingerprint()) {
        return Err("this is not the newest master key; use the one that `key rotate` made, or run `key rotate` again".into());
    }
    store
        .replace_keyring(master, AuditEvent::KeyRotated, Keyring::add_data_key)
        .await?;
    output::print(
        "Now only the new master key opens the store. Backups made before the rotation still need the old one.",
    )
}
