//! Judges what is still unexplained when the mirror has been read to its end.

use anyhow::Result;
use rangemap::RangeSet;

use super::{Audited, Walk};
use crate::mirror::audit::absent::Unexplained;
use crate::mirror::audit::counts::Kind;
use crate::mirror::audit::last_values::LastValues;
use crate::mirror::continuity::Break;
use crate::mirror::letters::LetterState;
use crate::mirror::log::{Log, count};
use crate::protocol::{Span, TopicConfig};
use crate::record::Position;

impl<L: Log> Walk<'_, L> {
    /// `None` if the point that the walk went on from has lapsed.
    pub(super) fn conclude(
        mut self,
        first: Position,
        committed: Option<Position>,
        committed_by_now: Option<Position>,
    ) -> Result<Option<Audited>> {
        if !self.trail.has_lapsed() {
            self.pass_over(self.window.end)?;
        }
        if self.trail.has_lapsed() {
            return Ok(None);
        }
        self.note_source_place();
        let source_start = self.logs.source.bounds().start;
        std::mem::take(&mut self.altered).find_unrepaired(&mut self.tally);
        while self.absent.awaits_successors()
            && let Some(later) = self.logs.source.read()?
        {
            self.explain_predecessor(later.offset, &later);
        }
        self.explain_by_native_records()?;

        let untracked_from = self.absent.untracked_from();
        let Unexplained { before_start, elsewhere } =
            std::mem::take(&mut self.absent).into_unexplained();
        self.judge_output_start(&before_start)?;
        for offset in elsewhere.iter().cloned().flatten() {
            let detail = "it is on neither the mirror nor the dead-letter topic";
            self.tally.find(Kind::Missing, Some(offset), None, detail);
        }
        if !elsewhere.is_empty() {
            self.disorder = None;
        }
        let mut point = self.final_point();
        let open_letters = self.judge_letters()?;
        let resumed = self.trail.resumed().cloned();

        if self.topic.is_table() {
            let mut explained = elsewhere;
            explained.extend(before_start);
            explained.extend(self.letters.not_on_mirror());
            let mut last_values = LastValues {
                committed: committed.unwrap_or_default(),
                source_from: resumed
                    .as_ref()
                    .map(|point| point.source.position)
                    .unwrap_or_default(),
                mirror_from: resumed
                    .as_ref()
                    .map_or(self.logs.mirror.bounds().start, |point| point.mirror.position),
                logs: self.logs,
                processor: &mut self.comparer.processor,
                source_config: self.topic.source.config(),
                explained: &explained,
                untracked: untracked_from.unwrap_or(self.window.end)..self.window.end,
                doubt_before: self.doubt_before,
                now_ms: self.now_ms,
            };
            last_values.compare(&mut self.tally)?;
            point.take_if(|_| self.has_findings());
        }
        let sound = point.or(self.trail.take_last_point());
        self.judge_source_start(source_start, first, committed, committed_by_now);

        let digest = self.hasher.map(|hasher| hasher.finish(&self.topic.route.mirror));
        let from = resumed.as_ref().map_or(self.window.start, |point| point.from);
        let resumed_from = resumed.map(|point| point.source.position);
        let (report, damage) =
            self.tally.finish(from..self.window.end, resumed_from, open_letters, digest);
        Ok(Some(Audited {
            report,
            damage,
            sound,
            source: self.trail.source(),
            mirror: self.trail.mirror(),
            has_unwanted_copy: self.has_unwanted_copy,
            recent_ids: self.recent_ids,
        }))
    }

    /// Returns how many are open.
    fn judge_letters(&mut self) -> Result<u64> {
        self.letters.read_source(self.logs, &mut self.comparer.processor, self.now_ms)?;
        // Only a part of the mirror has been read for a window, so only its dead letters are known.
        let is_narrowed = self.options.has_since || self.options.has_until;
        let mut open = 0;
        for id in self
            .letters
            .ids()
            .filter(|id| !is_narrowed || self.dead_lettered.contains(&id.offset()))
        {
            let state = self.letters.state(id);
            open += u64::from(state.is_open());
            if state == LetterState::Dismissed {
                self.tally.count(Kind::Dismissed);
            }
        }
        Ok(open)
    }

    /// Compaction also removes a mirrored record for a later one that a producer wrote there. Which
    /// of the two came first, nothing tells any more.
    fn explain_by_native_records(&mut self) -> Result<()> {
        let logs = &mut *self.logs;
        logs.mirror.seek(logs.mirror.bounds().start..self.promoted_until)?;
        while self.promoted.is_some()
            && self.absent.awaits_successors()
            && let Some(record) = logs.mirror.read()?
        {
            if logs.origin(&record).is_none()
                && self.absent.remove_predecessor(i64::MAX, record.key.as_deref())
            {
                self.tally.count(Kind::Compacted);
                self.tally.count(Kind::Assumed);
            }
        }
        Ok(())
    }

    /// Looks for what left the source before it was mirrored, and what `start_at` leaves out.
    fn judge_source_start(
        &mut self,
        start: Position,
        first: Position,
        committed: Option<Position>,
        committed_by_now: Option<Position>,
    ) {
        self.tally.add(Kind::Skipped, start.distance_to(first));

        let Some(reached) = committed.or(self.mirrored_up_to) else { return };
        let reached = reached.max(committed_by_now.unwrap_or_default());
        let source = Span { partition: self.logs.partition().clone(), from: start, to: start };
        let Some(gap) = Break::expired(&source, reached, self.options.accept_gaps) else { return };
        if gap.is_accepted() {
            self.tally.add(Kind::Skipped, reached.distance_to(start));
        } else {
            self.tally.find_gap(reached..start, &gap);
        }
    }

    /// These have left an output, and are too young for the source's `retention.ms`.
    fn judge_output_start(&mut self, offsets: &RangeSet<i64>) -> Result<()> {
        let Some(last_run) = offsets.last() else { return Ok(()) };
        let config = self.topic.source.config();
        if let Some(limit) =
            [config, &self.promised].into_iter().filter_map(TopicConfig::retention_bytes).min()
        {
            let rest = Position::before(last_run.end);
            if self.logs.source.holds_bytes_from(rest, limit.unsigned_abs())? {
                self.tally.add(Kind::Expired, count(offsets));
                return Ok(());
            }
        }
        let detail = if config.is_known() {
            "it has left the output, and the source's retention still keeps it"
        } else {
            "it has left the output, and the source's retention is not known without the ACL DescribeConfigs"
        };
        for offset in offsets.iter().cloned().flatten() {
            self.tally.find(Kind::Lost, Some(offset), None, detail);
        }
        Ok(())
    }
}
