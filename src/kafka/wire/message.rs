//! What every request has in common: a header, a version that both sides know, and error codes.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::frame::Frame;
use super::guard;
use crate::kafka::directory::Directory;
use crate::protocol::{Code, KafkaError};
use crate::record::Partition;

/// A longer one is not waited for. If it is true, the next request times out.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

pub(crate) trait Wire: Send + 'static {
    type Output: Send;

    /// With the versions that we can speak.
    fn api(&self) -> (Api, RangeInclusive<i16>);
    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()>;
    fn decode(&self, body: Body) -> Result<Self::Output, KafkaError>;
}

/// A kind of request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Api {
    Listed(ApiKey),
    /// `kafka-protocol` has no key for it.
    StreamsGroupDescribe,
}

impl Api {
    fn key(self) -> i16 {
        match self {
            Self::Listed(key) => key as i16,
            Self::StreamsGroupDescribe => 89,
        }
    }

    /// Of the request and of the response.
    fn header_versions(self, version: i16) -> (i16, i16) {
        match self {
            Self::Listed(key) => {
                (key.request_header_version(version), key.response_header_version(version))
            }
            Self::StreamsGroupDescribe => (2, 1),
        }
    }
}

impl From<ApiKey> for Api {
    fn from(key: ApiKey) -> Self {
        Self::Listed(key)
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Listed(key) => key.fmt(f),
            Self::StreamsGroupDescribe => f.write_str("StreamsGroupDescribe"),
        }
    }
}

/// The versions of each API that a broker speaks.
#[derive(Clone, Default)]
pub(crate) struct Versions(pub(super) HashMap<i16, RangeInclusive<i16>>);

impl Versions {
    /// The highest that both sides speak.
    pub fn choose(&self, api: Api, ours: RangeInclusive<i16>) -> Option<i16> {
        if api == ApiKey::ApiVersions.into() {
            return Some(0);
        }
        let theirs = self.0.get(&api.key())?;
        ours.rev().find(|version| theirs.contains(version))
    }
}

/// What it takes to read the answer to a request.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(super) api: Api,
    pub(super) version: i16,
    pub(super) correlation_id: i32,
}

impl Sent {
    pub fn is_answered_by(self, frame: &[u8]) -> bool {
        frame.starts_with(&self.correlation_id.to_be_bytes())
    }
}

pub(crate) fn encode(
    request: &impl Wire,
    versions: &Versions,
    correlation_id: i32,
    client_id: &str,
) -> Result<(Frame, Sent), KafkaError> {
    let (api, ours) = request.api();
    let version = versions.choose(api, ours).ok_or_else(|| {
        KafkaError::lasting(format_args!(
            "the broker has no version of {api:?} that we speak; Kafka 2.7 or later is needed"
        ))
    })?;
    let header = RequestHeader::default()
        .with_request_api_key(api.key())
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(text(client_id)));
    let mut frame = Frame::new(version);
    header
        .encode(frame.bytes(), api.header_versions(version).0)
        .and_then(|()| request.encode(&mut frame))
        .map_err(|error| KafkaError::lasting(format_args!("cannot encode {api:?}: {error}")))?;
    Ok((frame, Sent { api, version, correlation_id }))
}

/// Also gives how long the broker throttles the connection.
pub(crate) fn decode<R: Wire>(
    request: &R,
    sent: Sent,
    bytes: Bytes,
    directory: &Directory,
) -> (Result<R::Output, KafkaError>, Duration) {
    let (_, header_version) = sent.api.header_versions(sent.version);
    let throttle = Cell::default();
    let mut body =
        Body { bytes, sent, is_flexible: header_version > 0, directory, throttle: &throttle };
    let answer = body.parse_as::<ResponseHeader>(header_version).and_then(|_| request.decode(body));
    (answer, throttle.get())
}

/// A response after its header.
pub(crate) struct Body<'a> {
    bytes: Bytes,
    sent: Sent,
    is_flexible: bool,
    pub(super) directory: &'a Directory,
    throttle: &'a Cell<Duration>,
}

impl Body<'_> {
    pub(super) fn parse<T: Decodable>(&mut self) -> Result<T, KafkaError> {
        self.parse_as(self.sent.version)
    }

    pub(super) fn version(&self) -> i16 {
        self.sent.version
    }

    /// Only the quotas on bytes need this. The one on requests throttles for a second at most.
    pub(super) fn note_throttle(&self, millis: i32) {
        self.throttle.set(Duration::from_millis(millis.try_into().unwrap_or(0)).min(MAX_THROTTLE));
    }

    pub(super) fn check(&self, code: i16) -> Result<(), KafkaError> {
        self.check_with(code, None)
    }

    pub(super) fn check_with(&self, code: i16, sentence: Option<&str>) -> Result<(), KafkaError> {
        match Code::try_from_code(code) {
            Some(code) => Err(KafkaError::broker(&format!("{:?}", self.sent.api), code, sentence)),
            None => Ok(()),
        }
    }

    /// For a message that is read by hand.
    pub(super) fn rest(&self) -> Bytes {
        self.bytes.clone()
    }

    pub(super) fn unreadable(&self, error: &anyhow::Error) -> KafkaError {
        let api = self.sent.api;
        KafkaError::no_answer(format_args!("the answer to {api:?} cannot be read: {error}"))
    }

    fn parse_as<T: Decodable>(&mut self, version: i16) -> Result<T, KafkaError> {
        guard::decode(&mut self.bytes, version, self.is_flexible)
            .map_err(|error| self.unreadable(&error))
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(super) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// Kafka's fields are signed and 32 bits wide. More than fits means as much as possible.
pub(super) fn capped(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

pub(super) fn epoch(number: i32) -> Option<i32> {
    (number >= 0).then_some(number)
}

/// Gathers neighbours of the same topic, as every request lists its partitions.
pub(super) fn by_topic<'a, T>(
    entries: impl IntoIterator<Item = (&'a Partition, T)>,
) -> Vec<(&'a Arc<str>, Vec<T>)> {
    let mut topics: Vec<(&Arc<str>, Vec<T>)> = Vec::new();
    for (partition, entry) in entries {
        match topics.last_mut() {
            Some((topic, entries)) if **topic == partition.topic => entries.push(entry),
            _ => topics.push((&partition.topic, vec![entry])),
        }
    }
    topics
}
