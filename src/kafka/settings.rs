//! How to reach a cluster: its brokers, and properties under librdkafka's names.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::properties::plain_name;
use crate::batch::Codec;
use crate::protocol::KafkaError;

const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);
const SESSION_TIMEOUT: Duration = Duration::from_secs(20);
// These three are the Java client's.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_SETUP_TIMEOUT: Duration = Duration::from_secs(30);

/// Pairs of names for one property. Code asks for the first.
const ALIASES: [(&str, &str); 7] = [
    ("compression.type", "compression.codec"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.partition.fetch.bytes", "fetch.message.max.bytes"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
];

#[derive(Clone, Default)]
pub(crate) struct ClusterSettings {
    pub brokers: String,
    pub properties: BTreeMap<String, String>,
    /// For the properties that are given as `${file:PATH}`, so that a rotated secret is read again.
    pub property_files: BTreeMap<String, PathBuf>,
    /// Those of a `properties_file` that are meant for another program, each with why it is not used.
    pub passed_over: BTreeMap<String, String>,
    /// The topology's, for the batches that nobody can read.
    pub accept_gaps: Vec<String>,
    /// librdkafka's built-in cluster, which has no admin API.
    pub embedded: bool,
    /// It answers the blocking client in place of the brokers.
    #[cfg(test)]
    pub stand_in: Option<std::sync::Arc<dyn super::stand_in::StandIn>>,
}

impl ClusterSettings {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entry(name).map(|(_, value)| value.as_str())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        Duration::try_from_secs_f64(self.number::<f64>(name)? / 1e3).ok()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        let value = self.get(name)?;
        Some(["true", "t", "1"].iter().any(|word| word.eq_ignore_ascii_case(value)))
    }

    /// Whether a property is set to this word, in any case.
    pub fn is(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }

    /// As `get`, but a value that came from a file is what the file holds now.
    pub fn current(&self, name: &str) -> Result<Option<String>, KafkaError> {
        let Some((key, value)) = self.entry(name) else { return Ok(None) };
        let Some(path) = self.property_files.get(key) else { return Ok(Some(value.clone())) };
        let text = crate::text_file::read_value(path)
            .map_err(|error| KafkaError::lasting(format_args!("property `{key}`: {error}")))?;
        if crate::secret::is_secret_key(key) {
            crate::secret::remember(&text);
        }
        Ok(Some(text))
    }

    pub fn request_timeout(&self) -> Duration {
        let given = self.duration("request.timeout.ms").or(self.duration("socket.timeout.ms"));
        given.unwrap_or(REQUEST_TIMEOUT)
    }

    /// How long a connection may take to come up: at first, and after that has not been enough.
    pub(super) fn setup_timeouts(&self) -> (Duration, Duration) {
        let least = self.duration("socket.connection.setup.timeout.ms").unwrap_or(SETUP_TIMEOUT);
        let most = self.duration("socket.connection.setup.timeout.max.ms");
        (least, most.unwrap_or(MAX_SETUP_TIMEOUT).max(least))
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.duration("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT)
    }

    /// Under `group.protocol: consumer` the broker decides, and its least is 45 s by default.
    pub fn session_timeout(&self) -> Duration {
        self.duration("session.timeout.ms").unwrap_or(SESSION_TIMEOUT)
    }

    /// Sentences about security properties that do less than they seem to. Topologies that switch
    /// the protocol with a variable depend on their being accepted.
    pub fn security_warnings(&self) -> Vec<String> {
        let protocol = self.get("security.protocol").unwrap_or("plaintext").to_lowercase();
        let mut warnings = Vec::new();
        for (prefix, word, what) in [("ssl.", "ssl", "TLS"), ("sasl.", "sasl", "SASL")] {
            let key = self.properties.keys().find(|key| key.starts_with(prefix));
            if let Some(key) = key.filter(|_| !protocol.contains(word)) {
                warnings.push(format!(
                    "`{key}` is set, but {what} is not used, because `security.protocol` is {protocol}"
                ));
            }
        }
        let suites = self.get("ssl.cipher.suites").unwrap_or_default();
        if suites.contains("TLS_AES_") || suites.contains("TLS_CHACHA20_") {
            warnings.push(
                "`ssl.cipher.suites` does not choose among the suites of TLS 1.3; limit those on the brokers"
                    .into(),
            );
        }
        warnings
    }

    pub(super) fn uses_tls(&self) -> bool {
        self.is("security.protocol", "ssl") || self.is("security.protocol", "sasl_ssl")
    }

    pub fn has_static_members(&self) -> bool {
        self.get("group.instance.id").is_some()
    }

    pub fn uses_consumer_protocol(&self) -> bool {
        self.is("group.protocol", "consumer")
    }

    /// What is written with, in place of each source batch's own codec.
    pub fn codec(&self) -> Option<Codec> {
        Codec::named(self.get("compression.type")?)
    }

    pub fn compression_level(&self) -> Option<u32> {
        self.number("compression.level")
    }

    /// Without it, a batch damaged on a broker's disk would be mirrored under a new, valid checksum.
    pub fn checks_checksums(&self) -> bool {
        self.flag("check.crcs").unwrap_or(true)
    }

    pub(super) fn client_id(&self) -> &str {
        self.get("client.id").unwrap_or("metamirror")
    }

    /// Whether a property is set, under this name or its other one.
    pub fn has(&self, name: &str) -> bool {
        let first = ALIASES.iter().find(|(_, second)| *second == name);
        self.entry(first.map_or(name, |(first, _)| first)).is_some()
    }

    fn entry(&self, name: &str) -> Option<(&String, &String)> {
        let is_named = |key: &str| key == name || ALIASES.contains(&(name, key));
        self.properties.iter().find(|(key, _)| is_named(key) || is_named(plain_name(key)))
    }
}
