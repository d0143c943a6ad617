"""Random parametric rules against an interpreter that writes out every text up to a length."""

import random
from functools import cache

import pytest
from bytewise import COMPILER

import handrail

LONGEST = 4
UPDATES = {
    "_": lambda v: v,
    "set_bit(0)": lambda v: v | 1,
    "set_bit(1)": lambda v: v | 2,
    "bit_or(3)": lambda v: v | 3,
    "clear_bit(0)": lambda v: v & 2,
    "incr([0:2])": lambda v: min(v + 1, 3),
}
CONDITIONS = {
    "true": lambda v: True,
    "bit_clear(0)": lambda v: not v & 1,
    "not(bit_set(1))": lambda v: not v & 2,
    "is_ones([0:2])": lambda v: v == 3,
    "and(bit_set(0), bit_clear(1))": lambda v: v == 1,
    "and(bit_set(0), bit_clear(0))": lambda v: False,
    "lt(_, 2)": lambda v: v < 2,
}
# What each plain part matches. NONE matches nothing.
PARTS = {
    '"a"': {"a"},
    '"b"': {"b"},
    '"ab"': {"ab"},
    '("a" | "c")': {"a", "c"},
    '"c"?': {"", "c"},
    "/[bc]/": {"b", "c"},
    "plain": {"ca", "b"},
    "NONE": set(),
}


def random_rules(rng):
    def option():
        parts = rng.choices(list(PARTS), k=rng.choice([0, 1, 1, 2]))
        for _ in range(rng.choice([0, 1, 1, 2])):
            call = (rng.choice("xxy"), rng.choice(list(UPDATES)))
            parts.insert(len(parts) if rng.random() < 0.8 else 0, call)
        return parts, rng.choice(list(CONDITIONS))

    return {name: [option() for _ in range(rng.randint(1, 5))] for name in "xy"}


def source_of(rules):
    def written(parts, condition):
        text = " ".join(part if part in PARTS else "::".join(part) for part in parts)
        return f"{text or chr(34) * 2} %if {condition}"

    lines = [f"{name}::_: " + " | ".join(written(*o) for o in rules[name]) for name in rules]
    return "\n".join(["start: x::0", *lines, 'plain: "ca" | "b"', 'NONE: "a" & "b"'])


def beginnings(rules):
    """The language, with each longer text cut to one character more than LONGEST."""
    texts = {(name, value): set() for name in rules for value in range(4)}

    @cache
    def join(heads, tails):
        return frozenset((head + tail)[: LONGEST + 1] for head in heads for tail in tails)

    size = -1
    while size < (size := sum(map(len, texts.values()))):
        for (name, value), found in texts.items():
            for parts, condition in rules[name]:
                heads = frozenset([""] if CONDITIONS[condition](value) else [])
                for part in parts:
                    tails = (
                        PARTS[part] if part in PARTS else texts[part[0], UPDATES[part[1]](value)]
                    )
                    heads = join(heads, frozenset(tails))
                found |= heads
    return texts["x", 0]


def check(matcher, text, texts):
    assert matcher.is_complete == (text in texts)
    following = {other[len(text)] for other in texts if other.startswith(text) and other != text}
    assert set(matcher.next_bytes().decode()) == following
    twin = matcher.fork()
    assert twin.accept_text(twin.completion()) and twin.is_complete
    for char in following if len(text) < LONGEST else ():
        assert matcher.accept_text(char)
        check(matcher, text + char, texts)
        matcher.rollback()


@pytest.mark.parametrize("batch", range(4))
def test_random_rules_allow_exactly_the_beginnings_of_their_texts(batch):
    for seed in range(60 * batch, 60 * batch + 60):
        rules = random_rules(random.Random(seed))
        if texts := beginnings(rules):
            check(COMPILER.lark(source_of(rules)).matcher(), "", texts)
        else:
            with pytest.raises(handrail.GrammarError, match="matches no text"):
                COMPILER.lark(source_of(rules))
