//! Starts from a topic whose source may be deleted, and changes one thing at a time.

use std::sync::Arc;

use super::ProofName::{Audited, Copied, Keeps, Letters, Producers, Readers, Scope};
use super::*;
use crate::mirror::promise::TopicOverrides;
use crate::mirror::testing::topic;
use crate::mirror::topics::{Source, SourceTopic};
use crate::record::Partition;

fn retirable<'a>(fleet: &'a Fleet, topic: &'a SourceTopic) -> Observed<'a> {
    Observed {
        fleet,
        topic,
        copying: Some(Copying::CaughtUp),
        tombstone_doubt: None,
        mirror_start: MirrorStart::InTime,
        output: MirrorOutput::NotSeenToDiffer,
        letters: Some(OpenLetters::default()),
        audit: Some(LastAudit::default()),
        unmoved_groups: Vec::new(),
        promotion: Some(Promoted {
            has_scope: true,
            late_records: Some(0),
            record: Retirement::NotRecorded,
        }),
    }
}

fn not_holding(observed: &Observed) -> Vec<(ProofName, &'static str)> {
    let assessment = Assessment::of(observed);
    let names = assessment.obstacles(Gate::Retirable).map(|(name, _)| name);
    names.map(|name| (name, assessment.get(name).state())).collect()
}

#[test]
fn each_observation_bears_on_its_own_proof_and_no_word_outweighs_a_failure() {
    let everything = ProofName::VARIANTS.iter().map(|name| (*name, "trust me".to_owned()));
    let (fleet, topic) =
        (Fleet { assumptions: everything.collect(), ..Fleet::default() }, topic(&[], &[]));
    assert_eq!(not_holding(&retirable(&fleet, &topic)), []);
    type Change = fn(&mut Observed);
    let changes: [(ProofName, Change); 12] = [
        (Copied, |seen| seen.tombstone_doubt = Some(TombstoneDoubt::Unaudited)),
        (Copied, |seen| seen.copying = Some(Copying::Behind { lag: 1, stuck: None })),
        (Keeps, |seen| seen.mirror_start = MirrorStart::Passed(Partition::new("s", 0), 3)),
        (Letters, |seen| seen.letters.as_mut().unwrap().count = 1),
        (Letters, |seen| seen.audit.as_mut().unwrap().open_letters = 1),
        (Audited, |seen| seen.audit = None),
        (Audited, |seen| seen.output = MirrorOutput::Differs("in headers".into())),
        (Audited, |seen| seen.audit.as_mut().unwrap().unaudited_partitions = 1),
        (Audited, |seen| seen.audit.as_mut().unwrap().unaudited = 1),
        (Audited, |seen| _ = seen.audit.as_mut().unwrap().findings.insert("lost".into(), 1)),
        (Readers, |seen| seen.unmoved_groups.push(("app".into(), Unmoved::ShareGroup))),
        (Producers, |seen| seen.promotion.as_mut().unwrap().late_records = Some(1)),
    ];
    for (name, change) in changes {
        let mut observed = retirable(&fleet, &topic);
        change(&mut observed);
        assert_eq!(not_holding(&observed), [(name, "fails")]);
    }
    let rebuilding = Observed { output: MirrorOutput::Rebuilding, ..retirable(&fleet, &topic) };
    assert_eq!(not_holding(&rebuilding), [(Copied, "fails"), (Audited, "fails")]);
}

#[test]
fn what_is_unknown_passes_only_on_an_operators_word() {
    let topic = topic(&[], &[]);
    let mut fleet = Fleet {
        blind_patterns: vec!["shop.*".into()],
        hidden_groups: Some(HiddenGroups::Unlisted),
        ..Fleet::default()
    };
    assert_eq!(not_holding(&retirable(&fleet, &topic)), [(Scope, "unknown"), (Readers, "unknown")]);
    fleet.assumptions.insert(Readers, "Asked every team".into());
    let assessment = Assessment::of(&retirable(&fleet, &topic));
    assert!(assessment.passes(Gate::Deletable) && !assessment.passes(Gate::Complete));
    let note = assessment.to_text(&Invocation::default()).remove(&Readers).unwrap().note;
    assert_eq!(note.unwrap(), "assumed: Asked every team");
}

#[test]
fn a_mirror_may_keep_less_only_as_the_topology_asks() {
    let week = [("retention.ms", "604800000"), ("retention.bytes", "1000")];
    let cases = [
        (&[("retention.ms", "604800000")][..], &[][..], true),
        (&[("retention.ms", "-1")], &[], true),
        (&[("retention.ms", "1000")], &[], false),
        (&[("retention.ms", "1000")], &[("retention.ms", "1000")], true),
        (&[("retention.ms", "999")], &[("retention.ms", "1000")], false),
        (&[("retention.bytes", "999")], &[("retention.ms", "1000")], false),
        (&[("cleanup.policy", "compact")], &[], false),
        (&[("cleanup.policy", "compact")], &[("cleanup.policy", "compact")], true),
    ];
    for (on_mirror, asked, holds) in cases {
        let mut topic = topic(&week, on_mirror);
        let config =
            asked.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        topic.asked = Arc::new(TopicOverrides { config, ..TopicOverrides::default() });
        assert_eq!(
            keeps(&topic, 1, &MirrorStart::InTime).obstacle().is_none(),
            holds,
            "{on_mirror:?}, {asked:?}"
        );
    }

    let mut topic = topic(&[], &[]);
    let Source::Present(source) = &mut topic.source else { unreachable!() };
    source.info.replication = 3;
    assert_eq!(
        [1, 2].map(|brokers| keeps(&topic, brokers, &MirrorStart::InTime).obstacle().is_none()),
        [true, false]
    );
}

#[test]
fn a_source_that_is_gone_is_done_only_if_it_was_seen_to_be_retirable() {
    let (fleet, mut topic) = (Fleet::default(), topic(&[], &[]));
    for source in [Source::Deleted, Source::Unreachable] {
        topic.source = source;
        for record in [Retirement::NotRecorded, Retirement::Recorded, Retirement::Predates] {
            let promotion = Some(Promoted { has_scope: true, late_records: None, record });
            let assessment =
                Assessment::of(&Observed { copying: None, promotion, ..retirable(&fleet, &topic) });
            let is_done = record == Retirement::Recorded
                || (record == Retirement::Predates && matches!(topic.source, Source::Deleted));
            assert_eq!(assessment.passes(Gate::Retirable), is_done);
            assert_eq!(assessment.troubles().next().map(|(_, trouble)| trouble).is_none(), is_done);
            assert!(!assessment.fails(Gate::Retirable));
        }
    }
}

#[test]
fn a_replay_that_has_failed_is_not_offered_again() {
    let (fleet, topic) = (Fleet::default(), topic(&[], &[]));
    for have_been_tried in [false, true] {
        let letters = Some(OpenLetters { count: 1, have_been_tried, may_have_vanished: false });
        let assessment = Assessment::of(&Observed { letters, ..retirable(&fleet, &topic) });
        assert_eq!(
            assessment.next_step(Gate::Retirable).map(|obstacle| &obstacle.remedy)
                == Some(&Remedy::Replay),
            !have_been_tried
        );
    }
}

#[test]
fn a_promotion_that_would_be_refused_is_not_offered() {
    let (fleet, topic) = (Fleet::default(), topic(&[], &[]));
    let next = |observed: &Observed| {
        Assessment::of(observed).next_step(Gate::Retirable).unwrap().remedy.clone()
    };
    let mut observed = retirable(&fleet, &topic);
    observed.promotion.as_mut().unwrap().late_records = Some(1);
    observed.audit.as_mut().unwrap().unaudited = 1;
    assert_eq!(next(&observed), Remedy::Promote);
    observed.letters.as_mut().unwrap().count = 1;
    assert_eq!(next(&observed), Remedy::Replay);
    observed.letters.as_mut().unwrap().count = 0;
    observed.audit.as_mut().unwrap().findings.insert("missing".into(), 1);
    assert_eq!(next(&observed), Remedy::Repair);
    observed.audit.as_mut().unwrap().by = AuditedBy::Repair;
    assert_eq!(next(&observed), Remedy::Accept(crate::mirror::Kind::Missing));
    observed.audit.as_mut().unwrap().findings.insert("altered".into(), 1);
    observed.audit.as_mut().unwrap().has_other_output = true;
    assert_eq!(next(&observed), Remedy::Rebuild("s".into()));
}
