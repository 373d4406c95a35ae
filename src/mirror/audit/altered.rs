//! The copies that differ from their sources, until a repair follows them.

use std::rc::Rc;

use rangemap::{RangeMap, RangeSet};

use super::counts::Kind;
use super::tally::Tally;
use crate::mirror::log::only;

#[derive(Default)]
pub(super) struct Altered {
    /// By mirror offset: how far the source offset lies from it, and how the copy differs. Neighbours
    /// have the same, so a whole mirror of them takes little room.
    copies: RangeMap<i64, (i64, Rc<str>)>,
    /// The source offsets whose dead letters hold other records.
    letters: RangeSet<i64>,
    /// In the source.
    unrepaired: RangeSet<i64>,
}

impl Altered {
    pub fn is_empty(&self) -> bool {
        self.unrepaired.is_empty()
    }

    pub fn insert(&mut self, offset: i64, mirror_offset: i64, how: String) {
        self.copies.insert(only(mirror_offset), (offset - mirror_offset, how.into()));
        self.unrepaired.insert(only(offset));
    }

    pub fn insert_letter(&mut self, offset: i64) {
        self.letters.insert(only(offset));
        self.unrepaired.insert(only(offset));
    }

    pub fn see_repair(&mut self, offset: i64) {
        self.letters.remove(only(offset));
        self.unrepaired.remove(only(offset));
        if self.is_empty() {
            self.copies.clear();
        }
    }

    pub fn find_unrepaired(self, tally: &mut Tally) {
        for offset in self.letters.into_iter().flatten() {
            tally.find(Kind::Altered, Some(offset), None, "its dead letter holds another record");
        }
        for (mirror_offsets, (distance, how)) in self.copies {
            for at in mirror_offsets.filter(|at| self.unrepaired.contains(&(at + distance))) {
                tally.find(Kind::Altered, Some(at + distance), Some(at), &how);
            }
        }
    }
}
