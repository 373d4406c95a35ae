//! Finds, from the target alone, the sources that were deleted or whose cluster is off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::topic_choice::TopicChoice;
use crate::discovery::has_settings_of_an_output;
use crate::job::{Clusters, Job};
use crate::kafka::{Cluster, Scanner};
use crate::mirror::proofs::Retirement;
use crate::mirror::{ClusterView, Described, Source, SourceTopic, Unavailable, named_source};
use crate::protocol::{ErrorKind, KafkaError, Lookup};
use crate::state::Decisions;

/// Whether an error may mean that the source cluster is off. If it is the target that does not
/// answer, the next request shows that.
pub(super) fn is_off(job: &Job, error: &KafkaError) -> bool {
    job.target.is_some() && matches!(error.kind(), ErrorKind::NotSent | ErrorKind::NoAnswer)
}

pub(super) struct AbsentSources {
    /// Those that have a mirror.
    pub topics: Vec<SourceTopic>,
    /// Not in the view, and yet not known to be deleted, as for lack of the ACL Describe.
    pub hidden: Vec<String>,
}

/// `view` is `None` if the source cluster is off.
pub(super) fn find(
    job: &Job,
    clusters: &Clusters,
    view: Option<&ClusterView>,
    decisions: &Decisions,
    choice: &TopicChoice,
) -> Result<AbsentSources> {
    let mut names = choice.names.clone();
    names
        .extend(job.topology.listed_topics().chain(decisions.promoted_topics()).map(str::to_owned));
    if job.topology.has_patterns() {
        names.extend(sources_of_mirrors(job, &clusters.target, view)?);
    }
    names.retain(|name| choice.holds(name) && job.topology.route(name).is_some());
    let mut hidden = Vec::new();
    if let Some(view) = view {
        names.retain(|name| {
            !view.topics.contains_key(&**name)
                && !view.left_out.iter().any(|other| **other == **name)
        });
        if !names.is_empty() {
            let described =
                clusters.source.describe(&names.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            hidden.extend(described.keys().filter_map(|name| names.take(&**name)));
        }
    }
    let source = if view.is_some() { Source::Deleted } else { Source::Unreachable };
    let mut topics = with_outputs(job, &clusters.target, &names, &source)?;
    if view.is_some() && !topics.is_empty() {
        let cluster_id = clusters.source.id()?.map(Arc::from);
        topics.iter_mut().for_each(|topic| topic.cluster_id = cluster_id.clone());
    }
    Ok(AbsentSources { topics, hidden })
}

/// The listed sources that were deleted after they were retirable. Nobody misses those.
pub(super) fn retired(
    job: &Job,
    clusters: &Clusters,
    view: &ClusterView,
    decisions: &Decisions,
) -> Result<BTreeSet<Arc<str>>> {
    let mut names = BTreeSet::new();
    for (name, why) in &view.unavailable {
        if matches!(why, Unavailable::Missing(_)) {
            names.insert(name.to_string());
        }
    }
    let mut topics = with_outputs(job, &clusters.target, &names, &Source::Deleted)?;
    topics.retain(|topic| decisions.retirement(topic) != Retirement::NotRecorded);
    Ok(topics.into_iter().map(|topic| topic.route.source).collect())
}

fn with_outputs(
    job: &Job,
    target: &Cluster,
    names: &BTreeSet<String>,
    source: &Source,
) -> Result<Vec<SourceTopic>> {
    let routes: Vec<_> = names.iter().filter_map(|name| job.topology.route(name)).collect();
    if routes.is_empty() {
        return Ok(Vec::new());
    }
    let outputs: Vec<_> =
        routes.iter().flat_map(|route| [&*route.mirror, &*route.dead_letters]).collect();
    let infos = target.describe(&outputs)?;
    let configs = target.configs(&infos.keys().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let describe = |name: &str| {
        let info = infos.get(name)?.as_ref().ok()?.clone();
        Some(Described { info, config: configs.get(name).cloned().unwrap_or_default() })
    };
    // With `to: '{topic}'`, a pattern matches the dead-letter topics too.
    let dead_letters: BTreeSet<_> = routes.iter().map(|route| &route.dead_letters).collect();

    let mut topics = Vec::new();
    for route in routes.iter().filter(|route| !dead_letters.contains(&route.mirror)) {
        let Some(mirror) = describe(&route.mirror) else { continue };
        let dead_letters = describe(&route.dead_letters);
        topics.push(SourceTopic::new(route.clone(), source.clone(), Some(mirror), dead_letters));
    }
    Ok(topics)
}

/// A mirror's name tells its source, or else its first record does. Those in `view` are left out.
fn sources_of_mirrors(
    job: &Job,
    target: &Cluster,
    view: Option<&ClusterView>,
) -> Result<Vec<String>> {
    let existing: BTreeSet<_> = target.topic_names()?.into_iter().collect();
    let routes = view.iter().flat_map(|view| view.topics.values()).map(|topic| &topic.route);
    let known: BTreeSet<&str> =
        routes.flat_map(|route| [&*route.mirror, &*route.dead_letters]).collect();
    let (mut by_name, mut unclear) = (BTreeMap::new(), Vec::new());
    for name in existing.iter().filter(|name| !known.contains(&***name)) {
        match job.topology.source_of(name) {
            Some(route) if existing.contains(&*route.dead_letters) => {
                _ = by_name.insert(&**name, route.source)
            }
            _ if job.topology.may_hide_source(name) => unclear.push(&**name),
            _ => {}
        }
    }
    // A topic that its owners have created on the target can have a mirror's name too.
    let (mut sources, configs) =
        (Vec::new(), target.configs(&Vec::from_iter(by_name.keys().copied()))?);
    for (name, source) in by_name {
        if view.is_none()
            || configs.get(name).is_some_and(|config| has_settings_of_an_output(config))
        {
            sources.push(source.to_string());
        } else {
            unclear.push(name);
        }
    }
    if unclear.is_empty() {
        return Ok(sources);
    }
    let mut partitions = Vec::new();
    for (name, info) in target.describe(&unclear)? {
        if let Some(info) = info.ok().filter(|info| info.may_read) {
            partitions.extend(info.partitions(&name));
        }
    }
    let spans = target.spans(&partitions, Lookup::StableEnd)?;
    Scanner::new(target).first_records(&spans, |record| {
        sources.extend(named_source(record).map(|source| source.topic.to_owned()));
    })?;
    Ok(sources)
}
