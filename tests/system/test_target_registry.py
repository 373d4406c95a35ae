"""`target.schemas` and `copy-schemas`: the mirrors get the ids of another registry."""

import pytest

from harness import eventually, hermes
from harness.apicurio import Apicurio
from harness.kafka import Record
from harness.registry import Registry

PRICE = {"type": "record", "name": "Price", "fields": [{"name": "number", "type": "long"}]}
TAXED = PRICE | {"fields": [*PRICE["fields"], {"name": "tax", "type": "long"}]}
PROTO = 'syntax = "proto3"; message Contact { string name = 1; }'


def number(value):
    return value.to_bytes(4, "big")


def framed(id, rest=b"\2"):
    return b"\0" + number(id) + rest


@pytest.fixture
def target():
    """Its first ids are taken by other schemas."""
    registry = Registry()
    for id in range(1, 11):
        registry.register("planted", id, id, PRICE | {"name": f"Planted{id}"})
    yield registry
    registry.close()


@pytest.fixture
def translating(kafka, product, name, registry, target):
    def make(stream=None, **on_target):
        keys = {"brokers": kafka.address, "schemas": {"registry": target.url} | on_target}
        streams, schemas = (
            [{"from": name} | (stream or {})],
            {"registry": registry.url, "not_found_grace": "0s"},
        )
        return product.topology(kafka.address, streams, target=keys, schemas=schemas)

    return make


@pytest.mark.parametrize("style", ["bare", "confluent", "original"])
def test_every_way_to_name_a_schema_gets_the_targets_numbers(
    kafka, product, name, registry, translating, style
):
    registry.register(name, 3, 7, hermes.SCHEMA)
    datum = hermes.datum(1, hermes.now())
    records = [
        Record(datum, headers=[("sv", number(3))]),
        Record(framed(7, datum)),
        Record(framed(3, datum)),
        Record(framed(7, datum), headers=[("sid", b"7")]),
        Record(datum, headers=[("__value_schema_id", framed(7, b""))]),
        Record(None, headers=[("sv", number(99))]),
    ]
    kafka.produce(kafka.create(name), records)
    topology = translating({"output": {"value": style}})
    assert "copy-schemas" in product.call("check", topology, status=1).stdout
    assert "Add --apply" in product.call("copy-schemas", topology).stdout
    product.call("copy-schemas", topology, "--apply")
    product.backfill(topology)

    *mirrored, deletion = kafka.read(f"{name}.mirror")
    assert {(it.header("sv"), it.header("sid")) for it in mirrored} == {(number(1), number(11))}
    assert deletion.header("sv") is None
    payload = hermes.avro_payload(1)
    assert [it.value for it in mirrored] == {
        "bare": [payload] * 5,
        "confluent": [framed(11, payload)] * 5,
        "original": [datum, framed(11, datum), framed(1, datum), framed(11, datum), datum],
    }[style]
    assert mirrored[4].header("__value_schema_id") == (None if style == "confluent" else framed(11, b""))
    assert product.json("verify", topology, "--complete")["proofs"][name]["schemas"] == {"state": "holds"}


def test_a_copy_changes_only_ids_and_only_where_it_is_known_to_be_framed(
    kafka, product, name, registry, target, translating
):
    registry.register("Contact", 1, 5, PROTO, schemaType="PROTOBUF")
    headers = [("a", b"1"), ("a", None)]
    records = [Record(framed(5, b"\0\x0a\x01x"), b"\0\0\0\0\5", headers), Record(framed(6))]
    records.append(Record(b"\x0a\x01x", headers=[("__value_schema_id", framed(5, b"\0"))]))
    kafka.produce(kafka.create(name), records)
    unframed = translating({"mode": "copy", "to": "{topic}.raw", "dead_letters": "{topic}.raw.dlq"})
    product.call("copy-schemas", unframed, "--apply")
    assert "not known to be framed" in product.call("check", unframed).stdout

    topology = translating({"mode": "copy", "subject": "Contact"})
    product.backfill(topology)
    prefixed, with_header = kafka.read(f"{name}.mirror")
    assert (prefixed.key, prefixed.value, prefixed.headers[:-1]) == (
        records[0].key,
        framed(11, b"\0\x0a\x01x"),
        headers,
    )
    assert (with_header.value, with_header.headers[0]) == (
        b"\x0a\x01x",
        ("__value_schema_id", framed(11, b"\0")),
    )
    assert [it.header("__streams.errors.exception") for it in kafka.read(f"{name}.dlq")] == [
        b"unknown_schema"
    ]
    assert product.json("verify", topology)["totals"]["mirrored"] == 2
    assert target.entries[-1]["schemaType"] == "PROTOBUF"


@pytest.mark.parametrize("registers", [False, True])
def test_a_later_version_waits_until_the_target_has_it(
    kafka, product, name, registry, target, translating, registers
):
    registry.register(f"{name}-value", 1, 1, PRICE)
    kafka.produce(kafka.create(name), [Record(framed(1))])
    topology = translating({"mode": "copy"}, register=registers)
    product.call("copy-schemas", topology, "--apply")
    running = product.run(topology)
    kafka.await_records(f"{name}.mirror", 1)

    registry.register("another.Record", 1, 2, TAXED)
    kafka.produce(name, [Record(framed(2, b"\2\4")), Record(framed(1))])
    if not registers:
        eventually(
            lambda: "copy-schemas" in running.log and running.metric("partition_paused", cause="schema")
        )
        assert len(kafka.read(f"{name}.mirror")) == 1
        product.call("copy-schemas", topology, "--apply")
    assert [it.value[4] for it in kafka.await_records(f"{name}.mirror", 3)] == [11, 12, 11]
    assert kafka.read(f"{name}.dlq") == []


def test_ids_are_kept_where_the_registry_imports_and_references_come_first(
    kafka, product, name, registry, target, translating
):
    target.mode, registry.levels[f"{name}-value"] = "READWRITE", "FULL"
    registry.register("Price", 2, 3, PRICE)
    references = [{"name": "Price", "subject": "Price", "version": 2}]
    registry.register(f"{name}-value", 4, 40, '"Price"', references=references)
    registry.register(f"{name}-value", 6, 41, TAXED)
    kafka.create(name)
    topology = translating({"mode": "copy"})
    product.call("copy-schemas", topology)
    assert len(target.entries) == 10

    subjects = product.json("copy-schemas", topology, "--apply")["subjects"]
    places = {
        it["subject"]: [(at["target_version"], at["target_id"]) for at in it["versions"]] for it in subjects
    }
    assert places == {"Price": [(1, 11)], f"{name}-value": [(4, 40), (6, 41)]}
    assert target.entries[11]["references"] == [references[0] | {"version": 1}]
    assert (target.modes, target.levels) == ({}, {f"{name}-value": "FULL"})
    assert "Registered 0" in product.call("copy-schemas", topology, "--apply").stdout


def test_a_conflict_is_named_and_nothing_there_changes(kafka, product, name, registry, target, translating):
    registry.register(f"{name}-value", 1, 1, PRICE)
    target.register(f"{name}-value", 1, 11, TAXED)
    kafka.create(name)
    printed = product.call("copy-schemas", translating({"mode": "copy"}), "--apply", status=1).stdout
    assert "its version 1 on the target is no schema of the source's" in printed and len(target.entries) == 11


@pytest.mark.parametrize("id, status", [(1, 1), (11, 0)], ids=["changed", "kept"])
def test_framed_keys_need_their_ids(kafka, product, name, registry, translating, id, status):
    registry.register(f"{name}-key", 1, id, PRICE)
    kafka.produce(kafka.create(name), [Record(b"value", framed(id))])
    topology = translating({"mode": "copy"})
    copied = product.call("copy-schemas", topology, "--apply", status=status).stdout
    mirrored = product.backfill(topology, status=status)
    assert ("Keys never change" in copied and "Registered 0" in copied) == bool(status)
    assert ("copy-schemas" in mirrored.stdout) == bool(status)
    assert len(kafka.read(f"{name}.mirror")) == 1 - status


@pytest.mark.parametrize("id", [7, 11], ids=["changed", "kept"])
def test_a_filled_mirror_takes_another_registry_only_with_the_same_ids(
    kafka, product, name, registry, translating, id
):
    registry.register(name, 1, id, hermes.SCHEMA)
    kafka.produce(kafka.create(name), [hermes.payment(0)])
    keys = {"target": {"brokers": kafka.address}, "schemas": {"registry": registry.url}}
    product.backfill(product.topology(kafka.address, [{"from": name}], **keys))
    kafka.produce(name, [hermes.payment(1)])
    topology = translating()
    product.call("copy-schemas", topology, "--apply")
    if id != 11:
        assert "metamirror rebuild" in product.call("check", topology, status=1).stdout
        refused = product.backfill(topology, status=1)
        assert (
            "metamirror rebuild" in refused.stdout + refused.stderr and len(kafka.read(f"{name}.mirror")) == 1
        )
        product.call("rebuild", topology, "--topic", name, "--apply")
    product.backfill(topology)
    assert [it.header("sid") for it in kafka.read(f"{name}.mirror")] == [number(11)] * 2
    product.call("verify", topology, "--complete")


def test_the_proof_follows_the_targets_registry(kafka, product, name, registry, target, translating):
    registry.register(name, 1, 7, hermes.SCHEMA)
    kafka.produce(kafka.create(name), [hermes.payment(0)])
    topology = translating()
    product.call("copy-schemas", topology, "--apply")
    product.backfill(topology)

    def proof():
        return product.json("status", topology)["topics"][0]["proofs"]["schemas"]

    assert proof()["state"] == "fails"
    registry.register(name, 2, 8, TAXED)
    product.call("verify", topology, "--complete", status=1)
    assert "lacks version 2" in proof()["why"] and "copy-schemas" in proof()["remedy"]
    product.call("copy-schemas", topology, "--apply")
    product.call("verify", topology, "--resume")
    assert proof() == {"state": "holds"}

    # It is restored from elsewhere, with other ids.
    target.entries[10]["id"] = 50
    assert product.json("verify", topology, "--resume", status=1)["totals"]["altered"] == 1


def test_headers_go_with_every_request(kafka, product, name, registry, target, translating):
    registry.register(name, 1, 7, hermes.SCHEMA)
    kafka.create(name)
    target.headers = {"target-sr-cluster": "lsrc-1"}
    assert "401" in product.call("copy-schemas", translating(), status=1).stderr
    product.call("copy-schemas", translating(headers=target.headers), "--apply")


def test_each_type_of_schema_goes_from_one_apicurio_to_another(kafka, product, name):
    old, new = Apicurio(product).await_ready(), Apicurio(product).await_ready()
    schemas = {
        "avro": (PRICE, {}),
        "proto": (PROTO, {"schemaType": "PROTOBUF"}),
        "json": (
            {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"},
            {"schemaType": "JSON"},
        ),
    }
    for kind, (schema, more) in schemas.items():
        new.register(f"planted-{kind}", PRICE | {"name": f"Planted{kind}"})
        id = old.register(f"{name}.{kind}-value", schema, **more)
        kafka.produce(kafka.create(f"{name}.{kind}"), [Record(b"\0" + id + b"\2")])
    old.register(f"{name}.avro-value", TAXED)
    old.call(f"config/{name}.avro-value", {"compatibility": "BACKWARD"}, "PUT")
    topology = product.folder / "proposed.yaml"
    flags = ["--target", kafka.address, "--registry", old.url, "--target-registry", new.url, "--name", name]
    surveyed = product.json(
        "inspect", "-b", kafka.address, "--pattern", rf"{name}\..*", *flags, "--write-topology", topology
    )
    assert [(it["content_type"], it["mode"]) for it in surveyed["topics"]] == [
        (kind, "copy") for kind in ("avro", "json_schema", "protobuf")
    ]
    topology.write_text(topology.read_text().replace('to: "{topic}"', 'to: "{topic}.mirror"'))

    product.call("copy-schemas", topology, "--apply")
    assert new.call(f"subjects/{name}.avro-value/versions") == [1, 2]
    assert new.call(f"config/{name}.avro-value")["compatibilityLevel"] == "BACKWARD"
    product.backfill(topology)
    for kind in schemas:
        [source], [copy] = kafka.read(f"{name}.{kind}"), kafka.read(f"{name}.{kind}.mirror")
        old_id, new_id = (int.from_bytes(it.value[1:5]) for it in (source, copy))
        assert old_id != new_id and old.call(f"schemas/ids/{old_id}") == new.call(f"schemas/ids/{new_id}")
    product.call("verify", topology, "--complete")


@pytest.mark.parametrize("part", ["key", "value"])
def test_a_prefix_that_keeps_the_sources_id_holds_the_proof_back(
    kafka, product, name, registry, translating, part
):
    registry.register("Contact", 1, 5, PROTO, schemaType="PROTOBUF")
    record = Record(b"plain", framed(5, b"\0")) if part == "key" else Record(framed(5, b"\0"))
    kafka.produce(kafka.create(name), [record])
    topology = translating({"mode": "copy"})
    product.backfill(topology)
    product.call("verify", topology)
    proof = product.json("status", topology)["topics"][0]["proofs"]["schemas"]
    assert proof["state"] == "unknown" and f"a {part} begins like the id" in proof["why"]


def test_a_copy_leaves_other_teams_headers_of_hermes_names_alone(kafka, product, name, translating):
    kafka.produce(kafka.create(name), [Record(b"{}", headers=[("sid", b"48213")])])
    product.backfill(translating({"mode": "copy"}))
    assert [it.header("sid") for it in kafka.read(f"{name}.mirror")] == [b"48213"]
