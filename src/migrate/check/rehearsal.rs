//! Runs a sample of each source through the topology, to foresee what `run` will do with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::checklist::Checklist;
use crate::avro::{RecordPart, Subjects, split_prefix};
use crate::batch::Codec;
use crate::clock::now_ms;
use crate::discovery::{Forecast, Severity, mirror_limits};
use crate::job::{Clusters, Job};
use crate::kafka::Scanner;
use crate::migrate::sample::Sample;
use crate::mirror::{ClusterView, SourceTopic, TimeDoubt};
use crate::protocol::{Limits, Lookup};
use crate::reader::is_json;
use crate::record::{Defect, Reason, Record};
use crate::topology::{IdSource, Outcome, WaitingProcessor};

/// From each end of a topic.
const RECORDS: u32 = 50;
/// One fetch serves many topics, but each keeps a processor and its schemas meanwhile.
const TOPICS_AT_ONCE: usize = 100;

/// What the sample of one topic has shown.
struct Rehearsal<'a> {
    topic: &'a SourceTopic,
    processor: WaitingProcessor<'a>,
    limits: Limits,
    sampled: u64,
    is_avro: bool,
    /// How many values were read with their Avro schema.
    decoded: u64,
    /// This release has not begun on it, so its operator may not know of the rules that are new.
    is_new_to_this_release: bool,
    /// By their kind: how many records have each, and what to say about the first.
    concerns: BTreeMap<(Severity, &'static str), (u64, String)>,
}

/// What the samples say about the topics' schemas.
#[derive(Default)]
pub(super) struct Sampled {
    /// Those that turned out to hold Avro of an unknown schema.
    pub avro: BTreeSet<Arc<str>>,
    /// Those with Avro, and no sampled value whose schema was not found.
    pub all_decoded: BTreeSet<Arc<str>>,
}

pub(super) fn rehearse(
    job: &Job,
    clusters: &Clusters,
    view: &ClusterView,
    forecast: &Forecast,
    checklist: &mut Checklist,
) -> Result<Sampled> {
    let mut scanner = Scanner::new(&clusters.source);
    let mut found = Sampled::default();
    // A group that cannot be read has been reported already.
    let checkpoints = job.checkpoints(clusters, &view.partitions()).unwrap_or_default();
    for topics in view.topics.values().collect::<Vec<_>>().chunks(TOPICS_AT_ONCE) {
        let mut rehearsals = BTreeMap::new();
        for topic in topics {
            let first = checkpoints.get(&topic.partition(0));
            let is_new_to_this_release =
                first.is_none_or(|found| found.current_rules_from.is_none());
            rehearsals.insert(
                &*topic.route.source,
                Rehearsal { is_new_to_this_release, ..Rehearsal::new(job, topic, forecast) },
            );
        }
        plan(job, clusters, topics)?.read(&mut scanner, |record, codec| {
            match rehearsals.get_mut(&*record.topic) {
                Some(rehearsal) => rehearsal.try_out(job, &record, codec),
                None => Ok(()),
            }
        })?;
        for Rehearsal { topic, sampled, is_avro, decoded, concerns, .. } in rehearsals.into_values()
        {
            let name = &topic.route.source;
            for ((severity, _), (count, concern)) in concerns {
                checklist.add(
                    severity,
                    format!("`{name}`, {count} of {sampled} sampled record(s): {concern}"),
                );
            }
            if is_avro {
                found.avro.insert(Arc::clone(name));
            } else if decoded > 0 {
                found.all_decoded.insert(Arc::clone(name));
            }
        }
    }
    Ok(found)
}

fn plan(job: &Job, clusters: &Clusters, topics: &[&SourceTopic]) -> Result<Sample> {
    let partitions: Vec<_> = topics.iter().flat_map(|topic| topic.partitions()).collect();
    let firsts = job.first_positions(clusters, &partitions)?;
    let mut spans = clusters.source.spans(&partitions, Lookup::StableEnd)?;
    for span in &mut spans {
        span.from = span.from.max(firsts[&span.partition]);
    }
    let mut sample = Sample::default();
    for topic in spans.chunk_by(|one, next| one.partition.topic == next.partition.topic) {
        sample.add_topic(topic, RECORDS);
    }
    Ok(sample)
}

fn has_unclaimed_prefix(job: &Job, topic: &SourceTopic, source: &Record) -> bool {
    let is_framed =
        || job.schemas.counterparts(&topic.route.subjects())?.is_framed(RecordPart::Value);
    source.value.as_deref().and_then(split_prefix).is_some_and(|(id, _)| id > 0)
        && is_framed() == Some(false)
}

impl<'a> Rehearsal<'a> {
    fn new(job: &'a Job, topic: &'a SourceTopic, forecast: &Forecast) -> Self {
        Self {
            topic,
            processor: WaitingProcessor::new(&topic.route, &job.schemas),
            limits: mirror_limits(topic, forecast),
            sampled: 0,
            is_avro: false,
            decoded: 0,
            is_new_to_this_release: false,
            concerns: BTreeMap::new(),
        }
    }

    fn try_out(&mut self, job: &Job, source: &Record, source_codec: Codec) -> Result<()> {
        self.sampled += 1;
        let now = now_ms();
        let processed = self.processor.process(source, |outcome| match outcome {
            Outcome::Mirror(mirrored, facts) => Ok(Some((mirrored.into_owned(), facts))),
            Outcome::DeadLetter(defect) => Err(defect),
            Outcome::Filtered(_) => Ok(None),
        })?;
        let (mirrored, facts) = match processed {
            Ok(Some(processed)) => processed,
            Ok(None) => return Ok(()),
            Err(defect) => {
                self.is_avro |= defect.reason() == Reason::UnknownSchema;
                if self.is_new_to_this_release
                    && self.processor.was_mirrored_by_earlier_rules(source)?
                {
                    let (partition, offset) = (source.partition, source.offset);
                    let describe = || {
                        format!(
                            "metamirror 0.1.0 mirrored these, and this release sets them aside, as for partition {partition} offset {offset}: {defect}"
                        )
                    };
                    self.concerns
                        .entry((Severity::Failure, defect.reason().as_str()))
                        .or_insert_with(|| (0, describe()))
                        .0 += 1;
                } else {
                    self.note_dead_letter(source, &defect);
                }
                return Ok(());
            }
        };

        self.decoded += u64::from(facts.is_avro);
        let codec = self.topic.route.codec(job.target().codec()).unwrap_or(source_codec);
        if let Some(defect) = self.limits.likely_rejection(&mirrored, codec, now) {
            self.note_dead_letter(source, &defect);
        }
        let is_source_expired = self.topic.source.config().is_past_retention(source.timestamp, now);
        for doubt in TimeDoubt::about(&mirrored, &facts, &self.limits, now) {
            if doubt != TimeDoubt::Expired || !is_source_expired {
                self.note(doubt.into_str(), || doubt.to_string());
            }
        }
        let is_opaque = source.value.as_deref().is_some_and(|value| !is_json(value));
        if self.topic.route.translates_ids()
            && !facts.is_avro
            && has_unclaimed_prefix(job, self.topic, source)
        {
            self.note("prefix", || {
                "the value starts like a schema id, and is copied as it is since the topic is not known to be framed. If it is, name one of its subjects under `subject`".into()
            });
        }
        if is_opaque
            && !self.topic.route.is_copy()
            && facts.id_source == IdSource::Neither
            && !facts.is_avro
        {
            let subject = self.topic.route.subject();
            self.note("opaque", || {
                format!("no reader finds a message id, and the value is not JSON, so it is copied as it is. If it is Avro, the subject `{subject}` needs its schema")
            });
        } else if self.topic.route.lists_readers()
            && source.value.is_some()
            && facts.body_form.or(facts.header_form).is_none()
        {
            self.note("unread", || {
                "none of the listed readers recognizes these, so they pass whole".into()
            });
        }
        Ok(())
    }

    fn note_dead_letter(&mut self, source: &Record, defect: &Defect) {
        self.note(defect.reason().as_str(), || {
            format!(
                "a dead letter, as for partition {} offset {}: {defect}",
                source.partition, source.offset
            )
        });
    }

    fn note(&mut self, kind: &'static str, describe: impl FnOnce() -> String) {
        self.concerns.entry((Severity::Warning, kind)).or_insert_with(|| (0, describe())).0 += 1;
    }
}
