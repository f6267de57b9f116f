"""Questions about features that streamdb lacks.

Tools ask them routinely, so each gets the answer that AWS gives where the feature is not in use.
"""

from typing import Annotated, Literal

from msgspec import Meta, json

from streamdb.api.replies import encode_present
from streamdb.api.requests import ListingLimit, Shape, TableName, TableReference
from streamdb.api.service import Service
from streamdb.api.tables import NamedTable, named_table
from streamdb.api.tags import ResourceArn, table_at
from streamdb.model.errors import NotFound, TableNotFound

_Arn = Annotated[str, Meta(min_length=37, max_length=1024)]
_ShortPage = Annotated[int, Meta(ge=1, le=25)]


def _not_found(kind: str, message: str) -> NotFound:
    """Each of these features has an exception of its own for it."""
    refusal: NotFound = type(kind, (NotFound,), {"code": f"{kind}NotFoundException"})(message)
    return refusal


class NamedTableOrIndex(NamedTable):
    index_name: TableName | None = None


class NamedResource(Shape):
    resource_arn: ResourceArn


class NamedGlobalTable(Shape):
    global_table_name: TableName


class DescribeBackup(Shape):
    backup_arn: _Arn


class DescribeExport(Shape):
    export_arn: _Arn


class DescribeImport(Shape):
    import_arn: _Arn


class ListBackups(Shape):
    table_name: TableReference | None = None
    limit: ListingLimit | None = None
    time_range_lower_bound: float | None = None
    time_range_upper_bound: float | None = None
    exclusive_start_backup_arn: _Arn | None = None
    backup_type: Literal["USER", "SYSTEM", "AWS_BACKUP", "ALL"] | None = None


class ListContributorInsights(Shape):
    table_name: TableReference | None = None
    next_token: str | None = None
    max_results: Annotated[int, Meta(ge=0, le=100)] | None = None


class ListExports(Shape):
    table_arn: TableReference | None = None
    next_token: str | None = None
    max_results: _ShortPage | None = None


class ListImports(Shape):
    table_arn: TableReference | None = None
    next_token: str | None = None
    page_size: _ShortPage | None = None


class ListGlobalTables(Shape):
    exclusive_start_global_table_name: TableName | None = None
    limit: Annotated[int, Meta(ge=1)] | None = None
    region_name: str | None = None


async def describe_continuous_backups(service: Service, request: NamedTable) -> bytes:
    try:
        await service.catalog.any_table(service.name_of(request.table_name))
    except TableNotFound as missing:
        raise _not_found("Table", f"Table not found: {missing.table_name}") from None
    recovery = {"PointInTimeRecoveryStatus": "DISABLED"}
    description = {"ContinuousBackupsStatus": "ENABLED", "PointInTimeRecoveryDescription": recovery}
    return json.encode({"ContinuousBackupsDescription": description})


async def describe_contributor_insights(service: Service, request: NamedTableOrIndex) -> bytes:
    table, index_name = await named_table(service, request.table_name), request.index_name
    if index_name is not None and index_name not in table.indexes:
        raise NotFound(
            f"Requested resource not found: Index: {index_name} not found for table: {table.spec.name}"
        )
    return encode_present(
        {"TableName": table.spec.name, "IndexName": index_name, "ContributorInsightsStatus": "DISABLED"}
    )


async def describe_kinesis_streaming_destination(service: Service, request: NamedTable) -> bytes:
    table = await named_table(service, request.table_name)
    return json.encode({"TableName": table.spec.name, "KinesisDataStreamDestinations": []})


async def describe_table_replica_auto_scaling(service: Service, request: NamedTable) -> bytes:
    table = await named_table(service, request.table_name)
    raise NotFound(f"Global table with name: '{table.spec.name}' does not exist.")


async def get_resource_policy(service: Service, request: NamedResource) -> bytes:
    await table_at(service, request.resource_arn.partition("/stream/")[0])
    raise _not_found(
        "Policy", f"Resource-based policy not found for the provided ResourceArn: {request.resource_arn}"
    )


async def describe_global_table(service: Service, request: NamedGlobalTable) -> bytes:
    raise _not_found("GlobalTable", f"Global table with name: '{request.global_table_name}' does not exist.")


async def describe_global_table_settings(service: Service, request: NamedGlobalTable) -> bytes:
    return await describe_global_table(service, request)


async def describe_backup(service: Service, request: DescribeBackup) -> bytes:
    raise _not_found("Backup", f"Backup not found: {request.backup_arn}")


async def describe_export(service: Service, request: DescribeExport) -> bytes:
    raise _not_found("Export", f"Export not found: {request.export_arn}")


async def describe_import(service: Service, request: DescribeImport) -> bytes:
    raise _not_found("Import", f"Import not found: {request.import_arn}")


async def list_backups(service: Service, request: ListBackups) -> bytes:
    return b'{"BackupSummaries":[]}'


async def list_contributor_insights(service: Service, request: ListContributorInsights) -> bytes:
    if request.table_name is not None:
        await named_table(service, request.table_name)
    return b'{"ContributorInsightsSummaries":[]}'


async def list_exports(service: Service, request: ListExports) -> bytes:
    return b'{"ExportSummaries":[]}'


async def list_imports(service: Service, request: ListImports) -> bytes:
    return b'{"ImportSummaryList":[]}'


async def list_global_tables(service: Service, request: ListGlobalTables) -> bytes:
    return b'{"GlobalTables":[]}'


OPERATIONS = (
    *(describe_continuous_backups, describe_contributor_insights, describe_kinesis_streaming_destination),
    *(describe_table_replica_auto_scaling, get_resource_policy, describe_global_table),
    *(describe_global_table_settings, describe_backup, describe_export, describe_import),
    *(list_backups, list_contributor_insights, list_exports, list_imports, list_global_tables),
)
