"""The settings that CreateTable and UpdateTable share: how they are checked, applied and echoed."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field, to_builtins
from msgspec.structs import astuple, replace

from streamdb.api.replies import present
from streamdb.api.requests import Shape
from streamdb.model import limits
from streamdb.model.errors import Invalid, invalid_parameter
from streamdb.model.tables import MICROS_PER_SECOND, BillingMode, TableClass, TableSettings, Units

_MAX_LONG = 2**63 - 1
_Units = Annotated[int, Meta(ge=1, le=_MAX_LONG)]
_Long = Annotated[int, Meta(le=_MAX_LONG)]
_NO_MAXIMUM = -1
_MICROS_PER_DAY = 86_400 * MICROS_PER_SECOND
_ON_DEMAND_WARM = Units(12_000, 4000)
_DEFAULT_KMS_KEY = "alias/aws/dynamodb"


class ProvisionedThroughput(Shape):
    read_capacity_units: _Units
    write_capacity_units: _Units

    def units(self) -> Units:
        for name, units in to_builtins(self).items():
            if units > limits.PROVISIONED_UNITS:
                raise Invalid(f"Given value {units} for {name} is out of bounds")
        return Units(self.read_capacity_units, self.write_capacity_units)


class OnDemandThroughput(Shape):
    max_read_request_units: _Long | None = None
    max_write_request_units: _Long | None = None

    def given(self) -> dict[str, int]:
        return present(to_builtins(self))

    def check(self, may_remove: bool) -> None:
        for name, units in self.given().items():
            if units < 1 and not (may_remove and units == _NO_MAXIMUM):
                raise invalid_parameter(
                    f"Requested {name} for OnDemandThroughput for table is outside of valid range"
                )

    def merged_into(self, maximum: Units | None) -> Units | None:
        self.check(may_remove=True)
        merged = _merged(maximum, self.max_read_request_units, self.max_write_request_units)
        read, write = (None if units == _NO_MAXIMUM else units for units in (merged.read, merged.write))
        return Units(read, write) if read or write else None


class WarmThroughput(Shape):
    read_units_per_second: _Units | None = None
    write_units_per_second: _Units | None = None

    def raised_from(self, current: Units) -> Units:
        if not (self.read_units_per_second or self.write_units_per_second):
            raise invalid_parameter(
                "WarmThroughput must have at least one of ReadUnitsPerSecond or WriteUnitsPerSecond"
            )
        for (name, units), least in zip(to_builtins(self).items(), astuple(current), strict=True):
            if units is not None and units < least:
                raise invalid_parameter(
                    f"Requested {name} for WarmThroughput is lower than current WarmThroughput ({least}), "
                    "decreasing WarmThroughput is not supported"
                )
        return _merged(current, self.read_units_per_second, self.write_units_per_second)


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
        settings = self._with_capacity(replace(settings, billing_mode=billing_mode))
        warm = _warm_units(settings)
        return replace(
            settings, warm=self.warm_throughput.raised_from(warm) if self.warm_throughput else warm
        )

    def _with_capacity(self, settings: TableSettings) -> TableSettings:
        throughput, maximum = self.provisioned_throughput, self.on_demand_throughput
        if settings.billing_mode == "PAY_PER_REQUEST":
            if throughput is not None:
                raise invalid_parameter(
                    "Neither ReadCapacityUnits nor WriteCapacityUnits can be specified "
                    "when BillingMode is PAY_PER_REQUEST"
                )
            if maximum is not None:
                settings = replace(
                    settings, on_demand_maximum=maximum.merged_into(settings.on_demand_maximum)
                )
            return replace(settings, provisioned=None)

        for name in maximum.given() if maximum else ():
            raise invalid_parameter(
                f"{name} for OnDemandThroughput cannot be specified when table BillingMode is PROVISIONED."
            )
        if throughput is not None:
            settings = replace(settings, provisioned=throughput.units())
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
        changed = self.with_throughput(settings, self.billing_mode or settings.billing_mode)
        settings = with_history(settings, changed, now_micros)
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
    units = units or Units()
    return Units(read or units.read, write or units.write)


def _warm_units(settings: TableSettings) -> Units:
    """The most that a table or an index has ever been ready for."""
    now, before = settings.provisioned or _ON_DEMAND_WARM, settings.warm or Units()
    return Units(max(now.read or 0, before.read or 0), max(now.write or 0, before.write or 0))


def with_history(before: TableSettings, after: TableSettings, now_micros: int) -> TableSettings:
    if before.provisioned is None or after.provisioned is None:
        return after
    changes = [
        (new or 0) - (old or 0)
        for old, new in zip(astuple(before.provisioned), astuple(after.provisioned), strict=True)
    ]
    if max(changes) > 0:
        after = replace(after, increased_micros=now_micros)
    if min(changes) < 0:
        after = replace(after, decreases_micros=(*_decreases_on_the_day(after, now_micros), now_micros))
    return after


def _decreases_on_the_day(settings: TableSettings, time_micros: int) -> list[int]:
    return [
        each
        for each in settings.decreases_micros
        if each // _MICROS_PER_DAY == time_micros // _MICROS_PER_DAY
    ]


def describe_throughput(settings: TableSettings, now_micros: int) -> dict[str, Any]:
    provisioned, decreases = settings.provisioned or Units(0, 0), settings.decreases_micros
    warm = _warm_units(settings)
    described: dict[str, Any] = {
        "ProvisionedThroughput": present(
            {
                "LastIncreaseDateTime": settings.increased_micros
                and settings.increased_micros / MICROS_PER_SECOND,
                "LastDecreaseDateTime": decreases[-1] / MICROS_PER_SECOND if decreases else None,
                "NumberOfDecreasesToday": len(_decreases_on_the_day(settings, now_micros)),
                "ReadCapacityUnits": provisioned.read,
                "WriteCapacityUnits": provisioned.write,
            }
        ),
        "WarmThroughput": {
            "ReadUnitsPerSecond": warm.read,
            "WriteUnitsPerSecond": warm.write,
            "Status": "ACTIVE",
        },
    }
    if (maximum := settings.on_demand_maximum) is not None:
        described["OnDemandThroughput"] = OnDemandThroughput(maximum.read, maximum.write).given()
    return described


def describe_settings(settings: TableSettings, now_micros: int, key_arn_prefix: str) -> dict[str, Any]:
    described = describe_throughput(settings, now_micros)
    described["DeletionProtectionEnabled"] = settings.deletion_protection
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
            "KMSMasterKeyArn": _key_arn(settings.kms_key, key_arn_prefix),
        }
    return described


def _key_arn(key: str, prefix: str) -> str:
    return key if key.startswith("arn:") else f"{prefix}:{'' if key.startswith('alias/') else 'key/'}{key}"
