//! Audits the partitions of a migration side by side, up to the topology's committed positions.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::options::{Depth, VerifyOptions};
use super::recorder::Recorder;
use super::windows::{ByPartition, committed_by_now, count_pending, first_positions, windows};
use crate::clock::now_ms;
use crate::kafka::OUTPUT_END;
use crate::log;
use crate::migrate::letter_scan::load_letters;
use crate::migrate::migration::Migration;
use crate::migrate::workers::{self, Progress, Worker};
use crate::migrate::{OnProgress, remembered, schema_needs};
use crate::mirror::proofs::{AuditedBy, FindingContext, Remedy};
use crate::mirror::{
    AuditOptions, AuditProgress, AuditReport, Audited, AuditedPartition, Boundary, Counts, Damage,
    Endings, Finding, Guarantee, Kind, Letters, Log, RecentIds, SoundPoint, SourceTopic, audit,
    count,
};
use crate::protocol::Span;
use crate::record::{Partition, Position};
use crate::schema::Comparison;
use crate::state::{Audit, Verdict, stored_id};
use crate::topology::WaitingProcessor;

/// Fewer altered copies than this may be a partition's majority by chance.
const MIN_MAJORITY: u64 = 3;

pub(crate) struct AuditResult {
    pub report: AuditReport,
    /// What to remember of each partition, unless a window has left records out.
    pub audits: Vec<Audit>,
    /// By source partition.
    pub damage: HashMap<Partition, Damage>,
}

impl AuditResult {
    pub fn counts_of(&self, topic: &SourceTopic) -> Counts {
        let mut counts = Counts::default();
        for partition in
            self.report.partitions.iter().filter(|own| own.topic == *topic.route.source)
        {
            counts.add(&partition.counts);
        }
        counts
    }

    pub fn has_other_output(&self, topic: &SourceTopic) -> bool {
        let mut own = self.audits.iter().filter(|audit| audit.topic == *topic.route.source);
        own.any(|audit| audit.verdict.as_ref().is_some_and(|verdict| verdict.has_other_output))
    }
}

/// One partition's share of the work.
struct Item<'m> {
    topic: &'m SourceTopic,
    number: i32,
    window: Range<Position>,
    letters: Letters<'m>,
    /// Of the whole topic. It is empty without `target.schemas`.
    schemas: Arc<Comparison>,
    resume_from: Option<&'m SoundPoint>,
}

impl Item<'_> {
    fn unread(&self) -> Range<Position> {
        self.resume_from
            .map_or(self.window.start, |point| point.source.position.max(self.window.start))
            ..self.window.end
    }

    fn size(&self) -> u64 {
        self.unread().start.distance_to(self.window.end)
    }
}

struct Auditor<'a> {
    migration: &'a Migration,
    options: &'a VerifyOptions,
    recorder: &'a Recorder<'a>,
    progress: Progress<'a>,
    firsts: ByPartition,
    /// The dead-letter topics before the audit read them.
    dead_letters: HashMap<Partition, Span>,
    /// By source topic, with how many of its partitions are still to come.
    recent_ids: Mutex<HashMap<&'a str, (RecentIds, usize)>>,
}

pub(crate) fn audit_topics(
    migration: &Migration,
    options: &VerifyOptions,
    recorder: &Recorder,
    progress: OnProgress,
) -> Result<AuditResult> {
    let partitions: BTreeSet<_> =
        migration.topics().iter().flat_map(SourceTopic::dead_letter_partitions).collect();
    let spans = migration.clusters().target.spans(&Vec::from_iter(partitions), OUTPUT_END)?;
    let firsts = first_positions(migration)?;
    let items = items(migration, options, &firsts)?;
    let mut recent_ids = HashMap::<_, (RecentIds, usize)>::new();
    for item in &items {
        recent_ids.entry(&*item.topic.route.source).or_default().1 += 1;
    }
    let auditor = Auditor {
        migration,
        options,
        recorder,
        progress: Progress::new(items.iter().map(Item::size).sum(), progress),
        firsts,
        dead_letters: spans.into_iter().map(|span| (span.partition.clone(), span)).collect(),
        recent_ids: Mutex::new(recent_ids),
    };

    let unknown = migration.topics().iter().filter(|topic| !topic.are_settings_known());
    let mut report = AuditReport {
        left_out: migration.left_out().iter().map(ToString::to_string).collect(),
        unknown_settings: unknown.map(|topic| topic.route.source.to_string()).collect(),
        ..AuditReport::default()
    };
    let (mut audits, mut damage) = (Vec::new(), HashMap::new());
    for one in workers::each(migration.clusters(), options.threads, items, |worker, item| {
        auditor.audit(worker, item)
    })? {
        report.append(one.report, options.max_named);
        audits.extend(one.audits);
        damage.extend(one.damage);
    }
    count_pending(migration, &auditor.firsts, &mut report)?;
    Ok(AuditResult { report, audits, damage })
}

fn items<'m>(
    migration: &'m Migration,
    options: &VerifyOptions,
    firsts: &ByPartition,
) -> Result<Vec<Item<'m>>> {
    let is_chosen =
        |partition: &Partition| options.shard.is_none_or(|shard| shard.holds(partition));
    let windows = windows(migration, firsts, options)?;
    let mut letters = load_letters(migration, |letter| {
        is_chosen(&Partition::new(letter.source.topic, letter.source.partition))
    })?;
    let mut items = Vec::new();
    for topic in migration.topics() {
        let schemas = Arc::new(compare_schemas(migration, topic)?);
        // The ids that were audited mean something else if the target's registry has changed since.
        let has_same_ids = |number| {
            let audit = migration.decisions().audit(topic, number, migration.job());
            audit.is_some_and(|audit| audit.schemas.is_subset(&schemas.pairs))
        };
        for number in
            (0..topic.max_partition_count()).filter(|number| is_chosen(&topic.partition(*number)))
        {
            let partition = topic.partition(number);
            items.push(Item {
                topic,
                number,
                window: windows.get(&partition).cloned().unwrap_or_default(),
                letters: letters
                    .remove(&partition)
                    .unwrap_or_else(|| Letters::new(topic, Endings::default())),
                resume_from: migration
                    .sound_point(topic, number)
                    .filter(|_| options.depth == Depth::Resumed && has_same_ids(number)),
                schemas: Arc::clone(&schemas),
            });
        }
    }
    Ok(items)
}

fn compare_schemas(migration: &Migration, topic: &SourceTopic) -> Result<Comparison> {
    let Some(target) = migration.job().schemas.target() else { return Ok(Comparison::default()) };
    let audits = (0..topic.max_partition_count())
        .filter_map(|number| migration.decisions().audit(topic, number, migration.job()));
    let earlier = audits.flat_map(|audit| audit.schemas.clone()).collect();
    let comparison = target.compare(&topic.route.subjects(), &earlier)?;
    Ok(Comparison {
        unclaimed: schema_needs::find_unclaimed_prefix(migration, target, topic)?,
        ..comparison
    })
}

/// Whether the findings are the work of another output. `was_changed` is what the topology's offsets say.
fn has_other_output(audited: &Audited, was_changed: bool) -> bool {
    let counts = &audited.report.totals;
    let altered = audited.damage.get(&Kind::Altered).map_or(0, |places| count(&places.mirror));
    // Where an earlier source is accepted, a copy that differs is taken for one of those, and its record for missing.
    let differing = altered + counts.get(Kind::EarlierSource).min(counts.get(Kind::Missing));
    // The offsets say nothing if they were lost, or are an earlier release's.
    let is_majority = altered >= MIN_MAJORITY.max(counts.get(Kind::Mirrored) + 1);
    differing > 0 && (was_changed || audited.has_unwanted_copy || is_majority)
}

impl Auditor<'_> {
    fn audit(&self, worker: &mut Worker, mut item: Item) -> Result<AuditResult> {
        let (topic, partition) = (item.topic, item.topic.partition(item.number));
        let (mut show, size) = (self.progress.of_one(item.size()), item.size());
        let mut audited = loop {
            if let Some(audited) = self.walk(worker, &item, size, &mut show)? {
                break audited;
            }
            log::info!(
                "the earlier audit of {partition} does not hold any more, so all of it is read"
            );
            item.resume_from.take().expect("only a point can lapse");
        };
        show(size);
        audited.report.add_repeated_ids(
            self.ids_in_other_partitions(topic, std::mem::take(&mut audited.recent_ids)),
        );

        let entry = self.entry(worker, &item, &audited)?;
        let verdict = entry.verdict.as_ref();
        let context = FindingContext {
            topic: &topic.route.source,
            by: self.options.by,
            has_other_output: verdict.is_some_and(|verdict| verdict.has_other_output),
            may_be_promoted: self.migration.decisions().promotion(topic).is_none(),
        };
        let ranges = audited.report.ranges.iter_mut().map(|range| &mut range.first);
        for finding in audited.report.findings.iter_mut().chain(ranges) {
            finding.remedy = self.remedy(finding, context);
        }
        // A window proves nothing about the rest, but what it finds is there.
        let audits =
            Vec::from_iter((!self.options.has_window() || entry.is_bad_news()).then_some(entry));
        for entry in &audits {
            self.recorder.add(if remembered::is_compacted_by_mistake(topic) {
                entry.lapsed()
            } else {
                entry.clone()
            });
        }
        Ok(AuditResult {
            report: audited.report,
            audits,
            damage: [(partition, audited.damage)].into(),
        })
    }

    /// `show` is told how much is done, of `size`.
    fn walk(
        &self,
        worker: &mut Worker,
        item: &Item,
        size: u64,
        show: &mut impl FnMut(u64),
    ) -> Result<Option<Audited>> {
        let (migration, options, &Item { topic, number, .. }) =
            (self.migration, self.options, item);
        let (job, decisions, partition) =
            (migration.job(), migration.decisions(), topic.partition(number));
        worker.turn_to(topic, number)?;
        if let Some(start) = options.mirror_starts.get(&partition) {
            worker.logs.mirror.hide_before(*start);
        }
        let (checkpoint, as_promoted) =
            (migration.checkpoint(&partition), options.by == AuditedBy::Promote);
        let letters_start =
            self.dead_letters.get(&topic.dead_letter_partition(number)).map(|span| span.from);
        let audited = AuditedPartition {
            topic,
            window: item.window.clone(),
            first: self.firsts.get(&partition).copied().unwrap_or_default(),
            committed: migration.position(&partition),
            committed_by_now: committed_by_now(
                migration,
                &partition,
                worker.logs.source.bounds().start,
            )?,
            letters: item.letters.clone(),
            are_dead_letters_cut: letters_start > Some(Position::default())
                || topic.had_other_dead_letters(migration.checkpoints()),
            are_vanished_given_up: decisions
                .has_given_up_vanished(topic, &self.letter_starts(topic)),
            promoted: migration
                .boundary(topic, number)
                .or(as_promoted.then_some(Boundary::TO_COME)),
            promoted_until: if as_promoted {
                Position::MAX
            } else {
                decisions.promoted_until(topic, number)
            },
            current_rules_from: checkpoint
                .and_then(|found| found.current_rules_from)
                .unwrap_or(Position::MAX),
            doubt_before: checkpoint
                .and_then(|found| found.tombstones.doubt_before)
                .unwrap_or_default(),
            accepted: &decisions.accepted(topic, number),
            resume_from: item.resume_from,
            processor: WaitingProcessor::new(&topic.route, &job.schemas),
            logs: &mut worker.logs,
            source_lookup: &mut worker.source_lookup,
            now_ms: now_ms(),
        };
        let verdict = decisions.verdict(topic, number, job);
        let audit_options = AuditOptions {
            guarantee: job.guarantee(),
            accept_gaps: job.accept_gaps(),
            has_since: options.since.is_some(),
            has_until: options.until.is_some(),
            max_named: options.max_named,
            with_digests: options.with_digests,
            // A sample must not clear what only a second opinion has found.
            checks_all_twice: options.depth == Depth::Complete
                || verdict.is_some_and(|verdict| {
                    verdict.findings.contains_key(Kind::Altered.into_str())
                        && !verdict.has_other_output
                }),
        };
        // An audit that starts over leaves a point that is further on as it is.
        let kept = migration.sound_point(topic, number).filter(|_| options.depth != Depth::Resumed);
        let is_progress = |point: &SoundPoint| {
            !options.has_window()
                && !remembered::is_compacted_by_mistake(topic)
                && kept.is_none_or(|kept| kept.mirror.position < point.mirror.position)
        };
        let (from, share) = (item.unread().start, size as f64 / item.size().max(1) as f64);
        audit(audited, audit_options, &mut |progress| match progress {
            AuditProgress::Reached(position) => {
                show((from.distance_to(position) as f64 * share) as u64)
            }
            AuditProgress::Sound(point) if is_progress(point) => {
                self.recorder.add(Audit {
                    sound: Some(point.clone()),
                    verdict: verdict.cloned(),
                    ..self.blank_entry(item)
                });
            }
            AuditProgress::Sound(_) => {}
        })
    }

    fn ids_in_other_partitions(&self, topic: &SourceTopic, ids: RecentIds) -> u64 {
        let mut all = self.recent_ids.lock();
        let (known, waiting) =
            all.get_mut(&*topic.route.source).expect("its partitions were counted");
        let repeated = known.absorb(ids);
        *waiting -= 1;
        if *waiting == 0 {
            *known = RecentIds::default();
        }
        repeated
    }

    fn remedy(&self, finding: &Finding, context: FindingContext) -> String {
        let remedy = match (finding.kind, &finding.gap_token) {
            (_, Some(token)) => Remedy::for_break(token),
            (Kind::Duplicated, _) if self.migration.job().guarantee() == Guarantee::AtLeastOnce => {
                Remedy::Decide(
                    "Nothing need be done, since at-least-once allows identical duplicates".into(),
                )
            }
            (Kind::EarlierRules, _) => {
                Remedy::Decide("Nothing need be done. `rebuild` would apply today's rules".into())
            }
            (Kind::Foreign, _)
                if Remedy::for_finding(Kind::Foreign, context) == Remedy::Promote =>
            {
                let accept = Remedy::Accept(Kind::Foreign).line(self.migration.invocation());
                return format!(
                    "# If the producers have moved to the mirror, `promote` it. Otherwise:{}",
                    &accept[1..]
                );
            }
            (kind, _) => Remedy::for_finding(kind, context),
        };
        remedy.line(self.migration.invocation())
    }

    fn letter_starts(&self, topic: &SourceTopic) -> Vec<Position> {
        topic.dead_letter_partitions().iter().map(|at| self.dead_letters[at].from).collect()
    }

    /// With what earlier audits have said about the dead letters, and nothing else.
    fn blank_entry(&self, item: &Item) -> Audit {
        let &Item { topic, number, .. } = item;
        let (job, checkpoint) =
            (self.migration.job(), self.migration.checkpoint(&topic.partition(number)));
        let mut schemas = item.schemas.pairs.clone();
        schemas.extend(
            job.schemas
                .target()
                .into_iter()
                .flat_map(|target| target.pairs_in_use(&topic.route.source)),
        );
        Audit {
            schemas,
            topic: topic.route.source.to_string(),
            partition: number,
            source_id: stored_id(topic.source.described()),
            mirror: topic.route.mirror.to_string(),
            mirror_id: stored_id(topic.mirror.as_ref()),
            output: job.output_hash(&topic.route),
            terms: remembered::terms(job, topic, checkpoint),
            sound: None,
            verdict: None,
            dead_letters_id: stored_id(topic.dead_letters.as_ref()),
            dead_letter_ends: self.migration.decisions().ended_letters(topic, number).cloned(),
        }
    }

    fn entry(&self, worker: &mut Worker, item: &Item, audited: &Audited) -> Result<Audit> {
        let (migration, topic, counts) = (self.migration, item.topic, &audited.report.totals);
        let stamp = migration
            .checkpoint(&topic.partition(item.number))
            .map(|found| found.topics.written_by);
        let mut verdict = Verdict {
            at_ms: now_ms(),
            by: self.options.by,
            source_end: if self.options.has_window() {
                Position::default()
            } else {
                item.window.end
            },
            source: audited.source,
            mirror: audited.mirror,
            mirror_start: worker.logs.mirror.refresh_start()?,
            findings: counts.to_named(&counts.wrong(migration.job().guarantee())),
            has_other_output: has_other_output(
                audited,
                stamp.unwrap_or_default().has_other_than(topic.route.fingerprint()),
            ),
            settled: counts.get(Kind::Repaired) + counts.get(Kind::Accepted),
            open_dead_letters: audited.report.open_dead_letters,
            endings: migration.decisions().ending_entries(topic).count(),
            lacking_schema: item.schemas.lacking.clone(),
            unclaimed_prefix: item.schemas.unclaimed.clone(),
        };
        // A window has not looked at all that an earlier audit found, so it clears none of that.
        let earlier = migration.decisions().verdict(topic, item.number, migration.job());
        if let Some(earlier) =
            earlier.filter(|_| self.options.has_window() && !verdict.findings.is_empty())
        {
            verdict.has_other_output |= earlier.has_other_output;
            for (kind, count) in &earlier.findings {
                let found = verdict.findings.entry(kind.clone()).or_default();
                *found = *count.max(found);
            }
        }
        let mut entry = self.blank_entry(item);
        // While the source has all its records, a letter that vanished shows as a finding.
        let is_source_whole = !topic.source.config().is_compacted()
            && worker.logs.source.refresh_start()? == Position::default();
        if verdict.open_dead_letters == 0
            && verdict.findings.is_empty()
            && !self.options.has_window()
            && (is_source_whole
                || !migration.decisions().may_have_lost_letters(
                    topic,
                    &self.letter_starts(topic),
                    migration.checkpoints(),
                ))
        {
            let ends = topic
                .dead_letter_partitions()
                .into_iter()
                .map(|at| (at.number, self.dead_letters[&at].to));
            entry.dead_letter_ends =
                Some(ends.filter(|(_, end)| *end > Position::default()).collect());
        }
        entry.sound = audited.sound.clone().filter(|_| !self.options.has_window());
        entry.verdict = Some(verdict);
        Ok(entry)
    }
}
