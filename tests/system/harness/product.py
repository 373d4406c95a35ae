"""The metamirror binary, driven as a user drives it."""

import itertools
import json
import os
import re
import signal
import subprocess
import urllib.error
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from . import BINARY, ROOT, eventually

MANUAL = (ROOT / "docs/monitoring.md").read_text()
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url):
    """The status and body of a GET."""
    try:
        with LOOPBACK.open(url, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Process:
    """A running command whose output goes to a file."""

    def __init__(self, command, log_path, env=None):
        self.log_path = log_path
        with open(log_path, "w") as log:
            self.child = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=os.environ | (env or {})
            )

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def url(self):
        def find():
            found = re.search(r"(?:listening on|Status page +) ?(http://[\d.:]+)", self.log)
            assert found or self.child.poll() is None, self.log
            return found

        return eventually(find, interval=0.02)[1]

    def get(self, path):
        return get(self.url + path)

    def samples(self, name, **labels):
        """The samples of `metamirror_<name>` that have these labels."""
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [
            sample
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"metamirror_{name}" and wanted <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        """A metric without samples counts as 0, so a wrong name must fail here."""
        family = re.sub(r"(?<=_seconds)_(bucket|count|sum)$", "", name)
        assert f"| `metamirror_{family}`" in MANUAL, name
        return sum(sample.value for sample in self.samples(name, **labels))

    def await_ready(self):
        eventually(lambda: self.get("/readyz")[0] == 200)
        return self

    def signal(self, number):
        self.child.send_signal(number)

    def stop(self):
        """SIGTERM, which must end it cleanly within the promised time."""
        self.signal(signal.SIGTERM)
        assert self.child.wait(25) == 0, self.log

    def kill(self):
        self.child.kill()
        self.child.wait()


class Product:
    """Writes topology files and runs commands, and ends what is left running."""

    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        self.processes, self.serial = [], itertools.count()

    def topology(self, brokers, streams, properties=None, **keys):
        path = self.folder / f"topology-{next(self.serial)}.yaml"
        kafka = {"brokers": brokers, "properties": properties or {}}
        path.write_text(yaml.dump({"name": self.name, "kafka": kafka, "streams": streams} | keys))
        return path

    def start(self, *arguments, env=None, binary=BINARY):
        log = self.folder / f"process-{next(self.serial)}.log"
        self.processes.append(Process([binary, *arguments], log, env))
        return self.processes[-1]

    def run(self, topology, *flags, **options):
        return self.start("run", topology, "--listen", "127.0.0.1:0", *flags, **options)

    def call(self, *arguments, status=0, env=None, binary=BINARY):
        """Runs a command to its end, and checks its exit status."""
        done = subprocess.run(
            [binary, *map(str, arguments)],
            capture_output=True,
            text=True,
            timeout=600,
            env=os.environ | (env or {}),
        )
        assert done.returncode == status, f"{done.stdout}\n{done.stderr}"
        return done

    def json(self, *arguments, **options):
        return json.loads(self.call(*arguments, "--json", **options).stdout)

    def plan(self, topology, group, *flags, **options):
        """What `offsets` says of one group."""
        [plan] = self.json("offsets", topology, "--group", group, *flags, **options)["groups"]
        return plan

    def backfill(self, topology, **options):
        return self.call("run", topology, "--listen", "127.0.0.1:0", "--until-end", **options)

    def peak_megabytes(self, *arguments):
        """Runs a command to a clean end, and returns its peak resident memory."""
        report = self.folder / f"memory-{next(self.serial)}"
        self.call("-f", "%M", "-o", report, BINARY, *arguments, binary="time")
        return int(report.read_text()) * 1024 / 1e6

    def close(self):
        for process in self.processes:
            process.kill()
            print(f"--- {process.log_path.name}\n{process.log[-5000:]}")


def accept_token(text):
    """What a halt's message asks to add to `accept_gaps`."""
    return re.search(r'add "(\S+)" to `accept_gaps`', text)[1]


def lines_with(word, text):
    return [line for line in text.splitlines() if word in line]
