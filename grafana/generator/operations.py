"""The operations dashboard. Its limits are those of the alerts."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

import facts
import latency
import replicas
from frame import Line, dashboard
from panels import Column, Panel, figure, graph, listing, worst_first
from promql import current, first_of, increase, of_topics, rate
from style import Style, Word, none_is_good

# The causes of `metamirror_partition_paused`, each with what it waits for.
WAITS = {
    "starting": "its first answers from Kafka",
    "schema": "the schema registry",
    "source": "the source partition's leader",
    "open_transaction": "a producer to end its transaction",
    "target": "the target's acknowledgements",
    "group": "the group's coordinator",
    "other_guarantee": "replicas with the other guarantee to stop",
    "predecessor": "the topology that it comes after to be promoted",
    "memory": "its turn in `memory_budget`",
    "stalled": "anything else, while records wait",
}

LONG_WAIT_SECONDS = 60
RETENTION_LIMITS = {0.5: "orange", 0.8: "red"}
RETENTION_USED = current(
    of_topics("lag_seconds")
    + " / on (job, instance, topic) group_left () metamirror_source_retention_seconds"
)
SETTLED = rate(of_topics("records_total"))
PARTITION = {"topic": "Topic", "partition": "Partition"}
STOPPED = {"halted": facts.HALTED, "paused": facts.paused(), "unavailable": facts.UNAVAILABLE}
STOPPED_WITH_STATE = first_of(
    *(
        f'label_replace(group by (topic, partition, cause) {series}, "state", "{state}", "", "")'
        for state, series in STOPPED.items()
    )
)


def build() -> Dashboard:
    rows = {
        "Health": [Line(4, headlines()), *troubles()],
        "Throughput": throughput(),
        "Latency": latency.row(),
        "Lag": lag(),
        "Dead letters and schemas": dead_letters(),
        "Consumer group": replicas.group_row(),
        "Resources": replicas.resources_row(),
    }
    question = "Is the mirror running, keeping up and losing nothing?"
    return dashboard("Operations", question, rows, since="now-1h", refresh="30s")


def headlines() -> list[Panel]:
    set_aside = rate(of_topics("records_total", 'outcome="dead_letter"'))
    return [
        figure(
            "Ready replicas",
            "Replicas whose /readyz succeeds. A replica with halted partitions is still ready.",
            f"sum{current('metamirror_ready')}",
            Style(units.NoUnit, color="red", limits={1: "green"}, if_absent=Word("None scraped", "red")),
        ),
        figure(
            "Halted",
            "Partitions that wait for an operator. Stopped partitions, below, gives the cause.",
            facts.count_partitions(facts.HALTED),
            none_is_good("red"),
        ),
        figure(
            "Paused",
            "Partitions that wait for something that comes by itself. Waiting for, below, says what.",
            facts.count_partitions(facts.paused()),
            none_is_good("orange"),
        ),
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
            Style(units.Seconds, color="green", limits={LONG_WAIT_SECONDS: "orange"}),
        ),
        figure(
            "Retention used",
            "The age of the oldest waiting record as a share of its topic's retention.ms. From 100% Kafka "
            "may delete it. There is no figure if no topic expires by age.",
            facts.worst(RETENTION_USED, min(RETENTION_LIMITS)),
            Style(units.PercentUnit, decimals=1, color="green", limits=RETENTION_LIMITS),
        ),
        figure(
            "Dead-letter share",
            "The share of settled records that were set aside. The alert's limit is 1% for each topic.",
            f"sum{set_aside} / sum{SETTLED}",
            Style(units.PercentUnit, decimals=2, color="green", limits={0.01: "orange"}),
        ),
    ]


def troubles() -> list[Line]:
    waiting = figure(
        "Waiting for",
        "Paused partitions by cause. "
        + " ".join(f"With `{cause}`, it waits for {what}." for cause, what in WAITS.items()),
        {cause: facts.count_partitions(facts.paused(f'cause="{cause}"')) for cause in WAITS},
        none_is_good("orange"),
    )
    alerts = listing(
        "Alerts",
        "The topology's pending and firing alerts, if this Prometheus evaluates metamirror's rules. "
        "Each has an entry in docs/runbook.md.",
        {"alertname": "Alert", "alertstate": "State", "severity": "Severity", "topic": "Topic"},
        "group by (alertname, alertstate, severity, topic) "
        '(ALERTS{alertname=~"Metamirror.+", topology="$topology", topic=~"$topic|"})',
    )
    stopped = listing(
        "Stopped partitions",
        "What does not flow, and why. Empty is good. docs/runbook.md has the remedy for each cause.",
        PARTITION | {"state": "State", "cause": "Cause"},
        STOPPED_WITH_STATE,
    )
    history = graph(
        "Stopped partitions by cause",
        "When partitions were halted or paused, or whole topics unavailable, and why. Empty is good.",
        {"{{state}}: {{cause}}": f"count by (state, cause) {STOPPED_WITH_STATE}"},
        units.NoUnit,
        stacked=True,
    )
    return [Line(4, [waiting]), Line(7, [alerts, stopped, history.decimals(0)])]


def throughput() -> list[Line]:
    outcomes = graph(
        "Records by outcome",
        "Records settled a second. Output counts once it is acknowledged or, under exactly-once, committed.",
        {"{{outcome}}": f"sum by (outcome) {SETTLED}"},
        units.CountsPerSecond,
        stacked=True,
        colors={"mirrored": "green", "filtered": "blue", "dead_letter": "red"},
    )
    topics = graph(
        "Records by topic",
        "Records settled a second for each source topic.",
        {"{{topic}}": f"sum by (topic) {SETTLED}"},
        units.CountsPerSecond,
        stacked=True,
    )
    volume = graph(
        "Bytes",
        "Keys, values and headers read (in) and written (out), before compression.",
        {"{{direction}}": f"sum by (direction) {rate(of_topics('bytes_total'))}"},
        units.BytesPerSecondSI,
    )
    return [Line(8, [outcomes, topics, volume])]


def lag() -> list[Line]:
    records = graph(
        "Lag in records",
        "Offsets that are not yet settled. A partition that no replica holds is not counted.",
        {"{{topic}}": facts.BACKLOG},
        units.Short,
    )
    age = graph(
        "Lag in time",
        "The age of each topic's oldest waiting record. On a stalled partition it rises by a second each "
        "second.",
        {"{{topic}}": facts.BACKLOG_AGE},
        units.Seconds,
    )
    retention = graph(
        "Retention used by topic",
        "The age of the oldest waiting record as a share of retention.ms. The lines are the alerts' limits. "
        "retention.bytes can delete records sooner.",
        {"{{topic}}": f"max by (topic) {RETENTION_USED} and {facts.BACKLOG_AGE}"},
        units.PercentUnit,
        limits=RETENTION_LIMITS,
    )
    graphs = [worst_first(panel) for panel in (records, age, retention)]
    return [Line(9, graphs), Line(8, partition_tables(), widths=[16, 8])]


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
        [Column("Records", f"sum by (topic, reason) {increase(letters)} > 0", Style(decimals=0))],
        sort_by="Records",
    )
    registry = graph(
        "Schema registry requests",
        "Schemas are cached, so requests are rare. Errors pause the partitions that need the schema. "
        "The topic variable does not apply.",
        {"{{result}}": f"sum by (result) {rate('metamirror_registry_requests_total')}"},
        units.RequestsPerSecond,
        colors={"ok": "green", "not_found": "orange", "error": "red"},
    )
    return [Line(8, [reasons, counts, registry])]
