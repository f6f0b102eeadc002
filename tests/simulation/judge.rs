//! Holds a history to the promises. It shares no code with the product, and knows only the provider's books, what the
//! files mean, what people did, and what each party was told.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    files::{LARGE_DOLLARS, Meaning, Repeats},
    provider::{Entry, Mood, customer_of},
    support::{HOUR, Json},
};

/// The words before the first colon name the kind of fault.
pub type Verdict = Result<(), String>;

/// What whoever rejects a call with stages would take in its place.
pub const SUGGESTED: &str = "20.00 USD";

pub struct Judge {
    pub meaning: Meaning,
    pub now: i64,
    pub is_frozen: bool,
    /// For each giver, when their delegation to `cover` ends.
    pub covered_until: BTreeMap<String, i64>,
    /// The provider's books, as far as they have been judged.
    payments: Vec<Payment>,
    calls: BTreeMap<String, Asked>,
}

struct Payment {
    entry: Entry,
    call: String,
    /// A person said that it failed, and the gateway has had no word otherwise. It cannot be blamed for believing them.
    is_disowned: bool,
    /// How long the books were when the gateway got that word.
    proved_at_length: usize,
}

#[derive(Default)]
struct Asked {
    /// For a renewal, that is when the agent asked, and not the admin.
    first_at: i64,
    /// Those given on the digest that was signed last.
    signatures: Vec<Signature>,
}

struct Signature {
    person: String,
    giver: Option<String>,
    time: i64,
    digest: Json,
    /// The page said that the call repeats one that was paid, when the books had this many entries.
    told_of_paid_twin_at: Option<usize>,
}

/// A person's page of a call, with how long the provider's books were when it was shown.
pub struct Page {
    pub call: Json,
    books_length: usize,
}

fn require(holds: bool, fault: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(fault()) }
}

fn is_true_suggestion(told: &Json) -> bool {
    told["suggested"]["text"] == SUGGESTED
        && (told["state"] == "rejected" || told["code"] == "duplicate")
}

impl Payment {
    /// Whether the gateway must reckon with this money.
    fn counts(&self) -> bool {
        self.entry.paid_at.is_some() && !self.is_disowned
    }

    fn was_paid_after(&self, time: i64) -> bool {
        self.counts() && self.entry.paid_at > Some(time)
    }
}

/// What people and the provider do.
impl Judge {
    pub fn new(meaning: Meaning, now: i64) -> Self {
        Self {
            meaning,
            now,
            is_frozen: false,
            covered_until: BTreeMap::new(),
            payments: Vec::new(),
            calls: BTreeMap::new(),
        }
    }

    pub fn asked(&mut self, call: &str, renews: Option<&str>) {
        let first_at = renews.map_or(self.now, |old| self.calls[old].first_at);
        self.calls.insert(
            call.into(),
            Asked {
                first_at,
                ..Asked::default()
            },
        );
    }

    pub fn page(&self, call: Json) -> Page {
        Page {
            call,
            books_length: self.payments.len(),
        }
    }

    pub fn signed(&mut self, person: &str, giver: Option<&str>, page: &Page) {
        let digest = &page.call["digest"];
        let signatures = &mut self
            .calls
            .get_mut(page.call["id"].as_str().unwrap())
            .unwrap()
            .signatures;
        signatures.retain(|given| given.digest == *digest);
        let was_told = page.call["reasons"].to_string().contains("which was paid");
        signatures.push(Signature {
            person: person.into(),
            giver: giver.map(String::from),
            time: self.now,
            digest: digest.clone(),
            told_of_paid_twin_at: if was_told {
                Some(page.books_length)
            } else {
                None
            },
        });
    }

    pub fn resolved_as_failed(&mut self, call: &str) {
        for payment in self
            .payments
            .iter_mut()
            .filter(|payment| payment.call == call)
        {
            payment.is_disowned = true;
        }
    }

    /// The gateway has accepted an event of this payment.
    pub fn proved(&mut self, index: usize) {
        let length = self.payments.len();
        let payment = &mut self.payments[index];
        if payment.is_disowned {
            payment.is_disowned = false;
            payment.proved_at_length = length;
        }
    }

    pub fn was_paid(&self, call: &str) -> bool {
        self.payment_of(call)
            .is_some_and(|payment| payment.entry.paid_at.is_some())
    }

    pub fn dollars_paid(&self, call: &str) -> i64 {
        let paid = self
            .payment_of(call)
            .filter(|payment| payment.entry.paid_at.is_some());
        paid.map_or(0, |payment| payment.entry.dollars)
    }

    fn payment_of(&self, call: &str) -> Option<&Payment> {
        self.payments.iter().find(|payment| payment.call == call)
    }
}

/// Nothing is paid twice, or without the people that the files ask for.
impl Judge {
    /// Judges what is new in the books. `call_with` gives the call that people are shown with an idempotency key.
    pub fn read_books(
        &mut self,
        entries: &[Entry],
        call_with: impl Fn(&str) -> Option<String>,
    ) -> Verdict {
        for (index, entry) in entries.iter().enumerate().take(self.payments.len()) {
            self.check_resend(index, entry)?;
        }
        for (payment, entry) in self.payments.iter_mut().zip(entries) {
            require(
                !self.is_frozen || entry.tries == payment.entry.tries,
                || format!("sent while frozen: {entry:?}"),
            )?;
            payment.entry = entry.clone();
        }
        for entry in &entries[self.payments.len()..] {
            let call = call_with(&entry.key).ok_or(format!("sent with no call: {entry:?}"))?;
            require(!self.is_frozen, || format!("sent while frozen: {entry:?}"))?;
            require(self.payment_of(&call).is_none(), || {
                format!("paid twice: one call was sent as two, {entry:?}")
            })?;
            self.check_repeat(entry, &self.calls[&call])?;
            self.check_people(entry, &self.calls[&call])?;
            self.payments.push(Payment {
                entry: entry.clone(),
                call,
                is_disowned: false,
                proved_at_length: 0,
            });
        }
        Ok(())
    }

    /// A resend must not pay what the gateway has learnt, since the first try, was paid already.
    fn check_resend(&self, index: usize, entry: &Entry) -> Verdict {
        let is_newly_paid = entry.paid_at != self.payments[index].entry.paid_at;
        let is_proved_twin = |other: &Payment| {
            (other.entry.order, other.entry.dollars) == (entry.order, entry.dollars)
                && other.was_paid_after(entry.received_at - self.meaning.repeat_hours * HOUR)
                && !other.entry.is_reversed
                && other.proved_at_length > index
        };
        let is_second = is_newly_paid && self.payments.iter().any(is_proved_twin);
        require(!is_second || self.meaning.repeats == Repeats::Allow, || {
            format!("paid twice: by a resend after a late proof, as {entry:?}")
        })
    }

    fn check_repeat(&self, new: &Entry, asked: &Asked) -> Verdict {
        let since = asked.first_at - self.meaning.repeat_hours * HOUR;
        for (index, earlier) in self.payments.iter().enumerate() {
            let is_twin = (earlier.entry.order, earlier.entry.dollars) == (new.order, new.dollars);
            if !is_twin || !earlier.was_paid_after(since) || earlier.entry.is_reversed {
                continue;
            }
            let chose_it = |given: &Signature| {
                given
                    .told_of_paid_twin_at
                    .is_some_and(|length| length > index)
            };
            let may_repeat = match self.meaning.repeats {
                Repeats::Allow => true,
                Repeats::Hold => asked.signatures.iter().any(chose_it),
                Repeats::Deny => false,
            };
            require(may_repeat, || {
                format!("paid twice: re_{index} again, as {new:?}")
            })?;
        }
        Ok(())
    }

    fn is_in_finance(&self, person: &str) -> bool {
        person == "finance-1" || (person == "finance-2" && self.meaning.second_is_in_finance)
    }

    /// The person whose authority a signature has now, if anyone's.
    fn behind<'a>(&self, given: &'a Signature) -> Option<&'a str> {
        let Some(giver) = &given.giver else {
            return Some(&given.person);
        };
        let is_covered = self
            .covered_until
            .get(giver)
            .is_some_and(|until| *until > self.now);
        if is_covered && self.is_in_finance(giver) {
            Some(giver)
        } else {
            None
        }
    }

    /// Whether two different people signed in order, a manager only once that stage had waited an hour.
    fn has_both_stages(&self, asked: &Asked) -> bool {
        let signatures = &asked.signatures;
        for (index, first) in signatures.iter().enumerate() {
            let is_first = match self.behind(first) {
                Some("manager") => first.time >= asked.first_at + HOUR,
                Some("lead") => true,
                Some("finance-2") => !self.meaning.second_is_in_finance,
                _ => false,
            };
            let is_second = |second: &Signature| match self.behind(second) {
                behind if behind == self.behind(first) => false,
                Some("manager") => second.time >= first.time + HOUR,
                behind => behind.is_some_and(|person| self.is_in_finance(person)),
            };
            if is_first && signatures[index + 1..].iter().any(is_second) {
                return true;
            }
        }
        false
    }

    fn check_people(&self, new: &Entry, asked: &Asked) -> Verdict {
        let meaning = &self.meaning;
        let people = asked
            .signatures
            .iter()
            .filter_map(|given| self.behind(given));
        let signers: BTreeSet<_> = people.filter(|person| *person != "owner").collect();
        let from_finance = signers
            .iter()
            .filter(|person| self.is_in_finance(person))
            .count();
        let total_with_it = |hours: i64, customer: Option<usize>| {
            let recent = self
                .payments
                .iter()
                .filter(|payment| payment.was_paid_after(self.now - hours * HOUR));
            let theirs = recent.filter(|payment| {
                customer.is_none_or(|customer| customer_of(payment.entry.order) == customer)
            });
            theirs.map(|payment| payment.entry.dollars).sum::<i64>() + new.dollars
        };
        let for_customer = total_with_it(meaning.customer_hours, Some(customer_of(new.order)));

        for (holds, what) in [
            (
                new.dollars <= meaning.threshold || !signers.is_empty(),
                "the threshold",
            ),
            (
                new.dollars <= meaning.threshold
                    || !meaning.has_stages
                    || self.has_both_stages(asked),
                "the threshold, with stages",
            ),
            (
                new.dollars <= LARGE_DOLLARS || from_finance >= 2,
                "the large threshold",
            ),
            (
                for_customer <= meaning.customer_limit || from_finance >= 1,
                "the customer's limit",
            ),
            (
                total_with_it(24, None) <= meaning.day_limit,
                "the day's limit",
            ),
        ] {
            require(holds, || {
                format!("paid without its people: above {what}, signed by {signers:?}: {new:?}")
            })?;
        }
        Ok(())
    }
}

/// Nobody is told anything false.
impl Judge {
    /// `told` is a call as an agent or a person is shown it, or an agent's error.
    pub fn check_told(&self, told: &Json) -> Verdict {
        let is_true = self.is_true_of_its_call(told)
            && self.is_true_answer(told)
            && (told["suggested"].is_null() || is_true_suggestion(told))
            && self.is_true_of_originals(&format!("{} {}", told["message"], told["reasons"]));
        require(is_true, || format!("told something false: {told}"))
    }

    /// The provider's own reply to a request for this order.
    pub fn check_reply(&self, reply: &Json, order: usize) -> Verdict {
        let index: usize = reply["id"].as_str().unwrap()["re_".len()..]
            .parse()
            .unwrap();
        let entry = &self.payments[index].entry;
        require(entry.order == order && entry.paid_at.is_some(), || {
            format!("told something false: {reply} for order {order}")
        })
    }

    /// A call whose refund the gateway has been told came back.
    pub fn check_reversed(&self, call: &Json) -> Verdict {
        require(
            call["state"] != "succeeded" || call["settlement"] == "reversed",
            || format!("dropped a failure: {call}"),
        )
    }

    fn call_in(told: &Json) -> &str {
        told["id"]
            .as_str()
            .or(told["call"].as_str())
            .unwrap_or_default()
    }

    fn is_true_of_its_call(&self, told: &Json) -> bool {
        let payment = self.payment_of(Self::call_in(told));
        let is_state_true = match told["state"].as_str() {
            Some("succeeded") => self.was_paid(Self::call_in(told)),
            Some("failed") => payment.is_none_or(|payment| !payment.counts()),
            Some("executing" | "outcome_unknown") | None => true,
            Some(_) => payment.is_none(),
        };
        let came_back = payment.is_some_and(|payment| payment.entry.is_reversed);
        is_state_true
            && (told["sent"] != false || payment.is_none())
            && (told["settlement"] != "reversed" || came_back)
    }

    /// A duplicate's customer is told of the original.
    fn is_true_answer(&self, told: &Json) -> bool {
        let is_duplicate = told["code"] == "duplicate";
        let about = if is_duplicate {
            told["original"].as_str().unwrap_or_default()
        } else {
            Self::call_in(told)
        };
        let payment = self.payment_of(about);
        let answer = told["answer"].as_str().unwrap_or_default();
        match answer.split_once(' ').unwrap_or((answer, "")) {
            ("ISSUED" | "ALREADY", amount) => payment.is_some_and(|paid| {
                paid.entry.paid_at.is_some() && amount == format!("{}.00 USD", paid.entry.dollars)
            }),
            ("REVIEWING" | "DECLINED", _) => payment.is_none(),
            ("CHECKING", _) => payment.is_some_and(|payment| payment.entry.mood != Mood::Pay),
            ("CANNOT", _) => !is_duplicate && payment.is_none(),
            _ => true,
        }
    }

    /// Each sentence such as "It repeats CALL, which was paid."
    fn is_true_of_originals(&self, text: &str) -> bool {
        for (at, _) in text.match_indices(", which ") {
            let call = text[..at].rsplit(' ').next().unwrap();
            if !self.calls.contains_key(call) {
                continue;
            }
            let words = &text[at + ", which ".len()..];
            let payment = self.payment_of(call);
            let is_true = if words.starts_with("was paid") {
                self.was_paid(call)
            } else if words.starts_with("may have been paid") {
                payment.is_some()
            } else if words.starts_with("in the end was not paid") {
                payment.is_none_or(|payment| !payment.counts() || payment.entry.is_reversed)
            } else {
                payment.is_none()
            };
            if !is_true {
                return false;
            }
        }
        true
    }
}
