//! Asks for the leaders that are missing or in doubt. Views keep the others current.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::engine::clock::Backoff;
use crate::engine::context::{Context, Purpose};
use crate::engine::io::{ClusterSide, Endpoint};
use crate::engine::task::Tasks;
use crate::protocol::{ClusterMetadata, KafkaError, Metadata};

pub struct LeaderFinder {
    side: ClusterSide,
    is_asking: bool,
    backoff: Backoff,
    /// The wait starts short again only after this, or a dead leader would be asked about in a loop.
    reset_backoff_at: Duration,
}

impl LeaderFinder {
    pub fn new(side: ClusterSide) -> Self {
        Self {
            side,
            is_asking: false,
            backoff: Backoff::default(),
            reset_backoff_at: Duration::ZERO,
        }
    }

    pub fn ask(&mut self, context: &mut Context, tasks: &Tasks) {
        if self.is_asking {
            return;
        }
        let mut topics = BTreeSet::new();
        for task in tasks.awake() {
            topics.extend(task.topics_needing_metadata(self.side).cloned());
        }
        if topics.is_empty() || !self.backoff.is_over_or_wake(&mut context.clock) {
            return;
        }
        if context.clock.elapsed() > self.reset_backoff_at {
            self.backoff.reset();
        }
        let request =
            Metadata { topics: Some(topics.into_iter().collect()), with_permissions: false };
        context.send(Purpose::Metadata(self.side), Endpoint::any(self.side), request);
        self.is_asking = true;
    }

    pub fn on_answer(
        &mut self,
        context: &mut Context,
        tasks: &mut Tasks,
        answer: Result<ClusterMetadata, KafkaError>,
    ) {
        self.is_asking = false;
        self.backoff.fail(&context.clock);
        self.reset_backoff_at = context.clock.elapsed() + Backoff::CAP * 4;
        let Ok(metadata) = answer else { return };
        for task in tasks.all_mut() {
            task.on_metadata(context, self.side, &metadata);
        }
    }
}
