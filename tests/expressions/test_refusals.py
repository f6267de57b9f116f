from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdb.expressions import prepare
from streamdb.model.errors import Invalid
from streamdb.model.plain import from_plain
from tests.support.expressions import compile_with

REFUSED = {
    "ConditionExpression": {
        "": "The expression can not be empty;",
        " ": 'Syntax error; token: "<EOF>"',
        "a": 'Syntax error; token: "<EOF>", near: "a"',
        "a = = :1": 'Syntax error; token: "=", near: "= = :1"',
        "a = :1 = :2": "Syntax error",
        "a-b = :1": "Syntax error",
        "_a = :1": "Syntax error",
        "a[-1] = :1": "Syntax error",
        "a[01] = :1": 'Syntax error; token: "1", near: "01]"',
        "a[00] = :1": 'Syntax error; token: "0", near: "00]"',
        "(a = :1) = :1": "Syntax error",
        "(NOT a = :1) IN (:1)": "Syntax error",
        "length(a) = :1": "Invalid function name; function: length",
        "attribute_type(a, :1)": "attribute_type, operand type: N",
        "a IN ()": "Syntax error",
        "status = :1 AND": "Syntax error",
        "Status = :1": "reserved keyword: Status",
        "a.size = :1": "reserved keyword: size",
        "#nope = :1": "not defined; attribute name: #nope",
        "a = :nope": "not defined; attribute value: :nope",
        "((a = :1))": "redundant parentheses",
        "Begins_With(a, :a)": "Invalid function name; function: Begins_With",
        "begins_with(a)": "number of operands: 1",
        "begins_with(a, :1)": "begins_with, operand type: N",
        "attribute_exists(:1)": "requires a document path",
        "attribute_type(a, :h)": "Invalid attribute type name found; type: h",
        "if_not_exists(a, :1)": "not allowed in a condition expression",
        "size(a)": "not allowed to be used this way",
        "attribute_exists(a) = :true": "not allowed to be used this way",
        "a < :true": "<, operand type: BOOL",
        "a = a": "must be distinct",
        "a BETWEEN :2 AND :1": "upper bound to be greater",
        "a BETWEEN :1 AND :a": "same data type",
        "a IN (" + ",".join([":1"] * 101) + ")": "too many operands; number of operands: 101",
        " OR ".join(["a=:1"] * 151): "too many operators",
        "a = :1" + " " * 4091: "expression size: 4097",
        "a" + ".a" * 32 + " = :1": "too many nesting levels",
        "(" * 4000: "nested too deeply",
        "NOT " * 1000: "nested too deeply",
        "size(" * 800: "nested too deeply",
    },
    "UpdateExpression": {
        "INVALID SYNTAX HERE": 'token: "INVALID", near: "INVALID SYNTAX"',
        "SET a = :1,": "Syntax error",
        "SET a = :1 + :1 + :1": "Syntax error",
        "SET a = (b + :1) + :1": 'Syntax error; token: "+"',
        "SET a = :1 - (b + :1)": 'Syntax error; token: "+"',
        "ADD a b": "Syntax error",
        "SET a = :1 SET b = :1": 'The "SET" section can only be used once',
        "SET a = size(b)": "not allowed in an update expression",
        "SET a = :a + b": "+, operand type: S",
        "ADD a :a": "operator: ADD, operand type: STRING",
        "DELETE a :1": "operator: DELETE, operand type: NUMBER",
        "SET a.b = :1 REMOVE a": "overlap with each other; must remove or rewrite one of these paths; "
        "path one: [a, b], path two: [a]",
        "SET a.b = :1, a[0] = :1": "conflict with each other",
        "SET a = " + "(" * 4000: "nested too deeply",
    },
    "ProjectionExpression": {"a, a": "overlap", "a,": "Syntax error", "!!!": 'token: "!", near: "!!"'},
    "KeyConditionExpression": {
        "a = :1 OR b = :1": "Invalid operator used in KeyConditionExpression: OR",
        "a <> :1": "Invalid operator used in KeyConditionExpression: <>",
        "a > :1 AND a < :2": "only contain one condition per key",
        "a.b = :1": "nested attributes",
        "a = b": "Multiple attribute names",
        "size(a) = :1": "nested operations",
        "begins_with(:a, a)": "as its first operand",
    },
}


@pytest.mark.parametrize(
    ("parameter", "text", "problem"),
    [pytest.param(kind, *case, id=case[0][:30]) for kind, cases in REFUSED.items() for case in cases.items()],
)
def test_refused(parameter, text, problem):
    with pytest.raises(Invalid) as caught:
        compile_with(parameter, text)
    assert problem in caught.value.message


@pytest.mark.parametrize(
    ("text", "names", "values", "problem"),
    [
        (None, {"#a": "a"}, None, "ExpressionAttributeNames can only be specified when using expressions"),
        (None, None, {":a": {"S": ""}}, "when using expressions: ConditionExpression is null"),
        ("a = b", {}, None, "ExpressionAttributeNames must not be empty"),
        ("a = b", None, {}, "ExpressionAttributeValues must not be empty"),
        ("a = b", {"#a": "a"}, None, "unused in expressions: keys: {#a}"),
        ("a = b", None, {":a": {"S": ""}}, "unused in expressions: keys: {:a}"),
        ("a = b", {"a": "a"}, None, 'invalid key: Syntax error; key: "a"'),
        ("a = b", None, {"a": {"S": ""}}, 'invalid key: Syntax error; key: "a"'),
        ("#a = b", {"#a": ""}, None, "Empty attribute name for key #a"),
        pytest.param(
            "#a = b", {"#a": "é" * 32_768}, None, "less than 65536 bytes for key #a", id="long name"
        ),
        ("a = :a", None, {":a": {"N": "x"}}, "numeric value: x for key :a"),
        (f"a = :{'v' * 255}", None, {f":{'v' * 255}": {"S": ""}}, "too long"),
    ],
)
def test_placeholders_are_checked_every_time(text, names, values, problem):
    for _ in range(2):
        with pytest.raises(Invalid) as caught:
            prepare((("ConditionExpression", text),), names, values)
        assert problem in caught.value.message


def test_the_same_text_with_other_names_is_another_expression():
    for name in ("a", "b"):
        test = prepare((("ConditionExpression", "attribute_exists(#n)"),), {"#n": name}).test
        assert test({"a": {"NULL": True}}, {}) is (name == "a")


def test_the_longest_chains_run():
    for text in ("NOT " * 298 + "a=:1", "(a=:2 OR " * 149 + "a=:1" + ")" * 149):
        expressions, values = compile_with("ConditionExpression", text)
        assert expressions.test({"a": {"N": "1"}}, values)


_PIECES = "a|l[0]|m.k|#dotted|:1|:a|:ab|:list|(|)|,|=|<|+|-|AND|OR|NOT|IN (|BETWEEN|SET a =|REMOVE|ADD|DELETE"
_PIECES += "|size(|contains(|attribute_type(|attribute_exists(|list_append(|if_not_exists(|a = :1|size(l)"


@pytest.mark.parametrize("parameter", REFUSED)
@given(st.lists(st.lists(st.sampled_from(_PIECES.split("|")), max_size=7).map(" ".join), min_size=10))
def test_any_text_is_refused_or_runs(parameter, texts):
    item = from_plain({"a": 1, "l": [[]], "m": {"k": "v"}})
    for text in texts:
        with suppress(Invalid):
            expressions, values = compile_with(parameter, text)
            run = expressions.test or expressions.update
            assert run is None or isinstance(run(item, values), bool | dict)
