//! Fetches all that a registry holds, one version at a time. Confluent's `GET /schemas` would stop at
//! 1,000 entries, and leave out what is soft-deleted.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;

use super::http::{Http, Route};
use super::{FULL_LISTING, Registered};

const CONCURRENT_SUBJECTS: usize = 8;
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);
const BACKOFF: Duration = Duration::from_millis(500);

pub(super) async fn all_schemas(http: &Http) -> Result<Vec<Registered>> {
    let mut unfetched = subjects(http).await?;
    let (mut all, mut fetched) = (Vec::new(), BTreeSet::new());
    // A reference may lead into a context that the listing leaves out.
    while !unfetched.is_empty() {
        let fetches = futures::stream::iter(&unfetched).map(|subject| versions(http, subject, &[]));
        all.extend(fetches.buffered(CONCURRENT_SUBJECTS).try_concat().await?);
        fetched.append(&mut unfetched);
        for reference in all.iter().flat_map(|schema| schema.references.iter().flatten()) {
            let subject = reference.plain_subject();
            unfetched.extend((!fetched.contains(subject)).then(|| subject.to_owned()));
        }
    }
    Ok(all)
}

/// A registry that does not page gives the same answer twice.
async fn subjects(http: &Http) -> Result<BTreeSet<String>> {
    let mut subjects = BTreeSet::new();
    loop {
        let (count, offset) = (subjects.len(), subjects.len().to_string());
        let route =
            Route { path: &["subjects"], query: (count > 0).then_some(("offset", &offset)) };
        subjects.extend(get::<Vec<String>>(http, route).await?.unwrap_or_default());
        if subjects.len() == count {
            return Ok(subjects);
        }
    }
}

/// Those among `known` are not fetched again, since a version never changes.
pub(super) async fn versions(
    http: &Http,
    subject: &str,
    known: &[Registered],
) -> Result<Vec<Registered>> {
    let version = async |number: i32| -> Result<Option<Registered>> {
        if let Some(found) = known.iter().find(|entry| entry.version == Some(number)) {
            return Ok(Some(found.clone()));
        }
        let path = ["subjects", subject, "versions", &number.to_string()];
        let found: Option<Registered> = get(http, Route::to(&path)).await?;
        Ok(found.map(|found| Registered {
            subject: subject.into(),
            version: Some(number),
            ..found.beside(subject)
        }))
    };
    let listed: Vec<i32> =
        get(http, Route::to(&["subjects", subject, "versions"])).await?.unwrap_or_default();
    let mut all = Vec::new();
    for number in &listed {
        all.push(version(*number).await?.with_context(|| {
            format!("version {number} of `{subject}` is listed, and not found")
        })?);
    }
    let mut last = listed.iter().max().copied().unwrap_or(0);
    while listed.len() >= FULL_LISTING
        && let Some(next) = version(last.saturating_add(1)).await?
    {
        all.push(next);
        last += 1;
    }
    Ok(all)
}

async fn get<T: DeserializeOwned>(http: &Http, route: Route<'_>) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        match http.get(route).await {
            Err(_) if began.elapsed() < RETRY_TIMEOUT => tokio::time::sleep(BACKOFF).await,
            answer => return answer,
        }
    }
}
