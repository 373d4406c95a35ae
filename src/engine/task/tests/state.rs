use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::context;
use crate::engine::condition::{Halt, HaltCause};
use crate::engine::mode::Mode;
use crate::engine::task::parts::intake::Intake;
use crate::engine::task::parts::partitions::Partitions;
use crate::engine::task::parts::pipe::Pipe;
use crate::engine::task::parts::starting::Starting;
use crate::engine::task::state::{State, TaskState};
use crate::protocol::Checkpoint;
use crate::record::{Bookmark, Position};

#[test]
fn only_a_starting_task_may_run() {
    let context = context(Mode::AtLeastOnce);
    let state = |name| match name {
        "starting" => State::Starting(Box::new(Starting::new(&context, true))),
        "running" => {
            let intake = Intake::new(Bookmark::default(), Position::MAX, Position::MAX, None);
            State::Running(Box::new(Pipe::new(
                Duration::ZERO,
                intake,
                &Partitions::default(),
                &Checkpoint::default(),
                None,
            )))
        }
        _ => State::Halted(Halt::new(HaltCause::Gap, ""), None),
    };
    let mut refused = Vec::new();
    for from in ["starting", "running", "halted"] {
        for to in ["starting", "running", "halted"] {
            let mut task = TaskState::new(Starting::new(&context, true));
            task.enter(state(from));
            if catch_unwind(AssertUnwindSafe(|| task.enter(state(to)))).is_err() {
                refused.push((from, to));
            }
        }
    }
    assert_eq!(refused, [("running", "running"), ("halted", "running"), ("halted", "halted")]);
}
