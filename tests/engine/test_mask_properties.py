"""Masks for generated patterns against two references. Hypothesis shrinks a failure."""

import itertools
import json

import pytest
import regex
from engine_tools import allowed, allowed_slowly, awkward_vocabulary, limited_to, matches
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st

import handrail

VOCABULARY = awkward_vocabulary()
COMPILER = handrail.Compiler(VOCABULARY)

ATOMS = st.sampled_from(
    [
        *(r"\w", r"\w+", r"\S+", r"\s*", " ?", "[a-z]+", "[^\n]", "[^.]*", r"\.", "a", "ab", "é"),
        *("(?!a)[a-z]{1,9}(?<!b)", r"(?!.{0,3}b)\w", r"(?:(?!ab).)", r"(?:(?!\bthe\b).)"),
    ]
)
COUNTS = st.tuples(st.sampled_from([0, 0, 1, 3, 12]), st.sampled_from([0, 1, 4, 9, 30, 200, None]))


def counted(part, counts):
    low, more = counts
    return f"(?:{part}){{{low},{'' if more is None else low + more}}}"


PARTS = st.recursive(
    ATOMS,
    lambda parts: st.one_of(
        st.lists(parts, min_size=2, max_size=3).map("".join),
        st.lists(parts, min_size=2, max_size=2).map(lambda options: f"(?:{'|'.join(options)})"),
    ),
    max_leaves=4,
)
RUNS = st.builds(counted, PARTS, COUNTS)
PATTERNS = st.lists(RUNS | PARTS, min_size=1, max_size=2).map("".join)
CHOICES = st.lists(st.integers(0, 2000), min_size=3, max_size=10)


def check_walk(grammar, choices):
    """Checks each mask on the way, and returns the text, completed."""
    matcher, text = grammar.matcher(), b""
    for choice in choices:
        mask = allowed(matcher, VOCABULARY)
        assert mask and mask == allowed_slowly(matcher, VOCABULARY)
        options = sorted(mask - set(VOCABULARY.stop_token_ids), reverse=True)
        if options:
            token = options[choice % len(options)]
            assert matcher.accept_token(token)
            text += VOCABULARY.tokens[token]
    return (text + matcher.completion()).decode()


seeded = settings(
    max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def is_match(pattern, text):
    try:
        return regex.fullmatch(pattern, text, timeout=0.2) is not None
    except TimeoutError:  # it backtracks
        reject()


@seeded
@given(PATTERNS, st.sampled_from(["", "a", " the", '"']), CHOICES)
def test_patterns_alone_and_before_a_text(pattern, text, choices):
    parts = (handrail.Constraint.regex(pattern), handrail.constraints.Text(text))
    try:
        grammar = COMPILER.compile(handrail.constraints.Sequence(parts) if text else parts[0])
    except handrail.GrammarError as error:
        assert "no text" in error.reason
        reject()
    assert is_match(pattern + text, check_walk(grammar, choices))


@seeded
@given(PATTERNS, COUNTS, CHOICES)
def test_strings_with_a_pattern_and_a_length(pattern, lengths, choices):
    low, more = lengths
    schema = {"type": "string", "pattern": f"^{pattern}$", "minLength": low}
    try:
        grammar = COMPILER.json_schema(schema | ({} if more is None else {"maxLength": low + more}))
    except handrail.GrammarError as error:
        assert "work" not in error.reason
        reject()
    value = json.loads(check_walk(grammar, choices))
    assert low <= len(value) <= (len(value) if more is None else low + more)


PROSE = "The council met on Monday to go over the plan for the old pier and then went home " * 3


@pytest.mark.parametrize(
    "pattern",
    [
        r"(\w+\s*){10,200}",
        r"(?:(?!\bsorry\b).){1,300}",
        r"(\S+\s*){1,100}",
        r"(\b\w+\b\W*){3,100}",
        r"(.{1,80}\n?){1,10}",
        r"(?=.{1,300}$)(?!.*\bsorry\b)(\w+\W*){1,100}",
    ],
)
def test_everyday_patterns_take_little_work_at_every_token(pattern):
    compiler = handrail.Compiler(VOCABULARY, limited_to(500_000))
    matcher = compiler.regex(pattern).matcher()
    for token in VOCABULARY.encode(PROSE):
        assert token in allowed(matcher, VOCABULARY) and matcher.accept_token(token)
    assert matcher.is_complete


@pytest.mark.parametrize(
    "pattern",
    [
        r"(a+b?){2,4}",
        r"(a{1,2}b?){2,3}b",
        r"(?:(?!ab).){2,5}b",
        r"(\b[ab]+ ?){2,3}",
        "(?!.*bb).{2,4}",
    ],
)
def test_counts_are_exact(pattern):
    start = COMPILER.regex(pattern).matcher()
    for length in range(8):
        for text in map("".join, itertools.product("ab ", repeat=length)):
            assert matches(start, text) == bool(regex.fullmatch(pattern, text)), text


def test_a_state_whose_loop_blurs_back_into_it():
    check_walk(COMPILER.regex(r"(?:(?!ab).)*(?: ?){12,212}"), [0, 1, 2, 700, 900])
