//! Writes a replayed record to its mirror.

use anyhow::{Context, Result, bail};

use crate::batch::Codec;
use crate::kafka::{DeliveryEnd, KafkaLog, Producer};
use crate::migrate::dead_letters::outcome::ReplayOutcome;
use crate::migrate::migration::Migration;
use crate::mirror::{LetterId, Letters, Logs, SourceTopic, overwritten};
use crate::record::{Defect, Reason, Record};
use crate::state::Lock;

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

    /// One at a time, so that a rejection is known to be this record's and takes no other with it.
    pub fn deliver(&mut self, topic: &SourceTopic, record: &Record) -> Result<ReplayOutcome> {
        let cannot_write = |why: &dyn std::fmt::Display| {
            let mirror = &topic.route.mirror;
            format!("cannot write to `{mirror}`: {why}. It is safe to run the replay again")
        };
        let mut reason = Reason::RecordTooLarge;
        for codec in self.codecs(topic) {
            let is_allowed = || self.lock.is_none_or(Lock::is_held);
            match self.producer.deliver_while(&is_allowed, std::slice::from_ref(record), codec) {
                Ok(DeliveryEnd::Acknowledged) => return Ok(ReplayOutcome::Replayed),
                Ok(DeliveryEnd::GivenUp) => bail!(cannot_write(&Lock::why_lapsed())),
                Err(error) => reason = error.rejection().with_context(|| cannot_write(&error))?,
            }
            if reason != Reason::RecordTooLarge {
                break;
            }
        }
        Ok(Defect::rejected_by_mirror(reason).into())
    }

    /// Kafka has no conditional write, so a newer value can arrive just before ours. That value is
    /// then written again. `logs` have been read to their ends.
    pub fn deliver_to_table(
        &mut self,
        topic: &SourceTopic,
        record: &Record,
        logs: &mut Logs<KafkaLog>,
        letters: &mut Letters,
        id: LetterId,
    ) -> Result<ReplayOutcome> {
        let outcome = self.deliver(topic, record)?;
        let mut restored = None;
        while let Some(newer) = overwritten(logs, letters, id, record, restored.as_ref())? {
            let (mirror, offset) = (&topic.route.mirror, newer.offset);
            tracing::warn!(
                topic = &*topic.route.source,
                "a newer value arrived at offset {offset} of `{mirror}` during a replay, and is written again after it"
            );
            if let ReplayOutcome::StillFailing { message, .. } = self.deliver(topic, &newer)? {
                bail!("cannot restore offset {offset} of `{mirror}`: {message}");
            }
            restored = Some(newer);
        }
        Ok(outcome)
    }

    /// What to try in turn. A dead letter does not tell its source's codec, and a large record may
    /// fit the mirror only with one.
    pub fn codecs(&self, topic: &SourceTopic) -> Vec<Codec> {
        match topic.route.codec(self.codec) {
            Some(chosen) => vec![chosen],
            None => vec![Codec::None, Codec::Gzip, Codec::Zstd],
        }
    }
}
