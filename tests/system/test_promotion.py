"""Stages, promotion, the end of dead letters, and the report."""

import hashlib
import json
import struct

import pytest

from harness import eventually, hermes
from harness.kafka import EAGER, FOREVER, TABLE, OwnKafka, Record

QUICKLY = ("--quiet-for", "1s")


def topic_status(product, topology, *keys):
    [topic] = product.json("status", topology)["topics"]
    return tuple(topic[key] for key in keys)


def outcomes(product, *arguments, status=0):
    groups = product.json("dead-letters", *arguments, status=status)["groups"]
    return {group.get("outcome", group["reason"]): group["count"] for group in groups}


def test_a_topic_goes_through_every_stage(kafka, product, name, guarantee):
    kafka.create(name, 2, FOREVER)
    kafka.produce(name, hermes.orders(10, 2, at=1_700_000_000_000 + hermes.now() % 1000))
    kafka.commit(f"{name}-app", name, {0: 1})
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)

    def status(*keys):
        return topic_status(product, topology, *keys)

    assert status("stage", "lag", "copied", "open_dead_letters") == ("not_started", 10, 0, None)
    assert status("last_source_write_ms")[0] // 1000 == 1_700_000_000
    product.backfill(topology)
    kafka.produce(name, [hermes.broken_order(10), *hermes.orders(9, start=11)])
    assert status("stage", "copied", "eta_seconds", "trouble") == (
        "copying",
        0.5,
        None,
        "no replica is running",
    )
    assert "pending" in product.call("promote", topology, *QUICKLY, "--apply", status=1).stdout

    mirror = product.run(topology)
    product.call("status", topology, "--watch", "--require", "caught_up")
    assert status("stage", "groups", "groups_moved", "open_dead_letters") == ("caught_up", 1, 0, 1)
    assert "1 dead letter(s) are open" in product.call("promote", topology, *QUICKLY, status=1).stdout
    product.call("dead-letters", "dismiss", topology, "--note", "junk")
    product.call(*status("next")[0].split()[1:])
    assert status("stage") == ("readers_moved",)

    kafka.produce(f"{name}.mirror", [Record(b"native")] * 3)
    eventually(lambda: mirror.metric("foreign_writes", topic=name) == 1)
    assert "another producer writes to the mirror" in mirror.log
    assert product.json("verify", topology, status=1)["totals"]["foreign"] == 3
    assert product.json("promote", topology, *QUICKLY)["topics"][0]["state"] == "planned"
    assert status("stage") == ("readers_moved",)
    both = [product.start("promote", topology, *QUICKLY, "--apply") for _ in range(2)]
    assert [process.child.wait(120) for process in both] == [0, 0]
    assert sorted("promoted already" in process.log for process in both) == [False, True]
    assert product.json("verify", topology, "--complete")["totals"]["native"] == 3
    assert status("stage") == ("retirable",)
    assert "is promoted" in product.call("offsets", topology, "--all", "--reverse", status=1).stdout

    kafka.produce(name, hermes.orders(2, start=20))
    eventually(lambda: mirror.metric("late_source_records", topic=name) == 2)
    assert "after its promotion" in mirror.log and mirror.metric("foreign_writes") == 0
    assert mirror.metric("topic_trouble", topic=name, proof="producers") == 1
    assert status("stage", "late_records") == ("promoted", 2)
    product.call("promote", topology, *QUICKLY, "--wait", "1m", "--apply")
    assert product.json("verify", topology, "--complete")["totals"]["mirrored"] == 21
    mirror.stop()

    kafka.delete(name)
    assert status("stage", "next") == ("retirable", "done")
    product.call("promote", topology, "--undo", "--apply")
    assert status("stage", "lag") == (None, None)


def test_a_wrong_or_busy_topic_is_named_and_the_others_are_promoted(kafka, product, name):
    topics = [f"{name}.{kind}" for kind in ("busy", "empty", "lacking", "sound")]
    kafka.create_all(topics)
    for topic in topics[2:]:
        kafka.produce(topic, hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": topics}])
    product.backfill(topology)
    kafka.expire(f"{name}.lacking.mirror", before=2)
    promoting = product.start("promote", topology, "--quiet-for", "3s", "--apply")
    eventually(lambda: kafka.produce(topics[0], hermes.orders(1)) or promoting.child.poll() is not None)
    assert promoting.child.wait() == 1
    assert "not quiet" in promoting.log and "the audit found 2 lost" in promoting.log
    assert "2 refused, 2 promoted" in promoting.log
    product.call("status", topology, "--topics", r".*\.(empty|sound)", "--require", "retirable")


def test_a_mirror_that_lacks_records_is_never_caught_up(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, hermes.orders(5))
    kafka.expire(name, before=10)
    stage, lag, trouble = topic_status(product, topology, "stage", "lag", "trouble")
    assert (stage, lag) == ("copying", None) and "offsets 5 to 9 left" in trouble
    kafka.commit(name, name, {0: 11})
    assert "was cut back" in topic_status(product, topology, "trouble")[0]
    kafka.commit(name, name, {0: 10})
    kafka.delete(f"{name}.mirror")
    product.call("status", topology, "--require", "caught_up", status=1)


def test_compaction_of_a_promoted_table_is_no_loss(kafka, product, name):
    kafka.produce(kafka.create(name, config=TABLE), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    product.call("promote", topology, *QUICKLY, "--apply")
    kafka.configure(f"{name}.mirror", "segment.ms", 1)
    kafka.await_cleaning(f"{name}.mirror", lambda record: record.offset == 2, lambda: Record(b"{}", b"key-2"))
    assert product.json("verify", topology, "--complete")["totals"]["compacted"] == 1


def test_dead_letters_are_exported_mended_and_dismissed(kafka, product, name):
    kafka.produce(kafka.create(name), [*map(hermes.broken_order, range(3)), hermes.order(3)])
    topology, file = product.topology(kafka.address, [{"from": name}]), product.folder / "letters.jsonl"
    product.backfill(topology)
    for _ in range(2):
        assert outcomes(product, "export", topology, file) == {"exported": 3}
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    lines[0]["value"] = hermes.order(0).value.decode()
    file.write_text("\r\n".join(map(json.dumps, [*lines, lines[1] | {"offset": 3}])))
    assert "may hold edits" in product.call("dead-letters", "export", topology, file, status=2).stderr

    expected = {"replayed": 1, "still_failing": 2, "no_dead_letter": 1}
    assert outcomes(product, "replay", topology, "--from", file, status=1) == expected
    replayed = kafka.read(f"{name}.mirror")[-1]
    assert (replayed.value, replayed.header("metamirror.mended")) == (hermes.json_payload(0), b"true")
    assert outcomes(product, "list", topology) == {"malformed_envelope": 3}
    assert outcomes(product, "list", topology, "--open") == {"malformed_envelope": 2}
    assert topic_status(product, topology, "open_dead_letters") == (2,)

    assert outcomes(product, "dismiss", topology, "--note", "x", "--dry-run") == {"would_dismiss": 2}
    product.call("verify", topology, "--complete", status=1)
    assert outcomes(product, "dismiss", topology, "--note", "x") == {"dismissed": 2}
    assert outcomes(product, "replay", topology) == {"already_mirrored": 1, "dismissed": 2}
    totals = product.json("verify", topology, "--complete")["totals"]
    assert (totals["replayed"], totals["mended"], totals["dismissed"]) == (1, 1, 2)

    forged = [("metamirror.source", f"{name}:0:3"), ("metamirror.replay", "x"), ("metamirror.mended", "true")]
    kafka.produce(f"{name}.mirror", [Record(b"{}", headers=forged)])
    assert product.json("verify", topology, status=1)["totals"]["altered"] == 1


@pytest.mark.parametrize("is_one_killed", [False, True])
def test_two_replays_at_once_deliver_each_record_once(kafka, product, name, is_one_killed):
    kafka.produce(kafka.create(name), [Record(b"{}")] * 1000)
    product.backfill(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    topology = product.topology(kafka.address, [{"from": name}])
    replays = [product.start("dead-letters", "replay", topology)]
    if is_one_killed:
        eventually(lambda: kafka.ends(f"{name}.mirror") != [0], interval=0.002)
        replays.pop().kill()
    replays += [product.start("dead-letters", "replay", topology) for _ in range(2)]
    assert {replay.child.wait(180) for replay in replays} == {0}, replays[0].log
    assert [record.source_offset for record in kafka.read(f"{name}.mirror")] == list(range(1000))


def test_dead_letters_are_replayed_when_the_old_cluster_is_off(kafka, product, name, tmp_path):
    stream = {"from_pattern": r"shop\.(?<rest>.*)", "to": name + ".{rest}", "dead_letters": f"{name}-dlq"}
    target = {"brokers": kafka.address}
    with OwnKafka(tmp_path / "old", KAFKA_PROPERTIES=EAGER) as old:
        old.create_all(["shop.orders", "shop.orders.internal"])
        old.produce("shop.orders", [hermes.order(0), Record(b"{}")])
        strict = stream | {"on_missing_id": "dead_letter", "exclude": [r".*\.internal"]}
        product.backfill(product.topology(old.address, [strict], target=target))
    assert {topic for topic in kafka.topics() if name in topic} == {f"{name}.orders", f"{name}-dlq"}
    topology = product.topology(old.address, [stream], target=target)
    keys = ("topic", "stage", "lag", "groups", "open_dead_letters")
    assert topic_status(product, topology, *keys) == ("shop.orders", None, None, None, 1)
    assert outcomes(product, "replay", topology) == {"replayed": 1}


def test_a_mirror_named_by_a_group_of_its_pattern_is_no_source(kafka, product, name):
    kafka.produce(kafka.create(f"{name}.orders"), hermes.orders(2))
    topology = product.topology(
        kafka.address, [{"from_pattern": name + r"\.(?<rest>.*)", "to": name + ".v2.{rest}"}]
    )
    product.backfill(topology)
    # Neither its first record nor its settings now show that it is an output.
    kafka.delete(f"{name}.v2.orders")
    kafka.produce(kafka.create(f"{name}.v2.orders"), [Record(b"native")])
    assert topic_status(product, topology, "topic") == (f"{name}.orders",)


def digest(records):
    """As docs/formats.md describes it."""

    def number(value):
        return struct.pack(">q", value)

    def field(value):
        return number(-1) if value is None else number(len(value)) + value

    sha256 = hashlib.sha256()
    for record in records:
        sha256.update(
            number(record.offset) + number(record.timestamp) + field(record.key) + field(record.value)
        )
        sha256.update(number(len(record.headers)))
        for header_name, value in record.headers:
            sha256.update(field(header_name.encode()) + field(value))
    return sha256.hexdigest()


def test_the_report_can_be_checked_from_the_mirror_alone(kafka, product, name, guarantee):
    odd = [
        Record(None, b"k", [("null", None)]),
        Record(b"", None),
        hermes.broken_order(9),
        hermes.order(0, 1),
    ]
    kafka.produce(kafka.create(name, 2), [*hermes.orders(8, 2), *odd])

    def report_with(password, **keys):
        properties, file = {"ssl.key.password": password}, product.folder / "audit.json"
        topology = product.topology(kafka.address, [{"from": name}], properties, guarantee=guarantee, **keys)
        product.backfill(topology)
        product.call("dead-letters", "dismiss", topology, "--note", "Agreed with <the team>")
        product.call("verify", topology, "--complete", "--report", file, "--overwrite")
        assert password not in file.read_text()
        return json.loads(file.read_text())

    report = report_with("hunter2")
    assert report["source_cluster_id"] == kafka.admin.list_topics(name, timeout=30).cluster_id
    assert [(entry["note"], entry["offsets"]) for entry in report["dismissals"]] == [
        ("Agreed with <the team>", [[6, 7]])
    ]
    assert report["totals"]["repeated_ids"] == 1
    mirrored = kafka.read(f"{name}.mirror")
    expected = [digest(record for record in mirrored if record.partition == number) for number in (0, 1)]
    assert [partition["mirror"]["sha256"] for partition in report["partitions"]] == expected
    assert report_with("hunter3")["topology_sha256"] == report["topology_sha256"]
    assert report_with("hunter2", threads=2)["topology_sha256"] != report["topology_sha256"]


def test_inspect_sums_up_many_topics_and_finds_what_lies_in_their_middles(kafka, product, name):
    topics = [f"{name}.{number}" for number in range(6)]
    kafka.create_all([*topics, f"_{name}.schemas", f"{name}.spared"])
    for topic in topics:
        records = [*hermes.orders(700), hermes.broken_order(700), *hermes.orders(700, start=699)]
        kafka.produce(topic, records, compression_type="lz4")
    kafka.commit(f"{name}-app", topics[0], {0: 401})
    file = product.folder / "proposed.yaml"
    flags = (
        "inspect",
        "-b",
        kafka.address,
        "--pattern",
        f"_?{name}.*",
        "--exclude",
        ".*spared",
        "--name",
        name,
    )
    printed = product.call(*flags, "--target", "new:9092", "--write-topology", file).stdout
    assert printed.startswith("6 topic(s)") and "6 would be dead letters" in printed
    assert len(printed.splitlines()) < 20
    assert f"dead_letters: {name}.dlq" in file.read_text() and "brokers: new:9092" in file.read_text()
    product.call("check", "--offline", file)

    found = product.json(*flags)
    assert [(group["state"], group["lag"]) for group in found["groups"]] == [("empty", 1000)]
    first = found["topics"][0]
    assert (first["repeated_ids"], first["dead_letters"]["malformed_envelope"]["offset"]) == (1, 700)
    assert "lz4" in first["codecs"] and 1401 < first["estimated_bytes"] < first["bytes_before"]
