//! Whether a mirror's start has passed a record that its source still has to keep.

use std::ops::Range;

use anyhow::Result;
use rangemap::RangeSet;

use crate::mirror::log::{Log, Logs};
use crate::record::Position;
use crate::topology::{Outcome, WaitingProcessor};

/// How many records of each log it reads at most. Past that, only an audit tells.
const MAX_RECORDS: usize = 10_000;

/// The first source offset in `owed` that comes before all that the mirror has, and should be there.
/// `owed` goes from the oldest record that the source must keep to the topology's position.
/// `dead_letters` gives the offsets that were set aside, and is asked only where one seems lost.
pub(crate) fn first_lost<L: Log>(
    logs: &mut Logs<L>,
    processor: &mut WaitingProcessor,
    owed: Range<Position>,
    dead_letters: impl FnOnce() -> Result<RangeSet<i64>>,
) -> Result<Option<i64>> {
    let (mut end, mut passed_over) = (owed.end, 0);
    logs.mirror.seek(logs.mirror.bounds())?;
    while let Some(mirrored) = logs.mirror.read()? {
        if let Some(origin) = logs.origin(&mirrored).filter(|origin| !origin.is_out_of_turn()) {
            end = end.min(Position::before(origin.offset()));
            break;
        }
        passed_over += 1;
        if passed_over == MAX_RECORDS {
            return Ok(None);
        }
    }
    logs.source.seek(owed.start..end.max(owed.start))?;
    let mut absent = Vec::new();
    for _ in 0..MAX_RECORDS {
        let Some(source) = logs.source.read()? else { break };
        if processor.process(&source, |outcome| matches!(outcome, Outcome::Mirror(..)))? {
            absent.push(source.offset);
        }
    }
    if absent.is_empty() {
        return Ok(None);
    }
    // The mirror may have refused a sound record, and a replay puts it at the mirror's end.
    let set_aside = dead_letters()?;
    Ok(absent.into_iter().find(|offset| !set_aside.contains(offset)))
}
