//! Keeps consumer groups' offsets translated on the mirrors, for the day that the source is lost.
//!
//! A synced offset promises that the group has read, on the source, every mirror record before it.
//! That stays true as the group goes on, so each round reads only what lies past the last one.
//!
//! An offset's metadata is its consumer's, so a group of our own marks which offsets are synced ones.
//! An offset without a mark may be a consumer's, or one that was synced without the ACL for that group.
//! So it is only ever moved past what was read on the source.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::clock::now_ms;
use crate::job::{Clusters, Job};
use crate::kafka::{Checkpoints, KafkaLog, Scanner};
use crate::log;
use crate::migrate::groups::{ConsumerGroup, GroupKind, GroupListing, GroupOnTopic};
use crate::mirror::{ClusterView, Origin, SourceTopic, accepted_breaks, is_of_earlier_source};
use crate::protocol::{Checkpoint, Code, KafkaError, Lookup, Span, SyncMark};
use crate::record::{Partition, Position, Record};
use crate::state::{Side, StateTopic};
use crate::throttle::warn_throttled;
use crate::topology::WaitingProcessor;

/// What has been reached by then is committed, and the next round goes on from there.
const SCAN_TIME: Duration = Duration::from_secs(20);
const GROUPS_PER_STEP: usize = 100;
/// A broker expires the offsets of a group without members, unless they are committed again.
const KEEP_ALIVE_ROUNDS: u32 = 10;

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
    /// What the target has now, with its mark. `None` where it must be written in any case.
    written: Option<Checkpoint>,
    /// The offset that the target has now.
    replaced: Option<Position>,
    metadata: Option<Arc<str>>,
    /// What the target has now, if it has no mark.
    unmarked: Option<Checkpoint>,
}

pub(super) struct GroupSync {
    job: Arc<Job>,
    clusters: Clusters,
    state_topic: StateTopic,
    /// A mirror partition, a source position, and the first mirror record that it has not passed.
    /// These need no reading for as long as the group stands still.
    exact: HashSet<(Partition, i64, i64)>,
    /// Whether the ACLs allow the groups that hold the marks; `None` until that has been asked.
    may_mark: Option<bool>,
    /// When all offsets were last committed, changed or not.
    kept_alive_at: Option<Instant>,
}

impl GroupSync {
    pub fn new(job: &Arc<Job>) -> Result<Self, KafkaError> {
        let clusters = job.connect()?;
        let state_topic = StateTopic::new(job, &clusters.target);
        Ok(Self {
            job: Arc::clone(job),
            clusters,
            state_topic,
            exact: HashSet::new(),
            may_mark: None,
            kept_alive_at: None,
        })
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

        self.find_whether_it_may_mark(view, &consumers)?;
        let keep_alive_interval = self.job.settings.groups.interval * KEEP_ALIVE_ROUNDS;
        let keeps_alive = self.kept_alive_at.is_none_or(|at| at.elapsed() >= keep_alive_interval);

        let mut states = BTreeMap::new();
        let mut cursors = BTreeMap::<Partition, Vec<Cursor>>::new();
        for (index, consumer) in consumers.iter().enumerate() {
            for (topic, on_topic) in
                consumer.topics.iter().filter(|(_, on_topic)| on_topic.source.exists())
            {
                // A partition without an offset would be left to `auto.offset.reset`, which may skip.
                for source in view.topics[topic].partitions() {
                    if owned.binary_search(&source).is_err() {
                        continue;
                    }
                    let state = if groups.is_live_on_target(&consumer.mirror_name) {
                        SyncState::Live
                    } else if on_topic.is_on(Side::Mirror)
                        && (on_topic.has_left_a_mark || on_topic.was_moved_to_mirror())
                    {
                        SyncState::Advanced
                    } else {
                        let mut cursor = Cursor::new(index, on_topic, source.number);
                        cursor.written.take_if(|_| keeps_alive || on_topic.has_marks_in_metadata);
                        cursors.entry(source).or_default().push(cursor);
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
        if keeps_alive {
            self.kept_alive_at = Some(Instant::now());
        }
        let mut report = SyncReport { at_ms: Some(now_ms()), groups: BTreeMap::new() };
        for state in states.into_values() {
            *report.groups.entry(state).or_default() += 1;
        }
        Ok(report)
    }

    fn find_whether_it_may_mark(
        &mut self,
        view: &ClusterView,
        consumers: &[ConsumerGroup],
    ) -> Result<(), KafkaError> {
        let mirror = view.topics.values().flat_map(SourceTopic::mirror_partitions).next();
        if let (None, Some(consumer), Some(mirror)) = (self.may_mark, consumers.first(), mirror) {
            let group = self.job.marks_group(&consumer.mirror_name);
            self.may_mark = match self.clusters.target.check_commit(&group, &[mirror]) {
                Err(error) if error.is_retriable() => return Err(error),
                Err(error) if error.code() == Some(Code::GroupAuthorizationFailed) => {
                    log::warn!(
                        "without the ACL Read on the target's groups that start with `{}`, `status` and `offsets` take synced offsets for a group's own",
                        self.job.marks_group("")
                    );
                    Some(false)
                }
                _ => Some(true),
            };
        }
        Ok(())
    }

    /// Returns what has changed, by group, each with its mark.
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
            let source_offset =
                |record: &Record| match Origin::of(record, &source, topic.route.writer()) {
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
                let checkpoint = cursor.checkpoint();
                if !cursor.is_written(&checkpoint) {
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
        let mut due = Vec::new();
        for (index, checkpoints) in changes {
            let consumer = &consumers[*index];
            let partitions: Vec<_> = checkpoints.keys().cloned().collect();
            let now = match self.clusters.target.checkpoints(&consumer.mirror_name, &partitions) {
                Err(error) if error.is_retriable() => return Err(error),
                now => now,
            };
            let was_seen = |(partition, found): (&Partition, &Checkpoint)| {
                let seen = |new: &Checkpoint| new.sync.map_or(Some(new.position), |it| it.replaced);
                checkpoints.get(partition).and_then(seen) == Some(found.position)
            };
            match now {
                Ok(now) if now.iter().all(was_seen) => due.push((*index, checkpoints)),
                Ok(_) => _ = states.insert(*index, SyncState::Advanced),
                Err(error) => _ = states.insert(*index, failed(&consumer.name, &error)),
            }
        }
        // The marks come first, or a failure in between would make our offsets pass for the consumer's.
        for is_mark in
            [true, false].into_iter().filter(|is_mark| !is_mark || self.may_mark != Some(false))
        {
            let mut commits = Vec::new();
            for (index, checkpoints) in &due {
                let (name, mut checkpoints) =
                    (&consumers[*index].mirror_name, (*checkpoints).clone());
                checkpoints.retain(|_, checkpoint| !is_mark || checkpoint.sync.is_some());
                for checkpoint in checkpoints.values_mut() {
                    if is_mark {
                        checkpoint.consumer_metadata = None
                    } else {
                        checkpoint.sync = None
                    }
                }
                commits.push((
                    if is_mark { self.job.marks_group(name) } else { name.clone() },
                    checkpoints,
                ));
            }
            let mut results = self.clusters.target.commit_for(&commits).into_iter();
            due.retain(|(index, _)| {
                let Some(Err(error)) = results.next() else { return true };
                states.insert(*index, failed(&consumers[*index].name, &error));
                false
            });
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
    fn new(consumer: usize, on_topic: &GroupOnTopic, number: i32) -> Self {
        let source_position = on_topic.source.positions.get(&number).copied().unwrap_or_default();
        let (synced, own) =
            (on_topic.synced.get(&number), on_topic.mirror.positions.get(&number).copied());
        // A group that was set back on the source has to read again what it had passed.
        let still_true =
            synced.filter(|synced| synced.sync.is_some_and(|mark| mark.source <= source_position));
        let unmarked = own
            .filter(|_| on_topic.is_on(Side::Mirror))
            .map(|position| on_topic.mirror.carried_to(number, position));
        Self {
            consumer,
            source_position,
            mirror_position: still_true
                .or(unmarked.as_ref())
                .map(|found| found.position)
                .unwrap_or_default(),
            written: synced.or(unmarked.as_ref()).cloned(),
            replaced: synced.map(|synced| synced.position).or(own),
            metadata: on_topic.source.metadata.get(&number).cloned(),
            unmarked,
        }
    }

    fn checkpoint(&self) -> Checkpoint {
        // Until it moves, nothing shows that the group has read all before it on the source.
        if let Some(unmarked) = &self.unmarked
            && unmarked.position == self.mirror_position
        {
            return unmarked.clone();
        }
        Checkpoint {
            sync: Some(SyncMark { source: self.source_position, replaced: self.replaced }),
            consumer_metadata: self.metadata.clone(),
            ..Checkpoint::at(self.mirror_position)
        }
    }

    fn is_written(&self, new: &Checkpoint) -> bool {
        self.written.as_ref().is_some_and(|written| {
            (written.position, &written.consumer_metadata) == (new.position, &new.consumer_metadata)
                && written.sync.is_none_or(|mark| mark.source == self.source_position)
        })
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
