"""`mode: copy`, and `after`: a second topology goes on in a mirror."""

import json

import pytest

from harness import eventually, hermes
from harness.kafka import TABLE, Record


def test_a_copy_gains_one_header_and_moves_with_the_rest(kafka, product, name):
    headers = [("id", b"theirs"), ("h-a", None), ("sv", b"not a number")]
    records = [Record(hermes.order(0).value, b"k", headers), hermes.broken_order(1), Record(None, b"k")]
    kafka.produce(kafka.create(f"{name}.theirs"), records)
    kafka.produce(kafka.create(f"{name}.ours"), hermes.orders(3))
    streams = [{"from": f"{name}.theirs", "mode": "copy"}, {"from": f"{name}.ours"}]
    topology = product.topology(kafka.address, streams)
    product.backfill(topology)
    for source, copy in zip(kafka.read(f"{name}.theirs"), kafka.read(f"{name}.theirs.mirror"), strict=True):
        source.headers.append(("metamirror.source", f"{name}.theirs:0:{source.offset}".encode()))
        assert copy == source

    for topic in ("theirs", "ours"):
        kafka.commit(f"{name}.app", f"{name}.{topic}", {0: 2})
    assert len(product.plan(topology, f"{name}.app", "--apply")["moves"]) == 2
    product.call("promote", topology, "--quiet-for", "0s", "--apply")
    product.call("status", topology, "--require", "retirable")
    assert product.json("find", topology, "theirs")["found"][0]["mirror_offset"] == 0
    assert (
        "still depend on it" in json.loads(product.call("verify", topology, "--report", "-").stdout)["caveat"]
    )
    wrong = product.topology(kafka.address, [streams[0] | {"output": {"headers": "text"}}])
    assert "does not go with `mode: copy`" in product.call("check", "--offline", wrong, status=2).stderr


def test_inspect_points_out_the_state_of_applications_whose_groups_would_move(kafka, product, name):
    kafka.produce(kafka.create(f"{name}.events"), [Record(b'{"plain":true}')])
    kafka.create_all([f"{name}-app-counts-changelog", f"{name}-connect-offsets"])
    for group in (f"{name}-app", f"connect-{name}"):
        kafka.commit(group, f"{name}.events", {0: 0})
    printed = product.call("inspect", "-b", kafka.address, f"{name}.events").stdout
    assert "json, to copy" in printed
    assert f"`{name}-app` keeps state in {name}-app-counts-changelog" in printed
    assert f"{name}-connect-offsets" in printed.split(f"`connect-{name}` keeps state in")[1]


@pytest.fixture
def topologies(kafka, product, name):
    """The old one has mirrored its source. Both sources have a record without an id at offset 0."""
    kafka.produce(kafka.create(f"{name}.old"), [Record(b"{}"), *hermes.orders(2)])
    outputs = {"to": f"{name}.mirror", "dead_letters": f"{name}.dlq"}
    old = product.topology(kafka.address, [{"from": f"{name}.old"} | outputs])
    product.backfill(old)
    stream = {"from": f"{name}.new", "after": name} | outputs
    return old, product.topology(kafka.address, [stream], name=f"{name}-new")


def promote(product, topology, *flags, status=0):
    return product.json("promote", topology, "--apply", *(flags or ("--quiet-for", "0s")), status=status)[
        "topics"
    ][0]


def test_a_successor_waits_goes_on_and_outlasts_its_predecessor(kafka, product, name, topologies):
    old, new = topologies
    kafka.produce(kafka.create(f"{name}.new"), [Record(b"{}"), *hermes.orders(2, start=2)])
    product.call("check", new)
    product.run(old)
    running = product.run(new)
    eventually(lambda: running.metric("partition_paused", cause="predecessor"))
    assert running.get("/readyz")[0] == 200
    assert "waits until the topology" in product.json("status", new)["topics"][0]["proofs"]["copied"]["why"]
    assert len(kafka.read(f"{name}.mirror")) == 3

    promote(product, old)
    mirrored = kafka.await_records(f"{name}.mirror", 6)
    assert [it.header("metamirror.topology") for it in mirrored] == [None] * 3 + [f"{name}-new".encode()] * 3
    assert "has written to the mirror" in promote(product, old, "--undo", status=1)["reason"]
    kafka.produce(f"{name}.old", [hermes.order(9)])
    assert kafka.await_records(f"{name}.dlq", 1)[0].header("__streams.errors.exception") == b"overtaken"
    eventually(lambda: kafka.has_committed_all(name, f"{name}.old"))
    product.call("dead-letters", "replay", old)
    eventually(lambda: kafka.has_committed_all(f"{name}-new", f"{name}.new"))
    for topology in topologies:
        assert product.json("verify", topology, "--complete")["totals"]["mirrored"] == 3
    assert "comes after" in product.json("rebuild", new, "--topic", f"{name}.new", status=1)["refusals"][0]

    running.stop()
    kafka.delete(f"__metamirror-{name}")
    kafka.produce(f"{name}.new", [hermes.order(4)])
    product.backfill(new)
    assert product.json("verify", new, "--complete")["totals"]["mirrored"] == 4


def test_a_successor_needs_the_mirrors_partitions_and_no_rival(kafka, product, name, topologies):
    old, new = topologies
    kafka.create(f"{name}.new", 2)
    promote(product, old)
    refused = product.backfill(new, status=1)
    assert (
        "would change partitions" in refused.stdout + refused.stderr
        and kafka.partitions(f"{name}.mirror") == 1
    )

    kafka.delete(f"{name}.new")
    kafka.create(f"{name}.new")
    product.backfill(new)
    new.write_text(new.read_text().replace(f"name: {name}-new", f"name: {name}-renamed"))
    assert "already comes after" in product.call("check", new, status=1).stdout
    assert promote(product, old, "--undo")["state"] == "undone"


def test_what_expires_while_a_successor_waits_is_a_gap(kafka, product, name, topologies):
    old, new = topologies
    kafka.produce(kafka.create(f"{name}.new"), hermes.orders(5))
    kafka.expire(f"{name}.new", before=3)
    promote(product, old)
    halted = product.backfill(new, status=1)
    assert "accept_gaps" in halted.stdout + halted.stderr and len(kafka.read(f"{name}.mirror")) == 3


def test_a_predecessors_late_record_holds_back_no_value_of_a_table(kafka, product, name):
    def write(topic, number):
        kafka.produce(f"{name}.{topic}", [Record(hermes.order(number).value, b"key")])

    kafka.create(f"{name}.old", config=TABLE)
    kafka.create(f"{name}.new", config=TABLE)
    outputs = {"to": f"{name}.mirror", "dead_letters": f"{name}.dlq"}
    old = product.topology(kafka.address, [{"from": f"{name}.old"} | outputs])
    write("old", 0)
    product.backfill(old)
    promote(product, old)
    write("old", 1)
    product.backfill(old)
    write("new", 2)
    stream = {"from": f"{name}.new", "after": name} | outputs
    product.backfill(product.topology(kafka.address, [stream], name=f"{name}-new"))
    assert hermes.numbers(kafka.read(f"{name}.mirror"))[-1] == 2
