//! What `inspect` finds out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;
use strum::VariantNames;

use crate::reader::{ContentType, NamedReader};
use crate::record::Record;
use crate::record::file::Line;
use crate::topology::{Facts, Field, Mode, Route, Topology};

/// The extras that carry a trace on, spelled as their propagators look them up: W3C's, Zipkin's and Jaeger's.
const TRACE_CONTEXT: [&str; 10] = [
    "traceparent",
    "tracestate",
    "baggage",
    "b3",
    "X-B3-TraceId",
    "X-B3-SpanId",
    "X-B3-ParentSpanId",
    "X-B3-Sampled",
    "X-B3-Flags",
    "uber-trace-id",
];

/// A consumer group that has offsets on the surveyed topics.
#[derive(Serialize)]
pub(crate) struct GroupSurvey {
    pub group: String,
    /// `live` or `empty`.
    pub state: &'static str,
    pub members: Option<usize>,
    pub lag: u64,
    pub topics: Vec<String>,
    /// Those in which its Kafka Streams application or Kafka Connect keeps state. Moving the group does not move them.
    pub internal_topics: Vec<String>,
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Survey {
    pub topic: String,
    pub partitions: i32,
    pub compacted: bool,
    /// Counts transaction markers and what compaction has removed too.
    pub offsets: u64,
    /// What the source takes on one replica, judged by a sample.
    pub estimated_bytes: Option<u64>,
    pub sampled: u64,
    /// Sampled records with the message id of a recent earlier one.
    pub repeated_ids: u64,
    /// Counts of sampled records, by their batches' codec.
    pub codecs: BTreeMap<&'static str, u64>,
    /// `json`, `avro`, `protobuf`, `json_schema`, `mixed`, `other`, or `unknown` for a topic with no values.
    pub content_type: &'static str,
    /// What is proposed for it. The figures below are those of that mode.
    pub mode: Mode,
    /// The entries of `readers` that are proposed, if the defaults will not do.
    pub readers: Vec<String>,
    /// For each further reader, how many of the oldest and newest records it has found an id or a payload in.
    pub tried_readers: BTreeMap<String, u64>,
    /// The extras with trace context that were seen, for `extras.unprefixed`.
    pub unprefixed: BTreeSet<&'static str>,
    /// The subject, if one with schemas was found.
    pub subject: Option<String>,
    /// Counts of sampled records, here and in the next three.
    pub forms: BTreeMap<String, u64>,
    pub schemas: BTreeMap<String, u64>,
    pub disagreements: BTreeMap<&'static str, u64>,
    pub dead_letters: BTreeMap<&'static str, Failing>,
    /// Of the sampled records that would be mirrored.
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub groups: Vec<String>,
    pub example: Option<Example>,
    /// The topic is Avro although neither its name nor its headers say so.
    #[serde(skip)]
    pub is_unmarked_avro: bool,
    /// Its values start with the id of a schema in `subject`.
    #[serde(skip)]
    pub is_framed: bool,
}

#[derive(Clone, Serialize)]
pub(crate) struct Failing {
    pub count: u64,
    /// Of the first, as are the next two.
    pub message: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Clone, Serialize)]
pub(crate) struct Example {
    pub before: Shown,
    pub after: Shown,
}

#[derive(Clone, Serialize)]
pub(crate) struct Shown {
    #[serde(flatten, serialize_with = "as_line")]
    pub record: Record<'static>,
    /// An Avro value, as JSON.
    pub decoded: Option<Value>,
}

fn as_line<S: serde::Serializer>(record: &Record, serializer: S) -> Result<S::Ok, S::Error> {
    Line::from(record).serialize(serializer)
}

impl Survey {
    /// How many sampled records would be dead letters.
    pub fn failing(&self) -> u64 {
        self.dead_letters.values().map(|failing| failing.count).sum()
    }

    /// The route that is proposed for the topic, with these readers.
    pub(super) fn route<'r>(
        &self,
        readers: impl IntoIterator<Item = &'r NamedReader>,
    ) -> Result<Route> {
        let mut builder = Topology::builder();
        let stream = builder.stream([&self.topic]);
        if let Some(subject) = &self.subject {
            stream.subject(subject);
        }
        if self.mode == Mode::Copy {
            stream.copy();
        } else {
            if self.is_unmarked_avro {
                stream.content_type(ContentType::Avro);
            }
            for reader in readers {
                stream.read_with(reader.clone());
            }
            stream.unprefixed_extras(TRACE_CONTEXT);
        }
        builder.build()?.route(&self.topic).context("the stream lists the topic")
    }

    pub(super) fn count(&mut self, source: &Record, mirrored: &Record, facts: &Facts) {
        for name in TRACE_CONTEXT {
            if mirrored.header(name).is_some() && source.header(name).is_none() {
                self.unprefixed.insert(name);
            }
        }
        // A vendor's state comes only with some traces.
        if self.unprefixed.contains("traceparent") {
            self.unprefixed.insert("tracestate");
        }
        self.bytes_before += source.size() as u64;
        self.bytes_after += mirrored.size() as u64;
        let body = if source.value.is_none() {
            "tombstone"
        } else {
            facts.body_form.unwrap_or("bare value")
        };
        *self
            .forms
            .entry(format!("{body}; {}", facts.header_form.unwrap_or("no Hermes headers")))
            .or_default() += 1;
        if let Some(schema) = facts.schema {
            let numbers = [("version", schema.version), ("id", schema.id)];
            let parts = numbers
                .into_iter()
                .filter_map(|(kind, number)| Some(format!("{kind} {}", number?)));
            let name = parts
                .chain(schema.guessed.then(|| "guessed".into()))
                .collect::<Vec<_>>()
                .join(", ");
            *self.schemas.entry(name).or_default() += 1;
        }
        for (field, _) in Field::VARIANTS
            .iter()
            .copied()
            .zip(facts.disagreements)
            .filter(|(_, disagree)| *disagree)
        {
            *self.disagreements.entry(field).or_default() += 1;
        }
    }
}
