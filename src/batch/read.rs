//! Reads the batches that a fetch has brought for one partition.

use std::borrow::Cow;

use bytes::{Buf, Bytes};

use super::aborted::{AbortedTransaction, AbortedTransactions};
use super::codec::Codec;
use super::header::{
    self, APPEND_TIME, BatchHeader, CONTROL, HEADER_BYTES, MAGIC_AT, PREFIX_BYTES, TRANSACTIONAL,
};
use super::inflate::Inflater;
use super::visit::{Storage, Visit, Visitor};
use super::{legacy, varint};
use crate::record::{Bookmark, Header, Partition, Position, Record};

/// A header takes 2 bytes in a batch and 48 in memory.
const MAX_HEADERS: i64 = 100_000;

#[derive(Clone, Debug, thiserror::Error)]
#[error("the batch at offset {offset} cannot be read: {problem}")]
pub(crate) struct BatchError {
    offset: i64,
    problem: String,
}

/// The batches of one partition that are still to be read. The last may be cut short.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecordSet {
    bytes: Bytes,
    aborted: AbortedTransactions,
    /// Set while the first batch is partly read.
    progress: Option<ContentCursor>,
}

/// How far the content of a batch has been read.
#[derive(Clone, Copy, Debug)]
struct ContentCursor {
    bytes: usize,
    records: i32,
    last_offset_delta: i64,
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
    }
}

/// `None` unless the whole batch is there. One with an absurd length is given, to fail when read.
fn first_batch(bytes: &[u8]) -> Option<&[u8]> {
    let length = bytes.get(8..PREFIX_BYTES)?.get_i32();
    bytes.get(..PREFIX_BYTES + usize::try_from(length).unwrap_or(0))
}

pub(crate) struct BatchReader {
    inflater: Inflater,
    checks_checksums: bool,
}

impl BatchReader {
    pub fn new(checks_checksums: bool) -> Self {
        Self { inflater: Inflater::default(), checks_checksums }
    }

    /// Shows `visit` the committed records from `bookmark` up to `end`, until it leaves one. The
    /// bookmark moves past what it takes, and past markers, aborted records and compaction's holes.
    pub fn read(
        &mut self,
        set: &mut RecordSet,
        partition: &Partition,
        bookmark: &mut Bookmark,
        end: Position,
        visit: impl FnMut(&Record, Storage) -> Visit,
    ) -> Result<(), BatchError> {
        let (topic, partition) = (&*partition.topic, partition.number);
        let mut visitor = Visitor { topic, partition, bookmark, end, visit };
        while !visitor.is_at_end()
            && let Some(mut batch) = first_batch(&set.bytes)
        {
            match self.read_batch(batch, &mut set.aborted, &mut set.progress, &mut visitor) {
                Ok(Visit::Taken) => {
                    set.progress = None;
                    set.bytes.advance(batch.len());
                }
                Ok(Visit::Left) => break,
                Err(problem) => return Err(BatchError { offset: batch.get_i64(), problem }),
            }
        }
        Ok(())
    }

    fn read_batch<F: FnMut(&Record, Storage) -> Visit>(
        &mut self,
        batch: &[u8],
        aborted: &mut AbortedTransactions,
        progress: &mut Option<ContentCursor>,
        visitor: &mut Visitor<F>,
    ) -> Result<Visit, String> {
        const TOO_SHORT: &str = "it is shorter than its header";
        let header = match batch.get(MAGIC_AT).ok_or(TOO_SHORT)? {
            0 | 1 if self.checks_checksums && !legacy::has_sound_checksum(batch) => {
                return Err("it fails its CRC32 checksum".into());
            }
            0 | 1 => return legacy::read(batch, &mut self.inflater, visitor),
            2 => BatchHeader::read(batch).ok_or(TOO_SHORT)?,
            magic => return Err(format!("its message format, {magic}, is unknown")),
        };
        if self.checks_checksums && progress.is_none() && !header::has_sound_checksum(batch) {
            return Err("it fails its CRC32C checksum".into());
        }
        let storage = Storage {
            codec: Codec::from_attributes(header.attributes)?,
            leader_epoch: (header.leader_epoch >= 0).then_some(header.leader_epoch),
            has_append_time: header.has(APPEND_TIME),
        };
        let body = &batch[HEADER_BYTES..];
        aborted.reach(header.last_offset());
        let is_aborted = header.has(TRANSACTIONAL) && aborted.is_open(header.producer.id);
        if header.has(CONTROL) {
            if is_abort_marker(body, &header) {
                aborted.end(header.producer.id);
            }
        } else if !is_aborted && header.records != 0 {
            let progress = progress.get_or_insert(ContentCursor {
                bytes: 0,
                records: 0,
                last_offset_delta: -1,
            });
            if self.read_records(body, &header, storage, progress, visitor)? == Visit::Left {
                return Ok(Visit::Left);
            }
        }
        visitor.pass(header.last_offset(), storage.leader_epoch);
        Ok(Visit::Taken)
    }

    /// A compressed batch that is taken up again is inflated again from its start. Keeping its
    /// decoder instead would cost memory for each partition.
    fn read_records<F: FnMut(&Record, Storage) -> Visit>(
        &mut self,
        body: &[u8],
        header: &BatchHeader,
        storage: Storage,
        progress: &mut ContentCursor,
        visitor: &mut Visitor<F>,
    ) -> Result<Visit, String> {
        let mut content = self.inflater.open(storage.codec, body)?;
        content.skip(progress.bytes)?;
        while progress.records < header.records {
            let wanted = record_size(content.fill(varint::MAX_BYTES)?).ok_or(MALFORMED)?;
            let mut rest = content.fill(wanted)?;
            if rest.len() < wanted {
                return Err("it ends inside a record".into());
            }
            let bytes_before = progress.bytes;
            let mut record = Record {
                topic: visitor.topic.into(),
                partition: visitor.partition,
                ..Record::default()
            };
            while progress.records < header.records
                && let Some(bytes) = record_size(rest).and_then(|size| rest.split_off(..size))
            {
                let delta = parse_record(bytes, header, &mut record).ok_or(MALFORMED)?;
                if delta <= progress.last_offset_delta || delta > header.last_offset_delta.into() {
                    return Err("its offsets do not ascend within their stated range".into());
                }
                if visitor.offer(&record, storage) == Visit::Left {
                    return Ok(Visit::Left);
                }
                progress.bytes += bytes.len();
                progress.records += 1;
                progress.last_offset_delta = delta;
            }
            content.consume(progress.bytes - bytes_before);
        }
        if !content.fill(1)?.is_empty() {
            return Err("it holds more than its stated number of records".into());
        }
        Ok(Visit::Taken)
    }
}

const MALFORMED: &str = "a record in it is missing or malformed, or has over 100,000 headers";

/// Of the record that starts `bytes`, its length's own bytes included.
#[inline]
fn record_size(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    let length = u32::try_from(varint::read(&mut rest)?).ok()?;
    Some(bytes.len() - rest.len() + length as usize)
}

/// Fills in `record`, so that one list of headers serves many. Returns the offset's delta.
#[inline]
fn parse_record<'a>(
    mut rest: &'a [u8],
    header: &BatchHeader,
    record: &mut Record<'a>,
) -> Option<i64> {
    let _length = varint::read(&mut rest)?;
    let _attributes = rest.split_off_first()?;
    let mut timestamp = header.base_timestamp.wrapping_add(varint::read(&mut rest)?);
    if header.has(APPEND_TIME) {
        timestamp = header.max_timestamp;
    }
    record.timestamp = crate::record::stored_timestamp(timestamp);
    let offset_delta = varint::read(&mut rest)?;
    record.offset = header.base_offset.checked_add(offset_delta).filter(|offset| *offset >= 0)?;
    record.key = nullable(&mut rest)?;
    record.value = nullable(&mut rest)?;
    record.headers.clear();
    for _ in 0..varint::read(&mut rest).filter(|count| (0..=MAX_HEADERS).contains(count))? {
        record.headers.push(Header { name: nullable(&mut rest)??, value: nullable(&mut rest)? });
    }
    rest.is_empty().then_some(offset_delta)
}

#[inline]
fn nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<Cow<'a, [u8]>>> {
    match varint::read(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(|bytes| Some(bytes.into())),
    }
}

/// A marker's key is a version and a type, of two bytes each. Compaction can leave its batch empty.
fn is_abort_marker(body: &[u8], header: &BatchHeader) -> bool {
    let mut marker = Record::default();
    parse_record(body, header, &mut marker).is_some()
        && marker.key.is_some_and(|key| key.get(2..4) == Some(&[0, 0]))
}
