//! Describes the model to a worker, as the runtime describes real clusters.

use std::sync::Arc;

use super::cluster::Cluster;
use super::scenario::{DEAD_LETTERS, Scenario, mirror_name};
use crate::mirror::{ClusterView, Described, Source, SourceTopic};
use crate::protocol::TopicConfig;
use crate::topology::Topology;

/// `first_ids` are the ids that the sources had when the worker's process started.
pub fn describe(
    scenario: &Scenario,
    topology: &Topology,
    cluster: &Cluster,
    first_ids: &[Arc<str>],
) -> Arc<ClusterView> {
    let described = |topic: &str, is_compacted: bool| {
        let mut config = TopicConfig::default();
        config.set("cleanup.policy", if is_compacted { "compact,delete" } else { "delete" });
        Described { info: cluster.describe(topic), config: Arc::new(config) }
    };
    let mut view = ClusterView::default();
    for &(name, partitions) in scenario.source_topics() {
        let topic = SourceTopic {
            cluster_id: None,
            route: topology.route(name).unwrap(),
            source: Source::Present(described(name, scenario.compacts(name))),
            mirror: Some(described(&mirror_name(name), scenario.compacts(name))),
            dead_letters: Some(described(DEAD_LETTERS, false)),
            was_recreated: !first_ids.contains(cluster.topic_id(name)),
            asked: Arc::default(),
            awaits_outputs: false,
            partitions_at_start: partitions,
            problem: None,
            stretch: Default::default(),
            has_successor: false,
        };
        view.topics.insert(name.into(), topic);
    }
    Arc::new(view)
}
