"""What a new owner of a partition writes again, and what it does not."""

from harness import eventually, hermes
from harness.product import Product

SHORT_SESSION = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 500}


def crash_before_committing(kafka, product: Product, name, count=1000):
    """Mirrors all, with every tenth a dead letter, and leaves the group's offsets at 0."""
    records = [hermes.order(n, n % 2) if n % 10 else hermes.broken_order(n, n % 2) for n in range(count)]
    kafka.produce(kafka.create(name, 2), records)
    topology = product.topology(kafka.address, [{"from": name}], SHORT_SESSION, commit_interval="1h")
    first = product.run(topology)
    eventually(lambda: first.metric("records_total") == count)
    first.kill()
    assert kafka.committed(name, name) == {0: 0, 1: 0}
    return topology


def written(kafka, name):
    return len(kafka.read(f"{name}.mirror")), len(kafka.read(f"{name}.dlq"))


def await_no_members(kafka, group):
    eventually(lambda: not kafka.admin.describe_consumer_groups([group])[group].result(60).members)


def test_after_a_crash_nothing_is_written_again(kafka, product, name, guarantee):
    crash_before_committing(kafka, product, name)
    kafka.produce(name, hermes.orders(10, 2, start=1000))
    second = product.run(product.topology(kafka.address, [{"from": name}], guarantee=guarantee))
    eventually(lambda: second.metric("records_total") == 1010)
    assert second.metric("saved_writes_total") == 1000
    assert written(kafka, name) == (910, 100)


def test_after_a_reset_records_are_mirrored_again(kafka, product, name):
    topology = crash_before_committing(kafka, product, name)
    await_no_members(kafka, name)
    kafka.commit(name, name, {0: 0, 1: 0})
    product.backfill(topology)
    assert written(kafka, name) == (1800, 200)


def test_a_changed_topology_skips_nothing(kafka, product, name):
    crash_before_committing(kafka, product, name)
    product.backfill(product.topology(kafka.address, [{"from": name, "output": {"headers": "text"}}]))
    rewritten = [record for record in kafka.read(f"{name}.mirror") if record.header("messageId")]
    assert len(rewritten) == 900
