//! Judges what is still unexplained when the mirror has been read to its end.

use anyhow::Result;
use rangemap::RangeSet;

use super::Walk;
use crate::mirror::audit::absent::Unexplained;
use crate::mirror::audit::last_values::LastValues;
use crate::mirror::audit::report::Kind;
use crate::mirror::continuity::Break;
use crate::mirror::letters::LetterState;
use crate::mirror::log::{Log, count};
use crate::protocol::{Span, TopicConfig};
use crate::record::Position;

impl<L: Log> Walk<'_, L> {
    pub(super) fn conclude(mut self, committed: Position) -> Result<()> {
        self.pass_over(self.window.end)?;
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
        let open_letters = self.judge_letters()?;

        if self.topic.is_table() {
            let mut explained = elsewhere;
            explained.extend(before_start);
            explained.extend(self.letters.not_on_mirror());
            let mut last_values = LastValues {
                committed,
                logs: self.logs,
                processor: &mut self.comparer.processor,
                source_config: self.topic.source.config(),
                explained: &explained,
                untracked: untracked_from.unwrap_or(self.window.end)..self.window.end,
                doubt_before: self.doubt_before,
                now_ms: self.now_ms,
            };
            last_values.compare(&mut self.tally)?;
        }
        let digest = self.hasher.map(|hasher| hasher.finish(&self.topic.route.mirror));
        self.tally.finish(self.window, open_letters, digest);
        Ok(())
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
        logs.mirror.seek(logs.mirror.bounds())?;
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
    pub(super) fn judge_source_start(
        &mut self,
        first: Position,
        committed: Option<Position>,
        committed_by_now: Option<Position>,
    ) {
        let start = self.logs.source.bounds().start;
        self.tally.add(Kind::Skipped, start.distance_to(first));

        let Some(reached) = committed.or(self.mirrored_up_to) else { return };
        let reached = reached.max(committed_by_now.unwrap_or_default());
        let source = Span { partition: self.logs.partition().clone(), from: start, to: start };
        let Some(gap) = Break::expired(&source, reached, self.options.accept_gaps) else { return };
        if gap.is_accepted() {
            self.tally.add(Kind::Skipped, reached.distance_to(start));
        } else {
            self.tally.find_gap(reached..start, gap.what());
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
