//! `schemas.file`: a list of schemas in the shape of a registry's answer to `GET /schemas`.

use std::sync::Arc;

use super::Registered;
use crate::avro::SchemaList;

/// Returns the Avro schemas, and the entries of every type.
pub(super) fn parse(text: &str) -> Result<(SchemaList, Vec<Registered>), String> {
    let entries: Vec<Registered> = serde_json::from_str(text).map_err(|error| {
        format!("expected an array of {{subject, version, id, schema}}: {error}")
    })?;
    let in_context = |entry: Registered| entry.clone().beside(&entry.subject);
    let entries: Vec<_> = entries.into_iter().map(in_context).collect();
    let mut list = SchemaList::default();
    for (index, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.is_avro()) {
        let (false, Some(version), Some(_)) = (entry.subject.is_empty(), entry.version, entry.id)
        else {
            return Err(format!("entry {} lacks its subject, version or id", index + 1));
        };
        let failed = |error| format!("version {version} of `{}`: {error}", entry.subject);
        let mut fetched = Vec::new();
        while let Some(reference) = entry.first_unfetched(&fetched).cloned() {
            let found = entries.iter().find(|other| other.is(&reference));
            let missing = || {
                failed(format!(
                    "it refers to version {} of `{}`, which is not in the file",
                    reference.version, reference.subject
                ))
            };
            let found = found.ok_or_else(missing)?.clone();
            fetched.push((reference, found));
        }
        list.0.push((entry.subject.clone(), Arc::new(entry.compile(fetched).map_err(failed)?)));
    }
    Ok((list, entries))
}
