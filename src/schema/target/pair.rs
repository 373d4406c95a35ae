//! What an audit remembers about the target's registry.

use serde::{Deserialize, Serialize};

use crate::avro::Counterpart;
use crate::schema::Registered;

/// A version of a subject in the source, and what the target calls the same schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SchemaPair {
    pub subject: String,
    pub version: Option<i32>,
    pub id: Option<i32>,
    pub target_version: i32,
    pub target_id: i32,
}

impl SchemaPair {
    pub(super) fn new(schema: &Registered, found: Counterpart) -> Self {
        Self {
            subject: schema.subject.clone(),
            version: schema.version,
            id: schema.id,
            target_version: found.version,
            target_id: found.id,
        }
    }

    pub fn is_kept(&self) -> bool {
        (self.id, self.version) == (Some(self.target_id), Some(self.target_version))
    }
}
