//! What an audit remembers of the dead letters, so that the next need not read the same part of the mirror.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::Letters;
use crate::record::Position;

/// Keeps the entry far below a broker's size limit.
const MAX_RUNS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LetterMark {
    /// Runs of source offsets, in which every letter's record was seen on the mirror. Each goes from
    /// its first up to but without its second.
    on_mirror: Vec<(i64, i64)>,
    /// Of the letters in those runs and in the audited part of the source. It shows that one has come or gone.
    hash: String,
}

impl Letters<'_> {
    /// `None` if runs cannot say it. The source has been audited up to `reached`.
    pub fn mark(&self, reached: Position) -> Option<LetterMark> {
        let mut on_mirror = Vec::<(i64, i64)>::new();
        let mut last = None;
        for (id, letter) in &self.letters {
            match (last, letter.is_on_mirror(), on_mirror.last_mut()) {
                (Some((offset, was)), is, _) if offset == id.offset && was != is => return None,
                (Some((_, true)), true, Some(run)) => run.1 = id.offset + 1,
                (_, true, _) => on_mirror.push((id.offset, id.offset + 1)),
                (_, false, _) => {}
            }
            last = Some((id.offset, letter.is_on_mirror()));
        }
        let hash = self.hash(&on_mirror, reached);
        (on_mirror.len() <= MAX_RUNS).then_some(LetterMark { on_mirror, hash })
    }

    /// Takes in what a mark says. Returns false if these are not the letters that it was made of.
    pub fn resume(&mut self, mark: &LetterMark, reached: Position) -> bool {
        for (id, letter) in &mut self.letters {
            if contains(&mark.on_mirror, id.offset) {
                letter.take_as_on_mirror();
            }
        }
        self.hash(&mark.on_mirror, reached) == mark.hash
    }

    fn hash(&self, on_mirror: &[(i64, i64)], reached: Position) -> String {
        let mut hasher = Xxh3Default::new();
        for id in
            self.ids().filter(|id| reached.has_passed(id.offset) || contains(on_mirror, id.offset))
        {
            for number in id.place.numbers().into_iter().chain([id.offset]) {
                hasher.update(&number.to_be_bytes());
            }
        }
        format!("{:016x}", hasher.digest())
    }
}

fn contains(runs: &[(i64, i64)], offset: i64) -> bool {
    runs.get(runs.partition_point(|(_, end)| *end <= offset))
        .is_some_and(|(start, _)| *start <= offset)
}
