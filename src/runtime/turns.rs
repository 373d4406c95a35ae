//! Makes partitions with a backlog take turns.
//!
//! Whenever its queue has been full, librdkafka asks a broker for the partitions in the same order,
//! and the first with a backlog fills the answer. The others would wait until it has caught up.

use std::time::Duration;

use super::task::Task;

/// How long the worker may lack records in one turn while partitions are held back.
const IDLE_LIMIT: Duration = Duration::from_millis(300);
/// How long none is held back after that, so that an absent leader costs the others a tenth at most.
const TRUCE: Duration = Duration::from_secs(5);

/// In a round, a partition that has had its bytes yields until all that are behind have had theirs.
pub(super) struct Turns {
    bytes: usize,
    yielding: usize,
    idle: Duration,
    truce_until: Duration,
}

impl Turns {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, yielding: 0, idle: Duration::ZERO, truce_until: Duration::ZERO }
    }

    /// The worker has waited this long for a record.
    pub fn waited(&mut self, time: Duration) {
        if self.yielding > 0 {
            self.idle += time;
        }
    }

    pub fn review(&mut self, tasks: &mut [Task], now: Duration) {
        if self.idle > IDLE_LIMIT {
            self.truce_until = now + TRUCE;
        }
        let awaits_turn =
            |task: &Task| task.turn_bytes < self.bytes && task.is_behind() && task.wants_records();
        let is_round_over = now < self.truce_until || !tasks.iter().any(awaits_turn);
        let mut yielding = 0;
        for task in tasks {
            if is_round_over {
                task.turn_bytes = 0;
            }
            task.is_yielding = task.turn_bytes >= self.bytes;
            yielding += usize::from(task.is_yielding);
        }
        if std::mem::replace(&mut self.yielding, yielding) != yielding || is_round_over {
            self.idle = Duration::ZERO;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::task::Phase;
    use super::*;
    use crate::record::{Partition, Position};

    const TURN: usize = 100;

    fn tasks(ends: &[i64]) -> Vec<Task> {
        let task = |(number, end): (i32, &i64)| {
            let mut task = Task::new(Partition::new("t", number), 0, None);
            (task.phase, task.end) = (Phase::Flowing, Some(Position::before(*end)));
            task
        };
        (0..).zip(ends).map(task).collect()
    }

    /// As librdkafka does, serves the first partition that wants records and has some.
    fn serve(turns: &mut Turns, tasks: &mut [Task], seconds: u64) -> Option<i32> {
        turns.review(tasks, Duration::from_secs(seconds));
        let task = tasks.iter_mut().find(|task| task.wants_records() && task.is_behind())?;
        task.fetched = Position::after(task.fetched.next_offset());
        task.turn_bytes += TURN / 2;
        Some(task.partition.number)
    }

    #[test]
    fn backlogs_alternate_and_the_last_one_is_never_held_back() {
        let (mut turns, mut tasks) = (Turns::new(TURN), tasks(&[9, 0, 3, 1]));
        let order: Vec<_> = std::iter::from_fn(|| serve(&mut turns, &mut tasks, 0)).collect();
        assert_eq!(order, [0, 0, 2, 2, 3, 0, 0, 2, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn a_partition_that_gets_no_records_does_not_hold_the_others_back() {
        let (mut turns, mut tasks) = (Turns::new(TURN), tasks(&[99, 99]));
        tasks[0].turn_bytes = TURN;
        turns.review(&mut tasks, Duration::ZERO);
        assert!(!tasks[0].wants_records());

        turns.waited(IDLE_LIMIT * 2);
        assert!((0..9).all(|_| serve(&mut turns, &mut tasks, 1) == Some(0)));
        let after_truce = [(); 2].map(|()| serve(&mut turns, &mut tasks, 1 + TRUCE.as_secs()));
        assert_eq!(after_truce, [Some(0), Some(1)]);
    }
}
