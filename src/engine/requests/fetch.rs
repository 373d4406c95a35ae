//! Fetches from the sources: one request at a time on each connection.
//!
//! Every request serves the live partitions, which its session keeps. Backlogs are listed in turns,
//! and only while there is memory.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::fetch_session::Session;
use crate::batch::BatchReader;
use crate::engine::context::{Context, Outgoing, Purpose};
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::engine::memory::Traffic;
use crate::engine::task::{FetchNeed, Task, Tasks};
use crate::protocol::{Code, Fetch, FetchAnswer, KafkaError};
use crate::record::Partition;

const MIN_FETCH_BYTES: usize = 16 << 10;
/// A record still ends this wait at once. Any longer, and the request would count as overdue.
const QUIET_WAIT: Duration = Duration::from_millis(1500);
/// While a partition will soon want records, the others are polled instead of waited for.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The fetches on one connection.
#[derive(Default)]
struct Stream {
    /// With the partitions that it lists.
    request: Option<(RequestId, Vec<Partition>)>,
    session: Session,
    sent_at: Duration,
    polling_since: Option<Duration>,
    /// A request names the rack for all its partitions or for none.
    avoids_followers_until: Duration,
}

/// The partitions that want to be listed in a connection's next request.
#[derive(Default)]
struct Candidates<'a> {
    live: Vec<&'a mut Task>,
    backlogs: Vec<&'a mut Task>,
    /// Some other partition will want records before a long wait would be over.
    expects_more: bool,
}

#[derive(Default)]
pub struct Fetcher {
    streams: BTreeMap<Endpoint, Stream>,
}

impl Fetcher {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        let mut by_endpoint = BTreeMap::<Endpoint, Candidates>::new();
        for (endpoint, stream) in &self.streams {
            if stream.session.has_wanted_members() {
                by_endpoint.entry(*endpoint).or_default();
            }
        }
        for task in tasks.awake_mut() {
            let Some(endpoint) = self.free_endpoint_for(context, task) else { continue };
            let need = task.fetch_need_or_wake(context);
            if need == FetchNeed::None {
                continue;
            }
            let candidates = by_endpoint.entry(endpoint).or_default();
            match need {
                FetchNeed::Now(Traffic::Live) => candidates.live.push(task),
                FetchNeed::Now(Traffic::Backlog) => candidates.backlogs.push(task),
                FetchNeed::Soon | FetchNeed::None => candidates.expects_more = true,
            }
        }
        let brokers: BTreeSet<_> = by_endpoint.keys().map(|endpoint| endpoint.to).collect();
        let share = context.memory.fetch_bytes() / brokers.len().max(1);
        let max_bytes = share.max(MIN_FETCH_BYTES).min(context.tuning.client.fetch.max_bytes);

        let mut ended = Vec::new();
        for (endpoint, candidates) in by_endpoint {
            let stream = self.streams.entry(endpoint).or_default();
            if stream.request.is_some() {
                continue;
            }
            let mut all = candidates.live.iter().chain(&candidates.backlogs);
            if all.all(|task| stream.session.can_take(&task.partition().topic, task.source_id())) {
                stream.send(context, endpoint, candidates, max_bytes);
            } else {
                ended.extend(stream.session.end());
                context.clock.wake_at_once();
            }
        }
        end_fetches(context, tasks, ended, None);
    }

    /// Takes the partitions out of the sessions that have been rewound, moved or given up meanwhile.
    pub fn review(&mut self, tasks: &Tasks) {
        for stream in self.streams.values_mut() {
            stream
                .session
                .retain(|member, id| tasks.get(member).is_some_and(|it| it.is_asked_in(id)));
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        tasks: &mut Tasks,
        id: RequestId,
        answer: Result<FetchAnswer, KafkaError>,
    ) {
        let is_own = |stream: &&mut Stream| stream.request.as_ref().is_some_and(|it| it.0 == id);
        let stream = self.streams.values_mut().find(is_own).expect("a fetch has its stream");
        let (_, listed) = stream.request.take().expect("it has just been found");
        let session = &mut stream.session;
        let FetchAnswer { session_id, mut partitions } = match answer {
            Ok(answer) => answer,
            Err(error) => {
                // A broker evicts sessions as it likes, and that says nothing about the partitions.
                let is_evicted = session.is_established() && is_about_session(&error);
                return end_fetches(context, tasks, session.end(), (!is_evicted).then_some(&error));
            }
        };
        for partition in listed {
            partitions.entry(partition).or_insert_with_key(|partition| {
                session.unchanged(partition).ok_or_else(|| KafkaError::left_out(partition))
            });
        }
        let bytes = partitions.values().flatten().map(|found| found.records.size()).sum();
        let memory = Rc::new(context.memory.reserve_input(bytes));
        // In order, so that the same answers always give the same requests.
        for (partition, answer) in partitions.into_iter().collect::<BTreeMap<_, _>>() {
            let Some(asked_in) = session.asked_in(&partition) else { continue };
            if let Ok(fetched) = &answer {
                session.note_ends(&partition, fetched);
            }
            if let Some(task) = tasks.wake(&partition).filter(|task| task.is_asked_in(asked_in)) {
                match answer {
                    Ok(fetched) => task.on_fetched(context, reader, fetched, &memory, bytes == 0),
                    Err(error) => task.on_fetch_failed(context, &error),
                }
                if task.is_asked_in(asked_in) {
                    continue;
                }
            }
            session.take_out(partition);
        }
        if session_id == 0 {
            end_fetches(context, tasks, session.end(), None);
        } else {
            session.go_on(session_id);
        }
    }

    /// Where a task can be listed now, if anywhere.
    fn free_endpoint_for(&self, context: &Context, task: &Task) -> Option<Endpoint> {
        let is_free =
            |at: &Endpoint| self.streams.get(at).is_none_or(|stream| stream.request.is_none());
        let wanted = task.fetch_endpoint(&context.clock)?;
        if is_free(&wanted) {
            Some(wanted)
        } else {
            task.other_fetch_endpoint(wanted).filter(is_free)
        }
    }
}

impl Stream {
    fn send(
        &mut self,
        context: &mut Context,
        endpoint: Endpoint,
        mut candidates: Candidates,
        max_bytes: usize,
    ) {
        let has_members =
            self.session.has_wanted_members() && context.memory.has_room_to_fetch(Traffic::Live);
        if candidates.live.is_empty() && candidates.backlogs.is_empty() && !has_members {
            return;
        }
        let Some(max_wait) = self.max_wait_or_wake(context, endpoint, &candidates) else { return };
        let (tuning, now) = (&context.tuning.client.fetch, context.clock.elapsed());
        let partition_bytes = tuning.partition_bytes.min(max_bytes);
        candidates.keep_next_backlogs(partition_bytes, max_bytes);
        let mut listed: Vec<_> = candidates.live.into_iter().chain(candidates.backlogs).collect();
        // A broker fills its answer in the request's order.
        listed.sort_by_key(
            |task| if task.was_crowded_out() { task.served_at() } else { Duration::MAX },
        );

        let id = context.requests.next_id();
        let mut partitions = Vec::with_capacity(listed.len());
        for task in listed {
            self.avoids_followers_until =
                self.avoids_followers_until.max(task.avoids_followers_until());
            partitions.push(task.begin_fetch(id, endpoint, partition_bytes));
        }
        self.request = Some((id, partitions.iter().map(|entry| entry.partition.clone()).collect()));
        self.sent_at = now;
        let request = Fetch {
            session: Some(self.session.begin_request(id, &partitions)),
            partitions,
            max_wait,
            min_bytes: tuning.min_bytes,
            max_bytes,
            rack: tuning.rack.clone().filter(|_| now >= self.avoids_followers_until),
        };
        let timeout = max_wait + context.tuning.request_timeout(ClusterSide::Source);
        let outgoing = Outgoing {
            id,
            purpose: Purpose::Fetch,
            endpoint,
            timeout,
            max_timeout: timeout,
            not_after: None,
        };
        context.requests.send(&mut context.clock, outgoing, request);
    }

    /// How long the broker may hold the request. `None` if it is too early to send one.
    fn max_wait_or_wake(
        &mut self,
        context: &mut Context,
        endpoint: Endpoint,
        candidates: &Candidates,
    ) -> Option<Duration> {
        let (tuning, now) = (&context.tuning.client.fetch, context.clock.elapsed());
        let (mut max_wait, mut pause) = (tuning.max_wait, tuning.linger);
        if !candidates.backlogs.is_empty() {
            self.polling_since = None;
            return Some(max_wait);
        }
        if candidates.expects_more {
            let polled_for = now - *self.polling_since.get_or_insert(now);
            pause = pause.max((polled_for / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
            max_wait = Duration::ZERO;
        } else {
            self.polling_since = None;
            if endpoint.lane == Lane::QuietFetch && tuning.min_bytes <= 1 {
                max_wait = max_wait.max(QUIET_WAIT);
            }
        }
        // A timer is no finer than a millisecond.
        let is_due =
            pause < Duration::from_millis(1) || context.clock.is_past_or_wake(self.sent_at + pause);
        is_due.then_some(max_wait)
    }
}

impl Candidates<'_> {
    /// Keeps those that have waited longest, as many as fit one answer, and at least one.
    fn keep_next_backlogs(&mut self, partition_bytes: usize, max_bytes: usize) {
        self.backlogs.sort_by_key(|task| task.served_at());
        let mut planned_bytes = 0;
        let turn = self.backlogs.iter().take_while(|task| {
            planned_bytes += task.expected_bytes(partition_bytes);
            planned_bytes <= max_bytes
        });
        self.backlogs.truncate(turn.count().max(1));
    }
}

/// Tells the members of a session that has ended, so that they are listed anew.
fn end_fetches(
    context: &mut Context,
    tasks: &mut Tasks,
    members: impl IntoIterator<Item = (Partition, RequestId)>,
    error: Option<&KafkaError>,
) {
    for (partition, id) in members {
        match (tasks.wake(&partition).filter(|task| task.is_asked_in(id)), error) {
            (Some(task), Some(error)) => task.on_fetch_failed(context, error),
            (Some(task), None) => task.end_fetch(),
            (None, _) => {}
        }
    }
}

fn is_about_session(error: &KafkaError) -> bool {
    matches!(
        error.code(),
        Some(
            Code::FetchSessionIdNotFound
                | Code::InvalidFetchSessionEpoch
                | Code::FetchSessionTopicIdError
        )
    )
}
