"""The options that keep a mask from making the model wrong: layout, key order, implied types."""

import itertools
import json
import random
from decimal import Decimal

import pytest
from engine.engine_tools import allowed_slowly, awkward_vocabulary, random_tokens
from schema_tools import COMPILER, accepts, accepts_text, parse, walk

import handrail

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def obj(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def record(**properties):
    return obj(*properties, **properties)


def array(items, **more):
    return {"type": "array", "items": items, **more}


ORDER = record(to=record(city=STRING), tags=array(INTEGER), lines=array(record(n=INTEGER)))
VALUE = {"to": {"city": "Oslo"}, "tags": [1, 2], "lines": [{"n": 1}, {"n": 2}]}


@pytest.mark.parametrize("schema", [ORDER, {}, {"anyOf": [ORDER | {"maxProperties": 3}]}])
def test_each_usual_layout_can_be_chosen(schema):
    grammar = COMPILER.json_schema(schema, whitespace="adaptive")
    for value in (VALUE, VALUE | {"tags": [], "lines": []}):
        texts = [json.dumps(value, indent=indent) for indent in (None, 0, 1, 2, 4, "\t")]
        texts.append(json.dumps(value, separators=(",", ":")))
        assert [text for text in texts if not accepts_text(grammar, text)] == []


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ('{"to": {"city": ""}, "tags": [\n    1,\n    2\n], "lines": []}', True),
        ('{ "to": { "city": "" }, "tags": [ 1, 2 ], "lines": [{ "n": 1 }] }', True),
        ('{\n "to": {\n  "city": ""\n },\n "tags": [1, 2],\n "lines": [\n  {"n": 1}\n ]\n}', True),
        ('{\n "to": {\n  "city": ""\n },\n "tags": [],\n "lines": [{\n  "n": 1\n }]\n}', True),
        ('{"to":{"city": ""},"tags":[],"lines":[]}', False),
        ('{"to": {"city": ""}, "tags": [1,2], "lines": []}', False),
        ('{"to": {"city": ""}, "tags": [], "lines": [{"n": 1}, { "n": 2 }]}', False),
    ],
)
def test_mixed_layouts(text, allowed):
    assert accepts_text(COMPILER.json_schema(ORDER, whitespace="adaptive"), text) == allowed


@pytest.mark.parametrize(
    ("written", "forced"),
    [
        ('{\n  "', 'to": {\n    "city": "'),
        ('{"to": ', '{"city": "'),
        ('{"to":{"city":"a"', '},"tags":['),
        ('{"to": {"city": ""}, "tags": [], "lines": [{"n": 1},', ' {"n": '),
    ],
)
def test_later_gaps_are_forced(written, forced):
    matcher = COMPILER.json_schema(ORDER, whitespace="adaptive").matcher()
    assert matcher.accept_text(written)
    assert matcher.forced_bytes() == forced.encode()


def test_indentation_is_bounded():
    matcher = COMPILER.json_schema(array({"$ref": "#"}), whitespace="adaptive").matcher()
    assert matcher.accept_text("".join("[\n" + "    " * level for level in range(1, 11)))
    assert not matcher.accept_text("[\n")
    assert matcher.accept_text("[[]]") and matcher.accept_text(matcher.completion())
    assert matcher.is_complete


def test_adaptive_masks_agree_with_stepping():
    vocabulary = awkward_vocabulary()
    grammar = handrail.Compiler(vocabulary).json_schema(ORDER, whitespace="adaptive")
    for seed in range(3):
        matcher = grammar.matcher()
        for mask in random_tokens(matcher, vocabulary, random.Random(seed), 20):
            assert mask == allowed_slowly(matcher, vocabulary)


@pytest.mark.parametrize("more", [{}, {"maxProperties": 4}])
def test_optional_keys_come_anywhere_and_required_ones_in_order(more):
    schema = obj("b", "d", **dict.fromkeys("abcd", INTEGER)) | more
    default = COMPILER.json_schema(schema)
    strict = COMPILER.json_schema(schema, strict_order=True)
    for size in range(5):
        for keys in itertools.product("abcd", repeat=size):
            text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
            valid = len(set(keys)) == size and [key for key in keys if key in "bd"] == ["b", "d"]
            assert accepts_text(default, text) == valid
            assert accepts_text(strict, text) == (valid and list(keys) == sorted(keys))


def test_undeclared_keys_wait_for_the_required_ones():
    grammar = COMPILER.json_schema(obj("b", a=INTEGER, b=INTEGER), extra_keys=True)
    assert accepts(grammar, {"b": 1, "z": 1, "a": 1})
    assert not accepts(grammar, {"z": 1, "b": 1})


def test_many_optional_keys_are_printed_in_order():
    schema = obj(**dict.fromkeys("abcdefghij", INTEGER))
    printed = str(COMPILER.json_schema(schema))
    assert "optional keys may also come elsewhere" in printed
    assert accepts(COMPILER.ebnf(printed), dict.fromkeys("abcdefghij", 1))


TYPELESS = {"properties": {"n": {"minimum": 0}}, "required": ["n"]}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TYPELESS, [{"n": 1}], ["hello", {"n": "a"}]),
        ({"items": {"maxLength": 2}}, [["a"]], [1, [1]]),
        ({"$ref": "#/$defs/t", "$defs": {"t": TYPELESS}}, [{"n": 1}], [None]),
        ({"anyOf": [TYPELESS, {"type": "null"}]}, [{"n": 1}, None], ["a"]),
        ({"anyOf": [TYPELESS, {}]}, ["a"], []),
        (TYPELESS | {"nullable": True}, [None], ["a"]),
        ({"allOf": [TYPELESS, {"type": ["object", "null"]}]}, [None], ["a"]),
        ({"allOf": [obj(n={"type": ["integer", "null"]}), TYPELESS]}, [{"n": None}], []),
        ({"type": "object", "not": TYPELESS}, [{"n": -1}], [{"n": "a"}]),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, [{"a": 1}], [{}]),
    ],
)
def test_implied_types(schema, good, bad):
    grammar = COMPILER.json_schema(schema, infer_types=True)
    assert [value for value in good + bad if accepts(grammar, value)] == good


def test_types_are_not_implied_by_default():
    assert accepts(COMPILER.json_schema(TYPELESS), "hello")


def test_the_decimal_pattern_of_pydantic_gives_decimals():
    pattern = r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"
    grammar = COMPILER.json_schema(STRING | {"pattern": pattern})
    assert accepts(grammar, "125.50") and not accepts(grammar, "£1,250.00")
    rng = random.Random(0)
    assert all(abs(Decimal(parse(walk(grammar, rng, 12)))) < 1000 for _ in range(50))
