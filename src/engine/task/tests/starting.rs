use super::{context, partitions};
use crate::engine::condition::{Halt, HaltCause};
use crate::engine::io::CoordinatorRole::{PositionsGroup, SourceGroup};
use crate::engine::mode::Mode;
use crate::engine::task::parts::partitions::TopicRole::{DeadLetters, Mirror, Source};
use crate::engine::task::parts::starting::{Question, Starting, Step};
use crate::mirror::testing::topic;
use crate::mirror::{LastCopy, MirrorHistory, StartAt};
use crate::protocol::Lookup::{HighWatermark, Start};
use crate::protocol::{Checkpoint, EpochEnd, Floors, MirrorUse, TopicStamp, WrittenBy};
use crate::record::Position;

/// What the clusters answer. The source has the offsets from 10 to 20, under a leader of epoch 1.
struct Answers {
    on_source: Option<Checkpoint>,
    on_target: Option<Checkpoint>,
    mirror_end: i64,
    epoch_end: i64,
    history: MirrorHistory,
    start_at: StartAt,
}

impl Default for Answers {
    fn default() -> Self {
        let (history, start_at) = (MirrorHistory::default(), StartAt::Earliest);
        Self { on_source: None, on_target: None, mirror_end: 0, epoch_end: 20, history, start_at }
    }
}

impl Answers {
    fn start(&self, mode: Mode) -> (Vec<Question>, Result<Checkpoint, Halt>) {
        let (mut context, mut topic) = (context(mode), topic(&[], &[]));
        (context.tuning.start_at, topic.partitions_at_start) = (self.start_at, 1);
        let partitions = partitions(&mut context, &topic);
        let (mut starting, mut current, mut asked) =
            (Starting::new(&context, false), None, Vec::new());
        starting.follow_leader(Some(1));
        while let Step::Ask(question) =
            starting.next_step_or_wake(&mut context, &topic, &partitions, current.as_ref())
        {
            asked.push(question);
            match question {
                Question::Members(_) => starting.note_other_group_empty(),
                Question::Checkpoint(group) => {
                    let answer =
                        if group == SourceGroup { &self.on_source } else { &self.on_target };
                    let found = starting.note_checkpoint(&context, group, answer.clone());
                    current = found.and_then(|found| found.current);
                }
                Question::Offset(role, lookup) => {
                    let bounds = if role == Source { [10, 20] } else { [0, self.mirror_end] };
                    let offset = bounds[usize::from(lookup != Start)];
                    starting.note_offset(role, lookup, Some(Position::before(offset)));
                }
                Question::EpochEnd => {
                    let end = Position::before(self.epoch_end);
                    starting.note_epoch_end(Some(EpochEnd { epoch: 0, end }));
                }
                Question::History => starting.note_history(self.history),
            }
        }
        let evidence = starting.evidence(&context, &topic, &partitions, current.as_ref());
        (asked, evidence.decide(&context.tuning))
    }

    fn outcome(&self, mode: Mode) -> Result<i64, HaltCause> {
        self.start(mode).1.map(|found| found.position.next_offset()).map_err(|halt| halt.cause())
    }
}

/// As a worker of either guarantee would have committed it.
fn committed(offset: i64) -> Checkpoint {
    let topics = TopicStamp {
        source_id: Some("s".into()),
        mirror_id: Some("s.mirror".into()),
        mirror_use: MirrorUse::Used,
        written_by: WrittenBy::One(topic(&[], &[]).route.fingerprint()),
        ..TopicStamp::default()
    };
    let floor = Some(Position::before(5));
    let floors = Floors { mirror: floor, dead_letters: floor };
    Checkpoint {
        topics,
        floors,
        leader_epoch: Some(1),
        current_rules_from: floor,
        ..Checkpoint::at(Position::before(offset))
    }
}

#[test]
fn a_commit_that_names_the_mirror_spares_the_questions_about_the_outputs() {
    let about_source = [
        Question::Checkpoint(SourceGroup),
        Question::Offset(Source, Start),
        Question::Offset(Source, HighWatermark),
    ];
    let answers = Answers { on_source: Some(committed(15)), mirror_end: 5, ..Answers::default() };
    assert_eq!(answers.start(Mode::AtLeastOnce), (about_source.to_vec(), Ok(committed(15))));

    let (asked, fresh) = Answers::default().start(Mode::AtLeastOnce);
    let about_outputs = [(Mirror, HighWatermark), (DeadLetters, Start)];
    assert_eq!(asked[3..], about_outputs.map(|(role, lookup)| Question::Offset(role, lookup)));
    assert_eq!(fresh.unwrap().position, Position::before(10));
}

#[test]
fn a_copy_on_the_source_sends_either_guarantee_to_the_target_once_the_other_has_stopped() {
    let on_source = Some(Checkpoint { is_copy: true, ..committed(12) });
    let answers = Answers { on_source, on_target: Some(committed(15)), ..Answers::default() };
    let [on_source, on_target] = [SourceGroup, PositionsGroup].map(Question::Checkpoint);
    for (mode, order) in [
        (
            Mode::AtLeastOnceAcrossClusters,
            [on_source, Question::Members(PositionsGroup), on_target],
        ),
        (Mode::ExactlyOnceAcrossClusters, [Question::Members(SourceGroup), on_source, on_target]),
    ] {
        assert_eq!(answers.start(mode).0[..3], order);
        assert_eq!(answers.outcome(mode), Ok(15));
    }

    // At-least-once has run since, so the target's position is the older one.
    let answers = Answers { on_source: Some(committed(18)), ..answers };
    assert_eq!(answers.outcome(Mode::ExactlyOnceAcrossClusters), Ok(18));
}

#[test]
fn a_position_that_the_source_does_not_lead_up_to_halts() {
    let outcome = |checkpoint, epoch_end| {
        Answers { on_source: Some(checkpoint), epoch_end, ..Answers::default() }
            .outcome(Mode::ExactlyOnce)
    };
    assert_eq!(outcome(committed(9), 20), Err(HaltCause::Gap));
    assert_eq!(outcome(committed(21), 20), Err(HaltCause::SourceTruncated));
    let of_earlier_leader = Checkpoint { leader_epoch: Some(0), ..committed(15) };
    assert_eq!(outcome(of_earlier_leader.clone(), 15), Ok(15));
    assert_eq!(outcome(of_earlier_leader, 14), Err(HaltCause::SourceTruncated));
}

fn reaching(offset: i64) -> MirrorHistory {
    MirrorHistory {
        last_copy: LastCopy::Before(Position::before(offset)),
        ..MirrorHistory::default()
    }
}

/// Where it reads from, and where it writes to the mirror from.
fn resumption(answers: &Answers, mode: Mode) -> Result<(i64, i64), HaltCause> {
    let found = answers.start(mode).1.map_err(|halt| halt.cause())?;
    Ok((found.position.next_offset(), found.mirrored_to.unwrap_or(found.position).next_offset()))
}

#[test]
fn without_an_offset_it_goes_on_where_the_mirror_shows_that_it_was() {
    use StartAt::{Earliest, Latest};
    let promoted = MirrorHistory { promoted_at: Some(Position::before(13)), ..reaching(15) };
    let shared = |offset| MirrorHistory { has_other_producer: true, ..reaching(offset) };
    let of_other_topic = MirrorHistory { last_copy: LastCopy::OfOtherTopic, ..reaching(0) };
    for (start_at, mirror_end, history, expected) in [
        (Latest, 0, MirrorHistory::default(), Ok((20, 20))),
        (Latest, 5, reaching(15), Ok((15, 15))),
        (Earliest, 5, reaching(15), Ok((10, 15))),
        (Earliest, 5, promoted, Ok((13, 15))),
        (Earliest, 5, shared(15), Err(HaltCause::OtherProducer)),
        (Earliest, 5, shared(20), Ok((10, 20))),
        (Earliest, 5, reaching(9), Err(HaltCause::Gap)),
        (Earliest, 5, of_other_topic, Err(HaltCause::SourceRecreated)),
    ] {
        let answers = Answers { start_at, mirror_end, history, ..Answers::default() };
        assert_eq!(resumption(&answers, Mode::ExactlyOnce), expected, "{start_at:?}, {history:?}");
    }
}

#[test]
fn a_copy_that_has_outlived_the_targets_offset_may_be_behind_the_mirror() {
    let on_source = Some(Checkpoint { is_copy: true, ..committed(12) });
    let answers = Answers { on_source, mirror_end: 5, history: reaching(15), ..Answers::default() };
    assert_eq!(resumption(&answers, Mode::ExactlyOnceAcrossClusters), Ok((12, 15)));
}

#[test]
fn an_operators_offset_mirrors_again_but_never_from_before_a_promotion() {
    let on_source = Some(Checkpoint::at(Position::before(11)));
    let mut answers = Answers { on_source, mirror_end: 5, ..Answers::default() };
    assert_eq!(resumption(&answers, Mode::AtLeastOnce), Ok((11, 11)));
    answers.history.promoted_at = Some(Position::before(18));
    assert_eq!(resumption(&answers, Mode::AtLeastOnce), Ok((18, 18)));
}

#[test]
fn this_releases_records_begin_where_the_mirror_ends_when_it_takes_over() {
    let on_source = Some(Checkpoint { current_rules_from: None, ..committed(15) });
    let answers = Answers { on_source, mirror_end: 7, ..Answers::default() };
    let found = answers.start(Mode::AtLeastOnce).1.unwrap();
    assert_eq!((found.current_rules_from, found.is_backfill), (Some(Position::before(7)), false));
}
