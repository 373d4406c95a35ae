//! Sends the batches whose turn it is, in one request for each broker.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::batch::{RecordBatch, Stamp};
use crate::engine::context::{Context, Outgoing, Purpose};
use crate::engine::delivery::Permit;
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::engine::producer::Producer;
use crate::engine::task::Tasks;
use crate::protocol::{BrokerId, Produce};
use crate::record::Partition;

/// Far below the 100 MB that a broker takes, whatever the memory budget is.
const MAX_REQUEST_BYTES: usize = 8 << 20;
/// The broker's own time-out comes first, so that its answer says what went wrong.
const ANSWER_MARGIN: Duration = Duration::from_secs(2);

struct OpenRequest {
    id: RequestId,
    bytes: usize,
    batches: BTreeMap<Partition, (Stamp, RecordBatch)>,
}

pub fn send(context: &mut Context, producer: &mut Producer, tasks: &mut Tasks, mut permit: Permit) {
    let (not_after, serial) = match &permit {
        Permit::Lease(until) if context.clock.elapsed() >= *until => return,
        Permit::Lease(until) => (Some(*until), None),
        Permit::Transaction(transaction) => (None, Some(transaction.serial())),
    };
    if !producer.is_ready() {
        return;
    }
    let mut requests = BTreeMap::<BrokerId, OpenRequest>::new();
    for task in tasks.values_mut() {
        let Some(mut write) = task.plan_write(context, serial) else { continue };
        if let Permit::Transaction(transaction) = &mut permit
            && let Some(outputs) = write.outputs_of_new_segment()
            && !transaction.try_admit(context, outputs)
        {
            continue;
        }
        if requests.get(&write.broker()).is_some_and(|request| request.bytes >= MAX_REQUEST_BYTES) {
            context.clock.wake_at_once();
            continue;
        }
        let Some(stamp) = write.stamp(producer) else { continue };
        let request = requests.entry(write.broker()).or_insert_with(|| OpenRequest {
            id: context.requests.next_id(),
            bytes: 0,
            batches: BTreeMap::new(),
        });
        let (partition, batch) = (write.partition().clone(), write.send(request.id));
        request.bytes += batch.size();
        let earlier = request.batches.insert(partition, (stamp, batch));
        assert!(earlier.is_none(), "a partition has one writer at a time");
        if task.has_more_to_write() {
            context.clock.wake_at_once();
        }
    }
    for (broker, OpenRequest { id, batches, .. }) in requests {
        let timeout = context.tuning.client.request_timeout;
        let request = Produce { transactional_id: producer.transactional_id(), timeout, batches };
        let endpoint = Endpoint::new(ClusterSide::Target, broker, Lane::Produce);
        let outgoing = Outgoing {
            id,
            purpose: Purpose::Produce,
            endpoint,
            timeout: timeout + ANSWER_MARGIN,
            not_after,
        };
        context.requests.send(&mut context.clock, outgoing, request);
    }
}
