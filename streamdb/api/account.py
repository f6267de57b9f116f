"""DescribeLimits and DescribeEndpoints."""

from msgspec import json

from streamdb.api.requests import Shape
from streamdb.api.service import Service
from streamdb.model import limits


class Nothing(Shape):
    pass


async def describe_limits(service: Service, request: Nothing) -> bytes:
    """AWS's default quotas. streamdb enforces none."""
    return json.encode(
        {
            "AccountMaxReadCapacityUnits": limits.ACCOUNT_CAPACITY_UNITS,
            "AccountMaxWriteCapacityUnits": limits.ACCOUNT_CAPACITY_UNITS,
            "TableMaxReadCapacityUnits": limits.TABLE_CAPACITY_UNITS,
            "TableMaxWriteCapacityUnits": limits.TABLE_CAPACITY_UNITS,
        }
    )


async def describe_endpoints(service: Service, request: Nothing) -> bytes:
    return json.encode({"Endpoints": [{"Address": service.address, "CachePeriodInMinutes": 1440}]})
