"""`start_at: latest` leaves out what was there at the first start, and nothing else."""

from dataclasses import replace

import pytest
from confluent_kafka.admin import AclOperation, ResourceType

from harness import eventually, hermes
from harness.kafka import Record
from harness.product import accept_token
from harness.secured import PASSWORD, allow, connection


def mirror_from_the_end(kafka, product, name, **keys):
    """Leaves out 5 records, and mirrors the next 3."""
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}], start_at="latest", **keys)
    product.backfill(topology)
    kafka.produce(name, hermes.orders(3, start=5))
    product.backfill(topology)
    return topology


def lose_offsets(kafka, name):
    kafka.admin.delete_consumer_groups([name])[name].result(60)


def test_an_audit_knows_where_it_began(kafka, product, name, guarantee):
    topology = mirror_from_the_end(kafka, product, name, guarantee=guarantee)
    totals = product.json("verify", topology, "--complete")["totals"]
    assert (totals["skipped"], totals["mirrored"]) == (5, 3)


def test_lost_offsets_neither_skip_records_nor_shrink_the_audit(kafka, product, name):
    topology = mirror_from_the_end(kafka, product, name)
    lose_offsets(kafka, name)
    kafka.produce(name, hermes.orders(2, start=8))
    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7, 8, 9]
    totals = product.json("verify", topology, "--complete", status=1)["totals"]
    assert (totals["skipped"], totals["mirrored"], totals["missing"]) == (0, 5, 5)


def test_offsets_and_a_mirror_that_have_both_expired_skip_nothing(kafka, product, name):
    """With Kafka's defaults, both go after a week. Partition 1 had nothing to mirror until then."""
    topology = product.topology(kafka.address, [{"from": kafka.create(name, 2)}], start_at="latest")
    product.backfill(topology)
    kafka.produce(name, hermes.orders(3))
    product.backfill(topology)
    lose_offsets(kafka, name)
    for topic in (name, f"{name}.mirror"):
        kafka.expire(topic, 3)
    kafka.produce(name, hermes.orders(4, 2, start=4))

    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [4, 6, 5, 7]
    totals = product.json("verify", topology, "--complete")["totals"]
    assert (totals["skipped"], totals["mirrored"]) == (0, 4)


def test_lost_offsets_behind_another_producers_record_halt_until_it_is_accepted(kafka, product, name):
    topology = mirror_from_the_end(kafka, product, name)
    lose_offsets(kafka, name)
    native = Record(hermes.json_payload(99), headers=[("id", hermes.message_id(99))])
    kafka.produce(f"{name}.mirror", [native])
    kafka.produce(name, [hermes.order(8)])

    token = accept_token(product.backfill(topology, status=1).stdout)
    assert kafka.committed(name, name) == {}
    product.backfill(
        product.topology(kafka.address, [{"from": name}], start_at="latest", accept_gaps=[token])
    )
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7, 99, 8]


def test_a_new_source_is_told_from_the_old_by_its_ids_alone(kafka, product, name):
    """These records have no keys, and the mirror does not keep their timestamps."""
    streams = [{"from": kafka.create(name), "output": {"timestamp": "received"}}]
    topology = product.topology(kafka.address, streams, start_at="latest")
    product.backfill(topology)
    kafka.produce(name, [replace(order, key=None) for order in hermes.orders(2)])
    product.backfill(topology)
    kafka.delete(name)
    kafka.produce(kafka.create(name), [replace(order, key=None) for order in hermes.orders(3, start=2)])

    token = accept_token(product.backfill(topology, status=1).stdout)
    product.backfill(product.topology(kafka.address, streams, start_at="latest", accept_gaps=[token]))
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0, 1, 2, 3, 4]


def test_a_deleted_mirror_is_filled_from_where_it_began(kafka, product, name):
    topology = mirror_from_the_end(kafka, product, name)
    kafka.delete(f"{name}.mirror")
    token = accept_token(product.backfill(topology, status=1).stdout)
    product.backfill(
        product.topology(kafka.address, [{"from": name}], start_at="latest", accept_gaps=[token])
    )
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7]


def test_new_topics_and_partitions_are_mirrored_whole(kafka, product, name):
    old, new = f"{name}.old", f"{name}.new"
    kafka.produce(kafka.create(old), hermes.orders(5))
    streams = [{"from_pattern": rf"{name}\.(old|new)"}]
    product.run(product.topology(kafka.address, streams, start_at="latest"))
    eventually(lambda: kafka.committed(name, old) == {0: 5})

    kafka.grow(old, 2)
    kafka.produce(old, [hermes.order(5, partition=1)])
    kafka.produce(kafka.create(new), [hermes.order(6)])
    assert hermes.numbers(kafka.await_records(f"{old}.mirror", 1)) == [5]
    assert hermes.numbers(kafka.await_records(f"{new}.mirror", 1)) == [6]


def test_a_partition_that_is_added_while_nothing_runs_is_pending_and_then_mirrored(kafka, product, name):
    topology = mirror_from_the_end(kafka, product, name)
    for topic in (name, f"{name}.mirror"):
        kafka.grow(topic, 2)
    kafka.produce(name, [hermes.order(8, partition=1)])
    assert product.json("verify", topology, "--complete", status=1)["totals"]["pending"] == 1
    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7, 8]


def test_an_accepted_new_source_is_mirrored_whole(kafka, product, name):
    streams = [{"from": kafka.create(name)}]
    mirror = product.run(product.topology(kafka.address, streams, start_at="latest"))
    eventually(lambda: kafka.committed(name, name) == {0: 0})
    kafka.delete(name)
    kafka.produce(kafka.create(name), hermes.orders(2))
    eventually(lambda: "to `accept_gaps`" in mirror.log)
    mirror.stop()
    accepted = [accept_token(mirror.log)]
    product.backfill(product.topology(kafka.address, streams, start_at="latest", accept_gaps=accepted))
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0, 1]


def test_a_restart_before_a_new_source_is_accepted_skips_nothing_of_it(kafka, product, name):
    topology = mirror_from_the_end(kafka, product, name)
    kafka.delete(name)
    kafka.produce(kafka.create(name, 2), hermes.orders(2, 2, start=8))
    accepted = [accept_token(product.backfill(topology, status=1).stdout)]
    product.backfill(
        product.topology(kafka.address, [{"from": name}], start_at="latest", accept_gaps=accepted)
    )
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7, 8, 9]


def test_added_partitions_may_commit_in_any_order(kafka, product, name):
    """Another replica has taken partition 2, and nobody has got to partition 1."""
    topology = mirror_from_the_end(kafka, product, name)
    kafka.grow(name, 3)
    kafka.commit(name, name, {2: 0}, f"metamirror/2 topic-id={kafka.topic_id(name)} offset=0")
    kafka.produce(name, [hermes.order(8, partition=1)])
    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [5, 6, 7, 8]


@pytest.mark.xdist_group("secured")
def test_a_topic_that_appears_before_the_target_has_answered_is_mirrored_whole(kafka, secured, product, name):
    brokers, properties = connection(secured, "PLAIN")
    password = product.folder / "password"
    password.write_text("outdated")
    target = {"brokers": brokers, "properties": properties | {"sasl.password": f"${{file:{password}}}"}}
    streams = [{"from": [kafka.create(f"{name}.old"), name]}]
    mirror = product.run(product.topology(kafka.address, streams, target=target, start_at="latest"))
    eventually(lambda: "authentication failed" in mirror.get("/readyz")[1])

    kafka.produce(kafka.create(name), hermes.orders(2))
    password.write_text(PASSWORD)
    eventually(lambda: kafka.has_committed_all(name, name))
    assert hermes.numbers(secured.read(f"{name}.mirror")) == [0, 1]


@pytest.mark.xdist_group("secured")
def test_a_listed_topic_that_appears_with_its_acls_is_mirrored_whole(secured, product, name):
    """Without an ACL, a broker does not tell that a topic is absent."""
    brokers, properties = connection(secured, "PLAIN", user="limited")
    allow(secured, ResourceType.GROUP, name, AclOperation.READ)
    mirror = product.run(product.topology(brokers, [{"from": name}], properties, start_at="latest"))
    eventually(lambda: "an ACL on the topic is missing" in mirror.log + mirror.get("/status.json")[1])

    secured.produce(secured.create(name), hermes.orders(2))
    allow(secured, ResourceType.TOPIC, name, AclOperation.ALL)
    eventually(lambda: secured.has_committed_all(name, name))
    assert hermes.numbers(secured.read(f"{name}.mirror")) == [0, 1]
