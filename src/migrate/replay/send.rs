//! Writes a replayed record to its mirror.

use anyhow::{Context, Result, bail};

use super::successors::Successors;
use super::{Attempt, Replay};
use crate::batch::Codec;
use crate::engine::refusal;
use crate::migrate::state::Lock;
use crate::mirror::SourceTopic;
use crate::record::{Reason, Record};

impl Replay<'_> {
    pub(super) fn send(
        &mut self,
        topic: &SourceTopic,
        mirrored: &Record,
        offset: i64,
        successors: Option<&mut Successors>,
    ) -> Result<Attempt> {
        if self.options.is_dry_run {
            return Ok(Attempt::WouldReplay);
        }
        let Some(successors) = successors else { return self.deliver(topic, mirrored) };
        successors.catch_up(&mut self.logs)?;
        if successors.supersedes(mirrored, offset) {
            return Ok(Attempt::Superseded);
        }
        let attempt = self.deliver(topic, mirrored)?;
        // Kafka has no conditional write, so a newer value can still arrive just before ours.
        let mut restored = None;
        while let Some(newer) =
            successors.overwritten(&mut self.logs, mirrored, restored.as_ref())?
        {
            tracing::warn!(
                topic = &*topic.route.source,
                "a newer value arrived while offset {offset} was replayed, and is written again after it"
            );
            if let Attempt::StillFailing { message, .. } = self.deliver(topic, &newer)? {
                bail!(
                    "cannot restore offset {} of `{}`: {message}",
                    newer.offset,
                    topic.route.mirror
                );
            }
            restored = Some(newer);
        }
        Ok(attempt)
    }

    /// One at a time, so that a rejection is known to be this record's and takes no other with it.
    fn deliver(&mut self, topic: &SourceTopic, record: &Record) -> Result<Attempt> {
        let mut reason = Reason::RecordTooLarge;
        for codec in self.codecs(topic) {
            let is_allowed = || self.lock.map_or(Ok(()), Lock::check);
            let Err(error) =
                self.producer.deliver_while(&is_allowed, std::slice::from_ref(record), codec)
            else {
                return Ok(Attempt::Replayed);
            };
            let mirror = &topic.route.mirror;
            reason = error.rejection().with_context(|| {
                format!("cannot write to `{mirror}`: {error}. It is safe to run the replay again")
            })?;
            if reason != Reason::RecordTooLarge {
                break;
            }
        }
        Ok(refusal(reason).into())
    }

    /// What to try in turn. A dead letter does not tell its source's codec, and a large record may
    /// fit the mirror only with one.
    pub(super) fn codecs(&self, topic: &SourceTopic) -> Vec<Codec> {
        match topic.route.codec(self.migration.job.target().codec()) {
            Some(chosen) => vec![chosen],
            None => vec![Codec::None, Codec::Gzip, Codec::Zstd],
        }
    }
}
