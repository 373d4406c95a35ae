"""Surveys, moves of one group, and replays."""

import json

import pytest
from confluent_kafka import Consumer

from harness import eventually, hermes
from harness.kafka import TABLE, Record, send
from harness.product import lines_with


def test_inspect_reports_what_topics_hold_and_changes_nothing(kafka, product, name, registry):
    old = list(hermes.orders(20))
    new = [Record(b"{}", headers=[("id", b"new")]) for _ in range(18)]
    disagreeing = Record(hermes.order(0).value, headers=[("id", b"other")])
    middle = [Record(b"never sampled")] * 50
    kafka.produce(kafka.create(f"{name}.orders"), [*old, *middle, *new, disagreeing, hermes.broken_order(1)])
    kafka.produce(kafka.create(f"{name}_shop.plain"), [Record(hermes.datum(3, 1000))])
    kafka.create(f"{name}.empty")
    registry.register("shop.plain", 4, 44, hermes.SCHEMA)
    kafka.commit(f"{name}-app", f"{name}.orders", {0: 1})
    topology, dump = product.folder / "proposed.yaml", product.folder / "dump.jsonl"
    flags = ["--pattern", f"{name}.*", "--registry", registry.url, "--sample", 20, "--name", name]
    flags += ["--dump", dump, "--write-topology", topology, "-X", "ssl.key.password=hunter2"]
    empty, orders, plain = product.json("inspect", "-b", kafka.address, *flags)["topics"]

    assert [topic["content_type"] for topic in (empty, orders, plain)] == ["unknown", "json", "avro"]
    assert orders["forms"] == {
        "Hermes JSON envelope; no Hermes headers": 20,
        "Hermes JSON envelope; id header": 1,
        "bare value; id header": 18,
    }
    assert (orders["disagreements"], orders["groups"]) == ({"id": 1}, [f"{name}-app"])
    assert orders["dead_letters"]["malformed_envelope"]["count"] == 1
    assert (plain["subject"], plain["schemas"]) == ("shop.plain", {"version 4, id 44, guessed": 1})
    assert plain["example"]["before"]["decoded"]["__metadata"]["timestamp"] == "1000"
    assert plain["example"]["after"]["decoded"] == {"number": 3, "note": "", "__metadata": None}
    assert len([topic for topic in kafka.topics() if topic.startswith(name)]) == 3
    assert kafka.committed(name, f"{name}.orders") == {}

    assert "hunter2" not in topology.read_text()
    previewed = product.call("preview", topology, dump, env={"KAFKA_SSL_KEY_PASSWORD": "hunter2"}).stdout
    assert [json.loads(line)["outcome"] for line in previewed.splitlines()].count("mirrored") == 40


@pytest.fixture
def mirrored(kafka, product, name):
    """A finished mirror of 20 records, of which 5 and 15 are dead letters."""
    kafka.produce(
        kafka.create(name), [hermes.broken_order(n) if n % 10 == 5 else hermes.order(n) for n in range(20)]
    )
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    return topology


def test_offsets_refuses_with_what_to_do_next(kafka, product, name, mirrored):
    group = f"{name}-app"

    def refusal(*flags):
        plan = product.plan(mirrored, group, "--apply", *flags, status=1)
        assert not plan["applied"]
        return " ".join(plan["refusals"])

    assert "has no offsets on the topology's source topics" in refusal()
    kafka.produce(name, hermes.orders(2, start=20))
    kafka.commit(group, name, {0: 21})
    assert "the mirror is behind the group: it is at 20, and the group is at 21" in refusal()

    kafka.commit(group, name, {0: 5})
    member = Consumer(kafka.config | {"group.id": group, "enable.auto.commit": False})
    member.subscribe([name])
    eventually(lambda: member.poll(0.1))
    assert "has live members. Stop its consumers" in refusal()
    member.close()
    assert kafka.committed(group, f"{name}.mirror") == {}

    [move] = product.plan(mirrored, group, "--apply")["moves"]
    assert (move["to_offset"], move["unseen_dead_letters"]["offsets"]) == (5, [5, 15])
    kafka.commit(group, name, {0: 20})
    assert "already has the offset 5" in refusal()
    product.call("offsets", mirrored, "--group", group, "--apply", "--overwrite")
    assert kafka.committed(group, f"{name}.mirror") == {0: 18}

    kafka.expire(f"{name}.mirror", before=3)
    kafka.commit(group, name, {0: 1})
    assert "the mirror lacks offset 1" in refusal("--overwrite")


def test_a_group_gets_what_producers_wrote_straight_to_the_mirror(kafka, product, name, mirrored):
    group, mirror = f"{name}-app", f"{name}.mirror"
    kafka.produce(mirror, [Record(b"native")] * 3)
    kafka.produce(name, hermes.orders(2, start=20))
    product.backfill(mirrored)
    kafka.grow(mirror, 2)
    kafka.commit(group, name, {0: 22})
    moves = product.plan(mirrored, group, "--apply")["moves"]
    assert [(move["to_offset"], move["repeats"]) for move in moves] == [(18, 2), (0, None)]

    kafka.commit(group, mirror, {0: 19})
    back = ("offsets", mirrored, "--group", group, "--reverse", "--apply")
    assert "2 unread record(s) were written straight to the mirror" in product.call(*back, status=1).stdout
    kafka.commit(group, mirror, {0: 23})
    product.call(*back)
    assert kafka.committed(group, name) == {0: 22}


def test_going_back_is_refused_when_the_mirror_has_expired_past_the_group(kafka, product, name, mirrored):
    kafka.commit(f"{name}-app", f"{name}.mirror", {0: 2})
    kafka.expire(f"{name}.mirror", before=10)
    done = product.call("offsets", mirrored, "--group", f"{name}-app", "--reverse", "--apply", status=1)
    assert "the mirror has expired past the group" in done.stdout
    assert kafka.committed(f"{name}-app", name) == {}


def test_a_move_onto_a_compacted_mirror_that_lacks_keys_is_refused(kafka, product, name):
    kafka.produce(kafka.create(name, config={"cleanup.policy": "compact"}), hermes.orders(10))
    kafka.commit(name, name, {0: 8})
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.commit(f"{name}-app", name, {0: 3})
    done = product.call("offsets", topology, "--group", f"{name}-app", "--apply", status=1)
    assert "the mirror lacks offset 3" in done.stdout


def test_dead_letters_are_listed_and_replayed_once(kafka, product, name):
    bare = [
        Record(b'{"n":%d}' % number, b"k", [("trace", b"t")], timestamp=hermes.now()) for number in range(2)
    ]
    kafka.produce(kafka.create(name), [*bare, hermes.broken_order(2), hermes.order(3)])
    product.backfill(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    topology = product.topology(kafka.address, [{"from": name}])

    listed = product.json("dead-letters", "list", topology)["groups"]
    assert [(group["reason"], group["count"]) for group in listed] == [
        ("malformed_envelope", 1),
        ("missing_id", 2),
    ]
    assert 'value    {"n":1}' in product.call("dead-letters", "list", topology, "--offset", 1).stdout

    def replay(*flags, status):
        groups = product.json("dead-letters", "replay", topology, *flags, status=status)["groups"]
        return {group["outcome"]: group["count"] for group in groups}

    assert replay("--dry-run", status=1) == {"would_replay": 2, "still_failing": 1}
    assert replay("--offset", 1, status=0) == {"replayed": 1}
    assert replay(status=1) == {"already_mirrored": 1, "replayed": 1, "still_failing": 1}
    assert replay("--reason", "missing_id", status=0) == {"already_mirrored": 2}

    _, second, first = kafka.read(f"{name}.mirror")
    assert (first.value, first.key, first.timestamp) == (bare[0].value, b"k", bare[0].timestamp)
    assert (first.header("trace"), first.source_offset, second.source_offset) == (b"t", 0, 1)
    assert first.header("metamirror.replay") == f"{name}.dlq:0:0".encode()
    assert kafka.ends(f"{name}.dlq") == [3]
    totals = product.json("verify", topology)["totals"]
    assert (totals["mirrored"], totals["replayed"], totals["dead_lettered"]) == (1, 2, 1)

    kafka.expire(f"{name}.mirror", before=3)
    assert replay("--reason", "missing_id", status=1) == {"unknown": 2}
    assert replay("--offset", 0, "--include-unknown", status=0) == {"replayed": 1}


def test_what_an_earlier_source_left_at_an_offset_ends_no_letter_and_counts_as_no_read(kafka, product, name):
    def bare(number):
        return Record(b'{"n":%d}' % number, timestamp=hermes.now() - 100 + number)

    def letters(*arguments, status=0):
        groups = product.json("dead-letters", *arguments, status=status)["groups"]
        return {group.get("outcome", "open"): group["count"] for group in groups}

    strict = [{"from": name, "on_missing_id": "dead_letter"}]
    kafka.produce(kafka.create(name), [bare(0), *hermes.orders(9, start=1)])
    product.backfill(product.topology(kafka.address, strict))
    kafka.delete(name)
    kafka.produce(kafka.create(name), [bare(10), bare(11), *hermes.orders(5, start=12)])
    topology = product.topology(kafka.address, strict, accept_gaps=[name])
    product.backfill(topology)

    # The group has read the nine records of the earlier source, and the one at offset 2 of today's.
    kafka.commit(f"{name}-app", f"{name}.mirror", {0: 10})
    product.plan(topology, f"{name}-app", "--reverse", "--apply")
    assert kafka.committed(f"{name}-app", name) == {0: 3}

    assert letters("list", topology, "--open") == {"open": 3}
    assert letters("replay", topology, status=1) == {"still_failing": 3}
    exported = product.folder / "letters.jsonl"
    product.call("dead-letters", "export", topology, exported)
    lenient = product.topology(kafka.address, [{"from": name}], accept_gaps=[name])
    exported.write_text(lines_with(r"\"n\":10}", exported.read_text())[0])
    assert letters("replay", lenient, "--from", exported) == {"replayed": 1}
    assert product.json("status", lenient)["topics"][0]["open_dead_letters"] == 2
    assert letters("replay", lenient) == {"already_mirrored": 1, "replayed": 2}
    assert [json.loads(record.value)["n"] for record in kafka.read(f"{name}.mirror")[-3:]] == [10, 0, 11]
    assert product.json("status", lenient)["topics"][0]["open_dead_letters"] == 0


@pytest.mark.parametrize("newer", ["mirrored", "pending", "native", "cleaned tombstone"])
def test_a_replay_never_overwrites_what_is_newer_on_a_compacted_topic(kafka, product, name, newer):
    strict = product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}])
    kafka.produce(kafka.create(name, config=TABLE), [Record(b"{}", b"key-1"), Record(b"{}", b"alone")])
    product.backfill(strict)
    if newer == "cleaned tombstone":
        kafka.produce(name, [Record(None, b"key-1")])
        kafka.await_cleaning(name, lambda record: record.key == b"key-1", lambda: hermes.order(9))
    else:
        kafka.produce(f"{name}.mirror" if newer == "native" else name, [hermes.order(1)])
    if newer in ("mirrored", "cleaned tombstone"):
        product.backfill(strict, status=int(newer == "cleaned tombstone"))

    topology = product.topology(kafka.address, [{"from": name}])
    groups = product.json("dead-letters", "replay", topology)["groups"]
    assert {group["outcome"]: group["offset"] for group in groups} == {"superseded": 0, "replayed": 1}
    assert [r.key for r in kafka.read(f"{name}.mirror") if r.header("metamirror.replay")] == [b"alone"]
    if newer == "mirrored":
        product.call("verify", topology, "--complete")


def test_a_replay_beside_a_running_mirror_leaves_every_key_at_its_newest_value(kafka, product, name):
    keys = range(150)
    kafka.produce(
        kafka.create(name, config={"cleanup.policy": "compact"}), (Record(b"{}", b"key-%d" % n) for n in keys)
    )
    product.run(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    eventually(lambda: kafka.has_committed_all(name, name))

    topology = product.topology(kafka.address, [{"from": name}])
    replay, producer = product.start("dead-letters", "replay", topology), kafka.producer(linger_ms=0)
    eventually(lambda: kafka.ends(f"{name}.mirror") != [0], interval=0.002)
    for number in keys:
        send(producer, name, hermes.order(number))
        producer.flush(60)
    assert replay.child.wait(120) == 0, replay.log
    eventually(lambda: kafka.has_committed_all(name, name))
    last_values = {record.key: record.value for record in kafka.read(f"{name}.mirror")}
    assert last_values == {b"key-%d" % number: hermes.json_payload(number) for number in keys}


def test_a_pointer_is_superseded_like_any_dead_letter(kafka, product, name):
    kafka.create(f"{name}.dlq", config={"max.message.bytes": "2000"})
    large = Record(b'{"pad":"%s"}' % (b"x" * 5000), b"key-1")
    kafka.produce(kafka.create(name, config=TABLE), [large, hermes.order(1)])
    product.backfill(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    assert [letter.key for letter in kafka.read(f"{name}.dlq")] == [None]

    topology = product.topology(kafka.address, [{"from": name}])
    [group] = product.json("dead-letters", "replay", topology)["groups"]
    assert group["outcome"] == "superseded"
    product.call("verify", topology, "--complete")


def test_going_back_names_the_dead_letters_that_the_group_passes(kafka, product, name, mirrored):
    kafka.commit(f"{name}-app", f"{name}.mirror", {0: 10})
    [move] = product.plan(mirrored, f"{name}-app", "--reverse")["moves"]
    assert (move["to_offset"], move["unseen_dead_letters"]["offsets"]) == (11, [5])
