"""The Helm chart, the Dockerfile and the Compose file. test_image.py runs the image."""

import base64
import copy
import itertools
import json
import re
import subprocess
import tomllib

import pytest
import yaml

from harness import ROOT, eventually, free_port, hermes
from harness.kubernetes import CHART, OPTIONAL_KINDS, Client, api_server
from harness.product import get

COMPOSE = ROOT / "deploy/compose"
ALERTS = ROOT / "deploy/prometheus/alerts.yaml"
SECRETS = "/etc/metamirror/secrets"

with_api_server = pytest.mark.xdist_group("kubernetes")


def topology(brokers="kafka.shop:9092", properties=None, **keys):
    kafka = {"brokers": brokers, "properties": properties or {}}
    return {"name": "orders-mirror", "kafka": kafka, "streams": [{"from": "shop.orders"}]} | keys


def from_secret(variable, secret, key):
    return {"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}


SECURED = {
    "security.protocol": "SASL_SSL",
    "sasl.mechanism": "SCRAM-SHA-512",
    "sasl.username": "mirror",
    "sasl.password": "${KAFKA_PASSWORD}",
    "ssl.ca.location": f"{SECRETS}/kafka.tls/ca.crt",
    "ssl.certificate.location": f"{SECRETS}/kafka.tls/tls.crt",
    "ssl.key.pem": "${file:../secrets/kafka.tls/tls.key}",
}
TOKEN_FILE = {
    "security.protocol": "sasl_ssl",
    "sasl.mechanism": "OAUTHBEARER",
    "sasl.oauthbearer.token.endpoint.url": "file:/etc/metamirror/token/token",
}
EVERYTHING = {
    "topology": topology(properties=SECURED),
    "files": {"schemas.json": "[]"},
    "secrets": ["kafka.tls"],
    "env": [from_secret("KAFKA_PASSWORD", "kafka-user", "password")],
    "image": {"digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "pull"}],
    "serviceAccount": {"tokenAudience": "kafka"},
    "commonLabels": {"team": "shop"},
    "podLabels": {"tier": "1"},
    "podAnnotations": {"note": "true"},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "streaming", "operator": "Exists"}],
    "extraVolumes": [{"name": "scratch", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    "networkPolicy": {"enabled": True, "from": [{"namespaceSelector": {"matchLabels": {"watches": "yes"}}}]},
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True},
    "dashboards": {"enabled": True},
    "keda": {"enabled": True},
    "backfill": {"enabled": True, "activeDeadlineSeconds": 2_000_000},
    "audit": {"enabled": True, "shards": 3, "timeZone": "Europe/Warsaw"},
}


@pytest.fixture
def client(tmp_path):
    return Client(tmp_path)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as client:
        yield client


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_lint(client, values):
    client.helm("lint", "--strict", CHART, values=values)


def test_defaults_run_this_version_with_a_valid_topology(client, product, tmp_path):
    rendered = client.render()
    assert not OPTIONAL_KINDS.keys() & {manifest["kind"] for manifest in rendered}
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    assert rendered.container()["image"] == f"metamirror:{version}"
    assert rendered.container()["args"][-2:] == ["--listen", "0.0.0.0:9464"]
    assert rendered.pod()["spec"]["terminationGracePeriodSeconds"] > 25
    (tmp_path / "topology.yaml").write_text(rendered.config("orders-metamirror")["topology.yaml"])
    product.call("check", "--offline", tmp_path / "topology.yaml")


def test_the_chart_the_manual_and_compose_name_this_version():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    for path in (ROOT / "docs/kubernetes.md", COMPOSE / "compose.yaml"):
        assert set(re.findall(r"metamirror:(\d+\.[\d.]+)", path.read_text())) == {version}, path


def test_an_ipv6_host_is_put_in_brackets(client):
    assert client.render({"listen": {"host": "::"}}).container()["args"][-1] == "[::]:9464"


def test_a_token_is_mounted_where_the_manual_says(client):
    rendered = client.render(EVERYTHING)
    [volume] = [volume for volume in rendered.pod()["spec"]["volumes"] if "projected" in volume]
    [mount] = [mount for mount in rendered.container()["volumeMounts"] if mount["name"] == volume["name"]]
    token = volume["projected"]["sources"][0]["serviceAccountToken"]
    assert token["audience"] == "kafka"
    assert f"file:{mount['mountPath']}/{token['path']}`" in (ROOT / "docs/kubernetes.md").read_text()


def test_the_schema_names_every_wrong_value(client):
    wrong = {
        "replicaCount": 2,
        "replicas": -1,
        "topology": ["a list"],
        "files": {"topology.yaml": ""},
        "secrets": ["../other"],
        "env": [{"name": "PORT", "value": 1}],
        "image": {"digest": "latest"},
        "log": {"format": "xml"},
        "listen": {"port": 80},
        "resources": {"limits": {"memory": "192MiB"}},
        "terminationGracePeriodSeconds": 25,
        "podDisruptionBudget": {"maxUnavailable": 0},
        "serviceMonitor": {"interval": "soon"},
        "keda": {"minReplicas": 0},
        "backfill": {"enabled": "yes"},
        "audit": {"shards": 0},
        "toolbox": {"enabled": 1},
        "latencyObjective": {"percent": 100, "seconds": 7},
    }
    refusal = client.refusal(wrong)
    assert "schema" in refusal
    assert [key for key in wrong if key.replace("files", "topology.yaml") not in refusal] == []


def scaled(**values):
    return {"keda": {"enabled": True}} | values


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"topology": "orders.yaml"}, "--set-file"),
        ({"topology": {"name": "orders"}}, "has no `kafka`"),
        ({"topology": topology(memory_budget="0.5 GiB")}, "memory_budget"),
        ({"backfill": {"enabled": True, "resources": {"limits": {"memory": "32Mi"}}}}, "memory_budget"),
        ({"prometheusRule": {"enabled": True, "disabled": ["Misspelt"]}}, "Misspelt"),
        ({"keda": {"enabled": True, "minReplicas": 7}}, "maxReplicas"),
        (scaled(topology=topology("${UNSET}")), "keda.metadata.bootstrapServers"),
        (scaled(topology=topology("${B:-a:1}"), envFrom=[{"secretRef": {"name": "s"}}]), "bootstrapServers"),
        (scaled(topology=topology(properties={"ssl.ca.location": "/ca.pem"})), "keda.authenticationRef"),
        (scaled(topology=topology(properties={"sasl.jaas.config": "x"})), "cannot read sasl.jaas.config"),
        (scaled(topology=topology(properties={"security.protocol": "sasl_ssl"})), "sasl.mechanism"),
        (scaled(topology=topology(properties=TOKEN_FILE)), "cannot read a token from a file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_that_cannot_work_are_refused_with_advice(client, values, advice):
    assert advice in client.refusal(values)


def test_a_topology_file_arrives_unchanged(client, tmp_path):
    text = "---\n# Łódź, {{ .Values }}, ${UNSET} \n\n" + yaml.dump(topology())
    (tmp_path / "orders.yaml").write_text(text, encoding="utf-8")
    rendered = client.render({}, "--set-file", f"topology={tmp_path}/orders.yaml")
    assert rendered.config("orders-metamirror") == {"topology.yaml": text}


def test_an_inline_topology_keeps_its_values_and_gains_none(client):
    inline = topology(properties={"fetch.max.bytes": 50_000_000}, rate_limit=1_000_000, create_topics=False)
    inline["streams"][0]["to"] = "{topic}.v2"
    text = client.render({"topology": inline}).config("orders-metamirror")["topology.yaml"]
    assert yaml.safe_load(text) == inline


def test_the_checksum_follows_the_topology_and_its_files(client):
    def checksum(**changed):
        rendered = client.render({"topology": topology()} | changed)
        return rendered.pod()["metadata"]["annotations"]["checksum/topology"]

    first = checksum()
    assert checksum(replicas=3, commonLabels={"team": "shop"}) == first
    assert len({first, checksum(topology=topology(threads=2)), checksum(files={"a.avsc": "{}"})}) == 3


def test_selectors_reach_the_right_pods(client):
    rendered = client.render(EVERYTHING)

    def selected(selector):
        labels = {kind: rendered.pod(kind)["metadata"]["labels"] for kind in ("Deployment", "Job")}
        return [kind for kind in labels if selector.items() <= labels[kind].items()]

    for kind in ("Deployment", "PodDisruptionBudget"):
        assert selected(rendered.one(kind)["spec"]["selector"]["matchLabels"]) == ["Deployment"]
    for constraint in rendered.pod()["spec"]["topologySpreadConstraints"]:
        assert selected(constraint["labelSelector"]["matchLabels"]) == ["Deployment"]
    service, monitor = rendered.one("Service"), rendered.one("ServiceMonitor")["spec"]
    assert selected(service["spec"]["selector"]) == ["Deployment", "Job"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()


def test_a_network_policy_without_peers_admits_no_one(client):
    assert "ingress" not in client.render({"networkPolicy": {"enabled": True}}).one("NetworkPolicy")["spec"]


def test_a_packaged_chart_carries_the_one_source_of_rules_and_dashboards(client, tmp_path):
    assert all(path.is_symlink() for path in (CHART / "files").rglob("*.*"))
    client.call("helm", "package", CHART, "--destination", tmp_path)
    rendered = client.render(EVERYTHING, chart=next(tmp_path.glob("*.tgz")))
    assert rendered.one("PrometheusRule")["spec"] == yaml.safe_load(ALERTS.read_bytes())
    dashboards = {
        key: json.loads(text)
        for config in rendered.all("ConfigMap")
        if config["metadata"]["labels"].get("grafana_dashboard") == "1"
        for key, text in config["data"].items()
    }
    sources = (ROOT / "grafana").glob("*.json")
    assert dashboards == {f"metamirror-{path.name}": json.loads(path.read_bytes()) for path in sources}


def test_alerts_can_be_left_out_labelled_and_linked(client):
    def alerts(spec):
        return [rule for group in spec["groups"] for rule in group["rules"] if "alert" in rule]

    dropped, *kept = alerts(yaml.safe_load(ALERTS.read_bytes()))
    for rule in kept:
        rule["labels"]["team"] = "shop"
        rule["annotations"]["runbook_url"] = "http://127.0.0.1/code/" + rule["annotations"]["runbook"]
    options = {
        "enabled": True,
        "disabled": [dropped["alert"]],
        "alertLabels": {"team": "shop"},
        "repositoryUrl": "http://127.0.0.1/code/",
    }
    rendered = client.render({"prometheusRule": options, "dashboards": {"enabled": True}})
    assert alerts(rendered.one("PrometheusRule")["spec"]) == kept
    [text] = rendered.config("orders-metamirror-operations").values()
    [variable] = [each for each in json.loads(text)["templating"]["list"] if each["name"] == "repository"]
    assert variable["query"] == variable["current"]["value"] == "http://127.0.0.1/code"


def test_each_threshold_of_the_latency_objective_is_a_bound_of_the_histogram(client, product):
    schema = json.loads((CHART / "values.schema.json").read_text())
    demo = product.start("demo", "--listen", "127.0.0.1:0")
    buckets = eventually(lambda: demo.samples("live_latency_seconds_bucket"))
    for seconds in schema["properties"]["latencyObjective"]["properties"]["seconds"]["enum"]:
        objective = {"percent": 99.95, "seconds": seconds}
        rendered = client.render({"prometheusRule": {"enabled": True}, "latencyObjective": objective})
        rules = [
            rule for group in rendered.one("PrometheusRule")["spec"]["groups"] for rule in group["rules"]
        ]
        recorded = {rule.get("record"): rule["expr"] for rule in rules}
        assert recorded["metamirror:latency_objective:ratio"] == "vector(0.9995)"
        assert recorded["metamirror:latency_threshold:seconds"] == f"vector({seconds})"
        pattern = re.search(r'le=~"(.+?)"', recorded["metamirror:timely_records:increase2m"])[1]
        bounds = {bucket.labels["le"] for bucket in buckets}
        assert [float(bound) for bound in bounds if re.fullmatch(pattern, bound)] == [float(seconds)]


@pytest.mark.parametrize("interval, timeout", [("5s", "5s"), ("9s999ms", "9s999ms"), ("1m", "10s")])
def test_a_scrape_never_may_take_longer_than_its_interval(client, interval, timeout):
    rendered = client.render({"serviceMonitor": {"enabled": True, "interval": interval}})
    assert rendered.one("ServiceMonitor")["spec"]["endpoints"][0]["scrapeTimeout"] == timeout


def trigger(rendered):
    [only] = rendered.one("ScaledObject")["spec"]["triggers"]
    return only


def test_keda_takes_brokers_group_and_credentials_from_the_topology(client):
    rendered = client.render(EVERYTHING | {"keda": {"enabled": True, "lagThreshold": 2_000_000}})
    assert "replicas" not in rendered.one("Deployment")["spec"]
    authentication, literals = rendered.one("TriggerAuthentication"), rendered.one("Secret")
    assert trigger(rendered) == {
        "type": "kafka",
        "authenticationRef": {"name": authentication["metadata"]["name"]},
        "metadata": {
            "bootstrapServers": "kafka.shop:9092",
            "consumerGroup": "orders-mirror",
            "lagThreshold": "2000000",
            "offsetResetPolicy": "latest",
            "scaleToZeroOnInvalidOffset": "true",
            "excludePersistentLag": "true",
            "tls": "enable",
            "sasl": "scram_sha512",
        },
    }
    assert {r["parameter"]: (r["name"], r["key"]) for r in authentication["spec"]["secretTargetRef"]} == {
        "username": (literals["metadata"]["name"], "username"),
        "password": ("kafka-user", "password"),
        "ca": ("kafka.tls", "ca.crt"),
        "cert": ("kafka.tls", "tls.crt"),
        "key": ("kafka.tls", "tls.key"),
    }
    assert literals["data"] == {"username": base64.b64encode(b"mirror").decode()}


@pytest.mark.parametrize(
    ("brokers", "values", "expected"),
    [
        (["a:1", "b:2"], {}, {"bootstrapServers": "a:1,b:2"}),
        ("${B:-a:1, b:2}", {}, {"bootstrapServers": "a:1,b:2"}),
        ("${B:-a}:1", {"env": [{"name": "B", "value": "b"}]}, {"bootstrapServers": "b:1"}),
        ("${B}", {"env": [from_secret("B", "kafka", "brokers")]}, {"bootstrapServersFromEnv": "B"}),
        ("${B}", {"envFrom": [{"secretRef": {"name": "kafka"}}]}, {"bootstrapServersFromEnv": "B"}),
    ],
    ids=["list", "default", "value", "secret", "envFrom"],
)
def test_keda_follows_variables_to_the_brokers(client, brokers, values, expected):
    found = trigger(client.render(scaled(topology=topology(brokers), **values)))
    assert {key: value for key, value in found["metadata"].items() if "bootstrap" in key} == expected
    assert "authenticationRef" not in found


def test_keda_takes_oidc_credentials_from_the_environment(client):
    properties = {
        "security.protocol": "sasl_plaintext",
        "sasl.mechanisms": "OAUTHBEARER",
        "sasl.oauthbearer.method": "OIDC",
        "sasl.oauthbearer.client.secret": "${CLIENT_SECRET}",
        "sasl.oauthbearer.client.id": 12345678,
        "sasl.oauthbearer.scope": "read write",
    }
    values = scaled(topology=topology(properties=properties), envFrom=[{"secretRef": {"name": "oidc"}}])
    rendered = client.render(values)
    assert trigger(rendered)["metadata"]["sasl"] == "oauthbearer"
    assert "tls" not in trigger(rendered)["metadata"]
    assert base64.b64decode(rendered.one("Secret")["data"]["scopes"]) == b"read,write"
    assert base64.b64decode(rendered.one("Secret")["data"]["username"]) == b"12345678"
    assert rendered.one("TriggerAuthentication")["spec"]["env"] == [
        {"parameter": "password", "name": "CLIENT_SECRET", "containerName": "metamirror"}
    ]


def oauth_properties():
    """Every property about tokens that a topology may have."""
    source = (ROOT / "src/kafka/properties.rs").read_text()
    endings = re.findall(r'^    \("([\w.]+)",', re.search(r"const OAUTH:.*?\n];", source, re.S)[0], re.M)
    others = re.findall(r'"([\w.]+)"', re.search(r"const ALSO_ABOUT_TOKENS:.*?\];", source, re.S)[0])
    assert endings and others
    return [f"sasl.oauthbearer.{ending}" for ending in endings] + others


def test_keda_takes_each_oauth_property_or_refuses_it_by_name(client):
    taken = {}
    for key in oauth_properties():
        properties = {"security.protocol": "sasl_ssl", "sasl.mechanism": "OAUTHBEARER", key: "given"}
        values = scaled(topology=topology(properties=properties))
        done = client.helm("template", "orders", CHART, values=values, ok=None)
        if done.returncode:
            assert f"KEDA has no counterpart of {key};" in done.stderr
        else:
            secrets = [each for each in yaml.safe_load_all(done.stdout) if each["kind"] == "Secret"]
            taken[key.removeprefix("sasl.oauthbearer.")] = [name for each in secrets for name in each["data"]]
    assert taken == {
        "client.id": ["username"],
        "client.secret": ["password"],
        "client.credentials.client.id": ["username"],
        "client.credentials.client.secret": ["password"],
        "scope": ["scopes"],
        "extensions": ["oauthExtensions"],
        "token.endpoint.url": ["oauthTokenEndpointUri"],
        "sub.claim.name": [],  # it only says how metamirror reads a token
    }


def test_what_is_given_for_keda_is_not_derived(client):
    reference = {"name": "kafka", "kind": "ClusterTriggerAuthentication"}
    metadata = {"bootstrapServers": "b:2", "excludePersistentLag": False}
    keda = {"enabled": True, "authenticationRef": reference, "metadata": metadata}
    rendered = client.render({"topology": topology("${UNSET}", SECURED), "keda": keda})
    found = trigger(rendered)
    assert found["authenticationRef"] == reference
    assert {"bootstrapServers": "b:2", "excludePersistentLag": "false"}.items() <= found["metadata"].items()
    assert not {"tls", "sasl"} & found["metadata"].keys()
    assert rendered.all("TriggerAuthentication") == rendered.all("Secret") == []


@with_api_server
@pytest.mark.parametrize(
    ("release", "values"),
    [
        ("orders", {}),
        ("orders", EVERYTHING),
        (
            "x" * 53,
            EVERYTHING | {"strategy": {"type": "Recreate"}, "podSecurityContext": {"runAsUser": None}},
        ),
    ],
    ids=["defaults", "everything", "longest-name"],
)
def test_the_api_server_takes_the_chart_as_restricted(cluster, name, release, values):
    rendered = cluster.render(values, "--namespace", cluster.restricted_namespace(name), release=release)
    assert not values or OPTIONAL_KINDS.keys() | {"Job", "CronJob"} <= {
        manifest["kind"] for manifest in rendered
    }
    # Workloads only draw warnings. Their pods, which no controller makes here, meet the enforcement.
    for kind in ("Deployment", "Job", "CronJob") if values else ("Deployment",):
        pod = copy.deepcopy(rendered.pod(kind)) | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"] |= {"name": kind.lower(), "namespace": name}
        rendered.append(pod)
    cluster.apply(rendered)


@with_api_server
def test_the_api_server_takes_the_toolbox_and_the_service_leaves_it_out(cluster, name):
    namespace = ("--namespace", cluster.restricted_namespace(name))
    cluster.apply(cluster.render({"toolbox": {"enabled": True}}, *namespace, release="x" * 53))
    selector = cluster.get("services", *namespace)["items"][0]["spec"]["selector"].items()
    pods = [each["spec"]["template"]["metadata"] for each in cluster.get("deployments", *namespace)["items"]]
    served = {pod["labels"]["app.kubernetes.io/component"]: selector <= pod["labels"].items() for pod in pods}
    assert served == {"mirror": True, "toolbox": False}


@with_api_server
def test_the_same_check_fails_an_unrestricted_pod(cluster, name):
    values = {"securityContext": {"allowPrivilegeEscalation": True}}
    rendered = cluster.render(values, "--namespace", cluster.restricted_namespace(name))
    cluster.apply(rendered.all("ServiceAccount"))
    assert (
        'would violate PodSecurity "restricted' in cluster.apply(rendered.all("Deployment"), ok=False).stderr
    )
    assert 'violates PodSecurity "restricted' in cluster.apply(rendered.all("Pod"), ok=False).stderr


@with_api_server
def test_an_upgrade_rolls_the_pods_and_replaces_the_backfill(cluster, name):
    namespace = ("--namespace", cluster.restricted_namespace(name))

    def upgrade(values):
        cluster.helm("upgrade", "--install", "orders", CHART, *namespace, values=values)
        deployment, job = cluster.get("deployments,jobs", *namespace)["items"]
        return deployment["spec"]["template"], job["metadata"]["name"]

    pod, job = upgrade(EVERYTHING)
    assert upgrade(EVERYTHING) == (pod, job)
    new_pod, new_job = upgrade(EVERYTHING | {"topology": topology(threads=2)})
    assert new_pod != pod and new_job != job


def on_loopback(tmp_path):
    return {"mountRoot": str(tmp_path / "mounts"), "listen": {"host": "127.0.0.1", "port": free_port()}}


def test_the_rendered_deployment_mirrors_and_answers_its_probes(
    client, kafka, registry, product, name, tmp_path
):
    source = kafka.create(f"{name}.payments_avro")
    kafka.produce(source, map(hermes.payment, range(20)))
    registry.register(f"{name}.payments", 1, 1, hermes.SCHEMA)
    registry.authorization = "Bearer s3cret"
    secrets = {"kafka": {"brokers": kafka.address}, "registry": {"token": "s3cret\n"}}
    schemas = {"registry": registry.url, "token": "${file:../secrets/registry/token}"}
    file = product.topology("${KAFKA_BROKERS}", [{"from": source}], schemas=schemas)
    values = on_loopback(tmp_path) | {
        "secrets": ["registry"],
        "env": [from_secret("KAFKA_BROKERS", "kafka", "brokers")],
        "serviceMonitor": {"enabled": True},
    }
    rendered = client.render(values, "--set-file", f"topology={file}")
    assert schemas["token"] in rendered.config("orders-metamirror")["topology.yaml"]

    container = rendered.container()
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    process = product.start(*rendered.command("Deployment", secrets), binary="env")
    assert process.url == f"http://127.0.0.1:{ports['http']}"
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        request = container[probe]["httpGet"]
        url = f"http://127.0.0.1:{ports[request['port']]}{request['path']}"
        eventually(lambda url=url: get(url)[0] == 200)
    assert hermes.numbers(kafka.await_records(f"{source}.mirror", 20)) == list(range(20))

    [endpoint] = rendered.one("ServiceMonitor")["spec"]["endpoints"]
    targets = {port["name"]: ports[port["targetPort"]] for port in rendered.one("Service")["spec"]["ports"]}
    assert (
        "metamirror_build_info" in get(f"http://127.0.0.1:{targets[endpoint['port']]}{endpoint['path']}")[1]
    )

    product.call(*rendered.command("Pod", secrets), binary="env")  # helm test
    process.stop()
    assert kafka.has_committed_all(name, source)
    assert all(json.loads(line) for line in process.log.splitlines())


def test_the_rendered_backfill_runs_to_the_end(client, kafka, product, name, tmp_path):
    source = kafka.create(f"{name}.payments_avro")
    kafka.produce(source, map(hermes.payment, range(20)))
    entry = {"subject": f"{name}.payments", "version": 1, "id": 1, "schema": json.dumps(hermes.SCHEMA)}
    inline = topology(kafka.address, name=name, streams=[{"from": source}], schemas={"file": "schemas.json"})
    values = {
        "topology": inline,
        "files": {"schemas.json": json.dumps([entry])},
        "backfill": {"enabled": True},
    }
    rendered = client.render(values | on_loopback(tmp_path))
    product.call(*rendered.command("Job", {}), binary="env")
    assert hermes.numbers(kafka.read(f"{source}.mirror")) == list(range(20))
    assert kafka.has_committed_all(name, source)


def test_the_rendered_shards_audit_every_partition(client, kafka, product, name, tmp_path):
    kafka.produce(kafka.create(name, 5), hermes.orders(20, 5))
    file = product.topology(kafka.address, [{"from": name}])
    product.backfill(file)
    values = on_loopback(tmp_path) | {"audit": {"enabled": True, "shards": 2}}
    rendered = client.render(values, "--set-file", f"topology={file}")
    job = rendered.one("CronJob")["spec"]["jobTemplate"]["spec"]
    assert job["completionMode"] == "Indexed"
    states = []
    for index in range(job["completions"]):
        product.call(*rendered.command("CronJob", {}, index), binary="env")
        states.append(product.json("status", file)["topics"][0]["proofs"]["audited"]["state"])
    assert states == ["fails", "holds"]


def test_the_backfill_does_not_retry_an_invalid_topology(client, product, tmp_path):
    values = {"topology": topology("127.0.0.1:1", guarantee="never"), "backfill": {"enabled": True}}
    rendered = client.render(values | on_loopback(tmp_path))
    rules = rendered.one("Job")["spec"]["podFailurePolicy"]["rules"]
    [[status]] = [rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob"]
    assert "never" in product.call(*rendered.command("Job", {}), binary="env", status=status).stderr


def test_the_dockerfile_fits_the_repository():
    text = (ROOT / "Dockerfile").read_text()
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    copied = [path for line in re.findall(r"^COPY (?!--from)(.+) \S+$", text, re.M) for path in line.split()]
    assert sorted(copied) == sorted(admitted)
    assert [path for path in copied if not (ROOT / path).exists()] == []
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text())
    comment, default = re.search(r"^(#.*)\nARG FEATURES=(.*)", text, re.M).groups()
    named = re.findall(r"`([\w-]+)`", comment) + re.findall(r"[\w-]+", default)
    assert set(named) == manifest["features"].keys()
    assert '--features "${FEATURES}"' in text
    assert "build.rs" in copied and "\nARG METAMIRROR_COMMIT=" in text


def test_the_compose_file_mounts_what_exists_and_publishes_on_loopback(product):
    services = yaml.safe_load((COMPOSE / "compose.yaml").read_text())["services"]
    for service in services.values():
        assert all((COMPOSE / volume.split(":")[0]).exists() for volume in service.get("volumes", []))
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    product.call("check", "--offline", COMPOSE / "topology.yaml", env=services["metamirror"]["environment"])


@pytest.mark.parametrize(
    ("topic", "broken"), [("shop.orders", 1), ("shop.payments", 0), ("shop.shipments", 0)]
)
def test_the_compose_traffic_is_readable(product, tmp_path, topic, broken):
    with subprocess.Popen(
        [COMPOSE / "traffic", "--print", topic], stdout=subprocess.PIPE, text=True
    ) as source:
        lines = [line.rstrip("\n").split("\t") for line in itertools.islice(source.stdout, 30)]
        source.kill()
    with open(tmp_path / "records.jsonl", "w") as file:
        for offset, (headers, key, value) in enumerate(lines):
            pairs = [] if headers == "NONE" else [header.split(":") for header in headers.split(",")]
            place = {"topic": topic, "partition": 0, "offset": offset, "timestamp": hermes.now()}
            print(json.dumps(place | {"key": key, "value": value, "headers": pairs}), file=file)
    printed = product.call("preview", COMPOSE / "topology.yaml", tmp_path / "records.jsonl").stdout
    mirrored = [result for result in map(json.loads, printed.splitlines()) if result["outcome"] == "mirrored"]
    assert len(mirrored) == 30 - broken
    assert all(json.loads(result["value"]).keys() == {"number", "total"} for result in mirrored)
