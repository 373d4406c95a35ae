"""`verify` and `offsets` on mirrors that are made from seeds. Each partition is one case."""

import os
import random
from dataclasses import replace

import pytest

from harness import hermes
from harness.kafka import Record

SEED = int(os.environ.get("SEED", 1))
CASES = 42
WRONG = ("missing", "lost", "stale", "altered", "reordered", "foreign")


def source_records(rng, partition, is_table):
    """The first record has a key of its own, and the last two change a key that had a value."""
    records = []
    for number in range(rng.randrange(12, 40)):
        record = replace(hermes.order(number, partition), key=b"%d" % rng.randrange(8))
        if is_table and number > 3 and rng.random() < 0.15:
            record.value = None
        elif number > 3 and rng.random() < 0.1:
            record = replace(hermes.broken_order(number, partition), key=b"broken-%d" % number)
        records.append(record)
    records[0].key = b"first"
    last = [replace(hermes.order(number, partition), key=b"last") for number in (98, 99)]
    if is_table and rng.random() < 0.5:
        last[1].value = None
    return records + last


def mirror_cases(kafka, product, name, rng, is_table):
    """Mirrors a source, and returns each partition's mirror records."""
    config = {"cleanup.policy": "compact"} if is_table else {}
    kafka.create(name, CASES, config)
    kafka.create(f"{name}.made", CASES, config)
    kafka.produce(name, [r for case in range(CASES) for r in source_records(rng, case, is_table)])
    product.backfill(product.topology(kafka.address, [{"from": name}]))
    mirrored = kafka.read(f"{name}.mirror")
    return [[record for record in mirrored if record.partition == case] for case in range(CASES)]


def with_retries(rng, records):
    """As after crashes: a run is written again, from some record up to where it had got."""
    written = []
    for index, record in enumerate(records):
        written.append(record)
        if rng.random() < 0.1:
            written += records[rng.randrange(index + 1) : index + 1]
    return written


def damage(rng, kind, records, is_table):
    """Returns the records, and how many to cut from their start."""
    # Compaction may remove any other record of a table, so only these must be there.
    last_of_key = {record.key: index for index, record in enumerate(records)}
    needed = sorted(last_of_key.values()) if is_table else range(len(records))
    at = rng.choice([index for index in needed if records[index].value])
    match kind:
        case "drop":
            return records[:at] + records[at + 1 :], 0
        case "alter":
            field, value = rng.choice([("value", b"{}"), ("key", b"other"), ("timestamp", hermes.now() + 9)])
            return [*records[:at], replace(records[at], **{field: value}), *records[at + 1 :]], 0
        case "swap":
            at = rng.randrange(len(records) - 1)
            return [*records[:at], records[at + 1], records[at], *records[at + 2 :]], 0
        case "double":
            return [*records, records[-2] if is_table else records[at]], 0
        case "cut":
            return records, rng.randrange(1, len(records) + 1)
        case "recreate":
            return records[rng.randrange(1, len(records) + 1) :], 0
        case "revive":
            return [*records, rng.choice([records[-2], replace(records[-2], headers=[])])], 0


@pytest.mark.parametrize("is_table", [False, True], ids=["plain", "compacted"])
def test_verify_fails_on_every_damaged_mirror_and_on_no_sound_one(kafka, product, name, is_table, guarantee):
    rng = random.Random(f"{SEED} {is_table} {guarantee}")
    is_strict = guarantee == "exactly_once"
    kinds = ["drop", "alter", "swap", "cut", "recreate", None, None]
    kinds += ["double", "revive"] if is_strict or is_table else []
    damaged, made, cuts = {}, [], {}
    for case, records in enumerate(mirror_cases(kafka, product, name, rng, is_table)):
        if kind := kinds[case % len(kinds)]:
            damaged[case] = kind
            records, cuts[case] = damage(rng, kind, records, is_table)
        elif not is_strict:
            records = with_retries(rng, records)
        made += records
    kafka.produce(f"{name}.made", made)
    # Kafka deletes no records on request from a topic that is only compacted.
    kafka.configure(f"{name}.made", "cleanup.policy", "compact,delete" if is_table else "delete")
    for case, count in cuts.items():
        if count:
            kafka.expire(f"{name}.made", before=count, partition=case)

    topology = product.topology(kafka.address, [{"from": name, "to": "{topic}.made"}], guarantee=guarantee)
    report = product.json("verify", topology, status=1)
    wrong = (*WRONG, "duplicated") if is_strict else WRONG
    failed = {found["partition"] for found in report["partitions"] if any(found[kind] for kind in wrong)}
    assert {case: damaged.get(case) for case in failed ^ damaged.keys()} == {}


def test_a_moved_group_never_skips_a_record(kafka, product, name):
    rng, group, made = random.Random(SEED), f"{name}-app", f"{name}.made"
    records = []
    for case, mirrored in enumerate(mirror_cases(kafka, product, name, rng, is_table=False)):
        mirrored = with_retries(rng, mirrored)
        dead = sorted(set(range(mirrored[-1].source_offset)) - {r.source_offset for r in mirrored})
        for offset in dead[: rng.randrange(3)]:
            headers = [
                ("metamirror.source", f"{name}:{case}:{offset}".encode()),
                ("metamirror.replay", "d:0:0"),
                ("metamirror.mended", "true"),
            ]
            after = next(index for index, r in enumerate(mirrored) if r.source_offset > offset)
            mirrored.insert(rng.randint(after, len(mirrored)), Record(b"{}", None, headers, case))
        for _ in range(rng.choice([0, 0, 3])):
            mirrored.insert(rng.randint(0, len(mirrored)), Record(b"native", partition=case))
        records += mirrored
    kafka.produce(made, records)
    topology = product.topology(kafka.address, [{"from": name, "to": "{topic}.made"}])
    logs = [[] for _ in range(CASES)]
    for record in kafka.read(made):
        logs[record.partition].append(None if record.value == b"native" else record.source_offset)
    ends = kafka.ends(name)

    def set_back(move, replaced):
        """What the group had read past its new offset, which `--overwrite` adds to the repeats."""
        return max(0, replaced.get(move["partition"], 0) - move["to_offset"])

    for _ in range(3):
        replaced = kafka.committed(group, made)
        kafka.commit(group, name, {case: rng.randint(0, end) for case, end in enumerate(ends)})
        plan = product.plan(topology, group, "--overwrite", "--apply")
        assert kafka.committed(group, made) == {
            move["partition"]: move["to_offset"] for move in plan["moves"]
        }
        for move, log in zip(plan["moves"], logs, strict=True):
            gets, unread = log[move["to_offset"] :], set(range(move["from_offset"], ends[move["partition"]]))
            assert gets.count(None) == log.count(None)
            assert unread - set(gets) == set(move["unseen_dead_letters"]["offsets"]) == unread - set(log)
            again = len(gets) - gets.count(None) - len(unread & set(gets))
            assert move["repeats"] == again + set_back(move, replaced)

        kafka.commit(group, made, {case: rng.randint(0, len(log)) for case, log in enumerate(logs)})
        replaced = kafka.committed(group, name)
        plan = product.plan(topology, group, "--overwrite", "--reverse", status=1)
        for move, log in zip(plan["moves"], logs, strict=True):
            read, rest = set(log[: move["from_offset"]]) - {None}, log[move["from_offset"] :]
            assert (move["to_offset"] is None) == (None in rest)
            if move["to_offset"] is not None:
                assert all(offset in read or offset >= move["to_offset"] for offset in rest)
                again = len([offset for offset in read if offset >= move["to_offset"]])
                assert move["repeats"] == again + set_back(move, replaced)
