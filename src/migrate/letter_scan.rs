//! Reads the dead-letter topics of a migration.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use rangemap::RangeSet;

use super::migration::Migration;
use crate::kafka::{KafkaLog, OUTPUT_END, Scanner};
use crate::mirror::{LetterPlace, Letters, Log, SourceTopic, is_same_topic, only};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Partition, Record};
use crate::topology::WaitingProcessor;

/// Shows `visit` each dead letter of these topics, with the record that holds it. A dead-letter
/// topic is read once, however many sources share it.
pub(super) fn each_letter<'m>(
    migration: &'m Migration,
    is_wanted: impl Fn(&SourceTopic) -> bool,
    mut visit: impl FnMut(&'m SourceTopic, &DeadLetter, &Record) -> Result<()>,
) -> Result<()> {
    let mut partitions = BTreeSet::new();
    for topic in migration.topics().iter().filter(|topic| is_wanted(topic)) {
        partitions.extend(topic.dead_letter_partitions());
    }
    let (target, partitions) = (&migration.clusters().target, Vec::from_iter(partitions));
    let mut scanner = Scanner::new(target);
    scanner.open(&target.spans(&partitions, OUTPUT_END)?);
    while let Some(record) = scanner.read()? {
        if let Some(letter) = DeadLetter::read(&record)
            && let Some(topic) = migration.topic(letter.source.topic)
            && *topic.route.dead_letters == *record.topic
            && topic.owns(&letter)
        {
            visit(topic, &letter, &record)?;
        }
    }
    Ok(())
}

/// The offsets of today's sources that have a dead letter, by source partition.
pub(super) fn letter_offsets(
    migration: &Migration,
    is_wanted: impl Fn(&SourceTopic) -> bool,
) -> Result<HashMap<Partition, RangeSet<i64>>> {
    let mut offsets = HashMap::<Partition, RangeSet<i64>>::new();
    each_letter(migration, is_wanted, |topic, letter, _| {
        if is_same_topic(letter.owner().source_id, topic.source.id()) {
            let partition = topic.partition(letter.source.partition);
            offsets.entry(partition).or_default().insert(only(letter.source.offset));
        }
        Ok(())
    })?;
    Ok(offsets)
}

/// By source partition, with what the state topic says about them. The logs are yet to be read.
pub(super) fn load_letters<'m>(
    migration: &'m Migration,
    is_wanted: impl Fn(&DeadLetter) -> bool,
) -> Result<HashMap<Partition, Letters<'m>>> {
    let job = migration.job();
    let mut source = KafkaLog::for_sources(&migration.clusters().source);
    let (mut by_partition, mut by_topic) = (HashMap::new(), HashMap::new());
    let add = |topic: &'m SourceTopic, letter: &DeadLetter, record: &Record| {
        if !is_wanted(letter) {
            return Ok(());
        }
        let (processor, endings) = by_topic.entry(&topic.route.source).or_insert_with(|| {
            let endings = migration.decisions().endings(topic, job);
            (WaitingProcessor::new(&topic.route, &job.schemas), endings)
        });
        let number = letter.source.partition;
        let letters = by_partition
            .entry(topic.partition(number))
            .or_insert_with(|| Letters::new(topic, endings.remove(&number).unwrap_or_default()));
        let original = original_of(letter, topic, &mut source)?;
        letters.add(LetterPlace::of(record), letter, original.as_ref(), processor)
    };
    each_letter(migration, |_| true, add)?;
    Ok(by_partition)
}

/// The record that a letter holds or points to, if that can be had.
pub(super) fn original_of<'l>(
    letter: &DeadLetter<'l>,
    topic: &SourceTopic,
    source: &mut KafkaLog,
) -> Result<Option<Record<'l>>> {
    letter.resolve(|offset| {
        source.turn_to_source(topic, letter.source.partition)?;
        source.record_at(offset)
    })
}
