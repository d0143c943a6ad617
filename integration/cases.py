"""Constraints that every host is asked for. All are bounded, so random weights finish them too."""

import json

import jsonschema

EOS, THINK, THINK_END = 2, 3, 4
MODEL_WIDTH = 49152

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 8},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
    },
    "required": ["name", "age"],
    "additionalProperties": False,
}
# XGrammar gets these two wrong.
UNIQUE = {"type": "array", "items": {"enum": [1, 2, 3, 4]}, "minItems": 4, "uniqueItems": True}
ONE_OF = {"oneOf": [{"type": "integer", "minimum": 1, "maximum": top} for top in (8, 9)]}
SCHEMAS = {"person": PERSON, "uniqueItems": UNIQUE, "oneOf": ONE_OF}

TAG = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<call>",
        "content": {"type": "json_schema", "json_schema": UNIQUE},
        "end": "</call>",
    },
}
NULL_SCHEMA_TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<call>", "schema": None, "end": ""}],
    "triggers": ["<call>"],
}
FAULTY_REGEX = "fault [0-9]{20}"  # see site/faults


def assert_valid(text, schema):
    jsonschema.validate(json.loads(text), schema)


def assert_tagged(text):
    assert text.startswith("<call>") and text.endswith("</call>"), text
    assert_valid(text.removeprefix("<call>").removesuffix("</call>"), UNIQUE)
