"""Which topics are taken, how their outputs are created, and how long those keep their records."""

import json

import pytest
from confluent_kafka.admin import ConfigResource

from harness import eventually, hermes
from harness.kafka import DAY, OwnKafka, Record
from harness.product import accept_token, lines_with


def overrides(kafka, topic):
    [described] = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {key: entry.value for key, entry in described.result(60).items() if entry.source == 1}


@pytest.mark.xdist_group("scale")
def test_a_pattern_over_1000_new_topics_with_default_settings(product, name, tmp_path):
    topics = [f"shop.{number}" for number in range(1000)]
    with OwnKafka(tmp_path / "kafka") as kafka:
        for start in range(0, 1000, 250):
            kafka.create_all(topics[start : start + 250])
        # Kafka refuses `shop.0.mirror` for this name's sake.
        kafka.create("shop_0_mirror")
        producer = kafka.producer()
        for number, topic in enumerate(topics):
            producer.produce(topic, hermes.order(number).value)
        assert producer.flush(120) == 0
        topology = product.topology(kafka.address, [{"from_pattern": r"shop\..*"}])

        [failure] = lines_with("FAIL", product.call("check", topology, status=1).stdout)
        assert "cannot create `shop.0.mirror`" in failure and "collides with" in failure
        summary = product.backfill(topology, status=1).stdout
        assert "999 records" in summary and "collides with" in summary
        kafka.delete("shop_0_mirror")
        product.backfill(topology)
        assert product.json("verify", topology, "--complete")["totals"]["mirrored"] == 1000


def test_the_topics_keys_win_and_check_names_what_is_not_carried_over(kafka, product, name):
    kafka.create(name, config={"segment.bytes": 50_000_000, "retention.ms": 30 * DAY})
    topics = {"replication_factor": 1, "config": {"min.insync.replicas": 1, "retention.ms": 60 * DAY}}
    topology = product.topology(kafka.address, [{"from": name}], topics=topics)
    [warning] = lines_with("warn", product.call("check", topology).stdout)
    assert "will not get these settings of its source: segment.bytes=50000000" in warning
    product.backfill(topology)
    for output in ("mirror", "dlq"):
        assert overrides(kafka, f"{name}.{output}").items() >= {
            ("min.insync.replicas", "1"),
            ("retention.ms", str(60 * DAY)),
        }


@pytest.mark.parametrize(
    "topics, sentence",
    [
        ({"replication_factor": 3}, "only 1 broker(s) are registered"),
        ({"config": {"retention": 1}}, "Unknown topic config name: retention"),
    ],
)
def test_check_has_the_broker_judge_what_run_would_create(kafka, product, name, topics, sentence):
    topology = product.topology(kafka.address, [{"from": kafka.create(name)}], topics=topics)
    assert sentence in product.call("check", topology, status=1).stdout
    assert f"{name}.mirror" not in kafka.topics()
    assert sentence in product.backfill(topology, status=1).stdout


def test_an_old_and_strict_target_keeps_its_stronger_defaults(kafka, product, name, tmp_path):
    """Before Kafka 3.6 the limit on timestamps has another name."""
    properties = tmp_path / "broker.properties"
    properties.write_text("log.message.timestamp.difference.max.ms=3600000\nmin.insync.replicas=2\n")
    kafka.produce(kafka.create(name), hermes.orders(19, at=hermes.now() - DAY))
    with OwnKafka(tmp_path / "old", KAFKA_VERSION="2.7.2", KAFKA_NODES=2, KAFKA_PROPERTIES=properties) as old:
        topology = product.topology(kafka.address, [{"from": name}], target={"brokers": old.address})
        product.call("check", topology)
        product.backfill(topology)
        assert hermes.numbers(old.read(f"{name}.mirror")) == list(range(19))
        assert old.settings(f"{name}.mirror")["min.insync.replicas"] == "2"
        assert len(old.topics()[f"{name}.mirror"].partitions[0].replicas) == 2
        product.call("verify", topology, "--complete")


def test_a_dead_letter_outlives_its_source_record_and_a_week(kafka, product, name):
    """The old record stays in the source only for the new one in its segment."""
    old = hermes.broken_order(0)
    old.timestamp = hermes.now() - 6 * DAY
    kafka.produce(kafka.create(name), [old, hermes.order(1)])
    kafka.configure(name, "retention.ms", 3_600_000)
    limited = {"config": {"retention.ms": 3_600_000}}
    topology = product.topology(kafka.address, [{"from": name}], topics=limited)
    product.backfill(topology)

    [letter] = kafka.read(f"{name}.dlq")
    assert letter.timestamp + int(kafka.settings(f"{name}.dlq")["retention.ms"]) > hermes.now() + 6.99 * DAY
    assert letter.header("metamirror.timestamp") == b"%d" % old.timestamp
    kafka.configure(f"{name}.dlq", "retention.ms", 60_000)
    assert "dead letters would go before their source" in product.call("check", topology, status=1).stdout


def test_a_record_that_is_born_expired_is_foreseen_counted_and_lost(kafka, product, name):
    kafka.produce(kafka.create(name), [Record(hermes.envelope(0, hermes.now() - 30 * DAY))])
    topology = product.topology(kafka.address, [{"from": name, "output": {"timestamp": "received"}}])
    assert "already past the mirror's retention.ms" in product.call("check", topology).stdout
    mirror = product.run(topology)
    eventually(lambda: mirror.metric("doubtful_times_total", doubt="expired") == 1)
    eventually(lambda: kafka.start(f"{name}.mirror") == 1)
    mirror.stop()
    assert "already past the mirror's retention.ms" in mirror.log
    assert product.json("verify", topology, status=1)["totals"]["lost"] == 1


def test_a_time_in_the_wrong_unit_is_caught(kafka, product, name):
    seconds = hermes.now() // 1000
    kafka.produce(kafka.create(f"{name}.a"), [Record(hermes.envelope(0, seconds))])
    kafka.produce(kafka.create(f"{name}.b"), [Record(json.dumps({"id": "m", "at": seconds}).encode())])
    reader = {"json_pointer": {"id": "/id", "timestamp": "/at"}}
    streams = [{"from": f"{name}.a"}, {"from": f"{name}.b", "readers": [reader]}]
    topology = product.topology(kafka.address, streams)
    first, second = lines_with("warn", product.call("check", topology).stdout)
    assert "looks like seconds" in first and "timestamp_unit" in second

    mirror = product.run(topology)
    eventually(lambda: mirror.metric("doubtful_times_total", doubt="wrong_unit") == 1)
    eventually(lambda: mirror.metric("dead_letters_total", topic=f"{name}.b", reason="bad_metadata") == 1)


@pytest.mark.parametrize("is_created_again", [False, True])
def test_a_deleted_mirror_halts_every_later_run_until_it_is_accepted(
    kafka, product, name, guarantee, is_created_again
):
    kafka.produce(kafka.create(name), hermes.orders(3))
    topology = product.topology(kafka.address, [{"from": name}], guarantee=guarantee)
    product.backfill(topology)
    kafka.delete(f"{name}.mirror")
    if is_created_again:
        kafka.create(f"{name}.mirror")
    assert "lacks what was mirrored so far" in product.backfill(topology, status=1).stdout
    kafka.produce(name, hermes.orders(2, start=3))
    token = accept_token(product.backfill(topology, status=1).stdout)
    assert token in product.call("check", topology, status=1).stdout
    assert kafka.committed(name, name) == {0: 3}

    accepting = product.topology(kafka.address, [{"from": name}], guarantee=guarantee, accept_gaps=[token])
    for _ in range(2):
        product.backfill(accepting)
    assert hermes.numbers(kafka.read(f"{name}.mirror")) == list(range(5))
    kafka.delete(f"{name}.mirror")
    assert accept_token(product.backfill(accepting, status=1).stdout) != token


def test_a_mirror_that_is_replaced_under_a_running_replica_is_never_filled_out_of_order(
    kafka, product, name, guarantee
):
    mirror = f"{name}.mirror"
    kafka.produce(kafka.create(name), hermes.orders(10))

    def topology(**keys):
        return product.topology(kafka.address, [{"from": name}], guarantee=guarantee, **keys)

    run = product.run(topology(discovery_interval="1h"))
    eventually(lambda: kafka.has_committed_all(name, name))
    kafka.delete(mirror)
    kafka.create(mirror)
    kafka.produce(name, hermes.orders(2, start=10))
    eventually(lambda: run.metric("partition_halted", cause="mirror_recreated"))
    run.stop()
    assert kafka.committed(name, name) == {0: 10}

    accepting = topology(accept_gaps=[accept_token(run.log)])
    if kafka.read(mirror):
        assert "Delete it once more" in product.backfill(accepting, status=1).stdout
        kafka.delete(mirror)
    product.backfill(accepting)
    assert hermes.numbers(kafka.read(mirror)) == list(range(12))


def test_a_pattern_takes_no_output_of_any_topology_unless_it_is_listed(kafka, product, name):
    kafka.produce(kafka.create(f"{name}.a"), [hermes.order(0), hermes.broken_order(1)])
    kafka.create(f"{name}.empty")
    topologies = [
        product.topology(
            kafka.address,
            [
                {
                    "from_pattern": f"{name}.*",
                    "to": f"{{topic}}.{side}",
                    "dead_letters": f"{{topic}}.{side}-bad",
                }
            ],
            name=f"{name}-{side}",
        )
        for side in ("left", "right")
    ]
    for topology in topologies * 2:
        product.backfill(topology)
    assert len([topic for topic in kafka.topics() if topic.startswith(name)]) == 2 + 2 * 4
    assert f"leaves out `{name}.a.left`" in product.call("check", topologies[1]).stdout

    product.backfill(product.topology(kafka.address, [{"from": f"{name}.a.left"}]))
    assert hermes.numbers(kafka.read(f"{name}.a.left.mirror")) == [0]


def test_forwarded_headers_do_not_make_a_topic_an_output(kafka, product, name):
    forwarded = Record(b"{}", None, [("metamirror.source", b"elsewhere:0:7")])
    for topic in ("old", "new"):
        kafka.produce(kafka.create(f"{name}.in-{topic}"), [forwarded])
    product.backfill(product.topology(kafka.address, [{"from": f"{name}.in-old"}]))
    kafka.produce(f"{name}.in-old", [forwarded])
    topology = product.topology(kafka.address, [{"from_pattern": f"{name}.in-..."}])
    product.backfill(topology)
    assert kafka.ends(f"{name}.in-old.mirror") == [2]
    assert kafka.ends(f"{name}.in-new.mirror") == [1]
    assert product.json("verify", topology)["left_out"] == []
