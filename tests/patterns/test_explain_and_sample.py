import json
import re

import jsonschema_rs
import lark
import pytest

import handrail

BYTES = [bytes([byte]) for byte in range(256)]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 150},
        "role": {"enum": ["admin", "guest"]},
        "born": {"type": "string", "format": "date"},
        "friends": {"type": "array", "items": {"$ref": "#"}},
    },
    "required": ["name", "age"],
}
SUMS = 'start: term ("+" term)*\nterm: /[0-9]+/ | "(" start ")"'


@pytest.fixture(scope="module")
def compiler():
    vocabulary = handrail.Vocabulary(
        [*BYTES, None, None], special_tokens={"<eos>": 256, "<call>": 257}, stop_token_ids=[256]
    )
    return handrail.Compiler(vocabulary)


@pytest.mark.parametrize(
    ("text", "line", "column", "expected"),
    [
        ('{"name": 5}', 1, 10, ("'\"'", "whitespace")),
        ('{"name": "é",\n "age": 151}', 2, 11, ("','", "'0'", "'}'", "whitespace")),
        ('{"name": "a", "age": 1, "role": "root"}', 1, 34, ("'admin\"'", "'guest\"'")),
        ('{"name": "a", "age": 1}]', 1, 24, ("the end of the text",)),
    ],
)
def test_a_mismatch_gives_its_place_and_what_was_expected(compiler, text, line, column, expected):
    grammar = compiler.json_schema(PERSON)
    mismatch = handrail.explain(grammar, text)
    assert (mismatch.line, mismatch.column) == (line, column)
    assert set(expected) <= set(mismatch.expected)
    assert handrail.explain(grammar, text[: mismatch.position] + mismatch.completion) is None


def test_a_mismatch_prints_with_a_caret(compiler):
    assert str(handrail.explain(compiler.regex("語\t[0-9a-f]{2}"), "語\t0\x1b")) == (
        "line 1, column 4: found '\\x1b', expected one of [0-9a-f]\n"
        "  語\\t0\\x1b\n"
        "       ^\n"
        "  one way to finish from there: a"
    )


def test_what_is_expected_is_whole_characters(compiler):
    mismatch = handrail.explain(compiler.choice(["éa", "語"]), "è")
    assert (mismatch.position, mismatch.found, mismatch.expected) == (0, "è", ("'éa'", "'語'"))
    mismatch = handrail.explain(compiler.regex("[^\0-\x7f]"), "")
    assert (mismatch.found, mismatch.expected) == ("", ("some non-ASCII characters",))
    assert handrail.explain(compiler.regex(".*"), "a\ud800").position == 1


def test_special_tokens_go_by_name(compiler):
    grammar = compiler.lark('start: /[ab]/ <call> "c"')
    assert handrail.explain(grammar, "a<call>c") is None
    assert handrail.explain(grammar, "ac").expected == ("the token <call>",)
    for length in (0, 100):
        assert re.fullmatch("[ab]<call>c", handrail.sample(grammar, 0, length))


def test_samples_are_valid_varied_and_repeatable(compiler):
    validator = jsonschema_rs.validator_for(PERSON, validate_formats=True)
    cases = [
        (compiler.json_schema(PERSON), lambda text: validator.is_valid(json.loads(text))),
        (compiler.regex(r"\w+@[é-ü]{2,}"), re.compile(r"\w+@[é-ü]{2,}").fullmatch),
        (compiler.lark(SUMS), lark.Lark(SUMS).parse),
    ]
    for grammar, is_valid in cases:
        texts = [handrail.sample(grammar, seed, length=seed * 3) for seed in range(40)]
        assert all(map(is_valid, texts))
        assert len(set(texts)) > 20
        assert handrail.sample(grammar, 39, length=117) == texts[-1]


def test_samples_of_a_structural_tag_open_its_tags(compiler):
    structure = {"begin": "<f=a>", "schema": {"const": 1}, "end": "</f>"}
    grammar = compiler.structural_tag({"structures": [structure], "triggers": ["<f="]})
    texts = [handrail.sample(grammar, seed) for seed in range(20)]
    assert 5 < sum("<f=a>" in text for text in texts) < 20
    assert all(handrail.explain(grammar, text) is None for text in texts)
