//! The registry of the target cluster, whose ids the mirrors then have.

mod copy;
mod pair;
mod registries;
mod settings;
mod topic;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, mpsc};

use anyhow::Result;
use parking_lot::Mutex;

pub(crate) use self::copy::SubjectCopy;
pub(crate) use self::pair::SchemaPair;
use self::registries::Registries;
use self::topic::{Question, Queue, TopicCounterparts};
use super::catalog::Catalog;
use super::http::{Http, RegistrySettings};
use crate::avro::{Counterparts, Need, TopicSubjects};

pub(crate) struct TargetRegistry {
    registries: Arc<Registries>,
    /// `run` adds the versions that it lacks.
    registers: bool,
    queue: Queue,
    topics: Mutex<HashMap<String, Arc<TopicCounterparts>>>,
}

/// One topic's schemas, held against the target's registry.
#[derive(Default)]
pub(crate) struct Comparison {
    pub pairs: BTreeSet<SchemaPair>,
    /// A sentence about the first that the target lacks.
    pub lacking: Option<String>,
    /// A sentence about records that seem framed, in a topic that is not known to be.
    pub unclaimed: Option<String>,
}

impl TargetRegistry {
    /// `registers` is what the topology says, and only with `is_running` does this process act on it.
    pub(super) fn new(
        source: Arc<Catalog>,
        settings: RegistrySettings,
        registers: bool,
        is_running: bool,
    ) -> Result<Self> {
        let registries = Arc::new(Registries::new(source, Http::new(settings)?));
        let (queue, questions) = mpsc::channel::<(Arc<TopicCounterparts>, Question)>();
        let shared = Arc::clone(&registries);
        std::thread::Builder::new().name("target-registry".into()).spawn(move || {
            for (topic, question) in questions {
                topic.answer(&shared, question, registers && is_running);
            }
        })?;
        Ok(Self { registries, registers, queue, topics: Mutex::default() })
    }

    pub fn url(&self) -> &str {
        self.registries.target().current_url().as_str()
    }

    pub fn registers(&self) -> bool {
        self.registers
    }

    pub fn counterparts(&self, subjects: &TopicSubjects) -> Arc<dyn Counterparts> {
        let mut topics = self.topics.lock();
        let create = || TopicCounterparts::new(subjects.clone(), self.queue.clone());
        topics.entry(subjects.topic.clone()).or_insert_with(create).clone()
    }

    /// Says what to do, if a topic's records wait for something that the target lacks.
    pub fn why_waiting(&self, topic: &str) -> Option<String> {
        self.topics.lock().get(topic)?.why_waiting()
    }

    pub(super) fn failure(&self, topic: &str) -> Option<String> {
        self.topics.lock().get(topic)?.failure()
    }

    /// The schemas that a topic's records have named in this process.
    pub fn pairs_in_use(&self, topic: &str) -> Vec<SchemaPair> {
        self.topics.lock().get(topic).map(|topic| topic.pairs()).unwrap_or_default()
    }

    /// Covers every version of the topic's subjects, and those that an earlier audit has met in its records.
    pub fn compare(
        &self,
        subjects: &TopicSubjects,
        earlier: &BTreeSet<SchemaPair>,
    ) -> Result<Comparison> {
        let (own, mut comparison) = (subjects.all(), Comparison::default());
        for subject in
            BTreeSet::from_iter(own.iter().chain(earlier.iter().map(|pair| &pair.subject)))
        {
            for schema in self.registries.source.versions(subject)? {
                let was_met =
                    |pair: &SchemaPair| pair.subject == *subject && pair.version == schema.version;
                if !own.contains(subject) && !earlier.iter().any(was_met) {
                    continue;
                }
                match self.registries.counterpart(&schema)? {
                    Some(found) => _ = comparison.pairs.insert(SchemaPair::new(&schema, found)),
                    None => {
                        _ = comparison
                            .lacking
                            .get_or_insert(format!("the target's registry lacks {schema}"))
                    }
                }
            }
        }
        Ok(comparison)
    }

    /// Whether every version of the topic's subjects has the same id and number on both sides.
    pub fn keeps_ids(&self, subjects: &TopicSubjects) -> Result<bool> {
        let Comparison { pairs, lacking, .. } = self.compare(subjects, &BTreeSet::new())?;
        Ok(lacking.is_none() && pairs.iter().all(SchemaPair::is_kept))
    }

    /// A sentence, if a prefix that is left as it is names a schema in the source's registry, and not that one on the target.
    pub fn why_prefix_misleads(
        &self,
        subjects: &TopicSubjects,
        prefix: Need,
    ) -> Result<Option<String>> {
        let (part, name) = prefix.part_and_name();
        let Some(schema) =
            self.registries.source.named(name, &subjects.of(part))?.into_iter().next()
        else {
            return Ok(None);
        };
        let is_kept =
            self.registries.counterpart(&schema)?.is_some_and(|found| Some(found.id) == schema.id);
        Ok((!is_kept).then(|| format!(
            "a {part} begins like the id of {schema}, and is copied as it is since the topic is not known to be framed. The target's registry does not have that schema under that id"
        )))
    }

    /// Copies the topics' subjects, and those of the schemas that their records need. Without `apply` it only plans.
    pub fn copy(
        &self,
        topics: &[(TopicSubjects, BTreeSet<Need>)],
        apply: bool,
    ) -> Result<Vec<SubjectCopy>> {
        let (mut all, mut of_keys) = (BTreeSet::new(), BTreeSet::new());
        for (subjects, needs) in topics {
            all.extend(subjects.all());
            for need in needs {
                let (part, name) = need.part_and_name();
                let named = self.registries.source.named(name, &subjects.of(part))?;
                let Some(schema) = named.into_iter().next() else { continue };
                if matches!(need, Need::KeptId(_)) {
                    of_keys.insert(schema.subject.clone());
                }
                all.insert(schema.subject);
            }
        }
        copy::copy(&self.registries, all, &of_keys, apply)
    }
}
