//! The records of one partition that are on their way, in source order.

use std::collections::VecDeque;
use std::time::Duration;

use crate::record::dead_letter::Form;
use crate::record::{Position, Reason};
use crate::topology::{Facts, IdSource};

const RETAINED_CAPACITY: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Mirrored(Tally),
    Filtered(Tally),
    DeadLetter(Reason, Form),
}

/// The facts that metrics need. Small, because a transaction keeps one for each of its records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tally {
    pub received_at: Option<i64>,
    pub id_source: IdSource,
    pub disagreements: [bool; 4],
    pub is_guessed: bool,
}

impl From<Facts> for Tally {
    fn from(Facts { received_at, id_source, disagreements, schema, .. }: Facts) -> Self {
        Self {
            received_at,
            id_source,
            disagreements,
            is_guessed: schema.is_some_and(|schema| schema.guessed),
        }
    }
}

/// What is counted about a record once it is settled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settled {
    pub fate: Fate,
    pub bytes_in: u32,
    pub bytes_out: u32,
    /// On the clock of [`super::Now::elapsed`].
    pub consumed_at: Duration,
    /// The record came after its partition was assigned: it is not part of a backfill.
    pub is_live: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    InFlight,
    Done,
    Rejected(Reason),
    Failed,
}

pub(super) struct Entry {
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub delivery: Delivery,
    pub record: Settled,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: VecDeque<Entry>,
    /// The serial number of the first entry.
    first: usize,
    in_flight: usize,
    bytes_in_flight: usize,
}

impl Ledger {
    /// Serial numbers wrap at this many bits, which leaves the rest of a token for the partition.
    pub const SERIAL_BITS: u32 = 40;
    const SERIAL_MASK: usize = (1 << Self::SERIAL_BITS) - 1;

    pub fn entries(&self) -> &VecDeque<Entry> {
        &self.entries
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight
    }

    pub fn next_serial(&self) -> usize {
        (self.first + self.entries.len()) & Self::SERIAL_MASK
    }

    pub fn push(&mut self, entry: Entry) {
        if entry.delivery == Delivery::InFlight {
            self.in_flight += 1;
            self.bytes_in_flight += entry.record.bytes_out as usize;
        }
        self.entries.push_back(entry);
    }

    /// Records a delivery report. Higher bits of `serial` are ignored.
    pub fn report(&mut self, serial: usize, delivery: Delivery) -> Option<&Entry> {
        let entry = self.entries.get_mut(serial.wrapping_sub(self.first) & Self::SERIAL_MASK)?;
        if std::mem::replace(&mut entry.delivery, delivery) == Delivery::InFlight {
            self.in_flight -= 1;
            self.bytes_in_flight -= entry.record.bytes_out as usize;
        }
        Some(entry)
    }

    /// Removes the entries before `limit` that are done, up to the first that is not, and shows
    /// them to `count`. This is the only way in which a position moves past a record.
    pub fn settle(
        &mut self,
        limit: Position,
        count: impl FnOnce(&mut dyn Iterator<Item = &Settled>),
    ) {
        let is_settled =
            |entry: &&Entry| entry.delivery == Delivery::Done && limit.has_passed(entry.offset);
        let settled = self.entries.iter().take_while(is_settled).count();
        if settled > 0 {
            count(&mut self.entries.range(..settled).map(|entry| &entry.record));
            self.entries.drain(..settled);
            self.first = (self.first + settled) & Self::SERIAL_MASK;
        }
    }

    /// Gives back the room that a burst took, which many partitions would otherwise all keep.
    pub fn shrink(&mut self) {
        if self.entries.is_empty() {
            self.entries.shrink_to(RETAINED_CAPACITY);
        }
    }
}
