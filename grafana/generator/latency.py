"""The latency panels of the operations dashboard.

With `metrics: {histograms: total}` the series have no topic, and the panels show all topics together.
"""

from grafana_foundation_sdk.models import units

from frame import Line
from panels import Panel, alarm, figure, graph, latency_heatmap, topics_graph
from promql import of_histogram, rate, recorded
from style import Style, Word

# The burn rates at which the two latency alerts begin.
BURN_LIMITS: dict[float, str] = {1: "orange", 14.4: "red"}
NEEDS_RULES = " It needs the rules in deploy/prometheus/alerts.yaml."
PERCENTILE_COLORS = {"p50": "green", "p95": "yellow", "p99": "orange"}


def buckets(histogram: str, *matchers: str) -> str:
    return rate(of_histogram(f"{histogram}_latency_seconds_bucket", *matchers))


def percentile(histogram: str, percent: int, by: str = "le") -> str:
    return f"histogram_quantile({percent / 100}, sum by ({by}) {buckets(histogram)})"


def percentiles(histogram: str) -> dict[str, str]:
    return {f"p{percent}": percentile(histogram, percent) for percent in (50, 95, 99)}


def with_name(by_topic: str) -> str:
    """Gives the series without a topic a name."""
    return f'label_replace({by_topic}, "topic", "all topics", "topic", "")'


def burn(window: str) -> str:
    selected = recorded("latency_budget_burn:ratio", f'window="{window}"')
    return with_name(f"max by (topic) ({selected})")


BUDGET_LEFT = with_name(f"min by (topic) ({recorded('latency_budget_left:ratio')})")
# A topic that has left the topology keeps its budget for 30 days, and has no burn rate.
PRESENT_BUDGET = f"({BUDGET_LEFT} and {burn('5m')})"


def budget_left() -> Panel:
    return alarm(
        "Latency budget",
        "What is left of the last 30 days' budget for late records, on the topic that has least."
        + NEEDS_RULES,
        f"min{PRESENT_BUDGET}",
        Style(units.PercentUnit, decimals=1, color="red", limits={0: "orange", 0.25: "green"}),
        "LatencyBudgetBurning",
    )


def headline() -> Panel:
    return figure(
        "Live p99",
        "The 99th percentile from reception to readable on the mirror, without backfill, as estimated from "
        "buckets.",
        percentile("live", 99),
        Style(units.Seconds),
    )


def row() -> list[Line]:
    return [Line(9, objective(), widths=[4, 10, 10]), Line(9, percentile_graphs()), Line(7, [end_to_end()])]


def objective() -> list[Panel]:
    applies = f" and on () {burn('5m')}"
    terms = figure(
        "Objective",
        "This share of live records is to be on the mirror within this time." + NEEDS_RULES,
        {
            "Of live records": "metamirror:latency_objective:ratio" + applies,
            "Within": "metamirror:latency_threshold:seconds" + applies,
        },
        Style(units.PercentUnit, if_absent=Word("Not reported")),
    ).override_by_name("Within", Style(units.Seconds).properties())
    rates = topics_graph(
        "Burn rate",
        "How fast the last 5 minutes have spent the budget, by records that were late or are still waiting. "
        "At 1 it lasts 30 days. The lines are the alerts' limits." + NEEDS_RULES,
        burn("5m"),
        units.Short,
        limits=BURN_LIMITS,
        least_top=2,
    )
    budget = topics_graph(
        "Budget left by topic",
        "What is left of the last 30 days' budget. The graph ends at 0, and its legend goes below."
        + NEEDS_RULES,
        PRESENT_BUDGET,
        units.PercentUnit,
        is_low_bad=True,
    )
    return [terms, rates, budget.max(1)]


def percentile_graphs() -> list[Panel]:
    live = graph(
        "Live latency",
        "From reception time to readable on the mirror, without backfill. Percentiles are estimated from "
        "buckets.",
        percentiles("live"),
        units.Seconds,
        colors=PERCENTILE_COLORS,
        least_top=0.01,
    )
    inside = graph(
        "Time in metamirror",
        "From consumed to readable on the mirror. If live latency rises and this does not, records wait "
        "before they are consumed.",
        percentiles("mirror"),
        units.Seconds,
        colors=PERCENTILE_COLORS,
        least_top=0.01,
    )
    topics = topics_graph(
        "Live p99 by topic",
        "The 99th percentile of live latency. With `histograms: total`, every latency panel covers all "
        "topics, whichever are selected.",
        with_name(percentile("live", 99, by="le, topic") + " >= 0"),
        units.Seconds,
        least_top=0.01,
    )
    return [live, inside, topics]


def end_to_end() -> Panel:
    return latency_heatmap(
        "End-to-end latency, with backfill",
        "Records a second by the time from reception to readable on the mirror. A backfill is a high band "
        "that sinks as it catches up.",
        f"sum by (le) {buckets('end_to_end')}",
    )
