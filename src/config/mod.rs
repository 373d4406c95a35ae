//! Topology files, resolved once into the same [`Topology`](crate::Topology) that the builder makes.

mod cluster;
mod conditions;
mod de;
mod error;
mod file;
mod fingerprint;
mod interpolate;
mod json_schema;
mod plugins;
mod resolve;
mod scalars;
mod schemas;
mod shapes;
mod streams;
mod tree;

pub(crate) use self::error::InvalidFile;
pub(crate) use self::json_schema::json_schema;
pub(crate) use self::plugins::Plugins;
pub(crate) use self::resolve::Loader;
pub(crate) use self::scalars::parse_time;
pub(crate) use self::schemas::Purpose;
