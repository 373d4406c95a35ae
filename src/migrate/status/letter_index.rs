//! Counts the dead letters that the state topic has no end for, and reads each only once.
//!
//! It keeps runs of offsets instead of single letters, so that its memory stays small in `run`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rangemap::RangeMap;

use crate::job::Job;
use crate::kafka::{Cluster, OUTPUT_END, Scanner};
use crate::mirror::{Endings, SourceTopic, is_same_topic, only};
use crate::protocol::{KafkaError, Span};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position, Reason};
use crate::state::Decisions;

#[derive(Default)]
pub(super) struct LetterIndex {
    /// By dead-letter partition.
    partitions: HashMap<Partition, Indexed>,
    /// What the letters were held against as they were read, by source topic and partition.
    endings: HashMap<Arc<str>, BTreeMap<i32, Endings>>,
}

struct Indexed {
    topic_id: Option<Arc<str>>,
    from: Position,
    to: Position,
    /// For each source partition and each topic id that its letters name, the reason of each offset
    /// that has an open letter.
    open: BTreeMap<(Partition, Option<String>), RangeMap<i64, &'static str>>,
}

impl LetterIndex {
    pub fn refresh(
        &mut self,
        target: &Cluster,
        topics: &[&SourceTopic],
        decisions: &Decisions,
        job: &Job,
    ) -> Result<(), KafkaError> {
        let mut earlier = std::mem::take(&mut self.partitions);
        let mut earlier_endings = std::mem::take(&mut self.endings);
        let mut ids = BTreeMap::new();
        for topic in topics {
            let Some(found) = topic.dead_letters.as_ref().filter(|found| found.info.may_read)
            else {
                continue;
            };
            let endings = decisions.endings(topic, job);
            let have_changed =
                earlier_endings.remove(&topic.route.source).as_ref() != Some(&endings);
            self.endings.insert(Arc::clone(&topic.route.source), endings);
            for partition in found.partitions_with_leaders(&topic.route.dead_letters) {
                if have_changed {
                    earlier.remove(&partition);
                }
                ids.insert(partition, &found.info.id);
            }
        }

        let mut spans = target.spans(&ids.keys().cloned().collect::<Vec<_>>(), OUTPUT_END)?;
        let mut fresh = HashMap::new();
        for Span { partition, from, to } in &mut spans {
            let topic_id = ids[partition].clone();
            // Retention cuts seldom, and reading the partition again is then simplest.
            let kept = earlier
                .remove(partition)
                .filter(|kept| kept.topic_id == topic_id && kept.from == *from && kept.to <= *to)
                .unwrap_or(Indexed { topic_id, from: *from, to: *from, open: BTreeMap::new() });
            *from = kept.to;
            fresh.insert(partition.clone(), Indexed { to: *to, ..kept });
        }

        let by_name: HashMap<_, _> =
            topics.iter().map(|topic| (&*topic.route.source, topic)).collect();
        let mut scanner = Scanner::new(target);
        scanner.open(&spans);
        while let Some(record) = scanner.read()? {
            if let Some(letter) = DeadLetter::read(&record)
                && by_name
                    .get(letter.source.topic)
                    .is_some_and(|topic| self.is_open(topic, &letter))
                && let Some(indexed) =
                    fresh.get_mut(&Partition::new(&*record.topic, record.partition))
            {
                let reason = Reason::named(letter.reason).map_or("other", Reason::as_str);
                let source = Partition::new(letter.source.topic, letter.source.partition);
                indexed
                    .open
                    .entry((source, letter.owner().source_id.map(str::to_owned)))
                    .or_default()
                    .insert(only(letter.source.offset), reason);
            }
        }
        self.partitions = fresh;
        Ok(())
    }

    /// By reason. `None` if they cannot be read.
    pub fn count_open(&self, topic: &SourceTopic) -> Option<BTreeMap<&'static str, u64>> {
        let mut open = BTreeMap::<_, RangeMap<i64, &'static str>>::new();
        for partition in topic.dead_letters.as_ref()?.info.partitions(&topic.route.dead_letters) {
            let of_topic = (topic.partition(0), None)..(topic.partition(i32::MAX), None);
            for (source, reasons) in self.partitions.get(&partition)?.open.range(of_topic) {
                open.entry(source).or_default().extend(reasons.clone());
            }
        }
        let mut counts = BTreeMap::new();
        for (run, reason) in open.into_values().flatten() {
            *counts.entry(reason).or_default() += run.end.abs_diff(run.start);
        }
        Some(counts)
    }

    /// Where each partition of the topic's dead letters starts. `None` if they cannot be read.
    pub fn starts(&self, topic: &SourceTopic) -> Option<Vec<Position>> {
        let partitions = topic.dead_letters.as_ref()?.info.partitions(&topic.route.dead_letters);
        partitions.iter().map(|partition| Some(self.partitions.get(partition)?.from)).collect()
    }

    fn is_open(&self, topic: &SourceTopic, letter: &DeadLetter) -> bool {
        let Some(of_topic) = self.endings.get(letter.source.topic) else { return false };
        let is_earlier = !is_same_topic(letter.owner().source_id, topic.source.id());
        let has_ended = |endings: &Endings| {
            endings.has_ended(letter.source.offset, letter.source_timestamp(), is_earlier)
        };
        topic.owns(letter) && !of_topic.get(&letter.source.partition).is_some_and(has_ended)
    }
}
