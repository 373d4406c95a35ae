"""A real Apache Kafka, through scripts/kafka and Confluent's Python client."""

import itertools
import os
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from . import ROOT, eventually

EAGER = ROOT / "tests/kafka/eager.properties"
MINUTE = 60_000
DAY = 86_400_000
FOREVER = {"retention.ms": -1}
# A topic whose closed segments are compacted at once, and whose tombstones are soon cleaned.
TABLE = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": 0,
    "delete.retention.ms": 1,
    "segment.ms": 1,
}


@dataclass
class Record:
    value: bytes | None
    key: bytes | None = None
    headers: list = field(default_factory=list)
    partition: int = 0
    timestamp: int = 0  # 0 is "now" to the producer
    offset: int = -1

    def header(self, name):
        return dict(self.headers).get(name)

    @property
    def source_offset(self):
        named = self.header("metamirror.source") or self.header("__streams.errors.offset")
        return int(named.split(b":")[-1])


def kafka_script(*arguments, env=None):
    done = subprocess.run(
        [ROOT / "scripts/kafka", *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return (done.stdout.splitlines() or [""])[-1]


class Kafka:
    def __init__(self, address):
        self.address = address
        # Tests stop brokers on purpose, and each failed connection would be a log line.
        self.config = {"bootstrap.servers": address, "log_level": 2}
        self.admin = AdminClient(self.config)

    def with_coordinator(self):
        """Has the coordinators set up. An admin call that comes before them is never answered."""
        consumer = Consumer(self.config | {"group.id": "any"})

        def is_loaded():
            try:
                return consumer.committed([TopicPartition("any", 0)], timeout=120)
            except KafkaException as error:
                # A new broker is named as the coordinator before it has taken up that role.
                if error.args[0].code() != KafkaError.NOT_COORDINATOR:
                    raise

        eventually(is_loaded, timeout=120)
        consumer.close()
        return self

    def create(self, topic, partitions=1, config=None):
        self.create_all([topic], partitions, config)
        return topic

    def create_all(self, topics, partitions=1, config=None):
        settings = {key: str(value) for key, value in (config or {}).items()}
        requests = [NewTopic(topic, partitions, config=settings) for topic in topics]
        for created in self.admin.create_topics(requests).values():
            created.result(60)
        eventually(lambda: self.partitions(topics[-1]) == partitions, interval=0.02)

    def delete(self, topic):
        self.delete_all([topic])

    def delete_all(self, topics):
        for deleted in self.admin.delete_topics(topics).values():
            deleted.result(60)
        eventually(lambda: set(topics).isdisjoint(self.topics()))

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(60)
        eventually(lambda: self.partitions(topic) == partitions)

    def topics(self):
        return self.admin.list_topics(timeout=30).topics

    def partitions(self, topic):
        return len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def settings(self, topic):
        [described] = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {key: entry.value for key, entry in described.result(60).items()}

    def configure(self, topic, key, value):
        entry = ConfigEntry(key, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result(60)
        eventually(lambda: self.settings(topic)[key] == str(value))
        # A broker shows a change before its logs follow it, but ends one change before it shows the next.
        self.delete(self.create(f"__after-{uuid.uuid4().hex}"))

    def expire(self, topic, before, partition=0):
        """Does what retention does."""
        [done] = self.admin.delete_records([TopicPartition(topic, partition, before)]).values()
        done.result(60)

    def producer(self, **properties):
        defaults = {
            "enable.idempotence": True,
            "message.max.bytes": 20_000_000,
            "retry.backoff.ms": 20,
        }
        dotted = {key.replace("_", "."): value for key, value in properties.items()}
        return Producer(self.config | defaults | dotted)

    def produce(self, topic, records, **properties):
        """Fails on a record that retention may remove at once, since a test would race the broker for it."""
        producer, errors = self.producer(delivery_report_only_error=True, **properties), []
        now = oldest = int(time.time() * 1000)
        for record in records:
            oldest = min(oldest, record.timestamp) if record.timestamp > 0 else oldest
            send(producer, topic, record, lambda error, _: errors.append(error))
        assert producer.flush(120) == 0
        assert errors == []
        # Only old records are worth a request.
        if now - oldest > MINUTE:
            assert self.keeps(topic, now - oldest), f"create {topic} with a longer retention.ms"

    def keeps(self, topic, age):
        """Whether retention leaves a record of this age alone."""
        settings = self.settings(topic)
        return "delete" not in settings["cleanup.policy"] or not 0 <= int(settings["retention.ms"]) <= age

    def ends(self, topic):
        def ask():
            asked = [TopicPartition(topic, number) for number in range(self.partitions(topic))]
            answers = self.admin.list_offsets({partition: OffsetSpec.latest() for partition in asked})
            try:
                return [answers[partition].result(60).offset for partition in asked]
            except KafkaException:  # a partition has no leader yet, or another one by now
                return None

        return eventually(ask)

    def start(self, topic, partition=0):
        asked = TopicPartition(topic, partition)
        return self.admin.list_offsets({asked: OffsetSpec.earliest()})[asked].result(60).offset

    def committed(self, group, topic):
        request = ConsumerGroupTopicPartitions(group)
        found = self.admin.list_consumer_group_offsets([request])[group].result(60)
        return {p.partition: p.offset for p in found.topic_partitions if p.topic == topic}

    def has_committed_all(self, group, topic):
        return self.committed(group, topic) == dict(enumerate(self.ends(topic)))

    def commit(self, group, topic, offsets, metadata=""):
        partitions = [TopicPartition(topic, number, offset, metadata) for number, offset in offsets.items()]
        request = ConsumerGroupTopicPartitions(group, partitions)
        self.admin.alter_consumer_group_offsets([request])[group].result(60)

    def scan(self, topic):
        """Yields the committed messages that a topic holds now."""
        consumer = Consumer(
            self.config
            | {
                "group.id": "reader",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
            }
        )
        left = {number: end for number, end in enumerate(self.ends(topic)) if end > 0}
        consumer.assign([TopicPartition(topic, number, -2) for number in left])
        heard = time.monotonic()
        try:
            while left:
                assert time.monotonic() - heard < 60, f"{topic}: cannot read {left}"
                for message in consumer.consume(2000, 0.02):
                    heard, error = time.monotonic(), message.error()
                    if error is None:
                        yield message
                    elif error.code() == KafkaError._PARTITION_EOF:
                        if message.offset() >= left.get(message.partition(), 0):
                            left.pop(message.partition(), None)
        finally:
            consumer.close()

    def read(self, topic):
        """A topic's committed records, by partition and offset."""
        records = [
            Record(m.value(), m.key(), m.headers() or [], m.partition(), m.timestamp()[1], m.offset())
            for m in self.scan(topic)
        ]
        return sorted(records, key=lambda record: record.partition)

    def topic_id(self, topic):
        """As Kafka's own tools spell it."""
        described = self.admin.describe_topics(TopicCollection([topic]))[topic].result(60)
        return str(described.topic_id).replace("/", "_").replace("+", "-")

    def await_cleaning(self, topic, is_gone, tick):
        """Writes `tick()` to close segments, until compaction has removed what `is_gone` picks."""

        def is_clean():
            self.produce(topic, [tick()])
            return not any(map(is_gone, self.read(topic)))

        eventually(is_clean, timeout=120, interval=0.5)

    def await_records(self, topic, count):
        eventually(lambda: topic in self.topics())
        return eventually(lambda: len(found := self.read(topic)) >= count and found)


def send(producer, topic, record, on_delivery=None):
    while True:
        try:
            return producer.produce(
                topic,
                record.value,
                record.key,
                partition=record.partition,
                timestamp=record.timestamp,
                headers=record.headers,
                on_delivery=on_delivery,
            )
        except BufferError:
            producer.poll(0.02)


@contextmanager
def traffic(kafka, makers):
    """Five times a second, each topic gets the records that its function makes of a rising number."""
    producer, stopped = kafka.producer(), threading.Event()

    def produce():
        for number in itertools.takewhile(lambda _: not stopped.wait(0.2), itertools.count()):
            for topic, records in makers.items():
                for record in records(number):
                    send(producer, topic, record)
            producer.poll(0)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        producer.flush(60)


class OwnKafka(Kafka):
    """A cluster that a test may stop and damage. See scripts/kafka for the variables."""

    def __init__(self, folder, **variables):
        self.env = {"KAFKA_DIR": str(folder)} | {k: str(v) for k, v in variables.items()}
        try:
            super().__init__(self.script("start"))
        except subprocess.CalledProcessError:
            self.script("clean")
            raise

    def script(self, *arguments):
        return kafka_script(*arguments, env=self.env)

    def topics(self):
        """A client whose broker is killed under it can wait out its whole timeout, so it is replaced."""

        def ask():
            try:
                return [self.admin.list_topics(timeout=5).topics]
            except KafkaException:
                self.admin = AdminClient(self.config)

        return eventually(ask, timeout=120)[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.script("clean")
