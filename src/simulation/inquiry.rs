//! Answers an engine's inquiries from the model's logs.

use std::sync::Arc;

use super::cluster::Cluster;
use crate::avro::{Subject, Subjects};
use crate::mirror::testing::{MemoryLog, NoSchemas};
use crate::mirror::{Inquiry, InquiryAnswer, Logs};
use crate::protocol::KafkaError;
use crate::record::{Partition, Position, Record};
use crate::topology::{WaitForSubjects, WaitingProcessor};

/// The model's time stands still during an answer, so a reader that is not ready never will be.
struct NoPatience;

impl Subjects for NoPatience {
    fn subject(&self, name: &str) -> Arc<dyn Subject> {
        NoSchemas.subject(name)
    }
}

impl WaitForSubjects for NoPatience {
    fn wait(&self, _: &str, _: u32) -> anyhow::Result<()> {
        anyhow::bail!("the registry is down")
    }
}

pub fn answer(cluster: &Cluster, inquiry: Inquiry) -> Result<InquiryAnswer, KafkaError> {
    let route = &inquiry.topic.route;
    let [source, mirror] = [&route.source, &route.mirror].map(|topic| {
        let log = &cluster.logs[&Partition::new(Arc::clone(topic), inquiry.partition)];
        let bounds = Position::before(log.start())..Position::before(log.stable_end());
        let placed = |record: &Record<'static>| Record {
            topic: topic.to_string().into(),
            partition: inquiry.partition,
            ..record.clone()
        };
        MemoryLog::new(log.readable_records().map(placed).collect(), bounds)
    });
    let mut logs = Logs::new(source, mirror);
    logs.set_partition(&inquiry.topic, inquiry.partition);
    let mut processor = WaitingProcessor::new(route, &NoPatience);
    inquiry.answer(&mut logs, &mut processor, None).map_err(KafkaError::not_yet)
}
