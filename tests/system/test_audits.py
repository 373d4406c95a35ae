"""Audits that are remembered, shared out and checked again, and the commands that rely on them."""

import json
import signal
import subprocess

import pytest
from confluent_kafka import Consumer

from harness import eventually, hermes
from harness.kafka import TABLE, Record


@pytest.fixture
def mirrored(kafka, product, name):
    """A topology whose source has 60 records in 3 partitions, all mirrored."""
    kafka.produce(kafka.create(name, 3), hermes.orders(60, 3))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    return topology


def resumed_from(report):
    return [partition.get("resumed_from") for partition in report["partitions"]]


def test_a_resumed_audit_reads_the_tail_and_counts_everything(kafka, product, name, mirrored):
    assert product.json("status", mirrored)["topics"][0]["audit"] == {
        "at_ms": None,
        "sound": 0,
        "unaudited": 60,
    }
    assert resumed_from(product.json("verify", mirrored, "--resume")) == [None] * 3
    kafka.produce(name, hermes.orders(6, 3, start=60))
    product.backfill(mirrored)
    audit = product.json("status", mirrored)["topics"][0]["audit"]
    assert (audit["unaudited"], audit["at_ms"] > hermes.now() - 600_000) == (6, True)

    report = json.loads(product.call("verify", mirrored, "--resume", "--report", "-").stdout)
    assert (resumed_from(report), report["totals"]["mirrored"]) == ([20] * 3, 66)
    whole = json.loads(product.call("verify", mirrored, "--complete", "--report", "-").stdout)
    assert resumed_from(whole) == [None] * 3
    assert [at["mirror"] for at in report["partitions"]] == [at["mirror"] for at in whole["partitions"]]

    running = product.run(mirrored)
    eventually(lambda: running.metric("audit_timestamp_seconds", topic=name) > 0)
    assert [sample.value for sample in running.samples("unaudited_records")] == [0]


def test_a_finding_stays_until_it_is_settled(kafka, product, name, mirrored):
    product.call("verify", mirrored)
    kafka.produce(f"{name}.mirror", [Record(b"stray")])
    for flags in (["--resume"], ["--resume"], []):
        [finding] = product.json("verify", mirrored, *flags, status=1)["findings"]
        assert finding["kind"] == "foreign" and "--accept foreign" in finding["remedy"]


def test_a_remembered_audit_lapses_with_a_start_a_stream_or_a_compaction(kafka, product, name, mirrored):
    product.call("verify", mirrored)
    kafka.configure(f"{name}.mirror", "cleanup.policy", "compact")
    product.call("dead-letters", "list", mirrored)
    kafka.configure(f"{name}.mirror", "cleanup.policy", "delete")
    assert resumed_from(product.json("verify", mirrored, "--resume")) == [None] * 3

    other = product.topology(kafka.address, [{"from": name, "output": {"headers": "text"}}])
    assert product.json("verify", other, "--resume", status=1)["totals"]["altered"] == 60

    product.call("verify", mirrored)
    kafka.expire(f"{name}.mirror", before=2)
    report = product.json("verify", mirrored, "--resume", status=1)
    assert (resumed_from(report), report["totals"]["lost"]) == ([None, 20, 20], 2)


def test_an_interrupted_audit_goes_on_inside_a_partition(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(150_000))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)

    # It runs in short slices, so that seconds pass for it long before it ends.
    audit = product.start("verify", topology, "--complete")

    def has_recorded_a_part():
        audit.signal(signal.SIGCONT)
        assert audit.child.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            audit.child.wait(0.02)
        audit.signal(signal.SIGSTOP)
        return product.json("status", topology)["topics"][0]["audit"]["sound"] > 0

    eventually(has_recorded_a_part, interval=0.3, timeout=120)
    audit.kill()
    assert product.json("status", topology)["topics"][0]["proofs"]["audited"]["state"] == "fails"
    report = product.json("verify", topology, "--resume")
    assert 0 < resumed_from(report)[0] < report["totals"]["mirrored"] == 150_000


def test_shards_together_prove_what_one_audit_does(product, mirrored):
    def audited():
        return product.json("status", mirrored)["topics"][0]["proofs"]["audited"]

    first = product.json("verify", mirrored, "--shard", "0/2", "--complete", "--threads", "1")
    assert "partition(s) have not been audited" in audited()["why"]
    second = product.json("verify", mirrored, "--shard", "1/2")
    assert audited() == {"state": "holds"}
    assert sorted(at["partition"] for at in first["partitions"] + second["partitions"]) == [0, 1, 2]
    assert "count from 0" in product.call("verify", mirrored, "--shard", "2/2", status=2).stderr


def test_a_report_is_checked_against_the_mirror_alone(kafka, product, name, mirrored, tmp_path):
    report = tmp_path / "audit.json"
    product.call("verify", mirrored, "--report", report)
    kafka.delete(name)
    kafka.produce(f"{name}.mirror", [Record(b"later")])
    assert "OK: 3 mirror partition(s)" in product.call("verify", "--recheck", report, mirrored).stdout

    edited = json.loads(report.read_text())
    edited["partitions"][1]["mirror"]["sha256"] = "0" * 64
    report.write_text("\ufeff" + json.dumps(edited, indent=1).replace("\n", "\r\n"))
    kafka.expire(f"{name}.mirror", before=1, partition=2)
    problems = [
        at["problem"] for at in product.json("verify", "--recheck", report, mirrored, status=1)["partitions"]
    ]
    assert problems[0] is None and "other records" in problems[1] and "starts at 1" in problems[2]
    assert "no report" in product.call("verify", "--recheck", mirrored, mirrored, status=2).stderr


def test_a_table_is_resumed_too_until_an_old_value_comes_back(kafka, product, name):
    kafka.produce(kafka.create(name, config=TABLE | {"min.compaction.lag.ms": 3_600_000}), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    product.call("verify", topology)
    kafka.produce(name, [Record(hermes.order(9).value, b"key-1")])
    product.backfill(topology)
    assert resumed_from(product.json("verify", topology, "--resume")) == [5]
    kafka.produce(f"{name}.mirror", kafka.read(f"{name}.mirror")[1:2])
    report = product.json("verify", topology, "--resume", status=1)
    assert (resumed_from(report), report["totals"]["stale"]) == ([None], 1)


def start_waiting_move(kafka, product, name, topology):
    """Returns the group's consumer, and the `offsets` that waits for it to stop."""
    consumer = Consumer(kafka.config | {"group.id": f"{name}.app", "enable.auto.commit": False})
    consumer.subscribe([name])
    eventually(lambda: consumer.poll(0.1) or consumer.assignment())

    moving = product.start("offsets", topology, "--group", f"{name}.app", "--wait", "2m", "--apply")
    eventually(lambda: "stop the consumers now" in moving.log)
    return consumer, moving


def test_offsets_reads_the_mirror_while_a_group_still_runs(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5000))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.commit(f"{name}.app", name, {0: 3210})
    consumer, moving = start_waiting_move(kafka, product, name, topology)
    consumer.close()
    assert moving.child.wait(60) == 0, moving.log
    assert kafka.committed(f"{name}.app", f"{name}.mirror") == {0: 3210}
    assert product.json("status", topology)["topics"][0]["audit"]["at_ms"] is None


def test_a_partition_that_is_added_while_offsets_waits_moves_too(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.commit(f"{name}.app", name, {0: 5})
    consumer, moving = start_waiting_move(kafka, product, name, topology)
    kafka.grow(name, 2)
    kafka.produce(name, [Record(hermes.order(5).value, partition=1)])
    product.backfill(topology)
    consumer.close()
    assert moving.child.wait(60) == 0, moving.log
    assert kafka.committed(f"{name}.app", f"{name}.mirror") == {0: 5, 1: 0}


def test_positions_in_a_file_are_translated_whole_or_not_at_all(kafka, product, name, tmp_path):
    kafka.produce(kafka.create(name, 2), [hermes.broken_order(0), *hermes.orders(10, 2, start=2)])
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    file = tmp_path / "positions.jsonl"

    def translate(*positions, flags=(), status=0):
        lines = [dict(zip(("topic", "partition", "offset"), at, strict=True)) for at in positions]
        file.write_text("".join(json.dumps(line) + "\r\n" for line in lines))
        done = product.call("offsets", topology, "--positions", file, *flags, status=status)
        answers = map(json.loads, done.stdout.splitlines())
        return [(at["topic"], at["partition"], at["offset"]) for at in answers], done.stderr

    mirror = f"{name}.mirror"
    answers, _ = translate((name, 1, 2), (name, 0, 4), (name, 0, 6))
    assert answers == [(mirror, 1, 2), (mirror, 0, 3), (mirror, 0, 5)]
    answers, warning = translate((mirror, 0, 3), flags=["--reverse"])
    assert answers == [(name, 0, 4)] and f"no position on {mirror}:1" in warning

    kafka.produce(name, hermes.orders(2, start=20))
    answers, why = translate((name, 1, 2), (name, 0, 8), status=1)
    assert answers == [] and "the mirror is behind" in why
    assert "positions.jsonl:2: " in translate((name, 0, 1), (name, 2, 1), status=2)[1]
    assert "--reverse" in translate((mirror, 0, 1), status=2)[1]


def test_find_says_where_a_message_is(kafka, product, name):
    records = [hermes.broken_order(0), hermes.order(1, at=hermes.now() - 30_000), hermes.order(2)]
    records[0].timestamp -= 60_000
    kafka.produce(kafka.create(name), records)
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, [hermes.order(3)])
    kafka.commit(f"{name}.early", name, {0: 1})
    kafka.commit(f"{name}.moved", f"{name}.mirror", {0: 1})

    def find(number, *flags, status=0):
        return product.json("find", topology, hermes.message_id(number).decode(), *flags, status=status)[
            "found"
        ]

    [found] = find(1)
    assert (found["topic"], found["partition"], found["offset"], found["mirror_offset"]) == (name, 0, 1, 0)
    assert (found["dead_letter"], found["received_at"]) == (None, records[1].timestamp)
    assert {at["group"]: at["passed_on"] for at in found["groups"]} == {
        f"{name}.early": None,
        f"{name}.moved": "mirror",
    }
    [found] = find(0)
    assert (found["mirror_offset"], found["dead_letter"]["reason"]) == (None, "malformed_envelope")
    assert "`run` has not reached it" in product.call("find", topology, hermes.message_id(3).decode()).stdout
    assert find(4, status=1) == find(1, "--since", records[2].timestamp, status=1) == []

    kafka.expire(name, before=3)
    [found] = find(2)
    assert (found["offset"], found["in_source"], found["mirror_offset"]) == (2, False, 1)


def test_a_window_clears_no_earlier_finding(kafka, product, name, mirrored):
    kafka.expire(f"{name}.mirror", before=2)
    product.call("verify", mirrored, status=1)
    since = hermes.now() + 1000
    kafka.produce(name, [hermes.order(60, at=since)])
    product.backfill(mirrored)
    kafka.produce(f"{name}.mirror", [Record(b"stray")])
    assert product.json("verify", mirrored, "--since", since, status=1)["totals"]["lost"] == 0
    assert "1 foreign, 2 lost" in product.json("status", mirrored)["topics"][0]["proofs"]["audited"]["why"]
