//! Follows the steps that `status` offers, and shows the oracle what each command has said.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::agreement::find_disagreement;
use super::broker::INTERRUPTED;
use super::bugs::Bug;
use super::commands::{self, OffsetsFlags};
use super::decisions::{Decision, between};
use super::ledger::DELETION;
use super::oracle::{Failure, Moment, Symptom, fail};
use super::scenario::{Keeping, Scenario, one_in};
use super::timeline::Timeline;
use super::world::World;
use crate::clock::{simulated, sleep};
use crate::engine::HaltCause;
use crate::job::Job;
use crate::migrate::offsets::GroupState;
use crate::migrate::promote::PromotionState;
use crate::migrate::status::Stage;
use crate::mirror::Kind;

const MAX_STEPS: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// Every source was retirable, has been deleted, and is called done.
    Retired,
    /// A person must decide this.
    Undecided(String),
}

/// Runs one migration, and returns its journal too.
pub fn migrate(seed: u64, bug: Option<Bug>) -> (Result<Ending, Failure>, String) {
    let mut random = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut random);
    let timeline = Rc::new(Timeline::new(World::new(&scenario, bug, &mut random)));
    let mut operator =
        Operator { timeline: timeline.clone(), scenario, random, deleted: Vec::new() };
    let ending = simulated::within(timeline.clone(), || operator.follow_steps());
    if ending.is_err() {
        timeline.world().note_all_records();
    }
    (ending, timeline.world().journal())
}

struct Operator {
    timeline: Rc<Timeline<World>>,
    scenario: Scenario,
    random: Rng,
    /// The sources that it has deleted itself, as a step told it to.
    deleted: Vec<&'static str>,
}

impl Operator {
    fn follow_steps(&mut self) -> Result<Ending, Failure> {
        for _ in 0..MAX_STEPS {
            sleep(Duration::from_millis(self.random.u64(500..4000)));
            if self.scenario.changes_filter && one_in(&mut self.random, 6) {
                self.scenario.changes_filter = false;
                self.timeline.world().note("the filter is taken out");
                self.timeline.world().edit_topology(|edits| edits.has_removed_filter = true);
            }
            if self.scenario.changes_output
                && one_in(&mut self.random, 4)
                && self.timeline.world().are_producers_on_sources()
            {
                self.scenario.changes_output = false;
                self.timeline.world().note("the output is changed");
                self.timeline.world().edit_topology(|edits| edits.has_text_headers = true);
            }
            if one_in(&mut self.random, 3) && self.deleted.is_empty() {
                self.audit_at_night()?;
            }
            if one_in(&mut self.random, 10) {
                self.compare_commands()?;
            }
            let mut steps = self.offered_steps()?;
            self.random.shuffle(&mut steps);
            if let Some(step) = steps.iter().find(|step| self.is_dead_end(step)) {
                self.timeline.world().note(step);
                if !self.has_lost_a_source() && !self.timeline.world().oracle().0.may_mirror_lack()
                {
                    return fail(Symptom::StuckForNoReason, step);
                }
                return Ok(Ending::Undecided(step.clone()));
            }
            let Some(step) = steps.first() else { return Ok(Ending::Retired) };
            self.timeline.world().note(step);
            // The step says to read the log of `run`, if waiting does not help.
            let halt = self
                .timeline
                .world()
                .halt()
                .filter(|_| step == "wait" || step.starts_with("metamirror check"));
            let mut step = step.clone();
            match halt.as_ref().map(|halt| (halt.cause(), halt.accept_token())) {
                Some((_, Some(token))) => self.decide(Decision::AcceptGap(token.into()))?,
                Some((HaltCause::OtherProducer, None)) => {
                    return Ok(Ending::Undecided("a producer's value was replaced".into()));
                }
                Some((HaltCause::MirrorRecreated, None)) => {
                    self.timeline.world().set_paused(true);
                    step = self.repair(None)?.unwrap_or_default();
                    self.timeline.world().set_paused(false);
                }
                _ => self.take(&step)?,
            }
            if let Some(topic) = between(&step, "rebuild topology.yaml --topic ", " ")
                && let Some(refusal) = self.rebuild(topic)?
            {
                return Ok(Ending::Undecided(refusal));
            }
        }
        fail(Symptom::StepsNeverEnd, format!("after {MAX_STEPS} steps"))
    }

    /// Runs a command. One that fails is `None`, if it was interrupted or an owner has damaged a topic under it.
    fn run<T>(
        &self,
        command: impl FnOnce(Job) -> anyhow::Result<T>,
    ) -> Result<Option<(T, Moment)>, Failure> {
        let job = self.timeline.world().job();
        let began = self.timeline.world().oracle().0.moment();
        let error = match command(job) {
            Ok(said) => return Ok(Some((said, began))),
            Err(error) => format!("{error:#}"),
        };
        self.timeline.world().note(format_args!("  failed: {error}"));
        let is_disturbed = !self.timeline.world().oracle().0.is_undamaged_since(began);
        if self.has_lost_a_source()
            || is_disturbed
            || [INTERRUPTED, "nobody else writes"].iter().any(|words| error.contains(words))
        {
            Ok(None)
        } else {
            fail(Symptom::CommandFails, error)
        }
    }

    fn has_lost_a_source(&self) -> bool {
        let brokers = self.timeline.world().brokers().clone();
        let mut names = self.scenario.sources.iter().map(|source| source.name);
        names.any(|name| brokers.source().config(name).is_none() && !self.deleted.contains(&name))
    }

    /// `check` is not run. It would name a source that is missing, and leave that to a person.
    fn is_dead_end(&self, step: &str) -> bool {
        if step.starts_with("metamirror check") {
            return self.has_lost_a_source();
        }
        step.starts_with('#') && Decision::of(step).is_none()
    }

    /// One for each topic that is not done.
    fn offered_steps(&self) -> Result<Vec<String>, Failure> {
        let Some((status, began)) = self.run(commands::status)? else {
            return Ok(vec!["wait".into()]);
        };
        let mut world = self.timeline.world();
        let mut steps = Vec::new();
        for topic in status.topics {
            let why = topic.trouble.or(topic.to_decide).unwrap_or_default();
            world.note(format_args!("  {} is {:?} {why}", topic.topic, topic.stage));
            let (oracle, readers) = world.oracle();
            if topic.stage == Some(Stage::Retirable) && !topic.is_retired {
                oracle.check_retirable(&topic.topic, began, readers)?;
            }
            if topic.next != "done" {
                steps.push(topic.next);
            } else if !self.deleted.contains(&&*topic.topic) {
                oracle.check_done(&topic.topic)?;
            }
        }
        Ok(steps)
    }

    fn take(&mut self, step: &str) -> Result<(), Failure> {
        match step.split(' ').take(2).collect::<Vec<_>>()[..] {
            // `check` changes nothing, so to the migration it is the same as waiting.
            ["wait"] | ["metamirror", "check"] => {}
            ["metamirror", "run"] => self.timeline.world().start_process(),
            ["metamirror", "dead-letters"] => self.replay()?,
            ["metamirror", "offsets"] => self.move_groups(OffsetsFlags::Apply)?,
            ["metamirror", "promote"] => self.promote()?,
            ["metamirror", "repair"] => _ = self.repair(None)?,
            // It may end the migration, so the caller takes it.
            ["metamirror", "rebuild"] => {}
            ["metamirror", "verify"] => self.verify(step)?,
            _ => self.decide(Decision::of(step).expect("it is no dead end"))?,
        }
        Ok(())
    }

    fn decide(&mut self, decision: Decision) -> Result<(), Failure> {
        let brokers = self.timeline.world().brokers().clone();
        match decision {
            Decision::ChangeSettings { topic, settings } => {
                for (key, value) in settings {
                    brokers.target().set(&topic, &key, value);
                }
            }
            Decision::AcceptGap(token) => {
                self.timeline.world().edit_topology(|edits| edits.accept_gaps.push(token));
            }
            Decision::AcceptFinding(kind) => _ = self.repair(Some(kind))?,
            Decision::MoveAgain => self.move_groups(OffsetsFlags::Apply)?,
            Decision::GrantAcl => brokers.source().show_all_groups(),
            Decision::AcceptExistingOffsets => self.move_groups(OffsetsFlags::AcceptExisting)?,
            Decision::MendOrDismissLetters => {
                let was_strict = brokers.target().relax();
                if was_strict {
                    self.replay()?;
                } else if self.run(commands::dismiss)?.is_some() {
                    self.timeline.world().oracle().0.note_dismissal();
                    // More such letters would keep the steps going for as long as they come.
                    self.timeline.world().mend_producers();
                }
            }
        }
        Ok(())
    }

    /// As a CronJob would, whose shards may not all run.
    fn audit_at_night(&mut self) -> Result<(), Failure> {
        let shard = self.random.choice([None, None, Some("0/2"), Some("1/2")]).unwrap();
        self.timeline.world().note(format_args!("a nightly audit of {shard:?}"));
        if let Some((audit, _)) =
            self.run(|job| commands::resume(job, shard.map(|shard| shard.parse().unwrap())))?
        {
            let (counts, open) =
                (audit.report.totals.to_named(&Kind::WRONG), audit.report.open_dead_letters);
            self.timeline
                .world()
                .note(format_args!("  it finds {counts:?}, and {open} open letter(s)"));
        }
        Ok(())
    }

    /// Returns a refusal, if there was one.
    fn repair(&self, accept: Option<Kind>) -> Result<Option<String>, Failure> {
        let mut refusal = None;
        for repair in self.write_to_tables(|job| commands::repair(job, accept))?.unwrap_or_default()
        {
            let left = Vec::from_iter(repair.left.iter().map(|left| (left.kind, &left.why)));
            self.timeline.world().note(format_args!(
                "  {} gets {:?} {:?}, and keeps {left:?}",
                repair.topic, repair.appended, repair.reason
            ));
            refusal = refusal.or(repair.reason);
        }
        Ok(refusal)
    }

    /// Half of them are interrupted at some write. Returns a refusal at which the operator gives up.
    fn rebuild(&mut self, topic: &str) -> Result<Option<String>, Failure> {
        let brokers = self.timeline.world().brokers().clone();
        self.timeline.world().set_paused(true);
        self.timeline.world().is_rebuilding = true;
        let writes = self.random.bool().then(|| self.random.usize(..14));
        brokers.target().interrupt_after(writes);
        let outcome = self.run(|job| commands::rebuild(job, topic))?;
        brokers.target().interrupt_after(None);
        self.timeline.world().oracle().0.check_carried()?;
        self.timeline.world().set_paused(false);
        let Some((outcome, _)) = outcome else { return Ok(None) };
        let mut world = self.timeline.world();
        world.is_rebuilding = outcome.resumed && !outcome.applied;
        world.note(format_args!("  refusals: {:?}", outcome.refusals));
        for why in outcome.refusals {
            if let Some(decision @ (Decision::GrantAcl | Decision::ChangeSettings { .. })) =
                Decision::of(&why)
            {
                drop(world);
                return self.decide(decision).map(|()| None);
            } else if let Some(lasting) = [
                "other producers",
                "is promoted",
                "AlterConfigs",
                "still on the source",
                "lacks the deletion",
            ]
            .into_iter()
            .find(|words| why.contains(words))
            {
                return Ok(Some(format!("a rebuild is refused: {lasting}")));
            }
        }
        Ok(None)
    }

    fn replay(&self) -> Result<(), Failure> {
        self.write_to_tables(commands::replay).map(drop)
    }

    /// On a table, neither a replay nor a repair may put an older value over a newer one.
    fn write_to_tables<T>(
        &self,
        command: impl FnOnce(Job) -> anyhow::Result<T>,
    ) -> Result<Option<T>, Failure> {
        let last_values = || {
            let mut all = BTreeMap::new();
            for table in self.scenario.sources.iter().filter(|it| it.keeping == Keeping::LastValues)
            {
                for (key, serial) in self.timeline.world().oracle().0.last_values(table.name) {
                    all.insert((table.name, key), serial);
                }
            }
            all
        };
        let before = last_values();
        let began = self.timeline.world().oracle().0.moment();
        let said = self.run(command)?.map(|(said, _)| said);
        for (key, serial) in last_values()
            .into_iter()
            .filter(|_| self.timeline.world().oracle().0.is_undamaged_since(began))
        {
            if let Some(newer) =
                before.get(&key).filter(|earlier| **earlier > serial && **earlier != DELETION)
            {
                return fail(Symptom::StepDestroys, format!("message {serial} replaced {newer}"));
            }
        }
        Ok(said)
    }

    fn move_groups(&self, flags: OffsetsFlags) -> Result<(), Failure> {
        self.timeline.world().ask_readers_to_stop();
        let Some((moves, _)) = self.run(|job| commands::offsets(job, flags))? else {
            return self.timeline.world().oracle().0.check_carried();
        };
        let mut world = self.timeline.world();
        let mut planned = BTreeMap::new();
        for plan in &moves.groups {
            world.note(format_args!("  {} is {:?} {:?}", plan.group, plan.state, plan.refusals));
            if plan.applied {
                planned
                    .insert(plan.group.clone(), plan.moves.iter().flat_map(|it| it.repeats).sum());
            }
        }
        world.oracle().0.check_moves(&planned)?;
        for plan in &moves.groups {
            if matches!(plan.state, GroupState::Moved | GroupState::AlreadyMoved) {
                world.move_reader(&plan.group);
            } else if plan.refusals.iter().any(|why| why.contains("Let the group read the source"))
            {
                world.resume_reader(&plan.group);
            }
        }
        Ok(())
    }

    fn promote(&self) -> Result<(), Failure> {
        self.timeline.world().ask_producers_to_stop();
        let Some((outcomes, began)) = self.run(commands::promote)? else { return Ok(()) };
        let mut world = self.timeline.world();
        for outcome in outcomes {
            if let Some(reason) = outcome.reason {
                world.note(format_args!("  {} is refused: {reason}", outcome.topic));
            }
            if matches!(outcome.state, PromotionState::Promoted | PromotionState::AlreadyPromoted) {
                world.oracle().0.check_copy(&outcome.topic, began)?;
                world.move_producers(&outcome.topic);
            }
        }
        Ok(())
    }

    fn verify(&mut self, step: &str) -> Result<(), Failure> {
        let chosen = between(step, "--topic ", " ");
        let Some((verification, began)) = self.run(|job| commands::verify(job, chosen))? else {
            return Ok(());
        };
        let mut world = self.timeline.world();
        for finding in &verification.report.findings {
            let (kind, offset, detail) = (finding.kind, finding.offset, &finding.detail);
            world.note(format_args!(
                "  {kind:?} at {}:{} {offset:?} {detail}",
                finding.topic, finding.partition
            ));
        }
        if !verification.ok {
            return Ok(());
        }
        for topic in self.scenario.sources.iter().map(|source| source.name) {
            let mut reports =
                verification.report.partitions.iter().filter(|it| it.topic == topic).peekable();
            if reports.peek().is_none() {
                continue;
            }
            let named: u64 = reports.map(|report| report.counts.get(Kind::Dismissed)).sum();
            let given_up = world.oracle().0.check_copy(topic, began)?;
            if named < given_up {
                let detail = format!("{topic}: the report names {named} of {given_up} dismissals");
                return fail(Symptom::GateLosesMessage, detail);
            }
            // The exit status does not cover a producer that has come back since the last look.
            let all_hold = verification.proofs[topic].values().all(|proof| proof.state == "holds");
            if step.contains("then delete") && all_hold {
                world.delete_source(topic);
                self.deleted.push(topic);
            }
        }
        Ok(())
    }

    fn compare_commands(&self) -> Result<(), Failure> {
        self.timeline.world().note("the commands are compared");
        self.timeline.world().pause_people();
        // A process that has just been started needs a moment to join its group.
        sleep(Duration::from_secs(1));
        let has_table = self.scenario.sources.iter().any(|it| it.keeping == Keeping::LastValues);
        let letters = self.timeline.world().oracle().0.letter_counts(has_table);
        let found = self.run(|job| find_disagreement(&job, letters))?;
        self.timeline.world().resume_people();
        match found {
            Some((Some(disagreement), _)) => fail(Symptom::CommandsDisagree, disagreement),
            _ => Ok(()),
        }
    }
}
