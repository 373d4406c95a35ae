//! Repairs mirrors that are made from a seed, and tables on which others are at work.

use super::{AWAITS_RUN, Append, Repairer, Unmended};
use crate::mirror::audit::tests::{Damage, damaged_mirrors};
use crate::mirror::audit::{Boundary, Kind};
use crate::mirror::continuity::earlier_source_before;
use crate::mirror::log::{Log, Logs};
use crate::mirror::testing::{
    Auditing, COMPACTED, MemoryLog, NOW_MS, Topics, copy_of, order, processor,
};
use crate::record::dead_letter::{self, Form, Owner};
use crate::record::{MENDED_HEADER, Position, REPLAY_HEADER, Record};
use crate::seeds::seeds;

/// `meanwhile` happens once, between the last look at the logs and the first write.
fn repair(
    topics: &mut Topics,
    auditing: &Auditing,
    meanwhile: impl FnOnce(&mut Logs<MemoryLog>),
) -> anyhow::Result<Unmended> {
    let (damage, mut meanwhile) = (auditing.whole(topics).damage, Some(meanwhile));
    let dead_letters = topics.letter_offsets();
    let mut repairer = Repairer {
        topic: &topics.topic,
        source_lookup: &mut topics.logs.source.clone(),
        committed: auditing.committed.unwrap_or(topics.logs.source.bounds().end),
        logs: &mut topics.logs,
        processor: processor(&topics.topic),
        promoted: auditing.is_promoted.then_some(Boundary::TO_COME),
        earlier_source_before: earlier_source_before(
            &auditing.accept_gaps,
            &topics.topic.partition(0),
        ),
        dead_letters: &dead_letters,
        now_ms: NOW_MS,
    };
    repairer.repair(&damage, &mut |logs, _, appends| {
        for append in appends {
            meanwhile.take().into_iter().for_each(|happen| happen(logs));
            match append {
                Append::Copy { copy, .. } => logs.mirror.append(copy),
                Append::DeadLetter { source, defect } => topics.dead_letters.append(
                    dead_letter::write(&source, &defect, Form::Whole, "s.dlq", Owner::default())
                        .into_owned(),
                ),
            };
        }
        Ok(())
    })
}

#[test]
fn after_a_repair_and_an_acceptance_every_audit_passes() {
    let mut repaired = 0;
    for (seed, damage, mut case, planted) in damaged_mirrors(seeds(4000)) {
        let at = format!("seed {seed}, {damage:?}");
        let unmended = repair(&mut case.topics, &case.auditing, |_| {}).unwrap();
        let audited = case.auditing.whole(&mut case.topics);
        let left = case.wrong(&audited.report);
        let can_be_appended =
            |kind: &Kind| matches!(kind, Kind::Missing | Kind::Lost | Kind::Altered | Kind::Stale);
        let mut expected = planted.clone();
        expected.retain(|(kind, _)| !can_be_appended(kind) || !unmended.is_empty());
        assert_eq!(left, expected, "{at}");
        assert!(
            unmended.is_empty()
                || matches!(damage, Damage::ChangedLetter)
                || (case.auditing.is_promoted
                    && unmended.keys().all(|(_, why)| why.contains("may have deleted its key"))),
            "{at}: {unmended:?}"
        );
        repaired += audited.report.totals.get(Kind::Repaired);

        case.auditing.accepted = audited.damage;
        let report = case.auditing.whole(&mut case.topics).report;
        assert_eq!(case.wrong(&report), [], "{at}");
        assert!(report.totals.get(Kind::Accepted) >= left.len() as u64, "{at}");

        // An acceptance covers only what was seen then.
        case.topics.logs.mirror.append(order(-5));
        let report = case.auditing.whole(&mut case.topics).report;
        assert_eq!(case.wrong(&report).len(), 1, "{at}");
    }
    assert!(repaired > seeds(1500), "only {repaired} records were repaired");
}

fn value(serial: i64) -> Record<'static> {
    order(serial).with_key("key").with_timestamp(100 + serial)
}

/// Its one key has had the values 0 and 1, and a late duplicate has brought 0 back.
fn stale_table() -> Topics {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    let old = topics.mirror(value(0));
    topics.mirror(value(1));
    topics.logs.mirror.append(old);
    topics
}

fn last_value(topics: &Topics) -> Option<&[u8]> {
    topics.logs.mirror.records.last().unwrap().value.as_deref()
}

#[test]
fn a_newer_value_that_run_writes_just_before_the_repair_comes_last() {
    let (mut topics, topic) = (stale_table(), stale_table().topic);
    let run = |logs: &mut Logs<MemoryLog>| {
        _ = logs.mirror.append(copy_of(&topic, &logs.source.append(value(2))))
    };
    repair(&mut topics, &Auditing::default(), run).unwrap();
    assert_eq!(last_value(&topics), Some(&br#"{"n":2}"#[..]));
    assert_eq!(Auditing::default().whole(&mut topics).report.totals.get(Kind::Stale), 0);
}

#[test]
fn a_key_with_an_uncommitted_value_is_left_to_run() {
    let mut topics = stale_table();
    topics.logs.source.append(value(2));
    let auditing = Auditing { committed: Some(Position::before(2)), ..Auditing::default() };
    assert_eq!(
        repair(&mut topics, &auditing, |_| {}).unwrap(),
        [((Kind::Stale, AWAITS_RUN), 1)].into()
    );
}

#[test]
fn a_producers_key_is_never_written_and_a_race_with_it_is_named() {
    let native = || Record::new("s.mirror", "native").with_key("key").with_timestamp(500);
    let mut topics = stale_table();
    let error = repair(&mut topics, &Auditing::default(), |logs| _ = logs.mirror.append(native()))
        .unwrap_err();
    assert!(error.to_string().contains("the key `key`"), "{error}");

    let mut topics = stale_table();
    topics.logs.mirror.append(native());
    topics.mirror(value(2));
    let promoted = Auditing { is_promoted: true, ..Auditing::default() };
    assert_eq!(repair(&mut topics, &promoted, |_| panic!("it writes")).unwrap().len(), 1);
}

#[test]
fn an_altered_record_with_a_successor_is_mended_by_the_last_value() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    (0..2).for_each(|serial| _ = topics.mirror(value(serial)));
    topics.logs.mirror.records[0].value = Some(b"{}".into());
    repair(&mut topics, &Auditing::default(), |_| {}).unwrap();
    assert_eq!(
        (topics.logs.mirror.records.len(), last_value(&topics)),
        (3, Some(&br#"{"n":1}"#[..]))
    );
    assert_eq!(Auditing::default().whole(&mut topics).report.totals.get(Kind::Altered), 0);
}

#[test]
fn an_open_dead_letter_is_not_a_keys_last_value() {
    let mut topics = stale_table();
    topics.set_aside(value(2));
    repair(&mut topics, &Auditing::default(), |_| {}).unwrap();
    assert_eq!(last_value(&topics), Some(&br#"{"n":1}"#[..]));
}

#[test]
fn a_deletion_needs_a_hole_of_this_very_source_above_its_start() {
    let deleted = || {
        let mut topics = Topics::new(COMPACTED, COMPACTED);
        topics.mirror(value(0));
        topics.logs.source.records.pop();
        topics.logs.source.skip_offset();
        topics
    };
    let mut topics = deleted();
    repair(&mut topics, &Auditing::default(), |_| {}).unwrap();
    assert_eq!(last_value(&topics), None);

    let with_earlier_source = Auditing { accept_gaps: vec!["s".into()], ..Auditing::default() };
    assert_eq!(
        repair(&mut deleted(), &with_earlier_source, |_| panic!("it writes")).unwrap().len(),
        1
    );
    let mut purged = deleted();
    purged.logs.source.expire_before(1);
    repair(&mut purged, &Auditing::default(), |_| panic!("it writes")).unwrap();
}

#[test]
fn a_key_that_has_left_a_promoted_table_is_not_brought_back() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.mirror(value(0));
    topics.mirror(order(1).with_key("other"));
    topics.logs.mirror.records.remove(0);
    let promoted = Auditing { is_promoted: true, ..Auditing::default() };
    assert_eq!(repair(&mut topics, &promoted, |_| panic!("it writes")).unwrap().len(), 1);
}

#[test]
fn a_persons_edit_is_not_replaced_by_its_source() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.mirror(value(0));
    topics.logs.mirror.records[0].value = Some(b"{}".into());
    topics.set_aside(value(1));
    let mut edit = copy_of(&topics.topic, &topics.logs.source.records[1]);
    edit.value = Some(b"edited".into());
    topics
        .logs
        .mirror
        .append(edit.with_header(REPLAY_HEADER, "s.dlq:0:0").with_header(MENDED_HEADER, "true"));
    assert_eq!(
        repair(&mut topics, &Auditing::default(), |_| panic!("it writes")).unwrap().len(),
        1
    );
}
