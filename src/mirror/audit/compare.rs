//! Holds one mirror record against its source.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use crate::avro::{KnownSchemas, Schema};
use crate::mirror::payload::Decoders;
use crate::reader::{Rules, SchemaRef};
use crate::record::{Defect, Header, Reason, Record, is_same_timestamp};
use crate::topology::{Facts, Outcome, ValueStyle, WaitingProcessor};

/// A second parser finds faults in our readers, not damage to a mirror, and costs most of an audit. So it
/// sees the first records of each form and schema, and one in this many of the rest.
const SAMPLE_INTERVAL: u64 = 200;
const FIRST_OF_EACH_FORM: u64 = 1000;

pub(super) enum Verdict {
    Intact,
    /// The same as the pipeline's output, with no second opinion on the payload.
    CheckedOnce,
    /// What earlier rules made of it, with why today's would set it aside, if they would.
    ByEarlierRules(Option<Defect>),
    Altered(String),
    /// Today's topology would not mirror its source at all, so no copy can take its place.
    Unwanted(String),
}

pub(super) struct Comparer<'a> {
    pub processor: WaitingProcessor<'a>,
    /// By their rules and the newest version of the subject that they know.
    past_processors: HashMap<(Rules, i32), WaitingProcessor<'a>>,
    known: Arc<KnownSchemas>,
    decoders: Decoders,
    /// `None` if all copies get a second opinion.
    sampled: Option<Vec<Alike>>,
}

/// How many copies there have been of one form and schema.
struct Alike {
    form: Option<&'static str>,
    schema: Option<SchemaRef>,
    count: u64,
}

/// Why a mirror record is not what a processor makes of its source.
struct Mismatch {
    how: String,
    defect: Option<Defect>,
    /// A version that was registered since may fit too, and so have changed the outcome.
    is_guess: bool,
    is_unwanted: bool,
}

impl<'a> Comparer<'a> {
    pub fn new(processor: WaitingProcessor<'a>, checks_all_twice: bool) -> Self {
        Self {
            processor,
            past_processors: HashMap::new(),
            known: Arc::default(),
            decoders: Decoders::default(),
            sampled: (!checks_all_twice).then(Vec::new),
        }
    }

    /// `may_be_earlier` says whether an earlier release may have written `mirrored`.
    pub fn compare(
        &mut self,
        source: &Record,
        mirrored: &Record,
        may_be_earlier: bool,
    ) -> Result<Verdict> {
        let style = self.processor.route().value_style();
        let mismatch = match hold_against(&mut self.processor, source, mirrored)? {
            Ok(facts) => return Ok(self.second_opinion(style, &facts, source, mirrored)),
            Err(mismatch) => mismatch,
        };
        let known = self.processor.topic().schemas.known();
        // Schemas are fetched as records need them, and the past processors must have them too.
        if !Arc::ptr_eq(&known, &self.known) {
            self.past_processors.clear();
            self.known = Arc::clone(&known);
        }
        let mut versions: Vec<_> = known.versions().filter_map(Schema::version).collect();
        if mismatch.is_guess
            && let Some(facts) = self.find_past(Rules::Current, &versions, source, mirrored)?
        {
            return Ok(self.second_opinion(style, &facts, source, mirrored));
        }
        // Earlier rules copied Avro as it was where the registry refused them its subject.
        versions.extend([i32::MAX, 0]);
        if may_be_earlier && self.find_past(Rules::Earlier, &versions, source, mirrored)?.is_some()
        {
            return Ok(Verdict::ByEarlierRules(mismatch.defect));
        }
        Ok(if mismatch.is_unwanted {
            Verdict::Unwanted(mismatch.how)
        } else {
            Verdict::Altered(mismatch.how)
        })
    }

    /// Looks for a time, by the subject's newest version then, at which these rules made `mirrored`.
    fn find_past(
        &mut self,
        rules: Rules,
        versions: &[i32],
        source: &Record,
        mirrored: &Record,
    ) -> Result<Option<Facts>> {
        for &version in versions {
            let past = self.past_processors.entry((rules, version));
            let past = past.or_insert_with(|| self.processor.as_of(rules, version));
            if let Ok(facts) = hold_against(past, source, mirrored)? {
                return Ok(Some(facts));
            }
        }
        Ok(None)
    }

    fn is_due_for_second_opinion(&mut self, facts: &Facts) -> bool {
        let Some(sampled) = &mut self.sampled else { return true };
        let (form, schema) = (facts.body_form, facts.schema);
        let Some(Alike { count, .. }) =
            sampled.iter_mut().find(|alike| alike.form == form && alike.schema == schema)
        else {
            sampled.push(Alike { form, schema, count: 1 });
            return true;
        };
        *count += 1;
        *count <= FIRST_OF_EACH_FORM || count.is_multiple_of(SAMPLE_INTERVAL)
    }

    fn second_opinion(
        &mut self,
        style: Option<ValueStyle>,
        facts: &Facts,
        source: &Record,
        mirrored: &Record,
    ) -> Verdict {
        if !self.is_due_for_second_opinion(facts) {
            return Verdict::CheckedOnce;
        }
        let survived = match (source.value.as_deref(), mirrored.value.as_deref()) {
            (Some(before), Some(after)) => self.decoders.survived(
                &self.processor.topic().schemas.known(),
                style,
                facts,
                before,
                after,
            ),
            (Some(_), None) if facts.makes_tombstone => None,
            (before, after) => Some(before == after),
        };
        match survived {
            Some(true) => Verdict::Intact,
            Some(false) => Verdict::Altered("the value is the pipeline's, but a second parser finds another payload in the source".into()),
            None => Verdict::CheckedOnce,
        }
    }
}

fn hold_against(
    processor: &mut WaitingProcessor,
    source: &Record,
    mirrored: &Record,
) -> Result<Result<Facts, Mismatch>> {
    processor.process(source, |outcome| {
        let held = match &outcome {
            Outcome::Mirror(expected, facts) => match difference(expected, mirrored) {
                None => Ok(*facts),
                Some(how) => {
                    let is_guess = facts.schema.is_some_and(|schema| schema.guessed);
                    Err(Mismatch { how, defect: None, is_guess, is_unwanted: false })
                }
            },
            Outcome::DeadLetter(defect) => Err(Mismatch {
                how: format!("the topology makes a dead letter of it ({defect})"),
                is_guess: defect.reason() == Reason::AmbiguousSchema,
                defect: Some(defect.clone()),
                is_unwanted: true,
            }),
            Outcome::Filtered(_) => Err(Mismatch {
                how: "the topology filters it out".into(),
                defect: None,
                is_guess: false,
                is_unwanted: true,
            }),
        };
        outcome.recycle();
        held
    })
}

fn difference(expected: &Record, actual: &Record) -> Option<String> {
    let counts = |header: &&Header| {
        // Format 1 gave a CloudEvent this type whatever its value was.
        let is_invented = **header == Header::named("content-type", &b"application/json"[..])
            && expected.header("ce_id").is_some()
            && expected.header("content-type").is_none();
        !is_invented && !header.is_added_out_of_turn()
    };
    let parts = [
        ("key", expected.key == actual.key),
        ("value", expected.value == actual.value),
        (
            "headers",
            expected.headers == actual.headers
                || expected.headers.iter().filter(counts).eq(actual.headers.iter().filter(counts)),
        ),
        ("timestamp", is_same_timestamp(expected.timestamp, actual.timestamp)),
    ];
    let different: Vec<_> =
        parts.into_iter().filter(|(_, is_same)| !is_same).map(|(part, _)| part).collect();
    (!different.is_empty()).then(|| format!("differs in: {}", different.join(", ")))
}
