//! Foresees whether `run` will work, and changes no topic or offset.

mod checklist;
mod rehearsal;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::checklist::Checklist;
use self::rehearsal::Sampled;
use super::blind_spots::blind_patterns;
use super::{absent_sources, other_output, remembered};
use crate::discovery::{Forecast, Provisioner, findings, mirror_limits, to_text};
use crate::job::{Clusters, Job};
use crate::kafka::{GroupMember, has_no_effect};
use crate::mirror::proofs::{Fleet, Invocation, ProofName, replica_shortfall, scope, settle};
use crate::mirror::{ClusterView, Guarantee, Logs, SourceTopic};
use crate::record::Partition;
use crate::schema::TargetRegistry;
use crate::state::StateTopic;
use crate::topology::Route;

/// With `is_offline`, it contacts nothing.
pub(crate) fn run(job: &Arc<Job>, is_offline: bool) -> Checklist {
    let mut checklist = Checklist::default();
    check_properties(job, &mut checklist);
    if !is_offline {
        check_online(job, &mut checklist);
    }
    checklist
}

fn check_properties(job: &Job, checklist: &mut Checklist) {
    let clusters = [Some(&job.source), job.target.as_ref()].into_iter().flatten();
    for (key, why) in clusters.clone().flat_map(|cluster| &cluster.passed_over) {
        checklist
            .warn(format_args!("`{}` of `properties_file` is not used: {why}", key.escape_debug()));
    }
    for warning in clusters.clone().flat_map(|cluster| cluster.security_warnings()) {
        checklist.warn(warning);
    }
    let keys = clusters.flat_map(|cluster| cluster.properties.keys());
    for key in keys.filter(|key| has_no_effect(key)).collect::<BTreeSet<_>>() {
        checklist.warn(format_args!("the property `{key}` has no effect, and can be removed"));
    }
}

fn check_online(job: &Arc<Job>, checklist: &mut Checklist) {
    let (clusters, view, forecast) = match check_clusters(job, checklist) {
        Ok(found) => found,
        Err(error) => {
            checklist.fail(format_args!("cannot use Kafka: {error}"));
            let routes: Vec<_> = job
                .topology
                .listed_topics()
                .filter_map(|topic| job.topology.route(topic))
                .collect();
            if check_registry(job, routes.first(), checklist) {
                check_subjects(
                    job,
                    routes.iter().filter(|route| route.needs_subject()),
                    &Sampled::default(),
                    checklist,
                );
            }
            return;
        }
    };
    let routes = || view.topics.values().map(|topic| &topic.route);
    if !check_registry(job, routes().next(), checklist) {
        return;
    }
    if let Err(error) = check_outputs(job, &clusters, &view, checklist) {
        checklist
            .warn(format_args!("cannot hold the mirrors against the streams' outputs: {error:#}"));
    }
    if let Some(target) = job.schemas.target()
        && !check_target_registry(target, &view, checklist)
    {
        return;
    }
    let sampled =
        rehearsal::rehearse(job, &clusters, &view, &forecast, checklist).unwrap_or_else(|error| {
            checklist.fail(format_args!("cannot try out a sample of records: {error:#}"));
            Sampled::default()
        });
    let is_avro = |route: &&Route| route.needs_subject() || sampled.avro.contains(&route.source);
    check_subjects(job, routes().filter(is_avro), &sampled, checklist);
}

fn check_clusters(
    job: &Arc<Job>,
    checklist: &mut Checklist,
) -> anyhow::Result<(Clusters, ClusterView, Forecast)> {
    let clusters = job.connect()?;
    let count = if job.target.is_some() { 2 } else { 1 };
    for cluster in [&clusters.source, &clusters.target].into_iter().take(count) {
        checklist.pass(format_args!(
            "{} answers, with {} broker(s)",
            cluster.settings().brokers,
            cluster.broker_count()?
        ));
    }
    let mut provisioner = Provisioner::new(job, &clusters);
    let view = provisioner.look()?;
    let (view, forecast) = match clusters.source.checkpoints(job.name(), &view.partitions()) {
        Ok(offsets) => {
            checklist.pass(format_args!(
                "the group `{}` has {} committed offset(s)",
                job.name(),
                offsets.len()
            ));
            provisioner.forecast(view)?
        }
        Err(error) => {
            checklist.fail(format_args!("the group `{}`: {error}", job.name()));
            (view, Forecast::default())
        }
    };

    check_delivery(job, &clusters, &view, checklist);

    let mut state_topic = StateTopic::new(job, &clusters.target);
    if !view.unavailable.is_empty() {
        state_topic.refresh()?;
    }
    let retired = absent_sources::retired(job, &clusters, &view, state_topic.decisions())?;
    for (name, why) in &view.unavailable {
        if retired.contains(name) {
            checklist.pass(format_args!("`{name}` was retirable, and has been deleted"));
        } else {
            checklist.fail(why);
        }
    }
    if view.topics.is_empty() && view.unavailable.is_empty() {
        checklist.warn("no topic matches the topology yet");
    }
    let fleet = Fleet {
        left_out: view.left_out.clone(),
        blind_patterns: blind_patterns(job, &clusters.source)?,
        ..Fleet::default()
    };
    if let Some(obstacle) =
        settle(scope(&fleet), ProofName::Scope, &job.settings.assumptions).obstacle()
    {
        checklist.warn(obstacle.to_sentences(&Invocation::default()));
    }
    let target_brokers = clusters.target.broker_count()?;
    for topic in view.topics.values() {
        check_topic(job, topic, &forecast, checklist);
        if let Some(shortfall) = replica_shortfall(topic, target_brokers) {
            checklist.fail(format_args!(
                "`{}` {}; {}",
                topic.route.mirror, shortfall.what, shortfall.mend
            ));
        }
    }
    Ok((clusters, view, forecast))
}

fn check_outputs(
    job: &Arc<Job>,
    clusters: &Clusters,
    view: &ClusterView,
    checklist: &mut Checklist,
) -> anyhow::Result<()> {
    // A failure to read the offsets is on the list already.
    let Ok(checkpoints) = job.checkpoints(clusters, &view.partitions()) else { return Ok(()) };
    let mut state_topic = StateTopic::new(job, &clusters.target);
    state_topic.refresh()?;
    state_topic.take_back(remembered::lapses(
        clusters,
        view.topics.values(),
        state_topic.decisions(),
    )?);
    let (decisions, mut logs) =
        (state_topic.decisions(), Logs::connect(&clusters.source, &clusters.target));
    for (name, topic) in &view.topics {
        let changes_registry = |at: &Partition| {
            checkpoints.get(at).is_some_and(|found| topic.changes_registry_since(found))
        };
        if let Some(target) = job.schemas.target()
            && topic.partitions().iter().any(changes_registry)
            && !target.keeps_ids(&topic.route.subjects())?
        {
            checklist.fail(topic.why_ids_would_mix());
            continue;
        }
        let is_known = (0..topic.max_partition_count()).any(|number| {
            decisions.verdict(topic, number, job).is_some_and(|verdict| verdict.has_other_output)
        });
        let why = other_output::find(job, &mut logs, topic, &checkpoints, decisions)?;
        if let Some(why) = why.or(is_known
            .then(|| "an audit found that the stream's output no longer matches its mirror".into()))
        {
            checklist.warn(format_args!(
                "`{name}`: {why}. Change it back, or fill the mirror anew with `metamirror rebuild`"
            ));
        }
    }
    Ok(())
}

/// What the guarantee needs beyond the topics.
fn check_delivery(job: &Job, clusters: &Clusters, view: &ClusterView, checklist: &mut Checklist) {
    match job.group(clusters).1.why_no_group_protocol() {
        Ok(None) => {}
        Ok(Some(why)) => checklist.fail(why),
        Err(error) => checklist.fail(error),
    }
    let (group, cluster) = job.group(clusters);
    if let Err(error) = GroupMember::check(cluster.network(), &group) {
        checklist.fail(format_args!("cannot build the client of the group `{group}`: {error}"));
    }
    // Positions on the target are kept under the mirrors' names.
    let mut committed = Vec::new();
    for topic in view.topics.values() {
        let is_on_target = job.positions_group().is_some();
        committed.push(Partition::new(
            Arc::clone(if is_on_target { &topic.route.mirror } else { &topic.route.source }),
            0,
        ));
    }
    if let Err(error) = cluster.check_commit(&group, &committed) {
        checklist.fail(format_args!("the group `{group}`: {error}"));
    }
    if job.guarantee() == Guarantee::AtLeastOnce {
        return;
    }
    // A worker's id is the name, a UUID and a count.
    let id = format!("{}-{}-0", job.name(), uuid::Uuid::new_v4());
    match clusters.target.check_transactional_id(&id) {
        Ok(()) => checklist
            .pass(format_args!("transactional ids that start with `{}` may be used", job.name())),
        Err(error) => checklist
            .fail(format_args!("transactional ids that start with `{}`: {error}", job.name())),
    }
    let Some(group) = job.positions_group() else { return };
    let mut mirrors = Vec::new();
    for topic in view.topics.values() {
        let named = |number| Partition::new(Arc::clone(&topic.route.mirror), number);
        mirrors.extend((0..topic.source.partition_count()).map(named));
    }
    match clusters.target.checkpoints(&group, &mirrors) {
        Ok(offsets) => checklist.pass(format_args!(
            "the group `{group}` on the target has {} committed offset(s)",
            offsets.len()
        )),
        Err(error) => checklist.fail(format_args!("the group `{group}` on the target: {error}")),
    }
}

fn check_topic(job: &Job, topic: &SourceTopic, forecast: &Forecast, checklist: &mut Checklist) {
    let (route, partitions) = (&topic.route, topic.source.partition_count());
    let outputs = [(&route.mirror, &topic.mirror), (&route.dead_letters, &topic.dead_letters)];
    let absent: Vec<_> = outputs
        .iter()
        .filter(|(_, found)| found.is_none())
        .map(|(name, _)| format!("`{name}`"))
        .collect();
    let is_created = job.settings.create_topics && topic.problem.is_none();
    let source = format!("`{}` has {partitions} partition(s)", route.source);
    match (forecast.refusal(topic), topic.problem_of(partitions - 1)) {
        (Some(refusal), _) => checklist.fail(refusal),
        (None, Some(why)) if topic.stretch.why_waiting().is_some() && topic.problem.is_none() => {
            checklist.pass(format_args!("{source}; {why}"))
        }
        (None, None) => checklist.pass(format_args!("{source} and goes to `{}`", route.mirror)),
        (None, Some(_)) if is_created && topic.lacks_mirror_partitions() => {
            checklist.fail(format_args!(
                "{source} and `{}` has fewer; `run` would add the rest",
                route.mirror
            ));
        }
        (None, Some(_)) if is_created => {
            checklist.pass(format_args!("{source}; `run` will create {}", absent.join(" and ")))
        }
        (None, Some(problem)) => checklist.fail(problem),
    }
    for (severity, text) in findings(topic, forecast) {
        checklist.add(severity, text);
    }
    if let Some(settings) = forecast.accepted_settings(&route.mirror) {
        checklist.pass(format_args!("`run` will set {} on `{}`", to_text(settings), route.mirror));
    }
    for name in topic.unreadable_outputs() {
        if *name == route.mirror && mirror_limits(topic, forecast).is_compacted() {
            checklist.warn(format_args!(
                "without the ACL Read on the compacted `{name}`, only an audit notices that an old value has replaced a newer one"
            ));
        } else if job.guarantee() == Guarantee::AtLeastOnce {
            checklist.warn(format_args!(
                "without the ACL Read on `{name}`, what was written since the last commit is written again after a crash"
            ));
        }
    }
}

/// Returns whether schemas can be looked up.
fn check_registry(job: &Job, any_route: Option<&Route>, checklist: &mut Checklist) -> bool {
    let Some(registry) = job.schemas.registry() else { return true };
    let answer = registry.probe(&any_route.map_or_else(|| job.name().to_owned(), Route::subject));
    match &answer {
        Ok(_) => checklist.pass(format_args!("the registry at {} answers", registry.url())),
        Err(error) => checklist.fail(format_args!("cannot use the registry: {error:#}")),
    }
    answer.is_ok()
}

/// Returns whether a sample of records can be tried without waiting for a schema.
fn check_target_registry(
    target: &TargetRegistry,
    view: &ClusterView,
    checklist: &mut Checklist,
) -> bool {
    let topics =
        Vec::from_iter(view.topics.values().map(|topic| (topic.route.subjects(), BTreeSet::new())));
    let subjects = match target.copy(&topics, false) {
        Ok(subjects) => subjects,
        Err(error) => {
            checklist.fail(format_args!("cannot compare the registries: {error:#}"));
            return false;
        }
    };
    let mut is_complete = true;
    for copy in &subjects {
        let (subject, lacking) = (copy.subject.escape_debug(), copy.lacking().count());
        let lacks = format!("the subject `{subject}` lacks {lacking} version(s) on the target");
        is_complete &= lacking == 0;
        match &copy.conflict {
            Some(conflict) => checklist.fail(format_args!("the subject `{subject}`: {conflict}")),
            None if lacking == 0 => {}
            None if target.registers() => checklist.warn(format_args!(
                "{lacks}. `run` will register them, and no record is tried out until then"
            )),
            None => checklist
                .fail(format_args!("{lacks}; run `metamirror copy-schemas TOPOLOGY --apply`")),
        }
    }
    if is_complete {
        checklist.pass(format_args!(
            "the registry at {} has all versions of {} subject(s)",
            target.url(),
            subjects.len()
        ));
    }
    is_complete
}

fn check_subjects<'r>(
    job: &Job,
    avro_routes: impl Iterator<Item = &'r Route>,
    sampled: &Sampled,
    checklist: &mut Checklist,
) {
    for route in avro_routes {
        let subject = route.subject();
        let missing =
            format!("`{}` is Avro, but the subject `{subject}` has no schema", route.source);
        match job.schemas.version_count(&subject) {
            Ok(0) if sampled.all_decoded.contains(&route.source) => checklist.pass(format_args!(
                "`{}` has no subject of its own, and its records name their schemas by id",
                route.source
            )),
            Ok(0) if job.settings.accept_missing_subjects.contains(&subject) => {
                checklist.warn(format_args!("{missing}, so its records will become dead letters"));
            }
            Ok(0) => {
                checklist.fail(format_args!("{missing}, so `run` would pause it; see `schemas`"))
            }
            Ok(versions) => {
                checklist.pass(format_args!("the subject `{subject}` has {versions} version(s)"))
            }
            Err(error) => checklist.fail(format_args!("the subject `{subject}`: {error:#}")),
        }
    }
}
