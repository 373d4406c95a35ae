//! Each codec's framing in Kafka, as a stream of bytes. They take what the Java client takes.

use std::io::{self, Cursor, Read};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective, get_error_name};

use super::codec::SNAPPY_HEADER;

pub(super) const MAX_INFLATED_BYTES: usize = 256 << 20;
/// Snappy's best is a copy of 64 bytes that takes 3.
const MAX_SNAPPY_RATIO: usize = 22;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) enum Decoder {
    Gzip(Box<GzipMembers>),
    Snappy(SnappyBlocks),
    Lz4(lz4::Decoder<Reader<Bytes>>),
    Zstd(ZstdFrames),
}

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(decoder) => decoder.read(buffer),
            Self::Snappy(decoder) => decoder.read(buffer),
            Self::Lz4(decoder) => decoder.read(buffer),
            Self::Zstd(decoder) => decoder.read(buffer),
        }
    }
}

pub(super) fn past_the_limit() -> String {
    format!("it inflates past the limit of {} MiB", MAX_INFLATED_BYTES >> 20)
}

/// Whatever follows a member and does not start another is padding.
pub(super) struct GzipMembers(GzDecoder<Reader<Bytes>>);

impl GzipMembers {
    pub fn new(body: Bytes) -> Self {
        Self(GzDecoder::new(body.reader()))
    }
}

impl Read for GzipMembers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.0.read(buffer)?;
            let rest = self.0.get_ref().get_ref();
            if read > 0 || !rest.starts_with(&GZIP_MAGIC) {
                return Ok(read);
            }
            *self = Self::new(rest.clone());
        }
    }
}

/// Snappy has no stream of its own in Kafka: each block is inflated whole.
pub(super) struct SnappyBlocks {
    rest: Bytes,
    is_framed: bool,
    block: Cursor<Vec<u8>>,
}

impl SnappyBlocks {
    pub fn new(mut body: Bytes) -> Self {
        // The header's last 8 bytes are version numbers, which writers disagree on.
        let is_framed = body.len() >= SNAPPY_HEADER.len() && body.starts_with(&SNAPPY_HEADER[..8]);
        if is_framed {
            body.advance(SNAPPY_HEADER.len());
        }
        Self { rest: body, is_framed, block: Cursor::default() }
    }

    fn inflate_next(&mut self) -> io::Result<()> {
        let length =
            if self.is_framed { self.rest.try_get_u32()? as usize } else { self.rest.len() };
        let compressed = self.rest.get(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
        let declared = snap::raw::decompress_len(compressed)?;
        if declared > MAX_INFLATED_BYTES {
            return Err(io::Error::other(past_the_limit()));
        }
        if declared > length * MAX_SNAPPY_RATIO {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.block.set_position(0);
        self.block.get_mut().resize(declared, 0);
        snap::raw::Decoder::new().decompress(compressed, self.block.get_mut())?;
        self.rest.advance(length);
        Ok(())
    }
}

impl Read for SnappyBlocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.block.read(buffer)?;
            if read > 0 || self.rest.is_empty() {
                return Ok(read);
            }
            self.inflate_next()?;
        }
    }
}

/// The crate's own reader cannot both own its context and give it back for the next batch.
pub(super) struct ZstdFrames {
    rest: Bytes,
    context: DCtx<'static>,
    is_inside_frame: bool,
}

impl ZstdFrames {
    pub fn new(body: Bytes, mut context: DCtx<'static>) -> io::Result<Self> {
        context.reset(ResetDirective::SessionOnly).map_err(zstd_error)?;
        Ok(Self { rest: body, context, is_inside_frame: false })
    }

    pub fn into_context(self) -> DCtx<'static> {
        self.context
    }
}

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut output = OutBuffer::around(buffer);
        while output.pos() == 0 && (self.is_inside_frame || !self.rest.is_empty()) {
            let mut input = InBuffer::around(&self.rest);
            let wanted = self.context.decompress_stream(&mut output, &mut input);
            self.is_inside_frame = wanted.map_err(zstd_error)? > 0;
            if self.is_inside_frame && input.pos() == 0 && output.pos() == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.rest.advance(input.pos());
        }
        Ok(output.pos())
    }
}

fn zstd_error(code: usize) -> io::Error {
    io::Error::other(get_error_name(code))
}
