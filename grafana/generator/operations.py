"""The operations dashboard. Its limits are those of the alerts."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

import facts
import health
import latency
import replicas
from frame import Line, dashboard
from panels import Column, Panel, figure, graph, listing, topics_graph
from promql import current, increase, of_topics, rate
from style import Style

LONG_WAIT_SECONDS = 60
SETTLED = rate(of_topics("records_total"))
PARTITION = {"topic": "Topic", "partition": "Partition"}


def build() -> Dashboard:
    rows = {
        "Is anything wrong?": health.row(),
        "Flow": [Line(3, headlines()), *throughput()],
        "Latency": latency.row(),
        "Lag": lag(),
        "Dead letters and schemas": dead_letters(),
        "Consumer group": replicas.group_row(),
        "Resources": replicas.resources_row(),
    }
    question = "Is the mirror running, keeping up and losing nothing?"
    return dashboard("Operations", question, rows, since="now-1h", refresh="30s")


def headlines() -> list[Panel]:
    return [
        figure(
            "Throughput",
            "Records settled a second: mirrored, filtered or set aside.",
            f"sum{SETTLED}",
            Style(units.CountsPerSecond, decimals=1),
        ),
        latency.headline(),
        figure(
            "Oldest waiting",
            "The age of the oldest record that is not settled. It is 0 on an idle topic.",
            facts.worst(facts.PARTITION_AGE, LONG_WAIT_SECONDS),
            Style(units.Seconds),
        ),
    ]


def throughput() -> list[Line]:
    outcomes = graph(
        "Records by outcome",
        "Records settled a second. Output counts once it is acknowledged or, under exactly-once, committed.",
        {"{{outcome}}": f"sum by (outcome) {SETTLED}"},
        units.CountsPerSecond,
        stacked=True,
        colors={"mirrored": "green", "filtered": "blue", "dead_letter": "red"},
    )
    topics = topics_graph(
        "Records by topic", "Records settled a second.", f"sum by (topic) {SETTLED}", units.CountsPerSecond
    )
    volume = graph(
        "Bytes",
        "Keys, values and headers read (in) and written (out), before compression.",
        {"{{direction}}": f"sum by (direction) {rate(of_topics('bytes_total'))}"},
        units.BytesPerSecondSI,
    )
    return [Line(9, [outcomes, topics, volume])]


def lag() -> list[Line]:
    records = topics_graph(
        "Lag in records",
        "Offsets that are not yet settled. A partition that no replica holds is not counted.",
        facts.BACKLOG,
        units.Short,
    )
    age = topics_graph(
        "Lag in time",
        "The age of each topic's oldest waiting record. On a stalled partition it rises by a second each "
        "second.",
        facts.BACKLOG_AGE,
        units.Seconds,
    )
    retention = topics_graph(
        "Retention used by topic",
        "The age of the oldest waiting record as a share of retention.ms. The lines are the alerts' limits. "
        "retention.bytes can delete records sooner.",
        f"max by (topic) {facts.RETENTION_USED} and {facts.BACKLOG_AGE}",
        units.PercentUnit,
        limits=health.RETENTION_LIMITS,
    )
    return [Line(9, [records, age, retention.decimals(0)]), Line(8, partition_tables(), widths=[16, 8])]


def partition_tables() -> list[Panel]:
    def each(metric: str, by: str = "topic, partition, instance") -> str:
        return f"max by ({by}) {current(of_topics(metric))}"

    offset = Style(units.NoUnit, decimals=0)
    age = Style(units.Seconds, limits={LONG_WAIT_SECONDS: "orange"})
    partitions = listing(
        "Partitions",
        "Each assigned partition with its replica, the furthest behind first.",
        PARTITION | {"instance": "Replica"},
        [
            Column("Lag", each("lag_records")),
            Column("Oldest waiting", each("lag_seconds"), age),
            Column("Settled offset", each("settled_offset"), offset),
        ],
        sort_by="Lag",
        widths={"Partition": 110, "Lag": 100, "Oldest waiting": 150, "Settled offset": 150},
    )
    gaps = listing(
        "Gaps",
        "Offsets that left the source before they were mirrored. Empty is good. The partition stays halted "
        "until accept_gaps names the gap.",
        PARTITION,
        [
            Column("First offset", each("gap_start_offset", by="topic, partition"), offset),
            Column("Lost", each("gap_records", by="topic, partition"), Style(color="red")),
        ],
        sort_by="Lost",
        if_empty="None is reported",
    )
    return [partitions, gaps]


def dead_letters() -> list[Line]:
    letters = of_topics("dead_letters_total")
    reasons = graph(
        "Dead letters by reason",
        "Records set aside a second. An outage never makes one. Empty is good.",
        {"{{reason}}": f"sum by (reason) {rate(letters)} > 0"},
        units.CountsPerSecond,
        stacked=True,
    )
    counts = listing(
        "Dead letters in the time range",
        "These counts are estimates, and include what was replayed or dismissed since. "
        "`metamirror dead-letters list --open` shows what is left.",
        {"topic": "Topic", "reason": "Reason"},
        [
            Column(
                "Records", f"sum by (topic, reason) {increase(letters)} > 0", Style(units.NoUnit, decimals=0)
            )
        ],
        sort_by="Records",
        widths={"Reason": 170, "Records": 100},
        if_empty="None is reported",
    )
    registry = graph(
        "Schema registry requests",
        "Schemas are cached, so requests are rare. Errors pause the partitions that need the schema. "
        "The topic variable does not apply.",
        {"{{result}}": f"sum by (result) {rate('metamirror_registry_requests_total')}"},
        units.RequestsPerSecond,
        colors={"ok": "green", "not_found": "orange", "error": "red"},
    )
    return [Line(8, [reasons.no_value("None is reported"), counts, registry])]
