//! Asks a provider's token endpoint for an access token.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::{Certificate, Url};
use serde_json::Value;

use super::jwt::{self, Assertion};
use crate::clock::now_ms;
use crate::record::excerpt;

pub(crate) const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// For a token that does not tell its life.
const ASSUMED_LIFE_SECONDS: f64 = 300.0;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Token {
    pub value: String,
    pub subject: String,
    pub expires_at_ms: i64,
}

pub(crate) enum Grant {
    ClientCredentials {
        id: String,
        /// Called for each request, since a secret may be rotated.
        secret: Box<dyn Fn() -> Result<String> + Send + Sync>,
    },
    JwtBearer(Assertion),
}

pub(crate) struct Provider {
    pub url: Url,
    pub grant: Grant,
    pub scope: Option<String>,
    /// The claim that names whom a token stands for.
    pub subject_claim: String,
    pub authorities: Authorities,
}

/// Whom to trust for the provider's certificate, with the authorities as PEM.
pub(crate) enum Authorities {
    System,
    Only(String),
    AlsoSystem(String),
}

impl Provider {
    pub(super) fn http_client(&self) -> Result<reqwest::Client> {
        // A redirect would carry the credentials to a place that nobody has named.
        let mut http = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        let parse = |pem: &str| {
            let found = Certificate::from_pem_bundle(pem.as_bytes()).ok();
            found
                .filter(|found| !found.is_empty())
                .context("the provider's CA is no PEM certificate")
        };
        match &self.authorities {
            Authorities::System => {}
            Authorities::Only(pem) => http = http.tls_certs_only(parse(pem)?),
            Authorities::AlsoSystem(pem) => http = http.tls_certs_merge(parse(pem)?),
        }
        Ok(http.build()?)
    }

    pub(super) async fn request_token(&self, http: &reqwest::Client) -> Result<Token> {
        crate::secret::remember_url(&self.url);
        let mut request = http.post(self.url.clone()).header("Accept", "application/json");
        let mut form = Vec::new();
        match &self.grant {
            Grant::ClientCredentials { id, secret } => {
                request = request.basic_auth(id, Some(secret()?));
                form.push(("grant_type", "client_credentials".to_owned()));
            }
            Grant::JwtBearer(assertion) => {
                form.push(("grant_type", JWT_BEARER.to_owned()));
                form.push(("assertion", assertion.text(now_ms() / 1000)?));
            }
        }
        form.extend(self.scope.clone().map(|scope| ("scope", scope)));

        let mut response = request.form(&form).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                bail!("{} answers with more than 1 MiB", self.url);
            }
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !response.status().is_success() {
            let why = excerpt(answer["error"].as_str().unwrap_or_default().as_bytes(), 100);
            bail!("{} answers {} {why}", self.url, response.status());
        }
        self.token_in(&answer).with_context(|| format!("{} gives no `access_token`", self.url))
    }

    fn token_in(&self, answer: &Value) -> Option<Token> {
        let value = answer["access_token"].as_str().or(answer["id_token"].as_str())?;
        Some(Token::new(value, &self.subject_claim, answer["expires_in"].as_f64()))
    }
}

impl Token {
    /// A JWT's own expiry counts before `life_seconds`.
    pub(super) fn new(value: &str, subject_claim: &str, life_seconds: Option<f64>) -> Self {
        let claims = jwt::claims_of(value).unwrap_or_default();
        let life_seconds = life_seconds.unwrap_or(ASSUMED_LIFE_SECONDS);
        let expires_at = claims["exp"].as_f64().unwrap_or(now_ms() as f64 / 1e3 + life_seconds);
        Self {
            value: value.to_owned(),
            subject: claims[subject_claim].as_str().unwrap_or("unknown").to_owned(),
            expires_at_ms: (expires_at * 1e3) as i64,
        }
    }
}
