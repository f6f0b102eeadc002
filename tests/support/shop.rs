//! The mock upstream. Every promise is tested by counting what arrives here.

use std::{
    collections::{HashMap, VecDeque},
    io::{BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Json, Message, PATIENCE, json};

/// How the shop treats one request.
#[derive(Clone)]
pub enum Act {
    Normal,
    /// Sends these bytes, and pays nothing.
    Raw(Vec<u8>),
    /// Pays, then sends these bytes and closes. With none, the answer is lost.
    PayThen(Vec<u8>),
    /// Closes without paying.
    Drop,
    /// Waits for `release`, then acts as usual.
    Stall,
    /// The same, and then does this.
    StallThen(Box<Act>),
    Endless,
}

pub fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Act {
    let head = format!(
        "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n",
        body.as_ref().len()
    );
    Act::Raw([head.as_bytes(), body.as_ref()].concat())
}

pub fn json_reply(status: u16, body: impl ToString) -> Act {
    reply(
        status,
        "content-type: application/json\r\n",
        body.to_string(),
    )
}

type Script = dyn FnMut(&Message, &mut bool) -> Act + Send;

#[derive(Default)]
pub struct Books {
    pub received: Vec<Message>,
    /// The writes that moved money. One with a key that has been seen does not.
    pub paid: Vec<Message>,
    pub next_writes: VecDeque<Act>,
    /// Chooses for writes when `next_writes` is empty.
    pub mood: Option<Box<dyn FnMut() -> Act + Send>>,
    /// Answers every write, in place of the shop. It may read and change `flag`.
    pub script: Option<Box<Script>>,
    pub flag: bool,
    pages: HashMap<String, Act>,
    orders: HashMap<String, Json>,
    results: HashMap<String, Json>,
    releases: u64,
}

#[derive(Clone)]
pub struct Shop {
    pub url: String,
    shared: Arc<(Mutex<Books>, Condvar)>,
}

impl Shop {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shop = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            shared: Arc::default(),
        };
        let server = shop.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        shop
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.shared.0.lock()
    }

    pub fn writes(&self) -> Vec<Message> {
        self.books()
            .received
            .iter()
            .filter(|request| !request.line.starts_with("GET"))
            .cloned()
            .collect()
    }

    /// How many writes have arrived.
    pub fn count(&self) -> usize {
        self.writes().len()
    }

    pub fn reads_of(&self, target: &str) -> usize {
        self.books()
            .received
            .iter()
            .filter(|request| request.line == format!("GET {target}"))
            .count()
    }

    pub fn next_writes(&self, acts: impl IntoIterator<Item = Act>) {
        self.books().next_writes.extend(acts);
    }

    pub fn page(&self, target: &str, act: Act) {
        self.books().pages.insert(target.into(), act);
    }

    pub fn order(&self, id: &str, field: &str, value: impl Into<Json>) {
        self.books().order(id)[field] = value.into();
    }

    pub fn release(&self) {
        self.books().releases += 1;
        self.shared.1.notify_all();
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream.try_clone().ok()?);
        loop {
            let request = Message::read(&mut reader).ok()?;
            let mut books = self.books();
            books.received.push(request.clone());
            let act = match request.line.strip_prefix("GET ") {
                Some(target) => books.pages.get(target).cloned(),
                None if books.script.is_some() => {
                    let Books { script, flag, .. } = &mut *books;
                    script.as_mut().map(|script| script(&request, flag))
                }
                None => books
                    .next_writes
                    .pop_front()
                    .or_else(|| books.mood.as_mut().map(|mood| mood())),
            };
            let (answer, last) = match act.unwrap_or(Act::Normal) {
                Act::Normal => (books.answer(&request), false),
                stall @ (Act::Stall | Act::StallThen(_)) => {
                    let seen = books.releases;
                    self.shared.1.wait_while_for(
                        &mut books,
                        |books| books.releases == seen,
                        PATIENCE,
                    );
                    match stall {
                        Act::StallThen(next) => (*next, false),
                        _ => (books.answer(&request), false),
                    }
                }
                Act::PayThen(bytes) => (books.answer(&request), (Act::Raw(bytes), true)).1,
                other => (other, false),
            };
            drop(books);
            match answer {
                Act::Raw(bytes) => stream.write_all(&bytes).ok().filter(|()| !last)?,
                Act::Endless => {
                    stream
                        .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n")
                        .ok()?;
                    while stream.write_all(&[b'x'; 4096]).is_ok() {}
                }
                _ => return None,
            }
        }
    }
}

impl Books {
    /// Every order whose id starts with `o-` exists, is of 10,000 USD, and is `c-1`'s.
    fn order(&mut self, id: &str) -> &mut Json {
        let usual = json!({ "id": id, "customer": "c-1", "currency": "USD", "total": 1_000_000, "refunded": 0, "disputed": false, "views": 0 });
        self.orders.entry(id.into()).or_insert(usual)
    }

    fn answer(&mut self, request: &Message) -> Act {
        if let Some(target) = request.line.strip_prefix("GET ") {
            return match target.strip_prefix("/orders/") {
                Some(id) if id.starts_with("o-") => json_reply(200, self.order(id)),
                _ if target.starts_with("/customers/") => json_reply(
                    200,
                    json!({ "email": "private@example.com", "plan": "gold" }),
                ),
                _ => json_reply(404, json!({ "error": "not found" })),
            };
        }
        let key = request.header("idempotency-key");
        if let Some(result) = key.and_then(|key| self.results.get(key)) {
            return json_reply(200, result);
        }
        self.paid.push(request.clone());
        if let (Some(id), Some(dollars)) = (
            request.json["order_id"].as_str(),
            request.json["amount"].as_i64(),
        ) {
            let refunded = &mut self.order(id)["refunded"];
            *refunded = (refunded.as_i64().unwrap() + dollars * 100).into();
        }
        let result = json!({ "id": format!("re-{}", self.paid.len()), "receipt_email": "private@example.com" });
        self.results
            .extend(key.map(|key| (key.to_owned(), result.clone())));
        json_reply(200, result)
    }
}
