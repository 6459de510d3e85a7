"""A broker such as a provider runs: with SASL/SCRAM, mutual TLS and a policy on topics."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.broker import Cluster, kafka_jars
from tests.support import unavailable

USER, PASSWORD = "calibrator", "correct-horse-battery"


class Secured(NamedTuple):
    cluster: Cluster
    folder: Path

    def access(self, listener, trusting="authority", identity="client"):
        """The `[kafka]` settings that a user of this listener would write."""
        properties = {"ssl.ca.location": self.folder / f"{trusting}.crt"}
        if listener == "MUTUAL":
            properties |= {
                "security.protocol": "SSL",
                "ssl.certificate.location": self.folder / f"{identity}.crt",
                "ssl.key.location": self.folder / f"{identity}.key",
            }
        else:
            properties |= {
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.username": USER,
                "sasl.password": PASSWORD,
            }
        return {"bootstrap_servers": self.cluster.address(1, listener), "properties": properties}


@contextmanager
def secured_broker(folder):
    """The listener MISNAMED is as SCRAM, but shows a certificate that was issued to another host."""
    if not shutil.which("openssl"):
        unavailable("this test makes its certificates with openssl")
    _certify(folder, "authority")
    _certify(folder, "stranger")
    _certify(folder, "broker", "IP:127.0.0.1")
    _certify(folder, "client", "DNS:client.test")
    listeners = {"SCRAM": "SASL_SSL", "MISNAMED": "SASL_SSL", "MUTUAL": "SSL"}
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "authority.crt",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.scram.scram-sha-512.sasl.jaas.config": login,
        "listener.name.misnamed.scram-sha-512.sasl.jaas.config": login,
        "listener.name.misnamed.ssl.keystore.location": folder / "client.pem",
        "listener.name.mutual.ssl.client.auth": "required",
    }
    user = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
    if not shutil.which("javac"):
        unavailable("this test compiles a topic policy: install a JDK")
    policy = Path(__file__).with_name("ManagedLimits.java")
    subprocess.run(["javac", "-proc:none", "-cp", f"{kafka_jars()}/*", "-d", folder, policy], check=True)
    properties["create.topic.policy.class.name"] = policy.stem
    with Cluster(1, properties, listeners, user, plugins=[folder]) as cluster:
        yield Secured(cluster, folder)


def _certify(folder, name, host=None):
    """A certificate for a host, signed by the authority; with no host, an authority's own."""
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    if host:
        command += ["-CA", "authority.crt", "-CAkey", "authority.key"]
        command += ["-addext", f"subjectAltName={host}", "-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=keyCertSign"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    parts = [(folder / f"{name}.{suffix}").read_text() for suffix in ("key", "crt")]
    (folder / f"{name}.pem").write_text("".join(parts))
