use super::{context, partitions};
use crate::engine::condition::{Halt, HaltCause};
use crate::engine::io::CoordinatorRole::{PositionsGroup, SourceGroup};
use crate::engine::mode::Mode;
use crate::engine::task::parts::partitions::TopicRole::{DeadLetters, Mirror, Source};
use crate::engine::task::parts::starting::{Question, Starting, Step};
use crate::mirror::testing::topic;
use crate::mirror::{MirrorHistory, StartAt};
use crate::protocol::Lookup::{HighWatermark, Start};
use crate::protocol::{Checkpoint, EpochEnd, Floors, MirrorUse, TopicStamp};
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
        let (history, start_at) = (MirrorHistory::Nothing, StartAt::Earliest);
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
                    starting.note_epoch_end(Some(EpochEnd {
                        epoch: 0,
                        end: Position::before(self.epoch_end),
                    }));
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
        began_at: None,
    };
    let floor = Some(Position::before(5));
    let floors = Floors { mirror: floor, dead_letters: floor };
    Checkpoint { topics, floors, leader_epoch: Some(1), ..Checkpoint::at(Position::before(offset)) }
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
    let about_outputs = [(Mirror, Start), (Mirror, HighWatermark), (DeadLetters, HighWatermark)];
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

#[test]
fn without_an_offset_nothing_is_skipped_once_the_mirror_has_a_past() {
    use MirrorHistory::{Foreign, Mirrored, Nothing, OtherTopic};
    let at = Position::before;
    for (start_at, mirror_end, history, expected) in [
        (StartAt::Latest, 0, Nothing, Ok(20)),
        (StartAt::Latest, 5, Mirrored(at(15)), Ok(15)),
        (StartAt::Latest, 5, Foreign, Err(HaltCause::Gap)),
        (StartAt::Earliest, 5, Mirrored(at(15)), Ok(10)),
        (StartAt::Earliest, 5, Mirrored(at(9)), Err(HaltCause::Gap)),
        (StartAt::Earliest, 5, OtherTopic, Err(HaltCause::SourceRecreated)),
    ] {
        let answers = Answers { start_at, mirror_end, history, ..Answers::default() };
        assert_eq!(answers.outcome(Mode::AtLeastOnce), expected, "{start_at:?}, {history:?}");
    }
}
