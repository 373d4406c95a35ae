//! What the state topic remembers of an audit.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use crate::clock::now_ms;
use crate::kafka::OUTPUT_END;
use crate::migrate::migration::Migration;
use crate::mirror::{AuditReport, Counts, SourceTopic};
use crate::protocol::{Lookup, Span};
use crate::record::{Partition, Position};
use crate::state::{Audit, stored_id};

/// The dead-letter topics before the audit read them.
pub(super) struct DeadLetterLogs(HashMap<Partition, Span>);

impl DeadLetterLogs {
    pub fn fetch(migration: &Migration) -> Result<Self> {
        let partitions: BTreeSet<_> =
            migration.topics().iter().flat_map(SourceTopic::dead_letter_partitions).collect();
        let spans = migration.clusters().target.spans(&Vec::from_iter(partitions), OUTPUT_END)?;
        Ok(Self(spans.into_iter().map(|span| (span.partition.clone(), span)).collect()))
    }

    pub fn starts(&self, topic: &SourceTopic) -> Vec<Position> {
        topic.dead_letter_partitions().iter().map(|at| self.0[at].from).collect()
    }
}

pub(super) fn summarize(
    migration: &Migration,
    before: &DeadLetterLogs,
    report: &AuditReport,
) -> Result<Vec<Audit>> {
    let (job, decisions) = (migration.job(), migration.decisions());
    let source_starts =
        migration.clusters().source.positions(&migration.source_partitions(), Lookup::Start)?;
    let mirrors: Vec<_> =
        migration.topics().iter().flat_map(SourceTopic::mirror_partitions).collect();
    let mirror_starts = migration.clusters().target.positions(&mirrors, Lookup::Start)?;
    let mut audits = Vec::new();
    for partitions in report.partitions.chunk_by(|one, next| one.topic == next.topic) {
        let topic = migration.topic(&partitions[0].topic).expect("these topics were audited");
        let mut counts = Counts::default();
        for partition in partitions {
            counts.add(&partition.counts);
        }
        let open_dead_letters =
            partitions.iter().map(|partition| partition.open_dead_letters).sum();
        let wrong = counts.wrong(job.guarantee());

        let starts = before.starts(topic);
        let ends = topic.dead_letter_partitions().iter().map(|at| before.0[at].to).collect();
        // While the source has all its records, a letter that vanished shows as a finding.
        let is_source_whole = !topic.source.config().is_compacted()
            && topic.partitions().iter().all(|at| source_starts[at] == Position::default());
        let are_all_ended = open_dead_letters == 0
            && wrong.is_empty()
            && (is_source_whole
                || !decisions.may_have_lost_letters(topic, &starts, migration.checkpoints()));
        audits.push(Audit {
            topic: topic.route.source.to_string(),
            at_ms: now_ms(),
            source_id: stored_id(topic.source.described()),
            mirror: topic.route.mirror.to_string(),
            mirror_id: stored_id(topic.mirror.as_ref()),
            output: job.output_hash(&topic.route),
            source_ends: partitions.iter().map(|partition| partition.to).collect(),
            mirror_starts: topic.mirror_partitions().iter().map(|at| mirror_starts[at]).collect(),
            findings: wrong
                .into_iter()
                .map(|kind| (kind.into_str().to_owned(), counts.get(kind)))
                .collect(),
            open_dead_letters,
            endings: decisions.ending_entries(topic).count(),
            dead_letters_id: stored_id(topic.dead_letters.as_ref()),
            dead_letter_ends: if are_all_ended {
                ends
            } else {
                decisions.dead_letter_ends(topic).to_vec()
            },
        });
    }
    Ok(audits)
}
