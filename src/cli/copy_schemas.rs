//! `metamirror copy-schemas`

use serde_json::json;

use super::output::{self, Bar, count, foreign_text};
use super::{Scope, Verdict, WrongCall};
use crate::config::Loader;
use crate::migrate::{self, Sources, schema_needs};
use crate::schema::SubjectCopy;

#[derive(clap::Args)]
pub(super) struct CopySchemas {
    #[command(flatten)]
    scope: Scope,
    /// Register them; without this only the plan is printed
    #[arg(long)]
    apply: bool,
}

impl CopySchemas {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let ((job, choice), file) = (self.scope.load(loader)?, &self.scope.topology);
        let schemas = job.schemas.clone();
        let Some(target) = schemas.target() else {
            return Err(WrongCall(format!(
                "{} has no `target.schemas` to copy to",
                file.display()
            ))
            .into());
        };
        let migration = migrate::open(job, file, &choice, Sources::Required)?;
        let subjects = Bar::during("topics", |progress| {
            schema_needs::copy(&migration, target, self.apply, progress)
        })?;
        if self.scope.json {
            output::json(&json!({"applied": self.apply, "subjects": subjects}))?;
        } else {
            self.print(&subjects)?;
        }
        Ok(Verdict::findings_if(subjects.iter().any(|subject| subject.conflict.is_some())))
    }

    fn print(&self, subjects: &[SubjectCopy]) -> anyhow::Result<()> {
        if subjects.is_empty() {
            return output::line("The source's registry has no subject of these topics.");
        }
        let registered = |subject: &SubjectCopy| {
            subject.versions.iter().filter(|at| at.registered).count() as u64
        };
        let rows = subjects.iter().map(|subject| {
            [
                foreign_text(&subject.subject),
                count(subject.versions.len() as u64),
                count(registered(subject)),
                count(subject.lacking().count() as u64),
                ids(subject).into(),
                foreign_text(subject.compatibility.as_deref().unwrap_or("?")),
            ]
        });
        output::table(
            ["SUBJECT", "VERSIONS", "REGISTERED", "LACKING", "IDS", "COMPATIBILITY"],
            rows,
        )?;
        output::line("")?;
        for SubjectCopy { subject, conflict, notes, .. } in subjects {
            for (label, text) in conflict
                .iter()
                .map(|why| ("Conflict", why))
                .chain(notes.iter().map(|note| ("Note", note)))
            {
                output::line(foreign_text(&format!("{label} in `{subject}`: {text}.")))?;
            }
        }
        let lacking: usize = subjects.iter().map(|subject| subject.lacking().count()).sum();
        output::line(match (self.apply, count(lacking as u64)) {
            (false, lacking) if lacking != "0" => {
                format!("The target lacks {lacking} version(s). Add --apply to register them.")
            }
            (_, lacking) => format!(
                "Registered {} version(s). The target lacks {lacking}.",
                count(subjects.iter().map(registered).sum())
            ),
        })
    }
}

fn ids(subject: &SubjectCopy) -> &'static str {
    match subject.lacking().next() {
        None if subject.versions.iter().all(|version| version.is_kept()) => "kept",
        Some(_) if subject.conflict.is_some() => "",
        Some(_) if subject.keeps_ids => "kept, if it may import",
        _ => "translated",
    }
}
