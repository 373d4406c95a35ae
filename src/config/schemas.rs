//! Turns the key `schemas` into a registry or a list.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;

use super::error::Result;
use super::file;
use super::tree::Node;
use crate::avro::SchemaList;
use crate::oauth::{Authorities, Grant, Provider, TokenSource};
use crate::schema::{self, Credentials, Registry, RegistrySettings, Schemas};
use crate::{secret, text_file};

const DEFAULT_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Run,
    /// A command that reads what is there already, and so need not wait for a schema to appear.
    OneOff,
}

pub(super) fn schema_source(
    mut file: file::Schemas,
    node: &Node,
    folder: &Path,
    purpose: Purpose,
) -> Result<Schemas> {
    let read = |path: &Option<PathBuf>, key| {
        path.as_ref()
            .map(|path| {
                text_file::locate(folder, path)
                    .and_then(|path| text_file::read(&path))
                    .map_err(|error| node.near(key).error(error))
            })
            .transpose()
    };
    let mut urls = match (&file.registry, read(&file.file, "file")?) {
        (Some(_), Some(_)) => return Err(node.error("give either `registry` or `file`")),
        (None, None) => return Ok(SchemaList::default().into()),
        (None, Some(text)) => {
            let list =
                schema::file::parse(&text).map_err(|error| node.near("file").error(error))?;
            return Ok(list.into());
        }
        (Some(listed), None) => parse_urls(&listed.join(",")).ok_or_else(|| {
            node.near("registry")
                .error("expected a URL that starts with `http://` or `https://`, or several")
        })?,
    };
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
    let registry = Registry::new(RegistrySettings {
        urls,
        credentials: credentials(&file, node, ca_pem.clone())?,
        ca_pem,
        identity_pem: read(&file.cert_file, "cert_file")?.zip(read(&file.key_file, "key_file")?),
        grace: if purpose == Purpose::Run { grace } else { Duration::ZERO },
    });
    Ok(registry.map_err(|error| node.error(format_args!("{error:#}")))?.into())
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
