"""Memory and request counts at scale. Speed is measured by scripts/bench, never here.

VERIFY_RECORDS=10000000 makes the long version of the test of `verify`'s memory.
"""

import os
import time

import pytest

from harness import eventually, hermes
from harness.kafka import DAY, Record, send

pytestmark = pytest.mark.xdist_group("scale")

BACKFILL = ("--listen", "127.0.0.1:0", "--until-end")


def test_a_million_mixed_records_in_under_100_megabytes(kafka, product, name, registry):
    half, at = 500_000, hermes.now()
    orders, payments = kafka.create(f"{name}.orders", 4), kafka.create(f"{name}.pay_avro", 4)
    registry.register(f"{name}.pay", 1, 1, hermes.SCHEMA)
    kafka.produce(orders, hermes.orders(half, 4, at=at, padding=200))
    kafka.produce(payments, (hermes.payment(number, number % 4, at, 200) for number in range(half)))
    topology = product.topology(
        kafka.address, [{"from": [orders, payments]}], schemas={"registry": registry.url}
    )

    began = time.monotonic()
    peak = product.peak_megabytes("run", topology, *BACKFILL)
    print(f"{time.monotonic() - began:.1f} s, {peak:.0f} MB")
    assert peak < 100
    for topic, payload in ((orders, hermes.json_payload), (payments, hermes.avro_payload)):
        following = list(range(4))
        for message in kafka.scan(f"{topic}.mirror"):
            number = following[message.partition()]
            assert (message.value(), message.headers()[0][1]) == (
                payload(number, 200),
                hermes.message_id(number),
            )
            following[message.partition()] += 4
        assert following == list(range(half, half + 4))


def test_a_long_backlog_does_not_fragment_the_heap(kafka, product, name, registry):
    """Avro allocates for each record, between the large blocks of the batches."""
    topic = kafka.create(f"{name}_avro", 12)
    registry.register(name, 1, 1, hermes.SCHEMA)
    topology = product.topology(kafka.address, [{"from": topic}], schemas={"registry": registry.url})
    idle = product.peak_megabytes("run", topology, *BACKFILL)
    records = [hermes.payment(number, number % 12, padding=1000) for number in range(1200)]
    kafka.produce(topic, records * 250, linger_ms=200)
    assert product.peak_megabytes("run", topology, *BACKFILL) - idle < 32 * 1.048576
    kafka.delete_all([topic, f"{topic}.mirror"])


def test_a_million_records_with_an_unknown_id_cause_a_handful_of_requests(kafka, product, name, registry):
    topic = kafka.create(f"{name}_avro", 4)
    registry.register(name, 1, 1, hermes.SCHEMA)
    kafka.produce(topic, (Record(b"x", None, [("sid", b"999")], number % 4) for number in range(1_000_000)))
    topology = product.topology(kafka.address, [{"from": topic}], schemas={"registry": registry.url})
    done = product.backfill(topology)
    assert "unknown_schema 1,000,000" in done.stdout
    assert len(registry.requests) < 12
    assert done.stderr.count("dead letter: ") < 5


def test_200_topics_into_a_slow_target_stay_within_the_budget(kafka, product, name, guarantee):
    """The budget is for records; an idle process with as many topics shows what comes on top."""
    topics = [f"{name}.{number}" for number in range(200)]
    kafka.create_all(topics)
    producer, record = kafka.producer(), hermes.order(0, padding=10_000)
    streams = [{"from_pattern": rf"{name}\.\d+", "dead_letters": f"{name}.dlq"}]
    # Each batch waits, so the target takes far less than the source gives.
    topology = product.topology(
        kafka.address, streams, {"linger.ms": 200}, guarantee=guarantee, memory_budget="32MiB"
    )
    idle = product.peak_megabytes("run", topology, *BACKFILL)
    for topic in topics:
        for _ in range(100):
            producer.produce(topic, record.value)
        producer.poll(0)
    assert producer.flush(120) == 0

    peak = product.peak_megabytes("run", topology, *BACKFILL)
    print(f"{idle:.0f} MB idle, {peak:.0f} MB at the peak")
    assert peak - idle < 32 * 1.048576
    assert product.json("verify", topology, "--topic", topics[-1])["totals"]["mirrored"] == 100
    surveys = product.json("inspect", "-b", kafka.address, "--pattern", rf"{name}\.\d+", "--sample", 2)[
        "topics"
    ]
    assert [survey["sampled"] for survey in surveys] == [4] * 200
    kafka.delete_all([topic for topic in kafka.topics() if topic.startswith(name)])


@pytest.mark.timeout(1800)
def test_verify_takes_no_more_memory_for_ten_times_the_records(kafka, product, name):
    total = int(os.environ.get("VERIFY_RECORDS", 1_000_000))
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}])
    records, peaks = [*hermes.orders(999), hermes.broken_order(0)], []
    for count in (total // 10, total - total // 10):
        kafka.produce(name, records * (count // 1000))
        product.backfill(topology)
        peaks.append(product.peak_megabytes("verify", topology))
    print(f"verify's peak for {total // 10} and {total} records: {peaks} MB")
    # The allowance is for how full the consumers' queues happen to get.
    assert peaks[1] < peaks[0] + 10


def test_verify_compares_more_keys_than_it_holds_at_once(kafka, product, name):
    """The mirror lacks 500,000 records in a row, of which only the last has no successor."""
    keys, lacking = 1_000_000, 500_000
    kafka.create_all([name, f"{name}.mirror"], config={"cleanup.policy": "compact"})
    order = [*range(lacking - 1), -1, *range(keys)]
    kafka.produce(name, (Record(b"1", b"%d" % key) for key in order))
    topology = product.topology(kafka.address, [{"from": name}])
    kafka.commit(name, name, {0: lacking})
    product.backfill(topology)

    report = product.json("verify", topology, status=1)
    assert [(found["kind"], found["offset"]) for found in report["findings"]] == [("stale", lacking - 1)]
    kafka.produce(name, [Record(b"1", b"-1")])
    product.backfill(topology)
    assert product.peak_megabytes("verify", topology, "--complete") < 160


def test_a_backfill_that_waits_its_turn_is_neither_stalled_nor_young(kafka, product, name):
    kafka.create_all(topics := [f"{name}.{number:02}" for number in range(30)])
    producer = kafka.producer()
    for topic in topics:
        for record in hermes.orders(1000, at=hermes.now() - DAY, padding=900):
            send(producer, topic, record)
    assert producer.flush(120) == 0
    mirror = product.run(product.topology(kafka.address, [{"from": topics}], rate_limit=100))

    def waiting():
        paused = mirror.samples("partition_paused")
        assert "stalled" not in {sample.labels["cause"] for sample in paused}
        assert all(sample.value == 0 or sample.value > DAY / 1000 for sample in mirror.samples("lag_seconds"))
        return {sample.labels["topic"] for sample in paused if sample.labels["cause"] == "memory"}

    first = eventually(waiting, timeout=180)
    eventually(lambda: any(mirror.metric("records_total", topic=topic) for topic in first - waiting()), 180)
