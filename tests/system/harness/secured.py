"""A broker with TLS, SASL and ACLs. Its plain listener lets anyone do anything."""

from contextlib import contextmanager

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclPermissionType,
    ResourcePatternType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from . import eventually, free_port
from .certificates import Certificates
from .kafka import OwnKafka

PASSWORD = "correct #horse: {battery}"
BROKER_PROPERTIES = """
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:CN=client;User:admin
ssl.keystore.type=PEM
ssl.keystore.location={folder}/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/ca.pem
listener.name.mutual.ssl.client.auth=required
listener.name.sasl.oauthbearer.connections.max.reauth.ms=3000
listener.name.sasl.scram-sha-256.connections.max.reauth.ms=3000
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required \
    user_admin="{password}" user_limited="{password}" user_mirror="{password}";
listener.name.sasl.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config={module}.oauthbearer.OAuthBearerLoginModule required \
    unsecuredLoginStringClaim_sub="admin";
"""


@contextmanager
def secured_kafka(folder):
    Certificates(folder)
    (folder / "keystore.pem").write_text(
        (folder / "server.key").read_text() + (folder / "server.pem").read_text()
    )
    (folder / "password").write_text(PASSWORD + "\n")
    module = "org.apache.kafka.common.security"
    (folder / "broker.properties").write_text(
        BROKER_PROPERTIES.format(folder=folder, password=PASSWORD, module=module)
    )
    listeners = {name: f"127.0.0.1:{free_port()}" for name in ("TLS", "MUTUAL", "SASL")}
    listed = ",".join(f"{name}://{address}" for name, address in listeners.items())
    with OwnKafka(
        folder / "kafka", KAFKA_LISTENERS=listed, KAFKA_PROPERTIES=folder / "broker.properties"
    ) as kafka:
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(
                "admin", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            kafka.admin.alter_user_scram_credentials([user])["admin"].result(60)
        kafka.folder, kafka.listeners = folder, listeners
        yield kafka


def connection(secured, kind, user="admin"):
    """The brokers and properties for a listener or a SASL mechanism."""
    properties = {"security.protocol": "ssl", "ssl.ca.location": str(secured.folder / "ca.pem")}
    if kind == "MUTUAL":
        properties["ssl.certificate.location"] = str(secured.folder / "client.pem")
        properties["ssl.key.location"] = str(secured.folder / "client.key")
    elif kind != "TLS":
        properties["security.protocol"], properties["sasl.mechanism"] = "sasl_ssl", kind
        properties["sasl.username"], properties["sasl.password"] = (
            user,
            f"${{file:{secured.folder}/password}}",
        )
    return secured.listeners.get(kind, secured.listeners["SASL"]), properties


def allow(secured, kind, prefix, operation):
    fields = (
        kind,
        prefix,
        ResourcePatternType.PREFIXED,
        "User:limited",
        "*",
        operation,
        AclPermissionType.ALLOW,
    )
    [created] = secured.admin.create_acls([AclBinding(*fields)]).values()
    created.result(60)
    eventually(lambda: secured.admin.describe_acls(AclBindingFilter(*fields)).result(60))
