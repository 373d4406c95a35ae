//! Keeps the settings of mirrors up with their sources', until they are promoted.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::growth::Growths;
use super::raises::{MAX_MESSAGE_BYTES, raises, to_text};
use super::refresher::MetadataRefresher;
use crate::clock::Instant;
use crate::job::{Clusters, Job};
use crate::kafka::{Change, Refusals, Settings};
use crate::log;
use crate::mirror::{ClusterView, SourceTopic};
use crate::protocol::{KafkaError, TopicConfig};
use crate::state::StateTopic;
use crate::throttle::warn_throttled;

/// A broker logs each refusal, and a promotion is seldom undone.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// By mirror.
pub(super) type NewSettings = BTreeMap<Arc<str>, Settings>;

pub(super) struct Follower {
    job: Arc<Job>,
    clusters: Clusters,
    growths: Growths,
    state_topic: StateTopic,
    /// When a raise was last refused or skipped, by mirror.
    left_at: HashMap<Arc<str>, Instant>,
}

impl Follower {
    pub fn new(job: &Arc<Job>, clusters: &Clusters) -> Self {
        Self {
            job: Arc::clone(job),
            clusters: clusters.clone(),
            growths: Growths::default(),
            state_topic: StateTopic::new(job, &clusters.target),
            left_at: HashMap::new(),
        }
    }

    /// With `is_patient`, it weighs all sources that have a size limit, however long that takes.
    pub fn weigh(&mut self, view: &ClusterView, is_patient: bool) {
        self.growths.refresh(&self.job, &self.clusters.source, view, is_patient);
    }

    pub fn raises(&self, topic: &SourceTopic, mirror: &TopicConfig) -> Settings {
        raises(topic, mirror, self.growths.of(&topic.route.source))
    }

    /// What the mirrors that are not promoted need.
    pub fn plan(&mut self, view: &ClusterView) -> Result<NewSettings, KafkaError> {
        let mut wanting = self.wanting(view);
        if !wanting.is_empty() {
            self.state_topic.refresh()?;
        }
        wanting.retain(|(topic, _)| self.state_topic.decisions().promotion(topic).is_none());
        Ok(wanting
            .into_iter()
            .map(|(topic, settings)| (Arc::clone(&topic.route.mirror), settings))
            .collect())
    }

    /// Asks the target, unless the topology forbids changes to topics.
    pub fn submit(&self, plan: &NewSettings, change: Change) -> Result<Refusals, KafkaError> {
        if self.job.settings.create_topics && !self.job.source.embedded {
            return self.clusters.target.alter(&Vec::from_iter(plan.clone()), change);
        }
        Ok(plan
            .keys()
            .map(|name| (Arc::clone(name), KafkaError::lasting("`create_topics` is false")))
            .collect())
    }

    /// Gives the view with the settings as they are afterwards. Mirroring goes on where they cannot be
    /// raised, since a halt would be an outage, unless a write itself would destroy records.
    pub fn follow(
        &mut self,
        refresher: &mut MetadataRefresher,
        mut view: ClusterView,
    ) -> Result<ClusterView, KafkaError> {
        self.left_at.retain(|_, at| at.elapsed() < RETRY_INTERVAL);
        let mut due = self.wanting(&view);
        due.retain(|(topic, _)| !self.left_at.contains_key(&topic.route.mirror));
        if !due.is_empty() {
            // Settings are cached, and one that an owner has raised meanwhile must not be lowered.
            let routes: Vec<_> = due.iter().map(|(topic, _)| topic.route.clone()).collect();
            refresher.forget_configs(&routes);
            view = refresher.look()?;
            if let Err(error) = self.raise(&view) {
                warn_throttled!(
                    "kafka",
                    "settings",
                    "cannot raise the mirrors' settings, retrying: {error}"
                );
            }
            refresher.forget_configs(&routes);
            view = refresher.look()?;
        }
        for topic in view.topics.values_mut() {
            if self.must_halt(topic) {
                let mirror = &topic.route.mirror;
                topic.problem.get_or_insert(format!(
                    "`{mirror}` is compacted and its source is not, so each write would destroy a record; set cleanup.policy=delete on it, or ask for compaction under `topics.config`"
                ));
            }
        }
        Ok(view)
    }

    /// Only after [`Self::plan`] has read the promotions.
    pub fn must_halt(&self, topic: &SourceTopic) -> bool {
        topic.mirror.as_ref().is_some_and(|mirror| topic.is_compacted_by_mistake(&mirror.config))
            && self.state_topic.decisions().promotion(topic).is_none()
    }

    fn raise(&mut self, view: &ClusterView) -> Result<(), KafkaError> {
        let (now, mut due) = (Instant::now(), Vec::new());
        for (topic, _) in self.wanting(view) {
            if let Entry::Vacant(entry) = self.left_at.entry(Arc::clone(&topic.route.mirror)) {
                entry.insert(now);
                due.push(&topic.route.mirror);
            }
        }
        let mut plan = self.plan(view)?;
        plan.retain(|name, _| due.contains(&name));
        let refusals = self.submit(&plan, Change::Apply)?;
        for (name, settings) in &plan {
            let (topic, settings) = (&**name, to_text(settings));
            match refusals.get(name) {
                Some(why) => log::warn!(
                    topic,
                    "the mirror keeps less than its source until it has {settings}: {why}"
                ),
                None => {
                    self.left_at.remove(name);
                    log::info!(
                        topic,
                        "set {settings}, so that the mirror keeps what its source keeps"
                    );
                }
            }
        }
        // A hosted cluster caps the size of records, and that must not hold the retention back.
        plan.retain(|name, settings| {
            let count = settings.len();
            settings.retain(|(key, _)| *key != MAX_MESSAGE_BYTES);
            refusals.contains_key(name) && (1..count).contains(&settings.len())
        });
        self.submit(&plan, Change::Apply).map(drop)
    }

    fn wanting<'v>(&self, view: &'v ClusterView) -> Vec<(&'v SourceTopic, Settings)> {
        let mut wanting = Vec::new();
        for topic in view.topics.values().filter(|topic| topic.problem.is_none()) {
            let settings = topic.mirror.as_ref().map(|mirror| self.raises(topic, &mirror.config));
            wanting.extend(
                settings.filter(|settings| !settings.is_empty()).map(|settings| (topic, settings)),
            );
        }
        wanting
    }
}
