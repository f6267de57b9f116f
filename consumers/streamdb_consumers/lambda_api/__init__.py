"""Lambda's own API, so that its SDKs, its CLI and Terraform work unchanged. All of it needs the admin key."""

from fastapi import APIRouter

from streamdb_consumers.functions.queue import EventQueue
from streamdb_consumers.lambda_api.functions import function_routes
from streamdb_consumers.lambda_api.invoking import invoke_routes
from streamdb_consumers.lambda_api.mappings import mapping_routes
from streamdb_consumers.lambda_api.tags import tag_routes
from streamdb_consumers.triggers.registry import Triggers


def lambda_routes(triggers: Triggers, queue: EventQueue) -> list[APIRouter]:
    return [
        function_routes(triggers.functions),
        invoke_routes(triggers.functions, queue),
        mapping_routes(triggers),
        tag_routes(triggers),
    ]
