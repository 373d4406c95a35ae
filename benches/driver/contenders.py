"""How each contender is configured and started."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cluster import OUTPUT, RIG, ROOT, Cluster
from relay import LOOPBACK, free_port
from workloads import Workload

METAMIRROR = os.environ.get("METAMIRROR") or str(ROOT / "target/release/metamirror")
STREAMS_JVM = [
    "-XX:MetaspaceSize=64m",
    # The collector that costs the least CPU and memory at this size.
    "-XX:+UseSerialGC",
    "-XX:+ExitOnOutOfMemoryError",
    # Compiler threads must outlive the run for their CPU time to be left out.
    "-XX:-UseDynamicNumberOfCompilerThreads",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    *shlex.split(os.environ.get("STREAMS_OPTS", "")),
]
# With less, full collections become frequent. Large records and many partitions keep more alive.
STREAMS_HEAP = ["-Xms160m", "-Xmx160m", "-Xmn80m"]
STREAMS_LARGE_HEAP = ["-Xms320m", "-Xmx320m", "-Xmn160m"]
STREAMS_BUFFER = 16 << 20


@dataclass(frozen=True)
class Job:
    """One contender's run of a workload."""

    cluster: Cluster
    workload: Workload
    contender: str
    group: str
    source: str
    mirror: str
    dead_letters: str
    idle_topics: list[str]

    @property
    def brokers(self) -> str:
        if self.workload.uses_tls:
            return self.cluster.secured
        return self.cluster.distant if self.workload.is_distant else self.cluster.brokers

    def command(self) -> list[str]:
        return COMMANDS[self.contender](self)

    def write(self, suffix: str, text: str) -> Path:
        path = self.cluster.folder / f"{self.group}.{suffix}"
        path.write_text(text)
        return path

    def write_properties(self, suffix: str, properties: Mapping[str, object]) -> str:
        return str(self.write(suffix, "".join(f"{key}={value}\n" for key, value in properties.items())))

    def schemas(self) -> Path:
        return self.write("schemas.json", self.cluster.rig("schemas", self.source))


def metamirror(job: Job) -> list[str]:
    source = job.workload.source
    properties = {}
    if job.workload.uses_tls:
        properties = {"security.protocol": "ssl", "ssl.ca.location": str(job.cluster.certificate)}
    topology: dict[str, object] = {
        "name": job.group,
        "kafka": {"brokers": [job.brokers], "properties": properties},
        "streams": [
            {
                "from": [job.source, *job.idle_topics],
                "to": f"{job.group}.{{topic}}",
                "dead_letters": job.dead_letters,
            }
        ],
    }
    if job.workload.exactly_once:
        topology["guarantee"] = "exactly_once"
    if source.format == "avro":
        topology["schemas"] = {"file": str(job.schemas())}
    return [METAMIRROR, "run", str(job.write("yaml", json.dumps(topology))), "--listen", "127.0.0.1:0"]


def java_clients(job: Job) -> dict[str, object]:
    """What both JVMs tune their consumer and their producer with."""
    source = job.workload.source
    return {
        "consumer.isolation.level": "read_committed",
        "consumer.fetch.max.bytes": 4 << 20,
        "consumer.max.poll.records": 1000,
        # The operating system's sizes, as metamirror has them.
        "consumer.receive.buffer.bytes": -1,
        "producer.send.buffer.bytes": -1,
        "producer.acks": "all",
        "producer.enable.idempotence": "true",
        "producer.max.in.flight.requests.per.connection": 5,
        "producer.compression.type": source.compression,
        "producer.linger.ms": 5,
        "producer.buffer.memory": STREAMS_BUFFER,
        # An open batch takes its full size from the buffer, so many partitions need smaller ones.
        "producer.batch.size": min(512 << 10, max(64 << 10, STREAMS_BUFFER // (2 * source.partitions))),
    }


def java_connection(job: Job, prefix: str = "") -> dict[str, object]:
    properties: dict[str, object] = {"bootstrap.servers": job.brokers, "enable.metrics.push": "false"}
    if job.workload.uses_tls:
        properties |= {
            "security.protocol": "SSL",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": job.cluster.certificate,
        }
    return {prefix + key: value for key, value in properties.items()}


def java(job: Job, classpath: str, *arguments: str) -> list[str]:
    source = job.workload.source
    heap = STREAMS_LARGE_HEAP if source.partitions > 100 or source.size > 10_000 else STREAMS_HEAP
    return ["java", *heap, *STREAMS_JVM, "-cp", classpath, *arguments]


def streams(job: Job) -> list[str]:
    own = {
        "application.id": job.group,
        "state.dir": job.cluster.folder / "state",
        "processing.guarantee": "exactly_once_v2" if job.workload.exactly_once else "at_least_once",
    }
    file = job.write_properties("properties", own | java_connection(job) | java_clients(job))
    schemas = [str(job.schemas())] if job.workload.source.format == "avro" else []
    classpath = f"{OUTPUT}/streams/classes:{OUTPUT}/streams/dependency/*"
    return java(job, classpath, "mirror.Main", file, job.source, job.mirror, *schemas)


def mirrormaker(job: Job) -> list[str]:
    """Its source connector alone, with all that does not copy records turned off."""
    converter = "org.apache.kafka.connect.converters.ByteArrayConverter"
    worker = {f"{part}.converter": converter for part in ("key", "value", "header")} | {
        "listeners": f"http://{LOOPBACK}:{free_port()}",
        "rest.advertised.host.name": LOOPBACK,
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": job.cluster.folder / f"{job.group}.offsets",
    }
    switches = ("emit.offset-syncs", "sync.topic.acls", "sync.topic.configs", "refresh.topics")
    connector = {f"{switch}.enabled": "false" for switch in switches} | {
        "name": job.group,
        "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
        "topics": job.source,
        # It names a mirror after this alias and the source.
        "source.cluster.alias": job.group,
        "target.cluster.alias": "target",
        "replication.factor": 1,
    }
    tuning = java_clients(job)
    both = java_connection(job, "source.cluster.") | java_connection(job, "target.cluster.")
    files = [
        job.write_properties(
            "worker", worker | java_connection(job) | java_connection(job, "producer.") | tuning
        ),
        job.write_properties("connector", connector | both | tuning),
    ]
    return java(job, f"{OUTPUT}/mirrormaker/*", "org.apache.kafka.connect.cli.ConnectStandalone", *files)


def floor(job: Job) -> list[str]:
    tls = [f"--ca={job.cluster.certificate}"] if job.workload.uses_tls else []
    return [RIG, "--brokers", job.brokers, "floor", job.group, job.source, job.mirror, *tls]


COMMANDS = {"metamirror": metamirror, "floor": floor, "streams": streams, "mirrormaker": mirrormaker}
