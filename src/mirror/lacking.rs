//! The source records that a walk along the mirror has passed without meeting their copies.

use std::collections::HashMap;

use rangemap::RangeSet;

use super::log::only;
use crate::record::Record;

#[derive(Default)]
pub(super) struct Lacking {
    pub offsets: RangeSet<i64>,
    /// On a compacted mirror, a later record with the same key stands in for one of them.
    by_key: HashMap<Vec<u8>, i64>,
}

impl Lacking {
    pub fn add(&mut self, source: &Record, is_mirror_compacted: bool) {
        self.offsets.insert(only(source.offset));
        if is_mirror_compacted
            && let Some(key) = &source.key
            && let Some(earlier) = self.by_key.insert(key.to_vec(), source.offset)
        {
            // The later record must be found, and then stands in for both.
            self.offsets.remove(only(earlier));
        }
    }

    /// Returns whether the record itself was among them.
    pub fn found(&mut self, offset: i64, key: Option<&[u8]>) -> bool {
        let was_lacking = self.offsets.contains(&offset);
        self.offsets.remove(only(offset));
        if let Some(key) = key
            && let Some(earlier) =
                self.by_key.get(key).copied().filter(|earlier| *earlier <= offset)
        {
            self.by_key.remove(key);
            self.offsets.remove(only(earlier));
        }
        was_lacking
    }
}
