"""A table's changes to Kafka, webhooks and files, and from Kafka. These names are for writing a sink."""

from streamdb_connectors.sinks import Delivery, Message, Options, Sink, TryAgain

__all__ = ["Delivery", "Message", "Options", "Sink", "TryAgain"]
