//! Sends the batches whose turn it is, in one request for each broker.

use std::collections::BTreeMap;
use std::time::Duration;

use super::send_window::{Room, SendWindow};
use crate::batch::{RecordBatch, Stamp};
use crate::engine::context::{Context, Outgoing, Purpose};
use crate::engine::delivery::Permit;
use crate::engine::io::{ClusterSide, Endpoint, Lane, RequestId};
use crate::engine::producer::Producer;
use crate::engine::task::Tasks;
use crate::protocol::{Answers, KafkaError, Produce};
use crate::record::{Partition, Position};

/// The broker's own time-out comes first, so that its answer says what went wrong.
const ANSWER_MARGIN: Duration = Duration::from_secs(2);

struct OpenRequest {
    id: RequestId,
    room: Room,
    bytes: usize,
    /// Those of its first batch.
    first_bytes: usize,
    /// A batch has not fitted. Smaller ones must not pass it, or it might never get its turn.
    is_full: bool,
    batches: BTreeMap<Partition, (Stamp, RecordBatch)>,
}

#[derive(Default)]
pub struct Sender {
    windows: BTreeMap<Endpoint, SendWindow>,
}

impl Sender {
    pub fn send(
        &mut self,
        context: &mut Context,
        producer: &mut Producer,
        tasks: &mut Tasks,
        mut permit: Permit,
    ) {
        let (not_after, serial) = match &permit {
            Permit::Lease(until) if context.clock.elapsed() >= *until => return,
            Permit::Lease(until) => (Some(*until), None),
            Permit::Transaction(transaction) => (None, Some(transaction.serial())),
        };
        if !producer.is_ready() {
            return;
        }
        // Whoever has waited longest comes first at a broker, and at a shared dead-letter partition.
        let mut busy: Vec<_> = tasks.awake_mut().filter(|task| task.is_busy()).collect();
        busy.sort_by_key(|task| task.unacknowledged_since());
        let mut requests = BTreeMap::<Endpoint, OpenRequest>::new();
        for task in busy {
            let Some(mut write) = task.plan_write(context, serial) else { continue };
            let endpoint = Endpoint::new(ClusterSide::Target, write.broker(), Lane::Produce);
            let request = requests.entry(endpoint).or_insert_with(|| self.open(context, endpoint));
            if !request.try_fit(write.size()) {
                continue;
            }
            if let Permit::Transaction(transaction) = &mut permit
                && let Some(outputs) = write.outputs_of_new_segment()
                && !transaction.try_admit(context, outputs)
            {
                continue;
            }
            let Some(stamp) = write.stamp(producer) else { continue };
            let (partition, batch) = (write.partition().clone(), write.send(request.id));
            if request.batches.is_empty() {
                request.first_bytes = batch.size();
            }
            request.bytes += batch.size();
            let earlier = request.batches.insert(partition, (stamp, batch));
            assert!(earlier.is_none(), "a partition has one writer at a time");
            if task.has_more_to_write() {
                context.clock.wake_at_once();
            }
        }
        for (endpoint, OpenRequest { id, bytes, is_full, batches, .. }) in requests {
            if batches.is_empty() {
                continue;
            }
            if is_full {
                context.clock.wake_at_once();
            }
            self.windows.entry(endpoint).or_default().note_sent(id, bytes);
            let timeout = context.tuning.request_timeout(ClusterSide::Target);
            let request =
                Produce { transactional_id: producer.transactional_id(), timeout, batches };
            let timeout = timeout + ANSWER_MARGIN;
            let outgoing = Outgoing {
                id,
                purpose: Purpose::Produce,
                endpoint,
                timeout,
                max_timeout: timeout,
                not_after,
            };
            context.requests.send(&mut context.clock, outgoing, request);
        }
    }

    /// `transaction` is the serial number of the one that is open.
    pub fn on_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        id: RequestId,
        answers: &Result<Answers<Position>, KafkaError>,
        transaction: Option<u64>,
    ) {
        for window in self.windows.values_mut() {
            window.note_ended(id, answers.is_ok());
        }
        for task in tasks.awake_mut() {
            task.on_written(context, id, answers, transaction);
        }
    }

    fn open(&mut self, context: &mut Context, endpoint: Endpoint) -> OpenRequest {
        let (now, throttled_until) =
            (context.clock.elapsed(), context.requests.throttled_until(endpoint));
        if let Some(until) = throttled_until.filter(|until| *until > now) {
            context.clock.wake_at(until);
        }
        OpenRequest {
            id: context.requests.next_id(),
            room: self.windows.entry(endpoint).or_default().room(now, throttled_until),
            bytes: 0,
            first_bytes: 0,
            is_full: false,
            batches: BTreeMap::new(),
        }
    }
}

impl OpenRequest {
    fn try_fit(&mut self, bytes: usize) -> bool {
        if self.room.is_alone && self.batches.is_empty() {
            return true;
        }
        if self.room.is_wary {
            // Small batches go along with a large first one, or each would wait out its throttle. A
            // large one loses nothing by that, since every request starts with the longest wait.
            return self.bytes - self.first_bytes + bytes <= self.room.bytes;
        }
        self.is_full |= self.bytes + bytes > self.room.bytes;
        !self.is_full
    }
}
