//! One commit, which goes to the coordinator in parts where it is too large for a request.

use std::collections::BTreeMap;

use crate::engine::clock::Backoff;
use crate::engine::context::Context;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::protocol::{Answers, Checkpoint, KafkaError, answer_for};
use crate::record::Partition;

#[derive(Default)]
pub struct CommitParts {
    unanswered: BTreeMap<RequestId, BTreeMap<Partition, Checkpoint>>,
    /// The error of a part that is answered, while others are not.
    failure: Option<KafkaError>,
    last_error: Option<KafkaError>,
    backoff: Backoff,
}

impl CommitParts {
    pub fn is_in_flight(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Of the last commit that is wholly answered.
    pub fn last_error(&self) -> Option<&KafkaError> {
        self.last_error.as_ref()
    }

    pub fn backoff(&self) -> &Backoff {
        &self.backoff
    }

    pub fn add(&mut self, id: RequestId, checkpoints: BTreeMap<Partition, Checkpoint>) {
        self.unanswered.insert(id, checkpoints);
    }

    /// An answer that is still on its way must not count for a later owner.
    pub fn forget(&mut self, partition: &Partition) {
        for part in self.unanswered.values_mut() {
            part.remove(partition);
        }
    }

    /// Returns the checkpoints that the group has taken.
    pub fn on_answer(
        &mut self,
        context: &mut Context,
        id: RequestId,
        answers: &Result<Answers<()>, KafkaError>,
    ) -> BTreeMap<Partition, Checkpoint> {
        let mut taken = self.unanswered.remove(&id).unwrap_or_default();
        taken.retain(|partition, _| {
            answer_for(answers, partition).map_err(|error| self.failure = Some(error)).is_ok()
        });
        if self.is_in_flight() {
            return taken;
        }
        self.last_error = self.failure.take();
        match &self.last_error {
            None => self.backoff.reset(),
            Some(error) => {
                context.note_coordinator_error(CoordinatorRole::SourceGroup, error);
                self.backoff.fail(&context.clock);
            }
        }
        taken
    }
}
