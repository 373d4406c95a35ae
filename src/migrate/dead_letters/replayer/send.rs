//! Writes a replayed record to its mirror.

use anyhow::{Result, bail};

use crate::batch::Codec;
use crate::kafka::KafkaLog;
use crate::log;
use crate::migrate::appender::Sender;
use crate::migrate::dead_letters::outcome::ReplayOutcome;
use crate::mirror::{LetterId, Letters, Logs, SourceTopic, overwritten};
use crate::record::{Defect, Record};

/// One at a time, so that a rejection is known to be this record's and takes no other with it.
pub(super) fn deliver(
    sender: &mut Sender,
    topic: &SourceTopic,
    record: &Record,
) -> Result<ReplayOutcome> {
    // A dead letter does not tell its source's codec.
    let rejection =
        sender.send(std::slice::from_ref(record), &sender.codecs(topic, Codec::None))?;
    Ok(rejection
        .map_or(ReplayOutcome::Replayed, |reason| Defect::rejected_by_mirror(reason).into()))
}

/// Kafka has no conditional write, so a newer value can arrive just before ours. That value is
/// then written again. `logs` have been read to their ends.
pub(super) fn deliver_to_table(
    sender: &mut Sender,
    topic: &SourceTopic,
    record: &Record,
    logs: &mut Logs<KafkaLog>,
    letters: &mut Letters,
    id: LetterId,
) -> Result<ReplayOutcome> {
    let outcome = deliver(sender, topic, record)?;
    let mut restored = None;
    while let Some(newer) = overwritten(logs, letters, id, record, restored.as_ref())? {
        let (mirror, offset) = (&topic.route.mirror, newer.offset);
        log::warn!(
            topic = &*topic.route.source,
            "a newer value arrived at offset {offset} of `{mirror}` during a replay, and is written again after it"
        );
        if let ReplayOutcome::StillFailing { message, .. } = deliver(sender, topic, &newer)? {
            bail!("cannot restore offset {offset} of `{mirror}`: {message}");
        }
        restored = Some(newer);
    }
    Ok(outcome)
}
