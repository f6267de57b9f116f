"""The syntax tree that every kind of expression shares."""

from collections.abc import Iterator

from msgspec import Struct

Step = str | int
"""A map key or a list index."""


class Path(Struct, frozen=True):
    steps: tuple[Step, ...]

    @property
    def attribute(self) -> str:
        return str(self.steps[0])

    def __str__(self) -> str:
        return "[" + ", ".join(f"[{step}]" if isinstance(step, int) else step for step in self.steps) + "]"


class Placeholder(Struct, frozen=True):
    name: str


class Call(Struct, frozen=True):
    """An operator (`=`, `AND`, `+`), a function (`size`) or an update action (`SET`), with its operands."""

    name: str
    operands: tuple["Node", ...]


Node = Path | Placeholder | Call

COMPARATORS = frozenset({"=", "<>", "<", "<=", ">", ">="})
MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""The comparators that a range of keys can stand for, each with its operands swapped."""
PREDICATES = frozenset(
    {"attribute_exists", "attribute_not_exists", "attribute_type", "begins_with", "contains"}
)


class ExpressionError(Exception):
    """What is wrong with an expression. The caller knows which parameter held it."""


def walk(*roots: Node) -> Iterator[Node]:
    """Every node, in the order of the text."""
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call):
            pending.extend(reversed(node.operands))


def conjuncts(condition: Node) -> Iterator[Call]:
    """The terms that AND joins, from the left."""
    assert isinstance(condition, Call)
    if condition.name == "AND":
        for operand in condition.operands:
            yield from conjuncts(operand)
    else:
        yield condition
