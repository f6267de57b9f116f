"""Readers of streamdb's log. This module exports the client library, and loads nothing of the server."""

from streamdb_consumers.client.api import StreamdbError
from streamdb_consumers.client.cache import ItemCache
from streamdb_consumers.client.changes import Change
from streamdb_consumers.client.subscription import Subscription, subscribe

__all__ = ["Change", "ItemCache", "StreamdbError", "Subscription", "subscribe"]
