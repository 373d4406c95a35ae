//! The Schema Registry's REST API. Each call goes on until the registry has answered.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::catalog::IdInContext;
use super::http::{Forbidden, Http, NoSuchRoute, Route};
use super::{MAX_REFERENCES, Registered, context_of};
use crate::avro::Schema;
use crate::background::runtime;
use crate::throttle::warn_throttled;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// Which error also means "not found", beside the registry's own answer.
#[derive(Clone, Copy)]
enum Absence<'a> {
    Stated,
    Forbidden,
    /// Not every registry has every route.
    NoSuchRoute,
    /// Redpanda answers 403 for a schema that does not exist. That is the likely cause as long as
    /// the same credentials can list this subject.
    ForbiddenBeside(&'a str),
}

pub(super) struct Client {
    pub http: Arc<Http>,
    is_closed: watch::Sender<bool>,
}

impl Client {
    pub fn new(http: Http) -> Self {
        Self { http: Arc::new(http), is_closed: watch::Sender::new(false) }
    }

    /// Runs calls in the background until they end, or the client is closed.
    pub fn spawn(&self, calls: impl Future<Output = ()> + Send + 'static) {
        let mut is_closed = self.is_closed.subscribe();
        runtime().spawn(async move {
            tokio::select! { () = calls => {}, _ = is_closed.wait_for(|is_closed| *is_closed) => {} }
        });
    }

    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// The subject's version numbers, soft-deleted ones included: old records still need them.
    pub async fn versions(&self, subject: &str) -> Vec<i32> {
        self.get(&["subjects", subject, "versions"]).await.unwrap_or_default()
    }

    /// False if the subject is not there, or is not for this caller to see.
    pub async fn may_list(&self, subject: &str) -> bool {
        let path = ["subjects", subject, "versions"];
        self.get_unless::<Vec<i32>>(Route::to(&path), Absence::Forbidden).await.is_some()
    }

    pub async fn by_version(&self, subject: &str, version: i32) -> Option<Schema> {
        let registered = self.registered(subject, version).await?;
        let registered = Registered { version: Some(version), ..registered };
        self.compile(registered, &format!("version {version} of `{subject}`")).await
    }

    pub async fn by_id(&self, id: i32, subject: &str) -> Option<Schema> {
        let registered = self.get_schema(&["schemas", "ids", &id.to_string()], subject).await?;
        self.compile(Registered { id: Some(id), version: None, ..registered }, &format!("id {id}"))
            .await
    }

    pub async fn by_guid(&self, guid: u128, subject: &str) -> Option<Schema> {
        let guid = uuid::Uuid::from_u128(guid).to_string();
        let mut registered: Registered =
            self.get_schema(&["schemas", "guids", &guid], subject).await?;
        if registered.id.is_none() {
            let path = ["schemas", "guids", &guid, "ids"];
            let ids: Vec<IdInContext> =
                self.get_unless(Route::to(&path), Absence::NoSuchRoute).await.unwrap_or_default();
            registered.id = IdInContext::beside(&ids, subject);
        }
        self.compile(Registered { version: None, ..registered }, &format!("with GUID {guid}")).await
    }

    /// An id means something only within the subject's context.
    async fn get_schema(&self, path: &[&str], subject: &str) -> Option<Registered> {
        let route = Route { path, query: context_of(subject).map(|context| ("subject", context)) };
        let found: Registered = self.get_unless(route, Absence::ForbiddenBeside(subject)).await?;
        Some(found.beside(subject))
    }

    async fn registered(&self, subject: &str, version: i32) -> Option<Registered> {
        let found: Registered =
            self.get(&["subjects", subject, "versions", &version.to_string()]).await?;
        Some(found.beside(subject))
    }

    /// A schema that cannot be used counts as not found: waiting would not mend it.
    async fn compile(&self, registered: Registered, name: &str) -> Option<Schema> {
        let compiled = async {
            let mut fetched = Vec::new();
            while let Some(reference) = registered.first_unfetched(&fetched).cloned() {
                if fetched.len() >= MAX_REFERENCES {
                    return Err(format!("it has more than {MAX_REFERENCES} references"));
                }
                let found = self.registered(&reference.subject, reference.version).await;
                let found = found.ok_or_else(|| {
                    format!("its reference to `{}` is not found", reference.subject)
                })?;
                fetched.push((reference, found));
            }
            registered.compile(fetched)
        };
        let warn = |error: &String| {
            warn_throttled!(name, "unusable", "cannot use schema {name}: {}", error.escape_debug())
        };
        compiled.await.inspect_err(warn).ok()
    }

    /// Retries until the registry gives an answer. Only its own "not found" is `None`: a refusal
    /// or a proxy's error says nothing about the schema, and must not make dead letters.
    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Option<T> {
        self.get_unless(Route::to(path), Absence::Stated).await
    }

    /// As `get`, but with another sign of "not found".
    async fn get_unless<T: DeserializeOwned>(
        &self,
        route: Route<'_>,
        absence: Absence<'_>,
    ) -> Option<T> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            match self.http.get(route).await {
                Ok(answer) => return answer,
                Err(error) if self.shows(absence, &error).await => return None,
                Err(error) => {
                    warn_throttled!("registry", "request", "schema registry: {error:#}; retrying")
                }
            }
            tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    async fn shows(&self, absence: Absence<'_>, error: &anyhow::Error) -> bool {
        match absence {
            Absence::Stated => false,
            Absence::Forbidden => error.is::<Forbidden>(),
            Absence::NoSuchRoute => error.is::<NoSuchRoute>(),
            Absence::ForbiddenBeside(subject) => {
                let path = ["subjects", subject, "versions"];
                error.is::<Forbidden>()
                    && matches!(self.http.get::<Vec<i32>>(Route::to(&path)).await, Ok(Some(_)))
            }
        }
    }
}
