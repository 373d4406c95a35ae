//! Finds the commit that the crate is built from, for `src/version.rs`.
//!
//! Cargo runs this in the crate's folder, and again only when something that it names has changed.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Names the commit where there is no `.git`, as in an image's build. It wins over `.git`.
const OVERRIDE: &str = "METAMIRROR_COMMIT";
/// A change to these makes the program another than the commit's.
const SOURCES: [&str; 4] = ["src", "build.rs", "Cargo.toml", "Cargo.lock"];
const DIGITS: usize = 12;

fn main() {
    println!("cargo::rerun-if-env-changed={OVERRIDE}");
    let commit = from_environment().or_else(from_git).unwrap_or_else(|| "unknown".into());
    println!("cargo::rustc-env=METAMIRROR_BUILT_FROM={commit}");
}

/// An empty value counts as none, since that is what a build argument is by default.
fn from_environment() -> Option<String> {
    let value = std::env::var_os(OVERRIDE).filter(|value| !value.is_empty())?;
    let value = value.to_string_lossy();
    if !value.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c)) {
        println!("cargo::error={OVERRIDE} may hold only letters, digits, `.`, `_`, `+` and `-`");
        return None;
    }
    Some(value.into_owned())
}

fn from_git() -> Option<String> {
    let head = git(&["rev-parse", "--git-path", "HEAD"])?;
    let paths = SOURCES.map(PathBuf::from).into_iter().chain([head.into()]).chain(branch_files());
    // Cargo takes a path that does not exist as changed, and would build the crate every time.
    for path in paths.filter(|path| path.exists()) {
        println!("cargo::rerun-if-changed={}", path.display());
    }

    let hash = git(&["rev-parse", "--verify", "HEAD"])?;
    let status = ["status", "--porcelain", "--untracked-files=normal", "--"];
    let changes = git(&[status, SOURCES].concat())?;
    let suffix = if changes.is_empty() { "" } else { "-dirty" };
    Some(format!("{}{suffix}", hash.get(..DIGITS)?))
}

/// What a new commit on the current branch changes.
fn branch_files() -> Vec<PathBuf> {
    let in_git = |name: &str| git(&["rev-parse", "--git-path", name]).map(PathBuf::from);
    let branch = git(&["symbolic-ref", "--quiet", "HEAD"]).and_then(|name| in_git(&name));
    // A packed branch has no file until its next commit, which then shows in the folder.
    let nearest =
        branch.and_then(|file| file.ancestors().find(|path| path.exists()).map(Path::to_owned));
    // Some repositories keep their branches in tables instead.
    nearest.into_iter().chain(in_git("reftable")).collect()
}

/// What git prints, or `None` if it fails or is not installed.
fn git(arguments: &[&str]) -> Option<String> {
    // With `--git-dir`, git does not search the folders above, whose repository is someone else's.
    let output = Command::new("git")
        .args(["--git-dir=.git", "--work-tree=.", "--no-optional-locks"])
        .args(arguments)
        // A hook of another repository may have started Cargo, and set these.
        .env_remove("GIT_COMMON_DIR")
        .env_remove("GIT_INDEX_FILE")
        .env_remove("GIT_OBJECT_DIRECTORY")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim_end().to_owned())
}
