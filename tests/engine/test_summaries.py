"""Masks from summaries equal those of a reference which tries each token byte by byte."""

import random

import pytest
from engine_tools import (
    allowed,
    allowed_slowly,
    awkward_vocabulary,
    random_tokens,
    small_vocabulary,
    term_matcher,
)

import handrail
from handrail.parsing.stacks import Arena

VOCABULARY = awkward_vocabulary()
COMPILER = handrail.Compiler(VOCABULARY)
ATOMS = [
    '"a"',
    '"ab"',
    '"the"',
    '"1"',
    '","',
    '"{"',
    '"}"',
    '"\\""',
    "/[a-z]+/",
    "/[0-9]*/",
    "/é|語/",
]


def summarised(term, vocabulary=VOCABULARY):
    arena = Arena()
    arena.summaries = 1
    return term_matcher(term, vocabulary, arena=arena), arena


def random_body(rng, depth):
    if depth == 0:
        return rng.choice([*ATOMS, "x", "y", "x", "y", "start"])
    parts = [random_body(rng, rng.randrange(depth)) for _ in range(rng.randint(2, 3))]
    suffix = rng.choice(["", "", "?", "*", "+", "~2..3"])
    return f"({rng.choice([' ', ' | ']).join(parts)}){suffix}"


@pytest.mark.parametrize("seed", range(14))
def test_random_grammars(seed):
    rng = random.Random(seed)
    names = ["start", "x", "y[capture]"]
    rules = [f"{name}: {random_body(rng, 3)} | {rng.choice(ATOMS)}" for name in names]
    source = "\n".join(rules + ['%ignore " "'] * (seed % 2))
    matcher, arena = summarised(COMPILER.lark(source).term)
    for mask in random_tokens(matcher, VOCABULARY, random.Random(seed), 5):
        assert mask == allowed_slowly(matcher, VOCABULARY), source
    assert arena.summaries == 1

    # The reference steps by directed closures too, so compare with a matcher that has none.
    directed, _ = summarised(COMPILER.lark(source).term)
    plain, arena = summarised(COMPILER.lark(source).term)
    arena.summaries = -1
    ours, theirs = (random_tokens(m, VOCABULARY, random.Random(0), 8) for m in (directed, plain))
    assert list(ours) == list(theirs), source


@pytest.mark.parametrize(
    "source",
    [
        "start: t+\nt: /[a-z]+/ _NL [_INDENT t+ _DEDENT]\n_NL: /\\n */\n%declare _INDENT _DEDENT",
        'start: p::0\np::_: "ab" p::set_bit(0) %if bit_clear(0) | "a" p::_ | "1" %if bit_set(0)',
    ],
)
def test_rules_that_are_written_out_on_demand(source):
    matcher, arena = summarised(COMPILER.lark(source).term)
    for mask in random_tokens(matcher, VOCABULARY, random.Random(0), 12):
        assert mask == allowed_slowly(matcher, VOCABULARY)
    assert arena.summaries == 1


def test_a_token_that_nests_deeply():
    vocabulary = small_vocabulary("(" * 120 + "a", "(" * 60 + "a" + ")" * 60, "(" * 60 + ")")
    source = 'start: "(" sum ")" | "a"\nsum: term ("+" term)*\nterm: start ("*" start)*'
    matcher, arena = summarised(handrail.Compiler(vocabulary).lark(source).term, vocabulary)
    assert allowed(matcher, vocabulary) == {0, 1, 3 + ord("("), 3 + ord("a")}
    assert arena.summaries == 1


def test_a_term_with_no_summary_goes_back_to_the_walk():
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    matcher, arena = summarised(COMPILER.json_schema(schema).term)
    for mask in random_tokens(matcher, VOCABULARY, random.Random(0), 6):
        assert mask == allowed_slowly(matcher, VOCABULARY)
    assert arena.summaries == -1


def test_a_deep_grammar_turns_to_summaries():
    operators = "-_.@/:,[]{}01"
    vocabulary = small_vocabulary(*(f"a{op}(a" for op in operators))
    levels = [f'e{i}: e{i + 1} ("{op}" e{i + 1})*' for i, op in enumerate(operators)]
    source = "\n".join(["start: e0", *levels, 'e13: /[a-z]+/ | "(" e0 ")"'])
    arena = Arena()
    matcher = term_matcher(handrail.Compiler(vocabulary).lark(source).term, vocabulary, arena=arena)
    assert allowed(matcher, vocabulary) == allowed_slowly(matcher, vocabulary)
    assert arena.summaries == 1
