//! Gives a worker its turns and carries out what its engine asks for, as the runtime's driver does.

use std::time::Duration;

use super::bugs::Bug;
use super::inquiry;
use super::marks::Mark;
use super::scenario::EPOCH_MS;
use super::worker::Connection;
use super::world::World;
use crate::engine::{Input, Now, Output};
use crate::mirror::{InquiryAnswer, LastCopy};
use crate::protocol::{KafkaError, Request, Transit};
use crate::record::Partition;

const SLOW_SETUP_ODDS: u8 = 3;
const MAX_SETUP_MS: u64 = 6000;

impl World {
    pub fn give_turn(&mut self, number: usize) {
        let worker = self.workers.get_mut(&number).unwrap();
        if worker.frozen.is_some() || worker.next_turn_at() > self.now {
            return;
        }
        // A process that wakes from a freeze first finishes the turn that it was in.
        if worker.outputs.is_empty() {
            let epoch_micros = EPOCH_MS * 1000 + self.now.as_micros() as i64;
            let now = Now { elapsed: self.now, epoch_micros };
            for input in worker.inputs.drain(..) {
                worker.engine.handle(now, input);
            }
            worker.engine.turn(now);
            for connection in worker.connections.values_mut().filter(|it| it.held_until <= self.now)
            {
                for output in connection.held.drain(..) {
                    let Output::Send { id, .. } = output else {
                        unreachable!("only requests are held")
                    };
                    worker.inputs.push_back(Input::Transit(id, Transit::Released));
                    worker.outputs.push_back(output);
                }
            }
            while let Some(output) = worker.engine.poll() {
                worker.outputs.push_back(output);
            }
        }
        while let Some(worker) = self.workers.get_mut(&number) {
            let Some(output) = worker.outputs.pop_front() else {
                return worker.report_if_due(self.now);
            };
            let is_write = matches!(output, Output::Send { request: Request::Produce(_), .. });
            if is_write && let Some(duration) = worker.freeze_before_write.take() {
                worker.frozen = Some(self.now..self.now + duration);
                return worker.outputs.push_front(output);
            }
            self.carry_out(number, output);
        }
    }

    fn carry_out(&mut self, number: usize, output: Output) {
        let worker = self.workers.get_mut(&number).unwrap();
        if let Output::Send { id, endpoint, .. } = output {
            let connection = worker.connections.entry(endpoint).or_insert_with(|| {
                let mut held_until = self.now;
                if self.scenario.has_slow_connections && self.random.u8(..SLOW_SETUP_ODDS) == 0 {
                    self.marks.reach(Mark::ConnectionWasSlow);
                    held_until += Duration::from_millis(self.random.u64(..MAX_SETUP_MS));
                }
                Connection { held_until, ..Connection::default() }
            });
            if connection.held_until > self.now || !connection.held.is_empty() {
                connection.held.push_back(output);
                return worker.inputs.push_back(Input::Transit(id, Transit::Held));
            }
        }
        match output {
            Output::Send { id, not_after, .. } if has_expired(not_after, self.now, self.bug) => {
                self.marks.reach(Mark::RequestPassedNotAfter);
                let error = KafkaError::not_sent("the request waited past its deadline");
                worker.inputs.push_back(Input::Response(id, Err(error)));
            }
            Output::Send { id, endpoint, request, .. } => self.send(number, id, endpoint, request),
            // What is on its way still arrives, and later requests can now overtake it.
            Output::Disconnect(endpoint) => _ = worker.connections.remove(&endpoint),
            Output::Inquire(id, inquiry) => {
                let answer = inquiry::answer(&self.cluster, *inquiry);
                match &answer {
                    Ok(InquiryAnswer::History(history))
                        if history.last_copy == LastCopy::OfOtherTopic =>
                    {
                        self.marks.reach(Mark::HistoryShowedOtherTopic);
                    }
                    Ok(InquiryAnswer::Table(survey)) if !survey.repairs.is_empty() => {
                        self.marks.reach(Mark::LateCopyRepaired)
                    }
                    _ => {}
                }
                worker.inputs.push_back(Input::Inquiry(id, answer));
            }
            Output::Subscribe(topics) => {
                worker.subscription.clear();
                for (topic, count) in topics {
                    let partitions = (0..count).map(|index| Partition::new(topic.clone(), index));
                    worker.subscription.extend(partitions);
                }
            }
            Output::Released => worker.release(self.cluster.group(&worker.group)),
            Output::Stopped(_) => {
                let member_id = worker.member_id.as_deref().unwrap_or_default();
                self.cluster.group(&worker.group).remove(member_id);
                self.workers.remove(&number);
            }
        }
    }
}

fn has_expired(not_after: Option<Duration>, now: Duration, bug: Option<Bug>) -> bool {
    not_after.is_some_and(|deadline| now >= deadline) && bug != Some(Bug::IgnoresNotAfter)
}
