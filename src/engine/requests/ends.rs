//! Asks for the ends of the partitions that no fetch tells about, so that their lag stays true and
//! others' writes to a compacted mirror show.

use std::collections::BTreeMap;

use crate::engine::context::{Context, Purpose};
use crate::engine::task::Tasks;
use crate::protocol::{ListOffsets, Lookup};

pub fn ask(context: &mut Context, tasks: &mut Tasks) {
    let mut requests = BTreeMap::new();
    for task in tasks.awake_mut() {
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
