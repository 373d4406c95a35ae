//! Message formats 0 and 1, which Kafka wrote before 0.11. Old Hermes topics still hold them.
//!
//! An entry is one message. A compressed one wraps more entries in its value.

use std::borrow::Cow;

use bytes::{Buf, Bytes};

use super::codec::Codec;
use super::header::{APPEND_TIME, MAGIC_AT, PREFIX_BYTES};
use super::inflate::{Content, Inflater, ResumePoint};
use super::set::Progress;
use super::visit::{Storage, Visit, Visitor};
use crate::record::Record;

struct Message<'a> {
    offset: i64,
    magic: u8,
    attributes: u16,
    timestamp: Option<i64>,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn parse(entry: &'a [u8]) -> Result<Self, String> {
        Self::try_parse(entry).ok_or_else(|| "a message in it is malformed".to_owned())
    }

    fn try_parse(mut rest: &'a [u8]) -> Option<Self> {
        let offset = rest.try_get_i64().ok().filter(|offset| *offset >= 0)?;
        let _length_and_checksum = rest.try_get_i64().ok()?;
        let magic = rest.try_get_u8().ok().filter(|magic| *magic < 2)?;
        let attributes = rest.try_get_u8().ok()?.into();
        let timestamp = if magic == 0 { -1 } else { rest.try_get_i64().ok()? };
        let (key, value) = (nullable(&mut rest)?, nullable(&mut rest)?);
        let timestamp = crate::record::stored_timestamp(timestamp);
        rest.is_empty().then_some(Self { offset, magic, attributes, timestamp, key, value })
    }

    fn record(&self, topic: &'a str, partition: i32) -> Record<'a> {
        Record {
            topic: topic.into(),
            partition,
            offset: self.offset,
            timestamp: self.timestamp,
            key: self.key.map(Cow::Borrowed),
            value: self.value.map(Cow::Borrowed),
            headers: Vec::new(),
        }
    }
}

fn nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match rest.try_get_i32().ok()? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// `entry` reaches at least to its format's number.
pub(super) fn has_sound_checksum(entry: &[u8]) -> bool {
    (&entry[PREFIX_BYTES..]).get_u32() == crc_fast::crc32_iso_hdlc(&entry[MAGIC_AT..])
}

pub(super) fn read<F: FnMut(&Record, Storage) -> Visit>(
    entry: &Bytes,
    inflater: &mut Inflater,
    progress: &mut Progress,
    visitor: &mut Visitor<F>,
) -> Result<Visit, String> {
    let outer = Message::parse(entry)?;
    let storage = Storage {
        codec: Codec::from_attributes(outer.attributes)?,
        leader_epoch: None,
        has_append_time: outer.magic == 1 && outer.attributes & APPEND_TIME != 0,
    };
    let (topic, partition) = (visitor.topic, visitor.partition);
    if storage.codec == Codec::None {
        return Ok(visitor.offer(&outer.record(topic, partition), storage));
    }
    let mut body = entry.slice_ref(outer.value.unwrap_or_default());
    if outer.magic == 0 && storage.codec == Codec::Lz4 {
        let mut frame = body.to_vec();
        mend_lz4_header(&mut frame);
        body = frame.into();
    }

    // In format 1 inner offsets are relative, and the wrapper has the last one's true offset.
    if outer.magic == 1 && progress.base_offset.is_none() {
        let mut last = None;
        let to_end = |content: &mut Content| each_inner(content, &mut last, |_| Visit::Taken);
        inflater.read_from(&mut ResumePoint::default(), (storage.codec, body.clone()), to_end)?;
        progress.base_offset = last.map(|last| (outer.offset - last).max(0));
    }
    let base_offset = progress.base_offset.unwrap_or(0);
    let visit = inflater.read_from(&mut progress.point, (storage.codec, body), |content| {
        each_inner(content, &mut progress.last_offset, |inner| {
            let mut record = inner.record(topic, partition);
            record.offset = base_offset.saturating_add(inner.offset);
            if storage.has_append_time {
                record.timestamp = outer.timestamp;
            }
            visitor.offer(&record, storage)
        })
    })?;
    if visit == Visit::Taken {
        visitor.pass(outer.offset, None);
    }
    Ok(visit)
}

fn each_inner(
    content: &mut Content,
    last_offset: &mut Option<i64>,
    mut visit: impl FnMut(&Message) -> Visit,
) -> Result<Visit, String> {
    const CUT_SHORT: &str = "it ends inside a message";
    loop {
        let start = content.fill(PREFIX_BYTES)?;
        if start.is_empty() {
            return Ok(Visit::Taken);
        }
        let length = PREFIX_BYTES + start.get(8..PREFIX_BYTES).ok_or(CUT_SHORT)?.get_u32() as usize;
        let inner = Message::parse(content.fill(length)?.get(..length).ok_or(CUT_SHORT)?)?;
        if Codec::from_attributes(inner.attributes)? != Codec::None {
            return Err("it is compressed twice".into());
        }
        if Some(inner.offset) <= *last_offset {
            return Err("its offsets do not ascend".into());
        }
        if visit(&inner) == Visit::Left {
            return Ok(Visit::Left);
        }
        *last_offset = Some(inner.offset);
        content.consume(length);
    }
}

/// Format 0 has the checksum of an LZ4 frame's header over the wrong bytes (KAFKA-3160).
fn mend_lz4_header(frame: &mut [u8]) {
    const FLAGS_AT: usize = 4;
    const HAS_CONTENT_SIZE: u8 = 1 << 3;
    let Some(flags) = frame.get(FLAGS_AT) else { return };
    let checksum_at = if flags & HAS_CONTENT_SIZE == 0 { 6 } else { 14 };
    if checksum_at < frame.len() {
        frame[checksum_at] =
            (xxhash_rust::xxh32::xxh32(&frame[FLAGS_AT..checksum_at], 0) >> 8) as u8;
    }
}
