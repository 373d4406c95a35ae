//! Creates the output topics that are missing, and gives them their sources' partition counts and
//! settings.

use std::collections::HashMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use super::findings::{expected_config, findings};
use super::follower::Follower;
use super::forecast::Forecast;
use super::new_topics::{Designer, Target, least_letter_retention, longer, widen};
use super::refresher::{Access, MetadataRefresher};
use crate::clock::{Instant, sleep};
use crate::job::{Clusters, Job};
use crate::kafka::Change;
use crate::log;
use crate::mirror::{Break, ClusterView, SourceTopic};
use crate::protocol::{Code, KafkaError, MirrorUse, TIMESTAMP_LIMITS};

/// How long a new topic or partition may take to show up.
const PROPAGATION: Duration = Duration::from_secs(10);
const PROPAGATION_POLL: Duration = Duration::from_millis(50);

pub(crate) struct Provisioner {
    job: Arc<Job>,
    clusters: Clusters,
    refresher: MetadataRefresher,
    follower: Follower,
}

impl Provisioner {
    pub fn new(job: &Arc<Job>, clusters: &Clusters) -> Self {
        let refresher = MetadataRefresher::new(job, clusters, Access::Write);
        Self {
            job: Arc::clone(job),
            clusters: clusters.clone(),
            refresher,
            follower: Follower::new(job, clusters),
        }
    }

    /// Changes nothing on the clusters.
    pub fn look(&mut self) -> Result<ClusterView, KafkaError> {
        self.refresher.look()
    }

    /// Lengthens the time between two looks in proportion to a large number of topics.
    pub fn stretch(&self, interval: Duration) -> Duration {
        self.refresher.stretch(interval)
    }

    /// Asks the target to judge the changes that `run` would make. Changes nothing.
    pub fn forecast(
        &mut self,
        mut view: ClusterView,
    ) -> Result<(ClusterView, Forecast), KafkaError> {
        self.note_recreated_mirrors(&mut view)?;
        self.follower.weigh(&view, true);
        let mut forecast = self.plan(&mut view)?;
        self.submit(&mut forecast, Change::ValidateOnly)?;
        forecast.new_settings = self.follower.plan(&view)?;
        forecast.refused_settings =
            self.follower.submit(&forecast.new_settings, Change::ValidateOnly)?;
        Ok((view, forecast))
    }

    /// Looks, and makes the changes that the job allows.
    pub fn provision(&mut self) -> Result<ClusterView, KafkaError> {
        let mut view = self.look()?;
        self.refresher.record_successions(&mut view);
        self.follower.weigh(&view, false);
        let mut view = self.follower.follow(&mut self.refresher, view)?;
        let mut changes = self.plan(&mut view)?;
        if changes.is_empty() {
            return Ok(view);
        }
        self.submit(&mut changes, Change::Apply)?;
        for (name, topic) in &view.topics {
            if topic.mirror.is_none() && changes.is_accepted(&topic.route.mirror) {
                for (_, finding) in findings(topic, &changes) {
                    log::warn!(topic = &**name, "{finding}");
                }
            }
        }
        for name in changes.new_topics.keys().chain(changes.partition_counts.keys()) {
            if changes.is_accepted(name) {
                log::info!(topic = &**name, "set up the topic to match its source");
            }
        }

        let began = Instant::now();
        let mut latest = None;
        while latest
            .as_ref()
            .unwrap_or(&view)
            .topics
            .values()
            .any(|topic| changes.is_under_way(topic))
            && began.elapsed() < PROPAGATION
        {
            sleep(PROPAGATION_POLL);
            latest = Some(self.look()?);
        }
        if let Some(mut latest) = latest {
            for (name, topic) in &mut latest.topics {
                let earlier = view.topics.remove(name).and_then(|earlier| earlier.problem);
                topic.problem = topic.problem.take().or(earlier);
            }
            view = latest;
        }
        for topic in view.topics.values_mut() {
            if topic.problem.is_none() && (topic.mirror.is_none() || topic.dead_letters.is_none()) {
                topic.problem = changes.refusal(topic);
            }
            topic.awaits_outputs = changes.is_under_way(topic);
        }
        Ok(view)
    }

    /// Works out the changes, and notes in the view what keeps an output from being created.
    fn plan(&self, view: &mut ClusterView) -> Result<Forecast, KafkaError> {
        let mut plan = Forecast::default();
        let may_change = self.job.settings.create_topics && !self.job.source.embedded;
        let mut incomplete: Vec<_> = view.topics.values_mut().collect();
        incomplete.retain(|topic| {
            let is_complete = topic.mirror.is_some()
                && topic.dead_letters.is_some()
                && !topic.lacks_mirror_partitions();
            // Until its turn has come, the mirror is its predecessor's to create and to grow.
            let is_predecessors = topic.stretch.why_waiting().is_some()
                && (topic.mirror.is_none() || topic.lacks_mirror_partitions());
            may_change && topic.problem.is_none() && !is_complete && !is_predecessors
        });
        if incomplete.is_empty() {
            return Ok(plan);
        }
        let deleted_mirrors = self.deleted_mirrors(&incomplete)?;
        let designer = Designer { target: self.target()?, overrides: &self.job.settings.topics };

        for topic in incomplete {
            topic.problem = match deleted_mirrors.get(&topic.route.source) {
                Some(deleted) => Some(deleted.to_string()),
                None => self.reason_not_to_create(topic),
            };
            if topic.problem.is_some() {
                continue;
            }
            let route = &topic.route;
            if topic.mirror.is_none() {
                let mut new = designer.mirror(topic);
                for (key, value) in
                    self.follower.raises(topic, &expected_config(&new, topic.source.config()))
                {
                    new.config.set(key, value);
                }
                plan.new_topics.insert(Arc::clone(&route.mirror), new);
            } else if topic.lacks_mirror_partitions() {
                let count = topic.source.partition_count();
                plan.partition_counts.insert(Arc::clone(&route.mirror), count);
            }
            // Dead letters wrap around, so their topic keeps the partition count that it has.
            if topic.dead_letters.is_none() {
                let new = designer.dead_letters(topic);
                let least =
                    plan.least_letter_retention.entry(Arc::clone(&route.dead_letters)).or_insert(0);
                *least = longer(*least, least_letter_retention(topic));
                match plan.new_topics.entry(Arc::clone(&route.dead_letters)) {
                    Entry::Vacant(entry) => _ = entry.insert(new),
                    Entry::Occupied(mut shared) => widen(shared.get_mut(), &new),
                }
            }
        }
        Ok(plan)
    }

    /// `run` finds this out for each partition as it starts.
    fn note_recreated_mirrors(&self, view: &mut ClusterView) -> Result<(), KafkaError> {
        let committed = self.clusters.source.checkpoints(self.job.name(), &view.partitions())?;
        let accepted = self.job.accept_gaps();
        for (partition, checkpoint) in committed {
            if let Some(topic) = view.topics.get_mut(&partition.topic)
                && let Some(deleted) = Break::mirror_recreated(topic, &checkpoint, None, accepted)
                && !deleted.is_accepted()
            {
                topic.problem.get_or_insert(deleted.to_string());
            }
        }
        Ok(())
    }

    /// The sources whose mirrors were deleted, where nobody has accepted that.
    fn deleted_mirrors(
        &self,
        topics: &[&mut SourceTopic],
    ) -> Result<HashMap<Arc<str>, Break>, KafkaError> {
        let (source, accepted) = (&self.clusters.source, self.job.accept_gaps());
        let without_mirror = || topics.iter().filter(|topic| topic.mirror.is_none());
        let partitions: Vec<_> = without_mirror().flat_map(|topic| topic.partitions()).collect();
        let committed = source.checkpoints(self.job.name(), &partitions)?;
        let mut in_doubt = partitions;
        in_doubt.retain(|partition| {
            committed
                .get(partition)
                .is_some_and(|found| found.topics.mirror_use == MirrorUse::Unknown)
        });
        let first_positions = self.job.first_positions(&self.clusters, &in_doubt)?;

        let mut deleted_mirrors = HashMap::new();
        for topic in without_mirror() {
            for partition in topic.partitions() {
                let Some(checkpoint) = committed.get(&partition) else { continue };
                let first = first_positions.get(&partition).copied().unwrap_or_default();
                if let Some(deleted) = Break::mirror_deleted(topic, checkpoint, first, accepted)
                    && !deleted.is_accepted()
                {
                    deleted_mirrors.insert(partition.topic, deleted);
                }
            }
        }
        Ok(deleted_mirrors)
    }

    fn reason_not_to_create(&self, topic: &SourceTopic) -> Option<String> {
        let route = &topic.route;
        for (name, found) in
            [(&route.mirror, &topic.mirror), (&route.dead_letters, &topic.dead_letters)]
        {
            // Making it anew would hide the loss.
            if found.is_none() && self.refresher.has_seen_output(name) {
                return Some(format!(
                    "`{name}` was deleted; create it, or restart to have it created empty"
                ));
            }
            if found.is_none() && !topic.source.config().is_known() {
                return Some(format!(
                    "cannot create `{name}`: not authorized, the ACL DescribeConfigs on the topic `{}` is missing",
                    route.source
                ));
            }
        }
        None
    }

    fn target(&self) -> Result<Target, KafkaError> {
        if self.job.target.is_none() {
            return Ok(Target::SourceCluster);
        }
        let target = &self.clusters.target;
        let brokers = i32::try_from(target.broker_count()?).unwrap_or(i32::MAX);
        Ok(Target::OtherCluster { brokers, defaults: target.replication_defaults() })
    }

    /// Sends the plan to the target, and notes its refusals.
    fn submit(&self, plan: &mut Forecast, change: Change) -> Result<(), KafkaError> {
        let target = &self.clusters.target;
        let mut unsent: Vec<_> = plan.new_topics.values().cloned().collect();
        while !unsent.is_empty() {
            let refusals = target.create(&unsent, change)?;
            unsent.clear();
            for (name, error) in refusals {
                // Kafka's releases know different names for the timestamp limit, and a broker's
                // refusal names one that it does not know.
                let Some(topic) = plan.new_topics.get_mut(&name) else { continue };
                let is_unknown = |key: &&str| {
                    error.to_string().contains(key)
                        && topic.config.is_overridden(key)
                        && !self.job.settings.topics.config.contains_key(*key)
                };
                // A cluster's policy may forbid topics without a limit.
                let is_policy =
                    matches!(error.code(), Some(Code::PolicyViolation | Code::InvalidConfig));
                if let Some(key) = TIMESTAMP_LIMITS.into_iter().find(is_unknown) {
                    topic.config.remove(key);
                } else if is_policy && let Some(millis) = plan.least_letter_retention.remove(&name)
                {
                    topic.config.set("retention.ms", millis);
                } else {
                    plan.refusals.insert(name, error);
                    continue;
                }
                unsent.push(topic.clone());
            }
        }
        let counts: Vec<_> = plan.partition_counts.clone().into_iter().collect();
        plan.refusals.extend(target.grow(&counts, change)?);
        Ok(())
    }
}
