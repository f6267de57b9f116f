"""PartiQL, lowered onto expression trees. Every literal and parameter becomes a placeholder."""

from streamdb.partiql.plans import Branch, key_of
from streamdb.partiql.statements import Statement, prepare

__all__ = ["Branch", "Statement", "key_of", "prepare"]
