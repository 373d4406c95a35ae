//! `metamirror demo`

mod traffic;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;

use self::traffic::{PARTITIONS, TOPICS, Traffic};
use super::Verdict;
use super::output::{self, count, describe_record};
use super::run::{Listen, Server};
use crate::batch::Codec;
use crate::clock::now_ms;
use crate::job::{Job, Settings};
use crate::kafka::{Cluster, EmbeddedCluster, Producer, Scanner};
use crate::mirror::Guarantee;
use crate::observe::{ExampleRecord, Totals};
use crate::record::{Partition, Record};
use crate::schema::Schemas;
use crate::topology::Topology;

const NAME: &str = "demo";
const TICK: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub(super) struct Demo {
    #[command(flatten)]
    listen: Listen,
    /// Stop after this long, such as 30s; by default it runs until Ctrl-C
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
}

impl Demo {
    pub fn execute(self) -> anyhow::Result<Verdict> {
        let began = Instant::now();
        let topics: Vec<_> = TOPICS
            .iter()
            .flat_map(|topic| ["", ".mirror", ".dlq"].map(|end| format!("{topic}{end}")))
            .collect();
        let cluster = EmbeddedCluster::start(&topics, PARTITIONS)?;
        let source = cluster.settings();
        let mut builder = Topology::builder();
        builder.stream(TOPICS);
        let job = Job {
            topology_hash: String::new(),
            topology: builder.build()?,
            source: source.clone(),
            target: None,
            schemas: Schemas::from(traffic::schemas()?),
            settings: Settings::defaults(NAME, Guarantee::AtLeastOnce, &source, None),
        };
        let client = job.connect()?.source;
        let mut server = Server::new(job, &self.listen, Path::new("topology.yaml"))?;
        server.service.start()?;
        output::line(format_args!(
            "Status page  http://{0}/\nMetrics      http://{0}/metrics",
            server.address
        ))?;
        output::line(format_args!(
            "Broker       {0}   (try: kcat -b {0} -t {1}.mirror -f '%h %s\\n')\n",
            source.brokers, TOPICS[0]
        ))?;

        let (mut traffic, mut producer) = (Traffic::new()?, Producer::new(&client));
        let mut send = |records: usize| {
            let now_ms = now_ms();
            let batch =
                (0..records).map(|_| traffic.next(now_ms)).collect::<anyhow::Result<Vec<_>>>()?;
            producer.deliver(&batch, Codec::None).context("cannot produce").map(|()| batch)
        };
        let example = before_and_after(&client, &send(1)?[0])?;
        let [before, after] = server.service.watched.example.get_or_init(|| example);
        output::line(format_args!("Before, on {}\n{}", before.topic, before.text))?;
        output::line(format_args!("After, on {}\n{}\n", after.topic, after.text))?;

        let (mut printed_at, mut printed) = (Instant::now(), Totals::default());
        while !server.should_stop()
            && self.duration.is_none_or(|duration| began.elapsed() < duration)
        {
            // A slow swell, so that the plots have a shape.
            send((12.0 + 6.0 * (began.elapsed().as_secs_f64() / 5.0).sin()) as usize)?;
            std::thread::sleep(TICK);
            if printed_at.elapsed() >= Duration::from_secs(1) {
                let totals = server.service.watched.metrics.totals();
                print_counts(began, &totals, &printed)?;
                (printed_at, printed) = (Instant::now(), totals);
            }
        }
        server.service.stop()?;
        // The clients are still closing, and would log the broker's end as an error.
        std::mem::forget(cluster);
        Ok(Verdict::Clean)
    }
}

fn before_and_after(cluster: &Cluster, first: &Record) -> anyhow::Result<[ExampleRecord; 2]> {
    let mirror = Partition::new(format!("{}.mirror", first.topic), first.partition);
    let mirrored = Scanner::new(cluster)
        .record_at(&mirror, 0)?
        .context("the first record did not reach the mirror")?;
    Ok([first, &mirrored].map(|record| ExampleRecord {
        topic: record.topic.to_string(),
        text: describe_record(record, None),
    }))
}

fn print_counts(began: Instant, now: &Totals, before: &Totals) -> anyhow::Result<()> {
    let millis = |quantile| {
        now.live_latency
            .quantile_since(&before.live_latency, quantile)
            .map_or("-".into(), |s| format!("≤ {} ms", s * 1000.0))
    };
    output::line(format_args!(
        "{:>4} s   mirrored {:>7}   dead letters {:>4}   latency p50 {}, p99 {}",
        began.elapsed().as_secs(),
        count(now.mirrored),
        count(now.dead_letters),
        millis(0.5),
        millis(0.99)
    ))
}
