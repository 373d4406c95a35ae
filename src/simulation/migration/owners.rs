//! What the owners of topics and machines do, without asking the operator.

use std::time::Duration;

use fastrand::Rng;

use super::scenario::Scenario;

#[derive(Clone, Copy, Debug)]
pub enum Deed {
    ShortenMirror,
    CompactMirror,
    KeepSourceForEver,
    PurgeSource,
    /// Only before its promotion, since nothing can tell what came after the last look.
    DeleteSource,
    KillProcess,
    RunCleaner,
    /// The process is away, and its offsets expire.
    LoseOffsets,
    /// A producer writes to the mirror without waiting for the promotion.
    WriteEarly,
    /// The process is away while keys are deleted.
    DeleteKeys,
    CleanTombstones,
    /// These three happen only while nothing is on the mirror alone.
    TruncateMirror,
    MoveMirrorStart,
    ReplaceMirror,
    TruncateSource,
    /// Somebody sets the topology's offsets a few records ahead.
    SkipRecords,
}

/// Each deed, with its share of the draws.
const SHARES: [(Deed, usize); 15] = [
    (Deed::ShortenMirror, 8),
    (Deed::CompactMirror, 4),
    (Deed::KeepSourceForEver, 8),
    (Deed::PurgeSource, 6),
    (Deed::DeleteSource, 4),
    (Deed::KillProcess, 15),
    (Deed::RunCleaner, 35),
    (Deed::LoseOffsets, 10),
    (Deed::WriteEarly, 5),
    (Deed::DeleteKeys, 5),
    (Deed::TruncateMirror, 10),
    (Deed::MoveMirrorStart, 6),
    (Deed::ReplaceMirror, 3),
    (Deed::TruncateSource, 5),
    (Deed::SkipRecords, 6),
];

pub struct Owners {
    /// Each with its time and its source topic. The last is the next.
    plans: Vec<(Duration, Deed, &'static str)>,
}

impl Owners {
    pub fn draw(scenario: &Scenario, random: &mut Rng) -> Self {
        let mut deeds = Vec::new();
        for (deed, share) in SHARES {
            deeds.extend(vec![deed; share]);
        }
        let mut plans = Vec::new();
        for _ in 0..random.u8(..8) {
            let at = Duration::from_secs(random.u64(..60));
            let topic = random.choice(&scenario.sources).unwrap().name;
            let deed = *random.choice(&deeds).unwrap();
            plans.push((at, deed, topic));
            if matches!(deed, Deed::DeleteKeys) {
                plans.push((at + Duration::from_secs(3), Deed::CleanTombstones, topic));
            }
        }
        plans.sort_by_key(|(at, ..)| std::cmp::Reverse(*at));
        Self { plans }
    }

    pub fn take_due(&mut self, now: Duration) -> Option<(Deed, &'static str)> {
        self.plans.pop_if(|(at, ..)| *at <= now).map(|(_, deed, topic)| (deed, topic))
    }
}
