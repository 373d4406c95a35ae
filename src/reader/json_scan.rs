//! Walks JSON text and hands out slices of it, so that a payload is never re-serialized.

use std::borrow::Cow;

use serde::de::{Deserializer, IgnoredAny, Visitor};

use crate::record::{Defect, Reason};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The text is not JSON from here on.
#[derive(Debug)]
pub(super) struct Broken;

/// Whether a record's whole value is one JSON value.
pub(crate) fn is_json(value: &[u8]) -> bool {
    let mut scanner = Scanner::document(value);
    scanner.value().and_then(|_| scanner.end()).is_ok()
}

/// The exact text of one valid JSON value.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> Raw<'a> {
    pub fn is_string(self) -> bool {
        self.0.starts_with(b"\"")
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub fn is_null(self) -> bool {
        self.0 == b"null"
    }

    /// A string's content, or any other value's JSON text.
    pub fn text(self) -> Cow<'a, [u8]> {
        match self.0 {
            [b'"', inner @ .., b'"'] if memchr::memchr(b'\\', inner).is_none() => {
                Cow::Borrowed(inner)
            }
            [b'"', ..] => unescape(self.0).map_or(Cow::Borrowed(self.0), Cow::Owned),
            other => Cow::Borrowed(other),
        }
    }

    /// Its text, if it can be a message id.
    pub fn id(self) -> Result<Cow<'a, [u8]>, Defect> {
        match self.0.first() {
            Some(b'"' | b'-' | b'0'..=b'9') => Ok(self.text()),
            _ => Err(Defect::new(Reason::BadMetadata, "the id is neither a string nor a number")),
        }
    }

    /// An object's members in order; nothing for any other value.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, [u8]>, Raw<'a>)> {
        let mut scanner = Scanner { rest: self.0 };
        let mut object = scanner.object().ok();
        std::iter::from_fn(move || {
            let name = object.as_mut()?.next_name(&mut scanner).ok()??;
            Some((name, scanner.value().ok()?))
        })
    }

    /// All the text from an object's member on. Unlike [`Self::members`], it finds one whose value breaks.
    pub fn rest_from_member(self, wanted: &str) -> Option<Raw<'a>> {
        let mut scanner = Scanner { rest: self.0 };
        let mut object = scanner.object().ok()?;
        while *object.next_name(&mut scanner).ok()?? != *wanted.as_bytes() {
            scanner.value().ok()?;
        }
        scanner.peek();
        Some(Raw(scanner.rest))
    }

    /// An array's item at `index`.
    pub fn item(self, index: usize) -> Option<Raw<'a>> {
        let mut scanner = Scanner { rest: self.0.strip_prefix(b"[")? };
        for _ in 0..index {
            scanner.value().and_then(|_| scanner.expect(b',')).ok()?;
        }
        scanner.value().ok()
    }
}

pub(super) struct Scanner<'a> {
    pub rest: &'a [u8],
}

impl<'a> Scanner<'a> {
    /// Starts on a whole record value, after its byte-order mark.
    pub fn document(text: &'a [u8]) -> Self {
        Self { rest: text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text) }
    }

    pub fn peek(&mut self) -> Option<u8> {
        while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] = self.rest {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    pub fn end(&mut self) -> Result<(), Broken> {
        self.peek().map_or(Ok(()), |_| Err(Broken))
    }

    pub fn object(&mut self) -> Result<Object, Broken> {
        self.expect(b'{').map(|()| Object { started: false })
    }

    /// Passes over one value. Nesting costs no stack, so it needs no limit.
    pub fn value(&mut self) -> Result<Raw<'a>, Broken> {
        self.peek();
        let length = match self.simple_length() {
            Some(length) => length,
            None => {
                let mut values =
                    serde_json::Deserializer::from_slice(self.rest).into_iter::<IgnoredAny>();
                values.next().ok_or(Broken)?.map_err(|_| Broken)?;
                values.byte_offset()
            }
        };
        let (value, rest) = self.rest.split_at(length);
        self.rest = rest;
        Ok(Raw(value))
    }

    /// Passes over exactly these bytes. Like the next two, it allows no space before them.
    #[inline]
    pub fn literal(&mut self, text: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(text)?;
        Some(())
    }

    /// Passes over a string without escapes, and gives its content.
    #[inline]
    pub fn plain_string(&mut self) -> Option<&'a [u8]> {
        let inner = self.rest.strip_prefix(b"\"")?;
        let (content, rest) = inner.split_at(memchr::memchr2(b'"', b'\\', inner)?);
        self.rest = rest.strip_prefix(b"\"")?;
        Some(content)
    }

    /// Passes over the digits of a positive number that fits 64 bits.
    pub fn positive(&mut self) -> Option<i64> {
        let mut number =
            i64::from(self.rest.first().filter(|digit| matches!(digit, b'1'..=b'9'))? - b'0');
        self.rest = &self.rest[1..];
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            number = number.checked_mul(10)?.checked_add(i64::from(digit - b'0'))?;
            self.rest = rest;
        }
        Some(number)
    }

    /// Passes over a string, and gives its content.
    fn string(&mut self) -> Result<Cow<'a, [u8]>, Broken> {
        if self.peek() != Some(b'"') {
            return Err(Broken);
        }
        self.plain_string().map_or_else(|| self.value().map(Raw::text), |text| Ok(text.into()))
    }

    /// The length of a string without escapes, an integer or `{}`: all that most metadata holds.
    fn simple_length(&self) -> Option<usize> {
        let mut ahead = Self { rest: self.rest };
        match self.rest.first()? {
            b'"' => ahead.plain_string().map(drop),
            b'{' => ahead.literal(b"{}"),
            _ => ahead.positive().and(matches!(ahead.rest, [b',' | b'}', ..]).then_some(())),
        }?;
        Some(self.rest.len() - ahead.rest.len())
    }

    fn expect(&mut self, byte: u8) -> Result<(), Broken> {
        if self.peek() != Some(byte) {
            return Err(Broken);
        }
        self.rest = &self.rest[1..];
        Ok(())
    }
}

/// An object that a [`Scanner`] is inside of.
pub(super) struct Object {
    started: bool,
}

impl Object {
    /// The next member's name, leaving the scanner at its value; `None` after the closing brace.
    pub fn next_name<'a>(
        &mut self,
        scanner: &mut Scanner<'a>,
    ) -> Result<Option<Cow<'a, [u8]>>, Broken> {
        if scanner.expect(b'}').is_ok() {
            return Ok(None);
        }
        if std::mem::replace(&mut self.started, true) {
            scanner.expect(b',')?;
        }
        let name = scanner.string()?;
        scanner.expect(b':').map(|()| Some(name))
    }
}

/// Reads a string as bytes, which keeps lone surrogates and bytes that are not UTF-8.
fn unescape(string: &[u8]) -> Option<Vec<u8>> {
    struct AsBytes;

    impl Visitor<'_> for AsBytes {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }

    serde_json::Deserializer::from_slice(string).deserialize_bytes(AsBytes).ok()
}
