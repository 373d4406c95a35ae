"""The crate as others use it: installed, depended on, and with the tools of its ecosystem."""

import json
import os
import shutil
import subprocess

import jsonschema
import pytest
import yaml
from cloudevents.core.bindings.kafka import (
    KafkaMessage,
    from_binary_event,
    to_binary_event,
    to_structured_event,
)
from cloudevents.core.v1.event import CloudEvent

from harness import ROOT, eventually, hermes
from harness.kafka import FOREVER, Record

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


def cargo(*arguments, cwd):
    """Shares the checkout's build folder, so that the dependencies are not compiled again."""
    env = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target/outside")}
    # Optimizing the crate once more would take minutes, and prove nothing.
    unoptimized = "--config=profile.release.package.metamirror.opt-level=0"
    subprocess.run(["cargo", *map(str, arguments), unoptimized], cwd=cwd, env=env, check=True)


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    """A crate that depends on the committed code by its git URL, with two binaries."""
    folder = tmp_path_factory.mktemp("outside")
    # In a folder that has served another commit, `cargo install --git` keeps the build script's old answer.
    shutil.rmtree(ROOT / "target/outside", ignore_errors=True)
    shutil.copytree(ROOT / "target/release", ROOT / "target/outside/release", symlinks=True)
    manifest = (ROOT / "Cargo.toml").read_text()
    profile = manifest[manifest.index("[profile.release]") :].split("\n\n")[0]
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "outside"\nversion = "0.1.0"\nedition = "2024"\n'
        f'[dependencies]\nmetamirror = {{ git = "file://{ROOT}" }}\nserde = "1"\n{profile}\n'
    )
    (folder / "src/bin").mkdir(parents=True)
    (folder / "src/main.rs").write_text(OUTSIDE_MAIN)
    shutil.copy(ROOT / "examples/custom_reader.rs", folder / "src/bin")
    shutil.copy(ROOT / "Cargo.lock", folder)
    cargo("build", "--release", cwd=folder)
    return ROOT / "target/outside/release"


@pytest.mark.xdist_group("cargo")
@pytest.mark.timeout(1200)
class TestFromOutside:
    def test_the_example_reader_offers_every_command(self, outside, kafka, product, name):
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


def test_the_cloudevents_sdk_reads_the_cloudevents_style(kafka, product, name, registry):
    attributes = {"id": "e-1", "source": "/partner", "type": "placed", "tenant": "pl"}
    events = [
        CloudEvent(attributes | {"datacontenttype": "application/json"}, {"n": 1}),
        CloudEvent(attributes | {"datacontenttype": "application/octet-stream"}, b"\xff\0"),
    ]
    messages = [encode(event) for encode in (to_structured_event, to_binary_event) for event in events]
    kafka.create(name, config=FOREVER)
    kafka.produce(name, [Record(m.value, None, list(m.headers.items())) for m in messages])
    kafka.produce(name, [hermes.order(7, at=1_700_000_000_123), hermes.payment(8)])
    registry.register(name, 1, 44, hermes.SCHEMA)
    streams = [
        {"from": name, "readers": ["cloudevents", "headers", "body"], "output": {"headers": "cloudevents"}}
    ]
    product.backfill(product.topology(kafka.address, streams, schemas={"registry": registry.url}))

    mirrored = kafka.read(f"{name}.mirror")
    *same, order, payment = (
        from_binary_event(KafkaMessage(dict(r.headers), r.key, r.value)) for r in mirrored
    )
    for before, after in zip(events * 2, same, strict=True):
        assert (after.get_attributes(), after.get_data()) == (before.get_attributes(), before.get_data())
    assert (order.get_id().encode(), order.get_source(), order.get_type()) == (
        hermes.message_id(7),
        f"/{name}",
        name,
    )
    assert (order.get_time().timestamp(), order.get_data()["number"]) == (1_700_000_000.123, 7)
    assert (payment.get_dataschema(), payment.get_datacontenttype()) == ("urn:avro:id:44", "application/avro")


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
