//! Finds out from Kafka alone where a migration stands, so that every replica gives one answer.
//!
//! The gates of `promote` and `verify --complete` are read here too.

mod evidence;
mod letter_index;
mod mirror_starts;
mod model;
mod movement;
mod outputs;
mod readers;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use self::evidence::Evidence;
use self::letter_index::LetterIndex;
use self::mirror_starts::MirrorStarts;
pub(crate) use self::model::{GroupStatus, MigrationStatus, MigrationSummary, Stage, TopicStatus};
use self::movement::{Movement, Snapshot};
use self::outputs::Outputs;
use super::blind_spots::blind_patterns;
use super::groups::GroupListing;
use super::migration::Migration;
use super::topic_choice::TopicChoice;
use super::{absent_sources, remembered};
use crate::clock::{Instant, now_ms};
use crate::discovery::{Access, MetadataRefresher};
use crate::job::{Clusters, Job};
use crate::log;
use crate::mirror::proofs::{
    Assessment, Fleet, Gate, HiddenGroups, Invocation, MirrorStart, ProofName, Remedy, Retirement,
};
use crate::mirror::{ClusterView, SourceTopic};
use crate::protocol::KafkaError;
use crate::state::{Audit, Decisions, Entry, Retirable, Side, StateTopic};

/// A broker logs each refusal.
const ACL_LIFETIME: Duration = Duration::from_secs(60);

/// Reads the status again and again, and each time only the dead letters and entries that are new.
pub(crate) struct StatusReader {
    job: Arc<Job>,
    clusters: Clusters,
    choice: TopicChoice,
    invocation: Invocation,
    /// It takes a fetch from every source partition.
    reads_last_writes: bool,
    /// Those that this command has just made. They count whether or not they could be recorded.
    own_audits: Vec<Audit>,
    state_topic: StateTopic,
    letters: LetterIndex,
    mirror_starts: MirrorStarts,
    outputs: Outputs,
    baseline: Option<Snapshot>,
    sight: Option<Sight>,
    /// Where the last `read` contradicts what is recorded about a source being retirable.
    unrecorded: Vec<Entry>,
}

/// What the ACLs on the source cluster let us see.
struct Sight {
    asked_at: Instant,
    lists_every_group: bool,
    blind_patterns: Vec<String>,
}

/// Takes a new look at the chosen topics, and records which of their sources are retirable.
pub(super) fn assess(migration: &Migration, own_audits: Vec<Audit>) -> Result<MigrationStatus> {
    let (job, clusters) = (migration.job(), migration.clusters());
    let reader = StatusReader::new(
        job,
        clusters,
        migration.choice().clone(),
        migration.invocation().clone(),
    );
    let mut reader = StatusReader { own_audits, ..reader };
    let status =
        reader.read(MetadataRefresher::new(job, clusters, Access::Read).look().as_ref())?;
    if let Err(error) = reader.record_retirable() {
        log::warn!("{error:#}");
    }
    Ok(status)
}

impl StatusReader {
    pub fn new(
        job: &Arc<Job>,
        clusters: &Clusters,
        choice: TopicChoice,
        invocation: Invocation,
    ) -> Self {
        Self {
            job: Arc::clone(job),
            clusters: clusters.clone(),
            choice,
            invocation,
            reads_last_writes: false,
            own_audits: Vec::new(),
            state_topic: StateTopic::new(job, &clusters.target),
            letters: LetterIndex::default(),
            mirror_starts: MirrorStarts::default(),
            outputs: Outputs::default(),
            baseline: None,
            sight: None,
            unrecorded: Vec::new(),
        }
    }

    pub fn with_last_writes(self) -> Self {
        Self { reads_last_writes: true, ..self }
    }

    /// As of the last `read`.
    pub(super) fn decisions(&self) -> &Decisions {
        self.state_topic.decisions()
    }

    /// Whether the last `read` has found something on record that is no longer true.
    pub(super) fn has_to_take_back(&self) -> bool {
        let is_good_news =
            |entry: &Entry| matches!(entry, Entry::Retirable(retirable) if retirable.holds);
        !self.unrecorded.iter().all(is_good_news)
    }

    /// Once a source has gone, only this record tells whether it was retirable.
    pub fn record_retirable(&mut self) -> Result<()> {
        let recorded = self.state_topic.record(std::mem::take(&mut self.unrecorded));
        recorded.context("cannot record which sources are retirable, and that cannot be found out once they are deleted")
    }

    /// `looked` is a look at the clusters. It fails only if the target does not answer.
    pub fn read(&mut self, looked: Result<&ClusterView, &KafkaError>) -> Result<MigrationStatus> {
        let mut notes = Vec::new();
        let view = match looked {
            Ok(view) => Some(view),
            Err(error) if absent_sources::is_off(&self.job, error) => {
                notes.push(format!("The source cluster does not answer: {error}"));
                None
            }
            Err(error) => return Err(error.clone().into()),
        };
        self.refresh_knowledge(view.is_some())?;
        let seen = view
            .iter()
            .flat_map(|view| view.topics.values())
            .filter(|topic| self.choice.holds(&topic.route.source));
        self.state_topic.take_back(remembered::lapses(
            &self.clusters,
            seen,
            self.state_topic.decisions(),
        )?);
        let (job, clusters, decisions) = (&*self.job, &self.clusters, self.state_topic.decisions());
        let absent = absent_sources::find(job, clusters, view, decisions, &self.choice)?;
        let mut topics: Vec<_> = view.iter().flat_map(|view| view.topics.values()).collect();
        topics.retain(|topic| self.choice.holds(&topic.route.source));
        topics.extend(&absent.topics);

        let groups = if view.is_some() {
            GroupListing::list(job, clusters)
        } else {
            GroupListing::list_on_target(clusters)
        };
        let fleet = self.fleet(view, groups.as_ref())?;
        notes.extend(fleet.notes());
        notes.extend(about_expiring_letters(&topics));
        let mut consumers = groups
            .ok()
            .map(|groups| groups.consumer_groups(job, topics.iter().copied(), decisions, |_| None));
        for consumers in consumers.iter_mut() {
            consumers.retain(|consumer| !job.settings.groups.excludes(&consumer.name));
        }
        let watch =
            |_| Movement::watch(job, clusters, &topics, decisions, fleet.is_running != Some(false));
        let movement = view.map(watch).transpose()?;
        let indexed = self.letters.refresh(&clusters.target, &topics, decisions, job);
        known(indexed, "The dead letters cannot be read", &mut notes);
        let (mut mirror_starts, mut last_writes) = (Ok(HashMap::new()), None);
        if let Some(movement) = &movement {
            mirror_starts = self.mirror_starts.look(job, clusters, &topics, movement, decisions);
            if self.reads_last_writes {
                last_writes = known(
                    movement.last_writes(clusters),
                    "The last writes cannot be read",
                    &mut notes,
                );
            }
        }

        let evidence = Evidence {
            job,
            invocation: &self.invocation,
            fleet: &fleet,
            decisions,
            letters: &self.letters,
            movement: movement.as_ref(),
            baseline: self.baseline.as_ref(),
            does_a_backlog_move: movement.as_ref().is_some_and(|movement| {
                movement.does_a_backlog_move(self.baseline.as_ref().unwrap_or(&movement.first))
            }),
        };
        let mut readers = readers::by_topic(
            consumers.as_deref().unwrap_or_default(),
            movement.as_ref(),
            |consumer| {
                decisions.move_refusal(&consumer.name, || consumer.digest(job)).map(str::to_owned)
            },
        );
        let sees_whole_scope = self.choice.is_all() || !job.topology.has_patterns();
        let (mut statuses, mut unrecorded) = (Vec::new(), Vec::new());
        for topic in &topics {
            let name = &*topic.route.source;
            let mirror_start = match &mut mirror_starts {
                Ok(starts) => starts.remove(name).unwrap_or_default(),
                Err(error) => MirrorStart::Unreadable(format!("{error:#}")),
            };
            let output = self.outputs.look(job, clusters, topic, movement.as_ref(), decisions);
            let mut status = evidence.judge(
                topic,
                readers.remove(name).unwrap_or_default(),
                mirror_start,
                output,
            );
            status.last_source_write_ms =
                last_writes.as_ref().and_then(|writes| writes.get(name).copied());
            unrecorded.extend(change_of_retirement(topic, &status, decisions, sees_whole_scope));
            statuses.push(status);
        }
        statuses.extend(self.unseen_topics(view, &topics, &absent.hidden));
        offer_reports(&mut statuses, &self.invocation);
        statuses.sort_by_cached_key(|status| {
            let size = Reverse((status.lag, status.open_dead_letters));
            // A topic that waits for its first turn is no worse off than one with a larger backlog.
            let stage = status.stage.map(|stage| stage.max(Stage::Copying));
            (status.trouble.is_none(), stage, size, Arc::clone(&status.topic))
        });

        let source_ends = movement.as_ref().map(|movement| &movement.last.ends);
        let groups = consumers
            .map(|consumers| {
                readers::group_statuses(&clusters.target, consumers, &topics, source_ends)
            })
            .transpose()?;
        let accept_gaps = movement.as_ref().and_then(|movement| movement.accept_gaps(job));
        (self.baseline, self.unrecorded) = (movement.map(|movement| movement.last), unrecorded);
        notes.iter_mut().for_each(|note| *note = crate::secret::scrub(note));
        Ok(MigrationStatus {
            at_ms: now_ms(),
            summary: MigrationSummary::of(&statuses, fleet.is_running),
            notes,
            topics: statuses,
            groups,
            has_all_groups: fleet.hidden_groups.is_none(),
            accept_gaps,
        })
    }

    fn refresh_knowledge(&mut self, has_source: bool) -> Result<(), KafkaError> {
        self.state_topic.refresh()?;
        for audit in &self.own_audits {
            self.state_topic.suppose(Entry::Audit(audit.clone().into()));
        }
        if has_source
            && self.sight.as_ref().is_none_or(|sight| sight.asked_at.elapsed() > ACL_LIFETIME)
        {
            self.sight = Some(Sight {
                asked_at: Instant::now(),
                lists_every_group: self.clusters.source.lists_every_group()?,
                blind_patterns: blind_patterns(&self.job, &self.clusters.source)?,
            });
        }
        Ok(())
    }

    fn fleet(
        &self,
        view: Option<&ClusterView>,
        groups: Result<&GroupListing, &KafkaError>,
    ) -> Result<Fleet> {
        let sight = view.and(self.sight.as_ref());
        let mut left_out = view.map(|view| view.left_out.clone()).unwrap_or_default();
        left_out.retain(|name| self.choice.holds(name));
        Ok(Fleet {
            left_out,
            blind_patterns: sight
                .filter(|_| !self.choice.is_by_name())
                .map(|sight| sight.blind_patterns.clone())
                .unwrap_or_default(),
            target_brokers: self.clusters.target.broker_count()?,
            is_running: groups.ok().and_then(|groups| groups.is_topology_running(&self.job)),
            hidden_groups: match (groups, sight) {
                (Ok(groups), Some(sight)) => {
                    groups.hidden(&self.job, Side::Source, sight.lists_every_group)
                }
                (Ok(_), None) => Some(HiddenGroups::SourceIsOff),
                (Err(error), _) => Some(HiddenGroups::Unanswered(error.to_string())),
            },
            hidden_decisions: self.decisions().refusal().map(str::to_owned),
            assumptions: self.job.settings.assumptions.clone(),
        })
    }

    /// The sources that should be there, and of which not even a mirror is.
    fn unseen_topics(
        &self,
        view: Option<&ClusterView>,
        seen: &[&SourceTopic],
        hidden: &[String],
    ) -> Vec<TopicStatus> {
        let mut names: BTreeSet<&str> = self.job.topology.listed_topics().collect();
        names.extend(self.choice.names.iter().map(String::as_str));
        names.extend(view.iter().flat_map(|view| view.unavailable.keys()).map(AsRef::as_ref));
        names.extend(hidden.iter().map(String::as_str));
        for topic in seen {
            names.remove(&*topic.route.source);
        }
        names.retain(|name| self.choice.holds(name));
        let mut statuses = Vec::new();
        for name in names {
            let why = match view.map(|view| view.unavailable.get(name)) {
                None => "the source cluster does not answer".into(),
                Some(None) => format!(
                    "`{name}` does not exist, may not be described, or is left out by its pattern"
                ),
                Some(Some(why)) => why.to_string(),
            };
            statuses.push(TopicStatus::new(
                name.into(),
                Assessment::of_unseen(&why),
                &self.invocation,
            ));
        }
        statuses
    }
}

/// Only a look at the source's ends may change the record. What is merely unknown leaves it alone.
fn change_of_retirement(
    topic: &SourceTopic,
    status: &TopicStatus,
    decisions: &Decisions,
    sees_whole_scope: bool,
) -> Option<Entry> {
    if !topic.source.is_present() || status.late_records.is_none() {
        return None;
    }
    let had_scope = decisions.has_recorded_scope(topic);
    let scope = match status.assessment.get(ProofName::Scope) {
        proof if proof.fails() => false,
        proof => had_scope || (sees_whole_scope && proof.obstacle().is_none()),
    };
    let holds = match decisions.retirement(topic) {
        Retirement::NotRecorded | Retirement::Predates
            if status.assessment.passes(Gate::Deletable) =>
        {
            true
        }
        Retirement::Recorded if status.assessment.fails(Gate::Deletable) => false,
        Retirement::Recorded if scope != had_scope => true,
        // Such a promotion has no audit on record, and that alone says nothing against it.
        Retirement::Predates
            if status.assessment.fails(Gate::ReadersMoved) || status.trouble.is_some() =>
        {
            false
        }
        _ => return None,
    };
    Some(Entry::Retirable(Retirable {
        topic: status.topic.to_string(),
        at_ms: now_ms(),
        holds,
        scope,
    }))
}

/// One report serves all topics if all are ready. Otherwise each gets a file of its own.
fn offer_reports(statuses: &mut [TopicStatus], invocation: &Invocation) {
    let is_ready =
        |status: &TopicStatus| status.stage == Some(Stage::Retirable) && !status.is_retired;
    let are_all_ready = statuses.iter().all(is_ready);
    for status in statuses.iter_mut().filter(|status| is_ready(status)) {
        status.next =
            Remedy::Report((!are_all_ready).then(|| Arc::clone(&status.topic))).line(invocation);
    }
}

/// It holds no gate until letters have vanished, so it is no topic's next step.
fn about_expiring_letters(topics: &[&SourceTopic]) -> Option<String> {
    let expiring = topics
        .iter()
        .filter(|topic| topic.source.is_present() && topic.has_expiring_dead_letters());
    let names: BTreeSet<_> = expiring.map(|topic| &topic.route.dead_letters).collect();
    let first = names.first()?;
    Some(format!(
        "Open dead letters can expire on {} topic(s), such as `{first}`. Set retention.ms=-1 there.",
        names.len()
    ))
}

fn known<T>(result: Result<T, KafkaError>, what: &str, notes: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| notes.push(format!("{what}: {error}"))).ok()
}
