//! One `metamirror run`: a real engine, and the real discovery that creates its outputs.

use std::sync::Arc;
use std::time::Duration;

use super::answers::Brokers;
use super::scenario::EPOCH_MS;
use crate::discovery::Provisioner;
use crate::engine::{ClusterSide, Condition, Halt, Input, Now, Output};
use crate::job::Job;
use crate::protocol::{KafkaError, Request, Response};
use crate::runtime::Inquirer;
use crate::simulation::marks::Marks;
use crate::simulation::worker::Worker;

const VIEW_INTERVAL: Duration = Duration::from_secs(2);
/// So few that a command can meet the engine in the middle of its work.
const TURNS_PER_TICK: usize = 6;

pub struct Process {
    worker: Worker,
    group_side: ClusterSide,
    inquirer: Inquirer,
    provisioner: Provisioner,
    view_due_at: Duration,
    /// The answers to fetches that found nothing, each with the end of its wait.
    held_back: Vec<(Duration, Input)>,
}

impl Process {
    pub fn start(job: Job, number: usize) -> Self {
        let (clusters, job) = (job.connect().unwrap(), Arc::new(job));
        let is_on_target = job.positions_group().is_some();
        Self {
            worker: Worker::new(job.settings.tuning.clone(), number, Vec::new(), &Marks::default()),
            group_side: if is_on_target { ClusterSide::Target } else { ClusterSide::Source },
            provisioner: Provisioner::new(&job, &clusters),
            inquirer: Inquirer::new(&job, &clusters),
            view_due_at: Duration::ZERO,
            held_back: Vec::new(),
        }
    }

    /// It commits nothing more, and its group drops it at once.
    pub fn kill(self, brokers: &Brokers) {
        let member_id = self.worker.member_id.unwrap_or_default();
        brokers.on(self.group_side).group(&self.worker.group).remove(&member_id);
    }

    pub fn conditions(&self) -> Vec<Condition> {
        self.worker.engine.statuses().iter().map(|status| status.condition.clone()).collect()
    }

    pub fn halt(&self) -> Option<Halt> {
        self.worker.engine.statuses().iter().find_map(|status| status.condition.halt().cloned())
    }

    pub fn act(&mut self, brokers: &Brokers, now: Duration) {
        let worker = &mut self.worker;
        if self.view_due_at <= now {
            self.view_due_at = now + VIEW_INTERVAL;
            worker.inputs.push_back(Input::View(Arc::new(self.provisioner.provision().unwrap())));
        }
        while worker.owned.len() < worker.subscription.len() {
            let group = worker.group.clone();
            worker.heartbeat(0, brokers.on(self.group_side).group(&group), now);
        }
        let due = self.held_back.extract_if(.., |(until, _)| *until <= now);
        worker.inputs.extend(due.map(|(_, input)| input));
        for _ in 0..TURNS_PER_TICK {
            let is_due = self.worker.engine.next_timeout().is_some_and(|at| at <= now);
            if is_due || !self.worker.inputs.is_empty() {
                self.turn(brokers, now);
            }
        }
    }

    fn turn(&mut self, brokers: &Brokers, elapsed: Duration) {
        let now = Now { elapsed, epoch_micros: EPOCH_MS * 1000 + elapsed.as_micros() as i64 };
        for input in self.worker.inputs.drain(..) {
            self.worker.engine.handle(now, input);
        }
        self.worker.engine.turn(now);
        while let Some(output) = self.worker.engine.poll() {
            match output {
                Output::Send { id, endpoint, request, .. } => {
                    let response = brokers.on(endpoint.side).answer(&request);
                    match wait_of(&request, &response) {
                        Some(wait) => {
                            self.held_back.push((elapsed + wait, Input::Response(id, response)))
                        }
                        None => self.worker.inputs.push_back(Input::Response(id, response)),
                    }
                }
                Output::Inquire(id, inquiry) => {
                    self.worker
                        .inputs
                        .push_back(Input::Inquiry(id, self.inquirer.answer(*inquiry)));
                }
                Output::Subscribe(topics) => {
                    let broker = brokers.on(self.group_side);
                    self.worker.subscription =
                        topics.keys().flat_map(|topic| broker.partitions(topic)).collect();
                }
                Output::Disconnect(_) | Output::Released | Output::Stopped(_) => {}
            }
        }
    }
}

/// A broker holds a fetch that finds nothing.
fn wait_of(request: &Request, response: &Result<Response, KafkaError>) -> Option<Duration> {
    let (Request::Fetch(fetch), Ok(Response::Fetch(answer))) = (request, response) else {
        return None;
    };
    answer
        .partitions
        .values()
        .flatten()
        .all(|found| found.records.size() == 0)
        .then_some(fetch.max_wait)
}
