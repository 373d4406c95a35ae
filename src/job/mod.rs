//! A topology with its clusters and settings.

mod executable;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::settings::{GROUP, GroupSettings, Histograms, Settings};
use crate::engine::positions_group;
use crate::kafka::{Cluster, ClusterSettings, Network};
use crate::mirror::{ClusterView, Guarantee, accepted_breaks};
use crate::protocol::{Checkpoint, KafkaError};
use crate::record::{Partition, Position};
use crate::schema::Schemas;
use crate::topology::{Route, Topology};

pub(crate) const MARKS_INFIX: &str = "-synced-";

/// A topology with all that it takes to run it.
#[derive(Clone)]
pub(crate) struct Job {
    pub topology: Topology,
    pub source: ClusterSettings,
    /// Where output goes, if not to `source`.
    pub target: Option<ClusterSettings>,
    pub schemas: Schemas,
    pub settings: Settings,
    /// A hash of the topology file without its secrets.
    pub topology_hash: String,
}

impl Job {
    /// Also the consumer group.
    pub fn name(&self) -> &str {
        &self.settings.tuning.name
    }

    pub fn guarantee(&self) -> Guarantee {
        self.settings.tuning.mode.guarantee()
    }

    pub fn accept_gaps(&self) -> &[String] {
        &self.settings.tuning.accept_gaps
    }

    /// Stands for all that decides what a source's mirror should hold. An audit lapses when it changes.
    pub fn output_hash(&self, route: &Route) -> String {
        let output = serde_json::json!({
            "stream": route.definition(),
            "code": route.code_version(executable::hash),
            "start_at": self.settings.tuning.start_at.to_string(),
            "accept_gaps": accepted_breaks(self.accept_gaps(), &route.source),
            "topics": self.settings.topics.config,
        });
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(output.to_string().as_bytes()))
    }

    pub fn target(&self) -> &ClusterSettings {
        self.target.as_ref().unwrap_or(&self.source)
    }

    /// Whether the workers use this group, under either guarantee.
    pub fn owns_group(&self, group: &str) -> bool {
        group == self.name() || (self.target.is_some() && *group == *positions_group(self.name()))
    }

    /// The group on the target that says which offsets of a consumer's group `groups.sync` has written.
    pub fn marks_group(&self, mirror_group: &str) -> String {
        format!("{}{MARKS_INFIX}{mirror_group}", self.name())
    }

    /// The group on the target that holds the positions, if they are kept there.
    pub fn positions_group(&self) -> Option<Arc<str>> {
        self.settings.tuning.mode.keeps_positions_on_target().then(|| positions_group(self.name()))
    }

    /// Reads the certificates and checks the security properties. It contacts nothing.
    pub fn connect(&self) -> Result<Clusters, KafkaError> {
        let connect = |settings: &ClusterSettings| {
            let settings =
                ClusterSettings { accept_gaps: self.accept_gaps().to_vec(), ..settings.clone() };
            Ok(Arc::new(Cluster::new(&Network::new(&settings)?)))
        };
        let source = connect(&self.source)?;
        let target = self.target.as_ref().map_or_else(|| Ok(Arc::clone(&source)), connect)?;
        Ok(Clusters { source, target })
    }

    /// How far the topology has got, from whichever cluster holds the truth.
    pub fn checkpoints(
        &self,
        clusters: &Clusters,
        partitions: &[Partition],
    ) -> Result<HashMap<Partition, Checkpoint>, KafkaError> {
        let mut checkpoints = clusters.source.checkpoints(self.name(), partitions)?;
        let keeps_on_target = self.settings.tuning.mode.keeps_positions_on_target();
        let mut sources = HashMap::new();
        for partition in partitions.iter().filter(|_| self.target.is_some()) {
            if checkpoints.get(partition).map_or(keeps_on_target, |found| found.is_copy)
                && let Some(route) = self.topology.route(&partition.topic)
            {
                sources.insert(Partition::new(route.mirror, partition.number), partition);
            }
        }
        let mirrors: Vec<_> = sources.keys().cloned().collect();
        for (mirror, checkpoint) in
            clusters.target.checkpoints(&positions_group(self.name()), &mirrors)?
        {
            checkpoints.insert(sources[&mirror].clone(), checkpoint);
        }
        Ok(checkpoints)
    }

    /// Where partitions start that have no committed offset.
    pub fn first_positions(
        &self,
        clusters: &Clusters,
        partitions: &[Partition],
    ) -> Result<HashMap<Partition, Position>, KafkaError> {
        clusters.source.positions(partitions, self.settings.tuning.start_at.lookup())
    }

    /// Says what to do, if a partition waits for a subject that has no version, or for a schema that the target lacks.
    pub fn missing_subject(&self, view: &ClusterView, partition: &Partition) -> Option<String> {
        let on_target =
            self.schemas.target().and_then(|target| target.why_waiting(&partition.topic));
        on_target.or_else(|| {
            self.schemas.why_waiting(&view.topics.get(&partition.topic)?.route.subject())
        })
    }

    /// The group that the workers join, and its cluster.
    pub fn group<'c>(&self, clusters: &'c Clusters) -> (Arc<str>, &'c Cluster) {
        match self.positions_group() {
            Some(group) => (group, &clusters.target),
            None => (self.name().into(), &clusters.source),
        }
    }
}

/// The same client twice, unless the job spans two clusters.
#[derive(Clone)]
pub(crate) struct Clusters {
    pub source: Arc<Cluster>,
    pub target: Arc<Cluster>,
}
