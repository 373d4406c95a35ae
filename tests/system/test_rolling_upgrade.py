"""Replicas of an earlier release and of today's share one group under load, judged from outside.

EARLIER names the earlier release's binary, and without it this file is not collected. ROLLS, RECORDS,
NODES, CLUSTERS, AGE_HOURS and SEED steer the run; see docs/testing.md.
"""

import os
import time
from pathlib import Path

import pytest

from harness import BINARY, eventually
from test_faults import Trial, clusters

EARLIER = Path(os.environ["EARLIER"]).resolve()


def await_all_mirroring(processes):
    """Each must settle more records, so that both releases really work side by side."""
    for process in processes:
        before = process.metric("records_total")
        eventually(lambda p=process, b=before: p.metric("records_total") > b, timeout=180, interval=0.3)


def roll(trial, binary):
    """Replaces one replica at a time, as the chart does. One of them is killed and leaves work undone."""
    leaving = list(trial.running)
    killed = trial.random.choice(leaving)
    trial.binary = binary
    for process in leaving:
        trial.scale_to(len(leaving) + 1)
        await_all_mirroring(trial.running)
        trial.running.remove(process)
        if process is killed:
            process.kill()
        else:
            process.stop()
        await_all_mirroring(trial.running)


@pytest.mark.timeout(3600)
def test_a_rolling_upgrade_and_the_way_back_lose_and_alter_nothing(tmp_path, product, registry, guarantee):
    rolls, records = int(os.environ.get("ROLLS", 3)), int(os.environ.get("RECORDS", 0))
    seed, per_second = int(os.environ.get("SEED", 1)), max(1000, records / (rolls * 20))
    versions = {
        binary: product.call("--version", binary=binary).stdout.strip() for binary in (BINARY, EARLIER)
    }
    assert len(set(versions.values())) == 2, "EARLIER must be another release than today's"

    with clusters(tmp_path, guarantee) as (kafka, *target):
        trial = Trial(kafka, product, registry, guarantee, seed, per_second, *target, binary=EARLIER)
        for index in range(rolls):
            binary = EARLIER if index % 2 else BINARY
            print(time.strftime("%X"), "rolling to", versions[binary], flush=True)
            roll(trial, binary)
        found = trial.verdict(records)
        print(guarantee, f"seed {seed}, {rolls} rolls, {trial.load.count * 2} records,", dict(found))
        if guarantee == "at_least_once":
            del found["duplicated"]
        assert found == {}
        for binary in versions:
            product.call("verify", trial.topology, binary=binary)
