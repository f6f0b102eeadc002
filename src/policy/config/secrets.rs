//! Which secrets are wanted, and those that an orchestrator supplies.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::File,
    io::{self, Read},
    path::Path,
};

use secrecy::SecretString;
use zeroize::Zeroizing;

use super::{Config, file::SecretSource, join};

/// The size of the largest secret, whether it is stored or read from a file.
pub const SECRET_BYTES: usize = 64 << 10;

/// A secret's text without a byte order mark and one final newline, which editors add.
pub fn secret_text(text: &str) -> &str {
    text.strip_suffix("\r\n")
        .or(text.strip_suffix('\n'))
        .unwrap_or(text)
        .trim_start_matches('\u{feff}')
}

/// Why a secret's file gives no value. No message quotes what is in the file.
#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error("is larger than 64 KiB; put only the secret in it")]
    TooLarge,
    #[error("is not UTF-8; save it as UTF-8 text")]
    NotUtf8,
    #[error("cannot be read ({0}); make it a file that this user can read")]
    Unreadable(#[from] io::Error),
}

/// The whole text of a secret's file, or `None` if there is no such file.
fn read_file(path: &Path) -> Result<Option<Zeroizing<String>>, FileError> {
    let file = match File::open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    let mut bytes = Zeroizing::new(Vec::new());
    // One byte more than the bound tells a file that is too large from one that just fits.
    file.take(SECRET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > SECRET_BYTES {
        return Err(FileError::TooLarge);
    }
    let text = str::from_utf8(&bytes).map_err(|_| FileError::NotUtf8)?;
    Ok(Some(Zeroizing::new(text.to_owned())))
}

impl Config {
    /// The name of every secret that it uses.
    pub fn secrets(&self) -> BTreeSet<&str> {
        let mut names = self.secrets_kept_from_agents();
        names.extend(self.directory.callback_secrets().map(String::as_str));
        names
    }

    /// A warning for each agent whose callback secret, which its receiver must know, has another use too.
    pub fn shared_callback_secrets(&self) -> Vec<String> {
        let others = self.secrets_kept_from_agents();
        let mut warnings = Vec::new();
        for (agent, callbacks) in self.directory.callback_agents() {
            if others.contains(callbacks.secret.as_str()) {
                warnings.push(format!(
                    "`{}` must know the secret `{}` to check its callbacks, and that has another use here; give its callbacks a secret of their own",
                    agent.name, callbacks.secret
                ));
            }
        }
        warnings
    }

    fn secrets_kept_from_agents(&self) -> BTreeSet<&str> {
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
            .flat_map(|channel| channel.secrets())
            .map(String::as_str);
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
            match self.read_secret(source) {
                Some(value) => values.insert(name.clone(), value),
                None => values.remove(name),
            };
        }
        values
    }

    /// The value at `source`, if it has one that can be used. [`Self::lacks_secret`] says why it has none.
    fn read_secret(&self, source: &SecretSource) -> Option<SecretString> {
        let text = match source {
            SecretSource::Env(variable) => Zeroizing::new(env::var(variable).ok()?),
            SecretSource::File(path) => read_file(&join(&self.folder, path)).ok()??,
        };
        match secret_text(&text) {
            "" => None,
            value => Some(value.into()),
        }
    }

    /// What to tell someone when this secret has no value. It reads the secret's file again, to find the cause.
    pub fn lacks_secret(&self, name: &str) -> String {
        let advice = match self.outside_secrets.get(name) {
            Some(SecretSource::Env(variable)) => format!("set the variable {variable}"),
            Some(SecretSource::File(path)) => {
                let path = join(&self.folder, path);
                if let Err(error) = read_file(&path) {
                    return format!("the secret `{name}` is not set: {} {error}", path.display());
                }
                format!("put it in {}, readable by this user", path.display())
            }
            None => format!("run `tillkeeper secret set {name}`"),
        };
        format!("the secret `{name}` is not set; {advice}")
    }
}
