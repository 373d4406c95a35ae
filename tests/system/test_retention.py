"""A mirror keeps what its source keeps, and a dead letter is kept until it has ended."""

from harness import hermes
from harness.kafka import DAY, Record

QUICKLY = ("--quiet-for", "1s")


def test_a_mirror_follows_its_source_upwards_until_it_is_promoted(kafka, product, name):
    kafka.produce(kafka.create(name, config={"retention.ms": DAY}), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}])

    def mirror_days_with(source_days):
        kafka.configure(name, "retention.ms", source_days * DAY)
        product.backfill(topology)
        return int(kafka.settings(f"{name}.mirror")["retention.ms"]) // DAY

    assert [mirror_days_with(days) for days in (1, 30, 2)] == [1, 30, 30]
    product.call("promote", topology, *QUICKLY, "--apply")
    assert mirror_days_with(60) == 30


def test_a_size_limit_has_room_for_the_headers(kafka, product, name):
    limit, mirror = 10_000_000, f"{name}.mirror"
    kafka.create(name, config={"retention.bytes": limit})
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    assert int(kafka.settings(mirror)["retention.bytes"]) == 1.5 * limit

    kafka.produce(name, [Record(b"{}", headers=[("id", b"%d" % n)]) for n in range(1000)])
    product.backfill(topology)
    assert int(kafka.settings(mirror)["retention.bytes"]) > 3 * limit
    product.call("verify", topology, "--complete")


def test_letters_that_vanished_while_open_hold_the_gates_until_they_are_given_up(kafka, product, name):
    letters, report = f"{name}.dlq", product.folder / "audit.json"
    kafka.produce(kafka.create(name), [hermes.broken_order(0), *hermes.orders(3, start=1)])
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    assert kafka.settings(letters)["retention.ms"] == "-1"
    kafka.configure(letters, "retention.ms", 30 * DAY)
    assert "retention.ms" in product.call("status", topology).stdout

    kafka.expire(name, before=1)
    kafka.expire(letters, before=1)
    assert "dismiss" in product.call("promote", topology, *QUICKLY, "--apply", status=1).stdout
    product.call("verify", topology, "--complete", status=1)
    product.call("dead-letters", "dismiss", topology, "--note", "nobody misses it")
    product.call("promote", topology, *QUICKLY, "--apply")
    product.call("verify", topology, "--complete", "--report", report)
    assert "nobody misses it" in report.read_text()


def test_letters_that_vanished_with_their_topic_hold_the_gates_too(kafka, product, name, guarantee):
    kafka.produce(kafka.create(name), [hermes.broken_order(0), *hermes.orders(3, start=1)])
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)
    product.backfill(topology)
    kafka.expire(name, before=1)
    kafka.delete(f"{name}.dlq")
    product.backfill(topology)

    assert "dismiss" in product.call("verify", topology, "--complete", status=1).stdout
    product.call("promote", topology, *QUICKLY, "--apply", status=1)
    product.call("dead-letters", "dismiss", topology, "--note", "nobody misses it")
    product.call("promote", topology, *QUICKLY, "--apply")


def test_a_mirror_takes_the_larger_records_that_its_source_has_come_to_allow(kafka, product, name):
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}])
    product.backfill(topology)
    kafka.configure(name, "max.message.bytes", 5_000_000)
    kafka.produce(name, [hermes.order(0, padding=2_000_000)])
    product.backfill(topology)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0]
