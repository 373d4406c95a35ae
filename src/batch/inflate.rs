//! A batch's content, decompressed a window at a time.

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use zstd::zstd_safe::DCtx;

use super::codec::Codec;
use super::decoders::{
    Decoder, GzipMembers, MAX_INFLATED_BYTES, SnappyBlocks, ZstdFrames, past_the_limit,
};
use super::visit::Visit;

/// A broker takes no larger request by default, so no larger record could be written.
pub(super) const MAX_RECORD_BYTES: usize = 100_000_000;
const WINDOW_BYTES: usize = 256 << 10;
/// A decoder can take megabytes, so only this many are kept for batches that are partly read.
const MAX_KEPT_DECODERS: usize = 4;

/// What is kept from one batch to the next, because it is costly to set up.
#[derive(Default)]
pub(super) struct Inflater {
    window: Vec<u8>,
    zstd: Option<DCtx<'static>>,
    /// Each kept decoder holds a clone.
    slots: Arc<()>,
}

pub(super) enum Content {
    Plain(Bytes),
    Compressed(Box<Inflation>),
}

pub(super) struct Inflation {
    decoder: Decoder,
    window: Vec<u8>,
    /// The part of the window that is inflated and not consumed.
    start: usize,
    end: usize,
    inflated_bytes: usize,
}

/// Where the reading of a content was left.
#[derive(Default)]
pub(super) struct ResumePoint {
    consumed_bytes: usize,
    /// To inflate all before this point again would make a batch's cost the square of its size.
    needs_decoder: bool,
    decoder: Option<(Box<Inflation>, Arc<()>)>,
}

impl ResumePoint {
    pub fn drop_decoder(&mut self) {
        self.decoder = None;
    }
}

/// A clone inflates the content from its start again.
impl Clone for ResumePoint {
    fn clone(&self) -> Self {
        Self { decoder: None, ..*self }
    }
}

impl fmt::Debug for ResumePoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "after {} bytes", self.consumed_bytes)
    }
}

impl Inflater {
    /// Lets `read` go on from `point`, and moves that to where it has got.
    pub fn read_from(
        &mut self,
        point: &mut ResumePoint,
        (codec, body): (Codec, Bytes),
        read: impl FnOnce(&mut Content) -> Result<Visit, String>,
    ) -> Result<Visit, String> {
        let body_bytes = body.len();
        let mut content = match point.decoder.take() {
            Some((inflation, _)) => Content::Compressed(inflation),
            None => self.open(codec, body, point.consumed_bytes)?,
        };
        let visit = read(&mut content)?;
        match content {
            Content::Plain(rest) => point.consumed_bytes = body_bytes - rest.len(),
            Content::Compressed(inflation) => {
                point.consumed_bytes = inflation.inflated_bytes - (inflation.end - inflation.start);
                point.needs_decoder = visit == Visit::Left && point.consumed_bytes > WINDOW_BYTES;
                if point.needs_decoder && self.has_free_slot() {
                    point.decoder = Some((inflation, Arc::clone(&self.slots)));
                } else {
                    self.recycle(*inflation);
                }
            }
        }
        Ok(visit)
    }

    /// Whether going on from `point` would inflate much again, and could not keep its decoder either.
    pub fn would_waste_work(&self, point: &ResumePoint) -> bool {
        point.needs_decoder && point.decoder.is_none() && !self.has_free_slot()
    }

    fn has_free_slot(&self) -> bool {
        Arc::strong_count(&self.slots) <= MAX_KEPT_DECODERS
    }

    fn open(&mut self, codec: Codec, mut body: Bytes, skipped: usize) -> Result<Content, String> {
        let decoder = match codec {
            Codec::None => {
                body.advance(skipped);
                return Ok(Content::Plain(body));
            }
            Codec::Gzip => Decoder::Gzip(Box::new(GzipMembers::new(body))),
            Codec::Snappy => Decoder::Snappy(SnappyBlocks::new(body)),
            Codec::Lz4 => Decoder::Lz4(lz4::Decoder::new(body.reader()).map_err(cannot_inflate)?),
            Codec::Zstd => {
                let context = self.zstd.take().unwrap_or_else(DCtx::create);
                Decoder::Zstd(ZstdFrames::new(body, context).map_err(cannot_inflate)?)
            }
        };
        let mut window = std::mem::take(&mut self.window);
        window.resize(WINDOW_BYTES, 0);
        let mut inflation = Inflation { decoder, window, start: 0, end: 0, inflated_bytes: 0 };
        inflation.skip(skipped)?;
        Ok(Content::Compressed(Box::new(inflation)))
    }

    fn recycle(&mut self, inflation: Inflation) {
        if let Decoder::Zstd(frames) = inflation.decoder {
            self.zstd = Some(frames.into_context());
        }
        // This gives back the room that a large record took.
        self.window = inflation.window;
        self.window.truncate(WINDOW_BYTES);
        self.window.shrink_to_fit();
    }
}

impl Content {
    /// The bytes that come next: at least `wanted`, unless the content ends before that.
    pub fn fill(&mut self, wanted: usize) -> Result<&[u8], String> {
        match self {
            Self::Plain(rest) => Ok(rest),
            Self::Compressed(inflation) => inflation.fill(wanted),
        }
    }

    /// Passes over bytes that `fill` has given.
    pub fn consume(&mut self, bytes: usize) {
        match self {
            Self::Plain(rest) => rest.advance(bytes),
            Self::Compressed(inflation) => inflation.start += bytes,
        }
    }
}

impl Inflation {
    /// Passes over bytes that an earlier reading of the same content has consumed.
    fn skip(&mut self, mut bytes: usize) -> Result<(), String> {
        while bytes > 0 {
            let step = self.fill(1)?.len().min(bytes);
            assert!(step > 0, "the same batch inflates to the same bytes");
            self.start += step;
            bytes -= step;
        }
        Ok(())
    }

    fn fill(&mut self, wanted: usize) -> Result<&[u8], String> {
        if wanted > MAX_RECORD_BYTES {
            return Err(format!(
                "a record inflates to {wanted} bytes, past the limit of {MAX_RECORD_BYTES}"
            ));
        }
        if self.end - self.start < wanted {
            self.window.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        while self.end - self.start < wanted {
            // The window grows only as bytes arrive, so a false length cannot claim memory.
            if self.end == self.window.len() {
                let more = self.end.min(wanted - self.end);
                self.window.reserve_exact(more);
                self.window.resize(self.end + more, 0);
            }
            let read = self.decoder.read(&mut self.window[self.end..]).map_err(cannot_inflate)?;
            if read == 0 {
                break;
            }
            self.end += read;
            self.inflated_bytes += read;
            if self.inflated_bytes > MAX_INFLATED_BYTES {
                return Err(past_the_limit());
            }
        }
        Ok(&self.window[self.start..self.end])
    }
}

fn cannot_inflate(error: impl fmt::Display) -> String {
    format!("it cannot be decompressed: {error}")
}
