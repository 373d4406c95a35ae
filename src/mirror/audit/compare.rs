//! Holds one mirror record against its source.

use anyhow::Result;

use crate::avro::split_prefix;
use crate::mirror::payload::Decoders;
use crate::record::{Header, Record, is_same_timestamp};
use crate::topology::{Facts, Outcome, ValueStyle, WaitingProcessor};

pub(super) enum Verdict {
    Intact,
    /// The same as the pipeline's output, with no second opinion on the payload.
    CheckedOnce,
    Altered(String),
}

pub(super) struct Comparer<'a> {
    pub processor: WaitingProcessor<'a>,
    pub decoders: Decoders,
}

impl Comparer<'_> {
    pub fn compare(&mut self, source: &Record, mirrored: &Record) -> Result<Verdict> {
        let style = self.processor.route().value_style();
        let names = self.processor.topic().header_names.clone();
        let schema_headers = [
            &*names.schema_version,
            &names.schema_id,
            "schemaVersion",
            "schemaId",
            "ce_dataschema",
        ];
        let compared = self.processor.process(source, |outcome| match outcome {
            Outcome::Mirror(expected, facts) => {
                // A version registered since then may fit too, and so be today's guess.
                let is_guess = facts.schema.is_some_and(|schema| schema.guessed);
                let ignored = if is_guess { &schema_headers[..] } else { &[] };
                difference(
                    &expected,
                    mirrored,
                    ignored,
                    is_guess && style == Some(ValueStyle::Confluent),
                )
                .map_or(Ok(facts), Err)
            }
            Outcome::DeadLetter(defect) => {
                Err(format!("the topology makes a dead letter of it ({defect})"))
            }
            Outcome::Filtered(_) => Err("the topology filters it out".into()),
        })?;
        Ok(compared.map_or_else(Verdict::Altered, |facts| {
            self.second_opinion(style, &facts, source, mirrored)
        }))
    }

    fn second_opinion(
        &mut self,
        style: Option<ValueStyle>,
        facts: &Facts,
        source: &Record,
        mirrored: &Record,
    ) -> Verdict {
        let survived = match (source.value.as_deref(), mirrored.value.as_deref()) {
            (Some(before), Some(after)) => self.decoders.survived(
                &self.processor.topic().schemas.known(),
                style,
                facts,
                before,
                after,
            ),
            (before, after) => Some(before == after),
        };
        match survived {
            Some(true) => Verdict::Intact,
            Some(false) => Verdict::Altered("the value is the pipeline's, but a second parser finds another payload in the source".into()),
            None => Verdict::CheckedOnce,
        }
    }
}

fn difference(
    expected: &Record,
    actual: &Record,
    ignored_headers: &[&str],
    ignore_prefix: bool,
) -> Option<String> {
    fn value<'r>(record: &'r Record, ignore_prefix: bool) -> Option<&'r [u8]> {
        let value = record.value.as_deref()?;
        Some(split_prefix(value).filter(|_| ignore_prefix).map_or(value, |(_, datum)| datum))
    }
    let counts = |header: &&Header| {
        // Format 1 gave a CloudEvent this type whatever its value was.
        let is_invented = **header == Header::named("content-type", &b"application/json"[..])
            && expected.header("ce_id").is_some()
            && expected.header("content-type").is_none();
        !is_invented
            && !header.is_added_by_replay()
            && !ignored_headers.iter().any(|name| header.is(name))
    };
    let parts = [
        ("key", expected.key == actual.key),
        ("value", value(expected, ignore_prefix) == value(actual, ignore_prefix)),
        (
            "headers",
            expected.headers.iter().filter(counts).eq(actual.headers.iter().filter(counts)),
        ),
        ("timestamp", is_same_timestamp(expected.timestamp, actual.timestamp)),
    ];
    let different: Vec<_> =
        parts.into_iter().filter(|(_, is_same)| !is_same).map(|(part, _)| part).collect();
    (!different.is_empty()).then(|| format!("differs in: {}", different.join(", ")))
}
