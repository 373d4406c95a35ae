//! Keeps consumer groups' offsets translated on the mirrors, for the day that the source is lost.
//!
//! A synced offset promises that the group has read, on the source, every mirror record before it.
//! That stays true as the group goes on, so each round reads only what lies past the last one. The
//! commit's metadata marks it as ours, and a consumer's own commit removes the mark.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::clock::now_ms;
use crate::job::{Clusters, Job};
use crate::kafka::{Checkpoints, KafkaLog, Scanner};
use crate::migrate::groups::{ConsumerGroup, GroupKind, GroupListing, GroupOnTopic};
use crate::migrate::state::{Side, StateTopic};
use crate::mirror::{ClusterView, Origin, accepted_breaks, is_of_earlier_source};
use crate::protocol::{Checkpoint, Code, KafkaError, Lookup, Span};
use crate::record::{Partition, Position, Record};
use crate::throttle::warn_throttled;
use crate::topology::WaitingProcessor;

/// What has been reached by then is committed, and the next round goes on from there.
const SCAN_TIME: Duration = Duration::from_secs(20);
const GROUPS_PER_STEP: usize = 100;

#[derive(
    Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum SyncState {
    Synced,
    /// It has members on the target.
    Live,
    /// It has offsets of its own on the mirror.
    Advanced,
    Failed,
}

/// The last round that ended, for the groups that read this replica's partitions.
#[derive(Clone, Default)]
pub(crate) struct SyncReport {
    pub at_ms: Option<i64>,
    pub groups: BTreeMap<SyncState, usize>,
}

/// One group's way along one mirror partition.
struct Cursor {
    /// An index into the round's groups.
    consumer: usize,
    source_position: Position,
    mirror_position: Position,
    /// What the target has now.
    written: Option<Checkpoint>,
}

pub(super) struct GroupSync {
    job: Arc<Job>,
    clusters: Clusters,
    state_topic: StateTopic,
    /// A mirror partition, a source position, and the first mirror record that it has not passed.
    /// These need no reading for as long as the group stands still.
    exact: HashSet<(Partition, i64, i64)>,
}

impl GroupSync {
    pub fn new(job: &Arc<Job>) -> Result<Self, KafkaError> {
        let clusters = job.connect()?;
        let state_topic = StateTopic::new(job, &clusters.target);
        Ok(Self { job: Arc::clone(job), clusters, state_topic, exact: HashSet::new() })
    }

    pub fn round(&mut self, view: &ClusterView, owned: &[Partition]) -> anyhow::Result<SyncReport> {
        self.state_topic.refresh()?;
        let groups = GroupListing::list(&self.job, &self.clusters)?;
        let mut consumers = groups.consumer_groups(
            &self.job,
            view.topics.values(),
            self.state_topic.decisions(),
            |_| None,
        );
        consumers.retain(|consumer| {
            matches!(consumer.kind, GroupKind::Joined | GroupKind::Memberless)
                && self.job.settings.groups.syncs(&consumer.name)
        });

        let mut states = BTreeMap::new();
        let mut cursors = BTreeMap::<Partition, Vec<Cursor>>::new();
        for (index, consumer) in consumers.iter().enumerate() {
            for (topic, on_topic) in &consumer.topics {
                for (number, position) in &on_topic.source.positions {
                    let source = Partition::new(Arc::clone(topic), *number);
                    if owned.binary_search(&source).is_err() {
                        continue;
                    }
                    let state = if groups.is_live_on_target(&consumer.mirror_name) {
                        SyncState::Live
                    } else if on_topic.is_on(Side::Mirror) {
                        SyncState::Advanced
                    } else {
                        cursors
                            .entry(source)
                            .or_default()
                            .push(Cursor::new(index, on_topic, *number, *position));
                        SyncState::Synced
                    };
                    states
                        .entry(index)
                        .and_modify(|known| *known = state.max(*known))
                        .or_insert(state);
                }
            }
        }
        drop(groups);

        let commits = self.advance_all(view, cursors, &mut states)?;
        for some in commits.into_iter().collect::<Vec<_>>().chunks(GROUPS_PER_STEP) {
            self.commit(&consumers, some, &mut states)?;
        }
        let mut report = SyncReport { at_ms: Some(now_ms()), groups: BTreeMap::new() };
        for state in states.into_values() {
            *report.groups.entry(state).or_default() += 1;
        }
        Ok(report)
    }

    /// Returns what has changed, by group.
    fn advance_all(
        &mut self,
        view: &ClusterView,
        cursors: BTreeMap<Partition, Vec<Cursor>>,
        states: &mut BTreeMap<usize, SyncState>,
    ) -> anyhow::Result<BTreeMap<usize, Checkpoints>> {
        let mut by_mirror = HashMap::new();
        for (source, cursors) in cursors {
            let topic = &view.topics[&source.topic];
            let mirror = Partition::new(Arc::clone(&topic.route.mirror), source.number);
            if topic.mirror.as_ref().is_some_and(|found| {
                found.info.may_read && found.info.leader(source.number).is_some()
            }) {
                by_mirror.insert(mirror, (source, cursors));
            } else {
                warn_throttled!(
                    "groups",
                    "mirror",
                    "cannot sync groups: {mirror} is absent, has no leader, or lacks the ACL Read"
                );
                states.extend(cursors.iter().map(|cursor| (cursor.consumer, SyncState::Failed)));
            }
        }
        let mirrors: Vec<_> = by_mirror.keys().cloned().collect();
        let mut scanner = Scanner::new(&self.clusters.target);
        let mut source_log = KafkaLog::for_sources(&self.clusters.source);
        let (deadline, was_exact) = (Instant::now() + SCAN_TIME, std::mem::take(&mut self.exact));
        let mut commits = BTreeMap::<usize, Checkpoints>::new();
        for span in self.clusters.target.spans(&mirrors, Lookup::StableEnd)? {
            let (source, mut cursors) =
                by_mirror.remove(&span.partition).expect("it was asked for");
            let key = |cursor: &Cursor| {
                (
                    span.partition.clone(),
                    cursor.source_position.next_offset(),
                    cursor.mirror_position.next_offset(),
                )
            };
            for cursor in &mut cursors {
                // A position past the end is about a log that has been cut back since.
                if !(span.from..=span.to).contains(&cursor.mirror_position) {
                    cursor.mirror_position = span.from;
                }
            }
            let unknown = cursors.iter_mut().filter(|cursor| !was_exact.contains(&key(cursor)));
            let topic = &view.topics[&source.topic];
            let may_repeat_offsets =
                !accepted_breaks(self.job.accept_gaps(), &source.topic).is_empty();
            let mut processor = WaitingProcessor::new(&topic.route, &self.job.schemas);
            if may_repeat_offsets {
                source_log.turn_to_source(topic, source.number)?;
            }
            // The record of a producer or of an earlier source is unread for every group.
            let source_offset = |record: &Record| match Origin::of(record, &source) {
                Some(origin)
                    if may_repeat_offsets
                        && !origin.is_mended()
                        && is_of_earlier_source(
                            topic,
                            &mut source_log,
                            &mut processor,
                            record,
                            origin.offset(),
                        )? =>
                {
                    Ok(None)
                }
                origin => Ok(origin.map(Origin::offset)),
            };
            let has_finished =
                advance(&mut scanner, &span, source_offset, unknown.collect(), deadline)?;
            for cursor in cursors {
                if has_finished && cursor.mirror_position < span.to {
                    self.exact.insert(key(&cursor));
                }
                let checkpoint = Checkpoint {
                    synced_from: Some(cursor.source_position),
                    ..Checkpoint::at(cursor.mirror_position)
                };
                if cursor.written.as_ref() != Some(&checkpoint) {
                    commits
                        .entry(cursor.consumer)
                        .or_default()
                        .insert(span.partition.clone(), checkpoint);
                }
            }
        }
        Ok(commits)
    }

    /// Reading the mirrors took a while, so it first looks whether a consumer has committed meanwhile.
    fn commit(
        &self,
        consumers: &[ConsumerGroup],
        changes: &[(usize, Checkpoints)],
        states: &mut BTreeMap<usize, SyncState>,
    ) -> Result<(), KafkaError> {
        let (mut indices, mut commits) = (Vec::new(), Vec::new());
        for (index, checkpoints) in changes {
            let consumer = &consumers[*index];
            let partitions: Vec<_> = checkpoints.keys().cloned().collect();
            let now = match self.clusters.target.checkpoints(&consumer.mirror_name, &partitions) {
                Err(error) if error.is_retriable() => return Err(error),
                now => now,
            };
            let was_seen = |(partition, found): (&Partition, &Checkpoint)| {
                let left = |on_topic: &GroupOnTopic| {
                    on_topic.mirror.positions.get(&partition.number) == Some(&found.position)
                };
                found.synced_from.is_some() || consumer.topics.values().any(left)
            };
            match now {
                Ok(now) if now.iter().all(was_seen) => {
                    indices.push(*index);
                    commits.push((consumer.mirror_name.clone(), checkpoints.clone()));
                }
                Ok(_) => _ = states.insert(*index, SyncState::Advanced),
                Err(error) => _ = states.insert(*index, failed(&consumer.name, &error)),
            }
        }
        for (index, result) in indices.into_iter().zip(self.clusters.target.commit_for(&commits)) {
            if let Err(error) = result {
                states.insert(index, failed(&consumers[index].name, &error));
            }
        }
        Ok(())
    }
}

fn failed(group: &str, error: &KafkaError) -> SyncState {
    if error.code() == Some(Code::UnknownMemberId) {
        return SyncState::Live;
    }
    warn_throttled!("groups", "commit", group, "cannot sync a group, retrying: {error}");
    SyncState::Failed
}

impl Cursor {
    fn new(
        consumer: usize,
        on_topic: &GroupOnTopic,
        number: i32,
        source_position: Position,
    ) -> Self {
        let written = on_topic.synced.get(&number).cloned();
        // A group that was set back on the source has to read again what it had passed.
        let still_true =
            written.as_ref().filter(|written| written.synced_from <= Some(source_position));
        let mirror_position = still_true.map(|written| written.position).unwrap_or_default();
        Self { consumer, source_position, mirror_position, written }
    }
}

/// Moves each cursor up to the first record that its group has not read in the source. Cursors that
/// meet share the reading. Returns false if the deadline came first.
fn advance(
    scanner: &mut Scanner,
    mirror: &Span,
    mut source_offset: impl FnMut(&Record) -> anyhow::Result<Option<i64>>,
    mut ahead: Vec<&mut Cursor>,
    deadline: Instant,
) -> anyhow::Result<bool> {
    ahead.sort_by_key(|cursor| std::cmp::Reverse(cursor.mirror_position));
    while let Some(first) = ahead.pop() {
        if Instant::now() > deadline {
            return Ok(false);
        }
        scanner.open(&[Span { from: first.mirror_position, ..mirror.clone() }]);
        // Sorted so that the one which will stop first is last.
        let mut moving = vec![first];
        while !moving.is_empty() {
            let Some(record) = scanner.read()? else {
                moving
                    .into_iter()
                    .chain(ahead)
                    .for_each(|cursor| cursor.mirror_position = mirror.to);
                return Ok(true);
            };
            let here = Position::before(record.offset);
            while let Some(met) = ahead.pop_if(|cursor| cursor.mirror_position <= here) {
                let place =
                    moving.partition_point(|other| other.source_position > met.source_position);
                moving.insert(place, met);
            }
            let origin = source_offset(&record)?;
            let is_last_turn = Instant::now() > deadline;
            let stops = |cursor: &mut &mut Cursor| {
                is_last_turn
                    || origin.is_none_or(|offset| !cursor.source_position.has_passed(offset))
            };
            while let Some(stopped) = moving.pop_if(stops) {
                stopped.mirror_position = here;
            }
            if is_last_turn {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
