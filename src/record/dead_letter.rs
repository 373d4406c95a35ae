//! Why a record is set aside, and how it is written to and read from a dead-letter topic.

use std::borrow::Cow;
use std::fmt;

use super::{Header, Provenance, Record, TOPOLOGY_HEADER};

const TOPIC: &str = "__streams.errors.topic";
const PARTITION: &str = "__streams.errors.partition";
const OFFSET: &str = "__streams.errors.offset";
const MESSAGE: &str = "__streams.errors.message";
const EXCEPTION: &str = "__streams.errors.exception";
/// The source record's timestamp, where the dead letter could not carry it as its own.
const TIMESTAMP: &str = "metamirror.timestamp";
/// Marks a dead letter that holds none of the source record's data.
const POINTER: &str = "metamirror.pointer";

/// The mirror that the record was meant for, and the source's cluster. Two clusters can have a topic
/// of one name, and their topologies one dead-letter topic.
const MIRROR: &str = "metamirror.mirror";
const CLUSTER_ID: &str = "metamirror.cluster-id";
/// The source's topic id, which tells it from a later topic of its name.
const SOURCE_ID: &str = "metamirror.source-id";

const MAX_MESSAGE_BYTES: usize = 1024;
/// How long a dead letter must stay after it is written, for a person to see and replay it.
pub(crate) const MIN_LIFETIME_MS: i64 = 7 * 86_400_000;

/// The closed list of reasons for a dead letter. An outage is never one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Reason {
    /// The value starts as an envelope and then breaks.
    MalformedEnvelope,
    /// The value does not fit its Avro schema.
    MalformedAvro,
    /// An id, timestamp or schema reference is there but cannot be read.
    BadMetadata,
    /// The record's schema is not known.
    UnknownSchema,
    /// No reader found an id, and the stream does not derive one.
    MissingId,
    /// A custom reader or step returned an error or panicked.
    ProcessingFailed,
    /// The mirror record is larger than the mirror topic allows.
    RecordTooLarge,
    /// The timestamp is outside what the mirror topic allows.
    InvalidTimestamp,
    /// The broker refused the record, for instance for having no key on a compacted topic.
    InvalidRecord,
    /// The record names no schema, and the versions that fit it read it differently.
    AmbiguousSchema,
    /// A producer has written its key straight to the compacted mirror, and it would replace that value.
    Overtaken,
}

impl Reason {
    pub(crate) const ALL: [Self; 11] = [
        Self::MalformedEnvelope,
        Self::MalformedAvro,
        Self::BadMetadata,
        Self::UnknownSchema,
        Self::MissingId,
        Self::ProcessingFailed,
        Self::RecordTooLarge,
        Self::InvalidTimestamp,
        Self::InvalidRecord,
        Self::AmbiguousSchema,
        Self::Overtaken,
    ];

    /// `None` for a reason that another program has given.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.as_str() == name)
    }

    /// The name used in dead letters and metrics, such as `malformed_envelope`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MalformedEnvelope => "malformed_envelope",
            Self::MalformedAvro => "malformed_avro",
            Self::BadMetadata => "bad_metadata",
            Self::UnknownSchema => "unknown_schema",
            Self::MissingId => "missing_id",
            Self::ProcessingFailed => "processing_failed",
            Self::RecordTooLarge => "record_too_large",
            Self::InvalidTimestamp => "invalid_timestamp",
            Self::InvalidRecord => "invalid_record",
            Self::AmbiguousSchema => "ambiguous_schema",
            Self::Overtaken => "overtaken",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What is wrong with a record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Defect {
    reason: Reason,
    message: String,
}

impl Defect {
    /// The message is for a person. It is cut to 1,024 bytes, and it reaches logs and the status
    /// page, so it should not quote the payload.
    pub fn new(reason: Reason, message: impl fmt::Display) -> Self {
        let message = super::excerpt(message.to_string().as_bytes(), MAX_MESSAGE_BYTES);
        Self { reason, message }
    }

    /// A broker has refused the mirror record.
    pub(crate) fn rejected_by_mirror(reason: Reason) -> Self {
        let message = match reason {
            Reason::InvalidTimestamp => {
                "the record's timestamp lies outside what the mirror's `message.timestamp.*.max.ms` settings allow"
            }
            _ => "the mirror topic rejected the record",
        };
        Self::new(reason, message)
    }

    /// The reason.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The explanation.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// How much of the source record a dead letter carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Whole,
    /// Whole, but stamped with this time, because the topic would refuse the source's timestamp or
    /// delete the letter too soon.
    Restamped(i64),
    /// Only the reference to the source, stamped with this time: the record is too large.
    Pointer(i64),
}

/// Whose dead letter it is. Each is `None` where it is not known, or the letter does not say.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owner<'a> {
    pub mirror: Option<&'a str>,
    pub cluster_id: Option<&'a str>,
    pub source_id: Option<&'a str>,
    /// Only a topology that comes after another names itself.
    pub topology: Option<&'a str>,
}

/// The dead letter for `source`, addressed to `topic`.
pub(crate) fn write<'a>(
    source: &'a Record,
    defect: &Defect,
    form: Form,
    topic: &'a str,
    owner: Owner<'a>,
) -> Record<'a> {
    let mut letter =
        Record { topic: topic.into(), partition: source.partition, ..Record::default() };
    if !matches!(form, Form::Pointer(_)) {
        letter.key = source.key.as_deref().map(Cow::Borrowed);
        letter.value = source.value.as_deref().map(Cow::Borrowed);
        letter.headers = source.headers.iter().map(Header::borrowed).collect();
    }
    // `TOPIC` comes first: it is where `read` finds the end of the source's own headers.
    letter.headers.extend([
        Header::named(TOPIC, source.topic.as_bytes()),
        Header::new(PARTITION, source.partition.to_string()),
        Header::new(OFFSET, source.offset.to_string()),
        Header::new(MESSAGE, defect.message.as_str()),
        Header::named(EXCEPTION, defect.reason.as_str().as_bytes()),
    ]);
    for (name, value) in [
        (MIRROR, owner.mirror),
        (CLUSTER_ID, owner.cluster_id),
        (SOURCE_ID, owner.source_id),
        (TOPOLOGY_HEADER, owner.topology),
    ] {
        letter.headers.extend(value.map(|value| Header::named(name, value.as_bytes())));
    }
    letter.timestamp = match form {
        Form::Whole => source.timestamp,
        Form::Restamped(now) | Form::Pointer(now) => {
            letter.headers.push(Header::new(
                TIMESTAMP,
                source.timestamp.unwrap_or(super::NO_TIMESTAMP).to_string(),
            ));
            Some(now)
        }
    };
    if matches!(form, Form::Pointer(_)) {
        letter.headers.push(Header::new(POINTER, "true"));
    }
    letter
}

/// A dead letter, read back.
pub(crate) struct DeadLetter<'a> {
    pub source: Provenance<'a>,
    pub reason: &'a str,
    pub message: &'a str,
    letter: &'a Record<'a>,
    own_headers: usize,
}

impl<'a> DeadLetter<'a> {
    /// `None` if the record lacks a dead letter's headers.
    pub fn read(letter: &'a Record<'a>) -> Option<Self> {
        Some(Self {
            source: Provenance {
                topic: letter.header_text(TOPIC)?,
                partition: letter.header_text(PARTITION)?.parse().ok()?,
                offset: letter
                    .header_text(OFFSET)?
                    .parse()
                    .ok()
                    .filter(|o| (0..i64::MAX).contains(o))?,
            },
            reason: letter.header_text(EXCEPTION)?,
            message: letter.header_text(MESSAGE).unwrap_or_default(),
            own_headers: letter.headers.iter().rposition(|header| header.is(TOPIC))?,
            letter,
        })
    }

    /// The source record as it was consumed; `None` for a pointer.
    pub fn original(&self) -> Option<Record<'a>> {
        let (own, added) = self.letter.headers.split_at(self.own_headers);
        if added.iter().any(|header| header.is(POINTER)) {
            return None;
        }
        Some(Record {
            topic: self.source.topic.into(),
            partition: self.source.partition,
            offset: self.source.offset,
            timestamp: self.source_timestamp(),
            key: self.letter.key.as_deref().map(Cow::Borrowed),
            value: self.letter.value.as_deref().map(Cow::Borrowed),
            headers: own.iter().map(Header::borrowed).collect(),
        })
    }

    /// As [`Self::original`], but it follows a pointer. The source's record counts only if it has the
    /// pointer's timestamp, since the source may have been created again.
    pub fn resolve<E>(
        &self,
        source_record_at: impl FnOnce(i64) -> Result<Option<Record<'static>>, E>,
    ) -> Result<Option<Record<'a>>, E> {
        if let Some(original) = self.original() {
            return Ok(Some(original));
        }
        let found = source_record_at(self.source.offset)?;
        Ok(found.filter(|found| found.timestamp == self.source_timestamp()))
    }

    pub fn owner(&self) -> Owner<'a> {
        let added = &self.letter.headers[self.own_headers..];
        let text = |name| std::str::from_utf8(super::last_value(added, name)?).ok();
        Owner {
            mirror: text(MIRROR),
            cluster_id: text(CLUSTER_ID),
            source_id: text(SOURCE_ID),
            topology: text(TOPOLOGY_HEADER),
        }
    }

    /// A letter that names no mirror may be anybody's.
    pub fn may_be_for(&self, mirror: &str) -> bool {
        self.owner().mirror.is_none_or(|named| named == mirror)
    }

    pub fn source_timestamp(&self) -> Option<i64> {
        match super::last_value(&self.letter.headers[self.own_headers..], TIMESTAMP) {
            Some(text) => {
                std::str::from_utf8(text).ok()?.parse().ok().and_then(super::stored_timestamp)
            }
            None => self.letter.timestamp,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_source_comes_back_whole_even_if_it_was_a_dead_letter_itself() {
        let defect = Defect::new(Reason::MissingId, "no id");
        let mut source = Record::new("a", "v").with_key("k").with_timestamp(5);
        source = source
            .with_header(TOPIC, "older")
            .with_header(POINTER, "true")
            .with_header(MIRROR, "older.mirror");
        source.offset = 17;
        for form in [Form::Whole, Form::Restamped(99)] {
            let letter = write(&source, &defect, form, "a.dlq", Owner::default());
            let read = DeadLetter::read(&letter).unwrap();
            assert_eq!((read.reason, read.message), ("missing_id", "no id"));
            assert_eq!(read.original().unwrap(), source);
            assert!(read.may_be_for("any"));
        }
        let owner = Owner {
            mirror: Some("a.mirror"),
            cluster_id: Some("c"),
            source_id: Some("id"),
            topology: None,
        };
        let pointer = write(&source, &defect, Form::Pointer(99), "a.dlq", owner);
        let read = DeadLetter::read(&pointer).unwrap();
        assert_eq!((read.source.offset, read.original(), &pointer.value), (17, None, &None));
        assert!(read.may_be_for("a.mirror") && !read.may_be_for("other"));
    }
}
