"""Expression text to syntax tree.

    condition = NOT condition | condition (AND | OR) condition | "(" condition ")" | predicate
              | operand comparator operand | operand BETWEEN operand AND operand | operand IN "(" operands ")"
    update    = { SET path "=" sum, ... | REMOVE path, ... | (ADD | DELETE) path :value, ... }
    sum       = operand [("+" | "-") operand] | "(" sum ")"
    operand   = path | :value | function "(" operands ")" | "(" operand ")"
    path      = name { "." name | "[" index "]" }

As in DynamoDB, a syntax error anywhere wins over every other problem, so those wait until the end.
"""

import re
from collections.abc import Callable, Mapping
from typing import NoReturn, TypeVar

from streamdb.expressions.reserved import RESERVED_WORDS
from streamdb.expressions.tree import (
    COMPARATORS,
    PREDICATES,
    Call,
    ExpressionError,
    Node,
    Path,
    Placeholder,
    Step,
)
from streamdb.model import limits
from streamdb.model.values import utf8_length

T = TypeVar("T")

_TOKEN = re.compile(r"[#:][A-Za-z0-9_]+|[A-Za-z][A-Za-z0-9_]*|0|[1-9][0-9]*|<>|<=|>=|[^ \t\r\n]")
_END = "<EOF>"
_ACTIONS = ("SET", "REMOVE", "ADD", "DELETE")
_KEYWORDS = frozenset({"AND", "OR", "NOT", "BETWEEN", "IN", "SET", "ADD", "DELETE"})
_BINDING = {"OR": 1, "AND": 2, "NOT": 3}
_RELATIONS = frozenset({*COMPARATORS, "BETWEEN", "IN"})
_ARITHMETIC = ("+", "-")
_MAX_LIST_INDEX = 2**31 - 1

_OPERAND_COUNTS = {
    "attribute_exists": 1,
    "attribute_not_exists": 1,
    "attribute_type": 2,
    "begins_with": 2,
    "contains": 2,
    "size": 1,
    "if_not_exists": 2,
    "list_append": 2,
}
_UPDATE_FUNCTIONS = frozenset({"if_not_exists", "list_append"})
_NEED_A_PATH = frozenset({"attribute_exists", "attribute_not_exists", "if_not_exists"})


class Parser:
    """Parses one expression, replacing each `#name` and noting it in `used_names`."""

    def __init__(self, text: str, names: Mapping[str, str], used_names: set[str]) -> None:
        if not text:
            raise ExpressionError("The expression can not be empty;")
        if (size := utf8_length(text)) > limits.EXPRESSION_BYTES:
            raise ExpressionError(
                f"Expression size has exceeded the maximum allowed size; expression size: {size}"
            )
        self._text = text
        self._tokens: list[str] = [*_TOKEN.findall(text), _END]
        self._at = 0
        self._names = names
        self._used_names = used_names
        self._in_update = False
        self._depth = 0
        self._operator_count = 0
        self._last_parentheses = (-1, -1)
        self._problems: list[str] = []

    def condition(self) -> Call:
        return self._finish(self._as_condition(self._logic()))

    def projection(self) -> list[Path]:
        return self._finish(self._list_of(self._path))

    def update(self) -> list[Call]:
        self._in_update = True
        actions: list[Call] = []
        while not actions or self._peek() != _END:
            section = self._peek()
            if section not in _ACTIONS:
                self._syntax_error()
            self._at += 1
            if any(action.name == section for action in actions):
                self._problems.append(
                    f'The "{section}" section can only be used once in an update expression;'
                )
            actions.append(self._action(section))
            while self._take(","):
                actions.append(self._action(section))
        return self._finish(actions)

    def _finish(self, tree: T) -> T:
        if self._peek() != _END:
            self._syntax_error()
        if self._problems:
            raise ExpressionError(self._problems[0])
        return tree

    # Conditions. Parentheses may hold a condition or an operand, so a node's role is checked on use.

    def _logic(self, binding: int = 0) -> Node:
        self._descend()
        if self._take("NOT"):
            left: Node = self._operator("NOT", self._as_condition(self._logic(_BINDING["NOT"])))
        else:
            left = self._comparison(self._parenthesised(self._logic) or self._operand())
        while (word := self._peek()) in ("AND", "OR") and _BINDING[word] > binding:
            first = self._as_condition(left)
            self._at += 1
            left = self._operator(word, first, self._as_condition(self._logic(_BINDING[word])))
        self._depth -= 1
        return left

    def _comparison(self, left: Node) -> Node:
        operator = self._peek()
        if operator not in _RELATIONS:
            return left
        if isinstance(left, Call) and (left.name in _RELATIONS or left.name in _BINDING):
            self._syntax_error()
        self._at += 1
        others = self._operand_list() if operator == "IN" else [self._operand()]
        if operator == "BETWEEN":
            self._expect("AND")
            others.append(self._operand())
        elif len(others) > limits.IN_OPERANDS:
            self._problems.append(
                f"The IN operator is provided with too many operands; number of operands: {len(others)}"
            )
        return self._with_operands(operator, [left, *others])

    def _as_condition(self, node: Node) -> Call:
        if not isinstance(node, Call):
            self._syntax_error()
        if node.name == "size":
            self._misused(node)
        return node

    # Updates.

    def _action(self, section: str) -> Call:
        target = self._path()
        if section == "REMOVE":
            return Call(section, (target,))
        if section == "SET":
            self._expect("=")
            return Call(section, (target, self._sum()))
        return Call(section, (target, self._placeholder() or self._syntax_error()))

    def _sum(self) -> Node:
        left = self._parenthesised(self._nested_sum) or self._operand()
        if (operator := self._peek()) not in _ARITHMETIC:
            return left
        if isinstance(left, Call) and left.name in _ARITHMETIC:
            self._syntax_error()
        self._at += 1
        return self._with_operands(operator, [left, self._operand()])

    def _nested_sum(self) -> Node:
        self._descend(levels=2)
        node = self._sum()
        self._depth -= 2
        return node

    # Operands.

    def _operand(self) -> Node:
        self._descend(levels=2)
        node = self._placeholder() or self._parenthesised(self._operand) or self._function() or self._path()
        self._depth -= 2
        return node

    def _operand_list(self) -> list[Node]:
        self._expect("(")
        operands = self._list_of(self._operand)
        self._expect(")")
        return operands

    def _placeholder(self) -> Placeholder | None:
        token = self._tokens[self._at]
        if token[0] != ":" or token == ":":
            return None
        self._at += 1
        return Placeholder(token)

    def _function(self) -> Call | None:
        name = self._tokens[self._at]
        if not self._at_word() or self._tokens[self._at + 1] != "(":
            return None
        self._at += 1
        operands = self._operand_list()
        if name not in _OPERAND_COUNTS:
            self._problems.append(f"Invalid function name; function: {name}")
        elif (name in _UPDATE_FUNCTIONS) != self._in_update:
            kind = "an update" if self._in_update else "a condition"
            self._problems.append(f"The function is not allowed in {kind} expression; function: {name}")
        elif len(operands) != _OPERAND_COUNTS[name]:
            self._problems.append(
                "Incorrect number of operands for operator or function; "
                f"operator or function: {name}, number of operands: {len(operands)}"
            )
        elif name in _NEED_A_PATH and not isinstance(operands[0], Path):
            self._problems.append(
                f"Operator or function requires a document path; operator or function: {name}"
            )
        return self._with_operands(name, operands)

    def _with_operands(self, name: str, operands: list[Node]) -> Call:
        for operand in operands:
            if isinstance(operand, Call) and operand.name in PREDICATES:
                self._misused(operand)
        if not self._in_update and isinstance(operands[0], Path) and operands[0] in operands[1:]:
            self._problems.append(
                "The first operand must be distinct from the remaining operands for this operator or "
                f"function; operator: {name}, first operand: {operands[0]}"
            )
        return self._operator(name, *operands)

    def _operator(self, name: str, *operands: Node) -> Call:
        self._operator_count += 1
        if self._operator_count > limits.EXPRESSION_OPERATORS:
            raise ExpressionError(
                f"The expression contains too many operators; operator count: {self._operator_count}"
            )
        return Call(name, operands)

    def _misused(self, function: Call) -> None:
        self._problems.append(
            f"The function is not allowed to be used this way in an expression; function: {function.name}"
        )

    def _parenthesised(self, inner: Callable[[], Node]) -> Node | None:
        opened_at = self._at
        if not self._take("("):
            return None
        node = inner()
        self._expect(")")
        if self._last_parentheses == (opened_at + 1, self._at - 1):
            self._problems.append("The expression has redundant parentheses;")
        self._last_parentheses = (opened_at, self._at)
        return node

    def _path(self) -> Path:
        steps: list[Step] = [self._name()]
        while True:
            if self._take("."):
                steps.append(self._name())
            elif self._take("["):
                steps.append(self._index())
                self._expect("]")
            else:
                break
        if len(steps) > limits.NESTING_LEVELS:
            self._problems.append(
                f"The document path has too many nesting levels; nesting levels: {len(steps)}"
            )
        return Path(tuple(steps))

    def _name(self) -> str:
        token = self._tokens[self._at]
        if token[0] == "#" and token != "#":
            self._used_names.add(token)
            if token not in self._names:
                self._problems.append(
                    "An expression attribute name used in the document path is not defined; "
                    f"attribute name: {token}"
                )
        elif not self._at_word():
            self._syntax_error()
        elif token.upper() in RESERVED_WORDS:
            self._problems.append(f"Attribute name is a reserved keyword; reserved keyword: {token}")
        self._at += 1
        return self._names.get(token, token)

    def _index(self) -> int:
        token = self._tokens[self._at]
        if not (token.isascii() and token.isdigit()):
            self._syntax_error()
        if int(token) > _MAX_LIST_INDEX:
            self._problems.append(f"List index is not within the allowable range; index: [{token}]")
        self._at += 1
        return int(token)

    # Tokens.

    def _peek(self) -> str:
        return self._tokens[self._at].upper()

    def _at_word(self) -> bool:
        token = self._tokens[self._at]
        return token.isascii() and token[0].isalpha() and token.upper() not in _KEYWORDS

    def _take(self, expected: str) -> bool:
        found = self._peek() == expected
        self._at += found
        return found

    def _expect(self, expected: str) -> None:
        if not self._take(expected):
            self._syntax_error()

    def _list_of(self, element: Callable[[], T]) -> list[T]:
        elements = [element()]
        while self._take(","):
            elements.append(element())
        return elements

    def _descend(self, levels: int = 1) -> None:
        """Keep within Python's stack: a level stands for two of its frames."""
        self._depth += levels
        if self._depth > limits.EXPRESSION_OPERATORS + 10:
            raise ExpressionError("The expression is nested too deeply;")

    def _syntax_error(self) -> NoReturn:
        near = [match.span() for match in _TOKEN.finditer(self._text)][max(self._at - 1, 0) : self._at + 2]
        near_text = self._text[near[0][0] : near[-1][1]] if near else self._text
        raise ExpressionError(f'Syntax error; token: "{self._tokens[self._at]}", near: "{near_text}"')
