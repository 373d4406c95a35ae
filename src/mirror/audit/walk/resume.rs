//! Goes on from where an earlier audit has got, and leaves such points for the next.
//!
//! In doubt a point lapses. That costs a whole audit, and never gives a wrong answer.

use anyhow::Result;
use strum::VariantArray;

use super::{AuditProgress, Walk};
use crate::mirror::audit::counts::{Counts, Kind};
use crate::mirror::audit::sound::SoundPoint;
use crate::mirror::log::Log;
use crate::protocol::TopicConfig;
use crate::record::{Bookmark, Position};

/// In multiples of [`Log::NEAR`], how many mirror records lie between two points at least.
const POINT_INTERVAL: u64 = 10;
/// Making a point visits every dead letter, so there are this many more records between two for each.
const RECORDS_PER_LETTER: u64 = 10;

/// Where a walk has been.
pub(super) struct Trail<'a> {
    resumed: Option<&'a SoundPoint>,
    /// The part before `resumed` has turned out to matter.
    has_lapsed: bool,
    source: Bookmark,
    mirror: Bookmark,
    mirror_start: Position,
    records_since_point: u64,
    stretch: Stretch,
    last_point: Option<SoundPoint>,
}

/// While `run` is at work, the mirror goes on past the window. A point must lie before that part.
#[derive(Clone, Copy)]
enum Stretch {
    InWindow,
    /// With the mirror's place and its highest claim before that part.
    PastWindow(Bookmark, Option<Position>),
    /// A record in that part has been counted or has ended a dead letter, and the next audit will meet it again.
    Mixed,
}

impl Trail<'_> {
    pub fn new(source: Position, mirror_start: Position) -> Self {
        Self {
            resumed: None,
            has_lapsed: false,
            source: Bookmark::at(source),
            mirror: Bookmark::at(mirror_start),
            mirror_start,
            records_since_point: 0,
            stretch: Stretch::InWindow,
            last_point: None,
        }
    }

    pub fn resumed(&self) -> Option<&SoundPoint> {
        self.resumed
    }

    pub fn has_lapsed(&self) -> bool {
        self.has_lapsed
    }

    /// After the last source record that has had its turn.
    pub fn source(&self) -> Bookmark {
        self.source
    }

    /// After the last mirror record that has been looked at.
    pub fn mirror(&self) -> Bookmark {
        self.mirror
    }

    pub fn take_last_point(&mut self) -> Option<SoundPoint> {
        self.last_point.take()
    }
}

impl<'a, L: Log> Walk<'a, L> {
    /// Returns false if the point does not hold any more. The walk is then of no use.
    pub(super) fn resume(&mut self, point: &'a SoundPoint) -> Result<bool> {
        let (reached, mirror) = (point.source.position, self.logs.mirror.bounds());
        let holds = reached <= self.window.end
            && (mirror.start..=mirror.end).contains(&point.mirror.position)
            && point.last_native.is_none_or(|offset| self.boundary_at(offset).is_some())
            && point.letters.as_ref().is_some_and(|mark| self.letters.resume(mark, reached))
            && (!self.topic.is_table() || self.may_resume_table(point))
            && (mirror.start == point.mirror_start || !self.may_have_lost_its_start()?);
        if !holds {
            return Ok(false);
        }
        self.dead_lettered = self.letters.not_on_mirror();
        self.dead_lettered.remove(reached.next_offset().min(i64::MAX - 1)..i64::MAX);
        self.tally.resume(Counts::from_named(&point.counts));
        self.reached = self.reached.max(reached);
        (self.mirrored_up_to, self.last_native) = (point.mirrored_up_to, point.last_native);
        self.disorder.clone_from(&point.disorder);
        self.is_before_mirror &= point.mirrored_up_to.is_none();
        (self.trail.source, self.trail.mirror) = (point.source, point.mirror);
        (self.trail.resumed, self.trail.last_point) = (Some(point), Some(point.clone()));
        Ok(true)
    }

    /// An open letter and a producer's record are judged by all records of their keys.
    fn may_resume_table(&mut self, point: &SoundPoint) -> bool {
        let has_new_copies = self.logs.source.bounds().end > point.source.position;
        self.letters.not_on_mirror().is_empty()
            && self.logs.mirror.bounds().start == point.mirror_start
            && !(point.last_native.is_some() && has_new_copies)
    }

    /// Whether the source has a record from before the mirror's first that the mirror may owe.
    fn may_have_lost_its_start(&mut self) -> Result<bool> {
        let mut first_copy = self.window.end;
        self.logs.mirror.seek(self.logs.mirror.bounds())?;
        while let Some(mirrored) = self.logs.mirror.read()? {
            if let Some(origin) =
                self.logs.origin(&mirrored).filter(|origin| !origin.is_out_of_turn())
            {
                first_copy = Position::before(origin.offset());
                break;
            }
        }
        let configs = [self.topic.source.config(), &self.promised];
        let mut from = self.window.start;
        if let Some(kept_ms) = configs.into_iter().filter_map(TopicConfig::retention_ms).min() {
            from =
                from.max(self.logs.source.position_at(self.now_ms.saturating_sub(kept_ms).max(0))?);
        }
        let set_aside = self.letters.not_on_mirror();
        self.logs.source.seek(from..first_copy.max(from))?;
        while let Some(source) = self.logs.source.read()? {
            let is_old = configs
                .iter()
                .any(|config| config.is_past_retention(source.timestamp, self.now_ms));
            if !is_old
                && !set_aside.contains(&source.offset)
                && !self.comparer.processor.is_filtered(&source)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// In a table, a record that names an audited offset may bring an old value back.
    pub(super) fn note_claim(&mut self, offset: i64) {
        if self.trail.resumed.is_some_and(|point| {
            point.source.position.max(point.mirrored_up_to.unwrap_or_default()).has_passed(offset)
        }) {
            self.need_whole_table();
        }
    }

    /// For what only the comparison of all keys can judge.
    pub(super) fn need_whole_table(&mut self) {
        self.trail.has_lapsed |= self.trail.resumed.is_some() && self.topic.is_table();
    }

    /// Call it for a record past the window, once the window's source records have had their turn.
    pub(super) fn stop_at_window_end(&mut self, offset: i64) {
        if matches!(self.trail.stretch, Stretch::InWindow) {
            self.note_source_place();
            self.make_point_if_sound();
            self.trail.stretch = Stretch::PastWindow(self.trail.mirror, self.mirrored_up_to);
        }
        if self.letters.count_at(offset) > 0 {
            self.trail.stretch = Stretch::Mixed;
        }
    }

    /// Call it after each mirror record.
    pub(super) fn move_on(
        &mut self,
        is_past_window: bool,
        progress: &mut dyn FnMut(AuditProgress),
    ) {
        self.trail.mirror = self.logs.mirror.last_read().expect("a record was just read");
        self.trail.records_since_point += 1;
        let interval = POINT_INTERVAL * L::NEAR + RECORDS_PER_LETTER * self.letters.count() as u64;
        match self.trail.stretch {
            Stretch::InWindow if self.trail.records_since_point >= interval => {
                self.trail.records_since_point = 0;
                self.note_source_place();
                if let Some(point) = self.make_point_if_sound() {
                    progress(AuditProgress::Sound(point));
                }
            }
            Stretch::PastWindow(..) if !is_past_window => self.trail.stretch = Stretch::Mixed,
            _ => {}
        }
    }

    /// Call it before the source is read for anything but its records' turns.
    pub(super) fn note_source_place(&mut self) {
        self.trail.source = self.logs.source.last_read().unwrap_or(self.trail.source);
    }

    /// The point at the window's end, once the absent records have been judged. For a table it holds only if
    /// no key is stale.
    pub(super) fn final_point(&self) -> Option<SoundPoint> {
        match self.trail.stretch {
            _ if self.has_findings() => None,
            Stretch::InWindow => Some(self.point(self.trail.mirror, self.mirrored_up_to)),
            Stretch::PastWindow(mirror, mirrored_up_to) => Some(self.point(mirror, mirrored_up_to)),
            Stretch::Mixed => None,
        }
    }

    pub(super) fn has_findings(&self) -> bool {
        !self.tally.counts().wrong(self.options.guarantee).is_empty()
    }

    /// A table is sound only once its keys have been compared.
    fn make_point_if_sound(&mut self) -> Option<&SoundPoint> {
        if self.topic.is_table()
            || !self.absent.is_empty()
            || !self.altered.is_empty()
            || self.has_findings()
        {
            return None;
        }
        Some(self.trail.last_point.insert(self.point(self.trail.mirror, self.mirrored_up_to)))
    }

    fn point(&self, mirror: Bookmark, mirrored_up_to: Option<Position>) -> SoundPoint {
        SoundPoint {
            source: self.trail.source,
            mirror,
            from: self.trail.resumed.map_or(self.window.start, |earlier| earlier.from),
            mirror_start: self.trail.mirror_start,
            mirrored_up_to,
            last_native: self.last_native,
            counts: self.tally.counts().to_named(Kind::VARIANTS),
            letters: self.letters.mark(self.trail.source.position),
            disorder: self.disorder.clone(),
        }
    }
}
