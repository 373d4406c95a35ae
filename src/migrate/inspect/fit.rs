//! Tries further readers on a topic's sample, and picks the one that reads what the defaults do not.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::survey::Survey;
use crate::log;
use crate::reader::{MessageContentReaderFactory, NamedReader};
use crate::record::{Reason, Record};
use crate::schema::Schemas;
use crate::topology::{IdSource, Outcome, WaitingProcessor};

/// Any bytes look like some format now and then, so a reader must explain one record in this many.
const LEAST_SHARE: usize = 10;

/// A reader that may be proposed.
#[derive(Clone)]
pub(crate) struct Candidate {
    /// Its entry in a stream's `readers`, as YAML on one line.
    pub entry: String,
    pub reader: NamedReader,
    /// It is not tried on a topic that has a record for which this is false.
    pub suits: fn(&Record) -> bool,
}

impl Candidate {
    /// One that is tried on every topic.
    pub fn new(entry: String, reader: NamedReader) -> Self {
        Self { entry, reader, suits: |_| true }
    }
}

/// What some readers make of one record.
#[derive(Clone, Copy, Default, PartialEq)]
struct Finding {
    /// An id, or metadata that cannot be read.
    has_metadata: bool,
    is_unwrapped: bool,
    is_set_aside: bool,
}

/// The readers to list in place of the defaults, if there is a better choice. It notes in the survey
/// how many records each candidate has read.
pub(super) fn choose_readers(
    schemas: &Schemas,
    candidates: &[Candidate],
    sample: &[Record],
    survey: &mut Survey,
) -> Result<Vec<Candidate>> {
    let by_default = findings(schemas, survey, None, sample)?;
    let values = sample.iter().filter(|record| record.value.is_some()).count();
    let mut best: Option<(usize, &Candidate)> = None;
    for candidate in candidates.iter().filter(|candidate| sample.iter().all(candidate.suits)) {
        let found = match findings(schemas, survey, Some(&candidate.reader), sample) {
            Ok(found) => found,
            Err(error) => {
                let (name, topic) = (candidate.reader.name(), &survey.topic);
                log::warn!("cannot try the reader `{name}` on `{topic}`: {error:#}");
                continue;
            }
        };
        let (mut read, mut gains, mut losses) = (0, 0, 0);
        for (own, default) in found.iter().zip(&by_default) {
            read += u64::from(own.has_metadata || own.is_unwrapped);
            // What Hermes' readers understand is Hermes', whatever else can be made of it.
            if !default.is_unwrapped {
                gains += usize::from(own.is_unwrapped)
                    + usize::from(own.has_metadata && !default.has_metadata);
            }
            losses += usize::from(own.is_set_aside && !default.is_set_aside);
        }
        survey.tried_readers.insert(candidate.entry.clone(), read);
        let fits = gains > losses && read as usize * LEAST_SHARE >= values;
        if fits && best.is_none_or(|(most, _)| gains - losses > most) {
            best = Some((gains - losses, candidate));
        }
    }
    let Some((_, chosen)) = best else { return Ok(Vec::new()) };
    if by_default.iter().all(|finding| *finding == Finding::default()) {
        return Ok(vec![chosen.clone()]);
    }
    // Hermes' envelope wins over all, as it does where no reader is listed.
    let named = |reader: NamedReader| Candidate::new(reader.name().to_owned(), reader);
    Ok(vec![named(NamedReader::body()), chosen.clone(), named(NamedReader::headers())])
}

/// False for a value that has a `payload` beside other members than Kafka Connect's `JsonConverter` writes.
pub(crate) fn suits_connect(record: &Record) -> bool {
    let members =
        record.value.as_deref().map(serde_json::from_slice::<BTreeMap<String, IgnoredAny>>);
    match members {
        Some(Ok(members)) if members.contains_key("payload") => {
            members.keys().eq(["payload", "schema"])
        }
        _ => true,
    }
}

/// Without `reader`, those of the default readers.
fn findings(
    schemas: &Schemas,
    survey: &Survey,
    reader: Option<&NamedReader>,
    sample: &[Record],
) -> Result<Vec<Finding>> {
    let route = survey.route(reader)?;
    let mut processor = WaitingProcessor::new(&route, schemas);
    let mut findings = Vec::new();
    for record in sample {
        findings.push(processor.process(record, |outcome| match outcome {
            Outcome::Mirror(mirrored, facts) => Finding {
                has_metadata: facts.id_source != IdSource::Neither,
                is_unwrapped: mirrored.value != record.value,
                is_set_aside: false,
            },
            // The reader knows the format, and the survey will show what it cannot read there.
            Outcome::DeadLetter(defect) if defect.reason() == Reason::BadMetadata => {
                Finding { has_metadata: true, ..Finding::default() }
            }
            Outcome::DeadLetter(_) => Finding { is_set_aside: true, ..Finding::default() },
            Outcome::Filtered(_) => Finding::default(),
        })?);
    }
    Ok(findings)
}
