//! Where a call's money is counted. Every report, total and statement is a sum of the postings that this file makes.

mod days;
mod finding;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

pub use days::{Date, Days, slot_of};
pub use finding::{Acknowledgement, Finding, FindingKind, StoredFinding};

use super::{
    call::{Call, CallEvent, Settlement, State},
    money::{Amount, Money},
    time::Time,
    wire::quote,
};

/// Joins the rules or the people that stand behind one call.
pub const AND: &str = " + ";

/// One of the sums that a report has. The names are on disk.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    /// The next two together.
    Paid,
    PaidAutomatically,
    PaidAfterReview,
    Reversed,
    Unknown,
    /// Refunds that `reconcile` found at the provider, and that no call made.
    Outside,
    /// Paid calls whose payment was disputed afterwards. They are under `paid` too.
    Disputed,
    /// The provider has accepted it, and waits for someone to act.
    NotYetPaid,
    Waiting,
    Rejected,
    Denied,
    Expired,
    Cancelled,
    Failed,
    /// Writes that succeeded, and have no amount.
    Done,
}

impl Figure {
    pub const ALL: [Self; 15] = [
        Self::Paid,
        Self::PaidAutomatically,
        Self::PaidAfterReview,
        Self::Reversed,
        Self::Unknown,
        Self::Outside,
        Self::Disputed,
        Self::NotYetPaid,
        Self::Waiting,
        Self::Rejected,
        Self::Denied,
        Self::Expired,
        Self::Cancelled,
        Self::Failed,
        Self::Done,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Paid => "paid",
            Self::PaidAutomatically => "paid_automatically",
            Self::PaidAfterReview => "paid_after_review",
            Self::Reversed => "reversed",
            Self::Unknown => "unknown",
            Self::Outside => "outside",
            Self::Disputed => "disputed",
            Self::NotYetPaid => "not_yet_paid",
            Self::Waiting => "waiting",
            Self::Rejected => "rejected",
            Self::Denied => "denied",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Failed => "failed",
            Self::Done => "done",
        }
    }

    /// As a heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::Paid => "Paid",
            Self::PaidAutomatically => "Paid automatically",
            Self::PaidAfterReview => "Paid after review",
            Self::Reversed => "Reversed",
            Self::Unknown => "Outcome unknown",
            Self::Outside => "Paid outside the gateway",
            Self::Disputed => "Paid, then disputed",
            Self::NotYetPaid => "Not yet paid",
            Self::Waiting => "Waiting",
            Self::Rejected => "Rejected",
            Self::Denied => "Denied",
            Self::Expired => "Expired",
            Self::Cancelled => "Cancelled",
            Self::Failed => "Failed",
            Self::Done => "Done, with no amount",
        }
    }

    /// The figures that postings have, and that this one adds up.
    pub fn parts(self) -> Vec<Self> {
        match self {
            Self::Paid => vec![Self::PaidAutomatically, Self::PaidAfterReview],
            other => vec![other],
        }
    }

    pub fn is_paid(self) -> bool {
        matches!(self, Self::PaidAutomatically | Self::PaidAfterReview)
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is not a figure; use one of {names}", names = Figure::ALL.map(Figure::name).join(", "))]
pub struct ParseFigureError(String);

impl FromStr for Figure {
    type Err = ParseFigureError;
    fn from_str(text: &str) -> Result<Self, ParseFigureError> {
        let mut all = Self::ALL.into_iter();
        all.find(|figure| figure.name() == text)
            .ok_or_else(|| ParseFigureError(quote(text)))
    }
}

/// A sum of money under one figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Posting {
    pub figure: Figure,
    pub amount: Option<Amount>,
}

/// All that the books have of one call. Nothing in it is about the customer, so it outlasts an erasure.
#[derive(Clone, Debug, PartialEq)]
pub struct Booking {
    pub time: Time,
    /// The first says what became of the call. A part that came back, or a dispute, follows it.
    pub postings: Vec<Posting>,
    pub state: State,
    pub tool: String,
    pub action_id: String,
    pub agent_id: String,
    pub rules: String,
    pub deciders: String,
    /// The roles that have a say in it.
    pub roles: Option<String>,
}

impl Call {
    /// `None` for a read, and for the moment in which an allowed call is being sent.
    ///
    /// The store's totals hold what this gave when each call last changed. To change it, add a migration that fills them again.
    pub fn booking(&self) -> Option<Booking> {
        if self.inputs.read || (self.state() == State::Executing && self.hold.is_none()) {
            return None;
        }
        let mut rules = self.rules();
        rules.sort();
        rules.dedup();
        Some(Booking {
            time: self.booked_at(),
            postings: self.postings(),
            state: self.state(),
            tool: self.inputs.tool.clone(),
            action_id: self.inputs.action_id().into(),
            agent_id: self.inputs.agent_id().into(),
            rules: rules.join(AND),
            deciders: self.deciders().join(AND),
            roles: self.deciding_roles(),
        })
    }

    /// When it was sent, which is the date that the provider has too. One that was not counts when it ended.
    pub fn booked_at(&self) -> Time {
        let time = match self.state() {
            State::Succeeded | State::Failed | State::OutcomeUnknown | State::Executing => {
                self.sending.first_at
            }
            _ => self.ended_at,
        };
        time.unwrap_or(self.inputs.created_at)
    }

    pub fn postings(&self) -> Vec<Posting> {
        // What was judged is then only the most that it can be.
        let amount = if self.awaits_paid {
            Some(Amount::Unknown)
        } else {
            self.amount()
        };
        let whole = |figure| vec![Posting { figure, amount }];
        match self.state() {
            State::PendingApproval | State::Approved | State::Executing => whole(Figure::Waiting),
            State::OutcomeUnknown => whole(Figure::Unknown),
            State::Rejected => whole(Figure::Rejected),
            State::Denied => whole(Figure::Denied),
            State::Expired => whole(Figure::Expired),
            State::Cancelled => whole(Figure::Cancelled),
            State::Failed => whole(Figure::Failed),
            State::Succeeded => match (amount, self.settlement, self.reversed_part) {
                (None, ..) => whole(Figure::Done),
                (_, Some(Settlement::AwaitingAction), _) => whole(Figure::NotYetPaid),
                (_, Some(Settlement::Reversed), None) => whole(Figure::Reversed),
                (Some(amount), ..) => self.postings_of_payment(amount),
            },
        }
    }

    fn postings_of_payment(&self, mut paid: Amount) -> Vec<Posting> {
        if let (Amount::Exact(whole), Some(part)) = (paid, self.reversed_part) {
            paid = Amount::Exact(Money {
                minor: whole.minor.saturating_sub(part.minor),
                ..whole
            });
        }
        let figure = match self.hold {
            Some(_) => Figure::PaidAfterReview,
            None => Figure::PaidAutomatically,
        };
        let mut postings = vec![Posting {
            figure,
            amount: Some(paid),
        }];
        if let Some(part) = self.reversed_part {
            postings.push(Posting {
                figure: Figure::Reversed,
                amount: Some(Amount::Exact(part)),
            });
        }
        if self.disputed {
            postings.push(Posting {
                figure: Figure::Disputed,
                amount: Some(paid),
            });
        }
        postings
    }

    /// Those whose signatures counted when it was sent, in the order of signing. Empty if it never was.
    pub fn signers_at_sending(&self) -> Vec<&str> {
        let (Some(hold), Some(_)) = (&self.hold, self.sending.first_at) else {
            return Vec::new();
        };
        let mut people = Vec::new();
        for signature in &hold.signatures {
            let person = &signature.person;
            // Format 1 did not keep which ones counted.
            let has_counted =
                hold.counted.is_empty() || hold.counted.iter().any(|own| own.contains(person));
            if has_counted && !people.contains(&person.as_str()) {
                people.push(person.as_str());
            }
        }
        people
    }

    /// Whoever rejected it, or else its signers in order of name.
    fn deciders(&self) -> Vec<&str> {
        let rejected = CallEvent::Became(State::Rejected);
        if let Some(event) = self.history.iter().find(|event| event.event == rejected) {
            return vec![&event.actor];
        }
        let mut signers = self.signers_at_sending();
        signers.sort_unstable();
        signers
    }

    /// The roles that may decide it, as `,a,b,`.
    pub fn deciding_roles(&self) -> Option<String> {
        let hold = self.hold.as_ref()?;
        let asked = hold
            .requirements
            .iter()
            .flat_map(|requirement| &requirement.roles);
        let mut roles = ",".to_owned();
        for role in asked.chain(&hold.escalated_to) {
            roles.push_str(role);
            roles.push(',');
        }
        Some(roles)
    }
}
