//! Looks at the clusters: which source topics exist, and whether their outputs can be written.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::first_counts::FirstCounts;
use super::output_filter::OutputFilter;
use super::succession::Successions;
use crate::clock::Instant;
use crate::job::{Clusters, Job};
use crate::kafka::Cluster;
use crate::mirror::{
    ClusterView, Described, Source, SourceTopic, StartAt, Stretch, Unavailable, is_same_topic,
};
use crate::protocol::{KafkaError, TopicConfig, Topics};
use crate::topology::Route;

/// How long a topic that a pattern matched is reported as missing after it has gone.
const ABSENCE_LIFETIME: Duration = Duration::from_secs(900);
const CONFIG_LIFETIME: Duration = Duration::from_secs(30);
/// With more topics than this, looks become rarer instead of costing more.
const TOPICS_AT_FULL_PACE: usize = 400;

/// What the caller's credentials must allow on the outputs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// Takes the looks, and remembers enough of earlier ones to notice what has gone.
pub(crate) struct MetadataRefresher {
    job: Arc<Job>,
    clusters: Clusters,
    access: Access,
    /// When a pattern last matched each; `None` for those that are listed.
    names: BTreeMap<String, Option<Instant>>,
    listed_at: Option<Instant>,
    first_ids: HashMap<Arc<str>, Option<Arc<str>>>,
    /// Only where mirroring starts at `latest`, and from the first look on.
    first_counts: Option<FirstCounts>,
    output_filter: OutputFilter,
    source_configs: ConfigCache,
    target_configs: ConfigCache,
    seen_outputs: BTreeSet<Arc<str>>,
    cluster_id: Option<Arc<str>>,
    successions: Successions,
}

impl MetadataRefresher {
    pub fn new(job: &Arc<Job>, clusters: &Clusters, access: Access) -> Self {
        Self {
            names: job.topology.listed_topics().map(|name| (name.to_owned(), None)).collect(),
            job: Arc::clone(job),
            clusters: clusters.clone(),
            access,
            listed_at: None,
            first_counts: None,
            first_ids: HashMap::new(),
            output_filter: OutputFilter::new(job, &clusters.source),
            source_configs: ConfigCache::default(),
            target_configs: ConfigCache::default(),
            seen_outputs: BTreeSet::new(),
            cluster_id: None,
            successions: Successions::new(job, &clusters.target),
        }
    }

    /// Whether any look has found this output topic.
    pub(super) fn has_seen_output(&self, name: &str) -> bool {
        self.seen_outputs.contains(name)
    }

    /// Has the next look read the settings of these sources and their mirrors again.
    pub(super) fn forget_configs(&mut self, routes: &[Route]) {
        for route in routes {
            self.source_configs.0.remove(&route.source);
            self.target_configs.0.remove(&route.mirror);
        }
    }

    /// Lengthens an interval in proportion to a large number of topics.
    pub(super) fn stretch(&self, interval: Duration) -> Duration {
        interval.mul_f64((self.names.len() as f64 / TOPICS_AT_FULL_PACE as f64).max(1.0))
    }

    /// Changes nothing on the clusters.
    pub fn look(&mut self) -> Result<ClusterView, KafkaError> {
        self.discover()?;
        if self.cluster_id.is_none() {
            self.cluster_id = self.clusters.source.id()?.map(Into::into);
        }
        let names: Vec<_> = self.names.keys().map(String::as_str).collect();
        let sources = self.clusters.source.describe(&names)?;
        // Before anything else can fail, since a topic that appears meanwhile is a new one.
        if self.job.settings.tuning.start_at == StartAt::Latest && self.access == Access::Write {
            self.first_counts.get_or_insert_with(|| FirstCounts::new(&sources));
        }
        let config_lifetime = self.stretch(CONFIG_LIFETIME);
        self.source_configs.refresh(&self.clusters.source, &sources, config_lifetime)?;
        let mut matched = BTreeMap::new();
        for name in
            sources.keys().filter(|name| self.names.get(&***name).is_some_and(Option::is_some))
        {
            if let Some(source) = self.source_configs.describe(&sources, name) {
                matched.insert(Arc::clone(name), source);
            }
        }
        let left_out = self.output_filter.outputs_among(&matched);
        let taken = sources.keys().filter(|name| !left_out.contains(*name));
        let routes = self.job.topology.routes(taken.map(AsRef::as_ref));
        let sound = routes.iter().filter(|(_, conflict)| conflict.is_none());
        let outputs: Vec<_> =
            sound.flat_map(|(route, _)| [&*route.mirror, &*route.dead_letters]).collect();
        let outputs = self.clusters.target.describe(&outputs)?;
        // Not stretched: an outdated limit would make dead letters of records that fit by now.
        self.target_configs.refresh(&self.clusters.target, &outputs, CONFIG_LIFETIME)?;
        self.seen_outputs.extend(
            outputs.iter().filter(|(_, info)| info.is_ok()).map(|(name, _)| Arc::clone(name)),
        );
        let may_loop = self.job.target.is_some() && self.is_one_cluster(&sources, &outputs)?;

        let mut view =
            ClusterView { left_out: left_out.into_iter().collect(), ..ClusterView::default() };
        for name in names {
            let why = match sources.get(name) {
                _ if self.output_filter.has_left_out(name) => continue,
                None => Unavailable::Missing(name.into()),
                Some(Err(error)) => Unavailable::Unreadable(error.to_string()),
                Some(Ok(info)) if !info.may_read => {
                    Unavailable::Unreadable(lacks_acl("Read", name))
                }
                Some(Ok(_)) => continue,
            };
            view.unavailable.insert(name.into(), why);
        }
        if let Some(first_counts) = &mut self.first_counts {
            first_counts.complete(&self.job, &self.clusters, &sources, &outputs)?;
        }
        for (route, conflict) in routes {
            let source = self.source_configs.describe(&sources, &route.source);
            let Some(source) = source.filter(|source| source.info.may_read) else { continue };
            let problem = |name: &Arc<str>| match outputs.get(name)? {
                Err(error) => Some(error.to_string()),
                Ok(info) if !info.may_write && self.access == Access::Write => {
                    Some(lacks_acl("Write", name))
                }
                Ok(_) => None,
            };
            let loops = |name: &&Arc<str>| may_loop && self.job.topology.route(name).is_some();
            let own_source = [&route.mirror, &route.dead_letters].into_iter().find(loops);
            let own_source = own_source.map(|name| {
                format!("a loop: `target` is the source cluster, where `{name}` is a source")
            });
            let first_id = self
                .first_ids
                .entry(Arc::clone(&route.source))
                .or_insert_with(|| source.info.id.clone());
            let topic = SourceTopic {
                cluster_id: self.cluster_id.clone(),
                asked: Arc::clone(&self.job.settings.topics),
                was_recreated: *first_id != source.info.id,
                partitions_at_start: self
                    .first_counts
                    .as_ref()
                    .map_or(0, |counts| counts.of(&route.source)),
                awaits_outputs: false,
                stretch: Stretch::Whole,
                has_successor: false,
                problem: conflict
                    .or(own_source)
                    .or_else(|| problem(&route.mirror))
                    .or_else(|| problem(&route.dead_letters)),
                mirror: self.target_configs.describe(&outputs, &route.mirror),
                dead_letters: self.target_configs.describe(&outputs, &route.dead_letters),
                source: Source::Present(source),
                route,
            };
            view.topics.insert(Arc::clone(&topic.route.source), topic);
        }
        self.successions.find_stretches(view.topics.values_mut())?;
        if self.access == Access::Write {
            self.successions.find_successors(&mut view);
        }
        Ok(view)
    }

    /// Takes over the mirrors whose predecessors the last look has found promoted.
    pub(super) fn record_successions(&mut self, view: &mut ClusterView) {
        self.successions.record_due(view);
    }

    fn discover(&mut self) -> Result<(), KafkaError> {
        let is_due =
            self.listed_at.is_none_or(|at| at.elapsed() >= self.job.settings.discovery_interval);
        if self.job.topology.has_patterns() && is_due {
            let names = self.clusters.source.topic_names()?;
            self.listed_at = Some(Instant::now());
            for name in self.job.topology.sources_among(names) {
                let matched_at = self.names.entry(name).or_insert(self.listed_at);
                *matched_at = matched_at.and(self.listed_at);
            }
            self.names.retain(|_, matched_at| {
                matched_at.is_none_or(|at| at.elapsed() < ABSENCE_LIFETIME)
            });
        }
        Ok(())
    }

    /// Clusters from one image or template share their id. So the two count as one unless the target
    /// also shows that it has none of the sources.
    fn is_one_cluster(&self, sources: &Topics, outputs: &Topics) -> Result<bool, KafkaError> {
        let Clusters { source, target } = &self.clusters;
        let source_id = source.id()?;
        if source_id.is_none() || source_id != target.id()? {
            return Ok(false);
        }
        let names: Vec<_> = sources.keys().map(AsRef::as_ref).collect();
        // The two answers may come from brokers that have learnt of a new topic at different times.
        for (name, on_target) in target.describe(&names)?.iter().chain(outputs) {
            let are_distinct = match (sources.get(name), on_target) {
                (None, _) => true,
                // Before Kafka 2.8 topics have no ids, and a name is then all that there is to go by.
                (Some(Ok(own)), Ok(other)) => !is_same_topic(own.id.as_deref(), other.id.as_ref()),
                (Some(_), _) => false,
            };
            if !are_distinct {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn lacks_acl(operation: &str, topic: &str) -> String {
    format!("not authorized, the ACL {operation} on the topic `{topic}` is missing")
}

#[derive(Default)]
struct ConfigCache(HashMap<Arc<str>, CachedConfig>);

/// When it was read, and for which topic id.
type CachedConfig = (Instant, Option<Arc<str>>, Arc<TopicConfig>);

impl ConfigCache {
    fn refresh(
        &mut self,
        cluster: &Cluster,
        topics: &Topics,
        lifetime: Duration,
    ) -> Result<(), KafkaError> {
        let id_of = |name: &str| Some(topics.get(name)?.as_ref().ok()?.id.clone());
        self.0.retain(|name, (at, id, config)| {
            at.elapsed() < lifetime && id_of(name).as_ref() == Some(id) && config.is_known()
        });
        let stale: Vec<_> =
            topics.keys().filter(|name| !self.0.contains_key(*name)).map(AsRef::as_ref).collect();
        for (name, config) in cluster.configs(&stale)? {
            let entry = (Instant::now(), id_of(&name).flatten(), config);
            self.0.insert(name.into(), entry);
        }
        Ok(())
    }

    fn describe(&self, topics: &Topics, name: &str) -> Option<Described> {
        let info = topics.get(name)?.as_ref().ok()?.clone();
        Some(Described {
            info,
            config: self.0.get(name).map(|(.., config)| Arc::clone(config)).unwrap_or_default(),
        })
    }
}
