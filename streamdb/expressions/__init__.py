"""DynamoDB's expression language: text is parsed into a tree, checked, and compiled to closures."""

from streamdb.expressions.conditions import Test
from streamdb.expressions.key_conditions import KeyCondition
from streamdb.expressions.prepare import Expressions, prepare
from streamdb.expressions.projections import Projection
from streamdb.expressions.updates import Update

__all__ = ["Expressions", "KeyCondition", "Projection", "Test", "Update", "prepare"]
