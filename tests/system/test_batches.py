"""Codecs, memory and lag: what follows from moving whole batches."""

import itertools
import subprocess

from harness import ROOT, eventually, hermes, wire
from harness.kafka import Record, kafka_script, send

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def codecs(kafka, topic):
    return [codec for codec, _ in itertools.groupby(codec for _, codec in wire.batches(kafka.address, topic))]


def test_each_batch_keeps_its_codec_unless_the_stream_names_one(kafka, product, name):
    kafka.create(name)
    for index, codec in enumerate(CODECS):
        records = hermes.orders(20, start=20 * index, padding=1000)
        kafka.produce(name, records, compression_type=codec, linger_ms=500)
        product.backfill(product.topology(kafka.address, [{"from": name}]))
    assert codecs(kafka, f"{name}.mirror") == codecs(kafka, name) == CODECS
    assert [r.value for r in kafka.read(f"{name}.mirror")] == [
        hermes.json_payload(n, 1000) for n in range(100)
    ]

    streams = [{"from": name, "to": "{topic}.b", "output": {"compression": "zstd"}}]
    product.backfill(product.topology(kafka.address, streams, {"compression.type": "gzip"}, name=f"{name}b"))
    assert codecs(kafka, f"{name}.b") == ["zstd"]

    product.backfill(product.topology(kafka.address, [{"from": name, "to": "{topic}.c"}], name=f"{name}c"))
    assert list(wire.batches(kafka.address, f"{name}.c")) == [(2, "gzip")]


def test_the_java_client_and_we_read_each_others_batches_in_every_codec(kafka, product, name):
    def java(*arguments):
        program = ROOT / "tests/kafka/Codecs.java"
        command = ["java", "-cp", kafka_script("classpath"), program, kafka.address, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()

    written = java("write", kafka.create(name))
    assert len(written) == 500 and codecs(kafka, name) == CODECS
    for codec in CODECS:
        streams = [{"from": name, "to": f"{name}.{codec}", "output": {"compression": codec}}]
        product.backfill(product.topology(kafka.address, streams, name=f"{name}-{codec}"))
        assert java("read", f"{name}.{codec}") == written
        assert codecs(kafka, f"{name}.{codec}") == [codec]


def test_a_size_limit_has_room_for_a_mirror_that_is_not_compressed(kafka, product, name):
    kafka.create(name, config={"retention.bytes": 10_000_000})
    kafka.produce(name, hermes.orders(500, padding=2000), compression_type="zstd", linger_ms=500)
    product.backfill(product.topology(kafka.address, [{"from": name}], {"compression.type": "none"}))
    assert int(kafka.settings(f"{name}.mirror")["retention.bytes"]) > 100_000_000


def test_check_names_a_property_that_has_no_effect(product):
    topology = product.topology("127.0.0.1:1", [{"from": "a"}], {"queued.min.messages": 5, "linger.ms": 5})
    warnings = [
        line for line in product.call("check", topology, "--offline").stdout.splitlines() if "warn" in line
    ]
    assert warnings == ["warn the property `queued.min.messages` has no effect, and can be removed"]


def test_a_highly_compressed_backlog_stays_within_the_budget(kafka, product, name):
    """Each batch inflates to 20 MB, and the mirror is not compressed."""
    topology = product.topology(
        kafka.address, [{"from": kafka.create(name, 4)}], {"compression.type": "none"}
    )
    backfill = ("run", topology, "--listen", "127.0.0.1:0", "--until-end")
    idle = product.peak_megabytes(*backfill)
    records = (Record(b" " * 100_000, partition=number // 500) for number in range(2000))
    kafka.produce(name, records, compression_type="zstd", batch_size=20_000_000, linger_ms=1000)
    assert product.peak_megabytes(*backfill) - idle < 32 * 1.048576
    assert kafka.ends(f"{name}.mirror") == [500] * 4
    kafka.delete(f"{name}.mirror")


def test_a_live_topic_overtakes_a_backlog(kafka, product, name):
    backlog, live = kafka.create(f"{name}.a", 4), kafka.create(f"{name}.b")
    kafka.produce(backlog, hermes.orders(8000, 4, padding=1000), linger_ms=100)
    mirror = product.run(product.topology(kafka.address, [{"from": [backlog, live]}], rate_limit=20))
    eventually(lambda: mirror.metric("records_total", topic=backlog) > 0)
    kafka.produce(live, hermes.orders(5))
    kafka.await_records(f"{live}.mirror", 5)
    assert sum(kafka.ends(f"{backlog}.mirror")) < 800


def test_records_behind_an_open_transaction_count_as_lag(kafka, product, name):
    producer = kafka.producer(transactional_id=name, transaction_timeout_ms=300_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    send(producer, kafka.create(name), hermes.order(0))
    producer.flush(60)
    kafka.produce(name, hermes.orders(9, start=1))
    topology = product.topology(kafka.address, [{"from": name}])
    assert f"{name}:0 stopped short at a producer's open transaction" in product.backfill(topology).stdout

    mirror = product.run(topology)
    eventually(lambda: mirror.metric("partition_paused", cause="open_transaction") == 1)
    assert mirror.metric("lag_records") == 10
    producer.commit_transaction(60)
    assert hermes.numbers(kafka.await_records(f"{name}.mirror", 10)) == list(range(10))
    eventually(lambda: mirror.samples("partition_paused") == [])
