"""Random expressions, and the legacy parameters that say the same."""

import re

from tests.differential.dice import ATTRIBUTES

_NESTED = {"m.s": "S", "m.n": "N", "m.l": "L", "m.m": "M", "m.m.n": "N", "m.l[0]": None, "l[0].n": "N"}
_PATHS = ATTRIBUTES | _NESTED | dict.fromkeys(("l[0]", "l[1]", "l[2]", "l[9]", "gone"))
_ODD_PATHS = ["pk", "sk", "gone.s", "s[0]", "l.s", "l[01]", "l[-1]", "l [ 0 ]", "m . s", "name", "_a", "#no"]
_TOKENS = [
    "(",
    ")",
    ",",
    "AND",
    "not",
    "=",
    "+",
    "-",
    ".",
    "[",
    "SET",
    "remove",
    ":no",
    "size",
    "1",
    "'",
    "#",
]
_OPERAND_COUNTS = dict.fromkeys(("EQ", "NE", "LT", "LE", "GT", "GE", "BEGINS_WITH", "CONTAINS"), 1)
_OPERAND_COUNTS |= {"NOT_CONTAINS": 1, "NULL": 0, "NOT_NULL": 0, "BETWEEN": 2, "IN": 3}


class Writer:
    """Writes one request's expressions, and gathers their placeholders."""

    def __init__(self, dice):
        self.dice, self._names, self._values = dice, {}, {}

    def members(self, **texts):
        dice = self.dice
        names = dice.mostly(self._names, self._names, self._names | {dice.pick("#unused", "bad"): "s"})
        values = dice.mostly(self._values, self._values, self._values | {":unused": {"S": "a"}})
        shared = {"ExpressionAttributeNames": names, "ExpressionAttributeValues": values}
        texts = {name: self._garbled(text) if dice.chance(0.05) else text for name, text in texts.items()}
        if not self._values:
            del shared["ExpressionAttributeValues"]  # Reads do not have the member.
        return texts | {name: each for name, each in shared.items() if each or dice.chance(0.005)}

    def _garbled(self, text):
        tokens = re.findall(r"[#:]?\w+|[<>=]+|.", text)
        at = self.dice.randrange(len(tokens))
        tokens[at : at + self.dice.randint(0, 1)] = self.dice.pick("", f" {self.dice.choice(_TOKENS)} ")
        return "".join(tokens)

    def value(self, tag=None, value=None):
        name = f":v{len(self._values)}"
        self._values[name] = value or self.dice.value(tag)
        return name

    def path(self, tag=None):
        fitting = [path for path, usual in _PATHS.items() if usual == tag]
        path = self.dice.choice(fitting if tag and self.dice.chance(0.85) else list(_PATHS))
        if path.isalpha() and self.dice.chance(0.1):
            self._names[f"#{path}"] = path
            return f"#{path}"
        return self.dice.mostly(path, *_ODD_PATHS)

    def operand(self, tag, probability_of_path):
        text = self.path(tag) if self.dice.chance(probability_of_path) else self.value(tag)
        return self.dice.mostly(text, f"({text})", f"size({text})")

    def condition(self, depth=2):
        dice = self.dice
        if depth and dice.chance(0.3):
            form = dice.pick("{} AND {}", "{} or {}", "({}) AND ({})", "NOT {} OR {}", "NOT ({} AND {})")
            return form.format(self.condition(depth - 1), self.condition(depth - 1))
        tag = dice.pick("S", "N", "B", dice.choice(list(ATTRIBUTES.values())))
        subject = self.operand(tag, 0.95)
        form = dice.pick(
            *(f"@ {comparator} {{}}" for comparator in ("=", "<>", "<", "<=", ">", ">=")),
            *("@ BETWEEN {} AND {}", "@ IN ({}, {})", "attribute_exists(@)", "attribute_not_exists(@)"),
            *("begins_with(@, {})", "contains(@, {})", "contains(@, {})", "size(@) > {}", "attribute_type"),
        )
        if form == "attribute_type":
            return f"attribute_type({subject}, {self.value(value=dice.mostly({'S': tag}, dice.value()))})"
        if form.startswith("size"):
            tag = "N"
        elif form.startswith("contains") and tag in ("SS", "NS", "BS", "L"):
            tag = dice.pick("S", "N", "B", tag)
        return form.format(*(self.operand(tag, 0.15) for _ in range(form.count("{}")))).replace("@", subject)

    def update(self):
        sections = self.dice.sample(["SET", "REMOVE", "ADD", "DELETE"], self.dice.pick(1, 1, 2))
        return " ".join(
            f"{section} {', '.join(self._action(section) for _ in range(self.dice.pick(1, 1, 2)))}"
            for section in self.dice.pick(sections, ["SET"])
        )

    def _action(self, section):
        if section == "REMOVE":
            return self.path()
        tag = self.dice.pick(*{"SET": "SNNLLM", "ADD": ("N", "SS", "NS")}.get(section, ("SS", "NS", "BS")))
        if section == "SET":
            return f"{self.path(tag)} = {self._source(tag)}"
        return f"{self.path(tag)} {self.value(tag)}"

    def _source(self, tag, depth=2):
        if not depth or self.dice.chance(0.6 if depth == 2 else 0.8):
            return self.operand(tag, 0.3)
        forms = {"N": ("{} + {}", "{} - {}", "({} + {})"), "L": ("list_append({}, {})",)}.get(tag)
        if forms and self.dice.chance(0.7):
            return self.dice.choice(forms).format(self._source(tag, depth - 1), self._source(tag, depth - 1))
        return f"if_not_exists({self.operand(tag, 0.97)}, {self._source(tag, depth - 1)})"

    def projection(self):
        return ", ".join(self.dice.some(self.path, 3))

    def key_condition(self, keys):
        dice, terms = self.dice, []
        forms = ["@ = {}", "@ < {}", "@ >= {}", "{} < @", "@ BETWEEN {} AND {}", "begins_with(@, {})"]
        for place, (name, tag) in enumerate(list(keys.items())[: dice.randint(1, 2)]):
            form = dice.mostly(dice.choice(forms) if place else "@ = {}", *forms, "@ <> {}", "(@ = {})")
            value = None if place else dice.mostly(dice.partition_value(tag), None)
            operands = [self.value(tag, value) for _ in range(form.count("{}"))]
            terms.append(form.format(*operands).replace("@", dice.mostly(name, "ss", "m.s", "pk")))
        dice.shuffle(terms)
        return dice.mostly(" AND ", " OR ").join(terms)


def legacy_condition(dice, tag, operator=None):
    operator = operator or dice.choice(list(_OPERAND_COUNTS))
    operands = [dice.value(tag) for _ in range(dice.mostly(_OPERAND_COUNTS[operator], 0, 1, 2))]
    return {"ComparisonOperator": operator} | ({"AttributeValueList": operands} if operands else {})


def by_attribute(dice, make):
    """Calls `make` with the type of value that suits each attribute."""
    names = dice.sample(list(ATTRIBUTES), dice.mostly(dice.randint(1, 2), 0)) + dice.mostly([], ["pk"], [""])
    return {name: make(dice.pick(ATTRIBUTES.get(name, "S"), dice.choice("SNB"))) for name in names}


def expectation(dice, tag):
    simple = dice.pick({"Value": dice.value(tag)}, {"Exists": False}, {"Exists": True, "Value": {"N": "1"}})
    compared = legacy_condition(dice, tag)
    return dice.mostly(dice.pick(simple, compared), simple | compared, {}, {"Exists": True})


def attribute_update(dice, tag):
    return dice.maybe(0.85, Action=dice.pick("PUT", "ADD", "DELETE"), Value=dice.value(tag))
