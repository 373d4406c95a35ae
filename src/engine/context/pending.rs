//! The requests that await an answer, and their time-outs.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::engine::clock::Clock;
use crate::engine::io::{ClusterSide, CoordinatorRole, Endpoint, Output, RequestId};
use crate::protocol::{BrokerId, Destination, Request};

/// After this long without an answer, it is worth asking whether the broker still leads.
const OVERDUE_AFTER: Duration = Duration::from_secs(2);
/// A broker that has lost its partitions answers at once if it is alive.
const DEPOSED_TIMEOUT: Duration = Duration::from_secs(2);

/// Who gets the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Metadata(ClusterSide),
    FindCoordinator(CoordinatorRole),
    Start,
    Ends,
    Lookback,
    Fetch,
    InitProducer,
    Produce,
    /// An OffsetCommit, or a step of a transaction.
    Commit,
    Copy,
}

pub struct Outgoing {
    pub id: RequestId,
    pub purpose: Purpose,
    pub endpoint: Endpoint,
    pub timeout: Duration,
    pub not_after: Option<Duration>,
}

struct Pending {
    purpose: Purpose,
    endpoint: Endpoint,
    deadline: Duration,
    /// `None` once it has been reported.
    overdue_at: Option<Duration>,
}

#[derive(Default)]
pub struct Requests {
    last_id: u64,
    pending: BTreeMap<RequestId, Pending>,
    outputs: VecDeque<Output>,
}

impl Requests {
    /// A partition notes the id of the request that it waits for, and ignores any other answer.
    pub fn next_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId(self.last_id)
    }

    pub fn send(&mut self, clock: &mut Clock, outgoing: Outgoing, request: impl Into<Request>) {
        let Outgoing { id, purpose, endpoint, timeout, not_after } = outgoing;
        let deadline = clock.elapsed() + timeout;
        let overdue_at = Some(clock.elapsed() + OVERDUE_AFTER);
        let earlier = self.pending.insert(id, Pending { purpose, endpoint, deadline, overdue_at });
        assert!(earlier.is_none(), "an id serves one request");
        self.outputs.push_back(Output::Send { id, endpoint, request: request.into(), not_after });
        clock.wake_at(deadline.min(clock.elapsed() + OVERDUE_AFTER));
    }

    pub fn emit(&mut self, output: Output) {
        self.outputs.push_back(output);
    }

    pub fn next_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// `None` for a request that has been given up.
    pub fn finish(&mut self, id: RequestId) -> Option<Purpose> {
        self.pending.remove(&id).map(|pending| pending.purpose)
    }

    /// Stops waiting long for a broker that is no longer a leader. It may be dead.
    pub fn note_deposed(&mut self, clock: &Clock, side: ClusterSide, broker: BrokerId) {
        for pending in self.pending.values_mut() {
            if pending.endpoint.side == side && pending.endpoint.to == Destination::Broker(broker) {
                pending.deadline = pending.deadline.min(clock.elapsed() + DEPOSED_TIMEOUT);
            }
        }
    }

    /// The connections whose requests have just become overdue.
    pub fn take_overdue(&mut self, clock: &mut Clock) -> Vec<Endpoint> {
        let mut overdue = Vec::new();
        for pending in self.pending.values_mut() {
            if pending.overdue_at.take_if(|at| clock.is_past_or_wake(*at)).is_some() {
                overdue.push(pending.endpoint);
            }
        }
        overdue
    }

    /// Closes each connection that has a request past its deadline. Returns all that was on those.
    pub fn expire(&mut self, clock: &mut Clock) -> Vec<(RequestId, Endpoint)> {
        let mut expired = Vec::new();
        for pending in self.pending.values() {
            if clock.is_past_or_wake(pending.deadline) && !expired.contains(&pending.endpoint) {
                expired.push(pending.endpoint);
                self.outputs.push_back(Output::Disconnect(pending.endpoint));
            }
        }
        let all = self.pending.iter().map(|(id, pending)| (*id, pending.endpoint));
        all.filter(|(_, endpoint)| expired.contains(endpoint)).collect()
    }
}
