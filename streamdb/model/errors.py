"""The two kinds of failure: a refusal answers one request, a fault is the node's own trouble."""

from typing import ClassVar

from streamdb.model import limits

_SERVICE = "com.amazon.coral.service"


class Refusal(Exception):
    """An answer to a client. Nothing was changed."""

    code: ClassVar[str]
    namespace: ClassVar[str] = "com.amazonaws.dynamodb.v20120810"
    wire_status: ClassVar[int] = 400
    rest_status: ClassVar[int] = 400

    def __init__(self, message: str) -> None:
        # Messages quote the client's input, which may be megabytes long.
        if len(message) > limits.ERROR_MESSAGE_CHARACTERS:
            kept = limits.ERROR_MESSAGE_CHARACTERS // 2
            message = f"{message[:kept]}...{message[-kept:]}"
        super().__init__(message)
        self.message = message


class Invalid(Refusal):
    code = "ValidationException"
    namespace = "com.amazon.coral.validate"


def invalid_parameter(detail: str) -> Invalid:
    return Invalid(f"One or more parameter values were invalid: {detail}")


class Malformed(Refusal):
    code = "SerializationException"
    namespace = _SERVICE


class UnknownOperation(Refusal):
    code = "UnknownOperationException"
    namespace = _SERVICE


class NotFound(Refusal):
    code = "ResourceNotFoundException"
    rest_status = 404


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

    def __init__(self, item_json: bytes | None = None) -> None:
        super().__init__("The conditional request failed")
        self.item_json = item_json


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


class Forbidden(Refusal):
    code = "AccessDeniedException"
    namespace = _SERVICE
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
