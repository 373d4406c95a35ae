//! Decides where a partition starts, and refuses to step over a gap.

use crate::engine::condition::{Halt, HaltCause};
use crate::engine::tuning::Tuning;
use crate::mirror::{Bounds, Break, BreakKind, Continuity, MirrorHistory, SourceTopic, StartAt};
use crate::protocol::{Checkpoint, EpochEnd, Floors, MirrorUse, Span, TopicStamp};
use crate::record::{Bookmark, Position};

/// All that has been found out about a partition.
pub struct Evidence<'a> {
    pub topic: &'a SourceTopic,
    pub checkpoint: Option<&'a Checkpoint>,
    pub source: Span,
    /// Where `start_at` points.
    pub first: Position,
    /// Where the leader's log leaves the checkpoint's epoch, if that is an earlier one.
    pub epoch_end: Option<EpochEnd>,
    /// The high watermarks of the outputs, where they were asked for.
    pub mirror_end: Option<Position>,
    pub dead_letters_end: Option<Position>,
    pub history: MirrorHistory,
}

impl Evidence<'_> {
    pub fn decide(&self, tuning: &Tuning) -> Result<Checkpoint, Halt> {
        let Some(checkpoint) = self.checkpoint else {
            if self.may_start_at_end(tuning) {
                let mut fresh = self.fresh(tuning, self.first);
                fresh.topics.began_at = Some(self.first);
                return Ok(fresh);
            }
            return Ok(self.fresh(tuning, self.without_checkpoint(tuning)?));
        };
        let bounds = Bounds {
            source: self.source.clone(),
            epoch_end: self.epoch_end,
            mirror_end: self.mirror_end,
        };
        let broken = match Continuity::judge(self.topic, checkpoint, &bounds, &tuning.accept_gaps) {
            Continuity::Continues => {
                return Ok(self.stamped(tuning, checkpoint.bookmark(), checkpoint));
            }
            Continuity::Broken(broken) => broken,
        };
        let began_at = checkpoint.topics.began_at.filter(|position| {
            *position <= self.source.to && !self.topic.is_recreated_since(checkpoint)
        });
        let kind = broken.kind();
        let position = self.cross(broken, self.first_again(tuning, began_at))?;
        Ok(match kind {
            BreakKind::Expired | BreakKind::Truncated => {
                self.stamped(tuning, Bookmark::at(position), checkpoint)
            }
            BreakKind::SourceRecreated | BreakKind::MirrorRecreated => {
                let mut fresh = self.fresh(tuning, position);
                fresh.topics.began_at = began_at;
                fresh
            }
        })
    }

    /// `start_at: latest` skips records, and an audit accepts that. So any sign of a past forbids it.
    fn may_start_at_end(&self, tuning: &Tuning) -> bool {
        tuning.start_at == StartAt::Latest
            && self.source.partition.number < self.topic.partitions_at_start
            && !self.has_written_mirror()
            && !self.topic.was_recreated
            && !self.is_accepted_as_new(tuning)
    }

    fn without_checkpoint(&self, tuning: &Tuning) -> Result<Position, Halt> {
        use MirrorHistory::{Foreign, Mirrored, Nothing, OtherTopic, Unconfirmed};
        let is_latest = tuning.start_at == StartAt::Latest;
        let first = self.first_again(tuning, None);
        if self.topic.was_recreated || self.history == OtherTopic {
            return self.cross(self.source_recreated(tuning), first);
        }
        if let Mirrored(position) | Unconfirmed(position) = self.history
            && let Some(gap) = Break::expired(&self.source, position, &tuning.accept_gaps)
        {
            return self.cross(gap, first);
        }
        match self.history {
            _ if is_latest && self.is_accepted_as_new(tuning) => Ok(first),
            Mirrored(position) if is_latest => Ok(position),
            Mirrored(position) | Unconfirmed(position) => {
                self.warn(format_args!(
                    "the group has no offset but the mirror has records up to {position}; they will be mirrored again"
                ));
                Ok(first)
            }
            // The end could skip records, and the start would put old values after the other producer's.
            Foreign if is_latest => Err(Halt::new(
                HaltCause::Gap,
                "the group has no offset and another producer wrote the mirror's last record, so `start_at: latest` cannot tell what is mirrored already. Give the time to start from as `start_at`, and restart",
            )),
            Nothing if self.has_written_mirror() => {
                self.warn(format_args!(
                    "the group has no offset and the mirror's records have expired; starting again at {first}"
                ));
                Ok(first)
            }
            Foreign | Nothing | OtherTopic => Ok(first),
        }
    }

    fn has_written_mirror(&self) -> bool {
        self.mirror_end > Some(Position::default())
    }

    fn is_accepted_as_new(&self, tuning: &Tuning) -> bool {
        self.source_recreated(tuning).is_named_in(&tuning.accept_gaps)
    }

    /// Where mirroring starts over. Under `latest` the end has moved on since the first start, and
    /// would pass over what came meanwhile.
    fn first_again(&self, tuning: &Tuning, began_at: Option<Position>) -> Position {
        if tuning.start_at == StartAt::Latest {
            self.source.from.max(began_at.unwrap_or_default())
        } else {
            self.first
        }
    }

    fn source_recreated(&self, tuning: &Tuning) -> Break {
        Break::source_recreated(self.topic, &self.source, &tuning.accept_gaps)
    }

    /// Where to go on behind a break, if the topology accepts it. `first` is where to start over.
    fn cross(&self, broken: Break, first: Position) -> Result<Position, Halt> {
        if !broken.is_accepted() {
            return Err(broken.into());
        }
        self.warn(format_args!("{broken}"));
        Ok(broken.resume().unwrap_or(first))
    }

    fn fresh(&self, tuning: &Tuning, position: Position) -> Checkpoint {
        self.stamped(tuning, Bookmark::at(position), &Checkpoint::default())
    }

    /// What the partition's commits say from now on. While the mirror is absent, what `earlier`
    /// knows about it must last.
    fn stamped(&self, tuning: &Tuning, bookmark: Bookmark, earlier: &Checkpoint) -> Checkpoint {
        let mut topics =
            TopicStamp { source_id: self.topic.source.id().cloned(), ..earlier.topics.clone() };
        if let Some(mirror) = &self.topic.mirror {
            topics.mirror_id.clone_from(&mirror.info.id);
        }
        if let Some(end) = self.mirror_end {
            topics.mirror_use =
                if end > Position::default() { MirrorUse::Used } else { MirrorUse::Unused };
        }
        let mut floors = if topics.mirror_id == earlier.topics.mirror_id {
            earlier.floors
        } else {
            Floors::default()
        };
        if tuning.mode.keeps_floors() {
            floors.mirror = floors.mirror.or(self.mirror_end);
            floors.dead_letters = floors.dead_letters.or(self.dead_letters_end);
        }
        let Bookmark { position, leader_epoch } = bookmark;
        Checkpoint { position, leader_epoch, topics, floors, ..Checkpoint::default() }
    }

    fn warn(&self, message: std::fmt::Arguments) {
        let partition = &self.source.partition;
        tracing::warn!(topic = &*partition.topic, partition = partition.number, "{message}");
    }
}
