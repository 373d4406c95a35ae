//! Whether a task wants records, and what it does with a fetch's answer.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Task;
use super::parts::intake::Intake;
use super::parts::partitions::TopicRole;
use super::parts::pipe::AfterDrain;
use super::state::State;
use crate::batch::{BatchReader, Visit};
use crate::engine::clock::Clock;
use crate::engine::condition::PauseCause;
use crate::engine::context::Context;
use crate::engine::events::Event;
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::engine::memory::{Reservation, Traffic};
use crate::protocol::{Code, ErrorKind, FetchPartition, Fetched, KafkaError};
use crate::record::Position;

/// How long a partition that is starting is expected soon.
const START_TIME: Duration = Duration::from_secs(1);

/// After this long at its source's end, a partition is fetched with the quiet ones.
const QUIET_AFTER: Duration = Duration::from_secs(3);

#[derive(PartialEq, Eq)]
pub enum FetchNeed {
    Now(Traffic),
    /// It will want records before a long wait at the broker would be over.
    Soon,
    None,
}

impl Task {
    /// At the leader, or at the follower that the leader has named.
    pub fn fetch_endpoint(&self, clock: &Clock) -> Option<Endpoint> {
        let mut broker = self.leaders.leader(TopicRole::Source)?.broker;
        let mut lane = Lane::Fetch;
        if let Some(pipe) = self.state.pipe() {
            broker = pipe.intake.follower(clock).unwrap_or(broker);
            let idle_for = clock.since(pipe.intake.served_at().max(pipe.started_at));
            if idle_for > QUIET_AFTER && pipe.intake.waiting_bytes() == 0 {
                lane = Lane::QuietFetch;
            }
        }
        Some(Endpoint::new(ClusterSide::Source, broker, lane))
    }

    /// Where it can be fetched for the time being, while a request is out at `wanted`. That request
    /// may wait long at the broker, and a record that came meanwhile would wait with it.
    pub fn other_fetch_endpoint(&self, wanted: Endpoint) -> Option<Endpoint> {
        let intake = &self.state.pipe().filter(|pipe| !pipe.intake.is_asked())?.intake;
        let lane = if wanted.lane == Lane::QuietFetch { Lane::Fetch } else { intake.last_lane() };
        Some(Endpoint { lane, ..wanted })
    }

    /// Where it waits for a retry, it asks for a turn at that time.
    pub fn fetch_need_or_wake(&self, context: &mut Context) -> FetchNeed {
        let pipe = match self.state.get() {
            State::Running(pipe) => pipe,
            State::Starting(starting) if context.clock.since(starting.since()) < START_TIME => {
                return FetchNeed::Soon;
            }
            _ => return FetchNeed::None,
        };
        let intake = &pipe.intake;
        let is_asked = intake
            .request()
            .is_some_and(|(_, endpoint)| Some(endpoint) == self.fetch_endpoint(&context.clock));
        if intake.is_finished() || is_asked || pipe.after_drain.is_some() {
            return FetchNeed::None;
        }
        if !pipe.source_retry.is_due_or_wake(&mut context.clock) {
            return FetchNeed::None;
        }
        if self.has_nowhere_to_write() {
            // It still fetches once, to learn how old its backlog is.
            let is_age_unknown =
                self.next_timestamp.is_none() && self.end.is_past(intake.bookmark().position);
            let may_fetch =
                !intake.is_holding() && context.memory.has_room_to_fetch(Traffic::Backlog);
            return if is_age_unknown && may_fetch {
                FetchNeed::Now(intake.traffic())
            } else {
                FetchNeed::None
            };
        }
        let is_failing = pipe.target_retry.is_failing() && !pipe.outflow.is_empty();
        if is_failing || !pipe.target_retry.is_due_or_wake(&mut context.clock) {
            return FetchNeed::None;
        }
        if intake.parked_since().is_some() && !intake.has_inbox() {
            return FetchNeed::None;
        }
        let has_room = context.memory.has_room_to_fetch(intake.traffic());
        if intake.is_holding() || !has_room || !self.positions.may_write(context) {
            return FetchNeed::Soon;
        }
        FetchNeed::Now(intake.traffic())
    }

    /// When it last got records, or had some processed. Partitions take turns by it.
    pub fn served_at(&self) -> Duration {
        self.intake().served_at()
    }

    /// Whether the last fetch had no room for its first batch.
    pub fn was_crowded_out(&self) -> bool {
        self.intake().was_crowded_out()
    }

    pub fn avoids_followers_until(&self) -> Duration {
        self.intake().avoids_followers_until()
    }

    /// What a fetch of about `max_bytes` would bring.
    pub fn expected_bytes(&self, max_bytes: usize) -> usize {
        self.intake().waiting_bytes().min(self.intake().fetch_bytes(max_bytes))
    }

    pub fn source_id(&self) -> Option<&Arc<str>> {
        self.leaders.get(TopicRole::Source)?.topic_id()
    }

    /// Gives its part of the request with this id.
    pub fn begin_fetch(
        &mut self,
        id: RequestId,
        endpoint: Endpoint,
        max_bytes: usize,
    ) -> FetchPartition {
        let topic_id = self.source_id().cloned();
        let intake = &mut self.state.pipe_mut().expect("it wants records").intake;
        intake.ask(id, endpoint);
        FetchPartition {
            partition: self.partition.clone(),
            topic_id,
            leader_epoch: intake.leader_epoch(),
            position: intake.bookmark().position,
            max_bytes: intake.fetch_bytes(max_bytes),
        }
    }

    /// Whether it still waits for what this request has asked. After a rewind it does not.
    pub fn is_asked_in(&self, id: RequestId) -> bool {
        self.state.pipe().and_then(|pipe| pipe.intake.request()).is_some_and(|(own, _)| own == id)
    }

    pub fn end_fetch(&mut self) {
        self.state.pipe_mut().expect("it is asked").intake.end_request();
    }

    /// It stays asked unless it gets records. A broker gives some partition a batch if any has one,
    /// so with `is_answer_empty` no other partition can have crowded this one out.
    pub fn on_fetched(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        fetched: Fetched,
        memory: &Rc<Reservation>,
        is_answer_empty: bool,
    ) {
        let has_nowhere_to_write = self.has_nowhere_to_write();
        let Some(pipe) = self.state.pipe_mut() else { return };
        let clock = &context.clock;
        // A follower's end may be old, so the leader's is asked for instead.
        if pipe.intake.follower(clock).is_none() && fetched.preferred_replica.is_none() {
            self.end.see(clock, fetched.high_watermark);
        }
        self.end.see_stable_end(clock, fetched.stable_end, fetched.high_watermark);
        if has_nowhere_to_write {
            pipe.intake.end_request();
            pipe.source_retry.clear();
            let timestamp = self.first_timestamp(reader, fetched);
            self.next_timestamp = timestamp.or(Some(clock.now().epoch_millis()));
            return;
        }
        let position = pipe.intake.bookmark().position;
        let reach = || fetched.records.outline().last().map_or(position, |(_, after)| after);
        if self.build_state.live_from.is_none()
            && fetched.preferred_replica.is_none()
            && reach() >= fetched.stable_end
        {
            self.build_state.live_from = Some(fetched.stable_end);
        }
        let kept_ms = self.shared.as_ref().and_then(|shared| shared.tombstones_kept_ms);
        if kept_ms.is_some_and(|kept_ms| {
            pipe.tombstones.may_have_missed(kept_ms, clock.now().epoch_millis())
        }) && let Some(hole) = fetched.records.last_hole(position)
        {
            context.observer.event(Event::TombstonesInDoubt(&self.partition));
            let doubt = Some(hole.min(pipe.intake.stop_at()));
            self.positions.amend(|checkpoint| {
                checkpoint.tombstones.doubt_before = checkpoint.tombstones.doubt_before.max(doubt)
            });
        }
        pipe.intake.receive(clock, fetched, memory);
        if is_answer_empty && pipe.intake.was_crowded_out() && pipe.intake.follower(clock).is_none()
        {
            pipe.intake.end_request();
            let what = format!("the leader gives no whole batch at offset {position}");
            pipe.source_retry.note_setback(context, &self.partition, PauseCause::Source, &what);
        } else if !pipe.source_retry.condition().is_paused_by(PauseCause::Schema) {
            pipe.source_retry.clear();
        }
    }

    pub fn on_fetch_failed(&mut self, context: &mut Context, error: &KafkaError) {
        let Some(pipe) = self.state.pipe_mut() else { return };
        pipe.intake.end_request();
        if !pipe.intake.leave_follower(&context.clock) {
            match error.kind() {
                ErrorKind::Broker(Code::OffsetOutOfRange) => {
                    _ = pipe.after_drain.get_or_insert(AfterDrain::Restart)
                }
                ErrorKind::Broker(Code::ThrottlingQuotaExceeded) | ErrorKind::NotYet => {}
                _ => {
                    self.end.forget();
                    self.leaders.forget_leader(TopicRole::Source);
                }
            }
        }
        pipe.source_retry.note_error(context, &self.partition, PauseCause::Source, error);
    }

    fn first_timestamp(&self, reader: &mut BatchReader, mut fetched: Fetched) -> Option<i64> {
        let (mut bookmark, mut timestamp) = (self.intake().bookmark(), None);
        let records = &mut fetched.records;
        // A batch that cannot be read halts the partition once it is processed.
        _ = reader.read(records, &self.partition, &mut bookmark, Position::MAX, |record, _| {
            timestamp = record.timestamp;
            Visit::Left
        });
        timestamp
    }

    fn intake(&self) -> &Intake {
        &self.state.pipe().expect("only a running partition takes records in").intake
    }
}
