//! The form in which calls and requests are sealed: CBOR, with a number in place of each field's name. Format 1 has
//! them as JSON, which is still read.
//!
//! The numbers are on disk. A new field takes the next one, and is an `Option` or has `skip_if`. Fields that most calls
//! have come first, since the empty ones at the end take no room. The modules here are for `#[cbor(with = …)]`.

use std::sync::Arc;

use minicbor::{Decode, Decoder, Encode, Encoder, data::Type, decode::Error, encode::Write};
use serde::{Serialize, de::DeserializeOwned};

pub type Written<W> = Result<(), minicbor::encode::Error<<W as Write>::Error>>;

/// Room for a usual call.
const USUAL_BYTES: usize = 1024;

pub fn write(value: &impl Encode<()>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    #[expect(clippy::expect_used, reason = "writing to memory cannot fail")]
    minicbor::encode(value, &mut bytes).expect("room in memory");
    bytes
}

/// Reads either form. A CBOR array never starts with a brace.
pub fn read<T: DeserializeOwned + for<'b> Decode<'b, ()>>(bytes: &[u8]) -> Option<T> {
    if bytes.starts_with(b"{") {
        return serde_json::from_slice(bytes).ok();
    }
    minicbor::decode(bytes).ok()
}

pub fn is_false(flag: &bool) -> bool {
    !flag
}

/// For documents, and for parts that few calls have.
pub mod json {
    use super::*;

    pub fn encode<C, W: Write>(
        value: &impl Serialize,
        to: &mut Encoder<W>,
        _: &mut C,
    ) -> Written<W> {
        to.str(&crate::domain::wire::json::write(value))?.ok()
    }

    pub fn decode<C, T: DeserializeOwned>(from: &mut Decoder<'_>, _: &mut C) -> Result<T, Error> {
        serde_json::from_str(from.str()?).map_err(Error::message)
    }
}

/// For text that is usually a SHA-256 or a UUID, which take half the room as bytes.
pub mod digits {
    use uuid::Uuid;

    use super::*;

    pub fn encode<C, W: Write>(text: &str, to: &mut Encoder<W>, _: &mut C) -> Written<W> {
        // Only a spelling that `decode` gives back may become bytes.
        if !text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            if text.len() == 64
                && let Ok(hash) = hex::decode_to_array::<_, 32>(text)
            {
                return to.bytes(&hash)?.ok();
            }
            if text.len() == 36
                && let Ok(uuid) = Uuid::try_parse(text)
            {
                return to.bytes(uuid.as_bytes())?.ok();
            }
        }
        to.str(text)?.ok()
    }

    pub fn decode<C>(from: &mut Decoder<'_>, _: &mut C) -> Result<String, Error> {
        if from.datatype()? != Type::Bytes {
            return from.str().map(String::from);
        }
        let bytes = from.bytes()?;
        Ok(match Uuid::from_slice(bytes) {
            Ok(uuid) => uuid.to_string(),
            Err(_) => hex::encode(bytes),
        })
    }
}

pub mod optional_digits {
    use super::*;

    pub fn encode<C, W: Write>(
        text: &Option<String>,
        to: &mut Encoder<W>,
        context: &mut C,
    ) -> Written<W> {
        match text {
            Some(text) => digits::encode(text, to, context),
            None => to.null()?.ok(),
        }
    }

    pub fn decode<C>(from: &mut Decoder<'_>, context: &mut C) -> Result<Option<String>, Error> {
        if from.datatype()? == Type::Null {
            return from.null().map(|()| None);
        }
        digits::decode(from, context).map(Some)
    }
}

pub mod shared {
    use super::*;

    pub fn encode<C, W: Write>(
        value: &Arc<impl Encode<C>>,
        to: &mut Encoder<W>,
        context: &mut C,
    ) -> Written<W> {
        value.as_ref().encode(to, context)
    }

    pub fn decode<'b, C, T: Decode<'b, C>>(
        from: &mut Decoder<'b>,
        context: &mut C,
    ) -> Result<Arc<T>, Error> {
        T::decode(from, context).map(Arc::new)
    }
}

pub mod shared_items {
    use super::*;

    pub fn encode<C, W: Write>(
        items: &[Arc<impl Encode<C>>],
        to: &mut Encoder<W>,
        context: &mut C,
    ) -> Written<W> {
        to.array(items.len() as u64)?;
        items
            .iter()
            .try_for_each(|item| shared::encode(item, to, context))
    }

    pub fn decode<'b, C, T: Decode<'b, C>>(
        from: &mut Decoder<'b>,
        context: &mut C,
    ) -> Result<Vec<Arc<T>>, Error> {
        let items = Vec::<T>::decode(from, context)?;
        Ok(items.into_iter().map(Arc::new).collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::domain::call::{Call, Hold};

    /// A call with a value in every field but `hold`, as JSON and as format 2 wrote it.
    const AS_JSON: &str = include_str!("../../tests/fixtures/format-2/every-field.json");
    const AS_STORED: &[u8] = include_bytes!("../../tests/fixtures/format-2/every-field.cbor");

    fn as_json(stored: &[u8]) -> Value {
        serde_json::to_value(read::<Call>(stored).unwrap()).unwrap()
    }

    #[test]
    fn every_field_of_a_stored_call_keeps_its_number() {
        assert_eq!(
            as_json(AS_STORED),
            serde_json::from_str::<Value>(AS_JSON).unwrap()
        );
    }

    #[test]
    fn a_call_reads_as_it_was_written_whichever_field_it_lacks() {
        let mut whole: Value = serde_json::from_str(AS_JSON).unwrap();
        whole["hold"] = serde_json::to_value(Hold::default()).unwrap();
        let mut tried = 0;
        let parts = [
            "",
            "/inputs",
            "/tags",
            "/judgement",
            "/judgement/grounds/0",
            "/sending",
            "/uses/0",
            "/history/0",
        ];
        for part in parts {
            for name in whole.pointer(part).unwrap().as_object().unwrap().keys() {
                let mut less = whole.clone();
                less.pointer_mut(part)
                    .unwrap()
                    .as_object_mut()
                    .unwrap()
                    .remove(name);
                // A field that every call has cannot be left out.
                if let Some(call) = read::<Call>(less.to_string().as_bytes()) {
                    assert_eq!(
                        as_json(&write(&call)),
                        serde_json::to_value(&call).unwrap(),
                        "{part}/{name}"
                    );
                    tried += 1;
                }
            }
        }
        assert!(tried > 70, "{tried}");
    }

    #[test]
    fn a_key_keeps_its_spelling() {
        let mut call: Call = read(AS_JSON.as_bytes()).unwrap();
        for key in [
            "6253E9D8-5CA0-4597-BB24-6633493869A0".into(),
            "6253e9d85ca04597bb246633493869a0".into(),
            format!("0x{}", "a".repeat(62)),
            "A".repeat(64),
            "é".repeat(18),
            String::new(),
        ] {
            call.upstream_key = Some(key.clone());
            assert_eq!(as_json(&write(&call))["upstream_key"], key);
        }
    }
}
