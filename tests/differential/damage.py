"""Spoils one member of a request, wherever it is, as no SDK would."""

import json

_REPLACEMENTS = [None, None, None, "", "x", "x" * 256, 0, -1, 1.5, 2**31, True, [], [None], {}, {"x": None}]


def damaged(dice, request):
    request = json.loads(json.dumps(request))  # Generators share their constants.
    if places := list(_places(request)):
        parent, step = dice.choice(places)
        if dice.chance(0.25):
            del parent[step]
        else:
            parent[step] = dice.choice(_REPLACEMENTS)
    return request


def _places(node):
    if isinstance(node, dict | list):
        for step in node if isinstance(node, dict) else range(len(node)):
            yield node, step
            yield from _places(node[step])
