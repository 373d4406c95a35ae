//! Avro's binary primitives, with every length checked against what is left.

use super::Misfit;

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    pub rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Misfit> {
        let (taken, rest) = self.rest.split_at_checked(count).ok_or(Misfit::Cut)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Misfit> {
        let zigzag;
        (zigzag, self.rest) = match self.rest {
            [byte @ 0..0x80, rest @ ..] => (u64::from(*byte), rest),
            longer => split_varint(longer)?,
        };
        Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    #[inline]
    pub fn length(&mut self) -> Result<usize, Misfit> {
        // Most lengths take one byte, whose lowest bit is the sign.
        if let [byte, rest @ ..] = self.rest
            && byte & 0x81 == 0
        {
            self.rest = rest;
            return Ok(usize::from(byte >> 1));
        }
        usize::try_from(self.long()?).map_err(|_| Misfit::OutOfRange)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Misfit> {
        let length = self.length()?;
        self.take(length)
    }

    /// The union branch or enum symbol that comes next.
    #[inline]
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Misfit> {
        choices.get(self.length()?).ok_or(Misfit::OutOfRange)
    }

    /// The number of items in the next block of an array or a map; `None` after the last.
    #[inline]
    pub fn block(&mut self) -> Result<Option<usize>, Misfit> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes. It is not trusted: the items are walked all the same.
            self.length()?;
        }
        let count = usize::try_from(count.unsigned_abs()).map_err(|_| Misfit::OutOfRange)?;
        Ok((count > 0).then_some(count))
    }
}

fn split_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Misfit> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Ok((value, &bytes[index + 1..]));
        }
    }
    Err(if bytes.len() < 10 { Misfit::Cut } else { Misfit::OutOfRange })
}

pub(super) fn write_index(index: usize, out: &mut Vec<u8>) {
    let mut zigzag = index << 1;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}
