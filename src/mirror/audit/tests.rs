//! Audits mirrors that are made from a seed. Each is sound, or has one damage that must be found.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::{AuditReport, Kind, SoundPoint};
use crate::mirror::log::Log;
use crate::mirror::promise::Guarantee;
use crate::mirror::testing::{
    Auditing, COMPACTED, DROP_HEADER, NOW_MS, Topics, Untidiness, order, processor, untidy_topics,
};
use crate::record::dead_letter::DeadLetter;
use crate::record::{Header, Position, Record};
use crate::seeds::seeds;
use crate::topology::Outcome;

const MIRRORS: u64 = seeds(10_000);

#[derive(Clone, Copy, Debug, VariantArray)]
pub enum Damage {
    None,
    LostRecord,
    LostLetter,
    ChangedValue,
    ChangedTimestamp,
    ChangedHeaders,
    ChangedLetter,
    Swap,
    Duplicate,
    OldValueBack,
    UnmirroredDeletion,
    ForeignRecord,
    WrappedRecord,
    ShortRetention,
}

/// A finding, with its source offset.
type Found = (Kind, Option<i64>);

pub struct Case {
    pub topics: Topics,
    pub auditing: Auditing,
    random: fastrand::Rng,
}

/// One mirror after another, each with the next kind of damage and what must be found.
pub fn damaged_mirrors(count: u64) -> impl Iterator<Item = (u64, Damage, Case, Vec<Found>)> {
    let mut seed = 0;
    Damage::VARIANTS.iter().copied().cycle().take(count as usize).map(move |damage| {
        loop {
            seed += 1;
            let mut case = Case::sound(seed);
            if let Some(expected) = case.plant(damage) {
                break (seed, damage, case, expected);
            }
        }
    })
}

impl Case {
    fn sound(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let is_table = random.bool();
        let settings = if is_table { COMPACTED } else { &[] };
        let mut topics = Topics::new(settings, settings);
        let guarantee = if random.bool() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce };
        // In a table, a late duplicate is a damage.
        let duplicates = guarantee == Guarantee::AtLeastOnce && !is_table;
        let natives = random.bool();
        let mut accept_gaps = Vec::new();
        if !is_table && random.u8(..4) == 0 {
            untidy_topics(&mut topics, &mut random, 30, Untidiness { duplicates, natives });
            topics.recreate_source();
            accept_gaps.push("s".into());
        }
        untidy_topics(&mut topics, &mut random, 60, Untidiness { duplicates, natives });
        // An application answers a record, and its framework passes the headers on.
        if natives && let Some(answered) = random.choice(&topics.logs.mirror.records) {
            let answer =
                Record::new("s.mirror", "an answer").with_key("answer").with_timestamp(NOW_MS);
            let origin =
                topics.logs.origin(answered).filter(|_| !is_table && accept_gaps.is_empty());
            if origin.is_some_and(|origin| !origin.is_mended()) {
                topics.logs.mirror.append(Record { headers: answered.headers.clone(), ..answer });
            }
        }
        match random.u8(..4) {
            0 if is_table => topics.logs.source.compact(|| false),
            1 if is_table => topics.logs.mirror.compact(|| false),
            0 => topics.logs.source.expire_some(&mut random),
            _ => {}
        }
        let auditing =
            Auditing { guarantee, is_promoted: natives, accept_gaps, ..Auditing::default() };
        Self { topics, auditing, random }
    }

    /// Returns what must be found, or `None` if this mirror has no place for the damage.
    fn plant(&mut self, damage: Damage) -> Option<Vec<Found>> {
        // There, a damaged copy is taken for an earlier source's, and its record is missing instead.
        if !self.auditing.accept_gaps.is_empty()
            && !matches!(damage, Damage::None | Damage::OldValueBack)
        {
            return self.lose_last_record().filter(|_| matches!(damage, Damage::LostRecord));
        }
        let is_table = self.topics.topic.is_table();
        let found = match damage {
            Damage::None => return Some(Vec::new()),
            Damage::LostRecord => {
                let (index, offset) = self.pick_copy()?;
                // The cleaner removes a tombstone by itself.
                self.topics.logs.mirror.records.remove(index).value?;
                (Kind::Missing, Some(offset))
            }
            Damage::LostLetter => {
                let (index, offset) = self.pick_letter()?;
                self.topics.dead_letters.records.remove(index);
                (Kind::Missing, Some(offset))
            }
            Damage::ChangedValue => self.change(|copy| copy.value = Some(b"{}".into()))?,
            Damage::ChangedTimestamp => self.change(|copy| copy.timestamp = Some(2))?,
            Damage::ChangedHeaders => {
                self.change(|copy| copy.headers.push(Header::new("a", "b")))?
            }
            Damage::ChangedLetter => {
                let (index, offset) = self.pick_letter()?;
                self.topics.dead_letters.records[index].value = Some(b"{}".into());
                (Kind::Altered, Some(offset))
            }
            Damage::Swap => self.swap()?,
            Damage::Duplicate if self.auditing.guarantee == Guarantee::ExactlyOnce => {
                let (index, offset) = self.pick_copy()?;
                let mirror = &mut self.topics.logs.mirror;
                mirror.append(mirror.records[index].clone());
                (Kind::Duplicated, Some(offset))
            }
            Damage::OldValueBack
                if is_table && self.auditing.guarantee == Guarantee::AtLeastOnce =>
            {
                let old = self.topics.mirror(order(-1).with_key("key").with_timestamp(9000));
                let new = self.topics.mirror(order(-2).with_key("key").with_timestamp(9001));
                self.topics.logs.mirror.append(old);
                (Kind::Stale, self.source_offset(&new))
            }
            Damage::UnmirroredDeletion if is_table => {
                let value = self.topics.mirror(order(-1).with_key("key").with_timestamp(9000));
                // The source has cleaned the value and its tombstone before that was mirrored.
                self.topics.logs.source.records.pop();
                self.topics.logs.source.skip_offset();
                (Kind::Stale, self.source_offset(&value))
            }
            Damage::ForeignRecord if !self.auditing.is_promoted => {
                self.topics.logs.mirror.append(order(-1).with_key("key"));
                (Kind::Foreign, None)
            }
            Damage::WrappedRecord if self.auditing.is_promoted => {
                self.topics.logs.mirror.append(order(-1).with_key("key"));
                (Kind::Wrapped, None)
            }
            Damage::ShortRetention if !is_table => {
                let first = self.copies().into_iter().find(|(index, _)| *index == 0)?;
                let mirror = &mut self.topics.logs.mirror;
                mirror.expire_before(mirror.records[0].offset + 1);
                (Kind::Lost, Some(first.1))
            }
            _ => return None,
        };
        Some(vec![found])
    }

    fn lose_last_record(&mut self) -> Option<Vec<Found>> {
        let copy = self.topics.mirror(order(-1).with_timestamp(NOW_MS));
        self.topics.logs.mirror.records.pop();
        Some(vec![(Kind::Missing, Some(self.source_offset(&copy)?))])
    }

    fn change(&mut self, change: impl FnOnce(&mut Record<'static>)) -> Option<Found> {
        let (index, offset) = self.pick_copy()?;
        change(&mut self.topics.logs.mirror.records[index]);
        Some((Kind::Altered, Some(offset)))
    }

    fn swap(&mut self) -> Option<Found> {
        // There, a late copy may be a duplicate for which compaction has removed the first one.
        if self.topics.topic.is_table() && self.auditing.guarantee == Guarantee::AtLeastOnce {
            return None;
        }
        let copies = self.copies();
        let neighbours: Vec<_> =
            copies.windows(2).filter(|pair| pair[0].0 + 1 == pair[1].0).collect();
        let (index, offset) = self.random.choice(neighbours)?[0];
        let [earlier, later] = &mut self.topics.logs.mirror.records[index..index + 2] else {
            unreachable!()
        };
        // A tombstone's first copy may have been cleaned, so a late one counts as a duplicate.
        earlier.value.as_ref()?;
        std::mem::swap(earlier, later);
        std::mem::swap(&mut earlier.offset, &mut later.offset);
        Some((Kind::Reordered, Some(offset)))
    }

    fn source_offset(&self, mirrored: &Record) -> Option<i64> {
        self.topics.logs.origin(mirrored).map(|origin| origin.offset())
    }

    /// The source's record, if it is there and compaction has no reason to remove it.
    fn lasting_source(&self, offset: i64) -> Option<&Record<'static>> {
        let (source, later) =
            self.topics.logs.source.records_from(Position::before(offset)).split_first()?;
        let is_superseded =
            self.topics.topic.is_table() && later.iter().any(|later| later.key == source.key);
        (source.offset == offset && !is_superseded).then_some(source)
    }

    /// The mirror records that are the only copy of a lasting source record: their indices, and
    /// their sources' offsets.
    fn copies(&self) -> Vec<(usize, i64)> {
        let mut by_offset = BTreeMap::<i64, Vec<usize>>::new();
        for (index, mirrored) in self.topics.logs.mirror.records.iter().enumerate() {
            if let Some(origin) = self.topics.logs.origin(mirrored).filter(|o| !o.is_out_of_turn())
            {
                by_offset.entry(origin.offset()).or_default().push(index);
            }
        }
        by_offset.retain(|offset, at| at.len() == 1 && self.lasting_source(*offset).is_some());
        by_offset.into_iter().map(|(offset, at)| (at[0], offset)).collect()
    }

    fn pick_copy(&mut self) -> Option<(usize, i64)> {
        let copies = self.copies();
        self.random.choice(copies)
    }

    /// One that is all there is of a lasting source record which the topology cannot read.
    fn pick_letter(&mut self) -> Option<(usize, i64)> {
        let letters = self.topics.dead_letters.records.iter();
        let offsets: Vec<_> = letters.map(|r| DeadLetter::read(r).unwrap().source.offset).collect();
        let is_broken = |source: &Record| {
            let is_dead_letter = |outcome: Outcome| matches!(outcome, Outcome::DeadLetter(_));
            processor(&self.topics.topic).process(source, is_dead_letter).unwrap()
        };
        let mirror = &self.topics.logs.mirror.records;
        let mut candidates: Vec<_> = offsets.iter().copied().enumerate().collect();
        candidates.retain(|(_, offset)| {
            offsets.iter().filter(|other| *other == offset).count() == 1
                && self.lasting_source(*offset).is_some_and(is_broken)
                && !mirror.iter().any(|mirrored| self.source_offset(mirrored) == Some(*offset))
        });
        self.random.choice(candidates)
    }

    pub fn wrong(&self, report: &AuditReport) -> Vec<Found> {
        let wrong = report.totals.wrong(self.auditing.guarantee);
        let findings = report.findings.iter().filter(|finding| wrong.contains(&finding.kind));
        findings.map(|finding| (finding.kind, finding.offset)).collect()
    }
}

#[test]
fn a_sound_mirror_passes_and_a_damaged_one_gets_exactly_that_finding() {
    for (seed, damage, mut case, expected) in damaged_mirrors(MIRRORS) {
        let report = case.auditing.whole(&mut case.topics).report;
        assert_eq!(case.wrong(&report), expected, "seed {seed}, {damage:?}");
        let wrong = report.totals.wrong(case.auditing.guarantee);
        let counted: u64 = wrong.iter().map(|kind| report.totals.get(*kind)).sum();
        assert_eq!(counted, expected.len() as u64, "seed {seed}, {damage:?}");

        let open = case.topics.letter_states().into_iter().filter(|state| state.is_open());
        assert_eq!(report.open_dead_letters, open.count() as u64, "seed {seed}, {damage:?}");
    }
}

#[test]
fn every_record_of_a_whole_source_is_counted_once() {
    for seed in 0..seeds(500) {
        let mut topics = Topics::new(&[], &[]);
        let mut random = fastrand::Rng::with_seed(seed);
        untidy_topics(&mut topics, &mut random, 60, Untidiness { duplicates: true, natives: true });
        let records = topics.logs.source.records.len() as u64;
        let totals =
            Auditing { is_promoted: true, ..Auditing::default() }.whole(&mut topics).report.totals;
        let fates = [Kind::Mirrored, Kind::Filtered, Kind::DeadLettered, Kind::Replayed];
        assert_eq!(fates.map(|kind| totals.get(kind)).iter().sum::<u64>(), records, "seed {seed}");
    }
}

#[test]
fn an_audit_in_steps_finds_and_counts_what_a_whole_one_does() {
    let mut resumed = 0;
    for (seed, damage, mut case, expected) in damaged_mirrors(MIRRORS / 2) {
        let (whole, end) =
            (case.auditing.whole(&mut case.topics), case.topics.logs.source.bounds().end);
        let mut stops = [(); 2].map(|()| Position::before(case.random.i64(0..=end.next_offset())));
        stops.sort();
        let (mut point, mut last) = (None, None);
        for committed in stops.into_iter().chain([end, end]) {
            let auditing = Auditing { committed: Some(committed), ..case.auditing.clone() };
            let audited = auditing.run(&mut case.topics, point.as_ref());
            resumed += u64::from(audited.is_some() && point.is_some());
            let audited = audited.unwrap_or_else(|| auditing.whole(&mut case.topics));
            (point, last) = (audited.sound, Some(audited.report));
        }
        let (report, at) = (last.unwrap(), format!("seed {seed}, {damage:?}"));
        assert_eq!(case.wrong(&report), expected, "{at}");
        assert_eq!(report.open_dead_letters, whole.report.open_dead_letters, "{at}");
        if !case.topics.topic.is_table() {
            assert_eq!(
                report.totals.to_named(Kind::VARIANTS),
                whole.report.totals.to_named(Kind::VARIANTS),
                "{at}"
            );
        }
    }
    assert!(resumed > MIRRORS / 2, "only {resumed} audits were resumed");
}

fn long_mirror(settings: &[(&str, &str)]) -> (Topics, SoundPoint) {
    let mut topics = Topics::new(settings, settings);
    for serial in 0..200 {
        topics.mirror(
            order(serial).with_key(serial.to_string()).with_timestamp(NOW_MS - 200 + serial),
        );
    }
    let point = Auditing::default().whole(&mut topics).sound.unwrap();
    (topics, point)
}

#[test]
fn a_resumed_audit_reads_only_the_tail() {
    for settings in [&[], COMPACTED] {
        let (mut topics, point) = long_mirror(settings);
        topics.mirror(order(200).with_key("7").with_timestamp(NOW_MS));
        (topics.logs.source.reads, topics.logs.mirror.reads) = (0, 0);
        let report = Auditing::default().run(&mut topics, Some(&point)).unwrap().report;
        assert_eq!(report.totals.get(Kind::Mirrored), 201);
        assert!(topics.logs.source.reads + topics.logs.mirror.reads <= 4);
    }
}

#[test]
fn a_point_lapses_with_what_it_rests_on() {
    type Change = fn(&mut Topics);
    type Settings<'a> = &'a [(&'a str, &'a str)];
    let retention = &[("retention.ms", "150")][..];
    let duplicate: Change =
        |topics| _ = topics.logs.mirror.append(topics.logs.mirror.records[3].clone());
    let cases: [(Settings, Change, bool); 7] = [
        (retention, |topics| topics.logs.mirror.expire_before(40), true),
        (retention, |topics| topics.logs.mirror.expire_before(60), false),
        (&[], |topics| topics.logs.mirror.expire_before(1), false),
        (&[], |topics| topics.logs.source.expire_before(100), true),
        (&[], duplicate, true),
        (COMPACTED, duplicate, false),
        (COMPACTED, |topics| _ = topics.set_aside(order(200).with_key("7")), false),
    ];
    for (index, (settings, change, holds)) in cases.into_iter().enumerate() {
        let (mut topics, point) = long_mirror(settings);
        change(&mut topics);
        assert_eq!(
            Auditing::default().run(&mut topics, Some(&point)).is_some(),
            holds,
            "case {index}"
        );
    }

    let (mut topics, _) = long_mirror(&[]);
    topics.logs.mirror.append(Record::new("s.mirror", "native"));
    topics.set_aside(order(200));
    let promoted = Auditing { is_promoted: true, ..Auditing::default() };
    let point = promoted.whole(&mut topics).sound;
    assert!(promoted.run(&mut topics, point.as_ref()).is_some());
    assert!(
        Auditing::default().run(&mut topics, point.as_ref()).is_none(),
        "the promotion was undone"
    );
    topics.dead_letters.expire_before(1);
    assert!(promoted.run(&mut topics, point.as_ref()).is_none(), "an open letter has vanished");
}

#[test]
fn a_second_parser_sees_the_first_records_and_a_sample_of_the_rest() {
    let mut topics = Topics::new(&[], &[]);
    (0..3000).for_each(|serial| _ = topics.mirror(order(serial)));
    assert_eq!(
        Auditing::default().whole(&mut topics).report.totals.get(Kind::CheckedOnce),
        2000 - 10
    );
}

#[test]
fn a_tombstone_that_an_earlier_filter_dropped_is_accepted_unless_its_key_lives_on() {
    for (settings, current_rules_from, is_sound) in [
        (&[][..], Position::MAX, true),
        (&[], Position::before(2), true),
        (&[], Position::before(1), false),
        (&[], Position::default(), false),
        (COMPACTED, Position::MAX, false),
    ] {
        let mut topics = Topics::new(settings, settings);
        topics.mirror(order(2).with_key("other").with_timestamp(NOW_MS));
        topics.mirror(order(0).with_key("k").with_timestamp(NOW_MS));
        let dropped = order(1).with_key("k").with_timestamp(NOW_MS).with_header(DROP_HEADER, "yes");
        topics.logs.source.append(Record { value: None, ..dropped });
        let report =
            Auditing { current_rules_from, ..Auditing::default() }.whole(&mut topics).report;
        assert_eq!(report.findings.is_empty(), is_sound, "{settings:?} {current_rules_from:?}");
    }
}
