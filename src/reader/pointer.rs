//! Any JSON envelope, described with JSON Pointers (RFC 6901).

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;

use super::json_scan::{Raw, Scanner};
use super::time::Zone;
use super::{
    Content, MessageContentReader, MessageContentReaderFactory, Reading, TimeUnit, Topic,
    malformed_envelope,
};
use crate::TopologyError;
use crate::record::{Defect, Header, Record};

/// Reads an in-house JSON envelope. `json_pointer` in a topology file.
///
/// A value is an envelope if it is JSON and has something at the `id` pointer. Without that pointer,
/// the one to the payload decides, and without both any of the others.
///
/// ```
/// use metamirror::reader::{JsonPointerReader, TimeUnit};
/// let reader = JsonPointerReader::new("/meta/eventId")?
///     .timestamp("/meta/at", TimeUnit::Seconds)?
///     .extras("/meta/context")?
///     .payload("/body")?;
/// let debezium = JsonPointerReader::without_id().payload("/after")?.null_payload_as_tombstone();
/// # Ok::<(), metamirror::TopologyError>(())
/// ```
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "JsonPointerOptions")]
pub struct JsonPointerReader(JsonPointerOptions);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct JsonPointerOptions {
    /// Where the id is: a string or a number.
    #[serde(default)]
    id: Option<Pointer>,
    /// Where the reception time is: a number, decimal text or RFC 3339 text.
    #[serde(default)]
    timestamp: Option<Pointer>,
    /// What a numeric timestamp counts.
    #[serde(default)]
    timestamp_unit: TimeUnit,
    /// What a time without a zone is in: `UTC`, or an offset such as `+02:00`.
    #[serde(default)]
    timestamp_zone: Option<Zone>,
    /// Where extras are. An object gives one for each member; another value gives one, named as
    /// the pointer's last step.
    #[serde(default)]
    extras: Vec<Pointer>,
    /// Where the payload is. Without it, the whole value is the payload.
    #[serde(default)]
    payload: Option<Pointer>,
    /// How the payload is written there. Default `json`.
    #[serde(default)]
    payload_encoding: PayloadEncoding,
    /// What a payload of `null` becomes. Default `keep`.
    #[serde(default)]
    null_payload: NullPayload,
}

impl TryFrom<JsonPointerOptions> for JsonPointerReader {
    type Error = &'static str;

    fn try_from(options: JsonPointerOptions) -> Result<Self, Self::Error> {
        if options.payload.is_none() && options.null_payload == NullPayload::Tombstone {
            return Err("`null_payload` goes with `payload`");
        }
        if options.telling_pointers().next().is_none() {
            return Err("give at least one of `id`, `payload`, `timestamp` and `extras`");
        }
        Ok(Self(options))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NullPayload {
    /// It is a payload like any other.
    #[default]
    Keep,
    /// The mirror record is a tombstone, as Debezium's deletes need.
    Tombstone,
}

/// How a payload is written inside a JSON envelope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PayloadEncoding {
    /// It is the JSON value itself.
    #[default]
    Json,
    /// It is the text of a string, as in Debezium's outbox and in SNS.
    String,
    /// It is the bytes of a string in Base64.
    Base64,
}

impl PayloadEncoding {
    fn decode(self, payload: Raw) -> Result<Cow<[u8]>, Defect> {
        let text = || {
            serde_json::from_slice::<String>(payload.0).map_err(|_| {
                malformed_envelope(
                    "the payload is no string of Unicode text, which `payload_encoding` says it is",
                )
            })
        };
        Ok(match self {
            Self::Json => Cow::Borrowed(payload.0),
            Self::String => text()?.into_bytes().into(),
            Self::Base64 => BASE64_STANDARD
                .decode(text()?)
                .map_err(|_| malformed_envelope("the payload is not Base64"))?
                .into(),
        })
    }
}

type Built = Result<JsonPointerReader, TopologyError>;

impl JsonPointerReader {
    /// A reader that finds the id at this pointer and leaves the value whole.
    pub fn new(id: &str) -> Built {
        Ok(Self(JsonPointerOptions { id: Some(Pointer::parse(id)?), ..Default::default() }))
    }

    /// A reader for an envelope that has no id, such as Kafka Connect's.
    pub fn without_id() -> Self {
        Self(JsonPointerOptions::default())
    }

    /// Where the reception time is, and what it counts if it is a number.
    pub fn timestamp(mut self, pointer: &str, unit: TimeUnit) -> Built {
        (self.0.timestamp, self.0.timestamp_unit) = (Some(Pointer::parse(pointer)?), unit);
        Ok(self)
    }

    /// What a time without a zone is in: `UTC`, or an offset such as `+02:00`.
    pub fn timestamp_zone(mut self, zone: &str) -> Built {
        self.0.timestamp_zone = Some(zone.to_owned().try_into()?);
        Ok(self)
    }

    /// Adds a place with extras: an object's members, or a single value.
    pub fn extras(mut self, pointer: &str) -> Built {
        self.0.extras.push(Pointer::parse(pointer)?);
        Ok(self)
    }

    /// Where the payload is. The rest of the envelope does not reach the mirror.
    pub fn payload(mut self, pointer: &str) -> Built {
        self.0.payload = Some(Pointer::parse(pointer)?);
        Ok(self)
    }

    /// How the payload is written.
    #[must_use]
    pub fn payload_encoding(mut self, encoding: PayloadEncoding) -> Self {
        self.0.payload_encoding = encoding;
        self
    }

    /// Makes a tombstone of a record whose payload is `null`, or would lie inside a `null`.
    #[must_use]
    pub fn null_payload_as_tombstone(mut self) -> Self {
        self.0.null_payload = NullPayload::Tombstone;
        self
    }
}

impl MessageContentReaderFactory for JsonPointerReader {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(self.0.clone())
    }
}

impl MessageContentReader for JsonPointerOptions {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let mut scanner = Scanner::document(record.value.as_deref().unwrap_or_default());
        let text = Raw(scanner.peek().map_or(&[][..], |_| scanner.rest));
        if !self.is_envelope(text) {
            return Ok(Reading::NotMine);
        }
        if scanner.value().and_then(|_| scanner.end()).is_err() {
            return Err(malformed_envelope("the envelope is not valid JSON"));
        }
        let mut content = Content::in_body("JSON envelope by pointers");
        if let Some(id) = self.id.as_ref().and_then(|at| at.find(text)).filter(|id| !id.is_null()) {
            content.set_id(id.id()?)?;
        }
        if let Some(pointer) = &self.timestamp
            && let Some(time) = pointer.find(text).filter(|time| !time.is_null())
        {
            let (zone, field) = (self.timestamp_zone.as_ref(), format_args!("`{}`", pointer.text));
            content.received_at =
                Some(self.timestamp_unit.parse_in_zone(zone, field, &time.text())?);
        }
        self.read_extras(text, &mut content)?;
        if self.is_deletion(text) {
            content.set_tombstone();
        } else if let Some(pointer) = &self.payload {
            let payload = pointer.find(text).ok_or_else(|| {
                malformed_envelope(format_args!(
                    "the envelope has no payload at `{}`",
                    pointer.text
                ))
            })?;
            content.payload = Some(self.payload_encoding.decode(payload)?);
        }
        Ok(Reading::Content(content))
    }
}

impl JsonPointerOptions {
    /// Those that tell an envelope from other JSON.
    fn telling_pointers(&self) -> impl Iterator<Item = &Pointer> {
        let main = self.id.as_ref().or(self.payload.as_ref());
        let others = self.timestamp.iter().chain(&self.extras);
        main.into_iter().chain(others.filter(move |_| main.is_none()))
    }

    fn is_envelope(&self, text: Raw) -> bool {
        match &self.id {
            Some(id) => id.find(text).is_some(),
            // A payload is long and often last, so that is where an envelope is cut.
            None => {
                self.telling_pointers().any(|pointer| pointer.is_begun_in(text))
                    || self.is_deletion(text)
            }
        }
    }

    fn is_deletion(&self, text: Raw) -> bool {
        self.null_payload == NullPayload::Tombstone
            && self.payload.as_ref().is_some_and(|payload| payload.meets_null_in(text))
    }

    fn read_extras<'a>(&self, text: Raw<'a>, content: &mut Content<'a>) -> Result<(), Defect> {
        let mut add = |name, value: Raw<'a>| match value.is_null() {
            true => Ok(()),
            false => content.add_extra(Header { name, value: Some(value.text()) }),
        };
        for pointer in &self.extras {
            match (pointer.find(text), pointer.steps.last()) {
                (Some(all), _) if all.is_object() => {
                    all.members().try_for_each(|(name, value)| add(name, value))?
                }
                (Some(one), Some(name)) => add(Cow::Owned(name.clone().into_bytes()), one)?,
                _ => {}
            }
        }
        Ok(())
    }
}

/// A JSON Pointer, such as `/meta/id`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Pointer {
    text: String,
    steps: Vec<String>,
}

impl Pointer {
    fn parse(text: &str) -> Result<Self, TopologyError> {
        let escapes_are_valid = text.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        if !(text.is_empty() || text.starts_with('/')) || !escapes_are_valid {
            return Err(TopologyError::new(format_args!(
                "`{text}` is not a JSON Pointer: start with `/`, and write `~` as `~0` and a name's `/` as `~1`"
            )));
        }
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        Ok(Self { text: text.to_owned(), steps: steps.collect() })
    }

    /// Works on text that breaks later on, which is how a cut envelope is recognised.
    fn find<'a>(&self, root: Raw<'a>) -> Option<Raw<'a>> {
        self.steps.iter().try_fold(root, |parent, step| child(parent, step))
    }

    /// Whether the text gets as far as the place, even if it breaks within.
    fn is_begun_in(&self, root: Raw) -> bool {
        let mut rest = Some(root);
        for step in &self.steps {
            rest = rest
                .and_then(|parent| parent.rest_from_member(step).or_else(|| child(parent, step)));
        }
        rest.is_some_and(|_| !root.0.is_empty())
    }

    /// Whether there is a `null` at the place or on the way to it.
    fn meets_null_in(&self, root: Raw) -> bool {
        let mut value = root;
        for step in &self.steps {
            let Some(next) = child(value, step) else { return false };
            if next.is_null() {
                return true;
            }
            value = next;
        }
        self.steps.is_empty() && root.0.trim_ascii_end() == b"null"
    }
}

fn child<'a>(parent: Raw<'a>, step: &str) -> Option<Raw<'a>> {
    if !parent.is_object() {
        return parent.item(step.parse().ok()?);
    }
    parent.members().find(|(name, _)| **name == *step.as_bytes()).map(|(_, value)| value)
}

impl TryFrom<String> for Pointer {
    type Error = TopologyError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text)
    }
}
