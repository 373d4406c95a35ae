//! The parts of a task, one at a time. The simulator tests them together.

mod lookback;
mod outflow;
mod rejection;
mod starting;
mod state;

use std::time::Duration;

use super::parts::partitions::Partitions;
use crate::batch::{BatchWriter, Codec, Compressor, RecordBatch};
use crate::engine::clock::Now;
use crate::engine::context::Context;
use crate::engine::events::{Event, Observer, RecordCounts};
use crate::engine::mode::Mode;
use crate::engine::tuning::{ClientTuning, FetchTuning, Tuning};
use crate::mirror::SourceTopic;
use crate::mirror::testing::NOW_MS;
use crate::record::Record;

struct Nobody;

impl Observer for Nobody {
    fn settled(&mut self, _: &str, _: &RecordCounts, _: Now) {}

    fn event(&mut self, _: Event) {}
}

fn context(mode: Mode) -> Context {
    let timeout = Duration::from_secs(10);
    let client = ClientTuning {
        session_timeout: timeout,
        transaction_timeout: timeout,
        request_timeout: timeout,
        fetch: FetchTuning {
            max_wait: timeout,
            min_bytes: 1,
            max_bytes: 1 << 20,
            partition_bytes: 1 << 20,
            linger: Duration::ZERO,
            rack: None,
        },
        batch_bytes: 1 << 20,
        max_in_flight: 5,
        codec: None,
        compression_level: None,
        checks_checksums: true,
    };
    let mut context = Context::new(Tuning::new("topology", mode, client), Box::new(Nobody));
    context.clock.set(Now { elapsed: Duration::ZERO, epoch_micros: NOW_MS * 1000 });
    context
}

fn partitions(context: &mut Context, topic: &SourceTopic) -> Partitions {
    let mut partitions = Partitions::default();
    partitions.follow(context, Some(topic), 0);
    partitions
}

fn batch(records: &[Record]) -> RecordBatch {
    let mut writer = BatchWriter::default();
    for record in records {
        writer.append(record);
    }
    writer.finish(Codec::None, &mut Compressor::new(None))
}
