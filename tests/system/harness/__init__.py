"""What the system tests share. None of it shares code with metamirror."""

import os
import re
import socket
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


def causes(enum):
    """The labels of the engine's `PauseCause` or `HaltCause`."""
    source = (ROOT / "src/engine/condition.rs").read_text()
    variants = re.findall(r"^ +(\w+),$", re.search(rf"enum {enum} {{(.*?)}}", source, re.S)[1], re.M)
    assert variants
    return [re.sub(r"(?<=.)(?=[A-Z])", "_", variant).lower() for variant in variants]
