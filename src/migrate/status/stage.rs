//! Judges one topic: its stage, its trouble, and the next step.

use std::collections::BTreeMap;

use super::model::{Stage, TopicStatus};
use super::movement::{Movement, Snapshot};
use crate::migrate::state::Promotion;
use crate::mirror::{Source, SourceTopic};
use crate::record::Partition;

/// What has been found out about one topic.
pub(super) struct TopicEvidence<'a> {
    /// The topology file, as a word for a shell.
    pub file: &'a str,
    pub topic: &'a SourceTopic,
    /// `None` while the source cluster is off.
    pub movement: Option<&'a Movement>,
    /// From an earlier look, for a steadier rate.
    pub baseline: Option<&'a Snapshot>,
    pub is_running: Option<bool>,
    pub promotion: Option<&'a Promotion>,
    /// How many groups read it, and how many of those have moved.
    pub groups: Option<(usize, usize)>,
    pub open_dead_letters: Option<BTreeMap<&'static str, u64>>,
}

/// What is wrong, and the command that tells more or mends it.
struct Trouble {
    sentence: String,
    command: String,
}

impl TopicEvidence<'_> {
    pub fn judge(self) -> TopicStatus {
        let mut status = TopicStatus {
            topic: self.topic.route.source.clone(),
            mirror: Some(self.topic.route.mirror.clone()),
            groups: self.groups.map(|(all, _)| all),
            groups_moved: self.groups.map(|(_, moved)| moved),
            open_dead_letters: self.open_dead_letters.as_ref().map(|counts| counts.values().sum()),
            open_dead_letters_by_reason: self.open_dead_letters.clone().unwrap_or_default(),
            ..TopicStatus::default()
        };
        let trouble = match (&self.topic.source, self.movement) {
            (Source::Present(_), Some(movement)) => self.judge_live(movement, &mut status),
            (Source::Deleted, _) if self.promotion.is_some() => {
                // A deleted source has nothing waiting and no readers, and takes no writes.
                status.holding.extend([Stage::CaughtUp, Stage::ReadersMoved]);
                (status.lag, status.eta_seconds, status.late_records) = (Some(0), Some(0), Some(0));
                None
            }
            (Source::Deleted, _) => Some(self.trouble("the source topic does not exist", "check")),
            _ => Some(self.trouble("the source cluster does not answer", "check")),
        };
        if self.promotion.is_some() {
            status.holding.insert(Stage::Promoted);
            if status.holding.contains(&Stage::ReadersMoved)
                && status.open_dead_letters == Some(0)
                && status.late_records == Some(0)
            {
                status.holding.insert(Stage::Retirable);
            }
        }
        status.stage = status.holding.last().copied();
        status.next = match trouble {
            Some(trouble) => {
                status.trouble = Some(crate::secret::scrub(&trouble.sentence));
                trouble.command
            }
            None => self.next_step(&status),
        };
        status
    }

    fn judge_live(&self, movement: &Movement, status: &mut TopicStatus) -> Option<Trouble> {
        let Movement { starts, first, last, .. } = movement;
        let partitions = self.topic.partitions();
        let has_begun = partitions.iter().any(|partition| last.committed.contains_key(partition));
        let Some(ends) = last.ends_of(self.topic) else {
            return Some(self.trouble("a partition of the source has no leader", "check"));
        };
        let lag_in = |snapshot: &Snapshot| -> Option<u64> {
            let lag = |at: &Partition| {
                Some(snapshot.position(at).max(starts[at]).distance_to(*snapshot.ends.get(at)?))
            };
            partitions.iter().map(lag).sum()
        };
        let lag = lag_in(last).unwrap_or_default();
        let size: u64 = partitions.iter().map(|at| starts[at].distance_to(last.ends[at])).sum();
        status.late_records =
            self.promotion.map(|promotion| promotion.late_records(self.topic, &ends));

        let fault = self.fault(movement, &partitions, has_begun);
        if fault.is_none() {
            status.lag = Some(lag);
            status.copied = Some(if size == 0 { 1.0 } else { 1.0 - lag as f64 / size as f64 });
        }
        let is_caught_up =
            partitions.iter().all(|at| last.position(at).max(starts[at]) >= first.ends[at]);
        if !has_begun {
            status.holding.insert(Stage::NotStarted);
        } else if fault.is_some() || !is_caught_up {
            status.holding.insert(Stage::Copying);
            let earlier =
                self.baseline.filter(|snapshot| lag_in(snapshot).is_some()).unwrap_or(first);
            let gained = lag_in(earlier).unwrap_or_default().saturating_sub(lag);
            let seconds = (last.at - earlier.at).as_secs_f64() * lag as f64 / gained as f64;
            status.eta_seconds = (gained > 0 && fault.is_none()).then(|| seconds.ceil() as u64);
        } else {
            status.eta_seconds = Some(0);
            status.holding.insert(Stage::CaughtUp);
            if self.groups.is_some_and(|(all, moved)| moved == all) {
                status.holding.insert(Stage::ReadersMoved);
            }
        }

        if fault.is_some() {
            return fault;
        }
        if has_begun && !is_caught_up && self.is_running == Some(false) {
            return Some(self.trouble("no replica is running", "run"));
        }
        if let Some(late) = status.late_records.filter(|late| *late > 0) {
            return Some(Trouble {
                sentence: format!(
                    "{late} record(s) were written to the source after its promotion; move that producer too"
                ),
                command: self.command("promote", "--apply"),
            });
        }
        let earlier = self.baseline.unwrap_or(first);
        let stands_still = |at: &&Partition| {
            earlier.ends.get(*at).is_some_and(|end| last.position(at).max(starts[*at]) < *end)
                && last.position(at) == earlier.position(at)
        };
        let still = partitions.iter().find(stands_still).filter(|_| has_begun)?;
        let seconds = (last.at - earlier.at).as_secs();
        Some(self.trouble(format!("{still} has not moved for {seconds} s; the log or the status page of `run` says why"), "check"))
    }

    /// What keeps the mirror from being whole, whatever its lag is.
    fn fault(
        &self,
        movement: &Movement,
        partitions: &[Partition],
        has_begun: bool,
    ) -> Option<Trouble> {
        let topic = self.topic;
        let problem = if has_begun {
            topic.problem_of(partitions.len() as i32 - 1)
        } else {
            topic.problem.clone()
        };
        if let Some(problem) = problem {
            return Some(self.trouble(problem, "check"));
        }
        let (partition, broken) =
            partitions.iter().find_map(|at| movement.breaks.get_key_value(at))?;
        Some(self.trouble(format!("{partition}: {broken}"), "verify"))
    }

    fn next_step(&self, status: &TopicStatus) -> String {
        let holds = |stage| status.holding.contains(&stage);
        if holds(Stage::NotStarted) && self.is_running != Some(true) {
            format!("metamirror run {}", self.file)
        } else if !holds(Stage::CaughtUp) {
            "wait".into()
        } else if status.open_dead_letters != Some(0) {
            self.command("dead-letters replay", "")
        } else if !holds(Stage::ReadersMoved) {
            self.command("offsets", "--all --wait 10m --apply")
        } else if !holds(Stage::Promoted) {
            self.command("promote", "--apply  # only if its producers move too")
        } else if self.topic.source.is_present() {
            self.command("verify", "--complete --report audit.json  # then delete the source")
        } else {
            "done".into()
        }
    }

    fn command(&self, name: &str, flags: &str) -> String {
        let command =
            format!("metamirror {name} {} --topic {} {flags}", self.file, self.topic.route.source);
        command.trim_end().to_owned()
    }

    fn trouble(&self, sentence: impl Into<String>, command: &str) -> Trouble {
        Trouble {
            sentence: sentence.into(),
            command: format!("metamirror {command} {}", self.file),
        }
    }
}
