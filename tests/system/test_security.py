"""TLS, SASL and ACLs."""

import functools
import json
import re
import subprocess

import pytest
from confluent_kafka.admin import (
    AclOperation,
    ResourceType,
)

from harness import eventually, hermes
from harness.oauth import start_provider, token
from harness.secured import PASSWORD, allow, connection

pytestmark = pytest.mark.xdist_group("secured")


@pytest.mark.parametrize("kind", ["TLS", "MUTUAL", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_it_mirrors_over_a_secured_connection(secured, product, name, kind):
    secured.produce(secured.create(name), hermes.orders(3))
    brokers, properties = connection(secured, kind)
    topology = product.topology(brokers, [{"from": name}], properties | {"debug": "security,conf,broker"})
    done = product.backfill(topology)
    assert hermes.numbers(secured.read(f"{name}.mirror")) == [0, 1, 2]
    assert "librdkafka:" in done.stderr and "horse" not in done.stdout + done.stderr


@pytest.mark.parametrize("form", ["text", "locked", "pkcs12"])
def test_a_client_certificate_in_each_form(secured, product, name, tmp_path, form):
    def openssl(*arguments):
        command = ["openssl", *arguments, "-passout", "pass:sesame", "-out", tmp_path / form]
        subprocess.run(command, cwd=secured.folder, check=True)
        return str(tmp_path / form)

    ca, certificate, key = ((secured.folder / f).read_text() for f in ("ca.pem", "client.pem", "client.key"))
    properties = {"security.protocol": "ssl", "ssl.ca.pem": ca}
    if form == "pkcs12":
        store = openssl("pkcs12", "-export", "-in", "client.pem", "-inkey", "client.key")
        properties |= {"ssl.keystore.location": store, "ssl.keystore.password": "sesame"}
    elif form == "locked":
        locked = openssl("pkey", "-in", "client.key", "-aes128")
        properties |= {
            "ssl.certificate.pem": certificate,
            "ssl.key.location": locked,
            "ssl.key.password": "sesame",
        }
    else:
        properties |= {"ssl.certificate.pem": certificate, "ssl.key.pem": key}
    secured.produce(secured.create(name), hermes.orders(3))
    product.backfill(product.topology(secured.listeners["MUTUAL"], [{"from": name}], properties))
    assert secured.ends(f"{name}.mirror") == [3]


JAAS = "sasl.jaas.config=org.apache.kafka.common.security."


@pytest.mark.parametrize("form", ["scram and pkcs12", "pem files", "pem text", "oauth", "token file"])
def test_a_java_clients_file_is_read_as_it_is(secured, product, name, form):
    folder, provider = product.folder / "java", start_provider()
    folder.mkdir()
    ca, certificate, key = ((secured.folder / f).read_text() for f in ("ca.pem", "client.pem", "client.key"))
    for file, text in {"ca.pem": ca, "own.pem": key + certificate, "token": token(600) + "\n"}.items():
        (folder / file).write_text(text)
    keytool(folder, "trust.p12", "PKCS12")
    pem = "ssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n"
    oauth = pem + "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url="
    texts = {"truststore.certificates": ca, "keystore.certificate.chain": certificate, "keystore.key": key}
    lines = {
        "scram and pkcs12": "ssl.truststore.location=trust.p12\nssl.truststore.password=sesame\n"
        f'sasl.mechanism=SCRAM-SHA-512\n{JAAS}scram.ScramLoginModule required \\\n  username="admin" \\\n'
        f'  password="{PASSWORD}";',
        "pem files": pem + "ssl.keystore.type=PEM\nssl.keystore.location=own.pem",
        "pem text": "\n".join(f"ssl.{k}=" + " \\\n".join(v.splitlines()) for k, v in texts.items()),
        "oauth": f"{oauth}http://127.0.0.1:{provider.server_port}/token\n"
        "sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer."
        f'OAuthBearerLoginCallbackHandler\n{JAAS}oauthbearer.OAuthBearerLoginModule required clientId="app" '
        'clientSecret="app-secret";',
        "token file": f"{oauth}file://{folder}/token\n{JAAS}oauthbearer.OAuthBearerLoginModule required;",
    }[form]
    protocol, listener = ("SSL", "MUTUAL") if "pem" in form else ("SASL_SSL", "SASL")
    common = f"# Shared\nbootstrap.servers : {secured.listeners[listener]}\nsecurity.protocol={protocol} \n"
    others = "\ngroup.id=app\nacks=1\nssl.protocol=TLSv1.2\nfetch.max.wait.ms=100\nschema.registry.url=x\n"
    (folder / "client.properties").write_text(common + lines + others, newline="\r\n")
    secured.produce(secured.create(name), hermes.orders(3))

    topology = product.folder / "proposed.yaml"
    product.call(
        "inspect", name, "-F", folder / "client.properties", "--name", name, "--write-topology", topology
    )
    topology.write_text(topology.read_text().replace(f"{product.folder}/", ""))
    assert "`acks` of `properties_file` is not used" in product.call("check", topology).stdout
    product.backfill(topology)
    assert secured.ends(f"{name}.mirror") == [3]
    provider.shutdown()


@pytest.mark.parametrize(
    "line",
    [
        "ssl.enabled.protocols=TLSv1.3",
        "ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_AES_256_GCM_SHA384",
        "ssl.client.auth=required",
    ],
)
def test_a_java_file_that_trusts_only_the_issuing_authority(secured, product, name, line):
    file = product.folder / "client.properties"
    trust = f"ssl.truststore.type=PEM\nssl.truststore.location={secured.folder}/issuing.pem"
    file.write_text(f"bootstrap.servers={secured.listeners['TLS']}\nsecurity.protocol=SSL\n{trust}\n{line}\n")
    secured.produce(secured.create(name), hermes.orders(3))
    product.backfill(product.topology(None, [{"from": name}], kafka={"properties_file": str(file)}))
    assert secured.ends(f"{name}.mirror") == [3]


def keytool(folder, store, kind):
    flags = ["-keystore", store, "-storetype", kind, "-storepass", "sesame"]
    command = ["keytool", "-importcert", "-noprompt", "-file", "ca.pem", *flags]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def test_a_jks_store_is_refused_with_a_command_that_converts_it(secured, product, name, tmp_path):
    (tmp_path / "ca.pem").write_text((secured.folder / "ca.pem").read_text())
    keytool(tmp_path, "trust.jks", "JKS")

    def check(store, status):
        properties = {
            "security.protocol": "SSL",
            "ssl.truststore.location": store,
            "ssl.truststore.password": "sesame",
        }
        topology = product.topology(secured.listeners["TLS"], [{"from": name}], properties)
        return product.call("check", topology, status=status).stdout

    secured.create(name)
    assert f"cannot read {tmp_path}/absent.p12" in check("absent.p12", status=1)
    command = re.search("`(keytool .*?)`", check("trust.jks", status=1))[1].split()
    subprocess.run(command, cwd=tmp_path, input=b"sesame\n" * 3, check=True, capture_output=True)
    check("truststore.p12", status=0)


def test_a_token_file_is_read_again(secured, product, name, tmp_path):
    brokers, properties = connection(secured, "OAUTHBEARER")
    (tmp_path / "token").write_text(token(-10))
    secured.produce(secured.create(name), hermes.orders(3))
    properties["sasl.oauthbearer.token.endpoint.url"] = "file:token"
    mirror = product.run(product.topology(brokers, [{"from": name}], properties))
    eventually(lambda: "token has expired" in mirror.get("/readyz")[1])
    (tmp_path / "token").write_text(token(600))
    assert hermes.numbers(secured.await_records(f"{name}.mirror", 3)) == [0, 1, 2]


def test_the_host_name_is_checked_and_a_missing_mechanism_is_named(secured, product, name):
    brokers, properties = connection(secured, "TLS")
    brokers, streams = brokers.replace("127.0.0.1", "localhost"), [{"from": secured.create(name)}]
    assert (
        "hostname mismatch"
        in product.call("check", product.topology(brokers, streams, properties), status=1).stdout
    )
    unchecked = properties | {"ssl.endpoint.identification.algorithm": "none"}
    product.call("check", product.topology(brokers, streams, unchecked))
    kerberos = properties | {"security.protocol": "sasl_ssl", "sasl.mechanism": "GSSAPI"}
    assert (
        "GSSAPI is not supported"
        in product.backfill(product.topology(brokers, streams, kerberos), status=1).stderr
    )


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "OAUTHBEARER"])
def test_sessions_are_renewed_under_load(secured, product, name, mechanism):
    """The broker ends a session after 3 s, a token lasts 6 s, and the backfill takes 10 s."""
    provider = start_provider()
    brokers, properties = connection(secured, mechanism)
    properties |= {
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": f"http://127.0.0.1:{provider.server_port}/token",
        "sasl.oauthbearer.client.id": "app",
        "sasl.oauthbearer.client.secret": "app-secret",
    }
    secured.produce(secured.create(name), hermes.orders(5000))
    topology = product.topology(
        brokers, [{"from": name}], properties, guarantee="exactly_once", rate_limit=500
    )
    product.backfill(topology)
    assert hermes.numbers(secured.read(f"{name}.mirror")) == list(range(5000))
    assert (provider.requests > 1) == (mechanism == "OAUTHBEARER")
    provider.shutdown()


@pytest.mark.parametrize("kind, key", [("PLAIN", "sasl.password"), ("TLS", "ssl.ca.location")])
def test_a_rotated_file_is_picked_up(secured, product, name, tmp_path, kind, key):
    brokers, properties = connection(secured, kind)
    file, is_password = tmp_path / "rotated", kind == "PLAIN"
    file.write_text("outdated" if is_password else (secured.folder / "client.pem").read_text())
    properties[key] = f"${{file:{file}}}" if is_password else str(file)
    secured.produce(secured.create(name), hermes.orders(3))
    mirror = product.run(product.topology(brokers, [{"from": name}], properties))
    eventually(lambda: " failed, check" in mirror.get("/readyz")[1])
    file.write_text(PASSWORD if is_password else (secured.folder / "ca.pem").read_text())
    assert hermes.numbers(secured.await_records(f"{name}.mirror", 3)) == [0, 1, 2]


def test_a_wrong_password_is_named_and_never_shown(secured, product, name):
    brokers, properties = connection(secured, "SCRAM-SHA-512")
    topology = product.topology(brokers, [{"from": name}], properties | {"sasl.password": "${WRONG}"})
    mirror = product.run(topology, "--log-format", "json", env={"WRONG": "hunter2-hunter2"})
    eventually(lambda: "authentication failed" in mirror.get("/readyz")[1])
    pages = [mirror.get(path)[1] for path in ("/", "/status.json", "/metrics", "/readyz")]
    mirror.stop()
    assert any("authentication failed" in json.loads(line)["message"] for line in mirror.log.splitlines())
    assert "hunter2" not in mirror.log + "".join(pages)


def test_a_port_without_tls_is_not_blamed_on_the_authority(kafka, product, name):
    topology = product.topology(kafka.address, [{"from": name}], {"security.protocol": "ssl"})
    assert "check that this port speaks TLS" in product.call("check", topology, status=1).stdout


def test_an_untrusted_broker_is_named(secured, product, name):
    topology = product.topology(secured.listeners["TLS"], [{"from": name}], {"security.protocol": "ssl"})
    assert "TLS failed, check `ssl.ca.location`" in product.call("check", topology, status=1).stdout


def test_an_operator_needs_no_write_on_the_outputs(secured, product, name):
    secured.produce(secured.create(name), hermes.orders(3))
    product.backfill(product.topology(secured.address, [{"from": name}]))
    allow(secured, ResourceType.GROUP, name, AclOperation.DESCRIBE)
    for operation in (AclOperation.READ, AclOperation.DESCRIBE_CONFIGS):
        allow(secured, ResourceType.TOPIC, name, operation)
    for operation in (AclOperation.READ, AclOperation.WRITE, AclOperation.CREATE):
        allow(secured, ResourceType.TOPIC, f"__metamirror-{name}", operation)

    brokers, properties = connection(secured, "PLAIN", user="limited")
    topology = product.topology(brokers, [{"from": name}], properties)
    assert product.json("status", topology, "--require", "caught_up")["topics"][0]["trouble"] is None
    product.call("promote", topology, "--quiet-for", "1s", "--apply")
    product.call("status", topology, "--require", "promoted")


def test_what_acls_may_hide_is_unknown_until_the_operator_vouches(secured, product, name):
    secured.produce(secured.create(f"{name}.seen"), hermes.orders(3))
    secured.create(f"{name}.hidden")
    allow(secured, ResourceType.GROUP, name, AclOperation.ALL)
    for prefix in (f"{name}.seen", f"__metamirror-{name}"):
        allow(secured, ResourceType.TOPIC, prefix, AclOperation.ALL)
    brokers, properties = connection(secured, "PLAIN", user="limited")
    streams = [{"from_pattern": rf"{name}\.[a-z]+"}]
    topology = product.topology(brokers, streams, properties)
    product.backfill(topology)
    product.call("promote", topology, "--quiet-for", "1s", "--apply")

    [topic] = product.json("status", topology, "--require", "retirable", status=1)["topics"]
    assert {key for key, proof in topic["proofs"].items() if proof["state"] == "unknown"} == {
        "scope",
        "readers",
    }
    assert "Describe on the cluster" in product.call("offsets", topology, "--all", status=1).stdout
    assert "may not be described" in product.call("verify", topology, "--complete", status=1).stdout
    vouched = product.topology(brokers, streams, properties, assume={"scope": "Asked", "readers": "Asked"})
    product.call("offsets", vouched, "--all")
    product.call("status", vouched, "--require", "retirable")


def test_check_names_the_acl_that_positions_on_the_target_need(secured, kafka, product, name):
    kafka.produce(kafka.create(name), hermes.orders(3))
    allow(secured, ResourceType.GROUP, name, AclOperation.READ)
    allow(secured, ResourceType.TRANSACTIONAL_ID, name, AclOperation.WRITE)
    for operation in (AclOperation.WRITE, AclOperation.CREATE):
        allow(secured, ResourceType.TOPIC, name, operation)
    brokers, properties = connection(secured, "PLAIN", user="limited")
    target = {"brokers": brokers, "properties": properties}
    topology = product.topology(kafka.address, [{"from": name}], target=target, guarantee="exactly_once")
    assert "takes the ACL Read on it too" in product.call("check", topology, status=1).stdout
    allow(secured, ResourceType.TOPIC, name, AclOperation.READ)
    product.call("check", topology)
    product.backfill(topology)


def test_each_missing_acl_is_named_and_the_documented_ones_suffice(secured, product, name):
    grant = functools.partial(allow, secured)
    secured.produce(secured.create(name), hermes.orders(3))
    brokers, properties = connection(secured, "PLAIN", user="limited")
    streams = [{"from": name, "to": "out.{topic}.mirror", "dead_letters": "out.{topic}.dlq"}]
    topology = product.topology(
        brokers, streams, properties, guarantee="exactly_once", discovery_interval="300ms"
    )
    mirror = product.run(topology)

    def says(text):
        eventually(lambda: text in mirror.log + mirror.get("/status.json")[1])

    says("an ACL on the topic is missing")
    grant(ResourceType.TOPIC, name, AclOperation.READ)
    says("the ACL Read on the consumer group is missing")
    says("the ACL Write on the transactional id is missing")
    grant(ResourceType.GROUP, name, AclOperation.READ)
    grant(ResourceType.TRANSACTIONAL_ID, name, AclOperation.WRITE)
    grant(ResourceType.TOPIC, f"out.{name}", AclOperation.DESCRIBE)
    says("the ACL DescribeConfigs on the topic")
    grant(ResourceType.TOPIC, name, AclOperation.DESCRIBE_CONFIGS)
    says(f"cannot create `out.{name}.mirror`: not authorized")
    grant(ResourceType.TOPIC, f"out.{name}", AclOperation.CREATE)
    says(f"the ACL Write on the topic `out.{name}.mirror` is missing")
    grant(ResourceType.TOPIC, f"out.{name}", AclOperation.WRITE)
    assert hermes.numbers(secured.await_records(f"out.{name}.mirror", 3)) == [0, 1, 2]

    mirror.stop()
    secured.produce(name, hermes.orders(1, start=3))
    plain = product.topology(brokers, streams, properties)
    assert f"without the ACL Read on `out.{name}.mirror`" in product.call("check", plain).stdout
    unread = product.run(plain)
    eventually(lambda: unread.metric("records_total") == 1 and unread.metric("output_unreadable") == 1)

    grant(ResourceType.TOPIC, f"out.{name}", AclOperation.READ)
    assert product.json("verify", topology)["unknown_settings"] == [name]
    assert "settings cannot be read" in product.call("verify", topology, "--complete", status=1).stdout

    # The state topic and other groups are hidden, which stops no command and passes no gate.
    secured.commit(f"{name}-app", name, {0: 1})
    assert "not recorded" in product.call("offsets", plain, "--group", f"{name}-app", "--apply").stderr
    assert "cannot take the lock" in product.call("dead-letters", "replay", plain, status=1).stderr
    status = product.json("status", plain, "--require", "readers_moved", status=1)
    assert (status["topics"][0]["groups"], len(status["notes"])) == (None, 2)
