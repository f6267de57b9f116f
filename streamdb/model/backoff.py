"""Pauses between tries, which double until one succeeds."""


class Backoff:
    def __init__(self, first_seconds: float, max_seconds: float) -> None:
        self._first_seconds, self._max_seconds = first_seconds, max_seconds
        self.reset()

    def reset(self) -> None:
        self._seconds = self._first_seconds

    @property
    def is_fresh(self) -> bool:
        return self._seconds == self._first_seconds

    def next_seconds(self) -> float:
        seconds, self._seconds = self._seconds, min(2 * self._seconds, self._max_seconds)
        return seconds
