"""`repair` and `rebuild`: the day after an audit has failed, or an output was wrong."""

import json
from dataclasses import replace

import pytest
from confluent_kafka import Consumer

from harness import eventually, hermes
from harness.kafka import TABLE, Record

LASTING_TABLE = {"cleanup.policy": "compact", "min.compaction.lag.ms": 3_600_000}
WRONG = {"headers": "text"}


@pytest.fixture
def damaged(kafka, product, name):
    """Mirrors the records, and gives the topology a mirror that holds what `damage` makes of their copies."""

    def make(records, damage, config=None, **keys):
        kafka.produce(kafka.create(name, config=config), records)
        product.backfill(
            product.topology(kafka.address, [{"from": name, "to": "{topic}.sound"}], name=f"{name}.first")
        )
        kafka.produce(kafka.create(f"{name}.mirror", config=config), damage(kafka.read(f"{name}.sound")))
        kafka.commit(name, name, {0: kafka.ends(name)[0]})
        return product.topology(kafka.address, [{"from": name}], **keys)

    return make


def repair(product, topology, *flags, status=0):
    [outcome] = product.json("repair", topology, *flags, status=status)["topics"]
    return outcome


def table_of(kafka, topic):
    return {record.key: record.value for record in kafka.read(topic)}


def test_what_is_missing_lost_or_altered_is_appended_beside_run(kafka, product, name, damaged, guarantee):
    def damage(m):
        return [*m[:4], replace(m[4], value=b"{}"), *m[5:7], *m[9:]]

    topology = damaged(hermes.orders(12), damage, guarantee=guarantee)
    kafka.expire(f"{name}.mirror", before=1)
    kafka.commit(f"{name}.app", name, {0: 8})
    product.call("offsets", topology, "--group", f"{name}.app", "--apply", status=1)
    kafka.commit(f"{name}.app", f"{name}.mirror", {0: 7})
    running = product.run(topology).await_ready()
    findings = product.json("verify", topology, status=1)["findings"]
    assert {found["remedy"] for found in findings} == {f"metamirror repair {topology} --apply"}

    ends, plan = kafka.ends(f"{name}.mirror"), repair(product, topology)
    assert (plan["state"], plan["appended"]) == ("planned", {"missing": 2, "lost": 1, "altered": 1})
    assert plan["groups"] == [{"group": f"{name}.app", "repeats": 3}]
    assert kafka.ends(f"{name}.mirror") == ends

    assert repair(product, topology, "--apply")["left"] == []
    appended = kafka.read(f"{name}.mirror")[-4:]
    assert [(at.source_offset, at.header("metamirror.repair")) for at in appended] == [
        (0, b"lost"),
        (7, b"missing"),
        (8, b"missing"),
        (4, b"altered"),
    ]
    assert repair(product, topology, "--apply")["state"] == "nothing_to_do"
    kafka.produce(name, hermes.orders(1, start=12))
    eventually(lambda: kafka.has_committed_all(name, name))
    assert product.json("verify", topology, "--complete")["totals"]["repaired"] == 4
    running.stop()


def test_a_lost_dead_letter_is_written_again(kafka, product, name, damaged):
    topology = damaged([hermes.order(0), hermes.broken_order(1), hermes.order(2)], lambda m: m)
    kafka.delete(f"{name}.dlq")
    kafka.create(f"{name}.dlq")
    assert repair(product, topology, "--apply")["dead_letters"] == 1
    assert product.json("verify", topology)["open_dead_letters"] == 1


def test_stale_keys_get_their_last_values_and_deleted_ones_a_tombstone(kafka, product, name):
    def value(number, key):
        return Record(hermes.order(number).value, key)

    kafka.produce(kafka.create(name, config=TABLE), [value(0, b"stays"), value(1, b"old"), value(2, b"gone")])
    topology = product.topology(kafka.address, [{"from": name}], topics={"config": LASTING_TABLE})
    product.backfill(topology)
    first_copies = kafka.read(f"{name}.mirror")
    kafka.produce(name, [value(3, b"old"), Record(None, b"gone")])
    kafka.await_cleaning(name, lambda record: record.key == b"gone", lambda: value(4, b"tick"))
    product.call("run", topology, "--listen", "127.0.0.1:0", "--until-end", status=1)
    kafka.produce(f"{name}.mirror", first_copies[1:2])

    assert repair(product, topology, "--apply")["appended"] == {"stale": 1, "deleted": 1}
    table = table_of(kafka, f"{name}.mirror")
    assert (table[b"old"], table[b"gone"]) == (hermes.json_payload(3), None)
    product.backfill(topology)
    product.call("verify", topology, "--complete")


def test_an_acceptance_covers_only_what_was_seen_and_goes_into_the_report(kafka, product, name, damaged):
    topology = damaged(hermes.orders(6), lambda m: [m[1], m[0], *m[2:5], m[3]], guarantee="exactly_once")

    def accept(kind, status=0):
        return repair(product, topology, "--accept", kind, "--note", "harmless", "--apply", status=status)

    assert "Repair it first" in accept("missing", status=1)["reason"]
    left = repair(product, topology, "--apply", status=1)["left"]
    assert [(at["kind"], f"--accept {at['kind']}" in at["remedy"]) for at in left] == [
        ("reordered", True),
        ("duplicated", True),
    ]
    assert [accept(kind)["accepted"] for kind in ("reordered", "duplicated")] == [1, 1]
    report = json.loads(product.call("verify", topology, "--complete", "--report", "-").stdout)
    assert report["totals"]["accepted"] == 2
    assert {(at["finding"], at["note"]) for at in report["acceptances"]} == {
        ("reordered", "harmless"),
        ("duplicated", "harmless"),
    }
    product.call("promote", topology, "--quiet-for", "1s")

    kafka.produce(f"{name}.mirror", kafka.read(f"{name}.mirror")[3:4])
    assert product.json("verify", topology, "--resume", status=1)["totals"]["duplicated"] == 1


def test_a_repair_is_refused_while_the_mirror_keeps_less(kafka, product, name, damaged):
    topology = damaged(hermes.orders(3), lambda m: m[1:])
    kafka.configure(f"{name}.mirror", "retention.ms", 3_600_000)
    assert "`keeps` fails" in repair(product, topology, "--apply", status=1)["reason"]
    assert kafka.ends(f"{name}.mirror") == [2]


def test_producers_records_stay_explained_after_an_undone_promotion(kafka, product, name, damaged):
    topology = damaged(hermes.orders(3), lambda m: m)
    product.call("promote", topology, "--quiet-for", "1s", "--apply")
    kafka.produce(f"{name}.mirror", [Record(b"{}", headers=[("id", b"native")])])
    product.call("promote", topology, "--undo", "--apply")
    assert product.json("verify", topology)["totals"]["native"] == 1
    kafka.produce(f"{name}.mirror", [Record(b"{}", headers=[("id", b"too late")])])
    assert product.json("verify", topology, "--resume", status=1)["totals"]["foreign"] == 1


@pytest.fixture
def wrongly_mirrored(kafka, product, name):
    """Mirrors the records under a wrong output, and returns the topology with the right one."""

    def make(records, partitions=1, config=None, **keys):
        kafka.produce(kafka.create(name, partitions, config), records)
        product.backfill(product.topology(kafka.address, [{"from": name, "output": WRONG}], **keys))
        return product.topology(kafka.address, [{"from": name}], **keys)

    return make


def unread(kafka, group, topic):
    offsets = kafka.committed(group, topic)
    return sorted(hermes.numbers(at for at in kafka.read(topic) if at.offset >= offsets[at.partition]))


@pytest.mark.parametrize("config", [None, LASTING_TABLE], ids=["plain", "compacted"])
def test_a_rebuild_keeps_the_topic_and_carries_its_groups(
    kafka, product, name, wrongly_mirrored, guarantee, config
):
    topology = wrongly_mirrored(
        [*hermes.orders(20, 2), hermes.broken_order(20)], 2, config, guarantee=guarantee
    )
    mirror = f"{name}.mirror"
    topic_id, settings, old = kafka.topic_id(mirror), kafka.settings(mirror), kafka.read(mirror)
    kafka.commit(f"{name}.halfway", mirror, {0: old[7].offset, 1: old[10].offset}, metadata="its own")
    kafka.commit(f"{name}.done", mirror, dict(enumerate(kafka.ends(mirror))))

    assert "no longer matches its mirror" in product.call("check", topology).stdout
    [status] = product.json("status", topology)["topics"]
    assert (
        "no longer matches its mirror" in status["trouble"]
        and f"rebuild {topology} --topic {name}" in status["next"]
    )
    assert "metamirror rebuild" in repair(product, topology, "--apply", status=1)["reason"]

    plan = product.json("rebuild", topology, "--topic", name)
    assert [at["repeats"] for at in plan["groups"]] == [0, 0] and kafka.read(mirror) == old
    assert product.json("rebuild", topology, "--topic", name, "--apply")["applied"]
    assert (kafka.topic_id(mirror), kafka.settings(mirror)) == (topic_id, settings)
    assert unread(kafka, f"{name}.halfway", mirror) == sorted([14, 16, 18, *range(1, 20, 2)])
    assert unread(kafka, f"{name}.done", mirror) == []
    assert product.json("status", topology)["topics"][0]["trouble"] is None

    kafka.produce(name, hermes.orders(2, 2, start=30))
    product.backfill(topology)
    totals = product.json("verify", topology)["totals"]
    assert {kind: count for kind, count in totals.items() if count} == {"mirrored": 22, "dead_lettered": 1}
    assert unread(kafka, f"{name}.done", mirror) == [30, 31]


def test_a_rebuild_is_refused_where_it_would_lose_a_record(kafka, product, name, wrongly_mirrored):
    topology, mirror = wrongly_mirrored(hermes.orders(10)), f"{name}.mirror"

    def refusals():
        return " ".join(product.json("rebuild", topology, "--topic", name, "--apply", status=1)["refusals"])

    consumer = Consumer(
        kafka.config
        | {"group.id": f"{name}.app", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    )
    consumer.subscribe([mirror])
    eventually(lambda: consumer.poll(0.1))
    running = product.run(topology).await_ready()
    why = refusals()
    assert "has live members" in why and "`run` is mirroring" in why
    consumer.close()
    running.stop()

    kafka.commit(f"{name}.app", mirror, {0: 2})
    kafka.expire(name, before=4)
    assert "Let it read up to offset 4" in refusals()
    kafka.commit(f"{name}.app", mirror, {0: 4})
    kafka.commit(f"{name}.late", name, {0: 3})
    assert f"`{name}.late` is still on the source" in refusals()
    kafka.commit(f"{name}.late", name, {0: 4})
    assert product.json("rebuild", topology, "--topic", name)["dropped"] == 4
    kafka.produce(mirror, [Record(b"a producer's")])
    assert "other producers wrote" in refusals()
    assert (kafka.start(mirror), kafka.ends(mirror)) == (0, [11])


def test_a_killed_rebuild_goes_on_where_it_was(kafka, product, name, wrongly_mirrored):
    topology, mirror = wrongly_mirrored(hermes.orders(30_000)), f"{name}.mirror"
    kafka.commit(f"{name}.app", mirror, {0: 29_998})
    rebuilding = product.start("rebuild", topology, "--topic", name, "--apply")
    # It watches a group without members for some seconds, so it cannot end before this.
    eventually(lambda: kafka.ends(mirror)[0] > 30_000, interval=0.01)
    rebuilding.kill()
    assert product.json("status", topology)["topics"][0]["trouble"] == "a rebuild has not ended"
    product.call("status", topology, "--require", "caught_up", status=1)
    assert "a rebuild has not ended" in product.call("verify", topology, status=1).stdout
    assert product.json("rebuild", topology, "--topic", name, "--apply")["resumed"]
    assert (kafka.start(mirror), kafka.ends(mirror)) == (30_000, [60_000])
    assert unread(kafka, f"{name}.app", mirror) == [29_998, 29_999]


def test_a_rebuild_leaves_no_synced_offset_out_of_range(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(10))
    kafka.commit(f"{name}.app", name, {0: 4})
    groups = {"sync": f"{name}.app", "interval": "200ms"}
    running = product.run(product.topology(kafka.address, [{"from": name, "output": WRONG}], groups=groups))
    eventually(lambda: kafka.committed(f"{name}.app", f"{name}.mirror") == {0: 4})
    eventually(lambda: kafka.has_committed_all(name, name))
    running.stop()

    topology = product.topology(kafka.address, [{"from": name}], groups=groups)
    product.call("rebuild", topology, "--topic", name, "--apply")
    assert kafka.committed(f"{name}.app", f"{name}.mirror") == {0: kafka.start(f"{name}.mirror")} == {0: 10}
    product.run(topology)
    eventually(lambda: kafka.committed(f"{name}.app", f"{name}.mirror") == {0: 14})


def test_a_rebuilt_table_keeps_a_persons_edit_as_its_last_value(kafka, product, name, wrongly_mirrored):
    records = [Record(record.value, b"key") for record in (hermes.order(0), hermes.broken_order(1))]
    topology, file = wrongly_mirrored(records, config=LASTING_TABLE), product.folder / "letters.jsonl"
    product.call("dead-letters", "export", topology, file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"value": hermes.order(7).value.decode()}))
    product.call("dead-letters", "replay", topology, "--from", file)

    product.call("rebuild", topology, "--topic", name, "--apply")
    # A new copy of the older value would have let the cleaner remove the edit.
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [7]
    product.call("verify", topology, "--complete")
