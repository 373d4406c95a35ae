//! The person who reads why partitions have halted, adds their tokens to `accept_gaps`, and restarts.
//!
//! Only a gap that the model really has is accepted, so a halt without a cause leaves the run stuck.

use super::judge::Failure;
use super::marks::Mark;
use super::scenario::FIRST_SOURCE;
use super::world::World;
use crate::engine::Input;
use crate::record::Partition;

/// Whether the first source has been deleted and created again. That happens at most once in a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recreation {
    NotYet,
    Unaccepted,
    Accepted,
}

#[derive(Default)]
pub struct Operator {
    /// What new workers start with.
    pub accept_gaps: Vec<String>,
    /// For each accepted gap that retention made, its partition and its first offset.
    gap_starts: Vec<(Partition, i64)>,
}

impl World {
    pub fn accept_reported_gaps(&mut self) -> Result<(), Failure> {
        let tokens: Vec<_> =
            self.workers.values().flat_map(|worker| worker.wanted_tokens.clone()).collect();
        let recreation_token = format!("{FIRST_SOURCE}@{}", self.cluster.topic_id(FIRST_SOURCE));
        let mut has_accepted = false;
        for token in tokens {
            if self.operator.accept_gaps.contains(&token) {
                continue;
            }
            if token == recreation_token && self.recreation == Recreation::Unaccepted {
                // No write is on its way for as long as a person takes to accept a new topic.
                if self.has_late_write() {
                    continue;
                }
                // This is the last moment to see that nothing of the new topic has got through.
                self.judge_so_far()?;
                self.recreation = Recreation::Accepted;
                self.marks.reach(Mark::RecreationAccepted);
            } else if let Some((source, offset)) = parse_gap_token(&token)
                && offset < self.cluster.logs[&source].start()
            {
                self.operator.gap_starts.push((source, offset));
                self.marks.reach(Mark::GapAccepted);
            } else {
                continue;
            }
            self.operator.accept_gaps.push(token);
            has_accepted = true;
        }
        if has_accepted {
            self.give_up_accepted_records();
            self.restart_workers();
        }
        Ok(())
    }

    /// A token names where a gap starts. Until the group has gone past that, the gap can still grow.
    pub fn give_up_accepted_records(&mut self) {
        for (source, gap_start) in &self.operator.gap_starts {
            if self.cluster.lowest_committed(source) > *gap_start {
                continue;
            }
            let gap = *gap_start..self.cluster.logs[source].start();
            for entry in self.ledger.current_entries(source) {
                if gap.contains(&entry.record.offset) {
                    entry.make_optional();
                }
            }
        }
    }

    /// The old workers and the new one overlap, as in a rollout.
    pub fn restart_workers(&mut self) {
        for worker in self.workers.values_mut() {
            worker.inputs.push_back(Input::Shutdown);
        }
        self.start_worker();
    }

    pub fn was_recreated(&self, source: &Partition) -> bool {
        *source.topic == *FIRST_SOURCE && self.recreation != Recreation::NotYet
    }

    pub fn awaits_acceptance(&self, source: &Partition) -> bool {
        *source.topic == *FIRST_SOURCE && self.recreation == Recreation::Unaccepted
    }
}

/// The token is `topic:partition:offset`.
fn parse_gap_token(token: &str) -> Option<(Partition, i64)> {
    let (topic, rest) = token.split_once(':')?;
    let (number, offset) = rest.split_once(':')?;
    Some((Partition::new(topic, number.parse().ok()?), offset.parse().ok()?))
}
