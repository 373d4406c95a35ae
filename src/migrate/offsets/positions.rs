//! Translates positions that a program keeps for itself, by the rules for a group's. It commits nothing.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::options::MoveOptions;
use super::plan::{Offsets, Plan};
use super::planner::plan_moves;
use crate::migrate::OnProgress;
use crate::migrate::groups::ConsumerGroup;
use crate::migrate::migration::Migration;
use crate::record::Position;
use crate::state::Side;

/// One line of a positions file.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct KeptPosition {
    pub topic: String,
    pub partition: i32,
    /// Of the next record to read.
    pub offset: Position,
}

#[derive(Serialize)]
pub(crate) struct TranslatedPosition {
    #[serde(flatten)]
    position: KeptPosition,
    repeats: Option<u64>,
    unseen_dead_letters: Offsets,
}

#[derive(Default)]
pub(crate) struct Translation {
    /// In the order of the question, unless there are refusals.
    pub positions: Vec<TranslatedPosition>,
    pub refusals: Vec<String>,
    /// Partitions of the same topics that the question leaves out.
    pub without_position: Vec<String>,
}

/// Why a position cannot be about the side that it is to leave.
pub(crate) fn why_wrong(
    migration: &Migration,
    options: &MoveOptions,
    kept: &KeptPosition,
) -> Option<String> {
    let (name, number) = (kept.topic.escape_debug(), kept.partition);
    let Some(topic) =
        source_of(migration, options.from(), &kept.topic).and_then(|name| migration.topic(name))
    else {
        let side = if options.from() == Side::Source { "source" } else { "mirror" };
        let is_other_side = source_of(migration, options.to, &kept.topic).is_some();
        let advice = if is_other_side { "; --reverse goes from mirrors to sources" } else { "" };
        return Some(format!("`{name}` is no {side} among the chosen topics{advice}"));
    };
    let count = if options.from() == Side::Source {
        topic.source.partition_count()
    } else {
        topic.mirror_partition_count()
    };
    if !(0..count).contains(&number) {
        return Some(format!("`{name}` has {count} partition(s), and none is {number}"));
    }
    (kept.offset < Position::default()).then(|| {
        format!("the offset {} is negative. Give that of the next record to read", kept.offset)
    })
}

/// None of them may be wrong.
pub(crate) fn translate(
    migration: &Migration,
    options: &MoveOptions,
    kept: &[KeptPosition],
    progress: OnProgress,
) -> Result<Translation> {
    // A partition that comes twice belongs to two readers.
    let mut readers = Vec::<(ConsumerGroup, Plan)>::new();
    let mut reader_of = Vec::new();
    for position in kept {
        let source =
            source_of(migration, options.from(), &position.topic).expect("it is not wrong");
        let has_room = |(reader, _): &(ConsumerGroup, Plan)| {
            reader.topics.get(source).is_none_or(|on_topic| {
                !on_topic.on(options.from()).positions.contains_key(&position.partition)
            })
        };
        let index = readers.iter().position(has_room).unwrap_or(readers.len());
        if index == readers.len() {
            let reader = ConsumerGroup::outside_kafka();
            let plan = Plan::new(&reader);
            readers.push((reader, plan));
        }
        let on_topic = readers[index].0.topics.entry(source.into()).or_default();
        let offsets = if options.from() == Side::Source {
            &mut on_topic.source
        } else {
            &mut on_topic.mirror
        };
        offsets.positions.insert(position.partition, position.offset);
        reader_of.push(index);
    }
    plan_moves(migration, options, &mut readers, progress)?;

    let mut translation = Translation::default();
    for (_, plan) in &readers {
        translation.refusals.extend(plan.refusals.iter().cloned());
    }
    translation.without_position =
        readers.first().map(|(_, plan)| plan.without_offset.clone()).unwrap_or_default();
    for (position, index) in kept.iter().zip(reader_of) {
        let mut moves = readers[index].1.moves.iter_mut();
        match moves.find(|step| {
            (&step.from_topic, step.partition) == (&position.topic, position.partition)
        }) {
            Some(step) => {
                translation.positions.extend(step.to_offset.map(|offset| TranslatedPosition {
                    position: KeptPosition {
                        topic: step.to_topic.clone(),
                        partition: step.partition,
                        offset,
                    },
                    repeats: step.repeats,
                    unseen_dead_letters: std::mem::take(&mut step.unseen_dead_letters),
                }))
            }
            None if translation.refusals.is_empty() => {
                translation.refusals.push(format!(
                    "{}:{} has no counterpart. Leave it out",
                    position.topic, position.partition
                ));
            }
            None => {}
        }
    }
    Ok(translation)
}

fn source_of<'m>(migration: &'m Migration, side: Side, name: &str) -> Option<&'m str> {
    let topic = match side {
        Side::Source => migration.topic(name),
        Side::Mirror => migration.topics().iter().find(|topic| *topic.route.mirror == *name),
    };
    Some(&topic?.route.source)
}
