"""The two kinds of failure: a refusal answers one request, a fault is the node's own trouble."""

from typing import Any, ClassVar

from msgspec import Raw

from streamdb.model import limits

_SERVICE = "com.amazon.coral.service"
INVALID_PARAMETER = "One or more parameter values were invalid: "


class Refusal(Exception):
    """An answer to a client. Nothing was changed."""

    code: ClassVar[str]
    namespace: ClassVar[str] = "com.amazonaws.dynamodb.v20120810"
    wire_status: ClassVar[int] = 400
    rest_status: ClassVar[int] = 400
    reason_code: ClassVar[str] = "ValidationError"
    """Its name where it concerns one member of a transaction, or of a batch of statements."""

    def __init__(self, message: str) -> None:
        # Messages quote the client's input, which may be megabytes long.
        if len(message) > limits.ERROR_MESSAGE_CHARACTERS:
            kept = limits.ERROR_MESSAGE_CHARACTERS // 2
            message = f"{message[:kept]}...{message[-kept:]}"
        super().__init__(message)
        self.message = message

    def members(self) -> dict[str, Any]:
        """Of the wire protocol's error, beside its type."""
        return {"message": self.message}

    def as_reason(self) -> dict[str, Any]:
        members = self.members()
        return {"Code": self.reason_code, "Message": members.pop("message"), **members}


class Invalid(Refusal):
    code = "ValidationException"
    namespace = "com.amazon.coral.validate"


class EmptyKey(Invalid):
    pass


def invalid_parameter(detail: str, kind: type[Invalid] = Invalid) -> Invalid:
    return kind(INVALID_PARAMETER + detail)


class Malformed(Refusal):
    code = "SerializationException"
    namespace = _SERVICE


class UnknownOperation(Refusal):
    code = "UnknownOperationException"
    namespace = _SERVICE


class NotFound(Refusal):
    code = "ResourceNotFoundException"
    rest_status = 404
    reason_code = "ResourceNotFound"


class TableNotFound(NotFound):
    def __init__(self, table_name: str) -> None:
        super().__init__("Requested resource not found")
        self.table_name = table_name

    def named(self) -> NotFound:
        """The wording of the table calls. DynamoDB's item calls leave the name out."""
        return NotFound(f"{self.message}: Table: {self.table_name} not found")


class InUse(Refusal):
    code = "ResourceInUseException"
    rest_status = 409


class LimitExceeded(Refusal):
    code = "LimitExceededException"
    rest_status = 409


class ConditionFailed(Refusal):
    code = "ConditionalCheckFailedException"
    rest_status = 412
    reason_code = "ConditionalCheckFailed"

    def __init__(self, item_json: bytes | None = None) -> None:
        super().__init__("The conditional request failed")
        self.item_json = item_json

    def members(self) -> dict[str, Any]:
        return super().members() | ({} if self.item_json is None else {"Item": Raw(self.item_json)})


class DuplicateItem(Refusal):
    code = "DuplicateItemException"
    rest_status = 409
    reason_code = "DuplicateItem"


class CollectionTooLarge(Refusal):
    code = "ItemCollectionSizeLimitExceededException"
    reason_code = "ItemCollectionSizeLimitExceeded"


class Cancelled(Refusal):
    code = "TransactionCanceledException"

    def __init__(self, refusals: list[Refusal | None]) -> None:
        self._reasons = [{"Code": "None"} if each is None else each.as_reason() for each in refusals]
        codes = ", ".join(reason["Code"] for reason in self._reasons)
        super().__init__(
            f"Transaction cancelled, please refer cancellation reasons for specific reasons [{codes}]"
        )

    def members(self) -> dict[str, Any]:
        return {"Message": self.message, "CancellationReasons": self._reasons}


class TokenMismatch(Refusal):
    code = "IdempotentParameterMismatchException"

    def members(self) -> dict[str, Any]:
        return {"Message": self.message}


class ExpiredIterator(Refusal):
    code = "ExpiredIteratorException"
    rest_status = 410


class Trimmed(Refusal):
    code = "TrimmedDataAccessException"
    rest_status = 410


class LeaseLost(Refusal):
    code = "LeaseLostException"
    rest_status = 409


class WaitTimeout(Refusal):
    code = "WaitTimeoutException"
    rest_status = 504


class Throttled(Refusal):
    code = "ThrottlingException"
    namespace = "com.amazon.coral.availability"
    rest_status = 429


class Unavailable(Refusal):
    code = "ServiceUnavailable"
    wire_status = rest_status = 503


class Unauthenticated(Refusal):
    code = "MissingAuthenticationTokenException"
    namespace = _SERVICE
    rest_status = 401


class IncompleteSignature(Unauthenticated):
    code = "IncompleteSignatureException"


class UnrecognizedClient(Unauthenticated):
    code = "UnrecognizedClientException"


class InvalidSignature(Unauthenticated):
    code = "InvalidSignatureException"


class AccessDenied(Refusal):
    code = "AccessDeniedException"
    namespace = _SERVICE
    reason_code = "AccessDenied"


class Forbidden(AccessDenied):
    wire_status = rest_status = 403


class RequestTimeout(Refusal):
    code = "RequestTimeoutException"
    namespace = _SERVICE
    wire_status = rest_status = 408


class BodyTooLarge(Refusal):
    code = "RequestEntityTooLargeException"
    namespace = _SERVICE
    wire_status = rest_status = 413


class HeadTooLarge(Refusal):
    code = "RequestHeaderFieldsTooLargeException"
    namespace = _SERVICE
    wire_status = rest_status = 431


class InvalidParameter(Refusal):
    """Lambda's name for it, as are the next five."""

    code = "InvalidParameterValueException"


class InvalidContent(Refusal):
    code = "InvalidRequestContentException"


class Conflict(Refusal):
    code = "ResourceConflictException"
    rest_status = 409


class PreconditionFailed(Refusal):
    code = "PreconditionFailedException"
    rest_status = 412


class PayloadTooLarge(Refusal):
    code = "RequestTooLargeException"
    rest_status = 413


class TooManyRequests(Refusal):
    code = "TooManyRequestsException"
    rest_status = 429


class Fault(Exception):
    """The node cannot do its job. The message is one line that tells an operator what to do."""


class Damaged(Fault):
    """Stored data failed its checksum, or is missing."""
