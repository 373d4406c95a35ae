//! Whether a source and its mirror go on from a checkpoint, and if not, what was lost.
//!
//! The evidence is in the group's offsets, so every replica and every command comes to the same
//! conclusion, also after a restart.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::topics::SourceTopic;
use crate::protocol::{Checkpoint, EpochEnd, MirrorUse, Span};
use crate::record::{Bookmark, Partition, Position, Provenance};

#[derive(Debug)]
pub(crate) enum Continuity {
    Continues,
    Broken(Break),
}

/// What brokers have said about a source partition and its mirror.
pub(crate) struct Bounds {
    pub source: Span,
    /// Where the leader's log leaves the checkpoint's epoch, if that was asked.
    pub epoch_end: Option<EpochEnd>,
    /// Where the mirror partition ends, if that was asked.
    pub mirror_end: Option<Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BreakKind {
    /// Retention has removed records that were not mirrored yet.
    Expired,
    /// The source has lost records that were mirrored already.
    Truncated,
    SourceRecreated,
    MirrorRecreated,
    /// There is no offset, and the mirror has records of others that no promotion explains.
    OtherProducer,
}

/// A reason not to go on without an operator's word. It displays as the sentence for that operator.
#[derive(Clone, Debug)]
pub(crate) struct Break {
    kind: BreakKind,
    what: String,
    token: String,
    lost: Option<Range<Position>>,
    resume: Option<Position>,
    is_accepted: bool,
}

impl Continuity {
    pub fn judge(
        topic: &SourceTopic,
        checkpoint: &Checkpoint,
        bounds: &Bounds,
        accept_gaps: &[String],
    ) -> Self {
        let (source, position) = (&bounds.source, checkpoint.position);
        if let Some(replaced) =
            Break::mirror_recreated(topic, checkpoint, bounds.mirror_end, accept_gaps)
        {
            return Self::Broken(replaced);
        }
        if topic.is_recreated_since(checkpoint) {
            return Self::Broken(Break::source_recreated(topic, source, accept_gaps));
        }
        if let Some(end) =
            cut_back_to(checkpoint.bookmark(), source.to, bounds.epoch_end, topic.may_have_holes())
        {
            return Self::Broken(Break::truncated(source, position, end, accept_gaps));
        }
        Break::expired(source, position, accept_gaps).map_or(Self::Continues, Self::Broken)
    }
}

/// How far a log that ends at `log_end` still has what was read, if that is less than all before `read`.
pub(crate) fn cut_back_to(
    read: Bookmark,
    log_end: Position,
    epoch_end: Option<EpochEnd>,
    may_have_holes: bool,
) -> Option<Position> {
    // The log may have grown past the position again, with other records than were read.
    if let Some(EpochEnd { epoch, end }) = epoch_end {
        // Compaction can remove all of an epoch's records, and a new replica then never learns of it.
        let has_lost_epoch = Some(epoch) < read.leader_epoch && !may_have_holes;
        if end < read.position || has_lost_epoch {
            return Some(end);
        }
    }
    (read.position > log_end).then_some(log_end)
}

impl Break {
    /// If the source starts past `position`, up to which it has been mirrored.
    pub fn expired(source: &Span, position: Position, accept_gaps: &[String]) -> Option<Self> {
        if position >= source.from {
            return None;
        }
        let (partition, last) = (&source.partition, source.from.next_offset() - 1);
        let token = format!("{partition}:{position}");
        Some(Self {
            kind: BreakKind::Expired,
            what: format!("offsets {position} to {last} left the source before they were mirrored"),
            is_accepted: accepts(accept_gaps, &token, source),
            token,
            lost: Some(position..source.from),
            resume: Some(source.from),
        })
    }

    pub fn source_recreated(topic: &SourceTopic, source: &Span, accept_gaps: &[String]) -> Self {
        let id = topic.source.id().map_or("new", Arc::as_ref);
        let token = format!("{}@{id}", topic.route.source);
        Self {
            kind: BreakKind::SourceRecreated,
            what: "the source topic was deleted and created again; what the old one held unread is lost".into(),
            is_accepted: accepts(accept_gaps, &token, source),
            token,
            lost: None,
            resume: Some(source.from),
        }
    }

    /// Without offsets, a source that was created again cannot be told from one of its name on another cluster.
    pub fn or_of_another_topology(self) -> Self {
        let what = format!(
            "the mirror has copies of another topic of this name. If another topology fills it, name that one under `after`. Otherwise {}",
            self.what
        );
        Self { what, ..self }
    }

    /// For a mirror that exists. `end` is its partition's, where that has been asked for.
    pub fn mirror_recreated(
        topic: &SourceTopic,
        checkpoint: &Checkpoint,
        end: Option<Position>,
        accept_gaps: &[String],
    ) -> Option<Self> {
        let mirror = topic.mirror.as_ref()?;
        let is_replaced = match (&checkpoint.topics.mirror_id, &mirror.info.id) {
            (Some(earlier), Some(now)) => earlier != now,
            _ => end.is_some_and(|end| {
                end == Position::default() || Some(end) < checkpoint.floors.mirror
            }),
        };
        if !is_replaced {
            return None;
        }
        let replaced = Self::of_mirror(topic, checkpoint, accept_gaps);
        match checkpoint.topics.mirror_use {
            MirrorUse::Unused => None,
            MirrorUse::Used => Some(replaced),
            // Every record so far may have been filtered, unless an operator says otherwise.
            MirrorUse::Unknown => replaced.is_accepted.then_some(replaced),
        }
    }

    /// For a mirror that does not exist now. `first` is where the partition would start afresh.
    pub fn mirror_deleted(
        topic: &SourceTopic,
        checkpoint: &Checkpoint,
        first: Position,
        accept_gaps: &[String],
    ) -> Option<Self> {
        let was_used = match checkpoint.topics.mirror_use {
            MirrorUse::Unused => false,
            MirrorUse::Used => true,
            MirrorUse::Unknown => checkpoint.position > first,
        };
        was_used.then(|| Self::of_mirror(topic, checkpoint, accept_gaps))
    }

    /// `resume` is where the mirror shows that mirroring had got.
    pub fn other_producer(topic: &SourceTopic, resume: Position, accept_gaps: &[String]) -> Self {
        let mirror = &topic.route.mirror;
        let what = format!(
            "the group has no offset, and others have written to `{mirror}` although no promotion of it can be read. If the topology was renamed after one, its copies may have left the mirror, so give it its old name back"
        );
        Self::of_others(what, format!("{mirror}+producers"), resume, accept_gaps)
    }

    /// To go on where such a mirror ends would pass over this topology's own records.
    pub fn other_branch(topic: &SourceTopic, resume: Position, accept_gaps: &[String]) -> Self {
        let mirror = &topic.route.mirror;
        let what = format!(
            "the group has no offset, and `{mirror}` has copies of records that this topology filters out. If another topology fills it, give this one its own `to`, since going on here would skip all earlier records"
        );
        Self::of_others(what, format!("{mirror}+filtered"), resume, accept_gaps)
    }

    fn of_others(what: String, token: String, resume: Position, accept_gaps: &[String]) -> Self {
        let (kind, is_accepted) = (BreakKind::OtherProducer, accept_gaps.contains(&token));
        Self { kind, what, token, is_accepted, lost: None, resume: Some(resume) }
    }

    pub fn kind(&self) -> BreakKind {
        self.kind
    }

    /// What has happened, without the remedy.
    pub fn what(&self) -> &str {
        &self.what
    }

    /// The entry of `accept_gaps` that accepts this break and no other.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// The offsets that left the source before they were mirrored, where those are known.
    pub fn lost(&self) -> Option<Range<Position>> {
        self.lost.clone()
    }

    /// Where mirroring goes on once this is accepted. `None` means from `start_at` again.
    pub fn resume(&self) -> Option<Position> {
        self.resume
    }

    /// Whether it is accepted by its own token, and not merely by its source's name.
    pub fn is_named_in(&self, accept_gaps: &[String]) -> bool {
        accept_gaps.contains(&self.token)
    }

    pub fn is_accepted(&self) -> bool {
        self.is_accepted
    }

    /// The leader's log has what was mirrored only up to `end`.
    fn truncated(source: &Span, position: Position, end: Position, accept_gaps: &[String]) -> Self {
        let token = format!("{}:{position}", source.partition);
        Self {
            kind: BreakKind::Truncated,
            what: format!(
                "the source was cut back from offset {position} to {end}, and the mirror keeps what it lost"
            ),
            is_accepted: accepts(accept_gaps, &token, source),
            token,
            lost: None,
            resume: Some(end.min(position).max(source.from)),
        }
    }

    /// The token names the deleted topic, so it accepts no later deletion. The source's name does
    /// not accept it.
    pub fn mirror_token(topic: &SourceTopic, checkpoint: &Checkpoint) -> String {
        let id = checkpoint.topics.mirror_id.as_deref().unwrap_or("deleted");
        format!("{}@{id}", topic.route.mirror)
    }

    fn of_mirror(topic: &SourceTopic, checkpoint: &Checkpoint, accept_gaps: &[String]) -> Self {
        let (mirror, token) = (&topic.route.mirror, Self::mirror_token(topic, checkpoint));
        Self {
            kind: BreakKind::MirrorRecreated,
            what: format!(
                "`{mirror}` lacks what was mirrored so far: it was deleted, or `to` was changed"
            ),
            is_accepted: accept_gaps.contains(&token),
            token,
            lost: None,
            resume: None,
        }
    }
}

/// A source's name accepts all its gaps.
fn accepts(accept_gaps: &[String], token: &str, source: &Span) -> bool {
    accept_gaps.iter().any(|entry| entry == token || **entry == *source.partition.topic)
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { what, token, .. } = self;
        let step = match self.resume {
            Some(resume) => format!("go on at offset {resume}"),
            None => "fill it again from the source".into(),
        };
        if self.is_accepted {
            write!(f, "{what}; `run` will {step}, as `accept_gaps` allows")
        } else {
            write!(f, "{what}. To {step}, add \"{token}\" to `accept_gaps` and restart")
        }
    }
}

/// The entries of `accept_gaps` that are about this source. With any, its mirror may name an offset twice.
pub(crate) fn accepted_breaks<'a>(accept_gaps: &'a [String], source: &str) -> Vec<&'a String> {
    let ends_the_name = |rest: &str| rest.is_empty() || rest.starts_with([':', '@']);
    accept_gaps
        .iter()
        .filter(|entry| entry.strip_prefix(source).is_some_and(ends_the_name))
        .collect()
}

/// A copy that names an offset before this may be from before the source was created again or cut back.
pub(crate) fn earlier_source_before(accept_gaps: &[String], source: &Partition) -> Position {
    let mut before = Position::default();
    for entry in accepted_breaks(accept_gaps, &source.topic) {
        before = before.max(match Provenance::parse(entry) {
            Some(token) => Position::before(token.offset_in(source).unwrap_or_default()),
            None => Position::MAX,
        });
    }
    before
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::testing::{COMPACTED, described, topic};
    use crate::protocol::TopicStamp;

    /// The source holds offsets 10 to 19, and both topics have their names as ids.
    fn judge(checkpoint: &Checkpoint, epoch_end: Option<(i32, i64)>, accept: &str) -> Continuity {
        let topic = topic(&[], &[]);
        let (from, to) = (Position::before(10), Position::before(20));
        let bounds = Bounds {
            source: Span { partition: topic.partition(0), from, to },
            epoch_end: epoch_end.map(|(epoch, end)| EpochEnd { epoch, end: Position::before(end) }),
            mirror_end: None,
        };
        Continuity::judge(&topic, checkpoint, &bounds, &[accept.into()])
    }

    fn checkpoint(offset: i64, source_id: &str, mirror_id: &str) -> Checkpoint {
        let topics = TopicStamp {
            source_id: Some(source_id.into()),
            mirror_id: Some(mirror_id.into()),
            mirror_use: MirrorUse::Used,
            ..TopicStamp::default()
        };
        Checkpoint { leader_epoch: Some(3), topics, ..Checkpoint::at(Position::before(offset)) }
    }

    #[test]
    fn each_break_has_its_token_and_its_place_to_go_on() {
        use BreakKind::{Expired, MirrorRecreated, SourceRecreated, Truncated};
        let at = |offset| checkpoint(offset, "s", "s.mirror");
        let cases = [
            (at(10), None, None),
            (at(20), None, None),
            (at(15), Some((3, 15)), None),
            (at(9), None, Some((Expired, "s:0:9", Some(10)))),
            (at(21), None, Some((Truncated, "s:0:21", Some(20)))),
            (at(15), Some((3, 12)), Some((Truncated, "s:0:15", Some(12)))),
            (at(15), Some((2, 12)), Some((Truncated, "s:0:15", Some(12)))),
            (at(15), Some((2, 20)), Some((Truncated, "s:0:15", Some(15)))),
            (at(15), Some((3, 4)), Some((Truncated, "s:0:15", Some(10)))),
            (checkpoint(15, "old", "s.mirror"), None, Some((SourceRecreated, "s@s", Some(10)))),
            (checkpoint(15, "s", "old"), None, Some((MirrorRecreated, "s.mirror@old", None))),
            (checkpoint(2, "old", "old"), None, Some((MirrorRecreated, "s.mirror@old", None))),
        ];
        for (checkpoint, epoch_end, expected) in cases {
            let Continuity::Broken(found) = judge(&checkpoint, epoch_end, "other") else {
                assert_eq!(expected, None, "{checkpoint:?}");
                continue;
            };
            let resume = found.resume().map(Position::next_offset);
            assert_eq!(Some((found.kind(), found.token(), resume)), expected, "{checkpoint:?}");
            assert!(!found.is_accepted() && found.to_string().contains(found.token()));

            let is_accepted_by = |entry| match judge(&checkpoint, epoch_end, entry) {
                Continuity::Broken(found) => found.is_accepted(),
                Continuity::Continues => panic!("accepting a break does not hide it"),
            };
            assert!(is_accepted_by(found.token()));
            assert_eq!(is_accepted_by("s"), found.kind() != MirrorRecreated);
        }
    }

    #[test]
    fn a_token_puts_only_the_offsets_before_it_in_doubt() {
        let before = |entry: &str| {
            earlier_source_before(&[entry.into()], &Partition::new("s", 0)).next_offset()
        };
        assert_eq!(
            ["s:0:15", "s:1:15", "other", "s@id", "s"].map(before),
            [15, 0, 0, i64::MAX, i64::MAX]
        );
    }

    #[test]
    fn an_epoch_that_compaction_may_have_emptied_is_no_truncation() {
        let topic = topic(COMPACTED, COMPACTED);
        let (from, to) = (Position::before(10), Position::before(20));
        let bounds = Bounds {
            source: Span { partition: topic.partition(0), from, to },
            epoch_end: Some(EpochEnd { epoch: 2, end: Position::before(15) }),
            mirror_end: None,
        };
        let found = Continuity::judge(&topic, &checkpoint(15, "s", "s.mirror"), &bounds, &[]);
        assert!(matches!(found, Continuity::Continues), "{found:?}");
    }

    #[test]
    fn a_mirror_counts_as_replaced_only_if_it_had_records() {
        let mut topic = topic(&[], &[]);
        let mut checkpoint = checkpoint(15, "s", "old");
        let is_broken = |topic: &_, checkpoint: &_, end, accept: &str| {
            let end = Some(Position::before(end));
            Break::mirror_recreated(topic, checkpoint, end, &[accept.into()]).is_some()
        };
        checkpoint.topics.mirror_use = MirrorUse::Unused;
        assert!(!is_broken(&topic, &checkpoint, 0, ""));
        checkpoint.topics.mirror_use = MirrorUse::Unknown;
        assert!(!is_broken(&topic, &checkpoint, 0, ""));
        assert!(is_broken(&topic, &checkpoint, 0, "s.mirror@old"));

        // Without topic ids, only an empty mirror tells.
        let mut mirror = described("s.mirror", &[]);
        mirror.info.id = None;
        topic.mirror = Some(mirror);
        checkpoint.topics.mirror_use = MirrorUse::Used;
        assert!(is_broken(&topic, &checkpoint, 0, ""));
        assert!(!is_broken(&topic, &checkpoint, 1, ""));
    }
}
