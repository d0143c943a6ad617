"""The plain readings of sloppy tool schemas."""

import copy

import pytest
from schema_tools import COMPILER, accepts, accepts_text

from handrail.chat import ReplyFormat
from handrail.grammar.frontends.schema.repairs import repaired

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


@pytest.mark.parametrize(
    ("part", "good", "bad"),
    [
        ({"type": "object", "required": None, "properties": []}, [{"a": 1}], [1]),
        ({"type": "STRING", "maxLength": "2", "enum": None, "format": None}, ["ab"], ["abc"]),
        ({"type": "int", "minimum": "-1.5"}, [-1], [-2, 0.5]),
        ({"type": ["Int32", None]}, [1, None], ["a"]),
        ({"type": "Optional[str]"}, ["a", None], [1]),
        ({"type": "float | None"}, [0.5, None], ["a"]),
        ({"type": "List[int]"}, [[1]], [["a"]]),
        ({"type": "any"}, [1, "a"], []),
        ({"type": "ARRAY", "items": "bool", "max_items": "1"}, [[True]], [[1], [True, True]]),
        ({"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}, [2], ["2", 3]),
        ({"any_of": [{"type": "NULL"}, "string"]}, [None, "a"], [1]),
        ({"type": "dict", "properties": {"a": []}, "required": "a"}, [{"a": 1}], [{}]),
        ({"properties": {"a": INTEGER, "required": ["a"]}}, [{"a": 1}], [{}]),
        ({"$ref": "#/$defs/N", "$defs": {"N": INTEGER}}, [1], ["a"]),
        ({"$ref": "#/components/schemas/N", "definitions": {"N": "int"}}, [1], ["a"]),
        (
            {
                "prefixItems": [
                    {"$ref": "#/$defs/N", "$defs": {"N": each}} for each in (INTEGER, STRING)
                ]
            },
            [[1, "a"]],
            [["a", "a"], [1, 1]],
        ),
        (
            {
                "$ref": "#/$defs/T",
                "$defs": {"T": {"type": "array", "items": {"$ref": "#/$defs/T"}}},
            },
            [[[], [[]]]],
            [[1]],
        ),
    ],
)
def test_plain_readings(part, good, bad):
    sloppy = {"type": "OBJECT", "properties": {"x": part}}
    before = copy.deepcopy(sloppy)
    schema, notes = repaired(sloppy)
    assert sloppy == before and any("/properties/x" in note for note in notes)
    grammar = COMPILER.json_schema(schema)
    assert [value for value in good + bad if accepts(grammar, {"x": value})] == good


@pytest.mark.parametrize(
    "part",
    [
        {"type": ["string", "null"], "default": None, "const": None, "required": []},
        {"properties": {"max_items": STRING, "required": {"type": "boolean"}}, "items": []},
        {"enum": ["1", {"type": "int"}], "dependencies": {"a": []}},
        {"type": "Widget"},
        {"$ref": "#/$defs/Gone"},
    ],
)
def test_what_is_sound_or_in_doubt_is_left_alone(part):
    schema = {"type": "object", "properties": {"x": part}}
    assert repaired(schema) == (schema, [])


def test_a_tool_is_read_with_a_note():
    parameters = {"type": "OBJECT", "properties": {"n": {"type": "int"}}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    grammar = ReplyFormat("hermes", [tool], tool_choice="required").compile(COMPILER)
    assert """tool 'f': "int" is read as "integer" (at /properties/n/type)""" in grammar.notes
    assert accepts_text(grammar, '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>')
