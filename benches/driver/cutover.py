"""The audit, and the steps of a migration during which people wait, on a log and on ten times that log."""

import json
import subprocess
import time
from dataclasses import dataclass, replace
from statistics import median

from cluster import BenchError, Cluster, shape
from contenders import METAMIRROR
from measure import Figures
from process import Usage, run_to_end
from workloads import Source, Workload

# Records that each partition gains between an audit and the step that relies on it.
TAIL_DEPTH = 100
# These steps take so little that one run of them would mostly be noise.
SHORT_RUNS = 5


@dataclass
class Migration:
    cluster: Cluster
    name: str
    source: Source

    def command(self, *arguments: str) -> list[str]:
        return [METAMIRROR, *arguments, str(self.cluster.folder / f"{self.name}.yaml")]

    def call(self, *arguments: str) -> Usage:
        return run_to_end(self.command(*arguments), self.cluster.folder)

    def create(self) -> None:
        topology: dict[str, object] = {
            "name": self.name,
            "kafka": {"brokers": [self.cluster.brokers]},
            "streams": [{"from": self.name}],
        }
        if self.source.format == "avro":
            schemas = self.cluster.folder / f"{self.name}.schemas.json"
            schemas.write_text(self.cluster.rig("schemas", self.name))
            topology["schemas"] = {"file": str(schemas)}
        (self.cluster.folder / f"{self.name}.yaml").write_text(json.dumps(topology))
        self.cluster.rig("create", self.name, self.source.partitions)

    def grow_to(self, depth: int) -> Usage:
        """Loads the source, and gives what mirroring the new records took."""
        self.source = replace(self.source, records=depth * self.source.partitions)
        self.cluster.rig("load", self.name, depth, *shape(self.source))
        return self.call("run", "--until-end", "--listen=127.0.0.1:0")

    def add_tail(self) -> None:
        self.grow_to(self.source.depth + TAIL_DEPTH)

    def verify(self, *flags: str) -> Usage:
        usage = self.call("verify", "--json", *flags)
        if (mirrored := json.loads(usage.output)["totals"]["mirrored"]) != self.source.total:
            raise BenchError(f"`verify` counts {mirrored} of {self.source.total} records")
        return usage

    def place_group(self) -> str:
        group = self.cluster.name("app")
        self.cluster.rig("commit", group, self.name, self.source.depth - TAIL_DEPTH // 2)
        return group

    def check_moved(self, output: str) -> None:
        [group] = json.loads(output)["groups"]
        if group["state"] != "moved" or any(move["repeats"] for move in group["moves"]):
            raise BenchError(f"the group has not moved exactly: {group}")

    def downtime(self) -> float:
        """From when a group's consumer is stopped until the group has moved."""
        group = self.place_group()
        command = self.command("offsets", f"--group={group}", "--wait=1h", "--apply", "--json")
        with self.cluster.member(group, self.name):
            moving = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            if not any("stop the consumers now" in line for line in moving.stderr or ()):
                raise BenchError("`offsets --wait` ended while the group had a member")
            stopped_at = time.monotonic()
        self.check_moved(moving.communicate()[0])
        return time.monotonic() - stopped_at

    def move(self) -> Usage:
        group = self.place_group()
        # A group that nobody has ever joined would be watched for 6 s.
        with self.cluster.member(group, self.name):
            pass
        usage = self.call("offsets", f"--group={group}", "--apply", "--json")
        self.check_moved(usage.output)
        return usage

    def promote(self) -> Usage:
        usage = self.call("promote", "--quiet-for=0s", "--apply")
        self.call("promote", "--undo", "--apply")
        return usage


def measure(cluster: Cluster, workload: Workload) -> list[Figures]:
    migration = Migration(cluster, cluster.name("orders"), workload.source)
    migration.create()
    run = migration.grow_to(workload.source.depth)
    figures = {"records": float(workload.source.total), "down_s": migration.downtime()}
    verify, complete = migration.verify(), migration.verify("--complete")
    for label, usage in {"run": run, "verify": verify, "complete": complete}.items():
        figures[f"{label}_per_cpu_s"] = workload.source.total / usage.cpu_seconds
    figures |= {"verify_s": verify.seconds, "verify_rss_mb": verify.peak_rss_mb}

    steps = {
        "resume": lambda: migration.verify("--resume"),
        "offsets": migration.move,
        "promote": migration.promote,
    }
    for label, step in steps.items():
        usages = []
        for _ in range(SHORT_RUNS):
            migration.add_tail()
            usages.append(step())
        figures[f"{label}_s"] = median(usage.seconds for usage in usages)
        figures[f"{label}_cpu_ms"] = 1000 * median(usage.cpu_seconds for usage in usages)
    cluster.rig("delete", migration.name, f"{migration.name}.mirror")
    return [figures]
