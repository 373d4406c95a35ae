"""Compacted topics, on which the last record of a key is its value."""

from harness import eventually, hermes
from harness.kafka import TABLE, Record

COMPACT = {"cleanup.policy": "compact"}


def values(kafka, topic):
    return {record.key: record.value for record in kafka.read(topic)}


def test_a_producer_that_moves_early_keeps_its_values(kafka, product, name, guarantee):
    mirror = f"{name}.mirror"
    kafka.produce(kafka.create(name, config=COMPACT), hermes.orders(4))
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)
    product.backfill(topology)
    kafka.produce(name, hermes.orders(4, padding=1))
    kafka.produce(mirror, [Record(b"newer", b"key-0"), Record(None, b"key-1")])
    product.backfill(topology)

    copies = {b"key-%d" % number: hermes.json_payload(number, padding=1) for number in (2, 3)}
    assert values(kafka, mirror) == {b"key-0": b"newer", b"key-1": None} | copies
    [letters] = product.json("dead-letters", "list", topology)["groups"]
    assert (letters["reason"], letters["count"]) == ("overtaken", 2)


def test_a_late_copy_does_not_bring_a_deleted_key_back(kafka, product, name):
    mirror = f"{name}.mirror"
    kafka.produce(kafka.create(name, config=COMPACT), [hermes.order(1), Record(None, b"key-1")])
    topology = product.topology(kafka.address, [{"from": name}])
    product.run(topology)
    first, _ = kafka.await_records(mirror, 2)
    eventually(lambda: kafka.has_committed_all(name, name))

    # These are the bytes that a dead replica's held-up request would bring.
    kafka.produce(mirror, [first])
    assert kafka.await_records(mirror, 4)[-1].value is None
    assert product.json("verify", topology, "--complete")["totals"]["stale"] == 0


def test_a_tombstone_that_was_cleaned_unread_holds_everything_back(kafka, product, name):
    kafka.produce(kafka.create(name, config=TABLE), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, [Record(None, b"key-1")])
    kafka.await_cleaning(name, lambda record: record.key == b"key-1", lambda: hermes.order(2))

    assert "verify" in product.backfill(topology, status=1).stderr
    kafka.commit(f"{name}-app", name, {0: kafka.ends(name)[0]})
    assert product.plan(topology, f"{name}-app", status=1)["state"] == "refused"
    assert product.json("verify", topology, "--complete", status=1)["totals"]["stale"] == 1
    product.call("status", topology, "--require", "caught_up", status=1)


def test_an_audit_of_all_keys_clears_the_doubt_that_a_hole_has_raised(kafka, product, name):
    kafka.produce(kafka.create(name, config=TABLE), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, [hermes.order(1)])
    kafka.await_cleaning(name, lambda record: record.offset == 3, lambda: hermes.order(1))

    product.backfill(topology, status=1)
    product.call("status", topology, "--require", "caught_up", status=1)
    product.call("verify", topology, "--complete")
    product.call("status", topology, "--require", "caught_up")
    product.backfill(topology)


def test_inspect_proposes_the_default_guarantee_for_a_table(kafka, product, name):
    kafka.produce(kafka.create(name, config=COMPACT), hermes.orders(1))
    proposed = product.folder / "proposed.yaml"
    product.call("inspect", "-b", kafka.address, name, "--name", name, "--write-topology", proposed)
    assert f"{name} (at_least_once)" in product.call("check", proposed).stdout


def test_lost_offsets_leave_a_doubt_about_what_is_not_read_again(kafka, product, name):
    kafka.produce(kafka.create(name, config=COMPACT), (Record(b"1", b"%d" % n) for n in range(100_001)))
    product.backfill(product.topology(kafka.address, [{"from": name}]))
    renamed = product.topology(kafka.address, [{"from": name}], name=f"{name}-renamed")
    product.backfill(renamed, status=1)
    product.call("verify", renamed, "--complete")
    product.backfill(renamed)
