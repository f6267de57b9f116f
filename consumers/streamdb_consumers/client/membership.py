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
        self._in_hand = self._winding_down = self._leaving = False
        self._due = threading.Event()
        self._thread = threading.Thread(target=self._run, name="streamdb-acks", daemon=True)
        self._thread.start()

    @property
    def is_active(self) -> bool:
        return self._thread.is_alive()

    def take(self) -> bool:
        """Whether a change may be handed out. Once it may not, the rest are for another member."""
        self._in_hand = True
        if time.monotonic() >= self._lease_end:
            self._leaving = True
        self._in_hand = not (self._leaving or self._winding_down)
        return self._in_hand

    def handled(self, event_id: bytes) -> None:
        self._handled_id = handled_id = int(event_id)
        self._in_hand = False
        if self._winding_down or handled_id - self._hurried_id >= self._hurry_after:
            self._hurried_id = handled_id
            self._due.set()

    def wind_down(self) -> None:
        """Leave once the change in hand is finished. Sooner, another member could overtake it."""
        self._winding_down = True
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
                now = time.monotonic()
                leaving = (
                    self._leaving or now >= self._lease_end or (self._winding_down and not self._in_hand)
                )
                handled_id = self._handled_id
                if leaving or handled_id > acknowledged_id or now - renewed_at > self._lease_seconds / 4:
                    self._api.call(
                        "POST", self._path, {"member": self._member, "id": handled_id, "leave": leaving}
                    )
                    acknowledged_id, renewed_at = handled_id, now
                    self._lease_end = now + self._lease_seconds
        except StreamdbError:
            pass  # The lease is lost, or soon will be. Joining again sorts that out.
        finally:
            self._leaving = True
            self._api.close()
            if not self._winding_down:
                self._on_lost()
