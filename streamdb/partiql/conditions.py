"""The expressions inside a statement: paths, WHERE clauses, and what SET assigns."""

from streamdb.expressions.legacy import joined
from streamdb.expressions.tree import COMPARATORS, PREDICATES, Call, Node, Path, Placeholder, Step
from streamdb.model import limits
from streamdb.model.errors import Invalid
from streamdb.partiql.literals import Builder, Literals
from streamdb.partiql.tokens import END, KEYWORDS, Cursor, is_quoted, unquoted

_CONDITION_FUNCTIONS = {
    **dict.fromkeys(("attribute_exists", "attribute_not_exists", "size"), 1),
    **dict.fromkeys(("attribute_type", "begins_with", "contains"), 2),
}
_UPDATE_FUNCTIONS = dict.fromkeys(("if_not_exists", "list_append", "set_add", "set_delete"), 2)
_NEED_A_PATH = ("attribute_exists", "attribute_not_exists", "if_not_exists", "set_add", "set_delete")
_TYPE_NAMES = {
    **{"NULL": "NULL", "BOOLEAN": "BOOL", "BLOB": "B", "STRING": "S", "NUMERIC": "N"},
    **{"STRUCT": "M", "TUPLE": "M", "LIST": "L"},
}
_MAX_LIST_INDEX = 2**31 - 1


class ExpressionParser:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self.literals = Literals(cursor)
        self.builders: dict[str, Builder] = {}
        self._operator_count = 0

    def path(self) -> Path:
        cursor = self._cursor
        steps: list[Step] = [cursor.name()]
        while cursor.token in (".", "["):
            if cursor.advance() == ".":
                steps.append(cursor.name())
                continue
            if is_quoted(cursor.token, "'") and cursor.token != "''":
                steps.append(unquoted(cursor.advance()))
            elif cursor.token.isascii() and cursor.token.isdigit():
                if len(cursor.token) > 10 or int(cursor.token) > _MAX_LIST_INDEX:
                    raise Invalid(f"List index is not within the allowable range; index: [{cursor.token}]")
                steps.append(int(cursor.advance()))
            else:
                raise Invalid(f"Unexpected path component at {cursor.place}")
            cursor.expect("]")
        if len(steps) > limits.NESTING_LEVELS:
            raise Invalid(f"The document path has too many nesting levels; nesting levels: {len(steps)}")
        return Path(tuple(steps))

    def value(self) -> Placeholder:
        return self._placeholder(self.literals.parse())

    def _placeholder(self, builder: Builder) -> Placeholder:
        name = str(len(self.builders))
        self.builders[name] = builder
        return Placeholder(name)

    # WHERE.

    def condition(self) -> Call:
        alternatives = [self._conjunction()]
        while self._take_operator("OR"):
            alternatives.append(self._conjunction())
        return joined("OR", alternatives)

    def _conjunction(self) -> Call:
        terms = [self._negation()]
        while self._take_operator("AND"):
            terms.append(self._negation())
        return joined("AND", terms)

    def _negation(self) -> Call:
        cursor, is_negated = self._cursor, False
        while self._take_operator("NOT"):
            is_negated = not is_negated
        if cursor.take("("):
            term = cursor.nested(self.condition)
            cursor.expect(")")
        else:
            term = self._predicate()
        return Call("NOT", (term,)) if is_negated else term

    def _predicate(self) -> Call:
        cursor, subject = self._cursor, self._operand()
        if (operator := "<>" if cursor.token == "!=" else cursor.token) in COMPARATORS:
            self._take_operator(cursor.token)
            return self._call(operator, subject, self._operand())
        if self._take_operator("IS"):
            return self._type_test(subject)
        is_negated = self._take_operator("NOT")
        if self._take_operator("BETWEEN"):
            low = self._operand()
            cursor.expect("AND")
            term = self._call("BETWEEN", subject, low, self._operand())
        elif self._take_operator("IN"):
            term = self._call("IN", subject, *self._members())
        elif isinstance(subject, Call) and subject.name in PREDICATES and not is_negated:
            return subject
        elif cursor.token in ("+", "-", "*", "/", "%", "|") or cursor.peek() == "LIKE":
            raise Invalid(f"Unsupported operator in Condition Expression. Operator: {cursor.token}")
        else:
            cursor.fail("Expected a comparison")
        return Call("NOT", (term,)) if is_negated else term

    def _members(self) -> list[Node]:
        cursor = self._cursor
        if cursor.token not in ("[", "("):
            raise Invalid(f"IN operator must have a left hand argument and a list, at {cursor.place}")
        members = cursor.list_of(self._operand, "]" if cursor.advance() == "[" else ")")
        if not members:
            raise Invalid("The IN operator is provided with no operands")
        if len(members) > limits.IN_OPERANDS:
            raise Invalid(
                f"The IN operator is provided with too many operands; number of operands: {len(members)}"
            )
        return members

    def _type_test(self, subject: Node) -> Call:
        cursor, is_negated = self._cursor, self._take_operator("NOT")
        if cursor.take("MISSING"):
            return self._call("attribute_exists" if is_negated else "attribute_not_exists", subject)
        if not cursor.at_word:
            cursor.fail("Expected type name")
        if (tag := _TYPE_NAMES.get(cursor.peek())) is None:
            raise Invalid(f"Unsupported data type for IS operator: {cursor.token} at {cursor.place}")
        cursor.advance()
        test = Call("attribute_type", (subject, self._placeholder(lambda tokens, parameters: {"S": tag})))
        return Call("NOT", (test,)) if is_negated else test

    def _operand(self) -> Node:
        return self._term(_CONDITION_FUNCTIONS)

    # SET.

    def assignment(self) -> Call:
        cursor, target = self._cursor, self.path()
        cursor.expect("=")
        source = self._sum()
        match source:
            case Call("set_add" | "set_delete" as name, (first, second)):
                if first != target or not isinstance(second, Placeholder):
                    raise Invalid(f"The arguments to {name.upper()} must be the path that is set, and a set")
                return Call("ADD" if name == "set_add" else "DELETE", (target, second))
        return Call("SET", (target, source))

    def _sum(self) -> Node:
        cursor = self._cursor
        if cursor.take("("):
            inner = cursor.nested(self._sum)
            cursor.expect(")")
            return inner
        left = self._term(_UPDATE_FUNCTIONS)
        if (operator := cursor.token) not in ("+", "-"):
            return left
        self._take_operator(operator)
        return self._call(operator, left, self._term(_UPDATE_FUNCTIONS))

    # Both.

    def _term(self, functions: dict[str, int]) -> Node:
        cursor = self._cursor
        if self.literals.are_next:
            return self.value()
        if cursor.token == END:
            cursor.fail("Unexpected term")
        if cursor.peek(1) != "(" or not cursor.at_word or cursor.peek() in KEYWORDS - {"EXISTS"}:
            return self.path()
        if (name := cursor.token.lower()) not in functions:
            raise Invalid(f"Unrecognized function: {cursor.token} at {cursor.place}")
        self._take_operator(cursor.peek())
        cursor.advance()
        operands = cursor.list_of(lambda: self._term(functions), ")")
        if len(operands) != functions[name]:
            raise Invalid(
                "Incorrect number of operands for operator or function; "
                f"operator or function: {name}, number of operands: {len(operands)}"
            )
        return self._call(name, *operands)

    def _call(self, name: str, *operands: Node) -> Call:
        first, is_condition = operands[0], name not in ("+", "-", *_UPDATE_FUNCTIONS)
        if name in _NEED_A_PATH and not isinstance(first, Path):
            raise Invalid(f"Operator or function requires a document path; operator or function: {name}")
        if is_condition and isinstance(first, Path) and first in operands[1:]:
            raise Invalid(
                "The first operand must be distinct from the remaining operands for this operator or "
                f"function; operator: {name}, first operand: {first}"
            )
        for function in [operand.name for operand in operands if isinstance(operand, Call)]:
            if function in PREDICATES and name not in ("=", "<>", "IN"):
                raise Invalid(
                    "Incorrect operand type for operator or function; "
                    f"operator or function: {name}, operand type: BOOL"
                )
            if function in ("set_add", "set_delete"):
                raise Invalid(
                    f"The function is not allowed to be used this way in an expression; function: {function}"
                )
        return Call(name, operands)

    def _take_operator(self, word: str) -> bool:
        if not self._cursor.take(word):
            return False
        self._operator_count += 1
        if self._operator_count > limits.EXPRESSION_OPERATORS:
            raise Invalid(
                f"The expression contains too many operators; operator count: {self._operator_count}"
            )
        return True
