"""Projection expressions: the parts of an item that a set of paths names."""

from collections.abc import Iterable

from streamdb.expressions.paths import PathTree
from streamdb.expressions.tree import Path
from streamdb.model.values import Item, Value


class Projection:
    def __init__(self, paths: Iterable[Path]) -> None:
        self._tree = PathTree.of((path, True) for path in paths)
        self.attributes: tuple[str, ...] = tuple(self._tree.children)

    @classmethod
    def of_attributes(cls, names: Iterable[str]) -> "Projection":
        return cls(Path((name,)) for name in names)

    def __call__(self, item: Item) -> Item:
        return _project_map(self._tree, item)


def _project_map(tree: PathTree[bool], attributes: Item) -> Item:
    projected = {}
    for name, branch in tree.children.items():
        if name in attributes and (value := _project(branch, attributes[name])):
            projected[name] = value
    return projected


def _project(tree: PathTree[bool], value: Value) -> Value | None:
    if tree.leaf:
        return value
    content = value.get(tree.container)
    if content is None:
        return None
    if tree.container == "M":
        attributes = _project_map(tree, content)
        return {"M": attributes} if attributes else None
    found = (_project(branch, content[at]) for at, branch in tree.children.items() if at < len(content))
    elements = [element for element in found if element]
    return {"L": elements} if elements else None
