//! Remembers whether each stream's output matches its mirror, since finding out takes a sample of both logs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::movement::Movement;
use crate::clock::Instant;
use crate::job::{Clusters, Job};
use crate::kafka::KafkaLog;
use crate::log;
use crate::migrate::other_output;
use crate::mirror::proofs::MirrorOutput;
use crate::mirror::{Logs, SourceTopic};
use crate::state::Decisions;

/// How long a match is believed. A difference is looked for each time, so that its end shows at once.
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Outputs {
    /// By source topic.
    matched_at: HashMap<Arc<str>, Instant>,
    logs: Option<Logs<KafkaLog>>,
}

impl Outputs {
    pub fn look(
        &mut self,
        job: &Job,
        clusters: &Clusters,
        topic: &SourceTopic,
        movement: Option<&Movement>,
        decisions: &Decisions,
    ) -> MirrorOutput {
        let name = &topic.route.source;
        if decisions.is_rebuilding(topic) {
            return MirrorOutput::Rebuilding;
        }
        let is_due = self.matched_at.get(name).is_none_or(|at| at.elapsed() > LIFETIME);
        let Some(movement) = movement.filter(|_| is_due) else {
            return MirrorOutput::NotSeenToDiffer;
        };
        let logs =
            self.logs.get_or_insert_with(|| Logs::connect(&clusters.source, &clusters.target));
        match other_output::find(job, logs, topic, &movement.last.committed, decisions) {
            Ok(Some(why)) => return MirrorOutput::Differs(why),
            Ok(None) => {}
            // No gate passes on this. They all need an audit, which meets the same obstacle.
            Err(error) => log::debug!("cannot hold `{name}` against its mirror: {error:#}"),
        }
        self.matched_at.insert(Arc::clone(name), Instant::now());
        MirrorOutput::NotSeenToDiffer
    }
}
