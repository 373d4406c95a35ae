"""The measurements. Each gives the figures of one or more runs, once the mirror has been checked."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cluster import BenchError, Cluster, shape
from contenders import Job
from process import Process
from workloads import COPIERS, IDLE_SECONDS, LIVE_WINDOW_SECONDS, ON_JVM, Workload

Figures = dict[str, float]

STALL_SECONDS = 90
# Native code has only its buffers to fill, so it skips most of the records that warm the JVM.
NATIVE_WARM_UP_SHARE = 0.1
LIVE_WARM_UP_SECONDS = {"metamirror": 6.0, "floor": 3.0, "streams": 20.0, "mirrormaker": 20.0}
PARTITIONS_PER_IDLE_TOPIC = 200


@dataclass(frozen=True)
class Sample:
    seconds: float
    records: int
    cpu: float
    jit: float


@contextmanager
def running(
    cluster: Cluster, workload: Workload, contender: str, skip: int = 0
) -> Iterator[tuple[Job, Process]]:
    """Runs a contender from offset `skip` of each partition, and then checks all that it wrote."""
    source = cluster.load(workload.source)
    group = cluster.name(contender)
    idle_topics = [cluster.name("idle") for _ in range(workload.idle_partitions // PARTITIONS_PER_IDLE_TOPIC)]
    for topic in idle_topics:
        for name in (topic, f"{group}.{topic}"):
            cluster.rig("create", name, PARTITIONS_PER_IDLE_TOPIC)
    job = Job(cluster, workload, contender, group, source, f"{group}.{source}", f"{group}.dlq", idle_topics)
    cluster.rig("create", job.mirror, workload.source.partitions)
    cluster.rig("create", job.dead_letters, 1)
    cluster.rig("commit", group, source, skip)
    process = Process(job.command(), cluster.folder / f"{group}.log")
    try:
        yield job, process
        # Before it is stopped: its last transaction may still be open.
        copied = ["--copied"] if contender in COPIERS else []
        cluster.rig("check", source, job.mirror, *shape(workload.source), f"--from={skip}", *copied)
    except BenchError as error:
        raise BenchError(f"{contender}: {error}\n{process.log()[-3000:]}") from error
    finally:
        process.stop()
    cluster.rig("delete", job.mirror, job.dead_letters)


def follow(job: Job, process: Process, records: int) -> list[Sample]:
    """Samples from the mirror's first record until it has `records`."""
    samples: list[Sample] = []
    moved_at, last = 0.0, 0
    with job.cluster.lines("watch", job.mirror) as totals:
        for total in map(int, totals):
            seconds, cpu = time.monotonic() - process.started_at, process.cpu_seconds()
            if total > last:
                if not samples:
                    process.find_compilers()
                samples.append(Sample(seconds, total, cpu, process.jit_seconds()))
                moved_at, last = seconds, total
            if total >= records:
                break
            if seconds - moved_at > STALL_SECONDS:
                raise BenchError(f"the mirror stands still at {total:,} of {records:,} records")
    return samples


def throughput(cluster: Cluster, workload: Workload, contender: str) -> list[Figures]:
    source, window = workload.source, workload.window
    spare = max(0.0, source.total - window * (1 + NATIVE_WARM_UP_SHARE))
    skip = 0 if contender in ON_JVM else int(spare / source.partitions)
    records = source.total - skip * source.partitions
    with running(cluster, workload, contender, skip) as (job, process):
        samples = follow(job, process, records)
        # The tail is left out: partitions run dry one by one, and their fetches then wait.
        steady = [sample for sample in samples if records - window <= sample.records <= records - window / 20]
        if len(steady) < 2:
            raise BenchError("the window passed too quickly to be timed; raise --scale")
        first, last = steady[0], steady[-1]
        count, seconds = last.records - first.records, last.seconds - first.seconds
        cpu, jit = last.cpu - first.cpu, last.jit - first.jit
        figures = {
            "records_per_s": count / seconds,
            # A long-lived JVM stops compiling, so what is left of that is not held against it.
            "records_per_cpu_s": count / (cpu - jit),
            "peak_rss_mb": process.peak_rss_mb(),
            "first_record_s": samples[0].seconds,
            "warm_up_s": first.seconds - samples[0].seconds,
            "window_s": seconds,
            "window_records": count,
            "jit_percent": 100 * jit / cpu,
        }
    return [figures]


def latency(cluster: Cluster, workload: Workload, contender: str, scale: float) -> list[Figures]:
    options = [
        f"--rate={workload.live_rate}",
        f"--warm-up={LIVE_WARM_UP_SECONDS[contender] * scale}",
        f"--window={LIVE_WINDOW_SECONDS * scale}",
        f"--windows={workload.runs[contender]}",
    ]
    phases: list[Figures] = []
    before: dict[float, float] = {}
    began, busy = 0.0, 0.0
    with running(cluster, workload, contender) as (job, process):
        follow(job, process, workload.source.total)
        with cluster.lines("latency", job.source, job.mirror, *shape(workload.source), *options) as lines:
            for line in lines:
                ended, used = time.monotonic(), process.cpu_seconds() - process.jit_seconds()
                phases.append(json.loads(line) | {"cpu_percent": 100 * (used - busy) / (ended - began)})
                began, busy = ended, used
                if contender == "metamirror":
                    after = process.live_latency_buckets()
                    gained = {bound: count - before.get(bound, 0) for bound, count in after.items()}
                    for name, share in {"p50": 0.5, "p99": 0.99, "p999": 0.999}.items():
                        phases[-1][f"exported_{name}_ms"] = 1000 * quantile(gained, share)
                    before = after
    # The live records have made the source another one.
    cluster.unload()
    # The first phase is the warm-up.
    return phases[1:]


def quantile(buckets: dict[float, float], share: float) -> float:
    """Interpolates within a bucket, as Prometheus' `histogram_quantile` does."""
    rank = share * max(buckets.values(), default=0)
    if not rank:
        raise BenchError("the exported histogram has no live records")
    lower, below = 0.0, 0.0
    for bound, count in sorted(buckets.items())[:-1]:
        if count >= rank:
            return lower + (bound - lower) * (rank - below) / (count - below)
        lower, below = bound, count
    return lower


def backlog(cluster: Cluster, workload: Workload, contender: str) -> list[Figures]:
    """Mirrors the last tenth of the source, and then all of it, each in a new process."""
    source, figures = workload.source, {}
    for name, skip in {"small": source.depth - source.depth // 10, "large": 0}.items():
        records = source.total - skip * source.partitions
        with running(cluster, workload, contender, skip) as (job, process):
            samples = follow(job, process, records)
            figures[f"{name}_records"] = float(records)
            figures[f"{name}_s"] = samples[-1].seconds
            figures[f"{name}_rss_mb"] = process.peak_rss_mb()
    return [figures]


def idle(cluster: Cluster, workload: Workload, contender: str, scale: float) -> list[Figures]:
    with running(cluster, workload, contender) as (job, process):
        follow(job, process, workload.source.total)
        # Past the last commit.
        time.sleep(2)
        began, cpu = time.monotonic(), process.cpu_seconds()
        time.sleep(IDLE_SECONDS * scale)
        share = (process.cpu_seconds() - cpu) / (time.monotonic() - began)
        figures = {"cpu_percent": 100 * share, "peak_rss_mb": process.peak_rss_mb()}
    return [figures]
