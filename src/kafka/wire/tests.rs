//! Responses made of arbitrary bytes, for a seeded test and for the fuzzer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::message::{Sent, Wire, decode};
use crate::kafka::directory::Directory;
use crate::protocol::*;

/// The two choices pick a request and its version.
pub(crate) fn is_readable([kind, version]: [u8; 2], bytes: &[u8]) -> bool {
    let requests: [Request; 7] = [
        Metadata { topics: None, with_permissions: true }.into(),
        Fetch {
            partitions: Vec::new(),
            max_wait: Duration::ZERO,
            min_bytes: 0,
            max_bytes: 0,
            rack: None,
            session: None,
        }
        .into(),
        Produce { transactional_id: None, timeout: Duration::ZERO, batches: BTreeMap::new() }
            .into(),
        ListOffsets { lookup: Lookup::Start, partitions: BTreeMap::new() }.into(),
        OffsetFetch { group: "g".into(), partitions: Vec::new(), requires_stable: true }.into(),
        FindCoordinator::Group("g".into()).into(),
        ListGroups.into(),
    ];
    let request = &requests[usize::from(kind) % requests.len()];
    let (api, versions) = request.api();
    let version = versions.start() + i16::from(version) % (versions.end() - versions.start() + 1);
    let sent = Sent { api, version, correlation_id: 0 };
    decode(request, sent, bytes.to_vec().into(), &Directory::new("localhost")).0.is_ok()
}

#[test]
fn no_response_panics_or_claims_memory() {
    let mut readable = 0;
    for seed in 0..100_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let choices = [random.u8(..), random.u8(..)];
        // Mostly small numbers, so that reading gets far before it meets a huge count.
        let byte = |_| [0, 0, 0, 0, 0, 0, 1, 2, 0x7f, 0xff][random.usize(..10)];
        readable += u32::from(is_readable(choices, &(0..120).map(byte).collect::<Vec<_>>()));
    }
    assert!(readable > 100, "{readable}");
}

#[test]
fn a_tagged_field_that_we_do_not_know_is_passed_over_whatever_its_tag() {
    for tag in [&[0x64][..], &[0x90, 0x4e], &[0xff, 0xff, 0xff, 0xff, 0x07]] {
        // An answer to ListGroups in version 5 with no groups, and then one tagged field of one byte.
        let bytes = [&[0; 11][..], &[1, 1], tag, &[1, 0]].concat();
        assert!(is_readable([6, 5], &bytes), "{tag:?}");
    }
}
