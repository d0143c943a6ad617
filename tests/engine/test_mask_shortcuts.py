"""Each way to a quotient that spares a scan gives the mask that trying every token gives."""

import json
import random

import pytest
from engine_tools import allowed, allowed_slowly, awkward_vocabulary, small_vocabulary

import handrail

WORDS = [text for text in awkward_vocabulary().tokens[256:] if text and text.isascii()]
LONG = ["-" * length + tail for length in (31, 32, 33, 34, 40, 50) for tail in ("", '"', "é")]
NUMBERS = [f"{number:0{width}}" for width in (2, 3) for number in range(0, 10**width, 7)]
VOCABULARY = small_vocabulary(
    *(text.decode() for text in WORDS[::2]), *LONG, *NUMBERS, "fade", "_0123456", '12"', "12,", "é"
)
COMPILER = handrail.Compiler(VOCABULARY)


def check_along(grammar, text, vocabulary=VOCABULARY):
    matcher = grammar.matcher()
    for byte in text.encode():
        assert allowed(matcher, vocabulary) == allowed_slowly(matcher, vocabulary)
        assert matcher.accept_text(bytes([byte]))


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"maxLength": 35}, "abcde"),
        ({"minLength": 2, "maxLength": 41}, "a\né"),
        ({"pattern": r"ab\d"}, "aab1"),
        ({"pattern": "^[0-9a-f]{5}-[0-9a-f]{2}$"}, "fa123-1b"),
        ({"pattern": "^_?[0-9]{1,4}$"}, "_123"),
        ({"pattern": r"^.{0,3}\.x$"}, "a..x"),
    ],
)
def test_strings_with_runs(keywords, text):
    schema = {"type": "array", "items": {"type": "string", **keywords}}
    check_along(COMPILER.json_schema(schema), json.dumps([text], ensure_ascii=False)[:-1])


@pytest.mark.parametrize(
    "pattern", ["ab", r"\n", r"\t", "é", r"\)\.", "/", r"[a\n]\)", ".{4}", "A"]
)
@pytest.mark.parametrize("more", [(), ('\\u0041"',)])
def test_unanchored_patterns_that_one_token_may_finish(pattern, more):
    vocabulary = small_vocabulary(').",', '\\n"', '\\/"', '\\n)"', 'é"', "ab", '"]', *more)
    schema = {"type": "array", "items": {"type": "string", "pattern": pattern}}
    check_along(handrail.Compiler(vocabulary).json_schema(schema), '["x\\réa)', vocabulary)


def test_any_value_in_several_grammars():
    vocabulary = small_vocabulary(
        '":"', '":{"', '":[1],"', '":{"a":1,"a"', '":{"a":1,"b"', '":1}', '":1}]', '":[],"a"', 'a":'
    )
    compiler = handrail.Compiler(vocabulary)
    record = {"type": "object", "properties": {"a": {"type": "null"}}, "additionalProperties": True}
    check_along(compiler.json_schema(record), '{"b":1,"ab"', vocabulary)
    check_along(compiler.json_schema({"type": "array", "items": record}), '[{"b":{"a', vocabulary)
    check_along(compiler.json_schema(record, whitespace="spaced"), '{"b": 1', vocabulary)


def test_names_beside_keywords():
    vocabulary = small_vocabulary(
        "if", "if(", "iff(", " if(", " in;", "in", "i(", "f(", 'f"', 'ff"', "(if)", "(i)", "é("
    )
    source = r"""
start: (NAME "(" [NAME] ")" | "if" NAME ";" | "in" "(" ")" | NAME? TEXT)+
NAME: /[a-z]\w*/
TEXT: /f?"[a-z]*"/
%ignore " "
"""
    grammar = handrail.Compiler(vocabulary).lark(source)
    check_along(grammar, 'iff(if)if in;in()f ""ff""', vocabulary)


def test_a_state_seen_long_ago_is_found_again():
    """So many successors split the grammar's table into shards."""
    rng = random.Random(0)
    matcher = COMPILER.regex("[ -~]{0,100}").matcher()
    printable = [token for token in sorted(allowed(matcher, VOCABULARY)) if token < len(WORDS) // 2]
    lengths = {token: len(VOCABULARY.tokens[token]) for token in printable}
    for _ in range(2):
        matcher.reset()
        for used in range(100):
            for token in rng.sample(printable, 150):
                assert matcher.validate_tokens([token]) == (used + lengths[token] <= 100)
            assert matcher.accept_text("a")
