//! Which release this is, and which commit it was built from.

use std::sync::LazyLock;

/// The release, such as `1.2.3`.
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The start of the commit's hash, with `-dirty` if the sources were changed, or `unknown`.
/// `build.rs` finds it.
pub(crate) const COMMIT: &str = env!("METAMIRROR_BUILT_FROM");

/// Both, for people: `1.2.3 (commit 0123456789ab)`.
pub(crate) fn with_commit() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| format!("{VERSION} (commit {COMMIT})"));
    &TEXT
}
