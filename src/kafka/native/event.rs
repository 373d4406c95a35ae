//! Reads librdkafka's events.

use std::borrow::Cow;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use rdkafka_sys as sys;
use sys::RDKafkaErrorCode as Code;

use super::{Entry, Owned, entries, entry, items, text};
use crate::kafka::{Fault, headers};
use crate::record::{Partition, Record};

pub(in crate::kafka) struct Event(pub(super) Owned<sys::RDKafkaEvent>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum Kind {
    Record,
    Deliveries,
    Rebalance,
    Error,
    Log,
    Other,
}

impl Event {
    pub fn kind(&self) -> Kind {
        // SAFETY: the event is alive, here and in every method below.
        match unsafe { sys::rd_kafka_event_type(self.0.get()) } {
            sys::RD_KAFKA_EVENT_FETCH => Kind::Record,
            sys::RD_KAFKA_EVENT_DR => Kind::Deliveries,
            sys::RD_KAFKA_EVENT_REBALANCE => Kind::Rebalance,
            sys::RD_KAFKA_EVENT_ERROR => Kind::Error,
            sys::RD_KAFKA_EVENT_LOG => Kind::Log,
            _ => Kind::Other,
        }
    }

    pub fn raw_code(&self) -> sys::RDKafkaRespErr {
        // SAFETY: every event has a code.
        unsafe { sys::rd_kafka_event_error(self.0.get()) }
    }

    pub fn code(&self) -> Code {
        self.raw_code().into()
    }

    pub fn error_text(&self) -> String {
        // SAFETY: every event has an error text, which it owns.
        unsafe { text(sys::rd_kafka_event_error_string(self.0.get())) }
    }

    /// The partition and offset that an error is about.
    pub fn place(&self) -> Option<Entry> {
        // SAFETY: the call returns a copy for us to destroy, or null.
        unsafe {
            let copy = sys::rd_kafka_event_topic_partition(self.0.get());
            Owned::new(copy, sys::rd_kafka_topic_partition_destroy)
                .map(|copy| entry(copy.0.as_ref()))
        }
    }

    /// The partitions of a rebalance.
    pub fn partitions(&self) -> Vec<Partition> {
        // SAFETY: the list is null or belongs to the event.
        let listed = unsafe { entries(sys::rd_kafka_event_topic_partition_list(self.0.get())) };
        listed.into_iter().map(|entry| entry.partition).collect()
    }

    /// The syslog level, facility and text of a log event.
    pub fn log(&self) -> (i32, String, String) {
        let (mut facility, mut message, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the call leaves the pointers null or points them at strings of the event.
        unsafe {
            sys::rd_kafka_event_log(self.0.get(), &mut facility, &mut message, &mut level);
            (level, text(facility), text(message))
        }
    }

    /// The token and outcome of each record in a delivery report. Yields them once.
    pub fn deliveries(&self) -> impl Iterator<Item = (usize, Option<Code>)> {
        std::iter::from_fn(|| self.next_message()).map(|message| {
            let failed = message.err != sys::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;
            (message._private.addr(), failed.then(|| message.err.into()))
        })
    }

    /// The record of a fetch event. Yields it once.
    pub fn record(&self) -> Option<Result<Record<'_>, (Partition, Fault)>> {
        // SAFETY: the message is null or belongs to the event.
        let (pointer, message) = unsafe {
            let pointer = sys::rd_kafka_event_message_next(self.0.get());
            (pointer, pointer.as_ref()?)
        };
        if message.rkt.is_null() || self.kind() != Kind::Record {
            return None;
        }
        // SAFETY: this is a fetch event, and the parts of its message live as long as it does.
        let (topic, timestamp, key, value, headers) = unsafe {
            (
                CStr::from_ptr(sys::rd_kafka_topic_name(message.rkt)),
                sys::rd_kafka_message_timestamp(pointer, ptr::null_mut()),
                items(message.key.cast::<u8>(), message.key_len),
                items(message.payload.cast::<u8>(), message.len),
                header_bytes(pointer),
            )
        };
        prefetch_after(headers, message.len);
        let topic = topic.to_str().map_or_else(|_| topic.to_string_lossy(), Cow::Borrowed);
        let headers = headers::parse(headers).ok_or_else(|| {
            let fault = Fault(format!("the headers at offset {} are damaged", message.offset));
            (Partition::new(&*topic, message.partition), fault)
        });
        Some(headers.map(|headers| Record {
            topic,
            partition: message.partition,
            offset: message.offset,
            timestamp: (timestamp >= 0).then_some(timestamp),
            key: key.map(Cow::Borrowed),
            value: value.map(Cow::Borrowed),
            headers,
        }))
    }

    fn next_message(&self) -> Option<&sys::rd_kafka_message_t> {
        // SAFETY: the message is null or belongs to the event.
        unsafe { sys::rd_kafka_event_message_next(self.0.get()).as_ref() }
    }
}

/// The start of `rd_kafka_msg_t` in `rdkafka_msg.h`, as a consumer has it. `Cargo.toml` pins
/// librdkafka's version, and tests on a broker pin this layout.
#[repr(C)]
struct ConsumedMessage {
    public: sys::rd_kafka_message_t,
    link: [*const c_void; 2],
    flags: c_int,
    timestamp_type: c_int,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: c_int,
    broker_id: i32,
    header_bytes_size: i32,
    header_bytes: *const u8,
}

/// A record's headers, still encoded. The API gives names only as C strings, and allocates for
/// every record and header.
///
/// # Safety
/// `message` came from a fetch event that outlives `'a`.
unsafe fn header_bytes<'a>(message: *const sys::rd_kafka_message_t) -> &'a [u8] {
    let message = message.cast::<ConsumedMessage>();
    // SAFETY: such a message is the first field of an `rd_kafka_msg_t`, whose header bytes are null
    // or lie in the fetch buffer that the event keeps alive.
    unsafe {
        let size = usize::try_from((*message).header_bytes_size).unwrap_or(0);
        items((*message).header_bytes, size).unwrap_or_default()
    }
}

/// A record ends with its headers, and the next is likely to follow and be about as large. Another
/// core received it, so asking for it early saves about 3% of the process's CPU time.
#[cfg(target_arch = "x86_64")]
fn prefetch_after(headers: &[u8], value_size: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    const CACHE_LINE: usize = 64;
    let next = headers.as_ptr_range().end;
    for line in 0..(value_size / CACHE_LINE + 3).min(32) {
        // SAFETY: every x86-64 processor has the instruction, and it is harmless on any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(line * CACHE_LINE).cast()) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_after(_: &[u8], _: usize) {}
