"""Schemas as they are published: over several files, and with hundreds of cases on one tag."""

import itertools
import json
import pickle
import random

import jsonschema_rs
import pytest
from schema_tools import COMPILER, accepts, parse, walk

import handrail
from handrail.cli import main

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


@pytest.mark.parametrize(
    ("schema", "resources"),
    [
        ({"$ref": "n.json"}, {"n.json": INTEGER}),
        ({"$ref": "./n.json#/$defs/n"}, {"n.json": json.dumps({"$defs": {"n": INTEGER}})}),
        ({"$ref": "../a/b.json"}, {"../a/b.json": {"$ref": "n.json"}, "../a/n.json": INTEGER}),
        ({"$id": "https://x.test/a/r", "$ref": "n"}, {"https://x.test/a/n#": INTEGER}),
        ({"$id": "https://x.test/a/r", "$ref": "n.json"}, {"n.json": INTEGER}),
        ({"$ref": "urn:n"}, {"other": {}, "file": {"$id": "urn:n", **INTEGER}}),
        ({"$ref": "a"}, {"a": {"$ref": "#/$defs/n", "$defs": {"n": INTEGER}}, "unused": "{"}),
        # Each document has its own draft, and draft 4 ignores what is beside a reference.
        ({"$ref": "a"}, {"a": {"$schema": DRAFT_4, "$ref": "b", "maximum": 0}, "b": INTEGER}),
    ],
)
def test_resources(schema, resources):
    grammar = COMPILER.json_schema(schema, resources=resources)
    assert accepts(grammar, 1) and not accepts(grammar, "a")
    assert accepts(COMPILER.compile(pickle.loads(pickle.dumps(grammar.constraint))), 1)


def test_only_the_needed_part_of_a_catalogue_is_read():
    catalogue = {f"{i}.json": {"$id": f"urn:n{i}:v1", "allOf": [INTEGER] * 100} for i in range(500)}
    compiler = handrail.Compiler(COMPILER.vocabulary, handrail.Limits(compile_work=100_000))
    assert accepts(compiler.json_schema({"$ref": "urn:n499:v1"}, resources=catalogue), 1)


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"b": {}}, "is not fetched"),
        ({"a": {"minimum": "1"}}, r"at a#/minimum"),
        ({"a": "{"}, "in the resource 'a', this is not JSON"),
        ([INTEGER], "a dict from URIs"),
    ],
)
def test_faults_in_resources(resources, words):
    with pytest.raises(handrail.GrammarError, match=words):
        COMPILER.json_schema({"$ref": "a"}, resources=resources)


@pytest.mark.parametrize(
    "uri",
    [
        DRAFT_4,
        "https://json-schema.org/draft-07/schema",
        "https://json-schema.org/draft/2020-12/schema",
    ],
)
def test_metaschemas(uri):
    grammar = COMPILER.json_schema({"$ref": uri})
    assert accepts(grammar, {"properties": {"a": {"minLength": 1}}, "type": "object"})
    assert not accepts(grammar, {"properties": {"a": {"minLength": -1}}})


@pytest.mark.parametrize("identity", [{}, {"$id": "https://x.test/s/main.json"}])
def test_the_command_line_reads_sibling_files(tmp_path, capsys, identity):
    (tmp_path / "parts").mkdir()
    address = "https://x.test/s/parts/list.json" if identity else "parts/list.json"
    (tmp_path / "main.json").write_text(
        json.dumps(identity | {"anyOf": [{"$ref": address}, STRING]})
    )
    items = {"anyOf": [{"$ref": "../n.yaml"}, {"$ref": "../main.json"}]}
    (tmp_path / "parts/list.json").write_text(
        json.dumps({"type": "array", "items": items}), "utf-8-sig"
    )
    (tmp_path / "n.yaml").write_text("type: integer\r\n")
    assert main(["check", str(tmp_path / "main.json"), "--text", '[1, ["a"]]', "[null]"]) == 1
    assert "text 1: matches\ntext 2: line 1" in capsys.readouterr().out


def agrees(schema, values):
    """The grammar has the validator's verdict on these values, and generates only valid ones."""
    is_valid = jsonschema_rs.validator_for(schema).is_valid
    grammar = COMPILER.json_schema(schema, extra_keys=True, any_order=True)
    assert [accepts(grammar, value) for value in values] == list(map(is_valid, values))
    rng = random.Random(0)
    assert all(is_valid(parse(walk(grammar, rng, 20), float)) for _ in range(5))


def objects(**choices):
    """Every object with these choices for each key, where `...` leaves the key out."""
    combinations = (
        zip(choices, each, strict=True) for each in itertools.product(*choices.values())
    )
    return [{key: value for key, value in pairs if value is not ...} for pairs in combinations]


@pytest.mark.parametrize("outside", [{"required": ["kind"]}, {"allOf": [{"required": ["kind"]}]}])
def test_nested_choices_on_a_tag_that_is_required_outside(outside):
    def branch(number, way):
        return {"properties": {"kind": {"const": f"{way}{number}"}, "way": {"const": way}}}

    pairs = [{"oneOf": [branch(i, "in"), branch(i, "out")]} for i in range(20)]
    rest = {"properties": {"kind": {"not": {"pattern": "^(in|out)"}}}}
    schema = {"type": "object", "oneOf": [rest, {"oneOf": pairs}], **outside}
    agrees(schema, objects(kind=["in3", "out19", "in99", "x", 1, ...], way=["in", "out", ...]))


@pytest.mark.parametrize("size", [10, 120])
@pytest.mark.parametrize("more", [{}, {"required": ["kind"]}, {"unevaluatedProperties": False}])
def test_many_conditions_on_one_tag(size, more):
    conditions = [
        {
            "if": {"properties": {"kind": {"enum": [f"k{i}", f"k{i + 1}"]}}}
            | ({"required": ["kind"]} if i % 3 else {}),
            "then": {"properties": {"n": {"minimum": i % 4, "maximum": 3 + i % 2}}},
        }
        for i in range(size)
    ]
    values = objects(kind=["k0", "k2", "k9", "x", 1, ...], n=[0, 1, 2, 3, 4, ...])
    agrees({"type": "object", "allOf": conditions, **more}, values)


@pytest.mark.parametrize(
    "more",
    [{}, {"additionalProperties": STRING}, {"additionalProperties": False, "minProperties": 1}],
)
def test_many_unanchored_key_patterns(more):
    names = ["alpha", "beta", "gamma", "delta", "omega", "sigma", "kappa", "theta", "lambda", "rho"]
    patterns = {f"{name}.x.*": INTEGER | {"minimum": i} for i, name in enumerate(names)}
    schema = {"type": "object", "patternProperties": patterns | {"text": STRING}, **more}
    keys = ("beta.x", "a rho-x", "beta.x rho.x", "text", "text beta.x", "b")
    agrees(schema, [{key: value} for key in keys for value in (0, 1, 9, "")])
