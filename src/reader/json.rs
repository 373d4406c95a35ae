//! Hermes' JSON envelope, in the layout it writes and the one it documents.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;

use super::json_scan::{Broken, Raw, Scanner};
use super::{
    Content, MAX_EXTRAS, MessageContentReader, MessageContentReaderFactory, Reading, TimeUnit,
    Topic, malformed_envelope,
};
use crate::record::{Defect, Header, Record};

const WRITTEN: &str = "Hermes JSON envelope";
const RESERIALIZED: &str = "re-serialized JSON envelope";
const DOCUMENTED: &str = "documented JSON envelope";
pub(crate) const JSON_FORMS: [&str; 3] = [WRITTEN, RESERIALIZED, DOCUMENTED];

/// Unwraps Hermes' JSON envelope. `json` in a topology file.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JsonReader {
    /// The member that holds the metadata. Default `metadata`.
    pub metadata_member: String,
    /// The member that holds the payload. Default `message`.
    pub message_member: String,
}

impl Default for JsonReader {
    fn default() -> Self {
        Self { metadata_member: "metadata".into(), message_member: "message".into() }
    }
}

impl MessageContentReaderFactory for JsonReader {
    fn provide(&self, _: &Topic) -> Box<dyn MessageContentReader> {
        Box::new(Reader::new(self))
    }
}

struct Reader {
    names: JsonReader,
    /// What Hermes writes before the metadata.
    opening: String,
    /// What Hermes writes between the metadata and the payload.
    separator: String,
}

impl MessageContentReader for Reader {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        let Some(value) = record.value.as_deref() else { return Ok(Reading::NotMine) };
        self.usual(value).map_or_else(|| self.any(value), |content| Ok(Reading::Content(content)))
    }
}

impl Reader {
    fn new(names: &JsonReader) -> Self {
        Self {
            opening: format!(r#"{{"_w":true,"{}":"#, names.metadata_member),
            separator: format!(r#","{}":"#, names.message_member),
            names: names.clone(),
        }
    }

    /// A shortcut to what [`Self::any`] gives, for a sound envelope that Hermes wrote without escapes.
    fn usual<'a>(&self, value: &'a [u8]) -> Option<Content<'a>> {
        let mut scanner = Scanner { rest: value };
        let mut content = Content::in_body(WRITTEN);
        scanner.literal(self.opening.as_bytes())?;
        scanner.literal(br#"{"timestamp":"#)?;
        content.received_at = Some(scanner.positive()?);
        scanner.literal(br#","id":"#)?;
        content.set_id(scanner.plain_string()?).ok()?;
        scanner.literal(br#","externalMetadata":{"#)?;
        while scanner.literal(b"}}").is_none() {
            if !content.extras.is_empty() {
                scanner.literal(b",")?;
            }
            let name = scanner.plain_string()?.into();
            scanner.literal(b":")?;
            content.add_extra(Header { name, value: Some(scanner.plain_string()?.into()) }).ok()?;
        }
        scanner.literal(self.separator.as_bytes())?;
        content.payload = Some(scanner.rest.strip_suffix(b"}")?.into());
        Some(content)
    }

    fn any<'a>(&self, value: &'a [u8]) -> Result<Reading<'a>, Defect> {
        let Some((metadata, tail)) = self.concatenated(value) else { return self.general(value) };
        let end = tail.iter().rposition(|byte| !matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        match end.filter(|end| tail[*end] == b'}') {
            Some(end) => metadata.into_content(&self.names, WRITTEN, &tail[..end]),
            None => Err(malformed_envelope("the envelope has no closing brace")),
        }
    }

    /// Hermes concatenates without validating, so in its exact layout the payload is not parsed.
    /// Returns the metadata and all that follows `"message":`.
    fn concatenated<'a>(&self, value: &'a [u8]) -> Option<(Metadata<'a>, &'a [u8])> {
        let mut scanner = Scanner { rest: value.strip_prefix(self.opening.as_bytes())? };
        if !scanner.rest.starts_with(br#"{"timestamp":"#) {
            return None;
        }
        let mut metadata = Metadata::default();
        metadata.scan(&mut scanner).ok()?;
        Some((metadata, scanner.rest.strip_prefix(self.separator.as_bytes())?))
    }

    fn general<'a>(&self, value: &'a [u8]) -> Result<Reading<'a>, Defect> {
        let mut seen = Envelope::default();
        let mut scanner = Scanner::document(value);
        let scanned = self.scan(&mut scanner, &mut seen);
        let marked = seen.marker.is_some_and(|marker| marker.0 == b"true");
        match (scanned, seen.metadata, seen.message) {
            (Ok(true), Some(metadata), Some(message)) if metadata.is_complete() => {
                let form = if marked { RESERIALIZED } else { DOCUMENTED };
                metadata.into_content(&self.names, form, message.0)
            }
            (Ok(true), Some(metadata), _) if marked => Err(metadata.incomplete(&self.names)),
            (Err(Broken), metadata, _)
                if marked || metadata.as_ref().is_some_and(Metadata::is_telling) =>
            {
                let at = value.len() - scanner.rest.len();
                Err(malformed_envelope(format_args!(
                    "the envelope is not valid JSON from byte {at} on"
                )))
            }
            _ => Ok(Reading::NotMine),
        }
    }

    /// Returns false at the first member that an envelope cannot have. A repeated member is one:
    /// unwrapping would drop the bytes of the other.
    fn scan<'a>(&self, scanner: &mut Scanner<'a>, seen: &mut Envelope<'a>) -> Result<bool, Broken> {
        let mut object = scanner.object()?;
        while let Some(name) = object.next_name(scanner)? {
            if *name == *self.names.metadata_member.as_bytes() && seen.metadata.is_none() {
                let metadata = seen.metadata.insert(Metadata::default());
                if scanner.peek() == Some(b'{') {
                    metadata.scan(scanner)?;
                } else {
                    scanner.value()?;
                }
            } else if *name == *self.names.message_member.as_bytes() && seen.message.is_none() {
                seen.message = Some(scanner.value()?);
            } else if *name == *b"_w" && seen.marker.is_none() {
                seen.marker = Some(scanner.value()?);
            } else {
                return Ok(false);
            }
        }
        scanner.end().map(|()| true)
    }
}

#[derive(Default)]
struct Envelope<'a> {
    marker: Option<Raw<'a>>,
    metadata: Option<Metadata<'a>>,
    message: Option<Raw<'a>>,
}

#[derive(Default)]
struct Metadata<'a> {
    message_id: Option<Raw<'a>>,
    id: Option<Raw<'a>>,
    timestamp: Option<Raw<'a>>,
    /// Set on seeing each name, even if the text breaks before its value.
    names_message_id: bool,
    names_id: bool,
    names_timestamp: bool,
    extras: Vec<Header<'a>>,
}

impl<'a> Metadata<'a> {
    fn scan(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Broken> {
        let mut object = scanner.object()?;
        while let Some(name) = object.next_name(scanner)? {
            self.names_message_id |= *name == *b"messageId";
            self.names_id |= *name == *b"id";
            self.names_timestamp |= *name == *b"timestamp";
            if *name == *b"externalMetadata" && scanner.peek() == Some(b'{') {
                let mut external = scanner.object()?;
                while let Some(name) = external.next_name(scanner)? {
                    self.add_extra(name, scanner.value()?);
                }
                continue;
            }
            let value = scanner.value()?;
            match &*name {
                b"timestamp" => self.timestamp = Some(value),
                b"id" if value.is_string() => self.id = Some(value),
                b"messageId" if value.is_string() => self.message_id = Some(value),

                _ => self.add_extra(name, value),
            }
        }
        Ok(())
    }

    /// Keeps one more than the limit, which is enough for `into_content` to refuse the record.
    fn add_extra(&mut self, name: Cow<'a, [u8]>, value: Raw<'a>) {
        if !value.is_null() && self.extras.len() <= MAX_EXTRAS {
            self.extras.push(Header { name, value: Some(value.text()) });
        }
    }

    fn is_complete(&self) -> bool {
        self.timestamp.is_some() && self.message_id.or(self.id).is_some()
    }

    /// Names the member that the envelope lacks.
    fn incomplete(&self, names: &JsonReader) -> Defect {
        let member = match (self.timestamp, self.message_id.or(self.id)) {
            (None, _) => format!("`{}.timestamp`", names.metadata_member),
            (_, None) => format!("a string at `{}.id`", names.metadata_member),
            _ => format!("`{}`", names.message_member),
        };
        malformed_envelope(format_args!("the envelope lacks {member}"))
    }

    /// Whether what was seen before the text broke marks it as an envelope.
    fn is_telling(&self) -> bool {
        self.names_message_id || (self.names_id && self.names_timestamp)
    }

    fn into_content(
        mut self,
        names: &JsonReader,
        form: &'static str,
        payload: &'a [u8],
    ) -> Result<Reading<'a>, Defect> {
        let (Some(id), Some(timestamp)) = (self.message_id.or(self.id), self.timestamp) else {
            return Err(self.incomplete(names));
        };
        if let (Some(_), Some(other)) = (self.message_id, self.id) {
            self.add_extra(Cow::Borrowed(b"id"), other);
        }
        let mut content = Content::in_body(form);
        content.set_id(id.text())?;
        let field = format_args!("`{}.timestamp`", names.metadata_member);
        content.received_at = Some(TimeUnit::Millis.parse_field(field, &timestamp.text())?);
        content.payload = Some(Cow::Borrowed(payload));
        // The last goes through the check of the limit.
        let last = self.extras.pop();
        content.extras = self.extras;
        last.into_iter().try_for_each(|extra| content.add_extra(extra))?;
        Ok(Reading::Content(content))
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::damage;
    use super::*;

    #[test]
    fn the_shortcut_agrees_with_the_long_way() {
        let (reader, mut random) =
            (Reader::new(&JsonReader::default()), fastrand::Rng::with_seed(1));
        let mut shortcuts = 0;
        for extras in ["", r#""a":"b""#, r#""a":"","id":"}}","a":"c""#].iter().cycle().take(60_000)
        {
            let metadata = format!(
                r#"{{"timestamp":1439129947000,"id":"b0","externalMetadata":{{{extras}}}}}"#
            );
            let mut value =
                format!(r#"{{"_w":true,"metadata":{metadata},"message":{{}}}}"#).into_bytes();
            damage(&mut value, &mut random);
            if let Some(content) = reader.usual(&value) {
                let expected = Ok::<_, Defect>(Reading::Content(content));
                assert_eq!(
                    format!("{:?}", reader.any(&value)),
                    format!("{expected:?}"),
                    "{}",
                    value.escape_ascii()
                );
                shortcuts += 1;
            }
        }
        assert!(shortcuts > 20_000, "{shortcuts}");
    }
}
