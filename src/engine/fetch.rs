//! Fetches from the sources: one request at a time to each broker.
//!
//! Live partitions are in every request. Backlogs take turns, and only while there is memory.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::context::Context;
use super::io::{Endpoint, Lane, RequestId, Side};
use super::links::Place;
use super::memory::{Reservation, Traffic};
use super::pipe::Ending;
use super::requests::{Outgoing, Purpose};
use super::stop::Cause;
use super::task::{State, Task, Tasks};
use crate::batch::{BatchReader, Visit};
use crate::protocol::{
    Answers, BrokerId, Code, Fetch, FetchPartition, Fetched, KafkaError, answer_for,
};
use crate::record::{Partition, Position};

const MIN_FETCH_BYTES: usize = 16 << 10;
/// A request costs both sides for each partition that it lists, so long lists are sent less often.
const PAUSE_PER_PARTITION: Duration = Duration::from_micros(20);
/// For the same reason an idle list is held longer. A record still ends the wait at once.
const WAIT_PER_PARTITION: Duration = Duration::from_millis(1);
/// Any longer, and the request would count as overdue.
const MAX_STRETCHED_WAIT: Duration = Duration::from_millis(1700);
/// While a partition will soon want records, the others are polled instead of waited for.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a partition that is starting is expected soon.
const START_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Slot {
    /// With the partition that it names first, which is sure to get a batch if it has one.
    request: Option<(RequestId, Partition)>,
    sent_at: Duration,
    polling_since: Option<Duration>,
}

/// The partitions of one broker.
#[derive(Default)]
struct Candidates<'a> {
    live: Vec<&'a mut Task>,
    backlogs: Vec<&'a mut Task>,
    /// Some other partition will want records before a long wait would be over.
    expects_more: bool,
}

enum Appetite {
    Now(Traffic),
    Soon,
    None,
}

#[derive(Default)]
pub(super) struct Fetcher {
    slots: BTreeMap<BrokerId, Slot>,
}

impl Fetcher {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        let mut by_broker = BTreeMap::<BrokerId, Candidates>::new();
        for task in tasks.values_mut() {
            let Some(leader) = task.links.leader(Place::Source) else { continue };
            let follower = task.pipe().and_then(|pipe| pipe.intake.follower(&context.clock));
            let broker = follower.unwrap_or(leader.broker);
            let candidates = by_broker.entry(broker).or_default();
            if self.slots.get(&broker).is_some_and(|slot| slot.request.is_some()) {
                continue;
            }
            match appetite(context, task) {
                Appetite::Now(Traffic::Live) => candidates.live.push(task),
                Appetite::Now(Traffic::Backlog) => candidates.backlogs.push(task),
                Appetite::Soon => candidates.expects_more = true,
                Appetite::None => {}
            }
        }
        let share = context.memory.fetch_bytes() / by_broker.len().max(1);
        let max_bytes = share.max(MIN_FETCH_BYTES).min(context.tuning.client.fetch.max_bytes);
        for (broker, candidates) in by_broker {
            if !candidates.live.is_empty() || !candidates.backlogs.is_empty() {
                self.slots.entry(broker).or_default().send(context, broker, candidates, max_bytes);
            }
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        tasks: &mut Tasks,
        id: RequestId,
        answers: &Result<Answers<Fetched>, KafkaError>,
    ) {
        let request =
            self.slots.values_mut().find_map(|slot| slot.request.take_if(|(sent, _)| *sent == id));
        let first = request.map(|(_, first)| first);
        let fetched = answers.iter().flat_map(|answers| answers.values().flatten());
        let memory =
            Rc::new(context.memory.reserve_input(fetched.map(|found| found.records.size()).sum()));
        for task in tasks.values_mut() {
            if !task.pipe_mut().is_some_and(|pipe| pipe.intake.take_request(id)) {
                continue;
            }
            match answer_for(answers, &task.partition) {
                Ok(fetched) => {
                    let is_first = first.as_ref() == Some(&task.partition);
                    receive(context, reader, task, fetched, &memory, is_first);
                }
                Err(error) => fail(context, task, &error),
            }
        }
    }
}

impl Slot {
    fn send(
        &mut self,
        context: &mut Context,
        broker: BrokerId,
        candidates: Candidates,
        max_bytes: usize,
    ) {
        let Candidates { live, mut backlogs, expects_more } = candidates;
        let (tuning, now) = (&context.tuning.client.fetch, context.clock.elapsed());
        let mut max_wait = tuning.max_wait;
        if backlogs.is_empty() {
            let mut pause = tuning.linger.max(PAUSE_PER_PARTITION * live.len() as u32);
            if tuning.min_bytes <= 1 {
                let stretched = WAIT_PER_PARTITION * live.len() as u32;
                max_wait = max_wait.max(stretched.min(MAX_STRETCHED_WAIT));
            }
            if expects_more {
                let polled_for = now - *self.polling_since.get_or_insert(now);
                pause = pause.max((polled_for / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
                max_wait = Duration::ZERO;
            }
            // A timer is no finer than a millisecond.
            if pause >= Duration::from_millis(1) && !context.clock.has_come(self.sent_at + pause) {
                return;
            }
        }
        if !backlogs.is_empty() || !expects_more {
            self.polling_since = None;
        }

        let partition_bytes = tuning.partition_bytes.min(max_bytes);
        backlogs.sort_by_key(|task| task.pipe().map(|pipe| pipe.intake.served_at()));
        let mut planned_bytes = 0;
        let turn = backlogs.iter().filter_map(|task| task.pipe()).take_while(|pipe| {
            planned_bytes +=
                pipe.intake.waiting_bytes().min(pipe.intake.fetch_bytes(partition_bytes));
            planned_bytes <= max_bytes
        });
        backlogs.truncate(turn.count().max(1));
        let mut listed: Vec<_> = live.into_iter().chain(backlogs).collect();
        listed.sort_by_key(|task| {
            let starved = task.pipe().filter(|pipe| pipe.intake.is_starved());
            starved.map_or(Duration::MAX, |pipe| pipe.intake.served_at())
        });

        let id = context.requests.next_id();
        let mut rack = tuning.rack.clone();
        let mut partitions = Vec::with_capacity(listed.len());
        for task in listed {
            let (State::Running(pipe), Some(link)) =
                (&mut task.state, task.links.get(Place::Source))
            else {
                continue;
            };
            pipe.intake.ask(id);
            rack.take_if(|_| pipe.intake.shuns_followers(&context.clock));
            partitions.push(FetchPartition {
                partition: task.partition.clone(),
                topic_id: link.topic_id().cloned(),
                leader_epoch: pipe.intake.leader_epoch(),
                position: pipe.intake.bookmark().position,
                max_bytes: pipe.intake.fetch_bytes(partition_bytes),
            });
        }
        self.request = Some((id, partitions[0].partition.clone()));
        self.sent_at = now;
        let request = Fetch { partitions, max_wait, min_bytes: tuning.min_bytes, max_bytes, rack };
        let outgoing = Outgoing {
            id,
            purpose: Purpose::Fetch,
            endpoint: Endpoint::new(Side::Source, broker, Lane::Fetch),
            timeout: max_wait + context.tuning.client.request_timeout,
            not_after: None,
        };
        context.requests.send(&context.clock, outgoing, request);
    }
}

fn appetite(context: &Context, task: &Task) -> Appetite {
    let pipe = match &task.state {
        State::Running(pipe) => pipe,
        State::Starting(starting) if context.clock.since(starting.since()) < START_TIME => {
            return Appetite::Soon;
        }
        _ => return Appetite::None,
    };
    let intake = &pipe.intake;
    if intake.is_finished() || intake.is_asked() || pipe.ending.is_some() {
        return Appetite::None;
    }
    if !pipe.source_trouble.allows_retry(&context.clock) {
        return Appetite::None;
    }
    if is_stopped(task) {
        // It still fetches once, to learn how old its backlog is.
        let is_curious =
            task.next_timestamp.is_none() && task.end.is_past(intake.bookmark().position);
        let may_look = is_curious
            && !intake.is_holding()
            && context.memory.has_room_to_fetch(Traffic::Backlog);
        return if may_look { Appetite::Now(intake.traffic()) } else { Appetite::None };
    }
    let is_failing = pipe.target_trouble.stop().is_some() && !pipe.outflow.is_empty();
    if is_failing || !pipe.target_trouble.allows_retry(&context.clock) {
        return Appetite::None;
    }
    if intake.parked_since().is_some() && !intake.has_inbox() {
        return Appetite::None;
    }
    let has_room = context.memory.has_room_to_fetch(intake.traffic());
    if intake.is_holding() || !has_room || !task.progress.may_write(context) {
        return Appetite::Soon;
    }
    Appetite::Now(intake.traffic())
}

/// Whether there is no place to write the partition's records to.
fn is_stopped(task: &Task) -> bool {
    task.obstacle.is_some()
        || task.pipe().is_some_and(|pipe| pipe.unwritable(&task.links).is_some())
}

fn receive(
    context: &mut Context,
    reader: &mut BatchReader,
    task: &mut Task,
    mut fetched: Fetched,
    memory: &Rc<Reservation>,
    is_first: bool,
) {
    let is_stopped = is_stopped(task);
    let State::Running(pipe) = &mut task.state else { return };
    let clock = &context.clock;
    // A follower's end may be old, so the leader's is probed instead.
    if pipe.intake.follower(clock).is_none() && fetched.preferred_replica.is_none() {
        task.end.see(clock, fetched.high_watermark);
    }
    task.end.see_stable_end(clock, fetched.stable_end, fetched.high_watermark);
    if is_stopped {
        let mut bookmark = pipe.intake.bookmark();
        let mut timestamp = None;
        let _left_to_processing = reader.read(
            &mut fetched.records,
            &task.partition,
            &mut bookmark,
            Position::MAX,
            |record, _| {
                timestamp = record.timestamp;
                Visit::Left
            },
        );
        task.next_timestamp = timestamp.or(Some(clock.now().epoch_millis()));
        pipe.source_trouble.clear();
        return;
    }
    pipe.intake.receive(clock, fetched, memory);
    if is_first && pipe.intake.is_starved() && pipe.intake.follower(clock).is_none() {
        let position = pipe.intake.bookmark().position;
        let error = KafkaError::no_answer(format_args!(
            "the leader gives no whole batch at offset {position}"
        ));
        pipe.source_trouble.note(context, &task.partition, Cause::Source, &error);
    } else if pipe.source_trouble.stop().is_some_and(|stop| stop.cause != Cause::Schema) {
        pipe.source_trouble.clear();
    }
}

fn fail(context: &mut Context, task: &mut Task, error: &KafkaError) {
    let State::Running(pipe) = &mut task.state else { return };
    if !pipe.intake.leave_follower(&context.clock) {
        match error.code() {
            Some(Code::OffsetOutOfRange) => _ = pipe.ending.get_or_insert(Ending::Restart),
            Some(Code::ThrottlingQuotaExceeded) => {}
            _ => {
                task.end.forget();
                task.links.forget_leader(Place::Source);
            }
        }
    }
    pipe.source_trouble.note(context, &task.partition, Cause::Source, error);
}
