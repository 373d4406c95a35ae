"""Credentials in topologies and in records stay out of what people see."""

from harness import eventually, hermes
from harness.kafka import Record

SECRET = "s3cr3t-word"


def test_the_query_of_a_url_reaches_no_log_and_no_page(kafka, product, name, registry):
    registry.outage = 401
    kafka.produce(kafka.create(name), [hermes.payment(1)])
    schemas = {"registry": f"{registry.url}/?api_key={SECRET}"}
    topology = product.topology(kafka.address, [{"from": name}], schemas=schemas)
    checked, run = product.call("check", topology, status=1), product.run(topology)
    eventually(lambda: "401" in run.log)
    assert SECRET not in checked.stdout + checked.stderr + run.log + run.get("/status.json")[1]


def test_credentials_in_records_are_masked_and_their_files_are_private(kafka, product, name):
    headers = [("h-Authorization", f"Bearer {SECRET}".encode())]
    records = [Record(record.value, None, headers) for record in (hermes.order(0), hermes.broken_order(1))]
    kafka.produce(kafka.create(name), records)
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)

    dump, export = product.folder / "dump.jsonl", product.folder / "export.jsonl"
    inspected = product.call("inspect", "--brokers", kafka.address, name, "--dump", dump).stdout
    listed = product.call("dead-letters", "list", topology, "--show", "1").stdout
    assert "h-Authorization" in listed and SECRET not in inspected + listed
    product.call("dead-letters", "export", topology, export)
    for path in (dump, export):
        assert SECRET in path.read_text() and path.stat().st_mode & 0o777 == 0o600


def test_a_blank_before_the_protocol_does_not_turn_tls_off(kafka, product, name):
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}], {"security.protocol": " SSL"})
    assert "TLS" in product.call("check", topology, status=1).stdout
