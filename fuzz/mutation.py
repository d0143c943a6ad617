"""Mutations that keep most of an input's structure, so that they get past a parser's first line."""

import copy
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

NUMBERS = [0, 1, -1, 2, 3, 7, 0.5, -0.0, 1e-9, 255, 1000, 65536, 2**31 - 1, 2**31, 2**64, 1e308]
STRINGS = ["", "a", "ab", "\0", "\n", '"', "\\", "é", "😀", "\ud800", "#", "~/", "%", "a" * 300]
ODD_VALUES = [None, True, False, [], {}, [[]], [None], {"": None}, *NUMBERS, *STRINGS]
LEXEME = re.compile(r"""\w+|\\.|"(?:\\.|[^"\\\n])*"|::=|\s+|.""", re.DOTALL)
BRACKETS = ["()", "[]", "{}", '""', "//", ("(", ")*"), ("(", ")?"), ("(", "){2,9}"), ("(", "|)+")]


def mutate_text(text: str, donors: Sequence[str], rng: random.Random) -> str:
    """Edits whole lexemes and lines, and borrows others from `donors`."""
    split = LEXEME.findall if rng.random() < 0.8 else lambda text: text.splitlines(keepends=True)
    parts, donor = split(text), split(rng.choice(donors))
    start = rng.randint(0, len(parts))
    end = start + rng.choice([0, 1, 1, 1, 2, 3, 8])
    span, borrowed = "".join(parts[start:end]), rng.randint(0, len(donor))
    opening, closing = rng.choice(BRACKETS)
    depth = rng.choice([1] * 12 + [2, 5, 40, 300, 3000])
    alike = [part for part in parts if part[:1].isalpha() == span[:1].isalpha()]
    parts[start:end] = [
        rng.choice(
            [
                "",
                span * (depth + 1),
                opening * depth + span + closing * depth,
                rng.choice(alike or [""]),
                span + rng.choice([*"*+?|", "{3}", "{0,1000}", " | " + rng.choice(alike or [""])]),
                "".join(donor[borrowed : borrowed + rng.randint(1, 6)]),
                span + "".join(donor[borrowed : borrowed + 1]),
                re.sub(r"\d+", str(rng.choice(NUMBERS)), span),
                span + rng.choice(STRINGS),
            ]
        )
    ]
    return "".join(parts)[:200_000]


def _slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in a JSON value, with each of its keys."""
    pending = [value]
    while pending:
        container = pending.pop()
        if isinstance(container, dict | list):
            for key in container if isinstance(container, dict) else range(len(container)):
                yield container, key
                pending.append(container[key])


def mutate_json(value: Any, donors: Sequence[Any], rng: random.Random) -> Any:
    """Changes one place of `value`, mostly to something of the kind that stands there."""
    root = [copy.deepcopy(value)]
    container, key = rng.choice(list(_slots(root)))
    old = container[key]
    offers = [(name, parent[name]) for parent, name in _slots(copy.deepcopy(rng.sample(donors, 3)))]
    alike = [offer for _, offer in offers if type(offer) is type(old)] or [old]
    roll = rng.random()
    if roll < 0.08:
        container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    elif roll < 0.2 and container is not root:
        del container[key]
    elif roll < 0.4:
        container[key] = rng.choice([offer for name, offer in offers if name == key] or alike)
    elif isinstance(old, dict) and roll < 0.7:
        old.update(rng.sample([offer for offer in offers if isinstance(offer[0], str)], 1))
    elif isinstance(old, dict):
        wrapper = rng.choice([offer for offer in alike if offer] or [{"not": {}}])
        holes = [slot for slot in _slots(wrapper) if isinstance(slot[0][slot[1]], dict)]
        if holes and wrapper is not old:
            parent, name = rng.choice(holes)
            parent[name] = old
        container[key] = wrapper
    elif isinstance(old, list):
        old += copy.deepcopy(rng.choice(alike)[:2]) * rng.choice([1, 1, 1, 2, 20])
    elif isinstance(old, str):
        container[key] = mutate_text(old, alike, rng)
    else:
        container[key] = not old if isinstance(old, bool) else rng.choice(NUMBERS)
    return root[0]
