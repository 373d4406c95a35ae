//! A worker's tasks, with those set apart that have nothing to do.
//!
//! A turn visits only the tasks that are awake. A resting one is woken by an answer that names it, by
//! whatever concerns all tasks, and once a second in any case. So it needs no timer of its own.

use std::collections::BTreeMap;

use super::Task;
use super::fetch::FetchNeed;
use super::state::State;
use crate::engine::context::Context;
use crate::record::Partition;

/// Boxed, since they move between the two maps.
#[derive(Default)]
pub struct Tasks {
    awake: BTreeMap<Partition, Box<Task>>,
    resting: BTreeMap<Partition, Box<Task>>,
}

impl Tasks {
    pub fn len(&self) -> usize {
        self.awake.len() + self.resting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// In the order of their partitions.
    pub fn awake(&self) -> impl Iterator<Item = &Task> + Clone {
        self.awake.values().map(Box::as_ref)
    }

    pub fn awake_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.awake.values_mut().map(Box::as_mut)
    }

    /// Those that are awake come first.
    pub fn all(&self) -> impl Iterator<Item = &Task> {
        self.awake().chain(self.resting.values().map(Box::as_ref))
    }

    pub fn get(&self, partition: &Partition) -> Option<&Task> {
        self.awake.get(partition).or_else(|| self.resting.get(partition)).map(Box::as_ref)
    }

    pub fn wake(&mut self, partition: &Partition) -> Option<&mut Task> {
        if let Some((partition, task)) = self.resting.remove_entry(partition) {
            self.awake.insert(partition, task);
        }
        self.awake.get_mut(partition).map(Box::as_mut)
    }

    pub fn wake_all(&mut self) {
        self.awake.append(&mut self.resting);
    }

    /// Wakes them all, in the order of their partitions.
    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.wake_all();
        self.awake_mut()
    }

    /// Ends a turn.
    pub fn let_rest(&mut self, context: &mut Context) {
        let idle = self.awake.extract_if(.., |_, task| task.may_rest(context));
        if self.resting.is_empty() {
            // Building a map from sorted entries is far quicker than inserting each.
            self.resting = idle.collect();
        } else {
            self.resting.extend(idle);
        }
    }

    /// A partition that it has already stays as it is.
    pub fn add(&mut self, context: &Context, partition: Partition) {
        if self.get(&partition).is_none() {
            self.awake.insert(partition.clone(), Box::new(Task::new(context, partition)));
        }
    }

    pub fn remove(&mut self, partition: &Partition) -> Option<Box<Task>> {
        self.awake.remove(partition).or_else(|| self.resting.remove(partition))
    }
}

impl Task {
    /// Whether all that it waits for is a fetch's answer, a new view, or a moment that can be a second late.
    fn may_rest(&self, context: &mut Context) -> bool {
        let is_idle = match self.state.get() {
            State::Starting(_) => false,
            State::Running(pipe) => pipe.is_idle(),
            State::Halted(..) => true,
        };
        let owes_copy =
            || context.tuning.mode.keeps_positions_on_target() && self.wanted_copy(false).is_some();
        is_idle
            && self.uncommitted().is_none()
            && !owes_copy()
            && !self.leaders.needs_metadata()
            && self.fetch_need_or_wake(context) == FetchNeed::None
    }
}
