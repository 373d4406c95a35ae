"""The rows of the operations dashboard that are about processes rather than topics."""

from grafana_foundation_sdk.models import units

import facts
from frame import Line
from panels import Column, Panel, graph, listing
from promql import REPLICAS, current, of_topics, rate
from style import Style

WHOLE_PROCESS = " The topic variable does not apply."


def group_row() -> list[Line]:
    rebalances = graph(
        "Rebalances",
        "Changes to workers' assignments. Lost means that the group dropped a worker before it could commit."
        + WHOLE_PROCESS,
        {"{{kind}}": f"60 * sum by (kind) {rate('metamirror_rebalances_total')}"},
        units.CountsPerMinute,
        stacked=True,
        colors={"assigned": "green", "revoked": "yellow", "lost": "red"},
    )
    commits = graph(
        "Commits and aborts",
        "Commits of offsets or transactions. An abort gives up writes and reads their records again."
        + WHOLE_PROCESS,
        {
            "{{result}}": f"sum by (result) {rate('metamirror_commits_total')}",
            "aborted": f"sum{rate('metamirror_aborts_total')}",
        },
        units.OpsPerSecond,
        colors={"ok": "green", "failed": "red", "aborted": "orange"},
    )
    partitions = graph(
        "Partitions by replica",
        "Assigned partitions whose lag is known. A dip in the total is a time in which some had no owner.",
        {"{{instance}}": f"count by (instance) {facts.PARTITION_LAG}"},
        units.NoUnit,
        stacked=True,
    )
    return [Line(8, [rebalances, commits, partitions.decimals(0)])]


def by_replica(title: str, description: str, series: str, unit: str) -> Panel:
    return graph(title, description, {"{{instance}}": f"max by (instance) {series}"}, unit)


def resources_row() -> list[Line]:
    graphs = [
        by_replica(
            "CPU", "100% is one core." + WHOLE_PROCESS, rate("process_cpu_seconds_total"), units.PercentUnit
        ),
        by_replica(
            "Memory",
            "Resident memory. memory_budget bounds the part that holds records." + WHOLE_PROCESS,
            current("process_resident_memory_bytes"),
            units.BytesIEC,
        ),
        by_replica(
            "File descriptors",
            "Open files and sockets as a share of the limit." + WHOLE_PROCESS,
            current("process_open_fds / process_max_fds"),
            units.PercentUnit,
        ),
        by_replica(
            "Clock skew",
            "How far reception times are ahead of the replica's clock. Such records count as a latency of 0.",
            current(of_topics("clock_skew_seconds")),
            units.Seconds,
        ),
    ]
    build = "version, commit, librdkafka, guarantee"
    uptime = f"(time() - process_start_time_seconds) * on (job, instance) group_left ({build}) {REPLICAS}"
    versions = listing(
        "Replicas",
        "What each replica runs, and for how long." + WHOLE_PROCESS,
        {
            "instance": "Replica",
            "version": "Version",
            "commit": "Commit",
            "librdkafka": "librdkafka",
            "guarantee": "Guarantee",
        },
        [Column("Uptime", f"max by (instance, {build}) ({uptime})", Style(units.Seconds))],
    )
    return [Line(8, graphs), Line(5, [versions])]
