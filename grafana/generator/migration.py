"""The migration dashboard, which follows `metamirror status`."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

import facts
from facts import SPECIAL, STAGES, WAITS_ITS_TURN
from frame import Line, dashboard
from panels import Column, Panel, figure, graph, listing, topics_graph
from promql import constant, count_or_zero, current, first_of, increase, of_topics, rate, share
from style import GREY, NOT_KNOWN, Style, Word, none_is_good

STAGE_COLORS = ("orange", "yellow", "blue", "green", "purple", "dark-green")
STAGE_WORDS = {
    stage: Word(stage.replace("_", " ").capitalize(), color)
    for stage, color in zip(STAGES, STAGE_COLORS, strict=True)
}
HALTED = Word("Halted", "red")
ID_PLACE_COLORS = {"headers": "green", "both": "blue", "body": "orange", "none": "purple"}

TIME_LEFT = Style(
    units.Seconds,
    words={
        SPECIAL: Word("Not gaining", "red"),
        WAITS_ITS_TURN: Word("Waits its turn"),
        0: Word("Caught up", "green"),
    },
)
OPEN_DEAD_LETTERS = none_is_good("orange")
LATE_RECORDS = none_is_good("red", {SPECIAL: Word("Not promoted")})

# It is `SPECIAL` for a topic that has a partition without an audit.
AUDIT_AGE = first_of(
    f"time() - min by (topic) {current(of_topics('audit_timestamp_seconds'))}",
    constant(SPECIAL, facts.agreed("unaudited_records")),
)
AUDIT_STYLE = Style(units.Seconds, decimals=0, words={SPECIAL: Word("Never", "orange")})


def build() -> Dashboard:
    rows = {
        "Progress": progress(),
        "Proofs": proofs(),
        "Catching up": catching_up(),
        "Consumer groups": groups(),
        "Promotion": promotion(),
        "Where ids are found": ids(),
    }
    return dashboard("Migration", "How far is the migration?", rows, since="now-24h", refresh="1m")


def topics_by_stage() -> Panel:
    counts = {
        word.text: count_or_zero(f"{facts.in_stage(stage)} unless on (topic) {facts.HALTED}", facts.ANY_STAGE)
        for stage, word in STAGE_WORDS.items()
    }
    counts[HALTED.text] = count_or_zero(f"group by (topic) {facts.HALTED}", facts.READY_REPLICAS)
    counts[NOT_KNOWN.text] = count_or_zero(
        f"{facts.TOPICS} unless on (topic) ({facts.ANY_STAGE} or {facts.HALTED})", facts.TOPICS
    )
    panel = figure(
        "Topics by stage",
        "The stages of `metamirror status`. If producers stay on Hermes, the end is Readers moved. "
        "If they move too, it is Retirable.",
        counts,
        Style(units.NoUnit),
    )
    for word in [*STAGE_WORDS.values(), HALTED, Word(NOT_KNOWN.text)]:
        panel.override_by_name(
            word.text, Style(units.NoUnit, color=GREY, limits={1: word.color}).properties()
        )
    return panel


def proofs() -> list[Line]:
    def topics(state: str) -> str:
        """A state that no topic has lacks its series."""
        in_state = current(f'metamirror_proofs{{state="{state}"}}')
        return first_of(f"max by (proof) {in_state}", f"0 * group by (proof) {current('metamirror_proofs')}")

    table = listing(
        "Proofs",
        "For how many topics each proof holds. A source may be deleted once all of its own do, and most fail "
        "until their step is taken. `metamirror status --json` says why. The topic variable does not apply.",
        {"proof": "Proof"},
        [
            Column("Holds", topics("holds"), Style(limits={1: "green"})),
            Column("Does not hold", topics("fails"), Style(limits={1: "orange"})),
            Column("Unknown", topics("unknown"), Style(limits={1: "orange"})),
        ],
    )
    oldest = figure(
        "Oldest audit",
        "The time since the last audit of the topic for which that is longest.",
        first_of(f"min{AUDIT_AGE} == {SPECIAL}", facts.if_all_known(f"max{AUDIT_AGE}", AUDIT_AGE)),
        AUDIT_STYLE,
    )
    unaudited = topics_graph(
        "Records not audited",
        "Offsets that no audit has found sound. `promote` must read these.",
        facts.agreed("unaudited_records"),
        units.Short,
    )
    return [Line(10, [table, oldest, unaudited], widths=[10, 4, 10])]


def progress() -> list[Line]:
    slowest = facts.if_all_known(f"max({facts.TIME_LEFT})", facts.TIME_LEFT)
    pace = "sum" + current(f"rate({of_topics('backfill_records_total')}[5m])")
    waiting = f"min({facts.TIME_LEFT} == {WAITS_ITS_TURN})"
    time_left = figure(
        "Time left",
        "Until the slowest topic has caught up, at its recent pace. While some wait their turn, it is the "
        "whole backlog at the backfill's pace. If one is not gaining, the operations dashboard says why.",
        first_of(
            f"min({facts.TIME_LEFT} == {SPECIAL})",
            f"{share(f'sum{facts.BACKLOG}', pace)} and {waiting}",
            waiting,
            slowest,
        ),
        TIME_LEFT,
    )
    backlog = figure("Backlog", "Offsets that are not yet settled.", facts.total(facts.BACKLOG), Style())
    stage = Style(
        units.NoUnit,
        words={SPECIAL: HALTED} | dict(enumerate([NOT_KNOWN, *STAGE_WORDS.values()])),
    )
    foreign = Style(words={0: Word("None found", "green"), 1: Word("Found", "orange")})
    topics = listing(
        "Topics",
        "The least advanced come first. `metamirror status` adds each topic's trouble and its next step.",
        {"topic": "Topic"},
        [
            Column("Stage", first_of(constant(SPECIAL, facts.HALTED), facts.STAGE_NUMBER), stage),
            Column("Backlog", facts.BACKLOG),
            Column("Time left", facts.TIME_LEFT, TIME_LEFT),
            Column("Open dead letters", facts.OPEN_DEAD_LETTERS, OPEN_DEAD_LETTERS),
            Column("Last audit", AUDIT_AGE, AUDIT_STYLE),
            Column("Foreign writes", facts.FOREIGN_WRITES, foreign),
            Column("Late source records", facts.LATE_RECORDS, LATE_RECORDS),
        ],
        sort_by="Stage",
        descending=False,
        widths={"Topic": 300},
    )
    return [Line(4, [topics_by_stage(), time_left, backlog], widths=[16, 4, 4]), Line(10, [topics])]


def catching_up() -> list[Line]:
    backlog = topics_graph(
        "Backlog by topic", "Offsets that are not yet settled.", facts.BACKLOG, units.Short
    )
    age = topics_graph(
        "Age of the backlog",
        "The age of each topic's oldest waiting record, which is how far back in time its mirror is.",
        facts.BACKLOG_AGE,
        units.Seconds,
    )
    backfill = f"sum{rate(of_topics('backfill_records_total'))}"
    pace = graph(
        "Backfill and live records",
        "Records settled a second. Backfill is what was in the source before the topology first caught up.",
        {"backfill": backfill, "live": f"clamp_min(sum{rate(of_topics('records_total'))} - {backfill}, 0)"},
        units.CountsPerSecond,
        stacked=True,
        colors={"backfill": "blue", "live": "green"},
    )
    return [Line(9, [backlog, age, pace])]


def groups() -> list[Line]:
    # A replica that cannot reach the source cluster counts no groups there.
    places = graph(
        "Groups by place",
        "Where the consumer groups read. `metamirror status` names them, and `metamirror offsets` moves "
        "them. A group in both places needs a look. The topic variable does not apply.",
        {"{{place}}": f"max by (place) (metamirror_groups and on (job, instance) {facts.READY_REPLICAS})"},
        units.NoUnit,
        stacked=True,
        colors={"source": "blue", "both": "orange", "mirror": "green"},
    )
    states = graph(
        "Groups by sync state",
        "With `groups.sync`, what the last round found. A synced group has not moved yet. Live and advanced "
        "groups already use the mirrors. Each replica counts the groups of its own partitions, and this is "
        "the largest count. The topic variable does not apply.",
        {"{{state}}": f"max by (state) {current('metamirror_synced_groups')}"},
        units.NoUnit,
        colors={"synced": "green", "live": "blue", "advanced": "purple", "failed": "red"},
    )
    oldest = f"min{current('metamirror_group_sync_timestamp_seconds')}"
    age = figure(
        "Last sync",
        "The time since a round of syncing ended, on the replica where that is longest. It should stay "
        "near `groups.interval`, and is not reported without `groups.sync`. The topic variable does not "
        "apply.",
        first_of(f"time() - ({oldest} > 0)", f"{SPECIAL} * group({oldest})"),
        Style(units.Seconds, words={SPECIAL: Word("Never", "orange")}, if_absent=Word("Not reported")),
    )
    return [
        Line(7, [places.decimals(0), states.decimals(0).no_value("Not reported"), age], widths=[10, 10, 4])
    ]


def promotion() -> list[Line]:
    letters = figure(
        "Open dead letters",
        "Those that are neither replayed nor dismissed. A topic that has one cannot be promoted. "
        "`metamirror dead-letters list --open` shows them.",
        facts.total(facts.OPEN_DEAD_LETTERS),
        OPEN_DEAD_LETTERS,
    )
    foreign = figure(
        "Mirrors with foreign writes",
        "Mirrors that are not promoted, and among whose newest records one from another producer was found. "
        "That is expected while producers move, and ends with `metamirror promote`.",
        facts.total(facts.FOREIGN_WRITES),
        none_is_good("orange", {0: Word("None found", "green")}),
    )
    late = figure(
        "Late source records",
        "Offsets that promoted sources have gained since their promotion. Move that producer too, "
        "and promote again.",
        facts.total(facts.LATE_RECORDS),
        LATE_RECORDS,
    )
    return [Line(4, [letters, foreign, late])]


def ids_in(*places: str) -> str:
    return of_topics("metadata_source_total", f'source=~"{"|".join(places or ID_PLACE_COLORS)}"')


def ids_by_topic() -> Panel:
    records = f"sum by (topic) {increase(ids_in())}"
    percent = Style(units.PercentUnit, decimals=1, if_absent=Word("No records"))
    headings = {"headers": "Headers only", "both": "Both", "body": "Body only", "none": "No id"}
    disagreements = f"sum by (topic) {increase(of_topics('reader_disagreements_total'))}"
    return listing(
        "Where ids were found",
        "Shares of the records that were mirrored or filtered in the time range. Hermes always wraps JSON, "
        "so the ids of such a topic stay in the body. Disagreements are fields for which readers found "
        "different values.",
        {"topic": "Topic"},
        [
            Column("Records", records, Style(units.NoUnit, decimals=0)),
            *(
                Column(heading, share(f"sum by (topic) {increase(ids_in(place))}", records), percent)
                for place, heading in headings.items()
            ),
            Column("Disagreements", disagreements, none_is_good("red")),
        ],
        sort_by="Records",
    )


def ids() -> list[Line]:
    places = graph(
        "Records by the place of their id",
        "Mirrored and filtered records a second.",
        {"{{source}}": f"sum by (source) {rate(ids_in())}"},
        units.CountsPerSecond,
        stacked=True,
        colors=ID_PLACE_COLORS,
    )
    with_header = f"sum by (topic) {rate(ids_in('headers', 'both'))}"
    in_headers = topics_graph(
        "Id in headers by topic",
        "The share of each topic's source records that have their id in headers. A drop means that a "
        "producer went back to the old format.",
        share(with_header, f"sum by (topic) {rate(ids_in())}"),
        units.PercentUnit,
        is_low_bad=True,
    )
    disagreements = graph(
        "Disagreements by field",
        "Records a second for which readers found different values. The first reader in the stream's list "
        "wins. Settle these before consumers rely on headers.",
        {"{{field}}": f"sum by (field) {rate(of_topics('reader_disagreements_total'))}"},
        units.CountsPerSecond,
        stacked=True,
    )
    guessed = topics_graph(
        "Guessed schemas",
        "Avro records a second that named no schema and were read with the newest that fits. Their "
        "producers should send a schema version. Empty is good.",
        f"sum by (topic) {rate(of_topics('guessed_schemas_total'))} > 0",
        units.CountsPerSecond,
    )
    return [
        Line(8, [ids_by_topic()]),
        Line(9, [places, in_headers.max(1), disagreements, guessed.no_value("None is reported")]),
    ]
