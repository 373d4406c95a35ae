//! Each topic's counts over the last minute. Counts since the start would hide what producers do now.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::Totals;

pub(super) const WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Counts {
    pub mirrored: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    /// Indexed by [`crate::topology::IdSource`].
    pub id_sources: [u64; 4],
}

impl Counts {
    fn sum(self) -> u64 {
        self.mirrored + self.filtered + self.dead_letters
    }
}

#[derive(Default)]
pub(super) struct Recent {
    topics: HashMap<String, Series>,
}

/// A topic's counts since the start, as they stood at several times.
#[derive(Default)]
struct Series {
    at_window_start: Counts,
    /// Only the times at which they had changed, so that an idle topic costs nothing.
    changes: VecDeque<(Instant, Counts)>,
}

impl Recent {
    pub fn sample(&mut self, now: Instant, totals: BTreeMap<String, Totals>) {
        self.topics.retain(|topic, _| totals.contains_key(topic));
        for (topic, totals) in totals {
            let Totals { mirrored, filtered, dead_letters, id_sources, .. } = totals;
            let counts = Counts { mirrored, filtered, dead_letters, id_sources };
            let series = self.topics.entry(topic).or_default();
            // A topic that was deleted and is back counts from 0 again.
            if counts.sum() < series.latest().sum() {
                *series = Series::default();
            }
            if counts != series.latest() {
                series.changes.push_back((now, counts));
            }
            while let Some((at, old)) = series.changes.front()
                && now - *at >= WINDOW
            {
                series.at_window_start = *old;
                series.changes.pop_front();
            }
        }
    }

    pub fn counts(&self, topic: &str) -> Counts {
        let Some(series) = self.topics.get(topic) else { return Counts::default() };
        let (now, then) = (series.latest(), series.at_window_start);
        Counts {
            mirrored: now.mirrored - then.mirrored,
            filtered: now.filtered - then.filtered,
            dead_letters: now.dead_letters - then.dead_letters,
            id_sources: std::array::from_fn(|at| now.id_sources[at] - then.id_sources[at]),
        }
    }
}

impl Series {
    fn latest(&self) -> Counts {
        self.changes.back().map_or(self.at_window_start, |(_, counts)| *counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(recent: &mut Recent, at: Instant, in_body: u64, in_headers: u64) {
        let totals = Totals {
            mirrored: in_body + in_headers,
            id_sources: [in_headers, in_body, 0, 0],
            ..Totals::default()
        };
        recent.sample(at, [("orders".into(), totals)].into());
    }

    #[test]
    fn old_records_leave_the_window() {
        let (mut recent, start) = (Recent::default(), Instant::now());
        sample(&mut recent, start, 900, 0);
        sample(&mut recent, start + WINDOW / 2, 900, 100);
        assert_eq!(recent.counts("orders").id_sources, [100, 900, 0, 0]);
        sample(&mut recent, start + WINDOW, 900, 100);
        assert_eq!(recent.counts("orders").id_sources, [100, 0, 0, 0]);
        sample(&mut recent, start + WINDOW * 2, 900, 100);
        assert_eq!(recent.counts("orders"), Counts::default());
    }
}
