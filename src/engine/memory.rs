//! Keeps records within `memory_budget`.
//!
//! A quarter is for fetched batches and a quarter for batches on their way out. The rest leaves
//! room for fetches that are under way, decompression, TLS, and the allocator's slack.

use std::cell::Cell;
use std::rc::Rc;

const MIN_WINDOW_BYTES: usize = 64 << 10;

/// Backlogs may not use all of the memory, so that live records always find some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Traffic {
    Live,
    Backlog,
}

pub(super) struct Memory {
    quarter: usize,
    input: Rc<Cell<usize>>,
    output: Rc<Cell<usize>>,
    /// The part of the output's quarter that is in use. A slow target gets less.
    window: usize,
}

/// Bytes that count until this is dropped.
pub(super) struct Reservation {
    used: Rc<Cell<usize>>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.set(self.used.get() - self.bytes);
    }
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        let quarter = budget / 4;
        Self { quarter, input: Rc::default(), output: Rc::default(), window: quarter }
    }

    pub fn reserve_input(&self, bytes: usize) -> Reservation {
        reserve(&self.input, bytes)
    }

    pub fn reserve_output(&self, bytes: usize) -> Reservation {
        reserve(&self.output, bytes)
    }

    pub fn has_room_to_fetch(&self, traffic: Traffic) -> bool {
        match traffic {
            Traffic::Live => self.input.get() < self.quarter,
            Traffic::Backlog => self.input.get() < self.quarter / 4,
        }
    }

    pub fn has_room_to_process(&self, traffic: Traffic) -> bool {
        match traffic {
            Traffic::Live => self.output.get() < self.window,
            Traffic::Backlog => self.output.get() < self.window / 4 * 3,
        }
    }

    pub fn is_tight(&self) -> bool {
        !self.has_room_to_fetch(Traffic::Backlog) || !self.has_room_to_process(Traffic::Backlog)
    }

    /// For all fetches that are under way together.
    pub fn fetch_bytes(&self) -> usize {
        self.quarter / 4
    }

    pub fn batch_bytes(&self) -> usize {
        self.window / 4
    }

    /// What each of `partitions` may keep for as long as it likes.
    pub fn share_of(&self, partitions: usize) -> usize {
        self.quarter / 2 / partitions.max(1)
    }

    pub fn narrow_window(&mut self) {
        self.window = self.quarter.min(MIN_WINDOW_BYTES.max(self.window / 4));
    }

    pub fn narrow_window_fully(&mut self) {
        self.window = self.quarter.min(MIN_WINDOW_BYTES);
    }

    pub fn widen_window(&mut self) {
        self.window = self.quarter.min(self.window + self.window / 8);
    }
}

fn reserve(used: &Rc<Cell<usize>>, bytes: usize) -> Reservation {
    used.set(used.get() + bytes);
    Reservation { used: Rc::clone(used), bytes }
}
