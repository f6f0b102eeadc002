//! What the files define once, for every tool: `vars`, `lists`, `rates` and the `calendar`.

mod calendar;
mod list;
mod rates;
pub(super) mod vars;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use list::IdList;

use super::{
    config::{Config, join},
    file::{ListFile, PolicyFile},
    yaml::{At, Problem, Problems, Source},
};
use crate::domain::{
    calendar::Calendar,
    money::{Money, Rates},
    time::Time,
    wire::{Map, Value},
};

/// The fields of `calendar` that an expression can read.
pub(super) const CALENDAR_FIELDS: [&str; 2] = ["open", "today"];

const MAX_LISTS: usize = 64;
/// For all the lists together.
const MAX_LIST_BYTES: u64 = 32 << 20;

#[derive(Default)]
pub struct Globals {
    /// After the configuration's overrides.
    pub vars: Map,
    pub lists: BTreeMap<String, Arc<IdList>>,
    pub rates: Option<Arc<Rates>>,
    pub calendar: Option<Arc<Calendar>>,
}

/// Where the lists of a policy come from.
#[derive(Clone)]
pub enum ListSource {
    /// The text of each file that the policy names, or why it could not be read.
    Files(BTreeMap<PathBuf, Result<Arc<Source>, Problem>>),
    /// By name, for a policy that was in force once. One that is missing is taken to be empty.
    Stored(BTreeMap<String, Arc<IdList>>),
}

impl Default for ListSource {
    fn default() -> Self {
        Self::Files(BTreeMap::new())
    }
}

impl ListSource {
    /// The files that these policy files name as lists. A policy file that cannot be parsed names none.
    pub fn paths(config: &Config, own: &[Arc<Source>]) -> Vec<PathBuf> {
        let Ok(filled) = vars::fill(config, own) else {
            return Vec::new();
        };
        let mut paths = Vec::new();
        for source in filled.sources {
            if source.text.contains("lists")
                && let Ok(file) = source.parse::<PolicyFile>()
            {
                paths.extend(file.lists.values().map(path_of));
            }
        }
        paths.sort();
        paths.dedup();
        paths.truncate(MAX_LISTS);
        paths
    }

    pub fn read(paths: &[PathBuf]) -> Self {
        let mut files = BTreeMap::new();
        let mut bytes = 0;
        for path in paths {
            // Opening a pipe would wait for ever.
            let text = match path.metadata() {
                Ok(about) if !about.is_file() => {
                    Err(Problem::new(format!("{} is not a file", path.display())))
                }
                Ok(about) if bytes + about.len() > MAX_LIST_BYTES => {
                    let message = format!("with {}, the lists exceed 32 MiB", path.display());
                    Err(Problem::new(message).help("save only the column that policy reads"))
                }
                _ => Source::read_up_to(path, MAX_LIST_BYTES),
            };
            bytes += text.as_ref().map_or(0, |source| source.text.len() as u64);
            files.insert(path.clone(), text);
        }
        Self::Files(files)
    }

    /// Whether both have the same content, or failed in the same words.
    pub fn is_same(&self, other: &Self) -> bool {
        let (Self::Files(ours), Self::Files(theirs)) = (self, other) else {
            return false;
        };
        let mut pairs = ours.values().zip(theirs.values());
        ours.keys().eq(theirs.keys())
            && pairs.all(|pair| match pair {
                (Ok(one), Ok(other)) => one == other,
                (Err(one), Err(other)) => one.to_string() == other.to_string(),
                _ => false,
            })
    }

    fn list(&self, name: &str, file: &ListFile) -> Result<Arc<IdList>, Problem> {
        let files = match self {
            Self::Stored(lists) => return Ok(lists.get(name).cloned().unwrap_or_default()),
            Self::Files(files) => files,
        };
        match files.get(&path_of(file)) {
            Some(Ok(source)) => match IdList::from_csv(&source.text, &file.column) {
                Ok(list) => Ok(Arc::new(list)),
                Err(error) => {
                    let problem = file.file.problem(format!("{}: {error}", source.name));
                    Err(problem.help(error.help()))
                }
            },
            Some(Err(problem)) => Err(problem
                .clone()
                .at(&file.file.place)
                .or_help("the path starts at this policy file's folder")),
            None => Err(file
                .file
                .problem(format!("a policy can have at most {MAX_LISTS} lists"))
                .help("join some of them")),
        }
    }
}

fn path_of(list: &ListFile) -> PathBuf {
    let policy_file = Path::new(&list.file.place.source.name);
    join(policy_file.parent().unwrap_or(Path::new("")), &list.file)
}

/// Checks that an expression could name a variable, a list or a fact.
pub(super) fn check_identifier(name: &At<String>, kind: &str, problems: &mut Problems) {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if !name.bytes().all(is_plain) {
        let problem = name.problem(format!("an expression could not name this {kind}"));
        problems.add(problem.help("use letters, digits and `_`"));
    }
}

/// The one value that the files give for a section that cannot be merged.
fn only<'f, T>(
    key: &str,
    mut given: impl Iterator<Item = &'f At<T>>,
    problems: &mut Problems,
) -> Option<&'f At<T>> {
    let first = given.next()?;
    for other in given {
        let problem = other.problem(format!("{} has `{key}` too", first.place));
        problems.add(problem.help("keep it in one file"));
    }
    Some(first)
}

impl Globals {
    pub(super) fn new(
        vars: Map,
        files: &[PolicyFile],
        source: &ListSource,
    ) -> Result<Self, Problems> {
        let mut problems = Problems::default();
        let mut lists = BTreeMap::new();
        let mut places = BTreeMap::new();
        for (name, file) in files.iter().flat_map(|file| &file.lists) {
            check_identifier(name, "list", &mut problems);
            if let Some(first) = places.insert(name, &name.place) {
                let problem = name.problem(format!("the list `{name}` is also defined at {first}"));
                problems.add(problem.help("rename one"));
            }
            if let Some(list) = problems.keep(source.list(name, file)) {
                lists.insert(name.to_string(), list);
            }
        }
        let all_rates = files.iter().flat_map(|file| &file.rates);
        let rates = only("rates", all_rates, &mut problems)
            .and_then(|file| rates::compile(file, &mut problems));
        let calendars = files.iter().flat_map(|file| &file.calendar);
        let calendar = only("calendar", calendars, &mut problems)
            .and_then(|file| calendar::compile(file, &mut problems));
        problems.finish(Self {
            vars,
            lists,
            rates: rates.map(Arc::new),
            calendar: calendar.map(Arc::new),
        })
    }

    /// The value at a dotted path below `vars`. A sum of money has `minor` and `currency`, as `amount` has.
    pub(super) fn var(&self, path: &str) -> Option<Value> {
        let mut steps = path.split('.');
        let mut value = self.vars.get(steps.next()?)?.clone();
        for step in steps {
            let money = value.as_text().and_then(|text| text.parse::<Money>().ok());
            value = match (money, step) {
                (Some(money), "minor") => money.minor.into(),
                (Some(money), "currency") => money.currency.code().into(),
                _ => value.get(step)?.clone(),
            };
        }
        Some(value)
    }

    pub(super) fn calendar_field(&self, field: &str, now: Time) -> Option<Value> {
        let calendar = self.calendar.as_ref()?;
        match field {
            "open" => Some(Value::Bool(calendar.is_open(now))),
            "today" => Some(Value::Text(calendar.zone.date_at(now).to_string())),
            _ => None,
        }
    }

    /// What a name stands for, if the files define that. An expression that reads it means something else once it changes.
    pub(super) fn definition_of(&self, path: &str) -> Option<String> {
        match path.split_once('.')? {
            ("vars", rest) => self.var(rest).map(|value| value.to_string()),
            ("lists", name) => self.lists.get(name).map(|list| list.hash.clone()),
            ("calendar", _) => self.calendar.as_ref().map(ToString::to_string),
            _ => None,
        }
    }
}
