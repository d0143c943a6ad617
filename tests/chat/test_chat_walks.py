"""Whatever the mask allows must parse into calls that fit their schemas."""

import json
import random
import re

import jsonschema
import numpy as np
import pytest
from chat_models import PLAIN_MARKERS, Model, function, summary, tokenizer_for

from handrail import Constraint, allocate_bitmask
from handrail.chat import ReplyFormat, find_family, find_reasoning
from handrail.chat.families import _families
from handrail.errors import BudgetError

TOOLS = [
    function("get", {"a": {"type": "string", "maxLength": 4}, "b": {"type": "boolean"}}, ["a"]),
    function("get.more", {}),
    function(
        "mixed",
        {
            "id": {"anyOf": [{"type": "string", "pattern": "^[0-4]$"}, {"enum": [3, 7, None]}]},
            "word": {"enum": ["true", "\nx", "", 12, False, [1]]},
            "any": {"$ref": "#/$defs/any"},
            "list": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        },
        ["id", "word"],
        **{"$defs": {"any": {"type": ["string", "number", "null"]}}},
    ),
    function("map", {}, additionalProperties={"type": "integer"}, maxProperties=2),
    {"type": "custom", "custom": {"name": "note"}},
    {
        "type": "custom",
        "custom": {
            "name": "sum",
            "format": {
                "type": "grammar",
                "grammar": {"syntax": "regex", "definition": '([0-9\\n]|"}|</tool_call>){0,4}'},
            },
        },
    },
]
SCHEMAS = {t["function"]["name"]: t["function"]["parameters"] for t in TOOLS if "function" in t}
ANSWER = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
RESPONSES = [
    (None, None),
    (None, None),
    (Constraint.json_schema(ANSWER), lambda text: isinstance(json.loads(text)["name"], str)),
    (Constraint.regex(" ?[a-c]{2}\\n?"), lambda text: re.fullmatch(" ?[a-c]{2}\n?", text)),
]


@pytest.fixture(scope="module")
def everything():
    """A model whose vocabulary has every family's special tokens."""
    texts = [text for family in _families for text in family.texts()]
    return Model(tokenizer_for(" ".join([*texts, "[THINK][/THINK]"]), PLAIN_MARKERS))


def walk(vocabulary, grammar, rng, budget):
    """Random tokens, with a taste for markers and punctuation, to the end of a reply."""
    try:
        matcher = grammar.matcher(token_budget=budget)
    except BudgetError as error:
        budget = error.sufficient + budget
        matcher = grammar.matcher(token_budget=budget)
    bitmask = allocate_bitmask(1, vocabulary.size)
    weights = np.array(
        [1.0 if len(t) == 1 and t not in b'<>{}[]",\\\n7' else 25.0 for t in vocabulary.tokens]
    )
    weights[list(vocabulary.stop_token_ids)] = 5.0
    ids = []
    while not matcher.is_terminated and len(ids) < (budget or 160):
        matcher.fill_bitmask(bitmask)
        allowed = np.flatnonzero(np.unpackbits(bitmask.view(np.uint8), bitorder="little"))
        assert len(allowed), vocabulary.decode(ids, specials=True)
        ids.append(int(rng.choices(allowed, weights[allowed])[0]))
        assert matcher.accept_token(ids[-1])
    assert matcher.is_terminated or budget is None
    if matcher.is_terminated:
        return vocabulary.decode(ids[:-1], specials=True).decode()
    return (vocabulary.decode(ids, specials=True) + matcher.completion()).decode()


@pytest.mark.parametrize("limited", [False, True], ids=["free", "within-a-limit"])
@pytest.mark.parametrize("name", [family.name for family in _families])
def test_random_walks_parse_into_valid_calls(everything, name, limited, rounds=24):
    rng, family, calls_seen = random.Random(name), find_family(name), 0
    for _ in range(rounds):
        choice = rng.choice(["auto", "auto", "required", "required", "none"])
        response, check = rng.choice(RESPONSES)
        parallel = rng.random() < 0.7
        form = ReplyFormat(
            family,
            TOOLS,
            tool_choice=choice,
            parallel_tool_calls=parallel,
            response=response,
            reasoning=family.reasoning or find_reasoning("qwen3"),
            block=rng.choice(["open", "required", "optional", "closed"]),
            thinking_budget=rng.choice([0, 6, 6, None]),
        )
        budget = rng.choice([1, 20, 60]) if limited else None
        text = walk(everything.vocabulary, form.compile(everything.compiler), rng, budget)
        _, content, calls, reason = parsed = summary(form, [text])
        assert summary(form, text) == parsed, text
        assert reason == ("tool_calls" if calls else "stop"), text
        assert calls if choice == "required" else choice == "auto" or not calls, text
        assert parallel or len(calls) <= 1, text
        if response is None:
            assert not any(trigger in content for trigger in family.triggers), text
        elif calls:
            assert not content, text
        else:
            assert check(content), text
        for tool, arguments in calls:
            if tool == "sum":
                assert re.fullmatch('([0-9\n]|"}|</tool_call>){0,4}', arguments), text
            elif tool != "note":
                jsonschema.validate(json.loads(arguments), SCHEMAS[tool])
        calls_seen += len(calls)
    assert calls_seen >= 5
