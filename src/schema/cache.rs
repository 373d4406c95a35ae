//! Caches a registry's schemas and its misses, and fetches in the background.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;

use super::FULL_LISTING;
use super::client::Client;
use super::http::{Http, RegistrySettings, Route};
use crate::avro::{KnownSchemas, Schema, Search, Subject, Wanted};
use crate::background::runtime;

/// Guessing needs the newest version even when an older one fits, so subjects are listed again.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
/// After one grace period has run out, a subject gets no other for this long. Otherwise records
/// with many different wrong ids would stall their partition for a grace period each.
const GRACE_COOLDOWN: Duration = Duration::from_secs(60);
const MAX_MISS_LIFETIME: Duration = Duration::from_secs(30);
const MAX_MISSES: usize = 1024;
const CONCURRENT_FETCHES: usize = 8;

pub(crate) struct Registry {
    client: Arc<Client>,
    subjects: Mutex<HashMap<String, Arc<CachedSubject>>>,
}

impl Registry {
    /// Labels for [`Self::request_counts`].
    pub const RESULTS: [&'static str; 3] = ["ok", "not_found", "error"];

    pub fn new(settings: RegistrySettings) -> anyhow::Result<Self> {
        Ok(Self { client: Arc::new(Client::new(Http::new(settings)?)), subjects: Mutex::default() })
    }

    pub(super) fn http(&self) -> &Arc<Http> {
        &self.client.http
    }

    pub fn url(&self) -> &str {
        self.client.http.current_url().as_str()
    }

    pub fn subject(&self, name: &str) -> Arc<dyn Subject> {
        let create = |this: &Weak<CachedSubject>| CachedSubject {
            this: this.clone(),
            name: name.to_owned(),
            client: Arc::clone(&self.client),
            listed: tokio::sync::Mutex::new(false),
            state: Mutex::new(SubjectState {
                known: Arc::new(KnownSchemas {
                    subject: name.to_owned(),
                    ..KnownSchemas::default()
                }),
                searches: HashMap::new(),
                grace_ran_out: None,
            }),
        };
        self.subjects
            .lock()
            .entry(name.to_owned())
            .or_insert_with(|| Arc::new_cyclic(create))
            .clone()
    }

    /// Asks once, without retries, for a subject's version numbers.
    pub fn probe(&self, subject: &str) -> anyhow::Result<Vec<i32>> {
        let answer =
            runtime().block_on(self.client.http.get(Route::to(&["subjects", subject, "versions"])));
        Ok(answer?.unwrap_or_default())
    }

    /// Every version of every subject, as the text of a `schemas.file`, and how many there are.
    pub fn export(&self) -> anyhow::Result<(String, usize)> {
        let all = runtime().block_on(super::export::all_schemas(&self.client.http))?;
        Ok((serde_json::to_string_pretty(&all)?, all.len()))
    }

    pub fn request_counts(&self) -> [u64; 3] {
        self.client.http.requests.each_ref().map(|count| count.load(Ordering::Relaxed))
    }

    /// Ends the requests that are being repeated, once no reader waits for them any more.
    pub fn close(&self) {
        self.client.close();
    }

    /// Why the latest request failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.client.http.last_error.lock().clone()
    }
}

struct CachedSubject {
    this: Weak<Self>,
    name: String,
    client: Arc<Client>,
    /// Held while listing. True once the subject has been listed.
    listed: tokio::sync::Mutex<bool>,
    state: Mutex<SubjectState>,
}

struct SubjectState {
    known: Arc<KnownSchemas>,
    searches: HashMap<Wanted, SearchState>,
    grace_ran_out: Option<Instant>,
}

enum SearchState {
    Searching,
    /// A miss first serves only the record that waited for it, so a lone record always gets a
    /// fresh answer. While more keep coming its lifetime grows, so a flood costs few requests.
    Missed {
        at: Instant,
        lifetime: Duration,
        claimed: bool,
    },
}

impl Subject for CachedSubject {
    fn known(&self) -> Arc<KnownSchemas> {
        Arc::clone(&self.state.lock().known)
    }

    fn search(&self, wanted: Wanted, seen: &Arc<KnownSchemas>) -> Search {
        const SECOND: Duration = Duration::from_secs(1);
        let mut state = self.state.lock();
        if !Arc::ptr_eq(seen, &state.known) {
            return Search::Pending;
        }
        let may_doubt = state.grace_ran_out.is_none_or(|at| at.elapsed() > GRACE_COOLDOWN)
            && !matches!(wanted, Wanted::CandidateId(_))
            && (!matches!(wanted, Wanted::Newer | Wanted::Candidate) || seen.versions.is_empty());
        let (grace, lifetime) = match state.searches.get_mut(&wanted) {
            Some(SearchState::Searching) => return Search::Pending,
            Some(SearchState::Missed { at, lifetime, claimed }) => {
                let age = at.elapsed();
                if age < *lifetime || (!std::mem::replace(claimed, true) && age < MAX_MISS_LIFETIME)
                {
                    *claimed = true;
                    return Search::Exhausted;
                }
                let is_flood = age < *lifetime + SECOND;
                (
                    Duration::ZERO,
                    if is_flood {
                        (*lifetime * 4).clamp(SECOND, MAX_MISS_LIFETIME)
                    } else {
                        Duration::ZERO
                    },
                )
            }
            None if may_doubt => (self.client.http.settings.grace, Duration::ZERO),
            None => (Duration::ZERO, Duration::ZERO),
        };
        if state.searches.len() >= MAX_MISSES {
            state.searches.retain(|_, progress| matches!(progress, SearchState::Searching));
        }
        state.searches.insert(wanted, SearchState::Searching);
        if let Some(this) = self.this.upgrade() {
            self.client.spawn(this.pursue(wanted, grace, lifetime));
        }
        Search::Pending
    }
}

impl CachedSubject {
    async fn pursue(self: Arc<Self>, wanted: Wanted, grace: Duration, lifetime: Duration) {
        let mut found = self.look(wanted).await;
        for pause in [grace / 4, grace * 3 / 4] {
            if !found && !pause.is_zero() {
                tokio::time::sleep(pause).await;
                found = self.look(wanted).await;
            }
        }
        let mut state = self.state.lock();
        let at = Instant::now();
        if found {
            state.searches.remove(&wanted);
        } else {
            state.searches.insert(wanted, SearchState::Missed { at, lifetime, claimed: false });
            state.grace_ran_out = if grace.is_zero() { state.grace_ran_out } else { Some(at) };
        }
    }

    /// Asks the registry. Returns whether a reader now has something new to try.
    async fn look(&self, wanted: Wanted) -> bool {
        let before = self.known();
        // Nothing says that such a topic is Avro, so it need not have an ACL on a subject.
        if wanted == Wanted::Candidate
            && before.versions.is_empty()
            && !self.client.may_list(&self.name).await
        {
            return false;
        }
        let fetched = match wanted {
            Wanted::Id(id) | Wanted::Prefix(id) | Wanted::CandidateId(id)
                if before.by_id(id).is_none() =>
            {
                self.client.by_id(id, &self.name).await
            }
            Wanted::Guid(guid) => self.client.by_guid(guid, &self.name).await,
            _ => None,
        };
        // A wrong id says nothing new about a subject that is known to have versions.
        let is_wrong_id = fetched.is_none()
            && matches!(wanted, Wanted::Id(_) | Wanted::Guid(_) | Wanted::CandidateId(_));
        // The schema is all that a candidate needs. Without it, its prefix may be a version, so a
        // subject that is forbidden is waited for.
        let is_enough = fetched.is_some() && matches!(wanted, Wanted::CandidateId(_));
        if !is_enough && (!is_wrong_id || before.versions.is_empty()) {
            self.list().await;
        }
        // Apicurio 3 lists only 500 versions.
        if let Wanted::Version(version) | Wanted::Prefix(version) = wanted {
            let _listing = self.listed.lock().await;
            let known = self.known();
            let is_likely =
                wanted == Wanted::Version(version) || known.versions.len() >= FULL_LISTING;
            if is_likely && version > 0 && known.by_version(version).is_none() {
                self.publish(
                    self.client.by_version(&self.name, version).await.into_iter().collect(),
                );
            }
        }
        // An id's version is learnt from the listing, so the id is published only after that.
        if let Some(schema) = fetched.map(Arc::new) {
            let mut state = self.state.lock();
            let known = Arc::make_mut(&mut state.known);
            match wanted {
                Wanted::Guid(guid) => known.guids.push((guid, schema)),
                _ => known.elsewhere.push(schema),
            }
        }
        let known = self.known();
        let has_grown = known.versions.len() > before.versions.len();
        match wanted {
            Wanted::Version(version) => known.by_version(version).is_some(),
            Wanted::Id(id) => known.by_id(id).is_some(),
            Wanted::Prefix(id) | Wanted::CandidateId(id) => has_grown || known.by_id(id).is_some(),
            Wanted::Guid(guid) => known.by_guid(guid).is_some(),
            Wanted::Newer | Wanted::Candidate => has_grown,
        }
    }

    /// Fetches the versions that are new, and publishes them all at once.
    async fn list(&self) {
        let mut listed = self.listed.lock().await;
        let known = self.known();
        let mut versions = self.client.versions(&self.name).await;
        versions.retain(|version| known.by_version(*version).is_none());
        let fetches = futures::stream::iter(versions)
            .map(|version| self.client.by_version(&self.name, version));
        let fetched: Vec<_> = fetches.buffered(CONCURRENT_FETCHES).collect().await;
        self.publish(fetched.into_iter().flatten().collect());
        if !std::mem::replace(&mut *listed, true) {
            self.keep_listing();
        }
    }

    fn publish(&self, fetched: Vec<Schema>) {
        if !fetched.is_empty() {
            let mut state = self.state.lock();
            let versions = &mut Arc::make_mut(&mut state.known).versions;
            versions.extend(fetched.into_iter().map(Arc::new));
            versions.sort_by_key(|schema| Reverse(schema.version()));
        }
    }

    fn keep_listing(&self) {
        let this = self.this.clone();
        self.client.spawn(async move {
            loop {
                tokio::time::sleep(RELIST_INTERVAL).await;
                let Some(subject) = this.upgrade() else { return };
                subject.list().await;
            }
        });
    }
}
