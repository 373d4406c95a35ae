//! Why writes, a transaction or a last commit are given up, so that their records are read again.

use crate::protocol::KafkaError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Rewind {
    /// A batch was refused, or a step of its transaction failed.
    #[error("{0}")]
    Failed(KafkaError),
    #[error("an output topic has changed")]
    OutputChanged,
    #[error("the batch was not taken")]
    NotAppended,
    #[error("other partitions need the memory")]
    MemoryShort,
    #[error("the group has taken partitions away")]
    PartitionsLost,
    #[error("the target did not acknowledge records in time")]
    Unacknowledged,
    #[error("the last commit did not get through in time")]
    Uncommitted,
    /// With the last error of its coordinator, if that has answered.
    #[error("the transaction did not get on in time: {}", describe(.0.as_ref()))]
    TransactionStuck(Option<KafkaError>),
}

impl Rewind {
    /// The failure of a request that lies behind it, if there was one.
    pub(super) fn kafka_error(&self) -> Option<&KafkaError> {
        match self {
            Self::Failed(error) => Some(error),
            Self::TransactionStuck(error) => error.as_ref(),
            _ => None,
        }
    }
}

fn describe(error: Option<&KafkaError>) -> String {
    error.map_or("no answer".into(), KafkaError::to_string)
}
