//! Follows each paid call until it can no longer fail, which is long after the period that is compared.

use std::{collections::BTreeMap, time::Duration};

use super::{
    ACTOR,
    comparison::{Comparison, changes_call},
};
use crate::{
    domain::{
        books::FindingKind as Kind,
        call::{Call, CallId, Notice, Settlement, State},
        redact::Redactor,
        time::Time,
    },
    gateway::{
        jobs::settlement::{
            listing,
            look_up::LookUpError,
            merchant::{Merchant, SLACK},
        },
        upstream::{OwnReadError, Party},
    },
    policy::config::Pack,
    store::{CallFilter, StoreError},
};

const PAGE: usize = 500;
/// The store finds calls by when they arrived, and a hold may have waited this long before it was paid.
const LONGEST_WAIT: Duration = Duration::from_secs(14 * 86_400);
/// How many calls one run follows, newest first, and how many of those it reads one by one.
const MAX_FOLLOWED: usize = 250_000;
const MAX_LOOK_UPS: usize = 2000;
/// After this many look-ups in a row have failed, the provider is left in peace.
const MAX_FAILED_IN_A_ROW: usize = 10;

/// A paid call that may yet fail.
struct Open {
    id: CallId,
    sent_at: Time,
    is_refund: bool,
    is_confirmed: bool,
}

impl Comparison {
    /// Follows the calls that ended before `until`: in the provider's list if it has one, and else one by one.
    pub(super) async fn follow(
        &mut self,
        merchant: &Merchant<'_>,
        pack: &Pack,
        until: Time,
    ) -> Result<(), StoreError> {
        let mut open = self
            .open_calls(merchant, Time::now() - pack.can_fail_for, until)
            .await?;
        let Some(oldest) = open.values().map(|call| call.sent_at).min() else {
            return Ok(());
        };
        if let Some(list) = &pack.refunds {
            for account in merchant.live.accounts_at(merchant.upstream) {
                // Where the list is too long, or breaks off, the calls are read one by one below.
                let refunds = listing::read(merchant.upstream, list, account, oldest - SLACK).await;
                for (id, refund) in refunds.unwrap_or_default() {
                    let first_id = refund.started_as.as_ref().unwrap_or(&id);
                    if let Some(followed) = open.remove(&id).or_else(|| open.remove(first_id))
                        && let Some(call) = merchant.store.call(followed.id).await?
                    {
                        self.note_status(merchant, &call, &refund).await?;
                    }
                }
            }
        }

        let mut rest: Vec<_> = open.into_values().filter(|call| call.is_refund).collect();
        rest.sort_by_key(|call| (call.is_confirmed, std::cmp::Reverse(call.sent_at)));
        let most = if pack.refund.is_some() {
            MAX_LOOK_UPS
        } else {
            0
        };
        self.not_followed += rest.len().saturating_sub(most);
        rest.truncate(most);
        self.look_up_each(merchant, &rest).await
    }

    /// One refund that cannot be read must not hide what the others say.
    async fn look_up_each(
        &mut self,
        merchant: &Merchant<'_>,
        calls: &[Open],
    ) -> Result<(), StoreError> {
        let mut failed_in_a_row = 0;
        for followed in calls {
            if failed_in_a_row == MAX_FAILED_IN_A_ROW {
                self.not_followed += 1;
                continue;
            }
            let Some(call) = merchant.store.call(followed.id).await? else {
                continue;
            };
            let answer = merchant.look_up(&call, Party::Backlog).await;
            failed_in_a_row = match answer {
                // A refusal may be about this refund alone, as in an account that has gone.
                Ok(_) | Err(LookUpError::Read(OwnReadError::Forbidden { .. })) => 0,
                Err(_) => failed_in_a_row + 1,
            };
            match answer {
                Ok(Some(refund)) => self.note_status(merchant, &call, &refund).await?,
                // There may be no refund until the action has been taken.
                Ok(None) if call.settlement == Some(Settlement::AwaitingAction) => {}
                Ok(None) => self.report_call(
                    Kind::NotListed,
                    &call,
                    "It succeeded here, and the provider does not know it.",
                ),
                Err(error) => {
                    let why = Redactor::basic(&merchant.live.secrets).text(&error.to_string());
                    let message = format!("Its refund cannot be read: {why}");
                    self.report_call(Kind::Unreadable, &call, &message);
                }
            }
        }
        Ok(())
    }

    /// By the provider's id: the calls that were paid between two times, and have not come back.
    async fn open_calls(
        &mut self,
        merchant: &Merchant<'_>,
        from: Time,
        until: Time,
    ) -> Result<BTreeMap<String, Open>, StoreError> {
        let mut open = BTreeMap::new();
        let mut filter = CallFilter {
            state: Some(State::Succeeded),
            since: Some(from - LONGEST_WAIT),
            until: Some(until + SLACK),
            limit: PAGE,
            ..CallFilter::default()
        };
        loop {
            let (calls, next) = merchant.store.every_call(&filter).await?;
            for call in calls.iter().filter(|call| merchant.got(call)) {
                let (Some(id), Some(ended)) = (&call.provider_id, call.ended_at) else {
                    continue;
                };
                let sent_at = call.sending.first_at.unwrap_or(ended);
                if ended < from
                    || sent_at > until
                    || matches!(call.settlement, None | Some(Settlement::Reversed))
                {
                    continue;
                }
                if open.len() >= MAX_FOLLOWED {
                    self.not_followed += 1;
                    continue;
                }
                let followed = Open {
                    id: call.id,
                    sent_at,
                    is_refund: call.inputs.action == "refund",
                    is_confirmed: call.settlement == Some(Settlement::Confirmed),
                };
                open.insert(id.clone(), followed);
            }
            filter.after = next;
            if next.is_none() {
                return Ok(open);
            }
        }
    }

    /// A failure is a finding once, since the call is not followed after it.
    async fn note_status(
        &mut self,
        merchant: &Merchant<'_>,
        call: &Call,
        refund: &Notice,
    ) -> Result<(), StoreError> {
        self.followed += 1;
        if changes_call(refund, call) {
            merchant.apply(call, refund, ACTOR).await?;
        }
        self.check_status(refund, call);
        // Where there is a list, amounts were compared while the call was new.
        if self.has_no_list && refund.amount.is_some() {
            self.check_amount(refund, call);
        }
        Ok(())
    }
}
