"""Functions in Lambda's shapes."""

import base64
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from streamdb.api.replies import present
from streamdb.api.requests import Shape
from streamdb.model.errors import InvalidParameter
from streamdb_consumers.functions.failures import iso_time
from streamdb_consumers.functions.specs import FunctionSpec
from streamdb_consumers.lambda_api.common import Arn, Tags, given_members, with_given

_Ids = Annotated[list[Annotated[str, Meta(max_length=1024)]], Meta(max_length=16)]
_Architectures = Annotated[list[Literal["x86_64", "arm64"]], Meta(min_length=1, max_length=1)]
_Nothing = Annotated[list[Any], Meta(max_length=0)]
"""Tools send an empty list for a feature that they do not use."""


class Environment(Shape):
    variables: dict[str, str] | None = None


class VpcConfig(Shape, omit_defaults=True):
    subnet_ids: _Ids | None = None
    security_group_ids: _Ids | None = None
    ipv6_allowed_for_dual_stack: bool | None = None


class DeadLetterConfig(Shape, omit_defaults=True):
    target_arn: Arn | None = None


class TracingConfig(Shape):
    mode: Literal["Active", "PassThrough"] = "PassThrough"


class EphemeralStorage(Shape):
    size: Annotated[int, Meta(ge=512, le=32_768)]


class SnapStart(Shape):
    apply_on: Literal["PublishedVersions", "None"] = "None"


class LoggingConfig(Shape, omit_defaults=True):
    log_format: Literal["JSON", "Text"] | None = None
    application_log_level: Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL"] | None = None
    system_log_level: Literal["DEBUG", "INFO", "WARN"] | None = None
    log_group: Annotated[str, Meta(min_length=1, max_length=512)] | None = None


class _Echoed(Shape, kw_only=True):
    vpc_config: VpcConfig | None = None
    dead_letter_config: DeadLetterConfig | None = None
    tracing_config: TracingConfig | None = None
    ephemeral_storage: EphemeralStorage | None = None
    snap_start: SnapStart | None = None
    logging_config: LoggingConfig | None = None
    kms_key_arn: Arn | None = field(default=None, name="KMSKeyArn")


class Configuration(_Echoed, kw_only=True):
    role: Arn | None = None
    runtime: Annotated[str, Meta(max_length=64)] | None = None
    handler: Annotated[str, Meta(max_length=128, pattern=r"\A[^\s\x00]*\Z")] | None = None
    description: Annotated[str, Meta(max_length=256)] | None = None
    timeout: Annotated[int, Meta(ge=1, le=900)] | None = None
    memory_size: Annotated[int, Meta(ge=128, le=32_768)] | None = None
    environment: Environment | None = None
    layers: _Nothing | None = None
    file_system_configs: _Nothing | None = None

    def applied_to(self, spec: FunctionSpec) -> FunctionSpec:
        launch = with_given(
            spec.launch,
            runtime=self.runtime,
            handler=self.handler,
            timeout_seconds=self.timeout,
            memory_mb=self.memory_size,
            environment=self.environment and (self.environment.variables or {}),
        )
        echoed = spec.echoed | given_members(self, _Echoed)
        return with_given(spec, launch=launch, role=self.role, description=self.description, echoed=echoed)


class UpdateFunctionConfiguration(Configuration, kw_only=True):
    revision_id: str | None = None


class Code(Shape):
    zip_file: bytes


class CreateFunction(Configuration, kw_only=True):
    function_name: str
    code: Code
    package_type: Literal["Zip"] | None = None
    architectures: _Architectures | None = None
    publish: bool | None = None
    tags: Tags | None = None


class UpdateFunctionCode(Shape):
    zip_file: bytes
    architectures: _Architectures | None = None
    publish: bool | None = None
    dry_run: bool | None = None
    revision_id: str | None = None


class Concurrency(Shape):
    reserved_concurrent_executions: Annotated[int, Meta(ge=0, le=1_000_000)]


def with_code_members(spec: FunctionSpec, request: CreateFunction | UpdateFunctionCode) -> FunctionSpec:
    if request.publish:
        raise InvalidParameter("streamdb keeps no versions of a function but $LATEST: leave Publish out")
    return replace(spec, echoed=spec.echoed | present({"Architectures": request.architectures}))


def describe(spec: FunctionSpec, arn: str) -> dict[str, Any]:
    launch = spec.launch
    logging = {"LogFormat": "Text", "LogGroup": f"/aws/lambda/{spec.name}"} | spec.echoed.get(
        "LoggingConfig", {}
    )
    return present(
        {
            "FunctionName": spec.name,
            "FunctionArn": arn,
            "Runtime": launch.runtime,
            "Role": spec.role,
            "Handler": launch.handler or None,
            "CodeSize": launch.package.size_bytes,
            "CodeSha256": base64.b64encode(launch.package.sha256).decode(),
            "Description": spec.description,
            "Timeout": launch.timeout_seconds,
            "MemorySize": launch.memory_mb,
            "Environment": {"Variables": launch.environment} if launch.environment else None,
            "LastModified": iso_time(spec.modified_micros).replace("Z", "+0000"),
            "Version": "$LATEST",
            "RevisionId": spec.revision,
            "State": "Active",
            "LastUpdateStatus": "Successful",
            "PackageType": "Zip",
            "Architectures": ["x86_64"],
            "TracingConfig": TracingConfig(),
            "EphemeralStorage": EphemeralStorage(512),
            **spec.echoed,
            "SnapStart": {"ApplyOn": "None", "OptimizationStatus": "Off"} | spec.echoed.get("SnapStart", {}),
            "LoggingConfig": logging,
        }
    )
