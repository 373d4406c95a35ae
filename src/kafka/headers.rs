//! A record's headers as Kafka stores them: a count, then each name and value behind its length.

use std::borrow::Cow;

use crate::record::Header;

/// `None` if the bytes end before the headers do. Message formats before Kafka 0.11 have no bytes.
pub(super) fn parse(mut rest: &[u8]) -> Option<Vec<Header<'_>>> {
    let count = if rest.is_empty() { 0 } else { usize::try_from(varint(&mut rest)?).ok()? };
    // A header takes two bytes or more, so a false count cannot claim much memory.
    let mut headers = Vec::with_capacity(count.min(rest.len() / 2));
    for _ in 0..count {
        headers.push(Header { name: nullable(&mut rest)??, value: nullable(&mut rest)? });
    }
    Some(headers)
}

fn nullable<'a>(rest: &mut &'a [u8]) -> Option<Option<Cow<'a, [u8]>>> {
    match varint(rest)? {
        -1 => Some(None),
        length => rest.split_off(..usize::try_from(length).ok()?).map(|bytes| Some(bytes.into())),
    }
}

/// A zigzag-encoded 32-bit number.
fn varint(rest: &mut &[u8]) -> Option<i32> {
    let mut zigzag = 0;
    for shift in (0..u32::BITS).step_by(7) {
        let byte = *rest.split_off_first()?;
        zigzag |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bytes_and_null_is_not_empty() {
        let long = [b'x'; 200];
        let bytes = [&b"\x08\x06a\0\xff\x02v\x00\x00\x02n\x01\x02l\x90\x03"[..], &long].concat();
        let null = Header { value: None, ..Header::new("n", "") };
        let expected =
            [Header::new(b"a\0\xff", "v"), Header::new("", ""), null, Header::new("l", long)];
        assert_eq!(parse(&bytes).unwrap(), expected);
        assert!((1..bytes.len()).all(|cut| parse(&bytes[..cut]).is_none()));
    }

    #[test]
    fn a_record_may_have_no_headers() {
        assert_eq!((parse(b""), parse(b"\0")), (Some(vec![]), Some(vec![])));
    }

    #[test]
    fn false_numbers_are_refused() {
        let (negative_count, huge_count) = (&b"\x01"[..], &b"\xfe\xff\xff\xff\x0f\0\0"[..]);
        let (null_name, negative_length) = (&b"\x02\x01\x00"[..], &b"\x02\x00\x03"[..]);
        for bytes in [negative_count, huge_count, null_name, negative_length, &[0x80; 9]] {
            assert_eq!(parse(bytes), None, "{bytes:x?}");
        }
    }
}
