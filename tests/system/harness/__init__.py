"""What the system tests share. None of it shares code with metamirror."""

import fcntl
import functools
import os
import re
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("METAMIRROR", ROOT / "target/release/metamirror"))


def eventually(condition, timeout=60, interval=0.1):
    """Returns the first true result of `condition`. The timeout is a limit, never a measurement."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {condition.__code__}"
        time.sleep(interval)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def tools():
    """The folder of helm, kubectl and the other programs of scripts/test-tools."""
    script = ROOT / "scripts/test-tools"
    with open(script) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one pytest worker installs, and the others wait
        return Path(subprocess.check_output([script], text=True).strip())


def causes(enum):
    """The labels of the engine's `PauseCause` or `HaltCause`."""
    source = (ROOT / "src/engine/condition.rs").read_text()
    variants = re.findall(r"^ +(\w+),$", re.search(rf"enum {enum} {{(.*?)}}", source, re.S)[1], re.M)
    assert variants
    return [re.sub(r"(?<=.)(?=[A-Z])", "_", variant).lower() for variant in variants]
