//! Reads only the wanted fields of a JSON document, so that a large one is never built whole.

use super::{
    Map, Shape, Value, WireError,
    json::{Reader, Token},
    packed::{ITEM_BYTES, LIST_BYTES, MAP_BYTES},
    quote,
};

/// The document with only these dotted paths and the way to them. An empty path is all of it. A list that stands
/// where a path goes on is left empty. What is kept may take at most `max_bytes` as a tree.
pub fn parse_parts(text: &str, paths: &[&str], max_bytes: usize) -> Result<Value, WireError> {
    let mut builder = Builder {
        reader: Reader::new(text),
        max_bytes,
        bytes: 0,
    };
    builder.reader.skip_byte_order_mark();
    let value = builder.value(paths, 0)?;
    builder.reader.finish()?;
    Ok(value)
}

struct Builder<'a> {
    reader: Reader<'a>,
    max_bytes: usize,
    bytes: usize,
}

impl Builder<'_> {
    /// The next value. With no `paths`, it is only checked.
    fn value(&mut self, paths: &[&str], depth: usize) -> Result<Value, WireError> {
        let token = self.reader.value()?;
        if depth >= Shape::TRUSTED.depth && matches!(token, Token::List | Token::Object) {
            return Err(WireError::TooLarge("the JSON nests too deeply".into()));
        }
        let is_kept = !paths.is_empty();
        if is_kept {
            self.count(match token {
                Token::Number(text) => text.len(),
                Token::Text(text) => text.raw.len(),
                Token::List => LIST_BYTES,
                Token::Object => MAP_BYTES,
                Token::Null | Token::Bool(_) => 0,
            })?;
        }
        Ok(match token {
            Token::List => Value::List(self.list(paths.contains(&""), depth)?),
            Token::Object => Value::Map(self.map(paths, depth)?),
            Token::Bool(flag) => Value::Bool(flag),
            Token::Number(text) if is_kept => Value::Number(text.into()),
            Token::Text(text) if is_kept => Value::Text(text.decoded().into_owned()),
            Token::Null | Token::Number(_) | Token::Text(_) => Value::Null,
        })
    }

    fn list(&mut self, is_kept: bool, depth: usize) -> Result<Vec<Value>, WireError> {
        let mut items = Vec::new();
        let mut is_first = true;
        while self.reader.next_item(is_first)? {
            is_first = false;
            if is_kept {
                items.push(self.value(&[""], depth + 1)?);
            } else {
                self.value(&[], depth + 1)?;
            }
        }
        Ok(items)
    }

    fn map(&mut self, paths: &[&str], depth: usize) -> Result<Map, WireError> {
        let mut map = Map::new();
        let mut is_first = true;
        while let Some(key) = self.reader.next_key(is_first)? {
            is_first = false;
            let key = key.decoded();
            let inner: Vec<_> = paths.iter().filter_map(|path| below(path, &key)).collect();
            let value = self.value(&inner, depth + 1)?;
            if inner.is_empty() {
                continue;
            }
            self.count(key.len())?;
            if map.insert(key.to_string(), value).is_some() {
                let why = format!("the key {} is given twice", quote(&key));
                return Err(WireError::Invalid(why));
            }
        }
        Ok(map)
    }

    fn count(&mut self, bytes: usize) -> Result<(), WireError> {
        self.bytes += ITEM_BYTES + bytes;
        if self.bytes > self.max_bytes {
            return Err(WireError::TooLarge(format!(
                "the fields that are read take more than {} MiB of memory",
                self.max_bytes >> 20
            )));
        }
        Ok(())
    }
}

/// What a path wants of the value under `key`, if anything.
fn below<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    if path.is_empty() {
        return Some("");
    }
    let rest = path.strip_prefix(key).filter(|_| !key.contains('.'))?;
    if rest.is_empty() {
        Some("")
    } else {
        rest.strip_prefix('.')
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_asked_for_is_built_and_counted() {
        let junk = vec![r#"{"a":1}"#; 10_000].join(",");
        let text =
            format!(r#"{{"junk":[{junk}],"a":{{"b":[1,{{"c":2}}],"x":3}},"t":"text","l":[1]}}"#);
        let kept = parse_parts(&text, &["a.b", "t.u", "l.m", "absent"], 1 << 20).unwrap();
        assert_eq!(
            kept.to_string(),
            r#"{"a":{"b":[1,{"c":2}]},"l":[],"t":"text"}"#
        );
        for whole in ["junk", ""] {
            let refused = parse_parts(&text, &[whole], 1 << 20);
            assert!(matches!(refused, Err(WireError::TooLarge(_))));
        }
    }

    #[test]
    fn a_broken_document_or_a_kept_key_given_twice_is_refused() {
        for text in [r#"{"a":1,"a":2}"#, r#"{"a":1,"b":[1,]}"#, r#"{"a":1} 2"#] {
            let refused = parse_parts(text, &["a"], 1 << 20);
            assert!(matches!(refused, Err(WireError::Invalid(_))), "{text}");
        }
    }
}
