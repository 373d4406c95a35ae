//! What a seed decides before the migration begins, and the job that follows from it.

use std::path::Path;
use std::time::Duration;

use fastrand::Rng;

use super::answers::Brokers;
use super::bugs::Bug;
use super::ledger::Kind;
use crate::config::{Loader, Purpose};
use crate::job::Job;
use crate::simulation::scenario::NAME;
use crate::topology::{HeaderStyle, TimestampStyle, Topology, ValueStyle};

pub const EPOCH_MS: i64 = 1_800_000_000_000;
pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
pub const MIRROR_SUFFIX: &str = ".copy";
pub const DEAD_LETTERS: &str = "letters";

pub fn mirror_of(source: &str) -> String {
    format!("{source}{MIRROR_SUFFIX}")
}

/// True for one draw in `odds`.
pub fn one_in(random: &mut Rng, odds: u32) -> bool {
    random.u32(..odds) == 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    AWeek,
    ForEver,
    LastValues,
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub name: &'static str,
    pub partitions: i32,
    pub keeping: Keeping,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub sources: Vec<Source>,
    pub has_two_clusters: bool,
    pub has_strict_mirrors: bool,
    pub has_broken_messages: bool,
    /// At some step, the operator takes the stream's filter out.
    pub changes_filter: bool,
    /// At some step, the operator gives the headers another style.
    pub changes_output: bool,
    /// The stream has `mode: copy`, and so neither a filter nor an output to change.
    pub copies: bool,
    is_exactly_once: bool,
    records_per_second: Option<f64>,
    latency: Duration,
}

/// What the operator has changed in the topology since the migration began.
#[derive(Default)]
pub struct Edits {
    pub has_removed_filter: bool,
    pub has_text_headers: bool,
    pub accept_gaps: Vec<String>,
}

impl Scenario {
    pub fn draw(random: &mut Rng) -> Self {
        let mut sources = Vec::new();
        for name in ["orders", "prices"].into_iter().take(random.usize(1..=2)) {
            let keeping = random.choice([Keeping::AWeek, Keeping::ForEver, Keeping::LastValues]);
            sources.push(Source { name, partitions: random.i32(1..=2), keeping: keeping.unwrap() });
        }
        // It is drawn on the side, so that the seeds which are known for a fault keep all else.
        let copies = one_in(&mut random.clone().fork(), 6);
        Self {
            sources,
            copies,
            has_two_clusters: random.bool(),
            has_strict_mirrors: one_in(random, 3),
            has_broken_messages: one_in(random, 3),
            changes_filter: one_in(random, 6) && !copies,
            is_exactly_once: one_in(random, 3),
            records_per_second: one_in(random, 4).then_some(8.0),
            latency: Duration::from_millis(random.u64(1..20)),
            changes_output: one_in(random, 4) && !copies,
        }
    }

    pub fn job(&self, brokers: &Brokers, edits: &Edits, bug: Option<Bug>) -> Job {
        let keeps_all = edits.has_removed_filter;
        let is_new_version = keeps_all && bug != Some(Bug::AuditOutlivesOutput);
        let mut builder = Topology::builder();
        let stream = builder.stream(self.sources.iter().map(|source| source.name));
        if self.copies {
            stream.copy();
        } else {
            let headers =
                if edits.has_text_headers { HeaderStyle::Text } else { HeaderStyle::Hermes };
            stream
                .output(ValueStyle::Bare, headers, TimestampStyle::Source)
                .filter(move |message| keeps_all || !Kind::Internal.marks(message.source()))
                .version(if is_new_version { "2" } else { "1" });
        }
        stream.to(mirror_of("{topic}")).dead_letters(DEAD_LETTERS);

        let mut file = format!("name: {NAME}\nkafka: {{ brokers: source.invalid }}\n");
        if self.has_two_clusters {
            file += "target: { brokers: target.invalid }\n";
        }
        if self.is_exactly_once {
            file += "guarantee: exactly_once\n";
        }
        let loader = Loader { topologies: vec![builder.build().unwrap()], ..Loader::default() };
        let mut job = loader.load_text(&file, Path::new("topology.yaml"), Purpose::Run).unwrap();
        job.settings.tuning.accept_gaps = edits.accept_gaps.clone();
        job.settings.tuning.records_per_second = self.records_per_second;
        let [source, target] = brokers.stand_ins(self.latency, bug);
        job.source.stand_in = Some(source);
        if let Some(settings) = &mut job.target {
            settings.stand_in = Some(target);
        }
        job
    }
}
