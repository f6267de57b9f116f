"""The settings that CreateTable and UpdateTable share: how they are checked, applied and echoed."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from streamdb.api.replies import present
from streamdb.api.requests import Shape
from streamdb.model.errors import invalid_parameter
from streamdb.model.tables import MICROS_PER_SECOND, BillingMode, TableClass, TableSettings, Units

_MAX_LONG = 2**63 - 1
_Units = Annotated[int, Meta(ge=1, le=_MAX_LONG)]
_UnitsOrUnlimited = Annotated[int, Meta(ge=-1, le=_MAX_LONG)]
_DEFAULT_KMS_KEY = "alias/aws/dynamodb"


class ProvisionedThroughput(Shape):
    read_capacity_units: _Units
    write_capacity_units: _Units


class OnDemandThroughput(Shape):
    max_read_request_units: _UnitsOrUnlimited | None = None
    max_write_request_units: _UnitsOrUnlimited | None = None


class WarmThroughput(Shape):
    read_units_per_second: _Units | None = None
    write_units_per_second: _Units | None = None


class SSESpecification(Shape):
    enabled: bool | None = None
    sse_type: Literal["AES256", "KMS"] | None = field(default=None, name="SSEType")
    kms_key: Annotated[str, Meta(max_length=2048)] | None = field(default=None, name="KMSMasterKeyId")


class ThroughputChange(Shape, kw_only=True):
    """For a table or an index."""

    provisioned_throughput: ProvisionedThroughput | None = None
    on_demand_throughput: OnDemandThroughput | None = None
    warm_throughput: WarmThroughput | None = None

    def with_throughput(self, settings: TableSettings, billing_mode: BillingMode) -> TableSettings:
        throughput, maximum = self.provisioned_throughput, self.on_demand_throughput
        settings = replace(settings, billing_mode=billing_mode)
        if (warm := self.warm_throughput) is not None:
            units = _merged(settings.warm, warm.read_units_per_second, warm.write_units_per_second)
            settings = replace(settings, warm=units)
        if billing_mode == "PAY_PER_REQUEST":
            if throughput is not None:
                raise invalid_parameter(
                    "Neither ReadCapacityUnits nor WriteCapacityUnits can be specified "
                    "when BillingMode is PAY_PER_REQUEST"
                )
            if maximum is not None:
                read, write = maximum.max_read_request_units, maximum.max_write_request_units
                settings = replace(
                    settings, on_demand_maximum=_merged(settings.on_demand_maximum, read, write)
                )
            return replace(settings, provisioned=None)

        if maximum is not None:
            raise invalid_parameter("OnDemandThroughput cannot be specified when BillingMode is PROVISIONED")
        if throughput is not None:
            settings = replace(
                settings, provisioned=Units(throughput.read_capacity_units, throughput.write_capacity_units)
            )
        if settings.provisioned is None:
            raise invalid_parameter(
                "ReadCapacityUnits and WriteCapacityUnits must both be specified "
                "when BillingMode is PROVISIONED"
            )
        return replace(settings, on_demand_maximum=None)


class SettingsChange(ThroughputChange, kw_only=True):
    billing_mode: BillingMode | None = None
    table_class: TableClass | None = None
    deletion_protection_enabled: bool | None = None
    sse_specification: SSESpecification | None = field(default=None, name="SSESpecification")

    def changes_settings(self) -> bool:
        return any(getattr(self, name) is not None for name in SettingsChange.__struct_fields__)

    def applied_to(self, settings: TableSettings, now_micros: int) -> TableSettings:
        if self.billing_mode == "PAY_PER_REQUEST" and settings.billing_mode == "PROVISIONED":
            settings = replace(settings, on_demand_since_micros=now_micros)
        settings = self.with_throughput(settings, self.billing_mode or settings.billing_mode)
        if self.table_class is not None:
            settings = replace(settings, table_class=self.table_class)
        if self.deletion_protection_enabled is not None:
            settings = replace(settings, deletion_protection=self.deletion_protection_enabled)
        if (sse := self.sse_specification) is not None:
            if sse.sse_type == "AES256":
                raise invalid_parameter("SSEType AES256 is not supported")
            if not sse.enabled and (sse.sse_type or sse.kms_key):
                raise invalid_parameter("SSEType and KMSMasterKeyId can not be specified if Enabled is false")
            settings = replace(settings, kms_key=(sse.kms_key or _DEFAULT_KMS_KEY) if sse.enabled else None)
        return settings


def _merged(units: Units | None, read: int | None, write: int | None) -> Units:
    if (read is None and write is None) or 0 in (read, write):
        raise invalid_parameter("A throughput setting needs read or write units, and they cannot be 0")
    units = units or Units()
    return Units(read or units.read, write or units.write)


def describe_throughput(settings: TableSettings) -> dict[str, Any]:
    provisioned = settings.provisioned or Units(0, 0)
    described: dict[str, Any] = {
        "ProvisionedThroughput": {
            "NumberOfDecreasesToday": 0,
            "ReadCapacityUnits": provisioned.read,
            "WriteCapacityUnits": provisioned.write,
        },
    }
    if (maximum := settings.on_demand_maximum) is not None:
        described["OnDemandThroughput"] = present(
            {"MaxReadRequestUnits": maximum.read, "MaxWriteRequestUnits": maximum.write}
        )
    if (warm := settings.warm) is not None:
        described["WarmThroughput"] = present(
            {"ReadUnitsPerSecond": warm.read, "WriteUnitsPerSecond": warm.write, "Status": "ACTIVE"}
        )
    return described


def describe_settings(settings: TableSettings) -> dict[str, Any]:
    described = describe_throughput(settings) | {"DeletionProtectionEnabled": settings.deletion_protection}
    if settings.on_demand_since_micros is not None:
        described["BillingModeSummary"] = {
            "BillingMode": settings.billing_mode,
            "LastUpdateToPayPerRequestDateTime": settings.on_demand_since_micros / MICROS_PER_SECOND,
        }
    if settings.table_class is not None:
        described["TableClassSummary"] = {"TableClass": settings.table_class}
    if settings.kms_key is not None:
        described["SSEDescription"] = {
            "Status": "ENABLED",
            "SSEType": "KMS",
            "KMSMasterKeyArn": settings.kms_key,
        }
    return described
