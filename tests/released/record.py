"""Has a release carry out some small migrations, and saves all that it stored. See README.md."""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from harness import eventually, hermes, released
from harness.kafka import FOREVER, OwnKafka, Record
from harness.product import Product

INPUTS = Path(__file__).parent / "format-2"
AT = 1_750_000_000_000
YEAR_2200 = 7_258_118_400_000


def order(number, partition=0):
    return hermes.order(number, partition, AT + number)


def broken(number, partition=0):
    return replace(hermes.broken_order(number, partition), timestamp=AT + number)


def migration(kafka, product, topology):
    """Every end of a dead letter, a moved group and a promotion, under at-least-once."""
    orders, payments, folder = "migration.orders", "migration.payments_avro", topology.parent
    kafka.create(orders, 2, FOREVER | {"message.timestamp.after.max.ms": 2**63 - 1})
    for end in ("mirror", "dlq"):
        kafka.create(f"{orders}.{end}", 2, FOREVER | {"max.message.bytes": 1000})
    first = [
        replace(order(0), headers=[("trace", b"t"), ("trace", None), ("h-Tenant", b"pl")]),
        broken(1),  # It is mended.
        Record(b'{"n":2}', b"key-2", [], 0, AT + 2),  # It is replayed.
        broken(3),  # It is dismissed.
        replace(order(4), headers=[("noise", hermes.random_bytes(1000))]),  # It leaves a pointer.
        replace(order(5), timestamp=YEAR_2200),  # Its dead letter is restamped.
        Record(b'{"n":6}', b"key-6", [("x-test", b"")], 0, AT + 6),  # Its replay is filtered.
        Record(None, b"key-0", [("id", b"gone")], 0, AT + 7),
        order(8),
    ]
    kafka.produce(orders, [*first, order(9, 1), broken(10, 1), order(11, 1)])
    kafka.create(payments, config=FOREVER)
    kafka.produce(payments, [hermes.payment(number, at=AT + number) for number in range(3)])

    strict = folder / "strict.yaml"
    strict.write_text(topology.read_text().replace("drop: { header: x-test }", "on_missing_id: dead_letter"))
    product.backfill(strict)
    strict.unlink()
    product.call("dead-letters", "replay", topology, "--reason", "missing_id")
    product.call("dead-letters", "dismiss", topology, "--partition", 0, "--offset", 3, "--note", "junk")
    mended = product.folder / "mended.jsonl"
    product.call("dead-letters", "export", topology, mended, "--partition", 0, "--offset", 1)
    mended.write_text(json.dumps(json.loads(mended.read_text()) | {"value": order(1).value.decode()}))
    product.call("dead-letters", "replay", topology, "--from", mended)
    kafka.produce(orders, [order(12), order(13, 1)])
    product.backfill(topology)

    kafka.commit("migration-app", payments, {0: 2})
    product.call("offsets", topology, "--group", "migration-app", "--apply")
    kafka.produce(f"{payments}.mirror", [Record(hermes.avro_payload(3), b"key-3", [], 0, AT + 3)])
    product.call("promote", topology, "--topic", payments, "--quiet-for", "1s", "--apply")
    product.call("dead-letters", "export", topology, folder / "letters.jsonl")
    return ["migration", "migration-app"]


def transactions(kafka, product, topology):
    """Positions on the target, their copies, a late start and a synced group, under exactly-once."""
    orders = kafka.create("transactions.orders", config=FOREVER)
    kafka.produce(orders, map(order, range(2)))
    product.backfill(topology)
    kafka.produce(orders, [order(2), broken(3), order(4)])
    product.backfill(topology)
    kafka.produce(orders, map(order, range(5, 7)))
    kafka.commit("transactions-app", orders, {0: 5})
    mirror = product.run(topology)
    eventually(lambda: kafka.has_committed_all("transactions", orders))
    eventually(lambda: kafka.committed("transactions-app", f"{orders}.mirror") == {0: 3})
    mirror.stop()
    return ["transactions", "transactions-positions", "transactions-app"]


def rules(kafka, product, topology):
    """Records of which later releases make something else."""
    shutil.copy(INPUTS / "rules/schemas.json", topology.parent)
    guessed = Record(hermes.datum(0, AT), b"key-0", [], 0, AT)
    kafka.produce(kafka.create("rules.guessed_avro", config=FOREVER), [guessed])
    mixed = [
        replace(order(0), headers=[("id", b"unrelated")]),
        Record(b"\0\0\0\0\1" + hermes.datum(1, AT), b"key-1", [], 0, AT + 1),
        order(2),
    ]
    kafka.produce(kafka.create("rules.mixed", config=FOREVER), mixed)
    event = Record(b"{}", b"key-0", [("ce-specversion", b"1.0"), ("ce-id", b"event")], 0, AT)
    kafka.produce(kafka.create("rules.events", config=FOREVER), [event])
    product.backfill(topology)
    return ["rules"]


def record(kafka, story, scratch, folder):
    folder.mkdir(parents=True)
    shutil.copy(INPUTS / story.__name__ / "topology.yaml", folder)
    if story is migration:
        (folder / "payment.avsc").write_text(json.dumps(hermes.SCHEMA) + "\n")
    released.point_at(kafka, folder)
    product, topology = Product(scratch, story.__name__), folder / "topology.yaml"
    try:
        groups = story(kafka, product, topology)
        product.call("verify", topology, "--report", folder / "audit.json")
    finally:
        product.close()
    released.save(kafka, sorted(t for t in kafka.topics() if story.__name__ in t), groups, folder)
    (folder / "client.properties").unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, OwnKafka(Path(scratch) / "kafka") as own:
        for each in (migration, transactions, rules):
            record(own.with_coordinator(), each, Path(scratch), Path(sys.argv[1]) / each.__name__)
