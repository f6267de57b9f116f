"""Run with `make differential`. Exits with 1 if streamdb stands alone in more than wording, unexplained."""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack

from tests.differential import edges, items, tables
from tests.differential.accepted import reason_for
from tests.differential.answers import ASPECTS
from tests.differential.damage import damaged
from tests.differential.dice import KEYS, Dice
from tests.differential.subjects import Subject

FAMILIES = {items: 20, tables: 2, edges: 1}
"""With their weights."""
_OPTIONS = {"dynoxide": (), "dynalite": ("--deleteTableMs", "0", "--updateTableMs", "0")}
_PEER_FAILURES = (ConnectionError, TimeoutError, RuntimeError, KeyError)
_REQUESTS_PER_FILL = 50
_SHOWN_CHARACTERS = 400
_LONG_RUN = re.compile(r"(([\w ])\2{9})\2{40,}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--only", nargs="+", metavar="OPERATION")
    parser.add_argument("--all", action="store_true", help="also show where one peer agrees with streamdb")
    options = parser.parse_args()
    with ExitStack() as stack:
        ours = stack.enter_context(Subject("streamdb")).start()
        peers = [stack.enter_context(Subject(name, *more)).start() for name, more in _OPTIONS.items()]
        groups, tally = compare(ours, peers, options)
    for (rank, title), examples in sorted(groups.items()):
        print(f"\n{ASPECTS[rank]}, {len(examples)} times: {title}\n{min(examples, key=len)}")
    print(
        f"\n{options.count} requests", *(f"{n:7} {verdict}" for verdict, n in tally.most_common()), sep="\n"
    )
    sys.exit(tally["unexplained"] > 0)


def compare(ours, peers, options):
    dice, groups, tally = Dice(options.seed), defaultdict(list), Counter()
    in_step = False
    for number in range(options.count):
        if not in_step or number % _REQUESTS_PER_FILL == 0:
            contents = _contents(Dice(f"{options.seed}/{number}"))
            ours.fill(contents)
            for peer in peers:
                try:
                    peer.fill(contents)
                except _PEER_FAILURES:
                    peer.start().fill(contents)
        operation, request = _draw(dice, options.only)
        answers = {ours.name: ours.answer(operation, request)}
        for peer in peers:
            try:
                answers[peer.name] = peer.answer(operation, request)
            except _PEER_FAILURES:
                peer.start()
        in_step = len(answers) > len(peers) and all(
            answer.state == answers[ours.name].state for answer in answers.values()
        )
        answers = {name: answer for name, answer in answers.items() if name == ours.name or answer.is_opinion}
        verdict, group, example = _judge(operation, request, answers)
        tally[verdict] += 1
        if verdict in ("unexplained", "wording") or (options.all and verdict == "one peer agrees"):
            groups[group].append(example)
    return groups, tally


def _contents(dice):
    return {
        table: {
            str([each[name] for name in keys]): each for each in map(dice.valid_item, [table] * 16)
        }.values()
        for table, keys in KEYS.items()
    }


def _draw(dice, wanted):
    while True:
        (family,) = dice.choices(list(FAMILIES), list(FAMILIES.values()))
        operation, generate = dice.choice(list(family.GENERATORS.items()))
        if not wanted or operation in wanted:
            request = generate(dice)
            return operation, damaged(dice, request) if dice.chance(0.08) else request


def _judge(operation, request, answers):
    """A verdict, and for a disagreement its group and its description. streamdb's answer comes first."""
    seen = {name: answer.aspects(operation, request) for name, answer in answers.items()}
    ours, *theirs = seen.values()
    disputed = [name for name in ASPECTS if any(each.get(name) != ours.get(name) for each in theirs)]
    alone = [name for name in disputed if all(each.get(name) != ours.get(name) for each in theirs)]
    if ours["status"] >= 500:
        alone = ["fault"]
    if not (alone or disputed):
        return "all agree", None, None
    aspect, title = (alone or disputed)[0], " | ".join(answer.summary for answer in answers.values())
    lines = [f"  {operation} {_shortened(request)}"]
    for name, answer in reversed(answers.items()):
        part = _unlike(seen[name].get(aspect), [each.get(aspect) for each in seen.values()])
        lines.append(f"    {name}: {_shortened(answer.message or part)[:_SHOWN_CHARACTERS]}")
    if not alone:
        verdict = "one peer agrees"
    elif aspect == "message":
        verdict = "wording"
    else:
        verdict = (aspect != "fault" and reason_for(" ".join([aspect, title, *lines]))) or "unexplained"
    return verdict, (ASPECTS.index(aspect), title), "\n".join(lines)


def _shortened(value):
    return _LONG_RUN.sub(r"\1...", json.dumps(value))


def _unlike(value, others):
    """The part of a value that is not the same in all the others."""
    if isinstance(value, dict) and (others := [each for each in others if isinstance(each, dict)]):
        return {
            name: _unlike(member, [each.get(name) for each in others])
            for name, member in value.items()
            if any(each.get(name) != member for each in others)
        }
    if isinstance(value, list) and all(isinstance(each, list) for each in others):
        return [element for element in value if not all(element in each for each in others)] or value
    return value


main()
