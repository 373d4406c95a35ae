//! The batches that a fetch has brought for one partition, and how far they have been read.

use bytes::{Buf, Bytes};

use super::aborted::{AbortedTransaction, AbortedTransactions};
use super::header::{BatchHeader, MAGIC_AT, PREFIX_BYTES};
use super::inflate::ResumePoint;
use crate::record::Position;

/// The batches that are still to be read. The last may be cut short.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordSet {
    pub(super) bytes: Bytes,
    pub(super) aborted: AbortedTransactions,
    /// Set while the first batch is partly read.
    pub(super) progress: Option<Progress>,
}

/// How far a batch has been read.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    pub point: ResumePoint,
    pub records: i32,
    /// As the batch stores it, and so relative in most formats.
    pub last_offset: Option<i64>,
    /// In format 1, what makes the offsets absolute. Finding it takes reading the whole batch.
    pub base_offset: Option<i64>,
}

impl RecordSet {
    pub fn new(bytes: Bytes, aborted: Vec<AbortedTransaction>) -> Self {
        Self { bytes, aborted: AbortedTransactions::new(aborted), progress: None }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether no whole batch is left.
    pub fn is_empty(&self) -> bool {
        first_batch(&self.bytes).is_none()
    }

    /// The stored size of each whole batch, with the position after it.
    pub fn outline(&self) -> impl Iterator<Item = (usize, Position)> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let mut batch = first_batch(rest)?;
            rest = &rest[batch.len()..];
            let size = batch.len();
            let last_offset = match BatchHeader::read(batch) {
                Some(header) if batch[MAGIC_AT] == 2 => header.last_offset(),
                _ => batch.get_i64(),
            };
            Some((size, Position::after(last_offset)))
        })
    }

    /// After the last batch that compaction has taken records from, or from before which it has.
    pub fn last_hole(&self, mut position: Position) -> Option<Position> {
        let (mut rest, mut last_hole) = (&self.bytes[..], None);
        for (size, after) in self.outline() {
            // The formats before 2 do not say how many records a batch has.
            let header = BatchHeader::read(rest).filter(|_| rest[MAGIC_AT] == 2);
            if header.is_none_or(|header| {
                Position::before(header.base_offset) > position
                    || header.records <= header.last_offset_delta
            }) {
                last_hole = Some(after);
            }
            (rest, position) = (&rest[size..], after);
        }
        last_hole
    }

    /// Copies what is left, so that the larger buffer that it was a part of can be freed.
    pub fn detach(&mut self) {
        self.bytes = Bytes::copy_from_slice(&self.bytes);
        if let Some(progress) = &mut self.progress {
            progress.point.drop_decoder();
        }
    }
}

/// `None` unless the whole batch is there. One with an absurd length is given, to fail when read.
pub(super) fn first_batch(bytes: &[u8]) -> Option<&[u8]> {
    let length = bytes.get(8..PREFIX_BYTES)?.get_i32();
    bytes.get(..PREFIX_BYTES + usize::try_from(length).unwrap_or(0))
}
