"""Options that stand for settings. Each is also a `STREAMDB_*` variable."""

import os
from collections.abc import Callable
from typing import Any, Literal

import typer
from pydantic import ValidationError

from streamdb.gateway.credentials import AccessKey, parse_key
from streamdb.model.errors import Fault
from streamdb.settings import Settings


def setting(name: str, metavar: str, help_text: str) -> Any:
    """Its default is None, so that `Settings` alone holds the real one."""
    return typer.Option(
        _flag(name),
        envvar=f"STREAMDB_{name.upper()}",
        metavar=metavar,
        help=help_text,
        show_default=str(default) if (default := Settings.model_fields[name].default) else False,
    )


def settings_from(**options: object) -> Settings:
    try:
        return Settings.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        raise Fault(f"{_flag(str(problem['loc'][0]))} {problem['input']!r} is not valid: {reason}") from None


def parsed(flag: str, text: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise Fault(f"{flag} {text!r} is not valid: {error}") from None


def supplied_key(kind: Literal["ADMIN", "PEER"]) -> AccessKey | None:
    """It has no option, because other users can read a process's arguments."""
    text = os.environ.get(name := f"STREAMDB_{kind}_KEY")
    return parse_key(text, name) if text else None


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
