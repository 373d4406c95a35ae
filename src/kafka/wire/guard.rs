//! Keeps a damaged response from claiming memory.
//!
//! `kafka-protocol` allocates a list by its declared count before it reads an item, and a failed
//! allocation ends the process. No true count is larger than the bytes that follow it.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

/// An error where a count is due, and harmless as any other field.
const NO_COUNT: i32 = -2;

pub(super) fn decode<T: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    is_flexible: bool,
) -> anyhow::Result<T> {
    let mut guarded = Guarded { bytes: bytes.clone(), is_flexible, varint: 0 };
    let decoded = T::decode(&mut guarded, version)?;
    if is_flexible {
        *bytes = guarded.bytes;
        return Ok(decoded);
    }
    // Here a count looks like any other 32-bit field, so that was a trial with all of them capped.
    T::decode(bytes, version)
}

struct Guarded {
    bytes: Bytes,
    /// Whether counts are varints, which are the only thing that is read byte by byte.
    is_flexible: bool,
    /// The bits of a varint that have been taken from `bytes`, and are still to be given out.
    varint: u64,
}

impl Guarded {
    fn take_varint(&mut self) -> Result<u64, TryGetError> {
        let mut number = 0;
        for shift in (0..u32::BITS).step_by(7) {
            let byte = self.bytes.try_get_u8()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                break;
            }
        }
        Ok(number)
    }
}

impl Buf for Guarded {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if self.is_flexible
            && self.varint == 0
            && self.bytes.first().is_some_and(|byte| *byte >= 0x80)
        {
            // A number past the bytes that are left is a tag that we do not know, or a false count.
            // It stays either when it is capped.
            let number = self.take_varint()?;
            self.varint = number.min((self.remaining() as u64 + 2).max(0x80));
        } else if self.varint == 0 {
            return self.bytes.try_get_u8();
        }
        let low_bits = self.varint as u8 & 0x7f;
        self.varint >>= 7;
        Ok(if self.varint > 0 { low_bits | 0x80 } else { low_bits })
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.bytes.try_get_i32()?;
        let is_too_large = usize::try_from(number).is_ok_and(|count| count > self.remaining());
        Ok(if is_too_large && !self.is_flexible { NO_COUNT } else { number })
    }
}

impl ByteBuf for Guarded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}
