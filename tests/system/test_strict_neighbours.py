"""Brokers with limits and quotas, and neighbours that hang.

PARTITIONS=10000 makes the long version of the first test.
"""

import contextlib
import os
import socket
from urllib.parse import urlsplit

import pytest

from harness import eventually, hermes, wire
from harness.kafka import EAGER, OwnKafka, send


@pytest.mark.timeout(1800)
def test_a_worker_commits_more_than_fits_one_request(tmp_path, product, name):
    """The long names take the commit of 1,800 partitions past the broker's 1 MB."""
    count, group = int(os.environ.get("PARTITIONS", 1800)), name + "g" * 220
    topics = [f"{name}.{number}.{'t' * 220}" for number in range(count // 200)]
    # A broker keeps a file open for each partition, so a long run spreads them over several.
    properties = tmp_path / "broker.properties"
    properties.write_text(EAGER.read_text() + "default.replication.factor=1\n")
    with OwnKafka(tmp_path / "kafka", KAFKA_PROPERTIES=properties, KAFKA_NODES=1 + count // 5000) as kafka:
        for topic in topics:
            kafka.create_all([topic, f"{topic}.mirror"], 200)
            kafka.produce(topic, hermes.orders(200, 200))
        streams = [{"from": topics, "dead_letters": kafka.create(f"{name}.dlq")}]
        for run, guarantee in enumerate(("at_least_once", "exactly_once"), start=1):
            product.backfill(product.topology(kafka.address, streams, name=group, guarantee=guarantee))
            for topic in topics:
                assert kafka.committed(group, topic) == dict.fromkeys(range(200), run)
                kafka.produce(topic, hermes.orders(200, 200, start=200 * run))
        assert sorted(hermes.numbers(kafka.read(f"{topics[-1]}.mirror"))) == list(range(400))


def test_a_restart_under_a_quota_writes_nothing_twice(kafka, product, name):
    kafka.produce(kafka.create(name, 6), hermes.orders(15_000, 6, padding=1000), linger_ms=100)
    wire.set_quota(kafka.address, name, "producer_byte_rate", 300_000)
    topology = product.topology(kafka.address, [{"from": name}], {"client.id": name})
    mirror = product.run(topology)
    # The quota lets about ten seconds' worth through before it throttles.
    eventually(lambda: mirror.metric("records_total") > 3500)
    mirror.stop()
    assert kafka.committed(name, name) == dict(enumerate(kafka.ends(f"{name}.mirror")))
    assert sum(kafka.ends(f"{name}.mirror")) < 15_000

    wire.set_quota(kafka.address, name, "producer_byte_rate", None)
    product.backfill(topology)
    assert sorted(hermes.numbers(kafka.read(f"{name}.mirror"))) == list(range(15_000))


def test_two_clusters_with_one_id_are_no_loop_but_one_cluster_is(kafka, tmp_path, product, name):
    kafka.produce(kafka.create(name), hermes.orders(3))

    def topology(target):
        streams = [{"from": name, "to": "{topic}"}]
        return product.topology(kafka.address, streams, target={"brokers": target})

    same_id = kafka.admin.list_topics(timeout=60).cluster_id
    with OwnKafka(tmp_path / "twin", KAFKA_CLUSTER_ID=same_id) as twin:
        product.backfill(topology(twin.address))
        product.call("verify", topology(twin.address), "--complete")
        assert hermes.numbers(twin.read(name)) == [0, 1, 2]
    other_name = kafka.address.replace("127.0.0.1", "localhost")
    assert "loop" in product.call("check", topology(other_name), status=1).stdout


def test_a_setting_that_is_null_is_not_sent(kafka, product, name):
    kafka.create(name, config={"retention.ms": 123_000_000, "retention.bytes": 10**9})
    topics = {"config": {"retention.bytes": None}}
    product.backfill(product.topology(kafka.address, [{"from": name}], topics=topics))
    settings = kafka.settings(f"{name}.mirror")
    assert (settings["retention.ms"], settings["retention.bytes"]) == ("123000000", "-1")


def test_silent_clients_keep_no_probe_out(kafka, product, name):
    mirror = product.run(product.topology(kafka.address, [{"from": kafka.create(name)}]))
    mirror.await_ready()
    address = urlsplit(mirror.url)
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection((address.hostname, address.port), timeout=60))
            for _ in range(200)
        ]
        assert mirror.get("/readyz")[0] == 200
        assert [client.recv(1) for client in clients[:100]] == [b""] * 100


def test_a_source_that_comes_back_with_fewer_partitions_leaves_none_behind(kafka, product, name):
    kafka.produce(kafka.create(name, 3), hermes.orders(9, 3))
    mirror = product.run(product.topology(kafka.address, [{"from": name}], accept_gaps=[name]))
    kafka.await_records(f"{name}.mirror", 9)
    kafka.delete(name)
    kafka.produce(kafka.create(name, 2), hermes.orders(4, 2, start=9))
    kafka.await_records(f"{name}.mirror", 13)
    eventually(lambda: mirror.samples("partition_paused") == [])


def test_dead_letters_behind_another_producers_transaction_are_not_counted_as_none(kafka, product, name):
    producer = kafka.producer(transactional_id=name, transaction_timeout_ms=300_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    send(producer, kafka.create(f"{name}.dlq"), hermes.order(0))
    producer.flush(60)
    kafka.produce(kafka.create(name), [hermes.broken_order(0)])
    topology = product.topology(kafka.address, [{"from": name}])
    product.run(topology)
    eventually(lambda: kafka.committed(name, name) == {0: 1})

    status = product.json("status", topology)
    assert status["topics"][0]["open_dead_letters"] is None
    assert "transaction is open at offset 0" in " ".join(status["notes"])
    producer.abort_transaction(60)
    assert product.json("status", topology)["topics"][0]["open_dead_letters"] == 1
