//! Appends copies to one mirror partition for a command, and dead letters for those that it refuses.

use anyhow::{Context, Result, bail};

use super::migration::Migration;
use crate::batch::Codec;
use crate::clock::now_ms;
use crate::kafka::{DeliveryEnd, Producer};
use crate::mirror::{SourceTopic, fallback_form, first_form};
use crate::record::dead_letter::{self, Owner};
use crate::record::{Defect, Reason, Record};
use crate::state::Lock;

const BATCH_BYTES: usize = 512 << 10;

/// Writes whole batches, for as long as the lock is held.
pub(super) struct Sender<'a> {
    producer: Producer,
    /// What the target's properties ask for.
    codec: Option<Codec>,
    lock: Option<&'a Lock>,
}

impl<'a> Sender<'a> {
    pub fn new(migration: &Migration, lock: Option<&'a Lock>) -> Self {
        let producer = Producer::new(&migration.clusters().target);
        Self { producer, codec: migration.job().target().codec(), lock }
    }

    /// What to try in turn, where the source has this codec. A large record may fit only with another.
    pub fn codecs(&self, topic: &SourceTopic, source: Codec) -> Vec<Codec> {
        let mut codecs = topic
            .route
            .codec(self.codec)
            .map_or(vec![source, Codec::Gzip, Codec::Zstd], |chosen| vec![chosen]);
        codecs.dedup();
        codecs
    }

    /// The records are of one partition. Returns why the broker has rejected them, if it has.
    pub fn send(&mut self, records: &[Record], codecs: &[Codec]) -> Result<Option<Reason>> {
        let cannot_write = |why: &dyn std::fmt::Display| {
            format!("cannot write to `{}`: {why}. It is safe to run this again", records[0].topic)
        };
        let mut reason = Reason::RecordTooLarge;
        for codec in codecs {
            let is_allowed = || self.lock.is_none_or(Lock::is_held);
            match self.producer.deliver_while(&is_allowed, records, *codec) {
                Ok(DeliveryEnd::Acknowledged) => return Ok(None),
                Ok(DeliveryEnd::GivenUp) => bail!(cannot_write(&Lock::why_lapsed())),
                Err(error) => reason = error.rejection().with_context(|| cannot_write(&error))?,
            }
            if reason != Reason::RecordTooLarge {
                break;
            }
        }
        Ok(Some(reason))
    }
}

pub(super) struct Appender<'a> {
    topic: &'a SourceTopic,
    sender: Sender<'a>,
    /// The copies that wait, and their sources.
    copies: Vec<Record<'static>>,
    sources: Vec<Record<'static>>,
    bytes: usize,
    /// That of the first waiting source that has one.
    codec: Codec,
    refused: u64,
}

impl<'a> Appender<'a> {
    pub fn new(migration: &Migration, topic: &'a SourceTopic, lock: &'a Lock) -> Self {
        let sender = Sender::new(migration, Some(lock));
        Self {
            topic,
            sender,
            copies: Vec::new(),
            sources: Vec::new(),
            bytes: 0,
            codec: Codec::None,
            refused: 0,
        }
    }

    /// How many copies the mirror has refused, so that they became dead letters.
    pub fn refused(&self) -> u64 {
        self.refused
    }

    /// It is written by the next `flush` at the latest. `codec` is that of the source's batch.
    pub fn add(
        &mut self,
        source: Record<'static>,
        copy: Record<'static>,
        codec: Codec,
    ) -> Result<()> {
        if self.bytes + copy.size() > BATCH_BYTES {
            self.flush()?;
        }
        if self.codec == Codec::None {
            self.codec = codec;
        }
        self.bytes += copy.size();
        self.copies.push(copy);
        self.sources.push(source);
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        let (copies, sources) =
            (std::mem::take(&mut self.copies), std::mem::take(&mut self.sources));
        let codecs = self.sender.codecs(self.topic, std::mem::take(&mut self.codec));
        self.bytes = 0;
        if copies.is_empty() { Ok(()) } else { self.write(&copies, &sources, &codecs) }
    }

    /// A rejected batch is halved until the record that is at fault fails alone.
    fn write(&mut self, copies: &[Record], sources: &[Record], codecs: &[Codec]) -> Result<()> {
        let tried = if copies.len() == 1 { codecs } else { &codecs[..1] };
        match (self.sender.send(copies, tried)?, sources) {
            (None, _) => Ok(()),
            (Some(reason), [source]) => {
                self.refused += 1;
                self.set_aside(source, &Defect::rejected_by_mirror(reason))
            }
            (Some(_), _) => {
                let half = copies.len() / 2;
                self.write(&copies[..half], &sources[..half], codecs)?;
                self.write(&copies[half..], &sources[half..], codecs)
            }
        }
    }

    /// Writes a dead letter at once, in the fullest form that its topic takes.
    pub fn set_aside(&mut self, source: &Record, defect: &Defect) -> Result<()> {
        let (topic, partition) = (self.topic, self.topic.dead_letter_partition(source.partition));
        let limits =
            topic.dead_letters.as_ref().map(|found| found.config.limits()).unwrap_or_default();
        let owner = Owner {
            mirror: Some(&topic.route.mirror),
            cluster_id: topic.cluster_id.as_deref(),
            source_id: topic.source.id().map(AsRef::as_ref),
            topology: topic.route.writer(),
        };
        let mut form = first_form(source, defect, &limits, now_ms());
        loop {
            let mut letter = dead_letter::write(source, defect, form, &partition.topic, owner);
            letter.partition = partition.number;
            let Some(reason) =
                self.sender.send(&[letter], &self.sender.codecs(topic, Codec::None))?
            else {
                return Ok(());
            };
            form = fallback_form(form, reason, now_ms()).with_context(|| {
                format!(
                    "{partition} refuses the dead letter of offset {} as {reason}",
                    source.offset
                )
            })?;
        }
    }
}
