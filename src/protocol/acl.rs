//! An entry of a cluster's access control lists. The numbers are those of Kafka's protocol.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::FromRepr)]
#[serde(rename_all = "snake_case")]
#[repr(i8)]
pub(crate) enum ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

/// The names are those that `kafka-acls` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::FromRepr)]
#[repr(i8)]
pub(crate) enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

/// Stands for every name, or every host.
pub(crate) const WILDCARD: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Resource {
    #[serde(rename = "resource_type")]
    pub kind: ResourceType,
    pub name: String,
    #[serde(rename = "prefixed")]
    pub is_prefix: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Acl {
    pub principal: String,
    pub host: String,
    #[serde(rename = "allow")]
    pub is_allowed: bool,
    #[serde(flatten)]
    pub resource: Resource,
    pub operation: Operation,
}

impl Resource {
    pub fn named(kind: ResourceType, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), is_prefix: false }
    }

    /// Kafka takes no empty prefix, and has the wildcard for that.
    pub fn starting_with(kind: ResourceType, prefix: &str) -> Self {
        if prefix.is_empty() {
            Self::named(kind, WILDCARD)
        } else {
            Self { kind, name: prefix.into(), is_prefix: true }
        }
    }

    pub fn cluster() -> Self {
        Self::named(ResourceType::Cluster, "kafka-cluster")
    }

    pub fn is_wildcard(&self) -> bool {
        !self.is_prefix && self.name == WILDCARD
    }

    pub fn covers(&self, kind: ResourceType, name: &str) -> bool {
        self.kind == kind
            && if self.is_prefix {
                name.starts_with(&self.name)
            } else {
                self.is_wildcard() || self.name == name
            }
    }
}
