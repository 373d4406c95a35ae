"""Bad records, bad topics and outages stay where they are, and no gap is silent."""

import pytest

from harness import eventually, free_port, hermes, wire
from harness.kafka import FOREVER, OwnKafka, Record
from harness.product import accept_token


def reasons(kafka, topic):
    return [(r.source_offset, r.header("__streams.errors.exception").decode()) for r in kafka.read(topic)]


def first_copies(records):
    return list(dict.fromkeys(hermes.numbers(records)))


def test_records_that_the_mirror_is_known_to_refuse_become_dead_letters(kafka, product, name, guarantee):
    kafka.create(name, config={"message.timestamp.after.max.ms": 2**63 - 1})
    kafka.create(f"{name}.mirror", config={"cleanup.policy": "compact", "max.message.bytes": 2000})
    kafka.create(f"{name}.dlq", config=FOREVER)
    records = list(hermes.orders(300))
    records[0].key = None
    records[100] = hermes.order(100, padding=1900)
    records[200] = hermes.order(200, at=hermes.now() + 10 * 86_400_000)
    kafka.produce(name, records)
    asked = {"config": {"cleanup.policy": "compact", "max.message.bytes": 2000}}
    product.backfill(product.topology(kafka.address, [{"from": name}], guarantee=guarantee, topics=asked))

    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [n for n in range(300) if n % 100]
    expected = [(0, "invalid_record"), (100, "record_too_large"), (200, "invalid_timestamp")]
    assert reasons(kafka, f"{name}.dlq") == expected


@pytest.mark.parametrize("reason", ["invalid_timestamp", "record_too_large"])
def test_the_culprit_of_a_batch_that_the_broker_rejects_is_found(kafka, product, name, guarantee, reason):
    """Neither is refused beforehand: the time is close to the limit, and the size is compressed."""
    kafka.create(name, 2)
    kafka.create(f"{name}.mirror", 2, {"message.timestamp.after.max.ms": 1000, "max.message.bytes": 30_000})
    kafka.create(f"{name}.dlq", 2, FOREVER)
    bad = (0, 500, 501, 999)
    records = list(hermes.orders(1000))
    for number in bad:
        if reason == "invalid_timestamp":
            records[number] = hermes.order(number, at=hermes.now() + 400_000)
        else:
            records[number].headers = [("noise", hermes.random_bytes(40_000))]
    kafka.produce(name, [*records, *(hermes.order(n, partition=1) for n in range(1000, 1200))])
    properties, keys = {"compression.type": "lz4"}, {"guarantee": guarantee, "create_topics": False}
    product.backfill(product.topology(kafka.address, [{"from": name}], properties, **keys))

    mirrored, letters = kafka.read(f"{name}.mirror"), reasons(kafka, f"{name}.dlq")
    if guarantee == "at_least_once":
        assert first_copies(mirrored) == [n for n in range(1200) if n not in bad]
        assert sorted(set(letters)) == [(number, reason) for number in bad]
    else:
        assert hermes.numbers(mirrored) == [n for n in range(1200) if n not in bad]
        assert letters == [(number, reason) for number in bad]


def test_a_record_too_large_for_a_dead_letter_leaves_a_pointer_that_replays(kafka, product, name):
    kafka.produce(kafka.create(name), [hermes.order(0, padding=5000), hermes.order(1)])
    for end in ("mirror", "dlq"):
        kafka.create(f"{name}.{end}", config={"max.message.bytes": 2000})
    product.backfill(product.topology(kafka.address, [{"from": name}], create_topics=False))
    [pointer] = kafka.read(f"{name}.dlq")
    assert (pointer.value, pointer.source_offset, pointer.header("metamirror.pointer")) == (None, 0, b"true")

    kafka.configure(f"{name}.mirror", "max.message.bytes", 100_000)
    product.call("dead-letters", "replay", product.topology(kafka.address, [{"from": name}]))
    assert kafka.read(f"{name}.mirror")[1].value == hermes.json_payload(0, 5000)


def test_a_dead_letter_that_cannot_be_written_halts_only_its_partition(kafka, product, name, guarantee):
    kafka.create(name, 2)
    kafka.create(f"{name}.dlq", 2, {"cleanup.policy": "compact"})
    keyless = Record(hermes.broken_order(1).value)
    kafka.produce(name, [hermes.order(0), keyless, hermes.order(2), hermes.order(3, partition=1)])
    mirror = product.run(product.topology(kafka.address, [{"from": name}], guarantee=guarantee))

    eventually(lambda: mirror.metric("partition_halted", partition=0, cause="dead_letter_refused") == 1)
    eventually(lambda: kafka.committed(name, name) == {0: 1, 1: 1})
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0, 3]


def test_header_names_of_any_bytes_are_kept(kafka, product, name):
    odd = [(b"\xff\xfe", b"1"), (b"id\0x", b"2"), (b"a\0b", None), (b"", b"")]
    kafka.produce(kafka.create(name), hermes.orders(1))
    wire.produce(kafka.address, name, hermes.order(1).value, odd)
    wire.produce(kafka.address, name, hermes.broken_order(2).value, odd)
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)

    assert wire.encode_headers([*odd, (b"id", hermes.message_id(1))]) in wire.fetch(
        kafka.address, f"{name}.mirror"
    )
    assert wire.encode_headers(odd) in wire.fetch(kafka.address, f"{name}.dlq")
    product.call("verify", topology)


def test_a_timestamp_of_zero_does_not_become_the_present(kafka, product, name):
    for topic in (name, f"{name}.mirror"):
        kafka.create(topic, config=FOREVER)
    kafka.ends(name)
    wire.produce(kafka.address, name, b"{}", [], timestamp=0)
    wire.produce(kafka.address, name, b"{}", [], timestamp=-1)
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    assert [(r.timestamp, r.header("ts")) for r in kafka.read(f"{name}.mirror")] == [
        (0, bytes(8)),
        (-1, None),
    ]
    product.call("verify", topology)


def test_the_breaker_halts_a_partition_before_it_is_all_dead_letters(kafka, product, name, guarantee):
    kafka.create(name, 2)
    kafka.produce(name, [hermes.broken_order(n) for n in range(100)])
    kafka.produce(
        name, [hermes.broken_order(n, 1) if n % 20 == 0 else hermes.order(n, 1) for n in range(200)]
    )
    breaker = {"max_dead_letters": 5, "window": 50}
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee, breaker=breaker)
    done = product.backfill(topology, status=1)

    assert f"{name}:0 is halted (breaker)" in done.stdout
    assert kafka.committed(name, name) == {0: 5, 1: 200}
    assert kafka.ends(f"{name}.mirror")[0] == 0
    assert done.stderr.count("dead letter: ") == 1


@pytest.mark.parametrize("end", ["", ".mirror"])
def test_a_deleted_topic_leaves_the_others_flowing(kafka, product, name, guarantee, end):
    doomed, other = kafka.create(f"{name}.a"), kafka.create(f"{name}.b")
    kafka.produce(doomed, hermes.orders(3))
    mirror = product.run(product.topology(kafka.address, [{"from": [doomed, other]}], guarantee=guarantee))
    eventually(lambda: mirror.metric("records_total") == 3)
    kafka.delete(doomed + end)
    if end:
        kafka.produce(doomed, hermes.orders(3, start=3))
    kafka.produce(other, hermes.orders(5))

    eventually(lambda: mirror.metric("records_total", topic=other) == 5)
    eventually(lambda: mirror.metric("partition_halted" if end else "topic_unavailable", topic=doomed) == 1)
    assert doomed + end not in kafka.topics()
    if end:
        kafka.create(doomed + end)
        eventually(lambda: mirror.metric("partition_halted", cause="mirror_recreated") == 1)
    mirror.stop()


def test_a_gap_halts_its_partition_until_it_is_accepted(kafka, product, name):
    kafka.produce(kafka.create(name, 2), hermes.orders(4, 2))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    kafka.produce(name, hermes.orders(16, 2, start=4))
    kafka.expire(name, before=7)

    mirror = product.run(topology)
    eventually(lambda: mirror.metric("partition_halted", partition=0, cause="gap") == 1)
    assert (mirror.metric("gap_start_offset"), mirror.metric("gap_records")) == (2, 5)
    age = mirror.metric("lag_seconds", partition=0)
    eventually(lambda: mirror.metric("lag_seconds", partition=0) > age + 0.5)
    eventually(lambda: kafka.committed(name, name) == {0: 2, 1: 10})
    mirror.stop()
    assert "offsets 2 to 6 left the source" in mirror.log
    report = product.json("verify", topology, status=1)
    assert (report["totals"]["lost"], report["findings"][0]["offset"]) == (5, 2)
    assert "offsets 2 to 6 left the source" in report["findings"][0]["detail"]

    accepting = product.topology(kafka.address, [{"from": name}], accept_gaps=[accept_token(mirror.log)])
    assert product.json("verify", accepting)["totals"]["skipped"] == 5
    product.backfill(accepting)
    assert [r.source_offset for r in kafka.read(f"{name}.mirror") if r.partition == 0] == [0, 1, 7, 8, 9]
    kafka.produce(name, hermes.orders(2))
    kafka.expire(name, before=11)
    assert "offsets 10 to 10 left the source" in product.backfill(accepting, status=1).stdout


@pytest.mark.parametrize("is_accepted", [False, True])
def test_retention_that_overtakes_a_running_mirror_is_noticed(kafka, product, name, registry, is_accepted):
    topic = kafka.create(f"{name}_avro")
    registry.register(name, 1, 1, hermes.SCHEMA)
    registry.outage = 503
    kafka.produce(topic, [hermes.payment(number) for number in range(10)])
    keys = {"schemas": {"registry": registry.url}, "accept_gaps": [topic] * is_accepted}
    mirror = product.run(product.topology(kafka.address, [{"from": topic}], **keys))
    eventually(lambda: mirror.metric("partition_paused", cause="schema") == 1)
    kafka.expire(topic, before=8)
    registry.outage = None

    if is_accepted:
        assert hermes.numbers(kafka.await_records(f"{topic}.mirror", 3)) == [0, 8, 9]
    else:
        eventually(lambda: mirror.metric("gap_records") == 7)
        assert hermes.numbers(kafka.read(f"{topic}.mirror")) == [0]


@pytest.mark.parametrize("while_running", [False, True])
def test_a_recreated_source_halts_until_it_is_accepted(kafka, product, name, while_running):
    kafka.produce(kafka.create(name), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}])
    mirror = product.run(topology)
    eventually(lambda: kafka.has_committed_all(name, name))
    if not while_running:
        mirror.stop()
    kafka.delete(name)
    kafka.produce(kafka.create(name), hermes.orders(2 if while_running else 5, start=10))
    if not while_running:
        mirror = product.run(topology)

    eventually(lambda: mirror.metric("partition_halted", cause="source_recreated") == 1)
    mirror.stop()
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == [0, 1, 2]
    product.backfill(
        product.topology(kafka.address, [{"from": name}], accept_gaps=[accept_token(mirror.log)])
    )
    assert hermes.numbers(kafka.read(f"{name}.mirror"))[:5] == [0, 1, 2, 10, 11]


def test_without_a_broker_it_stays_up_and_recovers(product, name, tmp_path):
    port = free_port()
    streams = [{"from": name, "to": "{topic}.a"}]
    first = product.run(product.topology(f"127.0.0.1:{port}", streams))
    streams = [{"from": name, "to": "{topic}.b"}]
    second = product.run(product.topology(f"127.0.0.1:{port}", streams, name="b", guarantee="exactly_once"))
    eventually(lambda: "Connection refused" in first.get("/readyz")[1])
    assert (first.get("/healthz")[0], first.get("/readyz")[0]) == (200, 503)

    with OwnKafka(tmp_path / "kafka", KAFKA_PORT=port) as kafka:
        kafka.produce(kafka.create(name), hermes.orders(200_000))
        for mirror in (first, second):
            eventually(lambda m=mirror: m.await_ready().metric("records_total") > 0)
        kafka.script("kill")
        for mirror in (first, second):
            eventually(lambda m=mirror: m.get("/readyz")[0] == 503)
            assert mirror.get("/healthz")[0] == 200
            eventually(lambda m=mirror: m.samples("lag_records") == [])
        first.stop()
        second.stop()


def test_a_backfill_can_be_the_first_group_of_a_cluster(product, name, tmp_path):
    with OwnKafka(tmp_path / "kafka") as kafka:
        kafka.produce(kafka.create(name), hermes.orders(1))
        product.backfill(product.topology(kafka.address, [{"from": name}]))
        assert kafka.ends(f"{name}.mirror") == [1]


def test_check_names_what_would_go_wrong(kafka, product, name, registry):
    kafka.create(f"{name}.a", 2)
    kafka.create(f"{name}.a.mirror", 1, {"message.timestamp.type": "LogAppendTime", "retention.ms": 60_000})
    kafka.create(f"{name}.b_avro")
    schemas = {"registry": registry.url}
    topology = product.topology(
        kafka.address, [{"from": [f"{name}.{e}" for e in ("a", "b_avro", "c")]}], schemas=schemas
    )
    failures = [
        line for line in product.call("check", topology, status=1).stdout.splitlines() if "FAIL" in line
    ]
    expected = ["c` does not exist", "has fewer", "LogAppendTime", "b` has no schema"]
    assert len(failures) == len(expected) and all(map(str.__contains__, failures, expected)), failures

    registry.register(f"{name}.b", 1, 1, hermes.SCHEMA)
    topology = product.topology(kafka.address, [{"from": f"{name}.b_avro"}], schemas=schemas)
    assert "`run` will create" in product.call("check", topology).stdout
    assert f"{name}.b_avro.mirror" not in kafka.topics()
    registry.outage = 500
    assert "cannot use the registry" in product.call("check", topology, status=1).stdout


def test_a_batch_that_is_damaged_on_disk_halts_its_partition_and_is_not_mirrored(product, name, tmp_path):
    with OwnKafka(tmp_path / "kafka") as kafka:
        kafka.create(name, 2)
        for start in (0, 100, 200):
            kafka.produce(name, hermes.orders(100, 2, start=start))
        segment = tmp_path / f"kafka/1/logs/{name}-0/{0:020}.log"

        def overwrite(old, new):
            with segment.open("r+b") as file:
                file.seek(file.read().index(old))
                file.write(new)

        sound, damaged = hermes.message_id(100), hermes.message_id(999)
        overwrite(sound, damaged)
        topology = product.topology(kafka.address, [{"from": name}])
        mirror = product.run(topology)
        eventually(lambda: mirror.metric("partition_halted", partition=0, cause="source_unreadable") == 1)
        eventually(lambda: kafka.committed(name, name) == {0: 50, 1: 150})
        mirror.stop()
        assert "offset 50" in mirror.log and "CRC32C" in mirror.log
        assert kafka.ends(f"{name}.mirror") == [50, 150]

        overwrite(damaged, sound)
        product.backfill(topology)
        assert sorted(hermes.numbers(kafka.read(f"{name}.mirror"))) == list(range(300))

        overwrite(sound, damaged)
        streams, token = [{"from": name, "to": "{topic}.b"}], accept_token(mirror.log)
        first, last = map(int, token.rpartition(":")[2].split("-"))
        accepted = product.topology(kafka.address, streams, name=f"{name}b", accept_gaps=[token])
        product.backfill(accepted)
        assert first == 50 and kafka.ends(f"{name}.b") == [150 - (last - first + 1), 150]
        product.call("verify", accepted, "--complete")


def test_a_backlog_does_not_starve_the_partitions_behind_it(kafka, product, name):
    """Only order is judged. The rate limit keeps the consumer's queue full, as a busy worker does."""
    depth, partitions = 4000, 6
    kafka.produce(kafka.create(name, partitions), hermes.orders(depth * partitions, partitions, padding=5000))
    kafka.create(f"{name}.mirror", partitions, {"message.timestamp.type": "LogAppendTime"})
    product.backfill(product.topology(kafka.address, [{"from": name}], memory_budget="4MiB", rate_limit=5000))

    written_at = [[] for _ in range(partitions)]
    for message in kafka.scan(f"{name}.mirror"):
        written_at[message.partition()].append(message.timestamp()[1])
    assert [len(times) for times in written_at] == [depth] * partitions
    assert max(times[depth // 4] for times in written_at) < min(times[-1] for times in written_at)
