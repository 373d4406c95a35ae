"""The schema registry, and Confluent's own deserializer on our output."""

import base64
import json
import uuid

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import eventually, hermes
from harness.certificates import Certificates
from harness.kafka import Record
from harness.product import lines_with
from harness.registry import Registry


def preview(product, schemas, value, headers=(), status=0, topic="shop.pay_avro"):
    """Runs one record through a topology that has these `schemas`."""
    record = {"topic": topic, "value": {"base64": base64.b64encode(value).decode()}, "headers": headers}
    (product.folder / "records.jsonl").write_text(json.dumps(record))
    topology = product.topology("unused:9092", [{"from": topic}], schemas=schemas)
    done = product.call("preview", topology, product.folder / "records.jsonl", status=status)
    return json.loads(done.stdout) if status == 0 else done.stderr


def test_references_and_soft_deleted_versions_are_fetched(product, registry):
    def reference(subject):
        return [{"name": subject, "subject": subject, "version": 1}]

    def record(name, field, kind):
        return {"type": "record", "name": name, "fields": [{"name": field, "type": kind}]}

    registry.register("Text", 1, 7, record("Text", "text", "string"), deleted=True)
    registry.register("Note", 1, 8, record("Note", "text", "Text"), references=reference("Text"))
    fields = [
        field | {"type": "Note"} if field["name"] == "note" else field for field in hermes.SCHEMA["fields"]
    ]
    registry.register(
        "shop.pay", 1, 9, hermes.SCHEMA | {"fields": fields}, references=reference("Note"), deleted=True
    )
    registry.register("shop.pay", 2, 10, "message P {}", schemaType="PROTOBUF")

    for headers in ([["sv", "1"]], [["sid", "9"]], []):
        result = preview(product, {"registry": registry.url}, hermes.datum(5, 1000), headers)
        assert dict(result["headers"])["id"].encode() == hermes.message_id(5)
        assert dict(result["headers"])["sv"] == {"base64": "AAAAAQ=="}
    assert preview(product, {"registry": registry.url}, b"x", [["sv", "2"]])["reason"] == "unknown_schema"


def test_the_subject_is_configurable(product, registry):
    registry.register("shop.pay-value", 1, 9, hermes.SCHEMA)
    schemas = {"registry": registry.url, "subject": "{name}-value", "namespace": "prod"}
    assert (
        preview(product, schemas, hermes.datum(5, 1000), topic="prod_shop.pay_avro")["outcome"] == "mirrored"
    )


@pytest.mark.parametrize("scheme", ["basic", "url", "bearer"])
def test_credentials_and_tls(product, scheme):
    certificates = Certificates(product.folder)
    basic = "Basic " + base64.b64encode(b"ann:s3cr@t-word").decode()
    registry = Registry("Bearer s3cr@t-word" if scheme == "bearer" else basic, certificates.server_context())
    registry.register("shop.pay", 1, 9, hermes.SCHEMA)
    tls = {"ca_file": "ca.pem", "cert_file": "client.pem", "key_file": "client.key"}
    credentials = {
        "basic": {"registry": registry.url, "username": "ann", "password": "s3cr@t-word"},
        "url": {"registry": registry.url.replace("//", "//ann:s3cr%40t-word@")},
        "bearer": {"registry": registry.url, "token": "s3cr@t-word"},
    }[scheme]

    def failure(schemas):
        topology = product.topology("127.0.0.1:1", [{"from": "shop.pay_avro"}], schemas=schemas)
        done = product.call("check", topology, status=1)
        assert "s3cr" not in done.stdout + done.stderr
        return done.stdout

    assert preview(product, credentials | tls, hermes.datum(5, 1000))["outcome"] == "mirrored"
    if scheme == "url":
        assert "certificate verify failed" in failure(credentials)
    elif scheme == "basic":
        assert "401 Unauthorized; check the credentials" in failure(credentials | tls | {"username": "bob"})
    registry.close()


@pytest.mark.parametrize("status", [404, 408, 429, 503])
def test_an_outage_pauses_only_what_needs_the_registry(kafka, product, name, registry, status):
    orders, payments = kafka.create(f"{name}.orders"), kafka.create(f"{name}.pay_avro")
    registry.register(f"{name}.pay", 1, 1, hermes.SCHEMA)
    registry.outage = status
    kafka.produce(payments, map(hermes.payment, range(100)))
    schemas = {"registry": registry.url, "not_found_grace": "0s"}
    mirror = product.run(product.topology(kafka.address, [{"from": [orders, payments]}], schemas=schemas))

    eventually(lambda: mirror.metric("partition_paused", topic=payments, cause="schema") == 1)
    kafka.produce(orders, hermes.orders(5))
    eventually(lambda: mirror.metric("records_total") == 5)
    assert mirror.get("/healthz")[0] == 200
    assert mirror.metric("lag_records", topic=payments) == 100
    registry.outage = None
    assert hermes.numbers(kafka.await_records(f"{payments}.mirror", 100)) == list(range(100))
    assert mirror.metric("dead_letters_total") == 0


def test_versions_registered_while_it_runs_are_picked_up(kafka, product, name, registry):
    topic = kafka.create(f"{name}_avro")
    registry.register(name, 1, 1, hermes.SCHEMA)
    schemas = {"registry": registry.url, "not_found_grace": "20s"}
    mirror = product.run(product.topology(kafka.address, [{"from": topic}], schemas=schemas))
    kafka.produce(topic, [hermes.payment(0), hermes.payment(1, version=2)])
    eventually(lambda: mirror.metric("partition_paused", cause="schema") == 1)
    registry.register(name, 2, 2, hermes.SCHEMA)
    kafka.await_records(f"{topic}.mirror", 2)

    longer = hermes.SCHEMA | {"fields": [*hermes.SCHEMA["fields"], {"name": "more", "type": "int"}]}
    registry.register(name, 3, 3, longer)
    kafka.produce(topic, [Record(hermes.datum(2, hermes.now()) + b"\x02")])
    assert [r.header("sv")[-1] for r in kafka.await_records(f"{topic}.mirror", 3)] == [1, 2, 3]
    eventually(lambda: mirror.metric("guessed_schemas_total") == 1)


def test_confluents_deserializer_reads_the_confluent_value_style(kafka, product, name, registry):
    topic = kafka.create(f"{name}_avro")
    registry.register(name, 1, 4711, hermes.SCHEMA)
    kafka.produce(topic, [hermes.payment(7, padding=3)])
    streams = [{"from": topic, "output": {"value": "confluent"}}]
    product.backfill(product.topology(kafka.address, streams, schemas={"registry": registry.url}))

    [record] = kafka.read(f"{topic}.mirror")
    deserializer = AvroDeserializer(
        SchemaRegistryClient({"url": registry.url}), conf={"subject.name.strategy.type": "TOPIC"}
    )
    decoded = deserializer(record.value, SerializationContext(f"{topic}.mirror", MessageField.VALUE))
    assert decoded == {"number": 7, "note": "xxx", "__metadata": None}


def test_avro_is_recognised_without_a_suffix_or_a_header(kafka, product, name, registry):
    registry.register(name, 1, 1, hermes.SCHEMA)
    values = [hermes.datum(0, hermes.now()), b"\0\0\0\0\1" + hermes.datum(1, hermes.now()), b"\xffnot Avro"]
    kafka.produce(kafka.create(name), map(Record, values))
    topology = product.topology(
        kafka.address, [{"from": name}], schemas={"registry": registry.url, "not_found_grace": "0s"}
    )
    [warning] = lines_with("warn", product.call("check", topology).stdout)
    assert "1 of 3 sampled record(s): no reader finds a message id" in warning
    product.backfill(topology)
    mirrored = [record.value for record in kafka.read(f"{name}.mirror")]
    assert mirrored == [hermes.avro_payload(0), hermes.avro_payload(1), values[2]]
    product.call("verify", topology, "--complete")


def test_json_records_never_wait_for_the_registry(kafka, product, name, registry):
    kafka.produce(kafka.create(name), [hermes.order(0), Record(b"[1]"), Record(None)])
    registry.outage = 503
    product.backfill(product.topology(kafka.address, [{"from": name}], schemas={"registry": registry.url}))
    assert (kafka.ends(f"{name}.mirror"), registry.requests) == ([3], [])


def test_a_subject_without_a_version_pauses_until_it_appears_or_is_accepted(kafka, product, name, registry):
    topics = [kafka.create(f"{name}.{end}") for end in ("late", "never")]
    for topic in topics:
        kafka.produce(topic, map(hermes.payment, range(5)))
    schemas = {"registry": registry.url, "not_found_grace": "0s"}
    topology = product.topology(kafka.address, [{"from": topics}], schemas=schemas)
    assert len(lines_with("is Avro, but the subject", product.call("check", topology, status=1).stdout)) == 2
    assert "accept_missing_subjects" in product.backfill(topology, status=1).stdout

    mirror = product.run(topology)
    eventually(lambda: f"the subject `{topics[0]}` has no version" in mirror.get("/status.json")[1])
    registry.register(topics[0], 1, 1, hermes.SCHEMA)
    kafka.await_records(f"{topics[0]}.mirror", 5)
    assert mirror.metric("partition_paused", topic=topics[1], cause="schema") == 1
    mirror.stop()
    assert [kafka.ends(f"{topic}.dlq") for topic in topics] == [[0], [0]]

    schemas["accept_missing_subjects"] = topics[1]
    accepting = product.topology(kafka.address, [{"from": topics}], schemas=schemas)
    product.call("check", accepting)
    assert "unknown_schema 5" in product.backfill(accepting).stdout


def test_a_refused_id_is_not_found_while_its_subject_can_be_listed(kafka, product, name, registry):
    registry.register(name, 1, 1, hermes.SCHEMA)
    registry.dialect = "redpanda"
    kafka.produce(kafka.create(name), [Record(b"x", headers=[("sid", b"999")]), hermes.payment(1)])
    schemas = {"registry": registry.url, "not_found_grace": "0s"}
    done = product.backfill(product.topology(kafka.address, [{"from": name}], schemas=schemas))
    assert "unknown_schema 1" in done.stdout and kafka.ends(f"{name}.mirror") == [1]


@pytest.mark.parametrize("kind", ["id", "guid"])
def test_confluents_header_names_the_schema(kafka, product, name, registry, kind):
    """The datum fits the newer version too, with its fields swapped."""
    fields, guid = [{"name": "price", "type": "long"}, {"name": "qty", "type": "long"}], uuid.uuid4()
    registry.register(name, 1, 7, {"type": "record", "name": "Line", "fields": fields}, guid=str(guid))
    registry.register(name, 2, 8, {"type": "record", "name": "Line", "fields": fields[::-1]})
    identity = b"\0\0\0\0\7" if kind == "id" else b"\1" + guid.bytes
    kafka.produce(
        kafka.create(name),
        [Record(hermes.long(100) + hermes.long(2), None, [("__value_schema_id", identity)])],
    )
    streams = [{"from": name, "output": {"value": "confluent"}}]
    product.backfill(product.topology(kafka.address, streams, schemas={"registry": registry.url}))

    [record] = kafka.read(f"{name}.mirror")
    deserializer = AvroDeserializer(
        SchemaRegistryClient({"url": registry.url}), conf={"subject.name.strategy.type": "TOPIC"}
    )
    context = SerializationContext(f"{name}.mirror", MessageField.VALUE, record.headers)
    assert deserializer(record.value, context) == {"price": 100, "qty": 2}
    assert record.header("__value_schema_id") is None


def test_values_that_are_not_avro_need_no_access_to_a_subject(kafka, product, name, registry):
    registry.outage = 403
    protobuf = Record(b"\x08\x01", None, [("__value_schema_id", b"\0\0\0\0\7\0")])
    json_array = Record(b"[1]", None, [("__value_schema_id", b"\0\0\0\0\7")])
    kafka.produce(kafka.create(name), [protobuf, json_array])
    schemas = {"registry": registry.url, "not_found_grace": "0s"}
    product.backfill(product.topology(kafka.address, [{"from": name}], schemas=schemas))
    assert [record.value for record in kafka.read(f"{name}.mirror")] == [protobuf.value, json_array.value]


def test_a_prefixed_value_waits_while_the_registry_refuses_and_is_then_read(kafka, product, name, registry):
    registry.register(f"{name}-value", 1, 11, hermes.SCHEMA)
    registry.outage = 403
    kafka.produce(kafka.create(name), [Record(b"\0\0\0\0\x0b" + hermes.datum(7, hermes.now()))])
    run = product.run(product.topology(kafka.address, [{"from": name}], schemas={"registry": registry.url}))
    eventually(lambda: run.metric("partition_paused", topic=name) == 1)
    assert kafka.ends(f"{name}.mirror") == [0]
    registry.outage = None
    assert hermes.numbers(kafka.await_records(f"{name}.mirror", 1)) == [7]
