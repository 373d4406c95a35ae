"""The main job: what arrives on the mirror, and which topics take part."""

import base64
import json
import uuid

import pytest

from harness import ROOT, eventually, hermes
from harness.kafka import FOREVER, Record, send

CASES = ROOT / "tests/conformance"


def to_bytes(field):
    if isinstance(field, dict):
        return base64.b64decode(field["base64"])
    return None if field is None else field.encode()


def to_headers(listed):
    return [(name, to_bytes(value)) for name, value in listed]


def split_headers(headers):
    """Foreign headers in their order, and the metadata in any."""
    ours = ("id", "ts", "sv", "sid", "messageId", "timestamp", "schemaVersion", "schemaId")
    is_ours = [name in ours or name.startswith(("h-", "metamirror.")) for name, _ in headers]
    foreign = [header for header, flag in zip(headers, is_ours) if not flag]
    return foreign, sorted((header for header, flag in zip(headers, is_ours) if flag), key=repr)


def test_conformance_cases_pass_through_real_kafka(kafka, product, name, guarantee):
    cases = [json.loads(line) for line in (CASES / "cases.jsonl").read_bytes().splitlines()]
    schemas = json.loads((CASES / "schemas.json").read_text())
    for entry in schemas:
        entry["subject"] = f"{name}.{entry['subject']}"
    (product.folder / "schemas.json").write_text(json.dumps(schemas))
    text = (CASES / "topology.yaml").read_text().replace("localhost:9092", kafka.address)
    for word in ("from: [", "from_pattern: '", "orders, "):
        text = text.replace(word, f"{word}{name}.")
    text = text.replace("from: ", f"from: {name}.").replace(f"{name}.[", "[")
    topology = product.folder / "topology.yaml"
    topology.write_text(text.replace("conformance", name) + f"guarantee: {guarantee}\n")

    by_topic = {}
    for case in cases:
        by_topic.setdefault(f"{name}.{case['input']['topic']}", []).append(case)
    producer = kafka.producer()
    for topic, group in by_topic.items():
        kafka.create(topic, config=FOREVER)
        for given in (case["input"] for case in group):
            key, value, headers = given["key"], given["value"], to_headers(given["headers"])
            send(producer, topic, Record(to_bytes(value), to_bytes(key), headers, 0, given["timestamp"]))
    assert producer.flush(60) == 0
    product.backfill(topology)

    for topic, group in by_topic.items():
        written = kafka.read(f"{topic}.mirror") + kafka.read(f"{topic}.dlq")
        written.sort(key=lambda record: record.source_offset)
        assert len(written) == len(group)
        for offset, (case, record) in enumerate(zip(group, written)):
            expect, label = case["expect"], case["case"]
            assert (record.key, record.value) == (to_bytes(expect["key"]), to_bytes(expect["value"])), label
            if expect["outcome"] == "dead_letter":
                assert record.header("__streams.errors.exception").decode() == expect["reason"], label
                assert record.headers[:-8] == to_headers(case["input"]["headers"]), label
                assert record.header("metamirror.mirror").decode() == f"{topic}.mirror", label
                continue
            # Kafka chose the offset here, and two headers depend on it.
            moved = {"metamirror.source": f"{topic}:0:{offset}".encode()}
            if "metamirror.derived" in dict(expect["headers"]):
                moved["id"] = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{topic}:0:{offset}")).encode()
            headers = [(key, moved.get(key, value)) for key, value in to_headers(expect["headers"])]
            assert split_headers(record.headers) == split_headers(headers), label
            assert record.timestamp == expect["timestamp"], label


def test_missing_topics_are_created_like_their_source(kafka, product, name):
    source = {"cleanup.policy": "compact,delete", "retention.ms": 86_400_123, "max.message.bytes": 5000}
    kafka.create(name, 3, source | {"message.timestamp.type": "LogAppendTime"})
    kafka.produce(name, hermes.orders(30, 3))
    summary = product.backfill(product.topology(kafka.address, [{"from": name}])).stdout

    assert "30 records in" in summary
    expected = {
        f"{name}.mirror": ("compact,delete", 86_400_123),
        f"{name}.dlq": ("delete", -1),
    }
    for topic, (policy, retention) in expected.items():
        settings = kafka.settings(topic)
        assert kafka.partitions(topic) == 3
        assert (settings["cleanup.policy"], settings["retention.ms"]) == (policy, str(retention))
        assert settings["message.timestamp.type"] == "CreateTime"
        assert int(settings["max.message.bytes"]) == 5000 + 65536
    places = [[(r.partition, r.key, r.timestamp) for r in kafka.read(t)] for t in (name, f"{name}.mirror")]
    assert places[0] == places[1]


def test_without_create_topics_the_partition_waits_for_them(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5, at=hermes.now() - 3_600_000))
    topology = product.topology(kafka.address, [{"from": name}], create_topics=False)
    assert f"`{name}.mirror` does not exist" in product.backfill(topology, status=1).stdout

    mirror = product.run(topology)
    eventually(lambda: mirror.metric("partition_halted", cause="target_unwritable") == 1)
    eventually(lambda: mirror.metric("lag_records") == 5 and mirror.metric("lag_seconds") > 3600)
    kafka.create(f"{name}.mirror")
    kafka.create(f"{name}.dlq")
    assert hermes.numbers(kafka.await_records(f"{name}.mirror", 5)) == list(range(5))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_pattern_picks_up_topics_and_partitions(kafka, product, name, protocol):
    properties = {"group.protocol": protocol}
    streams = [{"from_pattern": f"{name}.*"}]
    product.run(
        product.topology(kafka.address, streams, properties, discovery_interval="300ms")
    ).await_ready()

    kafka.produce(kafka.create(f"{name}.a"), hermes.orders(2))
    kafka.await_records(f"{name}.a.mirror", 2)
    kafka.grow(f"{name}.a", 3)
    kafka.produce(f"{name}.a", [hermes.order(7, partition=2), hermes.broken_order(8, partition=2)])
    kafka.produce(kafka.create(f"{name}.b"), hermes.orders(1))

    assert [record.partition for record in kafka.await_records(f"{name}.a.mirror", 3)] == [0, 0, 2]
    assert kafka.await_records(f"{name}.a.dlq", 1)[0].header("__streams.errors.partition") == b"2"
    kafka.await_records(f"{name}.b.mirror", 1)
    assert len([topic for topic in kafka.topics() if topic.startswith(name)]) == 6


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_replicas_share_the_work_and_hand_it_over_cleanly(kafka, product, name, guarantee, protocol):
    kafka.create(name, 4)
    topology = product.topology(
        kafka.address, [{"from": name}], {"group.protocol": protocol}, guarantee=guarantee
    )
    first = product.run(topology).await_ready()
    kafka.produce(name, hermes.orders(400, 4))
    eventually(lambda: kafka.has_committed_all(name, name))
    second = product.run(topology).await_ready()
    eventually(lambda: len(first.samples("lag_records")) == len(second.samples("lag_records")) == 2)

    kafka.produce(name, hermes.orders(400, 4, start=400))
    eventually(lambda: second.metric("records_total") == 200)
    eventually(lambda: first.metric("records_total") == 600)
    first.stop()
    kafka.produce(name, hermes.orders(400, 4, start=800))
    eventually(lambda: second.metric("records_total") == 600)
    second.stop()
    assert sorted(hermes.numbers(kafka.read(f"{name}.mirror"))) == list(range(1200))


def test_a_replica_without_partitions_leaves_the_group(kafka, product, name):
    topology = product.topology(
        kafka.address, [{"from": kafka.create(name)}], {"session.timeout.ms": 200_000}
    )
    product.run(topology).await_ready()
    product.run(topology).await_ready().stop()
    eventually(lambda: len(kafka.admin.describe_consumer_groups([name])[name].result(60).members) == 1)


def test_sigterm_commits_what_was_mirrored(kafka, product, name):
    kafka.produce(kafka.create(name, 2), hermes.orders(50_000, 2))
    topology = product.topology(kafka.address, [{"from": name}], commit_interval="1h", rate_limit=5000)
    mirror = product.run(topology)
    eventually(lambda: mirror.metric("records_total") > 500)
    mirror.stop()
    assert kafka.committed(name, name) == dict(enumerate(kafka.ends(f"{name}.mirror")))


def test_threads_split_a_backfill_that_ends_where_it_started(kafka, product, name, guarantee):
    kafka.produce(kafka.create(name, 6), hermes.orders(6000, 6))
    topology = product.topology(
        kafka.address, [{"from": name}], guarantee=guarantee, threads=3, rate_limit=2000
    )
    backfill = product.run(topology, "--until-end")
    eventually(lambda: "assigned" in backfill.log)
    kafka.produce(name, hermes.orders(600, 6, start=6000))

    assert backfill.child.wait(60) == 0
    assert set(hermes.numbers(kafka.read(f"{name}.mirror"))) == set(range(6000))
    assert kafka.committed(name, name) == dict.fromkeys(range(6), 1000)


def test_start_at_applies_only_without_an_offset(kafka, product, name):
    start = hermes.now() - 60_000
    kafka.produce(kafka.create(name, 2), [hermes.order(n, at=start + n) for n in range(10)])
    product.backfill(product.topology(kafka.address, [{"from": name}], start_at=start + 6))
    kafka.produce(name, [hermes.order(10, at=start)])
    product.backfill(product.topology(kafka.address, [{"from": name}], start_at=start + 50_000))
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [6, 7, 8, 9, 10]


def test_aborted_records_are_not_mirrored_and_leave_no_lag(kafka, product, name, guarantee):
    kafka.create(name)
    producer = kafka.producer(transactional_id=f"{name}-source")
    producer.init_transactions(60)
    for number, commits in enumerate([True, False, True, False]):
        producer.begin_transaction()
        send(producer, name, hermes.order(number))
        producer.flush(60)
        (producer.commit_transaction if commits else producer.abort_transaction)(60)
    eventually(lambda: kafka.ends(name) == [8])
    mirror = product.run(product.topology(kafka.address, [{"from": name}], guarantee=guarantee))

    eventually(lambda: kafka.committed(name, name) == {0: 8})
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0, 2]
    eventually(lambda: mirror.metric("settled_offset") == 8)
    assert [sample.value for sample in mirror.samples("lag_records") + mirror.samples("lag_seconds")] == [
        0,
        0,
    ]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_every_codec_is_read_and_written(kafka, product, name, codec):
    kafka.produce(kafka.create(name), hermes.orders(50, padding=20_000), compression_type=codec)
    # One record fits this topic only if it is compressed.
    properties, small = {"compression.type": codec}, {"config": {"max.message.bytes": 10_000}}
    product.backfill(product.topology(kafka.address, [{"from": name}], properties, topics=small))
    values = [record.value for record in kafka.read(f"{name}.mirror")]
    assert values == [hermes.json_payload(number, 20_000) for number in range(50)]


def test_the_demo_mirrors_every_form(product):
    demo = product.start("demo", "--listen", "127.0.0.1:0")
    for source in ("headers", "body", "both", "none"):
        eventually(lambda source=source: demo.metric("metadata_source_total", source=source) > 0)
    for reason in ("malformed_envelope", "malformed_avro", "unknown_schema"):
        eventually(lambda reason=reason: demo.metric("dead_letters_total", reason=reason) > 0)
    assert demo.get("/healthz") == demo.get("/readyz") == (200, "ok\n")
    eventually(lambda: "latency p50" in demo.log)
    demo.stop()
    assert "header   metamirror.source: shop.orders:" in demo.log
