//! Notices that somebody else writes to a mirror that is not promoted.
//!
//! It samples each partition's newest records. A producer that has switched goes on writing, so a
//! sample finds it, and `verify` counts every record.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::engine::PartitionStatus;
use crate::kafka::{Cluster, Scanner};
use crate::log;
use crate::mirror::{ClusterView, Origin, is_of_predecessor};
use crate::protocol::{KafkaError, Lookup, Span};
use crate::record::{Partition, Position};
use crate::state::Decisions;

const NEWEST_OFFSETS: i64 = 200;
const BYTES_PER_LOOK: usize = 1 << 20;

#[derive(Default)]
pub(super) struct ForeignWrites {
    /// How far each mirror partition has been sampled.
    sampled: HashMap<Partition, Position>,
    found: BTreeSet<Arc<str>>,
}

impl ForeignWrites {
    /// By source topic. One stays here until it is promoted.
    pub fn found(&self) -> &BTreeSet<Arc<str>> {
        &self.found
    }

    /// Each replica looks at the mirrors of its own partitions.
    pub fn look(
        &mut self,
        target: &Cluster,
        view: &ClusterView,
        owned: &[PartitionStatus],
        decisions: &Decisions,
    ) -> Result<(), KafkaError> {
        self.found.retain(|name| {
            view.topics.get(name).is_some_and(|topic| decisions.promotion(topic).is_none())
        });
        let mut sources = HashMap::new();
        for source in owned.iter().map(|status| &status.partition) {
            if let Some(topic) = view.topics.get(&source.topic)
                && let Some(mirror) = &topic.mirror
                && mirror.info.may_read
                && mirror.info.leader(source.number).is_some()
                && decisions.promotion(topic).is_none()
                && topic.stretch.why_waiting().is_none()
                && !self.found.contains(&source.topic)
            {
                sources
                    .insert(Partition::new(Arc::clone(&topic.route.mirror), source.number), source);
            }
        }
        self.sampled.retain(|mirror, _| sources.contains_key(mirror));
        let mirrors: Vec<_> = sources.keys().cloned().collect();
        let mut spans = Vec::new();
        for (partition, to) in target.positions(&mirrors, Lookup::StableEnd)? {
            let newest = Position::before(to.next_offset() - NEWEST_OFFSETS);
            let source = sources[&partition];
            let topic = &view.topics[&source.topic];
            let newest = newest
                .max(decisions.promoted_until(topic, source.number))
                .max(topic.stretch.start(source.number));
            let from = self.sampled.get(&partition).map_or(newest, |sampled| newest.max(*sampled));
            spans.push(Span { partition, from, to });
        }

        let mut scanner = Scanner::new(target);
        scanner.open(&spans);
        let mut bytes = 0;
        while bytes < BYTES_PER_LOOK
            && let Some(record) = scanner.read()?
        {
            bytes += record.size();
            let mirror = Partition::new(&*record.topic, record.partition);
            let source = sources[&mirror];
            let writer = view.topics[&source.topic].route.writer();
            let is_ours =
                Origin::of(&record, source, writer).is_some() || is_of_predecessor(&record, writer);
            if !is_ours && self.found.insert(Arc::clone(&source.topic)) {
                log::warn!(
                    topic = &*source.topic,
                    "another producer writes to the mirror `{}`, which is not promoted. `verify` calls its records foreign until `metamirror promote` has run",
                    mirror.topic
                );
            }
            self.sampled.insert(mirror, Position::after(record.offset));
        }
        if bytes < BYTES_PER_LOOK {
            self.sampled.extend(spans.into_iter().map(|span| (span.partition, span.to)));
        }
        Ok(())
    }
}
