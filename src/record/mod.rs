//! Kafka records as plain data: no client, clock or network.

pub(crate) mod dead_letter;
pub(crate) mod file;
mod position;

use std::borrow::Cow;

pub use dead_letter::{Defect, Reason};
pub(crate) use position::{Bookmark, Partition, Position, Provenance};

/// Names the source record of a mirror record, as `topic:partition:offset`.
pub(crate) const SOURCE_HEADER: &str = "metamirror.source";
/// Names the topology that wrote a record, if that comes after another in the same mirror.
pub(crate) const TOPOLOGY_HEADER: &str = "metamirror.topology";
/// Lists the metadata that no reader found and that was derived instead.
pub(crate) const DERIVED_HEADER: &str = "metamirror.derived";
/// Keeps an id that one reader found, where another reader's has won.
pub(crate) const OTHER_ID_HEADER: &str = "metamirror.other-id";
/// Marks a mirror record that `dead-letters replay` wrote, and names its dead letter.
pub(crate) const REPLAY_HEADER: &str = "metamirror.replay";
/// Marks a replayed record that a person edited, and that so differs from its source.
pub(crate) const MENDED_HEADER: &str = "metamirror.mended";
/// Marks a mirror record that `repair` wrote, and names the finding that it mends.
pub(crate) const REPAIR_HEADER: &str = "metamirror.repair";
/// What Kafka stores for a record without a timestamp.
pub(crate) const NO_TIMESTAMP: i64 = -1;

/// A Kafka header. The name is bytes because brokers accept names that are not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    /// The header's name.
    pub name: Cow<'a, [u8]>,
    /// The header's value. Null and empty are different values.
    pub value: Option<Cow<'a, [u8]>>,
}

impl<'a> Header<'a> {
    /// A header that owns a copy of `name` and `value`.
    pub fn new(name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { name: Cow::Owned(name.into()), value: Some(Cow::Owned(value.into())) }
    }

    /// Whether the header has exactly this name.
    pub fn is(&self, name: &str) -> bool {
        is_same_name(&self.name, name.as_bytes())
    }

    /// A source record may carry these too, passed on from some mirror. A replay or a repair sets them anew.
    pub(crate) fn is_added_out_of_turn(&self) -> bool {
        self.is(REPLAY_HEADER) || self.is(MENDED_HEADER) || self.is(REPAIR_HEADER)
    }

    pub(crate) fn named(name: &'a str, value: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { name: Cow::Borrowed(name.as_bytes()), value: Some(value.into()) }
    }

    pub(crate) fn borrowed(&self) -> Header<'_> {
        Header { name: Cow::Borrowed(&self.name), value: self.value.as_deref().map(Cow::Borrowed) }
    }

    fn into_owned(self) -> Header<'static> {
        Header { name: own(self.name), value: self.value.map(own) }
    }
}

/// A Kafka record, borrowed from the consumer's buffer where that is possible.
///
/// ```
/// let record = metamirror::Record::new("shop.orders", r#"{"orderId":7}"#)
///     .with_key("customer-1")
///     .with_header("id", "b083");
/// assert_eq!(record.header("id"), Some(&b"b083"[..]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The topic that holds the record.
    pub topic: Cow<'a, str>,
    /// The partition's number.
    pub partition: i32,
    /// The record's offset in that partition.
    pub offset: i64,
    /// The record's own timestamp in epoch milliseconds, if it has one.
    pub timestamp: Option<i64>,
    /// The key. Null and empty are different keys.
    pub key: Option<Cow<'a, [u8]>>,
    /// The value. `None` is a tombstone.
    pub value: Option<Cow<'a, [u8]>>,
    /// The headers, in order and with repeats.
    pub headers: Vec<Header<'a>>,
}

impl Record<'static> {
    /// A record on partition 0 with no key, timestamp or headers.
    pub fn new(topic: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self {
            topic: Cow::Owned(topic.into()),
            value: Some(Cow::Owned(value.into())),
            ..Self::default()
        }
    }
}

impl Record<'static> {
    /// Becomes a copy of `other`, in the memory that it has already.
    pub(crate) fn copy_from(&mut self, other: &Record) {
        if self.topic != other.topic {
            self.topic = Cow::Owned(other.topic.to_string());
        }
        (self.partition, self.offset, self.timestamp) =
            (other.partition, other.offset, other.timestamp);
        copy_nullable(&mut self.key, other.key.as_deref());
        copy_nullable(&mut self.value, other.value.as_deref());
        self.headers.resize(other.headers.len(), Header { name: Cow::default(), value: None });
        for (own, other) in self.headers.iter_mut().zip(&other.headers) {
            other.name.as_ref().clone_into(own.name.to_mut());
            copy_nullable(&mut own.value, other.value.as_deref());
        }
    }
}

impl Record<'_> {
    /// Sets the key.
    #[must_use]
    pub fn with_key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(Cow::Owned(key.into()));
        self
    }

    /// Sets the timestamp, in epoch milliseconds.
    #[must_use]
    pub fn with_timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Appends a header.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }

    /// The value of the last header with this name, unless that is null or empty.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        last_value(&self.headers, name).filter(|value| !value.is_empty())
    }

    /// Copies whatever is borrowed.
    pub fn into_owned(self) -> Record<'static> {
        Record {
            topic: Cow::Owned(self.topic.into_owned()),
            partition: self.partition,
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.map(own),
            value: self.value.map(own),
            headers: self.headers.into_iter().map(Header::into_owned).collect(),
        }
    }

    pub(crate) fn header_text(&self, name: &str) -> Option<&str> {
        std::str::from_utf8(self.header(name)?).ok()
    }

    /// Bytes of key, value and headers.
    pub(crate) fn size(&self) -> usize {
        let len = |bytes: &Option<Cow<[u8]>>| bytes.as_deref().map_or(0, <[u8]>::len);
        let headers: usize = self.headers.iter().map(|h| h.name.len() + len(&h.value)).sum();
        len(&self.key) + len(&self.value) + headers
    }
}

/// Names of one length mostly differ in their last byte, and seeing that here saves a call to `memcmp`.
#[inline]
pub(crate) fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len() && one.last() == other.last() && one == other
}

pub(crate) fn last_value<'h>(headers: &'h [Header], name: &str) -> Option<&'h [u8]> {
    headers.iter().rev().find(|header| header.is(name))?.value.as_deref()
}

/// Any other time before 1970 is a time like the rest.
#[inline]
pub(crate) fn stored_timestamp(millis: i64) -> Option<i64> {
    (millis != NO_TIMESTAMP).then_some(millis)
}

/// Whether `written` is what a record with the timestamp `given` was written with. Format 1 wrote 0 as 1.
pub(crate) fn is_same_timestamp(given: Option<i64>, written: Option<i64>) -> bool {
    given == written || (given, written) == (Some(0), Some(1))
}

/// A short, printable quotation of bytes from a record, safe for a terminal or a log line.
pub(crate) fn excerpt(bytes: &[u8], limit: usize) -> String {
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(limit)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\'' | '\\' => text.push(character),
                _ if character.is_ascii_control() => {
                    text.extend((character as u8).escape_ascii().map(char::from));
                }
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if bytes.len() > limit {
        text.push('…');
    }
    text
}

fn copy_nullable(own: &mut Option<Cow<[u8]>>, other: Option<&[u8]>) {
    match other {
        Some(bytes) => bytes.clone_into(own.get_or_insert_default().to_mut()),
        None => *own = None,
    }
}

fn own(bytes: Cow<[u8]>) -> Cow<'static, [u8]> {
    Cow::Owned(bytes.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_cannot_drive_a_terminal_or_start_a_log_line() {
        let hostile = b"a\x1b[2J\n\xff\xc5\x81\xe2\x80\xae";
        assert_eq!(excerpt(hostile, 99), r"a\x1b[2J\n\xffŁ\u{202e}");
        assert_eq!(excerpt(b"abcdef", 3), "abc…");
    }
}
