//! The parts of a task, one at a time. The simulator tests them together.

mod lookback;
mod outflow;
mod rejection;
mod starting;
mod state;

use std::time::Duration;

use super::parts::partitions::Partitions;
use crate::engine::context::Context;
use crate::engine::mode::Mode;
use crate::engine::tests::fixtures::{Counts, at, batch, fetched, tuning};
use crate::mirror::SourceTopic;

fn context(mode: Mode) -> Context {
    let mut context = Context::new(tuning(mode), Box::new(Counts::default()));
    context.clock.set(at(Duration::ZERO));
    context
}

fn partitions(context: &mut Context, topic: &SourceTopic) -> Partitions {
    let mut partitions = Partitions::default();
    partitions.follow(context, Some(topic), 0);
    partitions
}
