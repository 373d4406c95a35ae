//! How records and positions are delivered. It is chosen once, and all differences follow from it.

use std::sync::Arc;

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

    pub fn is_transactional(self) -> bool {
        matches!(self, Self::ExactlyOnce | Self::ExactlyOnceAcrossClusters)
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
