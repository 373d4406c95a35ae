//! The three states of a task, and the changes between them that are allowed.

use std::time::Duration;

use super::parts::pipe::Pipe;
use super::parts::starting::Starting;
use crate::engine::condition::Halt;

pub(super) enum State {
    /// Its position is being read and held against the source.
    Starting(Box<Starting>),
    Running(Box<Pipe>),
    /// With when it starts again by itself, if ever.
    Halted(Halt, Option<Duration>),
}

/// Lends out what is inside a state, but only [`Self::enter`] replaces it.
pub(super) struct TaskState(State);

impl TaskState {
    pub fn new(starting: Starting) -> Self {
        Self(State::Starting(Box::new(starting)))
    }

    pub fn enter(&mut self, next: State) {
        match (&self.0, &next) {
            (State::Starting(_), _) | (State::Halted(..), State::Starting(_)) => {}
            (State::Running(pipe), State::Starting(_) | State::Halted(..)) => {
                assert!(
                    pipe.outflow.is_empty(),
                    "a pipe is drained or rewound before it is dropped"
                );
            }
            (State::Running(_), State::Running(_)) | (State::Halted(..), _) => {
                panic!("a position is checked before a partition runs or halts again");
            }
        }
        self.0 = next;
    }

    pub fn get(&self) -> &State {
        &self.0
    }

    pub fn starting(&self) -> Option<&Starting> {
        match &self.0 {
            State::Starting(starting) => Some(starting),
            _ => None,
        }
    }

    pub fn starting_mut(&mut self) -> Option<&mut Starting> {
        match &mut self.0 {
            State::Starting(starting) => Some(starting),
            _ => None,
        }
    }

    pub fn pipe(&self) -> Option<&Pipe> {
        match &self.0 {
            State::Running(pipe) => Some(pipe),
            _ => None,
        }
    }

    pub fn pipe_mut(&mut self) -> Option<&mut Pipe> {
        match &mut self.0 {
            State::Running(pipe) => Some(pipe),
            _ => None,
        }
    }
}
