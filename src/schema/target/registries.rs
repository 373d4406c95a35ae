//! Asks the target's registry whether it has a schema of the source's. Each call blocks.
//!
//! Registries reformat what they are given, so only the target can say which schema is the same.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::avro::Counterpart;
use crate::background::runtime;
use crate::schema::Registered;
use crate::schema::catalog::Catalog;
use crate::schema::http::{Http, Route};

/// How long a chain of references may be. A cycle ends here too.
const MAX_DEPTH: usize = 100;

pub(super) struct Registries {
    pub source: Arc<Catalog>,
    target: Http,
    /// By subject and version in the source.
    found: Mutex<HashMap<(String, Option<i32>), Counterpart>>,
}

impl Registries {
    pub fn new(source: Arc<Catalog>, target: Http) -> Self {
        Self { source, target, found: Mutex::default() }
    }

    pub fn target(&self) -> &Http {
        &self.target
    }

    /// It looks under the same subject on the target.
    pub fn counterpart(&self, schema: &Registered) -> Result<Option<Counterpart>> {
        self.counterpart_at(schema, 0)
    }

    /// The schema as the target must be given it. `None` while the target lacks one that it refers to.
    pub fn for_target(&self, schema: &Registered) -> Result<Option<Value>> {
        self.for_target_at(schema, 0)
    }

    /// `None` is the registry's own "not found".
    pub fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        route: Route,
        body: Option<&Value>,
    ) -> Result<Option<T>> {
        runtime()
            .block_on(self.target.request(method, route, body))
            .context("the target's registry")
    }

    fn counterpart_at(&self, schema: &Registered, depth: usize) -> Result<Option<Counterpart>> {
        #[derive(serde::Deserialize)]
        struct Found {
            id: i32,
            version: i32,
            guid: Option<String>,
        }
        let key = (schema.subject.clone(), schema.version);
        if let Some(found) = self.found.lock().get(&key) {
            return Ok(Some(*found));
        }
        let Some(body) = self.for_target_at(schema, depth)? else { return Ok(None) };
        let found: Option<Found> =
            self.ask(Method::POST, Route::to(&["subjects", &schema.subject]), Some(&body))?;
        Ok(found.map(|Found { id, version, guid }| {
            let guid =
                guid.and_then(|text| uuid::Uuid::parse_str(&text).ok()).map(|guid| guid.as_u128());
            *self.found.lock().entry(key).or_insert(Counterpart {
                source_id: schema.id,
                id,
                version,
                guid,
            })
        }))
    }

    fn for_target_at(&self, schema: &Registered, depth: usize) -> Result<Option<Value>> {
        ensure!(depth < MAX_DEPTH, "the references of {schema} go deeper than {MAX_DEPTH}");
        let mut references = Vec::new();
        for reference in schema.references.iter().flatten() {
            let referred = self.source.referred_to(reference)?;
            let referred = referred.with_context(|| {
                format!("{schema} refers to a schema that the source's registry does not have")
            })?;
            let Some(found) = self.counterpart_at(&referred, depth + 1)? else { return Ok(None) };
            references.push(json!({"name": reference.name, "subject": reference.subject, "version": found.version}));
        }
        let mut body = json!({"schema": schema.schema});
        if let Some(kind) = &schema.kind {
            body["schemaType"] = json!(kind);
        }
        if !references.is_empty() {
            body["references"] = json!(references);
        }
        Ok(Some(body))
    }
}
