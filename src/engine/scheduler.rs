//! Gives the partitions that have fetched records their turns at the processor.

use super::context::Context;
use super::memory::Traffic;
use super::pace::Pace;
use super::task::Tasks;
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
        for task in tasks.awake_mut() {
            if let Some(traffic) = task.processing_need_or_wake(context, reader) {
                ready.push((traffic, task.served_at(), task));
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
            let allowance = self.take_allowance(context, traffic);
            if allowance == 0 {
                return;
            }
            let processed = task.process(context, reader, &mut self.compressor, allowance);
            turn_bytes += processed.bytes;
            if let Some(pace) = &mut self.pace {
                pace.spend(processed.records);
            }
        }
    }

    fn take_allowance(&mut self, context: &mut Context, traffic: Traffic) -> usize {
        let paced = self.pace.as_mut().map(|pace| pace.refill(&mut context.clock, traffic));
        paced.unwrap_or(usize::MAX).min(MAX_SEGMENT_RECORDS)
    }
}
