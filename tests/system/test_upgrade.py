"""What earlier releases stored, on a broker, under today's commands. See tests/released."""

import collections
import json

from harness import ROOT, eventually, hermes, released, wire
from harness.kafka import FOREVER
from harness.released import to_bytes

FORMAT_1 = ROOT / "tests/released/format-1"
FORMAT_2 = ROOT / "tests/released/format-2"
SOURCE = "released.orders"
# These tell one audit of the same records from another.
OF_THE_OCCASION = ("time", "version", "source_cluster_id", "target_cluster_id")


def restore(kafka, topic):
    kafka.create(topic, config=FOREVER | {"message.timestamp.after.max.ms": 2**63 - 1})
    kafka.ends(topic)
    for line in (FORMAT_1 / f"{topic}.jsonl").read_text().splitlines():
        record = json.loads(line)
        headers = [(name.encode(), to_bytes(value)) for name, value in record["headers"]]
        key, value = to_bytes(record["key"]), to_bytes(record["value"])
        wire.produce(kafka.address, topic, value, headers, timestamp=record["timestamp"], key=key)


def test_what_format_1_stored_opens_whole_and_goes_on(kafka, product):
    for end in ("", ".mirror", ".dlq"):
        restore(kafka, SOURCE + end)
    stored = json.loads((FORMAT_1 / "offset.json").read_text())
    metadata = stored["metadata"].replace(stored["topic_id"], kafka.topic_id(SOURCE))
    kafka.commit("released", SOURCE, {0: stored["offset"]}, metadata)
    topology, env = FORMAT_1 / "topology.yaml", {"KAFKA_BROKERS": kafka.address}

    def totals():
        return {k: v for k, v in product.json("verify", topology, env=env)["totals"].items() if v}

    assert totals() == {"mirrored": 4, "dead_lettered": 3, "replayed": 1}
    assert product.call("preview", topology, FORMAT_1 / f"{SOURCE}.jsonl", env=env).stdout.count("\n") == 8
    groups = product.json("dead-letters", "replay", topology, env=env, status=1)["groups"]
    outcomes = sorted((group["outcome"], group["offset"]) for group in groups)
    assert outcomes == [("already_mirrored", 2), ("replayed", 4), ("replayed", 5), ("still_failing", 1)]

    mirror = product.run(topology, env=env)
    kafka.produce(SOURCE, [hermes.order(8)])
    eventually(lambda: kafka.has_committed_all("released", SOURCE))
    mirror.stop()
    assert totals() == {"mirrored": 5, "dead_lettered": 1, "replayed": 3}


def like(today, stored):
    """`today` without the members that `stored` does not know, since a release may add some."""
    if isinstance(today, dict) and isinstance(stored, dict):
        return {key: like(today[key], stored[key]) for key in stored.keys() & today.keys()}
    if isinstance(today, list) and isinstance(stored, list) and len(today) == len(stored):
        return list(map(like, today, stored))
    return today


def check_the_report(product, topology):
    """Today's has every field of the stored one, with the same counts, digests and topology hash."""
    product.call("verify", topology, "--report", product.folder / "today.json")
    today = json.loads((product.folder / "today.json").read_text())
    stored = json.loads((topology.parent / "audit.json").read_text())
    assert like(today, stored) == stored | {key: today[key] for key in OF_THE_OCCASION}


def source_offsets(kafka, topic):
    return [(record.partition, record.source_offset) for record in kafka.read(topic)]


def letters(product, *arguments, by="outcome", status=0):
    """How many dead letters have each outcome, or each reason."""
    counts = collections.Counter()
    for group in product.json("dead-letters", *arguments, status=status)["groups"]:
        counts[group[by]] += group["count"]
    return counts


def test_a_migration_that_format_2_stored_opens_whole_and_goes_on(kafka, product):
    topology = released.restore(kafka, FORMAT_2 / "migration", product.folder / "stored")
    orders, payments = "migration.orders", "migration.payments_avro"
    exported = topology.parent / "letters.jsonl"
    check_the_report(product, topology)

    status = product.json("status", topology)
    keys = ("stage", "lag", "open_dead_letters", "groups_moved", "trouble")
    assert {topic["topic"]: [topic[key] for key in keys] for topic in status["topics"]} == {
        orders: ["readers_moved", 0, 3, 0, None],
        payments: ["retirable", 0, 0, 1, None],
    }
    assert [(group["group"], group["place"]) for group in status["groups"]] == [("migration-app", "mirror")]
    assert product.plan(topology, "migration-app")["state"] == "already_moved"

    still_open = {"malformed_envelope": 1, "record_too_large": 1, "invalid_timestamp": 1}
    ended = {"malformed_envelope": 2, "missing_id": 2}
    assert letters(product, "list", topology, "--open", by="reason") == still_open
    assert letters(product, "list", topology, by="reason") - collections.Counter(still_open) == ended
    outcomes = {"already_mirrored": 2, "dismissed": 1, "filtered": 1, "still_failing": 3}
    assert letters(product, "replay", topology, status=1) == outcomes
    product.call("dead-letters", "export", topology, product.folder / "today.jsonl")
    today, stored = (
        list(map(json.loads, path.read_text().splitlines()))
        for path in (product.folder / "today.jsonl", exported)
    )
    assert like(today, stored) == stored
    assert product.call("preview", topology, exported).stdout.count("\n") == 3

    # The pointer and the restamped letter give their records back. The stored file mends the third.
    kafka.configure(f"{orders}.mirror", "max.message.bytes", 100_000)
    kafka.configure(f"{orders}.mirror", "message.timestamp.after.max.ms", 2**63 - 1)
    assert letters(product, "replay", topology, status=1)["replayed"] == 2
    exported.write_text(exported.read_text().replace(r'\"note\""', r'\"note\":1}}"'))
    assert letters(product, "replay", topology, "--from", exported) == {"already_mirrored": 2, "replayed": 1}

    kafka.produce(orders, hermes.orders(2, 2, start=14))
    product.backfill(topology)
    first, second = [0, 7, 8, 2, 1, 9, 4, 5, 10], [0, 2, 3, 1, 4]
    assert source_offsets(kafka, f"{orders}.mirror") == [(0, n) for n in first] + [(1, n) for n in second]
    assert (kafka.ends(f"{orders}.dlq"), kafka.ends(f"{payments}.mirror")) == ([6, 1], [4])
    totals = product.json("verify", topology, "--complete")["totals"]
    assert [totals[key] for key in ("mirrored", "replayed", "mended", "native")] == [12, 5, 2, 1]


def test_transactions_that_format_2_stored_open_whole_and_go_on(kafka, product):
    topology = released.restore(kafka, FORMAT_2 / "transactions", product.folder / "stored")
    orders, mirror = "transactions.orders", "transactions.orders.mirror"
    check_the_report(product, topology)
    status = product.json("status", topology)
    assert [(t["stage"], t["lag"], t["open_dead_letters"]) for t in status["topics"]] == [("caught_up", 0, 1)]
    # The group's offset on the mirror is only a synced one.
    assert [(group["group"], group["place"]) for group in status["groups"]] == [
        ("transactions-app", "source")
    ]
    assert letters(product, "list", topology, "--open", by="reason") == {"malformed_envelope": 1}

    # The copy on the source may lag, as after a crash, and the position on the target then counts.
    [copy] = wire.offsets(kafka.address, "transactions")
    behind = {"offset": 5, "metadata": copy["metadata"].replace("offset=7", "offset=5")}
    wire.commit(kafka.address, "transactions", **copy | behind)
    kafka.produce(orders, hermes.orders(2, start=7))
    kafka.commit("transactions-app", orders, {0: 6})
    running = product.run(topology)
    eventually(lambda: kafka.has_committed_all("transactions", orders))
    eventually(lambda: kafka.committed("transactions-app", mirror) == {0: 4})
    running.stop()
    assert hermes.numbers(kafka.read(mirror)) == [2, 4, 5, 6, 7, 8]
    assert source_offsets(kafka, f"{orders}.dlq") == [(0, 3)]
    totals = product.json("verify", topology)["totals"]
    assert [totals[key] for key in ("skipped", "mirrored", "dead_lettered")] == [2, 6, 1]


def test_what_earlier_rules_made_is_accepted_only_before_this_releases_records(kafka, product):
    topology = released.restore(kafka, FORMAT_2 / "rules", product.folder / "stored")

    def totals(status=0):
        return {k: v for k, v in product.json("verify", topology, status=status)["totals"].items() if v}

    assert totals() == {"mirrored": 5, "earlier_rules": 4}
    assert "ambiguous_schema" in product.call("verify", topology).stdout
    assert "this release sets them aside" in product.call("check", topology, status=1).stdout

    # Once this release has begun, the same kind of copy is a finding.
    source, copy = kafka.read("rules.mixed")[0], kafka.read("rules.mixed.mirror")[0]
    product.backfill(topology)
    kafka.produce("rules.mixed", [source])
    product.backfill(topology)
    assert totals() == {"mirrored": 6, "earlier_rules": 4}
    today = kafka.read("rules.mixed.mirror")[-1]
    assert (today.header("id"), today.header("metamirror.other-id")) == (hermes.message_id(0), b"unrelated")
    copy.headers = list((dict(copy.headers) | {"metamirror.source": b"rules.mixed:0:3"}).items())
    kafka.produce("rules.mixed.mirror", [copy])
    assert totals(status=1)["altered"] == 1
