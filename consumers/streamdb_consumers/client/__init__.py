"""The Python client: subscriptions, and a cache that they keep coherent."""
