//! Who is told of what.

use lettre::message::Mailbox;

use super::{Directory, Target, file::NotifyFile, upstream::web_url};
use crate::{
    domain::call::{CallEvent, Settlement, State, Tag},
    policy::yaml::{At, List, Problems, is_name, suggest},
};

/// Beside the states, what a channel can ask to be told of.
const OTHER_EVENTS: [CallEvent; 5] = [
    CallEvent::Expiring,
    CallEvent::Settled(Settlement::Confirmed),
    CallEvent::Settled(Settlement::Reversed),
    CallEvent::Disputed,
    CallEvent::Alarm,
];

/// One entry of `notify`: where notifications go, and which.
pub struct Channel {
    /// Stays the same across reloads, so that queued notifications find it.
    pub id: i64,
    pub on: Vec<CallEvent>,
    pub targets: Vec<Target>,
    pub destination: Destination,
    pub secret: Option<String>,
}

pub enum Destination {
    Webhook(String),
    /// With no URL here, the secret holds it.
    Slack(Option<String>),
    Email {
        to: Vec<String>,
        from: Mailbox,
    },
}

impl Channel {
    pub(super) fn new(
        file: &At<NotifyFile>,
        directory: &Directory,
        problems: &mut Problems,
    ) -> Option<Self> {
        let url = |text: &str| web_url(text, false).map(String::from);
        let (destination, secret) = match (&file.webhook, &file.slack, &file.email, &file.secret) {
            (Some(webhook), None, None, Some(secret)) => (
                Destination::Webhook(problems.read(webhook, url)?),
                Some(secret.clone()),
            ),
            (None, Some(slack), None, None) if is_name(slack) => {
                (Destination::Slack(None), Some(slack.to_string()))
            }
            (None, Some(slack), None, None) => {
                (Destination::Slack(Some(problems.read(slack, url)?)), None)
            }
            (None, None, Some(to), Some(secret)) if file.from.is_some() => {
                to.items.iter().for_each(|name| {
                    _ = problems.read(name, |name| check_recipient(name, directory))
                });
                let from = problems.read(file.from.as_ref()?, |text| {
                    text.parse()
                        .map_err(|_| "this is not an email address".into())
                })?;
                (
                    Destination::Email {
                        to: to.texts(),
                        from,
                    },
                    Some(secret.clone()),
                )
            }
            _ => {
                let help =
                    "give `webhook` and `secret`; or `slack`; or `email`, `from` and `secret`";
                return problems.keep(Err(file
                    .problem("a notification has one destination")
                    .help(help)));
            }
        };
        let on = events(file, problems);
        let address = match &destination {
            Destination::Webhook(url) => url.clone(),
            Destination::Slack(url) => url.clone().unwrap_or_default(),
            Destination::Email { to, from } => format!("{from} {}", to.join(" ")),
        };
        let id = Tag::of(
            &file
                .name
                .as_ref()
                .map_or(vec![address, secret.clone().unwrap_or_default()], |name| {
                    vec![name.to_string()]
                }),
        )
        .index();
        Some(Self {
            id,
            on,
            targets: List::items(&file.targets).iter().map(Target::new).collect(),
            destination,
            secret,
        })
    }

    pub fn wants(&self, event: CallEvent, tool: &str, action: &str) -> bool {
        let covers = |target: &Target| target.closeness(tool, action).is_some();
        self.on.contains(&event) && (self.targets.is_empty() || self.targets.iter().any(covers))
    }

    /// Without a URL's path, which may be a secret.
    pub fn name(&self) -> String {
        match &self.destination {
            Destination::Webhook(url) => {
                format!("webhook to {}", url.split('/').nth(2).unwrap_or_default())
            }
            Destination::Slack(_) => {
                format!("slack {}", self.secret.as_deref().unwrap_or_default())
                    .trim()
                    .into()
            }
            Destination::Email { to, .. } => format!("email to {}", to.join(", ")),
        }
    }
}

fn events(file: &NotifyFile, problems: &mut Problems) -> Vec<CallEvent> {
    const HELD: CallEvent = CallEvent::Became(State::PendingApproval);
    let known = || {
        State::ALL
            .map(CallEvent::Became)
            .into_iter()
            .chain(OTHER_EVENTS)
    };
    let mut events = if file.on.is_none() {
        vec![HELD]
    } else {
        Vec::new()
    };
    for name in List::items(&file.on) {
        match known().find(|event| event.name() == name.value) {
            Some(event) => events.push(event),
            None => {
                let problem = name.problem(format!("`{name}` is not a state or an event"));
                problems.add(problem.help(suggest(name, known().map(CallEvent::name))));
            }
        }
    }
    // People who are told of a hold are reminded of it.
    if events.contains(&HELD) && file.webhook.is_none() {
        events.push(CallEvent::Expiring);
    }
    events
}

fn check_recipient(name: &str, directory: &Directory) -> Result<(), String> {
    let reachable = || {
        directory
            .people
            .values()
            .filter(|person| person.email.is_some())
            .flat_map(|person| &person.roles)
    };
    match name {
        _ if name.contains('@') => name
            .parse::<Mailbox>()
            .map(drop)
            .map_err(|_| "this is not an email address".into()),
        _ if reachable().any(|role| role == name || name == "approvers") => Ok(()),
        _ => Err(format!(
            "nobody with an `email` under `people` is among `{name}`; give them one, or write an address"
        )),
    }
}
