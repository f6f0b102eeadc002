//! Server-sent events, put together from chunks that may end anywhere.

/// A reader of server-sent events. It keeps an unfinished event between chunks, so the caller
/// must bound how much it feeds in.
#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    after_return: bool,
}

impl Events {
    /// The data of each event that this chunk completes.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        while let Some(first) = chunk.first() {
            // A CRLF is one line end, even when it is split between two chunks.
            if self.after_return && *first == b'\n' {
                chunk = &chunk[1..];
            }
            self.after_return = false;
            let Some(end) = memchr::memchr2(b'\r', b'\n', chunk) else {
                self.line.extend_from_slice(chunk);
                break;
            };
            self.line.extend_from_slice(&chunk[..end]);
            self.after_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
            if let Some(data) = self.end_line() {
                complete.push(data);
            }
        }
        complete
    }

    /// Takes in the finished line. An empty one ends the event, whose data is returned.
    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        if line.is_empty() && !self.data.is_empty() {
            // The last line of data has no line break after it.
            self.data.pop();
            return Some(std::mem::take(&mut self.data));
        }
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data
                .extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
            self.data.push(b'\n');
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_at_any_byte_gives_the_same_events() {
        let stream = b": hello\r\nid: 1\r\ndata: a\r\ndata:b\r\n\r\n\ndata: c\r\rdata: cut short\n";
        for at in 0..stream.len() {
            let mut events = Events::default();
            assert_eq!(
                [events.feed(&stream[..at]), events.feed(&stream[at..])].concat(),
                [&b"a\nb"[..], b"c"]
            );
        }
    }
}
