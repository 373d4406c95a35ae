"""The Dockerfile built and run without an engine, and without pulling an image."""

import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

from . import BINARY, ROOT, eventually

DOCKERFILE = (ROOT / "Dockerfile").read_text()
DEBIAN, RUST = (re.search(rf"^ARG {name}=(.+)", DOCKERFILE, re.M)[1] for name in ("DEBIAN", "RUST"))
PATH = "PATH=/usr/local/cargo/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Compiling everything once more would take ten minutes. This `cargo` only makes sure that it has been given
# all the sources, and hands over what was built outside.
HAND_OVER = """#!/bin/sh -e
xargs ls </usr/local/cargo/sources >/dev/null
install -D /usr/local/cargo/metamirror target/release/metamirror
"""
SOURCES = ["Cargo.toml", "Cargo.lock", "*.rs", "src", ":!tests", ":!.fuzz"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2000:]
    return done.stdout.strip()


class Image:
    """With `features`, even empty ones, the build stage gets this machine's Rust and really compiles."""

    def __init__(self, folder, features=None):
        self.folder = folder
        self.make_base_images(compiles=features is not None)
        self.buildah("build", "--pull-never", f"--build-arg=FEATURES={features or ''}", "--tag=built", ROOT)
        self.config = json.loads(self.buildah("inspect", "built"))["OCIv1"]["config"]
        self.root = Path(self.buildah("mount", self.buildah("from", "--pull-never", "built")))

    def buildah(self, *arguments):
        storage = ("--storage-driver=vfs", f"--root={self.folder}/images", f"--runroot={self.folder}/run")
        # The Dockerfile's cache mounts are kept in TMPDIR.
        env = os.environ | {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(self.folder)}
        return call("buildah", *storage, *arguments, env=env)

    def make_base_images(self, compiles):
        container = self.buildah("from", "scratch")
        root = Path(self.buildah("mount", container))
        # Debian is reached as this machine reaches it.
        apt = call("apt-config", "dump", "Acquire::http", "Acquire::Check-Date", "Acquire::Check-Valid-Until")
        (self.folder / "apt.conf").write_text(apt + "\n")
        options = ("--variant=minbase", f"--aptopt={self.folder}/apt.conf", "--dpkgopt=force-unsafe-io")
        call("mmdebstrap", *options, DEBIAN, root)
        self.buildah("config", f"--env={PATH}", container)
        self.buildah("commit", container, f"debian:{DEBIAN}-slim")

        cargo = root / "usr/local/cargo"
        if compiles:
            toolchain = call("rustc", "--print", "sysroot")
            shutil.copytree(toolchain, cargo, ignore=shutil.ignore_patterns("share"))
            shutil.copy(ssl.get_default_verify_paths().cafile, cargo / "ca.pem")
            variables = ("CARGO_HOME=/usr/local/cargo", "CARGO_HTTP_CAINFO=/usr/local/cargo/ca.pem")
            self.buildah("config", *(f"--env={variable}" for variable in variables), container)
        else:
            (cargo / "bin").mkdir(parents=True)
            shutil.copy(BINARY, cargo / "metamirror")
            (cargo / "sources").write_text(call("git", "ls-files", *SOURCES, cwd=ROOT))
            (cargo / "bin/cargo").write_text(HAND_OVER)
            (cargo / "bin/cargo").chmod(0o755)
        self.buildah("commit", "--rm", container, f"rust:{RUST}-slim-{DEBIAN}")


class Pod:
    """A rendered pod's container, with its own mounts and process ids. It shares the machine's network."""

    def __init__(self, image, product, rendered, kind):
        container, context = rendered.container(kind), rendered.pod(kind)["spec"]["securityContext"]
        confinement = container["securityContext"]
        assert confinement["readOnlyRootFilesystem"] and not confinement["allowPrivilegeEscalation"]
        assert confinement["capabilities"] == {"drop": ["ALL"]}
        self.confine = [
            *("setpriv", f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"),
            *("--clear-groups", "--bounding-set=-all", "--no-new-privs"),
            *("env", *rendered.environment(kind, {}), *image.config["Env"]),
        ]
        self.product, self.root = product, image.root
        volumes = product.folder / f"volumes-{next(product.serial)}"
        rendered.fill_volumes(kind, {}, volumes)
        steps = [["mount", "--bind", "--read-only", image.root, image.root]]
        for mount in container["volumeMounts"]:
            path = mount["mountPath"].lstrip("/")
            (image.root / path).mkdir(parents=True, exist_ok=True)
            access = "--read-only" if mount.get("readOnly") else "--read-write"
            steps.append(["mount", "--bind", access, volumes / path, image.root / path])
        program = container.get("command") or [*image.config["Entrypoint"], *rendered.arguments(kind)]
        steps += [
            ["mount", "--types", "proc", "proc", image.root / "proc"],
            ["mount", "--rbind", "/dev", image.root / "dev"],
            ["exec", "chroot", image.root, *self.confine, *program],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        self.process = product.start("--mount", "--pid", "--kill-child", "sh", "-c", script, binary="unshare")
        parent = self.process.child.pid
        self.pid = int(eventually(Path(f"/proc/{parent}/task/{parent}/children").read_text, interval=0.01))

    def status(self):
        """What the kernel says of the container's first process."""
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return {name: words.split() for name, words in (line.split(":", 1) for line in lines)}

    def exec(self, *command, status=0):
        """As `kubectl exec`."""
        eventually(lambda: self.status()["NoNewPrivs"] == ["1"])
        enter = (f"--target={self.pid}", "--mount", "--pid", "--root")
        return self.product.call(*enter, *self.confine, *command, status=status, binary="nsenter")

    def terminate(self):
        """Sends SIGTERM, and returns the exit status. The kernel drops a signal that is not caught."""
        eventually(lambda: int(self.status()["SigCgt"][0], 16) >> (signal.SIGTERM - 1) & 1)
        os.kill(self.pid, signal.SIGTERM)
        return self.process.child.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A change of user has undone `--kill-child`.
        if self.process.child.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
