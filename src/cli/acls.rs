//! `metamirror acls`

use std::collections::{BTreeMap, BTreeSet};

use super::output::{self, foreign_text};
use super::{Scope, Verdict};
use crate::config::Loader;
use crate::job::Job;
use crate::migrate::acls::own::{self, Role};
use crate::migrate::acls::{Grants, OnCluster, Section, clients};
use crate::migrate::{self, Sources, shell_word};
use crate::protocol::{Acl, ResourceType, WILDCARD};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true))]
pub(super) struct Acls {
    #[command(flatten)]
    scope: Scope,
    /// Print what metamirror needs as this principal, such as User:mirror
    #[arg(long, value_name = "NAME", group = "whose", value_parser = principal)]
    principal: Option<String>,
    /// What the principal does
    #[arg(long, default_value = "operator", conflicts_with = "clients")]
    role: Role,
    /// Print what the sources' readers and writers need on the mirrors
    #[arg(long, group = "whose")]
    clients: bool,
}

/// Kafka's principals start with their type, and that of nearly all is `User`.
fn principal(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err("expected a principal, such as `User:mirror`");
    }
    Ok(if text.contains(':') { text.to_owned() } else { format!("User:{text}") })
}

impl Acls {
    pub fn execute(self, loader: &Loader) -> anyhow::Result<Verdict> {
        let (job, choice) = self.scope.load(loader)?;
        let grants = match &self.principal {
            Some(principal) => own::grants(&job, &choice, principal, self.role),
            None => clients::grants(&migrate::open(
                job.clone(),
                &self.scope.topology,
                &choice,
                Sources::Required,
            )?)?,
        };
        if self.scope.json { output::json(&grants) } else { print(&job, &grants) }?;
        Ok(Verdict::Clean)
    }
}

/// All of it is a script for a shell.
fn print(job: &Job, grants: &Grants) -> anyhow::Result<()> {
    for note in &grants.notes {
        output::line(format_args!("# {}", foreign_text(note)))?;
    }
    for section in &grants.sections {
        let (place, settings, file) = match section.cluster {
            OnCluster::Source if job.target.is_none() => ("", &job.source, "admin.properties"),
            OnCluster::Source => (", on the source", &job.source, "source-admin.properties"),
            OnCluster::Target => (", on the target", job.target(), "target-admin.properties"),
        };
        output::line(format_args!("# {}{place}", section.purpose))?;
        let (comment, brokers) =
            (if section.is_due { "" } else { "# " }, shell_word(&settings.brokers));
        for arguments in commands(section) {
            output::line(format_args!(
                "{comment}kafka-acls --bootstrap-server {brokers} --command-config {file} --add {arguments}"
            ))?;
        }
    }
    Ok(())
}

/// One command serves all resources of one kind that get the same operations. Those that deny come first.
fn commands(section: &Section) -> Vec<String> {
    let mut operations = BTreeMap::<_, BTreeSet<_>>::new();
    for Acl { principal, host, is_allowed, resource, operation } in &section.acls {
        operations.entry((*is_allowed, principal, host, resource)).or_default().insert(*operation);
    }
    let mut names = BTreeMap::<_, Vec<&str>>::new();
    for ((is_allowed, principal, host, resource), operations) in operations {
        let alike = (is_allowed, principal, host, resource.kind, resource.is_prefix, operations);
        names.entry(alike).or_default().push(&resource.name);
    }
    let mut commands = Vec::new();
    for ((is_allowed, principal, host, kind, is_prefix, operations), names) in names {
        let verb = if is_allowed { "allow" } else { "deny" };
        let mut words = vec![format!("--{verb}-principal {}", shell_word(principal))];
        words.extend((host != WILDCARD).then(|| format!("--{verb}-host {}", shell_word(host))));
        words.extend(operations.iter().map(|operation| format!("--operation {operation:?}")));
        words.extend(is_prefix.then(|| "--resource-pattern-type prefixed".into()));
        words.extend(names.into_iter().map(|name| match kind {
            ResourceType::Topic => format!("--topic {}", shell_word(name)),
            ResourceType::Group => format!("--group {}", shell_word(name)),
            ResourceType::TransactionalId => format!("--transactional-id {}", shell_word(name)),
            ResourceType::Cluster => "--cluster".into(),
        }));
        commands.push(words.join(" "));
    }
    commands
}
