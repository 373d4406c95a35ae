"""Thousands of topics and groups: the commands that look at all of them, and an idle `run`."""

import json
import time
from pathlib import Path
from typing import Any

from cluster import BenchError, Cluster, shape
from contenders import METAMIRROR
from measure import Figures
from process import Process, run_to_end
from workloads import FLEET_IDLE_SECONDS, Workload


def measure(cluster: Cluster, workload: Workload, scale: float) -> list[Figures]:
    name, source = cluster.name("fleet"), workload.source
    cluster.rig("fleet", name, workload.topics, workload.groups, source.depth, *shape(source))
    topology = write_topology(cluster, name)
    figures = {"topics": float(workload.topics), "groups": float(workload.groups)}

    def timed(label: str, *arguments: str) -> str:
        usage = run_to_end([METAMIRROR, *arguments, str(topology)], cluster.folder)
        figures.update({f"{label}_s": usage.seconds, f"{label}_rss_mb": usage.peak_rss_mb})
        return usage.output

    timed("backfill", "run", "--until-end", "--listen=127.0.0.1:0")
    process = Process(
        [METAMIRROR, "run", str(topology), "--listen=127.0.0.1:0"], cluster.folder / f"{name}.log"
    )
    try:
        figures |= idle(process, scale)
        check(json.loads(timed("status", "status", "--json")), workload, "caught_up", "source")
        timed("offsets", "offsets", "--all", "--apply")
        check(json.loads(timed("moved", "status", "--json")), workload, "readers_moved", "mirror")
    finally:
        process.stop()
    return [figures]


def write_topology(cluster: Cluster, name: str) -> Path:
    topology = {
        "name": name,
        "kafka": {"brokers": [cluster.brokers]},
        "metrics": {"histograms": "total"},
        "streams": [{"from_pattern": rf"{name}\.\d+", "dead_letters": f"{name}.dlq"}],
    }
    path = cluster.folder / f"{name}.yaml"
    path.write_text(json.dumps(topology))
    return path


def idle(process: Process, scale: float) -> Figures:
    # Past the group's first rebalance and the first commits.
    time.sleep(15)
    began, cpu = time.monotonic(), process.cpu_seconds()
    time.sleep(FLEET_IDLE_SECONDS * scale)
    share = (process.cpu_seconds() - cpu) / (time.monotonic() - began)
    exposition = process.metrics()
    if "\nmetamirror_ready 1" not in exposition:
        raise BenchError(f"`run` is not ready\n{process.log()[-3000:]}")
    return {
        "cpu_percent": 100 * share,
        "peak_rss_mb": process.peak_rss_mb(),
        "metrics_mb": len(exposition) / 1e6,
    }


def check(status: dict[str, Any], workload: Workload, stage: str, place: str) -> None:
    """A figure counts only if the command has done its work."""
    found = status["summary"]["stages"][stage], sum(group["place"] == place for group in status["groups"])
    if found != (workload.topics, workload.groups):
        raise BenchError(f"{found[0]} topics are {stage}, and {found[1]} groups read the {place}")
