"""The pieces of PromQL that all queries are made of.

Only `metamirror_build_info` names the topology, so every selection joins on it. Each function returns
an expression that is safe as an operand.
"""

from collections.abc import Mapping

# All namespaces is `.*`, which also matches a Prometheus that has no such label.
TOPOLOGY = 'namespace=~"$namespace", topology="$topology"'
REPLICAS = "metamirror_build_info{" + TOPOLOGY + "}"
# More lines than this cannot be told apart in a graph.
MOST_TOPICS = 20
# A replica that has gone still has its part in what happened during the time range.
REPLICAS_IN_RANGE = f"present_over_time({REPLICAS}[$__range])"


def of_topics(metric: str, *matchers: str) -> str:
    """Selects a metric for the topics that the viewer has chosen."""
    return "metamirror_" + metric + "{" + ", ".join(['topic=~"$topic"', *matchers]) + "}"


def of_histogram(metric: str, *matchers: str) -> str:
    """As `of_topics`, but also selects the series of `histograms: total`, which have no topic."""
    return "metamirror_" + metric + "{" + ", ".join(['topic=~"$topic|"', *matchers]) + "}"


def recorded(rule: str, *matchers: str) -> str:
    """Selects a series of the rules in deploy/prometheus/alerts.yaml. They name the topology themselves."""
    return "metamirror:" + rule + "{" + ", ".join([TOPOLOGY, 'topic=~"$topic|"', *matchers]) + "}"


def highest(by_topic: str) -> str:
    """The topics with the highest peaks in the time range. A plain `topk` would choose anew at each step."""
    peaks = f"max_over_time(({by_topic})[$__range:$__interval] @ end())"
    return f"(({by_topic})\nand topk({MOST_TOPICS}, {peaks}))"


def lowest(by_topic: str) -> str:
    """As `highest`, where less is worse."""
    troughs = f"min_over_time(({by_topic})[$__range:$__interval] @ end())"
    return f"(({by_topic})\nand bottomk({MOST_TOPICS}, {troughs}))"


def labelled(label: str, by_word: Mapping[str, str], *, keeping: str) -> str:
    """All the series, each reduced to the labels in `keeping`, and with its word in a new label."""
    return first_of(
        *(
            f'label_replace(group by ({keeping}) ({series}), "{label}", "{word}", "", "")'
            for word, series in by_word.items()
        )
    )


def current(series: str) -> str:
    return f"({series} and on (job, instance) {REPLICAS})"


def rate(series: str) -> str:
    return current(f"rate({series}[$__rate_interval])")


def increase(series: str) -> str:
    """Over the dashboard's time range."""
    return f"(increase({series}[$__range]) and on (job, instance) {REPLICAS_IN_RANGE})"


def first_of(*alternatives: str) -> str:
    """For each set of labels, the value of the first alternative that has it."""
    return "(" + "\nor ".join(alternatives) + ")"


def constant(value: int, series: str) -> str:
    """The value for each topic that has one of the series."""
    return f"({value} * group by (topic) ({series}))"


def count_or_zero(series: str, witness: str) -> str:
    """Counts series that exist only while something holds.

    Their absence means 0 only while `witness` shows that somebody is there to report them.
    """
    return first_of(f"count({series})", f"0 * count({witness})")


def share(part: str, whole: str) -> str:
    """It has no value where the whole is 0."""
    return f"({part} / ({whole} > 0))"
