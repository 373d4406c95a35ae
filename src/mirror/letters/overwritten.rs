//! Whether a replay into a table has come after a newer value, which Kafka has no way to prevent.

use anyhow::Result;

use super::{LetterId, Letters};
use crate::mirror::log::{Log, Logs};
use crate::record::Record;

/// Stands for the source offset of a record that a producer wrote straight to the mirror.
const NATIVE: i64 = i64::MAX;
/// Stands for the offset of a record of an earlier source, which is older than all of today's.
const EARLIER_SOURCE: i64 = -1;

/// Reads what is new on the mirror, and returns the newest record with the key of `written` if that
/// is not the last one. `restored` is the newer value that was written again last.
pub(crate) fn overwritten<L: Log>(
    logs: &mut Logs<L>,
    letters: &mut Letters,
    replayed: LetterId,
    written: &Record,
    restored: Option<&Record>,
) -> Result<Option<Record<'static>>> {
    let mut newest: Option<(i64, Record)> = None;
    let mut is_last = true;
    logs.mirror.follow()?;
    while let Some(record) = logs.mirror.read()? {
        let origin = logs.origin(&record);
        letters.see_mirrored(&record, origin);
        if record.key.is_some() && record.key == written.key {
            // Our copy of a native record is older than any that its producer has written since.
            let is_copy = restored.is_some_and(|ours| {
                (&ours.value, ours.timestamp) == (&record.value, record.timestamp)
            });
            let offset = match origin {
                None => NATIVE - i64::from(is_copy),
                Some(origin) if origin.is_replay() && letters.is_of_earlier_source(replayed) => {
                    EARLIER_SOURCE
                }
                Some(origin) => origin.offset(),
            };
            is_last = newest.as_ref().is_none_or(|(newest, _)| offset >= *newest);
            if is_last {
                newest = Some((offset, record));
            }
        }
    }
    Ok(newest.filter(|_| !is_last).map(|(_, record)| record))
}
