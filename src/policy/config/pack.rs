//! A provider's pack, checked and bound to one upstream.

pub mod file;
mod folder;
mod objects;
mod reads;
mod webhooks;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use regex::bytes::Regex;

pub use folder::{Folder, Folders};
pub use objects::{ObjectError, ObjectReader, Said};
pub use reads::{Listing, OneRefund, PastRefunds, Right};
pub use webhooks::{AskProvider, Hmac, Piece, Scheme, SignaturePlace, Webhooks};

use self::file::PackFile;
use super::paths::join;
use crate::{
    domain::{money::Currency, time::parse_duration, wire::Value},
    policy::{
        expr::Expr,
        yaml::{At, Problems, Source},
    },
};

const USUAL_CAN_FAIL_FOR: Duration = Duration::from_secs(45 * 86_400);
/// ISO 4217 has at most four.
const MAX_DECIMALS: u32 = 8;

/// What the gateway knows of one provider.
pub struct Pack {
    /// Its folder's, without the edition.
    pub name: String,
    pub reference: Reference,
    pub settings: PackFile,
    /// Every file that is in force, `pack.yaml` too, by its path in the pack.
    pub files: BTreeMap<String, Arc<Source>>,
    /// The policy files, earlier editions first.
    pub policy: Vec<Arc<Source>>,
    pub decimals: BTreeMap<Currency, u32>,
    pub throttled: Option<Arc<Expr>>,
    pub key_pattern: Option<Regex>,
    pub webhooks: Option<Webhooks>,
    pub refunds: Option<Listing>,
    pub origins: Option<Listing>,
    pub subject_refunds: Option<Listing>,
    pub past_refunds: Option<PastRefunds>,
    pub refund: Option<OneRefund>,
    pub can_fail_for: Duration,
    pub rights: Vec<Right>,
}

/// A pack as it is named: `stripe`, `stripe@2` or `./packs/bank`.
#[derive(Clone)]
pub struct Reference {
    /// A built-in pack's name, or a folder's path as it was written.
    pub place: String,
    pub edition: u32,
}

impl Reference {
    pub fn parse(text: &str) -> Self {
        let with_edition = text
            .rsplit_once('@')
            .and_then(|(place, edition)| Some((place, edition.parse().ok()?)));
        let (place, edition) = with_edition.unwrap_or((text, 1));
        Self {
            place: place.into(),
            edition,
        }
    }

    /// Where it is on disk, if it is not built in.
    pub fn path(&self, base: &Path) -> Option<PathBuf> {
        if self.place.contains('/') || self.place == "." {
            Some(join(base, &self.place))
        } else {
            None
        }
    }

    /// Reads its files. A relative path starts at `base`.
    pub fn open(&self, base: &Path) -> Result<Folder, String> {
        match self.path(base) {
            Some(path) => Folder::read(&path),
            None => Folder::built_in(&self.place),
        }
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.edition {
            1 => f.write_str(&self.place),
            edition => write!(f, "{}@{edition}", self.place),
        }
    }
}

impl Pack {
    /// Loads the pack that an upstream names. `folders` has those on disk.
    pub(super) fn load(
        named: &At<String>,
        upstream: &str,
        base: &Path,
        folders: &Folders,
        problems: &mut Problems,
    ) -> Option<Self> {
        let reference = Reference::parse(named);
        let folder = problems.read(named, |_| {
            let read_before = reference.path(base).and_then(|path| folders.get(&path));
            let folder = read_before
                .cloned()
                .unwrap_or_else(|| reference.open(base))?;
            folder.check_edition(reference.edition)?;
            Ok::<_, String>(folder)
        })?;
        Self::new(&folder, reference, upstream, problems)
    }

    /// Every built-in pack, in its first edition.
    pub fn all_built_in() -> Vec<Self> {
        let load = |name: &str| {
            let folder = Folder::built_in(name).ok()?;
            Self::new(
                &folder,
                Reference::parse(name),
                name,
                &mut Problems::default(),
            )
        };
        Folder::built_in_names().filter_map(load).collect()
    }

    fn new(
        folder: &Folder,
        reference: Reference,
        upstream: &str,
        problems: &mut Problems,
    ) -> Option<Self> {
        let source = folder.bound(folder::SETTINGS, upstream)?;
        let settings: PackFile = problems.keep(source.parse())?;
        let mut files = BTreeMap::from([(folder::SETTINGS.to_owned(), source)]);
        let mut policy = Vec::new();
        for path in folder.policy_paths(reference.edition) {
            let source = folder.bound(path, upstream)?;
            files.insert(path.into(), source.clone());
            policy.push(source);
        }

        let decimals = decimals(&settings, problems);
        check_header_names(&settings, problems);
        let mut listing = |file: &Option<At<file::ListingFile>>, placeholders: &[&str]| {
            Some(Listing::new(
                file.as_ref()?,
                placeholders,
                &decimals,
                problems,
            ))
        };
        let refunds = listing(&settings.refunds, &["time"]);
        let origins = listing(&settings.origins, &["time"]);
        let subject_refunds = listing(&settings.subject_refunds, &["time", "subject"]);
        if let (Some(list), Some(_)) = (&settings.subject_refunds, &origins) {
            let problem = list.path.problem(
                "this would match refunds by their amounts, where `origins` gives their keys",
            );
            problems.add(problem.help("remove `subject_refunds`, and give the events a `key`"));
        }
        let past_refunds = settings
            .past_refunds
            .as_ref()
            .map(|file| PastRefunds::new(file, &decimals, problems));
        let refund = settings
            .refund
            .as_ref()
            .map(|file| OneRefund::new(file, &decimals, problems));
        let webhooks = settings
            .webhooks
            .as_ref()
            .and_then(|file| Webhooks::new(file, &decimals, problems));
        if settings.refund.is_none()
            && let Some(rule) = webhooks
                .as_ref()
                .and_then(|webhooks| webhooks.events.first_look_up())
        {
            problems.add(
                rule.problem("the pack does not say how to look a refund up")
                    .help("add `refund`"),
            );
        }
        let throttled = settings
            .throttled
            .as_ref()
            .and_then(|text| objects::expression(text, "reply", problems));
        let can_fail_for = problems.read_optional(&settings.can_fail_for, parse_duration);
        let key_pattern = problems.read_optional(&settings.key_pattern, |text| {
            Regex::new(text)
                .map_err(|_| "this is not a regular expression; correct it, or remove it")
        });
        let rights = settings
            .rights
            .iter()
            .map(|file| Right::new(file, problems))
            .collect();
        Some(Self {
            name: folder.name.clone(),
            reference,
            settings,
            files,
            policy,
            decimals,
            throttled,
            key_pattern,
            webhooks,
            refunds,
            origins,
            subject_refunds,
            past_refunds,
            refund,
            can_fail_for: can_fail_for.unwrap_or(USUAL_CAN_FAIL_FOR),
            rights,
        })
    }

    /// The headers that the pack's own reads carry.
    pub fn own_headers(&self) -> impl Iterator<Item = (String, String)> {
        let headers = self.settings.own_headers.iter();
        headers.map(|(name, value)| (name.to_lowercase(), value.to_string()))
    }

    /// Whether this answer to one of the gateway's own reads asks for patience.
    pub fn is_throttled(&self, status: u16, body: &Value) -> bool {
        let Some(throttled) = &self.throttled else {
            return false;
        };
        let reply = [("status", i64::from(status).into()), ("body", body.clone())];
        objects::holds(throttled, &reply.into_iter().collect()) == Ok(true)
    }
}

fn decimals(settings: &PackFile, problems: &mut Problems) -> BTreeMap<Currency, u32> {
    let mut decimals = BTreeMap::new();
    for (code, places) in &settings.decimals {
        if *places > MAX_DECIMALS {
            let problem = code.problem(format!("no currency has {places} decimals"));
            problems.add(problem.help("give the number of digits after the point, such as 2"));
        } else if let Some(currency) = problems.read(code, str::parse) {
            decimals.insert(currency, *places);
        }
    }
    decimals
}

fn check_header_names(settings: &PackFile, problems: &mut Problems) {
    let of_organisation = settings
        .organisation_key
        .iter()
        .map(|key| &key.account_header);
    let names = settings.token_header.iter().chain(&settings.account_header);
    let names = names
        .chain(&settings.errors.retry_header)
        .chain(of_organisation);
    for name in names.chain(settings.own_headers.keys()) {
        problems.keep(webhooks::header_name(name));
    }
    for value in settings.own_headers.values() {
        if http::HeaderValue::try_from(value.as_str()).is_err() {
            let problem = value.problem("a header cannot carry this text");
            problems.add(problem.help("write it on one line"));
        }
    }
}
