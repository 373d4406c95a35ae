//! Finds a topology's topics on the clusters, reviews their settings, and creates what is missing.

mod findings;
mod first_counts;
mod forecast;
mod new_topics;
mod output_filter;
mod provision;
mod refresher;

pub(crate) use self::findings::{Severity, findings, mirror_config, mirror_limits};
pub(crate) use self::forecast::Forecast;
pub(crate) use self::new_topics::state_topic;
pub(crate) use self::provision::Provisioner;
pub(crate) use self::refresher::{Access, MetadataRefresher};
