//! What surrounds every page of someone who is signed in: the menu, their name, and the banners.

use super::session::SignedIn;
use crate::{
    domain::{call::Refusal, time::Time},
    policy::admit::Freeze,
};

/// A channel gets a banner once one of its notifications has failed this often.
const TRIES_BEFORE_WARNING: i64 = 3;

/// The values that `frame.html` shows around a page.
pub(super) struct Frame {
    /// The menu's entry that the page belongs to.
    pub section: &'static str,
    pub person: String,
    pub roles: String,
    pub csrf: String,
    pub is_admin: bool,
    pub reads_everything: bool,
    pub sees_findings: bool,
    pub freezes: Vec<Freeze>,
    pub warnings: Vec<Warning>,
}

/// A banner about something that needs an operator, with a link to where they can look.
pub(super) struct Warning {
    pub text: String,
    pub link: &'static str,
}

impl SignedIn {
    pub(super) async fn frame(&self, section: &'static str) -> Result<Frame, Refusal> {
        let person = &self.person;
        let mut warnings = if person.reads_everything() {
            self.warnings().await?
        } else {
            Vec::new()
        };
        let open = self.open_findings().await?;
        if open > 0 && section != "Findings" {
            let findings_wait = if open == 1 {
                "finding waits"
            } else {
                "findings wait"
            };
            warnings.push(Warning {
                text: format!("A provider's books differ from the gateway's: {open} {findings_wait} for an explanation."),
                link: "/findings?only=open",
            });
        }
        // Approvers must know why nothing comes to them.
        for observation in self.live.config.observations(Time::now()) {
            warnings.push(Warning {
                text: format!("The agent {observation}."),
                link: "/policy#exposure",
            });
        }
        Ok(Frame {
            section,
            person: person.name.clone(),
            roles: person.roles.join(", "),
            csrf: self.csrf.clone(),
            is_admin: person.is_admin(),
            reads_everything: person.reads_everything(),
            sees_findings: self.sees_findings(),
            freezes: self.freezes().await?,
            warnings,
        })
    }

    async fn warnings(&self) -> Result<Vec<Warning>, Refusal> {
        let mut warnings = Vec::new();
        let unknown = self.unknown_outcomes().await?;
        if unknown > 0 {
            let calls_have = if unknown == 1 {
                "call has"
            } else {
                "calls have"
            };
            warnings.push(Warning {
                text: format!("{unknown} {calls_have} an unknown outcome."),
                link: "/calls?state=outcome_unknown",
            });
        }
        if self.live.error.is_some() {
            warnings.push(Warning {
                text: "The changed policy files were refused.".into(),
                link: "/policy",
            });
        }
        for (channel, backlog) in self.notifications().await? {
            if backlog.most_tries >= TRIES_BEFORE_WARNING {
                warnings.push(Warning {
                    text: format!("The {channel} keeps failing."),
                    link: "/policy#notifications",
                });
            }
        }
        Ok(warnings)
    }
}
