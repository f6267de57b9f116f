"""ExecuteStatement, BatchExecuteStatement and ExecuteTransaction."""

from typing import Annotated, Any

from msgspec import Meta, Raw, json

from streamdb.api import selecting, transacting
from streamdb.api.batches import check_distinct
from streamdb.api.consumption import REPORTED, Consumption, Consumptions
from streamdb.api.requests import CapacityReport, Shape
from streamdb.api.service import Service
from streamdb.api.statement_members import Member, ParameterizedStatement
from streamdb.api.transacting import ClientToken, Reasons, Token
from streamdb.engine.decisions import Decisions
from streamdb.engine.pacing import Pacer
from streamdb.engine.table import Table, get_all
from streamdb.model import limits
from streamdb.model.errors import Invalid, Refusal, TableNotFound
from streamdb.model.schema import KEY_MISMATCH
from streamdb.model.values import encode_item
from streamdb.partiql import Unplannable, WrongKeyType
from streamdb.storage.records import item_size


class BatchStatementRequest(ParameterizedStatement, kw_only=True):
    consistent_read: bool | None = None


class ExecuteStatement(BatchStatementRequest, kw_only=True):
    next_token: Annotated[str, Meta(min_length=1, max_length=32_768)] | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None
    return_consumed_capacity: CapacityReport | None = None


class BatchExecuteStatement(Shape, kw_only=True):
    return_consumed_capacity: CapacityReport | None = None
    statements: Annotated[list[BatchStatementRequest], Meta(min_length=1, max_length=limits.BATCH_STATEMENTS)]


class ExecuteTransaction(Shape, kw_only=True):
    client_request_token: ClientToken | None = None
    transact_statements: Annotated[
        list[ParameterizedStatement], Meta(min_length=1, max_length=limits.TRANSACTION_ITEMS)
    ]
    return_consumed_capacity: CapacityReport | None = None


async def execute_statement(service: Service, request: ExecuteStatement) -> bytes:
    member = _outside_a_transaction(request)
    table = await service.table(member.clauses.table)
    if member.is_read:
        return await _select(service, request, member, table)
    if request.next_token is not None:
        raise Invalid("NextToken is only valid on a SELECT statement")
    write = member.write_to(table)
    outcome = await table.write(write)
    reply = b'{"Items":[%b]}' % (member.returned(write, outcome) or b"")
    if request.return_consumed_capacity in REPORTED:
        return (
            Consumption(member.clauses.table, request.return_consumed_capacity)
            .write(table, outcome)
            .added_to(reply)
        )
    return reply


def _outside_a_transaction(request: ParameterizedStatement) -> Member:
    member = Member(request)
    if member.clauses.verb == "EXISTS":
        raise Invalid("EXISTS can only be used in ExecuteTransaction write requests.")
    return member


async def _select(service: Service, request: ExecuteStatement, member: Member, table: Table) -> bytes:
    is_plain = not (request.limit or request.next_token or request.return_consumed_capacity in REPORTED)
    if is_plain and (stored_key := member.simple_key(table)):
        record = await table.get(stored_key)
        return b'{"Items":[%b]}' % (b"" if record is None else member.shown(record))
    name, asked = member.clauses.index, (request.statement, request.parameters)
    index = None if name is None else await selecting.index_for(service, table, name, request.consistent_read)
    after = None if request.next_token is None else selecting.key_in_token(request.next_token, asked)
    page, has_more = await selecting.Select(member.statement, member.values, table, index).read(
        request.limit, after
    )
    more = b""
    if has_more:
        more = b',"NextToken":"%b","LastEvaluatedKey":%b' % (
            selecting.next_token(page, asked),
            encode_item(page.last_key),
        )
    reply = b'{"Items":[%b]%b}' % (b",".join(page.items), more)
    if request.return_consumed_capacity in REPORTED:
        consumption = Consumption(member.clauses.table, request.return_consumed_capacity)
        return consumption.read_page(page, request.consistent_read).added_to(reply)
    return reply


async def batch_execute_statement(service: Service, request: BatchExecuteStatement) -> bytes:
    batch, pacer = _Batch(request), Pacer()
    members: dict[int, tuple[Member, str]] = {}
    for place, each in enumerate(request.statements):
        try:
            member = _outside_a_transaction(each)
            members[place] = member, service.name_of(member.clauses.table)
        except Refusal as refusal:
            batch.refuse(place, refusal)
        if pacer.is_due():
            await pacer.pause()
    kinds = {member.is_read for member, _ in members.values()}
    if len(kinds) > 1:
        raise Invalid("Read and write requests together in the same batch is not supported.")
    await service.catalog.settled([name for _, name in members.values()])
    located = []
    for place, (member, name) in members.items():
        batch.responses[place]["TableName"] = name
        if (table := service.catalog.existing(name)) is None:
            batch.refuse(place, TableNotFound(name))
        else:
            located.append((place, member, table))
    await (batch.read(located) if True in kinds else batch.write(located, service.clock.now_micros()))
    reply = json.encode({"Responses": batch.responses})
    return batch.consumed.added_to(reply) if batch.consumed else reply


class _Batch:
    """Each statement succeeds or fails by itself."""

    def __init__(self, request: BatchExecuteStatement) -> None:
        self._request = request
        self._is_metered = request.return_consumed_capacity in REPORTED
        self.responses: list[dict[str, Any]] = [{} for _ in request.statements]
        self.consumed = Consumptions(request.return_consumed_capacity)

    def refuse(self, place: int, refusal: Refusal) -> None:
        self.responses[place]["Error"] = refusal.as_reason()
        if isinstance(refusal, Unplannable):
            del self.responses[place]["TableName"]  # DynamoDB names it for the statements that it ran.

    async def read(self, located: list[tuple[int, Member, Table]]) -> None:
        lookups = []
        for place, member, table in located:
            try:
                lookups.append((place, member, table, member.key_to_read(table, "BatchExecuteStatement")))
            except Refusal as refusal:
                self.refuse(place, refusal)
        check_distinct([stored_key for *_, stored_key in lookups])
        records = await get_all([(table, stored_key) for *_, table, stored_key in lookups]) if lookups else []
        for (place, member, _, _), record in zip(lookups, records, strict=True):
            if self._is_metered:
                consistent = self._request.statements[place].consistent_read
                self.consumed[member.clauses.table].read(item_size(record), consistent)
            if record is not None:
                self.responses[place]["Item"] = Raw(member.shown(record))

    async def write(self, located: list[tuple[int, Member, Table]], now_micros: int) -> None:
        writes = []
        for place, member, table in located:
            try:
                writes.append((place, member, table, member.write_to(table)))
            except Refusal as refusal:
                self.refuse(place, refusal)
        check_distinct([write.stored_key for *_, write in writes])
        decisions = Decisions([(table, write) for *_, table, write in writes])
        decisions.stage(now_micros)
        await decisions.durable()
        charged = set()
        for number, (place, member, _, write) in enumerate(writes):
            if number in decisions.refusals:
                self.refuse(place, decisions.refusals[number])
                continue
            charged.add(member.clauses.table)
            if item := member.returned(write, decisions.outcomes[number]):
                self.responses[place]["Item"] = Raw(item)
        if self._is_metered:  # A refused write is charged too, unless its table had no other kind.
            for (_, member, table, _), outcome in zip(writes, decisions.outcomes, strict=True):
                if member.clauses.table in charged:
                    self.consumed[member.clauses.table].write(table, outcome)


async def execute_transaction(service: Service, request: ExecuteTransaction) -> bytes:
    members, pacer = [], Pacer()
    for place, each in enumerate(request.transact_statements):
        try:
            members.append(_in_a_transaction(each))
        except Invalid as refusal:
            raise _blamed_on(place, refusal) from None
        if pacer.is_due():
            await pacer.pause()
    if len({member.is_read for member in members}) > 1:
        raise Invalid(
            "ExecuteTransaction API does not support both read and write operations in the same request."
        )
    transacting.check_size(sum([member.size_bytes for member in members]))
    names = [service.name_of(member.clauses.table) for member in members]
    await service.catalog.settled(names)

    reads, writes, reasons = [], [], Reasons()
    for place, (member, name) in enumerate(zip(members, names, strict=True)):
        try:
            if (table := service.catalog.existing(name)) is None:
                raise TableNotFound(name)
            if member.is_read:
                stored_key = member.key_to_read(table, "ExecuteTransaction")
                reads.append((member.clauses.table, table, stored_key, member.shown))
            else:
                writes.append((member.clauses.table, table, member.write_to(table)))
        except WrongKeyType:
            reasons.note(place, Invalid(KEY_MISMATCH))
        except Unplannable as refusal:
            raise _blamed_on(place, refusal) from None
        except Refusal as refusal:
            reasons.note(place, refusal)
    reasons.cancel_if_any(len(members))

    consumed, text = (
        Consumptions(request.return_consumed_capacity, is_transaction=True),
        request.client_request_token,
    )
    if reads:
        return consumed.added_to(json.encode({"Responses": await transacting.read(reads, consumed)}))
    token = (
        None if text is None else Token(b"s", text, [each.meaning for each in request.transact_statements])
    )
    await transacting.write(service, writes, token, consumed)
    return consumed.added_to(b'{"Responses":[]}')


def _in_a_transaction(request: ParameterizedStatement) -> Member:
    member = Member(request)
    if member.clauses.returning is not None:
        raise Invalid("RETURNING clause is not supported in ExecuteTransaction.")
    if member.clauses.index is not None:
        raise Invalid("Reads on indices are not supported within transactions.")
    return member


def _blamed_on(place: int, refusal: Invalid) -> Invalid:
    return Invalid(f"Validation failed in TransactStatements[{place}]: {refusal}")
