"""Prints the licences of all that the binary holds. Its argument is the platform, as Rust names it."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

Package = dict[str, Any]

LICENCE_FILE = re.compile(r"(?i)(un)?licen[cs]e|copying|copyright|notice")
SOURCE_SUFFIXES = {".rs", ".c", ".h", ".py", ".sh"}
INTRODUCTION = """\
metamirror holds Rust's standard library (MIT OR Apache-2.0) and the crates below, some of which
bundle C libraries. It uses the system's OpenSSL. The texts of their licences follow the list.
"""


def linked_packages(platform: str) -> list[Package]:
    """Those that the crate depends on, without what only tests and build scripts need."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={platform}"]
    metadata = json.loads(subprocess.check_output(command))
    dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    linked: set[str] = set()
    waiting = [metadata["resolve"]["root"]]
    while waiting:
        for dependency in dependencies[waiting.pop()]:
            is_normal = any(use["kind"] is None for use in dependency["dep_kinds"])
            if is_normal and dependency["pkg"] not in linked:
                linked.add(dependency["pkg"])
                waiting.append(dependency["pkg"])
    return [package for package in metadata["packages"] if package["id"] in linked]


def licence_files(folder: Path) -> list[Path]:
    """The whole folder is searched, since a bundled library keeps its licence beside its own sources."""
    named = (path for path in folder.rglob("*") if LICENCE_FILE.match(path.name))
    return sorted(path for path in named if path.is_file() and path.suffix not in SOURCE_SUFFIXES)


def main() -> None:
    print(INTRODUCTION)
    files_by_text: dict[str, list[str]] = defaultdict(list)
    for package in linked_packages(sys.argv[1]):
        name, folder = f"{package['name']} {package['version']}", Path(package["manifest_path"]).parent
        files = licence_files(folder)
        for file in files:
            text = file.read_text(encoding="utf-8", errors="replace").strip()
            files_by_text[text].append(f"{name}: {file.relative_to(folder)}")
        print(f"{name}: {package['license'] or 'see its text'}")
        if not files:
            authors = ", ".join(package["authors"]) or "its authors"
            print(f"    By {authors}. It comes without a text of its own: see {package['repository']}")
    for text, names in files_by_text.items():
        print("", "=" * 100, *names, "", text, sep="\n")


if __name__ == "__main__":
    main()
