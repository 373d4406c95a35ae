"""The first row of the operations dashboard, which answers whether anything is wrong.

Each topic is judged by itself and by the alerts' limits, so that a busy sound one hides no other.
"""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

import facts
import latency
from facts import PAUSED, SPECIAL
from frame import Line
from panels import RUNBOOK, Panel, alarm, graph, listing
from promql import REPLICAS, TOPOLOGY, count_or_zero, current, first_of, labelled, of_topics
from style import Style, Word, none_is_good

RETENTION_LIMITS = {0.5: "orange", 0.8: "red"}
NEAR_RETENTION = min(RETENTION_LIMITS)
DEAD_LETTER_LIMIT = 0.01
MANY_DEAD_LETTERS = 5


def records_lately(*matchers: str) -> str:
    """Those of a replica that has been replaced count too, as long as any is there."""
    counted = f"increase({of_topics('records_total', *matchers)}[15m])"
    replicas = f"present_over_time({REPLICAS}[15m])"
    return f"(sum by (topic) ({counted} and on (job, instance) {replicas}) and on () {REPLICAS})"


SETTLED = records_lately()
SET_ASIDE = records_lately('outcome="dead_letter"')
DEAD_LETTER_SHARE = f"(({SET_ASIDE} >= {MANY_DEAD_LETTERS}) / {SETTLED})"

# A first backfill starts at the edge of retention. It is safe while its oldest record gets younger, or if it
# will be done before that record expires.
AGE = of_topics("lag_seconds")
GETS_YOUNGER = f"({AGE} < max_over_time({AGE}[5m]) - 60)"
TIME_TO_EXPIRY = f"(-{AGE} + on (job, instance, topic) group_left () metamirror_source_retention_seconds)"
ENDS_IN_TIME = f"({TIME_TO_EXPIRY} > on (job, instance, topic) group_left () metamirror_eta_seconds)"
# What is settled within two minutes is no backlog, however old its producer's timestamps are.
IN_FLIGHT = f"({of_topics('lag_records')} < delta(metamirror_settled_offset[2m]))"
AT_RISK = (
    f"({facts.RETENTION_USED} >= {NEAR_RETENTION} unless ({GETS_YOUNGER} or {ENDS_IN_TIME} or {IN_FLIGHT}))"
)

# A topic that is merely behind is not in doubt, so `copied` counts only once it has caught up.
IN_DOUBT = current(
    first_of(
        of_topics("topic_trouble", 'proof=~"keeps|audited"'),
        of_topics("topic_trouble", 'proof="copied"') + " unless on (job, instance, topic) "
        'metamirror_topic_stage{stage=~"not_started|copying"} unless on (topic) ' + facts.UNAVAILABLE,
    )
)
STOPPED = labelled(
    "state",
    {"halted": facts.HALTED, "paused": PAUSED, "unavailable": facts.UNAVAILABLE},
    keeping="topic, partition, cause",
)
PROBLEMS = labelled(
    "problem",
    {
        "Halted": facts.HALTED,
        "Paused": PAUSED,
        "Source missing or unreadable": facts.UNAVAILABLE,
        "Many dead letters": f"{DEAD_LETTER_SHARE} > {DEAD_LETTER_LIMIT}",
        "Late or waiting records": f"{latency.burn('5m')} > 1",
        "Backlog near retention": AT_RISK,
        "Mirror in doubt": IN_DOUBT,
        "Written after its promotion": f"{facts.agreed('late_source_records')} > 0",
        "Foreign writes": facts.agreed("foreign_writes"),
    },
    keeping="topic",
)


def row() -> list[Line]:
    return [Line(3, headlines()), Line(8, problems(), widths=[9, 15]), Line(6, stops())]


def count_topics(series: str) -> str:
    return count_or_zero(f"group by (topic) {series}", facts.READY_REPLICAS)


def headlines() -> list[Panel]:
    return [
        alarm(
            "Topics in trouble",
            "Topics with any of the problems that What is wrong lists below.",
            count_topics(PROBLEMS),
            none_is_good("red", {0: Word("None", "green")}),
        ),
        alarm(
            "Ready replicas",
            "Replicas whose /readyz succeeds. A replica with halted partitions is still ready.",
            f"sum{current('metamirror_ready')}",
            Style(units.NoUnit, color="red", limits={1: "green"}, if_absent=Word("None scraped", "red")),
            "NoReplicas",
        ),
        alarm(
            "Halted",
            "Partitions that wait for an operator. Stopped partitions, below, gives the cause.",
            facts.count_partitions(facts.HALTED),
            none_is_good("red"),
            "PartitionHalted",
        ),
        alarm(
            "Paused",
            "Partitions that wait for something that comes by itself, other than their turn in a backfill.",
            facts.count_partitions(PAUSED),
            none_is_good("orange"),
            "PartitionStalled",
        ),
        alarm(
            "Sources gone",
            "Source topics that do not exist or cannot be read. One that was retired does not count.",
            count_topics(facts.UNAVAILABLE),
            none_is_good("red"),
            "TopicUnavailable",
        ),
        dead_letter_share(),
        latency.budget_left(),
        retention_used(),
    ]


def dead_letter_share() -> Panel:
    words = {SPECIAL: Word("A few", "green"), 0: Word("None", "green")}
    limits = {DEAD_LETTER_LIMIT: "orange", 0.5: "red"}
    return alarm(
        "Dead letters",
        "The share of records that were set aside in the last 15 minutes, on the topic where it is highest. "
        f"Fewer than {MANY_DEAD_LETTERS} on every topic are a few.",
        first_of(f"max{DEAD_LETTER_SHARE}", f"{SPECIAL} * group({SET_ASIDE} > 0)", f"max({SET_ASIDE})"),
        Style(units.PercentUnit, decimals=1, color="green", limits=limits, words=words),
        "DeadLetterRate",
    )


def retention_used() -> Panel:
    words = {SPECIAL: Word("Gaining", "blue")}
    return alarm(
        "Retention used",
        "The age of the oldest waiting record as a share of its topic's retention.ms. From 100% Kafka may "
        "delete it. An old backlog that is getting away from that says Gaining. There is no figure if no "
        "topic expires by age.",
        first_of(
            f"max{AT_RISK}",
            f"{SPECIAL} * group({facts.RETENTION_USED} >= {NEAR_RETENTION})",
            facts.worst(facts.RETENTION_USED, NEAR_RETENTION),
        ),
        Style(units.PercentUnit, decimals=0, color="green", limits=RETENTION_LIMITS, words=words),
        "BacklogNearRetention",
    )


def problems() -> list[Panel]:
    wrong = listing(
        "What is wrong",
        "Each topic's problems, before any alert has fired. `metamirror status` adds the next step.",
        {"topic": "Topic", "problem": "Problem"},
        PROBLEMS,
        sort_by="Topic",
        descending=False,
        if_empty="Nothing that a ready replica reports",
    )
    alerts = listing(
        "Alerts",
        "The topology's pending and firing alerts, if this Prometheus evaluates metamirror's rules. "
        "Each links to its entry in docs/runbook.md.",
        {"alertname": "Alert", "alertstate": "State", "severity": "Severity", "topic": "Topic"},
        "group by (alertname, alertstate, severity, topic) "
        f'(ALERTS{{alertname=~"Metamirror.+", {TOPOLOGY}, topic=~"$topic|"}})',
        sort_by="Severity",
        descending=False,
        widths={"Alert": 290, "State": 100, "Severity": 120},
        if_empty="No alert is reported",
    )
    # Nothing here can put the name into lower case. A host that minds the case opens the page at its top.
    link = {"title": "Runbook", "url": RUNBOOK + "#${__value.raw}", "targetBlank": True}
    return [wrong, alerts.override_by_name("Alert", [DynamicConfigValue("links", [link])])]


def stops() -> list[Panel]:
    stopped = listing(
        "Stopped partitions",
        "What does not flow, and why. docs/runbook.md has the remedy for each cause.",
        {"topic": "Topic", "partition": "Partition", "state": "State", "cause": "Cause"},
        STOPPED,
        sort_by="State",
        descending=False,
        widths={"Partition": 110, "State": 110, "Cause": 170},
        if_empty="None is reported",
    )
    history = graph(
        "Stopped partitions by cause",
        "When partitions were halted or paused, or whole topics unavailable, and why. Empty is good.",
        {"{{state}}: {{cause}}": f"count by (state, cause) {STOPPED}"},
        units.NoUnit,
        stacked=True,
    )
    return [stopped, history.decimals(0).no_value("None is reported")]
