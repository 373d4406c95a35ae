//! The rights that the sources' clients need on the mirrors.
//!
//! Each entry on a source becomes one on its mirror by name, since a prefix or a wildcard could cover
//! other topics there. Deny entries come along, or an Allow would reach further than it did.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::section::{Grants, OnCluster};
use crate::migrate::groups::GroupListing;
use crate::migrate::migration::Migration;
use crate::protocol::Operation::{All, Describe, DescribeConfigs, IdempotentWrite, Read, Write};
use crate::protocol::ResourceType::{Cluster, Group, Topic, TransactionalId};
use crate::protocol::{Acl, Code, Operation, Resource, WILDCARD};
use crate::state::Side;

const READERS: &str = "For the sources' readers";
const WRITERS: &str = "For the sources' writers, whose topics are promoted";
const LATER_WRITERS: &str = "For the sources' writers, but only after the promotion";
const ANYONE: &str = "User:*";

/// What the source cluster says about one topic.
struct Moving<'a> {
    source: &'a str,
    mirror: &'a str,
    is_promoted: bool,
    /// The groups that read it, with their names on the mirror.
    groups: BTreeMap<&'a str, &'a str>,
}

struct Carrier<'a> {
    acls: &'a [Acl],
    has_two_clusters: bool,
    grants: Grants,
}

pub(crate) fn grants(migration: &Migration) -> Result<Grants> {
    let (job, clusters) = (migration.job(), migration.clusters());
    let acls = match clusters.source.acls() {
        Err(error) if error.code() == Some(Code::SecurityDisabled) => {
            let note =
                "The source cluster has no authorizer, so there are no rights to carry over."
                    .into();
            return Ok(Grants { notes: [note].into(), ..Grants::default() });
        }
        listed => {
            listed.context("cannot list the source's ACLs, which takes Describe on its cluster")?
        }
    };
    let listing = GroupListing::list(job, clusters)?;
    let consumers =
        listing.consumer_groups(job, migration.topics(), migration.decisions(), |_| None);
    let mut carrier =
        Carrier { acls: &acls, has_two_clusters: job.target.is_some(), grants: Grants::default() };
    if let Some(why) = listing.hidden(job, Side::Source, true) {
        carrier.grants.notes.insert(format!("A group's rights may be missing: {why}."));
    }
    for topic in migration.topics() {
        let readers =
            consumers.iter().filter(|consumer| consumer.topics.contains_key(&topic.route.source));
        carrier.carry(&Moving {
            source: &topic.route.source,
            mirror: &topic.route.mirror,
            is_promoted: migration.decisions().promotion(topic).is_some(),
            groups: readers.map(|consumer| (&*consumer.name, &*consumer.mirror_name)).collect(),
        });
    }
    carrier.grants.sections.sort_by_key(|section| (!section.is_due, section.purpose));
    Ok(carrier.grants)
}

impl Carrier<'_> {
    fn carry(&mut self, topic: &Moving) {
        let on_source =
            Vec::from_iter(self.acls.iter().filter(|acl| acl.resource.covers(Topic, topic.source)));
        if on_source.is_empty() {
            self.grants.notes.insert(format!("No entry covers `{}`. Its clients are super users, or the brokers allow everyone where they find no ACL.", topic.source));
        }
        let allowed_to = |operation: Operation| {
            let allows = |acl: &&&Acl| acl.is_allowed && [operation, All].contains(&acl.operation);
            BTreeSet::from_iter(on_source.iter().filter(allows).map(|acl| &*acl.principal))
        };
        let (readers, writers) = (allowed_to(Read), allowed_to(Write));
        let mirror = Resource::named(Topic, topic.mirror);
        let for_writers = if topic.is_promoted { WRITERS } else { LATER_WRITERS };
        for acl in &on_source {
            self.carry_one(READERS, acl, &readers, &mirror, &[Read, Describe, DescribeConfigs]);
            self.carry_one(for_writers, acl, &writers, &mirror, &[Write, Describe]);
        }
        for acl in self.acls {
            for (group, mirror_group) in &topic.groups {
                let is_new = self.has_two_clusters || group != mirror_group;
                // A group that is called `*` cannot be named without naming all.
                if is_new && *mirror_group != WILDCARD && acl.resource.covers(Group, group) {
                    self.carry_one(
                        READERS,
                        acl,
                        &readers,
                        &Resource::named(Group, *mirror_group),
                        &[Read, Describe],
                    );
                }
            }
            match acl.resource.kind {
                TransactionalId if self.has_two_clusters => {
                    self.carry_one(for_writers, acl, &writers, &acl.resource, &[Write, Describe])
                }
                Cluster if self.has_two_clusters => {
                    self.carry_one(for_writers, acl, &writers, &acl.resource, &[IdempotentWrite])
                }
                _ => {}
            }
        }
    }

    /// Carries what an entry says about these operations, where it concerns one of the `clients`.
    fn carry_one(
        &mut self,
        purpose: &'static str,
        acl: &Acl,
        clients: &BTreeSet<&str>,
        resource: &Resource,
        operations: &[Operation],
    ) {
        let principals = if clients.contains(ANYONE) || clients.contains(&*acl.principal) {
            vec![&*acl.principal]
        } else if acl.principal == ANYONE {
            Vec::from_iter(clients.iter().copied())
        } else {
            return;
        };
        let cluster = if self.has_two_clusters { OnCluster::Target } else { OnCluster::Source };
        for &operation in
            operations.iter().filter(|operation| [**operation, All].contains(&acl.operation))
        {
            for principal in &principals {
                let carried = Acl {
                    principal: (*principal).into(),
                    resource: resource.clone(),
                    operation,
                    ..acl.clone()
                };
                self.grants.add(purpose, cluster, purpose != LATER_WRITERS, carried);
                self.point_out(acl, resource);
            }
        }
    }

    fn point_out(&mut self, acl: &Acl, carried_to: &Resource) {
        let Acl { principal, resource, operation, .. } = acl;
        let name = format!(
            "{:?} `{}`{}",
            resource.kind,
            resource.name,
            if resource.is_prefix { " (a prefix)" } else { "" }
        );
        let notes = &mut self.grants.notes;
        if !acl.is_allowed {
            notes.insert(format!(
                "Deny: {principal} may not {operation:?} on the {name}. That is carried over."
            ));
        } else if principal == ANYONE {
            notes.insert(format!("Wildcard: every user may {operation:?} on the {name}. The target may have other users."));
        } else if resource.is_wildcard() {
            let reach = if carried_to.is_wildcard() { "as it is" } else { "for these names only" };
            notes.insert(format!("Wildcard: {principal} may {operation:?} on every {:?}. That is carried over {reach}.", resource.kind));
        } else if carried_to.is_prefix {
            notes.insert(format!("Wildcard: {principal} may {operation:?} on the {name}. On the target that may cover others' names, metamirror's too."));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::ResourceType;

    fn acl(
        principal: &str,
        is_allowed: bool,
        kind: ResourceType,
        name: &str,
        operation: Operation,
    ) -> Acl {
        let resource = name
            .strip_suffix('+')
            .map_or(Resource::named(kind, name), |prefix| Resource::starting_with(kind, prefix));
        Acl { principal: principal.into(), host: WILDCARD.into(), is_allowed, resource, operation }
    }

    fn carry(acls: &[Acl]) -> Grants {
        let mut carrier = Carrier { acls, has_two_clusters: true, grants: Grants::default() };
        carrier.carry(&Moving {
            source: "shop.orders",
            mirror: "orders",
            is_promoted: false,
            groups: [("app", "new-app")].into(),
        });
        carrier.grants
    }

    /// As Kafka's authorizer decides it.
    fn allows<'a>(
        acls: impl Iterator<Item = &'a Acl> + Clone,
        principal: &str,
        kind: ResourceType,
        name: &str,
        operation: Operation,
    ) -> bool {
        let own = acls.filter(|acl| {
            [principal, ANYONE].contains(&&*acl.principal) && acl.resource.covers(kind, name)
        });
        let is_named = |acl: &Acl| [operation, All].contains(&acl.operation);
        let is_implied =
            |acl: &Acl| operation == Describe && [Read, Write].contains(&acl.operation);
        !own.clone().any(|acl| !acl.is_allowed && is_named(acl))
            && own.clone().any(|acl| acl.is_allowed && (is_named(acl) || is_implied(acl)))
    }

    #[test]
    fn nobody_gains_a_right_and_every_reader_and_writer_keeps_theirs() {
        for seed in 0..crate::seeds::seeds(5000) {
            let mut random = fastrand::Rng::with_seed(seed);
            let resources = [
                (Topic, "shop.orders"),
                (Topic, "shop.+"),
                (Topic, "*"),
                (Topic, "other"),
                (Group, "app"),
                (Group, "a+"),
                (Group, "*"),
            ];
            let acls = Vec::from_iter((0..6).map(|_| {
                let (principal, (kind, name)) = (
                    random.choice(["User:a", "User:b", ANYONE]).unwrap(),
                    random.choice(resources).unwrap(),
                );
                acl(
                    principal,
                    random.u8(..4) > 0,
                    kind,
                    name,
                    random.choice([All, Read, Write, Describe]).unwrap(),
                )
            }));
            let grants = carry(&acls);
            let carried = grants.sections.iter().flat_map(|section| &section.acls);
            for principal in ["User:a", "User:b", "User:c"] {
                let before =
                    |kind, name, operation| allows(acls.iter(), principal, kind, name, operation);
                let after = |kind, name, operation| {
                    allows(carried.clone(), principal, kind, name, operation)
                };
                for operation in [Read, Write] {
                    assert_eq!(
                        before(Topic, "shop.orders", operation),
                        after(Topic, "orders", operation),
                        "seed {seed}"
                    );
                }
                assert!(
                    before(Topic, "shop.orders", Describe) >= after(Topic, "orders", Describe),
                    "seed {seed}"
                );
                let had_group = before(Group, "app", Read);
                assert!(had_group >= after(Group, "new-app", Read), "seed {seed}");
                assert!(
                    after(Group, "new-app", Read)
                        >= (had_group && before(Topic, "shop.orders", Read)),
                    "seed {seed}"
                );
                assert!(
                    !after(Topic, "other", Describe) && !after(Group, "app", Describe),
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn writers_wait_for_the_promotion_and_denials_are_pointed_out() {
        let grants = carry(&[
            acl("User:a", true, Topic, "*", All),
            acl("User:a", false, Topic, "shop.+", Read),
        ]);
        for section in &grants.sections {
            assert_eq!(section.is_due, !section.acls.iter().any(|acl| acl.operation == Write));
        }
        assert_eq!(Vec::from_iter(grants.notes.iter().map(|note| &note[..4])), ["Deny", "Wild"]);
    }
}
