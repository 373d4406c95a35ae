//! Appends the repairs of one partition, or counts them.

use std::collections::BTreeMap;

use anyhow::Result;
use rangemap::RangeSet;

use crate::clock::now_ms;
use crate::log;
use crate::migrate::appender::Appender;
use crate::migrate::migration::Migration;
use crate::migrate::workers::Worker;
use crate::mirror::{
    Append, Damage, Kind, RepairCause, Repairer, SourceTopic, Unmended, count,
    earlier_source_before, only,
};
use crate::record::Position;
use crate::state::Lock;
use crate::topology::WaitingProcessor;

/// One partition to repair.
pub(super) struct Work<'a> {
    pub topic: &'a SourceTopic,
    pub number: i32,
    pub damage: &'a Damage,
    /// The source offsets that have a dead letter.
    pub dead_letters: &'a RangeSet<i64>,
}

/// What is appended for one partition.
#[derive(Default)]
pub(super) struct Appended {
    pub by_cause: BTreeMap<RepairCause, u64>,
    pub dead_letters: u64,
    /// The source offsets of those that the mirror never had. They are repeats only for a group that read them on the source.
    missing: RangeSet<i64>,
    pub unmended: Unmended,
}

/// Without `lock` it only counts.
pub(super) fn append(
    migration: &Migration,
    worker: &mut Worker,
    Work { topic, number, damage, dead_letters }: Work,
    lock: Option<&Lock>,
    mut show: impl FnMut(u64),
) -> Result<Appended> {
    let (job, mut appended, mut done) = (migration.job(), Appended::default(), 0);
    let mut appender = lock.map(|lock| Appender::new(migration, topic, lock));
    worker.turn_to(topic, number)?;
    let mut repairer = Repairer {
        topic,
        logs: &mut worker.logs,
        source_lookup: &mut worker.source_lookup,
        processor: WaitingProcessor::new(&topic.route, &job.schemas),
        committed: migration.position(&topic.partition(number)).unwrap_or_default(),
        promoted: migration.boundary(topic, number),
        earlier_source_before: if migration.decisions().knows_earlier_source(topic) {
            Position::MAX
        } else {
            earlier_source_before(job.accept_gaps(), &topic.partition(number))
        },
        dead_letters,
        now_ms: now_ms(),
    };
    let unmended = repairer.repair(damage, &mut |_, source, appends| {
        done += appends.len() as u64;
        for append in appends {
            appended.count(&append);
            match (append, &mut appender) {
                (Append::Copy { source: record, copy, .. }, Some(appender)) => {
                    appender.add(record, copy, source.last_codec())?
                }
                (Append::DeadLetter { source, defect }, Some(appender)) => {
                    appender.set_aside(&source, &defect)?
                }
                (_, None) => {}
            }
        }
        show(done);
        appender.as_mut().map_or(Ok(()), Appender::flush)
    })?;
    if let Some(refused) =
        appender.map(|appender| appender.refused()).filter(|refused| *refused > 0)
    {
        log::warn!(
            "`{}` has refused {refused} of the repairs, which are dead letters now",
            topic.route.mirror
        );
    }
    Ok(Appended { unmended, ..appended })
}

impl Appended {
    fn count(&mut self, append: &Append) {
        let Append::Copy { source, mark, .. } = append else { return self.dead_letters += 1 };
        *self.by_cause.entry(mark.cause).or_default() += 1;
        if mark.cause == RepairCause::Missing && mark.is_only_copy() {
            self.missing.insert(only(source.offset));
        }
    }

    /// For a group that has read the source up to this position.
    pub fn repeats(&self, read_on_source: Position) -> u64 {
        let copies = self.by_cause.iter().filter(|(cause, _)| **cause != RepairCause::Deleted);
        let mut new = self.missing.clone();
        new.remove(i64::MIN..read_on_source.next_offset());
        copies.map(|(_, count)| count).sum::<u64>() - count(&new)
    }

    pub fn mends(&self, kind: Kind) -> bool {
        self.by_cause.keys().any(|cause| cause.finding() == kind)
            || (self.dead_letters > 0 && matches!(kind, Kind::Missing | Kind::Lost))
    }
}
