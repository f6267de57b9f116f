"""Update expressions. Every operand and list index refers to the item as it was before the update."""

from collections.abc import Callable
from functools import cached_property

from streamdb.expressions.paths import PathTree, compile_reference
from streamdb.expressions.projections import Projection
from streamdb.expressions.tree import Call, Node, Path
from streamdb.model import limits, numbers
from streamdb.model.errors import Invalid
from streamdb.model.values import TOO_LARGE_TO_UPDATE, Item, Value, sorted_set

_Action = Callable[[Value | None, Item, Item], Value | None]
"""Takes the target's value, the old item and the `:values`; gives the target's new value, or None."""
_Source = Callable[[Item, Item], Value]

WRONG_TYPE = "An operand in the update expression has an incorrect data type"


class _BadTarget(Invalid):
    pass


class Update:
    def __init__(self, actions: list[Call]) -> None:
        self._actions = [(_target(action), _compile_action(action)) for action in actions]
        self._tree = PathTree.of(self._actions)
        self.attributes: tuple[str, ...] = tuple(self._tree.children)
        """The top-level attributes that it may change."""
        self.creates = not actions or any(action.name in ("SET", "ADD") for action in actions)
        """Whether it creates a missing item. One that only takes away does not."""

    def __call__(self, item: Item, values: Item) -> Item:
        """A new item. It shares the untouched values with the old one."""
        try:
            return _update_map(self._tree, item, item, values)
        except _BadTarget:
            for _, action in self._actions:  # A bad operand is reported first.
                action(None, item, values)
            raise

    @cached_property
    def replaced_parts(self) -> Projection:
        return Projection(path for path, _ in self._actions)

    def written_parts(self, item: Item, values: Item) -> Item:
        """What it writes into an item. Its paths would not find that once list elements have moved."""
        written = _written(self._tree, {"M": item}, item, values)
        return written["M"] if written else {}


def _written(tree: PathTree[_Action], current: Value | None, item: Item, values: Item) -> Value | None:
    if tree.leaf is not None or current is None:
        return _update(tree, current, item, values)
    content = current[tree.container]
    children = content if tree.container == "M" else dict(enumerate(content))
    parts = {
        step: _written(branch, children.get(step), item, values) for step, branch in tree.children.items()
    }
    if not (present := {step: part for step, part in parts.items() if part is not None}):
        return None
    return {"M": present} if tree.container == "M" else {"L": list(present.values())}


def _target(action: Call) -> Path:
    assert isinstance(action.operands[0], Path)
    return action.operands[0]


def _update(tree: PathTree[_Action], current: Value | None, item: Item, values: Item) -> Value | None:
    if tree.leaf is not None:
        return tree.leaf(current, item, values)
    if current is None or tree.container not in current:
        raise _BadTarget("The document path provided in the update expression is invalid for update")
    if tree.container == "M":
        return {"M": _update_map(tree, current["M"], item, values)}
    return {"L": _update_list(tree, current["L"], item, values)}


def _update_map(tree: PathTree[_Action], attributes: Item, item: Item, values: Item) -> Item:
    updated = attributes.copy()
    for name, branch in tree.children.items():
        value = _update(branch, attributes.get(name), item, values)
        if value is None:
            updated.pop(name, None)
        else:
            updated[name] = value
    return updated


def _update_list(tree: PathTree[_Action], elements: list[Value], item: Item, values: Item) -> list[Value]:
    updated: list[Value | None] = [*elements]
    for index, branch in tree.children.items():
        if index < len(elements):
            updated[index] = _update(branch, elements[index], item, values)
        else:
            updated.append(_update(branch, None, item, values))
    return [element for element in updated if element is not None]


def _compile_action(action: Call) -> _Action:
    if action.name == "REMOVE":
        return lambda current, item, values: None
    source = _compile_source(action.operands[1])
    if action.name == "SET":
        return lambda current, item, values: source(item, values)
    combine = _add if action.name == "ADD" else _delete
    return lambda current, item, values: combine(current, source(item, values))


def _add(current: Value | None, addition: Value) -> Value:
    if current is None:
        return addition
    (tag,) = addition
    if tag not in current:
        raise Invalid(WRONG_TYPE)
    if tag == "N":
        return {tag: numbers.add(current[tag], addition[tag])}
    return {tag: sorted_set(tag, {*current[tag], *addition[tag]})}


def _delete(current: Value | None, unwanted: Value) -> Value | None:
    if current is None:
        return None
    (tag,) = unwanted
    if tag not in current:
        raise Invalid(WRONG_TYPE)
    members = set(current[tag]).difference(unwanted[tag])
    return {tag: sorted_set(tag, members)} if members else None


def _concatenate(first: list[Value], second: list[Value]) -> list[Value]:
    if len(first) + len(second) > limits.ITEM_BYTES:
        raise Invalid(TOO_LARGE_TO_UPDATE)
    return first + second


_BINARY_OPERATIONS: dict[str, tuple[str, Callable[..., object]]] = {
    "+": ("N", numbers.add),
    "-": ("N", numbers.subtract),
    "list_append": ("L", _concatenate),
}


def _compile_source(node: Node) -> _Source:
    if not isinstance(node, Call):
        read = compile_reference(node)
        return lambda item, values: read(item, values) or _missing()
    second = _compile_source(node.operands[1])
    if node.name == "if_not_exists":
        existing = compile_reference(_target(node))
        return lambda item, values: existing(item, values) or second(item, values)
    first = _compile_source(node.operands[0])
    tag, operation = _BINARY_OPERATIONS[node.name]

    def compute(item: Item, values: Item) -> Value:
        left, right = first(item, values), second(item, values)
        if tag not in left or tag not in right:
            raise Invalid(WRONG_TYPE)
        return {tag: operation(left[tag], right[tag])}

    return compute


def _missing() -> Value:
    raise Invalid("The provided expression refers to an attribute that does not exist in the item")
