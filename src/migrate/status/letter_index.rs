//! Knows which source records have dead letters, and reads each of those only once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rangemap::RangeMap;

use crate::kafka::{Cluster, Scanner};
use crate::migrate::log::only;
use crate::migrate::state::State;
use crate::mirror::{SourceTopic, is_same_topic};
use crate::protocol::{KafkaError, Lookup, Span};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Position, Reason};

/// For each source partition, the reason of each offset.
type Reasons = BTreeMap<Partition, RangeMap<i64, &'static str>>;

#[derive(Default)]
pub(super) struct LetterIndex {
    /// By dead-letter partition.
    partitions: HashMap<Partition, Indexed>,
}

#[derive(Default)]
struct Indexed {
    topic_id: Option<Arc<str>>,
    from: Position,
    to: Position,
    reasons: Reasons,
}

impl LetterIndex {
    pub fn refresh(&mut self, target: &Cluster, topics: &[&SourceTopic]) -> Result<(), KafkaError> {
        let mut ids = BTreeMap::new();
        for topic in topics {
            if let Some(found) = topic.dead_letters.as_ref().filter(|found| found.info.may_read) {
                let partitions = found.partitions_with_leaders(&topic.route.dead_letters);
                ids.extend(partitions.into_iter().map(|partition| (partition, &found.info.id)));
            }
        }
        let mut earlier = std::mem::take(&mut self.partitions);
        let mut spans =
            target.spans(&ids.keys().cloned().collect::<Vec<_>>(), Lookup::StableEnd)?;
        let mut fresh = HashMap::new();
        for Span { partition, from, to } in &mut spans {
            let topic_id = ids[partition].clone();
            // Retention cuts seldom, and reading the partition again is then simplest.
            let kept = earlier
                .remove(partition)
                .filter(|kept| kept.topic_id == topic_id && kept.from == *from && kept.to <= *to);
            let kept = kept.unwrap_or(Indexed {
                topic_id,
                from: *from,
                to: *from,
                reasons: Reasons::new(),
            });
            *from = kept.to;
            fresh.insert(partition.clone(), Indexed { to: *to, ..kept });
        }

        let mut scanner = Scanner::new(target);
        scanner.open(&spans);
        while let Some(record) = scanner.read()? {
            if let Some(letter) = DeadLetter::read(&record)
                && let Some(indexed) =
                    fresh.get_mut(&Partition::new(&*record.topic, record.partition))
            {
                let mut reasons = Reason::ALL.into_iter().map(Reason::as_str);
                let reason = reasons.find(|ours| *ours == letter.reason).unwrap_or("other");
                let source = Partition::new(letter.source.topic, letter.source.partition);
                indexed
                    .reasons
                    .entry(source)
                    .or_default()
                    .insert(only(letter.source.offset), reason);
            }
        }
        self.partitions = fresh;
        Ok(())
    }

    /// Counts by reason those that the state topic has no end for. `None` if they cannot be read.
    pub fn open(
        &self,
        topic: &SourceTopic,
        state: &State,
        fingerprint: &str,
    ) -> Option<BTreeMap<&'static str, u64>> {
        let mut open = BTreeMap::<i32, RangeMap<i64, &'static str>>::new();
        let source = &topic.route.source;
        let all_of_source =
            Partition::new(Arc::clone(source), 0)..Partition::new(Arc::clone(source), i32::MAX);
        for partition in topic.dead_letters.as_ref()?.info.partitions(&topic.route.dead_letters) {
            for (source, reasons) in
                self.partitions.get(&partition)?.reasons.range(all_of_source.clone())
            {
                open.entry(source.number).or_default().extend(reasons.clone());
            }
        }
        if !open.is_empty() {
            let ended = [
                state.delivered(topic),
                state.dismissed(topic),
                state.filtered(topic, fingerprint),
            ];
            for (number, runs) in ended.into_iter().flatten() {
                let reasons = open.entry(number).or_default();
                runs.into_iter().for_each(|run| reasons.remove(run));
            }
            // The audit before a promotion found none open.
            let promotion = state
                .promotion(topic)
                .filter(|found| is_same_topic(found.source_id.as_deref(), topic.source.id()));
            for (number, end) in (0..).zip(promotion.iter().flat_map(|found| &found.source_ends)) {
                if *end > Position::default() {
                    open.entry(number).or_default().remove(0..end.next_offset());
                }
            }
        }
        let mut counts = BTreeMap::new();
        for (run, reason) in open.into_values().flatten() {
            *counts.entry(reason).or_default() += run.end.abs_diff(run.start);
        }
        Some(counts)
    }
}
