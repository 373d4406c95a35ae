//! Time and the network, around the workers and the model.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::bugs::Bug;
use super::cluster::{BROKERS, Cluster};
use super::hash::RequestHash;
use super::judge::{Failure, Symptom};
use super::ledger::Ledger;
use super::marks::{Mark, Marks};
use super::operator::{Operator, Recreation};
use super::scenario::{SESSION_TIMEOUT, Scenario};
use super::worker::Worker;
use super::{topology, view};
use crate::engine::{Endpoint, Input, Lane, RequestId};
use crate::mirror::{Guarantee, StartAt};
use crate::protocol::{BrokerId, Code, Destination, KafkaError, Request, Response, Transit};
use crate::topology::Topology;

const TICK: Duration = Duration::from_millis(100);
const VIEW_INTERVAL_MS: u128 = 2000;
/// A member hears from its group on one tick in this many.
const HEARTBEAT_ODDS: u8 = 4;
const THROTTLE_ODDS: u8 = 30;
const MAX_THROTTLE_MS: u64 = 4000;
const MAX_TURNS_AT_ONCE: u32 = 10_000;

enum Event {
    Tick,
    RequestArrives { worker: usize, id: RequestId, endpoint: Endpoint, request: Request },
    AnswerArrives { worker: usize, id: RequestId, response: Result<Response, KafkaError> },
    ThrottleArrives { worker: usize, id: RequestId, endpoint: Endpoint, duration: Duration },
}

enum Direction {
    Request,
    Answer,
}

/// Its process has died, and its group does not know yet.
pub struct CrashedMember {
    pub group: Arc<str>,
    pub member_id: String,
    pub session_ends_at: Duration,
}

pub struct World {
    pub scenario: Scenario,
    pub bug: Option<Bug>,
    /// It prints its faults, requests and answers.
    pub has_journal: bool,
    pub random: fastrand::Rng,
    pub now: Duration,
    pub cluster: Cluster,
    /// By their numbers, which count from 1 in the order of starting.
    pub workers: BTreeMap<usize, Worker>,
    pub workers_started: usize,
    pub crashed_members: Vec<CrashedMember>,
    pub operator: Operator,

    /// Out of 1,000 requests, how many are late or have their answer lost.
    pub unreliability: u32,
    /// It takes requests and never answers.
    pub dead_broker: Option<BrokerId>,
    pub is_registry_down: Arc<AtomicBool>,

    // What has happened that changes what the judge may ask for.
    pub had_at_least_once: bool,
    pub was_reset: bool,
    /// A new owner has looked at an output, and an open transaction hid its end.
    pub was_lookback_cut_short: bool,
    pub was_truncated: bool,
    pub recreation: Recreation,

    pub ledger: Ledger,
    pub marks: Marks,
    pub requests: RequestHash,
    topology: Topology,
    /// By time, and then in the order of scheduling.
    events: BTreeMap<(Duration, usize), Event>,
    events_scheduled: usize,
}

impl World {
    pub fn new(scenario: Scenario, bug: Option<Bug>) -> Self {
        let is_registry_down = Arc::default();
        Self {
            scenario,
            bug,
            has_journal: false,
            random: fastrand::Rng::with_seed(!scenario.seed),
            now: Duration::ZERO,
            cluster: Cluster::new(&scenario),
            workers: BTreeMap::new(),
            workers_started: 0,
            crashed_members: Vec::new(),
            operator: Operator::default(),
            unreliability: 0,
            dead_broker: None,
            topology: topology::build(&is_registry_down, bug),
            is_registry_down,
            had_at_least_once: false,
            was_reset: false,
            was_lookback_cut_short: false,
            was_truncated: false,
            recreation: Recreation::NotYet,
            ledger: Ledger::default(),
            marks: Marks::default(),
            requests: RequestHash::default(),
            events: [((Duration::ZERO, 0), Event::Tick)].into(),
            events_scheduled: 0,
        }
    }

    pub fn start_worker(&mut self) {
        let mut scenario = self.scenario;
        let mut guarantee = scenario.guarantee;
        if scenario.changes_guarantee {
            guarantee =
                if self.random.bool() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce };
        }
        self.had_at_least_once |= guarantee == Guarantee::AtLeastOnce;

        let sources = scenario.source_topics();
        let mut accept_gaps = self.operator.accept_gaps.clone();
        match self.bug {
            Some(Bug::AcceptsEveryGap) => {
                accept_gaps.extend(sources.iter().map(|(name, _)| name.to_string()));
            }
            Some(Bug::IgnoresStartAt) => scenario.start_at = StartAt::Earliest,
            _ => {}
        }
        let tuning = scenario.tuning(guarantee, &accept_gaps);
        let first_ids = sources.iter().map(|(name, _)| self.cluster.topic_id(name).clone());

        self.workers_started += 1;
        let mut worker =
            Worker::new(tuning, self.workers_started, first_ids.collect(), &self.marks);
        let view = view::describe(&scenario, &self.topology, &self.cluster, &worker.first_ids);
        worker.inputs.push_back(Input::View(view));
        self.workers.insert(self.workers_started, worker);
    }

    pub fn tell(&self, what: std::fmt::Arguments) {
        if self.has_journal {
            println!("{:.3} {what}", self.now.as_secs_f64());
        }
    }

    /// Lets time pass.
    pub fn pass(&mut self, duration: Duration) -> Result<(), Failure> {
        let until = self.now + duration;
        let mut turns_at_once = 0;
        while self.now < until {
            let (&(event_at, _), _) = self.events.first_key_value().unwrap();
            let awake = self.workers.values().filter(|worker| worker.frozen.is_none());
            let moment =
                awake.map(Worker::next_turn_at).fold(event_at, Duration::min).max(self.now);
            turns_at_once = if moment == self.now { turns_at_once + 1 } else { 0 };
            if turns_at_once > MAX_TURNS_AT_ONCE {
                return Err(Failure {
                    symptom: Symptom::Spinning,
                    detail: format!("at {moment:?}"),
                });
            }
            self.now = moment;
            if event_at <= moment {
                let (_, event) = self.events.pop_first().unwrap();
                self.handle(event);
            }
            for number in self.workers.keys().copied().collect::<Vec<_>>() {
                self.give_turn(number);
            }
        }
        Ok(())
    }

    /// Whether a write is held up on the network.
    pub fn has_late_write(&self) -> bool {
        let mut later = self.events.range((self.now + TICK, 0)..);
        later.any(|(_, event)| {
            matches!(event, Event::RequestArrives { request: Request::Produce(_), .. })
        })
    }

    /// Writes a request to its socket.
    pub fn send(&mut self, worker: usize, id: RequestId, endpoint: Endpoint, request: Request) {
        self.requests.add(self.now, worker, endpoint, &request);
        self.tell(format_args!("worker {worker} sends {id:?} to {endpoint:?}: {request:?}"));
        let at = self.arrival_time(worker, endpoint, Direction::Request);
        self.schedule(at, Event::RequestArrives { worker, id, endpoint, request });
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Tick => self.tick(),
            Event::RequestArrives { worker, id, endpoint, request } => {
                let connection =
                    self.workers.get(&worker).and_then(|it| it.connections.get(&endpoint));
                match connection.map(|it| it.muted_until).filter(|until| *until > self.now) {
                    Some(until) => {
                        self.marks.reach(Mark::WriteWaitedBehindThrottle);
                        self.schedule(
                            until,
                            Event::RequestArrives { worker, id, endpoint, request },
                        );
                    }
                    None => self.answer(worker, id, endpoint, request),
                }
            }
            Event::ThrottleArrives { worker, id, endpoint, duration } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.connections.entry(endpoint).or_default().held_until =
                        self.now + duration;
                    worker.inputs.push_back(Input::Transit(id, Transit::Throttled(duration)));
                }
            }
            Event::AnswerArrives { worker, id, response } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.inputs.push_back(Input::Response(id, response));
                }
            }
        }
    }

    fn answer(&mut self, worker: usize, id: RequestId, endpoint: Endpoint, mut request: Request) {
        let broker = match endpoint.to {
            Destination::Broker(broker) => broker,
            Destination::AnyBroker => self.live_broker(),
        };
        if self.dead_broker == Some(broker) {
            return;
        }
        let is_slow = self.random.u32(..1000) < self.unreliability * 20;
        self.cluster.tick(self.now, is_slow || self.holds_markers());
        if let Some(bug) = self.bug {
            bug.alter_request(&mut self.cluster, &mut request);
        }
        let mut response = self.cluster.answer(self.now, broker, &request);
        if let Some(bug) = self.bug {
            bug.alter_response(&self.cluster, &mut response);
        }
        if self.random.u32(..1000) < self.unreliability {
            response = Err(KafkaError::no_answer("the answer is lost"));
        }
        if response.as_ref().is_err_and(|error| error.code() == Some(Code::FetchSessionIdNotFound))
        {
            self.marks.reach(Mark::FetchSessionEvicted);
        }
        self.tell(format_args!("worker {worker} is answered {id:?}: {response:?}"));
        let mut at = self.arrival_time(worker, endpoint, Direction::Answer);
        if let (Request::Fetch(fetch), Ok(Response::Fetch(answer))) = (&request, &response) {
            let pages = answer.partitions.values();
            self.was_lookback_cut_short |= fetch.session.is_none()
                && pages.clone().flatten().any(|page| page.stable_end < page.high_watermark);
            if pages.clone().all(|page| page.as_ref().is_ok_and(|it| it.records.size() == 0)) {
                at += fetch.max_wait;
            } else if endpoint.lane == Lane::QuietFetch {
                self.marks.reach(Mark::QuietPartitionGotRecords);
            }
        }
        if matches!(request, Request::Fetch(_) | Request::Produce(_)) {
            self.maybe_throttle(worker, id, endpoint, at);
        }
        self.schedule(at, Event::AnswerArrives { worker, id, response });
    }

    /// `at` is when the answer arrives.
    fn maybe_throttle(&mut self, worker: usize, id: RequestId, endpoint: Endpoint, at: Duration) {
        if self.scenario.has_quota
            && self.random.u8(..THROTTLE_ODDS) == 0
            && let Some(connection) =
                self.workers.get_mut(&worker).and_then(|it| it.connections.get_mut(&endpoint))
        {
            let duration = Duration::from_millis(self.random.u64(1..MAX_THROTTLE_MS));
            connection.muted_until = self.now + duration;
            self.schedule(at, Event::ThrottleArrives { worker, id, endpoint, duration });
        }
    }

    pub fn live_broker(&self) -> BrokerId {
        (self.dead_broker.unwrap_or(0) + 1) % BROKERS
    }

    /// In an unreliable world, markers are late for a second in every four.
    fn holds_markers(&self) -> bool {
        self.unreliability > 0 && self.now.as_secs().is_multiple_of(4)
    }

    /// When something that is sent now arrives.
    fn arrival_time(
        &mut self,
        worker: usize,
        endpoint: Endpoint,
        direction: Direction,
    ) -> Duration {
        let is_late = self.random.u32(..4000) < self.unreliability;
        let at =
            self.now + Duration::from_millis(self.random.u64(1..if is_late { 12_000 } else { 20 }));
        let Some(worker) = self.workers.get_mut(&worker) else { return at };
        let connection = worker.connections.entry(endpoint).or_default();
        let last = match direction {
            Direction::Request => &mut connection.last_request_at,
            Direction::Answer => &mut connection.last_answer_at,
        };
        *last = at.max(*last);
        *last
    }

    fn schedule(&mut self, at: Duration, event: Event) {
        self.events_scheduled += 1;
        self.events.insert((at, self.events_scheduled), event);
    }

    fn tick(&mut self) {
        self.schedule(self.now + TICK, Event::Tick);
        self.cluster.tick(self.now, self.holds_markers());
        let has_expired = |member: &mut CrashedMember| member.session_ends_at <= self.now;
        for member in self.crashed_members.extract_if(.., has_expired) {
            self.cluster.group(&member.group).remove(&member.member_id);
        }
        for (number, worker) in &mut self.workers {
            worker.frozen.take_if(|frozen| frozen.end <= self.now);
            if let Some(frozen) = &worker.frozen {
                if self.now > frozen.start + SESSION_TIMEOUT
                    && let Some(member_id) = &worker.member_id
                {
                    self.cluster.group(&worker.group).remove(member_id);
                    self.marks.reach(Mark::SessionExpiredWhileFrozen);
                }
                continue;
            }
            if self.now.as_millis().is_multiple_of(VIEW_INTERVAL_MS) {
                let view = view::describe(
                    &self.scenario,
                    &self.topology,
                    &self.cluster,
                    &worker.first_ids,
                );
                worker.inputs.push_back(Input::View(view));
            }
            // A member does not hear from its group while it is revoking.
            let is_listening = !worker.subscription.is_empty() && worker.revoking.is_none();
            if is_listening && self.random.u8(..HEARTBEAT_ODDS) == 0 {
                worker.heartbeat(*number, self.cluster.group(&worker.group), self.now);
            }
        }
    }
}
