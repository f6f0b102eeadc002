//! Server-sent events, put together from chunks that may end anywhere.

/// The caller bounds how much it feeds in.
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
            if std::mem::take(&mut self.after_return) && *first == b'\n' {
                chunk = &chunk[1..];
            }
            let end = memchr::memchr2(b'\r', b'\n', chunk);
            self.line
                .extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            let Some(end) = end else { break };
            (self.after_return, chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);

            let line = std::mem::take(&mut self.line);
            if let Some(data) = line
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&line)
                .strip_prefix(b"data:")
            {
                self.data
                    .extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
                self.data.push(b'\n');
            } else if line.is_empty() && self.data.pop().is_some() {
                complete.push(std::mem::take(&mut self.data));
            }
        }
        complete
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
