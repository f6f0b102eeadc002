//! HTTP/1.1 over a bare socket, so that a test decides every byte.

use std::{
    fmt,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use super::{Json, PATIENCE};

/// A request or a reply, as it was on the wire.
#[derive(Clone, Debug)]
pub struct Message {
    /// `METHOD TARGET`, or the status line.
    pub line: String,
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub json: Json,
}

impl Message {
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = Vec::new();
        while lines.last().is_none_or(|line: &String| !line.is_empty()) {
            let mut line = String::new();
            if reader.read_line(&mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            lines.push(line.trim_end().to_owned());
        }
        let headers = lines.iter().skip(1).filter_map(|line| line.split_once(':'));
        let mut message = Self {
            line: lines[0].trim_end_matches(" HTTP/1.1").into(),
            status: lines[0]
                .split(' ')
                .nth(1)
                .and_then(|status| status.parse().ok())
                .unwrap_or(0),
            headers: headers
                .map(|(name, value)| (name.to_lowercase(), value.trim().into()))
                .collect(),
            body: String::new(),
            json: Json::Null,
        };
        let mut body = vec![
            0;
            message
                .header("content-length")
                .map_or(0, |length| length.parse().unwrap())
        ];
        reader.read_exact(&mut body)?;
        message.body = String::from_utf8_lossy(&body).into();
        message.json = serde_json::from_slice(&body).unwrap_or_default();
        Ok(message)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.header("tillkeeper-call")
            .unwrap_or_else(|| panic!("no call in {self}"))
            .into()
    }

    pub fn code(&self) -> &str {
        self.json["error"]["code"].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn is(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, self.code()), (status, code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.is(200, "")
    }

    /// The id of a call that must have been held.
    #[track_caller]
    pub fn held(self) -> String {
        self.is(403, "approval_required").id()
    }

    #[track_caller]
    pub fn data(self) -> Vec<Json> {
        self.ok().json["data"].as_array().unwrap().clone()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {}", self.line, self.headers, self.body)
    }
}

#[derive(Clone)]
pub struct Request {
    address: String,
    line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

impl Request {
    pub fn new(address: &str, line: &str) -> Self {
        Self {
            address: address.into(),
            line: line.into(),
            headers: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Replaces a header of the same name.
    pub fn header(self, name: &str, value: &str) -> Self {
        self.without(name).again(name, value)
    }

    pub fn again(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(known, _)| known != name);
        self
    }

    pub fn by(self, name: &str) -> Self {
        self.header("authorization", &format!("Bearer {}", super::token(name)))
    }

    pub fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn to(self, address: &str) -> Self {
        Self {
            address: address.into(),
            ..self
        }
    }

    pub fn bytes(self, content_type: &str, body: &[u8]) -> Self {
        Self {
            body: body.into(),
            ..self
                .header("content-type", content_type)
                .header("content-length", &body.len().to_string())
        }
    }

    pub fn json(self, body: impl ToString) -> Self {
        self.bytes("application/json", body.to_string().as_bytes())
    }

    pub fn form(self, body: &str) -> Self {
        self.bytes("application/x-www-form-urlencoded", body.as_bytes())
    }

    pub fn wire(&self) -> Vec<u8> {
        let headers: String = self
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        [
            format!("{} HTTP/1.1\r\nhost: gateway\r\n{headers}\r\n", self.line).as_bytes(),
            &self.body,
        ]
        .concat()
    }

    pub fn try_send(&self) -> io::Result<Message> {
        Connection::try_open(&self.address)?.try_send(self)
    }

    #[track_caller]
    pub fn send(&self) -> Message {
        self.try_send().unwrap()
    }
}

pub struct Connection(pub BufReader<TcpStream>);

impl Connection {
    pub fn try_open(address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn open(address: &str) -> Self {
        Self::try_open(address).unwrap()
    }

    /// A server may answer and close before it has read everything.
    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.get_mut().write_all(bytes).ok();
        self
    }

    pub fn try_send(&mut self, request: &Request) -> io::Result<Message> {
        Message::read(&mut self.write(&request.wire()).0)
    }

    pub fn send(&mut self, request: &Request) -> Message {
        self.try_send(request).unwrap()
    }

    /// The status of the reply that has begun, which stays unread.
    pub fn peek_status(&mut self) -> u16 {
        let start = self.0.fill_buf().unwrap();
        str::from_utf8(&start[9..12]).unwrap().parse().unwrap()
    }

    /// All that the server says before it closes.
    pub fn rest(&mut self) -> String {
        let mut text = String::new();
        let result = self.0.read_to_string(&mut text);
        assert!(
            !result.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
            "the server never closed"
        );
        text
    }
}
