//! Readers find a message's id, time, schema and payload in a Kafka record.
//!
//! A stream runs all its readers on every record. For each field, the first reader that has it
//! wins.

mod avro;
mod avro_options;
mod body;
mod cloudevents;
mod confluent;
mod headers;
mod json;
mod json_scan;
mod pointer;
mod regex;
mod spring;
#[cfg(test)]
mod tests;
mod time;

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use self::avro::Prefix;
pub use self::avro_options::AvroReader;
pub use self::body::BodyReader;
pub use self::cloudevents::CloudEventsReader;
pub(crate) use self::confluent::SCHEMA_ID_HEADER;
pub use self::headers::{HeaderNames, HeaderReader};
pub(crate) use self::json::JSON_FORMS;
pub use self::json::JsonReader;
pub(crate) use self::json_scan::is_json;
pub use self::pointer::{JsonPointerReader, PayloadEncoding};
pub use self::regex::RegexReader;
pub use self::spring::SpringEmbeddedReader;
pub use self::time::TimeUnit;
use crate::avro::{BlankMetadata, Subject};
use crate::record::{Defect, Header, Record};
use crate::spare;

/// The most extras that one record may have.
pub(crate) const MAX_EXTRAS: usize = 1024;

/// A message quotes enough of a field for any time, and little of a payload that was taken for one.
const QUOTED_BYTES: usize = 48;

/// The one list of the built-in readers, by the names that a topology file uses. Each type is the
/// reader's factory, its options and their JSON Schema.
pub(crate) fn add_built_in(catalog: &mut impl Catalog) {
    catalog.add::<HeaderReader>("headers");
    catalog.add::<BodyReader>("body");
    catalog.add::<JsonReader>("json");
    catalog.add::<AvroReader>("avro");
    catalog.add::<JsonPointerReader>("json_pointer");
    catalog.add::<RegexReader>("regex");
    catalog.add::<CloudEventsReader>("cloudevents");
    catalog.add::<SpringEmbeddedReader>("spring_embedded");
}

/// Something that must know every built-in reader.
pub(crate) trait Catalog {
    fn add<F>(&mut self, name: &str)
    where
        F: MessageContentReaderFactory + DeserializeOwned + JsonSchema + 'static;
}

/// Reads the records of one topic. It must not block, and must give the same answer for the same
/// record, because a record is read again after a failure and by `verify`.
///
/// ```
/// use metamirror::reader::{Content, MessageContentReader, Reading};
/// use metamirror::{Defect, Record};
///
/// struct TraceIdReader;
///
/// impl MessageContentReader for TraceIdReader {
///     fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
///         let Some(id) = record.header("trace-id") else { return Ok(Reading::NotMine) };
///         let mut content = Content::in_headers("trace-id header");
///         content.set_id(id)?;
///         Ok(Reading::Content(content))
///     }
/// }
/// ```
pub trait MessageContentReader {
    /// Looks at one record. An error or a panic makes the record a dead letter.
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect>;

    /// Whether a header of this name is metadata that the reader turns into [`Content`]. Such
    /// headers are not copied to the mirror from the records that the reader reads.
    fn consumes_header(&self, _name: &[u8]) -> bool {
        false
    }
}

/// Makes a reader for each topic of a stream. Closures from `&Topic` to a reader are factories.
pub trait MessageContentReaderFactory: Send + Sync {
    /// Called for each topic in each worker thread, and again after the reader has panicked.
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader>;

    /// What [`Topology::describe`](crate::Topology::describe) and the status page call it. The default
    /// is the type's name.
    fn name(&self) -> &str {
        let last = std::any::type_name::<Self>().rsplit("::").next();
        last.filter(|name| name.chars().all(char::is_alphanumeric)).unwrap_or("custom")
    }
}

/// A factory under the name that a topology file has for it.
#[derive(Clone)]
pub(crate) struct NamedReader {
    name: Arc<str>,
    factory: Arc<dyn MessageContentReaderFactory>,
}

impl NamedReader {
    pub fn new(name: &str, factory: impl MessageContentReaderFactory + 'static) -> Self {
        Self { name: name.into(), factory: Arc::new(factory) }
    }

    pub fn headers() -> Self {
        Self::new("headers", HeaderReader::default())
    }

    pub fn body() -> Self {
        Self::new("body", BodyReader::default())
    }
}

impl MessageContentReaderFactory for NamedReader {
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader> {
        self.factory.provide(topic)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl<F, R> MessageContentReaderFactory for F
where
    F: Fn(&Topic) -> R + Send + Sync,
    R: MessageContentReader + 'static,
{
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(self(topic))
    }
}

/// A reader's answer.
#[derive(Debug)]
pub enum Reading<'a> {
    /// What the reader found.
    Content(Content<'a>),
    /// The record is not in this reader's format.
    NotMine,
    /// Something, such as a schema, is still being fetched. The partition waits, and the same
    /// record is offered again.
    NotReady,
}

/// What one reader found in one record.
#[derive(Debug)]
#[non_exhaustive]
pub struct Content<'a> {
    /// The message's id.
    pub id: Option<Cow<'a, str>>,
    /// The time of reception, in epoch milliseconds.
    pub received_at: Option<i64>,
    /// The payload's Avro schema.
    pub schema: Option<SchemaRef>,
    /// Further metadata. Each becomes a header with the stream's prefix, `h-` by default.
    pub extras: Vec<Header<'a>>,
    /// The value without its metadata. `None` leaves the value to other readers.
    pub payload: Option<Cow<'a, [u8]>>,
    /// Headers that replace the source's of the same names. If they came from the value, they apply only when this reader's `payload` is used.
    pub headers: Vec<Header<'a>>,
    pub(crate) makes_tombstone: bool,
    pub(crate) in_body: bool,
    pub(crate) form: &'static str,
}

impl<'a> Content<'a> {
    /// Empty content, found in the record's headers. `inspect` reports `form` as the layout's name.
    pub fn in_headers(form: &'static str) -> Self {
        Self {
            id: None,
            received_at: None,
            schema: None,
            extras: Vec::new(),
            payload: None,
            headers: Vec::new(),
            makes_tombstone: false,
            in_body: false,
            form,
        }
    }

    /// Empty content, found in the record's value.
    pub fn in_body(form: &'static str) -> Self {
        Self { in_body: true, ..Self::in_headers(form) }
    }

    /// Sets the id from bytes. An empty id counts as none, and one that is not UTF-8 is a defect.
    pub fn set_id(&mut self, id: impl Into<Cow<'a, [u8]>>) -> Result<(), Defect> {
        let text = match id.into() {
            Cow::Borrowed(bytes) => std::str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
        };
        let text = text.ok_or_else(|| bad_metadata("the message id is not UTF-8"))?;
        self.id = (!text.is_empty()).then_some(text);
        Ok(())
    }

    /// Says that the record deletes its key, so that the mirror gets a tombstone in place of a payload.
    pub fn set_tombstone(&mut self) {
        (self.payload, self.makes_tombstone) = (None, true);
    }

    /// Adds an extra. More than 1,024 are a defect.
    pub fn add_extra(&mut self, extra: Header<'a>) -> Result<(), Defect> {
        if self.extras.len() >= MAX_EXTRAS {
            return Err(bad_metadata(format_args!("more than {MAX_EXTRAS} extras")));
        }
        if self.extras.capacity() == 0 {
            self.extras = spare::take(&spare::HEADERS);
        }
        self.extras.push(extra);
        Ok(())
    }
}

/// Names an Avro schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SchemaRef {
    /// The version in the topic's subject.
    pub version: Option<i32>,
    /// The id in the registry.
    pub id: Option<i32>,
    /// The record did not name the schema; it is the newest that fits.
    pub guessed: bool,
}

/// What a topic's values are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContentType {
    /// Avro if the topic's name ends in `_avro`, the record has a schema header, the stream has a
    /// `schema`, or the value is not JSON and fits a schema of the topic's subject, or one with
    /// `__metadata` that its prefix names. Else JSON.
    #[default]
    Auto,
    /// JSON, in an envelope or bare.
    Json,
    /// One Avro datum.
    Avro,
}

/// What a factory is told about a topic.
#[derive(Clone)]
#[non_exhaustive]
pub struct Topic {
    /// The source topic's name.
    pub name: String,
    /// The stream's content type.
    pub content_type: ContentType,
    /// The stream's names for Hermes' headers.
    pub header_names: HeaderNames,
    /// The topic's Avro schemas.
    pub schemas: Arc<dyn Subject>,
    pub(crate) blank_metadata: BlankMetadata,
    pub(crate) rules: Rules,
}

/// Which release's rules turn a source record into its copy. Nothing is written by the earlier
/// ones, but an audit must know the copies that they have made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rules {
    Current,
    /// Those of 0.1.0.
    Earlier,
}

impl Topic {
    /// Whether `record` is Avro, going by the content type, the topic's name and its headers.
    pub fn is_avro(&self, record: &Record) -> bool {
        match self.content_type {
            ContentType::Json => false,
            ContentType::Avro => true,
            ContentType::Auto => {
                self.name.ends_with("_avro")
                    || record.header(&self.header_names.schema_version).is_some()
                    || record.header(&self.header_names.schema_id).is_some()
                    || confluent::may_name_avro(record)
            }
        }
    }
}

fn bad_metadata(message: impl std::fmt::Display) -> Defect {
    Defect::new(crate::Reason::BadMetadata, message)
}

fn malformed_envelope(message: impl std::fmt::Display) -> Defect {
    Defect::new(crate::Reason::MalformedEnvelope, message)
}
