//! Works out what to append to a mirror so that an audit's findings go away.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::Result;
use rangemap::RangeSet;

use self::table::Keys;
use super::audit::{Boundary, Damage, Kind};
use super::log::{Log, Logs, Lookups};
use super::origin::{RepairCause, RepairMark};
use super::topics::SourceTopic;
use crate::record::{Defect, Header, Position, REPAIR_HEADER, Record};
use crate::topology::{Outcome, WaitingProcessor};

/// How much is written between two looks at a table's logs.
const STEP_BYTES: usize = 256 << 10;

/// The only reason for leaving a finding that goes away without anybody acting.
pub(crate) const AWAITS_RUN: &str =
    "its key has a newer value that `run` had not committed. Let it catch up";

/// One record to write.
pub(crate) enum Append {
    /// `source` is for the dead letter, should the mirror refuse `copy`.
    Copy {
        source: Record<'static>,
        copy: Record<'static>,
        mark: RepairMark,
    },
    DeadLetter {
        source: Record<'static>,
        defect: Defect,
    },
}

/// How many findings of a kind are left, for each reason.
pub(crate) type Unmended = BTreeMap<(Kind, &'static str), u64>;

pub(crate) struct Repairer<'a, L> {
    pub topic: &'a SourceTopic,
    pub logs: &'a mut Logs<L>,
    /// The source again, for single records.
    pub source_lookup: &'a mut L,
    pub processor: WaitingProcessor<'a>,
    pub committed: Position,
    pub promoted: Option<Boundary>,
    /// A copy that names an offset before this may be from before the source was created again or cut back.
    pub earlier_source_before: Position,
    /// The source offsets that have a dead letter.
    pub dead_letters: &'a RangeSet<i64>,
    pub now_ms: i64,
}

/// What is gathered for the next write.
#[derive(Default)]
struct Step {
    appends: Vec<Append>,
    bytes: usize,
    lookups: Lookups,
    unmended: Unmended,
}

impl RepairCause {
    /// The kind of finding that it mends.
    pub fn finding(self) -> Kind {
        match self {
            Self::Missing => Kind::Missing,
            Self::Lost => Kind::Lost,
            Self::Altered => Kind::Altered,
            Self::Stale | Self::Deleted => Kind::Stale,
        }
    }
}

impl Step {
    fn push(&mut self, append: Append) {
        let (Append::Copy { source, .. } | Append::DeadLetter { source, .. }) = &append;
        self.bytes += source.size() + size_of::<Append>();
        self.appends.push(append);
    }

    fn leave(&mut self, kind: Kind, why: &'static str) {
        *self.unmended.entry((kind, why)).or_default() += 1;
    }

    fn is_full(&self) -> bool {
        self.bytes >= STEP_BYTES
    }

    fn take(&mut self) -> Vec<Append> {
        self.bytes = 0;
        std::mem::take(&mut self.appends)
    }
}

/// Writes the records, and returns once they are acknowledged. The second argument is the log that their
/// sources were read from, which gives the codec.
pub(crate) type Write<'w, L> = &'w mut dyn FnMut(&mut Logs<L>, &L, Vec<Append>) -> Result<()>;

impl<L: Log> Repairer<'_, L> {
    pub fn repair(&mut self, damage: &Damage, write: Write<L>) -> Result<Unmended> {
        let (mut step, mut keys) = (Step::default(), Keys::default());
        // Those that the mirror has lost are the oldest, so the order of the source is mostly kept.
        for cause in [RepairCause::Lost, RepairCause::Missing, RepairCause::Altered] {
            let kind = cause.finding();
            let Some(places) = damage.get(&kind) else { continue };
            for offset in places.source.iter().cloned().flatten() {
                let Some(source) = step.lookups.record_at(self.source_lookup, offset)? else {
                    step.leave(kind, "its source record has gone since the audit");
                    continue;
                };
                match self.make(source, RepairMark::of(cause))? {
                    Some(Append::Copy { source, .. })
                        if self.topic.is_table() && source.key.is_some() =>
                    {
                        keys.watch(&source, cause)
                    }
                    Some(Append::DeadLetter { .. }) | None if kind == Kind::Altered => {
                        step.leave(kind, "the topology does not mirror its source record")
                    }
                    Some(append) => step.push(append),
                    None => step.leave(kind, "the topology filters its source record out"),
                }
                if step.is_full() {
                    write(self.logs, self.source_lookup, step.take())?;
                }
            }
        }
        write(self.logs, self.source_lookup, step.take())?;
        self.repair_keys(keys, damage.get(&Kind::Stale), &mut step, write)?;
        Ok(step.unmended)
    }

    /// `None` for a record that the topology filters out.
    fn make(&mut self, source: Record<'static>, mark: RepairMark) -> Result<Option<Append>> {
        let made = self.processor.process(&source, |outcome| match outcome {
            Outcome::Mirror(copy, _) => Some(Ok(copy.into_owned())),
            Outcome::DeadLetter(defect) => Some(Err(defect)),
            Outcome::Filtered(_) => None,
        })?;
        Ok(made.map(|made| match made {
            Ok(copy) => Append::Copy { source, copy: marked(copy, mark), mark },
            Err(defect) => Append::DeadLetter { source, defect },
        }))
    }
}

fn marked(mut copy: Record<'static>, mark: RepairMark) -> Record<'static> {
    copy.headers.retain(|header| !header.is(REPAIR_HEADER));
    copy.headers.push(Header::new(REPAIR_HEADER, mark.to_string()));
    copy
}
