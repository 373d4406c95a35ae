"""The topology's offsets have expired, or it has a new name: the mirror shows where to go on."""

import pytest

from harness import eventually, hermes
from harness.kafka import Record
from harness.product import accept_token

QUICKLY = ("--quiet-for", "1s")


def lose_offsets(kafka, group):
    kafka.admin.delete_consumer_groups([group])[group].result(60)


def test_nothing_is_doubled_and_a_lacking_letter_is_written(kafka, product, name, guarantee):
    records = [hermes.order(n, n % 2) if n % 10 else hermes.broken_order(n, n % 2) for n in range(100)]
    kafka.produce(kafka.create(name, 2), records)
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)
    product.backfill(topology)
    lose_offsets(kafka, name)
    kafka.produce(name, hermes.orders(10, 2, start=100))
    product.backfill(topology)
    assert (len(kafka.read(f"{name}.mirror")), len(kafka.read(f"{name}.dlq"))) == (100, 10)

    streams = [{"from": name, "dead_letters": f"{name}.letters"}]
    renamed = product.topology(kafka.address, streams, name=f"{name}-renamed", guarantee=guarantee)
    product.backfill(renamed)
    assert (len(kafka.read(f"{name}.mirror")), len(kafka.read(f"{name}.letters"))) == (100, 10)
    totals = product.json("verify", renamed)["totals"]
    assert (totals["mirrored"], totals["duplicated"]) == (100, 0)


def test_a_promoted_table_keeps_its_producers_values(kafka, product, name, guarantee):
    mirror = f"{name}.mirror"
    kafka.produce(kafka.create(name, config={"cleanup.policy": "compact"}), hermes.orders(10))
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)
    product.backfill(topology)
    product.call("promote", topology, *QUICKLY, "--apply")
    forwarded = Record(b"retry", b"key-5", kafka.read(mirror)[5].headers)
    kafka.produce(mirror, [Record(b"new", b"key-1"), Record(None, b"key-2"), forwarded])
    before = kafka.read(mirror)

    lose_offsets(kafka, name)
    product.backfill(topology)
    assert kafka.read(mirror) == before
    product.call("verify", topology, "--complete")


def test_a_new_name_on_a_mirror_with_other_producers_halts_until_it_is_accepted(kafka, product, name):
    mirror = f"{name}.mirror"
    kafka.produce(kafka.create(name), hermes.orders(5))
    product.backfill(product.topology(kafka.address, [{"from": name}]))
    kafka.produce(mirror, [Record(b"native")])
    kafka.produce(name, hermes.orders(2, start=5))

    def renamed(**keys):
        return product.topology(kafka.address, [{"from": name}], name=f"{name}-renamed", **keys)

    token = accept_token(product.backfill(renamed(), status=1).stderr)
    assert len(kafka.read(mirror)) == 6
    product.backfill(renamed(accept_gaps=[token]))
    assert hermes.numbers(record for record in kafka.read(mirror) if record.key) == list(range(7))


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_retired_source_that_comes_back_empty_halts_until_it_is_accepted(kafka, product, name, is_undone):
    # The second partition has never had a record, and so goes on.
    kafka.produce(kafka.create(name, 2), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    product.call("promote", topology, "--quiet-for=1s", "--apply")
    if is_undone:
        product.call("promote", topology, "--undo", "--apply")
    kafka.delete(name)
    kafka.create(name, 2)

    mirror = product.run(topology)
    eventually(lambda: mirror.metric("partition_halted", partition=0, cause="source_recreated"))
    eventually(lambda: 1 in kafka.committed(name, name))
    kafka.produce(name, hermes.orders(8, start=5))
    token = accept_token(eventually(lambda: "accept_gaps" in mirror.log and mirror.log))
    assert product.json("status", topology)["accept_gaps"] == [token]
    mirror.stop()
    product.call("rebuild", topology, "--topic", name, "--apply", status=1)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == list(range(5))

    accepting = product.topology(kafka.address, [{"from": name}], accept_gaps=[token])
    product.backfill(accepting)
    # Once the mirror has copies of the new source, lost offsets do not repeat them.
    lose_offsets(kafka, name)
    product.backfill(accepting)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == list(range(13))
