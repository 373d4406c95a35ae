"""What the metrics tell about each topic, and about all of them. What is not known has no value."""

from promql import constant, count_or_zero, current, first_of, of_topics

# The stages of `metamirror status`, in their order.
STAGES = ("not_started", "copying", "caught_up", "readers_moved", "promoted", "retirable")

# No measure is negative, so these stand for states that a panel names in words.
SPECIAL = -1
WAITS_ITS_TURN = -2

READY_REPLICAS = current("metamirror_ready == 1")
HALTED = current(of_topics("partition_halted"))
PARTITION_LAG = current(of_topics("lag_records"))
PARTITION_AGE = current(of_topics("lag_seconds"))
ANY_STAGE = current(of_topics("topic_stage"))
_REPORTED_UNAVAILABLE = current(of_topics("topic_unavailable"))
_NOT_COPIED = current(of_topics("topic_trouble", 'proof="copied"'))
# A source that left a pattern while no replica ran is known only by its mirror, and has no stage.
UNAVAILABLE = first_of(
    _REPORTED_UNAVAILABLE,
    f'label_replace({_NOT_COPIED}, "cause", "see status", "", "")'
    f" unless on (topic) ({ANY_STAGE} or {_REPORTED_UNAVAILABLE} or {PARTITION_LAG})",
)

# Counters outlive a deleted topic, while `output_unreadable` exists for just those that are mirrored now.
TOPICS = "group by (topic) " + current(
    first_of(*map(of_topics, ["output_unreadable", "topic_unavailable", "topic_stage", "topic_trouble"]))
)


def paused(*matchers: str) -> str:
    return current(of_topics("partition_paused", *matchers))


def count_partitions(stopped: str) -> str:
    """A partition that is changing hands is counted once."""
    return count_or_zero(f"group by (topic, partition) {stopped}", READY_REPLICAS)


def reported_in(*stages: str) -> str:
    """The topics that some replica sees in one of the stages."""
    return "group by (topic) " + current(of_topics("topic_stage", f'stage=~"{"|".join(stages)}"'))


def in_stage(stage: str) -> str:
    """Replicas look at different moments. While they disagree, the earlier stage counts."""
    earlier = STAGES[: STAGES.index(stage)]
    return f"({reported_in(stage)} unless {reported_in(*earlier)})" if earlier else reported_in(stage)


def agreed(metric: str) -> str:
    """A gauge that every replica exports for every topic."""
    return f"max by (topic) {current(of_topics(metric))}"


def if_all_known(value: str, by_topic: str) -> str:
    return f"({value} unless on () ({TOPICS} unless {by_topic}))"


def total(by_topic: str) -> str:
    """A sum above 0 is worth showing even if it lacks some topics. A sum of 0 is not."""
    return first_of(f"sum({by_topic} > 0)", if_all_known(f"max({by_topic})", by_topic))


# Counted from 1, with 0 for a topic that has no stage.
STAGE_NUMBER = first_of(
    *(f"{number} * {reported_in(stage)}" for number, stage in enumerate(STAGES, 1)), f"0 * {TOPICS}"
)

_LAG_SEEN = f"sum by (topic) (max by (topic, partition) {PARTITION_LAG})"
_OWNED = current(first_of(*map(of_topics, ["settled_offset", "partition_paused", "partition_halted"])))
_UNMEASURED = f"({_OWNED} unless on (topic, partition) {PARTITION_LAG})"
# A topic that is copying has a backlog. If none shows, it is on a replica that is not scraped.
_UNSEEN = f"({reported_in('copying')} and {_LAG_SEEN} == 0)"
_FULLY_MEASURED = f"({_LAG_SEEN} unless on (topic) ({_UNMEASURED} or {_UNSEEN}))"

# A backfill has no age until its first turn.
_FULLY_AGED = f"({_FULLY_MEASURED} unless on (topic) ({PARTITION_LAG} unless {PARTITION_AGE}))"

BACKLOG = first_of(f"{_LAG_SEEN} > 0", _FULLY_MEASURED)


def worst(by_partition: str, limit: float) -> str:
    """The largest of a measure of lag. Below its limit it looks healthy, so it must cover every partition."""
    return first_of(f"max({by_partition}) >= {limit}", if_all_known(f"max({by_partition})", _FULLY_AGED))


BACKLOG_AGE = first_of(
    f"max by (topic) {PARTITION_AGE} > 0", f"max by (topic) {PARTITION_AGE} and {_FULLY_AGED}"
)

OPEN_DEAD_LETTERS = agreed("open_dead_letters")

RETENTION_USED = current(
    of_topics("lag_seconds")
    + " / on (job, instance, topic) group_left () metamirror_source_retention_seconds"
)

# It is `SPECIAL` for a topic that is not promoted.
LATE_RECORDS = first_of(
    agreed("late_source_records"), f"{SPECIAL} * {reported_in(*STAGES[: STAGES.index('promoted')])}"
)

# Finding nothing counts only where the mirror can be read.
FOREIGN_WRITES = first_of(
    agreed("foreign_writes"), constant(0, f"{ANY_STAGE} and on (topic) {agreed('output_unreadable')} == 0")
)

BACKFILLING = current(of_topics("partition_backfilling"))
# In a backfill of many topics, most wait for their turn at any moment. That is no pause while another moves.
_IN_TURN = f"({BACKFILLING} and on (job, instance) rate(metamirror_backfill_records_total[3m]) > 0)"
PAUSED = first_of(paused('cause!="memory"'), f"{paused()} unless on (topic, partition) {_IN_TURN}")

# It is `SPECIAL` for a topic that is behind and not gaining. A promoted topic may be behind or not.
TIME_LEFT = first_of(
    agreed("eta_seconds"),
    constant(WAITS_ITS_TURN, f"{_IN_TURN} unless on (topic) ({PAUSED} or {HALTED})"),
    f"{SPECIAL} * {reported_in('copying')}",
    f"0 * {reported_in('caught_up', 'readers_moved', 'retirable')}",
    f"0 * ({reported_in('promoted')} and {_FULLY_MEASURED} == 0)",
)
