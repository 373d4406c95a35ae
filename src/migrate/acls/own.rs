//! The ACLs that metamirror needs. They follow from the topology alone, since its principal has none yet.

use super::section::{Grants, OnCluster};
use crate::job::{GROUP, Job};
use crate::migrate::topic_choice::TopicChoice;
use crate::mirror::Guarantee;
use crate::pattern::literal_prefixes;
use crate::protocol::Operation::{
    Alter, AlterConfigs, Create, Delete, Describe, DescribeConfigs, Read, Write,
};
use crate::protocol::ResourceType::{Group, Topic, TransactionalId};
use crate::protocol::{Acl, Operation, Resource, WILDCARD};
use crate::state::state_topic_of;
use crate::topology::Reach;

const FOR_RUN: &str = "For `run`";
const FOR_COMMANDS: &str = "For the other commands";
const TO_GO_BACK: &str = "Only for `offsets --reverse`";
const TO_REBUILD: &str = "Only for `rebuild`";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Role {
    /// What `run` needs
    Run,
    /// That, and what the other commands need
    Operator,
}

struct Granter<'a> {
    job: &'a Job,
    principal: &'a str,
    grants: Grants,
}

pub(crate) fn grants(job: &Job, choice: &TopicChoice, principal: &str, role: Role) -> Grants {
    let mut streams = job.topology.reach(|topic| choice.holds(topic), !choice.is_by_name());
    streams.extend(
        choice.names.iter().filter_map(|name| job.topology.route(name)).map(|route| route.reach()),
    );
    let mut granter = Granter { job, principal, grants: Grants::default() };
    granter.for_run(&streams);
    if role == Role::Operator {
        granter.for_commands(&streams);
    }
    granter.grants
}

impl Granter<'_> {
    fn for_run(&mut self, streams: &[Reach]) {
        use OnCluster::{Source, Target};
        let (job, creates) = (self.job, self.job.settings.create_topics);
        let state_topic = Resource::named(Topic, state_topic_of(job.name()));
        for Reach { source, mirror, dead_letters, predecessor } in streams {
            self.allow(FOR_RUN, Source, source, &[Read, DescribeConfigs]);
            for output in [mirror, dead_letters] {
                self.allow(FOR_RUN, Target, output, &[Read, Write, DescribeConfigs]);
                self.allow(FOR_RUN, Target, output, if creates { &[Create] } else { &[] });
            }
            self.allow(FOR_RUN, Target, mirror, if creates { &[Alter, AlterConfigs] } else { &[] });
            if let Some(predecessor) = predecessor {
                self.allow(
                    FOR_RUN,
                    Target,
                    &Resource::named(Topic, state_topic_of(predecessor)),
                    &[Read, Write],
                );
                self.allow(FOR_RUN, Target, &state_topic, if creates { &[Create] } else { &[] });
            }
            if job.target.is_none()
                && source.is_prefix | source.is_wildcard()
                && mirror.covers(Topic, &source.name)
            {
                self.grants.notes.insert("The outputs of a pattern start like its sources, so their rights cover those too. List the topics under `from` to avoid that.".into());
            }
        }
        self.allow(FOR_RUN, Source, &Resource::named(Group, job.name()), &[Read]);
        self.allow(FOR_RUN, Target, &state_topic, &[Read, Write]);
        // Without these a group could be hidden, and the proof `readers` is unknown.
        for cluster in [Source, Target] {
            self.allow(FOR_RUN, cluster, &Resource::cluster(), &[Describe]);
            self.allow(FOR_RUN, cluster, &Resource::named(Group, WILDCARD), &[Describe]);
        }
        if job.target.is_some() && creates {
            self.allow(FOR_RUN, Target, &Resource::cluster(), &[DescribeConfigs]);
        }
        if job.guarantee() == Guarantee::ExactlyOnce {
            self.allow(
                FOR_RUN,
                Target,
                &Resource::starting_with(TransactionalId, &format!("{}-", job.name())),
                &[Write],
            );
        }
        if let Some(group) = job.positions_group() {
            self.allow(FOR_RUN, Target, &Resource::named(Group, &*group), &[Read]);
        }
        for pattern in &job.settings.groups.sync {
            self.allow(
                FOR_RUN,
                Target,
                &Resource::starting_with(Group, &job.marks_group("")),
                &[Read],
            );
            for prefix in literal_prefixes(pattern.text()) {
                self.allow(FOR_RUN, Target, &self.groups_on_mirrors(&prefix), &[Read]);
            }
        }
    }

    fn for_commands(&mut self, streams: &[Reach]) {
        let state_topic = Resource::named(Topic, state_topic_of(self.job.name()));
        if self.job.settings.create_topics {
            self.allow(FOR_COMMANDS, OnCluster::Target, &state_topic, &[Create]);
        }
        self.allow(FOR_COMMANDS, OnCluster::Target, &self.groups_on_mirrors(""), &[Read]);
        self.allow(TO_GO_BACK, OnCluster::Source, &Resource::named(Group, WILDCARD), &[Read]);
        for stream in streams {
            self.allow(TO_REBUILD, OnCluster::Target, &stream.mirror, &[Delete, AlterConfigs]);
        }
    }

    /// The names on the mirrors of the groups that start with `prefix`.
    fn groups_on_mirrors(&self, prefix: &str) -> Resource {
        let (before, _) = self.job.settings.groups.to.split_once(GROUP).unwrap_or_default();
        Resource::starting_with(Group, &format!("{before}{prefix}"))
    }

    fn allow(
        &mut self,
        purpose: &'static str,
        cluster: OnCluster,
        resource: &Resource,
        operations: &[Operation],
    ) {
        let cluster = if self.job.target.is_some() { cluster } else { OnCluster::Source };
        for &operation in operations {
            let acl = Acl {
                principal: self.principal.into(),
                host: WILDCARD.into(),
                is_allowed: true,
                resource: resource.clone(),
                operation,
            };
            self.grants.add(purpose, cluster, [FOR_RUN, FOR_COMMANDS].contains(&purpose), acl);
        }
    }
}
