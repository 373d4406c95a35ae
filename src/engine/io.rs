//! All that passes between the engine and the world.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::rewind::Rewind;
use crate::mirror::{ClusterView, Inquiry, InquiryAnswer};
use crate::protocol::{BrokerId, Destination, KafkaError, Membership, Request, Response, Transit};
use crate::record::Partition;

/// The two are one cluster, unless the topology has a `target`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClusterSide {
    Source,
    Target,
}

/// Which coordinator is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CoordinatorRole {
    SourceGroup,
    PositionsGroup,
    Transaction,
}

impl CoordinatorRole {
    pub fn side(self) -> ClusterSide {
        match self {
            Self::SourceGroup => ClusterSide::Source,
            Self::PositionsGroup | Self::Transaction => ClusterSide::Target,
        }
    }
}

/// Each has its own connection to a broker, so that one kind of request never waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Fetch,
    /// A broker goes through all of a fetch's partitions each time, so quiet ones have their own.
    QuietFetch,
    Produce,
    Control,
    /// Looks times up, for which a broker may have to read remote storage.
    Search,
    Coordinator,
}

/// One connection. Requests on it arrive, and are answered, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint {
    pub side: ClusterSide,
    pub to: Destination,
    pub lane: Lane,
}

impl Endpoint {
    pub(super) fn new(side: ClusterSide, broker: BrokerId, lane: Lane) -> Self {
        Self { side, to: Destination::Broker(broker), lane }
    }

    pub(super) fn any(side: ClusterSide) -> Self {
        Self { side, to: Destination::AnyBroker, lane: Lane::Control }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RequestId(pub(super) u64);

pub(crate) enum Input {
    View(Arc<ClusterView>),
    Transit(RequestId, Transit),
    Response(RequestId, Result<Response, KafkaError>),
    Inquiry(RequestId, Result<InquiryAnswer, KafkaError>),
    Membership(Option<Membership>),
    Assigned(Vec<Partition>),
    /// Answered with [`Output::Released`].
    Revoked(Vec<Partition>),
    /// Another member may have them already.
    Lost(Vec<Partition>),
    /// Answered with [`Output::Stopped`].
    Shutdown,
}

pub(crate) enum Output {
    Send {
        id: RequestId,
        endpoint: Endpoint,
        request: Request,
        /// From this moment on, the request must fail rather than be written to the socket.
        not_after: Option<Duration>,
    },
    /// The connection's requests have been given up.
    Disconnect(Endpoint),
    /// Answered with [`Input::Inquiry`].
    Inquire(RequestId, Box<Inquiry>),
    /// The topics for the group to share out, with their partition counts.
    Subscribe(BTreeMap<Arc<str>, i32>),
    Released,
    /// Fails if settled work stays uncommitted.
    Stopped(Result<(), Rewind>),
}
