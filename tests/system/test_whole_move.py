"""The guide on two secured clusters with two registries, until the old ones are off."""

import json
import os
import re
import threading
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AclOperation, ResourceType
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import ROOT, eventually, hermes
from harness.apicurio import Apicurio
from harness.guide import Guide
from harness.kafka import send
from harness.secured import PASSWORD, allow, secured_kafka

CONTACT = 'syntax = "proto3"; message Contact { sint64 number = 1; }'
PRICE = {"type": "record", "name": "Price", "fields": [{"name": "number", "type": "long"}]}
HERMES_TOPICS, OTHER_TOPICS = ["orders", "payments_avro"], ["contacts", "prices"]


def client(cluster, user):
    return {
        "bootstrap.servers": cluster.listeners["SASL"],
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "PLAIN",
        "sasl.username": user,
        "sasl.password": PASSWORD,
        "ssl.ca.location": str(cluster.folder / "ca.pem"),
        "log_level": 2,
    }


def write_java_file(path, cluster, user):
    path.write_text(
        "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nssl.truststore.type=PEM\n"
        f"ssl.truststore.location={cluster.folder}/ca.pem\n"
        "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'username="{user}" password="{PASSWORD}";\n'
    )


def register_all(registry, name):
    """As the producers do, on whichever side they are."""
    return {
        "payments_avro": registry.register(f"{name}.payments", hermes.SCHEMA),
        "contacts": registry.register(f"{name}.contacts-value", CONTACT, schemaType="PROTOBUF"),
        "prices": registry.register(f"{name}.prices-value", PRICE),
    }


def message(kind, number, ids):
    record = hermes.order(number, number % 2)
    match kind:
        case "payments_avro":
            record.value, record.headers = hermes.datum(number, hermes.now()), [("sid", ids[kind])]
        case "contacts":
            record.value = b"\0" + ids[kind] + b"\0\x08" + hermes.long(number)
        case "prices":
            record.value = b"\0" + ids[kind] + hermes.long(number)
    return record


class Work:
    """A thread whose failure fails the test."""

    def __init__(self, *arguments):
        self.stopping, self.failure = threading.Event(), None
        self.thread = threading.Thread(target=self.guard, args=arguments, daemon=True)
        self.thread.start()

    def guard(self, *arguments):
        try:
            self.work(*arguments)
        except Exception as failure:
            self.failure = failure

    def stop(self):
        self.stopping.set()
        self.thread.join(120)
        assert not self.thread.is_alive() and self.failure is None, self.failure


class Publishing(Work):
    def work(self, config, name, kinds, ids, sent):
        producer, errors = Producer(config | {"enable.idempotence": True}), []
        while not self.stopping.wait(0.02):
            for kind in kinds:
                record = message(kind, len(sent[kind]), ids)
                send(producer, f"{name}.{kind}", record, lambda error, _: errors.append(error))
                sent[kind].append(len(sent[kind]))
            producer.poll(0)
        assert producer.flush(60) == 0 and not any(errors), errors


class Reading(Work):
    """Decodes each value by one registry alone, and notes its number."""

    def work(self, config, topics, registry, read):
        consumer, self.schemas = Consumer(config), SchemaRegistryClient({"url": registry.url})
        self.avro = AvroDeserializer(self.schemas, conf={"subject.name.strategy.type": "TOPIC"})
        consumer.subscribe(topics)
        while not self.stopping.is_set():
            if (found := consumer.poll(0.05)) and not found.error():
                kind = found.topic().split(".")[1]
                read[kind].append((found.partition(), self.number(kind, found)))
        consumer.close()

    def number(self, kind, found):
        value, context = found.value(), SerializationContext(found.topic(), MessageField.VALUE)
        match kind:
            case "orders":
                return int(re.search(rb'"number":(\d+)', value)[1])
            case "contacts":
                assert "message Contact" in self.schemas.get_schema(int.from_bytes(value[1:5])).schema_str
                return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(value[7:])) >> 1
            case "payments_avro":
                value = b"\0" + dict(found.headers())["sid"] + value
        return self.avro(value, context)["number"]


@pytest.mark.timeout(1500)
def test_everything_moves_with_the_least_rights_and_the_old_side_goes_off(
    product, name, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{ROOT / 'scripts'}:{os.environ['PATH']}")
    old_registry, new_registry = Apicurio(product).await_ready(), Apicurio(product)
    kinds = HERMES_TOPICS + OTHER_TOPICS
    sent, groups = {kind: [] for kind in kinds}, [f"{name}-billing", f"{name}-search"]
    read = {group: {kind: [] for kind in kinds} for group in groups}
    with ExitStack() as new_side, ExitStack() as old_side:
        for side in ("old", "new"):
            (tmp_path / side).mkdir()
        old = old_side.enter_context(secured_kafka(tmp_path / "old")).with_coordinator()
        new = new_side.enter_context(secured_kafka(tmp_path / "new")).with_coordinator()
        old_ids = register_all(old_registry, name)
        for number in range(3):
            new_registry.await_ready().register(f"planted-{number}", PRICE | {"name": f"Planted{number}"})
        old.create_all([f"{name}.{kind}" for kind in kinds[:3]], 2)
        old.create(f"{name}.prices", 2, {"cleanup.policy": "compact"})
        for operation in (AclOperation.READ, AclOperation.WRITE):
            allow(old, ResourceType.TOPIC, f"{name}.", operation)
        allow(old, ResourceType.GROUP, f"{name}-", AclOperation.READ)

        def read_on(cluster, registry, topics, reset):
            config = client(cluster, "limited") | {"auto.offset.reset": reset, "auto.commit.interval.ms": 200}
            return [Reading(config | {"group.id": it}, topics, registry, read[it]) for it in groups]

        def has_read_all():
            assert [reader.failure for reader in readers if reader.failure] == []
            counts = {kind: len(numbers) for kind, numbers in sent.items()}
            return all(len(set(its[kind])) >= counts[kind] for its in read.values() for kind in kinds)

        def act_as(user):
            write_java_file(tmp_path / "old.properties", old, user)
            write_java_file(tmp_path / "new.properties", new, user)

        publishing = Publishing(client(old, "limited"), name, kinds, old_ids, sent)
        readers = read_on(old, old_registry, [f"{name}.{kind}" for kind in kinds], "earliest")
        eventually(lambda: all(old.committed(group, f"{name}.prices") for group in groups))
        for file, cluster in {"source-admin": old, "target-admin": new, "admin": new}.items():
            write_java_file(tmp_path / f"{file}.properties", cluster, "admin")
        names = {
            "--brokers old:9092": f"--brokers {old.listeners['SASL']} -F old.properties",
            "--target new:9092": f"--target {new.listeners['SASL']} --target-properties-file new.properties",
            "--brokers new:9092": f"--brokers {new.listeners['SASL']} -F new.properties",
            "http://new-registry:8081": new_registry.url,
            "http://registry:8081": old_registry.url,
        }
        guide = Guide(product, names | {"shop": name})

        act_as("admin")
        survey = guide.call("inspect --target")
        assert "protobuf, to copy" in survey and "avro, to copy" in survey
        with open(tmp_path / "topology.yaml", "a") as topology:
            topology.write("groups: {sync: '.*', interval: 1s}\n")
        act_as("mirror")
        guide.call("acls --principal")
        assert "translated" in guide.call("copy-schemas")
        guide.call("check")
        mirror = guide.start("run")
        eventually(lambda: all(new.committed(group, f"{name}.prices") for group in groups))
        guide.call("verify")

        guide.call("acls --clients")
        moving = guide.start("offsets --all --apply")
        for reader in readers:
            reader.stop()
        assert moving.child.wait(120) == 0, moving.log
        mirrors = [f"{name}.{kind}.mirror" for kind in HERMES_TOPICS] + [
            f"{name}.{kind}" for kind in OTHER_TOPICS
        ]
        # A group without a translated offset would miss records, instead of hiding that by a restart.
        readers = read_on(new, new_registry, mirrors, "latest")

        new.create_all([f"{name}.{kind}" for kind in HERMES_TOPICS], 2)
        act_as("admin")
        guide.call("inspect --after")
        act_as("mirror")
        guide.call("acls hermes.yaml")
        successor = guide.start("run hermes.yaml")
        publishing.stop()
        new_ids = register_all(new_registry, name)
        assert set(new_ids.values()).isdisjoint(old_ids.values())
        from_hermes = Publishing(new.config, name, HERMES_TOPICS, new_ids, sent)
        eventually(lambda: successor.metric("partition_paused", cause="predecessor") == 4)
        guide.call("promote --wait")
        guide.call("acls --clients")
        from_others = Publishing(client(new, "limited"), name, OTHER_TOPICS, new_ids, sent)
        guide.call("status retirable")
        guide.call("verify --report")
        assert guide.count <= 15
        assert "not authorized" not in mirror.log + successor.log
        mirror.stop()

        old_side.close()
        old_registry.server.kill()
        goal = len(sent["orders"]) + 50
        eventually(lambda: len(sent["orders"]) > goal)
        from_hermes.stop()
        from_others.stop()
        eventually(has_read_all)
        for reader in readers:
            reader.stop()
        for its in read.values():
            for kind, found in its.items():
                in_order = list(dict.fromkeys(found))
                for partition in (0, 1):
                    assert [number for at, number in in_order if at == partition] == sent[kind][partition::2]
        eventually(lambda: new.has_committed_all(f"{name}-hermes", f"{name}.orders"))
        eventually(lambda: new.has_committed_all(f"{name}-hermes", f"{name}.payments_avro"))
        assert product.json("verify", tmp_path / "hermes.yaml", "--complete")["totals"]["mirrored"] > 100
        assert {topic["next"] for topic in product.json("status", tmp_path / "topology.yaml")["topics"]} == {
            "done"
        }
    report = json.loads((tmp_path / "audit.json").read_text())
    assert (report["ok"], report["schema_registry"]) == (True, "target")
