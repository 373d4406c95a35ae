"""Many consumer groups: moving them, telling where they are, and keeping them synced."""

import pytest
from confluent_kafka import Consumer, ShareConsumer

from harness import eventually, hermes, wire
from harness.kafka import Record


@pytest.fixture
def mirrored(kafka, product, name):
    """A finished mirror of 20 records, of which 5 is a dead letter."""
    kafka.produce(
        kafka.create(name), [hermes.broken_order(n) if n == 5 else hermes.order(n) for n in range(20)]
    )
    topology = product.topology(kafka.address, [{"from": name}], groups={"exclude": ".*-console"})
    product.backfill(topology)
    return topology


def member_of(kafka, group, topic, **config):
    member = Consumer(kafka.config | {"group.id": group, "enable.auto.commit": False} | config)
    member.subscribe([topic])
    eventually(lambda: member.poll(0.1) or member.assignment())
    return member


def test_one_group_that_cannot_move_holds_no_other_back(kafka, product, name, mirrored):
    kafka.produce(name, hermes.orders(2, start=20))
    for team, offset in {"a": 3, "b": 12, "ahead": 22, "live": 7, "console": 1, "spared": 1}.items():
        kafka.commit(f"{name}-{team}", name, {0: offset})
    member = member_of(kafka, f"{name}-live", name, **{"group.protocol": "consumer"})
    move = ("offsets", mirrored, "--all", "--exclude", ".*-spared")

    def states(*flags, status):
        groups = product.json(*move, *flags, status=status)["groups"]
        return {group["group"].removeprefix(f"{name}-"): group["state"] for group in groups}

    assert states(status=1) == {"a": "planned", "b": "planned", "ahead": "refused", "live": "waiting"}
    printed = product.call(*move, "--apply", status=1).stdout
    assert "2 moved, 1 waiting for their members to stop, 1 refused" in printed
    assert [kafka.committed(f"{name}-{team}", f"{name}.mirror") for team in "ab"] == [{0: 3}, {0: 11}]
    groups = {group["group"]: group for group in product.json("status", mirrored)["groups"]}
    assert f"{name}-console" not in groups
    facts = [[groups[f"{name}-{team}"][key] for key in ("place", "members", "lag")] for team in ("b", "live")]
    assert facts == [["mirror", 0, 8], ["source", 1, 15]]

    kafka.commit(f"{name}-a", f"{name}.mirror", {0: 15})
    waiting = product.start(*move, "--wait", "2m", "--apply")
    member.close()
    product.backfill(mirrored)
    assert waiting.child.wait(120) == 0, waiting.log
    assert set(states("--apply", status=0).values()) == {"already_moved"}
    assert kafka.committed(f"{name}-a", f"{name}.mirror") == {0: 15}

    kafka.commit(f"{name}-b", name, {0: 13})
    assert product.json("status", mirrored)["groups"][0].items() >= {
        ("group", f"{name}-b"),
        ("place", "both"),
    }


def test_a_group_changes_its_name_on_the_way_and_finds_it_again_going_back(kafka, product, name, mirrored):
    old, new = f"{name}_orders_billing", f"{name}_orders2_billing"
    kafka.commit(old, name, {0: 10})
    rename = (
        "--groups",
        f"{name}_orders_(?<subscription>.*)",
        "--to-group",
        name + "_orders2_{subscription}",
    )
    product.call("offsets", mirrored, *rename, "--apply")
    assert (kafka.committed(new, f"{name}.mirror"), kafka.committed(old, f"{name}.mirror")) == ({0: 9}, {})
    [group] = product.json("status", mirrored)["groups"]
    assert (group["group"], group["to_group"], group["place"]) == (old, new, "mirror")

    kafka.commit(new, f"{name}.mirror", {0: 14})
    for state in ("moved", "already_moved"):
        assert product.plan(mirrored, old, "--reverse", "--apply")["state"] == state
    assert kafka.committed(old, name) == {0: 15}
    assert "one name" in product.call("offsets", mirrored, "--all", "--to-group", "x", status=2).stderr


def test_offsets_that_a_group_got_on_the_mirror_by_itself_are_no_move(kafka, product, name, mirrored):
    kafka.commit(f"{name}-app", name, {0: 3})
    kafka.commit(f"{name}-app", f"{name}.mirror", {0: 19})
    assert product.json("offsets", mirrored, "--all", "--apply", status=1)["groups"][0]["state"] == "refused"
    product.call("status", mirrored, "--require", "readers_moved", status=1)
    product.call("offsets", mirrored, "--all", "--apply", "--accept-existing")
    product.call("status", mirrored, "--require", "readers_moved")
    assert kafka.committed(f"{name}-app", f"{name}.mirror") == {0: 19}


def test_a_move_carries_the_consumers_metadata_there_and_back(kafka, product, name, mirrored):
    app, mirror = f"{name}-app", f"{name}.mirror"

    def committed(topic):
        [found] = [offset for offset in wire.offsets(kafka.address, app) if offset["topic"] == topic]
        return found["offset"], found["metadata"]

    wire.commit(kafka.address, app, name, 0, 10, -1, "file=7")
    product.call("offsets", mirrored, "--group", app, "--apply")
    assert committed(mirror) == (9, "file=7")
    wire.commit(kafka.address, app, mirror, 0, 14, -1, "file=8")
    product.call("offsets", mirrored, "--group", app, "--reverse", "--apply")
    assert committed(name) == (15, "file=8")


def test_syncing_replaces_the_mark_that_an_earlier_release_put_into_the_metadata(
    kafka, product, name, mirrored
):
    app = f"{name}-app"
    wire.commit(kafka.address, app, name, 0, 10, -1, "file=7")
    wire.commit(kafka.address, app, f"{name}.mirror", 0, 9, -1, "metamirror/2 synced=10 offset=9")
    product.run(product.topology(kafka.address, [{"from": name}], groups={"sync": app, "interval": "200ms"}))
    eventually(lambda: [offset["metadata"] for offset in wire.offsets(kafka.address, app)] == ["file=7"] * 2)
    assert product.json("status", mirrored)["groups"][0]["synced"]


def test_syncing_takes_up_an_offset_without_a_mark_only_to_move_it_forwards(kafka, product, name, mirrored):
    """It may be a consumer's own, or one that was synced before the ACL for marks was granted."""
    behind, ahead = f"{name}-behind", f"{name}-ahead"
    for group, offset in ((behind, 2), (ahead, 15)):
        wire.commit(kafka.address, group, name, 0, 10, -1, "source")
        wire.commit(kafka.address, group, f"{name}.mirror", 0, offset, -1, "own")

    def on_mirror(group):
        return [(it["offset"], it["metadata"]) for it in wire.offsets(kafka.address, group)][1]

    groups = {"sync": f"{name}-(behind|ahead)", "interval": "200ms"}
    product.run(product.topology(kafka.address, [{"from": name}], groups=groups))
    eventually(lambda: on_mirror(behind) == (9, "source"))
    kafka.commit(behind, name, {0: 1})
    eventually(lambda: on_mirror(behind)[0] == 1)
    assert on_mirror(ahead) == (15, "own")
    places = {group["group"]: group["place"] for group in product.json("status", mirrored)["groups"]}
    assert places == {behind: "source", ahead: "both"}


def test_a_share_group_is_seen_and_named_with_what_to_do(kafka, product, name, mirrored):
    member = ShareConsumer(kafka.config | {"group.id": f"{name}-workers"})
    member.subscribe([name])

    def is_seen():
        member.poll(0.1)
        return product.json("status", mirrored)["groups"]

    eventually(is_seen)
    gate = product.call("status", mirrored, "--require", "readers_moved", status=1).stdout
    assert f"the share group `{name}-workers`" in gate
    assert "--accept-existing" in product.call("offsets", mirrored, "--all", "--apply", status=1).stdout
    member.close()


def test_a_live_group_without_offsets_is_named(kafka, product, name, mirrored):
    member = member_of(kafka, f"{name}-new", name)
    assert product.json("offsets", mirrored, "--all", status=1)["groups"][0]["state"] == "waiting"
    member.close()


def test_syncing_stops_before_the_records_of_an_earlier_source(kafka, product, name, mirrored):
    kafka.delete(name)
    kafka.produce(kafka.create(name), hermes.orders(30, start=100))
    kafka.commit(f"{name}-app", name, {0: 25})
    groups = {"sync": f"{name}-app", "interval": "200ms"}
    product.backfill(product.topology(kafka.address, [{"from": name}], accept_gaps=[name]))
    product.run(product.topology(kafka.address, [{"from": name}], accept_gaps=[name], groups=groups))
    assert eventually(lambda: kafka.committed(f"{name}-app", f"{name}.mirror")) == {0: 0}


def test_syncing_never_skips_and_leaves_alone_what_is_in_use(kafka, product, name):
    mirror, teams = f"{name}.mirror", ("plain", "advanced", "live")
    records = [hermes.broken_order(n, n % 2) if n == 2 else hermes.order(n, n % 2) for n in range(40)]
    kafka.produce(kafka.create(name, 2), records)
    groups = {"sync": f"{name}-.*", "to": "{group}.new", "interval": "200ms"}
    topology = product.topology(kafka.address, [{"from": name}], groups=groups)
    replicas = [product.run(topology) for _ in range(2)]

    def await_synced(team, offsets):
        eventually(lambda: kafka.committed(f"{name}-{team}.new", mirror) == offsets)

    for team in teams:
        kafka.commit(f"{name}-{team}", name, {0: 10, 1: 4})
    for team in teams:
        await_synced(team, {0: 9, 1: 4})
    status = product.json("status", topology)
    assert {(group["place"], group["synced"]) for group in status["groups"]} == {("source", True)}
    assert status["topics"][0]["stage"] == "caught_up"

    kafka.commit(f"{name}-advanced.new", mirror, {0: 11})
    member = member_of(kafka, f"{name}-live.new", mirror)
    kafka.produce(mirror, [Record(b"native")])
    kafka.produce(name, hermes.orders(10, 2, start=40))
    for team in teams:
        kafka.commit(f"{name}-{team}", name, {0: 25, 1: 25})
    await_synced("plain", {0: 19, 1: 25})
    eventually(
        lambda: all(sum(r.metric("synced_groups", state=s) for r in replicas) for s in ("live", "advanced"))
    )
    assert kafka.committed(f"{name}-advanced.new", mirror) == {0: 11, 1: 4}
    assert kafka.committed(f"{name}-live.new", mirror) == {0: 9, 1: 4}
    member.close()

    kafka.commit(f"{name}-plain", name, {0: 1, 1: 2})
    await_synced("plain", {0: 1, 1: 2})
    assert product.plan(topology, f"{name}-plain", "--apply")["state"] == "moved"
