"""The runtimes: which command starts a function's process, and with what environment."""

import os
import re
import secrets
import shutil
import site
import sys
from datetime import UTC, datetime
from pathlib import Path

from streamdb.gateway.credentials import AccessKey
from streamdb.gateway.endpoint import Endpoint
from streamdb.model import limits
from streamdb.model.errors import InvalidParameter
from streamdb_consumers.functions.specs import Launch

_BOOTSTRAPS = Path(__file__).with_name("bootstraps")
_is_runtime = re.compile(r"python3\.(\d+|x)|nodejs(\d+\.x)?|provided(\.al2|\.al2023)?").fullmatch
_is_variable_name = re.compile(r"[a-zA-Z][a-zA-Z0-9_]*").fullmatch
_RESERVED_VARIABLES = {
    *("AWS_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EXECUTION_ENV", "LAMBDA_TASK_ROOT", "LAMBDA_RUNTIME_DIR"),
    *("AWS_LAMBDA_FUNCTION_NAME", "AWS_LAMBDA_FUNCTION_VERSION", "AWS_LAMBDA_FUNCTION_MEMORY_SIZE"),
    *("AWS_LAMBDA_LOG_GROUP_NAME", "AWS_LAMBDA_LOG_STREAM_NAME"),
    *("AWS_LAMBDA_INITIALIZATION_TYPE", "AWS_LAMBDA_RUNTIME_API"),
}


def check(launch: Launch) -> None:
    if not _is_runtime(launch.runtime):
        raise InvalidParameter(
            f"streamdb has no runtime {launch.runtime}. It has python3.x, nodejs, and provided, which runs "
            "a file named bootstrap."
        )
    if launch.runtime.startswith("nodejs") and shutil.which("node") is None:
        raise InvalidParameter(f"The runtime {launch.runtime} needs `node` on the server's PATH")
    if not launch.handler and not launch.runtime.startswith("provided"):
        raise InvalidParameter(f"The runtime {launch.runtime} needs a Handler")
    _check_variables(launch.environment)


def _check_variables(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if not _is_variable_name(name):
            raise InvalidParameter(f"{name!r} is not a name for an environment variable")
        if "\0" in value:
            raise InvalidParameter(f"The environment variable {name} holds a zero byte")
    if reserved := sorted(variables.keys() & _RESERVED_VARIABLES):
        raise InvalidParameter(f"These environment variables are reserved: {', '.join(reserved)}")
    if sum(len(f"{name}{value}".encode()) for name, value in variables.items()) > limits.ENVIRONMENT_BYTES:
        raise InvalidParameter(f"The environment variables exceed {limits.ENVIRONMENT_BYTES} bytes")


def command(launch: Launch, code: Path) -> list[str]:
    if launch.runtime.startswith("python"):
        return [sys.executable, "-P", str(_BOOTSTRAPS / "python.py")]
    if launch.runtime.startswith("nodejs"):
        # V8 would size its heap by the machine, and pass the cap before it collects any garbage.
        heap = f"--max-old-space-size={launch.memory_mb * 3 // 4}"
        young = f"--max-semi-space-size={min(16, launch.memory_mb // 32)}"
        return [shutil.which("node") or "node", heap, young, str(_BOOTSTRAPS / "node.mjs")]
    return [str(code / "bootstrap")]


def environment(
    name: str, launch: Launch, code: Path, home: Path, endpoint: Endpoint, key: AccessKey, runtime_api: str
) -> dict[str, str]:
    """Of the server's own variables, only the way to its programs and its Python packages is passed on."""
    changeable = {
        "PATH": os.environ.get("PATH", os.defpath),
        "PYTHONUSERBASE": site.getuserbase(),
        "HOME": str(home),
        "TMPDIR": str(home),
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "AWS_ENDPOINT_URL": endpoint.url,
        "AWS_ENDPOINT_URL_DYNAMODB": endpoint.url,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    fixed = {
        "_HANDLER": launch.handler,
        "AWS_ACCESS_KEY_ID": key.id,
        "AWS_SECRET_ACCESS_KEY": key.secret,
        "AWS_SESSION_TOKEN": key.id,  # Handlers expect one. The key alone decides.
        "AWS_REGION": endpoint.region,
        "AWS_DEFAULT_REGION": endpoint.region,
        "AWS_EXECUTION_ENV": f"AWS_Lambda_{launch.runtime}",
        "AWS_LAMBDA_FUNCTION_NAME": name,
        "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(launch.memory_mb),
        "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        "AWS_LAMBDA_LOG_GROUP_NAME": f"/aws/lambda/{name}",
        "AWS_LAMBDA_LOG_STREAM_NAME": f"{datetime.now(UTC):%Y/%m/%d}/[$LATEST]{secrets.token_hex(16)}",
        "AWS_LAMBDA_RUNTIME_API": runtime_api,
        "LAMBDA_TASK_ROOT": str(code),
        "LAMBDA_RUNTIME_DIR": str(_BOOTSTRAPS),
    }
    return changeable | launch.environment | fixed
