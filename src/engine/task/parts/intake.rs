//! What has been fetched of one partition and not yet processed, and what to fetch next.

use std::rc::Rc;
use std::time::Duration;

use crate::batch::{BatchError, BatchReader, RecordSet, Storage, Visit};
use crate::engine::clock::{Backoff, Clock};
use crate::engine::context::Context;
use crate::engine::io::{Endpoint, Lane, RequestId};
use crate::engine::memory::{Reservation, Traffic};
use crate::protocol::{BrokerId, Fetched};
use crate::record::{Bookmark, Partition, Position, Record};

/// A partition with more than this waiting has a backlog.
const LIVE_BYTES: u64 = 64 << 10;
const ASSUMED_BYTES_PER_OFFSET: u64 = 1024;
/// For this long, fetched batches may keep their whole response in memory.
const SHARING_TIMEOUT: Duration = Duration::from_millis(250);
/// The leader is asked again after this long, since a follower does not tell that it lags.
const FOLLOWER_LIFETIME: Duration = Duration::from_secs(60);
const DECODER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SCHEMA_BACKOFF: Duration = Duration::from_millis(100);

struct Inbox {
    records: RecordSet,
    arrived_at: Duration,
    /// Shared by the partitions of one response.
    memory: Rc<Reservation>,
    is_detached: bool,
}

/// A record whose reader is not ready. It is kept to try again with, and all behind it is let go.
struct Parked {
    record: Record<'static>,
    storage: Storage,
    since: Duration,
    backoff: Backoff,
}

/// What a fetch has shown about how the partition is stored.
struct Shape {
    largest_batch: Option<usize>,
    bytes_per_offset: u64,
}

pub struct Intake {
    /// Before the first record that has not been processed.
    bookmark: Bookmark,
    /// Where a backfill ends.
    stop_at: Position,
    stable_end: Position,
    /// Of the leader whose log was checked to lead up to the bookmark.
    leader_epoch: Option<i32>,
    inbox: Option<Inbox>,
    parked: Option<Parked>,
    /// The request that has listed it. In a fetch session that stands until there are records.
    request: Option<(RequestId, Endpoint)>,
    last_lane: Lane,
    follower: Option<(BrokerId, Duration)>,
    avoids_followers_until: Duration,
    shape: Shape,
    served_at: Duration,
    /// The last fetch had no room for its first batch, so it must come first in the next.
    was_crowded_out: bool,
}

impl Intake {
    pub fn new(
        bookmark: Bookmark,
        stop_at: Position,
        stable_end: Position,
        leader_epoch: Option<i32>,
    ) -> Self {
        Self {
            bookmark,
            stop_at,
            stable_end,
            leader_epoch,
            inbox: None,
            parked: None,
            request: None,
            last_lane: Lane::Fetch,
            follower: None,
            avoids_followers_until: Duration::ZERO,
            shape: Shape { largest_batch: None, bytes_per_offset: ASSUMED_BYTES_PER_OFFSET },
            served_at: Duration::ZERO,
            was_crowded_out: false,
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        self.bookmark
    }

    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    pub fn stop_at(&self) -> Position {
        self.stop_at
    }

    pub fn is_finished(&self) -> bool {
        self.bookmark.position >= self.stop_at
    }

    pub fn has_inbox(&self) -> bool {
        self.inbox.is_some()
    }

    pub fn is_holding(&self) -> bool {
        self.inbox.is_some() || self.parked.is_some()
    }

    pub fn is_asked(&self) -> bool {
        self.request.is_some()
    }

    pub fn request(&self) -> Option<(RequestId, Endpoint)> {
        self.request
    }

    pub fn last_lane(&self) -> Lane {
        self.last_lane
    }

    pub fn was_crowded_out(&self) -> bool {
        self.was_crowded_out
    }

    /// When it last got records, or had some processed. Partitions take turns by it.
    pub fn served_at(&self) -> Duration {
        self.served_at
    }

    pub fn arrived_at(&self) -> Option<Duration> {
        self.parked
            .as_ref()
            .map(|parked| parked.since)
            .or(self.inbox.as_ref().map(|inbox| inbox.arrived_at))
    }

    pub fn parked_since(&self) -> Option<Duration> {
        self.parked.as_ref().map(|parked| parked.since)
    }

    pub fn inbox_bytes(&self) -> usize {
        self.inbox.as_ref().map_or(0, |inbox| inbox.records.size())
    }

    /// An estimate.
    pub fn waiting_bytes(&self) -> usize {
        let offsets = self.bookmark.position.distance_to(self.stable_end.min(self.stop_at));
        offsets.saturating_mul(self.shape.bytes_per_offset).try_into().unwrap_or(usize::MAX)
    }

    pub fn traffic(&self) -> Traffic {
        if self.waiting_bytes() as u64 > LIVE_BYTES { Traffic::Backlog } else { Traffic::Live }
    }

    /// About `wanted`, but just past a whole number of batches. A broker also sends the start of
    /// the batch that does not fit, and that is thrown away.
    pub fn fetch_bytes(&self, wanted: usize) -> usize {
        match self.shape.largest_batch {
            Some(batch) if batch <= wanted => wanted / batch * batch + batch / 32,
            _ => wanted,
        }
    }

    pub fn follower(&self, clock: &Clock) -> Option<BrokerId> {
        let current = self.follower.filter(|(_, since)| clock.since(*since) < FOLLOWER_LIFETIME);
        current.map(|(broker, _)| broker)
    }

    /// Returns whether a follower was in use.
    pub fn leave_follower(&mut self, clock: &Clock) -> bool {
        let was_used = self.follower(clock).is_some();
        self.follower = None;
        if was_used {
            self.avoids_followers_until = clock.elapsed() + FOLLOWER_LIFETIME;
        }
        was_used
    }

    /// The leader would only name the same follower again, and give no records.
    pub fn avoids_followers_until(&self) -> Duration {
        self.avoids_followers_until
    }

    /// Takes the place of an earlier request, whose answer then means nothing.
    pub fn ask(&mut self, id: RequestId, endpoint: Endpoint) {
        assert!(!self.is_holding(), "a partition is fetched only once its records are processed");
        self.request = Some((id, endpoint));
        self.last_lane = endpoint.lane;
    }

    pub fn end_request(&mut self) {
        self.request = None;
    }

    pub fn receive(&mut self, clock: &Clock, fetched: Fetched, memory: &Rc<Reservation>) {
        if let Some(broker) = fetched.preferred_replica {
            self.follower = Some((broker, clock.elapsed()));
            return self.end_request();
        }
        self.stable_end = fetched.stable_end;
        if fetched.records.is_empty() {
            self.was_crowded_out = self.bookmark.position < fetched.stable_end;
            return;
        }
        self.end_request();
        let (mut bytes, mut largest, mut end) = (0, 0, self.bookmark.position);
        for (size, after) in fetched.records.outline() {
            bytes += size as u64;
            largest = largest.max(size);
            end = after;
        }
        let bytes_per_offset = bytes / self.bookmark.position.distance_to(end).max(1);
        self.shape =
            Shape { largest_batch: Some(largest), bytes_per_offset: bytes_per_offset.max(1) };
        self.served_at = clock.elapsed();
        self.was_crowded_out = false;
        self.inbox = Some(Inbox {
            records: fetched.records,
            arrived_at: clock.elapsed(),
            memory: Rc::clone(memory),
            is_detached: false,
        });
    }

    pub fn has_work_or_wake(&self, clock: &mut Clock) -> bool {
        match &self.parked {
            Some(parked) => parked.backoff.is_over_or_wake(clock),
            None => self.inbox.is_some(),
        }
    }

    /// Large batches take turns at the few decoders that are kept. One that is stuck holds the others
    /// up only for a while.
    pub fn awaits_decoder_or_wake(&self, clock: &mut Clock, reader: &BatchReader) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| reader.would_waste_work(&inbox.records))
            && !clock.is_past_or_wake(self.served_at + DECODER_TIMEOUT)
    }

    /// Shows `visit` the records that come next, until it leaves one.
    pub fn read(
        &mut self,
        now: Duration,
        reader: &mut BatchReader,
        partition: &Partition,
        mut visit: impl FnMut(&Record, Storage) -> Visit,
    ) -> Result<(), BatchError> {
        self.served_at = now;
        if let Some(Parked { record, storage, .. }) = &self.parked {
            if visit(record, *storage) == Visit::Left {
                return Ok(());
            }
            let position = Position::after(record.offset);
            self.bookmark = Bookmark { position, leader_epoch: storage.leader_epoch };
            self.parked = None;
        }
        let Some(inbox) = &mut self.inbox else { return Ok(()) };
        let result =
            reader.read(&mut inbox.records, partition, &mut self.bookmark, self.stop_at, visit);
        if inbox.records.is_empty() || result.is_err() || self.is_finished() {
            self.inbox = None;
        }
        result
    }

    pub fn park(&mut self, clock: &Clock, record: Record<'static>, storage: Storage) {
        let fresh = Parked { record, storage, since: clock.elapsed(), backoff: Backoff::default() };
        self.parked.get_or_insert(fresh).backoff.fail_up_to(clock, MAX_SCHEMA_BACKOFF);
    }

    /// Frees what has waited too long. Returns whether a parked record was larger than `share`,
    /// and so was dropped too.
    pub fn free_memory(&mut self, context: &mut Context, share: usize) -> bool {
        let clock = &mut context.clock;
        if let Some(parked) = &self.parked
            && clock.is_past_or_wake(parked.since + SHARING_TIMEOUT)
        {
            self.inbox = None;
            return self.parked.take_if(|parked| parked.record.size() > share).is_some();
        }
        if let Some(inbox) = &mut self.inbox
            && !inbox.is_detached
            && clock.is_past_or_wake(inbox.arrived_at + SHARING_TIMEOUT)
        {
            inbox.records.detach();
            inbox.memory = Rc::new(context.memory.reserve_input(inbox.records.size()));
            inbox.is_detached = true;
        }
        false
    }

    /// Forgets all that has been fetched or asked for.
    pub fn rewind_to(&mut self, bookmark: Bookmark) {
        self.bookmark = bookmark;
        self.inbox = None;
        self.parked = None;
        self.request = None;
    }

    pub fn drop_fetched(&mut self) {
        self.rewind_to(self.bookmark);
    }
}
