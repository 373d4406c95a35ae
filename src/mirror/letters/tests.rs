//! Each case sets a record aside, lets something happen, and asks for the letter's state.

use super::LetterState::{Delivered, Dismissed, Filtered, Open, Superseded, Unknown};
use super::*;
use crate::mirror::promise::TopicOverrides;
use crate::mirror::testing::{COMPACTED, DROP_HEADER, Topics, broken_order, order};
use crate::mirror::topics::Source;

/// Each has a later timestamp than those with a lower serial.
fn keyed(key: &str, serial: i64) -> Record<'static> {
    order(serial).with_key(key).with_timestamp(1000 + serial)
}

fn run_of(offset: i64, timestamp: i64) -> LetterRun {
    LetterRun { offsets: only(offset), timestamps: timestamp..=timestamp }
}

#[test]
fn a_record_of_an_earlier_source_at_the_same_offset_ends_no_letter() {
    let mut topics = Topics::new(&[], &[]);
    topics.mirror(order(1).with_timestamp(10));
    topics.recreate_source();
    topics.set_aside(broken_order(2).with_timestamp(20));
    assert_eq!(topics.letter_states(), [Open]);

    // With the same key and time, it could be a copy that another topology made.
    topics.recreate_source();
    topics.set_aside(broken_order(3).with_timestamp(10));
    assert_eq!(topics.letter_states(), [Open, Unknown]);
}

#[test]
fn two_letters_of_one_offset_end_one_by_one() {
    let mut topics = Topics::new(&[], &[]);
    let first = topics.set_aside(keyed("a", 1));
    topics.recreate_source();
    topics.set_aside(keyed("a", 2));
    topics.replay(&first);
    assert_eq!(topics.letter_states(), [Delivered, Open]);

    topics.endings.dismissed.insert(run_of(0, 1001));
    assert_eq!(topics.letter_states(), [Delivered, Open]);
    topics.endings.dismissed.insert(run_of(0, 1002));
    assert_eq!(topics.letter_states(), [Delivered, Dismissed]);
}

#[test]
fn duplicates_are_one_letter_and_a_mended_replay_of_either_ends_it() {
    let mut topics = Topics::new(&[], &[]);
    let letter = topics.set_aside(broken_order(1).with_timestamp(10));
    let duplicate = topics.dead_letters.append(letter);
    assert_eq!(topics.letter_states(), [Open]);
    topics.replay_mended(&duplicate, keyed("other", 2).with_timestamp(10));
    assert_eq!(topics.letter_states(), [Delivered]);
}

#[test]
fn a_mended_record_with_another_time_ends_a_letter_only_with_the_record_of_its_replay() {
    let mut topics = Topics::new(&[], &[]);
    let letter = topics.set_aside(broken_order(1).with_timestamp(10));
    // It may stand for the letter that an earlier dead-letter topic had in this place.
    topics.replay_mended(&letter, keyed("other", 2));
    assert_eq!(topics.letter_states(), [Unknown]);
    topics.endings.delivered.insert(run_of(0, 10));
    assert_eq!(topics.letter_states(), [Delivered]);
}

#[test]
fn what_was_decided_about_an_earlier_source_ends_its_letters_and_no_others() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.set_aside(keyed("a", 1));
    topics.set_aside(keyed("b", 2));
    topics.recreate_source();
    topics.set_aside(keyed("c", 1));
    let earlier = topics.endings.earlier.get_or_insert_default();
    earlier.dismissed.insert(run_of(0, 1001));
    earlier.delivered.insert(run_of(1, 1002));
    assert_eq!(topics.letter_states(), [Dismissed, Open, Delivered]);
}

#[test]
fn a_letter_ends_when_run_mirrors_its_record_or_the_topology_filters_it() {
    let mut topics = Topics::new(&[], &[]);
    topics.set_aside(keyed("a", 1));
    topics.set_aside(keyed("b", 2).with_header(DROP_HEADER, "yes"));
    topics.append_copy(&keyed("a", 1));
    assert_eq!(topics.letter_states(), [Delivered, Filtered]);
}

#[test]
fn a_pointer_stands_only_for_the_record_that_it_was_made_of() {
    let mut topics = Topics::new(&[], COMPACTED);
    let config = [("cleanup.policy".into(), "compact".into())].into();
    topics.topic.asked = TopicOverrides { config, ..TopicOverrides::default() }.into();
    topics.set_aside_as_pointer(keyed("a", 1));
    assert_eq!(topics.letter_states(), [Open]);
    topics.mirror(keyed("a", 2));
    assert_eq!(topics.letter_states(), [Superseded]);
    topics.recreate_source();
    topics.mirror(keyed("b", 3));
    assert_eq!(topics.letter_states(), [Unknown]);
}

#[test]
fn a_mirror_that_is_compacted_by_mistake_supersedes_nothing() {
    let mut topics = Topics::new(&[], COMPACTED);
    topics.set_aside(keyed("a", 1));
    topics.mirror(keyed("a", 2));
    assert_eq!(topics.letter_states(), [Unknown]);
}

#[test]
fn only_in_a_table_does_a_later_value_supersede() {
    for (settings, expected) in [(COMPACTED, Superseded), (&[][..], Open)] {
        let mut topics = Topics::new(settings, settings);
        for key in ["mirrored", "pending", "native", "filtered"] {
            topics.set_aside(keyed(key, 1));
        }
        topics.mirror(keyed("mirrored", 2));
        topics.logs.source.append(keyed("pending", 3));
        topics.logs.mirror.append(keyed("native", 4));
        topics.logs.source.append(keyed("filtered", 5).with_header(DROP_HEADER, "yes"));
        assert_eq!(topics.letter_states(), [expected, expected, expected, Open]);
    }
}

#[test]
fn an_older_value_that_a_producer_wrote_to_the_mirror_supersedes_nothing() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.logs.mirror.append(keyed("a", 1));
    topics.set_aside(keyed("a", 2));
    assert_eq!(topics.letter_states(), [Unknown]);
}

#[test]
fn a_value_that_compaction_removed_had_a_successor_and_a_tombstone_need_not() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.set_aside(keyed("a", 1));
    topics.set_aside(Record { value: None, ..keyed("b", 2) });
    topics.names_owner = false;
    topics.set_aside(keyed("c", 3));
    topics.logs.source.records.clear();
    assert_eq!(topics.letter_states(), [Superseded, Open, Unknown]);

    // The holes of a later source say nothing about these.
    topics.recreate_source();
    (0..3).for_each(|_| topics.logs.source.skip_offset());
    assert_eq!(topics.letter_states(), [Open, Open, Unknown]);
}

#[test]
fn a_letter_that_names_no_mirror_is_in_doubt_if_the_source_has_another_record() {
    let mut topics = Topics::new(&[], &[]);
    topics.names_owner = false;
    topics.set_aside(keyed("a", 1));
    topics.set_aside(keyed("b", 2));
    topics.logs.source.records[1].value = Some(b"of this cluster".into());
    assert_eq!(topics.letter_states(), [Open, Unknown]);
}

#[test]
fn an_ending_that_was_made_by_offsets_alone_does_not_outweigh_another_record() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.mirror(keyed("a", 1));
    topics.recreate_source();
    topics.set_aside(keyed("b", 2));
    topics
        .endings
        .delivered
        .insert(LetterRun { offsets: only(0), timestamps: LetterRun::ANY_TIME });
    assert_eq!(topics.letter_states(), [Open]);
}

#[test]
fn the_values_of_an_earlier_table_supersede_nothing_in_the_new_one() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.mirror(keyed("other", 1));
    topics.mirror(keyed("a", 2));
    topics.set_aside(keyed("b", 3));
    topics.recreate_source();
    topics.set_aside(keyed("a", 4));
    assert_eq!(topics.letter_states(), [Open, Open]);

    // The old letter has the higher offset, and yet its replay would bring an older value back.
    topics.mirror(keyed("b", 5));
    assert_eq!(topics.letter_states(), [Open, Unknown]);
    topics.logs.source.records.pop();
    assert_eq!(topics.letter_states(), [Open, Unknown]);
}

#[test]
fn where_the_evidence_has_gone_only_the_state_topic_ends_a_letter() {
    let mut topics = Topics::new(&[], &[]);
    let letter = topics.set_aside(keyed("a", 1));
    topics.endings.delivered.insert(run_of(0, 1001));
    assert_eq!(topics.letter_states(), [Open], "the mirror should show the replay");

    topics.replay(&letter);
    topics.mirror(keyed("b", 2));
    topics.logs.mirror.expire_before(1);
    assert_eq!(topics.letter_states(), [Unknown], "the source still keeps it");
    topics.logs.source.expire_before(1);
    assert_eq!(topics.letter_states(), [Delivered]);
    topics.endings = Endings::default();
    assert_eq!(topics.letter_states(), [Unknown]);
}

#[test]
fn without_its_source_a_table_cannot_show_that_a_key_has_no_successor() {
    let mut topics = Topics::new(COMPACTED, COMPACTED);
    topics.set_aside(keyed("a", 1));
    topics.set_aside(keyed("b", 2));
    topics.mirror(keyed("a", 3));
    topics.recreate_source();
    topics.topic.source = Source::Deleted;
    assert_eq!(topics.letter_states(), [Superseded, Unknown]);
}
