"""The dashboards' queries and the alert rules, on a Prometheus that scrapes real runs."""

import json
import math
import re
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from dashboards import DASHBOARDS, PANELS, RULE_FILE, Prometheus, await_equal, hurried_rules
from harness import ROOT, eventually, hermes
from harness.kafka import Record, send, traffic

HOUR_MS = 3_600_000
# The runs do not bring these about, so their queries return 0.
MAY_BE_ZERO = {("Commits and aborts", "aborted"), ("Topics by stage", "Not started")}


def with_id(number, id, in_body):
    now = hermes.now()
    value = hermes.envelope(number, now) if in_body else hermes.json_payload(number)
    return Record(value, None, [("id", id), ("ts", now.to_bytes(8, "big"))], 0, now)


# A topic for each thing that a panel shows, and what the topic gets over and over.
TRAFFIC = {
    "headers": lambda n: [with_id(n, hermes.message_id(n), in_body=False)],
    "both": lambda n: [with_id(n, str(uuid.uuid4()).encode(), in_body=True)],
    "body": lambda n: [hermes.order(n), hermes.broken_order(n), hermes.order(n, at=hermes.now() - 60_000)],
    "bare": lambda n: [Record(hermes.json_payload(n))],
    "skewed": lambda n: [hermes.order(n, at=hermes.now() + 600_000)],
    "guessed": lambda n: [Record(hermes.datum(n, hermes.now()))],
    "idle": lambda n: [],
}
TROUBLED = ["gap", "waiting", "blocked", "missing"]


def start_mixed(kafka, product, name, registry):
    """One replica, with every kind of record and a topic for each kind of trouble."""
    topics = {topic: f"{name}.{topic}" for topic in [*TRAFFIC, *TROUBLED]}
    kafka.create_all(sorted({*topics.values()} - {topics["missing"]}), config={"retention.ms": 10 * HOUR_MS})
    kafka.produce(topics["gap"], hermes.orders(10))
    kafka.commit(name, topics["gap"], {0: 2})
    kafka.expire(topics["gap"], before=7)
    kafka.produce(topics["waiting"], [hermes.payment(1, at=hermes.now() - 9 * HOUR_MS)])
    registry.register(topics["guessed"], 1, 1, hermes.SCHEMA)

    avro = [topics.pop("guessed"), topics.pop("waiting")]
    streams = [{"from": list(topics.values())}, {"from": avro, "content_type": "avro"}]
    schemas = {"registry": registry.url, "not_found_grace": "1h"}
    topology = product.topology(kafka.address, streams, schemas=schemas)
    return topology, product.run(topology)


@contextmanager
def open_transaction(kafka, topic):
    producer = kafka.producer(transactional_id=topic, transaction_timeout_ms=600_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    send(producer, topic, hermes.order(0))
    assert producer.flush(60) == 0
    yield
    producer.abort_transaction(60)


def start_slow(kafka, product, name):
    """A backfill that takes longer than the test, with an audit of its first records."""
    old = kafka.create(f"{name}.old", config={"retention.ms": 100 * HOUR_MS})
    kafka.produce(old, hermes.orders(20_000, at=hermes.now() - 96 * HOUR_MS))
    topology = product.topology(kafka.address, [{"from": old}], name=name, rate_limit=20)
    replica = product.run(topology)
    eventually(lambda: kafka.committed(name, old).get(0))
    product.call("verify", topology)
    return replica


def start_ending(kafka, product, name):
    """Two replicas with one set of histograms each, and a topic in each of the later stages."""
    topics = [f"{name}.{topic}" for topic in ("read", "moved", "promoted", "retirable")]
    read, moved, promoted, retirable = topics
    kafka.create_all(topics)
    for topic in topics:
        kafka.produce(topic, hermes.orders(5))
    kafka.produce(read, map(hermes.broken_order, range(2)))
    for group, topic in {"a": read, "b": read, "c": moved}.items():
        kafka.commit(f"{name}-{group}", topic, {0: 3})
    keys = {"groups": {"sync": f"{name}-[ab]", "interval": "1s"}, "metrics": {"histograms": "total"}}
    topology = product.topology(kafka.address, [{"from": topics}], name=name, **keys)
    product.backfill(topology)
    product.call("offsets", topology, "--group", f"{name}-c", "--apply")
    product.call("promote", topology, "--topic", promoted, "--topic", retirable, "--quiet-for=1s", "--apply")
    kafka.produce(promoted, hermes.orders(3, start=5))
    kafka.produce(f"{read}.mirror", [Record(b"foreign")])
    return topology, [product.run(topology) for _ in range(2)]


def test_queries_and_rules_on_real_runs(kafka, product, name, registry):
    slow, ending = f"{name}-slow", f"{name}-ending"
    mixed_file, first = start_mixed(kafka, product, name, registry)
    backfiller = start_slow(kafka, product, slow)
    ending_file, pair = start_ending(kafka, product, ending)
    prometheus = Prometheus(product, [first, backfiller, *pair], hurried_rules())
    eventually(lambda: first.metric("partition_halted") and first.metric("partition_paused", cause="schema"))

    makers = {f"{name}.{topic}": make for topic, make in TRAFFIC.items()}
    makers[f"{ending}.moved"] = lambda n: [hermes.order(n, at=hermes.now() - 40_000)]
    with traffic(kafka, makers), open_transaction(kafka, f"{name}.blocked"):
        # A replica that joins makes the first one give up partitions.
        second = product.run(mixed_file).await_ready()
        eventually(lambda: second.metric("rebalances_total", kind="assigned"))
        second.stop()

        check_every_query_has_data(prometheus, [name, slow, ending])
        check_variables(prometheus, name, slow)
        check_operations(View(prometheus, name), View(prometheus, slow))
        check_progress(View(prometheus, name), View(prometheus, slow))
        check_ending(View(prometheus, ending), lambda: product.json("status", ending_file))
        check_total_histograms(View(prometheus, ending))
        check_exposition([first, backfiller, *pair])
        check_rules(prometheus, name, slow, ending, backfiller)
        check_nothing_is_claimed_without_replicas(prometheus, slow)


class View:
    """The dashboards with one topology chosen. Topics go by the last part of their names."""

    def __init__(self, prometheus, topology):
        self.prometheus, self.topology = prometheus, topology

    def read(self, *panel, topics=None, **options):
        if topics:
            options["topic"] = "(" + "|".join(rf"{self.topology}\\.{topic}" for topic in topics) + ")"
        shown = self.prometheus.read(*panel, topology=self.topology, **options)
        if isinstance(shown, dict):
            return {key.removeprefix(f"{self.topology}."): value for key, value in shown.items()}
        return shown

    def rows(self, title):
        rows = self.prometheus.rows(title, topology=self.topology)
        return {tuple(cell.removeprefix(f"{self.topology}.") for cell in row) for row in rows}

    def shows(self, *panel, equal_to, **options):
        await_equal(lambda: self.read(*panel, **options), equal_to)

    def shows_a_number(self, title, **options):
        await_equal(lambda: type(self.read(title, **options)), float)


def check_every_query_has_data(prometheus, topologies):
    def has_data(panel, target, topology):
        found = prometheus.target(target, topology=topology)
        legend = target.get("legendFormat", "")
        for label in re.findall(r"{{(\w+)}}", legend):
            assert all(label in labels for labels, _ in found), panel["title"]
        may_be_zero = (panel["title"], legend) in MAY_BE_ZERO
        return any(math.isfinite(value) and (value > 0 or may_be_zero) for _, value in found)

    left = [(panel, target) for panel in PANELS for target in panel["targets"]]

    def without_data():
        left[:] = [entry for entry in left if not any(has_data(*entry, each) for each in topologies)]
        return [(panel["title"], target["refId"]) for panel, target in left]

    await_equal(without_data, [])


def check_variables(prometheus, name, slow):
    for dashboard in DASHBOARDS.values():
        _, namespace, topology, topic, _ = dashboard["templating"]["list"]
        assert prometheus.options(namespace) == {"shop"}
        assert prometheus.options(topology, namespace="other") == set()
        assert prometheus.options(topology) == {name, slow, f"{name}-ending"}
        assert prometheus.options(topic, topology=slow) == {f"{slow}.old"}
        assert prometheus.options(topic, topology=name) == {f"{name}.{t}" for t in [*TRAFFIC, *TROUBLED]}


def check_operations(mixed, slow):
    causes = {"gap": 1, "schema": 1, "open_transaction": 1, "source_missing": 1}
    mixed.shows("Stopped partitions", by="cause", equal_to=causes)
    mixed.shows("Gaps", "Lost", equal_to={"gap": 5})
    mixed.shows("Ready replicas", equal_to=1)
    mixed.shows("Halted", equal_to=1)
    slow.shows("Halted", equal_to=0)
    mixed.shows("Paused", equal_to=2)
    mixed.shows("Sources gone", equal_to=1)
    mixed.shows("Dead letters", equal_to=pytest.approx(1 / 3, abs=0.02))
    mixed.shows("Dead letters", topics=["idle"], equal_to="None")
    mixed.shows("Topics in trouble", topics=["idle"], equal_to="None")
    problems = {
        ("gap", "Halted"),
        ("waiting", "Paused"),
        ("waiting", "Backlog near retention"),
        ("missing", "Source missing or unreadable"),
        ("body", "Many dead letters"),
        ("body", "Late or waiting records"),
    }
    await_equal(lambda: problems - mixed.rows("What is wrong"), set())
    # This backfill's oldest record is near the end of its retention, but will be copied before it expires.
    slow.shows("Retention used", equal_to="Gaining")
    slow.shows("Topics in trouble", equal_to="None")
    for title in ("Oldest waiting", "Retention used", "Backlog"):
        mixed.shows(title, topics=["idle"], equal_to=0)
        mixed.shows(title, topics=["idle", "missing"], equal_to="Not known")
        mixed.shows_a_number(title, topics=["waiting", "missing"])


def check_progress(mixed, slow):
    behind = ["waiting", "blocked"]
    stages = dict.fromkeys(TRAFFIC, "Readers moved") | dict.fromkeys(behind, "Copying")
    mixed.shows("Topics", "Stage", equal_to=stages | {"missing": "Not known", "gap": "Halted"})
    counts = {"Copying": len(behind), "Readers moved": len(TRAFFIC), "Halted": 1, "Not known": 1}
    await_equal(lambda: {stage: n for stage, n in mixed.read("Topics by stage").items() if n}, counts)

    mixed.shows("Time left", equal_to="Not gaining")
    mixed.shows("Time left", topics=["both", "bare"], equal_to="Caught up")
    slow.shows_a_number("Time left")
    for title, healthy in {
        "Time left": "Caught up",
        "Open dead letters": 0,
        "Mirrors with foreign writes": "None found",
        "Late source records": "Not promoted",
    }.items():
        mixed.shows(title, topics=["idle"], equal_to=healthy)
        mixed.shows(title, topics=["idle", "missing"], equal_to="Not known")
    mixed.shows("Last sync", equal_to="Not reported")

    places = {"Headers only": "headers", "Both": "both", "Body only": "body", "No id": "bare"}
    for heading, topic in places.items():
        shares = dict.fromkeys(places.values(), 0) | {topic: 1}
        mixed.shows("Where ids were found", heading, topics=[*shares, "idle"], equal_to=shares)


def check_ending(ending, status):
    """Both replicas export the migration's series, and no figure may count them twice."""
    ending.shows("Ready replicas", equal_to=2)
    stages = {"read": "Caught up", "moved": "Readers moved", "promoted": "Promoted", "retirable": "Retirable"}
    ending.shows("Topics", "Stage", equal_to=stages)

    def in_words(counts):
        return {stage.replace("_", " ").capitalize(): count for stage, count in counts.items()}

    await_equal(
        lambda: (
            ending.read("Topics by stage")
            == in_words(status()["summary"]["stages"] | {"halted": 0, "not_known": 0})
        ),
        True,
    )
    ending.shows("Time left", equal_to="Caught up")
    ending.shows("Open dead letters", equal_to=2)
    ending.shows("Mirrors with foreign writes", equal_to=1)
    ending.shows("Topics", "Foreign writes", equal_to=dict.fromkeys(stages, "None found") | {"read": "Found"})
    ending.shows("Late source records", equal_to=3)
    late = dict.fromkeys(stages, "Not promoted") | {"promoted": 3, "retirable": 0}
    ending.shows("Topics", "Late source records", equal_to=late)
    ending.shows("Groups by place", by="place", equal_to={"source": 2, "both": 0, "mirror": 1})
    states = {"synced": 2, "live": 0, "advanced": 0, "failed": 0}
    ending.shows("Groups by sync state", by="state", equal_to=states)
    ending.shows_a_number("Last sync")
    ending.shows_a_number("Oldest audit", topics=["promoted", "retirable"])
    ending.shows("Oldest audit", equal_to="Never")
    await_equal(lambda: ending.read("Proofs", "Holds", by="proof")["audited"], 1)


def check_total_histograms(ending):
    """The histograms have no topic, so choosing one must not empty the latency panels."""
    latency_panels = [panel for panel in PANELS if "_latency_seconds" in panel["targets"][0]["expr"]]
    assert len(latency_panels) == 5
    for panel in latency_panels:
        await_equal(lambda panel=panel: bool(ending.read(panel["title"], topics=["read"])), True)
    # Every live record is stamped 40 s in the past.
    eventually(lambda: ending.read("Burn rate", topics=["read"]).get("all topics", 0) > 1)
    eventually(lambda: ending.read("Live p99 by topic", topics=["read"])["all topics"] > 30)
    ending.shows_a_number("Live p99", topics=["read"])


def check_exposition(processes):
    """The runs have made every metric appear, so this is the time to lint them and compare the docs."""
    exposed = set()

    def scrape():
        for process in processes:
            text = process.get("/metrics")[1]
            lint = subprocess.run(
                ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
            )
            assert (lint.returncode, lint.stdout + lint.stderr) == (0, "")
            exposed.update(re.findall(r"^# TYPE (\w+)", text, re.M))
        return exposed

    # The time left is absent whenever a look finds no progress, so one scrape may not be enough.
    manual = (ROOT / "docs/monitoring.md").read_text()
    await_equal(scrape, set(re.findall(r"^\| `((?:metamirror|process)_\w+)", manual, re.M)))
    used = re.findall(r"\b(?:metamirror|process)_\w+", RULE_FILE.read_text() + json.dumps(DASHBOARDS))
    assert {re.sub(r"_(bucket|count)$", "", metric) for metric in used} <= exposed


def check_rules(prometheus, name, slow, ending, backfiller):
    def rules():
        return [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]

    await_equal(lambda: [rule["name"] for rule in rules() if rule["health"] != "ok"], [])
    queries = {rule["name"].removeprefix("Metamirror"): rule["query"] for rule in rules()}

    def met(alert):
        # Looking ahead gives subqueries a step after the last scrape, without waiting for one.
        found = prometheus.query(queries[alert], ahead=30)
        return {(labels["topology"], labels.get("topic", "").split(".")[-1]) for labels, _ in found}

    for alert, *subject in [
        ("PartitionHalted", name, "gap"),
        ("TopicUnavailable", name, "missing"),
        ("BacklogNearRetention", name, "waiting"),
        ("DeadLetterRate", name, "body"),
        ("LatencyObjectiveMissed", name, "body"),
        ("LatencyObjectiveMissed", ending, ""),
        ("PartitionStalled", name, "waiting"),
        ("PromotedSourceWritten", ending, "promoted"),
        ("ForeignWrites", ending, "read"),
    ]:
        await_equal(lambda alert=alert, subject=subject: tuple(subject) in met(alert) and alert, alert)
    await_equal(lambda: met("GroupSyncFailing"), set())
    await_equal(lambda: met("PartitionStalled") & {(name, "idle"), (name, "gap")}, set())
    assert (slow, "old") not in met("LatencyObjectiveMissed")

    await_equal(lambda: met("NoReplicas"), set())
    backfiller.kill()
    await_equal(lambda: met("NoReplicas"), {(slow, "")})


def check_nothing_is_claimed_without_replicas(prometheus, gone):
    """Only the rules' series, and what covers the whole time range, outlast a topology's last replica."""
    lasting = re.compile(r"ALERTS|metamirror:latency|increase\([^(]*\[\$__range")
    present = [panel for panel in PANELS if not lasting.search(panel["targets"][0]["expr"])]
    await_equal(lambda: prometheus.read("Topics in trouble", topology=gone), "Not known")

    def has_value(panel):
        return any(prometheus.target(each | {"instant": True}, topology=gone) for each in panel["targets"])

    await_equal(lambda: [panel["title"] for panel in present if has_value(panel)], [])
