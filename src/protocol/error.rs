//! Why a request failed, in enough detail to decide what to do about it.

use std::fmt;

pub(crate) use kafka_protocol::ResponseError as Code;

use crate::record::{Partition, Reason};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct KafkaError {
    kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    /// A broker answered with this code.
    Broker(Code),
    /// The request never left, so it had no effect.
    NotSent,
    /// The request may have had its effect, or may still have it.
    NoAnswer,
    /// Brokers have answered without an error, but not yet with what was asked for.
    NotYet,
    /// Trying again will not help until someone changes a setting or mends the data.
    Lasting,
}

impl KafkaError {
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn not_sent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotSent, message)
    }

    pub fn no_answer(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NoAnswer, message)
    }

    pub fn left_out(partition: &Partition) -> Self {
        Self::no_answer(format_args!("the answer leaves out {partition}"))
    }

    pub fn not_yet(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::NotYet, message)
    }

    pub fn lasting(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Lasting, message)
    }

    /// `sentence` is the broker's own, where it gave one.
    pub fn broker(request: &str, code: Code, sentence: Option<&str>) -> Self {
        let mut message = format!("{request} got {code:?}");
        if let Some(advice) = advice(code) {
            message = format!("{advice}: {message}");
        }
        if let Some(sentence) = sentence.filter(|sentence| !sentence.is_empty()) {
            message = format!("{message}: {}", crate::record::excerpt(sentence.as_bytes(), 1000));
        }
        Self { kind: ErrorKind::Broker(code), message }
    }

    /// The same error, with what it is about put before it.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{subject}: {}", self.message))
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn code(&self) -> Option<Code> {
        match self.kind {
            ErrorKind::Broker(code) => Some(code),
            _ => None,
        }
    }

    /// Whether the same request may soon succeed, if need be on another broker.
    pub fn is_retriable(&self) -> bool {
        match self.kind {
            ErrorKind::Broker(Code::ConcurrentTransactions | Code::BrokerNotAvailable) => true,
            ErrorKind::Broker(code) => code.is_retriable(),
            ErrorKind::NotSent | ErrorKind::NoAnswer | ErrorKind::NotYet => true,
            ErrorKind::Lasting => false,
        }
    }

    /// Set if a broker refused a batch for a record in it. The same record would fail again.
    pub fn rejection(&self) -> Option<Reason> {
        match self.code()? {
            Code::MessageTooLarge | Code::RecordListTooLarge => Some(Reason::RecordTooLarge),
            Code::InvalidTimestamp => Some(Reason::InvalidTimestamp),
            Code::InvalidRecord => Some(Reason::InvalidRecord),
            _ => None,
        }
    }
}

/// What to look at, for the errors that settings or ACLs cause.
fn advice(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::SaslAuthenticationFailed | Code::UnsupportedSaslMechanism => {
            "authentication failed, check the SASL mechanism and credentials"
        }
        Code::IllegalSaslState => "authentication failed, check `security.protocol`",
        Code::TopicAuthorizationFailed => "not authorized, an ACL on the topic is missing",
        Code::GroupAuthorizationFailed => {
            "not authorized, the ACL Read on the consumer group is missing"
        }
        Code::TransactionalIdAuthorizationFailed => {
            "not authorized, the ACL Write on the transactional id is missing"
        }
        Code::ClusterAuthorizationFailed => "not authorized, an ACL on the cluster is missing",
        Code::UnsupportedCompressionType => "the broker lacks the codec, set `output.compression`",
        _ => return None,
    })
}
