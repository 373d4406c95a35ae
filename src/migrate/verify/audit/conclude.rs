//! Judges what is still unexplained when the mirror has been read to its end.

use std::slice;

use anyhow::Result;
use rangemap::RangeSet;

use super::Audit;
use crate::migrate::log::{Log, count};
use crate::migrate::verify::Request;
use crate::migrate::verify::absent::Unexplained;
use crate::migrate::verify::last_values::LastValues;
use crate::migrate::verify::report::Kind;
use crate::mirror::Break;
use crate::protocol::Span;
use crate::record::Position;

impl Audit<'_> {
    /// `first` is where the topology starts when it has no offset.
    pub(super) fn conclude(mut self, first: Position, request: Request) -> Result<()> {
        self.pass_over(self.window.end)?;
        while self.absent.awaits_successors()
            && let Some(later) = self.readers.logs.source.read()?
        {
            self.explain_predecessor(later.offset, &later);
        }
        self.explain_by_native_records()?;
        self.judge_source_start(first)?;

        let untracked_from = self.absent.untracked_from();
        let Unexplained { before_start, elsewhere } =
            std::mem::take(&mut self.absent).into_unexplained();
        self.judge_output_start(&before_start)?;
        for offset in elsewhere.iter().cloned().flatten() {
            let detail = "it is on neither the mirror nor the dead-letter topic";
            self.tally.find(Kind::Missing, Some(offset), None, detail);
        }

        if self.topic.is_table() {
            let mut explained = elsewhere;
            explained.extend(before_start);
            explained.extend(self.letters.open().union(&self.dead));
            let mut last_values = LastValues {
                committed: self
                    .migration
                    .position(&self.readers.logs.partition)
                    .unwrap_or_default(),
                logs: &mut self.readers.logs,
                processor: &mut self.comparer.processor,
                source_config: self.topic.source.config(),
                explained: &explained,
                untracked: untracked_from.unwrap_or(self.window.end)..self.window.end,
            };
            last_values.compare(&mut self.tally)?;
        }

        if self.topic.source.config().is_compacted() && !self.letters.open().is_empty() {
            let start = self.readers.logs.source.current_start()?.max(self.window.start);
            let audited = start.next_offset()..self.window.end.next_offset();
            self.letters.close_compacted(audited, &self.dead);
        }
        self.close_recorded_letters();
        // Only a part of the mirror has been read for a window, so only its dead letters are known.
        let mut open = self.letters.open().clone();
        if request.since.is_some() || request.until.is_some() {
            open = open.intersection(&self.dead).collect();
        }
        let digest = self.hasher.map(|hasher| hasher.finish(&self.topic.route.mirror));
        self.tally.finish(self.window, count(&open), digest);
        Ok(())
    }

    /// Compaction also removes a mirrored record for a later one that a producer wrote there. Which
    /// of the two came first, nothing tells any more.
    fn explain_by_native_records(&mut self) -> Result<()> {
        let logs = &mut self.readers.logs;
        logs.mirror.seek(logs.mirror.bounds())?;
        while self.is_promoted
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

    fn close_recorded_letters(&mut self) {
        if self.letters.open().is_empty() {
            return;
        }
        let (state, logs) = (self.migration.state(), &self.readers.logs);
        let number = logs.partition.number;
        // A replay is taken on trust only where the source has expired, and so the mirror may have.
        let mut delivered = state.delivered(self.topic).remove(&number).unwrap_or_default();
        delivered.remove(logs.source.bounds().start.next_offset()..i64::MAX);
        self.letters.close_all(delivered);
        let dismissed = state.dismissed(self.topic).remove(&number).unwrap_or_default();
        self.tally.add(Kind::Dismissed, self.letters.close_all(dismissed));
    }

    /// Looks for what left the source before it was mirrored, and what `start_at` leaves out.
    fn judge_source_start(&mut self, first: Position) -> Result<()> {
        let partition = &self.readers.logs.partition;
        let start = self.readers.logs.source.bounds().start;
        self.tally.add(Kind::Skipped, start.distance_to(first));

        let mut reached = self.migration.position(partition).or(self.mirrored_up_to);
        if reached.is_some_and(|reached| reached < start) {
            // A running topology may have gone on since its positions were read.
            let now = self.migration.checkpoints(slice::from_ref(partition))?;
            reached = reached.max(now.get(partition).map(|checkpoint| checkpoint.position));
        }
        let source = Span { partition: partition.clone(), from: start, to: start };
        let accept_gaps = self.migration.job.accept_gaps();
        let Some(reached) = reached else { return Ok(()) };
        let Some(gap) = Break::expired(&source, reached, accept_gaps) else { return Ok(()) };
        if gap.is_accepted() {
            self.tally.add(Kind::Skipped, reached.distance_to(start));
            return Ok(());
        }
        self.tally.add(Kind::Lost, reached.distance_to(start));
        self.tally.name(Kind::Lost, Some(reached.next_offset()), None, gap.what());
        Ok(())
    }

    /// These have left an output, and are too young for the source's `retention.ms`.
    fn judge_output_start(&mut self, offsets: &RangeSet<i64>) -> Result<()> {
        let Some(last_run) = offsets.last() else { return Ok(()) };
        let config = self.topic.source.config();
        if let Some(limit) = config.retention_bytes() {
            let rest = Position::before(last_run.end);
            if self.readers.logs.source.holds_bytes_from(rest, limit.unsigned_abs())? {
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
