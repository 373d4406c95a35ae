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
    /// A value can begin like a prefix by itself, so there may be two ways to decode it.
    pub fn decode(&mut self, known: &KnownSchemas, schema: SchemaRef, value: &[u8]) -> Vec<Value> {
        let create = || {
            let named = || {
                schema.version.and_then(|v| known.by_version(v)).or_else(|| known.by_id(schema.id?))
            };
            Decoder::new(known.sole().or_else(named)?).ok()
        };
        let Some(decoder) = self.0.entry((schema.version, schema.id)).or_insert_with(create) else {
            return Vec::new();
        };
        let datums = split_prefix(value).map(|(_, datum)| datum).into_iter().chain([value]);
        datums.filter_map(|datum| decoder.decode(datum).ok()).collect()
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
            (ValueStyle::Original, ..) | (_, None, _) => Some(source == mirrored),
            (_, Some(form), _) if crate::reader::JSON_FORMS.contains(&form) => {
                Some(is_member(source, mirrored) || is_tail(source, mirrored))
            }
            (_, Some(_), _) if !facts.is_avro => None,
            (_, Some(_), schema) => {
                let (before, after) =
                    (self.decode(known, schema?, source), self.decode(known, schema?, mirrored));
                (!before.is_empty()).then(|| {
                    before
                        .iter()
                        .any(|before| after.iter().any(|after| is_same_but_metadata(before, after)))
                })
            }
        }
    }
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

/// At most one top-level field may differ: a map or a null that has become null or an empty map.
fn is_same_but_metadata(before: &Value, after: &Value) -> bool {
    let (Some(before), Some(after)) = (before.as_object(), after.as_object()) else {
        return before == after;
    };
    let mut changed = before.values().zip(after.values()).filter(|(before, after)| before != after);
    let is_blanked = |(before, after): (&Value, &Value)| {
        (before.is_object() && after.is_null())
            || ((before.is_object() || before.is_null()) && *after == serde_json::json!({}))
    };
    changed.next().is_none_or(is_blanked) && changed.next().is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_payload_is_noticed() {
        let envelope = br#"{"metadata":{"id":"a"},"message":{"n":1.10}}"#;
        assert!(is_member(envelope, br#"{"n":1.10}"#) && is_tail(envelope, br#"{"n":1.10}"#));
        for changed in [&br#"{"n":1.1}"#[..], br#""n":1.10}"#, b""] {
            assert!(!is_member(envelope, changed) && !is_tail(envelope, changed));
        }
        let before = json!({"n": 1, "tags": {"a": "b"}, "__metadata": {"messageId": "a"}});
        assert!(is_same_but_metadata(
            &before,
            &json!({"n": 1, "tags": {"a": "b"}, "__metadata": null})
        ));
        assert!(!is_same_but_metadata(
            &before,
            &json!({"n": 2, "tags": {"a": "b"}, "__metadata": null})
        ));
        assert!(!is_same_but_metadata(&before, &json!({"n": 1, "tags": {}, "__metadata": null})));
    }
}
