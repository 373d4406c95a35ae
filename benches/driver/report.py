"""Turns runs into medians, ranges and ratios, as JSON and as Markdown."""

from dataclasses import asdict
from statistics import median
from typing import Any

from measure import Figures
from workloads import CONTENDERS, FULL, Workload

Results = dict[str, Any]

# For each kind of workload, a title and the columns: figure, heading and format.
TABLES = {
    "throughput": (
        "Throughput",
        [
            ("records_per_s", "Records/s", ",.0f"),
            ("records_per_cpu_s", "Records/CPU-second", ",.0f"),
            ("peak_rss_mb", "Peak RSS, MB", ".0f"),
            ("first_record_s", "First record, s", ".2f"),
            ("window_records", "Records timed", ",.0f"),
        ],
    ),
    "latency": (
        "Latency in ms (runs are windows in one process)",
        [
            ("p50_ms", "p50", ".1f"),
            ("p99_ms", "p99", ".1f"),
            ("p999_ms", "p99.9", ".1f"),
            ("exported_p50_ms", "Exported p50", ".1f"),
            ("exported_p99_ms", "Exported p99", ".1f"),
            ("exported_p999_ms", "Exported p99.9", ".1f"),
            ("live_per_s", "Records/s", ",.0f"),
            ("cpu_percent", "% of a core", ".1f"),
        ],
    ),
    "backlog": (
        "Ten times the backlog, from the start of the process",
        [
            ("small_records", "Records", ",.0f"),
            ("small_s", "Seconds", ".1f"),
            ("small_rss_mb", "Peak RSS, MB", ".0f"),
            ("large_s", "10x: seconds", ".1f"),
            ("large_rss_mb", "10x: peak RSS, MB", ".0f"),
        ],
    ),
    "idle": ("Idle", [("cpu_percent", "% of a core", ".2f"), ("peak_rss_mb", "Peak RSS, MB", ".0f")]),
    "cutover": (
        "The audit, and the steps after it",
        [
            ("records", "Records", ",.0f"),
            ("run_per_cpu_s", "`run`, records/CPU-second", ",.0f"),
            ("verify_per_cpu_s", "`verify`", ",.0f"),
            ("complete_per_cpu_s", "`verify --complete`", ",.0f"),
            ("verify_s", "`verify`, s", ".1f"),
            ("verify_rss_mb", "`verify`, MB", ".0f"),
            ("resume_s", "`--resume`, s", ".2f"),
            ("offsets_s", "`offsets`, s", ".2f"),
            ("promote_s", "`promote`, s", ".2f"),
            ("down_s", "Group down without an audit, s", ".2f"),
        ],
    ),
    "fleet": (
        "Many topics and groups",
        [
            ("topics", "Topics", ",.0f"),
            ("groups", "Groups", ",.0f"),
            ("backfill_s", "First `run`, s", ".1f"),
            ("status_s", "`status`, s", ".1f"),
            ("status_rss_mb", "`status`, MB", ".0f"),
            ("offsets_s", "`offsets`, s", ".1f"),
            ("offsets_rss_mb", "`offsets`, MB", ".0f"),
            ("cpu_percent", "Idle, % of a core", ".2f"),
            ("peak_rss_mb", "Idle, MB", ".0f"),
            ("metrics_mb", "Metrics, MB", ".2f"),
        ],
    ),
}

# Key, meaning and target.
RATIOS = [
    ("vs_floor_cpu", "Records/CPU-second against the floor", ""),
    ("vs_streams_cpu", "Records/CPU-second against Kafka Streams", "at least 4"),
    ("vs_mirrormaker_cpu", "Records/CPU-second against MirrorMaker 2", ""),
    ("vs_alone_cpu", "CPU beside idle partitions against alone", ""),
    ("vs_streams_rss", "Peak RSS against Kafka Streams", "at most 0.15"),
    ("vs_streams_p99", "p99 latency against Kafka Streams", "at most 1"),
    ("exactly_once_share", "Records/s, exactly-once against at-least-once", "at least 0.85"),
    ("time_ratio", "Time for ten times the backlog", "at most 11"),
    ("rss_ratio", "Peak RSS for ten times the backlog", "about 1"),
    ("verify_share", "Records/CPU-second, `verify` against `run`", "at least 0.5"),
    ("resume_ratio", "CPU of `verify --resume` for ten times the log", "at most 1.5"),
    ("offsets_ratio", "CPU of `offsets --apply` for ten times the log", "at most 1.5"),
    ("promote_ratio", "CPU of `promote` for ten times the log", "at most 1.5"),
]
TARGETED = ("json_1k", "avro_1k", "backlog", *(each.name for each in FULL if each.kind == "cutover"))
# For one workload and one key, in place of the general target.
OWN_TARGETS = {
    ("json_1k", "vs_floor_cpu"): "at least 0.75",
    ("json_1k_lz4", "vs_floor_cpu"): "at least 0.8",
    ("json_1k_zstd", "vs_floor_cpu"): "at least 0.8",
    ("json_1k_tls", "vs_floor_cpu"): "at least 0.8",
    ("avro_1k", "vs_streams_cpu"): "at least 6",
    ("live_beside_idle", "vs_alone_cpu"): "at most 2.5",
}


def summarize(workload: Workload, runs: dict[str, list[Figures]]) -> Results:
    def spread(values: list[float]) -> Figures:
        return {"median": median(values), "min": min(values), "max": max(values)}

    entry = {"kind": workload.kind, "source": asdict(workload.source), "exactly_once": workload.exactly_once}
    return entry | {
        contender: {"runs": len(its)} | {name: spread([run[name] for run in its]) for name in its[0]}
        for contender, its in runs.items()
    }


def add_ratios(results: Results) -> None:
    """Sets metamirror's medians against the others', where both have been measured."""

    def figure(workload: str, contender: str, name: str) -> float | None:
        value: float | None = results.get(workload, {}).get(contender, {}).get(name, {}).get("median")
        return value

    def against(workload: str, rival: str, name: str) -> tuple[float | None, float | None]:
        return figure(workload, "metamirror", name), figure(workload, rival, name)

    for name, entry in results.items():
        pairs = {
            "vs_streams_cpu": against(name, "streams", "records_per_cpu_s"),
            "vs_floor_cpu": against(name, "floor", "records_per_cpu_s"),
            "vs_mirrormaker_cpu": against(name, "mirrormaker", "records_per_cpu_s"),
            "vs_alone_cpu": (
                figure(name, "metamirror", "cpu_percent") if name == "live_beside_idle" else None,
                figure("live_alone", "metamirror", "cpu_percent"),
            ),
            "vs_streams_rss": against(name, "streams", "peak_rss_mb"),
            "vs_streams_p99": against(
                name if name.endswith("_latency") else f"{name}_latency", "streams", "p99_ms"
            ),
            "exactly_once_share": (
                figure(f"{name}_eos", "metamirror", "records_per_s"),
                figure(name, "metamirror", "records_per_s"),
            ),
            "time_ratio": (figure(name, "metamirror", "large_s"), figure(name, "metamirror", "small_s")),
            "rss_ratio": (
                figure(name, "metamirror", "large_rss_mb"),
                figure(name, "metamirror", "small_rss_mb"),
            ),
            "verify_share": (
                figure(name, "metamirror", "verify_per_cpu_s"),
                figure(name, "metamirror", "run_per_cpu_s"),
            ),
        }
        for step in ("resume", "offsets", "promote"):
            pairs[f"{step}_ratio"] = (
                figure(f"{name}_10x", "metamirror", f"{step}_cpu_ms"),
                figure(name, "metamirror", f"{step}_cpu_ms"),
            )
        entry.update({key: ours / theirs for key, (ours, theirs) in pairs.items() if ours and theirs})


def markdown(results: Results) -> str:
    setup = results["setup"]
    parts = [
        f"{setup['cores']} cores ({setup['cpu']}), shared with the broker; scale {setup['scale']:g}. "
        "Figures are medians, with the range of several runs."
    ]
    for kind, (title, columns) in TABLES.items():
        rows = [
            [name, contender, str(entry[contender]["runs"])]
            + [cell(entry[contender], figure, style) for figure, _, style in columns]
            for name, entry in results.items()
            for contender in CONTENDERS
            if entry.get("kind") == kind and contender in entry
        ]
        parts += table(title, ["Workload", "Contender", "Runs", *(column[1] for column in columns)], rows)
    rows = [
        [name, meaning, f"{entry[key]:.2f}", OWN_TARGETS.get((name, key), target if name in TARGETED else "")]
        for name, entry in results.items()
        for key, meaning, target in RATIOS
        if key in entry
    ]
    return "\n\n".join(parts + table("metamirror's ratios", ["Workload", "Figure", "Ratio", "Target"], rows))


def cell(figures: Results, name: str, style: str) -> str:
    if name not in figures:
        return ""
    middle, low, high = (format(figures[name][key], style) for key in ("median", "min", "max"))
    return middle if low == high else f"{middle} ({low} to {high})"


def table(title: str, headings: list[str], rows: list[list[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows]]
    return [f"## {title}", "\n".join(lines)] if rows else []
