//! A call summed up in one row, for the person who is signed in.

use super::{
    format::{grouped, span, words},
    session::SignedIn,
};
use crate::domain::{
    call::{Call, CallId, CannotSign, Hold, Progress, State, waits_for},
    money::Amount,
    redact::{Redactor, Rules},
    time::Time,
    wire::text::one_line,
};

/// Less time than this left is shown as urgent.
const URGENT_MS: i64 = 15 * 60_000;

/// A call as a list shows it. Text that the call does not have is empty.
pub(super) struct Row {
    pub id: CallId,
    pub state: State,
    /// The settlement where there is one, since "succeeded" alone would claim too much. It chooses the colour.
    pub status: &'static str,
    pub status_words: &'static str,
    pub amount: String,
    pub has_exact_amount: bool,
    pub action: String,
    pub agent: String,
    pub customer: String,
    pub subject: String,
    pub reference: String,
    pub rules: String,
    pub created_at: Time,
    /// The time by which the books have it.
    pub booked_at: Time,
    pub age: String,
    pub approval: Approval,
}

/// What a call that waits for approval asks of this person. It is blank for any other call.
#[derive(Default)]
pub(super) struct Approval {
    pub time_left: String,
    pub is_urgent: bool,
    pub digest: String,
    pub may_reject: bool,
    pub may_sign: bool,
    pub needs_passkey: bool,
    /// The person whose role their signature would use.
    pub signs_for: Option<String>,
    pub has_signed: bool,
    pub is_escalated: bool,
    /// Why they cannot sign, as a sentence.
    pub obstacle: String,
}

impl Row {
    pub fn new(call: &Call, session: &SignedIn) -> Self {
        let inputs = &call.inputs;
        let now = Time::now();
        let redactor = Redactor {
            rules: &Rules::showing(&inputs.not_cards),
            secrets: &session.live.secrets,
        };
        let redacted = |text: &Option<String>| match text {
            Some(text) => one_line(&redactor.text(text)),
            None => String::new(),
        };
        let status = match call.settlement {
            Some(settlement) => settlement.name(),
            None => call.state().name(),
        };
        let amount = match call.amount() {
            Some(Amount::Exact(money)) => grouped(money),
            Some(Amount::Unknown) => "Unknown amount".into(),
            None => "No amount".into(),
        };
        let approval = match &call.hold {
            Some(hold) if call.state() == State::PendingApproval => {
                Approval::new(call, hold, session, now)
            }
            _ => Approval::default(),
        };
        Self {
            id: call.id,
            state: call.state(),
            status,
            status_words: call.status_words(),
            amount,
            has_exact_amount: matches!(call.amount(), Some(Amount::Exact(_))),
            action: words(&inputs.action),
            agent: inputs.agent.clone(),
            customer: redacted(&inputs.customer),
            subject: redacted(&inputs.subject),
            reference: redacted(&inputs.reference),
            rules: call.rules().join(", "),
            created_at: inputs.created_at,
            booked_at: call.booked_at(),
            age: span((now.0 - inputs.created_at.0).max(1000)),
            approval,
        }
    }
}

impl Approval {
    fn new(call: &Call, hold: &Hold, session: &SignedIn, now: Time) -> Self {
        let left_ms = hold.expires_at.0 - now.0;
        let mut approval = Self {
            time_left: span(left_ms),
            is_urgent: left_ms < URGENT_MS,
            digest: hold.digest.clone(),
            may_reject: session.may_decide(call),
            ..Self::default()
        };
        let progress = call.progress(session.approvers());
        approval.is_escalated = progress
            .iter()
            .any(|one| one.is_open() && one.has_escalated_by(now));
        // A change of roles can meet a hold. It is approved only when someone then says so.
        let is_met = progress.iter().all(Progress::is_met);
        match session.offer(call, true) {
            Ok(offer) if offer.helps > 0 || is_met => {
                let by_token = session.offer(call, false);
                approval.may_sign = true;
                approval.needs_passkey = !by_token.is_ok_and(|weaker| weaker.helps >= offer.helps);
                approval.signs_for = offer.signature.on_behalf_of;
            }
            Ok(_) => approval.obstacle = CannotSign::NotTheirTurn(waits_for(&progress)).to_string(),
            Err(CannotSign::HasSigned(_)) if is_met => approval.may_sign = true,
            Err(why) => {
                approval.has_signed = matches!(why, CannotSign::HasSigned(_));
                approval.obstacle = why.to_string();
            }
        }
        approval
    }
}
