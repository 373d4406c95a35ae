//! Makes records wait while their subject has no version at all.
//!
//! That is far more often a mistyped subject or a missing ACL than a fault of the records, and some
//! registries answer "not found" to a caller that is not authorized.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::avro::{KnownSchemas, Search, Subject, Wanted};
use crate::throttle::warn_throttled;

pub(super) struct MissingSubjects {
    accepted: Vec<String>,
    /// The subjects for which records have had to wait.
    awaited: Mutex<HashSet<String>>,
}

impl MissingSubjects {
    pub fn new(accepted: Vec<String>) -> Self {
        Self { accepted, awaited: Mutex::default() }
    }

    pub fn guard(self: &Arc<Self>, name: &str, subject: Arc<dyn Subject>) -> Arc<dyn Subject> {
        if self.accepted.iter().any(|accepted| accepted == name) {
            return subject;
        }
        Arc::new(Guarded { subject, missing: Arc::clone(self) })
    }

    pub fn why_waiting(&self, subject: &str) -> Option<String> {
        self.awaited.lock().contains(subject).then(|| advice(subject))
    }
}

fn advice(subject: &str) -> String {
    format!(
        "the subject `{subject}` has no version. Check `schemas`, `subject` and the registry's ACLs; to make dead letters of its records, add it to `schemas.accept_missing_subjects`"
    )
}

struct Guarded {
    subject: Arc<dyn Subject>,
    missing: Arc<MissingSubjects>,
}

impl Subject for Guarded {
    fn known(&self) -> Arc<KnownSchemas> {
        self.subject.known()
    }

    fn search(&self, wanted: Wanted, seen: &Arc<KnownSchemas>) -> Search {
        let search = self.subject.search(wanted, seen);
        let name = seen.subject();
        let has_versions = seen.versions().next().is_some();
        let is_candidate = matches!(wanted, Wanted::Candidate | Wanted::CandidateId(_));
        if search == Search::Pending || has_versions || is_candidate {
            return search;
        }
        self.missing.awaited.lock().insert(name.to_owned());
        warn_throttled!(name, "missing", "paused: {}", advice(name));
        Search::Pending
    }
}
