"""Reaching Kafka: a URL and options become a client's settings, or a reason why they do not work."""

import logging
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal
from urllib.parse import SplitResult, unquote

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError
from pydantic import BeforeValidator, SecretStr

from streamdb.model.errors import Invalid, Unavailable
from streamdb_connectors.kafka.topics import Admin
from streamdb_connectors.sinks import Options

REQUEST_SECONDS = 15
ANY_CASE = BeforeValidator(str.lower)
_ADDRESS = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", re.ASCII)
_is_topic = re.compile(r"/(?!\.{1,2}$)[\w.-]{1,249}", re.ASCII).fullmatch

# It logs each retry. A connector reports its own trouble, once.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
# When a producer fails, so do futures of its own that nobody awaits, and asyncio logs each with a traceback.
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], KafkaError))
)


class BrokerOptions(Options):
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    sasl: Annotated[Literal["plain", "scram-sha-256", "scram-sha-512"], ANY_CASE] | None = None
    username: str | None = None
    password: SecretStr | None = None


class Brokers:
    def __init__(self, url: SplitResult, options: BrokerOptions) -> None:
        addresses = list(map(_ADDRESS.fullmatch, (hosts := url.netloc.rpartition("@")[2]).split(",")))
        self._addresses = [
            (each[1].strip("[]"), int(each[2])) for each in addresses if each and int(each[2]) < 2**16
        ]
        if len(self._addresses) < len(addresses) or not _is_topic(url.path) or url.query or url.fragment:
            raise Invalid(
                "Kafka's URL is kafka://HOST:PORT/TOPIC, with commas between several brokers. A topic's name "
                "has letters, digits, '.', '_' and '-'. Options are given separately."
            )
        self.topic, self._security = url.path[1:], _security_of(url, options)
        self.settings = {
            "bootstrap_servers": hosts.split(","),
            "client_id": "streamdb",
            "request_timeout_ms": REQUEST_SECONDS * 1000,
            **self._security,
        }

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[Admin]:
        admin = Admin(**self.settings)
        try:
            try:
                await admin.start()
            except KafkaConnectionError:
                raise Unavailable(await self._diagnosis()) from None
            yield admin
        finally:
            await admin.close()

    async def _diagnosis(self) -> str:
        """aiokafka only logs why it could not connect."""
        host, port = self._addresses[0]
        try:
            await (await create_conn(host, port, request_timeout_ms=3000, **self._security)).close()
            reason = "it did not answer. Does it need SASL?"
        except ConnectionRefusedError:
            reason = "connection refused"
        except (KafkaConnectionError, ConnectionError, TimeoutError):
            reason = "it did not answer. Do `tls` and `sasl` fit this port?"
        except (OSError, KafkaError) as error:
            reason = str(error)
        return f"Cannot reach Kafka at {host}:{port}: {reason}"


def _security_of(url: SplitResult, options: BrokerOptions) -> dict[str, Any]:
    username = options.username or (url.username and unquote(url.username))
    password = (
        options.password.get_secret_value() if options.password else url.password and unquote(url.password)
    )
    has_sasl = bool(username or password or options.sasl)
    has_tls = bool(options.tls or options.ca_file or options.cert_file or options.key_file)
    settings: dict[str, Any] = {"security_protocol": "SASL_" * has_sasl + ("SSL" if has_tls else "PLAINTEXT")}
    if has_sasl:
        if not (username and password and options.sasl):
            raise Invalid("SASL needs a username, a password, and its mechanism in the option `sasl`")
        settings |= {
            "sasl_mechanism": options.sasl.upper(),
            "sasl_plain_username": username,
            "sasl_plain_password": password,
        }
    if has_tls:
        if "tls" in options.model_fields_set and not options.tls:
            raise Invalid("Certificates need TLS, and the option `tls` turns it off")
        try:
            settings["ssl_context"] = context = ssl.create_default_context(cafile=options.ca_file)
            if options.cert_file or options.key_file:
                context.load_cert_chain(options.cert_file or "", options.key_file, password="")
        except OSError as error:
            raise Invalid(f"The server cannot load ca_file, cert_file or key_file: {error}") from None
    return settings
