//! Finds out from samples which schemas the topics need on the target.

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
/// Each costs a request, and binary data has many.
const MAX_UNCLAIMED: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Sampling {
    Thorough,
    Ends,
    EndsAsIfFramed,
}

/// Stands in for the target's registry, and notes what records ask of it.
struct Listener {
    real: Arc<dyn Counterparts>,
    /// It says that the topic is framed, whatever is known.
    assumes_framing: bool,
    needs: Mutex<BTreeSet<Need>>,
}

struct ListeningSchemas<'a> {
    schemas: &'a Schemas,
    listener: Arc<Listener>,
}

/// Has them registered there, or plans that.
pub(crate) fn copy(
    migration: &Migration,
    target: &TargetRegistry,
    apply: bool,
    progress: OnProgress,
) -> Result<Vec<SubjectCopy>> {
    let (mut scanner, mut topics) = (Scanner::new(&migration.clusters().source), Vec::new());
    for topic in migration.topics() {
        progress(topics.len() as u64, migration.topics().len() as u64);
        topics.push((
            topic.route.subjects(),
            needs(migration, target, topic, &mut scanner, Sampling::Thorough)?,
        ));
    }
    target.copy(&topics, apply)
}

/// A sentence about a prefix that keeps an id of the source's registry, as the topic is not known to be framed.
pub(super) fn find_unclaimed_prefix(
    migration: &Migration,
    target: &TargetRegistry,
    topic: &SourceTopic,
) -> Result<Option<String>> {
    let mut scanner = Scanner::new(&migration.clusters().source);
    let if_framed = needs(migration, target, topic, &mut scanner, Sampling::EndsAsIfFramed)?;
    let claimed = needs(migration, target, topic, &mut scanner, Sampling::Ends)?;
    let unclaimed = Vec::from_iter(if_framed.difference(&claimed));
    for part in [RecordPart::Key, RecordPart::Value] {
        for prefix in unclaimed.iter().filter(|it| it.part_and_name().0 == part).take(MAX_UNCLAIMED)
        {
            if let Some(why) = target.why_prefix_misleads(&topic.route.subjects(), **prefix)? {
                return Ok(Some(why));
            }
        }
    }
    Ok(None)
}

/// Records can name schemas of any subject, so a sample is read. It includes the records at the
/// topology's positions, where `run` may be waiting for one.
fn needs(
    migration: &Migration,
    target: &TargetRegistry,
    topic: &SourceTopic,
    scanner: &mut Scanner,
    sampling: Sampling,
) -> Result<BTreeSet<Need>> {
    let listener = Arc::new(Listener {
        real: target.counterparts(&topic.route.subjects()),
        assumes_framing: sampling == Sampling::EndsAsIfFramed,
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
    if sampling == Sampling::Thorough {
        sample.read_between(scanner, BETWEEN, &mut visit)?;
    }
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
        if self.assumes_framing { Some(true) } else { self.real.is_framed(part) }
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
