//! How a reader gets schemas without blocking.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Schema;
use super::counterparts::{Counterparts, TopicSubjects};

/// The schemas of one topic. No call blocks.
pub trait Subject: Send + Sync {
    /// What has been fetched so far.
    fn known(&self) -> Arc<KnownSchemas>;

    /// Reports that `seen` lacks what a record needs, which starts a search if none is under way.
    fn search(&self, wanted: Wanted, seen: &Arc<KnownSchemas>) -> Search;
}

/// Where subjects come from: a registry or a file.
pub(crate) trait Subjects: Send + Sync {
    fn subject(&self, name: &str) -> Arc<dyn Subject>;

    /// `None` unless the target has a registry of its own.
    fn counterparts(&self, _: &TopicSubjects) -> Option<Arc<dyn Counterparts>> {
        None
    }
}

/// What a record needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wanted {
    /// This version of the subject.
    Version(i32),
    /// The schema with this id, in any subject.
    Id(i32),
    /// The schema that has this number as its id or as its version.
    Prefix(i32),
    /// Any version that is not known yet.
    Newer,
    /// The schema with this GUID, in any subject.
    Guid(u128),
    /// As `Newer`, for a value that may not be Avro at all. A subject without any version is then
    /// no reason to wait.
    Candidate,
    /// As `Id`, for the prefix of such a value.
    CandidateId(i32),
}

/// The state of the search for a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// It goes on, or has found something new: read the record again later.
    Pending,
    /// There is no such schema.
    Exhausted,
}

/// A snapshot of a topic's schemas.
#[derive(Clone, Debug, Default)]
pub struct KnownSchemas {
    pub(crate) subject: String,
    pub(crate) versions: Vec<Arc<Schema>>,
    pub(crate) elsewhere: Vec<Arc<Schema>>,
    pub(crate) guids: Vec<(u128, Arc<Schema>)>,
    pub(crate) sole: Option<Arc<Schema>>,
    /// No search can add to these.
    pub(crate) is_final: bool,
}

impl KnownSchemas {
    /// The subject's name.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// The subject's versions, newest first.
    pub fn versions(&self) -> impl Iterator<Item = &Schema> {
        self.versions.iter().map(Arc::as_ref)
    }

    /// The schema with this id, from this subject if it is there, else from another.
    pub fn by_id(&self, id: i32) -> Option<&Schema> {
        self.versions().chain(self.elsewhere.iter().map(Arc::as_ref)).find(|s| s.id == Some(id))
    }

    /// The schema with this GUID, from this subject if it is there, else from another.
    pub fn by_guid(&self, guid: u128) -> Option<&Schema> {
        let (_, schema) = self.guids.iter().find(|(known, _)| *known == guid)?;
        let in_subject =
            self.versions().find(|version| version.id.is_some() && version.id == schema.id);
        Some(in_subject.unwrap_or(schema))
    }

    /// This version of the subject.
    pub fn by_version(&self, version: i32) -> Option<&Schema> {
        self.versions().find(|schema| schema.version == Some(version))
    }

    /// The one schema that the stream uses for every record, whatever the record names.
    pub fn sole(&self) -> Option<&Schema> {
        self.sole.as_deref()
    }

    /// As they were before any version after `newest` was registered. 0 stands for no schemas at all.
    pub(crate) fn up_to(&self, newest: i32) -> Self {
        let mut known = Self { is_final: true, ..self.clone() };
        known.versions.retain(|schema| schema.version <= Some(newest));
        known.elsewhere.retain(|_| newest > 0);
        known
    }
}

/// Schemas that never change.
pub(crate) struct Fixed(pub Arc<KnownSchemas>);

impl Subject for Fixed {
    fn known(&self) -> Arc<KnownSchemas> {
        Arc::clone(&self.0)
    }

    fn search(&self, _: Wanted, _: &Arc<KnownSchemas>) -> Search {
        Search::Exhausted
    }
}

/// The `:.name:` that a subject outside the registry's default context starts with. Each context
/// has its own ids.
pub(crate) fn context_of(subject: &str) -> Option<&str> {
    let length = subject.strip_prefix(":.")?.find(':').filter(|length| *length > 0)?;
    Some(&subject[..length + 3])
}

/// A fixed list of schemas, each with its subject.
#[derive(Default)]
pub(crate) struct SchemaList(pub Vec<(String, Arc<Schema>)>);

impl Subjects for SchemaList {
    fn subject(&self, name: &str) -> Arc<dyn Subject> {
        let mut known =
            KnownSchemas { subject: name.to_owned(), is_final: true, ..KnownSchemas::default() };
        for (subject, schema) in
            self.0.iter().filter(|(other, _)| context_of(other) == context_of(name))
        {
            if let Some(guid) = schema.guid {
                known.guids.push((guid, Arc::new(schema.registered(schema.id, None))));
            }
            let list = if subject == name { &mut known.versions } else { &mut known.elsewhere };
            list.push(Arc::clone(schema));
        }
        known.versions.sort_by_key(|schema| Reverse(schema.version));
        known.elsewhere =
            known.elsewhere.iter().map(|s| Arc::new(s.registered(s.id, None))).collect();
        Arc::new(Fixed(Arc::new(known)))
    }
}
