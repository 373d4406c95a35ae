//! How records and positions are delivered. It is chosen once, and all differences follow from it.

use std::sync::Arc;

use super::io::CoordinatorRole;
use crate::mirror::Guarantee;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    AtLeastOnce,
    /// The positions are on the source, but an earlier exactly-once run may have left them on the target.
    AtLeastOnceAcrossClusters,
    ExactlyOnce,
    /// A transaction cannot span clusters, so the positions must be where the records are.
    ExactlyOnceAcrossClusters,
}

impl Mode {
    pub fn new(guarantee: Guarantee, spans_clusters: bool) -> Self {
        match (guarantee, spans_clusters) {
            (Guarantee::AtLeastOnce, false) => Self::AtLeastOnce,
            (Guarantee::AtLeastOnce, true) => Self::AtLeastOnceAcrossClusters,
            (Guarantee::ExactlyOnce, false) => Self::ExactlyOnce,
            (Guarantee::ExactlyOnce, true) => Self::ExactlyOnceAcrossClusters,
        }
    }

    pub fn guarantee(self) -> Guarantee {
        if self.is_transactional() { Guarantee::ExactlyOnce } else { Guarantee::AtLeastOnce }
    }

    pub(super) fn spans_clusters(self) -> bool {
        matches!(self, Self::AtLeastOnceAcrossClusters | Self::ExactlyOnceAcrossClusters)
    }

    pub fn is_transactional(self) -> bool {
        matches!(self, Self::ExactlyOnce | Self::ExactlyOnceAcrossClusters)
    }

    /// Without transactions, a crash leaves records past the committed position. A commit then says
    /// where in each output those can begin, so that a new owner can look back at them.
    pub(super) fn keeps_floors(self) -> bool {
        !self.is_transactional()
    }

    /// Without a transaction, a dead letter must be there before any later record is on the mirror,
    /// where a new owner would take that record as a sign. In a transaction the mirror goes first, so
    /// that a rejection there leaves nothing to abort.
    pub(super) fn writes_mirror_first(self) -> bool {
        self.is_transactional()
    }

    /// The group that the workers are members of, and commit to.
    pub(super) fn own_group(self) -> CoordinatorRole {
        if self.keeps_positions_on_target() {
            CoordinatorRole::PositionsGroup
        } else {
            CoordinatorRole::SourceGroup
        }
    }

    /// The workers then join a group on the target, and the source's group gets only a copy.
    pub fn keeps_positions_on_target(self) -> bool {
        self == Self::ExactlyOnceAcrossClusters
    }
}

/// The group on the target cluster that holds the positions of exactly-once across clusters.
pub(crate) fn positions_group(topology: &str) -> Arc<str> {
    format!("{topology}-positions").into()
}
