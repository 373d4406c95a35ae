//! Makes a mirror from a seed, with all that a sound one can have.

use super::fixtures::{DROP_HEADER, broken_order, order};
use super::topics::Topics;
use crate::record::Record;
use crate::record::dead_letter::DeadLetter;

/// What a mirror has beside holes, filtered records, dead letters, replays and unordered timestamps.
#[derive(Clone, Copy, Debug)]
pub struct Untidiness {
    /// Runs of late copies, and repeated dead letters.
    pub duplicates: bool,
    /// Records that a producer wrote straight to it.
    pub natives: bool,
}

/// Adds up to `max_records` source records, all newer than what the topics have had so far.
pub fn untidy_topics(
    topics: &mut Topics,
    random: &mut fastrand::Rng,
    max_records: i64,
    untidiness: Untidiness,
) {
    let jitter = [0, 3, 40, 2000][random.usize(..4)];
    let written = topics.logs.mirror.records.len() + topics.dead_letters.records.len();
    let first_serial = 10_000 * written as i64;
    let (mut copies, mut waiting) = (Vec::new(), Vec::new());
    for serial in first_serial..first_serial + random.i64(0..max_records) {
        let key = vec![random.u8(..=(max_records / 3) as u8)];
        let timestamp = 5000 + serial + random.i64(-jitter..=jitter);
        let keyed =
            |record: Record<'static>| record.with_key(key.clone()).with_timestamp(timestamp);
        let mut record = keyed(order(serial));
        record.value.take_if(|_| random.u8(..8) == 0);
        match random.u8(..16) {
            0 => waiting.push((topics.set_aside(record), None)),
            1 => {
                let letter = topics.set_aside(keyed(broken_order(serial)));
                if untidiness.duplicates && random.bool() {
                    topics.dead_letters.append(letter.clone());
                }
                waiting.push((letter, Some(keyed(order(serial)))));
            }
            2 => {
                _ = topics.logs.source.append(keyed(order(serial)).with_header(DROP_HEADER, "yes"))
            }
            _ => copies.push(topics.mirror(record)),
        }

        match random.u8(..25) {
            0 if untidiness.duplicates => {
                let late = copies.iter().skip(random.usize(..=copies.len()));
                for copy in late.take(random.usize(1..20)) {
                    topics.logs.mirror.append(copy.clone());
                }
            }
            1 => {
                for (letter, mended) in waiting.drain(..) {
                    replay_unless_superseded(topics, &letter, mended);
                }
            }
            2 if untidiness.natives => {
                let native = Record::new("s.mirror", "").with_key(serial.to_be_bytes());
                topics.logs.mirror.append(native.with_timestamp(random.i64(4000..6000)));
            }
            3..6 => topics.logs.source.skip_offset(),
            6..8 => topics.logs.mirror.skip_offset(),
            _ => {}
        }
    }
}

fn replay_unless_superseded(topics: &mut Topics, letter: &Record, mended: Option<Record>) {
    let offset = DeadLetter::read(letter).unwrap().source.offset;
    let is_successor = |later: &Record| {
        later.offset > offset && later.key == letter.key && later.header(DROP_HEADER).is_none()
    };
    if topics.topic.is_table() && topics.logs.source.records.iter().any(is_successor) {
        return;
    }
    match mended {
        Some(mended) => topics.replay_mended(letter, mended),
        None => topics.replay(letter),
    };
}
