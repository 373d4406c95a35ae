//! CloudEvents in the Kafka binding's binary and structured (JSON) modes.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::json_scan::{Raw, Scanner};
use super::{
    Content, MAX_EXTRAS, MessageContentReader, MessageContentReaderFactory, Reading, Rules,
    TimeUnit, Topic, bad_metadata, malformed_envelope,
};
use crate::record::{Defect, Header, Record};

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
        let has_both = topic.rules == Rules::Current;
        Box::new(Reader { spellings: if has_both { &SPELLINGS } else { &SPELLINGS[..1] } })
    }
}

/// Kafka's binding has an underscore. Spring and an earlier Go SDK write HTTP's hyphen.
const SPELLINGS: [[&str; 3]; 2] =
    [["ce_specversion", "ce_id", "ce_time"], ["ce-specversion", "ce-id", "ce-time"]];

struct Reader {
    spellings: &'static [[&'static str; 3]],
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let declared = record
            .header("content-type")
            .is_some_and(|t| starts_with(t, "application/cloudevents"));
        let binary = self.spellings.iter().find(|[version, ..]| record.header(version).is_some());
        if let Some([_, id, time]) = binary.filter(|_| !declared) {
            let mut content = Content::in_headers("binary CloudEvent");
            content.set_id(record.header(id).unwrap_or_default())?;
            content.received_at =
                record.header(time).map(|t| TimeUnit::Millis.parse(t)).transpose()?;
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
        structured(event, declared).map(Reading::Content)
    }
}

fn structured(event: Raw, has_content_type: bool) -> Result<Content, Defect> {
    let mut content = Content::in_body("structured CloudEvent");
    let (mut data, mut media_type) = (None, None);
    for (name, value) in event.members().filter(|(_, value)| !value.is_null()) {
        match &*name {
            b"data" | b"data_base64" if data.is_some() => {
                return Err(malformed_envelope("the CloudEvent has its data twice"));
            }
            b"data" | b"data_base64" => data = Some((value, *name == *b"data_base64")),
            b"datacontenttype" => media_type = Some(value.text()),
            _ if content.headers.len() >= MAX_EXTRAS => {
                return Err(bad_metadata(format_args!("more than {MAX_EXTRAS} attributes")));
            }
            attribute => {
                match attribute {
                    b"id" => content.set_id(value.text())?,
                    b"time" => content.received_at = Some(TimeUnit::Millis.parse(&value.text())?),
                    _ => {}
                }
                content.headers.push(Header {
                    name: [b"ce_", attribute].concat().into(),
                    value: Some(value.text()),
                });
            }
        }
    }
    // In JSON, a null `data` is the payload `null`, and not the lack of one.
    if data.is_none() && media_type.as_deref().is_none_or(is_json) {
        data = event.members().find(|(name, _)| **name == *b"data").map(|(_, null)| (null, false));
    }
    content.payload = Some(match data {
        None => Cow::Borrowed(&[]),
        Some((text, true)) => {
            let decoded =
                BASE64_STANDARD.decode(text.text()).ok().filter(|_| text.0.starts_with(b"\""));
            Cow::Owned(decoded.ok_or_else(|| malformed_envelope("`data_base64` is not Base64"))?)
        }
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
