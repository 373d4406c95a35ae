//! Registers subjects of the source's registry in the target's. It never changes or deletes a schema there.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use reqwest::{Method, StatusCode};
use serde::Serialize;
use serde_json::{Value, json};

use super::registries::Registries;
use super::settings::{Modes, compatibility, set_compatibility};
use crate::avro::context_of;
use crate::schema::Registered;
use crate::schema::http::{Rejected, Route};

#[derive(Serialize)]
pub(crate) struct SubjectCopy {
    pub subject: String,
    pub versions: Vec<VersionCopy>,
    /// Whether an import gives the versions that the target lacks their ids. In a plan the registry may still refuse that.
    pub keeps_ids: bool,
    /// In the source, where that is known.
    pub compatibility: Option<String>,
    /// Why the subject cannot be copied, or its topic mirrored.
    pub conflict: Option<String>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct VersionCopy {
    pub version: Option<i32>,
    pub id: Option<i32>,
    /// Both are `None` while the target lacks it.
    pub target_version: Option<i32>,
    pub target_id: Option<i32>,
    /// By this command.
    pub registered: bool,
}

impl SubjectCopy {
    pub fn lacking(&self) -> impl Iterator<Item = &VersionCopy> {
        self.versions.iter().filter(|version| version.target_id.is_none())
    }
}

impl VersionCopy {
    pub fn is_kept(&self) -> bool {
        (self.target_id, self.target_version) == (self.id, self.version)
    }
}

/// One subject while it is copied.
struct Work<'a> {
    registries: &'a Registries,
    schemas: Vec<Registered>,
    copy: SubjectCopy,
    /// The target had no version of it, so its settings there are nobody else's.
    is_new: bool,
    modes: Modes,
    is_importing: bool,
}

/// Covers the subjects that these refer to as well. The ids of `of_keys` must be kept.
pub(super) fn copy(
    registries: &Registries,
    subjects: BTreeSet<String>,
    of_keys: &BTreeSet<String>,
    apply: bool,
) -> Result<Vec<SubjectCopy>> {
    let (mut waiting, mut seen, mut all) = (Vec::from_iter(subjects), BTreeSet::new(), Vec::new());
    while let Some(subject) = waiting.pop() {
        if !seen.insert(subject.clone()) {
            continue;
        }
        let schemas = registries.source.versions(&subject)?;
        let references = schemas.iter().flat_map(|schema| schema.references.iter().flatten());
        waiting.extend(references.map(|reference| reference.plain_subject().to_owned()));
        if !schemas.is_empty() {
            let mut work = Work::survey(registries, subject, schemas)?;
            if of_keys.contains(&work.copy.subject) && work.is_an_id_taken()? {
                work.copy.conflict.get_or_insert("the topic's keys are framed with its ids, and the target has another schema under one of them. Keys never change, so it cannot be mirrored. Keep using the source's registry for this topic".into());
            }
            all.push(work);
        }
    }
    // A plain registration takes the next free id, which another subject may want to keep.
    all.sort_by_key(|work| {
        (!work.copy.keeps_ids, !of_keys.contains(&work.copy.subject), work.schemas[0].id)
    });
    if apply {
        let registered = register_all(&mut all);
        // Modes and levels are put right after a failure too.
        let finished = Vec::from_iter(all.iter_mut().map(Work::finish));
        registered?;
        finished.into_iter().collect::<Result<()>>()?;
    }
    let mut copies = Vec::from_iter(all.into_iter().map(|work| work.copy));
    for copy in copies.iter_mut().filter(|copy| of_keys.contains(&copy.subject)) {
        if let Some((id, target_id)) = copy
            .versions
            .iter()
            .find_map(|at| at.id.zip(at.target_id).filter(|(old, new)| old != new))
        {
            copy.conflict.get_or_insert(why_keys_are_refused(id, target_id));
        }
    }
    copies.sort_by(|a, b| a.subject.cmp(&b.subject));
    Ok(copies)
}

pub(super) fn why_keys_are_refused(id: i32, target_id: i32) -> String {
    format!(
        "the topic's keys are framed with the schema id {id}, which is {target_id} on the target. Keys never change, so it cannot be mirrored. Import that schema there with its id, or keep using the source's registry for this topic"
    )
}

/// Each round registers what has its references by then, so subjects may refer to each other.
fn register_all(all: &mut [Work]) -> Result<()> {
    let mut has_progressed = true;
    while std::mem::take(&mut has_progressed) {
        for work in all.iter_mut() {
            while work.register_next()? {
                has_progressed = true;
            }
        }
    }
    for Work { copy, .. } in all.iter_mut().filter(|work| work.copy.lacking().next().is_some()) {
        copy.conflict.get_or_insert("it refers to a schema that cannot be copied".into());
    }
    Ok(())
}

impl<'a> Work<'a> {
    fn survey(
        registries: &'a Registries,
        subject: String,
        schemas: Vec<Registered>,
    ) -> Result<Self> {
        let mut versions = Vec::new();
        for schema in &schemas {
            let found = registries.counterpart(schema)?;
            versions.push(VersionCopy {
                version: schema.version,
                id: schema.id,
                target_version: found.map(|found| found.version),
                target_id: found.map(|found| found.id),
                registered: false,
            });
        }
        let on_target: Vec<i32> = registries
            .ask(Method::GET, Route::to(&["subjects", &subject, "versions"]), None)?
            .unwrap_or_default();
        let level = registries
            .source
            .http()
            .map(|http| compatibility(http, &subject))
            .transpose()?
            .flatten();
        let modes = Modes::read(registries, &subject)?;
        let copy = SubjectCopy {
            subject,
            versions,
            keeps_ids: false,
            compatibility: level,
            conflict: None,
            notes: Vec::new(),
        };
        let mut work = Self {
            registries,
            schemas,
            copy,
            is_new: on_target.is_empty(),
            modes,
            is_importing: false,
        };
        work.copy.conflict = work.find_conflict(&on_target);
        work.copy.keeps_ids = work.copy.conflict.is_none() && work.may_import()?;
        work.add_notes()?;
        Ok(work)
    }

    /// A new version becomes a subject's latest, which the serializers of others may go by.
    fn find_conflict(&self, on_target: &[i32]) -> Option<String> {
        let versions = &self.copy.versions;
        let first_lacking = versions.iter().position(|at| at.target_id.is_none())?;
        let is_foreign =
            |number: &&i32| !versions.iter().any(|at| at.target_version == Some(**number));
        if let Some(number) = on_target.iter().find(is_foreign) {
            Some(format!(
                "its version {number} on the target is no schema of the source's subject. Register what it lacks yourself, or delete it there"
            ))
        } else if versions[first_lacking..].iter().any(|at| at.target_id.is_some()) {
            Some("the target has a later version and lacks an earlier one, which would become its latest. Register that yourself, or delete the subject there".into())
        } else {
            self.modes.is_read_only().then(|| "the target's registry is read-only for it".into())
        }
    }

    fn may_import(&self) -> Result<bool> {
        let is_translated =
            self.copy.versions.iter().any(|at| at.target_id.is_some() && !at.is_kept());
        let has_ids = self.copy.lacking().all(|at| at.id.is_some());
        Ok(self.modes.exist() && !is_translated && has_ids && !self.is_an_id_taken()?)
    }

    /// By another schema on the target, among the ids of the versions that it lacks.
    fn is_an_id_taken(&self) -> Result<bool> {
        for (schema, _) in
            self.schemas.iter().zip(&self.copy.versions).filter(|(_, at)| at.target_id.is_none())
        {
            let Some(id) = schema.id else { continue };
            let path = ["schemas", "ids", &id.to_string()];
            let route = Route {
                path: &path,
                query: context_of(&schema.subject).map(|context| ("subject", context)),
            };
            let taken: Option<Registered> = self.registries.ask(Method::GET, route, None)?;
            if taken.is_some_and(|other| {
                other.schema != schema.schema
                    || other.references.unwrap_or_default()
                        != schema.references.clone().unwrap_or_default()
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add_notes(&mut self) -> Result<()> {
        if self.modes.has_subject_importing() {
            self.copy.notes.push(
                "its mode on the target is IMPORT, in which producers cannot register a version"
                    .into(),
            );
        }
        if let Some(level) = self.copy.compatibility.as_ref().filter(|_| !self.is_new)
            && let Some(other) = compatibility(self.registries.target(), &self.copy.subject)?
                .filter(|other| other != level)
        {
            self.copy.notes.push(format!("its compatibility is {other} on the target and {level} in the source, and is left so"));
        }
        Ok(())
    }

    /// Returns whether it has registered one.
    fn register_next(&mut self) -> Result<bool> {
        let next = self.copy.versions.iter().position(|at| at.target_id.is_none());
        let Some(index) = next.filter(|_| self.copy.conflict.is_none()) else { return Ok(false) };
        let schema = self.schemas[index].clone();
        // An earlier version may be the same schema.
        if self.registries.counterpart(&schema)?.is_none() {
            let Some(body) = self.registries.for_target(&schema)? else { return Ok(false) };
            match self.register(&schema, body) {
                Ok(()) => self.copy.versions[index].registered = true,
                Err(error) if error.is::<Rejected>() => {
                    self.copy.conflict = Some(format!("{schema} is refused by {error:#}"));
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        let found = self.registries.counterpart(&schema)?;
        let found = found.with_context(|| {
            format!(
                "the target's registry has taken {schema}, and does not find it yet. Run this again"
            )
        })?;
        let version = &mut self.copy.versions[index];
        (version.target_version, version.target_id) = (Some(found.version), Some(found.id));
        Ok(true)
    }

    fn register(&mut self, schema: &Registered, mut body: Value) -> Result<()> {
        let (registries, subject) = (self.registries, &schema.subject);
        if self.copy.keeps_ids && !self.is_importing {
            self.is_importing =
                self.may_import()? && self.modes.begin_import(registries, subject)?;
            self.copy.keeps_ids = self.is_importing;
        }
        if self.is_importing {
            (body["id"], body["version"]) = (json!(schema.id), json!(schema.version));
        }
        let post = || {
            registries
                .ask::<Value>(
                    Method::POST,
                    Route::to(&["subjects", subject, "versions"]),
                    Some(&body),
                )
                .map(drop)
        };
        match post() {
            // The source may have taken this version under another level than today's.
            Err(error)
                if self.is_new
                    && error
                        .downcast_ref::<Rejected>()
                        .is_some_and(|it| it.status == StatusCode::CONFLICT) =>
            {
                if self.copy.compatibility.is_none() {
                    self.copy.compatibility = compatibility(registries.target(), subject)?;
                }
                set_compatibility(registries, subject, "NONE")?;
                post()
            }
            answer => answer,
        }
    }

    fn finish(&mut self) -> Result<()> {
        let (registries, subject) = (self.registries, &self.copy.subject);
        if self.is_importing {
            self.modes
                .restore(registries, subject)
                .with_context(|| format!("`{subject}` stays in the mode IMPORT"))?;
        }
        let is_ours = self.is_new && self.copy.versions.iter().any(|at| at.registered);
        if let Some(level) = self.copy.compatibility.as_ref().filter(|_| is_ours)
            && compatibility(registries.target(), subject)?.as_ref() != Some(level)
        {
            set_compatibility(registries, subject, level)
                .with_context(|| format!("`{subject}` does not have the compatibility {level}"))?;
        }
        Ok(())
    }
}
