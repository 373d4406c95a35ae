//! Keeps patterns off the topics that a metamirror wrote. Two topologies with the same pattern would
//! otherwise mirror each other's output without end.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::new_topics::has_settings_of_an_output;
use crate::job::Job;
use crate::kafka::{Cluster, Scanner};
use crate::mirror::{Described, named_source};
use crate::protocol::{KafkaError, Lookup, Span};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Reason, Record};
use crate::throttle::warn_throttled;

/// Short, because other topics wait for the survey meanwhile.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// How the outputs' names end by default.
const OUTPUT_ENDINGS: [&str; 2] = [".mirror", ".dlq"];

pub(super) struct OutputFilter {
    job: Arc<Job>,
    source: Arc<Cluster>,
    verdicts: HashMap<Arc<str>, Classification>,
    /// Also those that have been deleted since, which are then no missing sources.
    left_out: BTreeSet<Arc<str>>,
}

/// What the oldest record of a topic has shown.
struct Classification {
    topic_id: Option<Arc<str>>,
    is_output: bool,
}

impl OutputFilter {
    pub fn new(job: &Arc<Job>, source: &Arc<Cluster>) -> Self {
        Self {
            job: Arc::clone(job),
            source: Arc::clone(source),
            verdicts: HashMap::new(),
            left_out: BTreeSet::new(),
        }
    }

    pub fn has_left_out(&self, topic: &str) -> bool {
        self.left_out.contains(topic)
    }

    /// A topic's records decide. Until it has one, its name and its settings do.
    pub fn outputs_among(&mut self, matched: &BTreeMap<Arc<str>, Described>) -> BTreeSet<Arc<str>> {
        self.verdicts.retain(|name, verdict| {
            matched.get(name).is_some_and(|topic| topic.info.id == verdict.topic_id)
        });
        if let Err(error) = self.judge(matched) {
            warn_throttled!(
                "kafka",
                "sample",
                "cannot read the topics that a pattern matches, retrying: {error}"
            );
        }
        let mut outputs = BTreeSet::new();
        for (name, topic) in matched {
            let is_output = match self.verdicts.get(name) {
                Some(verdict) => verdict.is_output,
                None => looks_like_an_output(name, topic),
            };
            if is_output {
                outputs.insert(Arc::clone(name));
                self.left_out.insert(Arc::clone(name));
            } else {
                self.left_out.remove(name);
            }
        }
        outputs
    }

    /// Reads one record of each topic that has no verdict yet.
    fn judge(&mut self, matched: &BTreeMap<Arc<str>, Described>) -> Result<(), KafkaError> {
        let spans = self.spans_to_read(matched)?;
        if spans.is_empty() {
            return Ok(());
        }
        let mut scanner = Scanner::new(&self.source).with_timeout(READ_TIMEOUT);
        let mut looks = Vec::new();
        let scanned = scanner.first_records(&spans, |record| {
            if let Some((name, topic)) = matched.get_key_value(&*record.topic) {
                looks.push((name, topic, is_output(record, topic)));
            }
        });
        // A topic that has been a source stays one.
        let mut suspects = Vec::new();
        for (name, topic, _) in looks.iter().filter(|(.., is_output)| *is_output) {
            suspects.extend(topic.info.partitions(name));
        }
        let begun = self.source.checkpoints(self.job.name(), &suspects)?;
        let begun: BTreeSet<_> = begun.into_keys().map(|partition| partition.topic).collect();
        for (name, topic, is_output) in looks {
            let is_output = is_output && !begun.contains(name);
            let verdict = Classification { topic_id: topic.info.id.clone(), is_output };
            self.verdicts.insert(Arc::clone(name), verdict);
        }
        scanned
    }

    /// For each topic without a verdict, a partition that is not empty.
    fn spans_to_read(
        &self,
        matched: &BTreeMap<Arc<str>, Described>,
    ) -> Result<Vec<Span>, KafkaError> {
        let mut partitions = Vec::new();
        for (name, Described { info, .. }) in matched {
            if info.may_read && !self.verdicts.contains_key(name) {
                let all = info.partitions(name).into_iter().zip(&info.leaders);
                partitions.extend(all.filter_map(|(partition, leader)| leader.map(|_| partition)));
            }
        }
        let mut spans = self.source.spans(&partitions, Lookup::StableEnd)?;
        spans.retain(|span| span.from < span.to);
        spans.dedup_by(|span, last| span.partition.topic == last.partition.topic);
        Ok(spans)
    }
}

/// An application can pass our headers on, so they count only where the topic's name or its settings
/// agree. Kafka Streams writes dead letters with the same headers, but with other reasons.
fn is_output(record: &Record, topic: &Described) -> bool {
    let mirrored = named_source(record).filter(|source| source.partition == record.partition);
    let set_aside =
        DeadLetter::read(record).filter(|letter| Reason::named(letter.reason).is_some());
    mirrored.or(set_aside.map(|letter| letter.source)).is_some_and(|source| {
        record.topic.contains(source.topic) || looks_like_an_output(&record.topic, topic)
    })
}

fn looks_like_an_output(name: &str, topic: &Described) -> bool {
    OUTPUT_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || has_settings_of_an_output(&topic.config)
}
