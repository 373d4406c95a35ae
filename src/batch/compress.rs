//! Compresses a batch's records, in the framings that every Kafka client reads.

use std::io::{self, Write};

use libdeflater::CompressionLvl;
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum};

use super::codec::{Codec, SNAPPY_HEADER};

const SNAPPY_BLOCK_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Compressor {
    /// On the scale of whichever codec is used. `None` is each codec's default.
    level: Option<u32>,
    gzip: Option<libdeflater::Compressor>,
    zstd: Option<zstd::bulk::Compressor<'static>>,
}

impl Compressor {
    pub fn new(level: Option<u32>) -> Self {
        Self { level, ..Self::default() }
    }

    pub(super) fn compress(&mut self, codec: Codec, records: Vec<u8>) -> Vec<u8> {
        let compressed = match codec {
            Codec::None => Ok(records),
            Codec::Gzip => self.gzip(&records),
            Codec::Snappy => snappy(&records),
            Codec::Lz4 => self.lz4(&records),
            Codec::Zstd => self.zstd(&records),
        };
        let compressed = compressed.expect("any bytes can be compressed into memory");
        // Shrinking in place would leave each block a little too small for the next batch, and the
        // heap grew to six times the budget that way. A copy frees the block whole.
        let is_nearly_full = compressed.len() >= compressed.capacity() / 8 * 7;
        if is_nearly_full { compressed } else { compressed.as_slice().to_vec() }
    }

    /// libdeflate is twice as fast as zlib-rs, but it cannot inflate a part at a time.
    fn gzip(&mut self, records: &[u8]) -> io::Result<Vec<u8>> {
        let compressor = self.gzip.get_or_insert_with(|| {
            let level = self.level.and_then(|level| CompressionLvl::new(level.min(9) as i32).ok());
            libdeflater::Compressor::new(level.unwrap_or_default())
        });
        let mut compressed = vec![0; compressor.gzip_compress_bound(records.len())];
        let size = compressor.gzip_compress(records, &mut compressed).map_err(io::Error::other)?;
        compressed.truncate(size);
        Ok(compressed)
    }

    /// The Java client cannot read linked blocks. The batch has a checksum of its own.
    fn lz4(&self, records: &[u8]) -> io::Result<Vec<u8>> {
        let mut encoder = lz4::EncoderBuilder::new()
            .block_size(BlockSize::Max64KB)
            .block_mode(BlockMode::Independent)
            .block_checksum(BlockChecksum::NoBlockChecksum)
            .checksum(ContentChecksum::NoChecksum)
            .auto_flush(true)
            .level(self.level.unwrap_or(0))
            .build(Vec::with_capacity(records.len()))?;
        encoder.write_all(records)?;
        let (compressed, result) = encoder.finish();
        result.map(|()| compressed)
    }

    fn zstd(&mut self, records: &[u8]) -> io::Result<Vec<u8>> {
        let compressor = match &mut self.zstd {
            Some(compressor) => compressor,
            none => {
                let level = self.level.map_or(zstd::DEFAULT_COMPRESSION_LEVEL, u32::cast_signed);
                none.insert(zstd::bulk::Compressor::new(level)?)
            }
        };
        compressor.compress(records)
    }
}

fn snappy(records: &[u8]) -> io::Result<Vec<u8>> {
    let mut framed = SNAPPY_HEADER.to_vec();
    let mut encoder = snap::raw::Encoder::new();
    for block in records.chunks(SNAPPY_BLOCK_BYTES) {
        let compressed = encoder.compress_vec(block)?;
        framed.extend((compressed.len() as u32).to_be_bytes());
        framed.extend(compressed);
    }
    Ok(framed)
}
