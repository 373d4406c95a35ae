//! How a topology learns, without blocking, what the target's registry calls a schema of the source's.

use std::fmt;

/// How a record names a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SchemaName {
    Id(i32),
    /// In the stream's subject.
    Version(i32),
    Guid(u128),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum RecordPart {
    Key,
    Value,
}

/// What a record needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    Counterpart(RecordPart, SchemaName),
    /// The same, for the prefix of a key. Keys never change, so it waits unless the id is kept.
    KeptId(i32),
}

impl Need {
    pub fn part_and_name(self) -> (RecordPart, SchemaName) {
        match self {
            Self::Counterpart(part, name) => (part, name),
            Self::KeptId(id) => (RecordPart::Key, SchemaName::Id(id)),
        }
    }
}

/// The same schema in the target's registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counterpart {
    pub source_id: Option<i32>,
    pub id: i32,
    pub version: i32,
    pub guid: Option<u128>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The record must be offered again later.
    Pending,
    /// The source's registry has no such schema.
    Unknown,
    Found(Counterpart),
}

/// Those of one topic. No call blocks.
pub(crate) trait Counterparts: Send + Sync {
    /// Whether `0x00` and four bytes are a schema's id in this part of the topic's records. `None` until
    /// that is known.
    fn is_framed(&self, part: RecordPart) -> Option<bool>;
    fn find(&self, need: Need) -> Answer;
}

/// Where a topic's schemas are registered.
#[derive(Clone, Debug)]
pub(crate) struct TopicSubjects {
    pub topic: String,
    /// The stream's.
    pub subject: String,
    /// The stream names its subject itself, and so says that its values are framed.
    pub is_named: bool,
}

impl TopicSubjects {
    /// The subject under which Confluent's serializers register this part by default.
    pub fn default_for(&self, part: RecordPart) -> String {
        format!("{}-{part}", self.topic)
    }

    /// The stream's own comes first.
    pub fn of(&self, part: RecordPart) -> Vec<String> {
        let mut subjects =
            Vec::from_iter((part == RecordPart::Value).then(|| self.subject.clone()));
        subjects.push(self.default_for(part));
        subjects.dedup();
        subjects
    }

    pub fn all(&self) -> Vec<String> {
        [self.of(RecordPart::Key), self.of(RecordPart::Value)].concat()
    }
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "id {id}"),
            Self::Version(version) => write!(f, "version {version}"),
            Self::Guid(guid) => write!(f, "GUID {}", uuid::Uuid::from_u128(*guid)),
        }
    }
}
