//! Plays steps against running gateways, and shows the judge what each party was told.

mod agent;
mod books;
mod conversations;
mod people;

use std::{collections::BTreeMap, path::PathBuf};

use aws_lc_rs::hmac;

use self::conversations::Conversations;
use crate::{
    files::{Files, Reword, WEBHOOK_SECRET},
    judge::{Judge, Page, Verdict},
    provider::{Books, Mood, Provider},
    replica::{self, Replica},
    steps::{How, ORDERS, Step, Want},
    support::{HOUR, Json, Message, Request, SECOND, START, database::Database},
};

/// How a history went.
pub struct Played {
    /// For each step: what its party was told, and what became of calls and payments, in words that have no name in them.
    pub verdicts: Vec<String>,
    pub fault: Option<String>,
    pub tally: BTreeMap<String, u64>,
}

/// A call, as people last saw it.
struct Call {
    id: String,
    want: Want,
    state: String,
    upstream_key: String,
    is_renewed: bool,
    renews: Option<String>,
}

pub struct World<'p> {
    provider: &'p Provider,
    judge: Judge,
    /// One on SQLite, and two on PostgreSQL. People and the worker use the first.
    replicas: Vec<Replica>,
    /// Set until the upgrade. What that release says is not judged.
    first_release: Option<PathBuf>,
    calls: Vec<Call>,
    /// What the agent has asked for, each with its key.
    requests: Vec<(Want, String)>,
    conversations: Conversations,
    open_page: Option<(&'static str, Page)>,
    freeze: Option<String>,
    /// The provider may have asked for a pause, so `unavailable` is a fair answer.
    is_throttled: bool,
    verdict: Vec<String>,
    tally: BTreeMap<String, u64>,
    _database: Database,
    folder: tempfile::TempDir,
}

impl<'p> World<'p> {
    pub fn new(
        provider: &'p Provider,
        first_release: Option<PathBuf>,
        counts_slowly: bool,
    ) -> Self {
        *provider.books() = Books {
            now: START,
            balances: [150; ORDERS],
            ..Books::default()
        };
        let folder = tempfile::tempdir().unwrap();
        let database = Database::new(&folder.path().join("store.db"));
        replica::write(
            &folder.path().join("master.key"),
            "AQIDBAUGBwgJCgsMDQ4PEBESExQVFhcYGRobHB0eHyA=\n",
        );
        let names: &[&str] = if database.is_postgres() {
            &["first", "second"]
        } else {
            &["first"]
        };
        let replica = |name| Replica::new(folder.path().join(name), &database.url, &provider.url);
        let mut world = Self {
            provider,
            judge: Judge::new(Files::new().meaning, START),
            replicas: names.iter().map(replica).collect(),
            first_release,
            calls: Vec::new(),
            requests: Vec::new(),
            conversations: Conversations::new(),
            open_page: None,
            freeze: None,
            is_throttled: false,
            verdict: Vec::new(),
            tally: BTreeMap::new(),
            _database: database,
            folder,
        };
        for replica in &mut world.replicas {
            replica.counts_slowly = counts_slowly;
            replica.agent_settings = world.conversations.settings();
        }
        world.restart();
        world
    }

    pub fn play(mut self, steps: &[Step]) -> Played {
        let mut verdicts = Vec::new();
        let mut fault = None;
        for step in steps {
            let books_length = self.provider.books().entries.len();
            fault = self.take(step).err();
            for entry in &self.provider.books().entries[books_length..] {
                self.verdict.push(format!(
                    "the provider gets {} for order {}",
                    entry.dollars, entry.order
                ));
            }
            verdicts.push(std::mem::take(&mut self.verdict).join("; "));
            if fault.is_some() {
                break;
            }
        }
        if fault.is_none() && self.first_release.is_none() {
            let checked = self
                .check_conversations()
                .and_then(|()| self.check_report());
            fault = checked.and_then(|()| self.check_export()).err();
        }
        for replica in &self.replicas {
            let log = replica.log();
            let error = log
                .lines()
                .find(|line| line.contains("ERROR") || line.contains("panicked"));
            fault = fault.or(error.map(|line| format!("the gateway logged an error: {line}")));
        }
        let paid = self
            .provider
            .books()
            .entries
            .iter()
            .filter(|entry| entry.paid_at.is_some())
            .count();
        for _ in 0..paid {
            self.count("payments");
        }
        Played {
            verdicts,
            fault,
            tally: self.tally,
        }
    }

    fn take(&mut self, step: &Step) -> Verdict {
        let is_before_upgrade = self.first_release.is_some();
        match *step {
            Step::Ask(want, how) => self.ask(want, None, how),
            Step::Upgrade(ref edits) => {
                self.first_release = None;
                self.count("upgrades");
                self.reword(edits, true)
            }
            _ if is_before_upgrade => Ok(()),
            Step::AskAgain {
                back,
                same_key,
                how,
            } => match nth_newest(&self.requests, back).cloned() {
                Some((want, key)) => self.ask(want, if same_key { Some(key) } else { None }, how),
                None => Ok(()),
            },
            Step::ReuseKey { back, want, how } => {
                let key = nth_newest(&self.requests, back).map(|(_, key)| key.clone());
                self.ask(want, key, how)
            }
            Step::Poll { back } => self.poll(back),
            Step::Cancel { back } => self.cancel(back),
            Step::Look { back, person } => self.look(back, person),
            Step::Sign => self.sign_open_page(),
            Step::Approve { back, then_work } => self.approve(back, then_work),
            Step::Reject { back } => self.reject(back),
            Step::Renew { back } => self.renew(back),
            Step::Resolve { back, says_failed } => self.resolve(back, says_failed),
            Step::Freeze(scope) => self.freeze(scope),
            Step::Unfreeze => self.unfreeze(),
            Step::Event { back } => self.post_events(self.nth_payment(back), "succeeded"),
            Step::LateProofs => self.post_events(self.silent_payments(), "succeeded"),
            Step::Reverse { back } => self.reverse(back),
            Step::Rebill { order, dollars } => {
                self.provider.books().balances[order] = dollars;
                Ok(())
            }
            Step::Work => self.work(),
            Step::Wait { hours } => self.wait(hours),
            Step::Throttle {
                want,
                how,
                ref edits,
            } => self.throttle(want, how, edits),
            Step::Delegate(giver) => self.delegate(giver),
            Step::ResolveAll => self.resolve_all(),
            Step::Jump { hours, want, how } => {
                self.count("clock jumps");
                self.set_clock(hours * HOUR);
                self.work()?;
                self.ask(want, None, how)?;
                self.set_clock(0);
                self.work()
            }
            Step::Reword {
                ref edits,
                by_restart,
            } => self.reword(edits, by_restart),
            Step::RollOut => {
                self.roll_out();
                self.replicas[0].files.drop_unread_fields();
                self.replicas[0].reload();
                self.roll_out();
                Ok(())
            }
            Step::Change(rule) => {
                self.count("edits");
                self.judge.meaning.change(rule);
                self.replicas[0].files.meaning.change(rule);
                self.replicas[0].reload();
                self.roll_out();
                Ok(())
            }
        }
    }

    fn count(&mut self, what: &str) {
        *self.tally.entry(what.into()).or_default() += 1;
    }

    fn wait(&mut self, hours: i64) -> Verdict {
        self.judge.now += hours * HOUR;
        self.provider.books().now = self.judge.now;
        self.set_clock(0);
        self.work()
    }

    fn throttle(&mut self, want: Want, how: How, edits: &[Reword]) -> Verdict {
        self.is_throttled = true;
        self.provider.books().is_overloaded = true;
        self.ask(want, None, how)?;
        let was_told = !std::mem::take(&mut self.provider.books().is_overloaded);
        let before = self.provider.books().requests;
        self.reword(edits, false)?;
        if was_told {
            self.count("pauses");
            self.ask(want, None, how)?;
            // A twin upstream has not been told, so its calls may go.
            if self.replicas[0].files.twin.is_none() {
                self.work()?;
            }
            if self.provider.books().requests > before {
                return Err("the provider was sent a request during its pause".into());
            }
        }
        self.is_throttled = false;
        self.wait(1)
    }

    fn set_clock(&self, off_by: i64) {
        let now = self.judge.now;
        // The first release reads one number.
        let text = if self.first_release.is_some() {
            now.to_string()
        } else {
            format!("{} {now}", now + off_by)
        };
        replica::write(&self.folder.path().join("clock"), &text);
    }

    fn reword(&mut self, edits: &[Reword], by_restart: bool) -> Verdict {
        edits.iter().for_each(|_| self.count("edits"));
        self.replicas[0].files.reword(edits);
        if by_restart {
            self.count("restarts");
            self.restart();
        } else if !edits.is_empty() {
            self.replicas[0].reload();
        }
        Ok(())
    }

    fn restart(&mut self) {
        self.replicas.iter_mut().for_each(Replica::kill);
        self.set_clock(0);
        let files = self.replicas[0].files.clone();
        for replica in &mut self.replicas {
            replica.files = files.clone();
            replica.start(self.first_release.as_deref());
        }
        // Each has then read the clock before any jump.
        self.replicas
            .iter_mut()
            .for_each(|replica| drop(replica.person(Request::new("", "GET /readyz"))));
    }

    fn roll_out(&mut self) {
        if let [first, second] = &mut self.replicas[..] {
            second.files = first.files.clone();
            second.reload();
        }
    }

    /// The place of a call in one of these states.
    fn nth_call(&self, states: &[&str], back: usize) -> Option<usize> {
        let fits = |index: &usize| {
            states.contains(&self.calls[*index].state.as_str()) && !self.calls[*index].is_renewed
        };
        let fitting: Vec<_> = (0..self.calls.len()).filter(fits).collect();
        nth_newest(&fitting, back).copied()
    }

    fn as_admin(&mut self, line: &str, body: Option<Json>) -> Message {
        let request = Request::new("", line).by("ops");
        self.replicas[0].person(match body {
            Some(body) => request.json(body),
            None => request,
        })
    }

    fn work(&mut self) -> Verdict {
        self.replicas[0].work();
        self.watch(&["pending_approval", "approved", "outcome_unknown"])?;
        self.read_callbacks()
    }

    /// People look at each call in these states again.
    fn watch(&mut self, states: &[&str]) -> Verdict {
        self.read_books()?;
        for index in 0..self.calls.len() {
            if states.contains(&self.calls[index].state.as_str()) {
                self.view(index)?;
            }
        }
        Ok(())
    }

    fn view(&mut self, index: usize) -> Result<Json, String> {
        let view = self
            .as_admin(&format!("GET /v1/calls/{}", self.calls[index].id), None)
            .ok()
            .json;
        self.note_view(index, &view)?;
        Ok(view)
    }

    fn note_view(&mut self, index: usize, view: &Json) -> Verdict {
        let state = view["state"].as_str().unwrap();
        if self.calls[index].state != state {
            let was = std::mem::replace(&mut self.calls[index].state, state.into());
            let code = view["code"].as_str().unwrap_or_default();
            self.verdict
                .push(format!("call {index} is {state} {code}").trim_end().into());
            match (was.as_str(), state) {
                ("approved", "pending_approval") => self.count("returned at sending"),
                ("approved", "denied") => self.count(&format!("{code} at sending")),
                ("failed", "succeeded") => self.count("late proofs"),
                _ => {}
            }
        }
        if view["args"].is_null() {
            self.count("views of erased calls");
        }
        self.check_told(view)
    }

    fn check_told(&self, told: &Json) -> Verdict {
        if self.first_release.is_some() {
            Ok(())
        } else {
            self.judge.check_told(told)
        }
    }

    /// Takes note of the newest call, if it is new, and of what the provider has received.
    fn find_new_call(&mut self, want: Want, renews: Option<&str>) -> Verdict {
        let newest = self.as_admin("GET /v1/calls?limit=1", None).data().pop();
        let Some(view) =
            newest.filter(|view| self.calls.last().is_none_or(|last| view["id"] != last.id))
        else {
            return self.read_books();
        };
        let id = view["id"].as_str().unwrap();
        self.judge.asked(id, renews);
        self.calls.push(Call {
            id: id.into(),
            want,
            state: String::new(),
            upstream_key: view["upstream_key"].as_str().unwrap().into(),
            is_renewed: false,
            renews: renews.map(String::from),
        });
        self.read_books()?;
        self.note_view(self.calls.len() - 1, &view)
    }

    fn read_books(&mut self) -> Verdict {
        // A denied call leaves its key free, so the newest call that has a key is the one that was sent.
        let call_with = |key: &str| {
            Some(
                self.calls
                    .iter()
                    .rfind(|call| call.upstream_key == key)?
                    .id
                    .clone(),
            )
        };
        self.judge
            .read_books(&self.provider.books().entries, call_with)
    }

    fn nth_payment(&self, back: usize) -> Vec<usize> {
        let books = self.provider.books();
        let paid: Vec<_> = (0..books.entries.len())
            .filter(|index| books.entries[*index].paid_at.is_some())
            .collect();
        nth_newest(&paid, back).into_iter().copied().collect()
    }

    fn silent_payments(&self) -> Vec<usize> {
        let books = self.provider.books();
        let is_silent = |index: &usize| books.entries[*index].mood == Mood::PayInSilence;
        (0..books.entries.len())
            .rev()
            .filter(is_silent)
            .take(2)
            .collect()
    }

    fn reverse(&mut self, back: usize) -> Verdict {
        let Some(index) = self.nth_payment(back).pop() else {
            return self.read_books();
        };
        self.count("reversals");
        self.provider.books().entries[index].is_reversed = true;
        self.read_books()?;

        // A failure may come without our key, and overtake the event that says whose refund it was.
        let is_silent = self.provider.books().entries[index].mood == Mood::PayInSilence;
        let mut failure = self.provider.books().event(index, "failed");
        failure["request"] = Json::Null;
        let has_overtaken = (is_silent || index % 2 == 1) && self.post(&failure);
        let status = if has_overtaken { "succeeded" } else { "failed" };
        match self.post_event(index, status)? {
            Some(view) => self.judge.check_reversed(&view),
            None => Ok(()),
        }
    }

    fn post_events(&mut self, payments: Vec<usize>, status: &str) -> Verdict {
        for index in payments {
            self.post_event(index, status)?;
        }
        Ok(())
    }

    /// Returns the payment's call as people then see it, if the gateway accepted the event.
    fn post_event(&mut self, index: usize, status: &str) -> Result<Option<Json>, String> {
        let event = self.provider.books().event(index, status);
        let is_accepted = self.post(&event);
        if is_accepted {
            self.judge.proved(index);
        }
        let is_its_call = |call: &Call| event["request"]["idempotency_key"] == call.upstream_key;
        let view = self.view(self.calls.iter().rposition(is_its_call).unwrap())?;
        Ok(is_accepted.then_some(view))
    }

    /// Returns whether the gateway accepted it.
    fn post(&mut self, event: &Json) -> bool {
        let time = self.judge.now / SECOND;
        let key = hmac::Key::new(hmac::HMAC_SHA256, WEBHOOK_SECRET.as_bytes());
        let signature = hex::encode(hmac::sign(&key, format!("{time}.{event}").as_bytes()));
        let line = format!(
            "POST /_tillkeeper/webhooks/{}",
            self.replicas[0].files.upstream
        );
        let request =
            Request::new("", &line).header("stripe-signature", &format!("t={time},v1={signature}"));
        self.replicas[0].agent(request.json(event)).status == 200
    }
}

/// Counts back from the end, and goes round again.
fn nth_newest<T>(items: &[T], back: usize) -> Option<&T> {
    items.iter().rev().nth(back.checked_rem(items.len())?)
}
