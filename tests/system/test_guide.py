"""The migration guide's own commands, from start to end."""

import json
import subprocess
import threading

import pytest
from confluent_kafka import Consumer

from harness import ROOT, eventually, hermes
from harness.guide import Guide
from harness.kafka import EAGER, OwnKafka, Record, kafka_script, send

ONE_REGISTRY = {"--target-registry http://new-registry:8081": ""}


def consume_in_java(kafka, group, topic, count):
    program = ["java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", kafka_script("classpath")]
    command = [*program, ROOT / "tests/kafka/CountingConsumer.java", kafka.address, group, topic, str(count)]
    return list(
        map(int, subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout.split())
    )


def test_one_cluster_where_the_producers_stay_on_hermes(kafka, product, name, registry):
    names = ONE_REGISTRY | {
        "old:9092": kafka.address,
        "--target new:9092": "",
        "http://registry:8081": registry.url,
    }
    group = f"{name}-app"
    guide = Guide(product, names | {"shop": name, "billing": group})

    def payments(numbers):
        return [hermes.payment(n, n % 3, version=2 if n in (1250, 1280) else 1) for n in numbers]

    topic = kafka.create(f"{name}.payments_avro", 3)
    kafka.produce(kafka.create(f"{name}.orders"), hermes.orders(10))
    registry.register(f"{name}.payments-value", 1, 1, hermes.SCHEMA)
    kafka.produce(topic, payments(range(1000)))
    seen = consume_in_java(kafka, group, topic, 650)

    assert group in guide.call("inspect")
    with open(product.folder / "topology.yaml", "a") as topology:
        topology.write("guarantee: exactly_once\n")
    assert guide.call("preview").count('"outcome":"mirrored"') > 400
    guide.call("check")
    mirror = guide.start("run")
    kafka.produce(topic, payments(range(1000, 1300)))
    guide.call("status caught_up")

    assert "unknown_schema" in guide.call("list")
    registry.register(f"{name}.payments-value", 2, 2, hermes.SCHEMA)
    assert "replayed" in guide.call("replay --reason")
    assert "No dead letters" in guide.call("list")
    assert "OK: " in guide.call("verify")

    guide.call("status readers_moved", status=1)
    assert "1 planned" in guide.call("offsets --all")
    assert kafka.committed(group, f"{topic}.mirror") == {}
    assert "1 moved" in guide.call("offsets --all --apply")
    seen += consume_in_java(kafka, group, f"{topic}.mirror", 650)
    assert sorted(seen) == list(range(1300))
    guide.call("status readers_moved")

    guide.call("offsets --reverse")
    assert kafka.has_committed_all(group, topic)
    guide.call("status readers_moved", status=1)
    mirror.stop()


class Application:
    """A thread that can be stopped, and started again on another cluster."""

    def start(self, kafka, is_on_mirror):
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.work, args=(kafka, is_on_mirror), daemon=True)
        self.thread.start()

    def stop(self):
        self.stopping.set()
        self.thread.join(120)
        assert not self.thread.is_alive()


class Publisher(Application):
    def __init__(self, topics):
        self.topics, self.count, self.acknowledged = topics, 0, set()

    def work(self, kafka, is_on_mirror):
        producer = kafka.producer()
        while not self.stopping.wait(0.005):
            self.count += 1
            record, message_id = hermes.order(self.count, self.count % 3), hermes.message_id(self.count)
            if is_on_mirror:
                record.value, record.headers = hermes.json_payload(self.count), [("id", message_id)]

            def note(error, _, message_id=message_id):
                assert error is None
                self.acknowledged.add(message_id)

            send(producer, self.topics[self.count % 2] + ".mirror" * is_on_mirror, record, note)
            producer.poll(0)
        producer.flush(60)

    def await_more(self):
        goal = len(self.acknowledged) + 200
        eventually(lambda: len(self.acknowledged) > goal)


class Subscriber(Application):
    def __init__(self, group, topics):
        self.group, self.topics, self.ids = group, topics, set()

    def work(self, kafka, is_on_mirror):
        # A group without a translated offset would miss records, instead of hiding that by a restart.
        reset = "latest" if is_on_mirror else "earliest"
        config = {"group.id": self.group, "auto.offset.reset": reset, "auto.commit.interval.ms": 200}
        consumer = Consumer(kafka.config | config)
        consumer.subscribe([topic + ".mirror" * is_on_mirror for topic in self.topics])
        while not self.stopping.is_set():
            message = consumer.poll(0.05)
            if message is None or message.error():
                continue
            if is_on_mirror:
                self.ids.add(dict(message.headers())["id"])
            elif message.value().endswith(b"}}"):
                self.ids.add(json.loads(message.value())["metadata"]["id"].encode())
        consumer.close()

    def await_all(self, publisher):
        wanted = set(publisher.acknowledged)
        eventually(lambda: wanted <= self.ids)


@pytest.mark.parametrize("first", ["readers", "producers"])
def test_two_clusters_under_load_until_the_old_one_is_off(kafka, product, name, registry, tmp_path, first):
    new, topics = kafka, [f"{name}.orders", f"{name}.refunds"]
    topology, letters = product.folder / "topology.yaml", product.folder / "letters.jsonl"
    publisher = Publisher(topics)
    billing, search = subscribers = [Subscriber(f"{name}-{team}", topics) for team in ("billing", "search")]
    with OwnKafka(tmp_path / "old", KAFKA_PROPERTIES=EAGER) as old:
        names = {"old:9092": old.address, "new:9092": new.address, "http://registry:8081": registry.url}
        guide = Guide(product, ONE_REGISTRY | names | {"shop": name, "billing": billing.group})
        old.with_coordinator().create_all(topics, 3)
        old.produce(topics[0], [hermes.broken_order(10**6), Record(b'{"_w":true,"metadata":{"junk')])
        for application in (publisher, *subscribers):
            application.start(old, is_on_mirror=False)
        publisher.await_more()

        assert "2 would be dead letters" in guide.call("inspect")
        guide.call("preview")
        guide.call("check")
        topology.write_text(topology.read_text() + "groups: {sync: '.*', interval: 1s}\n")
        mirror = guide.start("run")
        guide.call("status caught_up")
        assert "malformed_envelope" in guide.call("list")
        guide.call("replay --reason")
        guide.call("export")
        mended = json.loads(letters.read_text().splitlines()[0])
        letters.write_text(json.dumps(mended | {"value": hermes.order(10**6).value.decode()}))
        guide.call("replay --from")
        guide.call("dismiss")
        guide.call("verify")

        def move_readers():
            assert "waiting for their members to stop" in guide.call("offsets --all", status=1)
            moving = guide.start("offsets --all --apply")
            on_source = [group["group"] for group in status()["groups"] if group["place"] == "source"]
            for subscriber in (s for s in subscribers if s.group in on_source):
                subscriber.stop()
                eventually(lambda group=subscriber.group: places()[group] == "mirror")
                subscriber.start(new, is_on_mirror=True)
            assert moving.child.wait(120) == 0, moving.log
            for subscriber in subscribers:
                subscriber.await_all(publisher)
            guide.call("status readers_moved")

        def move_producers():
            promoting = guide.start("promote --wait")
            publisher.await_more()
            publisher.stop()
            publisher.start(new, is_on_mirror=True)
            assert promoting.child.wait(120) == 0, promoting.log
            publisher.await_more()

        def move_billing_back():
            billing.stop()
            guide.call("offsets --reverse")
            billing.start(old, is_on_mirror=False)
            publisher.await_more()
            billing.await_all(publisher)
            assert places() == {billing.group: "source", search.group: "mirror"}

        def status():
            return product.json("status", topology)

        def places():
            return {group["group"]: group["place"] for group in status()["groups"]}

        if first == "readers":
            move_readers()
            move_billing_back()
            move_readers()
            move_producers()
        else:
            move_producers()
            guide.call("status retirable", status=1)
            move_readers()
            publisher.stop()
            billing.await_all(publisher)
            guide.call("promote --undo")
            publisher.start(old, is_on_mirror=False)
            move_billing_back()
            move_producers()
            move_readers()
        guide.call("status retirable")
        guide.call("verify --report")
        mirror.stop()

    publisher.await_more()
    assert {topic["stage"] for topic in status()["topics"]} == {"retirable"}
    assert {topic["next"] for topic in status()["topics"]} == {"done"}
    assert "No dead letters" in guide.call("list")
    publisher.stop()
    for subscriber in subscribers:
        subscriber.await_all(publisher)
        subscriber.stop()
    report = json.loads((product.folder / "audit.json").read_text())
    assert report["ok"] and report["totals"]["native"] > 0
    assert (report["totals"]["mended"], report["totals"]["dismissed"]) == (1, 1)
    # test_whole_move.py runs the steps for ACLs, a second registry and a second topology.
    elsewhere = {"--undo", "acls", "copy-schemas", "hermes.yaml"}
    assert [command for command in guide.unused if elsewhere.isdisjoint(command.split())] == []
