//! A group's position in a source as a position in its mirror, and back.
//!
//! The rule is that a group never skips a record that it has not read. Where it cannot go on
//! exactly, it reads some records again, and where that does not help, the move is refused.
//!
//! Both ways need to know the whole mirror partition. Nothing less shows that no producer has written
//! straight to it, or that an unread record is only a duplicate. What an audit has seen is not read again.

mod backwards;
mod claims;
mod forwards;
mod shortcut;
#[cfg(test)]
mod tests;

use anyhow::Result;
use rangemap::RangeSet;

use self::claims::{Checker, Claims, RisingRun};
use self::forwards::Forwards;
use self::shortcut::Shortcuts;
use super::audit::SoundPoint;
use super::log::{Log, Logs};
use super::topics::SourceTopic;
use crate::record::Position;
use crate::topology::WaitingProcessor;

/// Where a group goes on, or a sentence that says why it cannot and what to do.
pub(crate) type Translated = Result<Landing, String>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Landing {
    pub position: Position,
    /// How many records from there on the group has had already, or gets twice.
    pub repeats: u64,
    /// Source records that the group has not read and will not get.
    pub unseen_dead_letters: RangeSet<i64>,
}

/// Translates the positions of any number of groups in one partition.
pub(crate) struct Translator<'a, L> {
    logs: &'a mut Logs<L>,
    topic: &'a SourceTopic,
    processor: WaitingProcessor<'a>,
    /// How far the topology has got.
    committed: Option<Position>,
    /// The source offsets that have a dead letter.
    dead_letters: &'a RangeSet<i64>,
    claims: Claims,
    shortcuts: Option<Shortcuts<'a>>,
}

impl<'a, L: Log> Translator<'a, L> {
    pub fn new(
        logs: &'a mut Logs<L>,
        topic: &'a SourceTopic,
        processor: WaitingProcessor<'a>,
        committed: Option<Position>,
        dead_letters: &'a RangeSet<i64>,
    ) -> Self {
        let claims = Claims::Unchecked(RisingRun::default());
        Self { logs, topic, processor, committed, dead_letters, claims, shortcuts: None }
    }

    /// Lets it rely on an audit of these logs, unless the mirror has false claims.
    pub fn rely_on(&mut self, audited: &'a SoundPoint) -> Result<()> {
        let (Some(disorder), end) = (&audited.disorder, audited.mirror.position) else {
            return Ok(());
        };
        // The audit's last records are checked too, since old brokers have no topic ids.
        let from = Position::before(end.next_offset().saturating_sub_unsigned(L::NEAR));
        if end <= self.logs.mirror.bounds().end
            && self.checker().find_false_claims(from)?.is_empty()
        {
            self.claims = Claims::Checked(RangeSet::new());
            self.shortcuts = Some(Shortcuts::new(disorder, end));
        }
        Ok(())
    }

    /// For groups that have read the source up to these positions, which are sorted.
    pub fn forwards(&mut self, positions: &[Position]) -> Result<Forwards> {
        assert!(positions.is_sorted());
        let found = self.scan_forwards(positions)?;
        if self.has_believed_false_claims()? { self.scan_forwards(positions) } else { Ok(found) }
    }

    /// For a group that has read the mirror up to `position`, and before that the source up to
    /// `earlier`.
    pub fn backwards(
        &mut self,
        position: Position,
        earlier: Option<Position>,
    ) -> Result<Translated> {
        let mirror = self.logs.mirror.bounds();
        if position < mirror.start {
            return Ok(Err(format!(
                "the mirror has expired past the group: it starts at {}, and the group is at {position}. Nothing tells which source records the group has read, so set its offset on the source yourself",
                mirror.start
            )));
        }
        if position > mirror.end {
            return Ok(Err(format!(
                "the group is at {position}, past the mirror's end at {}, so its offset is not about this mirror. Set its offset on the source yourself",
                mirror.end
            )));
        }
        let found = self.scan_backwards(position, earlier)?;
        if self.has_believed_false_claims()? {
            self.scan_backwards(position, earlier)
        } else {
            Ok(found)
        }
    }

    fn has_believed_false_claims(&mut self) -> Result<bool> {
        let mut claims = std::mem::replace(&mut self.claims, Claims::Checked(RangeSet::new()));
        let has_false_ones = claims.check(self.checker())?;
        self.claims = claims;
        Ok(has_false_ones)
    }

    fn checker(&mut self) -> Checker<'_, 'a, L> {
        Checker {
            logs: self.logs,
            topic: self.topic,
            processor: &mut self.processor,
            committed: self.committed.unwrap_or_default(),
        }
    }
}
