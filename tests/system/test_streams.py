"""A real Kafka Streams application, which keeps its stream time in its offsets' metadata."""

import subprocess

from harness import ROOT, eventually, hermes, wire

STREAMS = ROOT / "tests/kafka/streams"
JARS = ROOT / "target/kafka/streams"


def fetch_jars():
    copy = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
    options = ["--quiet", "--batch-mode", "--file", STREAMS / "pom.xml", f"-DoutputDirectory={JARS}"]
    subprocess.run(["mvn", *options, copy], check=True)


def test_streams_fails_over_to_synced_offsets_with_its_stream_time(kafka, product, name):
    app, mirror = f"{name}-app", f"{name}.mirror"

    def process(topic, count):
        java = ["-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*", STREAMS / "CountingStream.java"]
        done = product.call(*java, kafka.address, app, topic, count, product.folder, binary="java")
        return done.stdout.split()

    def committed(topic):
        offsets = wire.offsets(kafka.address, app)
        return [(found["offset"], found["metadata"]) for found in offsets if found["topic"] == topic]

    fetch_jars()
    kafka.produce(kafka.create(name), [hermes.broken_order(0), *hermes.orders(4, start=1)])
    assert len(process(name, 5)) == 5
    [(_, stream_time)] = committed(name)
    assert stream_time != ""

    kafka.produce(name, hermes.orders(3, start=5))
    product.run(product.topology(kafka.address, [{"from": name}], groups={"sync": app, "interval": "200ms"}))
    eventually(lambda: committed(mirror) == [(4, stream_time)])
    assert process(mirror, 3) == ["key-5", "key-6", "key-7"]
