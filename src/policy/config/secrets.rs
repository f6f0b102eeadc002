//! Which secrets are wanted, and those that an orchestrator supplies.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::File,
    io::Read,
};

use secrecy::SecretString;
use zeroize::Zeroizing;

use super::{Config, file::SecretSource, join};

pub const SECRET_BYTES: usize = 64 << 10;

/// A secret's text without a byte order mark and one final newline, which editors add.
pub fn secret_text(text: &str) -> &str {
    text.strip_suffix("\r\n")
        .or(text.strip_suffix('\n'))
        .unwrap_or(text)
        .trim_start_matches('\u{feff}')
}

impl Config {
    /// The name of every secret that it uses.
    pub fn secrets(&self) -> BTreeSet<&str> {
        let upstreams = self
            .upstreams
            .values()
            .flat_map(|upstream| upstream.secrets());
        let login = self
            .login
            .iter()
            .flat_map(|login| login.client_secret.as_deref());
        let notify = self
            .notify
            .iter()
            .filter_map(|channel| channel.secret.as_deref());
        upstreams
            .chain(self.databases.values().map(String::as_str))
            .chain(login)
            .chain(notify)
            .collect()
    }

    /// The stored secrets, with those from files and the environment laid over them. A name under
    /// `secrets` never falls back on the vault, where an old value may lie.
    pub fn with_outside_secrets(
        &self,
        stored: &BTreeMap<String, SecretString>,
    ) -> BTreeMap<String, SecretString> {
        let mut values = stored.clone();
        for (name, source) in &self.outside_secrets {
            let text = self.read_secret(source);
            let value = secret_text(&text);
            if value.is_empty() {
                values.remove(name);
            } else {
                values.insert(name.clone(), value.into());
            }
        }
        values
    }

    /// The text at `source`. One that is missing gives none, and the secret then counts as not set.
    fn read_secret(&self, source: &SecretSource) -> Zeroizing<String> {
        let mut text = Zeroizing::new(String::new());
        match source {
            SecretSource::Env(variable) => {
                if let Ok(value) = env::var(variable) {
                    *text = value;
                }
            }
            SecretSource::File(path) => {
                if let Ok(file) = File::open(join(&self.folder, path)) {
                    file.take(SECRET_BYTES as u64)
                        .read_to_string(&mut text)
                        .ok();
                }
            }
        }
        text
    }

    /// What to tell someone when this secret has no value.
    pub fn lacks_secret(&self, name: &str) -> String {
        let fix = match self.outside_secrets.get(name) {
            Some(SecretSource::Env(variable)) => format!("set the variable {variable}"),
            Some(SecretSource::File(path)) => {
                format!(
                    "put it in {}, readable by this user",
                    join(&self.folder, path).display()
                )
            }
            None => format!("run `tillkeeper secret set {name}`"),
        };
        format!("the secret `{name}` is not set; {fix}")
    }
}
