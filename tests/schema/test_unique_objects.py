"""Unique arrays of objects, where the text keeps trying to repeat an earlier item."""

import json
import random

import jsonschema
import numpy as np
import pytest
from schema_tools import BYTES, COMPILER, accepts, accepts_text, parse

import handrail

TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
VALUES = {
    "string": ["", "a", "a\n"],
    "integer": [0, 1, 12],
    "number": [0, 1, 0.5],
    "boolean": [True, False],
    "null": [None],
    "array": [[], [1]],
}


def record(required, more=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": more}


ITEMS = [
    record("a", a=WHOLE),
    record("abc", a=TEXT, b=FLAG, c=WHOLE),
    record("ab", a=TEXT, b=FLAG),
    record("ab", a=WHOLE, b={"type": "null"}),
    record("a", a=TEXT, b=WHOLE, c=FLAG),
    record("", a={"type": ["string", "null"]}, b={"type": "number"}),
    record("b", a={"type": "array"}, b=FLAG),
    record("a", more=FLAG, a=WHOLE),
    record("", more={"type": ["string", "integer", "array"]}),
    record("a", a={"type": "string", "enum": VALUES["string"]}, b=WHOLE),
    {"anyOf": [record("ab", a=FLAG, b=TEXT), record("ac", a=WHOLE, c=TEXT)]},
]


def example(item, rng):
    item = rng.choice(item.get("anyOf", [item]))
    members = dict(item["properties"])
    members |= (
        dict.fromkeys("yz", item["additionalProperties"]) if item["additionalProperties"] else {}
    )
    keys = [key for key in members if key in item["required"] or rng.random() < 0.5]
    kinds = {key: rng.choice(np.atleast_1d(members[key]["type"]).tolist()) for key in keys}
    return {key: rng.choice(VALUES[kind]) for key, kind in kinds.items()}


@pytest.mark.parametrize("options", [{}, {"any_order": True}, {"strict_order": True}])
@pytest.mark.parametrize("item", ITEMS)
def test_just_the_repeats_are_refused_and_no_prefix_of_one_is_a_dead_end(item, options):
    schema = {"type": "array", "items": item, "uniqueItems": True}
    grammar, rng = COMPILER.json_schema(schema, **options), random.Random(0)
    validator, items = jsonschema.Draft202012Validator(schema), []
    for _ in range(14):
        longer = [*items, example(item, rng)]
        assert accepts(grammar, longer) == validator.is_valid(longer), longer
        if validator.is_valid(longer):
            items = longer
            continue
        matcher, text = grammar.matcher(), json.dumps(items)[:-1]
        assert matcher.accept_text(text)
        for char in ", " + json.dumps(longer[-1]):
            if not matcher.accept_text(char):
                break
            text += char
            whole = text + matcher.completion().decode()
            assert accepts_text(grammar, whole) and validator.is_valid(parse(whole, float)), whole


@pytest.mark.parametrize("whitespace", ["flexible", "adaptive"])
@pytest.mark.parametrize("item", ITEMS)
def test_masks_agree_with_trying_each_token(item, whitespace):
    pieces = [
        '",',
        '", "b": t',
        '"}',
        '"},',
        "1}",
        '1, "b',
        "12,",
        'a", "b": true}',
        "true}",
        "0}]",
    ]
    tokens = [*(bytes([byte]) for byte in range(128)), *map(str.encode, pieces), None]
    vocabulary = handrail.Vocabulary(tokens, stop_token_ids=len(tokens) - 1)
    schema = {"type": "array", "items": item, "uniqueItems": True}
    matcher = handrail.Compiler(vocabulary).json_schema(schema, whitespace=whitespace).matcher()
    rng, bitmask = random.Random(1), handrail.allocate_bitmask(1, vocabulary.size)
    items = list({json.dumps(example(item, rng)): None for _ in range(6)})
    for byte in f"[{', '.join(items)}]".encode():
        matcher.fill_bitmask(bitmask)
        mask = np.unpackbits(bitmask.view(np.uint8), bitorder="little")[: len(tokens)]
        assert mask.tolist() == [matcher.validate_tokens([token]) for token in range(len(tokens))]
        assert matcher.accept_token(byte)


@pytest.mark.parametrize("differing", "abc")
def test_an_item_takes_no_more_work_after_hundreds_of_others(differing):
    limits = handrail.Limits(mask_work=5000, runaway_work=5000)
    schema = {"type": "array", "items": record("abc", a=WHOLE, b=WHOLE, c=WHOLE)}
    matcher = handrail.Compiler(BYTES, limits).json_schema(schema | {"uniqueItems": True}).matcher()
    items = [dict.fromkeys("abc", 0) | {differing: number} for number in range(400)]
    assert matcher.accept_tokens(json.dumps(items).encode()[:-1])
    assert not matcher.accept_text(", " + json.dumps(items[123]))


def test_many_forbidden_keys_cost_no_square():
    properties = {f"k{i}": {"$ref": "#"} for i in range(1100)}
    forbidden = {"anyOf": [{"required": [f"k{i}"]} for i in range(1000)]}
    grammar = COMPILER.json_schema({"type": "object", "properties": properties, "not": forbidden})
    assert accepts(grammar, {"k1000": {"k1099": {}}}) and not accepts(
        grammar, {"k1000": {"k9": {}}}
    )
