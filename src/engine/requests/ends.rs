//! Asks for the ends of the partitions that no fetch tells about, so that their lag stays true and
//! others' writes to a compacted mirror show.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::context::{Context, Purpose};
use crate::engine::task::{END_REFRESH, Tasks};
use crate::protocol::{ListOffsets, Lookup};

#[derive(Default)]
pub struct EndFinder {
    due_at: Duration,
}

impl EndFinder {
    pub fn ask(&mut self, context: &mut Context, tasks: &mut Tasks) {
        if tasks.is_empty() || !context.clock.is_past_or_wake(self.due_at) {
            return;
        }
        self.due_at = context.clock.elapsed() + END_REFRESH;
        context.clock.wake_at(self.due_at);
        let mut requests = BTreeMap::new();
        for task in tasks.values_mut() {
            for wanted in task.wanted_ends(&context.clock) {
                let (id, partitions) = requests
                    .entry(wanted.endpoint)
                    .or_insert_with(|| (context.requests.next_id(), BTreeMap::new()));
                task.note_end_asked(*id, &wanted);
                partitions.insert(wanted.partition, wanted.leader_epoch);
            }
        }
        for (endpoint, (id, partitions)) in requests {
            let request = ListOffsets { lookup: Lookup::HighWatermark, partitions };
            context.send_as(id, Purpose::Ends, endpoint, request);
        }
    }
}
