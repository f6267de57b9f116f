"""Dead letters over REST."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from msgspec import Raw, structs

from streamdb.gateway.rest.routing import json_response, new_router
from streamdb.model.errors import Conflict, Invalid
from streamdb_consumers.dead_letters import DeadLetters, Letter, Summary
from streamdb_consumers.functions.failures import iso_time

_ONE = "/dead-letters/{letter_id}"


def dead_letter_routes(
    dead_letters: DeadLetters, redrive: Callable[[Letter], Awaitable[str | None]]
) -> APIRouter:
    router = new_router("dead letters", needs_admin=True)
    being_redriven: set[str] = set()

    @router.get("/dead-letters")
    async def list_dead_letters(
        source: str | None = None, cursor: Annotated[str, Query(pattern=r"^([0-9a-f]{2})*$")] = ""
    ) -> Response:
        """By source, and then oldest first. A reply with a `cursor` has more after it."""
        summaries, after = await dead_letters.page(source, bytes.fromhex(cursor))
        return json_response({"dead_letters": list(map(_shown, summaries)), "cursor": after and after.hex()})

    @router.get(_ONE)
    async def show_dead_letter(letter_id: str) -> Response:
        letter = await dead_letters.get(letter_id)
        return json_response(_shown(letter.summary) | {"failure": letter.failure, "event": Raw(letter.event)})

    @router.post(_ONE + "/redrive")
    async def redrive_dead_letter(letter_id: str) -> Response:
        """Send it again. It is deleted unless the reply has an `error`."""
        if letter_id in being_redriven:
            raise Conflict(f"The dead letter {letter_id} is being redriven already")
        being_redriven.add(letter_id)
        try:
            error = await redrive(await dead_letters.get(letter_id))
        finally:
            being_redriven.remove(letter_id)
        return json_response({"error": error})

    @router.delete(_ONE, status_code=204)
    async def purge_dead_letter(letter_id: str) -> Response:
        await dead_letters.delete((await dead_letters.get(letter_id)).summary)
        return Response(status_code=204)

    @router.delete("/dead-letters")
    async def purge_dead_letters(source: str | None = None, all: bool = False) -> Response:
        if (source is not None) == all:
            raise Invalid("Give either a source, or all=true")
        return json_response({"purged": await dead_letters.purge(source)})

    return router


def _shown(summary: Summary) -> dict[str, Any]:
    shown = structs.asdict(summary)
    shown["time"] = iso_time(shown.pop("time_micros"))
    return shown
