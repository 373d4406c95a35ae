//! Copies batches without looking at their records, for the benchmark's floor.

use bytes::Buf;

use super::codec::Codec;
use super::compress::Compressor;
use super::header::{BatchHeader, HEADER_BYTES, has_sound_checksum};
use super::inflate::{Content, Inflater, ResumePoint};
use super::set::{RecordSet, first_batch};
use super::visit::Visit;
use super::write::RecordBatch;
use crate::record::Position;

/// Does the work on checksums and codecs that mirroring cannot avoid.
#[derive(Default)]
pub(crate) struct BatchCopier {
    inflater: Inflater,
    compressor: Compressor,
}

impl BatchCopier {
    /// Takes the first batch of `set`, and gives its copy with the position after it.
    pub fn copy(&mut self, set: &mut RecordSet) -> Result<Option<(RecordBatch, Position)>, String> {
        let Some(size) = first_batch(&set.bytes).map(<[u8]>::len) else { return Ok(None) };
        let mut body = set.bytes.split_to(size);
        let header = BatchHeader::read(&body).filter(|_| has_sound_checksum(&body));
        let header = header.ok_or("a batch is damaged")?;
        let codec = Codec::from_attributes(header.attributes)?;
        body.advance(HEADER_BYTES);
        if codec != Codec::None {
            let mut records = Vec::new();
            let inflate = |content: &mut Content| loop {
                let next = content.fill(1)?;
                if next.is_empty() {
                    return Ok(Visit::Taken);
                }
                let length = next.len();
                records.extend_from_slice(next);
                content.consume(length);
            };
            self.inflater.read_from(&mut ResumePoint::default(), (codec, body), inflate)?;
            body = self.compressor.compress(codec, records).into();
        }
        let after = Position::after(header.last_offset());
        Ok(Some((RecordBatch::like(&header, codec, body), after)))
    }
}
