//! Which groups are to move, and under which names.

use std::collections::BTreeSet;

use crate::job::{GROUP, GroupSettings};
use crate::pattern::NamePattern;

pub(crate) struct GroupChoice {
    names: BTreeSet<String>,
    /// Without names and without this, all groups are meant.
    pattern: Option<NamePattern>,
    exclude: Vec<NamePattern>,
    /// The template for a group's name on the mirrors.
    to_group: Option<String>,
}

impl GroupChoice {
    pub fn new(
        names: BTreeSet<String>,
        pattern: Option<NamePattern>,
        exclude: Vec<NamePattern>,
        to_group: Option<String>,
    ) -> Result<Self, String> {
        if let Some(template) = &to_group {
            let mut placeholders =
                pattern.as_ref().map(NamePattern::placeholders).unwrap_or_default();
            placeholders.push(GROUP.into());
            let rest =
                placeholders.iter().fold(template.clone(), |rest, name| rest.replace(name, ""));
            if rest.contains(['{', '}']) {
                return Err(format!("--to-group may hold only {}", placeholders.join(" and ")));
            }
            if rest == *template && names.len() != 1 {
                return Err("several groups would get one name; put {group} into --to-group".into());
            }
        }
        Ok(Self { names, pattern, exclude, to_group })
    }

    /// Those that were asked for by name, and are not excluded.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| !self.excludes(name))
    }

    pub(super) fn names_it(&self, group: &str) -> bool {
        self.names.contains(group)
    }

    /// A group that is asked for by name is taken even if the topology excludes it.
    pub(super) fn holds(&self, group: &str, settings: &GroupSettings) -> bool {
        let is_chosen = if self.names.is_empty() {
            !settings.excludes(group)
                && self.pattern.as_ref().is_none_or(|pattern| pattern.matches(group))
        } else {
            self.names.contains(group)
        };
        is_chosen && !self.excludes(group)
    }

    pub(super) fn mirror_name(&self, group: &str) -> Option<String> {
        let template = self.to_group.as_deref()?;
        let filled = match &self.pattern {
            Some(pattern) if pattern.matches(group) => pattern.fill(template, group),
            None if self.names.is_empty() || self.names.contains(group) => template.to_owned(),
            _ => return None,
        };
        Some(filled.replace(GROUP, group))
    }

    fn excludes(&self, group: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(group))
    }
}
