//! A digest of a mirror partition that anybody can compute again. `docs/formats.md` says how.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::mirror::log::Log;
use crate::record::{Position, Record};

#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct MirrorDigest {
    pub topic: String,
    pub from: Position,
    pub to: Position,
    pub records: u64,
    sha256: String,
}

impl MirrorDigest {
    /// Of the same offsets, as `mirror` has them now. `progress` is told how far it has got.
    pub fn compute_again(
        &self,
        mirror: &mut impl Log,
        progress: impl FnMut(Position),
    ) -> Result<Self> {
        let mut hasher = MirrorHasher::new(self.from..self.to);
        hasher.add_all(mirror, self.to, progress)?;
        Ok(hasher.finish(&self.topic))
    }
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

    /// Adds the records from its start up to `end`.
    pub fn add_all(
        &mut self,
        mirror: &mut impl Log,
        end: Position,
        mut progress: impl FnMut(Position),
    ) -> Result<()> {
        mirror.seek(self.bounds.start..end)?;
        while let Some(record) = mirror.read()? {
            self.add(&record);
            if self.records.is_multiple_of(1024) {
                progress(Position::after(record.offset));
            }
            mirror.recycle(record);
        }
        Ok(())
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
