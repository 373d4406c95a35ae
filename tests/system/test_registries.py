"""A real Apicurio, and what differs between registries."""

import pytest

from harness import eventually, free_port, hermes
from harness.apicurio import Apicurio
from harness.kafka import Record
from harness.oauth import start_provider
from harness.registry import DIALECTS, Registry
from test_schemas import preview

LONGER = hermes.SCHEMA | {"fields": [*hermes.SCHEMA["fields"], {"name": "more", "type": "int"}]}


def header(result, name):
    return dict(result["headers"])[name]


def test_the_avro_job_against_apicurio(kafka, product, name):
    apicurio = Apicurio(product).await_ready()
    first, second = apicurio.register(name, hermes.SCHEMA), apicurio.register(name, LONGER)
    datums = [hermes.datum(number, hermes.now()) for number in range(4)]
    records = [hermes.payment(0), Record(b"\0" + first + datums[1]), Record(datums[2] + b"\2")]
    records += [Record(datums[3] + b"\2", headers=[("sid", second)]), hermes.payment(4, version=9)]
    kafka.produce(kafka.create(name), [*records, Record(b"x", headers=[("sid", b"999")])])
    topology = product.topology(
        kafka.address, [{"from": name}], schemas={"registry": apicurio.url, "not_found_grace": "0s"}
    )
    product.call("check", topology)
    assert "unknown_schema 2" in product.backfill(topology).stdout
    mirrored = kafka.read(f"{name}.mirror")
    assert hermes.numbers(mirrored) == [0, 1, 2, 3]
    assert [record.header("sid") for record in mirrored] == [first, first, second, second]

    product.call("export-schemas", topology, product.folder / "schemas.json")
    apicurio.server.kill()
    from_file = product.topology(kafka.address, [{"from": name}], schemas={"file": "schemas.json"})
    assert product.json("verify", from_file)["totals"]["mirrored"] == 4


@pytest.mark.parametrize("as_list", [False, True])
def test_the_next_node_is_asked_when_one_fails(product, registry, as_list):
    failing = Registry()
    failing.outage = 503
    registry.register("shop.pay", 1, 9, hermes.SCHEMA)
    urls = [f"http://127.0.0.1:{free_port()}", failing.url, registry.url]
    schemas = {"registry": urls if as_list else ", ".join(urls)}
    assert preview(product, schemas, hermes.datum(5, 1000))["outcome"] == "mirrored"
    assert len(failing.requests) == 1
    failing.close()


@pytest.mark.parametrize("is_forbidden", [False, True])
def test_a_node_that_lags_or_refuses_makes_no_dead_letter(product, registry, is_forbidden):
    lagging = Registry()
    lagging.is_forbidden = is_forbidden
    registry.register("shop.pay", 1, 9, hermes.SCHEMA)
    schemas = {"registry": [lagging.url, registry.url], "not_found_grace": "0s"}
    assert preview(product, schemas, hermes.datum(5, 1000), [["sid", "9"]])["outcome"] == "mirrored"
    lagging.close()


def test_a_node_that_asks_for_a_pause_gets_it(product, registry):
    registry.outage, registry.retry_after = 429, "120"
    assert "Retry-After" in preview(product, {"registry": registry.url}, hermes.datum(5, 1000), status=1)
    assert len(registry.requests) == 1


def test_a_token_comes_from_an_oauth_provider(product):
    provider, registry = start_provider("opaque-token"), Registry("Bearer opaque-token")
    registry.register("shop.pay", 1, 9, hermes.SCHEMA)
    oauth = {
        "token_url": f"http://127.0.0.1:{provider.server_port}",
        "client_id": "app",
        "client_secret": "app-secret",
    }
    assert (
        preview(product, {"registry": registry.url} | oauth, hermes.datum(5, 1000))["outcome"] == "mirrored"
    )
    assert provider.requests == 1 < len(registry.requests)
    provider.shutdown()
    registry.close()


def test_ids_and_references_stay_within_their_context(product, registry):
    note = [{"name": "Note", "subject": "Note", "version": 1}]
    fields = [
        field | {"type": "Note"} if field["name"] == "note" else field for field in hermes.SCHEMA["fields"]
    ]
    for context, kind in [("", "double"), (":.eu:", "string")]:
        inner = {"type": "record", "name": "Note", "fields": [{"name": "text", "type": kind}]}
        registry.register(f"{context}Note", 1, 1, inner)
        registry.register(f"{context}other", 1, 2, hermes.SCHEMA | {"fields": fields}, references=note)
    registry.register(":.eu:shop.pay", 1, 3, LONGER)
    topology = product.topology("unused:9092", [{"from": "a"}], schemas={"registry": registry.url})
    product.call("export-schemas", topology, product.folder / "schemas.json")
    for source in ({"registry": registry.url}, {"file": "schemas.json"}):
        result = preview(product, source | {"subject": ":.eu:{name}"}, hermes.datum(5, 1000), [["sid", "2"]])
        assert header(result, "id").encode() == hermes.message_id(5)


def test_nothing_is_missed_where_listings_are_cut(product, registry):
    registry.listing_limit = 500
    for number in range(1, 503):
        registry.register("shop.pay", number, number, hermes.SCHEMA, deleted=number == 7)
        registry.register(f"other-{number}", 1, 1000 + number, hermes.SCHEMA)
    result = preview(product, {"registry": registry.url}, hermes.datum(5, 1000), [["sv", "502"]])
    assert header(result, "sid") == {"base64": "AAAB9g=="}
    topology = product.topology("unused:9092", [{"from": "a"}], schemas={"registry": registry.url})
    assert "1,004 schema" in product.call("export-schemas", topology, product.folder / "schemas.json").stdout


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_refusal_makes_no_dead_letter_and_an_unknown_id_does(kafka, product, name, registry, dialect):
    registry.dialect, registry.is_forbidden = dialect, True
    registry.register(name, 1, 1, hermes.SCHEMA)
    kafka.produce(kafka.create(name), [hermes.payment(0), Record(b"x", headers=[("sid", b"999")])])
    schemas = {"registry": registry.url, "not_found_grace": "0s"}
    mirror = product.run(product.topology(kafka.address, [{"from": name}], schemas=schemas))
    eventually(lambda: mirror.metric("partition_paused", cause="schema") == 1 and len(registry.requests) > 1)
    registry.is_forbidden = False
    assert [letter.source_offset for letter in kafka.await_records(f"{name}.dlq", 1)] == [1]
    assert hermes.numbers(kafka.await_records(f"{name}.mirror", 1)) == [0]


def test_an_empty_map_keeps_a_datum_from_looking_like_a_prefix(kafka, product, name, registry):
    registry.register(name, 1, 1, hermes.SCHEMA | {"fields": hermes.SCHEMA["fields"][::-1]})
    rest = hermes.string(b"note") + hermes.long(7)
    with_id = b"\2\2\x12messageId" + hermes.string(hermes.message_id(1)) + b"\0"
    kafka.produce(
        kafka.create(name), [Record(start + rest, headers=[("sv", b"1")]) for start in (with_id, b"\0")]
    )

    topology = product.topology(kafka.address, [{"from": name}], schemas={"registry": registry.url})
    assert "warn" not in product.call("check", topology).stdout
    product.backfill(topology)
    assert [record.value for record in kafka.read(f"{name}.mirror")] == [b"\2\0" + rest] * 2
    product.call("verify", topology, "--complete")
