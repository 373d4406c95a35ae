"""Several processes under continuous load and seeded faults, judged from outside.

The variables FAULTS, RECORDS, NODES, CLUSTERS, SECURED, AGE_HOURS and SEED make the long run;
see docs/testing.md.
"""

import collections
import contextlib
import os
import random
import signal
import threading
import time

import pytest
from confluent_kafka import Consumer, KafkaException, TopicPartition

from harness import BINARY, eventually, hermes
from harness.kafka import FOREVER, OwnKafka, send
from harness.secured import connection, secured_kafka

PARTITIONS = 3
SESSION_SECONDS = 6
EPOCH = hermes.now() - int(os.environ.get("AGE_HOURS", 1)) * 3_600_000
IS_SECURED = bool(os.environ.get("SECURED"))
BROKER_PROPERTIES = """
broker.session.timeout.ms=6000
transaction.abort.timed.out.transaction.cleanup.interval.ms=2000
"""
FAULT_KINDS = ("kill", "freeze", "scale", "restart_broker", "registry_outage", "broker_stays_down")


def is_broken(number):
    return number % 499 == 0


def source_record(is_avro, number, version=1):
    """Record `number` of a topic lands at offset `number // PARTITIONS`."""
    place = (number, number % PARTITIONS, EPOCH + number // 10)
    record = hermes.payment(*place, version=version) if is_avro else hermes.order(*place)
    if is_broken(number):
        record.value = record.value[:-5]
    return record


class Load(threading.Thread):
    """Writes numbered records to a JSON and an Avro topic until it is stopped."""

    def __init__(self, kafka, topics, per_second):
        super().__init__(daemon=True)
        self.topics, self.per_second, self.errors = topics, per_second, []
        self.producer = kafka.producer(message_timeout_ms=0, delivery_report_only_error=True)
        self.count, self.version, self.at_least = 0, 1, None

    def run(self):
        began = time.monotonic()
        while self.at_least is None or self.count * 2 < self.at_least:
            for is_avro, topic in enumerate(self.topics):
                record = source_record(is_avro, self.count, self.version)
                send(self.producer, topic, record, lambda error, _: self.errors.append(error))
            self.count += 1
            if self.count % 20 == 0 and self.at_least is None:
                self.producer.poll(max(0, began + self.count * 2 / self.per_second - time.monotonic()))

    def finish(self, at_least):
        self.at_least = at_least
        self.join()
        assert (self.producer.flush(180), self.errors) == (0, [])


def judge(kafka, topic, is_avro, count):
    """Counts what is wrong with a mirror, knowing only what the load wrote."""
    found, copies = collections.Counter(), bytearray(count)
    latest = [-1] * PARTITIONS
    payload = hermes.avro_payload if is_avro else hermes.json_payload
    for message in kafka.scan(f"{topic}.mirror"):
        headers, partition = dict(message.headers()), message.partition()
        number = int(headers["id"][-12:])
        at = EPOCH + number // 10
        expected = (payload(number), b"key-%d" % number, number % PARTITIONS, at, at.to_bytes(8, "big"))
        actual = (message.value(), message.key(), partition, message.timestamp()[1], headers["ts"])
        source = f"{topic}:{partition}:{number // PARTITIONS}".encode()
        found["altered"] += actual != expected or headers["metamirror.source"] != source or is_broken(number)
        found["duplicated"] += copies[number]
        found["reordered"] += not copies[number] and number < latest[partition]
        copies[number], latest[partition] = 1, max(number, latest[partition])
    for letter in kafka.read(f"{topic}.dlq"):
        number = letter.source_offset * PARTITIONS + letter.partition
        found["altered"] += not is_broken(number) or letter.value != source_record(is_avro, number).value
        found["duplicated"] += copies[number]
        copies[number] = 1
    found["lost"] = copies.count(0)
    return +found


class Trial:
    def __init__(self, kafka, product, registry, guarantee, seed, per_second, target=None, binary=BINARY):
        self.target, self.binary = target or kafka, binary
        self.kafka, self.product, self.registry = kafka, product, registry
        self.random = random.Random(seed)
        self.topics = [f"{product.name}.{end}" for end in ("orders", "pay_avro")]
        kafka.create_all(self.topics, PARTITIONS, FOREVER)
        properties = {"session.timeout.ms": SESSION_SECONDS * 1000, "transaction.timeout.ms": 5000}
        other_cluster = {"target": {"brokers": target.address, "properties": properties}} if target else {}
        self.load = Load(kafka, self.topics, per_second)
        self.register(1)
        brokers, login = connection(kafka, "SCRAM-SHA-256") if IS_SECURED else (kafka.address, {})
        self.topology = product.topology(
            brokers,
            [{"from": self.topics}],
            properties | login,
            guarantee=guarantee,
            schemas={"registry": registry.url},
            **other_cluster,
        )
        self.running = []
        self.load.start()
        self.scale_to(2)

    def register(self, version):
        self.registry.register(f"{self.product.name}.pay", version, 100 + version, hermes.SCHEMA)

    def scale_to(self, count):
        while len(self.running) < count:
            self.running.append(self.product.run(self.topology, binary=self.binary))
        while len(self.running) > count:
            self.running.pop(self.random.randrange(len(self.running))).stop()
        self.await_flow()

    def await_flow(self):
        """Waits until some process mirrors again, and then for a random moment."""

        def settled():
            return sum(process.metric("records_total") for process in self.running)

        before = settled()
        try:
            eventually(lambda: settled() > before, timeout=180, interval=0.3)
        except AssertionError:
            # Tells a stalled mirror from a stalled load.
            print(f"load: {len(self.load.producer)} queued, errors {self.load.errors[:3]}")
            for process in self.running:
                print(process.get("/healthz"), process.samples("lag_records"))
            raise
        time.sleep(self.random.uniform(0, 1))

    def busy_process(self):
        def pick():
            busy = [process for process in self.running if process.samples("lag_records")]
            return busy and busy[int(share * len(busy))]

        share = self.random.random()
        return eventually(pick, timeout=180, interval=0.3)

    def kill(self):
        victim = self.busy_process()
        victim.kill()
        self.running.remove(victim)
        self.scale_to(2)

    def freeze(self):
        victim = self.busy_process()
        victim.signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + self.random.uniform(1, 3))
        victim.signal(signal.SIGCONT)

    def scale(self):
        for count in (1, 3, 1, 2):
            self.scale_to(count)

    def restart_broker(self, meanwhile=None):
        """Kills a partition's leader. With several nodes, another takes over before it is back."""
        ending, kafka = self.random.choice([("", self.kafka), (".mirror", self.target)])
        topic, number = self.random.choice(self.topics) + ending, self.random.randrange(PARTITIONS)

        def partition():
            return kafka.topics()[topic].partitions[number]

        eventually(lambda: len(partition().isrs) == len(partition().replicas), timeout=180, interval=0.5)
        leader, has_others = partition().leader, len(partition().replicas) > 1
        kafka.script("kill", leader)
        if has_others:
            eventually(lambda: partition().leader not in (leader, -1), timeout=180, interval=0.5)
            if meanwhile:
                meanwhile()
        kafka.script("start", leader)

    def broker_stays_down(self):
        """Every partition must get past where it ends now, through a change of replicas too."""

        def catch_up():
            self.scale_to(1)
            self.scale_to(2)
            offset = self.load.count // PARTITIONS
            eventually(lambda: self.lowest_committed() >= offset, timeout=120, interval=0.5)

        self.restart_broker(catch_up)

    def lowest_committed(self):
        """Through a new consumer, because an admin client keeps waiting for the dead broker."""
        consumer = Consumer(
            self.kafka.config | {"group.id": self.product.name, "isolation.level": "read_uncommitted"}
        )
        partitions = [TopicPartition(topic, number) for topic in self.topics for number in range(PARTITIONS)]
        try:
            return min(found.offset for found in consumer.committed(partitions, timeout=10))
        except KafkaException:
            return -1
        finally:
            consumer.close()

    def registry_outage(self):
        """The load moves to a schema version that cannot be fetched for a while."""
        self.registry.outage = 503
        self.register(self.load.version + 1)
        self.load.version += 1
        time.sleep(self.random.uniform(1, 3))
        self.registry.outage = None

    def verdict(self, records):
        self.load.finish(records)
        for topic in self.topics:
            assert sum(self.kafka.ends(topic)) == self.load.count
            eventually(lambda t=topic: self.kafka.has_committed_all(self.product.name, t), 300, 0.5)
        for process in self.running:
            process.stop()
        verdicts = [judge(self.target, t, is_avro, self.load.count) for is_avro, t in enumerate(self.topics)]
        return sum(verdicts, collections.Counter())


@contextlib.contextmanager
def clusters(folder, guarantee):
    """The source's cluster and, if CLUSTERS asks for it, the target's."""
    if IS_SECURED:
        with secured_kafka(folder) as kafka:
            yield [kafka]
        return
    (folder / "broker.properties").write_text(BROKER_PROPERTIES)
    # Kafka 4.4.0 drops the transaction markers of a partition that has no leader at all (KAFKA-20734),
    # so exactly-once needs a cluster that survives the loss of a broker.
    nodes = os.environ.get("NODES", 3 if guarantee == "exactly_once" else 1)
    variables = {
        "KAFKA_NODES": nodes,
        "KAFKA_PROPERTIES": folder / "broker.properties",
    }
    with contextlib.ExitStack() as stack:
        names = ["kafka", "target"][: int(os.environ.get("CLUSTERS", 1))]
        yield [stack.enter_context(OwnKafka(folder / name, **variables)) for name in names]


@pytest.mark.timeout(3600)
def test_faults_lose_and_alter_nothing(tmp_path, product, registry, guarantee):
    faults, records = int(os.environ.get("FAULTS", 6)), int(os.environ.get("RECORDS", 0))
    seed = int(os.environ.get("SEED", 1))
    with clusters(tmp_path, guarantee) as (kafka, *target):
        trial = Trial(kafka, product, registry, guarantee, seed, max(1000, records / (faults * 7)), *target)
        plan = [
            *FAULT_KINDS,
            *trial.random.choices(FAULT_KINDS, (8, 3, 2, 1, 6, 1), k=faults - len(FAULT_KINDS)),
        ]
        trial.random.shuffle(plan)
        for index, kind in enumerate(plan):
            print(time.strftime("%X"), index + 1, kind, flush=True)
            getattr(trial, kind)()
            trial.await_flow()
        found = trial.verdict(records)

    print(guarantee, f"seed {seed}, {trial.load.count * 2} records,", collections.Counter(plan), dict(found))
    if guarantee == "at_least_once":
        del found["duplicated"]
    assert found == {}


def test_the_judge_notices_a_commit_that_comes_too_early(kafka, product, registry):
    trial = Trial(kafka, product, registry, "at_least_once", seed=1, per_second=1000)
    for process in trial.running:
        process.stop()
    trial.running.clear()
    topic = trial.topics[0]
    early = {number: offset + 10 for number, offset in kafka.committed(product.name, topic).items()}
    eventually(lambda: min(kafka.ends(topic)) > max(early.values()))
    kafka.commit(product.name, topic, early)
    trial.scale_to(1)
    assert trial.verdict(0)["lost"] == 10 * len(early) > 0
