"""One stay in a group: a thread that acknowledges what has been handled, which also renews the lease."""

import threading
import time
from collections.abc import Callable

from streamdb_consumers.client.api import Api, StreamdbError

_MAX_INTERVAL_SECONDS = 0.2


class Membership:
    def __init__(
        self,
        api: Api,
        path: str,
        member: str,
        prefetch: int,
        lease_seconds: float,
        on_lost: Callable[[], None],
    ) -> None:
        self._api, self._path, self._member, self._on_lost = api, path, member, on_lost
        self._lease_seconds = lease_seconds
        self._lease_end = time.monotonic() + lease_seconds
        self._hurry_after = max(1, prefetch // 4)
        self._handled_id = self._hurried_id = 0
        self._leaving = False
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamdb-acks", daemon=True)
        self._thread.start()

    def holds_lease(self) -> bool:
        """Otherwise what was received may be another member's by now. Once false, it stays so."""
        if time.monotonic() >= self._lease_end:
            self._leaving = True
        return not self._leaving

    def handled(self, event_id: bytes) -> None:
        self._handled_id = handled_id = int(event_id)
        if handled_id - self._hurried_id >= self._hurry_after:
            self._hurried_id = handled_id
            self._due.set()

    def leave(self) -> None:
        """Returns once the last acknowledgement is durable, or has failed."""
        self._leaving = True
        self._due.set()
        self._thread.join()

    def _run(self) -> None:
        acknowledged_id, renewed_at, leaving = 0, time.monotonic(), False
        try:
            while not leaving:
                self._due.wait(min(_MAX_INTERVAL_SECONDS, self._lease_seconds / 4))
                self._due.clear()
                leaving, handled_id, now = not self.holds_lease(), self._handled_id, time.monotonic()
                if leaving or handled_id > acknowledged_id or now - renewed_at > self._lease_seconds / 4:
                    self._api.call(
                        "POST", self._path, {"member": self._member, "id": handled_id, "leave": leaving}
                    )
                    acknowledged_id, renewed_at = handled_id, now
                    self._lease_end = now + self._lease_seconds
        except StreamdbError:
            self._leaving = True
        finally:
            self._api.close()
            self._on_lost()
