"""Document paths: reading one, and arranging several into a tree."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from streamdb.expressions.tree import ExpressionError, Path, Placeholder
from streamdb.model.values import Item, Value

Operand = Callable[[Item, Item], Value | None]
"""Takes an item and the request's `:values`. None is a missing attribute."""

T = TypeVar("T")


def compile_reference(reference: Path | Placeholder) -> Operand:
    if isinstance(reference, Placeholder):
        name = reference.name
        return lambda item, values: values[name]
    attribute = reference.attribute
    if len(reference.steps) == 1:
        return lambda item, values: item.get(attribute)
    steps = [(container_type(step), step) for step in reference.steps[1:]]

    def read_nested(item: Item, values: Item) -> Value | None:
        try:
            value = item[attribute]
            for container, step in steps:
                value = value[container][step]
        except LookupError:
            return None
        return value

    return read_nested


def container_type(step: str | int) -> str:
    return "L" if isinstance(step, int) else "M"


class PathTree(Generic[T]):
    """Paths that neither overlap nor disagree on what is a list, each ending in a leaf with a payload."""

    __slots__ = ("children", "container", "first_path", "leaf")

    def __init__(self, first_path: Path) -> None:
        self.first_path = first_path
        self.container = "M"
        self.children: dict[Any, PathTree[T]] = {}
        self.leaf: T | None = None

    @classmethod
    def of(cls, leaves: Iterable[tuple[Path, T]]) -> "PathTree[T]":
        root = cls(Path(()))
        for path, leaf in leaves:
            root._add(path, leaf)
        return root

    def _add(self, path: Path, leaf: T) -> None:
        node = self
        for step in path.steps:
            if node.leaf is not None:
                raise node._clash("overlap", path)
            if node.children and node.container != container_type(step):
                raise node._clash("conflict", path)
            node.container = container_type(step)
            if step not in node.children:
                node.children[step] = PathTree(path)
                if node.container == "L":
                    node.children = dict(sorted(node.children.items()))
            node = node.children[step]
        if node.leaf is not None or node.children:
            raise node._clash("overlap", path)
        node.leaf = leaf

    def _clash(self, how: str, path: Path) -> ExpressionError:
        return ExpressionError(
            f"Two document paths {how} with each other; must remove or rewrite one of these paths; "
            f"path one: {self.first_path}, path two: {path}"
        )
