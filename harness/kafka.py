"""Apache Kafka in KRaft mode, on loopback, with throw-away data. It needs Java 17 and Maven."""

import argparse
import base64
import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness import CACHE, free_ports

_POM = Path(__file__).with_name("kafka-pom.xml")
_START_SECONDS = 120


class Broker:
    """It is also one of the controllers."""

    def __init__(self, folder: Path, port: int, settings: Mapping[str, object]) -> None:
        self.port, self.address = port, f"127.0.0.1:{port}"
        self.data = folder / "data"
        folder.mkdir()
        self._settings, self._log = folder / "server.properties", folder / "server.log"
        lines = (f"{name}={value}\n" for name, value in {**settings, "log.dirs": self.data}.items())
        self._settings.write_text("".join(lines))
        self.process: subprocess.Popen[bytes] | None = None

    def format(self, *options: str) -> subprocess.Popen[bytes]:
        return self._java("kafka.tools.StorageTool", "format", *options, "--config")

    def start(self) -> None:
        self.process = self._java("kafka.Kafka")

    def _java(self, *arguments: str) -> subprocess.Popen[bytes]:
        options = ["-Xmx768m", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true", "-cp", _classpath()]
        with self._log.open("w") as log:
            return subprocess.Popen(["java", *options, *arguments, self._settings], stdout=log, stderr=log)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while "Kafka Server started" not in self._log.read_text():
            if self.process is None or self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{self._log.read_text()[-3000:]}")
            time.sleep(0.05)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextmanager
def running_kafka(
    count: int = 1,
    first_port: int = 0,
    listeners: Mapping[str, tuple[str, int, int]] = {},
    settings: Mapping[str, object] = {},
    scram_users: Iterable[str] = (),
) -> Iterator[list[Broker]]:
    """`listeners` are more for a single broker: by name, a protocol, a port, and the port to advertise."""
    spare = free_ports(2 * count)
    controller_ports, ports = (
        spare[:count],
        range(first_port, first_port + count) if first_port else spare[count:],
    )
    copies, fewest = min(count, 3), min(count, 2)
    shared = {
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": ",".join(
            f"{n}@127.0.0.1:{port}" for n, port in enumerate(controller_ports)
        ),
        "auto.create.topics.enable": "false",
        "default.replication.factor": copies,
        "min.insync.replicas": fewest,
        "offsets.topic.replication.factor": copies,
        "offsets.topic.num.partitions": 3,
        "transaction.state.log.replication.factor": copies,
        "transaction.state.log.min.isr": fewest,
        "transaction.state.log.num.partitions": 3,
        "group.initial.rebalance.delay.ms": 0,
        # A broker that was killed can come back only once its session has run out.
        "broker.session.timeout.ms": 4000,
        "broker.heartbeat.interval.ms": 500,
    }
    with tempfile.TemporaryDirectory(prefix="kafka-") as folder, ExitStack() as stack:
        brokers = []
        for n, (port, controller_port) in enumerate(zip(ports, controller_ports, strict=True)):
            own = {
                "PLAINTEXT": ("PLAINTEXT", port, port),
                "CONTROLLER": ("PLAINTEXT", *[controller_port] * 2),
            }
            all_settings = {**shared, "node.id": n, **_listening({**own, **listeners}), **settings}
            brokers.append(Broker(Path(folder, str(n)), port, all_settings))
            stack.callback(brokers[-1].kill)
        cluster_id = base64.urlsafe_b64encode(os.urandom(16)).decode().rstrip("=")
        options = [f"--cluster-id={cluster_id}", *(f"--add-scram={user}" for user in scram_users)]
        for formatting in [broker.format(*options) for broker in brokers]:
            formatting.wait()  # If it fails, so does the start.
        for broker in brokers:
            broker.start()
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers


def _listening(listeners: Mapping[str, tuple[object, ...]]) -> dict[str, str]:
    return {
        "listener.security.protocol.map": ",".join(f"{name}:{each[0]}" for name, each in listeners.items()),
        "listeners": ",".join(f"{name}://127.0.0.1:{each[1]}" for name, each in listeners.items()),
        "advertised.listeners": ",".join(f"{name}://127.0.0.1:{each[2]}" for name, each in listeners.items()),
    }


def _classpath() -> str:
    home = CACHE / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    if not home.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            (project := Path(scratch, "pom.xml")).write_bytes(_POM.read_bytes())
            command = [
                "mvn",
                "--batch-mode",
                "--quiet",
                "dependency:copy-dependencies",
                "--file",
                str(project),
            ]
            subprocess.run(command, check=True, stdout=sys.stderr)
            Path(scratch, "target", "dependency").rename(home)
    return f"{home}/*"


def main() -> None:
    parser = argparse.ArgumentParser(prog="make kafka ARGS=", description=__doc__)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    parser.add_argument("--port", type=int, default=9092, help="the first broker's; 0 takes any free ones")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_kafka(arguments.brokers, arguments.port) as brokers:
        print(f"kafka://{','.join(broker.address for broker in brokers)}", flush=True)
        print("Ctrl-C stops it, and deletes its data.", file=sys.stderr)
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except FileNotFoundError as missing:
        sys.exit(f"Kafka needs `{missing.filename}`, and it is not on the PATH.")
