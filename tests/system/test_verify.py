"""`verify` on mirrors that were damaged on purpose."""

import threading
from dataclasses import replace

import pytest

from harness import eventually, hermes
from harness.kafka import DAY, FOREVER, TABLE, Record, send

START = hermes.now() - 600_000


@pytest.fixture
def audit(kafka, product, name):
    """Mirrors 30 records, writes what `damage` makes of them to another topic, and verifies that."""

    def run(damage, *flags, status, config=None, expire=0, records=None, **keys):
        records = records or [hermes.order(number, at=START + number) for number in range(30)]
        records[20].value = records[20].value[:-5]
        kafka.produce(kafka.create(name, config=config), records)
        product.backfill(product.topology(kafka.address, [{"from": name}]))
        kafka.produce(kafka.create(f"{name}.damaged", config=config), damage(kafka.read(f"{name}.mirror")))
        if expire:
            kafka.expire(f"{name}.damaged", before=expire)
        topology = product.topology(kafka.address, [{"from": name, "to": "{topic}.damaged"}], **keys)
        report = product.json("verify", topology, *flags, status=status)
        assert {(found["topic"], found["partition"]) for found in report["findings"]} <= {(name, 0)}
        findings = [(found["kind"], found["offset"], found["mirror_offset"]) for found in report["findings"]]
        return findings, {kind: count for kind, count in report["totals"].items() if count}

    return run


def with_header(record, name, value):
    return replace(record, headers=[(key, value if key == name else old) for key, old in record.headers])


def test_missing_records_are_named(audit):
    findings, totals = audit(lambda m: m[1:7] + m[9:-1], status=1)
    assert findings == [("missing", offset, None) for offset in (0, 7, 8, 29)]
    assert totals == {"mirrored": 25, "dead_lettered": 1, "missing": 4}


def test_altered_records_are_named(audit):
    def damage(m):
        m[2] = replace(m[2], value=m[2].value.replace(b"1.10", b"1.1"))
        m[4] = replace(m[4], key=None)
        m[6] = with_header(m[6], "id", b"other")
        m[8] = replace(m[8], timestamp=m[8].timestamp + 1)
        return [*m, replace(m[10], value=b"{}")]

    findings, _ = audit(damage, status=1)
    assert findings == [*(("altered", offset, offset) for offset in (2, 4, 6, 8)), ("altered", 10, 29)]


def test_reordered_records_are_named(audit):
    findings, _ = audit(lambda m: [*m[:3], m[4], m[3], *m[6:], m[5]], status=1)
    assert findings == [("reordered", 3, 4), ("reordered", 5, 28)]


def test_duplicates_are_a_finding_only_under_exactly_once(audit, guarantee):
    status = int(guarantee == "exactly_once")
    findings, totals = audit(lambda m: m[:10] + m[8:] + m[:1], status=status, guarantee=guarantee)
    assert findings == [("duplicated", 8, 10), ("duplicated", 9, 11), ("duplicated", 0, 31)]
    assert totals == {"mirrored": 29, "dead_lettered": 1, "duplicated": 3}


def test_a_replay_of_what_was_no_dead_letter_is_a_duplicate(audit):
    def damage(m):
        return [*m, replace(m[3], headers=[*m[3].headers, ("metamirror.replay", b"d:0:0")])]

    assert audit(damage, status=1, guarantee="exactly_once")[0] == [("duplicated", 3, 29)]


def test_foreign_records_are_named(audit, name):
    def damage(m):
        sources = (f"{name}:1:3", f"{name}:0:999", "other:0:3")
        return [
            *m[:5],
            Record(b"stray"),
            *(with_header(m[3], "metamirror.source", s) for s in sources),
            *m[5:],
        ]

    assert audit(damage, status=1)[0] == [("foreign", None, offset) for offset in (5, 6, 7, 8)]


def test_what_left_the_mirror_while_the_source_must_keep_it_is_lost(audit):
    findings, totals = audit(list, status=1, expire=4)
    assert findings == [("lost", offset, None) for offset in range(4)]
    assert totals == {"mirrored": 25, "dead_lettered": 1, "lost": 4}


def test_segments_that_roll_at_other_times_are_no_loss(kafka, product, name):
    """The source keeps its old records for the new ones in their segment. The mirror really deletes them."""
    kafka.create(name, config=FOREVER)
    kafka.create(f"{name}.mirror", config={"retention.ms": DAY})
    kafka.create(f"{name}.dlq", config=FOREVER)
    topology = product.topology(kafka.address, [{"from": name}], create_topics=False)
    kafka.produce(name, hermes.orders(10, at=hermes.now() - 2 * DAY))
    product.backfill(topology)
    eventually(lambda: kafka.start(f"{name}.mirror") == 10)
    kafka.produce(name, hermes.orders(5, start=10))
    product.backfill(topology)
    kafka.configure(name, "retention.ms", DAY)

    totals = product.json("verify", topology, "--complete")["totals"]
    assert (kafka.start(name), totals["expired"], totals["mirrored"]) == (0, 10, 5)


@pytest.mark.parametrize("codec, kind", [("none", "expired"), ("zstd", "lost")])
def test_retention_by_size_excuses_only_what_the_source_could_delete_too(kafka, product, name, codec, kind):
    kafka.create(name, config={"retention.bytes": 500_000})
    kafka.produce(name, hermes.orders(100, padding=10_000), compression_type=codec)
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.expire(f"{name}.mirror", before=20)
    assert product.json("verify", topology, status=int(kind == "lost"))["totals"][kind] == 20


def test_a_late_duplicate_of_an_old_value_is_stale(audit):
    records = [replace(hermes.order(n), key=b"%d" % (n % 7)) for n in range(30)]
    records[29].value = None
    config = {"cleanup.policy": "compact"}
    findings, _ = audit(lambda m: [*m, m[1], m[2], m[-2]], status=1, config=config, records=records)
    assert [found for found in findings if found[0] != "duplicated"] == [("stale", 23, 30), ("stale", 29, 29)]


def test_a_tombstone_that_was_cleaned_before_it_was_mirrored_is_stale(kafka, product, name):
    kafka.produce(kafka.create(name, config=TABLE), hermes.orders(10))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, [Record(None, b"key-%d" % n) for n in (3, 4)])
    kafka.await_cleaning(name, lambda record: record.key == b"key-4", lambda: hermes.order(99))
    product.backfill(topology, status=1)

    findings = product.json("verify", topology, status=1)["findings"]
    assert [(found["kind"], found["offset"]) for found in findings] == [("stale", 3), ("stale", 4)]


def test_tables_that_both_sides_have_really_compacted_pass(kafka, product, name, guarantee):
    kafka.create(name, config=TABLE | {"min.compaction.lag.ms": DAY})
    kafka.create(f"{name}.mirror", config=TABLE)
    eager = {"config": {"min.compaction.lag.ms": 0}}
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee, topics=eager)
    mirror = product.run(topology)
    kafka.produce(name, [replace(hermes.order(n), key=b"%d" % (n % 20)) for n in range(200)])
    kafka.produce(name, [Record(None, b"%d" % n) for n in range(5)])

    def is_cleaned(topic):
        kafka.produce(name, [hermes.order(999)])
        product.call("verify", topology)
        return topic in kafka.topics() and {b"19", b"0"} & {r.key for r in kafka.read(topic)} == {b"19"}

    eventually(lambda: is_cleaned(f"{name}.mirror"), timeout=120)
    kafka.configure(name, "min.compaction.lag.ms", 0)
    eventually(lambda: is_cleaned(name), timeout=120)
    eventually(lambda: kafka.has_committed_all(name, name))
    mirror.stop()
    product.call("verify", topology, "--complete")


def test_complete_fails_until_everything_has_arrived(kafka, product, name):
    def verdict(topology, *flags, status):
        return product.call("verify", topology, *flags, status=status).stdout.splitlines()[-1]

    kafka.produce(kafka.create(name), [hermes.order(0), Record(b"{}")])
    topology = product.topology(kafka.address, [{"from": name}])
    assert "no committed record" in verdict(topology, status=0)
    assert "FAILED" in verdict(topology, "--complete", status=1)

    product.backfill(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    assert "0 pending, 1 open dead letter" in verdict(topology, "--complete", status=1)
    product.call("dead-letters", "replay", topology)
    assert verdict(topology, "--complete", status=0).startswith("OK: ")

    producer = kafka.producer(transactional_id=f"{name}-source")
    producer.init_transactions(60)
    producer.begin_transaction()
    send(producer, name, hermes.order(2))
    producer.flush(60)
    assert product.json("verify", topology, "--complete", status=1)["totals"]["pending"] == 1
    assert verdict(topology, status=0).startswith("OK so far")
    producer.commit_transaction(60)
    eventually(lambda: kafka.ends(name) == [4])
    product.backfill(topology)
    product.call("verify", topology, "--complete")
    product.call("verify", topology, "--complete", "--since", "1h", status=2)


def test_compaction_excuses_only_records_with_a_later_one_of_their_key(audit):
    records = [hermes.order(number) for number in range(30)]
    records[3].key, records[4].key = records[25].key, records[20].key  # 20 is a dead letter
    records[5].value = None
    config = {"cleanup.policy": "compact"}
    findings, totals = audit(lambda m: m[:3] + m[6:], status=1, config=config, records=records)
    assert (findings, totals["compacted"]) == ([("missing", 4, None), ("missing", 5, None)], 1)


def test_a_window_of_time_narrows_the_audit(audit):
    window = ("--since", START + 10, "--until", START + 18)
    findings, totals = audit(lambda m: m[:5] + m[6:12] + m[13:25], *window, status=1)
    assert (findings, totals) == ([("missing", 12, None)], {"mirrored": 7, "missing": 1})


def test_a_source_that_expired_or_was_compacted_is_no_loss(kafka, product, name):
    eager = {"cleanup.policy": "compact,delete", "segment.ms": 1, "min.cleanable.dirty.ratio": 0}
    kafka.create(name, config=eager | {"min.compaction.lag.ms": 3_600_000})
    kafka.create(f"{name}.mirror")
    kafka.produce(name, [replace(hermes.order(n, at=START + n), key=b"%d" % min(n, 5)) for n in range(10)])
    kafka.produce(name, hermes.orders(1, start=10))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.configure(name, "min.compaction.lag.ms", 0)
    eventually(lambda: len(kafka.read(name)) == 7, timeout=120, interval=1)

    again = product.topology(kafka.address, [{"from": name, "to": "{topic}.again"}], name=f"{name}-again")
    product.backfill(again)
    assert [record.source_offset for record in kafka.read(f"{name}.again")] == [0, 1, 2, 3, 4, 9, 10]
    kafka.expire(name, before=2)
    totals = product.json("verify", topology)["totals"]
    assert (totals["mirrored"], totals["expired"], totals["compacted"]) == (5, 2, 4)


def test_it_runs_beside_a_live_mirror(kafka, product, name, guarantee):
    kafka.create(name, 2)
    streams = [{"from": name, "drop": [{"metadata": "id", "matches": ".*7"}]}]
    topology = product.topology(kafka.address, streams, guarantee=guarantee, commit_interval="50ms")
    product.run(topology).await_ready()
    done = threading.Event()

    def load():
        while not done.wait(0.02):
            kafka.produce(name, [*hermes.orders(20, 2), hermes.broken_order(0)])

    loader = threading.Thread(target=load)
    loader.start()
    try:
        eventually(lambda: product.json("verify", topology)["totals"]["filtered"] > 40)
    finally:
        done.set()
        loader.join()


def test_a_dead_letter_that_no_replay_would_send_is_not_open(kafka, product, name):
    def open_letters(**keys):
        topology = product.topology(kafka.address, [{"from": name} | keys])
        return product.json("verify", topology)["open_dead_letters"]

    records = [Record(b"{}", b"twice"), Record(b"{}", b"twice"), Record(b"{}", b"junk", [("junk", b"1")])]
    kafka.produce(kafka.create(name, config={"cleanup.policy": "compact"}), records)
    product.backfill(product.topology(kafka.address, [{"from": name, "on_missing_id": "dead_letter"}]))
    assert open_letters() == 2
    assert open_letters(drop=[{"header": "junk"}]) == 1


def test_a_replay_explains_the_value_that_compaction_removed_for_it(kafka, product, name):
    kafka.produce(kafka.create(name), [hermes.order(1), Record(b"{}", b"key-1"), hermes.order(2)])
    kafka.create(f"{name}.mirror", config={"cleanup.policy": "compact,delete"})
    asked, strict = {"config": {"cleanup.policy": "compact,delete"}}, {"on_missing_id": "dead_letter"}
    product.backfill(product.topology(kafka.address, [{"from": name} | strict], topics=asked))
    topology = product.topology(kafka.address, [{"from": name}], topics=asked)
    product.call("dead-letters", "replay", topology)
    kafka.expire(f"{name}.mirror", before=1)
    unasked = product.topology(kafka.address, [{"from": name}])
    assert product.json("verify", unasked, status=1)["totals"]["lost"] == 1
    totals = product.json("verify", topology, "--complete")["totals"]
    assert (totals["compacted"], totals["replayed"], totals["mirrored"]) == (1, 1, 1)
