//! Finds out from a mirror how far mirroring had got, where the group's offset does not tell.
//!
//! Kafka drops a group's offsets with their topic, and when the group has been idle for a week. A
//! header is only a claim, so a copy counts once it has been held against its source record.

use std::ops::Range;

use anyhow::Result;

use super::audit::Boundary;
use super::identity::{Identity, Sameness, witness_of};
use super::log::{Log, Logs, Lookups};
use super::topics::SourceTopic;
use crate::protocol::Witness;
use crate::record::{Position, Record};
use crate::topology::WaitingProcessor;

/// How many of the mirror's last offsets are read. More are read only while those hold no copy.
const TAILS: [i64; 4] = [200, 5_000, 100_000, 1_000_000];

#[derive(Clone, Copy, Default)]
pub(crate) struct HistoryQuestion {
    pub wants_last_copy: bool,
    pub witness: Option<Witness>,
    /// Whether the two registries have the same ids is for the inquirer to say.
    pub wants_ids: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MirrorHistory {
    pub last_copy: LastCopy,
    /// In the source. Nothing from before it may be written again.
    pub promoted_at: Option<Position>,
    /// The mirror offset from which a survey looks for late copies and for producers' records.
    pub floor: Position,
    /// Somebody else has written to the mirror, and no promotion says that they may.
    pub has_other_producer: bool,
    /// The mirror has copies of records that the topology filters out, as another branch of its source would write.
    pub has_other_branch: bool,
    /// The source has another record than the witness at its offset, or should have one and has none.
    pub has_lost_witness: bool,
    /// The target's registry has other ids than those in the mirror.
    pub would_mix_ids: bool,
    /// The state topic knows this mirror as that of an earlier source of the same name.
    pub had_earlier_source: bool,
    /// One of the mirror's last records was found in today's source.
    pub has_confirmed_copy: bool,
}

impl MirrorHistory {
    /// Whether the mirror ends in an earlier source's records. Where today's is empty or has lost its
    /// first records, no comparison can tell, and only the state topic does.
    pub fn is_of_earlier_source(&self) -> bool {
        self.had_earlier_source && !self.has_confirmed_copy
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LastCopy {
    #[default]
    None,
    /// Mirroring had got this far.
    Before(Position),
    /// An earlier topic of the same name was mirrored.
    OfOtherTopic,
}

/// What a mirror record's claim is worth.
enum Claim {
    Confirmed,
    /// Its source record has expired, so nothing speaks against it.
    Expired,
    /// Compaction has removed its source record, so it cannot be written twice either.
    Compacted,
    Contradicted,
}

/// What the last records of a mirror show.
#[derive(Default)]
struct Tail {
    /// The highest source offset that is believed, with the mirror offset of its first copy.
    highest: Option<(i64, i64)>,
    /// The highest source offset that a replay has delivered. The committed position had passed it.
    highest_replay: Option<i64>,
    /// The highest claim that nothing has contradicted.
    highest_possible: Option<i64>,
    is_contradicted: bool,
    has_confirmed_copy: bool,
    has_filtered_copy: bool,
    first_foreign: Option<Position>,
}

impl HistoryQuestion {
    pub(super) fn answer<L: Log>(
        self,
        topic: &SourceTopic,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        promotion: Option<Boundary>,
    ) -> Result<MirrorHistory> {
        let mut history = MirrorHistory {
            promoted_at: promotion.map(|at| at.source),
            ..MirrorHistory::default()
        };
        if let Some(witness) = self.witness {
            history.has_lost_witness = has_lost(topic, &mut logs.source, witness)?;
        }
        if !self.wants_last_copy {
            return Ok(history);
        }
        let (source, mirror) = (logs.source.bounds(), logs.mirror.bounds());
        // A source that ends before its boundary is not the one that was promoted.
        let boundary = promotion.filter(|at| at.source <= source.end);
        let Boundary { source: known_to, mirror: read_from } =
            boundary.unwrap_or(Boundary { source: Position::default(), mirror: mirror.start });
        let mut tail = Tail::default();
        for length in TAILS.into_iter().filter(|_| boundary.is_none() || known_to < source.end) {
            let from = read_from.max(Position::before(mirror.end.next_offset() - length));
            tail = Tail::read(topic, logs, processor, from..mirror.end, known_to)?;
            if tail.highest.is_some() || from == read_from {
                break;
            }
        }
        let last_settled = tail.highest.map(|(offset, _)| offset).max(tail.highest_replay);
        history.last_copy = match (last_settled, boundary) {
            _ if tail.is_contradicted => LastCopy::OfOtherTopic,
            (Some(offset), _) => LastCopy::Before(Position::after(offset)),
            (None, Some(boundary)) => LastCopy::Before(boundary.source),
            (None, None) => LastCopy::None,
        };
        let after_copies = tail
            .highest
            .filter(|_| boundary.is_none())
            .map_or(read_from, |(_, at)| Position::after(at));
        history.floor = after_copies.min(tail.first_foreign.unwrap_or(Position::MAX));
        history.has_confirmed_copy = tail.has_confirmed_copy;
        history.has_other_producer = promotion.is_none() && tail.first_foreign.is_some();
        history.has_other_branch = promotion.is_none() && tail.has_filtered_copy;
        Ok(history)
    }
}

impl Tail {
    /// Claims before `known_to` are passed over.
    fn read<L: Log>(
        topic: &SourceTopic,
        logs: &mut Logs<L>,
        processor: &mut WaitingProcessor,
        range: Range<Position>,
        known_to: Position,
    ) -> Result<Self> {
        let (mut tail, mut lookups) = (Self::default(), Lookups::default());
        logs.mirror.seek(range)?;
        while let Some(mirrored) = logs.mirror.read()? {
            let Some(origin) = logs.origin(&mirrored) else {
                if !logs.is_of_predecessor(&mirrored) {
                    tail.first_foreign.get_or_insert(Position::before(mirrored.offset));
                }
                continue;
            };
            if known_to.has_passed(origin.offset()) {
                continue;
            }
            let offset = origin.offset();
            let claim = if logs.source.bounds().start.has_passed(offset) {
                Claim::Expired
            } else if logs.source.bounds().end.has_passed(offset) {
                let source = lookups.record_at(&mut logs.source, offset)?;
                let claim = Claim::judge(topic, source.as_ref(), &mirrored, processor)?;
                if let (Claim::Confirmed, Some(source)) = (&claim, &source) {
                    tail.has_filtered_copy |=
                        !origin.is_mended() && processor.is_filtered(source)?;
                }
                claim
            } else {
                Claim::Contradicted
            };
            if !origin.is_out_of_turn() {
                tail.add(claim, offset, mirrored.offset);
            } else if matches!(claim, Claim::Confirmed) {
                // Copies of later records may lie before it, so it does not end the search.
                tail.highest_replay = tail.highest_replay.max(Some(offset));
            }
        }
        Ok(tail)
    }

    fn add(&mut self, claim: Claim, offset: i64, mirror_offset: i64) {
        match claim {
            // A forwarded header repeats an earlier offset, so this is another producer's record.
            Claim::Contradicted if Some(offset) <= self.highest_possible => {
                self.first_foreign.get_or_insert(Position::before(mirror_offset));
                return;
            }
            Claim::Contradicted => return self.is_contradicted = true,
            // What came before it was of an earlier source, and mirroring has since begun anew.
            Claim::Confirmed if self.is_contradicted => *self = Self::default(),
            Claim::Confirmed | Claim::Expired | Claim::Compacted => {}
        }
        self.has_confirmed_copy |= matches!(claim, Claim::Confirmed);
        self.highest_possible = self.highest_possible.max(Some(offset));
        if !matches!(claim, Claim::Compacted)
            && self.highest.is_none_or(|(highest, _)| highest < offset)
        {
            self.highest = Some((offset, mirror_offset));
        }
    }
}

impl Claim {
    fn judge(
        topic: &SourceTopic,
        source: Option<&Record>,
        mirrored: &Record,
        processor: &mut WaitingProcessor,
    ) -> Result<Self> {
        let Some(source) = source else {
            return Ok(if topic.may_have_holes() { Self::Compacted } else { Self::Contradicted });
        };
        let identity = Identity::of(topic, source, processor)?;
        Ok(match identity.compare(topic, mirrored) {
            Sameness::Same => Self::Confirmed,
            // The topology may have changed. Keys alone prove nothing, since many records have none.
            Sameness::Unknown if identity.has_time() => Self::Confirmed,
            Sameness::Unknown | Sameness::Different => Self::Contradicted,
        })
    }
}

fn has_lost(topic: &SourceTopic, source: &mut impl Log, witness: Witness) -> Result<bool> {
    if !source.bounds().end.has_passed(witness.offset) {
        return Ok(true);
    }
    Ok(match source.record_at(witness.offset)? {
        Some(found) => witness_of(&found) != witness,
        None => !topic.may_have_holes() && !source.has_expired(witness.offset)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{COMPACTED, Topics, broken_order, order, processor};

    /// Ten records, each with a key and a time of its own.
    fn mirrored(settings: &[(&str, &str)]) -> Topics {
        let mut topics = Topics::new(settings, settings);
        for serial in 0..10 {
            topics.mirror(order(serial).with_key(serial.to_string()).with_timestamp(serial + 10));
        }
        topics
    }

    fn ask(
        topics: &mut Topics,
        witness: Option<Witness>,
        promotion: Option<Boundary>,
    ) -> MirrorHistory {
        let question = HistoryQuestion { wants_last_copy: true, witness, wants_ids: false };
        question
            .answer(&topics.topic, &mut topics.logs, &mut processor(&topics.topic), promotion)
            .unwrap()
    }

    fn before(offset: i64) -> LastCopy {
        LastCopy::Before(Position::before(offset))
    }

    #[test]
    fn neither_a_late_duplicate_nor_a_replay_hides_the_highest_copy() {
        let mut topics = mirrored(&[]);
        let letter = topics.set_aside(order(10));
        topics.mirror(order(11));
        topics.append_copy(&topics.logs.source.records[3].clone());
        topics.replay(&letter);
        let history = ask(&mut topics, None, None);
        assert_eq!((history.last_copy, history.floor), (before(12), Position::before(11)));
        assert!(!history.has_other_producer);
    }

    #[test]
    fn a_replayed_record_is_not_mirrored_again() {
        let mut topics = mirrored(&[]);
        let letter = topics.set_aside(order(10));
        topics.replay(&letter);
        assert_eq!(ask(&mut topics, None, None).last_copy, before(11));
    }

    #[test]
    fn forwarded_headers_are_a_producers_however_many_follow_the_last_copy() {
        let mut topics = mirrored(&[]);
        let forwarded = topics.logs.mirror.records[5].clone().with_timestamp(99);
        for _ in 0..TAILS[0] + 1 {
            topics.logs.mirror.append(forwarded.clone());
        }
        let history = ask(&mut topics, None, None);
        assert_eq!((history.last_copy, history.has_other_producer), (before(10), true));
    }

    #[test]
    fn a_promotion_speaks_for_copies_that_have_left_the_mirror() {
        let mut topics = mirrored(COMPACTED);
        let boundary = Boundary { source: Position::before(10), mirror: Position::before(10) };
        topics.logs.mirror.append(Record::new("", "native"));
        topics.logs.mirror.expire_before(10);
        let history = ask(&mut topics, None, Some(boundary));
        assert_eq!((history.last_copy, history.has_other_producer), (before(10), false));
        topics.mirror(order(10).with_timestamp(50));
        let history = ask(&mut topics, None, Some(boundary));
        assert_eq!((history.last_copy, history.floor), (before(11), boundary.mirror));
    }

    #[test]
    fn a_copy_whose_source_was_compacted_away_leaves_the_one_before_it() {
        let mut topics = mirrored(COMPACTED);
        topics.logs.source.append(order(10).with_key("9"));
        topics.logs.source.compact(|| false);
        assert_eq!(ask(&mut topics, None, None).last_copy, before(9));
    }

    #[test]
    fn a_source_that_was_created_again_is_told_until_it_is_mirrored_anew() {
        let mut topics = mirrored(&[]);
        let witness = Some(witness_of(&topics.logs.source.records[2]));
        assert!(!ask(&mut topics, witness, None).has_lost_witness);
        topics.recreate_source();
        let sources = Vec::from_iter(
            (0..20)
                .map(|serial| topics.logs.source.append(broken_order(serial).with_timestamp(70))),
        );
        let history = ask(&mut topics, witness, None);
        assert_eq!((history.last_copy, history.has_lost_witness), (LastCopy::OfOtherTopic, true));
        topics.logs.source.records[0] =
            Record { offset: sources[0].offset, ..order(0).with_timestamp(70) };
        topics.append_copy(&topics.logs.source.records[0].clone());
        assert_eq!(ask(&mut topics, None, None).last_copy, before(1));
    }
}
