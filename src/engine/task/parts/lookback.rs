//! What an earlier owner has already written for records that it did not get to commit.
//!
//! A record is skipped only if the very same record is found, so this can save a write but never
//! lose one. Skipping up to the highest offset found would lose a record that was refused, and
//! whose dead letter was still to come.

use std::collections::VecDeque;
use std::sync::Arc;

use super::partitions::{KnownPartition, Partitions, TopicRole};
use crate::batch::{BatchReader, Storage, Visit};
use crate::engine::io::RequestId;
use crate::mirror::{Fingerprint, Origin};
use crate::protocol::{Fetched, Floors};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Bookmark, Partition, Position, Reason, Record};

const MIN_PAGE_ENTRIES: usize = 64;
/// Others may have written much since the floor, as to a shared dead-letter topic. Past this much
/// of that, a duplicate is cheaper than the wait.
const MAX_FOREIGN_BYTES: usize = 64 << 20;

/// An output record that names the source partition.
#[derive(Clone, Copy)]
pub struct Written {
    pub source_offset: i64,
    /// In the output.
    pub position_after: Position,
    /// Of a dead letter.
    pub reason: Option<Reason>,
    /// `None` for a dead letter that only points to its record.
    fingerprint: Option<Fingerprint>,
    /// `None` where the broker has replaced it.
    timestamp: Option<Option<i64>>,
}

impl Written {
    /// `record` is the mirror record, or for a dead letter the source record.
    pub fn is_same_as(&self, record: &Record) -> bool {
        self.fingerprint.is_none_or(|known| known == Fingerprint::of(record))
            && self.timestamp.is_none_or(|at| at == record.timestamp)
    }
}

pub enum Ahead {
    /// The output must be read further first.
    Unread,
    Nothing,
    Written(Written),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Paging {
    Idle,
    Wanted,
    /// All that will be read has been.
    Read,
}

pub struct Lookback {
    output: TopicRole,
    /// The name by which the dead letters of this topology are known.
    mirror: Arc<str>,
    writer: Option<Arc<str>>,
    paging: Paging,
    /// It may also take a page that another task has wanted.
    request: Option<RequestId>,
    position: Position,
    /// Fixed by the first page, which comes before this owner's first write.
    end: Option<Position>,
    entries: VecDeque<Written>,
    max_entries: usize,
    is_table: bool,
    foreign_bytes: usize,
}

impl Lookback {
    /// Nothing is read until a record asks for it, so an idle partition costs nothing.
    fn new(output: TopicRole, partitions: &Partitions, floor: Option<Position>) -> Self {
        let (known, mirror) = (partitions.get(output), partitions.get(TopicRole::Mirror));
        let is_possible = floor.is_some() && known.is_some_and(KnownPartition::may_read);
        Self {
            output,
            mirror: mirror.map(|mirror| Arc::clone(&mirror.partition().topic)).unwrap_or_default(),
            writer: partitions.writer().cloned(),
            paging: if is_possible { Paging::Idle } else { Paging::Read },
            request: None,
            position: floor.unwrap_or_default(),
            end: None,
            entries: VecDeque::new(),
            is_table: known.is_some_and(|known| known.limits().is_compacted()),
            max_entries: MIN_PAGE_ENTRIES,
            foreign_bytes: 0,
        }
    }

    /// Drops the entries before this source offset, and gives the first that is left. If the output
    /// must be read further for that, a page is wanted from now on.
    #[inline]
    pub fn advance_to(&mut self, offset: i64) -> Ahead {
        while self.entries.front().is_some_and(|entry| entry.source_offset < offset) {
            self.entries.pop_front();
        }
        match self.entries.front() {
            Some(entry) if self.is_final(entry, offset) => return Ahead::Written(*entry),
            None if self.paging == Paging::Read => return Ahead::Nothing,
            _ => {}
        }
        if self.paging == Paging::Idle {
            self.paging = Paging::Wanted;
        }
        Ahead::Unread
    }

    /// Ends the comparison. Every record from here on is written.
    #[inline]
    pub fn end(&mut self) {
        if self.paging != Paging::Read || self.entries.capacity() > 0 {
            self.paging = Paging::Read;
            self.entries = VecDeque::new();
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.paging == Paging::Wanted
    }

    pub fn is_asked(&self) -> bool {
        self.request.is_some()
    }

    /// Where its next page starts, if it can take one.
    pub fn next_page(&self) -> Option<Position> {
        (self.paging != Paging::Read && !self.is_full()).then_some(self.position)
    }

    pub fn ask(&mut self, id: RequestId) {
        self.request = Some(id);
    }

    /// Returns whether this request was its own.
    pub fn take_request(&mut self, id: RequestId) -> bool {
        self.request.take_if(|own| *own == id).is_some() && self.paging != Paging::Read
    }

    /// Whether it may still hold something for a record at or after `position`.
    pub fn reaches(&self, position: Position) -> bool {
        let is_ahead = |entry: &Written| !position.has_passed(entry.source_offset);
        self.paging != Paging::Read || self.entries.back().is_some_and(is_ahead)
    }

    /// `foreign_bytes` of the page were others' records, and `reached` is how far it was read for this one.
    fn end_page(&mut self, reached: Position, foreign_bytes: usize, is_unreadable: bool) {
        let has_moved = reached > self.position;
        if has_moved {
            self.position = reached;
            self.foreign_bytes += foreign_bytes;
        }
        let is_stuck = is_unreadable && self.position == reached;
        if Some(self.position) >= self.end {
            self.paging = Paging::Read;
        } else if is_stuck
            || (self.is_table && self.is_full())
            || self.foreign_bytes > MAX_FOREIGN_BYTES
        {
            self.end();
        } else if has_moved || self.is_full() {
            self.paging = Paging::Idle;
        }
    }

    /// Whether no further page could change that `first` is what comes next for this source offset.
    #[inline]
    fn is_final(&self, first: &Written, offset: i64) -> bool {
        match self.output {
            _ if self.paging == Paging::Read => true,
            _ if self.is_table => false,
            // The letter of a refused record lies behind those of later records, as far as memory allows.
            TopicRole::DeadLetters => first.source_offset == offset || self.is_full(),
            _ => true,
        }
    }

    fn is_full(&self) -> bool {
        self.entries.len() >= self.max_entries
    }

    fn push(&mut self, entry: Written) {
        // The letter of a record that the mirror refused comes after those of later records.
        if self.output == TopicRole::DeadLetters {
            let at =
                self.entries.partition_point(|other| other.source_offset <= entry.source_offset);
            return self.entries.insert(at, entry);
        }
        let is_superseded = |last: &Written| last.source_offset >= entry.source_offset;
        // In a table the last copy counts. Whatever a late copy may have overwritten must be written
        // again, which is why a table is read to its end before anything is skipped.
        while self.is_table && self.entries.back().is_some_and(is_superseded) {
            self.entries.pop_back();
        }
        if !self.entries.back().is_some_and(is_superseded) {
            self.entries.push_back(entry);
        }
    }

    /// `None` for a replay, and for a record of another source.
    fn entry_of(&self, record: &Record, storage: Storage, source: &Partition) -> Option<Written> {
        let entry = |source_offset, compared: Option<&Record>| Written {
            source_offset,
            position_after: Position::after(record.offset),
            reason: None,
            fingerprint: compared.map(Fingerprint::of),
            timestamp: compared.filter(|_| !storage.has_append_time).map(|found| found.timestamp),
        };
        if self.output == TopicRole::DeadLetters {
            let letter = DeadLetter::read(record).filter(|letter| {
                letter.may_be_for(&self.mirror) && letter.owner().topology == self.writer.as_deref()
            })?;
            let reason = Reason::named(letter.reason)?;
            let found = entry(letter.source.offset_in(source)?, letter.original().as_ref());
            // A pointer's timestamp is all that tells its record from another at that offset.
            let timestamp = if found.fingerprint.is_some() {
                found.timestamp
            } else {
                Some(letter.source_timestamp())
            };
            return Some(Written { reason: Some(reason), timestamp, ..found });
        }
        let origin = Origin::of(record, source, self.writer.as_deref())
            .filter(|origin| !origin.is_out_of_turn())?;
        Some(entry(origin.offset(), Some(record)))
    }
}

/// One lookback's part in a page.
struct Share<'a> {
    source: &'a Partition,
    lookback: &'a mut Lookback,
    own_bytes: usize,
    /// Before the record that it had no room for.
    stopped_at: Option<Position>,
}

/// Reads a page of `output` once, for all the lookbacks that share it, each with its source. They are
/// in the order of their sources, and keep entries worth at most `max_bytes` each. Returns whether the
/// page has led past `from`.
pub fn read_page(
    reader: &mut BatchReader,
    (output, from): (&Partition, Position),
    mut page: Fetched,
    lookbacks: Vec<(&Partition, &mut Lookback)>,
    max_bytes: usize,
) -> bool {
    let (mut shares, mut end) = (Vec::new(), from);
    for (source, lookback) in lookbacks {
        lookback.max_entries = MIN_PAGE_ENTRIES.max(max_bytes / size_of::<Written>());
        end = end.max(*lookback.end.get_or_insert(page.stable_end));
        shares.push(Share { source, lookback, own_bytes: 0, stopped_at: None });
    }
    let (mut bookmark, mut bytes, mut takers) = (Bookmark::at(from), 0, shares.len());
    let result = reader.read(&mut page.records, output, &mut bookmark, end, |record, storage| {
        let size = record.size() + 100;
        bytes += size;
        let Some(share) = share_of(&mut shares, record) else { return Visit::Taken };
        let lookback = &mut *share.lookback;
        let is_in_range = !lookback.position.has_passed(record.offset)
            && lookback.end.is_some_and(|end| end.has_passed(record.offset));
        let Some(entry) = lookback.entry_of(record, storage, share.source) else {
            return Visit::Taken;
        };
        share.own_bytes += size;
        if is_in_range && !lookback.is_full() {
            lookback.push(entry);
        } else if is_in_range && share.stopped_at.is_none() {
            share.stopped_at = Some(Position::before(record.offset));
            takers -= 1;
        }
        if takers == 0 { Visit::Left } else { Visit::Taken }
    });
    for Share { lookback, own_bytes, stopped_at, .. } in shares {
        let is_unreadable = result.is_err() && stopped_at.is_none();
        lookback.end_page(
            stopped_at.unwrap_or(bookmark.position),
            bytes - own_bytes,
            is_unreadable,
        );
    }
    bookmark.position > from
}

/// The only one that the record can be for.
fn share_of<'s, 'a>(shares: &'s mut [Share<'a>], record: &Record) -> Option<&'s mut Share<'a>> {
    if shares.len() == 1 {
        return shares.first_mut();
    }
    let named = DeadLetter::read(record)?.source;
    let by_source = |share: &Share| {
        (&*share.source.topic, share.source.number).cmp(&(named.topic, named.partition))
    };
    let index = shares.binary_search_by(by_source).ok()?;
    Some(&mut shares[index])
}

pub struct Lookbacks {
    pub mirror: Lookback,
    pub dead_letters: Lookback,
}

impl Lookbacks {
    pub fn new(partitions: &Partitions, floors: Floors) -> Self {
        let from = |output, floor| Lookback::new(output, partitions, floor);
        Self {
            mirror: from(TopicRole::Mirror, floors.mirror),
            dead_letters: from(TopicRole::DeadLetters, floors.dead_letters),
        }
    }

    pub fn get_mut(&mut self, output: TopicRole) -> &mut Lookback {
        if output == TopicRole::Mirror { &mut self.mirror } else { &mut self.dead_letters }
    }

    pub fn awaited(&self) -> Option<TopicRole> {
        [&self.mirror, &self.dead_letters]
            .into_iter()
            .find(|one| one.is_awaited())
            .map(|one| one.output)
    }
}
