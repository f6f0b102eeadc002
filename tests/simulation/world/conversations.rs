//! The agent's conversations: each request has a URL of its own, and one that was told to wait must learn the end.

use std::collections::BTreeSet;

use super::World;
use crate::{
    judge::Verdict,
    support::{DAY, Json, Request, SECOND, START, Shop, json, json_reply, jwt},
};

const OPEN: [&str; 4] = [
    "pending_approval",
    "approved",
    "executing",
    "outcome_unknown",
];
const MAX_URLS: usize = 8;
/// A call keeps its callbacks for as long as its request, and the clock may be a day off.
const URLS_KEPT: i64 = 2 * DAY;

/// The agent's own server, which is its issuer too, and what each conversation knows.
pub struct Conversations {
    server: Shop,
    waiting: Vec<Waiting>,
    posts_read: usize,
}

struct Waiting {
    /// The request's number, which is in its URL.
    request: usize,
    call: String,
    /// The call and the state that it was last told, and when.
    told: Option<(String, String, i64)>,
}

fn request_of(line: &str) -> usize {
    line.trim_start_matches("POST /resume/").parse().unwrap()
}

impl Conversations {
    /// Every third URL fails the first time.
    pub fn new() -> Self {
        let server = Shop::start();
        jwt::publish(&server, 1);
        let mut seen = BTreeSet::new();
        server.books().script = Some(Box::new(move |post, _| {
            let request = request_of(&post.line);
            let fails = request.is_multiple_of(3) && seen.insert(request);
            json_reply(if fails { 500 } else { 200 }, "{}")
        }));
        Self {
            server,
            waiting: Vec::new(),
            posts_read: 0,
        }
    }

    /// What the agent's entry in the configuration gains.
    pub fn settings(&self) -> Json {
        let url = &self.server.url;
        json!({
            "jwt": { "issuer": url, "audience": "gateway", "jwks_url": format!("{url}/jwks"), "subject": "pod" },
            "callbacks": { "prefixes": format!("{url}/resume/"), "secret": "resume" },
        })
    }

    /// Gives a request its URL. Every other one has a signed token in place of the fixed one.
    pub fn dress(&self, request: Request, number: usize) -> Request {
        let url = &self.server.url;
        let request = request.header("tillkeeper-callback", &format!("{url}/resume/{number}"));
        if number.is_multiple_of(2) {
            return request;
        }
        let claims = json!({ "iss": url, "aud": "gateway", "sub": "pod", "exp": (START + 9000 * DAY) / SECOND });
        request.header(
            "authorization",
            &format!("Bearer {}", jwt::signed(1, claims)),
        )
    }
}

impl World<'_> {
    /// `told` is a call or an error. A URL may be dropped only if the call has its fill of them.
    pub(super) fn note_waiting(&mut self, request: usize, told: &Json) -> Verdict {
        if !OPEN.iter().any(|state| told["state"] == *state) {
            return Ok(());
        }
        let call = told["id"].as_str().or(told["call"].as_str()).unwrap();
        if told["callback_dropped"] == true {
            let all = self.conversations.waiting.iter();
            let before = all.filter(|one| self.renewals_of(&one.call).contains(&call));
            if before.count() < MAX_URLS {
                return Err(format!("a callback was dropped: {told}"));
            }
            return Ok(());
        }
        self.conversations.waiting.push(Waiting {
            request,
            call: call.into(),
            told: None,
        });
        Ok(())
    }

    /// Each new post must be true, and go to a conversation that waits for that call or its renewal.
    pub(super) fn read_callbacks(&mut self) -> Verdict {
        let posts = self.conversations.server.writes();
        for (index, post) in posts.iter().enumerate().skip(self.conversations.posts_read) {
            let data = &post.json["data"];
            let id = data["id"].as_str().unwrap();
            let state = data["state"].as_str().unwrap();
            self.check_told(data)?;
            let request = request_of(&post.line);
            let waiting = &self.conversations.waiting;
            let place = waiting.iter().position(|one| one.request == request);
            let place = place.filter(|place| self.renewals_of(&waiting[*place].call).contains(&id));
            let (Some(place), false) = (place, OPEN.contains(&state)) else {
                return Err(format!("a callback went astray: {post}"));
            };
            let is_first = posts[..index]
                .iter()
                .all(|earlier| earlier.line != post.line);
            if is_first && request.is_multiple_of(3) {
                self.count("callbacks refused");
                continue;
            }
            self.count(&format!("called back {state}"));
            self.conversations.waiting[place].told =
                Some((id.into(), state.into(), self.judge.now));
        }
        self.conversations.posts_read = posts.len();
        Ok(())
    }

    /// At the end of a history: after time for the last tries, each conversation knows how its call ended.
    pub(super) fn check_conversations(&mut self) -> Verdict {
        self.wait(1)?;
        self.wait(2)?;
        for place in 0..self.conversations.waiting.len() {
            let renewals = self.renewals_of(&self.conversations.waiting[place].call);
            let newest = renewals.last().unwrap().to_string();
            let index = self
                .calls
                .iter()
                .position(|call| call.id == newest)
                .unwrap();
            let view = self.view(index)?;
            let state = view["state"].as_str().unwrap();
            let waiting = &self.conversations.waiting[place];
            let ended = view["history"].as_array().unwrap().last().unwrap()["time"]
                .as_str()
                .unwrap();
            let is_fresh = chrono::DateTime::parse_from_rfc3339(ended)
                .unwrap()
                .timestamp_millis()
                == self.judge.now;
            let knows = waiting.told.as_ref().is_some_and(|(id, told, at)| {
                let was_proved_late = told == "failed" && *at + URLS_KEPT < self.judge.now;
                *id == newest && (told == state || was_proved_late)
            });
            if !knows && !OPEN.contains(&state) && !is_fresh {
                let told = &waiting.told;
                return Err(format!(
                    "a conversation was left waiting: {newest} is {state}, and it knows {told:?}"
                ));
            }
        }
        Ok(())
    }

    /// A call, and those that renew it in turn.
    fn renewals_of<'a>(&'a self, id: &'a str) -> Vec<&'a str> {
        let mut chain = vec![id];
        for call in &self.calls {
            if call.renews.as_deref() == chain.last().copied() {
                chain.push(&call.id);
            }
        }
        chain
    }
}
