//! The promises, judged from outside: from what agents and approvers were told, and what the shops received.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::support::*;

const HELD_OVER: i64 = 100;
const CUSTOMER_LIMIT: i64 = 900;

#[derive(Default)]
pub struct Seen {
    /// By order. Each order is meant to be refunded once.
    pub intents: HashMap<String, Intent>,
    /// An approval was sent, and was not refused.
    pub maybe_approved: HashSet<String>,
    pub rejected: HashSet<String>,
}

#[derive(Debug)]
pub struct Intent {
    pub dollars: i64,
    pub customer: String,
    pub keyed: bool,
    pub told: Vec<Told>,
}

#[derive(Debug)]
pub struct Told {
    pub status: u16,
    call: Option<String>,
    state: Option<String>,
}

impl Told {
    pub fn new(reply: &Message) -> Self {
        let [call, state] = ["tillkeeper-call", "tillkeeper-state"]
            .map(|name| reply.header(name).map(String::from));
        Self {
            status: reply.status,
            call,
            state,
        }
    }
}

#[derive(Debug)]
pub struct Stored {
    id: String,
    order: String,
    state: String,
    sent: Option<bool>,
}

impl Stored {
    pub fn new(call: &Json) -> Self {
        let [id, order, state] = [&call["id"], &call["args"]["order_id"], &call["state"]]
            .map(|text| text.as_str().unwrap().into());
        Self {
            id,
            order,
            state,
            sent: call["sent"].as_bool(),
        }
    }
}

fn by_order<'m>(messages: impl Iterator<Item = &'m Message>) -> HashMap<&'m str, Vec<&'m Message>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    for (order, message) in
        messages.filter_map(|message| Some((message.json["order_id"].as_str()?, message)))
    {
        all.entry(order).or_default().push(message);
    }
    all
}

/// Returns how many calls ended in each state.
pub fn check(seen: &Seen, stored: &[Stored], shops: [&Shop; 2]) -> BTreeMap<String, u64> {
    let books = shops.map(Shop::books);
    let received = by_order(books.iter().flat_map(|books| &books.received));
    let paid = by_order(books.iter().flat_map(|books| &books.paid));
    let (mut calls, mut states, mut spent) =
        (HashMap::<_, Vec<_>>::new(), BTreeMap::new(), HashMap::new());
    for call in stored {
        calls.entry(&call.order).or_default().push(call);
        *states.entry(call.state.clone()).or_default() += 1;
    }
    assert!(
        received
            .keys()
            .all(|order| seen.intents.contains_key(*order)),
        "a request that nobody made"
    );

    for (order, intent) in &seen.intents {
        let sends = received.get(order.as_str()).map_or(&[][..], Vec::as_slice);
        let (payments, calls) = (paid.get(order.as_str()).map_or(0, Vec::len), &calls[order]);
        let holds = |promise: bool, name: &str| {
            assert!(promise, "{name}: {order} {intent:?} {calls:?} {sends:?}")
        };

        holds(payments <= 1, "paid at most once");
        holds(intent.keyed || sends.len() <= 1, "sent at most once");
        holds(
            sends
                .iter()
                .all(|send| (&send.headers, &send.body) == (&sends[0].headers, &sends[0].body)),
            "resent unchanged",
        );
        holds(
            sends
                .iter()
                .all(|send| send.json["amount"] == intent.dollars),
            "sent as asked",
        );
        holds(
            sends.is_empty() || intent.dollars <= HELD_OVER || seen.maybe_approved.contains(order),
            "never unapproved",
        );
        holds(
            sends.is_empty() || !seen.rejected.contains(order),
            "never after a rejection",
        );

        let may_have_run: Vec<_> = calls
            .iter()
            .filter(|call| call.sent != Some(false))
            .collect();
        holds(
            may_have_run.len() <= 1 && (sends.is_empty() || may_have_run.len() == 1),
            "every send is on record",
        );
        for call in may_have_run
            .iter()
            .filter(|call| call.state != "outcome_unknown")
        {
            holds(
                (call.state == "succeeded") == (payments == 1),
                "the record is true",
            );
        }
        for told in intent.told.iter().filter(|told| told.call.is_some()) {
            let call = calls
                .iter()
                .find(|call| Some(&call.id) == told.call.as_ref());
            holds(call.is_some(), "an acknowledged call is kept");
            let is_final = |state: &&String| {
                ["succeeded", "failed", "denied", "rejected", "expired"].contains(&state.as_str())
            };
            holds(
                told.state
                    .as_ref()
                    .filter(is_final)
                    .is_none_or(|state| *state == call.unwrap().state),
                "a final state stays",
            );
            holds(
                told.status != 200 || payments == 1,
                "told paid only if it was",
            );
        }
        let total = spent.entry(&intent.customer).or_insert(0);
        *total += intent.dollars * payments as i64;
        holds(*total <= CUSTOMER_LIMIT, "the limit holds");
    }
    states
}
