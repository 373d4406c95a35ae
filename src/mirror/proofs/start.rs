//! Whether a mirror's start has passed a record that its source still has to keep.

use std::ops::Range;

use anyhow::Result;

use crate::mirror::log::{Log, Logs};
use crate::record::Position;
use crate::topology::{Outcome, WaitingProcessor};

/// How many records of each log it reads at most. Past that, only an audit tells.
const MAX_RECORDS: usize = 10_000;

/// The first source offset in `owed` that comes before all that the mirror has, and should be there.
/// `owed` goes from the oldest record that the source must keep to the topology's position.
pub(crate) fn first_lost<L: Log>(
    logs: &mut Logs<L>,
    processor: &mut WaitingProcessor,
    owed: Range<Position>,
) -> Result<Option<i64>> {
    let (mut end, mut passed_over) = (owed.end, 0);
    logs.mirror.seek(logs.mirror.bounds())?;
    while let Some(mirrored) = logs.mirror.read()? {
        if let Some(origin) = logs.origin(&mirrored).filter(|origin| !origin.is_replay()) {
            end = end.min(Position::before(origin.offset()));
            break;
        }
        passed_over += 1;
        if passed_over == MAX_RECORDS {
            return Ok(None);
        }
    }
    logs.source.seek(owed.start..end.max(owed.start))?;
    for _ in 0..MAX_RECORDS {
        let Some(source) = logs.source.read()? else { break };
        if processor.process(&source, |outcome| matches!(outcome, Outcome::Mirror(..)))? {
            return Ok(Some(source.offset));
        }
    }
    Ok(None)
}
