//! Walks a source partition, its mirror and its dead letters side by side.
//!
//! Memory grows only with what is wrong or unusual: runs of absent offsets, and dead letters.

mod claims;
mod conclude;
mod resume;

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use self::resume::Trail;
use super::absent::Absent;
use super::altered::Altered;
use super::compare::{Comparer, Verdict};
use super::counts::Kind;
use super::mirror_digest::MirrorHasher;
use super::report::AuditReport;
use super::sound::{Disorder, SoundPoint};
use super::tally::{Damage, Tally};
use crate::mirror::continuity::accepted_breaks;
use crate::mirror::letters::Letters;
use crate::mirror::log::{Log, Logs, Lookups, only};
use crate::mirror::origin::{Origin, RepairCause};
use crate::mirror::promise::Guarantee;
use crate::mirror::recent_ids::RecentIds;
use crate::mirror::topics::SourceTopic;
use crate::protocol::TopicConfig;
use crate::record::{Bookmark, Position, Record};
use crate::topology::{Outcome, WaitingProcessor};

/// What is the same for all partitions of an audit.
#[derive(Clone, Copy)]
pub(crate) struct AuditOptions<'a> {
    pub guarantee: Guarantee,
    pub accept_gaps: &'a [String],
    /// Whether a time narrows the window at its start, and at its end.
    pub has_since: bool,
    pub has_until: bool,
    /// How many records of each kind are named. All are counted.
    pub max_named: u64,
    pub with_digests: bool,
    /// Otherwise only a sample of the payloads gets a second opinion.
    pub checks_all_twice: bool,
}

/// Where a source and its mirror ended when the mirror was handed over to its producers.
#[derive(Clone, Copy)]
pub(crate) struct Boundary {
    pub source: Position,
    pub mirror: Position,
}

impl Boundary {
    /// For a mirror that is judged as it would be once it is promoted.
    pub const TO_COME: Self = Self { source: Position::MAX, mirror: Position::MAX };

    /// Before the boundary everything was mirrored, so `run` has no cause to write it again.
    pub fn rules_out_copy(self, mirror_offset: i64, source_offset: i64) -> bool {
        !self.mirror.has_passed(mirror_offset) && self.source.has_passed(source_offset)
    }
}

/// One partition to audit. A mirror's extra partitions have an empty source, so all that they hold
/// is foreign.
pub(crate) struct AuditedPartition<'a, L> {
    pub topic: &'a SourceTopic,
    pub logs: &'a mut Logs<L>,
    /// The source again, for mirror records that come after their turn.
    pub source_lookup: &'a mut L,
    pub processor: WaitingProcessor<'a>,
    /// The source offsets to account for.
    pub window: Range<Position>,
    /// Where the topology starts when it has no offset.
    pub first: Position,
    /// How far the topology had got before the logs' bounds were read.
    pub committed: Option<Position>,
    /// How far it had got afterwards, if that was asked. It tells a gap from progress.
    pub committed_by_now: Option<Position>,
    pub letters: Letters<'a>,
    /// The dead-letter topic has been cut by retention, or has replaced another.
    pub are_dead_letters_cut: bool,
    /// An operator has given up all that it has removed.
    pub are_vanished_given_up: bool,
    pub promoted: Option<Boundary>,
    /// In the mirror, where a promotion was undone. Producers had a right to write before it.
    pub promoted_until: Position,
    /// In the mirror. An earlier release may have written what lies before it.
    pub current_rules_from: Position,
    /// In the source. A tombstone before it may have been cleaned unread.
    pub doubt_before: Position,
    /// The findings that an operator has accepted.
    pub accepted: &'a Damage,
    /// Where an earlier audit of the same topics, under the same settings, has got.
    pub resume_from: Option<&'a SoundPoint>,
    pub now_ms: i64,
}

/// What a walk tells while it goes on.
pub(crate) enum AuditProgress<'a> {
    /// In the source.
    Reached(Position),
    Sound(&'a SoundPoint),
}

/// The result for one partition.
pub(crate) struct Audited {
    pub report: AuditReport,
    pub damage: Damage,
    /// Before the first finding, or at the end of the window.
    pub sound: Option<SoundPoint>,
    /// After the last record that was accounted for on each side.
    pub source: Bookmark,
    pub mirror: Bookmark,
    /// The mirror has the copy of a record that today's topology would not mirror.
    pub has_unwanted_copy: bool,
    pub recent_ids: RecentIds,
}

struct Walk<'a, L> {
    topic: &'a SourceTopic,
    options: AuditOptions<'a>,
    logs: &'a mut Logs<L>,
    source_lookup: &'a mut L,
    lookups: Lookups,
    tally: Tally<'a>,
    comparer: Comparer<'a>,
    recent_ids: RecentIds,
    now_ms: i64,
    window: Range<Position>,
    /// Every source record before this has had its turn.
    reached: Position,
    /// After the latest source record that the mirror names, inside the window or not.
    mirrored_up_to: Option<Position>,
    absent: Absent,
    altered: Altered,
    has_unwanted_copy: bool,
    letters: Letters<'a>,
    /// Those that are counted as dead letters, until a replay is seen.
    dead_lettered: RangeSet<i64>,
    /// The mirror's offsets have had no hole up to here; `None` once they have had one.
    gapless_to: Option<Position>,
    /// The records that the mirror passed over while it had no hole, so that no first copy of
    /// theirs can have been removed.
    never_written: RangeSet<i64>,
    /// Retention has cut the log, and its first record of ours is yet to come.
    is_before_mirror: bool,
    /// The dead-letter topic has been cut by retention, or has replaced another.
    are_dead_letters_cut: bool,
    are_vanished_given_up: bool,
    promoted: Option<Boundary>,
    promoted_until: Position,
    current_rules_from: Position,
    /// Where the mirror stood after the record before the one that is being looked at.
    mirror_before: Position,
    doubt_before: Position,
    /// Whether `accept_gaps` lets the source have been created again or cut back.
    may_have_earlier_source: bool,
    promised: Cow<'a, TopicConfig>,
    hasher: Option<MirrorHasher>,
    /// `None` once a record has shown that a translation must not pass over any.
    disorder: Option<Disorder>,
    last_native: Option<i64>,
    trail: Trail<'a>,
}

/// `None` if `resume_from` does not hold any more, so that the whole partition must be audited.
pub(crate) fn audit<'a, L: Log>(
    partition: AuditedPartition<'a, L>,
    options: AuditOptions<'a>,
    progress: &mut dyn FnMut(AuditProgress),
) -> Result<Option<Audited>> {
    let AuditedPartition { logs, window, processor, .. } = partition;
    let mirror = logs.mirror.bounds();
    let mut walk = Walk {
        topic: partition.topic,
        options,
        source_lookup: partition.source_lookup,
        lookups: Lookups::default(),
        tally: Tally::new(logs.partition().clone(), options.max_named, partition.accepted),
        logs,
        comparer: Comparer::new(processor, options.checks_all_twice),
        recent_ids: RecentIds::default(),
        now_ms: partition.now_ms,
        reached: window.start,
        trail: Trail::new(window.start, mirror.start),
        window,
        mirrored_up_to: None,
        absent: Absent::default(),
        altered: Altered::default(),
        has_unwanted_copy: false,
        disorder: Some(Disorder::default()),
        last_native: None,
        letters: partition.letters,
        dead_lettered: RangeSet::new(),
        gapless_to: Some(Position::default()),
        never_written: RangeSet::new(),
        is_before_mirror: mirror.start > Position::default(),
        are_dead_letters_cut: partition.are_dead_letters_cut,
        are_vanished_given_up: partition.are_vanished_given_up,
        promoted: partition.promoted,
        promoted_until: partition.promoted_until,
        current_rules_from: partition.current_rules_from,
        mirror_before: mirror.start,
        doubt_before: partition.doubt_before,
        may_have_earlier_source: !accepted_breaks(
            options.accept_gaps,
            &partition.topic.route.source,
        )
        .is_empty(),
        promised: partition.topic.promised_config(),
        hasher: options.with_digests.then(|| MirrorHasher::new(mirror)),
    };
    if let Some(point) = partition.resume_from
        && !walk.resume(point)?
    {
        return Ok(None);
    }
    walk.read_mirror(progress)?;
    walk.conclude(partition.first, partition.committed, partition.committed_by_now)
}

impl<L: Log> Walk<'_, L> {
    fn read_mirror(&mut self, progress: &mut dyn FnMut(AuditProgress)) -> Result<()> {
        let mut start = self.trail.mirror().position;
        if self.options.has_since {
            start = self.logs.scan_start(self.window.start)?;
        }
        if let Some(hasher) = &mut self.hasher {
            hasher.add_all(&mut self.logs.mirror, start, |_| {
                progress(AuditProgress::Reached(self.reached))
            })?;
        }
        self.mirror_before = start;
        self.logs.mirror.seek(start..self.logs.mirror.bounds().end)?;
        self.logs.source.seek(self.reached..self.logs.source.bounds().end)?;
        while !self.trail.has_lapsed()
            && let Some(mirrored) = self.logs.mirror.read()?
        {
            if let Some(hasher) = &mut self.hasher {
                hasher.add(&mirrored);
            }
            let is_past_window = self.look_at(&mirrored)?;
            self.mirror_before = Position::after(mirrored.offset);
            self.move_on(is_past_window, progress);
            let is_all_explained = self.reached >= self.window.end
                && self.absent.is_empty()
                && self.altered.is_empty()
                && self.dead_lettered.is_empty();
            if is_past_window && self.options.has_until && is_all_explained {
                break;
            }
            if mirrored.offset % 1024 == 0 {
                progress(AuditProgress::Reached(self.reached));
            }
            self.logs.mirror.recycle(mirrored);
        }
        Ok(())
    }

    /// Returns whether the record's source is after the window.
    fn look_at(&mut self, mirrored: &Record) -> Result<bool> {
        let is_gapless = self.gapless_to == Some(Position::before(mirrored.offset));
        self.gapless_to = is_gapless.then_some(Position::after(mirrored.offset));
        let source = self.logs.source.bounds();
        let Some(origin) = self.believed_origin(mirrored)? else {
            self.note_disorder(mirrored);
            return Ok(false);
        };
        let offset = origin.offset();
        let is_past_window =
            !self.window.end.has_passed(offset) && !source.start.has_passed(offset);
        if is_past_window {
            self.pass_over(self.window.end)?;
            self.stop_at_window_end(offset);
        }
        self.letters.see_mirrored(mirrored, Some(origin));
        if origin.is_out_of_turn()
            || self.mirrored_up_to > Some(Position::before(offset))
            || self.letters.count_at(offset) > 0
        {
            self.note_disorder(mirrored);
        }
        self.mirrored_up_to = self.mirrored_up_to.max(Some(Position::after(offset)));

        if source.start.has_passed(offset) {
            self.tally.count(Kind::Expired);
        } else if is_past_window {
            // The next audit accounts for it.
        } else if self.window.start.has_passed(offset) {
            // Nothing is compared before the window.
            self.disorder = None;
        } else if origin.is_out_of_turn() || self.reached.has_passed(offset) {
            self.pass_over(Position::after(offset))?;
            self.look_at_late(mirrored, origin)?;
        } else {
            self.pass_over(Position::before(offset))?;
            self.reached = Position::after(offset);
            let source = self.logs.source.read_at(offset)?;
            self.explain_predecessor(offset, mirrored);
            if self.matches(source.as_ref(), mirrored, offset)? {
                self.tally.count(Kind::Mirrored);
                let id = self.topic.route.id_of(mirrored);
                if id.is_some_and(|id| self.recent_ids.is_repeated(id)) {
                    self.tally.count(Kind::RepeatedIds);
                }
            }
            if let Some(source) = source {
                self.logs.source.recycle(source);
            }
        }
        self.is_before_mirror &= origin.is_out_of_turn();
        self.note_claim(offset);
        Ok(is_past_window)
    }

    fn note_disorder(&mut self, mirrored: &Record) {
        if let Some(disorder) = &mut self.disorder {
            disorder.add(mirrored.offset);
        }
    }

    fn look_at_late(&mut self, mirrored: &Record, origin: Origin) -> Result<()> {
        let (offset, is_replay) = (origin.offset(), origin.is_replay());
        let source = self.lookups.record_at(self.source_lookup, offset)?;
        let was_absent = self.absent.remove(offset);
        self.explain_predecessor(offset, mirrored);
        let is_first_copy = self.never_written.contains(&offset);
        self.never_written.remove(only(offset));
        if let Some(mark) = origin.repair() {
            for mended in mark.in_place_of.into_iter().chain([offset]) {
                self.absent.remove(mended);
                self.altered.see_repair(mended);
            }
            // A deletion names the hole that the key's last value has left.
            let is_deletion =
                mark.cause == RepairCause::Deleted && source.is_none() && mirrored.value.is_none();
            if is_deletion || self.matches(source.as_ref(), mirrored, offset)? {
                self.tally.count(Kind::Repaired);
            }
            return Ok(());
        }
        // Only a record that had a dead letter may differ from its source.
        let is_mended = origin.is_mended()
            && (self.letters.count_at(offset) > 0 || (was_absent && self.are_dead_letters_cut));
        if is_mended {
            self.tally.count(Kind::Mended);
        }
        if (!is_mended || source.is_none()) && !self.matches(source.as_ref(), mirrored, offset)? {
            return Ok(());
        }

        let was_dead = self.dead_lettered.contains(&offset);
        let may_be_duplicate = self.topic.has_compacted_mirror()
            && self.options.guarantee == Guarantee::AtLeastOnce
            && !is_first_copy;
        if is_replay && (was_absent || was_dead) {
            self.tally.count(Kind::Replayed);
            if was_dead {
                self.dead_lettered.remove(only(offset));
                self.tally.uncount(Kind::DeadLettered);
            }
        } else if was_absent && may_be_duplicate {
            // Compaction removes a first copy for its own duplicate.
            self.tally.count(Kind::Mirrored);
            self.tally.count(Kind::Assumed);
        } else if was_absent || is_first_copy {
            let detail = "it comes after a later record";
            self.tally.find(Kind::Reordered, Some(offset), Some(mirrored.offset), detail);
        } else {
            let detail = "an identical copy of an earlier record";
            self.tally.find(Kind::Duplicated, Some(offset), Some(mirrored.offset), detail);
        }
        Ok(())
    }

    /// Whether a mirror record is what its source gives. If not, it is accounted for here.
    fn matches(&mut self, source: Option<&Record>, mirrored: &Record, offset: i64) -> Result<bool> {
        let Some(source) = source else {
            if self.topic.source.config().is_compacted() {
                self.tally.count(Kind::Compacted);
            } else if self.source_lookup.has_expired(offset)? {
                self.tally.count(Kind::Expired);
            } else {
                let detail = "the source has no record at that offset";
                self.disorder = None;
                self.tally.find(Kind::Foreign, Some(offset), Some(mirrored.offset), detail);
            }
            return Ok(false);
        };
        let may_be_earlier = self.current_rules_from.has_passed(mirrored.offset);
        let verdict = self.comparer.compare(source, mirrored, may_be_earlier)?;
        let is_unwanted = matches!(verdict, Verdict::Unwanted(_));
        match verdict {
            Verdict::Intact => {}
            Verdict::ByEarlierRules(None) => self.tally.count(Kind::EarlierRules),
            Verdict::ByEarlierRules(Some(defect)) => {
                let detail = format!("this release would set it aside ({defect})");
                self.tally.find(Kind::EarlierRules, Some(offset), Some(mirrored.offset), &detail);
            }
            Verdict::CheckedOnce => self.tally.count(Kind::CheckedOnce),
            Verdict::Altered(how) | Verdict::Unwanted(how) => {
                self.has_unwanted_copy |= is_unwanted
                    && !self.tally.is_accepted(Kind::Altered, Some(offset), Some(mirrored.offset));
                self.altered.insert(offset, mirrored.offset, how);
                self.disorder = None;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Accounts for the source records before `limit`, for which the mirror had nothing in turn.
    fn pass_over(&mut self, limit: Position) -> Result<()> {
        while self.reached < limit
            && let Some(source) = self.logs.source.read_before(limit)?
        {
            self.account_for(&source)?;
            self.logs.source.recycle(source);
        }
        self.reached = self.reached.max(limit);
        Ok(())
    }

    fn account_for(&mut self, source: &Record) -> Result<()> {
        let offset = source.offset;
        let has_letter = self.letters.count_at(offset) > 0;
        let holds_it = has_letter && self.letters.holds(source);
        if has_letter && !holds_it && !self.may_have_earlier_source {
            self.altered.insert_letter(offset);
            return Ok(());
        }
        if holds_it {
            self.tally.count(Kind::DeadLettered);
            self.dead_lettered.insert(only(offset));
            return Ok(());
        }
        let (is_filtered, is_defective, is_tombstone) =
            self.comparer.processor.process(source, |outcome| {
                let is_filtered = matches!(outcome, Outcome::Filtered(_));
                (is_filtered, matches!(outcome, Outcome::DeadLetter(_)), outcome.is_tombstone())
            })?;
        if is_filtered || (is_tombstone && self.was_harmlessly_filtered(source)?) {
            self.tally.count(Kind::Filtered);
            return Ok(());
        }

        // Compaction may have removed the copy that earlier rules made of it.
        let is_defective = is_defective
            && !(self.current_rules_from > Position::default()
                && self.comparer.processor.was_mirrored_by_earlier_rules(source)?);

        let is_before_dead_letters = self.are_dead_letters_cut
            && self.letters.ids().next().is_none_or(|first| offset < first.offset());
        if is_defective && is_before_dead_letters && self.are_vanished_given_up {
            self.tally.count(Kind::DeadLettered);
            self.tally.count(Kind::Dismissed);
            self.dead_lettered.insert(only(offset));
            return Ok(());
        }
        let is_before_start = self.is_before_mirror || (is_defective && is_before_dead_letters);
        let source_config = self.topic.source.config();
        let may_be_table = source_config.is_compacted()
            || self.promised.is_compacted()
            || !source_config.is_known();
        let may_be_compacted = self.topic.has_compacted_mirror() && may_be_table && !is_defective;
        if may_be_compacted {
            self.explain_predecessor(offset, source);
            if self.gapless_to.is_some() {
                self.never_written.insert(only(offset));
            }
        }
        if is_before_start
            && [source_config, &self.promised]
                .iter()
                .any(|config| config.is_past_retention(source.timestamp, self.now_ms))
        {
            self.tally.count(Kind::Expired);
        } else if let Some(key) = source.key.as_deref().filter(|_| may_be_compacted)
            && ((is_tombstone && self.is_past_delete_retention(source))
                || !self.absent.await_successor(offset, key))
        {
            // The comparison of last values finds out if its key is wrong for the lack of it.
            self.tally.count(Kind::Compacted);
            self.need_whole_table();
        } else {
            self.absent.insert(offset, is_before_start);
        }
        Ok(())
    }

    /// Whether earlier rules have left out this tombstone where no key lives on for the lack of it.
    fn was_harmlessly_filtered(&self, source: &Record) -> Result<bool> {
        let config = self.topic.source.config();
        Ok(self.current_rules_from > Position::default()
            && self.mirror_before <= self.current_rules_from
            && config.is_known()
            && !config.is_compacted()
            && !self.topic.has_compacted_mirror()
            && self.comparer.processor.was_filtered_by_earlier_rules(source)?)
    }

    /// Whether the mirror's cleaner may have removed a tombstone of this record's age.
    fn is_past_delete_retention(&self, source: &Record) -> bool {
        let kept = self
            .topic
            .mirror
            .as_ref()
            .and_then(|mirror| mirror.config.number("delete.retention.ms"));
        let age = self.now_ms.saturating_sub(source.timestamp.unwrap_or(0));
        kept.is_none_or(|kept| age > kept)
    }

    /// Compaction may have removed an absent record once a later one has the same key.
    fn explain_predecessor(&mut self, source_offset: i64, later: &Record) {
        if self.absent.remove_predecessor(source_offset, later.key.as_deref()) {
            self.tally.count(Kind::Compacted);
        }
    }
}
