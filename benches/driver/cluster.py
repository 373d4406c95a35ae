"""The benchmark's own broker, and the rig's commands against it."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import relay
from workloads import DISTANCE_SECONDS, Source

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "target/bench"
RIG = os.environ.get("RIG") or str(ROOT / "target/release/examples/rig")
BROKER_JVM = "-Xms1g -Xmx1g -XX:+UseParallelGC"
# Deleted topics must leave the disk before the next run fills it.
BROKER_PROPERTIES = "log.segment.delete.delay.ms=200\nlog.initial.task.delay.ms=0\n"
CERTIFICATE = "certificate.pem"


class BenchError(Exception):
    pass


def shape(source: Source) -> list[str]:
    return [f"--format={source.format}", f"--size={source.size}"]


class Cluster:
    def __init__(self, brokers: str, distant: str, secured: str, folder: Path) -> None:
        self.secured, self.certificate = secured, folder / CERTIFICATE
        self.brokers, self.distant, self.folder = brokers, distant, folder
        self._serial = count()
        self._loaded: tuple[Source, str] | None = None

    def name(self, prefix: str) -> str:
        """A new name. All have one length, as a source's name is in every mirror record."""
        return f"{prefix}-{next(self._serial):04}"

    def command(self, *arguments: object) -> list[str]:
        return [RIG, "--brokers", self.brokers, *map(str, arguments)]

    def rig(self, *arguments: object) -> str:
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"rig {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout

    @contextmanager
    def lines(self, *arguments: object) -> Iterator[Iterator[str]]:
        """The output of a command as it comes."""
        with subprocess.Popen(self.command(*arguments), stdout=subprocess.PIPE, text=True) as child:

            def read() -> Iterator[str]:
                yield from child.stdout or ()
                if child.wait():
                    raise BenchError(f"rig {arguments[0]} failed")

            try:
                yield read()
            finally:
                child.kill()

    @contextmanager
    def member(self, group: str, topic: str) -> Iterator[None]:
        """A consumer that is in the group for the while, and commits nothing."""
        command = self.command("member", group, topic)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            if not (child.stdout and child.stdout.readline()):
                raise BenchError("rig member failed")
            yield

    def load(self, source: Source) -> str:
        """A topic with these contents. It replaces the last one, unless they are the same."""
        if self._loaded is None or self._loaded[0] != source:
            self.unload()
            topic = self.name("orders")
            self.rig("create", topic, source.partitions)
            self.rig("load", topic, source.depth, *shape(source), f"--compression={source.compression}")
            # The kernel would otherwise write it out during the first run.
            os.sync()
            self._loaded = source, topic
        return self._loaded[1]

    def unload(self) -> None:
        if self._loaded:
            self.rig("delete", self._loaded[1])
            self._loaded = None


def write_keystore(folder: Path) -> Path:
    """A self-signed certificate for loopback, with its key."""
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", "key.pem"]
    names = ["-subj", "/CN=bench", "-addext", f"subjectAltName=IP:{relay.LOOPBACK}"]
    command = ["openssl", "req", "-x509", *key, *names, "-out", CERTIFICATE]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    keystore = folder / "keystore.pem"
    keystore.write_text((folder / "key.pem").read_text() + (folder / CERTIFICATE).read_text())
    return keystore


@contextmanager
def start_cluster() -> Iterator[Cluster]:
    OUTPUT.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=OUTPUT) as name:
        folder, script = Path(name), ROOT / "scripts/kafka"
        properties = folder / "broker.properties"
        port, relayed_port = relay.free_port(), relay.free_port()
        distant = relay.start(relayed_port, DISTANCE_SECONDS)
        secured = f"{relay.LOOPBACK}:{relay.free_port()}"
        listeners = f"PLAINTEXT://{relay.LOOPBACK}:{port},DISTANT://{distant},SSL://{secured}"
        properties.write_text(
            f"{BROKER_PROPERTIES}advertised.listeners={listeners}\n"
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,DISTANT:PLAINTEXT,SSL:SSL\n"
            f"ssl.keystore.type=PEM\nssl.keystore.location={write_keystore(folder)}\n"
        )
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("KAFKA_")}
        env = inherited | {
            "KAFKA_DIR": str(folder / "kafka"),
            "KAFKA_PORT": str(port),
            "KAFKA_LISTENERS": f"DISTANT://{relay.LOOPBACK}:{relayed_port},SSL://{secured}",
            "KAFKA_OPTS": BROKER_JVM,
            "KAFKA_PROPERTIES": str(properties),
        }
        try:
            started = subprocess.run([script, "start"], env=env, stdout=subprocess.PIPE, text=True)
            if started.returncode:
                raise BenchError("the broker did not start")
            yield Cluster(started.stdout.split()[-1], distant, secured, folder)
        finally:
            subprocess.run([script, "clean"], env=env)
