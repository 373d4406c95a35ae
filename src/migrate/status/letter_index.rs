//! Counts the dead letters that the state topic has no end for, and reads each only once.
//!
//! It keeps runs of offsets instead of single letters, so that its memory stays small in `run`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rangemap::RangeMap;

use crate::kafka::{Cluster, Scanner};
use crate::migrate::state::Decisions;
use crate::mirror::{Endings, SourceTopic, only};
use crate::protocol::{KafkaError, Lookup, Span};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position, Reason};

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
    /// For each source partition, the reason of each offset that has an open letter.
    open: BTreeMap<Partition, RangeMap<i64, &'static str>>,
}

impl LetterIndex {
    /// `topology_hash` is that of the topology.
    pub fn refresh(
        &mut self,
        target: &Cluster,
        topics: &[&SourceTopic],
        decisions: &Decisions,
        topology_hash: &str,
    ) -> Result<(), KafkaError> {
        let mut earlier = std::mem::take(&mut self.partitions);
        let mut earlier_endings = std::mem::take(&mut self.endings);
        let mut ids = BTreeMap::new();
        for topic in topics {
            let Some(found) = topic.dead_letters.as_ref().filter(|found| found.info.may_read)
            else {
                continue;
            };
            let endings = decisions.endings(topic, topology_hash);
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

        let mut spans =
            target.spans(&ids.keys().cloned().collect::<Vec<_>>(), Lookup::StableEnd)?;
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
            if let Some(letter) = DeadLetter::read(&record).filter(|letter| self.is_open(letter))
                && by_name.get(letter.source.topic).is_some_and(|topic| topic.owns(&letter))
                && let Some(indexed) =
                    fresh.get_mut(&Partition::new(&*record.topic, record.partition))
            {
                let reason = Reason::named(letter.reason).map_or("other", Reason::as_str);
                let source = Partition::new(letter.source.topic, letter.source.partition);
                indexed.open.entry(source).or_default().insert(only(letter.source.offset), reason);
            }
        }
        self.partitions = fresh;
        Ok(())
    }

    /// By reason. `None` if they cannot be read.
    pub fn count_open(&self, topic: &SourceTopic) -> Option<BTreeMap<&'static str, u64>> {
        let mut open = BTreeMap::<i32, RangeMap<i64, &'static str>>::new();
        for partition in topic.dead_letters.as_ref()?.info.partitions(&topic.route.dead_letters) {
            let of_topic = topic.partition(0)..topic.partition(i32::MAX);
            for (source, reasons) in self.partitions.get(&partition)?.open.range(of_topic) {
                open.entry(source.number).or_default().extend(reasons.clone());
            }
        }
        let mut counts = BTreeMap::new();
        for (run, reason) in open.into_values().flatten() {
            *counts.entry(reason).or_default() += run.end.abs_diff(run.start);
        }
        Some(counts)
    }

    /// False too for the letter of a source that is none of the topics.
    fn is_open(&self, letter: &DeadLetter) -> bool {
        let Some(of_topic) = self.endings.get(letter.source.topic) else { return false };
        let endings = of_topic.get(&letter.source.partition);
        !endings
            .is_some_and(|ended| ended.has_ended(letter.source.offset, letter.source_timestamp()))
    }
}
