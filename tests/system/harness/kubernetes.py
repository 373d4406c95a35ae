"""Helm, a real kube-apiserver on loopback, and the part of a kubelet that starts a container."""

import contextlib
import json
import os
import secrets
import subprocess
from pathlib import Path

import yaml

from . import BINARY, ROOT, eventually, free_port, tools
from .product import Process

CHART = ROOT / "deploy/helm/metamirror"
OPTIONAL_KINDS = {
    "ServiceMonitor": "monitoring.coreos.com/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
    "TriggerAuthentication": "keda.sh/v1alpha1",
}


class Client:
    """helm and kubectl, kept away from the user's own clusters and settings."""

    def __init__(self, folder, kubeconfig=None):
        self.folder = folder
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(kubeconfig or folder / "no-cluster"),
        }

    def call(self, tool, *arguments, input=None, ok=True):
        command = [tools() / tool, *map(str, arguments)]
        done = subprocess.run(command, input=input, env=self.env, capture_output=True, text=True, timeout=300)
        assert ok is None or (done.returncode == 0) == ok, f"{done.stdout[-3000:]}\n{done.stderr}"
        return done

    def helm(self, *arguments, values=None, ok=True):
        return self.call("helm", *arguments, "--values", "-", input=json.dumps(values or {}), ok=ok)

    def render(self, values=None, *flags, release="orders", chart=CHART):
        text = self.helm("template", release, chart, *flags, values=values).stdout
        return Manifests(filter(None, yaml.safe_load_all(text)))

    def refusal(self, values):
        return self.helm("template", "orders", CHART, values=values, ok=False).stderr

    def apply(self, manifests, *flags, ok=True):
        strictly = ("--server-side", "--validate=strict", "--warnings-as-errors", "--filename", "-")
        return self.call("kubectl", "apply", *strictly, *flags, input=yaml.dump_all(manifests), ok=ok)

    def get(self, *arguments):
        return json.loads(self.call("kubectl", "get", *arguments, "--output", "json").stdout)

    def restricted_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}])
        return name


class Manifests(list):
    def all(self, kind):
        return [manifest for manifest in self if manifest["kind"] == kind]

    def one(self, kind):
        [manifest] = self.all(kind)
        return manifest

    def pod(self, kind="Deployment"):
        manifest = self.one(kind)
        if kind == "CronJob":
            manifest = manifest["spec"]["jobTemplate"]
        return manifest if kind == "Pod" else manifest["spec"]["template"]

    def container(self, kind="Deployment"):
        [container] = self.pod(kind)["spec"]["containers"]
        return container

    def config(self, name):
        [found] = [m for m in self.all("ConfigMap") if m["metadata"]["name"] == name]
        return found["data"]

    def fill_volumes(self, kind, secrets, root=Path("/")):
        """Writes what the pod's mounts hold, below `root`."""
        volumes = {volume["name"]: volume for volume in self.pod(kind)["spec"]["volumes"]}
        for mount in self.container(kind)["volumeMounts"]:
            volume, folder = volumes[mount["name"]], root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            if "secret" in volume:
                files = secrets[volume["secret"]["secretName"]]
            elif "configMap" in volume:
                files = self.config(volume["configMap"]["name"])
            else:
                assert volume["emptyDir"] == {}
                files = {}
                folder.chmod(0o777)
            for key, text in files.items():
                (folder / key).write_text(text)

    def environment(self, kind, secrets):
        """The arguments for `env` that give a program the container's folder and variables, and no others."""
        container = self.container(kind)
        assert "envFrom" not in container

        def value(variable):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                return secrets[reference["name"]][reference["key"]]
            return variable["value"]

        variables = [f"{variable['name']}={value(variable)}" for variable in container["env"]]
        return ["--ignore-environment", f"--chdir={container['workingDir']}", *variables]

    def arguments(self, kind, index=0):
        return [text.replace("$(JOB_COMPLETION_INDEX)", str(index)) for text in self.container(kind)["args"]]

    def command(self, kind, secrets, index=0):
        """Fills the pod's mounts, and gives the arguments for `env` that start its program without an image.

        The mounts are real paths, so `mountRoot` must be a folder of the test's own.
        """
        assert "command" not in self.container(kind)
        self.fill_volumes(kind, secrets)
        return [*self.environment(kind, secrets), BINARY, *self.arguments(kind, index)]


def definition(kind, api_version):
    """A CRD that names a kind and takes any spec."""
    group, version = api_version.split("/")
    plural = f"{kind.lower()}s"
    spec = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@contextlib.contextmanager
def api_server(folder):
    """A Client of a new control plane. It has no controllers and no nodes, so no pod runs."""
    ports = set()
    while len(ports) < 3:
        ports.add(free_port())
    port, etcd_port, peer_port = ports
    etcd, peer = f"http://127.0.0.1:{etcd_port}", f"http://127.0.0.1:{peer_port}"
    token, key, kubeconfig = secrets.token_hex(16), folder / "accounts.key", folder / "kubeconfig"
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    kubeconfig.touch(0o600)
    settings = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig.write_text(yaml.dump(settings))
    servers = {
        "etcd": {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "cert-dir": folder,
            "endpoint-reconciler-type": "none",  # the others refuse a loopback address
            "authorization-mode": "RBAC",
            "token-auth-file": folder / "tokens.csv",
            "service-account-issuer": cluster["server"],
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
        },
    }
    client, processes = Client(folder, kubeconfig), []

    def is_ready():
        for process in processes:
            assert process.child.poll() is None, process.log[-3000:]
        return client.call("kubectl", "get", "--raw", "/readyz", ok=None).returncode == 0

    try:
        for tool, flags in servers.items():
            command = [tools() / tool, *(f"--{flag}={value}" for flag, value in flags.items())]
            processes.append(Process(command, folder / f"{tool}.log"))
        eventually(is_ready, timeout=240, interval=0.5)
        client.apply([definition(*item) for item in OPTIONAL_KINDS.items()])
        listing = ("kubectl", "get", ",".join(OPTIONAL_KINDS))
        eventually(lambda: client.call(*listing, ok=None).returncode == 0, interval=0.5)
        yield client
    finally:
        for process in reversed(processes):
            process.kill()
