//! Writes a new set-up from one of the examples in `config` and `policies`, or from a pack.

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
        config::{
            new_token,
            pack::{Folder, Reference},
            token_digest,
        },
        yaml::{Problems, Source},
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
    /// Start from a provider's pack: a built-in one, such as stripe or shopify, or ./FOLDER
    #[arg(long, value_parser = known_pack)]
    pack: Option<String>,
    /// Start from a retailer's full refund policy, with lists, rates, a calendar, and a configuration for staging
    #[arg(long, conflicts_with = "pack")]
    starter: bool,
}

/// A name that is no pack's is wrong usage, as any other bad value is.
fn known_pack(text: &str) -> Result<String, String> {
    let pack = Reference::parse(text);
    if pack.path(Path::new("")).is_none() {
        Folder::built_in(&pack.place)?;
    }
    Ok(text.into())
}

/// The files of a new set-up.
pub struct Template {
    pub config: String,
    /// A second configuration for the same policy.
    staging: Option<String>,
    /// The others, by their paths in the set-up.
    files: Vec<(String, String)>,
    /// What to do before `serve`.
    next: String,
}

/// The policy files of an example, each with its name.
macro_rules! policies {
    ($folder:literal: $($file:literal),*) => {
        &[$(($file, include_str!(concat!("../../policies/", $folder, "/", $file)))),*]
    };
}

impl Template {
    pub fn shop() -> Self {
        Self::example(
            &include_str!("../../config/shop.yaml").replace("../policies/shop", "../policies"),
            policies!("shop": "tools.yaml", "refunds.yaml"),
            "tillkeeper demo --shop-only &    # a mock of the shop, until `url` names your own API\necho demo-shop-key | tillkeeper secret set shop-key",
        )
    }

    fn starter() -> Self {
        let moved = |config: &str| config.replace("../policies/starter", "../policies");
        let production = Self::example(
            &moved(include_str!("../../config/tillkeeper.yaml")),
            policies!("starter": "company.yaml", "tools.yaml", "refunds.yaml", "tests.yaml", "vip.csv", "blocked.csv"),
            "# Staging has config/staging.yaml, data/staging.key and data/staging-tokens.env.\n# Name your own shop, fraud service and login in config/tillkeeper.yaml, then:\ntillkeeper secret set shop-key\ntillkeeper secret set risk-key",
        );
        Self {
            staging: Some(moved(include_str!("../../config/staging.yaml"))),
            ..production
        }
    }

    fn example(config: &str, policies: &[(&str, &str)], next: &str) -> Self {
        let moved = |(name, text): &(&str, &str)| {
            (
                format!("policies/{name}"),
                text.replace("../../config", "../config"),
            )
        };
        Self {
            config: config.into(),
            staging: None,
            files: policies.iter().map(moved).collect(),
            next: next.into(),
        }
    }

    /// A pack's own template, for its newest edition. A pack from a folder is copied into the set-up.
    fn of_pack(text: &str) -> Done<Self> {
        let mut pack = Reference::parse(text);
        let folder = pack.open(Path::new(""))?;
        if pack.place != text && pack.edition != folder.newest_edition() {
            return Err(format!(
                "`init` writes a pack's newest edition; name it as `{}`",
                pack.place
            )
            .into());
        }
        pack.edition = folder.newest_edition();
        let mut files: BTreeMap<_, _> = folder
            .template()
            .map(|(path, text)| (path.to_owned(), text.to_owned()))
            .collect();
        let config = files
            .remove(CONFIG)
            .ok_or_else(|| format!("the pack `{text}` has no init/{CONFIG} to start from"))?;
        if !config.contains("pack: PACK") {
            return Err(
                format!("the pack's init/{CONFIG} must have `pack: PACK`, with no quotes").into(),
            );
        }
        let mut next = folder
            .setup()
            .map_err(|problem| Problems::from(problem).render())?;
        if pack.path(Path::new("")).is_some() {
            pack.place = format!("../packs/{}", folder.name);
            next = format!(
                "# The gateway follows the copy of the pack in packs/{}.\n{next}",
                folder.name
            );
            for (path, source) in &folder.files {
                files.insert(format!("packs/{}/{path}", folder.name), source.text.clone());
            }
        }
        Ok(Self {
            config: config.replace("pack: PACK", &format!("pack: {pack}")),
            staging: None,
            files: files.into_iter().collect(),
            next,
        })
    }
}

/// Writes the chosen set-up, then prints the first tokens and what to do next.
pub fn run(context: &Context, options: &Options) -> Done {
    let template = match &options.pack {
        Some(pack) => Template::of_pack(pack)?,
        None if options.starter => Template::starter(),
        None => Template::shop(),
    };
    let tokens = template.write(&options.dir, &template.config)?;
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
        template.next.trim().replace('\n', "\n  ")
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
        let mut contents = self.staging_contents()?;
        contents.extend(self.contents(config, &tokens));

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
        let mut config = config.to_owned();
        let mut tokens = BTreeMap::new();
        for section in ["agents", "people"] {
            for (name, entry) in example[section].as_object().into_iter().flatten() {
                // A person may sign in by the company's login alone.
                let Some(old_digest) = entry.get("token_sha256") else {
                    continue;
                };
                let old_digest = old_digest
                    .as_str()
                    .filter(|digest| config.matches(digest).count() == 1)
                    .ok_or_else(|| {
                        format!("in the template, give `{name}` a `token_sha256` of its own, in quotes; `init` replaces it")
                    })?;
                let token = tokens.entry(name.clone()).or_insert_with(new_token);
                config = config.replace(old_digest, &hex::encode(token_digest(token)));
            }
        }
        Ok((config, tokens))
    }

    /// Staging has its own key and tokens, so that none of them works in production.
    fn staging_contents(&self) -> Done<Vec<(String, String)>> {
        let Some(config) = &self.staging else {
            return Ok(Vec::new());
        };
        let (config, tokens) = self.with_new_tokens(config)?;
        Ok(vec![
            ("data/staging.key".into(), new_key_file()),
            ("data/staging-tokens.env".into(), tokens_file(&tokens)),
            ("config/staging.yaml".into(), config),
        ])
    }

    /// The name and text of each file, in the order in which they are written.
    fn contents(&self, config: String, tokens: &BTreeMap<String, String>) -> Vec<(String, String)> {
        let mut contents = vec![
            ("data/master.key".to_owned(), new_key_file()),
            ("data/.gitignore".into(), "*\n".into()),
            (TOKENS.into(), tokens_file(tokens)),
        ];
        for (name, schema) in super::policy::schemas() {
            contents.push((format!("config/schemas/{name}.json"), schema));
        }
        contents.extend_from_slice(&self.files);
        contents.push((CONFIG.into(), config));
        contents
    }
}

fn new_key_file() -> String {
    format!("{}\n", *MasterKey::generate().to_base64())
}

fn tokens_file(tokens: &BTreeMap<String, String>) -> String {
    let lines = tokens
        .iter()
        .map(|(name, token)| format!("{}={token}\n", variable(name)));
    lines.collect()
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
