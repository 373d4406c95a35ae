"""Brokers with limits and quotas, and neighbours that hang.

PARTITIONS=10000 makes the long version of the first test.
"""

import contextlib
import os
import socket
from urllib.parse import urlsplit

import pytest

from harness import eventually, hermes, wire
from harness.kafka import EAGER, OwnKafka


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
