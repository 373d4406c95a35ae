//! A subject's compatibility level and its mode.

use anyhow::Result;
use reqwest::Method;
use serde_json::{Value, json};

use super::registries::Registries;
use crate::background::runtime;
use crate::schema::http::{Http, Route};

/// Its own, or else the registry's.
pub(super) fn compatibility(http: &Http, subject: &str) -> Result<Option<String>> {
    let level = |path: &[&str]| setting(http, path, "compatibilityLevel");
    level(&["config", subject])?.map_or_else(|| level(&["config"]), |own| Ok(Some(own)))
}

pub(super) fn set_compatibility(registries: &Registries, subject: &str, level: &str) -> Result<()> {
    let body = json!({"compatibility": level});
    registries.ask::<Value>(Method::PUT, Route::to(&["config", subject]), Some(&body)).map(drop)
}

/// The modes of the target's registry and of one subject there.
#[derive(Clone)]
pub(super) struct Modes {
    global: Option<String>,
    own: Option<String>,
}

impl Modes {
    pub fn read(registries: &Registries, subject: &str) -> Result<Self> {
        let mode = |path: &[&str]| setting(registries.target(), path, "mode");
        let global = mode(&["mode"])?;
        Ok(Self { own: if global.is_some() { mode(&["mode", subject])? } else { None }, global })
    }

    /// A registry without modes cannot import.
    pub fn exist(&self) -> bool {
        self.global.is_some()
    }

    pub fn is_read_only(&self) -> bool {
        self.own.as_ref().or(self.global.as_ref()).is_some_and(|mode| mode.starts_with("READONLY"))
    }

    pub fn has_subject_importing(&self) -> bool {
        self.own.as_deref() == Some("IMPORT")
    }

    /// Returns whether the registry allows it. Without `force`, Confluent's would drop the subject's
    /// soft-deleted versions, and refuse one that has others.
    pub fn begin_import(&self, registries: &Registries, subject: &str) -> Result<bool> {
        let route = Route { path: &["mode", subject], query: Some(("force", "true")) };
        let answer = registries.ask::<Value>(Method::PUT, route, Some(&json!({"mode": "IMPORT"})));
        Ok(unless_unsupported(answer)?.is_some())
    }

    pub fn restore(&self, registries: &Registries, subject: &str) -> Result<()> {
        let (method, body) = match &self.own {
            // Another replica may have set it for its own import, and have restored it since.
            _ if self.has_subject_importing() => return Ok(()),
            Some(mode) => (Method::PUT, Some(json!({"mode": mode}))),
            None => (Method::DELETE, None),
        };
        registries.ask::<Value>(method, Route::to(&["mode", subject]), body.as_ref()).map(drop)
    }
}

fn setting(http: &Http, path: &[&str], name: &str) -> Result<Option<String>> {
    let answer = unless_unsupported(runtime().block_on(http.get::<Value>(Route::to(path))))?;
    Ok(answer.and_then(|answer| Some(answer[name].as_str()?.to_owned())))
}

/// An outage must not pass for a registry that lacks a feature, since ids that were translated stay so.
fn unless_unsupported(answer: Result<Option<Value>>) -> Result<Option<Value>> {
    match answer {
        Err(error) if crate::schema::http::is_refusal(&error) => Ok(None),
        answer => answer,
    }
}
