"""What is stored about a function."""

from typing import Any

from msgspec import Struct


class Package(Struct, frozen=True):
    """A zip file of code."""

    id: bytes
    size_bytes: int
    sha256: bytes


class Launch(Struct, frozen=True):
    """All that a process depends on. A change to it needs new processes."""

    package: Package
    runtime: str
    handler: str
    timeout_seconds: int = 3
    memory_mb: int = 128
    environment: dict[str, str] = {}


class FunctionSpec(Struct, frozen=True):
    name: str
    launch: Launch
    role: str
    revision: str = ""
    modified_micros: int = 0
    description: str = ""
    max_concurrency: int | None = None
    tags: dict[str, str] = {}
    echoed: dict[str, Any] = {}
    """Members of Lambda's API that mean something on AWS only."""
