//! Records that an operator has accepted the findings of one kind.

use rangemap::RangeSet;

use super::outcome::TopicRepair;
use crate::clock::now_ms;
use crate::migrate::verify::AuditResult;
use crate::mirror::{Kind, SourceTopic, count};
use crate::state::{Acceptance, Entry, RUNS_PER_ENTRY, stored_id};

/// Returns the entries for the state topic, and counts in `outcome` what they cover.
pub(super) fn acceptances(
    found: &AuditResult,
    topic: &SourceTopic,
    kind: Kind,
    note: &str,
    outcome: &mut TopicRepair,
) -> Vec<Entry> {
    let runs = |set: &RangeSet<i64>| Vec::from_iter(set.iter().map(|run| (run.start, run.end)));
    let mut entries = Vec::new();
    for partition in 0..topic.max_partition_count() {
        let Some(places) = found.damage[&topic.partition(partition)].get(&kind) else {
            continue;
        };
        outcome.accepted += count(&places.source).max(count(&places.mirror));
        let (offsets, mirror_offsets) = (runs(&places.source), runs(&places.mirror));
        for first in (0..offsets.len().max(mirror_offsets.len())).step_by(RUNS_PER_ENTRY) {
            let some = |runs: &[(i64, i64)]| {
                runs.iter().skip(first).take(RUNS_PER_ENTRY).copied().collect()
            };
            entries.push(Entry::Acceptance(Acceptance {
                topic: topic.route.source.to_string(),
                partition,
                at_ms: now_ms(),
                source_id: stored_id(topic.source.described()),
                mirror_id: stored_id(topic.mirror.as_ref()),
                finding: kind.into_str().into(),
                note: note.into(),
                offsets: some(&offsets),
                mirror_offsets: some(&mirror_offsets),
            }));
        }
    }
    entries
}
