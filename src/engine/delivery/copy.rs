//! Under exactly-once across clusters, copies committed positions to the source's group, where lag
//! tools and KEDA look for them.

use std::sync::Arc;
use std::time::Duration;

use super::parts::CommitParts;
use crate::engine::context::{Context, Purpose};
use crate::engine::events::Event;
use crate::engine::io::{CoordinatorRole, RequestId};
use crate::engine::task::Tasks;
use crate::protocol::{Answers, Code, KafkaError, OffsetCommit, commit_parts};
use crate::record::Partition;

const INTERVAL: Duration = Duration::from_secs(1);
/// The group has no members. So nothing fences the late copy of an earlier owner, which would stay
/// on an idle partition, and a broker expires each offset that is not committed again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Copier {
    parts: CommitParts,
    due_at: Duration,
    refresh_at: Duration,
}

impl Copier {
    pub fn last_error(&self) -> Option<&KafkaError> {
        self.parts.last_error()
    }

    pub fn forget(&mut self, partition: &Partition) {
        self.parts.forget(partition);
    }

    pub fn copy(&mut self, context: &mut Context, tasks: &Tasks, mut is_urgent: bool) {
        if self.parts.is_in_flight()
            || context.membership.is_none()
            || !self.parts.backoff().is_over_or_wake(&mut context.clock)
        {
            return;
        }
        let refreshes = context.clock.is_past_or_wake(self.refresh_at);
        let mut due = Vec::new();
        let visited: Vec<_> =
            if refreshes { tasks.all().collect() } else { tasks.awake().collect() };
        for task in visited {
            if let Some(checkpoint) = task.wanted_copy(refreshes) {
                is_urgent |= !task.has_been_copied();
                due.push((task.partition().clone(), checkpoint.clone()));
            }
        }
        if due.is_empty() || !(is_urgent || context.clock.is_past_or_wake(self.due_at)) {
            return;
        }
        let Some(endpoint) = context.find_coordinator(CoordinatorRole::SourceGroup) else { return };
        let group = context.group_name(CoordinatorRole::SourceGroup);
        for part in commit_parts(&group, due) {
            let mut checkpoints = part.clone();
            checkpoints.values_mut().for_each(|checkpoint| checkpoint.is_copy = true);
            let request = OffsetCommit { group: Arc::clone(&group), membership: None, checkpoints };
            self.parts.add(context.send(Purpose::Copy, endpoint, request), part);
        }
        self.due_at = context.clock.elapsed() + INTERVAL;
        if refreshes {
            self.refresh_at = context.clock.elapsed() + REFRESH_INTERVAL;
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
                task.on_copied(checkpoint);
            }
        }
        let Some(error) = self.parts.last_error().filter(|_| !self.parts.is_in_flight()) else {
            return;
        };
        if matches!(
            error.code(),
            Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress)
        ) {
            for task in tasks.all_mut() {
                task.yield_to_other_guarantee(context);
            }
        } else if !error.is_retriable() || self.parts.backoff().is_lasting() {
            context
                .observer
                .event(Event::Retrying("copy the positions to the source's group", error));
        }
    }
}
