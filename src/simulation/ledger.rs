//! Every record that the load has written, and what is promised about it.
//!
//! The sources cannot tell that, since retention, compaction and deletion take records from them.

use std::collections::BTreeMap;

use crate::record::{Partition, Record};

/// What becomes of a record. Its key starts with the kind's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It waits while the registry is down, and is then mirrored.
    NeedsSchema,
    /// The reader cannot read it.
    Broken,
    /// The mirror refuses a batch that holds it, and no setting foretells that.
    Refused,
    Filtered,
}

impl Kind {
    pub const RARE: [Self; 4] = [Self::NeedsSchema, Self::Broken, Self::Refused, Self::Filtered];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::NeedsSchema => "avro",
            Self::Broken => "broken",
            Self::Refused => "refused",
            Self::Filtered => "filtered",
        }
    }

    pub fn of(record: &Record) -> Self {
        let key = record.key.as_deref().unwrap_or_default();
        let named = Self::RARE.into_iter().find(|kind| key.starts_with(kind.name().as_bytes()));
        named.unwrap_or(Self::Plain)
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Plain | Self::NeedsSchema)
    }
}

/// Whether a record must reach the output that its kind belongs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Required,
    /// It may have left the source unread, or `start_at: latest` may have passed over it.
    Optional,
    /// It lies before `start_at`.
    Forbidden,
}

pub struct Entry {
    pub record: Record<'static>,
    pub kind: Kind,
    pub delivery: Delivery,
    /// The source no longer holds it.
    pub is_removed: bool,
    /// Its topic was deleted, so its offset says nothing about the topic of that name now.
    pub is_of_deleted_topic: bool,
}

impl Entry {
    pub fn make_optional(&mut self) {
        if self.delivery == Delivery::Required {
            self.delivery = Delivery::Optional;
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// By source partition, in the order of writing.
    entries: BTreeMap<Partition, Vec<Entry>>,
}

impl Ledger {
    pub fn add(
        &mut self,
        source: &Partition,
        record: Record<'static>,
        kind: Kind,
        delivery: Delivery,
    ) {
        let entry = Entry { record, kind, delivery, is_removed: false, is_of_deleted_topic: false };
        self.entries.entry(source.clone()).or_default().push(entry);
    }

    pub fn record_count(&self) -> i64 {
        self.entries.values().map(Vec::len).sum::<usize>() as i64
    }

    pub fn partitions(&self) -> impl Iterator<Item = (&Partition, &[Entry])> {
        self.entries.iter().map(|(source, entries)| (source, &entries[..]))
    }

    /// The entries of the topic that has this partition's name now.
    pub fn current_entries(&mut self, source: &Partition) -> impl Iterator<Item = &mut Entry> {
        self.entries
            .get_mut(source)
            .into_iter()
            .flatten()
            .filter(|entry| !entry.is_of_deleted_topic)
    }
}
