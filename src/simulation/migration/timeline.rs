//! Simulated time. The world goes on whenever a command sleeps or waits for a broker.

use std::cell::{Cell, RefCell, RefMut};
use std::time::Duration;

use super::scenario::EPOCH_MS;
use crate::clock::simulated::Time;

const TICK: Duration = Duration::from_millis(250);

/// What goes on while time passes.
pub trait Ticking {
    fn tick(&mut self, now: Duration);
}

pub struct Timeline<W> {
    now: Cell<Duration>,
    next_tick_at: Cell<Duration>,
    world: RefCell<W>,
}

impl<W> Timeline<W> {
    pub fn new(world: W) -> Self {
        Self { now: Cell::default(), next_tick_at: Cell::new(TICK), world: RefCell::new(world) }
    }

    /// The world stands still for as long as this is held.
    pub fn world(&self) -> RefMut<'_, W> {
        self.world.borrow_mut()
    }
}

impl<W: Ticking> Time for Timeline<W> {
    fn elapsed(&self) -> Duration {
        self.now.get()
    }

    fn now_ms(&self) -> i64 {
        EPOCH_MS + self.now.get().as_millis() as i64
    }

    fn pass(&self, duration: Duration) {
        let until = self.now.get() + duration;
        // The world's own process waits for brokers too, in the middle of a tick.
        if let Ok(mut world) = self.world.try_borrow_mut() {
            while self.next_tick_at.get() <= until {
                let now = self.next_tick_at.get().max(self.now.get());
                self.now.set(now);
                self.next_tick_at.set(now + TICK);
                world.tick(now);
            }
        }
        self.now.set(until.max(self.now.get()));
    }
}
