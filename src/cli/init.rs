//! Writes a new set-up from one of the examples in `config` and `policies`.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::json;

use super::{Context, Done};
use crate::{
    policy::{
        config::{new_token, token_digest},
        yaml::Source,
    },
    store::vault::MasterKey,
    system::files,
};

pub const CONFIG: &str = "config/tillkeeper.yaml";
pub const TOKENS: &str = "data/tokens.env";

#[derive(clap::Args)]
pub struct Options {
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Start from a provider's pack
    #[arg(long, value_parser = ["stripe", "adyen", "paypal", "square"])]
    pack: Option<String>,
    /// Start from the full refund policy: seven gates and four tiers
    #[arg(long, conflicts_with = "pack")]
    starter: bool,
}

/// An example configuration and its policy files, embedded in the binary.
pub struct Template {
    name: &'static str,
    pub config: &'static str,
    policies: &'static [(&'static str, &'static str)],
    /// What to do before `serve`.
    next: &'static str,
}

macro_rules! policies {
    ($folder:literal: $($file:literal),*) => {
        &[$(($file, include_str!(concat!("../../policies/", $folder, "/", $file)))),*]
    };
}

pub const SHOP: Template = Template {
    name: "shop",
    config: include_str!("../../config/shop.yaml"),
    policies: policies!("shop": "tools.yaml", "refunds.yaml"),
    next: "tillkeeper demo --shop-only &    # a mock of the shop, until `url` names your own API\n  echo demo-shop-key | tillkeeper secret set shop-key",
};

const STARTER: Template = Template {
    name: "starter",
    config: include_str!("../../config/tillkeeper.yaml"),
    policies: policies!("starter": "tools.yaml", "refunds.yaml", "tests.yaml"),
    next: "# Name your own shop, fraud service and login in config/tillkeeper.yaml, then:\n  tillkeeper secret set shop-key\n  tillkeeper secret set risk-key",
};

macro_rules! provider {
    ($name:literal, $secret:literal) => {
        Template {
            name: $name,
            config: include_str!(concat!("../../config/", $name, ".yaml")),
            policies: policies!($name: "refunds.yaml"),
            next: concat!("tillkeeper secret set ", $name, "-key    # paste ", $secret),
        }
    };
}

/// Writes the chosen set-up, then prints the first tokens and what to do next.
pub fn run(context: &Context, options: &Options) -> Done {
    let template = match (options.pack.as_deref(), options.starter) {
        (Some("adyen"), _) => {
            provider!(
                "adyen",
                "a test API key, and name your merchant account under `accounts`"
            )
        }
        (Some("paypal"), _) => provider!("paypal", "a sandbox app's CLIENT_ID:SECRET"),
        (Some("square"), _) => provider!("square", "a sandbox access token"),
        (Some("stripe"), _) => provider!("stripe", "a test key, sk_test_… or rk_test_…"),
        (Some(other), _) => return Err(format!("there is no set-up for the pack `{other}`").into()),
        (None, true) => STARTER,
        (None, false) => SHOP,
    };
    let tokens = template.write(&options.dir, template.config)?;
    let listed: String = tokens
        .iter()
        .map(|(name, token)| format!("  {name:12} {token}\n"))
        .collect();
    let enter = if options.dir == Path::new(".") {
        String::new()
    } else {
        format!("cd {}\n  ", options.dir.display())
    };
    let text = format!(
        "Wrote {CONFIG}, policies/ and data/master.key. Keep a copy of the key: nothing stored opens without it.\n\n\
         The first tokens are also in {TOKENS}. Hand each to its holder, then delete that file.\n{listed}\n\
         Next:\n  {enter}tillkeeper policy test\n  {}\n  tillkeeper doctor\n  tillkeeper serve",
        template.next
    );
    context.show(
        &json!({ "config": options.dir.join(CONFIG), "tokens": tokens }),
        text,
    )
}

/// The variable that holds someone's token in the tokens file.
pub fn variable(name: &str) -> String {
    format!("{}_TOKEN", name.to_uppercase().replace('-', "_"))
}

impl Template {
    /// Writes the set-up into `folder`, or nothing if any of its files exists.
    /// Returns each agent's and person's new token.
    pub fn write(&self, folder: &Path, config: &str) -> Done<BTreeMap<String, String>> {
        let (config, tokens) = self.with_new_tokens(config)?;
        let contents = self.contents(config, &tokens);

        // A store with no key beside it is waiting for its own key, not a new one.
        let names = contents
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(["data/tillkeeper.db"]);
        for name in names.rev() {
            let path = folder.join(name);
            if path.symlink_metadata().is_ok() {
                let path = path.display();
                return Err(format!(
                    "{path} exists, and `init` never overwrites; name an empty folder"
                )
                .into());
            }
        }
        for (name, text) in &contents {
            let path = folder.join(name);
            let is_private = name.starts_with("data/");
            create(&path, text, is_private)
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
        Ok(tokens)
    }

    /// The example configuration with a new token's digest for each agent and person, and those tokens.
    fn with_new_tokens(&self, config: &str) -> Done<(String, BTreeMap<String, String>)> {
        let example: serde_json::Value = Source::new(CONFIG, config)
            .parse()
            .map_err(|problem| problem.to_string())?;
        let mut config = config.replace(&format!("../policies/{}", self.name), "../policies");
        let mut tokens = BTreeMap::new();
        for section in ["agents", "people"] {
            for (name, entry) in example[section].as_object().into_iter().flatten() {
                let token = tokens.entry(name.clone()).or_insert_with(new_token);
                let old_digest = entry["token_sha256"]
                    .as_str()
                    .ok_or("the example lacks a digest")?;
                config = config.replace(old_digest, &hex::encode(token_digest(token)));
            }
        }
        Ok((config, tokens))
    }

    /// The name and text of each file, in the order in which they are written.
    fn contents(&self, config: String, tokens: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let key_file = format!("{}\n", *MasterKey::generate().to_base64());
        let tokens_file = tokens
            .iter()
            .map(|(name, token)| format!("{}={token}\n", variable(name)))
            .collect();
        let mut contents = vec![
            ("data/master.key".to_owned(), key_file),
            ("data/.gitignore".into(), "*\n".into()),
            (TOKENS.into(), tokens_file),
        ];
        for (name, schema) in super::policy::schemas() {
            contents.push((format!("config/schemas/{name}.json"), schema));
        }
        for (name, text) in self.policies {
            let text = text.replace("../../config", "../config");
            contents.push((format!("policies/{name}"), text));
        }
        contents.push((CONFIG.into(), config));
        contents
    }
}

fn create(path: &Path, text: &str, is_private: bool) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = if is_private {
        files::create_private(path)?
    } else {
        fs::File::create_new(path)?
    };
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
