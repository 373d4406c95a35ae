//! Which topics a topology can touch, in the terms of ACLs.

use super::stream::Sources;
use super::{Route, Topology};
use crate::pattern::literal_prefixes;
use crate::protocol::{Resource, ResourceType};

/// The topics of one listed source, or of all whose names start alike.
pub(crate) struct Reach {
    pub source: Resource,
    pub mirror: Resource,
    pub dead_letters: Resource,
    /// The topology that the stream comes after.
    pub predecessor: Option<String>,
}

impl Route {
    pub fn reach(&self) -> Reach {
        let [source, mirror, dead_letters] = [&self.source, &self.mirror, &self.dead_letters]
            .map(|name| Resource::named(ResourceType::Topic, &**name));
        Reach { source, mirror, dead_letters, predecessor: self.predecessor().map(str::to_owned) }
    }
}

impl Topology {
    pub(crate) fn reach(
        &self,
        is_chosen: impl Fn(&str) -> bool,
        with_patterns: bool,
    ) -> Vec<Reach> {
        let listed = self.listed_topics().filter(|topic| is_chosen(topic));
        let mut all =
            Vec::from_iter(listed.filter_map(|topic| self.route(topic)).map(|route| route.reach()));
        for stream in self.streams.iter().filter(|_| with_patterns) {
            let Sources::Pattern(pattern, _) = &stream.sources else { continue };
            for prefix in literal_prefixes(pattern) {
                all.push(Reach {
                    source: Resource::starting_with(ResourceType::Topic, &prefix),
                    mirror: outputs(&stream.to, &prefix),
                    dead_letters: outputs(&stream.dead_letters, &prefix),
                    predecessor: stream.predecessor.clone(),
                });
            }
        }
        all
    }
}

/// All that a template gives for the sources that start with `prefix`.
fn outputs(template: &str, prefix: &str) -> Resource {
    match template.split_once('{') {
        None => Resource::named(ResourceType::Topic, template),
        Some((start, rest)) if rest.starts_with("topic}") => {
            Resource::starting_with(ResourceType::Topic, &format!("{start}{prefix}"))
        }
        Some((start, _)) => Resource::starting_with(ResourceType::Topic, start),
    }
}
