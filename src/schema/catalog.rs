//! A registry's schemas of every type, as the documents that it stores. Each call blocks.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::http::{Http, NoSuchRoute, Route};
use super::{Reference, Registered, export};
use crate::avro::{SchemaName, context_of};
use crate::background::runtime;

pub(super) enum Catalog {
    File(Vec<Registered>),
    /// With the versions of each subject as they were last listed.
    Registry(Arc<Http>, Mutex<HashMap<String, Vec<Registered>>>),
}

impl Catalog {
    pub fn of_registry(http: &Arc<Http>) -> Self {
        Self::Registry(Arc::clone(http), Mutex::default())
    }

    /// Oldest first, and with those that are soft-deleted.
    pub fn versions(&self, subject: &str) -> Result<Vec<Registered>> {
        let mut versions = match self {
            Self::File(all) => {
                all.iter().filter(|entry| entry.subject == subject).cloned().collect()
            }
            Self::Registry(http, listed) => {
                let known = listed.lock().get(subject).cloned().unwrap_or_default();
                let versions = runtime().block_on(export::versions(http, subject, &known))?;
                listed.lock().insert(subject.to_owned(), versions.clone());
                versions
            }
        };
        versions.sort_by_key(|entry| entry.version);
        Ok(versions)
    }

    pub fn referred_to(&self, reference: &Reference) -> Result<Option<Registered>> {
        let versions = self.versions(reference.plain_subject())?;
        Ok(versions.into_iter().find(|entry| entry.version == Some(reference.version)))
    }

    /// The versions that have this name. Other subjects than these count only where these have none.
    pub fn named(&self, name: SchemaName, subjects: &[String]) -> Result<Vec<Registered>> {
        let id = match name {
            SchemaName::Version(version) => {
                let reference = Reference { name: None, subject: subjects[0].clone(), version };
                return Ok(Vec::from_iter(self.referred_to(&reference)?));
            }
            SchemaName::Id(id) => Some(id),
            SchemaName::Guid(guid) => self.id_of(guid, &subjects[0])?,
        };
        let Some(id) = id else { return Ok(Vec::new()) };
        let with_id = |subjects: &[String]| -> Result<Vec<Registered>> {
            let mut found = Vec::new();
            for subject in subjects {
                found.extend(
                    self.versions(subject)?.into_iter().filter(|entry| entry.id == Some(id)),
                );
            }
            Ok(found)
        };
        let own = with_id(subjects)?;
        if own.is_empty() { with_id(&self.subjects_with(id, &subjects[0])?) } else { Ok(own) }
    }

    /// `None` for a file, which has no such settings.
    pub fn http(&self) -> Option<&Http> {
        match self {
            Self::File(_) => None,
            Self::Registry(http, _) => Some(http),
        }
    }

    /// An id means something only within the context of a subject.
    fn subjects_with(&self, id: i32, beside: &str) -> Result<Vec<String>> {
        let mut subjects = match self {
            Self::File(all) => {
                let is_it = |entry: &&Registered| {
                    entry.id == Some(id) && context_of(&entry.subject) == context_of(beside)
                };
                all.iter().filter(is_it).map(|entry| entry.subject.clone()).collect()
            }
            Self::Registry(http, _) => {
                let path = ["schemas", "ids", &id.to_string(), "versions"];
                let route = Route {
                    path: &path,
                    query: context_of(beside).map(|context| ("subject", context)),
                };
                let users: Vec<Reference> =
                    runtime().block_on(http.get(route))?.unwrap_or_default();
                Vec::from_iter(users.into_iter().map(|user| user.subject))
            }
        };
        subjects.sort();
        subjects.dedup();
        Ok(subjects)
    }

    fn id_of(&self, guid: u128, beside: &str) -> Result<Option<i32>> {
        match self {
            Self::File(all) => {
                Ok(all.iter().find(|entry| entry.guid() == Some(guid)).and_then(|entry| entry.id))
            }
            Self::Registry(http, _) => {
                let path = ["schemas", "guids", &uuid::Uuid::from_u128(guid).to_string(), "ids"];
                match runtime().block_on(http.get::<Vec<IdInContext>>(Route::to(&path))) {
                    Err(error) if error.is::<NoSuchRoute>() => Ok(None),
                    ids => Ok(IdInContext::beside(&ids?.unwrap_or_default(), beside)),
                }
            }
        }
    }
}

#[derive(serde::Deserialize)]
pub(super) struct IdInContext {
    context: String,
    id: i32,
}

impl IdInContext {
    /// The id in the context of this subject.
    pub fn beside(ids: &[Self], subject: &str) -> Option<i32> {
        let context = context_of(subject).map_or(".", |prefix| prefix.trim_matches(':'));
        ids.iter().find(|id| id.context == context).map(|id| id.id)
    }
}
