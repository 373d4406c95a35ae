//! CloudEvents in the Kafka binding's binary and structured (JSON) modes.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::json_scan::{Raw, Scanner};
use super::{
    Content, MAX_EXTRAS, MessageContentReader, MessageContentReaderFactory, QUOTED_BYTES, Reading,
    Rules, TimeUnit, Topic, bad_metadata, malformed_envelope,
};
use crate::record::{Defect, Header, Record, excerpt};

/// Reads CloudEvents. `cloudevents` in a topology file.
///
/// A structured event becomes a binary one: its data is the payload and each attribute a `ce_`
/// header. A binary event keeps its headers.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CloudEventsReader {}

impl MessageContentReaderFactory for CloudEventsReader {
    fn provide(&self, topic: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader { rules: topic.rules })
    }
}

/// Kafka's binding has an underscore. Spring and an earlier Go SDK write HTTP's hyphen.
const SPELLINGS: [[&str; 3]; 2] =
    [["ce_specversion", "ce_id", "ce_time"], ["ce-specversion", "ce-id", "ce-time"]];
const DATA_CONTENT_TYPE: [&str; 2] = ["ce_datacontenttype", "ce-datacontenttype"];

struct Reader {
    rules: Rules,
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let declared = record
            .header("content-type")
            .is_some_and(|t| starts_with(t, "application/cloudevents"));
        let spellings = if self.rules == Rules::Current { &SPELLINGS[..] } else { &SPELLINGS[..1] };
        let binary = spellings.iter().find(|[version, ..]| record.header(version).is_some());
        if let Some([_, id, time]) = binary.filter(|_| !declared) {
            let mut content = Content::in_headers("binary CloudEvent");
            content.set_id(record.header(id).unwrap_or_default())?;
            if let Some(text) = record.header(time) {
                let field = format_args!("header `{time}`");
                content.received_at = Some(TimeUnit::Millis.parse_field(field, text)?);
            }
            let attribute = DATA_CONTENT_TYPE.iter().find_map(|name| record.header(name));
            if let (Some(own), Some(other)) = (attribute, record.header("content-type"))
                && own != other
                && self.rules == Rules::Current
            {
                content.headers.push(Header::named("content-type", own));
            }
            return Ok(Reading::Content(content));
        }
        let Some(value) = record.value.as_deref() else { return Ok(Reading::NotMine) };
        let mut scanner = Scanner::document(value);
        scanner.peek();
        let event = Raw(scanner.rest);
        // Without a content type, only a whole set of required attributes tells an event from other JSON.
        let required: &[&str] =
            if declared { &["specversion"] } else { &["specversion", "id", "source", "type"] };
        if !required
            .iter()
            .all(|wanted| event.members().any(|(name, _)| *name == *wanted.as_bytes()))
        {
            return match declared {
                true => Err(malformed_envelope("the value is not one CloudEvent in JSON")),
                false => Ok(Reading::NotMine),
            };
        }
        if scanner.value().and_then(|_| scanner.end()).is_err() {
            return Err(malformed_envelope("the CloudEvent is not valid JSON"));
        }
        let mut content = structured(event, declared, self.rules)?;
        if self.rules == Rules::Current {
            repeat_content_type(record, &mut content.headers);
        }
        Ok(Reading::Content(content))
    }
}

fn structured(event: Raw, has_content_type: bool, rules: Rules) -> Result<Content, Defect> {
    let mut content = Content::in_body("structured CloudEvent");
    let (mut data, mut media_type, mut is_data_base64) = (None, None, false);
    // From version 1.0 on, an attribute of this name is an extension like any other.
    let has_encodings = || {
        let mut members = event.members();
        rules == Rules::Current
            && members
                .any(|(name, value)| *name == *b"specversion" && value.text().starts_with(b"0."))
    };
    for (name, value) in event.members().filter(|(_, value)| !value.is_null()) {
        match &*name {
            b"data" | b"data_base64" if data.is_some() => {
                return Err(malformed_envelope("the CloudEvent has its data twice"));
            }
            b"data" | b"data_base64" => data = Some((value, *name == *b"data_base64")),
            b"datacontenttype" => media_type = Some(value.text()),
            // It describes the envelope's text, so it must not go with the decoded payload.
            b"datacontentencoding" if has_encodings() => is_data_base64 = is_base64(&value.text())?,
            _ if content.headers.len() >= MAX_EXTRAS => {
                return Err(bad_metadata(format_args!("more than {MAX_EXTRAS} attributes")));
            }
            attribute => {
                match attribute {
                    b"id" => content.set_id(value.text())?,
                    b"time" => {
                        let field = "the CloudEvent's `time`";
                        content.received_at =
                            Some(TimeUnit::Millis.parse_field(field, &value.text())?)
                    }
                    _ => {}
                }
                content.headers.push(Header {
                    name: [b"ce_", attribute].concat().into(),
                    value: Some(value.text()),
                });
            }
        }
    }
    let mut data = data.map(|(data, is_named_base64)| (data, is_named_base64 || is_data_base64));
    // In JSON, a null `data` is the payload `null`, and not the lack of one.
    if data.is_none() && media_type.as_deref().is_none_or(is_json) {
        data = event.members().find(|(name, _)| **name == *b"data").map(|(_, null)| (null, false));
    }
    content.payload = Some(match data {
        None => Cow::Borrowed(&[]),
        Some((text, true)) => Cow::Owned(decode_base64(text)?),
        Some((json, false)) if media_type.as_deref().is_none_or(is_json) => Cow::Borrowed(json.0),
        Some((text, false)) => text.text(),
    });
    let implied = data.map(
        |(_, is_base64)| if is_base64 { "application/octet-stream" } else { "application/json" },
    );
    let media_type = media_type.or(implied.map(|text| Cow::Borrowed(text.as_bytes())));
    // The source's own content type is that of the whole event, and must not stay in any case.
    if media_type.is_some() || has_content_type {
        content.headers.push(Header { name: b"content-type"[..].into(), value: media_type });
    }
    Ok(content)
}

/// Version 0.3 names its encodings as RFC 2045 does.
fn is_base64(encoding: &[u8]) -> Result<bool, Defect> {
    match &*encoding.to_ascii_lowercase() {
        b"base64" => Ok(true),
        b"" | b"7bit" | b"8bit" | b"binary" => Ok(false),
        _ => Err(malformed_envelope(format_args!(
            "the CloudEvent's `datacontentencoding` is `{}`, and only `base64` can be decoded",
            excerpt(encoding, QUOTED_BYTES)
        ))),
    }
}

/// RFC 2045 breaks Base64 into lines.
fn decode_base64(data: Raw) -> Result<Vec<u8>, Defect> {
    let mut text = data.text().into_owned();
    text.retain(|byte| !matches!(byte, b'\r' | b'\n'));
    let decoded = BASE64_STANDARD.decode(text).ok().filter(|_| data.is_string());
    decoded.ok_or_else(|| {
        malformed_envelope("the CloudEvent's data is not Base64, which it says it is")
    })
}

/// A header that names the type of the data beside `content-type` must name the same.
fn repeat_content_type<'a>(record: &Record, headers: &mut Vec<Header<'a>>) {
    let Some(own) = headers.iter().rfind(|header| header.is("content-type")).cloned() else {
        return;
    };
    for name in DATA_CONTENT_TYPE.into_iter().chain(["Content-Type"]) {
        if record.header(name).is_some() {
            headers.push(Header { name: name.as_bytes().into(), value: own.value.clone() });
        }
    }
}

fn is_json(media_type: &[u8]) -> bool {
    let essence = media_type.split(|byte| *byte == b';').next().unwrap_or_default();
    let essence = essence.trim_ascii().to_ascii_lowercase();
    essence.ends_with(b"/json") || essence.ends_with(b"+json")
}

fn starts_with(media_type: &[u8], prefix: &str) -> bool {
    media_type
        .get(..prefix.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}
