"""What is measured, and on how many records."""

from dataclasses import dataclass, replace
from typing import Literal

CONTENDERS = ("metamirror", "floor", "streams", "mirrormaker")
ON_JVM = ("streams", "mirrormaker")
# These write the source's records as they are.
COPIERS = ("floor", "mirrormaker")
LIVE_WINDOW_SECONDS = 3.0
IDLE_SECONDS = 10.0
# Long enough for the slowest periodic work, the look at the whole migration.
FLEET_IDLE_SECONDS = 75.0
DISTANCE_SECONDS = 0.02


@dataclass(frozen=True)
class Source:
    """A topic's contents. Workloads with equal sources share one."""

    format: Literal["json", "avro"]
    size: int
    records: int
    partitions: int = 12
    compression: str = "none"

    @property
    def depth(self) -> int:
        """Records in each partition."""
        return -(-self.records // self.partitions)

    @property
    def total(self) -> int:
        return self.depth * self.partitions


@dataclass(frozen=True)
class Workload:
    name: str
    kind: Literal["throughput", "latency", "backlog", "idle", "cutover", "fleet"]
    source: Source
    # Runs of each contender. For latency, they are windows in one process.
    runs: dict[str, int]
    # The records at the source's end that are timed. Those before them are for warming up.
    window: int = 0
    exactly_once: bool = False
    # The contender gets each of the broker's answers DISTANCE_SECONDS late.
    is_distant: bool = False
    uses_tls: bool = False
    # Partitions of other topics in the same topology, on which nothing happens.
    idle_partitions: int = 0
    # Records a second, for latency.
    live_rate: int = 20_000
    # A fleet has this many sources alike, and consumer groups that read two of them each.
    topics: int = 1
    groups: int = 0

    def scaled(self, scale: float) -> "Workload":
        source = replace(self.source, records=round(self.source.records * scale))
        return replace(self, source=source, window=round(self.window * scale))


def each(runs: int) -> dict[str, int]:
    return dict.fromkeys(CONTENDERS, runs)


# Kafka Streams takes about 900,000 records to reach its steady cost for each.
JSON_1K, AVRO_1K = Source("json", 1024, 1_320_000), Source("avro", 1024, 1_320_000)
WINDOW_1K = 420_000
TRICKLE = Source("json", 1024, 1, partitions=1)
SMALL = Source("json", 300, 200, partitions=1)

FULL = [
    Workload("json_1k", "throughput", JSON_1K, each(5), WINDOW_1K),
    Workload("json_1k_eos", "throughput", JSON_1K, {"metamirror": 5, "streams": 1}, WINDOW_1K, True),
    Workload("json_1k_tls", "throughput", JSON_1K, each(3), WINDOW_1K, uses_tls=True),
    Workload("avro_1k", "throughput", AVRO_1K, each(5), WINDOW_1K),
    Workload("avro_1k_eos", "throughput", AVRO_1K, {"metamirror": 5}, WINDOW_1K, True),
    # A few records show when a contender has started.
    Workload("json_1k_latency", "latency", replace(JSON_1K, records=12), each(3)),
    Workload("avro_1k_latency", "latency", replace(AVRO_1K, records=12), each(3)),
    Workload(
        "json_1k_distant", "latency", replace(JSON_1K, records=3, partitions=3), each(3), is_distant=True
    ),
    Workload("json_300", "throughput", Source("json", 300, 1_500_000), each(1), 600_000),
    Workload("avro_300", "throughput", Source("avro", 300, 1_500_000), each(1), 600_000),
    Workload("json_50k", "throughput", Source("json", 50 * 1024, 42_000), each(3), 18_000),
    Workload("json_1k_lz4", "throughput", replace(JSON_1K, compression="lz4"), each(3), WINDOW_1K),
    Workload("json_1k_zstd", "throughput", replace(JSON_1K, compression="zstd"), each(3), WINDOW_1K),
    Workload("json_1k_1p", "throughput", replace(JSON_1K, partitions=1), each(1), WINDOW_1K),
    Workload("json_1k_600p", "throughput", replace(JSON_1K, partitions=600), each(1), WINDOW_1K),
    # Large enough that a tenth of it nearly fills the buffers.
    Workload("backlog", "backlog", replace(JSON_1K, records=3_600_000), {"metamirror": 3}),
    Workload("idle", "idle", replace(JSON_1K, records=12), {"metamirror": 1}),
    Workload("cutover_json", "cutover", replace(JSON_1K, records=1_000_000), {"metamirror": 3}),
    Workload("cutover_json_10x", "cutover", replace(JSON_1K, records=10_000_000), {"metamirror": 1}),
    Workload("cutover_avro", "cutover", replace(AVRO_1K, records=1_000_000), {"metamirror": 3}),
    Workload("cutover_avro_10x", "cutover", replace(AVRO_1K, records=10_000_000), {"metamirror": 1}),
    Workload("live_alone", "latency", TRICKLE, {"metamirror": 10}, live_rate=400),
    # Last, since their topics stay on the broker.
    Workload("live_beside_idle", "latency", TRICKLE, {"metamirror": 10}, live_rate=400, idle_partitions=2000),
    Workload("fleet_200", "fleet", SMALL, {"metamirror": 1}, topics=200, groups=500),
    Workload("fleet_2000", "fleet", SMALL, {"metamirror": 1}, topics=2000, groups=5000),
]

# Fewer runs at the same sizes: a shorter warm-up would be unfair to the JVM.
QUICK_RUNS = {
    "json_1k": each(1),
    "json_1k_eos": {"metamirror": 1},
    "avro_1k": each(1),
    "json_1k_latency": {"metamirror": 1, "streams": 1},
    "avro_1k_latency": {"metamirror": 1, "streams": 1},
    "idle": {"metamirror": 1},
}


def select(
    quick: bool, only: list[str] | None, contenders: list[str], runs: int | None, scale: float
) -> list[Workload]:
    chosen = []
    for workload in FULL:
        if workload.name not in (only or (QUICK_RUNS if quick else [workload.name])):
            continue
        planned = QUICK_RUNS.get(workload.name, workload.runs) if quick else workload.runs
        planned = {name: runs or count for name, count in planned.items() if name in contenders}
        if planned:
            chosen.append(replace(workload.scaled(scale), runs=planned))
    return chosen
