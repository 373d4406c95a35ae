//! Samples topics, and works out what they hold and how to read them.

mod survey;
mod trial;

use std::collections::HashMap;

use anyhow::Result;

pub(crate) use self::survey::{Example, GroupSurvey, Survey};
use self::trial::Trial;
use super::OnProgress;
use super::migration::Migration;
use super::sample::Sample;
use crate::kafka::Scanner;
use crate::mirror::SourceTopic;
use crate::protocol::{Lookup, Span};
use crate::reader::{HeaderNames, is_json};
use crate::record::{Partition, Record};

const WEIGHED_BYTES: u64 = 1 << 20;
/// Of a topic's dead letters between its ends, this many join the dump.
const DUMPED_FAILURES: usize = 20;

/// How many records of each topic to read.
#[derive(Clone, Copy)]
pub(crate) struct SampleSize {
    pub each_end: u32,
    pub between: u32,
}

pub(crate) struct Inspection {
    pub topics: Vec<Survey>,
    /// `None` if they cannot be listed.
    pub groups: Option<Vec<GroupSurvey>>,
}

pub(crate) fn run(
    migration: &Migration,
    size: SampleSize,
    mut dump: impl FnMut(&Record) -> Result<()>,
    progress: OnProgress,
) -> Result<Inspection> {
    let spans =
        migration.clusters().source.spans(&migration.source_partitions(), Lookup::StableEnd)?;
    let groups = survey_groups(migration, &spans).inspect_err(|error| {
        tracing::warn!("cannot list the consumer groups: {error}");
    });
    let mut readers = HashMap::<&str, Vec<String>>::new();
    for group in groups.iter().flatten() {
        for topic in &group.topics {
            readers.entry(topic).or_default().push(group.group.clone());
        }
    }
    let mut scanner = Scanner::new(&migration.clusters().source);
    let mut topics = Vec::new();
    let by_topic = spans.chunk_by(|one, next| one.partition.topic == next.partition.topic);
    for (topic, spans) in migration.topics().iter().zip(by_topic) {
        progress(topics.len() as u64, migration.topics().len() as u64);
        let mut survey = survey_topic(migration, &mut scanner, topic, spans, size, &mut dump)?;
        survey.groups = readers.remove(&*survey.topic).unwrap_or_default();
        topics.push(survey);
    }
    Ok(Inspection { topics, groups: groups.ok() })
}

fn survey_groups(migration: &Migration, spans: &[Span]) -> Result<Vec<GroupSurvey>> {
    let ends: HashMap<&Partition, _> =
        spans.iter().map(|span| (&span.partition, span.to)).collect();
    let mut surveys = Vec::new();
    for (group, details) in migration.clusters().source.groups()? {
        let (mut topics, mut lag) = (Vec::new(), 0);
        for (partition, checkpoint) in &details.checkpoints {
            if let Some(end) = ends.get(partition) {
                topics.push(partition.topic.to_string());
                lag += checkpoint.position.distance_to(*end);
            }
        }
        topics.dedup();
        if !topics.is_empty() {
            let state = if details.is_live { "live" } else { "empty" };
            let members = details.members.map(|members| members.count);
            surveys.push(GroupSurvey { group, state, members, lag, topics });
        }
    }
    Ok(surveys)
}

fn survey_topic(
    migration: &Migration,
    scanner: &mut Scanner,
    topic: &SourceTopic,
    spans: &[Span],
    size: SampleSize,
    dump: &mut impl FnMut(&Record) -> Result<()>,
) -> Result<Survey> {
    let offsets = spans.iter().map(|span| span.from.distance_to(span.to)).sum();
    let mut survey = Survey {
        topic: topic.route.source.to_string(),
        partitions: topic.source.partition_count(),
        compacted: topic.source.config().is_compacted(),
        offsets,
        estimated_bytes: bytes_per_offset(scanner, spans)?
            .map(|each| (each * offsets as f64) as u64),
        ..Survey::default()
    };
    let (mut sample, mut ends) = (Sample::default(), Vec::new());
    sample.add_topic(spans, size.each_end);
    sample.read(scanner, |record, codec| {
        *survey.codecs.entry(codec.into_str()).or_default() += 1;
        ends.push(record);
        Ok(())
    })?;
    ends.sort_by_key(|record| (record.partition, record.offset));
    classify(migration, &ends, &mut survey)?;

    let mut trial = Trial::new(&migration.job().schemas, survey)?;
    for record in &ends {
        trial.add(record)?;
        dump(record)?;
    }
    let mut dumped = 0;
    sample.read_between(scanner, size.between, |record, codec| {
        trial.count_codec(codec);
        if !trial.add(&record)? && dumped < DUMPED_FAILURES {
            dumped += 1;
            dump(&record)?;
        }
        Ok(())
    })?;
    Ok(trial.finish())
}

/// Finds the content type and the subject.
fn classify(migration: &Migration, sample: &[Record], survey: &mut Survey) -> Result<()> {
    let (names, has_suffix) = (HeaderNames::default(), survey.topic.ends_with("_avro"));
    let (mut marked, mut json, mut other) = (0, 0, 0);
    for (record, value) in
        sample.iter().filter_map(|record| Some((record, record.value.as_deref()?)))
    {
        match has_suffix || names.schema_of(record) != Ok(None) {
            true => marked += 1,
            false if is_json(value) => json += 1,
            false => other += 1,
        }
    }
    if has_suffix || marked > 0 || other > json {
        survey.subject = find_subject(migration, &survey.topic)?;
    }
    survey.is_unmarked_avro = survey.subject.is_some() && other > 0 && json == 0;
    survey.content_type = match (has_suffix || marked > 0 || survey.is_unmarked_avro, json, other) {
        (true, 0, _) => "avro",
        (true, ..) => "mixed",
        (false, 0, 0) => "unknown",
        (false, ..) if json >= other => "json",
        (false, ..) => "other",
    };
    Ok(())
}

/// Tries the names that Hermes and Confluent's serializers give to subjects.
fn find_subject(migration: &Migration, topic: &str) -> Result<Option<String>> {
    let name = topic.strip_suffix("_avro").unwrap_or(topic);
    let bare = name.split_once('_').map(|(_namespace, rest)| rest);
    let mut stems: Vec<_> = [Some(name), bare, Some(topic)].into_iter().flatten().collect();
    stems.dedup();
    for subject in stems.into_iter().flat_map(|stem| [stem.to_owned(), format!("{stem}-value")]) {
        if migration.job().schemas.version_count(&subject)? > 0 {
            return Ok(Some(subject));
        }
    }
    Ok(None)
}

/// Judged by the oldest batches of the longest partition.
fn bytes_per_offset(scanner: &mut Scanner, spans: &[Span]) -> Result<Option<f64>> {
    let Some(span) = spans.iter().max_by_key(|span| span.from.distance_to(span.to)) else {
        return Ok(None);
    };
    let (mut bytes, mut reached) = (0, span.from);
    scanner.weigh(span, |size, end| {
        (bytes, reached) = (bytes + size as u64, end);
        bytes < WEIGHED_BYTES
    })?;
    Ok(Some(bytes as f64 / span.from.distance_to(reached).max(1) as f64))
}
