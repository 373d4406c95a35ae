//! Tells without an audit that a mirror was written by another output than today's.

use anyhow::Result;

use super::compare::{Comparer, Verdict};
use crate::mirror::log::{Log, Logs, Lookups};
use crate::record::Position;
use crate::topology::WaitingProcessor;

const COPIES: usize = 100;
/// How many mirror records it reads at most to find those.
const MAX_RECORDS: usize = 10_000;

/// Holds the oldest copies that still have a source against it. Returns the first mirror offset that
/// differs, and how. An earlier release may have written what lies before `current_rules_from`.
pub(crate) fn first_altered<L: Log>(
    logs: &mut Logs<L>,
    processor: WaitingProcessor,
    current_rules_from: Position,
) -> Result<Option<(i64, String)>> {
    let (mut comparer, mut lookups) = (Comparer::new(processor, false), Lookups::default());
    let (source, mut compared) = (logs.source.bounds(), 0);
    let start = logs.scan_start(source.start)?;
    logs.mirror.seek(start..logs.mirror.bounds().end)?;
    for _ in 0..MAX_RECORDS {
        let Some(mirrored) = logs.mirror.read()?.filter(|_| compared < COPIES) else { break };
        if let Some(origin) = logs.origin(&mirrored)
            && !origin.is_out_of_turn()
            && source.contains(&Position::before(origin.offset()))
            && let Some(original) = lookups.record_at(&mut logs.source, origin.offset())?
            // No output changes a key, so this would be the copy of an earlier source's record.
            && original.key == mirrored.key
        {
            compared += 1;
            if let Verdict::Altered(how) | Verdict::Unwanted(how) = comparer.compare(
                &original,
                &mirrored,
                current_rules_from.has_passed(mirrored.offset),
            )? {
                return Ok(Some((mirrored.offset, how)));
            }
        }
    }
    Ok(None)
}
