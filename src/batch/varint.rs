//! The zigzag numbers of variable length inside a record.

pub(super) const MAX_BYTES: usize = 10;

/// `None` if the bytes end before the number does, or if it is too long.
#[inline(always)]
pub(super) fn read(rest: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    let mut shift = 0;
    while shift < u64::BITS {
        let byte = *rest.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
        shift += 7;
    }
    None
}

#[inline]
pub(super) fn write(bytes: &mut Vec<u8>, number: i64) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
}

#[inline]
pub(super) fn size(number: i64) -> usize {
    match zigzag(number) {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        larger => larger.ilog2() as usize / 7 + 1,
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)).cast_unsigned()
}
