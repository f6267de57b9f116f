"""Who may do what. Every request on both lanes passes `Access.check`."""

import binascii
import hmac
import re
import time
from collections.abc import Iterable

from streamdb.api import ITEM_TARGETS
from streamdb.gateway import signatures
from streamdb.gateway.credentials import HANDLER_KEY_PREFIX, AccessKey, HandlerKeys
from streamdb.gateway.messages import Request
from streamdb.model.errors import Forbidden, Unauthenticated, UnrecognizedClient

REPLICATION_PATH = "/v1/replication"

is_loopback_host = re.compile(
    rb"(?:(?:[\w-]+\.)*localhost\.?|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?", re.IGNORECASE
).fullmatch
_BAD_KEY = "The security token included in the request is invalid."
_HANDLER_KEY_PREFIX = HANDLER_KEY_PREFIX.encode()


class Access:
    def __init__(
        self, admin_key: AccessKey, handler_keys: HandlerKeys, authentication_required: bool
    ) -> None:
        self._handler_secrets = handler_keys.secrets
        self._admin_id = admin_key.id.encode()
        self._admin_secret = admin_key.secret.encode()
        self._peer_secrets: dict[bytes, bytes] = {}
        self.authentication_required = self._always_required = authentication_required
        self._last_good_host = b"localhost"

    def admit_peers(self, keys: Iterable[AccessKey], any_is_remote: bool) -> None:
        """What is written here reaches the peers, so a peer on another machine ends the trust in loopback."""
        self._peer_secrets = {key.id.encode(): key.secret.encode() for key in keys}
        self.authentication_required = self._always_required or any_is_remote

    def check(self, request: Request) -> None:
        host = request.headers.get(b"host", b"localhost")
        origin = request.headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            raise Forbidden("Requests from another site's page are refused (foreign Origin header)")
        if self.authentication_required:
            if not _is_health_check(request):
                self._authorise(request)
        elif self._handler_secrets and _HANDLER_KEY_PREFIX in request.headers.get(b"authorization", b""):
            self._authorise(request)  # So that a handler which works on a laptop also works in production.
        elif host != self._last_good_host:
            # Another site can point its own name at 127.0.0.1, and so become its own origin.
            if not is_loopback_host(host):
                raise Forbidden(
                    "Unexpected Host header. Without credentials, streamdb answers only to localhost and "
                    "loopback addresses. Start it with --auth required to use another name."
                )
            self._last_good_host = host

    def check_admin(self, request: Request) -> None:
        """For what runs code or shows its output, which needs the admin key on loopback too."""
        try:
            self._authorise(request)
        except Unauthenticated as refusal:
            raise type(refusal)(f"This call needs the admin key. {refusal}") from None

    def check_peer(self, request: Request) -> None:
        key_id = self._authenticate(request)
        if key_id == self._admin_id or key_id not in self._peer_secrets:
            raise Forbidden("Only a peer key is good for replication. `streamdb region key` prints one.")

    def _authorise(self, request: Request) -> None:
        key_id = self._authenticate(request)
        target = request.headers.get(b"x-amz-target")
        if key_id == self._admin_id:
            return
        if key_id in self._peer_secrets:
            if target is not None or request.url != REPLICATION_PATH.encode():
                raise Forbidden("A peer key is good only for replication")
        elif target not in ITEM_TARGETS:
            raise Forbidden("A handler's credentials are good only for reading and writing items")

    def _authenticate(self, request: Request) -> bytes:
        """Returns the key's id."""
        scheme, _, parameters = request.headers.get(b"authorization", b"").partition(b" ")
        if scheme == signatures.SCHEME:
            return signatures.verify(request, parameters, self._secret_of, time.time())
        if scheme.lower() == b"basic":
            try:
                parameters = binascii.a2b_base64(parameters)
            except binascii.Error:
                raise UnrecognizedClient(_BAD_KEY) from None
        elif scheme.lower() != b"bearer":
            raise Unauthenticated(
                "Request is missing Authentication Token. `streamdb env` prints the server's credentials."
            )
        key_id, _, secret = parameters.partition(b":")
        if not hmac.compare_digest(secret, self._secret_of(key_id)):
            raise UnrecognizedClient(_BAD_KEY)
        return key_id

    def _secret_of(self, key_id: bytes) -> bytes:
        if key_id == self._admin_id:
            return self._admin_secret
        secret = self._handler_secrets.get(key_id) or self._peer_secrets.get(key_id)
        if secret is None:
            raise UnrecognizedClient(_BAD_KEY)
        return secret


def _is_health_check(request: Request) -> bool:
    return request.url.partition(b"?")[0] == b"/health" and b"x-amz-target" not in request.headers
