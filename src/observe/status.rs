//! The data behind the status page. It holds names, numbers and error text, never a user's payload.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use serde::Serialize;
use serde_json::{Map, Value, json};
use strum::VariantNames;

use super::latency::BUCKETS;
use super::recent::{self, Recent};
use super::{Metrics, Totals, Watched};
use crate::clock::now_ms;
use crate::engine::{Condition, Halt};
use crate::migrate::status::MigrationStatus;
use crate::record::Reason;
use crate::secret::scrub;
use crate::topology::IdSource;

const SAMPLES: usize = 300;

#[derive(Serialize)]
pub(crate) struct ExampleRecord {
    pub topic: String,
    pub text: String,
}

/// Rates for each second, and latencies as the upper bounds of their buckets, in seconds.
#[derive(Serialize)]
struct RateSample {
    at_ms: i64,
    mirrored: f64,
    filtered: f64,
    dead_letters: f64,
    live_p50: Option<f64>,
    live_p99: Option<f64>,
    mirror_p50: Option<f64>,
    mirror_p99: Option<f64>,
}

/// The last five minutes, so that the page has plots as soon as it opens.
pub(super) struct History {
    samples: VecDeque<RateSample>,
    previous: (Instant, Totals),
    recent: Recent,
    started_at_ms: i64,
}

impl History {
    pub fn new() -> Self {
        Self {
            samples: VecDeque::new(),
            previous: (Instant::now(), Totals::default()),
            recent: Recent::default(),
            started_at_ms: now_ms(),
        }
    }

    pub fn sample(&mut self, metrics: &Metrics) {
        self.recent.sample(Instant::now(), metrics.by_topic());
        let now = metrics.totals();
        let (at, before) = std::mem::replace(&mut self.previous, (Instant::now(), now.clone()));
        let rate =
            |now: u64, before: u64| (now - before) as f64 / at.elapsed().as_secs_f64().max(0.001);
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(RateSample {
            at_ms: now_ms(),
            mirrored: rate(now.mirrored, before.mirrored),
            filtered: rate(now.filtered, before.filtered),
            dead_letters: rate(now.dead_letters, before.dead_letters),
            live_p50: now.live_latency.quantile_since(&before.live_latency, 0.5),
            live_p99: now.live_latency.quantile_since(&before.live_latency, 0.99),
            mirror_p50: now.mirror_latency.quantile_since(&before.mirror_latency, 0.5),
            mirror_p99: now.mirror_latency.quantile_since(&before.mirror_latency, 0.99),
        });
    }
}

impl Watched {
    pub(super) fn to_json(&self, history: &History) -> Value {
        let migration = self.watch.migration(&self.status);
        let (migration, migration_error) = match &migration {
            None => (None, None),
            Some(Ok(migration)) => (Some(&**migration), None),
            Some(Err(why)) => (None, Some(scrub(why))),
        };
        let unavailable = self.status.unavailable(&self.status.view()).into_iter().map(|(topic, why)| {
            let halt = Halt::from(&why);
            json!({"topic": &*topic, "cause": halt.cause().into_str(), "detail": scrub(halt.detail())})
        });
        let mut letters = self.metrics.recent_dead_letters();
        letters.iter_mut().for_each(|letter| letter.message = scrub(&letter.message));
        let kafka_error = self.status.last_look().and_then(Result::err);
        let registry_error = self.job.schemas.registry().and_then(|registry| registry.last_error());
        json!({
            "name": self.job.name(),
            "version": crate::version::VERSION,
            "commit": crate::version::COMMIT,
            "guarantee": self.job.guarantee().into_str(),
            "topology_file": &*self.topology_file,
            "source_brokers": self.job.source.brokers,
            "target_brokers": self.job.target.as_ref().map(|target| &target.brokers),
            "accept_gaps": self.job.accept_gaps(),
            "started_at_ms": history.started_at_ms,
            "now_ms": now_ms(),
            "not_ready": self.status.readiness().err().map(|why| scrub(&why)),
            "kafka_error": kafka_error.map(|why| scrub(&why.to_string())),
            "registry_error": registry_error.map(|why| scrub(&why)),
            "migration": migration,
            "migration_error": migration_error,
            "topics": self.topics_to_json(migration, &history.recent),
            "unavailable_topics": unavailable.collect::<Value>(),
            "partitions": self.partitions_to_json(),
            "recent_dead_letters": letters,
            "recent_seconds": recent::WINDOW.as_secs(),
            "history": history.samples,
            "latency_buckets": BUCKETS,
            "example": self.example.get(),
        })
    }

    fn topics_to_json(&self, migration: Option<&MigrationStatus>, recent: &Recent) -> Vec<Value> {
        let mut stages = HashMap::new();
        for status in migration.iter().flat_map(|migration| &migration.topics) {
            stages.insert(&status.topic, status.stage);
        }
        let mut totals = self.metrics.by_topic();
        let mut topics = Vec::new();
        for (name, topic) in &self.status.view().topics {
            let (totals, counts) =
                (totals.remove(&**name).unwrap_or_default(), recent.counts(name));
            topics.push(json!({
                "source": &**name,
                "mirror": &*topic.route.mirror,
                "dead_letter_topic": &*topic.route.dead_letters,
                "readers": topic.route.reader_names(),
                "stage": stages.get(name),
                "mirrored": totals.mirrored,
                "filtered": totals.filtered,
                "dead_letters": totals.dead_letters,
                "dead_letters_by_reason": named(&Reason::ALL.map(Reason::as_str), totals.reasons),
                "id_found_in": named(IdSource::VARIANTS, totals.id_sources),
                "recent": {
                    "mirrored": counts.mirrored,
                    "filtered": counts.filtered,
                    "dead_letters": counts.dead_letters,
                    "id_found_in": named(IdSource::VARIANTS, counts.id_sources),
                },
            }));
        }
        topics
    }

    fn partitions_to_json(&self) -> Vec<Value> {
        let mut partitions = Vec::new();
        for status in self.status.partitions() {
            let (lag, explanation) = (status.lag(now_ms()), status.condition.explanation());
            let state = match status.condition {
                Condition::Flowing => "running",
                Condition::Paused(..) => "paused",
                Condition::Halted(_) => "halted",
            };
            partitions.push(json!({
                "topic": &*status.partition.topic,
                "partition": status.partition.number,
                "state": state,
                "cause": explanation.map(|(cause, _)| cause),
                "detail": explanation.map(|(_, detail)| scrub(detail)),
                "accept_gaps": status.condition.halt().and_then(Halt::accept_token),
                "backfill": status.is_backfill,
                "offset": status.settled,
                "lag_records": lag.as_ref().map(|lag| lag.records),
                "lag_seconds": lag.as_ref().and_then(|lag| lag.seconds),
            }));
        }
        partitions
    }
}

fn named<const N: usize>(names: &[&str], counts: [u64; N]) -> Map<String, Value> {
    names.iter().zip(counts).map(|(name, count)| (name.to_string(), count.into())).collect()
}
