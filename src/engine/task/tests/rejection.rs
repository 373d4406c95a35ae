use crate::engine::task::parts::partitions::TopicRole::{DeadLetters, Mirror};
use crate::engine::task::parts::rejection::{Contents, Rejections};
use crate::record::dead_letter::Form;
use crate::record::{Position, Reason};

const RECORDS: i64 = 5000;

#[test]
fn the_search_blames_only_the_culprit_and_takes_few_rejections() {
    for culprit in [0, 1, 312, 2500, RECORDS - 1] {
        let mut rejections = Rejections::default();
        let (mut next, mut rejected) = (0, 0);
        while rejections.verdict(culprit).is_none() {
            let allowed = rejections.max_records_from(Position::before(next));
            let records = allowed.min((RECORDS - next) as usize);
            let last_offset = next + records as i64 - 1;
            if last_offset < culprit {
                next = last_offset + 1;
                rejections.forget_before(Position::before(next));
            } else {
                let batch = Contents { records, last_offset, ..Contents::default() };
                rejections.learn(Mirror, batch, Reason::InvalidRecord, 0);
                rejected += 1;
            }
        }
        assert!(rejected <= 5, "{rejected} rejections for offset {culprit}");
        assert_eq!((0..RECORDS).filter(|offset| rejections.verdict(*offset).is_some()).count(), 1);

        rejections.forget_before(Position::before(RECORDS));
        assert!(rejections.verdict(culprit).is_none());
        assert_eq!(rejections.max_records_from(Position::before(RECORDS)), usize::MAX);
    }
}

#[test]
fn a_batch_that_is_too_large_blames_no_record_and_halves_only_its_output() {
    let mut rejections = Rejections::default();
    let batch = Contents { records: 10, bytes: 8000, last_offset: 9, form: None };
    rejections.learn(Mirror, batch, Reason::RecordTooLarge, 0);
    assert_eq!(
        [Mirror, DeadLetters].map(|output| rejections.max_bytes(output)),
        [4000, usize::MAX]
    );
    assert!(rejections.verdict(9).is_none());
}

#[test]
fn a_refused_letter_is_tried_in_ever_lesser_forms() {
    let mut rejections = Rejections::default();
    let mut refuse = |form, reason| {
        let batch = Contents { records: 1, bytes: 1, last_offset: 3, form: Some(form) };
        rejections.learn(DeadLetters, batch, reason, 99);
        rejections.verdict(3).unwrap().form.unwrap()
    };
    assert_eq!(refuse(Form::Whole, Reason::InvalidTimestamp), Ok(Form::Restamped(99)));
    assert_eq!(refuse(Form::Restamped(99), Reason::RecordTooLarge), Ok(Form::Pointer(99)));
    assert_eq!(refuse(Form::Pointer(99), Reason::RecordTooLarge), Err(Reason::RecordTooLarge));
    assert_eq!(refuse(Form::Whole, Reason::InvalidRecord), Err(Reason::InvalidRecord));
}
