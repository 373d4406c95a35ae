"""A real Kafka Streams application, which keeps its stream time in its offsets' metadata."""

from harness import eventually, hermes, wire
from harness.java import java_arguments


def test_streams_fails_over_to_synced_offsets_with_its_stream_time(kafka, product, name):
    app, mirror = f"{name}-app", f"{name}.mirror"
    java = java_arguments("streams", "CountingStream.java")

    def process(topic, count):
        done = product.call(*java, kafka.address, app, topic, count, product.folder, binary="java")
        return done.stdout.split()

    def committed(topic):
        offsets = wire.offsets(kafka.address, app)
        return [(found["offset"], found["metadata"]) for found in offsets if found["topic"] == topic]

    kafka.produce(kafka.create(name), [hermes.broken_order(0), *hermes.orders(4, start=1)])
    assert len(process(name, 5)) == 5
    [(_, stream_time)] = committed(name)
    assert stream_time != ""

    kafka.produce(name, hermes.orders(3, start=5))
    product.run(product.topology(kafka.address, [{"from": name}], groups={"sync": app, "interval": "200ms"}))
    eventually(lambda: committed(mirror) == [(4, stream_time)])
    assert process(mirror, 3) == ["key-5", "key-6", "key-7"]
