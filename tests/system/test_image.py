"""The Dockerfile's image, run as the chart's pods: process 1, not root, and read-only."""

import json
import os
import shutil

import pytest

from harness import eventually, free_port, hermes
from harness.image import Image, Pod
from harness.kubernetes import Client, Manifests
from harness.product import get

pytestmark = [pytest.mark.xdist_group("image"), pytest.mark.timeout(3600)]

TOPOLOGY = "/etc/metamirror/topology/topology.yaml"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder, os.environ.get("IMAGE_FEATURES"))
    shutil.rmtree(folder)


def render(product, brokers, **values):
    file = product.topology(brokers, [{"from": product.name}])
    values["listen"] = {"host": "127.0.0.1", "port": free_port()}
    return Client(product.folder).render(values, "--set-file", f"topology={file}")


def test_the_deployment_mirrors_and_its_pod_serves_the_other_commands(image, kafka, product, name):
    kafka.produce(kafka.create(name), [*hermes.orders(20), hermes.broken_order(20)])
    rendered = render(product, kafka.address)
    with Pod(image, product, rendered, "Deployment") as pod:
        eventually(lambda: get(pod.process.url + "/readyz")[0] == 200)
        eventually(lambda: kafka.has_committed_all(name, name))
        assert hermes.numbers(kafka.read(f"{name}.mirror")) == list(range(20))

        status = pod.status()
        assert (status["Name"], status["NSpid"][-1]) == (["metamirror"], "1")
        assert image.config["User"] == f"{status['Uid'][0]}:{status['Gid'][0]}" == "65532:65532"
        assert int(status["CapEff"][0], 16) == 0
        assert "Read-only file system" in pod.exec("touch", "/tmp/file", status=1).stderr

        pod.exec("metamirror", "verify", TOPOLOGY, "--report", "audit.json")
        pod.exec("metamirror", "dead-letters", "export", TOPOLOGY, "letters.jsonl")
        # `kubectl cp` needs tar in the image.
        assert "audit.json" in pod.exec("tar", "-cf", "-", "audit.json").stdout
        letters = pod.exec("cat", "letters.jsonl").stdout
        assert json.loads(letters)["offset"] == 20
        assert pod.exec("metamirror", "dead-letters", "export", TOPOLOGY, "-").stdout == letters
        report = json.loads(pod.exec("metamirror", "verify", TOPOLOGY, "--report", "-").stdout)
        assert report.keys() == json.loads(pod.exec("cat", "audit.json").stdout).keys()
        pod.exec("sh", "-c", f"cat audit.json | metamirror verify {TOPOLOGY} --recheck -")
        assert pod.terminate() == 0


@pytest.mark.parametrize("kind", ["CronJob", "Pod"], ids=["audit", "check"])
def test_a_command_that_waits_for_kafka_ends_on_sigterm(image, product, kind):
    rendered = render(product, f"127.0.0.1:{free_port()}", audit={"enabled": True})
    with Pod(image, product, rendered, kind) as pod:
        assert pod.terminate() == 143


def test_the_toolbox_runs_commands_without_a_replica(image, kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(3))
    rendered = render(product, kafka.address, toolbox={"enabled": True})
    without_replicas = Manifests(
        each for each in rendered if each["kind"] != "Deployment" or "toolbox" in each["metadata"]["name"]
    )
    with Pod(image, product, without_replicas, "Deployment") as pod:
        [topic] = json.loads(pod.exec("metamirror", "status", TOPOLOGY, "--json").stdout)["topics"]
        assert (topic["stage"], topic["lag"]) == ("not_started", 3)
        assert pod.terminate() == 0
