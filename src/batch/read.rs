//! Reads the batches that a fetch has brought for one partition.

use std::borrow::Cow;

use bytes::{Buf, Bytes};

use super::aborted::AbortedTransactions;
use super::codec::Codec;
use super::header::{
    self, APPEND_TIME, BatchHeader, CONTROL, HEADER_BYTES, MAGIC_AT, TRANSACTIONAL,
};
use super::inflate::{Content, Inflater, MAX_RECORD_BYTES};
use super::set::{Progress, RecordSet, first_batch};
use super::visit::{Storage, Visit, Visitor};
use super::{legacy, varint};
use crate::log;
use crate::record::{Bookmark, Header, Partition, Position, Record};

/// A header takes 2 bytes in a batch and 48 in memory.
const MAX_HEADERS: usize = 1_000_000;
/// The most that the lengths of a header's name and value take, and what a record has beside those.
const MAX_HEADER_OVERHEAD: usize = 8;
const MAX_RECORD_OVERHEAD: usize = 36;

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "the batch at offset {offset} cannot be read: {problem}. To go on without its records, add \"{token}\" to `accept_gaps` and restart"
)]
pub(crate) struct BatchError {
    offset: i64,
    problem: String,
    token: String,
}

impl BatchError {
    /// The entry of `accept_gaps` that gives up this batch and nothing else.
    pub fn token(&self) -> &str {
        &self.token
    }
}

/// Set for a record that we could not read again, and so must not write. `size` is the record's.
#[inline]
pub(crate) fn why_unreadable(record: &Record, size: usize) -> Option<String> {
    let headers = record.headers.len();
    let is_too_large = headers > MAX_HEADERS
        || size + headers * MAX_HEADER_OVERHEAD + MAX_RECORD_OVERHEAD > MAX_RECORD_BYTES;
    is_too_large.then(|| {
        format!(
            "{size} bytes with {headers} headers are past the limits of {MAX_RECORD_BYTES} and {MAX_HEADERS}"
        )
    })
}

pub(crate) struct BatchReader {
    inflater: Inflater,
    checks_checksums: bool,
    accept_gaps: Vec<String>,
}

impl BatchReader {
    pub fn new(checks_checksums: bool) -> Self {
        Self { inflater: Inflater::default(), checks_checksums, accept_gaps: Vec::new() }
    }

    /// Passes over the batches that cannot be read and whose own tokens are listed. A topic's name
    /// accepts none, since another replica may have the batch whole.
    pub fn accepting(self, accept_gaps: &[String]) -> Self {
        Self { accept_gaps: accept_gaps.to_vec(), ..self }
    }

    /// Whether reading on in `set` is far cheaper once another set's large batch has been finished.
    pub fn would_waste_work(&self, set: &RecordSet) -> bool {
        set.progress.as_ref().is_some_and(|at| self.inflater.would_waste_work(&at.point))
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
        let topic = &*partition.topic;
        let mut visitor = Visitor { topic, partition: partition.number, bookmark, end, visit };
        while !visitor.is_at_end()
            && let Some(size) = first_batch(&set.bytes).map(<[u8]>::len)
        {
            let batch = set.bytes.slice(..size);
            match self.read_batch(&batch, &mut set.aborted, &mut set.progress, &mut visitor) {
                Ok(Visit::Taken) => {
                    set.progress = None;
                    set.bytes.advance(size);
                }
                Ok(Visit::Left) => break,
                Err(problem) => {
                    let offset = (&batch[..]).get_i64();
                    let after = set.outline().next().expect("it has a batch").1;
                    let last = after.next_offset().saturating_sub(1).max(offset);
                    let token = format!("{partition}:{offset}-{last}");
                    if !self.accept_gaps.contains(&token) {
                        return Err(BatchError { offset, problem, token });
                    }
                    log::warn!(
                        "passing over the batch {token}, as `accept_gaps` allows: {problem}"
                    );
                    visitor.pass(last, None);
                    // It may have ended a transaction, so a new fetch must say which are aborted.
                    *set = RecordSet::default();
                }
            }
        }
        Ok(())
    }

    fn read_batch<F: FnMut(&Record, Storage) -> Visit>(
        &mut self,
        batch: &Bytes,
        aborted: &mut AbortedTransactions,
        progress: &mut Option<Progress>,
        visitor: &mut Visitor<F>,
    ) -> Result<Visit, String> {
        const TOO_SHORT: &str = "it is shorter than its header";
        let checks_checksum = self.checks_checksums && progress.is_none();
        let header = match batch.get(MAGIC_AT).ok_or(TOO_SHORT)? {
            0 | 1 if checks_checksum && !legacy::has_sound_checksum(batch) => {
                return Err("it fails its CRC32 checksum".into());
            }
            0 | 1 => {
                return legacy::read(
                    batch,
                    &mut self.inflater,
                    progress.get_or_insert_default(),
                    visitor,
                );
            }
            2 => BatchHeader::read(batch).ok_or(TOO_SHORT)?,
            magic => return Err(format!("its message format, {magic}, is unknown")),
        };
        if checks_checksum && !header::has_sound_checksum(batch) {
            return Err("it fails its CRC32C checksum".into());
        }
        let storage = Storage {
            codec: Codec::from_attributes(header.attributes)?,
            leader_epoch: (header.leader_epoch >= 0).then_some(header.leader_epoch),
            has_append_time: header.has(APPEND_TIME),
        };
        let body = batch.slice(HEADER_BYTES..);
        aborted.reach(header.last_offset());
        let is_aborted = header.has(TRANSACTIONAL) && aborted.is_open(header.producer.id);
        if header.has(CONTROL) {
            if is_abort_marker(&body, &header) {
                aborted.end(header.producer.id);
            }
        } else if !is_aborted && header.records != 0 {
            let Progress { point, records, last_offset, .. } = progress.get_or_insert_default();
            let read = |content: &mut Content| {
                read_records(content, &header, storage, (records, last_offset), visitor)
            };
            if self.inflater.read_from(point, (storage.codec, body), read)? == Visit::Left {
                return Ok(Visit::Left);
            }
        }
        visitor.pass(header.last_offset(), storage.leader_epoch);
        Ok(Visit::Taken)
    }
}

/// `count` records have been read before, the last with the offset delta `last_delta`.
fn read_records<F: FnMut(&Record, Storage) -> Visit>(
    content: &mut Content,
    header: &BatchHeader,
    storage: Storage,
    (count, last_delta): (&mut i32, &mut Option<i64>),
    visitor: &mut Visitor<F>,
) -> Result<Visit, String> {
    // Some clients leave the deltas at 0, and a broker stores that. It has given each record an
    // offset all the same, so where none is missing their order tells.
    let has_every_offset = i64::from(header.records) == i64::from(header.last_offset_delta) + 1;
    let mut visit = Visit::Taken;
    while *count < header.records && visit == Visit::Taken {
        let wanted = record_size(content.fill(varint::MAX_BYTES)?).ok_or(MALFORMED)?;
        let mut rest = content.fill(wanted)?;
        if rest.len() < wanted {
            return Err("it ends inside a record".into());
        }
        let (topic, partition) = (visitor.topic.into(), visitor.partition);
        let mut record = Record { topic, partition, ..Record::default() };
        let mut taken_bytes = 0;
        while *count < header.records
            && let Some(bytes) = record_size(rest).and_then(|size| rest.split_off(..size))
        {
            let stored_delta = parse_record(bytes, header, &mut record).ok_or(MALFORMED)?;
            let delta = if has_every_offset { i64::from(*count) } else { stored_delta };
            let is_in_order =
                delta > last_delta.unwrap_or(-1) && delta <= header.last_offset_delta.into();
            let offset = header.base_offset.checked_add(delta).filter(|at| is_in_order && *at >= 0);
            record.offset = offset.ok_or("its offsets do not ascend within their stated range")?;
            visit = visitor.offer(&record, storage);
            if visit == Visit::Left {
                break;
            }
            taken_bytes += bytes.len();
            *count += 1;
            *last_delta = Some(delta);
        }
        content.consume(taken_bytes);
    }
    if visit == Visit::Taken && !content.fill(1)?.is_empty() {
        return Err("it holds more than its stated number of records".into());
    }
    Ok(visit)
}

const MALFORMED: &str = "a record in it is missing or malformed, or has over 1,000,000 headers";

/// Of the record that starts `bytes`, its length's own bytes included.
#[inline]
fn record_size(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    let length = u32::try_from(varint::read(&mut rest)?).ok()?;
    Some(bytes.len() - rest.len() + length as usize)
}

/// Fills in `record`, so that one list of headers serves many. Its offset is left, and its delta returned.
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
    record.key = nullable(&mut rest)?;
    record.value = nullable(&mut rest)?;
    record.headers.clear();
    for _ in 0..varint::read(&mut rest).filter(|count| (0..=MAX_HEADERS as i64).contains(count))? {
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
