"""A topic's id, which tells it from an earlier one of its name. aiokafka's own request is too old for it."""

from typing import Any, NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import UnknownTopicOrPartitionError, for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

_METADATA, _WITH_IDS = 3, 10
_TEXT, _NUMBERS = CompactString("utf-8"), CompactArray(Int32)
_ID = ("id_high", Int64), ("id_low", Int64)


class Topic(NamedTuple):
    id: str
    partitions: list[int]


def _list_of(*fields: tuple[str, Any]) -> CompactArray:
    return CompactArray(*fields, tagged_fields=())


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _METADATA, _WITH_IDS
    _PARTITIONS = _list_of(
        *(("error", Int16), ("number", Int32), ("leader", Int32), ("epoch", Int32)),
        *(("replicas", _NUMBERS), ("in_sync", _NUMBERS), ("offline", _NUMBERS)),
    )
    _TOPICS = _list_of(
        *(("error", Int16), ("name", _TEXT), *_ID, ("is_internal", Boolean)),
        *(("partitions", _PARTITIONS), ("rights", Int32)),
    )
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", _list_of(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        *(("cluster", _TEXT), ("controller", Int32), ("topics", _TOPICS), ("rights", Int32)),
        tagged_fields=(),
    )


class _Fields(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _METADATA, _WITH_IDS, _Answer
    SCHEMA = Schema(
        ("topics", _list_of(*_ID, ("name", _TEXT))),
        *(("may_create", Boolean), ("wants_cluster_rights", Boolean), ("wants_topic_rights", Boolean)),
        tagged_fields=(),
    )


class _Question(Request[_Fields]):  # type: ignore[misc]
    API_KEY = _METADATA

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, fields: type[_Fields]) -> _Fields:
        return fields([(0, 0, self._name)], False, False, False)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    async def find_topic(self, name: str) -> Topic | None:
        ((code, _, high, low, _, partitions, *_),) = (await self._send_request(_Question(name))).topics
        if for_code(code) is UnknownTopicOrPartitionError:
            return None
        if code:
            raise for_code(code)(name)
        return Topic(f"{high}:{low}", sorted(each[1] for each in partitions))
