//! Writes a message's metadata as headers, in one of the output styles.

use std::borrow::Cow;
use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Message, Route, Stream};
use crate::avro::BlankMetadata;
use crate::reader::{Rules, SchemaRef, TimeUnit, is_json};
use crate::record::{Defect, Header, Reason, is_same_name, last_value};

/// What the mirror record's value is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValueStyle {
    /// The payload; Avro has no prefix.
    #[default]
    Bare,
    /// The payload; Avro follows `0x00` and its schema's id.
    Confluent,
    /// The source value, untouched.
    Original,
}

/// How the mirror record's metadata headers are named and encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum HeaderStyle {
    /// `id`, and big-endian `ts`, `sv` and `sid`.
    #[default]
    Hermes,
    /// `messageId`, and decimal `timestamp`, `schemaVersion` and `schemaId`.
    Text,
    /// CloudEvents' Kafka binding, in binary mode.
    #[serde(rename = "cloudevents")]
    CloudEvents,
}

/// What the mirror record's own timestamp is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TimestampStyle {
    /// The source record's.
    #[default]
    Source,
    /// The reception time.
    Received,
}

/// The attributes of a CloudEvent that a Hermes message lacks. An incoming event keeps its own.
/// `{topic}` and `{name}` stand for the source topic with and without `_avro`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CloudEventsAttributes {
    /// `ce_source`. Default `/{topic}`.
    pub source: String,
    /// `ce_type`. Default `{name}`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `ce_dataschema` for Avro, with the schema's `{id}` and `{version}`. Default `urn:avro:id:{id}`.
    pub dataschema: String,
}

impl Default for CloudEventsAttributes {
    fn default() -> Self {
        Self {
            source: "/{topic}".into(),
            kind: "{name}".into(),
            dataschema: "urn:avro:id:{id}".into(),
        }
    }
}

/// How the batches of a mirror and of its dead letters are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Compression {
    /// As the source batch that the records came in.
    Source,
    /// Not at all.
    None,
    /// With gzip.
    Gzip,
    /// With Snappy.
    Snappy,
    /// With LZ4.
    Lz4,
    /// With Zstandard.
    Zstd,
}

#[derive(Clone, Default)]
pub(super) struct Output {
    pub compression: Option<Compression>,
    pub metadata: BlankMetadata,
    pub value: ValueStyle,
    pub headers: HeaderStyle,
    pub timestamp: TimestampStyle,
    pub cloudevents: CloudEventsAttributes,
}

/// The normalizer of one topic. The current record's headers borrow from it, to save allocations.
#[derive(Default)]
pub(super) struct Normalizer {
    cloudevents: CloudEventsAttributes,
    received_at: Option<[u8; 8]>,
    schema_version: Option<[u8; 4]>,
    schema_id: Option<[u8; 4]>,
    /// The outgoing names of the extras, end to end.
    extra_names: Vec<u8>,
}

impl Normalizer {
    pub fn new(route: &Route) -> Self {
        let CloudEventsAttributes { source, kind, dataschema } = &route.stream.output.cloudevents;
        let (source, kind, dataschema) =
            (route.fill(source), route.fill(kind), route.fill(dataschema));
        Self { cloudevents: CloudEventsAttributes { source, kind, dataschema }, ..Self::default() }
    }

    /// Appends the metadata to `message.headers`, replacing headers of the same names.
    pub fn write<'a>(
        &'a mut self,
        route: &'a Route,
        rules: Rules,
        message: &mut Message<'a>,
    ) -> Result<(), Defect> {
        let stream = &route.stream;
        let id = match &message.id {
            Cow::Borrowed(id) => Cow::Borrowed(id.as_bytes()),
            Cow::Owned(id) => Cow::Owned(id.clone().into_bytes()),
        };
        let SchemaRef { version, id: schema_id, .. } = message.schema.unwrap_or_default();
        let prefix = stream.header_names.extras_prefix.as_bytes();
        let extras = message
            .extras
            .iter()
            .filter_map(|extra| Some((stream.extras.outgoing(&extra.name)?, extra)));
        self.received_at = message.received_at.map(i64::to_be_bytes);
        self.schema_version = version.map(i32::to_be_bytes);
        self.schema_id = schema_id.map(i32::to_be_bytes);
        self.extra_names.clear();
        for (name, _) in extras.clone() {
            self.extra_names.extend_from_slice(prefix);
            self.extra_names.extend_from_slice(name);
        }

        let headers = &mut message.headers;
        match stream.output.headers {
            HeaderStyle::Hermes => {
                let names = &stream.header_names;
                set(headers, &names.id, Some(id));
                set(headers, &names.timestamp, self.received_at.as_ref());
                set(headers, &names.schema_version, self.schema_version.as_ref());
                set(headers, &names.schema_id, self.schema_id.as_ref());
            }
            HeaderStyle::Text => {
                set(headers, "messageId", Some(id));
                set(headers, "timestamp", message.received_at.map(decimal));
                set(headers, "schemaVersion", version.map(decimal));
                set(headers, "schemaId", schema_id.map(decimal));
            }
            HeaderStyle::CloudEvents => {
                set(headers, "ce_id", Some(id));
                let media_type = match message.schema {
                    Some(_) => Some("application/avro"),
                    None => {
                        message.value.as_deref().is_none_or(is_json).then_some("application/json")
                    }
                };
                self.write_cloudevent(headers, message.received_at, message.schema, media_type)?;
                // The event's own attribute outranks a guess, and what a framework has stamped on the record.
                let attribute = last_value(headers, "ce_datacontenttype");
                let attribute =
                    attribute.filter(|text| !text.is_empty() && rules == Rules::Current);
                let attribute = attribute.map(<[u8]>::to_vec);
                set(headers, "content-type", attribute);
            }
        }
        let mut names = &self.extra_names[..];
        for (name, extra) in extras {
            let prefixed;
            (prefixed, names) = names.split_at(prefix.len() + name.len());
            let (prefixed, value) = (Cow::Borrowed(prefixed), extra.value.clone());
            let name = match stream.extras.without_prefix(&extra.name, name) {
                Some(plain) if is_free(stream, headers, plain, extra) => Cow::Owned(plain.to_vec()),
                _ => prefixed,
            };
            replace(headers, Header { name, value });
        }
        Ok(())
    }

    fn write_cloudevent<'a>(
        &'a self,
        headers: &mut Vec<Header<'a>>,
        received_at: Option<i64>,
        schema: Option<SchemaRef>,
        media_type: Option<&'a str>,
    ) -> Result<(), Defect> {
        let defaults = [
            ("ce_specversion", Some("1.0")),
            ("ce_source", Some(&self.cloudevents.source)),
            ("ce_type", Some(&self.cloudevents.kind)),
            ("content-type", media_type),
        ];
        for (name, default) in defaults {
            let own = last_value(headers, name).filter(|value| !value.is_empty());
            let default = default.map(|text| Cow::Borrowed(text.as_bytes()));
            set(headers, name, own.map(|own| own.to_vec().into()).or(default));
        }
        let time = received_at.map(jiff::Timestamp::from_millisecond).transpose();
        let time = time.map_err(|_| {
            let millis = received_at.unwrap_or_default();
            let why = format_args!("`ce_time` cannot hold the reception time, {millis} ms, which lies past the year 9999");
            Defect::new(Reason::BadMetadata, why)
        })?;
        // An incoming time for the same millisecond stays: it may be more precise.
        let own = last_value(headers, "ce_time").filter(|text| {
            text.contains(&b':') && TimeUnit::Millis.parse(text).ok() == received_at
        });
        let text = own.map(<[u8]>::to_vec).or(time.map(|time| format!("{time:.3}").into_bytes()));
        set(headers, "ce_time", text);
        set(headers, "ce_dataschema", schema.and_then(|schema| self.dataschema(schema)));
        Ok(())
    }

    /// `None` if the template needs a number that is not known.
    fn dataschema(&self, schema: SchemaRef) -> Option<Vec<u8>> {
        let mut uri = self.cloudevents.dataschema.clone();
        for (placeholder, number) in [("{id}", schema.id), ("{version}", schema.version)] {
            if uri.contains(placeholder) {
                uri = uri.replace(placeholder, &number?.to_string());
            }
        }
        Some(uri.into_bytes())
    }
}

/// Whether readers of the mirror rely on metamirror for a header of this name. Extras come from
/// publishers, who must not be able to forge one.
pub(super) fn is_reserved(stream: &Stream, name: &[u8]) -> bool {
    let of_style: &[&str] = match stream.output.headers {
        HeaderStyle::Hermes => &[],
        HeaderStyle::Text => &["messageId", "timestamp", "schemaVersion", "schemaId"],
        HeaderStyle::CloudEvents => &["ce_id", "ce_time", "ce_dataschema", "ce_datacontenttype"],
    };
    let prefixes = ["metamirror.", "__", &stream.header_names.extras_prefix];
    name.is_empty()
        || stream.header_names.is_field(name)
        || of_style.iter().any(|own| own.as_bytes() == name)
        || prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether an extra can take this name without a prefix, and replace no other value.
fn is_free(stream: &Stream, headers: &[Header], name: &[u8], extra: &Header) -> bool {
    !is_reserved(stream, name)
        && headers.iter().all(|header| *header.name != *name || header.value == extra.value)
}

pub(super) fn set<'a>(
    headers: &mut Vec<Header<'a>>,
    name: &'a str,
    value: Option<impl Into<Cow<'a, [u8]>>>,
) {
    if let Some(value) = value {
        replace(headers, Header::named(name, value));
    }
}

#[inline]
pub(super) fn replace<'a>(headers: &mut Vec<Header<'a>>, header: Header<'a>) {
    if headers.iter().any(|other| is_same_name(&other.name, &header.name)) {
        headers.retain(|other| other.name != header.name);
    }
    headers.push(header);
}

fn decimal(number: impl itoa::Integer) -> Vec<u8> {
    itoa::Buffer::new().format(number).into()
}

/// Gives an event with HTTP's `ce-` headers the same attributes under the names of Kafka's binding.
pub(super) fn respell_cloudevent(headers: &mut Vec<Header>) {
    if last_value(headers, "ce-specversion").is_none()
        || last_value(headers, "ce_specversion").is_some()
    {
        return;
    }
    // The last of each name counts. A set keeps this quick for a record with very many headers.
    let (mut respelled, mut names) = (Vec::new(), HashSet::new());
    for header in headers.iter().rev() {
        if let Some(attribute) = header.name.strip_prefix(b"ce-") {
            let name = [b"ce_", attribute].concat();
            if names.insert(name.clone()) {
                respelled.push(Header { name: name.into(), value: header.value.clone() });
            }
        }
    }
    headers.retain(|header| !names.contains(&*header.name));
    headers.extend(respelled.into_iter().rev());
}
