//! Works out where groups go on, one partition at a time and for all its groups together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use super::options::MoveOptions;
use super::plan::{GroupState, Move, Plan};
use crate::kafka::KafkaLog;
use crate::migrate::groups::{ConsumerGroup, GroupOnTopic};
use crate::migrate::letter_scan::letter_offsets;
use crate::migrate::migration::Migration;
use crate::migrate::{OnProgress, breaks};
use crate::mirror::proofs::{MirrorStart, Proof, keeps, tombstones};
use crate::mirror::{BreakKind, Landing, Log, Logs, SourceTopic, Translated, Translator};
use crate::record::{Partition, Position};
use crate::state::Side;
use crate::topology::WaitingProcessor;

/// One group's part in one topic.
struct Mover<'a> {
    on_topic: &'a GroupOnTopic,
    plan: &'a mut Plan,
    /// Counts the partitions on which the group does not have its new offset yet.
    changes: &'a mut usize,
}

struct Planner<'a> {
    migration: &'a Migration,
    options: &'a MoveOptions,
    logs: Logs<KafkaLog>,
}

/// Fills in the plans that are still open.
pub(super) fn plan_moves(
    migration: &Migration,
    options: &MoveOptions,
    groups: &mut [(ConsumerGroup, Plan)],
    progress: OnProgress,
) -> Result<()> {
    let mut open: Vec<_> =
        groups.iter_mut().filter(|(_, plan)| plan.state == GroupState::Planned).collect();
    if open.is_empty() {
        return Ok(());
    }
    let mut by_topic = BTreeMap::<Arc<str>, Vec<usize>>::new();
    for (index, (consumer, _)) in open.iter().enumerate() {
        for topic in consumer.topics.keys() {
            by_topic.entry(Arc::clone(topic)).or_default().push(index);
        }
    }
    let mut letters =
        letter_offsets(migration, |topic| by_topic.contains_key(&topic.route.source))?;
    let mut planner = Planner {
        migration,
        options,
        logs: Logs::connect(&migration.clusters().source, &migration.clusters().target),
    };
    let mut truncations =
        breaks::of_topics(migration, |topic| by_topic.contains_key(&topic.route.source))?;
    truncations.retain(|_, broken| broken.kind() == BreakKind::Truncated);
    let target_brokers = migration.clusters().target.broker_count()?;
    let mut changes = vec![0; open.len()];
    let topics = by_topic.keys().filter_map(|name| migration.topic(name));
    let (mut done, total) =
        (0, topics.map(|topic| u64::from(topic.max_partition_count().unsigned_abs())).sum());
    for (name, indices) in &by_topic {
        let topic = migration.topic(name).expect("groups are found by these topics");
        let mut movers = Vec::new();
        for (index, ((consumer, plan), changes)) in open.iter_mut().zip(&mut changes).enumerate() {
            if indices.binary_search(&index).is_ok() {
                movers.push(Mover { on_topic: &consumer.topics[name], plan, changes });
            }
        }
        if options.to == Side::Source && migration.decisions().promotion(topic).is_some() {
            for mover in movers {
                mover.plan.refuse(format!("`{name}` is promoted, so new records go to its mirror alone. Move its producers back, and run `metamirror promote --undo` first"));
            }
            continue;
        }
        if migration.decisions().is_rebuilding(topic) {
            for mover in movers {
                mover.plan.refuse_without_record(format!("a rebuild of the mirror of `{name}` has not ended. Run `metamirror rebuild` again first"));
            }
            continue;
        }
        let doubt = migration.decisions().tombstone_doubt(topic, migration.checkpoints());
        if let (Proof::Trouble(obstacle), _) | (_, Proof::Trouble(obstacle)) =
            (keeps(topic, target_brokers, &MirrorStart::InTime), tombstones(doubt))
            && options.to == Side::Mirror
        {
            for mover in movers {
                mover.plan.refuse_without_record(obstacle.to_sentences(migration.invocation()));
            }
            continue;
        }
        // A broker would take the offsets of the other partitions, and so half of the move.
        if topic.lacks_mirror_partitions() && options.to == Side::Mirror {
            for mover in movers {
                mover.plan.refuse_without_record(format!("the mirror of `{name}` lacks some of its partitions. Let `metamirror run` add them, and run this again"));
            }
            continue;
        }
        // The mirror then names offsets that now stand for other records.
        if let Some((partition, broken)) = truncations.iter().find(|(at, _)| at.topic == *name) {
            for mover in movers {
                mover.plan.refuse_without_record(format!("{partition}: {broken}"));
            }
            continue;
        }
        for mover in &mut movers {
            let last = mover.on_topic.on(options.from()).positions.keys().next_back();
            if last.is_some_and(|last| *last >= topic.max_partition_count()) {
                mover.plan.refuse_without_record(format!(
                    "`{name}` has gained partitions meanwhile. Run this again"
                ));
            }
        }
        for number in 0..topic.max_partition_count() {
            progress(done, total);
            done += 1;
            let dead_letters = letters.remove(&topic.partition(number)).unwrap_or_default();
            planner.plan_partition(topic, number, &dead_letters, &mut movers)?;
        }
    }
    for ((consumer, plan), changes) in open.into_iter().zip(changes) {
        if changes == 0 && plan.refusals.is_empty() && !is_assigned(consumer, options.from()) {
            plan.state = GroupState::AlreadyMoved;
        } else if consumer.is_live {
            plan.wait_for_members();
        }
    }
    Ok(())
}

fn is_assigned(consumer: &ConsumerGroup, side: Side) -> bool {
    consumer.topics.values().any(|on_topic| on_topic.on(side).is_assigned)
}

impl Planner<'_> {
    fn plan_partition(
        &mut self,
        topic: &SourceTopic,
        number: i32,
        dead_letters: &RangeSet<i64>,
        movers: &mut [Mover],
    ) -> Result<()> {
        self.logs.turn_to(topic, number)?;
        let committed =
            self.migration.position(self.logs.partition()).filter(|_| topic.mirror.is_some());
        let has_source = number < topic.source.partition_count();
        let is_forwards = self.options.to == Side::Mirror;
        let (from, to) = (
            self.partition(topic, number, self.options.from()),
            self.partition(topic, number, self.options.to),
        );

        let all_offsets: Vec<_> = movers.iter().map(|mover| self.offsets(mover, number)).collect();
        let (answers, has_native_records) =
            self.translate(topic, &all_offsets, committed, dead_letters)?;
        for ((mover, offsets), answer) in movers.iter_mut().zip(all_offsets).zip(answers) {
            let source_end = self.logs.source.bounds().end;
            let is_past_source_end = is_forwards && offsets.position > Some(source_end);
            let mut translated = match answer {
                Some(_) if is_past_source_end => Err(format!(
                    "the group is past the source's end at {source_end}, so its offset is not about this topic. Set it yourself, and run this again"
                )),
                Some(translated) => translated,
                // The offset that it left there still tells what it has read.
                None if !is_forwards && !has_native_records && offsets.existing.is_some() => {
                    continue;
                }
                // Its `auto.offset.reset` may be `latest`, which would pass over unread records.
                None => {
                    mover.plan.without_offset.extend(has_source.then(|| from.to_string()));
                    self.without_position(has_native_records)
                }
            };
            if let (Ok(Landing { position: new, .. }), Some(old)) = (&translated, offsets.existing)
            {
                // A group that goes back always has its old offsets on the source, behind the new ones.
                if old > *new || (is_forwards && old < *new) {
                    translated = Err(format!(
                        "the group already has the offset {old} on {to}. To replace that with {new}, add --overwrite; if you know that it has missed nothing there, add --accept-existing"
                    ));
                }
            }
            let is_behind = is_forwards && !is_past_source_end && offsets.position > committed;
            let landing = match translated {
                Ok(_) if !is_forwards && !has_source => continue,
                Ok(landing) => Some(landing),
                Err(why) if is_behind => {
                    mover.plan.refuse_for_now(format!("{from}: {why}"));
                    None
                }
                Err(why) => {
                    mover.plan.refuse(format!("{from}: {why}"));
                    None
                }
            };
            let to_offset = landing.as_ref().map(|landing| landing.position);
            // It has read up to the offset that is replaced.
            let replaced = mover
                .on_topic
                .on(self.options.to)
                .positions
                .get(&number)
                .filter(|_| offsets.existing.is_none());
            let set_back = to_offset.zip(replaced).map_or(0, |(new, old)| new.distance_to(*old));
            let has_left_it = mover.on_topic.has_left(self.options.to);
            *mover.changes += usize::from(to_offset != offsets.existing || has_left_it);
            mover.plan.moves.push(Move {
                partition: number,
                from_topic: from.topic.to_string(),
                from_offset: offsets.position.unwrap_or_default(),
                to_topic: to.topic.to_string(),
                to_offset,
                repeats: offsets
                    .position
                    .and(landing.as_ref())
                    .map(|landing| landing.repeats + set_back),
                unseen_dead_letters: landing
                    .map(|landing| (&landing.unseen_dead_letters).into())
                    .unwrap_or_default(),
            });
        }
        Ok(())
    }

    fn partition(&self, topic: &SourceTopic, number: i32, side: Side) -> Partition {
        let name = if side == Side::Source { &topic.route.source } else { &topic.route.mirror };
        Partition::new(Arc::clone(name), number)
    }

    fn offsets(&self, mover: &Mover, number: i32) -> BothOffsets {
        let at = |side| mover.on_topic.on(side).positions.get(&number).copied();
        // What a group left on the source still tells what it has read. On the mirror it does not.
        let is_void = self.options.overwrite
            || (self.options.to == Side::Mirror && mover.on_topic.has_left(Side::Mirror));
        BothOffsets {
            position: at(self.options.from()),
            existing: at(self.options.to).filter(|_| !is_void),
        }
    }

    fn without_position(&self, has_native_records: bool) -> Translated {
        if self.options.to == Side::Source && has_native_records {
            return Err("records were written straight to the mirror or come from an earlier source, and the group has no offset that shows it has read them. Let it read them first".into());
        }
        let log =
            if self.options.to == Side::Mirror { &self.logs.mirror } else { &self.logs.source };
        let position = log.bounds().start;
        Ok(Landing { position, repeats: 0, unseen_dead_letters: RangeSet::new() })
    }

    /// Answers each question that has a position, and says whether the mirror has native records
    /// if one has none.
    fn translate(
        &mut self,
        topic: &SourceTopic,
        all_offsets: &[BothOffsets],
        committed: Option<Position>,
        dead_letters: &RangeSet<i64>,
    ) -> Result<(Vec<Option<Translated>>, bool)> {
        let processor = WaitingProcessor::new(&topic.route, &self.migration.job().schemas);
        let audited = self.migration.sound_point(topic, self.logs.partition().number);
        let mut translator =
            Translator::new(&mut self.logs, topic, processor, committed, dead_letters);
        if let Some(audited) = audited {
            translator.rely_on(audited)?;
        }
        let mut answers = Vec::new();
        if self.options.to == Side::Mirror {
            let mut positions: Vec<_> =
                all_offsets.iter().filter_map(|asked| asked.position).collect();
            positions.sort_unstable();
            let found = translator.forwards(&positions)?;
            let by_position: BTreeMap<_, _> = positions.into_iter().zip(found.translated).collect();
            for asked in all_offsets {
                answers.push(asked.position.map(|position| by_position[&position].clone()));
            }
            return Ok((answers, found.has_native_records));
        }

        let mut answered = HashMap::new();
        for asked in all_offsets {
            let key = [asked.position, asked.existing].map(|at| at.map(Position::next_offset));
            if let Some(position) = asked.position.filter(|_| !answered.contains_key(&key)) {
                let answer = translator.backwards(position, asked.existing)?;
                answered.insert(key, answer);
            }
            answers.push(answered.get(&key).cloned());
        }
        let has_native_records =
            answers.iter().any(Option::is_none) && translator.forwards(&[])?.has_native_records;
        Ok((answers, has_native_records))
    }
}

/// A group's offsets on one partition.
#[derive(Clone, Copy)]
struct BothOffsets {
    /// On the side that it leaves.
    position: Option<Position>,
    /// On the side that it goes to.
    existing: Option<Position>,
}
