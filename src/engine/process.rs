//! Gives the partitions that have fetched records their turns at the processor.

use super::brakes::Pace;
use super::build::{Allowance, Builder, Interruption};
use super::context::Context;
use super::links::Place;
use super::memory::Traffic;
use super::pipe::Ending;
use super::stop::{Cause, Stop};
use super::task::{State, Task, Tasks};
use super::tuning::Tuning;
use crate::batch::{BatchReader, Compressor};

/// After this much the sockets are served, so that writing goes on while more is processed.
const TURN_BYTES: u64 = 2 << 20;
/// Bounds a segment whose records are all filtered.
const MAX_SEGMENT_RECORDS: usize = 50_000;

pub(super) struct Scheduler {
    compressor: Compressor,
    pace: Option<Pace>,
}

impl Scheduler {
    pub fn new(tuning: &Tuning) -> Self {
        Self {
            compressor: Compressor::new(tuning.client.compression_level),
            pace: tuning.records_per_second.map(Pace::new),
        }
    }

    /// Builds at most one segment for each partition: live ones first, then whoever waited longest.
    pub fn process(&mut self, context: &mut Context, reader: &mut BatchReader, tasks: &mut Tasks) {
        let mut ready = Vec::new();
        for task in tasks.values_mut() {
            if let Some(pipe) = task.pipe().filter(|_| is_ready(context, task)) {
                ready.push((pipe.intake.traffic(), pipe.intake.served_at(), task));
            }
        }
        ready.sort_by_key(|(traffic, served_at, _)| (*traffic, *served_at));
        let mut turn_bytes = 0;
        for (traffic, _, task) in ready {
            if turn_bytes >= TURN_BYTES {
                return context.clock.wake_at_once();
            }
            if !context.memory.has_room_to_process(traffic) {
                return;
            }
            let allowance = self.allowance(context, traffic);
            if allowance == 0 {
                return;
            }
            let (records, bytes) = self.build_segment(context, reader, task, allowance);
            turn_bytes += bytes;
            if let Some(pace) = &mut self.pace {
                pace.spend(records);
            }
            task.acknowledge(context);
            if task.pipe().is_some_and(|pipe| pipe.intake.is_holding() || pipe.ending.is_some()) {
                context.clock.wake_at_once();
            }
        }
    }

    fn allowance(&mut self, context: &Context, traffic: Traffic) -> usize {
        let paced = self.pace.as_mut().map(|pace| pace.allowance(&context.clock, traffic));
        paced.unwrap_or(usize::MAX).min(MAX_SEGMENT_RECORDS)
    }

    /// Returns how many records were taken, and their bytes.
    fn build_segment(
        &mut self,
        context: &mut Context,
        reader: &mut BatchReader,
        task: &mut Task,
        max_records: usize,
    ) -> (usize, u64) {
        let (State::Running(pipe), Some(shared)) = (&mut task.state, &task.shared) else {
            return (0, 0);
        };
        let [Some(mirror), Some(dead_letters)] =
            Place::OUTPUTS.map(|output| task.links.get(output))
        else {
            return (0, 0);
        };
        let (start, now) = (pipe.intake.bookmark(), context.clock.elapsed());
        let consumed_at = pipe.intake.arrived_at().unwrap_or(now);
        let allowance = Allowance {
            records: max_records.min(task.lessons.rejections.max_records_from(start.position)),
            expected_bytes: pipe.intake.inbox_bytes(),
        };
        let codec = shared.topic.route.codec(context.tuning.client.codec);
        let outputs = [mirror, dead_letters];
        let mut builder = Builder::new(
            context,
            &mut task.lessons,
            &mut pipe.lookbacks,
            outputs,
            codec,
            allowance,
        );
        let processor = &mut *shared.processor.borrow_mut();
        let read = pipe.intake.read(now, reader, &task.partition, |record, storage| {
            builder.add(processor, record, storage)
        });
        let built = builder.finish(&mut self.compressor, pipe.intake.bookmark(), consumed_at);

        let bytes = built.segment.tally.bytes_in;
        task.next_timestamp = built.last_timestamp.or(task.next_timestamp);
        if built.segment.end != start {
            pipe.outflow.push(&context.clock, built.segment);
            pipe.source_trouble.clear();
        }
        let halt = match (built.interruption, read) {
            (Some(Interruption::ReaderNotReady(record, storage)), _) => {
                pipe.intake.park(&context.clock, record, storage);
                None
            }
            (Some(Interruption::Halt(stop)), _) => Some(stop),
            (None, Err(error)) => Some(Stop::new(Cause::SourceUnreadable, error)),
            (None, Ok(())) => None,
        };
        if let Some(stop) = halt {
            pipe.intake.drop_fetched();
            pipe.ending.get_or_insert(Ending::Halt(stop));
        }
        (built.records, bytes)
    }
}

fn is_ready(context: &Context, task: &Task) -> bool {
    let Some(pipe) = task.pipe().filter(|pipe| pipe.intake.is_holding()) else { return false };
    !pipe.outflow.has_unsent()
        && pipe.lookbacks.awaited().is_none()
        && task.obstacle.as_ref().is_none_or(|stop| stop.cause != Cause::TargetUnwritable)
        && Place::OUTPUTS.iter().all(|output| task.links.get(*output).is_some())
        && task.progress.may_write(context)
        && pipe.intake.has_work(&context.clock)
}
