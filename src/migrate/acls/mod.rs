//! Works out which ACLs a migration needs. It applies none.

pub(crate) mod clients;
pub(crate) mod own;
mod section;

pub(crate) use self::section::{Grants, OnCluster, Section};
