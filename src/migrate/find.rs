//! Says where a message is: in its source, on the mirror, among the dead letters, and which groups have passed it.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::OnProgress;
use super::groups::{ConsumerGroup, GroupListing};
use super::letter_scan::each_letter;
use super::migration::Migration;
use super::workers::{self, Progress, Worker};
use crate::kafka::OUTPUT_END;
use crate::mirror::{Identity, Log, Sameness, SourceTopic};
use crate::protocol::Lookup;
use crate::record::{OTHER_ID_HEADER, Partition, Position, Record};
use crate::state::Side;
use crate::topology::{Outcome, WaitingProcessor};

/// An id that comes more often in one partition is no id.
const MAX_FOUND: usize = 1000;

#[derive(Default, Serialize)]
pub(crate) struct Search {
    pub found: Vec<Found>,
    /// Sentences about what could not be searched.
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Found {
    /// The source.
    pub topic: String,
    pub partition: i32,
    /// In the source; `None` for a record that a producer wrote straight to the mirror.
    pub offset: Option<i64>,
    /// Whether the source still has it.
    pub in_source: bool,
    pub mirror: String,
    /// Of its first copy, and of any others.
    pub mirror_offset: Option<i64>,
    pub later_mirror_offsets: Vec<i64>,
    /// In epoch milliseconds: the source record's own, the reception time, and the first copy's own.
    pub timestamp: Option<i64>,
    pub received_at: Option<i64>,
    pub mirror_timestamp: Option<i64>,
    pub dead_letter: Option<FoundLetter>,
    /// The topology filters it out.
    pub filtered: bool,
    /// The topology has not committed past it.
    pub pending: bool,
    /// `None` if they cannot be listed.
    pub groups: Option<Vec<GroupPassage>>,
}

#[derive(Serialize)]
pub(crate) struct FoundLetter {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub message: String,
}

#[derive(Serialize)]
pub(crate) struct GroupPassage {
    pub group: String,
    /// Where its committed offset is past the message, if it is.
    pub passed_on: Option<Side>,
}

/// By source partition and offset, and then by mirror offset for what is no copy of today's source.
type Places = BTreeMap<(Partition, Option<i64>, Option<i64>), Found>;

struct Finder<'a> {
    migration: &'a Migration,
    id: &'a [u8],
    since: Option<i64>,
}

/// With `since`, records with an earlier timestamp may be passed over.
pub(crate) fn run(
    migration: &Migration,
    id: &str,
    since: Option<i64>,
    progress: OnProgress,
) -> Result<Search> {
    let (finder, clusters) = (Finder { migration, id: id.as_bytes(), since }, migration.clusters());
    let mirrors =
        Vec::from_iter(migration.topics().iter().flat_map(SourceTopic::mirror_partitions));
    let mut sizes = BTreeMap::<Partition, u64>::new();
    let lookup = since.map_or(Lookup::Start, Lookup::Time);
    for (cluster, partitions) in
        [(&clusters.source, migration.source_partitions()), (&clusters.target, mirrors)]
    {
        let (starts, ends) =
            (cluster.positions(&partitions, lookup)?, cluster.positions(&partitions, OUTPUT_END)?);
        for partition in partitions {
            *sizes.entry(partition.clone()).or_default() +=
                starts[&partition].distance_to(ends[&partition]);
        }
    }
    let progress = Progress::new(sizes.values().sum(), progress);
    let items = migration
        .topics()
        .iter()
        .flat_map(|topic| (0..topic.max_partition_count()).map(move |number| (topic, number)));
    let found = workers::each(clusters, None, items.collect(), |worker, (topic, number)| {
        finder.search_partition(worker, topic, number, progress.of_one(u64::MAX))
    })?;

    let mut search = Search::default();
    if found.iter().any(|places| places.len() >= MAX_FOUND) {
        search.notes.push(format!("Only the first {MAX_FOUND} of a partition are listed."));
    }
    for topic in migration.topics().iter().filter(|topic| !topic.source.is_present()) {
        search.notes.push(format!(
            "`{}` is deleted or its cluster is off, so only its outputs were searched.",
            topic.route.source
        ));
    }
    let mut places: Places = found.into_iter().flatten().collect();
    finder.add_letters(&mut places)?;
    search.found = places.into_values().collect();
    if !search.found.is_empty() {
        finder.add_groups(&mut search);
    }
    Ok(search)
}

impl Finder<'_> {
    fn search_partition(
        &self,
        worker: &mut Worker,
        topic: &SourceTopic,
        number: i32,
        mut show: impl FnMut(u64),
    ) -> Result<Places> {
        let (logs, partition) = (&mut worker.logs, topic.partition(number));
        logs.turn_to(topic, number)?;
        let mut processor = WaitingProcessor::new(&topic.route, &self.migration.job().schemas);
        let (mut places, mut identities, mut read) = (Places::new(), BTreeMap::new(), 0);
        logs.source.seek(self.start_of(&logs.source)?..logs.source.bounds().end)?;
        while places.len() < MAX_FOUND
            && let Some(source) = logs.source.read()?
        {
            processor.process(&source, |outcome| {
                let (has_id, received_at) = match &outcome {
                    Outcome::Mirror(copy, facts) => (self.is_id_of(topic, copy), facts.received_at),
                    Outcome::Filtered(facts) => (self.is_somewhere_in(&source), facts.received_at),
                    Outcome::DeadLetter(_) => (self.is_somewhere_in(&source), None),
                };
                if has_id {
                    identities.insert(source.offset, Identity::new(topic, &source, &outcome));
                    let found =
                        self.place(&mut places, topic, &partition, Some(source.offset), None);
                    (found.in_source, found.timestamp, found.received_at) =
                        (true, source.timestamp, received_at);
                    found.filtered = matches!(outcome, Outcome::Filtered(_));
                }
                outcome.recycle();
            })?;
            logs.source.recycle(source);
            read += 1;
            show(read);
        }

        // A copy can have an earlier timestamp than its source, and must be found all the same.
        let mut start = self.start_of(&logs.mirror)?;
        if let Some(first) = identities.keys().next() {
            start = start.min(logs.scan_start(Position::before(*first))?);
        }
        logs.mirror.seek(start..logs.mirror.bounds().end)?;
        while let Some(mirrored) = logs.mirror.read()? {
            let offset = logs.origin(&mirrored).map(|origin| origin.offset());
            let identity = offset.and_then(|offset| identities.get(&offset));
            // An earlier output may have put the id under another name.
            let is_copy = identity
                .is_some_and(|identity| identity.compare(topic, &mirrored) != Sameness::Different);
            if is_copy || (places.len() < MAX_FOUND && self.is_id_of(topic, &mirrored)) {
                let apart = (offset.is_none() || (identity.is_some() && !is_copy))
                    .then_some(mirrored.offset);
                let found = self.place(&mut places, topic, &partition, offset, apart);
                match found.mirror_offset {
                    None => {
                        (found.mirror_offset, found.mirror_timestamp) =
                            (Some(mirrored.offset), mirrored.timestamp)
                    }
                    Some(_) if found.later_mirror_offsets.len() < MAX_FOUND => {
                        found.later_mirror_offsets.push(mirrored.offset)
                    }
                    Some(_) => {}
                }
            }
            logs.mirror.recycle(mirrored);
            read += 1;
            show(read);
        }
        // `since` may have passed over the source of a copy.
        for found in places.values_mut().filter(|found| !found.in_source && self.since.is_some()) {
            let Some(source) =
                found.offset.map(|offset| logs.source.record_at(offset)).transpose()?.flatten()
            else {
                continue;
            };
            if processor.process(&source, |outcome| matches!(outcome, Outcome::Mirror(copy, _) if self.is_id_of(topic, &copy)))? {
                (found.in_source, found.timestamp) = (true, source.timestamp);
            }
        }
        Ok(places)
    }

    fn start_of(&self, log: &impl Log) -> Result<Position> {
        let bounds = log.bounds();
        self.since
            .filter(|_| !bounds.is_empty())
            .map_or(Ok(bounds.start), |millis| log.position_at(millis))
    }

    fn place<'p>(
        &self,
        places: &'p mut Places,
        topic: &SourceTopic,
        partition: &Partition,
        offset: Option<i64>,
        apart: Option<i64>,
    ) -> &'p mut Found {
        let committed = self.migration.position(partition).unwrap_or_default();
        places.entry((partition.clone(), offset, apart)).or_insert_with(|| Found {
            topic: partition.topic.to_string(),
            partition: partition.number,
            offset,
            mirror: topic.route.mirror.to_string(),
            pending: topic.source.is_present()
                && offset.is_some_and(|offset| !committed.has_passed(offset)),
            ..Found::default()
        })
    }

    fn is_id_of(&self, topic: &SourceTopic, mirrored: &Record) -> bool {
        topic.route.id_of(mirrored) == Some(self.id)
            || (topic.route.is_copy() && self.is_somewhere_in(mirrored))
            || mirrored.headers.iter().any(|header| {
                header.is(OTHER_ID_HEADER) && header.value.as_deref() == Some(self.id)
            })
    }

    /// For a record whose id no reader gives: whether a header or the value has it as a whole word.
    fn is_somewhere_in(&self, record: &Record) -> bool {
        let value = record.value.as_deref().unwrap_or_default();
        let is_in_word = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        };
        let is_whole = |at: usize| {
            let before = at.checked_sub(1).map(|at| &value[at]);
            // Avro puts twice the length before a text.
            before.is_some_and(|byte| usize::from(*byte) == 2 * self.id.len())
                || !(is_in_word(before) || is_in_word(value.get(at + self.id.len())))
        };
        record.headers.iter().any(|header| header.value.as_deref() == Some(self.id))
            || memchr::memmem::find_iter(value, self.id).any(is_whole)
    }

    fn add_letters(&self, places: &mut Places) -> Result<()> {
        each_letter(
            self.migration,
            |_| true,
            |topic, letter, record| {
                let (partition, offset) =
                    (topic.partition(letter.source.partition), Some(letter.source.offset));
                let is_known = places.contains_key(&(partition.clone(), offset, None));
                let is_recent = self.since.is_none() || letter.source_timestamp() >= self.since;
                if letter.original().map_or(is_known, |original| {
                    self.is_somewhere_in(&original) && (is_known || is_recent)
                }) {
                    let found = self.place(places, topic, &partition, offset, None);
                    found.timestamp = found.timestamp.or(letter.source_timestamp());
                    found.dead_letter.get_or_insert_with(|| FoundLetter {
                        topic: record.topic.to_string(),
                        partition: record.partition,
                        offset: record.offset,
                        reason: letter.reason.into(),
                        message: letter.message.into(),
                    });
                }
                Ok(())
            },
        )
    }

    fn add_groups(&self, search: &mut Search) {
        let (job, clusters, topics) =
            (self.migration.job(), self.migration.clusters(), self.migration.topics());
        let listed = GroupListing::list(job, clusters).and_then(|listing| {
            let hidden = listing.hidden(job, Side::Source, clusters.source.lists_every_group()?);
            Ok((
                hidden.or(listing.hidden(job, Side::Mirror, clusters.target.lists_every_group()?)),
                listing,
            ))
        });
        let (hidden, listing) = match listed {
            Ok(listed) => listed,
            Err(error) => {
                return search.notes.push(format!("The groups cannot be listed: {error}"));
            }
        };
        search.notes.extend(hidden.map(|why| format!("There may be more groups: {why}.")));
        let consumers = listing.consumer_groups(job, topics, self.migration.decisions(), |_| None);
        for found in &mut search.found {
            found.groups =
                Some(consumers.iter().filter_map(|consumer| passage(consumer, found)).collect());
        }
    }
}

/// `None` for a group that does not read the topic.
fn passage(consumer: &ConsumerGroup, found: &Found) -> Option<GroupPassage> {
    let on_topic = consumer.topics.get(&*found.topic)?;
    let has_passed = |(side, offset): &(Side, Option<i64>)| {
        on_topic
            .on(*side)
            .positions
            .get(&found.partition)
            .zip(*offset)
            .is_some_and(|(position, offset)| position.has_passed(offset))
    };
    let places = [(Side::Source, found.offset), (Side::Mirror, found.mirror_offset)];
    Some(GroupPassage {
        group: consumer.name.clone(),
        passed_on: places.into_iter().find(has_passed).map(|(side, _)| side),
    })
}
