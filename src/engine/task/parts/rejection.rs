//! Finds the record for which a broker rejected a whole batch.
//!
//! The records are sent again in ever smaller batches until one fails alone. That verdict outlives
//! the rewind, so that the record's dead letter is written in its place and order is kept.

use std::collections::{BTreeMap, BTreeSet};

use super::partitions::TopicRole;
use crate::mirror::fallback_form;
use crate::record::dead_letter::Form;
use crate::record::{Defect, Position, Reason};

/// A failure costs a new fetch and a success only a round trip, so halving would be too slow.
const NARROWING: usize = 16;

/// What a batch held, as far as its rejection needs to know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    pub records: usize,
    /// Before compression.
    pub bytes: usize,
    pub last_offset: i64,
    /// Of the last dead letter.
    pub form: Option<Form>,
}

#[derive(Clone, Default)]
pub struct Verdict {
    /// Set if the mirror refused the record.
    pub defect: Option<Defect>,
    /// Set if the dead-letter topic refused a fuller form. An error if it refused the least.
    pub form: Option<Result<Form, Reason>>,
}

#[derive(Default)]
pub struct Rejections {
    /// The last offset that may be the culprit, and how many records go together until then.
    suspects: Option<(i64, usize)>,
    /// For each output, the size that a batch must stay under although no setting says so.
    max_bytes: BTreeMap<TopicRole, usize>,
    verdicts: BTreeMap<i64, Verdict>,
    /// Dead letters that were acknowledged before the rewind.
    written_letters: BTreeSet<i64>,
}

impl Rejections {
    pub fn max_records_from(&self, position: Position) -> usize {
        match self.suspects {
            Some((last, records)) if !position.has_passed(last) => records,
            _ => usize::MAX,
        }
    }

    pub fn max_bytes(&self, output: TopicRole) -> usize {
        self.max_bytes.get(&output).copied().unwrap_or(usize::MAX)
    }

    #[inline]
    pub fn verdict(&self, offset: i64) -> Option<&Verdict> {
        self.verdicts.get(&offset)
    }

    pub fn learn(&mut self, output: TopicRole, batch: Contents, reason: Reason, now_ms: i64) {
        if batch.records == 1 {
            let verdict = self.verdicts.entry(batch.last_offset).or_default();
            match batch.form {
                Some(form) => {
                    verdict.form = Some(fallback_form(form, reason, now_ms).ok_or(reason))
                }
                None => verdict.defect = Some(Defect::rejected_by_mirror(reason)),
            }
        } else if reason == Reason::RecordTooLarge {
            self.max_bytes.insert(output, batch.bytes / 2);
        } else {
            self.suspects = Some((batch.last_offset, batch.records.div_ceil(NARROWING)));
        }
    }

    /// Lets a dead letter that was refused in every form be tried again later.
    pub fn forget_verdict(&mut self, offset: i64) {
        self.verdicts.remove(&offset);
    }

    pub fn note_written_letters(&mut self, offsets: &[i64]) {
        self.written_letters.extend(offsets);
    }

    pub fn has_written_letter(&self, offset: i64) -> bool {
        self.written_letters.contains(&offset)
    }

    pub fn has_written_letters_from(&self, position: Position) -> bool {
        self.written_letters.last().is_some_and(|last| !position.has_passed(*last))
    }

    pub fn forget_before(&mut self, settled: Position) {
        let offset = settled.next_offset();
        self.suspects.take_if(|(last, _)| settled.has_passed(*last));
        if !self.verdicts.is_empty() || !self.written_letters.is_empty() {
            self.verdicts = self.verdicts.split_off(&offset);
            self.written_letters = self.written_letters.split_off(&offset);
        }
    }
}
