"""Patterns whose masks take work: they are refused when compiled, or they run, cached or not."""

import gc
import json
import random
from functools import cache

import pytest
from engine_tools import PIECES, allowed, awkward_vocabulary, limited_to

import handrail
from handrail.grammar.regular import lexemes

TANGLE = f"({'|'.join(f'{letter}.{{{20 + at}}}' for at, letter in enumerate('etaoinshrdlu'))})#"


@cache
def large_vocabulary():
    """Large enough for scans to cost more than a class trie."""
    rng, tokens = random.Random(1), [token for token in awkward_vocabulary().tokens if token]
    for _ in range(5000):
        word = "".join(rng.choices("etaoinshrdluéж語", k=rng.randint(3, 10)))
        text = (
            rng.choice(["", " ", " ", *PIECES[:16]]) + word + rng.choice([""] * 80 + PIECES)
        ).encode()
        tokens.append(text[: rng.choice([None] * 30 + [-1])])
    return handrail.Vocabulary([*tokens, None], stop_token_ids=len(tokens))


def constraints_of(pattern):
    schema = {"type": "array", "items": {"type": "string", "pattern": f"^{pattern}$"}}
    return [
        (handrail.Constraint.regex(pattern), ""),
        (handrail.Constraint.json_schema(schema), '["'),
    ]


@pytest.mark.parametrize(
    "pattern",
    [
        r"([\w.]{1,24}@\w{2,12}[ ,]?){1,9}",
        r"(?!.{70})(\S{1,14}\s?){2,30}",
        r"(\b[\wé]{1,15}\b\W{1,2}){1,30}",
        r".*[aeé].{9}",
    ],
)
def test_masks_of_states_that_never_recur_agree_with_trying_each_token(pattern):
    vocabulary, rng = large_vocabulary(), random.Random(0)
    compiler = handrail.Compiler(vocabulary)
    for constraint, opening in constraints_of(pattern):
        matcher = compiler.compile(constraint).matcher()
        assert matcher.accept_text(opening)
        for place in range(36):
            mask = allowed(matcher, vocabulary)
            if place % 12 == 11:
                assert mask == {t for t in range(vocabulary.size) if matcher.validate_tokens([t])}
            short = [t for t in sorted(mask) if 0 < len(vocabulary.tokens[t] or b"") < 4]
            options = [token for token in short if b'"' not in vocabulary.tokens[token]]
            assert not options or matcher.accept_token(rng.choice(options))


@pytest.mark.parametrize(
    "constraint",
    [
        handrail.Constraint.regex(f".*{TANGLE}"),
        handrail.Constraint.regex(f"[0-9]{{200}}\n.*{TANGLE}"),
        handrail.Constraint.regex(f"(?!.*{TANGLE}).*"),
        handrail.Constraint.lark(f'start: "(" start ")" | /.*{TANGLE}/'),
        handrail.Constraint.json_schema({"properties": {"a": {"pattern": TANGLE}}}),
        handrail.Constraint.json_schema({"patternProperties": {TANGLE: {"type": "null"}}}),
        handrail.Constraint.json_schema({"allOf": [{"pattern": c} for c in "etaoinshrdluéж語"]}),
    ],
)
def test_a_pattern_past_the_limit_is_refused_when_compiled_however_much_is_cached(constraint):
    strict = handrail.Compiler(large_vocabulary(), handrail.Limits(mask_work=100_000))
    for _ in range(2):
        with pytest.raises(handrail.GrammarError, match="mask_work"):
            strict.compile(constraint)


@pytest.mark.parametrize("limits", [{}, {"mask_cache_bytes": 0, "term_cache_bytes": 0}])
def test_a_low_limit_on_masks_stops_nothing_that_it_let_compile(limits):
    vocabulary = awkward_vocabulary()
    compiler = handrail.Compiler(vocabulary, handrail.Limits(mask_work=20_000, **limits))
    for constraint, opening in constraints_of(r"(\w+\s*){3,50}"):
        matcher = compiler.compile(constraint).matcher()
        for token in vocabulary.encode(opening + "the old pier was shut"):
            assert token in allowed(matcher, vocabulary) and matcher.accept_token(token)


def test_lookaheads_in_overlapping_counted_options_keep_small_states():
    compiler = handrail.Compiler(awkward_vocabulary(), limited_to(50_000))
    matcher = compiler.regex(r"(?:(?!\bsorry\b)\w+|\w+\s|(?!.{0,5}#)\W){1,300}").matcher()
    for char in "The council met on Monday, so as to go over the plan for the pier. " * 5:
        assert matcher.accept_text(char)


def test_retries_do_not_creep_past_a_limit():
    lexemes.trim(0)
    vocabulary = large_vocabulary()
    compiler = handrail.Compiler(vocabulary, handrail.Limits(compile_work=20_000))
    schema = {"allOf": [{"pattern": "^(a{31})*$"}, {"pattern": "^(a{37})*$"}], "minLength": 1}
    for _ in range(10):
        with pytest.raises(handrail.GrammarError, match="compile_work"):
            compiler.json_schema(schema | {"type": "string"})
    matcher = handrail.Compiler(vocabulary, limited_to(3000)).regex("(?!.*[aeo].{7}#).*").matcher()
    for _ in range(30):
        with pytest.raises(handrail.MatcherError, match="runaway_work"):
            allowed(matcher, vocabulary)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_is_left_as_it_was_and_never_runs_inside_a_mask(is_enabled):
    vocabulary, runs = awkward_vocabulary(), []
    item = {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"enum": [1, 2, 3]}}}
    grammar = handrail.Compiler(vocabulary).json_schema({"items": item, "uniqueItems": True})
    matcher, bitmask = grammar.matcher(), handrail.allocate_bitmask(1, vocabulary.size)
    assert matcher.accept_text(json.dumps([{"a": True}, {"b": 1}, {"b": 2}])[:-2])
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(20)
        (gc.enable if is_enabled else gc.disable)()
        gc.collect(0)
        gc.callbacks.append(lambda phase, info: runs.append(phase))
        matcher.fill_bitmask(bitmask)
        count = len(runs)
        assert gc.isenabled() == is_enabled and count == 0
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
        gc.enable()
