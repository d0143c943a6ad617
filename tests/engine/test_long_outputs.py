"""Within one long output, memory keeps to its budget, and that changes no result."""

import gc
import json
import random
import tracemalloc

import pytest
from engine_tools import allowed, awkward_vocabulary, random_tokens

import handrail

VOCABULARY = awkward_vocabulary()
ROOMY = handrail.Compiler(VOCABULARY)
CRAMPED = handrail.Compiler(VOCABULARY, handrail.Limits(state_cache_bytes=20_000))
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
CONSTRAINTS = [
    handrail.Constraint.json_schema(
        {"items": POINT, "uniqueItems": True, "minItems": 40, "type": "array"}
    ),
    handrail.Constraint.json_schema({"type": "object", "minProperties": 30}),
    handrail.Constraint.ebnf('root ::= part{200}\npart ::= "(" part* ")" | [a-z]+ "," | part " "'),
]


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=["unique", "keys", "ambiguous"])
def test_a_matcher_that_outgrows_its_arena_gives_the_same_masks_and_rolls_back(constraint):
    roomy, cramped = ROOMY.compile(constraint).matcher(), CRAMPED.compile(constraint).matcher()
    rng, masks = random.Random(0), []
    for _ in range(75):
        masks.append(allowed(roomy, VOCABULARY))
        assert allowed(cramped, VOCABULARY) == masks[-1]
        token = rng.choice(sorted(masks[-1] - set(VOCABULARY.stop_token_ids)))
        assert roomy.accept_token(token) and cramped.accept_token(token)
    for place in (73, 60, 3, 0):
        cramped.rollback(cramped.token_count - place)
        assert allowed(cramped, VOCABULARY) == masks[place]


@pytest.mark.parametrize("compiler", [ROOMY, CRAMPED], ids=["roomy", "cramped"])
@pytest.mark.parametrize("spare", [0, 40])
def test_a_long_minimum_is_met_within_the_budget(compiler, spare):
    grammar = compiler.json_schema({"type": "string", "minLength": 700})
    with pytest.raises(handrail.BudgetError) as refusal:
        grammar.matcher(token_budget=3)
    budget = refusal.value.sufficient + spare
    matcher = grammar.matcher(token_budget=budget)
    assert list(random_tokens(matcher, VOCABULARY, random.Random(spare), budget))
    assert matcher.is_terminated


KEYS = {f"key{number}": 1 for number in range(1200)}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "object"}, KEYS),
        ({"type": "object", "maxProperties": 2000}, KEYS),
        ({"type": "array", "uniqueItems": True}, list(KEYS)),
    ],
    ids=["keys", "counted keys", "unique"],
)
def test_memory_does_not_grow_with_the_output(schema, value):
    compiler = handrail.Compiler(VOCABULARY, handrail.Limits(state_cache_bytes=1 << 20))
    matcher = compiler.json_schema(schema).matcher()
    tokens = VOCABULARY.encode(json.dumps(value))
    gc.disable()  # the bound must not depend on when a Python's collector runs
    tracemalloc.start()
    try:
        assert all(map(matcher.accept_token, tokens))
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_long_history_gives_the_collector_nothing_to_read():
    """Or each full collection would take longer than the last, and the output quadratic time."""
    matcher = ROOMY.regex("[a-z]*!").matcher(token_budget=10_000)
    (token,) = VOCABULARY.encode("a")
    assert all(map(matcher.accept_token, [token] * 10))
    gc.collect()
    before = len(gc.get_objects())
    assert all(map(matcher.accept_token, [token] * 5000))
    twin = matcher.fork()
    gc.collect()
    assert len(gc.get_objects()) < before + 100
    lists = [each for each in gc.get_referents(matcher, twin) if isinstance(each, list)]
    assert lists
    assert not any(map(gc.is_tracked, lists))
