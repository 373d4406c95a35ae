//! One run: load and faults, then a fault that lasts, and last a world that is whole again.

use std::time::Duration;

use super::judge::{self, Failure, Judge, Promises, Symptom};
use super::marks::Mark;
use super::scenario::{EARLY_RECORDS, SMALL_MEMORY_BUDGET};
use super::worker::Worker;
use super::world::World;
use crate::mirror::StartAt;
use crate::protocol::Checkpoint;
use crate::record::Partition;

const ROUNDS: usize = 60;
const ROUNDS_BETWEEN_JUDGEMENTS: usize = 10;
/// One round in this many has a fault.
const FAULT_ODDS: u8 = 4;
/// In one round in this many, the operator looks for halted partitions.
const OPERATOR_ODDS: u8 = 10;
const PROGRESS_TIMEOUT_SECONDS: u32 = 90;

impl World {
    pub fn run(&mut self) -> Result<(), Failure> {
        while self.scenario.start_at != StartAt::Earliest
            && self.ledger.record_count() < EARLY_RECORDS
        {
            self.load();
        }
        self.run_with_faults()?;
        self.recover();
        if !self.scenario.is_gentle && !self.was_truncated {
            self.run_beside_broken_partition()?;
        }
        self.load();
        self.await_progress(None)?;
        while self.has_late_write() {
            self.pass(Duration::from_secs(1))?;
        }
        // A late copy on an idle partition shows at the next look at the mirror's end, and its repairs
        // may be throttled.
        self.pass(Duration::from_secs(if self.scenario.has_quota { 15 } else { 3 }))?;
        self.judge(true)?;
        match self.scenario.start_at {
            StartAt::Earliest => {}
            StartAt::Time(_) => self.marks.reach(Mark::StartedAtTime),
            StartAt::Latest => self.marks.reach(Mark::StartedAtLatest),
        }
        Ok(())
    }

    fn run_with_faults(&mut self) -> Result<(), Failure> {
        self.unreliability = if self.scenario.is_gentle { 0 } else { self.random.u32(..30) };
        for round in 1..=ROUNDS {
            if self.workers.is_empty() {
                self.start_worker();
            }
            self.load();
            let pause = Duration::from_millis(self.random.u64(1..400));
            self.pass(pause)?;
            if self.random.u8(..FAULT_ODDS) == 0 {
                self.inject_fault();
            }
            if self.random.u8(..OPERATOR_ODDS) == 0 {
                self.accept_reported_gaps()?;
            }
            if round.is_multiple_of(ROUNDS_BETWEEN_JUDGEMENTS) {
                self.judge_so_far()?;
            }
        }
        Ok(())
    }

    /// Ends the faults and any rollout.
    fn recover(&mut self) {
        self.heal();
        if self.was_truncated {
            let sources = self.scenario.source_topics().iter();
            self.operator.accept_gaps.extend(sources.map(|(name, _)| name.to_string()));
        }
        let was_changing_guarantee = std::mem::take(&mut self.scenario.changes_guarantee);
        if self.was_truncated || was_changing_guarantee {
            self.restart_workers();
        } else {
            self.start_worker();
        }
    }

    /// All other partitions must keep flowing.
    fn run_beside_broken_partition(&mut self) -> Result<(), Failure> {
        let broken = self.random.choice(self.scenario.source_partitions()).unwrap();
        self.load();
        self.pass(Duration::from_millis(100))?;
        self.break_partition(&broken);
        self.load();
        self.await_progress(Some(&broken))?;
        self.heal();
        Ok(())
    }

    fn await_progress(&mut self, except: Option<&Partition>) -> Result<(), Failure> {
        let mut sources = self.scenario.source_partitions();
        sources.retain(|source| Some(source) != except);
        for _ in 0..PROGRESS_TIMEOUT_SECONDS {
            self.pass(Duration::from_secs(1))?;
            self.accept_reported_gaps()?;
            if sources.iter().all(|source| self.has_caught_up(source)) {
                return Ok(());
            }
        }
        self.judge_so_far()?;
        sources.retain(|source| !self.has_caught_up(source));
        if sources.iter().all(|source| self.has_stale_offset_copy(source)) {
            return Err(Failure {
                symptom: Symptom::StaleOffsetCopy,
                detail: sources[0].to_string(),
            });
        }
        let statuses: Vec<_> = self.workers.values().map(Worker::describe_statuses).collect();
        let detail = format!("beside {except:?}: {}", statuses.join(" "));
        Err(Failure { symptom: Symptom::Stuck, detail })
    }

    fn has_caught_up(&self, source: &Partition) -> bool {
        let log = &self.cluster.logs[source];
        let Some(checkpoint) = self.cluster.checkpoint(source) else { return false };
        // An offset from before a truncation can be the new end by chance.
        let is_current = !self.was_truncated || checkpoint.leader_epoch == log.last_epoch();
        is_current && checkpoint.position.next_offset() == log.end()
    }

    fn has_stale_offset_copy(&self, source: &Partition) -> bool {
        let end = self.cluster.logs[source].end();
        let is_behind = |found: Checkpoint| found.is_copy && found.position.next_offset() < end;
        self.cluster.checkpoint(source).is_none_or(is_behind)
            && self.cluster.committed_offsets(source).any(|offset| offset == end)
    }

    pub fn judge_so_far(&self) -> Result<(), Failure> {
        self.judge(false)
    }

    fn judge(&self, has_ended: bool) -> Result<(), Failure> {
        for (source, entries) in self.ledger.partitions() {
            let promises = self.promises(source, has_ended);
            Judge { cluster: &self.cluster, source, entries, promises, marks: &self.marks }
                .check()?;
        }
        judge::check_letters_have_sources(&self.cluster, &self.scenario.source_partitions())
    }

    /// What `docs/guarantees.md` promises after all that has happened in this run.
    fn promises(&self, source: &Partition, has_ended: bool) -> Promises {
        let settled_before = if has_ended {
            Some(i64::MAX)
        } else if self.was_truncated || self.cluster.awaits_markers() {
            // The committed offset may be about other records, or its records may not show yet.
            None
        } else if self.scenario.start_at == StartAt::Latest {
            // Each guarantee may have taken an end of its own, and only one of them counts.
            Some(self.cluster.checkpoint(source).map_or(0, |found| found.position.next_offset()))
        } else {
            Some(self.cluster.committed_offsets(source).max().unwrap_or(0))
        };
        let is_compacted = self.scenario.compacts(&source.topic);
        let may_write_late = self.had_at_least_once && !self.scenario.is_gentle;
        // A new owner must remember all that is uncommitted on a compacted mirror.
        let may_forget = is_compacted && self.scenario.memory_budget == SMALL_MEMORY_BUDGET;
        let may_overlook = self.had_at_least_once && (may_forget || self.was_lookback_cut_short);
        Promises {
            settled_before,
            allows_duplicates: may_write_late
                || may_overlook
                || self.was_reset
                || self.was_truncated,
            must_be_halted: self.awaits_acceptance(source),
            has_last_values: has_ended && is_compacted && !self.was_truncated,
            is_table: is_compacted,
            was_truncated: self.was_truncated,
        }
    }
}
