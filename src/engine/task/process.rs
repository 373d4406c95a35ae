//! Runs what a task has fetched through the topology.

use super::Task;
use super::parts::build::{Allowance, Interruption, MirrorHolds, SegmentBuilder};
use super::parts::partitions::TopicRole;
use super::parts::pipe::AfterDrain;
use super::parts::table::Table;
use crate::batch::{BatchReader, Compressor};
use crate::engine::context::Context;
use crate::engine::memory::Traffic;
use crate::mirror::witness_of;
use crate::record::dead_letter::Owner;

/// How much of the source a segment has taken.
pub struct Processed {
    pub records: usize,
    pub bytes: u64,
}

impl Task {
    /// `Some` if it can process records now. Where a reader waits, it asks for a turn to try again.
    pub fn processing_need_or_wake(
        &self,
        context: &mut Context,
        reader: &BatchReader,
    ) -> Option<Traffic> {
        let pipe = self.state.pipe().filter(|pipe| pipe.intake.is_holding())?;
        let is_ready = !pipe.outflow.has_unsent()
            && pipe.lookbacks.awaited().is_none()
            && !pipe.needs_survey()
            && !self.are_outputs_unfit()
            && TopicRole::OUTPUTS.iter().all(|output| self.leaders.get(*output).is_some())
            && self.positions.may_write(context)
            && pipe.intake.has_work_or_wake(&mut context.clock)
            && !pipe.intake.awaits_decoder_or_wake(&mut context.clock, reader);
        is_ready.then(|| pipe.intake.traffic())
    }

    /// Builds at most one segment.
    pub fn process(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        compressor: &mut Compressor,
        max_records: usize,
    ) -> Processed {
        let (Some(pipe), Some(shared)) = (self.state.pipe_mut(), &self.shared) else {
            unreachable!("only a running partition has records");
        };
        let outputs =
            TopicRole::OUTPUTS.map(|output| self.leaders.get(output).expect("it is ready"));
        let (start, now) = (pipe.intake.bookmark(), context.clock.elapsed());
        let consumed_at = pipe.intake.arrived_at().unwrap_or(now);
        let allowance = Allowance {
            records: max_records.min(self.build_state.rejections.max_records_from(start.position)),
            expected_bytes: pipe.intake.inbox_bytes(),
        };
        let codec = shared.topic.route.codec(context.tuning.client.codec);
        // The view may show a new source already, while records of the old one are still here.
        let source_id =
            self.positions.current().and_then(|found| found.topics.source_id.as_deref());
        let topic = &shared.topic;
        let owner = Owner {
            mirror: Some(&topic.route.mirror),
            cluster_id: topic.cluster_id.as_deref(),
            source_id,
            topology: topic.route.writer(),
        };
        let (build_state, lookbacks) = (&mut self.build_state, &mut pipe.lookbacks);
        let mirrored_to =
            self.positions.current().and_then(|found| found.mirrored_to).unwrap_or_default();
        let held = MirrorHolds {
            mirrored_to,
            producers: pipe.table.as_ref().map(Table::producers),
            has_successor: topic.has_successor,
        };
        let mut builder =
            SegmentBuilder::new(context, build_state, lookbacks, outputs, owner, codec, allowance)
                .with_mirror_holds(held);
        let mut needs_witness = source_id.is_none() && pipe.next_witness.is_none();
        let mut processor = shared.processor.borrow_mut();
        let read = pipe.intake.read(now, reader, &self.partition, |record, storage| {
            if std::mem::take(&mut needs_witness) {
                pipe.next_witness = Some(witness_of(record));
            }
            builder.add(&mut processor, record, storage)
        });
        drop(processor);
        let built = builder.finish(compressor, pipe.intake.bookmark(), consumed_at);

        let processed = Processed { records: built.records, bytes: built.segment.counts.bytes_in };
        self.next_timestamp = built.last_timestamp.or(self.next_timestamp);
        if built.segment.end != start {
            pipe.outflow.push(&context.clock, built.segment);
            pipe.source_retry.clear();
        }
        let halt = match (built.interruption, read) {
            (Some(Interruption::ReaderNotReady(record, storage)), _) => {
                pipe.intake.park(&context.clock, record, storage);
                None
            }
            (Some(Interruption::Halt(halt)), _) => Some(halt),
            (None, Err(error)) => Some(error.into()),
            (None, Ok(())) => None,
        };
        if let Some(halt) = halt {
            pipe.intake.drop_fetched();
            pipe.after_drain.get_or_insert(AfterDrain::Halt(halt));
        }
        if pipe.intake.is_holding() || pipe.after_drain.is_some() {
            context.clock.wake_at_once();
        }
        // A segment with nothing to write is done already.
        self.advance_past_written(context);
        processed
    }
}
