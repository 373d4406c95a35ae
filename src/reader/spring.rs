//! The headers that Spring Cloud Stream puts before the payload under `headerMode: embeddedHeaders`.
//!
//! A value is `0xFF` and a byte that counts the headers. Each of those is a name after its length in
//! one byte, and a JSON value after its length in four. The payload follows.

use schemars::JsonSchema;
use serde::Deserialize;

use super::json_scan::{Raw, Scanner};
use super::{
    Content, MessageContentReader, MessageContentReaderFactory, Reading, TimeUnit, Topic,
    malformed_envelope,
};
use crate::record::{Defect, Header, Record};

const MARKER: u8 = 0xff;

/// Reads Spring Cloud Stream's embedded headers. `spring_embedded` in a topology file.
///
/// Those that are neither the id nor the time become extras: a string as its text, and another value
/// as its JSON.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SpringEmbeddedReader {
    /// The embedded header that holds the message id. Default `id`.
    pub id_header: String,
    /// The embedded header that holds the reception time. Default `timestamp`.
    pub timestamp_header: String,
}

impl Default for SpringEmbeddedReader {
    fn default() -> Self {
        Self { id_header: "id".into(), timestamp_header: "timestamp".into() }
    }
}

impl MessageContentReaderFactory for SpringEmbeddedReader {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader(self.clone()))
    }
}

struct Reader(SpringEmbeddedReader);

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let Some([MARKER, count, rest @ ..]) = record.value.as_deref() else {
            return Ok(Reading::NotMine);
        };
        // JPEG, UTF-16 and much else starts with the marker too.
        if *count > 0 && !starts_like_a_header(rest) {
            return Ok(Reading::NotMine);
        }
        let (mut content, mut rest) = (Content::in_body("Spring's embedded headers"), rest);
        for number in 1..=*count {
            let (name, value) = take_header(&mut rest).ok_or_else(|| {
                malformed_envelope(format_args!(
                    "embedded header {number} of {count} is cut short or not JSON"
                ))
            })?;
            self.add(&mut content, name, value)?;
        }
        content.payload = Some(rest.into());
        Ok(Reading::Content(content))
    }
}

impl Reader {
    fn add<'a>(
        &self,
        content: &mut Content<'a>,
        name: &'a [u8],
        value: Raw<'a>,
    ) -> Result<(), Defect> {
        let SpringEmbeddedReader { id_header, timestamp_header } = &self.0;
        if value.is_null() {
            Ok(())
        } else if name == id_header.as_bytes() {
            content.set_id(value.id()?)
        } else if name == timestamp_header.as_bytes() {
            let field = format_args!("embedded header `{timestamp_header}`");
            content.received_at = Some(TimeUnit::Millis.parse_field(field, &value.text())?);
            Ok(())
        } else {
            content.add_extra(Header { name: name.into(), value: Some(value.text()) })
        }
    }
}

/// Spring can write only names in ASCII, and the length of any real value starts with a zero.
fn starts_like_a_header(bytes: &[u8]) -> bool {
    let is_printable = |byte: &u8| matches!(byte, b' '..=b'~');
    match split_name(bytes) {
        Some((name, [0, ..])) => !name.is_empty() && name.iter().all(is_printable),
        _ => false,
    }
}

fn split_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first()?;
    rest.split_at_checked(usize::from(*length))
}

fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Raw<'a>)> {
    let (name, rest) = split_name(bytes)?;
    let (length, rest) = rest.split_first_chunk()?;
    let (json, rest) = rest.split_at_checked(usize::try_from(u32::from_be_bytes(*length)).ok()?)?;
    let mut scanner = Scanner { rest: json };
    let value = scanner.value().ok()?;
    scanner.end().ok()?;
    *bytes = rest;
    Some((name, value))
}
