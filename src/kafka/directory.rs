//! Where a cluster's brokers are. Every answer that names one keeps it current.
//!
//! It also holds what the connections to one address have learnt for each other.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::protocol::BrokerId;

const DEFAULT_PORT: u16 = 9092;
/// For this long after its silence, an address gets no request that another could answer.
const AVOIDED_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: Arc<str>,
    pub port: u16,
}

impl Address {
    /// Takes `host`, `host:port` and `[ipv6]:port`, each with or without `PROTOCOL://` before it.
    fn parse(text: &str) -> Self {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let split =
            text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
        let (host, port) = match split.map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => (host, port),
            _ => (text, DEFAULT_PORT),
        };
        let host = host.trim_matches(['[', ']']);
        Self { host: if host.is_empty() { "localhost" } else { host }.into(), port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

pub(crate) struct Directory {
    bootstrap: Vec<Address>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    addresses: HashMap<BrokerId, Address>,
    /// By the latest metadata.
    live: Vec<Address>,
    /// When a connection to each was last given up for lack of an answer.
    silent_at: HashMap<Address, Instant>,
    setup_timeouts: HashMap<Address, Duration>,
}

impl Directory {
    pub(super) fn new(brokers: &str) -> Self {
        Self {
            bootstrap: brokers.split(',').map(Address::parse).collect(),
            known: Mutex::default(),
        }
    }

    pub(super) fn address(&self, broker: BrokerId) -> Option<Address> {
        self.known.lock().addresses.get(&broker).cloned()
    }

    /// Goes round the live brokers. After a failure it also goes round the bootstrap addresses,
    /// since every broker may have moved.
    pub(super) fn any(&self, turn: usize, has_failed: bool) -> Address {
        let mut candidates = self.known.lock().live.clone();
        if has_failed || candidates.is_empty() {
            for address in &self.bootstrap {
                if !candidates.contains(address) {
                    candidates.push(address.clone());
                }
            }
        }
        let is_avoided = |address: &Address| {
            self.silent_at(address).is_some_and(|at| at.elapsed() < AVOIDED_FOR)
        };
        let (avoided, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(is_avoided);
        let mut candidates = if others.is_empty() { avoided } else { others };
        candidates.swap_remove(turn % candidates.len())
    }

    pub(super) fn silent_at(&self, address: &Address) -> Option<Instant> {
        self.known.lock().silent_at.get(address).copied()
    }

    pub(super) fn note_silence(&self, address: &Address) {
        self.known.lock().silent_at.insert(address.clone(), Instant::now());
    }

    /// `None` before the first connection to the address.
    pub(super) fn setup_timeout(&self, address: &Address) -> Option<Duration> {
        self.known.lock().setup_timeouts.get(address).copied()
    }

    pub(super) fn set_setup_timeout(&self, address: &Address, timeout: Duration) {
        self.known.lock().setup_timeouts.insert(address.clone(), timeout);
    }

    pub(super) fn note(&self, broker: BrokerId, host: &str, port: i32) {
        let address = Address { host: host.into(), port: port.try_into().unwrap_or(0) };
        self.known.lock().addresses.insert(broker, address);
    }

    pub(super) fn note_live(&self, brokers: &[BrokerId]) {
        let mut known = self.known.lock();
        known.live = brokers.iter().filter_map(|id| known.addresses.get(id).cloned()).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_address_is_passed_over_unless_all_are() {
        let directory = Directory::new("a,b");
        let choices = || [0, 1].map(|turn| directory.any(turn, false).host.to_string());
        directory.note_silence(&Address::parse("a"));
        assert_eq!(choices(), ["b", "b"]);
        directory.note_silence(&Address::parse("b"));
        assert_eq!(choices(), ["a", "b"]);
    }

    #[test]
    fn addresses_are_read_as_librdkafka_reads_them() {
        let cases = [
            ("kafka", "kafka:9092"),
            ("kafka:1", "kafka:1"),
            ("SASL_SSL://kafka:1", "kafka:1"),
            ("[::1]:2", "[::1]:2"),
            ("::1", "[::1]:9092"),
            (":3", "localhost:3"),
        ];
        for (given, expected) in cases {
            assert_eq!(Address::parse(given).to_string(), expected);
        }
    }
}
