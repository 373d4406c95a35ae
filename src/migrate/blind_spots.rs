//! What ACLs may hide. Brokers leave it out of their lists without a word.

use std::sync::Arc;

use crate::job::Job;
use crate::kafka::Cluster;
use crate::protocol::{Code, KafkaError};

/// It ends a name that no topic has.
const MADE_UP: &str = "metamirror-probe-7f3a";

/// The patterns that could match a topic which may not be described. Under their prefix, a broker
/// calls a made-up name forbidden, where it would otherwise call it unknown.
pub(super) fn blind_patterns(job: &Job, source: &Cluster) -> Result<Vec<String>, KafkaError> {
    let mut probes: Vec<(&str, Arc<str>)> = Vec::new();
    for (pattern, prefix) in job.topology.pattern_prefixes() {
        probes.push((pattern, format!("{prefix}{MADE_UP}").into()));
    }
    if probes.is_empty() {
        return Ok(Vec::new());
    }
    let answers = source.describe(&probes.iter().map(|(_, name)| &**name).collect::<Vec<_>>())?;
    let mut blind = Vec::new();
    for (pattern, name) in probes {
        if let Some(Err(error)) = answers.get(&name)
            && error.code() == Some(Code::TopicAuthorizationFailed)
        {
            blind.push(pattern.to_owned());
        }
    }
    blind.dedup();
    Ok(blind)
}
