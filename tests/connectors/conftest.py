from contextlib import closing
from types import SimpleNamespace

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from harness import free_ports
from harness.kafka import running_kafka
from harness.proxy import Proxy
from tests.support.connectors import Topic
from tests.support.server import Server
from tests.support.tools import require

PASSWORD = "open-sesame"
_LOGIN = "org.apache.kafka.common.security"


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """Connectors log their troubles, so these tests have a server of their own."""
    running = Server(tmp_path_factory.mktemp("connectors") / "data")
    yield running
    assert running.stop() == 0
    assert "Traceback" not in running.stderr and "ERROR" not in running.stderr


@pytest.fixture(scope="package")
def dynamodb(server):
    return server.client()


@pytest.fixture(scope="package")
def kafka(tmp_path_factory):
    """One broker: reached directly, through `proxy`, and at `secure_address` with TLS and SASL."""
    require("mvn", "--version")
    folder, authority, (proxied, secure) = tmp_path_factory.mktemp("kafka"), trustme.CA(), free_ports(2)
    authority.cert_pem.write_to_path(folder / "authority.pem")
    certificate = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(certificate.private_key_pem.bytes(), None)
    key = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "broker.pem").write_bytes(key + certificate.cert_chain_pems[0].bytes())
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "broker.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{_LOGIN}.plain.PlainLoginModule required user_ada="{PASSWORD}";'
        ),
        "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{_LOGIN}.scram.ScramLoginModule required;",
        "log.cleaner.backoff.ms": 100,
    }
    with closing(Proxy(proxied)) as proxy:
        listeners = {"PROXIED": ("PLAINTEXT", proxied, proxy.port), "SECURE": ("SASL_SSL", secure, secure)}
        users = [f"SCRAM-SHA-512=[name=ada,password={PASSWORD}]"]
        with running_kafka(listeners=listeners, settings=settings, scram_users=users) as (broker,):
            yield SimpleNamespace(
                broker=broker,
                proxy=proxy,
                secure_address=f"127.0.0.1:{secure}",
                login={"ca_file": str(folder / "authority.pem"), "username": "ada", "password": PASSWORD},
            )


@pytest.fixture
def topic(kafka, table_name):
    return Topic(kafka.broker.address, table_name)
