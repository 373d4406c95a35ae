//! Tells one build of a program from another, for streams whose code has no version.

use std::sync::LazyLock;

/// If the file cannot be read, the value is new in each process, so that no audit outlasts it.
pub(super) fn hash() -> String {
    static HASH: LazyLock<String> =
        LazyLock::new(|| match std::env::current_exe().and_then(std::fs::read) {
            Ok(bytes) => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes)),
            Err(_) => uuid::Uuid::new_v4().to_string(),
        });
    HASH.clone()
}
