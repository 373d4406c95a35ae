"""Older brokers, and brokers that fail for good."""

import pytest
from confluent_kafka.admin import NewTopic

from harness import eventually, hermes, wire
from harness.kafka import OwnKafka, Record

THREE_BROKERS = """
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector
"""


@pytest.mark.parametrize("version", ["2.7.2", "3.9.1"])
def test_the_main_job_on_an_older_broker(product, name, tmp_path, version):
    with OwnKafka(tmp_path / "kafka", KAFKA_VERSION=version) as kafka:
        kafka.produce(kafka.create(name, 2), [*hermes.orders(100, 2), hermes.broken_order(100)])
        for guarantee in ("at_least_once", "exactly_once"):
            streams = [{"from": name, "to": guarantee, "dead_letters": f"{guarantee}.dlq"}]
            topology = product.topology(kafka.address, streams, name=guarantee, guarantee=guarantee)
            product.call("check", topology)
            product.backfill(topology)
            assert sorted(hermes.numbers(kafka.read(guarantee))) == list(range(100))
            assert product.json("verify", topology)["totals"]["mirrored"] == 100

        newer = product.topology(kafka.address, [{"from": name}], {"group.protocol": "consumer"})
        assert "needs Kafka 4.0 or later" in product.backfill(newer, status=1).stderr

        reloaded = kafka.create(f"{name}-reloaded")
        kafka.produce(reloaded, hermes.orders(5))
        topology = product.topology(kafka.address, [{"from": reloaded}])
        product.backfill(topology)
        kafka.delete(reloaded)
        # With ZooKeeper, a topic is no longer listed some time before its name is free.
        eventually(lambda: not kafka.admin.create_topics([NewTopic(reloaded, 1)])[reloaded].exception(60))
        kafka.produce(reloaded, hermes.orders(20, start=100))
        assert "created again" in product.backfill(topology, status=1).stderr
        assert len(kafka.read(f"{reloaded}.mirror")) == 5

        # The broker converts what it is given to the topic's format.
        for magic, release in enumerate(["0.9.0", "0.10.0"] if version == "2.7.2" else []):
            topic = kafka.create(f"format{magic}", config={"message.format.version": release})
            codecs = ["none", "gzip", "snappy", "lz4"]
            for index, codec in enumerate(codecs):
                records = [Record(r.value, r.key) for r in hermes.orders(10, start=10 * index, padding=500)]
                kafka.produce(topic, records, compression_type=codec, enable_idempotence=False, linger_ms=200)
            assert set(wire.batches(kafka.address, topic)) == {(magic, codec) for codec in codecs}
            kafka.commit(name, topic, {0: 3})
            product.backfill(product.topology(kafka.address, [{"from": topic}]))
            mirrored = kafka.read(f"{topic}.mirror")
            assert hermes.numbers(mirrored) == [r.source_offset for r in mirrored] == list(range(3, 40))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    (folder / "broker.properties").write_text(THREE_BROKERS)
    with OwnKafka(folder / "kafka", KAFKA_NODES=3, KAFKA_PROPERTIES=folder / "broker.properties") as kafka:
        yield kafka.with_coordinator()


def create_on(kafka, topic, brokers, **config):
    request = NewTopic(topic, 1, replica_assignment=[brokers], config={"min.insync.replicas": "1"} | config)
    kafka.admin.create_topics([request])[topic].result(60)
    eventually(lambda: topic in kafka.topics() and kafka.ends(topic))


def await_full_strength(kafka):
    def is_whole():
        partitions = [p for topic in kafka.topics().values() for p in topic.partitions.values()]
        return all(len(p.isrs) == len(p.replicas) and p.leader >= 0 for p in partitions)

    eventually(is_whole, timeout=120, interval=0.5)


@pytest.mark.xdist_group("three")
def test_while_a_broker_stays_down_only_what_has_no_leader_waits(three, product, name):
    mirrors = []
    for guarantee in ("at_least_once", "exactly_once"):
        sick, well = three.create(f"{guarantee}.sick"), three.create(f"{guarantee}.well", 6)
        create_on(three, f"{sick}.mirror", [3])
        topology = product.topology(
            three.address, [{"from": [sick, well]}], name=guarantee, guarantee=guarantee
        )
        mirrors.append((product.run(topology), sick, well))

    def load(start):
        for _, sick, well in mirrors:
            three.produce(sick, hermes.orders(10, start=start))
            three.produce(well, hermes.orders(60, 6, start=6 * start))

    load(0)
    for mirror, *_ in mirrors:
        eventually(lambda m=mirror: m.metric("records_total") == 70)
    three.script("kill", 3)
    load(10)
    for mirror, sick, well in mirrors:
        eventually(lambda m=mirror, t=well: m.metric("records_total", topic=t) == 120)
        eventually(lambda m=mirror, t=sick: m.metric("partition_paused", topic=t, cause="target") == 1)
        eventually(lambda m=mirror, t=sick: m.metric("lag_records", topic=t) == 10)
        mirror.await_ready()
    three.script("start", 3)
    for mirror, sick, _ in mirrors:
        assert hermes.numbers(three.await_records(f"{sick}.mirror", 20)) == list(range(20))
        mirror.stop()
    await_full_strength(three)


@pytest.mark.xdist_group("three")
def test_an_unclean_election_halts_the_partition_until_it_is_accepted(three, product, name):
    """Node 3 misses ten records and is then elected. Node 1 stays up, and with either it is a quorum."""
    create_on(three, name, [2, 3], **{"unclean.leader.election.enable": "true"})
    three.produce(name, hermes.orders(10))
    topology = product.topology(three.address, [{"from": name}])
    product.backfill(topology)
    three.script("stop", 3)
    three.produce(name, hermes.orders(10, start=10))
    product.backfill(topology)
    three.script("kill", 2)
    three.script("start", 3)
    eventually(lambda: three.topics()[name].partitions[0].leader == 3, timeout=120, interval=0.5)
    three.script("start", 2)
    await_full_strength(three)
    three.produce(name, hermes.orders(30, start=100))

    halted = product.backfill(topology, status=1).stdout
    assert "(source_truncated)" in halted and "from offset 20 to 10" in halted
    assert "(source_truncated)" in product.backfill(topology, status=1).stdout
    product.backfill(product.topology(three.address, [{"from": name}], accept_gaps=[f"{name}:0:20"]))
    assert hermes.numbers(three.read(f"{name}.mirror")) == [*range(20), *range(100, 130)]


@pytest.mark.xdist_group("three")
def test_client_rack_fetches_from_a_follower(three, product, name):
    """The leader's copy is damaged on disk, so only the follower's can be mirrored."""
    create_on(three, name, [1, 2], **{"min.insync.replicas": "2"})
    three.produce(name, hermes.orders(10))
    with open(f"{three.env['KAFKA_DIR']}/1/logs/{name}-0/{0:020}.log", "r+b") as segment:
        segment.seek(segment.read().index(hermes.message_id(5)))
        segment.write(hermes.message_id(6))
    product.backfill(product.topology(three.address, [{"from": name}], {"client.rack": "rack-2"}))
    assert hermes.numbers(three.read(f"{name}.mirror")) == list(range(10))
    three.delete(name)
