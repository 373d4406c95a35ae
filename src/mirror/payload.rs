//! A second opinion on whether a payload survived, from parsers that the readers do not rely on.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::avro::decode::Decoder;
use crate::avro::{KnownSchemas, split_prefix};
use crate::reader::SchemaRef;
use crate::topology::{Facts, ValueStyle};

/// Decodes one topic's Avro values with `apache-avro`.
#[derive(Default)]
pub(crate) struct Decoders(HashMap<(Option<i32>, Option<i32>), Option<Decoder>>);

impl Decoders {
    pub fn decode(&mut self, known: &KnownSchemas, schema: SchemaRef, value: &[u8]) -> Vec<Value> {
        let Some(decoder) = self.decoder(known, schema) else { return Vec::new() };
        datums(value).filter_map(|datum| decoder.decode(datum).ok()).collect()
    }

    fn decoder(&mut self, known: &KnownSchemas, schema: SchemaRef) -> Option<&Decoder> {
        let create = || {
            let named = || {
                schema.version.and_then(|v| known.by_version(v)).or_else(|| known.by_id(schema.id?))
            };
            Decoder::new(known.sole().or_else(named)?).ok()
        };
        self.0.entry((schema.version, schema.id)).or_insert_with(create).as_ref()
    }

    /// `None` where there is no way to tell: a user's own reader or step made the value, or
    /// `apache-avro` cannot decode the source's.
    pub fn survived(
        &mut self,
        known: &KnownSchemas,
        style: Option<ValueStyle>,
        facts: &Facts,
        source: &[u8],
        mirrored: &[u8],
    ) -> Option<bool> {
        match (style?, facts.body_form, facts.schema) {
            _ if facts.has_new_prefix => {
                let rest = |value| split_prefix(value).map(|(_, rest)| rest);
                Some(rest(source) == rest(mirrored))
            }
            (ValueStyle::Original, ..) | (_, None, _) => Some(source == mirrored),
            (_, Some(form), _) if crate::reader::JSON_FORMS.contains(&form) => {
                Some(is_tail(source, mirrored) || is_member(source, mirrored))
            }
            (_, Some(_), _) if !facts.is_avro => None,
            (_, Some(_), schema) => {
                let (decoder, mut survived) = (self.decoder(known, schema?)?, None);
                for before in datums(source) {
                    for after in datums(mirrored) {
                        survived = survived.max(decoder.is_same_but_metadata(before, after));
                        if survived == Some(true) {
                            return survived;
                        }
                    }
                }
                survived
            }
        }
    }
}

/// A value can begin like a prefix by itself, so there may be two ways to decode it.
fn datums(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_prefix(value).map(|(_, datum)| datum).into_iter().chain([value])
}

fn is_member(envelope: &[u8], payload: &[u8]) -> bool {
    let envelope = envelope.strip_prefix(b"\xef\xbb\xbf").unwrap_or(envelope);
    match serde_json::from_slice::<HashMap<String, &RawValue>>(envelope) {
        Ok(members) => {
            members.values().any(|member| member.get().as_bytes() == payload.trim_ascii())
        }
        // `RawValue` needs UTF-8, which an envelope need not be.
        Err(_) => !payload.is_empty() && memchr::memmem::find(envelope, payload).is_some(),
    }
}

/// For what Hermes concatenated, which need not be JSON.
fn is_tail(envelope: &[u8], payload: &[u8]) -> bool {
    let head =
        envelope.trim_ascii_end().strip_suffix(b"}").and_then(|rest| rest.strip_suffix(payload));
    head.is_some_and(|head| head.ends_with(b"\":"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_payload_is_noticed() {
        let envelope = br#"{"metadata":{"id":"a"},"message":{"n":1.10}}"#;
        assert!(is_member(envelope, br#"{"n":1.10}"#) && is_tail(envelope, br#"{"n":1.10}"#));
        for changed in [&br#"{"n":1.1}"#[..], br#""n":1.10}"#, b""] {
            assert!(!is_member(envelope, changed) && !is_tail(envelope, changed));
        }
    }

    #[test]
    fn only_one_map_of_an_avro_record_may_be_blanked() {
        let map = r#"{"type":"map","values":"string"}"#;
        let schema = format!(
            r#"{{"type":"record","name":"r","fields":[{{"name":"n","type":"int"}},
            {{"name":"tags","type":{map}}},{{"name":"__metadata","type":["null",{map}]}}]}}"#
        );
        let decoder = Decoder::new(&crate::avro::Schema::parse(&schema, &[]).unwrap()).unwrap();
        let tags = &b"\x02\x02a\x02b\x00"[..];
        let before = [&[2], tags, &[2], tags].concat();
        let cases: [(&[&[u8]], bool); 7] = [
            (&[&before], true),
            (&[&[2], tags, &[0]], true),
            (&[&[2], tags, &[2, 0]], true),
            (&[&[4], tags, &[0]], false),
            (&[&[2], &[0], &[0]], false),
            (&[&[2], tags, &[0, 0]], false),
            (&[&[2], tags], false),
        ];
        for (after, is_same) in cases {
            assert_eq!(
                decoder.is_same_but_metadata(&before, &after.concat()),
                Some(is_same),
                "{after:?}"
            );
        }
        assert_eq!(decoder.is_same_but_metadata(&before[..4], &before), None);
    }
}
