//! A strict RFC 8259 reader that reports positions, so that redaction can splice bytes.
//! `serde_json::Value` would keep the last of two equal keys and round numbers.

use std::borrow::Cow;

use super::{Map, Shape, Value, WireError, quote};

/// Reads one whole JSON document. It refuses a repeated key, and anything larger than `shape`.
pub fn parse(text: &str, shape: Shape) -> Result<Value, WireError> {
    let mut reader = Reader {
        whole_characters: shape.whole_characters,
        ..Reader::new(text)
    };
    let value = build(&mut reader, shape, 0)?;
    reader.finish()?;
    Ok(value)
}

/// Compact JSON for one of the project's own types.
pub fn write<T: serde::Serialize + ?Sized>(value: &T) -> String {
    #[expect(
        clippy::expect_used,
        reason = "it fails only for a map whose keys are not text, and there is none"
    )]
    serde_json::to_string(value).expect("serializable")
}

/// The same, for a value that usually takes up to this many bytes.
pub fn write_with_room(value: &impl serde::Serialize, bytes: usize) -> String {
    let mut text = Vec::with_capacity(bytes);
    #[expect(clippy::expect_used, reason = "as in `write`")]
    serde_json::to_writer(&mut text, value).expect("serializable");
    #[expect(clippy::expect_used, reason = "JSON is written as UTF-8")]
    String::from_utf8(text).expect("UTF-8")
}

fn build(reader: &mut Reader<'_>, shape: Shape, depth: usize) -> Result<Value, WireError> {
    let token = reader.value()?;
    if matches!(token, Token::Object | Token::List) && depth >= shape.depth {
        return Err(WireError::TooLarge(format!(
            "the JSON nests deeper than {} levels",
            shape.depth
        )));
    }
    Ok(match token {
        Token::Null => Value::Null,
        Token::Bool(flag) => Value::Bool(flag),
        Token::Number(text) => Value::Number(text.to_owned()),
        Token::Text(text) => Value::Text(text.decoded().into_owned()),
        Token::List => Value::List(build_list(reader, shape, depth)?),
        Token::Object => Value::Map(build_map(reader, shape, depth)?),
    })
}

fn build_list(
    reader: &mut Reader<'_>,
    shape: Shape,
    depth: usize,
) -> Result<Vec<Value>, WireError> {
    let mut items = Vec::new();
    while reader.next_item(items.is_empty())? {
        if items.len() >= shape.list_items {
            return Err(WireError::TooLarge(format!(
                "a list has more than {} items",
                shape.list_items
            )));
        }
        items.push(build(reader, shape, depth + 1)?);
    }
    Ok(items)
}

fn build_map(reader: &mut Reader<'_>, shape: Shape, depth: usize) -> Result<Map, WireError> {
    let mut map = Map::new();
    while let Some(key) = reader.next_key(map.is_empty())? {
        let key = key.decoded();
        if map.len() >= shape.list_items {
            return Err(WireError::TooLarge(format!(
                "an object has more than {} keys",
                shape.list_items
            )));
        }
        if map.contains_key(&*key) {
            return Err(WireError::Invalid(format!(
                "the key {} is given twice",
                quote(&key)
            )));
        }
        map.insert(key.into_owned(), build(reader, shape, depth + 1)?);
    }
    Ok(map)
}

/// A whole scalar, or the opening of a container.
#[derive(Clone, Copy)]
pub enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    Text(Text<'a>),
    List,
    Object,
}

/// A JSON string as it stands in the document. It is decoded only on demand.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    /// What stands between the quotes, and where it starts.
    pub raw: &'a str,
    pub start: usize,
    pub has_escapes: bool,
}

impl<'a> Text<'a> {
    #[inline]
    pub fn decoded(self) -> Cow<'a, str> {
        if self.has_escapes {
            Cow::Owned(unescape(self.raw))
        } else {
            Cow::Borrowed(self.raw)
        }
    }
}

/// A syntax error: where it is, and what was expected there. It is kept small, since every step
/// of the reader returns one or a token.
#[derive(Clone, Copy)]
pub struct Broken {
    at: usize,
    expected: &'static str,
}

impl From<Broken> for WireError {
    #[cold]
    fn from(Broken { at, expected }: Broken) -> Self {
        Self::Invalid(format!(
            "the JSON is broken at byte {at}: expected {expected}"
        ))
    }
}

/// Reads JSON one token at a time, without allocating. The caller keeps track of the nesting.
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    whole_characters: bool,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            at: 0,
            whole_characters: false,
        }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn skip_byte_order_mark(&mut self) {
        self.eat("\u{feff}");
    }

    /// Skips white space, and returns where the next token starts.
    #[inline(always)]
    pub fn token_start(&mut self) -> usize {
        while matches!(self.peek(), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.at += 1;
        }
        self.at
    }

    /// Reads the next scalar, or the opening of the next container.
    #[inline(always)]
    pub fn value(&mut self) -> Result<Token<'a>, Broken> {
        self.token_start();
        match self.peek() {
            Some(b'"') => self.string().map(Token::Text),
            Some(b'-' | b'0'..=b'9') => self.number().map(Token::Number),
            Some(b'{') => self.literal("{", Token::Object),
            Some(b'[') => self.literal("[", Token::List),
            Some(b'n') => self.literal("null", Token::Null),
            Some(b't') => self.literal("true", Token::Bool(true)),
            Some(b'f') => self.literal("false", Token::Bool(false)),
            _ => Err(self.expected("a value")),
        }
    }

    #[inline(always)]
    fn literal(&mut self, word: &str, token: Token<'a>) -> Result<Token<'a>, Broken> {
        if self.eat(word) {
            Ok(token)
        } else {
            Err(self.expected("a value"))
        }
    }

    /// Whether the open list has another item.
    #[inline(always)]
    pub fn next_item(&mut self, first: bool) -> Result<bool, Broken> {
        self.more("]", first, "`,` or `]`")
    }

    /// The open object's next key, with the reader left before its value.
    #[inline(always)]
    pub fn next_key(&mut self, first: bool) -> Result<Option<Text<'a>>, Broken> {
        if !self.more("}", first, "`,` or `}`")? {
            return Ok(None);
        }
        self.token_start();
        let key = self.string()?;
        self.token_start();
        if self.eat(":") {
            Ok(Some(key))
        } else {
            Err(self.expected("`:`"))
        }
    }

    /// Checks that nothing but white space is left.
    pub fn finish(&mut self) -> Result<(), Broken> {
        if self.token_start() == self.text.len() {
            Ok(())
        } else {
            Err(self.expected("the end"))
        }
    }

    /// Steps over the `,` before a container's next child, or over its closing bracket. Returns
    /// whether there is a child.
    #[inline(always)]
    fn more(&mut self, close: &str, first: bool, expected: &'static str) -> Result<bool, Broken> {
        self.token_start();
        if self.eat(close) {
            Ok(false)
        } else if first || self.eat(",") {
            Ok(true)
        } else {
            Err(self.expected(expected))
        }
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Text<'a>, Broken> {
        if !self.eat("\"") {
            return Err(self.expected("a string"));
        }
        let start = self.at;
        let mut has_escapes = false;
        loop {
            let rest = &self.text.as_bytes()[self.at..];
            self.at += rest
                .iter()
                .position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))
                .unwrap_or(rest.len());
            if self.eat("\"") {
                return Ok(Text {
                    raw: &self.text[start..self.at - 1],
                    start,
                    has_escapes,
                });
            }
            self.skip_escape()?;
            has_escapes = true;
        }
    }

    #[inline(never)]
    fn skip_escape(&mut self) -> Result<(), Broken> {
        let rest = &self.text[self.at..];
        if !rest.starts_with('\\') {
            return Err(self.expected("a closing quote"));
        }
        let (character, length) = escape(rest).ok_or(self.expected("a valid escape"))?;
        // Half of a surrogate pair decodes to U+FFFD, which may also be written as itself.
        if self.whole_characters
            && character == char::REPLACEMENT_CHARACTER
            && !rest[2..].starts_with(['f', 'F'])
        {
            return Err(self.expected("a whole surrogate pair"));
        }
        self.at += length;
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self) -> Result<&'a str, Broken> {
        let start = self.at;
        self.eat("-");
        if !self.eat("0") {
            self.digits()?;
        }
        if self.eat(".") {
            self.digits()?;
        }
        if self.eat("e") || self.eat("E") {
            if matches!(self.peek(), Some(b'+' | b'-')) {
                self.at += 1;
            }
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Broken> {
        let count = self.text.as_bytes()[self.at..]
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        self.at += count;
        if count == 0 {
            Err(self.expected("a digit"))
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Steps over `word` if it comes next, and says whether it did.
    #[inline(always)]
    fn eat(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        if found {
            self.at += word.len();
        }
        found
    }

    fn expected(&self, expected: &'static str) -> Broken {
        Broken {
            at: self.at,
            expected,
        }
    }
}

/// Decodes the escapes in a string. It cannot fail, because the reader has checked each one.
fn unescape(mut raw: &str) -> String {
    let mut decoded = String::with_capacity(raw.len());
    while let Some(at) = raw.find('\\')
        && let Some((character, length)) = escape(&raw[at..])
    {
        decoded.push_str(&raw[..at]);
        decoded.push(character);
        raw = &raw[at + length..];
    }
    decoded + raw
}

/// The character that the escape at the start of `text` stands for, and the escape's length.
pub fn escape(text: &str) -> Option<(char, usize)> {
    let character = match text.as_bytes().get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return unicode_escape(text),
    };
    Some((character, 2))
}

/// The length of `\uXXXX`.
const UNIT_BYTES: usize = 6;

/// Reads one `\uXXXX`, or the two of a surrogate pair. Half of a pair gives U+FFFD.
fn unicode_escape(text: &str) -> Option<(char, usize)> {
    let first = code_unit(text, 0)?;
    let second = code_unit(text, UNIT_BYTES);
    let decoded = char::decode_utf16([first].into_iter().chain(second)).next()?;
    let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((character, UNIT_BYTES * character.len_utf16()))
}

fn code_unit(text: &str, at: usize) -> Option<u16> {
    let digits = text.get(at..at + UNIT_BYTES)?.strip_prefix("\\u")?;
    // `from_str_radix` would accept a sign.
    if digits.starts_with('+') {
        return None;
    }
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_text_survive() {
        let value = parse(
            r#" {"a": [19.990, 1e400, "\u00eb\ud83d\ude00\n"], "b": null} "#,
            Shape::TRUSTED,
        )
        .unwrap();
        assert_eq!(
            value.to_string(),
            "{\"a\":[19.990,1e400,\"ë😀\\n\"],\"b\":null}"
        );
    }

    #[test]
    fn what_parsers_disagree_on_is_refused() {
        for text in [
            r#"{"a":1,"\u0061":2}"#,
            "\u{feff}{}",
            "{} {}",
            "[1,]",
            "[,1]",
            r#"{"a":1,}"#,
            "01",
            "1.",
            "+1",
            "NaN",
            r#""\ud800""#,
            r#""\u+123""#,
            "\"\n\"",
            "{'a':1}",
            "[1/**/]",
            "",
            "\"é",
            "\"\\é\"",
        ] {
            assert!(
                matches!(
                    parse(
                        text,
                        Shape {
                            whole_characters: true,
                            ..Shape::TRUSTED
                        }
                    ),
                    Err(WireError::Invalid(_))
                ),
                "{text}"
            );
        }
    }

    #[test]
    fn depth_and_length_are_bounded() {
        let shape = Shape {
            depth: 2,
            list_items: 2,
            whole_characters: true,
        };
        assert!(parse("[[1,2]]", shape).is_ok());
        for text in ["[[[]]]", "[1,2,3]", r#"{"a":1,"b":2,"c":3}"#] {
            assert!(
                matches!(parse(text, shape), Err(WireError::TooLarge(_))),
                "{text}"
            );
        }
    }
}
