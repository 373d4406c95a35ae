//! A digest of a mirror partition that anybody can compute again. `docs/formats.md` says how.

use std::ops::Range;

use serde::Serialize;

use crate::digest::Digest;
use crate::record::{Position, Record};

#[derive(Serialize)]
pub(crate) struct MirrorDigest {
    topic: String,
    from: Position,
    to: Position,
    records: u64,
    sha256: String,
}

pub(super) struct MirrorHasher {
    bounds: Range<Position>,
    records: u64,
    digest: Digest,
}

impl MirrorHasher {
    pub fn new(bounds: Range<Position>) -> Self {
        Self { bounds, records: 0, digest: Digest::default() }
    }

    pub fn add(&mut self, record: &Record) {
        self.records += 1;
        self.number(record.offset);
        self.number(record.timestamp.unwrap_or(-1));
        self.bytes(record.key.as_deref());
        self.bytes(record.value.as_deref());
        self.number(record.headers.len() as i64);
        for header in &record.headers {
            self.bytes(Some(&header.name));
            self.bytes(header.value.as_deref());
        }
    }

    pub fn finish(self, topic: &str) -> MirrorDigest {
        MirrorDigest {
            topic: topic.to_owned(),
            from: self.bounds.start,
            to: self.bounds.end,
            records: self.records,
            sha256: self.digest.finish(),
        }
    }

    fn number(&mut self, number: i64) {
        self.digest.update(&number.to_be_bytes());
    }

    fn bytes(&mut self, bytes: Option<&[u8]>) {
        self.number(bytes.map_or(-1, |bytes| bytes.len() as i64));
        self.digest.update(bytes.unwrap_or_default());
    }
}
