//! Delivers the outbox to a Slack app. A call has one message in a channel, which is always drawn from the call as it
//! is now. One replica at a time writes to a channel, so an old drawing never replaces a newer one.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use super::{DeliveryError, call_of, is_needless, record, render::headline};
use crate::{
    domain::{
        call::{Call, CallEvent, CallId},
        time::Time,
    },
    gateway::{
        Gateway,
        live_config::LiveConfig,
        slack::{Api, Board, Posted, SlackError, message},
    },
    policy::{
        admit::Notification,
        config::{Channel, SlackApp},
    },
    store::{Claimed, ItemKind, StoreError},
};

/// A button stays stale until its update is delivered, so retries stay close together.
const LONGEST_DELAY: Duration = Duration::from_secs(60);
/// A turn takes no further call after `TURN`. The lease leaves time for the two requests of its last one.
const TURN: Duration = Duration::from_secs(10);
const LEASE: Duration = Duration::from_secs(45);
const IN_A_TURN: i64 = 200;
/// Slack takes about one new message a second in a channel.
const BETWEEN_POSTS: Duration = Duration::from_secs(1);
/// More new calls than this at once get one message between them.
const BURST: usize = 10;

/// All that is due about one call.
struct Due {
    call: Arc<Call>,
    posted: Option<Posted>,
    /// The latest notification that people must notice. Slack tells nobody of a message that is only updated.
    news: Option<Notification>,
    claimed: Vec<Claimed>,
}

struct Courier<'a> {
    gateway: &'a Gateway,
    live: &'a LiveConfig,
    channel: &'a Channel,
    app: &'a SlackApp,
}

/// Takes one turn at the channel, if anything is due and no other replica has it.
pub(super) async fn deliver_due(
    gateway: &Gateway,
    live: &LiveConfig,
    channel: &Channel,
    app: &SlackApp,
) -> Result<(), StoreError> {
    let store = &gateway.store;
    let now = store.now();
    let turn = channel.id.to_string();
    if !store.has_due_notifications(channel.id, now).await?
        || store
            .item::<()>(ItemKind::SlackTurn, &turn)
            .await?
            .is_some()
        || !store
            .add_item(ItemKind::SlackTurn, &turn, &(), now + LEASE)
            .await?
    {
        return Ok(());
    }
    let courier = Courier {
        gateway,
        live,
        channel,
        app,
    };
    match courier.take_turn(now).await {
        // Slack asked for a pause, which every replica must keep.
        Ok(Some(until)) => {
            store
                .put_item(ItemKind::SlackTurn, &turn, &(), until, None)
                .await
        }
        result => {
            store.take_item::<()>(ItemKind::SlackTurn, &turn).await?;
            result.map(drop)
        }
    }
}

impl Courier<'_> {
    /// Returns the end of the pause that Slack asked for, if it did.
    async fn take_turn(&self, now: Time) -> Result<Option<Time>, StoreError> {
        let store = &self.gateway.store;
        let began = Instant::now();
        let claimed = store
            .claim_notifications(self.channel.id, now, now + LEASE, IN_A_TURN)
            .await?;
        let mut groups = in_groups(self.gather(claimed).await?).into_iter();
        let mut pause_ends = None;
        let mut untried = Vec::new();
        while began.elapsed() < TURN
            && let Some(group) = groups.next()
        {
            let result = self.send(&group).await;
            let claimed = group.into_iter().flat_map(|due| due.claimed);
            if let Err(DeliveryError::Slack(SlackError::AskedToWait(wait))) = result {
                pause_ends = Some(store.now() + wait);
                untried.extend(claimed);
                break;
            }
            for one in claimed {
                self.record(one, result.as_ref().err()).await?;
            }
        }
        untried.extend(groups.flatten().flat_map(|due| due.claimed));
        if !untried.is_empty() {
            store
                .release_notifications(untried.into_iter().map(|one| one.id).collect(), now)
                .await?;
        }
        Ok(pause_ends)
    }

    async fn record(
        &self,
        claimed: Claimed,
        error: Option<&DeliveryError>,
    ) -> Result<(), StoreError> {
        let name = self.channel.name();
        record(
            self.gateway,
            self.live,
            &name,
            LONGEST_DELAY,
            claimed,
            error,
        )
        .await
    }

    /// Joins the notifications of each call.
    async fn gather(&self, claimed: Vec<Claimed>) -> Result<Vec<Due>, StoreError> {
        let mut by_call = BTreeMap::<CallId, Due>::new();
        for one in claimed {
            match self.add(&mut by_call, &one).await {
                Ok(due) => due.claimed.push(one),
                Err(error) => self.record(one, Some(&error)).await?,
            }
        }
        let mut all: Vec<_> = by_call.into_values().collect();
        all.sort_by_key(|due| due.call.number);
        Ok(all)
    }

    async fn add<'m>(
        &self,
        by_call: &'m mut BTreeMap<CallId, Due>,
        claimed: &Claimed,
    ) -> Result<&'m mut Due, DeliveryError> {
        let notification = claimed.readable()?;
        let due = match by_call.entry(notification.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Due {
                call: without_bulk(call_of(self.gateway, notification.id).await?),
                posted: Posted::read(self.gateway, self.channel, notification.id).await?,
                news: None,
                claimed: Vec::new(),
            }),
        };
        // A reminder has the step of its hold's start, so it is never known by that.
        let was_told = notification.event != CallEvent::Expiring
            && due
                .posted
                .as_ref()
                .is_some_and(|posted| posted.told_step >= notification.step);
        let is_news = !notification.is_update
            && !was_told
            && !is_needless(notification, &due.call, self.channel, self.live);
        if is_news
            && due
                .news
                .as_ref()
                .is_none_or(|known| known.time <= notification.time)
        {
            due.news = Some(notification.clone());
        }
        Ok(due)
    }

    async fn send(&self, group: &[Due]) -> Result<(), DeliveryError> {
        let [due] = group else {
            let calls: Vec<_> = group.iter().map(|due| &*due.call).collect();
            let summary = message::summary(&calls, &self.gateway.public_url());
            self.api()?.post(&self.app.channel, summary).await?;
            sleep(BETWEEN_POSTS).await;
            return Ok(());
        };
        if due.posted.is_none() && due.news.is_none() {
            return Ok(());
        }
        self.show(due).await
    }

    fn api(&self) -> Result<Api, SlackError> {
        Api::new(self.live, self.app)
    }

    /// Brings the call's message up to date or posts it, and makes any news noticed.
    async fn show(&self, due: &Due) -> Result<(), DeliveryError> {
        let api = self.api()?;
        let board = Board {
            gateway: self.gateway,
            live: self.live,
            channel: self.channel,
        };
        // It may have moved on while earlier calls were sent.
        let call = call_of(self.gateway, due.call.id).await?;
        let drawing = board.draw(&call).await?;

        if due.news.is_none() && due.posted.as_ref().is_some_and(|old| old.shows(&drawing)) {
            return Ok(());
        }
        let mut posted = due.posted.clone();
        if let Some(old) = &posted
            && !old.shows(&drawing)
            && !api.update(&old.place, drawing.clone()).await?
        {
            posted = None;
        }
        let (place, told_step) = match (posted, &due.news) {
            (None, None) => return Ok(()),
            (None, Some(_)) => (
                api.post(&self.app.channel, drawing.clone()).await?,
                call.steps,
            ),
            (Some(old), None) => (old.place, old.told_step),
            (Some(old), Some(news)) => {
                if news.state == call.state() {
                    let notice = message::notice(
                        &headline(news),
                        &news.renewed(&call).waits_for,
                        &old.place,
                    );
                    api.post(&old.place.channel, notice).await?;
                }
                (old.place, old.told_step.max(news.step))
            }
        };
        Posted::new(place, &drawing, told_step)
            .write(self.gateway, self.channel, &call)
            .await?;
        if due.news.is_some() {
            sleep(BETWEEN_POSTS).await;
        }
        Ok(())
    }
}

/// Each group is sent as one. Updates go first, since they take stale buttons away.
fn in_groups(all: Vec<Due>) -> Vec<Vec<Due>> {
    let (new, known): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|due| due.posted.is_none() && due.news.is_some());
    let mut groups: Vec<_> = known.into_iter().map(|due| vec![due]).collect();
    if new.len() > BURST {
        groups.push(new);
    } else {
        groups.extend(new.into_iter().map(|due| vec![due]));
    }
    groups
}

/// A turn keeps many calls in memory, and needs only their states and amounts.
fn without_bulk(mut call: Arc<Call>) -> Arc<Call> {
    let inputs = Arc::new(call.inputs.without_details());
    Arc::make_mut(&mut call).inputs = inputs;
    call
}
