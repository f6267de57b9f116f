"""`streamdb trigger deploy`."""

import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streamdb.cli.bundles import Bundler
from streamdb.cli.logs import end_of_logs, follow_logs
from streamdb.cli.options import parsed
from streamdb.cli.remote import EndpointOption, Remote, printable_lines
from streamdb.cli.sources import Source
from streamdb.model.errors import Fault, Refusal
from streamdb.model.limits import MB
from streamdb.model.quantities import parse_bytes, parse_seconds
from streamdb_consumers import StreamdbError
from streamdb_consumers.client.api import path_of, table_path

_WATCH_SECONDS = 0.2
_UNLIMITED = ("-1", "unlimited")


def _delivery(metavar: str | None, help_text: str, default: str | bool = False, *flags: str) -> Any:
    return typer.Option(
        *flags, metavar=metavar, help=help_text, show_default=default, rich_help_panel="Delivery"
    )


def _function(metavar: str, help_text: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=help_text, show_default=default, rich_help_panel="Function")


def deploy(
    handler: Annotated[
        str,
        typer.Argument(
            metavar="PATH:FUNCTION", help="As totals.py:handler, src:app.handler or code.zip:app.handler."
        ),
    ],
    table: Annotated[
        str, typer.Option("--table", metavar="TABLE", help="Its stream is turned on if it is off.")
    ],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", show_default="TABLE-FILE")] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Deploy again on each save, and show the logs.")
    ] = False,
    start: Annotated[
        Literal["latest", "oldest", "snapshot"] | None,
        _delivery(None, "Where a new trigger begins. A snapshot passes every item through it.", "latest"),
    ] = None,
    batch_size: Annotated[int | None, _delivery("RECORDS", "The most in one call.", "100")] = None,
    batch_window: Annotated[str | None, _delivery("TIME", "How long to wait for a full batch.", "0s")] = None,
    parallelization_factor: Annotated[
        int | None, _delivery("CALLS", "At once in each partition. Each key keeps its order.", "1")
    ] = None,
    filter: Annotated[list[str] | None, _delivery("PATTERN", "A Lambda filter pattern. Up to five.")] = None,
    max_retries: Annotated[
        str | None, _delivery("COUNT", "Then records are dead letters.", "unlimited")
    ] = None,
    max_record_age: Annotated[
        str | None, _delivery("TIME", "Older records are dead letters.", "unlimited")
    ] = None,
    bisect: Annotated[
        bool | None, _delivery(None, "Halve a batch that fails, to find the bad record.")
    ] = None,
    report_failures: Annotated[bool | None, _delivery(None, "The handler returns batchItemFailures.")] = None,
    tumbling_window: Annotated[str | None, _delivery("TIME", "Carry state through windows.", "0s")] = None,
    local_only: Annotated[
        bool | None, _delivery(None, "Skip writes from other regions.", False, "--local-only/--all-regions")
    ] = None,
    enabled: Annotated[
        bool | None, _delivery(None, "Or deploy it paused.", False, "--enabled/--paused")
    ] = None,
    timeout: Annotated[str | None, _function("TIME", "For one call.", "30s")] = None,
    memory: Annotated[str | None, _function("SIZE", "For one process.", "512MB")] = None,
    env: Annotated[list[str] | None, _function("NAME=VALUE", "An environment variable.")] = None,
    endpoint: EndpointOption = None,
) -> None:
    """Run a Lambda handler on a table's changes. A redeploy keeps the options that it leaves out."""
    source, remote = Source.parse(handler), Remote.find(endpoint)
    name = name or source.default_name(table)
    mapping = {
        "Enabled": enabled,
        "BatchSize": batch_size,
        "MaximumBatchingWindowInSeconds": _whole("--batch-window", batch_window),
        "ParallelizationFactor": parallelization_factor,
        "FilterCriteria": {"Filters": [{"Pattern": each} for each in filter if each]} if filter else None,
        "MaximumRetryAttempts": _whole("--max-retries", max_retries, _parse_count),
        "MaximumRecordAgeInSeconds": _whole("--max-record-age", max_record_age),
        "BisectBatchOnFunctionError": bisect,
        "FunctionResponseTypes": None
        if report_failures is None
        else ["ReportBatchItemFailures"] * report_failures,
        "TumblingWindowInSeconds": _whole("--tumbling-window", tumbling_window),
    }
    function = {
        "Timeout": _whole("--timeout", timeout),
        "MemorySize": _whole("--memory", memory, lambda text: parse_bytes(text) / MB),
        "Environment": {"Variables": dict(map(_variable, env or ()))},
    }
    remote.call("GET", table_path(table))  # Before any slow install.
    with tempfile.TemporaryDirectory() as scratch:
        bundler = Bundler(Path(scratch, "installed"), remote.call("GET", path_of("platform")))

        def send() -> None:
            with tempfile.TemporaryDirectory() as unpacked:
                files = source.files(Path(unpacked, "code"))
                runtime, entry_point = source.entry_point(files)
                code = bundler.bundle(files, runtime, entry_point)
            configuration = function | {"Runtime": runtime, "Handler": entry_point}
            request = {
                "table": table,
                "start": start,
                "local_only": local_only,
                "code": code,
                "function": configuration,
                "mapping": mapping,
            }
            _put(remote, name, request, source.is_one_file)

        if watch:
            _watch(
                source, send, partial(follow_logs, remote, name, end_of_logs(remote, name), is_patient=True)
            )
        else:
            send()


def _put(remote: Remote, name: str, request: dict[str, Any], is_one_file: bool) -> None:
    is_known = any(each["name"] == name for each in remote.call("GET", path_of("triggers"))["triggers"])
    try:
        (status,) = remote.call("PUT", path_of("triggers", name), request)["triggers"]
    except StreamdbError as error:
        if is_one_file and "Runtime.ImportModuleError" in str(error):
            raise Fault(
                f"{error}\nIf it imports a file beside it, deploy the folder: FOLDER:MODULE.FUNCTION"
            ) from None
        raise
    note = " It is paused." if status["state"] == "paused" else ""
    print(f"{'Redeployed' if is_known else 'Deployed'} {name} on {status['table']}.{note}", flush=True)


def _watch(source: Source, send: Callable[[], None], show_logs: Callable[[], None]) -> None:
    print(f"Watching {source.path}. Ctrl-C stops, and leaves the trigger running.", file=sys.stderr)
    threading.Thread(target=show_logs, daemon=True).start()
    deployed = None
    while True:
        with suppress(FileNotFoundError):  # An editor is replacing a file.
            if (stamps := source.stamps()) != deployed:
                try:
                    send()
                except (Fault, Refusal, StreamdbError) as error:
                    print(*printable_lines(f"Not deployed: {error}"), sep="\n", file=sys.stderr)
                deployed = stamps
        time.sleep(_WATCH_SECONDS)


def _whole(flag: str, text: str | None, parse: Callable[[str], float] = parse_seconds) -> int | None:
    """Lambda counts whole seconds and megabytes, and takes them without a unit."""
    if text is None:
        return None
    if text.lower() in _UNLIMITED and flag.startswith("--max-"):
        return -1
    number = float(text) if text.isascii() and text.isdigit() else parsed(flag, text, parse)
    if not number.is_integer():
        raise Fault(f"{flag} {text!r} is not valid: Lambda counts in whole seconds and megabytes")
    return int(number)


def _parse_count(_text: str) -> float:
    raise ValueError("give a whole number, or unlimited")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise Fault(f"--env {text!r} is not valid: give NAME=VALUE")
    return name, value
