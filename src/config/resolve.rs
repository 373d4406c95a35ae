//! Checks a file's settings and turns them into a job.

use std::path::Path;
use std::time::Duration;

use super::cluster::cluster;
use super::error::{InvalidFile, Result};
use super::fingerprint::fingerprint;
use super::plugins::Plugins;
use super::scalars::{Interval, Names};
use super::schemas::{Purpose, add_target, schema_source};
use super::streams::Streams;
use super::tree::Node;
use super::{file, tree};
use crate::engine::Tuning;
use crate::job::{GROUP, GroupSettings, Job, Settings};
use crate::kafka::ClusterSettings;
use crate::mirror::TopicOverrides;
use crate::text_file;
use crate::topology::Topology;

const MEMORY_PER_THREAD: std::ops::RangeInclusive<usize> = 4 << 20..=16 << 30;

/// What turns a topology file into a job.
#[derive(Default)]
pub(crate) struct Loader {
    pub plugins: Plugins,
    /// Streams built in code. The file then needs none.
    pub topologies: Vec<Topology>,
}

impl Loader {
    pub fn load(&self, path: &Path, purpose: Purpose) -> Result<Job, InvalidFile> {
        self.load_text(&text_file::read(path).map_err(InvalidFile)?, path, purpose)
    }

    /// `path` names the text in messages, and is what other files are relative to.
    pub fn load_text(&self, text: &str, path: &Path, purpose: Purpose) -> Result<Job, InvalidFile> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let job = tree::parse(text, folder).and_then(|root| self.resolve(&root, folder, purpose));
        job.map_err(|mut error| {
            if let Some(index) = text.lines().position(|line| line.contains('\u{a0}')) {
                error.message += &format!("; line {} holds a no-break space, U+00A0, which YAML does not take for a space", index + 1);
            }
            error.in_file(path)
        })
    }

    fn resolve(&self, root: &Node, folder: &Path, purpose: Purpose) -> Result<Job> {
        let mut file: file::File = root.parse()?;
        if file.name.is_empty() || file.name.contains(char::is_control) {
            return Err(root
                .near("name")
                .error("the name is the consumer group's, and must be printable text"));
        }
        let source = cluster(&file.kafka, root.near("kafka"), folder)?;
        let target = file
            .target
            .as_ref()
            .map(|target| cluster(&target.cluster(), root.near("target"), folder))
            .transpose()?;
        let settings = settings(&file, root, &source, target.as_ref())?;
        let schemas = file.schemas.take().unwrap_or_default();
        if self.topologies.is_empty() && file.streams.is_none() {
            return Err(root.error("the key `streams` is missing"));
        }
        let streams = Streams {
            name: &file.name,
            in_code: &self.topologies,
            plugins: &self.plugins,
            schemas: &schemas,
            folder,
            across_clusters: target.is_some(),
        };
        let topology = streams.build(file.streams.unwrap_or_default(), root.near("streams"))?;
        let has_source_schemas = schemas.registry.is_some() || schemas.file.is_some();
        let mut schemas = schema_source(schemas, root.near("schemas"), folder, purpose)?;
        if let Some(on_target) = file.target.and_then(|target| target.schemas) {
            let node = root.near("target").near("schemas");
            if !has_source_schemas {
                return Err(node.error("ids can be translated only from the source's `schemas.registry` or `schemas.file`"));
            }
            schemas = add_target(schemas, on_target, node, folder, purpose)?;
        }
        let topology = topology.translating_ids(schemas.target().is_some());
        if purpose == Purpose::Run {
            schemas = schemas.waiting_for_subjects(settings.accept_missing_subjects.clone());
        }
        let topology_hash = fingerprint(root);
        Ok(Job { topology, source, target, schemas, settings, topology_hash })
    }
}

fn settings(
    file: &file::File,
    root: &Node,
    source: &ClusterSettings,
    target: Option<&ClusterSettings>,
) -> Result<Settings> {
    let defaults =
        Settings::defaults(&file.name, file.guarantee.unwrap_or_default(), source, target);
    let threads = file.threads.map_or(defaults.threads, |threads| threads.get().into());
    let settings = Settings {
        tuning: tuning(file, defaults.tuning, threads),
        threads,
        discovery_interval: interval(&file.discovery_interval, defaults.discovery_interval),
        liveness_timeout: interval(&file.liveness_timeout, defaults.liveness_timeout),
        create_topics: file.create_topics.unwrap_or(defaults.create_topics),
        topics: topic_overrides(file.topics.as_ref(), root.near("topics"))?.into(),
        assumptions: file.assume.clone().unwrap_or_default(),
        accept_missing_subjects: (file.schemas.as_ref())
            .and_then(|schemas| schemas.accept_missing_subjects.clone())
            .unwrap_or_default(),
        groups: group_settings(file.groups.as_ref(), root.near("groups"))?,
        histograms: file
            .metrics
            .as_ref()
            .and_then(|metrics| metrics.histograms)
            .unwrap_or_default(),
    };
    // The cluster that is written to is the one that has the transactions.
    let (tuning, target) = (&settings.tuning, target.unwrap_or(source));
    let is_transactional = tuning.mode.is_transactional();
    let refusals = [
        (
            settings.assumptions.values().any(|note| note.trim().is_empty()),
            "assume",
            "say in a note why each proof holds; the audit's report repeats it",
        ),
        (
            is_transactional && target.has_static_members(),
            "guarantee",
            "exactly-once does not go with `group.instance.id`: a static member can rejoin without learning that its partitions had another owner",
        ),
        (
            is_transactional && tuning.commit_interval > target.transaction_timeout() / 4,
            "commit_interval",
            "transactions would time out; keep it within a quarter of the property `transaction.timeout.ms`, 10000 by default",
        ),
        (
            !MEMORY_PER_THREAD.contains(&(tuning.memory_budget / threads)),
            "memory_budget",
            "`memory_budget` must give each thread from 4MiB to 16GiB",
        ),
        (
            settings.discovery_interval < Duration::from_millis(100),
            "discovery_interval",
            "the least is 100ms",
        ),
        (settings.liveness_timeout < Duration::from_secs(1), "liveness_timeout", "the least is 1s"),
        (
            tuning
                .breaker
                .is_some_and(|breaker| u32::from(breaker.max_dead_letters) >= breaker.window),
            "breaker",
            "it could never trip; make `window` larger than `max_dead_letters`",
        ),
    ];
    match refusals.into_iter().find(|(is_refused, ..)| *is_refused) {
        Some((_, key, why)) => Err(root.near(key).error(why)),
        None => Ok(settings),
    }
}

fn tuning(file: &file::File, defaults: Tuning, threads: usize) -> Tuning {
    let memory_budget = file.memory_budget.as_ref().map(|size| size.0);
    Tuning {
        memory_budget: memory_budget.unwrap_or(defaults.memory_budget * threads),
        commit_interval: interval(&file.commit_interval, defaults.commit_interval),
        records_per_second: file.rate_limit.map(|limit| limit.get().into()),
        start_at: file.start_at.as_ref().map_or(defaults.start_at, |start| start.0),
        breaker: file.breaker,
        accept_gaps: file.accept_gaps.clone().unwrap_or_default(),
        ..defaults
    }
}

fn interval(set: &Option<Interval>, default: Duration) -> Duration {
    set.as_ref().map_or(default, |interval| interval.0)
}

fn group_settings(file: Option<&file::Groups>, node: &Node) -> Result<GroupSettings> {
    let defaults = GroupSettings::default();
    let Some(file) = file else { return Ok(defaults) };
    let patterns =
        |list: &Option<Vec<Names>>| list.iter().flatten().map(|names| names.0.clone()).collect();
    let settings = GroupSettings {
        sync: patterns(&file.sync),
        exclude: patterns(&file.exclude),
        to: file.to.clone().unwrap_or(defaults.to),
        interval: interval(&file.interval, defaults.interval),
    };
    if settings.to.matches(GROUP).count() != 1 {
        return Err(node
            .near("to")
            .error("it must hold `{group}` once, or groups would share a name"));
    }
    if settings.interval < Duration::from_millis(100) {
        return Err(node.near("interval").error("the least is 100ms"));
    }
    Ok(settings)
}

fn topic_overrides(file: Option<&file::Topics>, node: &Node) -> Result<TopicOverrides> {
    let Some(file) = file else { return Ok(TopicOverrides::default()) };
    node.get("config").map_or(Ok(()), Node::refuse_blanks_but_null)?;
    let replication = file.replication_factor.map(|factor| factor.get().into());
    let mut overrides = TopicOverrides { replication, ..TopicOverrides::default() };
    for (key, value) in file.config.clone().unwrap_or_default() {
        match value {
            Some(value) => _ = overrides.config.insert(key, value),
            None => _ = overrides.left_out.insert(key),
        }
    }
    Ok(overrides)
}
