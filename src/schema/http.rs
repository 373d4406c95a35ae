//! One request to a registry: its nodes, its credentials, and what its answers mean.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Certificate, Identity, Method, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::oauth::TokenSource;
use crate::record::excerpt;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, so that a node that is off does not use up a command's time for the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
#[error("{0} {1}: 403 Forbidden; check the credentials")]
pub(super) struct Forbidden(Method, Url);

#[derive(Debug, thiserror::Error)]
#[error("{0} {1}: 404 Not Found, and not from a registry; check the URL")]
pub(super) struct NoSuchRoute(Method, Url);

/// The registry has understood the request, and will not or cannot do that.
#[derive(Debug, thiserror::Error)]
#[error("{method} {url}: {status}{reason}")]
pub(super) struct Rejected {
    method: Method,
    url: Url,
    pub status: StatusCode,
    reason: String,
}

/// Whether asking again would get the same answer.
pub(super) fn is_refusal(error: &anyhow::Error) -> bool {
    error.is::<Forbidden>() || error.is::<NoSuchRoute>() || error.is::<Rejected>()
}

pub(crate) enum Credentials {
    None,
    Basic { username: String, password: String },
    Bearer(String),
    OAuth(Arc<TokenSource>),
}

pub(crate) struct RegistrySettings {
    /// Of one or more nodes, without user name and password.
    pub urls: Vec<Url>,
    pub credentials: Credentials,
    /// Sent with every request.
    pub headers: HeaderMap,
    pub ca_pem: Option<String>,
    /// A client certificate and its PKCS #8 key.
    pub identity_pem: Option<(String, String)>,
    /// How long "not found" is doubted.
    pub grace: Duration,
}

/// What follows a registry's URL.
#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub path: &'a [&'a str],
    pub query: Option<(&'a str, &'a str)>,
}

impl<'a> Route<'a> {
    pub fn to(path: &'a [&'a str]) -> Self {
        Self { path, query: None }
    }
}

/// How much a node's answer tells, the least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Failure,
    Refusal,
    NotFound,
    Found,
}

impl Worth {
    fn of<T>(answer: &anyhow::Result<Option<T>>) -> Self {
        match answer {
            Ok(Some(_)) => Self::Found,
            Ok(None) => Self::NotFound,
            Err(error) if is_refusal(error) => Self::Refusal,
            Err(_) => Self::Failure,
        }
    }
}

pub(super) struct Http {
    client: reqwest::Client,
    pub settings: RegistrySettings,
    /// The node that gave the last answer that counted, and is asked first.
    current: AtomicUsize,
    /// For each node, until when its `Retry-After` lasts.
    quiet_until: Mutex<Vec<Option<Instant>>>,
    /// Answers that were found, not found, and errors.
    pub requests: [AtomicU64; 3],
    pub last_error: Mutex<Option<String>>,
}

impl Http {
    pub fn new(settings: RegistrySettings) -> anyhow::Result<Self> {
        let mut http = reqwest::Client::builder()
            .default_headers(settings.headers.clone())
            .timeout(REQUEST_TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(format!("metamirror/{}", crate::version::VERSION));
        if let Some(pem) = &settings.ca_pem {
            let authorities =
                Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
            http = http.tls_certs_merge(authorities.context("`ca_file` holds no PEM certificate")?);
        }
        if let Some((certificate, key)) = &settings.identity_pem {
            let identity = Identity::from_pkcs8_pem(certificate.as_bytes(), key.as_bytes());
            http = http.identity(identity.context(
                "`cert_file` and `key_file` must be a PEM certificate and its PKCS #8 key",
            )?);
        }
        Ok(Self {
            client: http.build()?,
            current: AtomicUsize::new(0),
            quiet_until: Mutex::new(vec![None; settings.urls.len()]),
            settings,
            requests: Default::default(),
            last_error: Mutex::new(None),
        })
    }

    pub fn current_url(&self) -> &Url {
        &self.settings.urls[self.current.load(Ordering::Relaxed)]
    }

    pub async fn get<T: DeserializeOwned>(&self, route: Route<'_>) -> anyhow::Result<Option<T>> {
        self.request(Method::GET, route, None).await
    }

    /// Tries each node once, since one may be off or lag behind the others. `None` is the registry's
    /// own "not found".
    pub async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        route: Route<'_>,
        body: Option<&Value>,
    ) -> anyhow::Result<Option<T>> {
        let (first, count) = (self.current.load(Ordering::Relaxed), self.settings.urls.len());
        let mut best = None;
        for node in (first..count).chain(0..first) {
            if self.quiet_until.lock()[node].is_some_and(|until| Instant::now() < until) {
                continue;
            }
            let answer = self.ask(node, method.clone(), route, body).await;
            let kind = answer.as_ref().map_or(2, |found| usize::from(found.is_none()));
            self.requests[kind].fetch_add(1, Ordering::Relaxed);
            let worth = Worth::of(&answer);
            if best.as_ref().is_none_or(|best| worth > Worth::of(best)) {
                best = Some(answer);
                self.current.store(node, Ordering::Relaxed);
            }
            if worth == Worth::Found {
                break;
            }
        }
        let answer = best.unwrap_or_else(|| {
            Err(anyhow!("the registry has asked for a pause, with Retry-After"))
        });
        *self.last_error.lock() = answer.as_ref().err().map(|error| format!("{error:#}"));
        answer
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        node: usize,
        method: Method,
        route: Route<'_>,
        body: Option<&Value>,
    ) -> anyhow::Result<Option<T>> {
        let mut url = self.settings.urls[node].clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("the URL has no path"))?
            .pop_if_empty()
            .extend(route.path);
        // Old records still need the versions that are soft-deleted.
        if route.path.first() == Some(&"subjects") {
            url.query_pairs_mut().append_pair("deleted", "true");
        }
        if let Some((name, value)) = route.query {
            url.query_pairs_mut().append_pair(name, value);
        }
        let mut request = self
            .client
            .request(method.clone(), url.clone())
            .header("Accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(body) = body {
            request = request
                .header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")
                .body(body.to_string());
        }
        let request = match &self.settings.credentials {
            Credentials::None => request,
            Credentials::Basic { username, password } => {
                request.basic_auth(username, Some(password))
            }
            Credentials::Bearer(token) => request.bearer_auth(token),
            Credentials::OAuth(tokens) => request.bearer_auth(tokens.token().await?.value),
        };
        let mut response = request.send().await?;
        if let Some(pause) = retry_after(&response) {
            self.quiet_until.lock()[node] = Some(Instant::now() + pause.min(MAX_RETRY_AFTER));
        }
        let status = response.status();
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                bail!("the answer to {method} {url} is larger than 16 MiB");
            }
        }
        match status {
            StatusCode::OK => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| anyhow!("the answer to {method} {url} is not a registry's")),
            StatusCode::NOT_FOUND if is_not_found(&body) => Ok(None),
            StatusCode::NOT_FOUND => bail!(NoSuchRoute(method, url)),
            StatusCode::FORBIDDEN => bail!(Forbidden(method, url)),
            StatusCode::UNAUTHORIZED => bail!("{method} {url}: {status}; check the credentials"),
            StatusCode::BAD_REQUEST
            | StatusCode::METHOD_NOT_ALLOWED
            | StatusCode::CONFLICT
            | StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::NOT_IMPLEMENTED => {
                bail!(Rejected { method, url, status, reason: reason_in(&body) })
            }
            _ => bail!("{method} {url}: {status}"),
        }
    }
}

/// Whether an error's body says that a subject, version or schema is not there.
fn is_not_found(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Error {
        error_code: u32,
    }
    serde_json::from_slice(body)
        .is_ok_and(|error: Error| (40401..40500).contains(&error.error_code))
}

/// The registry's own sentence, to follow a status.
fn reason_in(body: &[u8]) -> String {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    error["message"]
        .as_str()
        .map(|text| format!(": {}", excerpt(text.as_bytes(), 300)))
        .unwrap_or_default()
}

/// It is a number of seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response
        .headers()
        .get("Retry-After")
        .filter(|_| !response.status().is_success())?
        .to_str()
        .ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(until)
}
