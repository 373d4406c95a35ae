//! Commits positions under at-least-once, and holds the lease that each accepted commit renews.
//!
//! A worker that was frozen past its session timeout has lost its partitions without knowing it.
//! Its lease has run out too, so it writes nothing before the group has told it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::parts::CommitParts;
use crate::engine::context::{Context, Purpose};
use crate::engine::events::Event;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::engine::task::{Task, Tasks};
use crate::protocol::{Answers, KafkaError, OffsetCommit, commit_parts};
use crate::record::Partition;

const MAX_LEASE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Committer {
    parts: CommitParts,
    sent_at: Duration,
    due_at: Duration,
    lease_until: Duration,
}

impl Committer {
    pub fn lease_until(&self) -> Duration {
        self.lease_until
    }

    pub fn last_error(&self) -> Option<&KafkaError> {
        self.parts.last_error()
    }

    /// An answer that is still on its way must neither renew the lease nor count for a later owner.
    pub fn forget(&mut self, partition: &Partition) {
        self.parts.forget(partition);
    }

    pub fn end_lease(&mut self) {
        self.lease_until = Duration::ZERO;
    }

    pub fn commit(&mut self, context: &mut Context, tasks: &Tasks, is_urgent: bool) {
        if self.parts.is_in_flight() || context.membership.is_none() {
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
        if !(is_due || needs_lease) || !self.parts.backoff().is_over_or_wake(&mut context.clock) {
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
        self.sent_at = context.clock.elapsed();
        let group = context.group_name(CoordinatorRole::SourceGroup);
        for checkpoints in commit_parts(&group, checkpoints) {
            let request = OffsetCommit {
                group: Arc::clone(&group),
                membership: context.membership.clone(),
                checkpoints: checkpoints.clone(),
            };
            self.parts.add(context.send(Purpose::Commit, endpoint, request), checkpoints);
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        id: RequestId,
        answers: &Result<Answers<()>, KafkaError>,
    ) {
        for (partition, checkpoint) in self.parts.on_answer(context, id, answers) {
            if let Some(task) = tasks.wake(&partition) {
                task.on_committed(context, checkpoint);
                self.lease_until = self.sent_at + lease(context);
            }
        }
        match self.parts.last_error() {
            _ if self.parts.is_in_flight() => {}
            None => context.observer.event(Event::Committed),
            Some(error) => {
                context.observer.event(Event::CommitFailed(error));
                self.due_at = context.clock.elapsed();
            }
        }
    }
}

/// Half the session, which leaves the other half for a write to arrive.
fn lease(context: &Context) -> Duration {
    MAX_LEASE.min(context.tuning.client.session_timeout / 2)
}
