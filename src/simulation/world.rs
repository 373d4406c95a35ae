//! Time, the network and the groups' rebalances, around the workers and the model.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::bugs::Bug;
use super::cluster::{BROKERS, Cluster};
use super::group::Move;
use super::scenario::{
    DEAD_LETTERS, EPOCH_MS, MIRROR, PARTITIONS, SESSION_TIMEOUT, SOURCE, Scenario,
};
use super::worker::{self, Worker};
use crate::engine::{Endpoint, Input, Now, Output, RequestId};
use crate::mirror::{ClusterView, Described, Guarantee, MirrorHistory, Source, SourceTopic};
use crate::protocol::{BrokerId, Destination, KafkaError, Request, Response};
use crate::topology::Topology;

const TICK: Duration = Duration::from_millis(100);

enum Happening {
    Tick,
    Arrival { worker: usize, id: RequestId, endpoint: Endpoint, request: Request },
    Answer { worker: usize, id: RequestId, response: Result<Response, KafkaError> },
}

pub struct World {
    pub scenario: Scenario,
    pub random: fastrand::Rng,
    pub now: Duration,
    pub cluster: Cluster,
    pub workers: BTreeMap<usize, Worker>,
    /// Out of 1,000 requests, how many are late or have their answer lost.
    pub unreliability: u32,
    /// It takes requests and never answers.
    pub dead_broker: Option<BrokerId>,
    pub is_registry_down: Arc<AtomicBool>,
    pub accept_gaps: Vec<String>,
    /// Members whose process has died, each with the end of its session.
    pub corpses: Vec<(Arc<str>, String, Duration)>,
    topology: Topology,
    bug: Option<Bug>,
    agenda: BTreeMap<(Duration, usize), Happening>,
    serial: usize,
    saved_writes: Rc<Cell<u64>>,
}

impl World {
    pub fn new(scenario: Scenario, bug: Option<Bug>) -> Self {
        let is_registry_down = Arc::default();
        Self {
            random: fastrand::Rng::with_seed(!scenario.seed),
            scenario,
            now: Duration::ZERO,
            cluster: Cluster::new(),
            workers: BTreeMap::new(),
            unreliability: 0,
            dead_broker: None,
            topology: worker::topology(&is_registry_down),
            is_registry_down,
            accept_gaps: Vec::new(),
            corpses: Vec::new(),
            bug,
            agenda: [((Duration::ZERO, 0), Happening::Tick)].into(),
            serial: 0,
            saved_writes: Rc::default(),
        }
    }

    pub fn saved_writes(&self) -> u64 {
        self.saved_writes.get()
    }

    pub fn start_worker(&mut self, guarantee: Guarantee) {
        self.serial += 1;
        let tuning = self.scenario.tuning(guarantee, &self.accept_gaps);
        let mut worker = Worker::new(tuning, self.serial, &self.saved_writes);
        worker.inputs.push_back(Input::View(self.view()));
        self.workers.insert(self.serial, worker);
    }

    pub fn pass(&mut self, duration: Duration) -> Result<(), String> {
        let until = self.now + duration;
        let mut turns_at_once = 0;
        while self.now < until {
            let awake = self.workers.values().filter(|worker| worker.frozen.is_none());
            let timeout = awake.filter_map(|worker| worker.engine.next_timeout()).min();
            let next = self.agenda.first_key_value().unwrap().0.0;
            let moment = timeout.map_or(next, |timeout| timeout.min(next)).max(self.now);
            turns_at_once = if moment == self.now { turns_at_once + 1 } else { 0 };
            if turns_at_once > 10_000 {
                return Err(format!("an engine spins at {moment:?}"));
            }
            self.now = moment;
            if next <= moment {
                let (_, happening) = self.agenda.pop_first().unwrap();
                self.happen(happening);
            }
            for index in self.workers.keys().copied().collect::<Vec<_>>() {
                self.turn(index);
            }
        }
        Ok(())
    }

    fn turn(&mut self, index: usize) {
        let now =
            Now { elapsed: self.now, epoch_micros: EPOCH_MS * 1000 + self.now.as_micros() as i64 };
        let worker = self.workers.get_mut(&index).unwrap();
        let is_due = !worker.inputs.is_empty()
            || worker.engine.next_timeout().is_some_and(|at| at <= self.now);
        if worker.frozen.is_some() || !is_due {
            return;
        }
        for input in worker.inputs.drain(..) {
            worker.engine.handle(now, input);
        }
        worker.engine.turn(now);
        while let Some(worker) = self.workers.get_mut(&index)
            && let Some(output) = worker.engine.poll()
        {
            let group = self.cluster.group(&worker.group);
            match output {
                Output::Send { id, endpoint, request, .. } => {
                    let at = self.delay(index, endpoint, 0);
                    self.plan(at, Happening::Arrival { worker: index, id, endpoint, request });
                }
                // What is on its way still arrives, and later requests can now overtake it.
                Output::Disconnect(endpoint) => _ = worker.connections.remove(&endpoint),
                Output::FindHistory(id, _) => {
                    worker.inputs.push_back(Input::History(id, Ok(MirrorHistory::Nothing)))
                }
                Output::Subscribe(_) => worker.is_subscribed = true,
                Output::Released => {
                    let number = worker.revoking.take();
                    worker.owned.retain(|owned| Some(*owned) != number);
                    if let Some(owned) =
                        worker.member_id.as_ref().and_then(|id| group.members.get_mut(id))
                    {
                        owned.retain(|owned| Some(*owned) != number);
                    }
                }
                Output::Stopped(_) => {
                    group.remove(worker.member_id.as_deref().unwrap_or_default());
                    self.workers.remove(&index);
                }
            }
        }
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Tick => self.tick(),
            Happening::Arrival { worker, id, endpoint, mut request } => {
                let broker = match endpoint.to {
                    Destination::Broker(broker) => broker,
                    Destination::AnyBroker => (self.dead_broker.unwrap_or(0) + 1) % BROKERS,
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
                let mut at = self.delay(worker, endpoint, 1);
                if let (Request::Fetch(fetch), Ok(Response::Fetch(answers))) = (&request, &response)
                    && answers
                        .values()
                        .all(|answer| answer.as_ref().is_ok_and(|found| found.records.size() == 0))
                {
                    at += fetch.max_wait;
                }
                self.plan(at, Happening::Answer { worker, id, response });
            }
            Happening::Answer { worker, id, response } => {
                if let Some(worker) = self.workers.get_mut(&worker) {
                    worker.inputs.push_back(Input::Response(id, response));
                }
            }
        }
    }

    /// In an unreliable world, markers are late for a second in every four.
    fn holds_markers(&self) -> bool {
        self.unreliability > 0 && self.now.as_secs().is_multiple_of(4)
    }

    /// When something that is sent now arrives. `direction` is 0 for a request, and 1 for an answer.
    fn delay(&mut self, worker: usize, endpoint: Endpoint, direction: usize) -> Duration {
        let is_late = self.random.u32(..4000) < self.unreliability;
        let at =
            self.now + Duration::from_millis(self.random.u64(1..if is_late { 12_000 } else { 20 }));
        let Some(worker) = self.workers.get_mut(&worker) else { return at };
        let last = &mut worker.connections.entry(endpoint).or_default()[direction];
        *last = at.max(*last);
        *last
    }

    fn plan(&mut self, at: Duration, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), happening);
    }

    fn tick(&mut self) {
        self.plan(self.now + TICK, Happening::Tick);
        self.cluster.tick(self.now, self.holds_markers());
        for (group, member_id, _) in self.corpses.extract_if(.., |(.., until)| *until <= self.now) {
            self.cluster.group(&group).remove(&member_id);
        }
        let view = self.now.as_millis().is_multiple_of(2000).then(|| self.view());
        for (index, worker) in &mut self.workers {
            let group = self.cluster.group(&worker.group);
            worker.frozen.take_if(|frozen| frozen.end <= self.now);
            if let Some(frozen) = &worker.frozen {
                if self.now > frozen.start + SESSION_TIMEOUT {
                    group.remove(worker.member_id.as_deref().unwrap_or_default());
                }
                continue;
            }
            worker.inputs.extend(view.clone().map(Input::View));
            // A member hears from its group only now and then, and not while it is revoking.
            if !worker.is_subscribed || worker.revoking.is_some() || self.random.u8(..4) > 0 {
                continue;
            }
            if worker.member_id.take_if(|id| !group.members.contains_key(id)).is_some() {
                let lost = std::mem::take(&mut worker.owned);
                worker
                    .inputs
                    .extend([Input::Membership(None), Input::Lost(worker.partitions(&lost))]);
            }
            let id =
                worker.member_id.get_or_insert_with(|| format!("{index}@{:?}", self.now)).clone();
            group.members.entry(id.clone()).or_default();
            let own_move = match group.next_move(PARTITIONS) {
                Some(Move::Assign(member, number)) if member == id => {
                    group.members.entry(member).or_default().push(number);
                    worker.owned.push(number);
                    Some(Input::Assigned(worker.partitions(&[number])))
                }
                Some(Move::Revoke(member, number)) if member == id => {
                    worker.revoking = Some(number);
                    Some(Input::Revoked(worker.partitions(&[number])))
                }
                _ => None,
            };
            group.generation += i32::from(own_move.is_some());
            worker.inputs.push_back(Input::Membership(Some(group.membership(&id))));
            worker.inputs.extend(own_move);
        }
    }

    fn view(&self) -> Arc<ClusterView> {
        let described =
            |topic| Described { info: self.cluster.describe(topic), config: Arc::default() };
        let topic = SourceTopic {
            route: self.topology.route(SOURCE).unwrap(),
            source: Source::Present(described(SOURCE)),
            mirror: Some(described(MIRROR)),
            dead_letters: Some(described(DEAD_LETTERS)),
            was_recreated: false,
            awaits_outputs: false,
            partitions_at_start: 0,
            problem: None,
        };
        Arc::new(ClusterView { topics: [(SOURCE.into(), topic)].into(), ..ClusterView::default() })
    }
}
