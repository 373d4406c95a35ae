//! Foresees whether a mirror will outgrow its `retention.bytes`, and so lose records that its
//! source still keeps.

use std::collections::VecDeque;

use anyhow::Result;

use crate::batch::{BatchWriter, Compressor};
use crate::discovery::{Forecast, mirror_config};
use crate::job::Job;
use crate::kafka::{Cluster, Scanner};
use crate::mirror::SourceTopic;
use crate::protocol::{Lookup, Span};
use crate::record::Position;
use crate::topology::{Outcome, WaitingProcessor};

const SAMPLE_RECORDS: i64 = 2000;
const SAMPLE_BYTES: usize = 1 << 20;
/// Segments roll at different times on the two sides, which hides a smaller difference.
const TOLERANCE: f64 = 1.05;

/// A warning, if the newest records take so much more room on the mirror that it is due.
pub(super) fn foresee(
    job: &Job,
    source: &Cluster,
    topic: &SourceTopic,
    forecast: &Forecast,
) -> Result<Option<String>> {
    let mirror_limit = mirror_config(topic, forecast).and_then(|config| config.retention_bytes());
    let Some((mirror_limit, source_limit)) =
        mirror_limit.zip(topic.source.config().retention_bytes())
    else {
        return Ok(None);
    };
    let spans = source.spans(&topic.partitions(), Lookup::StableEnd)?;
    let Some(mut span) = spans.into_iter().max_by_key(|span| span.from.distance_to(span.to)) else {
        return Ok(None);
    };
    span.from = span.from.max(Position::before(span.to.next_offset() - SAMPLE_RECORDS));
    let Some(growth) = growth(job, &mut Scanner::new(source), topic, span)? else {
        return Ok(None);
    };
    let needed = source_limit as f64 * growth;
    Ok((needed > mirror_limit as f64 * TOLERANCE).then(|| {
        format!(
            "`{}` takes {growth:.1} times the room of its source, so its retention.bytes of {mirror_limit} deletes records that the source keeps; raise it to {needed:.0}, or see `output.compression`",
            topic.route.mirror
        )
    }))
}

/// Writes whole batches of the source as `run` would, one for one, and compares their sizes.
fn growth(
    job: &Job,
    scanner: &mut Scanner,
    topic: &SourceTopic,
    mut span: Span,
) -> Result<Option<f64>> {
    let mut batches = VecDeque::new();
    let mut source_bytes = 0;
    scanner.weigh(&span, |size, end| {
        source_bytes += size;
        batches.push_back((size, end));
        source_bytes < SAMPLE_BYTES
    })?;
    // The span may start inside its first batch, whose own start is not known.
    if batches.len() > 1
        && let Some((size, end)) = batches.pop_front()
    {
        source_bytes -= size;
        span.from = end;
    }

    let mut processor = WaitingProcessor::new(&topic.route, &job.schemas);
    let mut compressor = Compressor::new(job.target().compression_level());
    let chosen_codec = topic.route.codec(job.target().codec());
    let mut mirror_bytes = 0;
    span.to = batches.back().map_or(span.from, |(_, end)| *end);
    scanner.open(&[span]);
    let mut next = scanner.read_stored()?;
    for (_, end) in batches {
        let mut writer = BatchWriter::default();
        let mut codec = None;
        while let Some((record, storage)) =
            next.take_if(|(record, _)| end.has_passed(record.offset))
        {
            processor.process(&record, |outcome| {
                if let Outcome::Mirror(mirrored, _) = outcome {
                    writer.append(&mirrored);
                    codec = Some(chosen_codec.unwrap_or(storage.codec));
                }
            })?;
            next = scanner.read_stored()?;
        }
        if let Some(codec) = codec {
            mirror_bytes += writer.finish(codec, &mut compressor).size();
        }
    }
    Ok((source_bytes > 0).then(|| mirror_bytes as f64 / source_bytes as f64))
}
