//! Builds batches in message format 2.

use bytes::Bytes;

use super::codec::Codec;
use super::compress::Compressor;
use super::header::{BatchHeader, HEADER_BYTES, Stamp, TRANSACTIONAL};
use super::varint;
use crate::record::{NO_TIMESTAMP, Record};

#[derive(Default)]
pub(crate) struct BatchWriter {
    body: Vec<u8>,
    records: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

/// A batch that lacks only its producer's stamp.
#[derive(Clone, Debug)]
pub(crate) struct RecordBatch {
    body: Bytes,
    codec: Codec,
    records: i32,
    base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchWriter {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { body: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn records(&self) -> i32 {
        self.records
    }

    /// Before compression.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// Refuses a record that would take the batch past `max_bytes`, unless it is the first.
    #[inline]
    pub fn try_append(&mut self, record: &Record, max_bytes: usize) -> bool {
        let timestamp = record.timestamp.unwrap_or(NO_TIMESTAMP);
        if self.records == 0 {
            self.base_timestamp = timestamp;
            self.max_timestamp = timestamp;
        }
        let timestamp_delta = timestamp.wrapping_sub(self.base_timestamp);
        let header_count = record.headers.len() as i64;
        let mut length = 1
            + varint::size(timestamp_delta)
            + varint::size(self.records.into())
            + nullable_size(record.key.as_deref())
            + nullable_size(record.value.as_deref())
            + varint::size(header_count);
        for header in &record.headers {
            length += nullable_size(Some(&header.name)) + nullable_size(header.value.as_deref());
        }
        let size = varint::size(length as i64) + length;
        if self.records > 0 && self.size() + size > max_bytes {
            return false;
        }

        let body = &mut self.body;
        body.reserve(size);
        varint::write(body, length as i64);
        body.push(0);
        varint::write(body, timestamp_delta);
        varint::write(body, self.records.into());
        write_nullable(body, record.key.as_deref());
        write_nullable(body, record.value.as_deref());
        varint::write(body, header_count);
        for header in &record.headers {
            write_nullable(body, Some(&header.name));
            write_nullable(body, header.value.as_deref());
        }
        self.records += 1;
        self.max_timestamp = self.max_timestamp.max(timestamp);
        true
    }

    pub fn append(&mut self, record: &Record) {
        self.try_append(record, usize::MAX);
    }

    pub fn finish(self, codec: Codec, compressor: &mut Compressor) -> RecordBatch {
        assert!(self.records > 0, "brokers refuse an empty batch");
        let Self { body, records, base_timestamp, max_timestamp } = self;
        let body = compressor.compress(codec, body).into();
        RecordBatch { body, codec, records, base_timestamp, max_timestamp }
    }
}

impl RecordBatch {
    /// With the records of a stored batch that lacks none.
    pub(super) fn like(stored: &BatchHeader, codec: Codec, body: Bytes) -> Self {
        let BatchHeader { records, base_timestamp, max_timestamp, .. } = *stored;
        Self { body, codec, records, base_timestamp, max_timestamp }
    }

    pub fn records(&self) -> i32 {
        self.records
    }

    /// As a broker counts it against `max.message.bytes`.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn max_timestamp(&self) -> i64 {
        self.max_timestamp
    }

    /// What goes before [`Self::body`]. The two are kept apart so that sending copies nothing.
    pub fn header(&self, stamp: Stamp) -> [u8; HEADER_BYTES] {
        let header = BatchHeader {
            base_offset: 0,
            leader_epoch: -1,
            attributes: self.codec as u16 | if stamp.is_transactional { TRANSACTIONAL } else { 0 },
            last_offset_delta: self.records - 1,
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            producer: stamp.producer,
            sequence: stamp.sequence,
            records: self.records,
        };
        header.write(&self.body)
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }
}

#[inline]
fn nullable_size(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint::size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn write_nullable(body: &mut Vec<u8>, bytes: Option<&[u8]>) {
    varint::write(body, bytes.map_or(-1, |bytes| bytes.len() as i64));
    body.extend_from_slice(bytes.unwrap_or_default());
}
