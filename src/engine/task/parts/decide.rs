//! Decides where a partition starts, and refuses to step over a gap.

use crate::engine::condition::{Halt, HaltCause};
use crate::engine::tuning::Tuning;
use crate::log;
use crate::mirror::{
    Bounds, Break, BreakKind, Continuity, LastCopy, MirrorHistory, SourceTopic, StartAt,
};
use crate::protocol::{Checkpoint, EpochEnd, MirrorUse, Span, TopicStamp, WrittenBy};
use crate::record::{Bookmark, Position};

/// After offsets were lost. To read further back would hold up new records for what an audit finds too.
const REREAD_OFFSETS: i64 = 100_000;

/// All that has been found out about a partition.
pub struct Evidence<'a> {
    pub topic: &'a SourceTopic,
    pub checkpoint: Option<&'a Checkpoint>,
    pub source: Span,
    /// Where `start_at` points.
    pub first: Position,
    /// Where the leader's log leaves the checkpoint's epoch, if that is an earlier one.
    pub epoch_end: Option<EpochEnd>,
    /// The outputs' offsets, where they were asked for.
    pub mirror_end: Option<Position>,
    pub dead_letters_start: Option<Position>,
    pub dead_letters_end: Option<Position>,
    pub history: MirrorHistory,
    pub has_readable_table: bool,
    pub now_ms: i64,
}

impl Evidence<'_> {
    pub fn decide(&self, tuning: &Tuning) -> Result<Checkpoint, Halt> {
        if self.history.would_mix_ids {
            return Err(Halt::new(HaltCause::TargetUnwritable, self.topic.why_ids_would_mix()));
        }
        let mut next = match self.checkpoint {
            Some(checkpoint) => {
                self.with_checkpoint(tuning, &self.not_before_promotion(checkpoint))?
            }
            None => self.without_checkpoint(tuning)?,
        };
        next.is_backfill &= next.position < self.source.to;
        next.mirrored_to.take_if(|mirrored_to| *mirrored_to <= next.position);
        Ok(next)
    }

    fn not_before_promotion(&self, checkpoint: &Checkpoint) -> Checkpoint {
        match self
            .history
            .promoted_at
            .filter(|at| checkpoint.position < *at && *at <= self.source.to)
        {
            None => checkpoint.clone(),
            Some(position) => {
                self.warn(format_args!(
                    "the group's offset is {}, and the topic was promoted at {position}. It goes on from there, since older records could replace its producers'; see `metamirror promote --undo`",
                    checkpoint.position
                ));
                Checkpoint { position, leader_epoch: None, ..checkpoint.clone() }
            }
        }
    }

    fn with_checkpoint(
        &self,
        tuning: &Tuning,
        checkpoint: &Checkpoint,
    ) -> Result<Checkpoint, Halt> {
        let bounds = Bounds {
            source: self.source.clone(),
            epoch_end: self.epoch_end,
            mirror_end: self.mirror_end,
        };
        let broken = match Continuity::judge(self.topic, checkpoint, &bounds, &tuning.accept_gaps) {
            Continuity::Broken(broken) => broken,
            Continuity::Continues if self.history.has_lost_witness => self.source_recreated(tuning),
            Continuity::Continues => {
                let mut next = self.stamped(tuning, checkpoint.bookmark(), checkpoint);
                if let (true, LastCopy::Before(mirrored_to)) =
                    (checkpoint.is_copy, self.history.last_copy)
                {
                    next.mirrored_to = Some(mirrored_to);
                }
                return Ok(next);
            }
        };
        let kind = broken.kind();
        let began_at = checkpoint.topics.began_at.filter(|position| {
            *position <= self.source.to
                && kind != BreakKind::SourceRecreated
                && !self.topic.is_recreated_since(checkpoint)
        });
        // Writes go by name, so a new mirror can get some before the partition has noticed it.
        if kind == BreakKind::MirrorRecreated
            && broken.is_accepted()
            && matches!(self.history.last_copy, LastCopy::Before(reached) if reached >= checkpoint.position)
        {
            let detail = format!(
                "the new `{}` has got later records already, and filling it behind them would break their order. Delete it once more, and restart",
                self.topic.route.mirror
            );
            return Err(Halt::new(HaltCause::MirrorRecreated, detail));
        }
        let position = self.cross(broken, self.first_again(tuning, began_at))?;
        if matches!(kind, BreakKind::Expired | BreakKind::Truncated) {
            let mirrored_to = checkpoint.mirrored_to.filter(|_| kind == BreakKind::Expired);
            return Ok(Checkpoint {
                witness: None,
                mirrored_to,
                ..self.stamped(tuning, Bookmark::at(position), checkpoint)
            });
        }
        let mut fresh = self.fresh(tuning, position);
        fresh.topics.began_at = began_at;
        Ok(fresh)
    }

    /// `start_at: latest` skips records, and an audit accepts that. So any sign of a past forbids it.
    fn may_start_at_end(&self, tuning: &Tuning) -> bool {
        tuning.start_at == StartAt::Latest
            && self.source.partition.number < self.topic.partitions_at_start
            && !self.has_written_mirror()
            && !self.topic.was_recreated
            && !self.is_accepted_as_new(tuning)
    }

    fn without_checkpoint(&self, tuning: &Tuning) -> Result<Checkpoint, Halt> {
        if self.may_start_at_end(tuning) {
            let mut fresh = self.fresh(tuning, self.first);
            fresh.topics.began_at = Some(self.first);
            return Ok(fresh);
        }
        let first = self.first_again(tuning, None);
        if self.topic.was_recreated || self.history.is_of_earlier_source() {
            return Ok(self.fresh(tuning, self.cross(self.source_recreated(tuning), first)?));
        }
        if self.history.last_copy == LastCopy::OfOtherTopic {
            let broken = self.source_recreated(tuning).or_of_another_topology();
            return Ok(self.fresh(tuning, self.cross(broken, first)?));
        }
        let mut resume = first;
        let reached = match self.history.last_copy {
            LastCopy::Before(reached) => Some(reached),
            // A successor commits nothing while it waits, and its source can expire meanwhile.
            _ => (self.topic.route.predecessor().is_some() && tuning.start_at == StartAt::Earliest)
                .then(Position::default),
        };
        if let Some(reached) = reached {
            match Break::expired(&self.source, reached, &tuning.accept_gaps) {
                Some(gap) => resume = self.cross(gap, first)?,
                None => resume = resume.max(reached),
            }
        }
        if self.history.has_other_branch {
            self.cross(Break::other_branch(self.topic, resume, &tuning.accept_gaps), resume)?;
        }
        if self.history.has_other_producer && resume < self.source.to {
            // A problem of the topic, such as a loop, may be where those records come from.
            if let Some(problem) = &self.topic.problem {
                return Err(Halt::new(HaltCause::TargetUnwritable, problem.clone()));
            }
            self.cross(Break::other_producer(self.topic, resume, &tuning.accept_gaps), resume)?;
        }
        if self.history.last_copy == LastCopy::None {
            let mut fresh = self.fresh(tuning, resume);
            if self.has_readable_table {
                fresh.floors.mirror = Some(self.history.floor);
            }
            // The mirror may hold old copies of keys that the source has since deleted.
            fresh.tombstones.read_at_ms.take_if(|_| self.has_written_mirror());
            return Ok(fresh);
        }
        self.warn(format_args!(
            "the group has no offset, so it goes on at {resume}, where the mirror shows that it was"
        ));
        let position = self.reread_from(tuning, resume);
        let mut earlier = Checkpoint { mirrored_to: Some(resume), ..Checkpoint::default() };
        // A doubt about what is not read again has gone with the offset. A promotion has audited its part.
        let unaudited = self.source.from.max(self.history.promoted_at.unwrap_or_default());
        if self.topic.source.config().is_compacted() && position > unaudited {
            earlier.tombstones.doubt_before = Some(position);
        }
        Ok(Checkpoint {
            is_backfill: false,
            ..self.stamped(tuning, Bookmark::at(position), &earlier)
        })
    }

    /// Where to look for dead letters that are lacking below `resume`. That takes seeing those that are
    /// there, and knowing where mirroring began.
    fn reread_from(&self, tuning: &Tuning, resume: Position) -> Position {
        let may_read = self.topic.dead_letters.as_ref().is_some_and(|found| found.info.may_read);
        if !may_read || self.dead_letters_start.is_none() || tuning.start_at == StartAt::Latest {
            return resume;
        }
        let earliest = Position::before(resume.next_offset() - REREAD_OFFSETS);
        earliest.max(self.first).max(self.history.promoted_at.unwrap_or_default()).min(resume)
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

    /// For a copy that begins now, behind all that the mirror holds.
    fn fresh(&self, tuning: &Tuning, position: Position) -> Checkpoint {
        let mut fresh = self.stamped(tuning, Bookmark::at(position), &Checkpoint::default());
        fresh.tombstones.read_at_ms =
            self.topic.source.config().is_compacted().then_some(self.now_ms);
        fresh.floors.mirror = fresh.floors.mirror.and(self.mirror_end);
        fresh
    }

    /// What the partition's commits say from now on. While the mirror is absent, what `earlier`
    /// knows about it must last.
    fn stamped(&self, tuning: &Tuning, bookmark: Bookmark, earlier: &Checkpoint) -> Checkpoint {
        let mut topics =
            TopicStamp { source_id: self.topic.source.id().cloned(), ..earlier.topics.clone() };
        if let Some(mirror) = &self.topic.mirror {
            topics.mirror_id.clone_from(&mirror.info.id);
        }
        if topics.dead_letters_id.is_none() && self.dead_letters_end > Some(Position::default()) {
            topics.dead_letters_id = self.topic.dead_letters_id().cloned();
        }
        if let Some(end) = self.mirror_end {
            topics.mirror_use =
                if end > Position::default() { MirrorUse::Used } else { MirrorUse::Unused };
        }
        if topics.mirror_use == MirrorUse::Unused {
            topics.written_by = WrittenBy::Unknown;
        }
        topics.written_by = topics.written_by.and(self.topic.route.fingerprint());
        topics.has_target_ids = self.topic.route.translates_ids();
        let mut next =
            Checkpoint { is_copy: false, consumer_metadata: None, sync: None, ..earlier.clone() };
        if topics.mirror_id != earlier.topics.mirror_id {
            (next.floors, next.shared_from, next.current_rules_from) = Default::default();
        }
        if self.has_readable_table {
            next.floors.mirror = next.floors.mirror.or(Some(self.history.floor));
        }
        if tuning.mode.keeps_floors() {
            next.floors.mirror = next.floors.mirror.or(self.mirror_end);
            next.floors.dead_letters = next.floors.dead_letters.or(self.dead_letters_end);
        }
        // Nothing tells which dead letters were written for what comes next, so all are compared.
        next.floors.dead_letters = self.dead_letters_start.or(next.floors.dead_letters);
        next.current_rules_from = next.current_rules_from.or(self.mirror_end);
        next.is_backfill |= !earlier.is_of_a_topology();
        let Bookmark { position, leader_epoch } = bookmark;
        Checkpoint { position, leader_epoch, topics, ..next }
    }

    fn warn(&self, message: std::fmt::Arguments) {
        let partition = &self.source.partition;
        log::warn!(topic = &*partition.topic, partition = partition.number, "{message}");
    }
}
