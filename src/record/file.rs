//! Record files: one record on each line, as JSON.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Header, Partition, Record};

/// One line of a record file, or of `preview`'s output. An outer `None` is a member that is left out.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    topic: String,
    #[serde(default)]
    partition: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
    #[serde(default, deserialize_with = "given")]
    timestamp: Option<Option<i64>>,
    #[serde(default, deserialize_with = "given")]
    key: Option<Option<Bytes>>,
    // Required even when null: a forgotten value must not read as a tombstone.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Bytes>,
    #[serde(default, deserialize_with = "given")]
    headers: Option<Option<Headers>>,
}

type Headers = Vec<(Bytes, Option<Bytes>)>;

/// Tells a member that is null from one that is left out.
fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl Line {
    /// The partition and the offset, if it names both.
    pub fn place(&self) -> Option<(Partition, i64)> {
        Some((Partition::new(&*self.topic, self.partition?), self.offset?))
    }

    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp.flatten().and_then(super::stored_timestamp)
    }

    /// Whether it gives a key, and that is not this one.
    pub fn has_other_key(&self, key: Option<&[u8]>) -> bool {
        self.key.as_ref().is_some_and(|own| own.as_ref().map(|own| &*own.0) != key)
    }

    /// What the line leaves out is taken from `original`.
    pub fn into_record_like(mut self, original: Option<&Record>) -> Record<'static> {
        if let Some(original) = original.map(Self::from) {
            self.timestamp = self.timestamp.or(original.timestamp);
            self.key = self.key.or(original.key);
            self.headers = self.headers.or(original.headers);
        }
        self.into()
    }
}

impl From<&Record<'_>> for Line {
    fn from(record: &Record) -> Self {
        let bytes = |bytes: &Option<Cow<[u8]>>| bytes.as_deref().map(|bytes| Bytes(bytes.to_vec()));
        let header = |header: &Header| (Bytes(header.name.to_vec()), bytes(&header.value));
        Self {
            outcome: None,
            reason: None,
            topic: record.topic.to_string(),
            partition: Some(record.partition),
            offset: Some(record.offset),
            timestamp: Some(Some(record.timestamp.unwrap_or(super::NO_TIMESTAMP))),
            key: Some(bytes(&record.key)),
            value: bytes(&record.value),
            headers: Some(Some(record.headers.iter().map(header).collect())),
        }
    }
}

impl From<Line> for Record<'static> {
    fn from(line: Line) -> Self {
        let cow = |bytes: Bytes| Cow::Owned(bytes.0);
        let header =
            |(name, value): (_, Option<_>)| Header { name: cow(name), value: value.map(cow) };
        Self {
            timestamp: line.timestamp(),
            topic: line.topic.into(),
            partition: line.partition.unwrap_or(0),
            offset: line.offset.unwrap_or(0),
            key: line.key.flatten().map(cow),
            value: line.value.map(cow),
            headers: line.headers.flatten().into_iter().flatten().map(header).collect(),
        }
    }
}

/// One line of what `kcat -J` prints.
#[derive(Deserialize)]
pub(crate) struct KcatLine {
    topic: String,
    partition: i32,
    offset: i64,
    ts: Option<i64>,
    key: Option<String>,
    #[serde(deserialize_with = "Option::deserialize")]
    payload: Option<String>,
    /// Names and values by turns.
    #[serde(default)]
    headers: Vec<Option<String>>,
}

impl TryFrom<KcatLine> for Line {
    type Error = &'static str;

    fn try_from(line: KcatLine) -> Result<Self, Self::Error> {
        let bytes = |text: Option<String>| text.map(|text| Bytes(text.into_bytes()));
        let (mut headers, mut parts) = (Vec::new(), line.headers.into_iter().map(bytes));
        while let Some(name) = parts.next() {
            headers
                .push(name.zip(parts.next()).ok_or("headers: expected names and values by turns")?);
        }
        Ok(Self {
            outcome: None,
            reason: None,
            topic: line.topic,
            partition: Some(line.partition),
            offset: Some(line.offset),
            timestamp: Some(line.ts),
            key: Some(bytes(line.key)),
            value: bytes(line.payload),
            headers: Some(Some(headers)),
        })
    }
}

/// Text as a string, anything else as `{"base64": …}`.
#[derive(Clone)]
struct Bytes(Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let is_binary = |c: char| c.is_control() && !matches!(c, '\n' | '\r' | '\t');
        match std::str::from_utf8(&self.0) {
            Ok(text) if !text.contains(is_binary) => serializer.serialize_str(text),
            _ => serializer.collect_map([("base64", BASE64_STANDARD.encode(&self.0))]),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text.into_bytes())),
            Value::Object(members) if members.len() == 1 && members.contains_key("base64") => {
                let text = members["base64"]
                    .as_str()
                    .ok_or(D::Error::custom("base64 must be a string"))?;
                let decoded = BASE64_STANDARD.decode(text);
                decoded.map(Self).map_err(|error| D::Error::custom(format!("bad base64: {error}")))
            }
            _ => Err(D::Error::custom(
                r#"bytes are null, a string or {"base64": …}; write a JSON value as a string"#,
            )),
        }
    }
}
