//! The ways in which a batch can be compressed.

use strum::VariantArray;

/// The numbers are those of a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(crate) enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// The Java client frames snappy blocks behind this header. librdkafka writes one bare block.
pub(super) const SNAPPY_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

impl Codec {
    pub fn named(name: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|codec| codec.into_str().eq_ignore_ascii_case(name))
    }

    pub(super) fn from_attributes(attributes: u16) -> Result<Self, String> {
        let number = usize::from(attributes & 0b111);
        Self::VARIANTS
            .get(number)
            .copied()
            .ok_or_else(|| format!("its codec, {number}, is unknown"))
    }
}
