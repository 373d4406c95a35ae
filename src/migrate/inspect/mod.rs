//! Samples topics, and works out what they hold and how to read them.

mod fit;
mod survey;
mod trial;

use std::collections::HashMap;

use anyhow::Result;

use self::fit::choose_readers;
pub(crate) use self::fit::{Candidate, suits_connect};
pub(crate) use self::survey::{Example, GroupSurvey, Survey};
use self::trial::Trial;
use super::OnProgress;
use super::migration::Migration;
use super::sample::Sample;
use crate::avro::{SchemaName, split_prefix};
use crate::batch::Codec;
use crate::kafka::Scanner;
use crate::log;
use crate::mirror::SourceTopic;
use crate::protocol::{Lookup, Span};
use crate::reader::{HeaderNames, SCHEMA_ID_HEADER, is_json};
use crate::record::{Partition, Record};
use crate::schema::TypedSubject;
use crate::topology::Mode;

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
    candidates: &[Candidate],
    mut dump: impl FnMut(&Record) -> Result<()>,
    progress: OnProgress,
) -> Result<Inspection> {
    let spans =
        migration.clusters().source.spans(&migration.source_partitions(), Lookup::StableEnd)?;
    let groups = survey_groups(migration, &spans).inspect_err(|error| {
        log::warn!("cannot list the consumer groups: {error}");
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
        let mut survey =
            survey_topic(migration, &mut scanner, topic, spans, size, candidates, &mut dump)?;
        survey.groups = readers.remove(&*survey.topic).unwrap_or_default();
        topics.push(survey);
    }
    Ok(Inspection { topics, groups: groups.ok() })
}

fn survey_groups(migration: &Migration, spans: &[Span]) -> Result<Vec<GroupSurvey>> {
    let ends: HashMap<&Partition, _> =
        spans.iter().map(|span| (&span.partition, span.to)).collect();
    let (mut surveys, all_topics) = (Vec::new(), migration.clusters().source.topic_names()?);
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
            let internal_topics = internal_topics(&group, &all_topics);
            surveys.push(GroupSurvey { group, state, members, lag, topics, internal_topics });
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
    candidates: &[Candidate],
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

    let schemas = &migration.job().schemas;
    // Hermes' suffix says whose it is, and so may a topic that has no records yet.
    let is_hermes = survey.topic.ends_with("_avro") || survey.content_type == "unknown";
    let is_readable = !matches!(survey.content_type, "protobuf" | "json_schema");
    let mut readers = Vec::new();
    if is_readable {
        readers = choose_readers(schemas, candidates, &ends, &mut survey)?;
    }
    let mut copying = Trial::new(schemas, Survey { mode: Mode::Copy, ..survey.clone() }, &[])?;
    let mut reading = is_readable.then(|| Trial::new(schemas, survey, &readers)).transpose()?;
    let mut try_out = |record: &Record<'static>, codec: Option<Codec>| -> Result<bool> {
        let mut is_sound = true;
        for trial in reading.iter_mut().chain([&mut copying]) {
            codec.into_iter().for_each(|codec| trial.count_codec(codec));
            is_sound &= trial.add(record)?;
        }
        Ok(is_sound)
    };
    for record in &ends {
        try_out(record, None)?;
        dump(record)?;
    }
    let mut dumped = 0;
    sample.read_between(scanner, size.between, |record, codec| {
        if !try_out(&record, Some(codec))? && dumped < DUMPED_FAILURES {
            dumped += 1;
            dump(&record)?;
        }
        Ok(())
    })?;
    Ok(reading.filter(|trial| is_hermes || trial.has_metadata()).unwrap_or(copying).finish())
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
    if let Some(framing) = find_framing(migration, sample, survey)? {
        survey.is_framed = true;
        survey.content_type = match &*framing.schema_type {
            "PROTOBUF" => "protobuf",
            "JSON" => "json_schema",
            _ => "avro",
        };
        if survey.content_type != "avro" {
            survey.subject = Some(framing.name);
            return Ok(());
        }
        survey.subject.get_or_insert(framing.name);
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

/// The schema that the newest value names as Confluent's serializers do, if most values name one.
fn find_framing(
    migration: &Migration,
    sample: &[Record],
    survey: &Survey,
) -> Result<Option<TypedSubject>> {
    let id_of = |record: &Record| {
        let (id, _) = split_prefix(record.header(SCHEMA_ID_HEADER).or(record.value.as_deref())?)?;
        (id > 0).then_some(id)
    };
    let values = Vec::from_iter(sample.iter().filter(|record| record.value.is_some()));
    let ids = Vec::from_iter(values.iter().filter_map(|record| id_of(record)));
    let Some(id) =
        ids.last().filter(|_| 2 * ids.len() > values.len() && !survey.topic.ends_with("_avro"))
    else {
        return Ok(None);
    };
    let subject = survey.subject.clone().unwrap_or_else(|| format!("{}-value", survey.topic));
    // Not every registry says which subjects have an id, and the survey is worth having without.
    let found = migration.job().schemas.typed_subject(SchemaName::Id(*id), &subject);
    Ok(found
        .inspect_err(|error| log::warn!("cannot tell the schema of `{}`: {error:#}", survey.topic))
        .unwrap_or_default())
}

/// Kafka Streams names its topics after its group. A sink's group is named after its connector, whose settings lie in Connect's topics.
fn internal_topics(group: &str, all: &[String]) -> Vec<String> {
    let is_of_streams = |topic: &str| {
        topic.strip_prefix(group).is_some_and(|rest| {
            rest.starts_with('-')
                && (rest.ends_with("-changelog") || rest.ends_with("-repartition"))
        })
    };
    let is_of_connect = |topic: &str| {
        group.starts_with("connect-")
            && ["connect-config", "connect-offset", "connect-status"]
                .iter()
                .any(|part| topic.contains(part))
    };
    all.iter().filter(|topic| is_of_streams(topic) || is_of_connect(topic)).cloned().collect()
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
