"""What a client is told when the server, not the request, is at fault."""

import logging

from streamdb.model.errors import Damaged, Fault, Refusal

logger = logging.getLogger(__name__)


class InternalError(Refusal):
    """Unlike every other refusal, it leaves the outcome of a write unknown."""

    code = "InternalServerError"
    wire_status = rest_status = 500


def answer_for(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Damaged):
        logger.error("Stored data is damaged: %s", error)
        return InternalError("Stored data is damaged. The server's log says where.")
    if isinstance(error, Fault):
        logger.error("%s", error)
        return InternalError("Storage failed. The server's log says how.")
    logger.error("A request failed", exc_info=error)
    return InternalError("Internal server error")
