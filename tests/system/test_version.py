"""Every build names its version and its commit.

The real build script is tried in a crate without dependencies, which builds in a second.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest

from harness import ROOT

MANIFEST = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2024"\n[workspace]\n'
LIBRARY = "mod version;\npub fn commit() -> &'static str { version::COMMIT }\n"
MAIN = 'fn main() { print!("{}", probe::commit()) }\n'
OWN_VARIABLES = ("GIT_", "METAMIRROR_COMMIT", "CARGO_TARGET_DIR")


def call(folder, *command, status=0, **variables):
    env = {key: value for key, value in os.environ.items() if not key.startswith(OWN_VARIABLES)}
    done = subprocess.run(command, cwd=folder, env=env | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    return call(folder, "git", *identity, *arguments).stdout


def commit(folder):
    """Commits all that is there, and returns what a build must call that commit."""
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")[:12]


def built(folder, **variables):
    """The commit that a build names. A second build must find nothing to do."""
    named = call(folder, "cargo", "run", **variables).stdout
    again = call(folder, "cargo", "build", "--verbose", **variables).stderr
    assert "Fresh probe" in again, again
    return named


@pytest.fixture
def crate(tmp_path):
    folder = tmp_path / "probe"
    (folder / "src").mkdir(parents=True)
    for path in ("build.rs", "src/version.rs", ".gitignore"):
        shutil.copy(ROOT / path, folder / path)
    (folder / "Cargo.toml").write_text(MANIFEST.format("probe"))
    (folder / "src/lib.rs").write_text(LIBRARY)
    (folder / "src/main.rs").write_text(MAIN)
    call(folder, "cargo", "generate-lockfile")
    return folder


def test_a_checkout_follows_its_commits_and_its_changes(crate):
    first = commit(crate)
    assert built(crate) == first
    (crate / "notes.md").write_text("No part of the program.")
    git(crate, "add", "notes.md")
    assert "Fresh probe" in call(crate, "cargo", "build", "--verbose").stderr

    (crate / "src/main.rs").write_text(MAIN + "\n")
    assert built(crate) == f"{first}-dirty"
    second = commit(crate)
    assert built(crate) == second
    git(crate, "pack-refs", "--all")
    assert built(crate) == second
    third = commit(crate)
    assert built(crate) == third
    git(crate, "checkout", "--detach", second)
    assert built(crate) == second


def test_a_worktree_names_its_own_commit(crate, tmp_path):
    first, tree = commit(crate), tmp_path / "tree"
    git(crate, "worktree", "add", "-b", "topic/other", tree)
    assert built(tree) == first
    second = commit(tree)
    assert (built(tree), built(crate)) == (second, first)


def test_a_copy_inside_another_repository_is_unknown(crate, tmp_path):
    commit(tmp_path)
    assert built(crate, GIT_DIR=str(tmp_path / ".git")) == "unknown"
    (crate / ".git").mkdir()
    call(crate, "cargo", "clean")
    assert built(crate) == "unknown"


def test_the_environment_can_name_the_commit(crate):
    assert built(crate, METAMIRROR_COMMIT="") == "unknown"
    assert built(crate, METAMIRROR_COMMIT="abc123") == "abc123"
    head = commit(crate)
    assert built(crate, METAMIRROR_COMMIT="def456") == "def456"
    assert built(crate) == head
    refusal = call(crate, "cargo", "build", status=101, METAMIRROR_COMMIT="two words").stderr
    assert "METAMIRROR_COMMIT may hold only" in refusal


def test_what_is_built_from_a_git_url_names_that_commit(crate, tmp_path):
    head, url = commit(crate), crate.as_uri()
    # Cargo keeps its clones there, which must not outlast the test.
    home = {"CARGO_HOME": str(tmp_path / "cargo")}
    call(tmp_path, "cargo", "install", "--locked", "--git", url, "--root", tmp_path, **home)
    assert call(tmp_path, tmp_path / "bin/probe").stdout == head

    user = tmp_path / "user"
    (user / "src").mkdir(parents=True)
    (user / "Cargo.toml").write_text(MANIFEST.format("user") + f'[dependencies]\nprobe.git = "{url}"\n')
    (user / "src/main.rs").write_text(MAIN)
    assert commit(user) != head
    assert built(user, **home) == head


def test_the_binary_names_one_version_and_commit_everywhere(kafka, product, name):
    printed = product.call("--version").stdout.strip()
    version, named = re.fullmatch(r"metamirror (\S+) \(commit (\S+)\)", printed).groups()
    assert version == tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]

    topology = product.topology(kafka.address, [{"from": kafka.create(name)}])
    mirror = product.run(topology).await_ready()
    assert f"{printed} is listening" in mirror.log
    assert mirror.metric("build_info", version=version, commit=named) == 1
    product.call("verify", topology, "--report", product.folder / "audit.json")
    for text in (mirror.get("/status.json")[1], (product.folder / "audit.json").read_text()):
        assert {"version": version, "commit": named}.items() <= json.loads(text).items()
