"""Sends the same seeded requests to streamdb, dynoxide and dynalite, and groups their disagreements.

A family of requests is a module with `GENERATORS`, which maps an operation to a function from `Dice` to a
request. `__main__.FAMILIES` lists them, and `accepted.py` lists the differences that are meant.
"""
