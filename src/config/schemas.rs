//! Turns the keys `schemas` and `target.schemas` into registries or a list.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::error::Result;
use super::file;
use super::tree::Node;
use crate::avro::SchemaList;
use crate::oauth::{Authorities, Grant, Provider, TokenSource};
use crate::schema::{Credentials, Registry, RegistrySettings, Schemas};
use crate::{secret, text_file};

const DEFAULT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Run,
    /// A command that reads what is there already, and so need not wait for a schema to appear.
    OneOff,
}

/// These say how the source's schemas are read.
const ONLY_FOR_SOURCE: [&str; 5] =
    ["file", "subject", "namespace", "not_found_grace", "accept_missing_subjects"];

pub(super) fn schema_source(
    file: file::Schemas,
    node: &Node,
    folder: &Path,
    purpose: Purpose,
) -> Result<Schemas> {
    if file.register.is_some() {
        return Err(node.near("register").error("`register` belongs under `target.schemas`"));
    }
    match (&file.registry, read(&file.file, node.near("file"), folder)?) {
        (Some(_), Some(_)) => Err(node.error("give either `registry` or `file`")),
        (None, None) => Ok(SchemaList::default().into()),
        (None, Some(text)) => Schemas::parse(&text).map_err(|error| node.near("file").error(error)),
        (Some(_), None) => {
            let registry = Registry::new(settings(file, node, folder, purpose)?);
            Ok(registry.map_err(|error| node.error(format_args!("{error:#}")))?.into())
        }
    }
}

pub(super) fn add_target(
    schemas: Schemas,
    file: file::Schemas,
    node: &Node,
    folder: &Path,
    purpose: Purpose,
) -> Result<Schemas> {
    if let Some(key) = ONLY_FOR_SOURCE.into_iter().find(|key| node.get(key).is_some()) {
        return Err(node
            .near(key)
            .error(format_args!("`{key}` belongs under the source's `schemas`")));
    }
    let registers = file.register.unwrap_or_default();
    let schemas = schemas.with_target(
        settings(file, node, folder, purpose)?,
        registers,
        purpose == Purpose::Run,
    );
    schemas.map_err(|error| node.error(format_args!("{error:#}")))
}

fn read(path: &Option<PathBuf>, node: &Node, folder: &Path) -> Result<Option<String>> {
    let read =
        |path: &PathBuf| text_file::locate(folder, path).and_then(|path| text_file::read(&path));
    path.as_ref().map(read).transpose().map_err(|error| node.error(error))
}

fn settings(
    mut file: file::Schemas,
    node: &Node,
    folder: &Path,
    purpose: Purpose,
) -> Result<RegistrySettings> {
    let read = |path: &Option<PathBuf>, key| read(path, node.near(key), folder);
    let listed =
        file.registry.as_ref().ok_or_else(|| node.error("the key `registry` is missing"))?;
    let mut urls = parse_urls(&listed.join(",")).ok_or_else(|| {
        node.near("registry")
            .error("expected a URL that starts with `http://` or `https://`, or several")
    })?;
    for url in &mut urls {
        secret::remember_url(url);
        let decoded = |part: &str| {
            percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()
        };
        file.username =
            file.username.or_else(|| Some(decoded(url.username())).filter(|name| !name.is_empty()));
        file.password = file.password.or_else(|| url.password().map(decoded));
        // Neither can fail on an HTTP URL.
        let _ = (url.set_username(""), url.set_password(None));
    }
    if file.cert_file.is_some() != file.key_file.is_some() {
        return Err(node.error("`cert_file` and `key_file` go together"));
    }
    let ca_pem = read(&file.ca_file, "ca_file")?;
    let grace = file.not_found_grace.as_ref().map_or(DEFAULT_GRACE, |grace| grace.0);
    Ok(RegistrySettings {
        urls,
        headers: headers(&file, node.near("headers"))?,
        credentials: credentials(&file, node, ca_pem.clone())?,
        ca_pem,
        identity_pem: read(&file.cert_file, "cert_file")?.zip(read(&file.key_file, "key_file")?),
        grace: if purpose == Purpose::Run { grace } else { Duration::ZERO },
    })
}

fn headers(file: &file::Schemas, node: &Node) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, text) in file.headers.iter().flatten() {
        // Any of them may be a key. The error quotes none.
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(text.trim()).ok());
        let (name, mut value) = parsed
            .ok_or_else(|| node.near(name).error("it is no name and value of an HTTP header"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// A comma that no URL follows may belong to a password.
fn parse_urls(text: &str) -> Option<Vec<Url>> {
    let mut texts = Vec::<String>::new();
    for part in text.trim_end_matches([',', ' ']).split(',') {
        match texts.last_mut() {
            Some(last) if !part.contains("://") => *last += &format!(",{part}"),
            _ => texts.push(part.to_owned()),
        }
    }
    let is_http = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.host_str().is_some_and(|host| !host.contains(','))
    };
    texts.iter().map(|text| Url::parse(text).ok().filter(is_http)).collect()
}

fn credentials(file: &file::Schemas, node: &Node, ca_pem: Option<String>) -> Result<Credentials> {
    for value in [&file.password, &file.token, &file.client_secret].into_iter().flatten() {
        secret::remember(value);
    }
    let basic = (file.username.clone(), file.password.clone());
    let oauth = (&file.token_url, file.client_id.clone(), file.client_secret.clone());
    Ok(match (basic, file.token.clone(), oauth) {
        ((None, None), None, (None, None, None)) => Credentials::None,
        ((Some(username), Some(password)), None, (None, None, None)) => {
            Credentials::Basic { username, password }
        }
        ((None, None), Some(token), (None, None, None)) => Credentials::Bearer(token),
        ((None, None), None, (Some(url), Some(id), Some(given))) => {
            let rotated = node.near("client_secret").file().map(Path::to_owned);
            let secret = Box::new(move || match &rotated {
                Some(path) => text_file::read_value(path).map_err(anyhow::Error::msg),
                None => Ok(given.clone()),
            });
            let tokens = TokenSource::new(Provider {
                url: url.parse().map_err(|_| node.near("token_url").error("expected a URL"))?,
                grant: Grant::ClientCredentials { id, secret },
                scope: file.scope.clone(),
                subject_claim: "sub".into(),
                authorities: ca_pem.map_or(Authorities::System, Authorities::AlsoSystem),
            });
            Credentials::OAuth(tokens.map_err(|error| node.error(format_args!("{error:#}")))?)
        }
        _ => {
            return Err(node.error("give either `username` with `password`, or `token`, or `token_url` with `client_id` and `client_secret`"));
        }
    })
}
