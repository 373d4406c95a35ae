//! Under exactly-once across clusters, copies committed positions to the source's group, where lag
//! tools and KEDA look for them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::clock::Backoff;
use crate::engine::context::{Context, Purpose};
use crate::engine::events::Event;
use crate::engine::io::CoordinatorRole;
use crate::engine::task::Tasks;
use crate::protocol::{Answers, Checkpoint, Code, KafkaError, OffsetCommit, answer_for};
use crate::record::Partition;

const INTERVAL: Duration = Duration::from_secs(1);
/// The group has no members. So nothing fences the late copy of an earlier owner, which would stay
/// on an idle partition, and a broker expires each offset that is not committed again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Copier {
    sent: Option<BTreeMap<Partition, Checkpoint>>,
    due_at: Duration,
    refresh_at: Duration,
    backoff: Backoff,
    last_error: Option<KafkaError>,
}

impl Copier {
    pub fn last_error(&self) -> Option<&KafkaError> {
        self.last_error.as_ref()
    }

    pub fn forget(&mut self, partition: &Partition) {
        if let Some(sent) = &mut self.sent {
            sent.remove(partition);
        }
    }

    pub fn copy(&mut self, context: &mut Context, tasks: &Tasks, mut is_urgent: bool) {
        if self.sent.is_some()
            || context.membership.is_none()
            || !self.backoff.is_over_or_wake(&mut context.clock)
        {
            return;
        }
        let refreshes = context.clock.is_past_or_wake(self.refresh_at);
        let mut due = Vec::new();
        for task in tasks.values() {
            if let Some(checkpoint) = task.wanted_copy(refreshes) {
                is_urgent |= !task.has_been_copied();
                due.push((task.partition(), checkpoint));
            }
        }
        if due.is_empty() || !(is_urgent || context.clock.is_past_or_wake(self.due_at)) {
            return;
        }
        let Some(endpoint) = context.find_coordinator(CoordinatorRole::SourceGroup) else { return };
        let mut sent = BTreeMap::new();
        let mut checkpoints = BTreeMap::new();
        for (partition, checkpoint) in due {
            sent.insert(partition.clone(), checkpoint.clone());
            checkpoints
                .insert(partition.clone(), Checkpoint { is_copy: true, ..checkpoint.clone() });
        }
        let request = OffsetCommit {
            group: context.group_name(CoordinatorRole::SourceGroup),
            membership: None,
            checkpoints,
        };
        context.send(Purpose::Copy, endpoint, request);
        self.sent = Some(sent);
        self.due_at = context.clock.elapsed() + INTERVAL;
        if refreshes {
            self.refresh_at = context.clock.elapsed() + REFRESH_INTERVAL;
        }
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        answers: &Result<Answers<()>, KafkaError>,
    ) {
        self.last_error = None;
        for (partition, checkpoint) in self.sent.take().unwrap_or_default() {
            match (answer_for(answers, &partition), tasks.get_mut(&partition)) {
                (Ok(()), Some(task)) => task.on_copied(checkpoint),
                (Ok(()), None) => {}
                (Err(error), _) => self.last_error = Some(error),
            }
        }
        let Some(error) = &self.last_error else { return self.backoff.reset() };
        context.note_coordinator_error(CoordinatorRole::SourceGroup, error);
        self.backoff.fail(&context.clock);
        if matches!(
            error.code(),
            Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress)
        ) {
            for task in tasks.values_mut() {
                task.yield_to_other_guarantee(context);
            }
        } else if !error.is_retriable() || self.backoff.is_lasting() {
            context
                .observer
                .event(Event::Retrying("copy the positions to the source's group", error));
        }
    }
}
