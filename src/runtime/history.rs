//! Reads the two records that a question about a mirror's history needs.

use std::time::Duration;

use crate::job::Clusters;
use crate::kafka::Scanner;
use crate::mirror::{HistoryQuestion, MirrorHistory};
use crate::protocol::KafkaError;

const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct HistoryReader {
    sources: Scanner,
    mirrors: Scanner,
}

impl HistoryReader {
    pub fn new(clusters: &Clusters) -> Self {
        Self {
            sources: Scanner::new(&clusters.source).with_timeout(READ_TIMEOUT),
            mirrors: Scanner::new(&clusters.target).with_timeout(READ_TIMEOUT),
        }
    }

    pub fn read(&mut self, question: &HistoryQuestion) -> Result<MirrorHistory, KafkaError> {
        let last = self.mirrors.last(&question.mirror, |record| {
            question.is_evidence(record).then(|| record.clone().into_owned())
        })?;
        let source = &question.source.partition;
        question.answer(last.as_ref(), |offset| self.sources.record_at(source, offset))
    }
}
