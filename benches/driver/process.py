"""A contender's process, seen from outside. Linux only."""

import os
import re
import resource
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from cluster import BenchError


@dataclass(frozen=True)
class Usage:
    """What a command printed, and what it took."""

    output: str
    seconds: float
    cpu_seconds: float
    peak_rss_mb: float


def run_to_end(command: list[str], folder: Path) -> Usage:
    def cpu_of_children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    # A child of this process would count this process's memory as its own.
    measured = ["time", "-f", "%M", "-o", str(folder / "time"), *command]
    began, cpu = time.monotonic(), cpu_of_children()
    done = subprocess.run(measured, capture_output=True, text=True)
    seconds, cpu = time.monotonic() - began, cpu_of_children() - cpu
    if done.returncode:
        raise BenchError(f"`{command[1]}` failed: {done.stdout[-1000:]}{done.stderr[-2000:]}")
    return Usage(done.stdout, seconds, cpu, int((folder / "time").read_text()) * 1024 / 1e6)


class Process:
    def __init__(self, command: list[str], log: Path) -> None:
        self._log = log
        self.started_at = time.monotonic()
        with log.open("w") as file:
            self._child = subprocess.Popen(command, stdout=file, stderr=file)
        self._proc = Path(f"/proc/{self._child.pid}")
        self._compilers: list[Path] = []

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu_seconds(self) -> float:
        """User and system time of all threads."""
        if self._child.poll() is not None:
            raise BenchError(f"it ended with status {self._child.returncode}")
        # The id that clock_getcpuclockid(3) gives. /proc/PID/stat is too coarse for an idle process.
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def find_compilers(self) -> None:
        """Call once a JVM is up, before `jit_seconds`."""
        for task in self._proc.glob("task/*"):
            try:
                if re.match(r"C[12] Compiler", (task / "comm").read_text()):
                    self._compilers.append(task)
            except OSError:
                continue  # The thread has ended.

    def jit_seconds(self) -> float:
        fields = [(task / "stat").read_text().rpartition(")")[2].split() for task in self._compilers]
        return sum(int(stat[11]) + int(stat[12]) for stat in fields) / os.sysconf("SC_CLK_TCK")

    def peak_rss_mb(self) -> float:
        kibibytes = (self._proc / "status").read_text().partition("VmHWM:")[2].split()[0]
        return int(kibibytes) * 1024 / 1e6

    def metrics(self) -> str:
        """metamirror's own."""
        address = re.findall(r"http://127\.0\.0\.1:\d+", self.log())[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{address}/metrics", timeout=10) as response:
            text: str = response.read().decode()
        return text

    def live_latency_buckets(self) -> dict[float, float]:
        """metamirror's exported histogram: cumulative counts by upper bound in seconds."""
        text = self.metrics()
        pattern = r'^metamirror_live_latency_seconds_bucket\{.*le="(.+?)".*\} (\S+)$'
        return {float(bound): float(count) for bound, count in re.findall(pattern, text, re.MULTILINE)}

    def stop(self) -> None:
        self._child.terminate()
        try:
            self._child.wait(30)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
