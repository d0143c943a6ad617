"""Behaviour that random schemas do not reach: drafts, references, order, narrowing and layout."""

import json
import random
from fractions import Fraction
from typing import Literal

import pydantic
import pytest
from engine.engine_tools import allowed_slowly, awkward_vocabulary, random_tokens
from schema_tools import COMPILER, accepts, accepts_text, parse, walk

import handrail

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def unique(items, **more):
    return {"type": "array", "uniqueItems": True, "items": items, **more}


def tree(anchor, reference):
    """A tree of integers, whose nodes are extended through a dynamic reference."""
    base = {"$id": "tree", **anchor, **obj(kids={"type": "array", "items": reference})}
    own = {"$id": "https://example.test/strict", **anchor, "$ref": "tree"}
    return own | {"properties": {"n": INTEGER}, "$defs": {"tree": base}}


# A schema, texts that it allows with extra keys, and texts that it does not.
CASES = {
    "draft 4 bounds": (
        DRAFT_4 | INTEGER | {"minimum": 1, "exclusiveMinimum": True, "maximum": 3},
        ["2", "3"],
        ["1", "4", "2.0"],
    ),
    "draft 4 integers stay plain beside numbers": (
        DRAFT_4 | {"anyOf": [INTEGER, {"type": "number", "minimum": 0, "maximum": 1}]},
        ["5", "0.5", "1.0"],
        ["5.0"],
    ),
    "draft 4 integers stay plain under two negations": (
        DRAFT_4 | {"not": {"not": INTEGER}},
        ["5"],
        ["5.0", "5.5"],
    ),
    "draft 7 ignores what is beside a reference": (
        DRAFT_7 | {"$ref": "#/definitions/n", "maximum": 1, "definitions": {"n": INTEGER}},
        ["7"],
        ['"a"'],
    ),
    "exact past doubles": (
        INTEGER | {"minimum": 2**53 + 1, "maximum": 2**53 + 2},
        [str(2**53 + 1)],
        [str(2**53), str(2**53 + 3)],
    ),
    "decimal multiples": ({"multipleOf": 0.01}, ["19.99", '"a"'], ["19.995"]),
    "int32": ({"type": "number", "format": "int32"}, ["2147483647"], ["2147483648", "0.5"]),
    "nullable": (STRING | {"nullable": True}, ["null", '"a"'], ["1"]),
    "Zod's nullable": (DRAFT_7 | STRING | {"nullable": True}, ['"a"', "null"], ["1"]),
    "Zod's nullable, on any form": (
        DRAFT_7
        | {"type": "array", "definitions": {"n": INTEGER}, "additionalItems": False}
        | {
            "items": [
                {"enum": ["a"], "nullable": True},
                {"$ref": "#/definitions/n", "nullable": True},
            ]
        },
        ["[null, null]", '["a", 1]'],
        ['["b"]', '["a", "a"]', "null"],
    ),
    "draft 3's required": (
        obj(a=STRING | {"required": True}, b=obj() | {"required": True}, c={"required": False}),
        ['{"a": "", "b": {}}'],
        ['{"a": ""}', '{"b": {}}'],
    ),
    "an identifier under an unknown keyword yields to a real one": (
        {
            "x-before": {"$id": "urn:a", **INTEGER},
            "$defs": {"a": {"$id": "urn:a", **STRING}, "b": {"$anchor": "b", "maxLength": 1}},
            "x-after": [
                {"$id": "urn:a", **INTEGER},
                {"$anchor": "b"},
                {"$id": "urn:c", "minLength": 1},
            ],
            "allOf": [{"$ref": "urn:a"}, {"$ref": "#b"}, {"$ref": "urn:c"}],
        },
        ['"a"'],
        ["1", '"ab"', '""'],
    ),
    "a request's wrapper": ({"name": "n", "strict": True, "schema": INTEGER}, ["1"], ['"a"', "{}"]),
    "two wrappers": (
        {"type": "function", "function": {"name": "n", "parameters": obj("a", a=INTEGER)}},
        ['{"a": 1}'],
        ["{}"],
    ),
    "a schema is no wrapper": (STRING | {"schema": INTEGER}, ['"a"'], ["1"]),
    "no needless escape in a pattern": (
        STRING | {"pattern": '^\\d/[é"\\n]$'},
        ['"3/é"', r'"3/\u00e9"', r'"3/\""', r'"3/\n"', r'"3/\u000a"'],
        [r'"\u0033/é"', r'"3\/é"', r'"3/\u0022"'],
    ),
    "any escape in a free string": (STRING, [r'"\u003c\/"'], []),
    "x-guidance without whitespace": (
        {"x-guidance": {"whitespace_flexible": False}},
        ['{"a":[1,2]}'],
        ["[ 1]", "[1, 2]", '{"a": 1}'],
    ),
    "x-guidance with patterns": (
        {
            "x-guidance": {
                "whitespace_pattern": r"\n",
                "item_separator": "[,;] ?",
                "key_separator": ": ",
            }
        },
        ['{\n"a": [1,2, 3]}'],
        ["[1;2]", '{"a":1}', "[ 1]"],
    ),
    "anchor": ({"$ref": "#n", "$defs": {"x": {"$anchor": "n"} | INTEGER}}, ["1"], ["null"]),
    "escaped pointer": ({"$ref": "#/$defs/a%25~1b", "$defs": {"a%/b": INTEGER}}, ["1"], ["null"]),
    "inner base": (
        {
            "$ref": "inner",
            "$defs": {
                "n": STRING,
                "i": {"$id": "inner", "$ref": "#/$defs/n", "$defs": {"n": INTEGER}},
            },
        },
        ["1"],
        ['"a"'],
    ),
    "dynamic reference": (
        tree({"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
        ['{"kids": [{"n": 1}]}'],
        ['{"kids": [{"n": "a"}]}'],
    ),
    "recursive reference": (
        tree({"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
        ['{"kids": [{"n": 1}]}'],
        ['{"kids": [{"n": "a"}]}'],
    ),
    "one of several formats": (
        STRING | {"oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
        ['"192.0.2.1"', '"::1"'],
        ['"x"'],
    ),
    "an inexact format is negated from above": (
        STRING | {"not": {"format": "regex"}},
        [],
        ['"a"', '"(?<name>a)\\\\k<name>"'],
    ),
    "keys have one spelling and never repeat": (
        obj(a=INTEGER),
        ['{"a": 1, "b": 1, "\\n": 1}'],
        ['{"\\u0061": "x"}', '{"b": 1, "b": 2}', '{"b": 1, "\\u0062": 2}'],
    ),
    "no lone surrogate": ({"enum": ["\ud800", "a"]}, ['"a"'], ['"\\ud800"']),
    "order of appearance": (
        {"allOf": [obj("b", b=INTEGER)], **obj("z", "a", a=INTEGER), "anyOf": [obj(c=INTEGER)]},
        ['{"b": 1, "a": 1, "c": 1, "z": 1, "other": 1}'],
        ['{"a": 1, "b": 1, "z": 1}', '{"b": 1, "z": 1, "a": 1}'],
    ),
    "equal numbers repeat": (unique({}), ["[1, true, 1.5]"], ["[1, 1.0]", "[10, 1e1]", "[0, -0]"]),
    "equal strings repeat": (unique(STRING), ['["a", "b"]'], ['["a", "\\u0061"]']),
    "equal objects repeat": (
        unique({}),
        ['[{"a": 1}, {"a": 1, "b": 2}]'],
        ['[{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]'],
    ),
    "a later item needs the value": (
        unique(False, prefixItems=[{"enum": [1, 2]}, {"const": 1}], minItems=2),
        ["[2, 1]"],
        ["[1, 1]"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    schema, good, bad = CASES[name]
    if not good:  # the subset may be empty
        schema = {"anyOf": [schema, {"type": "null"}]}
    grammar = COMPILER.json_schema(json.dumps(schema), extra_keys=True)
    assert [text for text in good + bad if accepts_text(grammar, text)] == good


def test_a_value_that_leads_nowhere_is_not_offered():
    matcher = COMPILER.json_schema(CASES["a later item needs the value"][0]).matcher()
    assert not matcher.accept_text("[1")
    flags = COMPILER.json_schema(unique({"type": "boolean"}), whitespace="compact").matcher()
    assert flags.accept_text("[true,false")
    assert flags.next_bytes() == b"]"
    keys = {"type": "object", "propertyNames": {"pattern": "^[ab]$"}}
    matcher = COMPILER.json_schema(keys, whitespace="compact").matcher()
    assert matcher.accept_text('{"a":true,"b":true')
    assert matcher.next_bytes() == b"}"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (obj(a=obj(b=INTEGER)), [{"a": {"b": 1}}], [{"z": 1}, {"a": {"z": 1}}]),
        (obj(), [{}], [{"z": 1}]),
        (obj(a=obj()), [{"a": {"z": 1}}], [{"z": 1}]),
        ({"type": "object"}, [{"z": {"y": 1}}], []),
        (obj(a=INTEGER) | {"additionalProperties": True}, [{"z": 1}], []),
        (obj(a=INTEGER) | {"patternProperties": {"^x": {}}}, [{"x1": 1}], [{"z": 1}]),
        (obj("z", a=INTEGER), [{"z": 1}], [{"z": 1, "y": 1}]),
        ({"allOf": [obj(a=INTEGER), obj(b=INTEGER)]}, [{"a": 1, "b": 1}], [{"z": 1}]),
        (obj(a=INTEGER) | {"dependentRequired": {"a": ["b"]}}, [{"a": 1, "b": 1}], [{"a": 1}]),
        # Tests are judged in full, and do not close an object.
        (obj(a=INTEGER, b=INTEGER) | {"not": obj("a", a=INTEGER)}, [{"b": 1}], [{"a": 1, "b": 1}]),
        (
            {"type": "object", "if": obj(a=INTEGER), "then": {"required": ["b"]}},
            [{"b": 1, "z": 1}],
            [],
        ),
        # An object stays open where nothing else would do.
        (obj(a=INTEGER) | {"minProperties": 2}, [{"a": 1, "z": 1}], [{"a": 1}]),
        (obj(a={"$ref": "#"}) | {"minProperties": 1}, [{"a": {"z": 1}}], [{"a": {}}]),
        (
            unique(obj("a", a={"type": "null"})),
            [[{"a": None}]],
            [[{"a": None}, {"a": None, "z": 1}]],
        ),
    ],
)
def test_undeclared_keys_by_default(schema, good, bad):
    grammar = COMPILER.json_schema(schema)
    assert [value for value in good + bad if accepts(grammar, value)] == good


def test_more_keys_and_debts_than_a_machine_word_has_bits():
    keys = [f"k{i}" for i in range(70)]
    grammar = COMPILER.json_schema(obj(*keys, **dict.fromkeys(keys, INTEGER)), any_order=True)
    assert accepts(grammar, dict.fromkeys(reversed(keys), 1))
    assert not accepts(grammar, dict.fromkeys(keys[:-1], 1))
    for items, make in [(obj("n", n=INTEGER), lambda n: {"n": n}), ({}, lambda n: [[n]])]:
        grammar = COMPILER.json_schema(unique(items))
        values = [make(n) for n in range(70)]
        assert accepts(grammar, values)
        assert not accepts(grammar, [*values, make(66)])


def test_independent_conditions_add_up():
    conditions = [
        {"if": obj(f"a{i}", **{f"a{i}": {"const": 1}}), "then": obj(f"b{i}", **{f"b{i}": STRING})}
        for i in range(30)
    ]
    grammar = COMPILER.json_schema({"type": "object", "allOf": conditions})
    assert accepts(grammar, {"a3": 1, "b3": "x", "a29": 2})
    assert not accepts(grammar, {"a3": 1, "b3": 1})
    assert not accepts(grammar, {"a3": 2, "a29": 1})


def test_large_choices():
    words = COMPILER.json_schema({"enum": [f"w{i}" for i in range(50_000)], "maxLength": 5})
    assert accepts(words, "w9999")
    assert not accepts(words, "w10000")
    branches = [obj("kind", "n", kind={"const": f"k{i}"}, n={"const": i}) for i in range(500)]
    tagged = COMPILER.json_schema({"oneOf": branches})
    assert accepts(tagged, {"kind": "k499", "n": 499})
    assert not accepts(tagged, {"kind": "k499", "n": 498})


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tricks: set[str] = set()


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")
    place: tuple[int, bool]
    scores: dict[Literal["x", "y"], int | None]
    friends: list["Owner"] = []


def test_pydantic_accepts_what_its_schema_generates():
    rng = random.Random(0)
    grammar = COMPILER.json_schema(Owner, strict_order=True)  # or the walk always starts a dog
    owners = [Owner.model_validate_json(walk(grammar, rng, 150)) for _ in range(40)]
    assert {type(owner.pet) for owner in owners} == {Cat, Dog}
    assert all(accepts_text(grammar, owner.model_dump_json()) for owner in owners)


def test_layouts():
    value = {"a": [1, {"b": []}], "c": {}}
    compact, spaced = json.dumps(value, separators=(",", ":")), json.dumps(value)
    indented = [json.dumps(value, indent=indent) for indent in (0, 2, 4, "\t")]
    texts = [compact, spaced, *indented, indented[1].replace("\n", "\r\n")]
    for whitespace, good in [("compact", [compact]), ("spaced", [spaced]), ("flexible", texts)]:
        grammar = COMPILER.json_schema({}, whitespace=whitespace)
        tried = [*texts, f" {compact}", f"{compact}\n"]
        assert [text for text in tried if accepts_text(grammar, text)] == good


def test_a_model_that_prefers_whitespace_still_finishes():
    matcher = COMPILER.json_schema(obj("ok", ok={"const": True})).matcher()

    while following := matcher.next_bytes():
        blanks = [byte for byte in b"\r\n " if byte in following]
        assert matcher.accept_token((blanks or following)[0])
    assert matcher.is_complete
    assert 100 < matcher.token_count < 155


@pytest.mark.parametrize(
    "schema",
    [
        obj(a=INTEGER) | {"additionalProperties": INTEGER},
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
        {"type": "object", "additionalProperties": INTEGER, "minProperties": 2, "maxProperties": 3},
        unique({"type": "string", "pattern": "^[ab]$"}),
        unique({"type": "integer", "minimum": 0, "maximum": 2}),
        unique({"enum": ["a", 1, 0.5, [1], {"a": 1}]}, minItems=2),
    ],
)
def test_tokens_that_span_several_members(schema):
    vocabulary = awkward_vocabulary()
    grammar = handrail.Compiler(vocabulary).json_schema(schema, whitespace="compact")
    for seed in range(3):
        matcher = grammar.matcher()
        for mask in random_tokens(matcher, vocabulary, random.Random(seed), 10):
            assert mask == allowed_slowly(matcher, vocabulary)


@pytest.mark.parametrize(("low", "size"), [(2**60, 2), (2**60, 5), (2**53 - 1, 4), (-(2**70), 3)])
def test_unique_integers_that_no_double_tells_apart(low, size):
    items = INTEGER | {"minimum": low, "maximum": low + size - 1}
    grammar, rng = COMPILER.json_schema(unique(items, minItems=size)), random.Random(0)
    for steps in (0, 30, 200):
        assert sorted(parse(walk(grammar, rng, steps))) == list(range(low, low + size))
    grammar = COMPILER.json_schema(unique(INTEGER))
    assert accepts(grammar, [low, low + 1]) and not accepts(grammar, [low, low])
    assert not accepts_text(grammar, "[0,-0]")


@pytest.mark.parametrize(
    ("step", "bounds"),
    [
        (1_000_003, {}),
        (86_400, {"minimum": 0, "maximum": 10**10}),
        (3600, {"exclusiveMinimum": -7200, "exclusiveMaximum": 7200}),
    ],
)
def test_unique_multiples_of_a_large_step(step, bounds):
    grammar = COMPILER.json_schema(unique(INTEGER | bounds | {"multipleOf": step}, minItems=3))
    for steps in (0, 30, 100):
        items = parse(walk(grammar, random.Random(steps), steps))
        assert len(set(items)) == len(items) >= 3 and not any(item % step for item in items)


def test_a_way_out_is_short():
    schema = unique(obj("id", id=INTEGER, note=STRING), minItems=3)
    ending = COMPILER.json_schema(schema).matcher().completion()
    assert len({item["id"] for item in parse(ending)}) == 3
    assert len(ending) <= len('[{"id":0},{"id":1},{"id":2}]')


def test_draft_7_always_needs_the_item_of_contains():
    schema = {"contains": STRING, "minContains": 0}
    assert accepts(COMPILER.json_schema(schema), [])
    assert not accepts(COMPILER.json_schema(DRAFT_7 | schema), [])


def test_the_emoji_pattern_of_zod():
    pattern = r"^(\p{Extended_Pictographic}|\p{Emoji_Component})+$"
    grammar = COMPILER.json_schema({"type": "string", "pattern": pattern})
    assert accepts(grammar, "👍🏽") and not accepts(grammar, "a")


def test_notes():
    schema = obj(a={"format": "colour"}, b={"format": "regex"}, c={"not": {"uniqueItems": True}})
    notes = " ".join(COMPILER.json_schema(schema).notes)
    assert all(
        word in notes for word in ("'colour' is unknown", "'regex' is narrowed", "repeating")
    )
    assert not COMPILER.json_schema(obj(a={"format": "uuid"})).notes


@pytest.mark.parametrize(
    ("schema", "meant"),
    [
        (INTEGER | {"maximun": 3}, "'maximum'"),
        (obj(a={"max_length": 3}), "'maxLength'"),
        (obj(a={"tpye": "string"}), "'type'"),
        (obj(a=INTEGER) | {"requried": ["a"]}, "'required'"),
        (obj("userName", user_name=STRING), "'user_name'"),
        (obj("adress", address=STRING), "'address'"),
        ({"city": STRING}, "inside `properties`"),
        (obj("id", "name", ip=STRING, name=STRING, names=STRING), None),
        (STRING | {"note": "", "time": 1, "title": "", "x-order": 1, "when": 1}, None),
    ],
)
def test_did_you_mean(schema, meant):
    notes = COMPILER.json_schema(schema).notes
    assert [meant in note.partition("did you mean")[2] for note in notes] == [True] * bool(meant)


def test_an_ascii_pattern_offers_no_backslash():
    matcher = COMPILER.json_schema(STRING | {"format": "date"}).matcher()
    assert matcher.accept_text('"2024')
    assert matcher.next_bytes() == b"-"


def test_multiples_with_a_large_modulus_have_no_dead_ends():
    refused = [{"multipleOf": divisor} for divisor in (2, 6.5, 5, 7, 11, 37)]
    schema = {"type": "number", "multipleOf": 4360.5, "maximum": -100, "not": {"anyOf": refused}}
    grammar, rng = COMPILER.json_schema(schema), random.Random(0)
    for steps in range(1, 40):
        value = Fraction(parse(walk(grammar, rng, steps)))
        assert value < 0 and value % Fraction("4360.5") == 0
        assert all(value % Fraction(each["multipleOf"]) for each in refused)
