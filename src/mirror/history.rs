//! Finds out from a mirror's last record how far mirroring had got.
//!
//! Kafka drops a group's offsets with their topic, and when the group has been idle for a week. The
//! mirror then tells whether this is still the topic that was being mirrored.

use super::identity::{Identity, Sameness};
use super::origin::Origin;
use super::topics::SourceTopic;
use crate::protocol::Span;
use crate::record::{Position, Record};

/// What a mirror's last record tells, where the group has no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MirrorHistory {
    /// The mirror is empty.
    Nothing,
    /// The record does not come from this partition.
    Foreign,
    /// Mirroring had got this far.
    Mirrored(Position),
    /// Mirroring had got this far, but perhaps in an earlier topic of the same name.
    Unconfirmed(Position),
    /// An earlier topic of the same name was mirrored.
    OtherTopic,
}

/// Asked about a partition that has no committed offset, although its mirror has records.
pub(crate) struct HistoryQuestion {
    pub topic: SourceTopic,
    pub source: Span,
    pub mirror: Span,
}

impl HistoryQuestion {
    /// A replay comes after later records, so it does not tell how far mirroring had got.
    pub fn is_evidence(&self, mirrored: &Record) -> bool {
        Origin::of(mirrored, &self.source.partition).is_none_or(|origin| !origin.is_replay())
    }

    /// `last` is the mirror's last record that is evidence.
    pub fn answer<E>(
        &self,
        last: Option<&Record>,
        source_record_at: impl FnOnce(i64) -> Result<Option<Record<'static>>, E>,
    ) -> Result<MirrorHistory, E> {
        let origin = last.and_then(|last| Origin::of(last, &self.source.partition));
        let (Some(last), Some(origin)) = (last, origin) else { return Ok(MirrorHistory::Foreign) };
        if !self.source.to.has_passed(origin.offset()) {
            return Ok(MirrorHistory::OtherTopic);
        }
        let position = Position::after(origin.offset());
        if self.source.from.has_passed(origin.offset()) {
            return Ok(MirrorHistory::Mirrored(position));
        }
        let Some(original) = source_record_at(origin.offset())? else {
            return Ok(MirrorHistory::Unconfirmed(position));
        };
        let identity = Identity::unprocessed(&self.topic, &original);
        Ok(if identity.compare(&self.topic, last) == Sameness::Different {
            MirrorHistory::OtherTopic
        } else if identity.has_time() {
            MirrorHistory::Mirrored(position)
        } else {
            // Keys alone prove nothing, since many records have none.
            MirrorHistory::Unconfirmed(position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{copy_of, order, topic};

    #[test]
    fn the_last_record_is_held_against_its_source() {
        use MirrorHistory::{Foreign, Mirrored, OtherTopic, Unconfirmed};
        let topic = topic(&[], &[]);
        let (from, to) = (Position::before(10), Position::before(20));
        let source = Span { partition: topic.partition(0), from, to };
        let question = HistoryQuestion { topic, mirror: source.clone(), source };
        let record = |offset, timestamp| Record { offset, timestamp, ..order(1) };
        let copy = |offset, timestamp| copy_of(&question.topic, &record(offset, timestamp));
        let after = Position::after;
        let cases = [
            (Record::new("s.mirror", "a producer's"), None, Foreign),
            (copy(20, Some(5)), None, OtherTopic),
            (copy(3, Some(5)), None, Mirrored(after(3))),
            (copy(15, Some(5)), None, Unconfirmed(after(15))),
            (copy(15, Some(5)), Some(record(15, Some(5))), Mirrored(after(15))),
            (copy(15, Some(5)), Some(record(15, Some(6))), OtherTopic),
            (copy(15, Some(5)), Some(record(15, Some(5)).with_key("k")), OtherTopic),
            (copy(15, None), Some(record(15, None)), Unconfirmed(after(15))),
        ];
        for (last, original, expected) in cases {
            assert_eq!(question.answer(Some(&last), |_| Ok::<_, ()>(original)), Ok(expected));
        }
    }
}
