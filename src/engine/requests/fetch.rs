//! Fetches from the sources: one request at a time to each broker.
//!
//! Live partitions are in every request. Backlogs take turns, and only while there is memory.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::batch::BatchReader;
use crate::engine::context::{Context, Outgoing, Purpose};
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::engine::memory::Traffic;
use crate::engine::task::{FetchNeed, Task, Tasks};
use crate::protocol::{Answers, BrokerId, Fetch, Fetched, KafkaError, answer_for};
use crate::record::Partition;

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

#[derive(Default)]
struct BrokerFetch {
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

#[derive(Default)]
pub struct Fetcher {
    brokers: BTreeMap<BrokerId, BrokerFetch>,
}

impl Fetcher {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        let mut by_broker = BTreeMap::<BrokerId, Candidates>::new();
        for task in tasks.values_mut() {
            let Some(broker) = task.fetch_broker(&context.clock) else { continue };
            let candidates = by_broker.entry(broker).or_default();
            if self.brokers.get(&broker).is_some_and(|fetch| fetch.request.is_some()) {
                continue;
            }
            match task.fetch_need_or_wake(context) {
                FetchNeed::Now(Traffic::Live) => candidates.live.push(task),
                FetchNeed::Now(Traffic::Backlog) => candidates.backlogs.push(task),
                FetchNeed::Soon => candidates.expects_more = true,
                FetchNeed::None => {}
            }
        }
        let share = context.memory.fetch_bytes() / by_broker.len().max(1);
        let max_bytes = share.max(MIN_FETCH_BYTES).min(context.tuning.client.fetch.max_bytes);
        for (broker, candidates) in by_broker {
            if !candidates.live.is_empty() || !candidates.backlogs.is_empty() {
                self.brokers
                    .entry(broker)
                    .or_default()
                    .send(context, broker, candidates, max_bytes);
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
        let request = self
            .brokers
            .values_mut()
            .find_map(|fetch| fetch.request.take_if(|(sent, _)| *sent == id));
        let first = request.map(|(_, first)| first);
        let fetched = answers.iter().flat_map(|answers| answers.values().flatten());
        let memory =
            Rc::new(context.memory.reserve_input(fetched.map(|found| found.records.size()).sum()));
        for task in tasks.values_mut() {
            if !task.end_fetch(id) {
                continue;
            }
            match answer_for(answers, task.partition()) {
                Ok(fetched) => {
                    let was_named_first = first.as_ref() == Some(task.partition());
                    task.on_fetched(context, reader, fetched, &memory, was_named_first);
                }
                Err(error) => task.on_fetch_failed(context, &error),
            }
        }
    }
}

impl BrokerFetch {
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
            if pause >= Duration::from_millis(1)
                && !context.clock.is_past_or_wake(self.sent_at + pause)
            {
                return;
            }
        }
        if !backlogs.is_empty() || !expects_more {
            self.polling_since = None;
        }

        let partition_bytes = tuning.partition_bytes.min(max_bytes);
        backlogs.sort_by_key(|task| task.served_at());
        let mut planned_bytes = 0;
        let turn = backlogs.iter().take_while(|task| {
            planned_bytes += task.expected_bytes(partition_bytes);
            planned_bytes <= max_bytes
        });
        backlogs.truncate(turn.count().max(1));
        let mut listed: Vec<_> = live.into_iter().chain(backlogs).collect();
        // A broker fills its answer in the request's order.
        listed.sort_by_key(
            |task| if task.was_crowded_out() { task.served_at() } else { Duration::MAX },
        );

        let id = context.requests.next_id();
        let mut rack = tuning.rack.clone();
        let mut partitions = Vec::with_capacity(listed.len());
        for task in listed {
            rack.take_if(|_| task.avoids_followers(&context.clock));
            partitions.push(task.begin_fetch(id, partition_bytes));
        }
        self.request = Some((id, partitions[0].partition.clone()));
        self.sent_at = now;
        let request = Fetch { partitions, max_wait, min_bytes: tuning.min_bytes, max_bytes, rack };
        let outgoing = Outgoing {
            id,
            purpose: Purpose::Fetch,
            endpoint: Endpoint::new(ClusterSide::Source, broker, Lane::Fetch),
            timeout: max_wait + context.tuning.client.request_timeout,
            not_after: None,
        };
        context.requests.send(&mut context.clock, outgoing, request);
    }
}
