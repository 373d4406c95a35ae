//! Commits positions under at-least-once, and holds the lease that each accepted commit renews.
//!
//! A worker that was frozen past its session timeout has lost its partitions without knowing it.
//! Its lease has run out too, so it writes nothing before the group has told it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::clock::Backoff;
use crate::engine::context::{Context, Purpose};
use crate::engine::events::Event;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::engine::task::{Task, Tasks};
use crate::protocol::{Answers, Checkpoint, KafkaError, OffsetCommit, answer_for, commit_parts};
use crate::record::Partition;

const MAX_LEASE: Duration = Duration::from_secs(10);

struct Sent {
    at: Duration,
    checkpoints: BTreeMap<Partition, Checkpoint>,
}

#[derive(Default)]
pub struct Committer {
    /// The parts of one commit that are not answered yet.
    sent: BTreeMap<RequestId, Sent>,
    /// The error of a part that is answered.
    failure: Option<KafkaError>,
    due_at: Duration,
    lease_until: Duration,
    backoff: Backoff,
    last_error: Option<KafkaError>,
}

impl Committer {
    pub fn lease_until(&self) -> Duration {
        self.lease_until
    }

    pub fn last_error(&self) -> Option<&KafkaError> {
        self.last_error.as_ref()
    }

    /// An answer that is still on its way must neither renew the lease nor count for a later owner.
    pub fn forget(&mut self, partition: &Partition) {
        for sent in self.sent.values_mut() {
            sent.checkpoints.remove(partition);
        }
    }

    pub fn end_lease(&mut self) {
        self.lease_until = Duration::ZERO;
    }

    pub fn commit(&mut self, context: &mut Context, tasks: &Tasks, is_urgent: bool) {
        if !self.sent.is_empty() || context.membership.is_none() {
            return;
        }
        // A broker takes no offset for a topic that it lacks.
        let existing = || tasks.awake().filter(|task| task.has_source());
        let mut changed = existing().filter(|task| task.uncommitted().is_some());
        let is_due = changed.clone().next().is_some()
            && (is_urgent
                || changed.any(|task| task.must_commit_first())
                || context.clock.is_past_or_wake(self.due_at));
        let renew_at = self.lease_until.saturating_sub(lease(context) / 2);
        let needs_lease =
            tasks.awake().any(Task::is_busy) && context.clock.is_past_or_wake(renew_at);
        if !(is_due || needs_lease) || !self.backoff.is_over_or_wake(&mut context.clock) {
            return;
        }
        let Some(endpoint) = context.find_coordinator(CoordinatorRole::SourceGroup) else { return };

        let mut checkpoints = BTreeMap::new();
        for task in existing() {
            // Repeating what the group has renews the lease, also if all that is due is refused.
            let repeated = task.committed().filter(|_| needs_lease && task.is_busy());
            if let Some(checkpoint) = task.uncommitted().filter(|_| is_due).or(repeated) {
                checkpoints.insert(task.partition().clone(), checkpoint.clone());
            }
        }
        if checkpoints.is_empty() {
            return;
        }
        if is_due {
            self.due_at = context.clock.elapsed() + context.tuning.commit_interval;
        }
        let (group, at) =
            (context.group_name(CoordinatorRole::SourceGroup), context.clock.elapsed());
        for checkpoints in commit_parts(&group, checkpoints) {
            let request = OffsetCommit {
                group: Arc::clone(&group),
                membership: context.membership.clone(),
                checkpoints: checkpoints.clone(),
            };
            self.sent
                .insert(context.send(Purpose::Commit, endpoint, request), Sent { at, checkpoints });
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        id: RequestId,
        answers: &Result<Answers<()>, KafkaError>,
    ) {
        let Some(Sent { at, checkpoints }) = self.sent.remove(&id) else { return };
        for (partition, checkpoint) in checkpoints {
            match (answer_for(answers, &partition), tasks.wake(&partition)) {
                (Ok(()), Some(task)) => {
                    task.on_committed(context, checkpoint);
                    self.lease_until = at + lease(context);
                }
                (Ok(()), None) => {}
                (Err(error), _) => self.failure = Some(error),
            }
        }
        if !self.sent.is_empty() {
            return;
        }
        self.last_error = self.failure.take();
        match &self.last_error {
            None => {
                context.observer.event(Event::Committed);
                self.backoff.reset();
            }
            Some(error) => {
                context.observer.event(Event::CommitFailed(error));
                context.note_coordinator_error(CoordinatorRole::SourceGroup, error);
                self.backoff.fail(&context.clock);
                self.due_at = context.clock.elapsed();
            }
        }
    }
}

/// Half the session, which leaves the other half for a write to arrive.
fn lease(context: &Context) -> Duration {
    MAX_LEASE.min(context.tuning.client.session_timeout / 2)
}
