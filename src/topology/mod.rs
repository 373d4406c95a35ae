//! What to do with each topic's records. Synchronous, with no Kafka client, clock or network.

mod describe;
mod driver;
mod extras;
mod message;
mod normalize;
mod process;
mod reach;
mod routing;
mod steps;
mod stream;
mod target_ids;
#[cfg(test)]
mod tests;
mod validate;
mod waiting;

use std::fmt;
use std::sync::Arc;

pub use driver::{Piped, TopologyTestDriver};
pub use message::Message;
pub use normalize::{CloudEventsAttributes, Compression, HeaderStyle, TimestampStyle, ValueStyle};
pub(crate) use process::{Facts, Field, IdSource, Outcome, Processor, is_guarded};
pub(crate) use reach::Reach;
pub(crate) use routing::Route;
pub use steps::Step;
pub(crate) use stream::Mode;
use stream::Sources;
pub use stream::{MissingId, Stream};
pub(crate) use waiting::{WaitForSubjects, WaitingProcessor};

/// An error from a user's closure.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A checked set of streams. Each source record gives at most one mirror record, on the partition
/// with the same number.
#[derive(Clone)]
pub struct Topology {
    streams: Vec<Arc<Stream>>,
    shared: Arc<Shared>,
}

/// What a topology file says about all streams.
#[derive(Clone, Default)]
struct Shared {
    /// A topology in code has none until a file gives it one.
    name: Option<String>,
    across_clusters: bool,
    /// The mirrors get the ids of another registry.
    translates_ids: bool,
}

impl Topology {
    /// Starts an empty topology.
    pub fn builder() -> TopologyBuilder {
        TopologyBuilder::default()
    }

    pub(crate) fn translating_ids(mut self, translates_ids: bool) -> Self {
        Arc::make_mut(&mut self.shared).translates_ids = translates_ids;
        self
    }

    /// A builder that has these streams, under the name and on the clusters that a file gives them.
    pub(crate) fn builder_from(
        parts: &[Self],
        name: &str,
        across_clusters: bool,
    ) -> TopologyBuilder {
        let streams =
            parts.iter().flat_map(|part| &part.streams).map(|stream| Stream::clone(stream));
        TopologyBuilder {
            streams: streams.collect(),
            shared: Shared { name: Some(name.into()), across_clusters, translates_ids: false },
            ..TopologyBuilder::default()
        }
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// The topics that streams name one by one.
    pub(crate) fn listed_topics(&self) -> impl Iterator<Item = &str> {
        self.streams.iter().flat_map(|stream| stream.sources.listed()).map(String::as_str)
    }

    pub(crate) fn has_patterns(&self) -> bool {
        self.streams.iter().any(|stream| matches!(stream.sources, Sources::Pattern(..)))
    }
}

/// Builds a [`Topology`].
///
/// ```
/// use metamirror::{Header, Topology};
///
/// let mut builder = Topology::builder();
/// builder
///     .stream(["shop.orders"])
///     .filter(|message| message.extra("Tenant") != Some(b"test"))
///     .map_headers(|headers| Ok(headers.push(Header::new("region", "eu"))))
///     .to("{topic}.v2");
/// let topology = builder.build()?;
/// assert!(topology.describe().contains("shop.orders.v2"));
/// # Ok::<(), metamirror::TopologyError>(())
/// ```
#[derive(Default)]
pub struct TopologyBuilder {
    streams: Vec<Stream>,
    shared: Shared,
    default_subject: Option<String>,
    namespace: Option<String>,
}

impl TopologyBuilder {
    /// Adds a stream that reads these topics.
    pub fn stream(&mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> &mut Stream {
        self.add(Sources::Listed(topics.into_iter().map(Into::into).collect()))
    }

    /// Adds a stream that reads every topic whose whole name matches a regular expression, apart
    /// from Kafka's internal topics, the topology's own output, and topics of other streams.
    pub fn stream_pattern(&mut self, pattern: &str) -> &mut Stream {
        self.add(Sources::pattern(pattern))
    }

    /// Declares that output goes to another cluster, where a mirror may have its source's name.
    pub fn across_clusters(&mut self) -> &mut Self {
        self.shared.across_clusters = true;
        self
    }

    /// Names the Avro subject of the streams that name none. `schemas.subject` in a topology file.
    pub fn default_subject(&mut self, template: impl Into<String>) -> &mut Self {
        self.default_subject = Some(template.into());
        self
    }

    /// Names Hermes' Kafka namespace, which `{name}` leaves out. `schemas.namespace` in a topology file.
    pub fn namespace(&mut self, namespace: impl Into<String>) -> &mut Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Checks every call that was made, and that there is no loop and no mirror with two sources.
    pub fn build(mut self) -> Result<Topology, TopologyError> {
        // A stream from an earlier builder keeps what that one gave it.
        for stream in &mut self.streams {
            stream.default_subject = stream.default_subject.take().or(self.default_subject.clone());
            stream.namespace = stream.namespace.take().or(self.namespace.clone());
        }
        let streams = self.streams.into_iter().map(Arc::new).collect();
        let topology = Topology { streams, shared: Arc::new(self.shared) };
        topology.validate()?;
        Ok(topology)
    }

    fn add(&mut self, sources: Sources) -> &mut Stream {
        let index = self.streams.len();
        self.streams.push(Stream::new(sources));
        &mut self.streams[index]
    }
}

/// Why a topology is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TopologyError {
    message: String,
    /// The index of the stream at fault, and the topology file's key for the part at fault.
    pub(crate) place: Option<(usize, &'static str)>,
}

impl TopologyError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), place: None }
    }

    fn at(stream: usize, key: &'static str, message: impl fmt::Display) -> Self {
        Self { place: Some((stream, key)), ..Self::new(message) }
    }
}
