//! Metadata in Kafka headers, as Hermes writes it from 1.4.0 on.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::time::bad_time;
use super::{
    Content, MessageContentReader, MessageContentReaderFactory, QUOTED_BYTES, Reading, SchemaRef,
    Topic, bad_metadata,
};
use crate::record::{Defect, Header, Record, excerpt, is_same_name};

/// The names of Hermes' headers. They apply to reading and to the `hermes` output style.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HeaderNames {
    /// The message id. Default `id`.
    pub id: String,
    /// The reception time. Default `ts`.
    pub timestamp: String,
    /// The schema's version. Default `sv`.
    pub schema_version: String,
    /// The schema's id. Default `sid`.
    pub schema_id: String,
    /// What the names of extras start with. Default `h-`.
    pub extras_prefix: String,
}

impl Default for HeaderNames {
    fn default() -> Self {
        Self {
            id: "id".into(),
            timestamp: "ts".into(),
            schema_version: "sv".into(),
            schema_id: "sid".into(),
            extras_prefix: "h-".into(),
        }
    }
}

impl HeaderNames {
    /// The schema that a record's headers name, if they name one.
    pub fn schema_of(&self, record: &Record) -> Result<Option<SchemaRef>, Defect> {
        let version = number(record, &self.schema_version, i32::from_be_bytes)?;
        let id = number(record, &self.schema_id, i32::from_be_bytes)?;
        Ok((version.is_some() || id.is_some()).then_some(SchemaRef { version, id, guessed: false }))
    }

    pub(crate) fn fields(&self) -> [&str; 4] {
        [&self.id, &self.timestamp, &self.schema_version, &self.schema_id]
    }

    pub(crate) fn is_field(&self, name: &[u8]) -> bool {
        self.fields().iter().any(|field| is_same_name(field.as_bytes(), name))
    }

    /// The extra that a header holds, if it has the prefix.
    pub(crate) fn extra<'h>(&self, header: &'h Header) -> Option<Header<'h>> {
        let name = header.name.strip_prefix(self.extras_prefix.as_bytes())?;
        (!self.is_field(&header.name))
            .then(|| Header { name: Cow::Borrowed(name), ..header.borrowed() })
    }
}

/// Reads Hermes' `id`, `ts`, `sv`, `sid` and `h-NAME` headers. `headers` in a topology file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HeaderReader {}

impl MessageContentReaderFactory for HeaderReader {
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader(topic.header_names.clone()))
    }
}

struct Reader(HeaderNames);

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        if record.headers.is_empty() {
            return Ok(Reading::NotMine);
        }
        let names = &self.0;
        let received_at = number(record, &names.timestamp, i64::from_be_bytes)?;
        let id = record.header(&names.id);
        let mut content = Content::in_headers(match (id, received_at) {
            (Some(_), Some(_)) => "id and ts headers",
            (Some(_), None) => "id header",
            (None, _) => "headers without an id",
        });
        if let Some(millis) = received_at.filter(|millis| millis.is_negative()) {
            let field = format_args!("header `{}`", names.timestamp);
            return Err(bad_time(field, millis.to_string().as_bytes(), "is before 1970"));
        }
        content.received_at = received_at;
        content.set_id(id.unwrap_or_default())?;
        content.schema = names.schema_of(record)?;
        for extra in record.headers.iter().filter_map(|header| names.extra(header)) {
            content.add_extra(extra)?;
        }
        let found = id.is_some()
            || received_at.is_some()
            || content.schema.is_some()
            || !content.extras.is_empty();
        Ok(if found { Reading::Content(content) } else { Reading::NotMine })
    }
}

/// A header that is decimal text, or big-endian of exactly `WIDTH` bytes.
fn number<T: FromStr, const WIDTH: usize>(
    record: &Record,
    name: &str,
    from_be_bytes: fn([u8; WIDTH]) -> T,
) -> Result<Option<T>, Defect> {
    let Some(bytes) = record.header(name) else { return Ok(None) };
    let number = if bytes.iter().all(u8::is_ascii_digit) {
        std::str::from_utf8(bytes).ok().and_then(|text| text.parse().ok())
    } else {
        bytes.try_into().ok().map(from_be_bytes)
    };
    number.map(Some).ok_or_else(|| {
        // Anything but a number may be another team's header of this name, and is not ours to log.
        let is_numeric = matches!(bytes, [b'0'..=b'9' | b'-' | 0, ..]);
        let quoted = if is_numeric { format!(" holds `{}`, which", excerpt(bytes, QUOTED_BYTES)) } else { String::new() };
        bad_metadata(format_args!(
            "header `{name}`{quoted} has {} bytes and is neither {WIDTH} bytes big-endian nor decimal text in that range",
            bytes.len()
        ))
    })
}
