"""A bad or oversized schema is refused when it is compiled, and the error says where."""

import json

import pytest
from schema_tools import BYTES, COMPILER, accepts

import handrail
from handrail.errors import WorkLimitError


def refusal(schema, compiler=COMPILER):
    with pytest.raises(handrail.GrammarError) as caught:
        compiler.json_schema(json.dumps(schema))
    return caught.value


@pytest.mark.parametrize(
    ("part", "place", "words"),
    [
        ({"type": "text"}, "/type", "not a type"),
        ({"type": ["string", 3]}, "/type", "not a type"),
        ({"$ref": "#/$defs/gone"}, "/$ref", "points to nothing"),
        ({"$ref": "#/type"}, "/$ref", "not a schema"),
        ({"$ref": "https://example.test/other.json"}, "/$ref", "not fetched"),
        ({"$ref": 3}, "/$ref", "string"),
        ({"pattern": "a("}, "/pattern", "bad pattern"),
        ({"patternProperties": {"[": {}}}, "/patternProperties/[", "bad pattern"),
        ({"minLength": -1}, "/minLength", "whole number"),
        ({"maxItems": 1.5}, "/maxItems", "whole number"),
        ({"minItems": 10**30}, "/minItems", "too large"),
        ({"minimum": "3"}, "/minimum", "number"),
        ({"exclusiveMaximum": None}, "/exclusiveMaximum", "number"),
        ({"multipleOf": 0}, "/multipleOf", "above 0"),
        ({"format": 1}, "/format", "string"),
        ({"enum": "a"}, "/enum", "list"),
        ({"required": "a"}, "/required", "list of property names"),
        ({"dependentRequired": {"a": "b"}}, "/dependentRequired/a", "list of property names"),
        ({"properties": []}, "/properties", "object"),
        ({"properties": {"x": "string"}}, "/properties/x", "object or a boolean"),
        ({"properties": {"\ud800": {}}}, "/properties", "lone surrogate"),
        ({"anyOf": {}}, "/anyOf", "list of schemas"),
        ({"allOf": [{}, None]}, "/allOf/1", "object or a boolean"),
        ({"uniqueItems": 1}, "/uniqueItems", "true or false"),
        ({"minimum": 0, "not": {"$ref": "#/properties/a~1b"}}, "", "refers to itself"),
    ],
)
def test_a_fault_in_an_optional_property(part, place, words):
    error = refusal({"type": "object", "properties": {"a/b": part}})
    assert error.where == "/properties/a~1b" + place
    assert words in error.reason


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "integer", "minimum": 0.1, "maximum": 0.9}, "required property 'a'"),
        ({"type": "string", "pattern": "^a+$", "not": {"pattern": "a"}}, "required property 'a'"),
        ({"type": "array", "items": {"enum": [1]}, "uniqueItems": True, "minItems": 2}, "no value"),
        ({"type": "array", "minItems": 1, "items": {"$ref": "#/properties/a"}}, "is finite"),
        ({"type": "array", "not": {"uniqueItems": True}}, "repeated item"),
    ],
)
def test_a_schema_that_admits_nothing(part, words):
    error = refusal({"type": "object", "properties": {"a": part}, "required": ["a"]})
    assert error.where == "/properties/a"
    assert words in error.reason
    optional = COMPILER.json_schema({"type": "object", "properties": {"a": part}})
    assert not optional.matcher().accept_text('{"')


@pytest.mark.parametrize(
    ("part", "keyword"),
    [
        (
            {
                "not": {"patternProperties": {chr(97 + i): {"minLength": i} for i in range(24)}},
                "type": "object",
            },
            None,
        ),
        (
            {
                "allOf": [
                    {"anyOf": [{"contains": {"const": i}}, {"maxItems": 0}]} for i in range(900)
                ]
            },
            None,
        ),
        ({"oneOf": [{"required": [f"k{i}"]} for i in range(2000)]}, None),
        ({"uniqueItems": True, "minItems": 10**6}, "uniqueItems"),
        (
            {
                "anyOf": [{"properties": {f"k{i}": {}}} for i in range(30)],
                "unevaluatedProperties": False,
            },
            "unevaluatedProperties",
        ),
    ],
)
def test_a_blow_up_names_its_keyword(part, keyword):
    compiler = handrail.Compiler(BYTES, handrail.Limits(compile_work=500_000))
    error = refusal({"properties": {"a": part}}, compiler)
    assert isinstance(error, WorkLimitError)
    assert error.where == f"/properties/a/{keyword or next(iter(part))}"


def chain(length, link):
    parts = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{length}": {"type": "integer"}}}


def test_long_chains_of_references_do_not_overflow_the_stack():
    assert accepts(COMPILER.json_schema(chain(5000, lambda part: {"not": part})), 1)
    nested = chain(5000, lambda part: {"type": "array", "minItems": 1, "items": part})
    assert COMPILER.json_schema(nested).matcher().accept_text("[[[")


def diamonds(keyword, first, second, levels=40):
    """Each level applies both schemas of the one below, so there are 2**levels paths."""
    parts = {"a0": first, "b0": second}
    for i in range(levels):
        below = [{"$ref": f"#/$defs/{name}{i}"} for name in "ab"]
        parts |= {f"a{i + 1}": {keyword: below}, f"b{i + 1}": {keyword: below[::-1]}}
    return {"$ref": f"#/$defs/a{levels}", "$defs": parts}


def read_at_each_level(part):
    for _ in range(100):
        part = {"items": part}
    return {"x": part, "allOf": [{"$ref": "#/x" + "/items" * i} for i in range(100)]}


def test_a_case_that_is_reached_twice_counts_once():
    grammar = COMPILER.json_schema(diamonds("anyOf", {"const": {"a": 1}}, {"const": {"b": 2}}))
    assert accepts(grammar, {"b": 2}) and not accepts(grammar, {"b": 1})


@pytest.mark.parametrize(
    "schema",
    [
        diamonds("allOf", {"properties": {"a": False}}, {"properties": {"b": False}}),
        diamonds("allOf", {"contains": {"const": 1}}, {"contains": {"const": 2}}),
        read_at_each_level({"allOf": [True] * 6000}),
        read_at_each_level({f"x{i}": 0 for i in range(6000)}),
        {"pattern": "|".join(f"(?<=a{i})" for i in range(800))},
        {"allOf": [{"anyOf": [{"const": [i]} for i in range(800)]}, *[{"minLength": 1}] * 800]},
        {
            "$defs": {f"d{i}": {"$dynamicAnchor": f"d{i}"} for i in range(800)},
            "properties": {f"p{i}": {"$dynamicRef": f"#d{i}"} for i in range(800)},
        },
    ],
)
def test_work_that_outgrows_the_schema_is_metered(schema):
    compiler = handrail.Compiler(BYTES, handrail.Limits(compile_work=500_000))
    assert isinstance(refusal(schema, compiler), WorkLimitError)


@pytest.mark.parametrize("values", [list(range(2000)), [{"a": i} for i in range(2000)]])
def test_a_choice_too_wide_for_masks(values):
    schema = {"properties": {"a": {"enum": values}}}
    error = refusal(schema, handrail.Compiler(BYTES, handrail.Limits(mask_work=100_000)))
    assert error.where == "/properties/a/enum" and "mask_work" in error.reason
    assert accepts(COMPILER.json_schema(schema), {"a": values[-1]})


def test_nesting_is_limited():
    schema = {}
    for _ in range(300):
        schema = {"items": schema}
    assert "grammar_nesting" in refusal(schema).reason


def without_bytes(missing):
    tokens = [bytes([byte]) for byte in range(256) if byte not in missing]
    return handrail.Compiler(handrail.Vocabulary([*tokens, None], stop_token_ids=[len(tokens)]))


def test_text_that_the_vocabulary_cannot_spell():
    compiler = without_bytes(b"\xc3\x04")
    grammar = compiler.json_schema({"enum": ["café", "tea", "\x04"]})
    matcher = grammar.matcher()
    assert matcher.accept_text('"')
    assert matcher.next_bytes() == b"\\t"
    assert "no token spells" in grammar.notes[0]
    assert "vocabulary" in refusal({"type": "object", "required": ["é"]}, compiler).reason
    assert "JSON needs '}'" in refusal({}, without_bytes(b"}")).reason


def test_patterns_that_would_be_too_slow_for_masks():
    patterns = [{"pattern": f"{letter}{letter}[0-9]"} for letter in "klmnopq"]
    schema = {"properties": {"a": {"allOf": patterns, "pattern": "^.{21}$"}}}
    error = refusal(schema, handrail.Compiler(BYTES, handrail.Limits(mask_work=2000)))
    assert error.where == "/properties/a/allOf"
