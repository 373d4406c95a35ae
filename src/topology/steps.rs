//! What a stream does with each message after its readers, in Kafka Streams' words.

use std::sync::Arc;

use super::{BoxError, Message, Stream};
use crate::record::Header;

/// Steps of your own that a topology file can list by name, once [`App::step`](crate::App::step)
/// has registered them.
///
/// ```
/// use metamirror::{Header, Step, Stream};
///
/// /// `steps: [{tag: {region: eu}}]` in a topology file.
/// #[derive(serde::Deserialize)]
/// struct Tag {
///     region: String,
/// }
///
/// impl Step for Tag {
///     fn add_to(self, stream: &mut Stream) {
///         stream.map_headers(move |headers| Ok(headers.push(Header::new("region", &*self.region))));
///     }
/// }
///
/// let app = metamirror::App::new().step::<Tag>("tag");
/// ```
pub trait Step {
    /// Appends the step, with the methods that a stream in code has.
    fn add_to(self, stream: &mut Stream);
}

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(super) enum OperationKind {
    Filter,
    FilterNot,
    MapValues,
    MapHeaders,
    Peek,
}

impl OperationKind {
    pub fn is_filter(self) -> bool {
        matches!(self, Self::Filter | Self::FilterNot)
    }
}

/// Returns whether the message goes on.
type Apply = dyn Fn(&mut Message) -> Result<bool, BoxError> + Send + Sync;

/// One call of a method below.
#[derive(Clone)]
pub(super) struct Operation {
    pub kind: OperationKind,
    pub apply: Arc<Apply>,
}

/// # Steps
///
/// Steps run in the order they were added, after the readers. They may see a record more than
/// once, as when an audit or the status compares a copy with its source, and must do the same each
/// time. An error or a panic in one makes a dead letter.
impl Stream {
    /// Keeps only the messages for which `keep` is true. The rest count as filtered.
    ///
    /// Tombstones always pass, or a deleted key would live on in the mirror.
    pub fn filter(&mut self, keep: impl Fn(&Message) -> bool + Send + Sync + 'static) -> &mut Self {
        self.add(OperationKind::Filter, move |message| Ok(keep(message)))
    }

    /// Leaves out the messages for which `drop` is true. Tombstones always pass.
    pub fn filter_not(
        &mut self,
        drop: impl Fn(&Message) -> bool + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(OperationKind::FilterNot, move |message| Ok(!drop(message)))
    }

    /// Replaces each value. Tombstones pass without a call.
    pub fn map_values(
        &mut self,
        map: impl Fn(&[u8], &Message) -> Result<Vec<u8>, BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(OperationKind::MapValues, move |message| {
            if let Some(value) = message.value() {
                message.value = Some(map(value, message)?.into());
            }
            Ok(true)
        })
    }

    /// Edits the outgoing headers, metadata included. `metamirror.source` is added afterwards.
    pub fn map_headers(
        &mut self,
        map: impl Fn(&mut Vec<Header>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.add(OperationKind::MapHeaders, move |message| map(&mut message.headers).map(|()| true))
    }

    /// Looks at each message without changing it.
    pub fn peek(&mut self, look: impl Fn(&Message) + Send + Sync + 'static) -> &mut Self {
        self.add(OperationKind::Peek, move |message| {
            look(message);
            Ok(true)
        })
    }

    pub(super) fn maps_values(&self) -> bool {
        self.operations.iter().any(|operation| operation.kind == OperationKind::MapValues)
    }

    fn add(
        &mut self,
        kind: OperationKind,
        apply: impl Fn(&mut Message) -> Result<bool, BoxError> + Send + Sync + 'static,
    ) -> &mut Self {
        // In Kafka Streams such a step would not reach the sink, and here it would.
        if self.is_set("to") && kind != OperationKind::Peek {
            let name = kind.into_str();
            self.refuse(
                "to",
                format_args!("`{name}` comes after `to`, which ends a stream; put it before"),
            );
        }
        self.operations.push(Operation { kind, apply: Arc::new(apply) });
        self
    }
}
