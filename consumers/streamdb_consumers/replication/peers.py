"""The other regions that this one knows, and the keys that go between them."""

import re
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct, msgpack

from streamdb.engine.group import Group, Register
from streamdb.gateway.access import is_loopback_host
from streamdb.gateway.credentials import AccessKey, new_key
from streamdb.model.errors import Fault, Invalid, NotFound
from streamdb.settings import REGION_PATTERN
from streamdb.storage import keys
from streamdb_consumers.replication.messages import Hello, Message, Welcome
from streamdb_consumers.replication.network import Network, Unreachable, key_advice

T = TypeVar("T")

_CALL_SECONDS = 30
_HELLO_SECONDS = 3
_is_host = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d{1,5})?", re.ASCII).fullmatch


class Peer(Struct, frozen=True):
    url: str
    key: AccessKey | None = None
    """It serves both directions."""


class _Stored(Struct):
    own_key: AccessKey | None = None
    peers: dict[str, Peer] = {}
    """Replaced, never changed in place."""


class Peers:
    def __init__(self, group: Group, home: str, options: list[str], network: Network) -> None:
        """`options` are those of --peer, which are not stored, and win over what is."""
        self.home, self._group, self._network = home, group, network
        self._stored = Register(group.store, keys.REGIONS, _Stored(), self._update)
        self._given: dict[str, str] = {}
        for option in options:
            region, _, url = option.partition("=")
            try:
                self._given[region] = self._checked_url(region, url)
            except Invalid as error:
                raise Fault(f"--peer {option!r} is not valid: give REGION=URL. {error}") from None
        self._update()

    def _update(self) -> None:
        stored = self._stored.durable
        self.known = stored.peers | {
            region: Peer(url, stored.peers.get(region, Peer(url)).key) for region, url in self._given.items()
        }
        accepted = (self._network.shared_key, stored.own_key, *(peer.key for peer in self.known.values()))
        self._accepted = list(filter(None, accepted))
        hosts = (urlsplit(peer.url).netloc.encode() for peer in self.known.values())
        self._network.admit(self._accepted, not all(map(is_loopback_host, hosts)))

    def find(self, region: str) -> Peer:
        if region not in self.known:
            raise Invalid(
                f"{self.home} does not know the region {region}. Tell it where that is, with "
                f"`streamdb region add {region} URL` or `--peer {region}=URL`."
            )
        return self.known[region]

    # Calling.

    async def call(self, region: str, message: Message, reply: type[T], seconds: float = _CALL_SECONDS) -> T:
        return await self._call(region, self.find(region), message, reply, seconds)

    async def greet(self, region: str, table: str | None = None) -> Welcome:
        return await self.call(region, Hello(table=table), Welcome, _HELLO_SECONDS)

    async def _call(self, region: str, peer: Peer, message: Message, reply: type[T], seconds: float) -> T:
        key = peer.key or self._network.shared_key or self._stored.durable.own_key
        if key is None:
            raise Invalid(f"{self.home} has no key for {region}. {key_advice(region, peer.url)}")
        message.sender, message.receiver = self.home, region
        body = await self._network.call(region, peer.url, key, msgpack.encode(message), seconds)
        try:
            return msgpack.decode(body, type=reply)
        except msgspec.DecodeError:
            raise Unreachable(
                f"What answers for {region} at {peer.url} is not this version of streamdb"
            ) from None

    # Changing.

    async def own_key(self, renew: bool) -> AccessKey:
        commit = self._group.gathering()
        stored = self._stored.edit(commit)
        key = stored.own_key = new_key("PEER") if renew or stored.own_key is None else stored.own_key
        await commit.durable()
        return key

    async def add(self, region: str, url: str, key: AccessKey | None) -> None:
        """Or change one. It must answer, under that name."""
        earlier = self.known.get(region)
        peer = Peer(self._checked_url(region, url), key or (earlier and earlier.key) or None)
        if self._given.get(region, peer.url) != peer.url:
            raise Invalid(f"The address of {region} is set by --peer. Change it there.")
        await self._call(region, peer, Hello(), Welcome, _HELLO_SECONDS)
        await self._save(self._stored.staged.peers | {region: peer})

    async def remove(self, region: str) -> None:
        if region in self._given:
            raise Invalid(f"{region} is set by --peer. Start the server without that option.")
        if region not in self.known:
            raise NotFound(f"{self.home} does not know the region {region}")
        await self._save({name: peer for name, peer in self._stored.staged.peers.items() if name != region})

    async def _save(self, peers: dict[str, Peer]) -> None:
        commit = self._group.gathering()
        self._stored.edit(commit).peers = peers
        await commit.durable()

    def _checked_url(self, region: str, url: str) -> str:
        if not re.fullmatch(REGION_PATTERN, region) or region == self.home:
            raise Invalid(f"{region!r} must be another region's name, in lower-case letters, digits and '-'")
        scheme, _, host = url.lower().rstrip("/").partition("://")
        with suppress(ValueError):  # From a bad IPv6 address or port.
            if scheme in ("http", "https") and _is_host(host) and urlsplit(f"//{host}").port != 0:
                return f"{scheme}://{host}"
        raise Invalid(
            "A region's URL is http:// or https://, a host, and perhaps a port, with nothing after it"
        )
