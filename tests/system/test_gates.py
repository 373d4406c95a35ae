"""No gate passes without its proofs, and the steps that `status` offers lead to the end."""

import json
import shlex
import threading

from confluent_kafka import Consumer, TopicPartition

from harness import eventually, hermes
from harness.kafka import FOREVER, TABLE, Record

QUICKLY = ("--quiet-for", "1s")


def missing(product, topology):
    """The state of each proof of the one topic that does not hold."""
    [topic] = product.json("status", topology)["topics"]
    return {name: proof["state"] for name, proof in topic["proofs"].items() if proof["state"] != "holds"}


def promoted(kafka, product, name, **stream):
    kafka.produce(kafka.create(name, config=FOREVER), hermes.orders(10))
    topology = product.topology(kafka.address, [{"from": name} | stream])
    product.backfill(topology)
    product.call("promote", topology, *QUICKLY, "--apply")
    assert missing(product, topology) == {}
    return topology


def test_the_offered_steps_lead_from_a_messy_start_to_the_end(kafka, product, name, monkeypatch):
    monkeypatch.chdir(product.folder)
    orders, table, empty = topics = [f"{name}.{kind}" for kind in ("orders", "table", "empty")]
    kafka.create(orders, 2, FOREVER)
    kafka.create(table, config=TABLE)
    kafka.create(empty)
    kafka.create(f"{orders}.mirror", 2, {"retention.ms": 86_400_000})
    kafka.produce(orders, [*hermes.orders(10, 2), hermes.broken_order(10)])
    kafka.produce(table, hermes.orders(5))
    kafka.commit(f"{name}-app", orders, {0: 2})
    kafka.commit(f"{name}-app", table, {0: 1})
    topology = product.topology(kafka.address, [{"from": topics}])

    taken = []
    while steps := [t["next"] for t in product.json("status", topology)["topics"] if t["next"] != "done"]:
        step, words = steps[0], shlex.split(steps[0], comments=True)[1:]
        if step == "wait":
            continue
        assert step not in taken, taken
        taken.append(step)
        if not words:
            assert "dead-letters dismiss" in step
            product.call("dead-letters", "dismiss", topology, "--note", "junk")
        elif words[0] == "run":
            mirror = product.run(*words[1:])
            eventually(lambda: all(kafka.has_committed_all(name, topic) for topic in (orders, table)))
        else:
            quickly = QUICKLY if words[0] == "promote" else ()
            product.call(*words, *quickly, status=1 if "replay" in words else 0)
        if "then delete the sources" in step:
            kafka.delete_all(topics)

    assert len(taken) == 6, taken
    report = json.loads((product.folder / "audit.json").read_text())
    assert (report["ok"], report["totals"]["mirrored"], sorted(report["proofs"])) == (
        True,
        15,
        sorted(topics),
    )
    assert kafka.committed(f"{name}-app", f"{orders}.mirror") == {0: 2, 1: 0}
    assert kafka.committed(f"{name}-app", f"{table}.mirror") == {0: 1}
    eventually(
        lambda: mirror.metric("proofs", state="holds") == 24 and not mirror.metric("topic_unavailable")
    )
    product.call("check", topology)


def test_a_mirror_that_keeps_less_passes_no_gate_unless_the_topology_asks_for_that(kafka, product, name):
    topology = promoted(kafka, product, name)
    kafka.configure(f"{name}.mirror", "retention.ms", "86400000")
    eventually(lambda: missing(product, topology) == {"keeps": "fails"})
    product.call("status", topology, "--require", "retirable", status=1)
    assert "set retention.ms=-1" in product.call("verify", topology, "--complete", status=1).stdout
    assert "less than its source" in product.call("promote", topology, *QUICKLY, status=1).stdout
    kafka.commit(f"{name}-app", name, {0: 1})
    assert "less than its source" in product.plan(topology, f"{name}-app", status=1)["refusals"][0]

    asked = product.topology(kafka.address, [{"from": name}], topics={"config": {"retention.ms": 86_400_000}})
    product.call("verify", asked, "--complete", "--report", product.folder / "audit.json")
    assert json.loads((product.folder / "audit.json").read_text())["topics_config"] == {
        "retention.ms": "86400000"
    }
    again = product.call("verify", asked, "--report", product.folder / "audit.json", status=2)
    assert "--overwrite" in again.stderr


def test_a_mirror_whose_start_has_passed_an_owed_record_is_not_retirable_nor_done(kafka, product, name):
    topology = promoted(kafka, product, name)
    kafka.expire(f"{name}.mirror", before=3)
    assert missing(product, topology) == {"keeps": "fails"}
    assert "0 to 2" in product.call("verify", topology, status=1).stdout
    kafka.delete(name)
    [topic] = product.json("status", topology)["topics"]
    assert (topic["stage"], topic["lag"], topic["proofs"]["copied"]["state"]) == ("promoted", None, "unknown")


def test_a_cut_that_only_an_audit_can_judge_asks_for_one(kafka, product, name):
    kafka.produce(kafka.create(name, config=FOREVER | {"retention.bytes": 10**9}), hermes.orders(10))
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    product.call("promote", topology, *QUICKLY, "--apply")
    kafka.expire(f"{name}.mirror", before=3)
    assert missing(product, topology) == {"audited": "fails"}
    assert product.json("verify", topology, "--complete", status=1)["totals"]["lost"] == 3


def test_filtered_records_before_a_mirrors_start_are_not_owed(kafka, product, name):
    records = list(hermes.orders(5))
    records[1].headers.append(("x-test", b""))
    kafka.produce(kafka.create(name), records)
    topology = product.topology(kafka.address, [{"from": name, "drop": {"header": "x-test"}}])
    product.backfill(topology)
    kafka.expire(name, before=1)
    kafka.expire(f"{name}.mirror", before=1)
    assert "keeps" not in missing(product, topology)


def test_an_audit_lapses_with_the_streams_output(kafka, product, name):
    promoted(kafka, product, name)
    changed = product.topology(kafka.address, [{"from": name, "output": {"headers": "text"}}])
    assert missing(product, changed) == {"audited": "fails"}
    assert "10 altered" in product.call("promote", changed, *QUICKLY, "--apply", status=1).stdout

    harmless = product.topology(kafka.address, [{"from": name, "drop": {"header": "x-test"}}])
    assert product.json("promote", harmless, "--apply")["topics"][0]["state"] == "already_promoted"
    assert missing(product, harmless) == {}


def test_an_envelope_that_is_written_straight_to_the_mirror_is_a_finding(kafka, product, name):
    topology = promoted(kafka, product, name)
    kafka.produce(f"{name}.mirror", [kafka.read(f"{name}.mirror")[0], hermes.order(10)])
    totals = product.json("verify", topology, status=1)["totals"]
    assert (totals["native"], totals["wrapped"]) == (1, 1)
    assert missing(product, topology) == {"audited": "fails", "producers": "fails"}


def test_dead_letters_that_expired_unseen_are_unknown_until_somebody_vouches(kafka, product, name):
    kafka.produce(kafka.create(name), [hermes.broken_order(0), hermes.order(1)])
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    for topic in (name, f"{name}.dlq"):
        kafka.expire(topic, before=1)
    proofs = product.json("verify", topology, "--complete", status=1)["proofs"][name]
    assert proofs["letters"]["state"] == "unknown"
    vouched = product.topology(kafka.address, [{"from": name}], assume={"letters": "Test records"})
    assert (
        product.json("verify", vouched, "--complete")["proofs"][name]["letters"]["note"]
        == "assumed: Test records"
    )


def test_another_topologys_group_is_never_moved_and_counts_only_while_it_lags(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(5))
    topology = product.topology(kafka.address, [{"from": name}])
    other = product.topology(kafka.address, [{"from": name, "to": "{topic}.other"}], name=f"{name}-other")
    product.backfill(other)
    kafka.produce(name, hermes.orders(1))
    product.backfill(topology)
    assert (
        "another topology" in product.call("status", topology, "--require", "readers_moved", status=1).stdout
    )
    assert product.json("offsets", topology, "--all", "--apply")["groups"] == []
    assert "never moved" in product.plan(topology, f"{name}-other", "--apply", status=1)["refusals"][0]
    product.backfill(other)
    product.call("status", topology, "--require", "readers_moved")


def test_a_reader_that_uses_assign_is_not_moved_while_it_commits(kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(10_000))
    topology, group = product.topology(kafka.address, [{"from": name}]), f"{name}-job"
    product.backfill(topology)
    kafka.commit(group, name, {0: 1})
    stopped = threading.Event()

    def read():
        reader, offset = Consumer({"bootstrap.servers": kafka.address, "group.id": group}), 1
        while not stopped.wait(0.1):
            offset += 1
            reader.commit(offsets=[TopicPartition(name, 0, offset)], asynchronous=False)
        reader.close()

    thread = threading.Thread(target=read)
    thread.start()
    try:
        assert "still move" in product.plan(topology, group, "--apply", status=1)["refusals"][0]
    finally:
        stopped.set()
        thread.join()
    assert product.plan(topology, group, "--apply")["state"] == "moved"


def test_a_group_that_changes_its_name_moves_whole_or_says_what_stays(kafka, product, name):
    stays, group = kafka.create(f"{name}-stays"), f"{name}-app"
    for topic in (kafka.create(name), stays):
        kafka.produce(topic, hermes.orders(5))
        kafka.commit(group, topic, {0: 2})
    topology = product.topology(kafka.address, [{"from": name}])
    product.backfill(topology)
    assert product.plan(topology, group)["left_behind"] == [stays]
    renamed = ("--to-group", f"{name}-new")
    assert stays in product.plan(topology, group, *renamed, status=1)["refusals"][0]
    assert product.plan(topology, group, *renamed, "--leave-behind")["state"] == "planned"


def test_a_mended_line_keeps_what_it_leaves_out_and_letters_outlast_a_new_mirror(kafka, product, name):
    kafka.produce(kafka.create(name), [Record(hermes.broken_order(0).value, b"key", [("trace", b"t")])])
    product.backfill(product.topology(kafka.address, [{"from": name}]))
    [source] = kafka.read(name)
    kafka.create(f"{name}.new")
    topology = product.topology(kafka.address, [{"from": name, "to": "{topic}.new"}])
    line, file = {"topic": name, "partition": 0, "offset": 0, "value": "{}"}, product.folder / "mended.jsonl"

    file.write_text(json.dumps(line | {"key": "of an earlier source", "timestamp": 5}))
    assert (
        "no_dead_letter" in product.call("dead-letters", "replay", topology, "--from", file, status=1).stdout
    )
    file.write_text(json.dumps(line))
    product.call("dead-letters", "replay", topology, "--from", file)
    [mended] = kafka.read(f"{name}.new")
    assert (mended.key, mended.timestamp, mended.header("trace")) == (b"key", source.timestamp, b"t")
