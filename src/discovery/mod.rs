//! Finds a topology's topics on the clusters, reviews their settings, and creates what is missing.

mod findings;
mod first_counts;
mod follower;
mod forecast;
mod growth;
mod new_topics;
mod output_filter;
mod provision;
mod raises;
mod refresher;
mod succession;

pub(crate) use self::findings::{Severity, findings, mirror_limits};
pub(crate) use self::forecast::Forecast;
pub(crate) use self::new_topics::has_settings_of_an_output;
pub(crate) use self::provision::Provisioner;
pub(crate) use self::raises::to_text;
pub(crate) use self::refresher::{Access, MetadataRefresher};
pub(crate) use self::succession::{Successions, TIME_TO_NOTICE};
