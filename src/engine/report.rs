//! Says how far a partition is, and names the cause of every wait.

use std::time::Duration;

use super::context::Context;
use super::links::{Link, Place};
use super::memory::Traffic;
use super::pipe::Pipe;
use super::producer::Producer;
use super::requests::Role;
use super::stop::{Cause, PartitionStatus, Stop};
use super::task::{State, Task};
use crate::mirror::ClusterView;
use crate::protocol::KafkaError;
use crate::record::Partition;

/// Shorter waits are part of ordinary work.
const SCHEMA_PAUSE_AFTER: Duration = Duration::from_millis(250);
const WRITE_PAUSE_AFTER: Duration = Duration::from_secs(3);
const TURN_PAUSE_AFTER: Duration = Duration::from_secs(30);

/// What holds up every partition of a worker alike.
pub(super) struct Surroundings<'a> {
    pub context: &'a Context,
    pub producer: &'a Producer,
    pub has_lease: bool,
    pub commit_error: Option<&'a KafkaError>,
}

pub(super) fn status(task: &mut Task, around: &Surroundings) -> PartitionStatus {
    let context = around.context;
    let stop = match &task.state {
        State::Halted { stop, .. } => Some(stop.clone()),
        _ if task.obstacle.is_some() => task.obstacle.clone(),
        State::Running(pipe) => pause_of(task, pipe, around),
        State::Starting(starting) => {
            let no_coordinator = [Role::SourceGroup, Role::PositionsGroup]
                .into_iter()
                .find_map(|role| context.why_no_coordinator(role))
                .map(|error| Stop::new(Cause::Group, error));
            let ordinary = || Stop::new(Cause::Starting, "reading the group's offset");
            Some(starting.trouble.stop().cloned().or(no_coordinator).unwrap_or_else(ordinary))
        }
    };
    let settled = match stop.as_ref().map(|stop| (stop.cause, &stop.lost)) {
        Some((_, Some(lost))) => Some(lost.start),
        Some((Cause::SourceRecreated | Cause::SourceTruncated | Cause::MirrorRecreated, _)) => None,
        _ => task.progress.settled(context),
    };

    let is_behind = settled.is_some_and(|settled| task.end.is_past(settled));
    if !is_behind && task.end.last_seen().is_some() {
        task.next_timestamp = None;
    }
    // Where no record of a backlog has been seen, its age counts from when it was noticed.
    task.behind_since_ms =
        is_behind.then(|| task.behind_since_ms.unwrap_or(context.clock.now().epoch_millis()));
    let on_its_way = task
        .progress
        .oldest_timestamp()
        .or(task.pipe().and_then(|pipe| pipe.outflow.oldest_timestamp()));
    PartitionStatus {
        partition: task.partition.clone(),
        stop,
        is_checked: task.pipe().is_some() && task.progress.may_write(context),
        settled,
        end: task.end.last_seen().map(|(end, at)| (end, at.epoch_millis())),
        oldest_ms: on_its_way.or(task.next_timestamp).or(task.behind_since_ms),
    }
}

fn pause_of(task: &Task, pipe: &Pipe, around: &Surroundings) -> Option<Stop> {
    let (context, clock) = (around.context, &around.context.clock);
    if let Some(stop) = pipe.target_trouble.stop().or(pipe.source_trouble.stop()) {
        return Some(stop.clone());
    }
    if task.links.leader(Place::Source).is_none() {
        return Some(Stop::new(Cause::Source, "the partition has no leader that answers"));
    }
    if let Some(output) = pipe.unwritable(&task.links) {
        return Some(Stop::new(Cause::Target, task.links.get(output).map(Link::why_unwritable)?));
    }
    if pipe.intake.parked_since().is_some_and(|since| clock.since(since) > SCHEMA_PAUSE_AFTER) {
        return Some(Stop::new(Cause::Schema, "a reader is waiting for a schema"));
    }

    let is_slow = |since: Duration| clock.since(since) > WRITE_PAUSE_AFTER;
    let awaits_writes = pipe.outflow.waiting_since().is_some_and(is_slow)
        || (pipe.lookbacks.awaited().is_some() && pipe.intake.arrived_at().is_some_and(is_slow));
    let awaits_commit = !task.progress.may_write(context);
    if (awaits_writes || awaits_commit) && !around.producer.is_ready() {
        return Some(Stop::new(Cause::Target, around.producer.why_not_ready(context)));
    }
    if awaits_commit || (awaits_writes && (!around.has_lease || around.commit_error.is_some())) {
        let error = context.why_no_coordinator(context.own_group()).or(around.commit_error);
        return Some(match error {
            Some(error) => Stop::new(Cause::Group, format_args!("cannot commit: {error}")),
            None if awaits_commit => Stop::new(Cause::Starting, "committing the starting point"),
            None => Stop::new(Cause::Group, "waiting for the group to confirm this member"),
        });
    }
    if awaits_writes {
        return Some(Stop::new(Cause::Target, "waiting for the target to acknowledge records"));
    }

    let position = pipe.intake.bookmark().position;
    if task.end.is_blocked_at(clock, position) && !pipe.intake.is_finished() {
        let detail = format!(
            "a producer's transaction has been open at offset {position} for seconds, and the records behind it wait for its end"
        );
        return Some(Stop::new(Cause::OpenTransaction, detail));
    }
    let has_waited = clock.since(pipe.intake.served_at().max(pipe.started_at)) > TURN_PAUSE_AFTER;
    let lacks_memory = context.memory.is_tight()
        && (pipe.intake.traffic() == Traffic::Backlog || pipe.intake.is_holding());
    (has_waited && lacks_memory).then(|| {
        Stop::new(Cause::Memory, "waiting for its turn while other partitions use `memory_budget`")
    })
}

/// Where the group shares out mirror partitions, a source partition that lacks one is nobody's. So
/// every worker reports it, and none reports a mirror partition that has no source.
pub(super) fn match_sources(statuses: &mut Vec<PartitionStatus>, view: &ClusterView) {
    statuses.retain(|status| {
        let topic = view.topics.get(&status.partition.topic);
        topic.is_none_or(|topic| status.partition.number < topic.source.partition_count())
    });
    for topic in view.topics.values() {
        let mirrored = topic.mirror.as_ref().map_or(0, |mirror| mirror.info.partition_count());
        for number in mirrored..topic.source.partition_count() {
            let partition = Partition::new(topic.route.source.clone(), number);
            let stop = super::stop::obstacle(view, &partition);
            statuses.push(PartitionStatus {
                partition,
                stop,
                is_checked: false,
                settled: None,
                end: None,
                oldest_ms: None,
            });
        }
    }
}
