//! Finds out which schemas the topics need, and has them registered on the target.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::OnProgress;
use super::migration::Migration;
use super::sample::Sample;
use crate::avro::{
    Answer, Counterpart, Counterparts, Need, RecordPart, Subject, Subjects, TopicSubjects,
};
use crate::kafka::Scanner;
use crate::mirror::SourceTopic;
use crate::protocol::Lookup;
use crate::record::Record;
use crate::schema::{Schemas, SubjectCopy, TargetRegistry};
use crate::topology::{WaitForSubjects, WaitingProcessor};

const EACH_END: u32 = 200;
const BETWEEN: u32 = 10_000;

/// Stands in for the target's registry, and notes what records ask of it.
struct Listener {
    real: Arc<dyn Counterparts>,
    needs: Mutex<BTreeSet<Need>>,
}

struct ListeningSchemas<'a> {
    schemas: &'a Schemas,
    listener: Arc<Listener>,
}

pub(crate) fn run(
    migration: &Migration,
    target: &TargetRegistry,
    apply: bool,
    progress: OnProgress,
) -> Result<Vec<SubjectCopy>> {
    let (mut scanner, mut topics) = (Scanner::new(&migration.clusters().source), Vec::new());
    for topic in migration.topics() {
        progress(topics.len() as u64, migration.topics().len() as u64);
        topics.push((topic.route.subjects(), needs(migration, target, topic, &mut scanner)?));
    }
    target.copy(&topics, apply)
}

/// Records can name schemas of any subject, so a sample is read. It includes the records at the
/// topology's positions, where `run` may be waiting for one.
fn needs(
    migration: &Migration,
    target: &TargetRegistry,
    topic: &SourceTopic,
    scanner: &mut Scanner,
) -> Result<BTreeSet<Need>> {
    let listener = Arc::new(Listener {
        real: target.counterparts(&topic.route.subjects()),
        needs: Mutex::default(),
    });
    let schemas = ListeningSchemas { schemas: &migration.job().schemas, listener };
    let mut processor = WaitingProcessor::new(&topic.route, &schemas);
    let mut visit = |record: Record<'static>, _| processor.process(&record, |_| {});

    let (mut spans, mut sample) = (
        migration.clusters().source.spans(&topic.partitions(), Lookup::StableEnd)?,
        Sample::default(),
    );
    sample.add_topic(&spans, EACH_END);
    sample.read(scanner, &mut visit)?;
    sample.read_between(scanner, BETWEEN, &mut visit)?;
    spans.retain_mut(|span| {
        let position =
            migration.position(&span.partition).filter(|at| span.from < *at && *at < span.to);
        position.inspect(|position| span.from = *position).is_some()
    });
    for span in spans {
        let mut sample = Sample::default();
        sample.add_topic(&[span], EACH_END);
        sample.read(scanner, &mut visit)?;
    }
    Ok(std::mem::take(&mut schemas.listener.needs.lock()))
}

impl Counterparts for Listener {
    fn is_framed(&self, part: RecordPart) -> Option<bool> {
        self.real.is_framed(part)
    }

    /// Any answer lets the record go on to its next question.
    fn find(&self, need: Need) -> Answer {
        self.needs.lock().insert(need);
        Answer::Found(Counterpart { source_id: None, id: 0, version: 0, guid: None })
    }
}

impl Subjects for ListeningSchemas<'_> {
    fn subject(&self, name: &str) -> Arc<dyn Subject> {
        self.schemas.subject(name)
    }

    fn counterparts(&self, _: &TopicSubjects) -> Option<Arc<dyn Counterparts>> {
        Some(self.listener.clone())
    }
}

impl WaitForSubjects for ListeningSchemas<'_> {
    fn wait(&self, topic: &str, round: u32) -> Result<()> {
        self.schemas.wait(topic, round)
    }
}
