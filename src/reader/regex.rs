//! Any format that a regular expression with named groups can take apart.

use std::borrow::Cow;

use regex::bytes::{CaptureLocations, Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use super::time::Zone;
use super::{Content, MessageContentReader, MessageContentReaderFactory, Reading, TimeUnit, Topic};
use crate::TopologyError;
use crate::record::{Defect, Header, Record};

/// Reads a record's value, key or header with a regular expression. `regex` in a topology file.
///
/// The groups `id`, `timestamp` and `payload` give those fields, and every other named group an
/// extra. The expression must match the whole part. It goes by bytes, and `.` matches any byte.
/// Matching takes time in proportion to the part's length, whatever the expression.
///
/// ```
/// use metamirror::reader::{RegexReader, TimeUnit};
/// let reader = RegexReader::in_header("x-event", r"(?<id>[^;]+);(?<timestamp>\d+)")?
///     .timestamp_unit(TimeUnit::Seconds);
/// # Ok::<(), metamirror::TopologyError>(())
/// ```
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "RegexOptions")]
#[schemars(!try_from, with = "RegexOptions")]
pub struct RegexReader {
    part: Part,
    whole: Regex,
    timestamp_unit: TimeUnit,
    timestamp_zone: Option<Zone>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RegexOptions {
    /// What is read: `value` (the default), `key` or `header:NAME`.
    #[serde(default, rename = "in")]
    part: Option<Part>,
    /// It must match all of that. The groups `id`, `timestamp` and `payload` give those fields, and other named groups give extras.
    pattern: String,
    /// What a numeric timestamp counts.
    #[serde(default)]
    timestamp_unit: TimeUnit,
    /// What a time without a zone is in: `UTC`, or an offset such as `+02:00`.
    #[serde(default)]
    timestamp_zone: Option<Zone>,
}

/// `value`, `key` or `header:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(rename = "RecordPart")]
enum Part {
    Value,
    Key,
    Header(String),
}

impl TryFrom<String> for Part {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match (&*text, text.strip_prefix("header:").map(str::trim)) {
            ("value", _) => Ok(Self::Value),
            ("key", _) => Ok(Self::Key),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Header(name.to_owned())),
            _ => Err("expected `value`, `key` or `header:NAME`"),
        }
    }
}

impl TryFrom<RegexOptions> for RegexReader {
    type Error = TopologyError;

    fn try_from(options: RegexOptions) -> Result<Self, Self::Error> {
        let RegexOptions { part, pattern, timestamp_unit, timestamp_zone } = options;
        Ok(Self {
            timestamp_unit,
            timestamp_zone,
            ..Self::new(part.unwrap_or(Part::Value), &pattern)?
        })
    }
}

impl RegexReader {
    /// A reader of the value. With a group `payload`, the rest of the value does not reach the mirror.
    pub fn in_value(pattern: &str) -> Result<Self, TopologyError> {
        Self::new(Part::Value, pattern)
    }

    /// A reader of the key, which stays as it is.
    pub fn in_key(pattern: &str) -> Result<Self, TopologyError> {
        Self::new(Part::Key, pattern)
    }

    /// A reader of the last header with this name, which stays as it is.
    pub fn in_header(name: &str, pattern: &str) -> Result<Self, TopologyError> {
        Self::new(Part::Header(name.to_owned()), pattern)
    }

    /// What a numeric timestamp counts. The default is milliseconds.
    #[must_use]
    pub fn timestamp_unit(self, unit: TimeUnit) -> Self {
        Self { timestamp_unit: unit, ..self }
    }

    /// What a time without a zone is in: `UTC`, or an offset such as `+02:00`.
    pub fn timestamp_zone(self, zone: &str) -> Result<Self, TopologyError> {
        Ok(Self { timestamp_zone: Some(zone.to_owned().try_into()?), ..self })
    }

    fn new(part: Part, pattern: &str) -> Result<Self, TopologyError> {
        let compile =
            |text: &str| RegexBuilder::new(text).unicode(false).dot_matches_new_line(true).build();
        // Compiled alone first, so that an error quotes what the user wrote. Under `(?x)` it may end in a
        // comment, which a line break must close.
        let whole = compile(pattern)
            .and_then(|_| compile(&format!("\\A(?:{pattern}(?x)\n)\\z")))
            .map_err(TopologyError::new)?;
        let groups: Vec<_> = whole.capture_names().flatten().collect();
        if groups.is_empty() {
            return Err(TopologyError::new(
                "the pattern has no named group, such as `(?<id>[^;]+)`",
            ));
        }
        if part != Part::Value && groups.contains(&"payload") {
            return Err(TopologyError::new(
                "the group `payload` goes with `in: value`: a payload from elsewhere would replace the value, and lose it",
            ));
        }
        Ok(Self { part, whole, timestamp_unit: TimeUnit::Millis, timestamp_zone: None })
    }
}

impl MessageContentReaderFactory for RegexReader {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader { options: self.clone(), groups: self.whole.capture_locations() })
    }
}

struct Reader {
    options: RegexReader,
    /// Kept between records, to save an allocation.
    groups: CaptureLocations,
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let RegexReader { part, whole, timestamp_unit, timestamp_zone } = &self.options;
        let (bytes, mut content) = match part {
            Part::Value => (record.value.as_deref(), Content::in_body("value by regex")),
            Part::Key => (record.key.as_deref(), Content::in_headers("key by regex")),
            Part::Header(name) => (record.header(name), Content::in_headers("header by regex")),
        };
        let Some(bytes) = bytes else { return Ok(Reading::NotMine) };
        if whole.captures_read(&mut self.groups, bytes).is_none() {
            return Ok(Reading::NotMine);
        }
        for (index, name) in whole.capture_names().enumerate() {
            let (Some(name), Some((start, end))) = (name, self.groups.get(index)) else { continue };
            let found = &bytes[start..end];
            match name {
                "id" => content.set_id(found)?,
                "payload" => content.payload = Some(Cow::Borrowed(found)),
                "timestamp" if found.is_empty() => {}
                "timestamp" => {
                    let (zone, field) = (timestamp_zone.as_ref(), "the group `timestamp`");
                    content.received_at = Some(timestamp_unit.parse_in_zone(zone, field, found)?);
                }
                _ => content.add_extra(Header {
                    name: Cow::Owned(name.into()),
                    value: Some(Cow::Borrowed(found)),
                })?,
            }
        }
        Ok(Reading::Content(content))
    }
}
