"""The consumers that docs/consumers.md shows, on a real mirror."""

import sys

import pytest

from harness import ROOT, eventually, hermes
from harness.kafka import Record, kafka_script, send

EXAMPLES = {
    "java": ROOT / "examples/consumers/ReadMirror.java",
    "python": ROOT / "examples/consumers/read_mirror.py",
}


def start(product, language, *arguments):
    if language == "python":
        return product.start(EXAMPLES[language], *arguments, binary=sys.executable)
    options = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", kafka_script("classpath")]
    return product.start(*options, EXAMPLES[language], *arguments, binary="java")


def line(number, received_at):
    return f"{hermes.message_id(number).decode()} {received_at} {hermes.json_payload(number).decode()}"


def native(number, at):
    return Record(hermes.json_payload(number), headers=[("id", hermes.message_id(number))], timestamp=at)


def test_the_manual_shows_the_java_example_as_it_is():
    assert f"```java\n{EXAMPLES['java'].read_text()}```" in (ROOT / "docs/consumers.md").read_text()


@pytest.mark.parametrize("language", EXAMPLES)
def test_the_example_goes_on_where_its_group_left_the_source(kafka, product, name, language):
    mirror, group, now = f"{name}.mirror", f"{name}-app", hermes.now()
    # The reception time differs from the record's timestamp, so that only the header can give it.
    orders = [Record(hermes.envelope(number, now - 5000 + number), timestamp=now) for number in range(4)]
    kafka.produce(kafka.create(name), [*orders[:3], Record(None, b"deleted"), orders[3]])
    kafka.commit(group, name, {0: 1})
    topology = product.topology(kafka.address, [{"from": name}], guarantee="exactly_once")
    product.backfill(topology)
    product.call("offsets", topology, "--group", group, "--apply")

    aborting = kafka.producer(transactional_id=f"{name}-aborting")
    aborting.init_transactions(60)
    aborting.begin_transaction()
    send(aborting, mirror, native(4, now))
    aborting.flush(60)
    aborting.abort_transaction(60)
    kafka.produce(mirror, [native(5, now)])

    expected = [*(line(number, now - 5000 + number) for number in (1, 2, 3)), line(5, now)]
    consumer = start(product, language, kafka.address, group, mirror)
    eventually(lambda: expected[-1] in consumer.log or consumer.child.poll() is not None, timeout=120)
    printed = [text for text in consumer.log.splitlines() if text.startswith("00000000-")]
    assert printed == expected, consumer.log
