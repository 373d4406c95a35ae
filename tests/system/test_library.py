"""The crate as others use it: installed, depended on, and with the tools of its ecosystem."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import jsonschema
import pytest
import yaml

from harness import ROOT, eventually, hermes
from harness.kafka import Record

OUTSIDE_MAIN = """
use metamirror::reader::{Content, MessageContentReader, Reading, Topic};
use metamirror::{App, Defect, Record, Topology};

struct KeyAsId;

impl MessageContentReader for KeyAsId {
    fn read<'a>(&mut self, record: &'a Record) -> Result<Reading<'a>, Defect> {
        while record.value.as_deref() == Some(b"hang") {
            std::thread::park();
        }
        let mut content = Content::in_headers("key");
        content.set_id(record.key.as_deref().expect("a key"))?;
        Ok(Reading::Content(content))
    }
}

fn main() -> std::process::ExitCode {
    let mut builder = Topology::builder();
    builder
        .stream([std::env::var("TOPIC").unwrap()])
        .read_with(|_: &Topic| KeyAsId)
        .filter(|message| message.id() != "skip")
        .map_values(|value, _| Ok(value.to_ascii_uppercase()));
    App::new().topology(builder.build().unwrap()).run()
}
"""

# It closes one mirror and drops another, each while it waits for a registry.
CLOSES = """
use metamirror::{App, State};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    for closes in [true, false] {
        let mirror = App::new().start(std::env::args().nth(1).unwrap()).await.unwrap();
        let waits = |state: &State| matches!(state, State::Waiting(why) if why.contains("schema"));
        mirror.state().wait_for(waits).await.unwrap();
        if closes {
            mirror.close().await.unwrap();
        }
    }
    println!("closed");
    std::future::pending().await
}
"""


def cargo(*arguments, cwd):
    """Shares the checkout's build folder, so that the dependencies are not compiled again."""
    env = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target/outside")}
    # Optimizing the crate once more would take minutes, and prove nothing.
    unoptimized = "--config=profile.release.package.metamirror.opt-level=0"
    subprocess.run(["cargo", *map(str, arguments), unoptimized], cwd=cwd, env=env, check=True)


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """The examples and the programs of 722b254, in a crate that has the committed code by its git URL."""
    folder = tmp_path_factory.mktemp("outside")
    # In a folder that has served another commit, `cargo install --git` keeps the build script's old answer.
    shutil.rmtree(ROOT / "target/outside", ignore_errors=True)
    shutil.copytree(ROOT / "target/release", ROOT / "target/outside/release", symlinks=True)
    manifest = (ROOT / "Cargo.toml").read_text()
    profile = manifest[manifest.index("[profile.release]") :].split("\n\n")[0]
    used = ("axum", "prometheus", "serde", "serde_json", "tokio", "uuid")
    dependencies = "\n".join(line for line in manifest.splitlines() if line.split(" = ")[0] in used)
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "outside"\nversion = "0.1.0"\nedition = "2024"\n'
        f'[dependencies]\nmetamirror = {{ git = "file://{ROOT}" }}\n{dependencies}\n{profile}\n'
    )
    (folder / "src/bin").mkdir(parents=True)
    (folder / "src/main.rs").write_text(OUTSIDE_MAIN)
    (folder / "src/bin/closes.rs").write_text(CLOSES)
    for program in [*ROOT.glob("examples/*.rs"), *ROOT.glob("tests/released/programs/*.rs")]:
        shutil.copy(program, folder / "src/bin")
    shutil.copy(ROOT / "Cargo.lock", folder)
    cargo("build", "--release", cwd=folder)
    cargo("test", "--release", cwd=folder)
    return ROOT / "target/outside/release"


@pytest.mark.xdist_group("cargo")
@pytest.mark.timeout(1200)
class TestFromOutside:
    def test_inspect_proposes_a_programs_own_reader_and_its_topology_runs(
        self, outside, kafka, product, name
    ):
        value = b"ACME" + b"\xab" * 16 + hermes.now().to_bytes(8, "big") + b"\x02pl" + b"\xffpayload"
        kafka.produce(kafka.create(name), [Record(value), Record(value), Record(value[:30])])
        topology, acme = product.folder / "proposed.yaml", {"binary": outside / "binary_envelope"}
        flags = ["-b", kafka.address, "--name", name, "--write-topology", topology]
        [survey] = product.json("inspect", name, *flags, **acme)["topics"]
        assert survey["readers"] == ["acme"]
        assert survey["tried_readers"].items() > {"acme": 2, "cloudevents": 0, "spring_embedded": 0}.items()

        product.backfill(topology, **acme)
        assert [(r.value, r.header("h-Tenant")) for r in kafka.read(f"{name}.mirror")] == [
            (b"\xffpayload", b"pl")
        ] * 2
        assert product.json("verify", topology, **acme)["totals"]["dead_lettered"] == 1

    def test_a_step_is_used_from_a_file(self, outside, kafka, product, name):
        kafka.produce(kafka.create(name), [Record(b'{"email":"a@b.pl","n":1.10}')])
        topology = product.topology(kafka.address, [{"from": name, "steps": [{"mask": {"field": "/email"}}]}])
        masking = {"binary": outside / "mask_field"}
        product.backfill(topology, **masking)

        assert [r.value for r in kafka.read(f"{name}.mirror")] == [b'{"email":"***","n":1.10}']
        assert product.json("verify", topology, **masking)["ok"]
        assert "this program has no steps" in product.call("check", topology, status=2).stderr
        validator = jsonschema.Draft7Validator(json.loads(product.call("schema", **masking).stdout))
        assert validator.is_valid(yaml.safe_load(topology.read_text()))
        assert not validator.is_valid(yaml.safe_load(topology.read_text().replace("mask:", "musk:")))

    def test_a_service_embeds_it_with_its_own_port_metrics_and_signal(self, outside, kafka, product, name):
        service = product.start(kafka.address, name, binary=outside / "service")
        eventually(lambda: service.get("/health")[1].startswith("Halted"))
        kafka.produce(kafka.create(name), [*hermes.orders(3), Record(b"{}", b"canary-1")])
        eventually(lambda: service.get("/health") == (200, "running"))
        eventually(lambda: service.metric("records_total") == 4)

        assert service.metric("live_latency_seconds_count") + service.metric("backfill_records_total") >= 3
        metrics = service.get("/metrics")[1]
        # `peek` may see a record again, as when the migration's status compares a copy with its source.
        assert int(re.search(r"^shop_orders_seen_total (\d+)", metrics, re.M)[1]) >= 3
        assert "process_cpu" not in metrics
        service.signal(signal.SIGINT)
        assert service.child.wait(25) == 0
        assert kafka.has_committed_all(f"{name}-publisher", name)
        assert len(kafka.read(f"{name}.public")) == 3 and service.log.count("\n") == 1

    def test_a_closed_mirror_leaves_no_thread_and_no_request(self, outside, kafka, product, name, registry):
        kafka.produce(kafka.create(f"{name}_avro"), [hermes.payment(1)])
        registry.authorization = "another"
        topology = product.topology(
            kafka.address, [{"from": f"{name}_avro"}], schemas={"registry": registry.url}
        )
        host = product.start(topology, binary=outside / "closes")
        eventually(lambda: "closed" in host.log)
        tasks = Path(f"/proc/{host.child.pid}/task")
        eventually(lambda: len(list(tasks.iterdir())) == 2)
        assert registry.requests
        # The longest pause between two requests is 5 s.
        asked = len(registry.requests)
        time.sleep(6)
        assert len(registry.requests) == asked

    def test_the_manual_of_722b254_still_holds(self, outside, product):
        topology = product.topology("localhost:9092", [{"from": "shop.carts"}])
        described = product.call("check", "--offline", topology, binary=outside / "manual").stdout
        assert "topic: shop.orders.v2" in described and "topic: shop.carts.mirror" in described

    def test_the_example_reader_of_722b254_offers_every_command(self, outside, kafka, product, name):
        kafka.produce(
            kafka.create(name), [Record(b"{}", None, [("x-origin", v)]) for v in (b"e-1;7", b"e-2")]
        )
        topology = product.topology(
            kafka.address, [{"from": name, "readers": [{"acme": {"header": "x-origin"}}]}]
        )
        product.backfill(topology, binary=outside / "custom_reader")

        [record] = kafka.read(f"{name}.mirror")
        assert record.headers[:2] == [("id", b"e-1"), ("ts", (7000).to_bytes(8, "big"))]
        totals = product.json("verify", topology, binary=outside / "custom_reader")["totals"]
        assert (totals["mirrored"], totals["dead_lettered"]) == (1, 1)
        assert "unknown reader `acme`" in product.call("check", topology, status=2).stderr

    def test_a_topology_in_code_runs_and_a_stuck_worker_fails_healthz(self, outside, kafka, product, name):
        kafka.produce(kafka.create(name), [Record(b"a", b"skip"), Record(b"b", b"1"), Record(b"c")])
        topology = product.topology(kafka.address, None, liveness_timeout="5s")
        options = {"binary": outside / "outside", "env": {"TOPIC": name}}
        mirror = product.run(topology, **options)
        eventually(lambda: kafka.has_committed_all(name, name))

        assert [(r.value, r.header("id")) for r in kafka.read(f"{name}.mirror")] == [(b"B", b"1")]
        assert kafka.read(f"{name}.dlq")[0].header("__streams.errors.message") == b"a reader panicked: a key"
        assert product.json("verify", topology, **options)["totals"]["filtered"] == 1
        eventually(lambda: mirror.get("/healthz")[0] == 200)
        kafka.produce(name, [Record(b"hang")])
        eventually(lambda: "worker 0 has not turned" in mirror.get("/healthz")[1])
        mirror.stop()

    def test_an_installed_binary_runs_its_demo(self, outside, product):
        cargo("install", "--locked", "--git", f"file://{ROOT}", "--root", product.folder, cwd=product.folder)
        script = f"cd / && {product.folder}/bin/metamirror demo --listen 127.0.0.1:0 --duration 1s"
        assert "After, on shop.orders.mirror" in product.call("-c", script, binary="sh").stdout
        head = product.call("-C", ROOT, "rev-parse", "HEAD", binary="git").stdout[:12]
        for binary in (product.folder / "bin/metamirror", outside / "outside"):
            version = product.call("--version", binary=binary, env={"TOPIC": "any"}).stdout
            assert version.endswith(f" (commit {head})\n")


def test_the_json_schema_accepts_the_examples_and_catches_mistakes(product):
    validator = jsonschema.Draft7Validator(json.loads(product.call("schema").stdout))
    for path in [*ROOT.glob("topologies/*.yaml"), ROOT / "tests/conformance/topology.yaml"]:
        validator.validate(yaml.safe_load(path.read_text()))
    valid = {"name": "t", "kafka": {"brokers": "b"}, "threads": "${N}", "streams": [{"from": "a"}]}
    validator.validate(valid)
    for mistake in (
        {"guarantee": "once"},
        {"thread": 2},
        {"streams": [{"from": "a", "readers": ["header"]}]},
    ):
        assert not validator.is_valid(valid | mistake)
