//! Works out where groups go on, one partition at a time and for all its groups together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use rangemap::RangeSet;

use super::Request;
use super::plan::{GroupState, Move, Plan};
use crate::migrate::log::{KafkaLog, Log, Logs};
use crate::migrate::readers::{Reader, Reading};
use crate::migrate::state::Side;
use crate::migrate::translate::{Context, Landing, Translated};
use crate::migrate::{Migration, Progress};
use crate::mirror::SourceTopic;
use crate::record::{Partition, Position, Record};
use crate::topology::{Outcome, WaitingProcessor};

/// One group's part in one topic.
struct Mover<'a> {
    reading: &'a Reading,
    plan: &'a mut Plan,
    /// Counts the partitions on which the group does not have its new offset yet.
    changes: &'a mut usize,
}

struct Planner<'a> {
    migration: &'a Migration,
    request: &'a Request,
    logs: Logs<KafkaLog>,
}

impl Migration {
    /// Fills in the plans that are still open.
    pub(super) fn plan_moves(
        &self,
        request: &Request,
        groups: &mut [(Reader, Plan)],
        progress: Progress,
    ) -> Result<()> {
        let mut open: Vec<_> =
            groups.iter_mut().filter(|(_, plan)| plan.state == GroupState::Planned).collect();
        if open.is_empty() {
            return Ok(());
        }
        let mut by_topic = BTreeMap::<Arc<str>, Vec<usize>>::new();
        for (index, (reader, _)) in open.iter().enumerate() {
            for topic in reader.readings.keys() {
                by_topic.entry(Arc::clone(topic)).or_default().push(index);
            }
        }
        let letters = self.letters(|topic| by_topic.contains_key(&topic.route.source))?;
        let mut planner = Planner { migration: self, request, logs: self.logs() };
        let mut changes = vec![0; open.len()];
        for (done, (name, indices)) in by_topic.iter().enumerate() {
            progress(done as u64, by_topic.len() as u64);
            let topic = self.topic(name).expect("readers are found by these topics");
            let mut movers = Vec::new();
            for (index, ((reader, plan), changes)) in open.iter_mut().zip(&mut changes).enumerate()
            {
                if indices.binary_search(&index).is_ok() {
                    movers.push(Mover { reading: &reader.readings[name], plan, changes });
                }
            }
            if request.to == Side::Source && self.state().promotion(topic).is_some() {
                for mover in movers {
                    mover.plan.refuse(format!("`{name}` is promoted, so new records go to its mirror alone. Move its producers back, and run `metamirror promote --undo` first"));
                }
                continue;
            }
            for mover in &mut movers {
                let last = mover.reading.on(request.from()).positions.keys().next_back();
                if last.is_some_and(|last| *last >= topic.max_partition_count()) {
                    mover.plan.refuse(format!(
                        "`{name}` has gained partitions meanwhile. Run this again"
                    ));
                }
            }
            for number in 0..topic.max_partition_count() {
                let found = letters.get(&Partition::new(Arc::clone(name), number));
                let dead_letters = found.map(|found| found.all().clone()).unwrap_or_default();
                planner.plan_partition(topic, number, &dead_letters, &mut movers)?;
            }
        }
        for ((reader, plan), changes) in open.into_iter().zip(changes) {
            if changes == 0 && plan.refusals.is_empty() && !is_assigned(reader, request.from()) {
                plan.state = GroupState::AlreadyMoved;
            } else if reader.is_live {
                plan.wait_for_members();
            }
        }
        Ok(())
    }
}

fn is_assigned(reader: &Reader, side: Side) -> bool {
    reader.readings.values().any(|reading| reading.on(side).is_assigned)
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
            self.migration.position(&self.logs.partition).filter(|_| topic.mirror.is_some());
        let context = Context {
            committed,
            dead_letters,
            is_source_compacted: topic.source.config().is_compacted(),
            is_mirror_compacted: topic.has_compacted_mirror(),
        };
        let has_source = number < topic.source.partition_count();
        let is_forwards = self.request.to == Side::Mirror;
        let (from, to) = (
            self.partition(topic, number, self.request.from()),
            self.partition(topic, number, self.request.to),
        );

        let questions: Vec<_> = movers.iter().map(|mover| self.question(mover, number)).collect();
        let (answers, has_native_records) = self.translate(topic, &questions, &context)?;
        for ((mover, question), answer) in movers.iter_mut().zip(questions).zip(answers) {
            let mut translated = match answer {
                Some(translated) => translated,
                // Its `auto.offset.reset` may be `latest`, which would pass over what only the mirror has.
                None if (!has_source && is_forwards) || has_native_records => {
                    self.without_position()
                }
                None => {
                    mover.plan.without_offset.extend(has_source.then(|| from.to_string()));
                    continue;
                }
            };
            if let (Ok(Landing { position: new, .. }), Some(old)) = (&translated, question.existing)
            {
                // A group that goes back always has its old offsets on the source, behind the new ones.
                if old > *new || (is_forwards && old < *new) {
                    translated = Err(format!(
                        "the group already has the offset {old} on {to}. To replace that with {new}, add --overwrite; if you know that it has missed nothing there, add --accept-existing"
                    ));
                }
            }
            let is_behind = is_forwards && question.position > committed;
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
            let has_left_it = mover.reading.has_left(self.request.to);
            *mover.changes += usize::from(to_offset != question.existing || has_left_it);
            mover.plan.moves.push(Move {
                partition: number,
                from_topic: from.topic.to_string(),
                from_offset: question.position.unwrap_or_default(),
                to_topic: to.topic.to_string(),
                to_offset,
                repeats: question.position.and(landing.as_ref()).map(|landing| landing.repeats),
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

    fn question(&self, mover: &Mover, number: i32) -> Question {
        let at = |side| mover.reading.on(side).positions.get(&number).copied();
        // What a group left on the source still tells what it has read. On the mirror it does not.
        let is_void = self.request.overwrite
            || (self.request.to == Side::Mirror && mover.reading.has_left(Side::Mirror));
        Question {
            position: at(self.request.from()),
            existing: at(self.request.to).filter(|_| !is_void),
        }
    }

    fn without_position(&self) -> Translated {
        if self.request.to == Side::Source {
            return Err("records were written straight to the mirror, and the group has no offset that shows it has read them. Let it read them first".into());
        }
        let position = self.logs.mirror.bounds().start;
        Ok(Landing { position, repeats: 0, unseen_dead_letters: RangeSet::new() })
    }

    /// Answers each question that has a position, and says whether the mirror has native records
    /// if one has none.
    fn translate(
        &mut self,
        topic: &SourceTopic,
        questions: &[Question],
        context: &Context,
    ) -> Result<(Vec<Option<Translated>>, bool)> {
        let schemas = &self.migration.job.schemas;
        let mut processor = WaitingProcessor::new(&topic.route, schemas);
        let mut is_filtered = |record: &Record| {
            processor.process(record, |outcome| matches!(outcome, Outcome::Filtered(_)))
        };
        let mut answers = Vec::new();
        if self.request.to == Side::Mirror {
            let mut positions: Vec<_> =
                questions.iter().filter_map(|asked| asked.position).collect();
            positions.sort_unstable();
            let found = self.logs.forwards(&positions, context, is_filtered)?;
            let by_position: BTreeMap<_, _> = positions.into_iter().zip(found.translated).collect();
            for asked in questions {
                answers.push(asked.position.map(|position| by_position[&position].clone()));
            }
            return Ok((answers, found.has_native_records));
        }

        let mut answered = HashMap::new();
        for asked in questions {
            let key = [asked.position, asked.existing].map(|at| at.map(Position::next_offset));
            if let Some(position) = asked.position.filter(|_| !answered.contains_key(&key)) {
                let answer =
                    self.logs.backwards(position, asked.existing, context, &mut is_filtered)?;
                answered.insert(key, answer);
            }
            answers.push(answered.get(&key).cloned());
        }
        let has_native_records = answers.iter().any(Option::is_none)
            && self.logs.forwards(&[], context, is_filtered)?.has_native_records;
        Ok((answers, has_native_records))
    }
}

/// A group's offsets on one partition.
#[derive(Clone, Copy)]
struct Question {
    /// On the side that it leaves.
    position: Option<Position>,
    /// On the side that it goes to.
    existing: Option<Position>,
}
