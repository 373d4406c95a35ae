"""The latency histogram, against the clock of a consumer of the mirror."""

import time

from confluent_kafka import Consumer, TopicPartition

from harness import eventually, hermes


def test_records_that_waited_for_a_restart_are_as_late_as_a_consumer_finds_them(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    first = product.run(topology)
    eventually(lambda: kafka.has_committed_all(name, name))
    assert (first.metric("backfill_records_total"), first.metric("live_latency_seconds_count")) == (5, 0)
    kafka.produce(name, hermes.orders(1, start=5))
    eventually(lambda: first.metric("live_latency_seconds_count") == 1)
    first.stop()

    # Their timestamps stand for an outage of 45 s.
    kafka.produce(name, hermes.orders(20, start=6, at=hermes.now() - 45_000))
    consumer = Consumer(kafka.config | {"group.id": f"{name}-clock"})
    consumer.assign([TopicPartition(f"{name}.mirror", 0, 6)])
    restarted, second, waits = time.time(), product.run(topology), []
    while len(waits) < 20:
        message = consumer.poll(60)
        waits.append(time.time() - message.timestamp()[1] / 1000)
    consumer.close()

    eventually(lambda: second.metric("live_latency_seconds_count") == 20)
    assert second.metric("backfill_records_total") == second.metric("live_latency_seconds_bucket", le=5) == 0
    # Both clocks were read after the restart and before now.
    mean, leeway = second.metric("live_latency_seconds_sum") / 20, time.time() - restarted
    assert abs(mean - sum(waits) / 20) <= leeway
