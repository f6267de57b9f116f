"""From a connector's spec to its far end, and what of the two may be shown."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from importlib.metadata import entry_points
from typing import Generic, TypeVar, get_args
from urllib.parse import unquote, urlsplit

from pydantic import SecretStr, ValidationError

from streamdb.model.connectors import ConnectorSpec
from streamdb.model.errors import Invalid, Refusal
from streamdb_connectors.sinks import End, Lost, Options, TryAgain, Unwanted

E = TypeVar("E", bound=End)

HIDDEN = "***"
_OPEN_SECONDS = 30
_CLOSE_SECONDS = 5
_ERROR_CHARACTERS = 1000
_SHORTEST_SECRET = 4
"""Hiding less would garble a message, and hint at what was hidden."""

_closing: set[asyncio.Task[None]] = set()


@cache
def _class_for(scheme: str, is_source: bool) -> type[End]:
    known = entry_points(group="streamdb.sources" if is_source else "streamdb.sinks")
    if scheme not in known.names:
        schemes = ", ".join(f"{name}://" for name in sorted(known.names))
        raise Invalid(f"A {'source' if is_source else 'destination'}'s URL must begin with one of {schemes}")
    try:
        found: type[End] = known[scheme].load()
    except Exception as error:
        raise Invalid(f"The class for {scheme}:// does not load: {error!r}") from None
    return found


async def _close(end: End) -> None:
    with suppress(Exception):
        await asyncio.wait_for(end.close(), _CLOSE_SECONDS)


class FarEnd(Generic[E]):
    def __init__(self, spec: ConnectorSpec) -> None:
        self._spec = spec
        try:
            self._url = urlsplit(spec.url)
        except ValueError:
            raise Invalid("The URL is not valid. Percent-encode a password's special characters.") from None

    @property
    def kind(self) -> type[End]:
        return _class_for(self._url.scheme, self._spec.is_source)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[E]:
        spec = self._spec
        end = self.kind(
            spec.name, f"{spec.name}-{spec.id.hex()[:12]}", spec.url, spec.format, self._options()
        )
        try:
            async with asyncio.timeout(_OPEN_SECONDS):
                await end.open()
            yield end  # type: ignore[misc]
        finally:
            # In a task of its own, so that it goes on even if the caller is cancelled again.
            _closing.add(task := asyncio.create_task(_close(end)))
            task.add_done_callback(_closing.discard)
            await asyncio.wait([task])

    def _options(self) -> Options:
        options_type = self.kind.options_type
        try:
            return options_type.model_validate(self._spec.options)
        except ValidationError as error:
            problem = error.errors()[0]
            name, known = ".".join(map(str, problem["loc"])), ", ".join(options_type.model_fields) or "none"
            if problem["type"] == "extra_forbidden":
                raise Invalid(f"There is no option {name!r}. {self._url.scheme}:// has: {known}") from None
            reason = problem["msg"].removeprefix("Value error, ")
            raise Invalid(f"The option {name} is not valid: {reason}" if name else reason) from None

    # Showing.

    @property
    def shown_url(self) -> str:
        with suppress(Refusal):  # Its package may have been removed.
            return self.kind.shown_url(self._url)
        return f"{self._url.scheme}://{HIDDEN}"

    @property
    def shown_options(self) -> dict[str, str]:
        return {
            name: HIDDEN if self._is_secret(name) else value for name, value in self._spec.options.items()
        }

    def _is_secret(self, name: str) -> bool:
        with suppress(Refusal, KeyError):
            declared = self.kind.options_type.model_fields[name].annotation
            return SecretStr in (declared, *get_args(declared))
        return True

    def explain(self, error: BaseException) -> str:
        """One line, with no secret, whatever a library has put in it."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text, kind = str(error), type(error).__name__
        if isinstance(error, TimeoutError) and not text:
            text = f"{self.shown_url} did not answer in time"
        elif not (isinstance(error, Refusal | TryAgain | Unwanted | Lost) or kind in text):
            text = f"{kind}: {text}"
        for secret in sorted(self._secrets(), key=len, reverse=True):
            text = text.replace(secret, HIDDEN)
        return re.sub(r"\s+", " ", text)[:_ERROR_CHARACTERS]

    def _secrets(self) -> set[str]:
        url, shown = self._url, self.shown_url
        login = url.netloc.rpartition("@")[0]
        secrets = {value for name, value in self._spec.options.items() if self._is_secret(name)}
        secrets |= {login, login.partition(":")[2], base64.b64encode(unquote(login).encode()).decode()}
        secrets |= {part for part in (url.path, url.query) if part not in shown}
        return {form for each in secrets for form in (each, unquote(each)) if len(form) >= _SHORTEST_SECRET}
