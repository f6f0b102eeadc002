//! A provider that keeps its own books. It de-duplicates by key for 24 hours, and then forgets.

use std::{
    io::{BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    steps::ORDERS,
    support::{DAY, Json, Message, json},
};

/// How it treats a request with a new key, and each that comes with that key again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mood {
    Pay,
    Decline,
    /// The first try is paid and gets a 500. A resend gets the answer.
    PayAndLoseAnswer,
    /// The first try gets a 500. A resend is paid.
    LoseRequest,
    /// It pays, and only an event ever says so.
    PayInSilence,
    Silence,
}

/// A request to pay, with all its resends.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub order: usize,
    pub dollars: i64,
    pub mood: Mood,
    pub received_at: i64,
    pub tries: u32,
    pub paid_at: Option<i64>,
    pub is_reversed: bool,
}

#[derive(Default)]
pub struct Books {
    /// The true time.
    pub now: i64,
    pub balances: [i64; ORDERS],
    /// A payment's id is `re_` and its place here.
    pub entries: Vec<Entry>,
    /// For the next new key of each order.
    pub moods: [Option<Mood>; ORDERS],
    /// The next request gets a 429 that asks for two minutes' pause.
    pub is_overloaded: bool,
    pub requests: u64,
}

#[derive(Clone)]
pub struct Provider {
    pub url: String,
    books: Arc<Mutex<Books>>,
}

/// Two orders belong to each customer.
pub fn customer_of(order: usize) -> usize {
    order / 2
}

impl Provider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let provider = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            books: Arc::default(),
        };
        let server = provider.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        provider
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let mut reader = BufReader::new(stream.try_clone().ok()?);
        loop {
            let request = Message::read(&mut reader).ok()?;
            let (status, body) = self.books().answer(&request);
            let body = body.to_string();
            let pause = if status == 429 {
                "retry-after: 120\r\n"
            } else {
                ""
            };
            let head = format!(
                "HTTP/1.1 {status} X\r\n{pause}content-type: application/json\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            stream.write_all((head + &body).as_bytes()).ok()?;
        }
    }
}

impl Books {
    fn answer(&mut self, request: &Message) -> (u16, Json) {
        self.requests += 1;
        if std::mem::take(&mut self.is_overloaded) {
            return (429, json!({}));
        }
        // An order's id is `o-` and one digit, in the path or in the body.
        let text = format!("{} {}", request.line, request.body);
        let order: usize = text.split_once("o-").unwrap().1[..1].parse().unwrap();
        if request.line.starts_with("GET") {
            let customer = customer_of(order);
            let document = json!({
                "id": format!("o-{order}"), "number": 1000 + order, "balance": self.balances[order],
                "customer": format!("c-{customer}"), "buyer": format!("c-{customer}"), "email": format!("Buyer{customer}@example.com"),
            });
            return (200, document);
        }

        let key = request.header("idempotency-key").unwrap();
        let is_remembered = |entry: &Entry| entry.key == key && self.now < entry.received_at + DAY;
        let index = self
            .entries
            .iter()
            .rposition(is_remembered)
            .unwrap_or(self.entries.len());
        if index == self.entries.len() {
            self.entries.push(Entry {
                key: key.into(),
                order,
                dollars: dollars_in(request).unwrap_or(self.balances[order]),
                mood: self.moods[order].take().unwrap_or(Mood::Pay),
                received_at: self.now,
                tries: 0,
                paid_at: None,
                is_reversed: false,
            });
        }
        let entry = &mut self.entries[index];
        entry.tries += 1;
        let (pays, answers) = match entry.mood {
            Mood::Pay => (true, true),
            Mood::Decline => return (402, json!({ "error": "declined" })),
            Mood::PayAndLoseAnswer => (true, entry.tries > 1),
            Mood::LoseRequest => (entry.tries > 1, entry.tries > 1),
            Mood::PayInSilence => (true, false),
            Mood::Silence => (false, false),
        };
        if pays {
            entry.paid_at.get_or_insert(self.now);
        }
        if answers {
            (200, json!({ "id": format!("re_{index}") }))
        } else {
            (500, json!({}))
        }
    }

    /// An event in Stripe's shape. An early one may come after a later one.
    pub fn event(&self, index: usize, status: &str) -> Json {
        let entry = &self.entries[index];
        let refund = json!({
            "object": "refund", "id": format!("re_{index}"), "charge": format!("o-{}", entry.order),
            "amount": entry.dollars * 100, "currency": "usd", "status": status,
        });
        json!({ "type": "refund.updated", "data": { "object": refund }, "request": { "idempotency_key": entry.key } })
    }
}

/// Amounts are whole dollars, however they are spelt.
fn dollars_in(request: &Message) -> Option<i64> {
    let (_, rest) = request.body.split_once("amount")?;
    let digits = rest.trim_start_matches(['"', ':', '=', ' ']);
    digits
        .split(|next: char| !next.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}
