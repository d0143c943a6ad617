import itertools
import json
import random

import pytest
from tag_tools import (
    ANY_TEXT,
    COMPILER,
    IDS,
    STOP,
    VOCABULARY,
    accepts,
    allowed,
    check,
    compiled,
    const,
    encode,
    envelope,
    record,
    schema,
    tag,
    token,
)

from handrail import Compiler, GrammarError, Vocabulary

CALLS = [tag("<f=a>", const("1"), "</f>"), tag("<f=ab>", const("2"), "</f>")]
A, B = "<f=a>1</f>", "<f=ab>2</f>"
TRIGGERED = {"type": "triggered_tags", "triggers": ["<f="], "tags": CALLS}
SEPARATED = {"type": "tags_with_separator", "tags": CALLS, "separator": ","}
BY_TOKEN = {
    "type": "token_triggered_tags",
    "trigger_tokens": ["<|call|>"],
    "tags": [tag(token("<|call|>"), const("1"), token("<|end|>"))],
}
CALL = "«<|call|>»1«<|end|>»"

FORMATS = [
    (const(""), [""], ["a"]),
    (const("é"), ["é"], ["", "e"]),
    ({"type": "regex", "pattern": r"\d+."}, ["12\n"], ["1", "١x"]),
    (schema({"type": "integer"}), ["-3"], ["x"]),
    (schema(True, max_whitespace_cnt=1), ["[ 1, 2]"], ["[  1]"]),
    (schema(record(a={}, b={}), any_order=True), ['{"b":1,"a":1}'], ['{"b":1}', '{"b":1,"b":1}']),
    (
        schema({"maxLength": 3}, excludes=["ab"]),
        ['"ba"', '{"b":"a"}'],
        ['"ab"', '{"ab":1}', '"bbbb"'],
    ),
    (schema({"enum": ["ab", "c"]}, excludes=["b"]), ['"c"'], ['"ab"']),
    (
        {"type": "qwen_xml_parameter", "json_schema": record(k={})},
        ["<parameter=k>v</parameter>"],
        [""],
    ),
    ({"type": "grammar", "grammar": 'root ::= root "a" | "b"'}, ["baa"], ["a"]),
    ({"type": "grammar", "grammar": 'start: "a"+', "syntax": "lark"}, ["aa"], [""]),
    ({**ANY_TEXT, "excludes": ["aab"]}, ["", "abab"], ["aaab", "«<|other|>»"]),
    ({**ANY_TEXT, "max_chars": 2}, ["éé"], ["abc"]),
    (tag("[", {**ANY_TEXT, "max_tokens": 2}, "]"), ["[abab]", "[]"], ["[xyz]"]),
    (tag("[", {**ANY_TEXT, "max_tokens": 0}, "]"), ["[]"], ["[x]"]),
    (token("<|call|>"), ["«<|call|>»"], ["<|call|>"]),
    (token(VOCABULARY.token_id("ab")), ["ab"], [[97, 98]]),
    ({"type": "exclude_token", "exclude_tokens": ["a"]}, ["ab", "«<|other|>»"], ["a", "", "xy"]),
    ({"type": "any_tokens", "exclude_tokens": [97], "max_tokens": 2}, ["", "xab"], ["xa", "xyz"]),
    (tag("[", {"type": "any_tokens"}, token("]")), ["[xy]"], ["[x]y]"]),
    ({"type": "sequence", "elements": [const("a"), ANY_TEXT, const("b")]}, ["abb"], ["aba"]),
    ({"type": "or", "elements": [*CALLS, const(""), token("x")]}, [A, B, "", "x"], [A + B]),
    ({"type": "optional", "content": const("a")}, ["", "a"], ["aa"]),
    ({"type": "plus", "content": const("a")}, ["a", "aaa"], [""]),
    ({"type": "star", "content": {"type": "star", "content": const("a")}}, ["", "aaa"], ["b"]),
    ({"type": "repeat", "min": 2, "max": 3, "content": const("a")}, ["aa", "aaa"], ["a", "aaaa"]),
    ({"type": "repeat", "min": 2, "max": -1, "content": const("a")}, ["aaaaa"], ["a"]),
    (
        {"type": "repeat", "min": 10**9, "max": 2**31 - 1, "content": {"content": const("a")}},
        ["", "aaaaa"],
        ["b"],
    ),
    (tag("[", ANY_TEXT, ["]", "}"]), ["[a]", "[}"], ["[a]b}", "[a"]),
    (tag("[", tag("(", ANY_TEXT, ")"), "]"), ["[(])]"], ["[())]"]),
    (tag("[", TRIGGERED, "]"), [f"[x{A}y]"], ["[x]y]"]),
    (TRIGGERED, ["", "<f", f"x{A}<<f{B} "], ["<f=", "<f=c>", "<f=a>2</f>", "«<|other|>»"]),
    ({**TRIGGERED, "at_least_one": True}, [A, f"{A}x{B}x"], ["", f"x{A}"]),
    ({**TRIGGERED, "stop_after_first": True}, ["x", f"x{A}"], [f"{A}x"]),
    ({**TRIGGERED, "at_least_one": True, "stop_after_first": True}, [B], ["", A + B]),
    ({**TRIGGERED, "excludes": ["no"]}, [f"n{A}o"], [f"{A}no"]),
    ({**TRIGGERED, "triggers": ["<f=", "<g", "<f="]}, [A], ["<g"]),
    (SEPARATED, ["", f"{A},{B},{A}"], [A + B, f"{A},"]),
    ({**SEPARATED, "at_least_one": True, "stop_after_first": True}, [A], ["", f"{A},{A}"]),
    (BY_TOKEN, ["<|call|>", f"x{CALL}y{CALL}"], ["«<|call|>»2"]),
    ({**BY_TOKEN, "at_least_one": True, "exclude_tokens": ["y"]}, [f"{CALL}x"], ["", f"{CALL}y"]),
    ({**BY_TOKEN, "stop_after_first": True}, [f"x{CALL}"], [f"{CALL}x"]),
    ({"type": "dispatch", "rules": [["a", const("1")], ["a", const("2")]]}, ["a1xa2"], ["a"]),
    ({"type": "dispatch", "rules": [["a", const("1")]], "loop": False}, ["x", "xa1"], ["a1x"]),
    ({"type": "token_dispatch", "rules": [["a", const("1")]]}, ["a1 ab"], ["a2"]),
    (
        {
            "type": "token_dispatch",
            "rules": [[97, const("1")]],
            "loop": False,
            "exclude_tokens": ["y"],
        },
        ["xa1"],
        ["a1x", "y"],
    ),
    ({"elements": [{"begin": "[", "content": {"value": "a"}, "end": "]"}]}, ["[a]"], ["a"]),
    ({"elements": [const("x"), envelope(const("y"))]}, ["xy"], ["x"]),
]


@pytest.mark.parametrize(("format", "good", "bad"), FORMATS)
def test_format(format, good, bad):
    check(compiled(format), good, bad)


def legacy(**structure):
    structures = [{"begin": "<f=a>", "end": "</f>", **structure}]
    return {"type": "structural_tag", "structures": structures, "triggers": ["<f="]}


@pytest.mark.parametrize("value", [{"type": "integer"}, '{"type": "integer"}'])
def test_legacy_shape(value):
    check(COMPILER.structural_tag(legacy(schema=value)), ["x", f"x{A}x"], ["<f=a>[]</f>"])
    required = json.dumps({**legacy(schema=value), "at_least_one": True})
    check(COMPILER.structural_tag("\ufeff" + required), [A], ["x"])


DEEP = {"type": "star", "content": tag("<f=a>", schema(None), "")}


@pytest.mark.parametrize(
    ("spec", "where"),
    [
        (legacy(schema=None, end=""), "/structures/0/schema"),
        (legacy(end=""), "/structures/0/schema"),
        (envelope(DEEP), "/format/content/content/json_schema"),
        (envelope(tag("<f=a>", {"type": "json_schema"}, "")), "/format/content/json_schema"),
    ],
)
def test_a_missing_schema_is_any_value_unless_strict(spec, where):
    check(COMPILER.structural_tag(spec), ['<f=a>{"k": [1]}', "<f=a>true"], ["<f=a>oops"])
    with pytest.raises(GrammarError) as error:
        COMPILER.structural_tag(spec, strict=True)
    assert error.value.where == where


def test_an_unknown_field_is_noted_unless_strict():
    format = {**TRIGGERED, "at_least_once": True}
    assert "at_least_once" in compiled(format).notes[0]
    with pytest.raises(GrammarError, match="at_least_once"):
        compiled(format, strict=True)


BAD_PATTERN = schema(record(a={"type": "string", "pattern": "("}))
FAULTS = [
    ([], ""),
    ({}, "/type"),
    ({"type": "shuffle"}, "/type"),
    ({"type": ["tag"]}, "/type"),
    ({"type": "const_string"}, "/value"),
    (const("\ud800"), "/value"),
    ({"type": "regex", "pattern": "("}, "/pattern"),
    ({"type": "regex", "pattern": r"[^\s\S]"}, ""),
    ({"type": "grammar", "grammar": "root ::= missing"}, "/grammar"),
    ({"type": "grammar", "grammar": "", "syntax": "peg"}, "/syntax"),
    ({"type": "json_schema", "schema": {"type": "integer"}}, ""),
    (schema([]), "/json_schema"),
    (schema({}, style="toml"), "/style"),
    (schema({}, any_order=1), "/any_order"),
    (schema({}, max_whitespace_cnt=-1), "/max_whitespace_cnt"),
    (schema({}, excludes=["\\n"]), "/excludes"),
    ({**ANY_TEXT, "excludes": ["a", ""]}, "/excludes/1"),
    ({**ANY_TEXT, "max_tokens": 2**31}, "/max_tokens"),
    (token(-1), "/token"),
    (token(True), "/token"),
    (token(STOP + 1), "/token"),
    (token(VOCABULARY.size), "/token"),
    (token("two tokens"), "/token"),
    ({"type": "or", "elements": []}, "/elements"),
    ({"type": "repeat", "min": 2, "max": 1, "content": ANY_TEXT}, "/max"),
    (tag("a", ANY_TEXT, ""), "/end"),
    (tag("a", ANY_TEXT, []), "/end"),
    (tag("a", ANY_TEXT, ["b", 1]), "/end/1"),
    (tag(const("a"), ANY_TEXT, "b"), "/begin/type"),
    ({**TRIGGERED, "triggers": ["<g"]}, "/tags/0/begin"),
    ({**TRIGGERED, "triggers": ["<f=", "<f=ab"]}, "/tags/1/begin"),
    ({**TRIGGERED, "tags": BY_TOKEN["tags"]}, "/tags/0/begin"),
    ({**BY_TOKEN, "tags": CALLS}, "/tags/0/begin"),
    ({"type": "dispatch", "rules": [["a"]]}, "/rules/0"),
    (
        {**TRIGGERED, "tags": [CALLS[0], tag("<f=b>", BAD_PATTERN, "")]},
        "/tags/1/content/json_schema/properties/a/pattern",
    ),
]


@pytest.mark.parametrize(("format", "where"), FAULTS)
def test_a_fault_has_its_pointer(format, where):
    with pytest.raises(GrammarError) as error:
        COMPILER.structural_tag(json.dumps(envelope(format)))
    assert error.value.where == "/format" + where


@pytest.mark.parametrize(
    "spec",
    ["[]", "{}", {"type": "tag"}, {**legacy(), "format": ANY_TEXT}, {**legacy(), "triggers": [""]}],
)
def test_a_bad_envelope_is_refused(spec):
    with pytest.raises(GrammarError):
        COMPILER.structural_tag(spec)


def test_nesting_is_limited():
    def nested(depth):
        return '{"format":' + '{"content":' * depth + '{"value":"a"}' + "}" * (depth + 1)

    check(COMPILER.structural_tag(nested(200)), ["a"], ["b"])
    with pytest.raises(GrammarError, match="grammar_nesting"):
        COMPILER.structural_tag(nested(300))


def test_markers_may_start_and_end_inside_tokens():
    grammar = COMPILER.structural_tag(legacy(schema=record(k={})))
    pieces = ["x<f=", "a", '>{"', "k", '"', ":", "1", "}</", "f> "]
    assert accepts(grammar, [VOCABULARY.token_id(piece) for piece in pieces])


def test_markers_match_as_special_tokens_or_as_text():
    tags = [tag(f"<|call|>{name}<|end|>", ANY_TEXT, "</｜DSML｜x>") for name in ("a", "ab")]
    grammar = compiled({"type": "triggered_tags", "triggers": ["<|ca"], "tags": tags})
    spellings = itertools.product(
        *[(name, f"«{name}»") for name in ("<|call|>", "<|end|>", "｜DSML｜")]
    )
    check(
        grammar,
        ["so {}ab{}text</{}x> done".format(*names) for names in spellings],
        ["«<|call|>»b", "«<|end|>»", "«<|call|>»a«<|end|>»«<|other|>»</｜DSML｜x>"],
    )
    assert set(allowed(grammar.matcher())) & set(IDS.values()) == {IDS["<|call|>"], STOP}


def test_a_long_run_of_special_tokens():
    run = "<|call|>" * 3000
    grammar = compiled({"type": "or", "elements": [const(run + "a"), const(run + "b")]})
    matcher = grammar.matcher()
    assert matcher.accept_tokens(encode("«<|call|>»" * 3000 + "b")) and matcher.is_complete


def test_a_marker_that_the_vocabulary_cannot_spell_is_never_begun():
    small = Vocabulary([b"a", b"b"], special_tokens={"<a>": 2, "<eos>": 3}, stop_token_ids=[3])
    options = {"type": "or", "elements": [const("aé"), const("b<a>"), const("bb")]}
    matcher = Compiler(small).structural_tag(envelope(options)).matcher()
    assert not matcher.accept_token(0) and matcher.accept_tokens([1, 2, 3])
    with pytest.raises(GrammarError, match="can spell"):
        Compiler(small).structural_tag(envelope(const("aé")))


def scan(text, rules, excludes, loop):
    """A dispatch by its definition, where each rule's content is one digit."""
    for end in range(1, len(text) + 1):
        if text[:end].endswith(tuple(excludes)):
            return False
        if fired := [trigger for trigger in rules if text[:end].endswith(trigger)]:
            rest = text[end + 1 :]
            right = text[end : end + 1] == rules[max(fired, key=len)]
            return right and (scan(rest, rules, excludes, loop) if loop else not rest)
    return True


def test_overlapping_triggers_and_excludes_follow_the_definition():
    rng = random.Random(0)

    def word(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(1, longest)))

    for _ in range(150):
        rules = {word("ab", 3): rng.choice("12") for _ in range(rng.randint(1, 3))}
        excludes, loop = [word("ab1", 4) for _ in range(rng.randint(0, 2))], rng.random() < 0.7
        pairs = [[trigger, const(digit)] for trigger, digit in rules.items()]
        grammar = compiled({"type": "dispatch", "rules": pairs, "excludes": excludes, "loop": loop})
        for _ in range(30):
            text = word(["a", "b", "1", *map("".join, rules.items())], 4)
            assert accepts(grammar, text) == scan(text, rules, excludes, loop), (pairs, text)
