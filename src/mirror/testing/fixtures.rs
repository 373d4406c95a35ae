//! A topic and its records, for unit tests.

use std::sync::Arc;

use crate::avro::{SchemaList, Subject, Subjects};
use crate::mirror::topics::{Described, Source, SourceTopic};
use crate::protocol::{Leader, TopicConfig, TopicInfo};
use crate::record::Record;
use crate::topology::{Outcome, Topology, WaitForSubjects, WaitingProcessor};

/// The topology filters out a record that has a header of this name.
pub const DROP_HEADER: &str = "drop";
/// The tests' clock, in epoch milliseconds.
pub const NOW_MS: i64 = 1_700_000_000_000;
pub const COMPACTED: &[(&str, &str)] = &[("cleanup.policy", "compact")];

pub struct NoSchemas;

impl Subjects for NoSchemas {
    fn subject(&self, name: &str) -> Arc<dyn Subject> {
        SchemaList::default().subject(name)
    }
}

impl WaitForSubjects for NoSchemas {
    fn wait(&self, _: &str, _: u32) -> anyhow::Result<()> {
        unreachable!("no record needs a schema")
    }
}

/// It has one partition, which broker 0 leads, and its name as its id.
pub fn described(name: &str, settings: &[(&str, &str)]) -> Described {
    let mut config = TopicConfig::default();
    for (key, value) in [("cleanup.policy", "delete")].iter().chain(settings) {
        config.set(key, value);
    }
    let info = TopicInfo {
        id: Some(name.into()),
        leaders: vec![Some(Leader { broker: 0, epoch: Some(0), in_sync_replicas: 1 })],
        replication: 1,
        may_read: true,
        may_write: true,
    };
    Described { info, config: Arc::new(config) }
}

/// The source `s`, with these settings on it and on its mirror.
pub fn topic(on_source: &[(&str, &str)], on_mirror: &[(&str, &str)]) -> SourceTopic {
    let mut builder = Topology::builder();
    builder.stream(["s"]).filter(|message| message.source().header(DROP_HEADER).is_none());
    SourceTopic::new(
        builder.build().unwrap().route("s").unwrap(),
        Source::Present(described("s", on_source)),
        Some(described("s.mirror", on_mirror)),
        Some(described("s.dlq", &[])),
    )
}

pub fn processor(topic: &SourceTopic) -> WaitingProcessor<'static> {
    WaitingProcessor::new(&topic.route, &NoSchemas)
}

/// A JSON envelope with an id and a payload of its own.
pub fn order(serial: i64) -> Record<'static> {
    let metadata = format!(r#"{{"id":"order-{serial}","timestamp":1700000000000}}"#);
    Record::new("s", format!(r#"{{"_w":true,"metadata":{metadata},"message":{{"n":{serial}}}}}"#))
}

/// An envelope that is cut short.
pub fn broken_order(serial: i64) -> Record<'static> {
    Record::new("s", format!(r#"{{"_w":true,"metadata":{{"timestamp":1,"id":"order-{serial}"#))
}

pub fn copy_of(topic: &SourceTopic, source: &Record) -> Record<'static> {
    let copy = processor(topic).process(source, |outcome| match outcome {
        Outcome::Mirror(copy, _) => copy.into_owned(),
        other => panic!("{other:?}"),
    });
    copy.unwrap()
}
