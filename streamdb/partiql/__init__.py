"""PartiQL, lowered onto expression trees. Every literal and parameter becomes a placeholder."""

from streamdb.partiql.plans import Branch, Unplannable, WrongKeyType
from streamdb.partiql.statements import Statement, prepare

__all__ = ["Branch", "Statement", "Unplannable", "WrongKeyType", "prepare"]
