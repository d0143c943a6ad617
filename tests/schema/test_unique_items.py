"""Unique arrays, where the text keeps trying to repeat an earlier item."""

import json
import random

import jsonschema
import numpy as np
import pytest
from schema_tools import BYTES, COMPILER, accepts, accepts_text, parse

import handrail

TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
NUMBER = {"type": "number"}
VALUES = {
    "string": ["", "a", "a\n"],
    "integer": [0, 1, 12],
    "number": [0, 1, 1.0, 0.5, -0.5, 0.55, 5e-07],
    "boolean": [True, False],
    "null": [None],
    "array": [[], [1]],
}


def record(required, more=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": more}


def row(*first, low=0, rest=False):
    return {"type": "array", "prefixItems": list(first), "items": rest, "minItems": low}


ITEMS = [
    NUMBER,
    {"type": ["number", "boolean", "null", "string", "array"]},
    row(rest=TEXT),
    row(FLAG, low=1, rest=FLAG),
    row(NUMBER, NUMBER, low=2),
    row(FLAG, TEXT),
    row(TEXT, FLAG, low=2),
    row(rest=row(rest=WHOLE)) | {"maxItems": 2},
    {"anyOf": [row(FLAG, NUMBER), row(FLAG, FLAG, rest=FLAG), record("a", a=NUMBER)]},
    record("ab", a=FLAG, b=NUMBER),
    record("ab", a=NUMBER, b=FLAG),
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
    if "prefixItems" in item:
        places = item["prefixItems"] + [item["items"]] * 2 * bool(item["items"])
        return [example(each, rng) for each in places[: rng.randint(item["minItems"], len(places))]]
    if item["type"] != "object":
        return rng.choice(VALUES[rng.choice(np.atleast_1d(item["type"]).tolist())])
    members = dict(item["properties"])
    members |= (
        dict.fromkeys("yz", item["additionalProperties"]) if item["additionalProperties"] else {}
    )
    keys = [key for key in members if key in item["required"] or rng.random() < 0.5]
    return {key: example(members[key], rng) for key in keys}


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
        "5]",
        "5,",
        ",-",
        '"],',
        "], [",
    ]
    tokens = [*(bytes([byte]) for byte in range(128)), *map(str.encode, pieces), None]
    vocabulary = handrail.Vocabulary(tokens, stop_token_ids=len(tokens) - 1)
    schema = {"type": "array", "items": item, "uniqueItems": True}
    matcher = handrail.Compiler(vocabulary).json_schema(schema, whitespace=whitespace).matcher()
    rng, bitmask = random.Random(1), handrail.allocate_bitmask(1, vocabulary.size)
    validator, items = jsonschema.Draft202012Validator(schema), []
    for value in [example(item, rng) for _ in range(6)]:
        items += [value] * validator.is_valid([*items, value])
    for byte in json.dumps(items).encode():
        matcher.fill_bitmask(bitmask)
        mask = np.unpackbits(bitmask.view(np.uint8), bitorder="little")[: len(tokens)]
        assert mask.tolist() == [matcher.validate_tokens([token]) for token in range(len(tokens))]
        assert matcher.accept_token(byte)


@pytest.mark.parametrize(
    ("item", "nth"),
    [
        (record("abc", a=WHOLE, b=WHOLE, c=WHOLE), lambda n: {"a": n, "b": 0, "c": 0}),
        (record("abc", a=WHOLE, b=WHOLE, c=WHOLE), lambda n: {"a": 0, "b": n, "c": 0}),
        (record("abc", a=WHOLE, b=WHOLE, c=WHOLE), lambda n: {"a": 0, "b": 0, "c": n}),
        (record("a", a=NUMBER), lambda n: {"a": n / 7}),
        (NUMBER, lambda n: n / 7),
        (NUMBER | {"multipleOf": 0.25, "minimum": 0, "maximum": 500}, lambda n: n / 4),
        ({}, lambda n: [n, [n], {"a": n}, str(n)][n % 4]),
        (row(NUMBER, NUMBER), lambda n: [n / 7, 0]),
        (row(rest=TEXT), lambda n: ["a", str(n)]),
    ],
)
def test_an_item_takes_no_more_work_after_hundreds_of_others(item, nth):
    work = 20_000 if "number" in str(item) else 5000
    limits = handrail.Limits(mask_work=work, runaway_work=work)
    schema = {"type": "array", "items": item, "uniqueItems": True}
    matcher = handrail.Compiler(BYTES, limits).json_schema(schema).matcher()
    assert matcher.accept_tokens(json.dumps([nth(n) for n in range(400)]).encode()[:-1])
    end = "]" * isinstance(nth(123), float)  # a number alone could still go on
    assert not matcher.accept_text(f", {json.dumps(nth(123))}{end}")


@pytest.mark.parametrize("wrap", ["{}", "[{}]", '{{"a": {}}}', '{{"a": {}, "b": "x"}}'])
@pytest.mark.parametrize(
    ("first", "same", "others"),
    [
        ("1.5", ["1.50", "1.5e0", "1.5E+00", "15e-1", "1.5" + "0" * 24], ["-1.5", "1.5e1", "1.51"]),
        ("0", ["-0", "0.0", "0e5", "1e-324"], ["5e-324", "0.01"]),
        ("0.1", ["0.10000000000000001", "0.099999999999999999999"], ["0.10000000000000002"]),
        ("-100", ["-1e2", "-100.0"], ["100", "-10", "-1e-2"]),
        ("9007199254740993", ["9007199254740993.0"], ["9007199254740992", "9007199254740994"]),
    ],
)
def test_a_number_is_taken_however_it_is_spelled(first, same, others, wrap):
    item = {"anyOf": [NUMBER, row(rest=NUMBER), record("a", a=NUMBER, b=TEXT)]}
    grammar = COMPILER.json_schema({"type": "array", "items": item, "uniqueItems": True})
    for second in same + others:
        text = f"[{wrap.format(first)}, {wrap.format(second)}]"
        assert accepts_text(grammar, text) == (second in others), text


def test_a_range_of_fractions_can_be_used_up():
    item = NUMBER | {"multipleOf": 0.5, "minimum": 0, "maximum": 34.5}
    schema = {"type": "array", "items": item, "uniqueItems": True, "minItems": 70}
    matcher = COMPILER.json_schema(schema).matcher()
    assert matcher.accept_text(json.dumps([n / 2 for n in range(70) if n != 25])[:-1] + ", ")
    assert not matcher.accept_text("2") and not matcher.accept_text("12.0")
    assert matcher.completion() == b"12.5]"
    assert matcher.accept_text("12.50") and not matcher.accept_text(",")


def test_many_forbidden_keys_cost_no_square():
    properties = {f"k{i}": {"$ref": "#"} for i in range(1100)}
    forbidden = {"anyOf": [{"required": [f"k{i}"]} for i in range(1000)]}
    grammar = COMPILER.json_schema({"type": "object", "properties": properties, "not": forbidden})
    assert accepts(grammar, {"k1000": {"k1099": {}}}) and not accepts(
        grammar, {"k1000": {"k9": {}}}
    )
