"""Measures metamirror against Kafka Streams, MirrorMaker 2 and its own floor, on a broker of its own."""

import argparse
import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import cutover
import fleet
import measure
import report
from cluster import BROKER_JVM, OUTPUT, BenchError, Cluster, start_cluster
from contenders import STREAMS_HEAP, STREAMS_JVM
from measure import Figures
from workloads import CONTENDERS, FULL, Workload, select

BEGAN = time.monotonic()


def parse_arguments() -> argparse.Namespace:
    def some_of(known: Sequence[str]) -> Callable[[str], list[str]]:
        def names(text: str) -> list[str]:
            if not set(text.split(",")) <= set(known):
                raise argparse.ArgumentTypeError(f"expected some of {', '.join(known)}")
            return text.split(",")

        return names

    workloads = [workload.name for workload in FULL]
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="one run of the 1 KB workloads, and idle")
    add("--json", action="store_true", help="print JSON in place of Markdown")
    add("--only", type=some_of(workloads), metavar="NAME[,NAME]", help=", ".join(workloads))
    add("--contenders", type=some_of(CONTENDERS), metavar="NAME[,NAME]", help=", ".join(CONTENDERS))
    add("--runs", type=int, help="runs of each contender, in place of the workload's own number")
    add("--scale", type=float, default=1.0, help="multiplies records and seconds; below 1 the JVM is cold")
    arguments = parser.parse_args()
    if arguments.scale <= 0 or (arguments.runs is not None and arguments.runs < 1):
        parser.error("--runs and --scale must be positive")
    return arguments


def note(text: str) -> None:
    print(f"[{time.monotonic() - BEGAN:4.0f} s] {text}", file=sys.stderr, flush=True)


def describe_setup(scale: float) -> report.Results:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cores": len(os.sched_getaffinity(0)),
        "cpu": models[0] if models else os.uname().machine,
        "scale": scale,
        "broker_jvm": BROKER_JVM,
        "streams_jvm": " ".join(STREAMS_HEAP + STREAMS_JVM),
    }


def warm_broker(cluster: Cluster, workload: Workload, scale: float) -> None:
    """Or else the first contender would share the cores with the broker's JIT."""
    note(f"warming the broker for {workload.kind}")
    if workload.kind == "latency":
        measure.latency(cluster, replace(workload, runs={"floor": 3}, idle_partitions=0), "floor", scale)
    else:
        source, skip = workload.source, workload.source.depth // 2
        with measure.running(cluster, workload, "floor", skip) as (job, process):
            measure.follow(job, process, source.total - skip * source.partitions)


def run_once(cluster: Cluster, workload: Workload, contender: str, scale: float) -> list[Figures]:
    match workload.kind:
        case "throughput":
            return measure.throughput(cluster, workload, contender)
        case "latency":
            return measure.latency(cluster, workload, contender, scale)
        case "backlog":
            return measure.backlog(cluster, workload, contender)
        case "idle":
            return measure.idle(cluster, workload, contender, scale)
        case "cutover":
            return cutover.measure(cluster, workload)
        case "fleet":
            return fleet.measure(cluster, workload, scale)


def run_in_turns(cluster: Cluster, workloads: list[Workload], scale: float) -> report.Results:
    """What is compared takes turns, so that a slow spell of the machine falls on all alike."""
    runs: dict[str, dict[str, list[Figures]]] = {
        workload.name: {contender: [] for contender in workload.runs} for workload in workloads
    }
    turns = [(workload, name) for name in CONTENDERS for workload in workloads if name in workload.runs]
    while turns := [(w, name) for w, name in turns if len(runs[w.name][name]) < w.runs[name]]:
        for workload, contender in turns:
            for figures in run_once(cluster, workload, contender, scale):
                shown = " ".join(
                    f"{key}={value:.{0 if value >= 100 else 2}f}" for key, value in figures.items()
                )
                note(f"{workload.name} {contender}: {shown}")
                runs[workload.name][contender].append(figures)
    return {workload.name: report.summarize(workload, runs[workload.name]) for workload in workloads}


def main() -> None:
    options = parse_arguments()
    contenders = options.contenders or list(CONTENDERS)
    workloads = select(options.quick, options.only, contenders, options.runs, options.scale)
    if not workloads:
        raise BenchError("none of these contenders runs these workloads")
    results: report.Results = {"setup": describe_setup(options.scale)}
    saved = OUTPUT / time.strftime("results-%Y%m%d-%H%M%S.json")
    note(f"starting the broker; results go to {saved}")
    with start_cluster() as cluster:
        # Few large requests and many small ones make different code hot.
        cold = {"throughput", "latency"}
        for (kind, _), group in groupby(workloads, lambda workload: (workload.kind, workload.source)):
            alike = list(group)
            if kind in cold:
                cold.remove(kind)
                warm_broker(cluster, alike[0], options.scale)
            results |= run_in_turns(cluster, alike, options.scale)
            report.add_ratios(results)
            saved.write_text(json.dumps(results, indent=2) + "\n")
    print(json.dumps(results, indent=2) if options.json else report.markdown(results))


if __name__ == "__main__":
    # As an exception, so that the broker is stopped and its data deleted.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        main()
    except BenchError as error:
        sys.exit(f"scripts/bench: {error}")
    except KeyboardInterrupt:
        sys.exit("scripts/bench: interrupted")
