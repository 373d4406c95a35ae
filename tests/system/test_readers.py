"""Readers that need no code, held against the real writers and readers of their formats."""

import base64
import json

from cloudevents.core.bindings.kafka import (
    KafkaMessage,
    from_binary_event,
    to_binary_event,
    to_structured_event,
)
from cloudevents.core.v1.event import CloudEvent
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from harness import eventually, hermes
from harness.java import java_arguments
from harness.kafka import FOREVER, Record


def propose(kafka, product, *topics_and_flags):
    """What `inspect` finds, and the topology that it writes."""
    topology = product.folder / f"proposed-{next(product.serial)}.yaml"
    flags = ["-b", kafka.address, "--name", product.name, "--write-topology", topology]
    return product.json("inspect", *topics_and_flags, *flags)["topics"], topology


def test_the_cloudevents_sdk_reads_the_cloudevents_style(kafka, product, name, registry):
    attributes = {"id": "e-1", "source": "/partner", "type": "placed", "tenant": "pl"}
    events = [
        CloudEvent(attributes | {"datacontenttype": "application/json"}, {"n": 1}),
        CloudEvent(attributes | {"datacontenttype": "application/octet-stream"}, b"\xff\0"),
    ]
    messages = [encode(event) for encode in (to_structured_event, to_binary_event) for event in events]
    kafka.create(name, config=FOREVER)
    kafka.produce(name, [Record(m.value, None, list(m.headers.items())) for m in messages])
    kafka.produce(name, [hermes.order(7, at=1_700_000_000_123), hermes.payment(8)])
    registry.register(name, 1, 44, hermes.SCHEMA)
    streams = [
        {"from": name, "readers": ["cloudevents", "headers", "body"], "output": {"headers": "cloudevents"}}
    ]
    product.backfill(product.topology(kafka.address, streams, schemas={"registry": registry.url}))

    mirrored = kafka.read(f"{name}.mirror")
    *same, order, payment = (
        from_binary_event(KafkaMessage(dict(r.headers), r.key, r.value)) for r in mirrored
    )
    for before, after in zip(events * 2, same, strict=True):
        assert (after.get_attributes(), after.get_data()) == (before.get_attributes(), before.get_data())
    assert (order.get_id().encode(), order.get_source(), order.get_type()) == (
        hermes.message_id(7),
        f"/{name}",
        name,
    )
    assert (order.get_time().timestamp(), order.get_data()["number"]) == (1_700_000_000.123, 7)
    assert (payment.get_dataschema(), payment.get_datacontenttype()) == ("urn:avro:id:44", "application/avro")


def test_what_spring_has_embedded_becomes_headers(kafka, product, name):
    printed = product.call(*java_arguments("spring", "EmbedHeaders.java"), binary="java").stdout
    values = [base64.b64decode(line) for line in printed.split()]
    jpeg = b"\xff\xd8\xff\xe0\0\x10JFIF\0" * 30
    kafka.produce(
        kafka.create(name, config=FOREVER), [Record(value) for value in [*values, jpeg, values[0][:50]]]
    )
    [survey], topology = propose(kafka, product, name)
    assert (survey["mode"], survey["readers"]) == ("normalize", ["spring_embedded"])
    product.backfill(topology)

    full, *others = kafka.read(f"{name}.mirror")
    assert full.value == b'{"n":1.10}'
    assert full.headers[:-1] == [
        ("id", b"b0830f5e-0000-4000-8000-000000000001"),
        ("ts", (1_700_000_000_123).to_bytes(8, "big")),
        ("h-contentType", b"application/json"),
        ("h-sequenceNumber", b"3"),
        ("h-city", 'Łódź "1"\n'.encode()),
        ("h-tags", b'["a","b"]'),
    ]
    assert [record.value for record in others] == [b"\xff\0\1", b"no headers", b"", jpeg]
    [letter] = kafka.read(f"{name}.dlq")
    assert letter.header("__streams.errors.message") == b"embedded header 2 of 6 is cut short or not JSON"
    assert product.json("verify", topology)["ok"]


def test_a_trace_goes_on_from_the_publisher_to_the_mirrors_consumer(kafka, product, name):
    tracer, propagator, sent = TracerProvider().get_tracer(name), TraceContextTextMapPropagator(), {}
    with tracer.start_as_current_span("publish") as publish:
        propagator.inject(sent)
    # An HTTP proxy on the way to Hermes may change the name's case.
    metadata = {
        "timestamp": hermes.now(),
        "id": "a",
        "externalMetadata": {"Traceparent": sent["traceparent"]},
    }
    in_body = Record(json.dumps({"_w": True, "metadata": metadata, "message": {}}).encode())
    in_header = Record(b"{}", None, [("id", b"b"), ("h-traceparent", sent["traceparent"].encode())])
    kafka.produce(kafka.create(name), [in_body, in_header])
    [survey], topology = propose(kafka, product, name)
    assert (survey["unprefixed"], survey["readers"]) == (["traceparent", "tracestate"], [])
    product.backfill(topology)

    def consume(record):
        carrier = {header: value.decode("latin-1") for header, value in record.headers}
        return tracer.start_span("consume", propagator.extract(carrier))

    assert [consume(record).parent for record in kafka.read(name)] == [None, None]
    parents = [consume(record).parent for record in kafka.read(f"{name}.mirror")]
    published = publish.get_span_context()
    assert [(p.trace_id, p.span_id) for p in parents] == [(published.trace_id, published.span_id)] * 2


def test_inspect_proposes_another_reader_only_where_it_explains_the_records(kafka, product, name):
    event = Record(b'{"specversion":"1.0","id":"e","source":"s","type":"t","data":{}}')
    contents = {
        "connect": [Record(b'{"schema":null,"payload":{}}')],
        "events": [event] * 3,
        "hermes": hermes.orders(3),
        "late": [Record(event.value.replace(b"{", b'{"time":"2025-01-31T08:00:00GMT",', 1))],
        "lines": [Record(b"a|1700000000000|text")] * 3,
        "mixed": [event, *hermes.orders(3)],
        "noise": [Record(b"\xff\0 by chance"), *[Record(b"\1 bytes")] * 20],
        "own": [Record(b'{"kind":"order","payload":{}}')],
    }
    for topic, records in contents.items():
        kafka.produce(kafka.create(f"{name}.{topic}", config=FOREVER), records)
    regex = r"regex: {pattern: '(?<id>\w+)\|(?<timestamp>\d+)\|(?<payload>.*)'}"
    surveys, topology = propose(kafka, product, "--pattern", rf"{name}\..*", "--reader", regex)

    assert [(survey["mode"], survey["readers"]) for survey in surveys] == [
        ("normalize", ["json_pointer: { payload: /payload }"]),
        ("normalize", ["cloudevents"]),
        ("normalize", []),
        ("normalize", ["cloudevents"]),
        ("normalize", [regex]),
        ("normalize", ["body", "cloudevents", "headers"]),
        ("copy", []),
        ("copy", []),
    ]
    assert "ends in `GMT`" in surveys[3]["dead_letters"]["bad_metadata"]["message"]
    product.backfill(topology)
    assert kafka.read(f"{name}.lines.mirror")[0].value == b"text"
    assert not any(record.header("metamirror.derived") for record in kafka.read(f"{name}.mixed.mirror"))
    wrong = product.call("inspect", name, "-b", kafka.address, "--reader", "regex", status=2)
    assert "the key `pattern` is missing" in wrong.stderr


def test_debeziums_deletes_become_tombstones_that_the_audit_knows_once_they_are_cleaned(kafka, product, name):
    def change(key, after):
        return Record(json.dumps({"before": None, "after": after, "op": "u" if after else "d"}).encode(), key)

    kafka.create(name, config={"cleanup.policy": "compact"})
    kafka.produce(name, [change(b"gone", {"n": 1}), change(b"stays", {"n": 2}), change(b"gone", None)])
    reader = {"json_pointer": {"payload": "/after", "null_payload": "tombstone"}}
    cleaning = {"delete.retention.ms": 1, "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    topology = product.topology(
        kafka.address, [{"from": name, "readers": [reader]}], topics={"config": cleaning}
    )
    product.backfill(topology)
    assert [r.value for r in kafka.read(f"{name}.mirror")] == [b'{"n": 1}', b'{"n": 2}', None]
    assert product.json("verify", topology, "--complete")["ok"]

    def is_cleaned():
        kafka.produce(name, [change(b"tick", {"n": 3})])
        return b"gone" not in [record.key for record in kafka.read(f"{name}.mirror")]

    mirror = product.run(topology)
    eventually(is_cleaned, interval=0.5)
    eventually(lambda: kafka.has_committed_all(name, name))
    mirror.stop()
    assert product.json("verify", topology, "--complete")["ok"]


def test_several_topologies_route_one_source_by_a_header(kafka, product, name):
    regions = [b"eu", b"us", b"eu", b"asia", None]
    records = [Record(b"{}", b"%d" % n, [("region", r)] if r else []) for n, r in enumerate(regions)]
    kafka.produce(kafka.create(name), [*records, Record(None, b"0"), hermes.broken_order(6)])
    branches = {
        "eu": ({"keep": {"header": "region", "equals": "eu"}}, [b"0", b"2"]),
        "us": ({"keep": {"header": "region", "equals": "us"}}, [b"1"]),
        "rest": ({"drop": {"header": "region", "equals": ["eu", "us"]}}, [b"3", b"4"]),
    }
    for branch, (condition, keys) in branches.items():
        stream = {"from": name, "to": f"{{topic}}.{branch}", "dead_letters": f"{{topic}}.{branch}.dlq"}
        topology = product.topology(kafka.address, [stream | condition], name=f"{name}-{branch}")
        product.backfill(topology)

        assert [record.key for record in kafka.read(f"{name}.{branch}")] == [*keys, b"0"]
        totals = product.json("verify", topology)["totals"]
        assert (totals["filtered"], totals["dead_lettered"]) == (len(records) - len(keys), 1)


def test_a_branch_halts_on_the_mirror_of_another(kafka, product, name):
    kafka.produce(
        kafka.create(name), [Record(b"{}", None, [("region", region)]) for region in (b"us", b"eu")]
    )

    def branch(region):
        stream = {"from": name, "keep": {"header": "region", "equals": region}}
        return product.topology(kafka.address, [stream], name=f"{name}-{region}")

    product.backfill(branch("eu"))
    assert "give this one its own `to`" in product.backfill(branch("us"), status=1).stdout
    product.call("status", branch("us"), "--require", "caught_up", status=1)


def test_check_warns_of_a_reader_that_fits_nothing_and_of_a_filtered_table(kafka, product, name):
    kafka.produce(kafka.create(name, config={"cleanup.policy": "compact"}), [Record(b'{"after":1}', b"k")])
    stream = {
        "from": name,
        "readers": [{"json_pointer": {"payload": "/payload/after"}}],
        "drop": {"header": "x"},
    }
    checked = product.call("check", product.topology(kafka.address, [stream])).stdout
    assert "1 of 1 sampled record(s): none of the listed readers" in checked
    assert "keeps a key's old value when the stream filters out a newer one" in checked
