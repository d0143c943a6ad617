"""Constraints compose, are compiled once, and pickle."""

import itertools
import pickle
import pickletools
import re
from pathlib import Path

import pytest

from handrail import Compiler, Constraint, GrammarError, JsonOptions, Limits, Vocabulary, explain
from handrail.constraints import (
    EMBEDDED,
    Choice,
    FreeText,
    JsonSchema,
    Named,
    OneOf,
    Prefixed,
    Regex,
    Repeat,
    Sequence,
    StructuralTag,
    Tag,
    Text,
)
from handrail.errors import WorkLimitError
from handrail.matching import constraint as leaves

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], stop_token_ids=[256])
COMPILER = Compiler(VOCABULARY)
A, B = Text("a"), Text("b")
BOOLEAN = {"type": "json_schema", "json_schema": {"type": "boolean"}}
TAG = {
    "type": "structural_tag",
    "format": {"type": "tag", "begin": "<a>", "content": BOOLEAN, "end": "!"},
}
# Each kind of leaf, with a text that it allows. `flat.pickle` holds them, from when a constraint
# was a tuple of its kind, source and options.
LEAVES = {
    Constraint.json_schema({"type": "integer"}, True, True, "compact"): "12",
    Constraint.regex("[0-9]+"): "007",
    Constraint.choice(["a", "b"]): "b",
    Constraint.ebnf('root ::= "a"+'): "aa",
    Constraint.lark('start: "a" "b"'): "ab",
    Constraint.structural_tag(TAG, whitespace="spaced", strict=True): "<a>true!",
}


def allows(constraint, text):
    return explain(COMPILER.compile(constraint), text) is None


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        (Sequence([A, Regex("b*"), Choice((",", ""))]), "ab*,?"),
        (OneOf([A, Tag(B, "a", ","), Tag(Regex("a*"), "ab"), Regex(",+")]), "a|ab,|aba*|,+"),
        (Repeat(A), "a*"),
        (Repeat(A, 0, 0), ""),
        (Repeat(OneOf([A, B]), 2, 3, ","), "[ab](,[ab]){1,2}"),
        (Repeat(Regex("a?"), 0, 3, ","), "a?(,a?){0,2}"),
        (Repeat(Regex("a?"), 3, 4), "a{0,4}"),
        (Sequence([FreeText(("ab",)), Text("ab")]), "((?!ab).)*ab"),
        (Prefixed(Repeat(Text("ab"), 1, None, ","), "ab,a"), "b(,ab)*"),
    ],
)
def test_nodes_match_what_the_same_pattern_does(constraint, pattern):
    for length in range(6):
        for text in map("".join, itertools.product("ab,", repeat=length)):
            assert allows(constraint, text) == bool(re.fullmatch(pattern, text)), text
    assert pickle.loads(pickle.dumps(constraint)) == constraint


@pytest.mark.parametrize(("leaf", "text"), LEAVES.items())
def test_any_leaf_can_stand_between_markers(leaf, text):
    frame = {"format": {"type": "tag", "begin": "(", "content": EMBEDDED, "end": ")"}}
    for framed in (Tag(leaf, "(", ")"), StructuralTag.of_tag(frame, JsonOptions(), embedded=leaf)):
        assert allows(framed, f"({text})") and not allows(framed, "(?)")
        assert list(framed.walk()) == [framed, leaf]
    with pytest.raises(GrammarError, match="unknown format type"):
        COMPILER.structural_tag(frame)


def test_each_schema_keeps_its_own_options():
    pair = Sequence([Constraint.json_schema({}, whitespace=each) for each in ("compact", "spaced")])
    assert allows(pair, "[1,2][1, 2]")
    assert not allows(pair, "[1, 2][1, 2]") and not allows(pair, "[1,2][1,2]")


def test_a_named_part_is_lowered_once_and_named_in_notes_and_errors(monkeypatch):
    lowered, lower = [], leaves.lower_schema
    monkeypatch.setattr(leaves, "lower_schema", lambda *args: lowered.append(1) or lower(*args))
    odd = Named(JsonSchema('{"format": "odd"}'), "tools[0]", "f")
    (note,) = COMPILER.compile(Sequence([odd, Tag(odd, "a")])).notes
    assert len(lowered) == 1 and note.startswith("tool 'f': ") and "odd" in note
    impossible = Named(JsonSchema('{"properties": {"a": {"$ref": "#/b"}}}'), "tools[1]", "g")
    with pytest.raises(GrammarError, match=r"^tool 'g': .*/properties/a") as raised:
        COMPILER.compile(OneOf([odd, impossible]))
    assert raised.value.param == "tools[1]"


def test_running_out_of_work_blames_a_part_only_if_it_took_the_most():
    compiler = Compiler(VOCABULARY, Limits(compile_work=20_000))

    def part(index, size):
        return Named(Choice(tuple(map(str, range(size)))), f"tools[{index}]", "f")

    for sizes, param in [([10, 9000, 10], "tools[1]"), ([100] * 90, None)]:
        with pytest.raises(WorkLimitError, match="compile_work") as raised:
            compiler.compile(OneOf([part(*each) for each in enumerate(sizes)]))
        assert raised.value.param == param


def test_a_prefix_is_refused_below_the_root():
    with pytest.raises(GrammarError, match="prefix"):
        COMPILER.compile(Sequence([A, Prefixed(B, "b")]))


def test_flat_pickles_open_whole():
    kept = pickle.loads((Path(__file__).parent / "pickles/flat.pickle").read_bytes())
    assert kept["constraints"] == [each.constraint for each in kept["grammars"]] == list(LEAVES)
    vocabulary = kept["vocabulary"]
    assert (vocabulary.size, vocabulary.stop_token_ids) == (98, (97,))
    assert vocabulary.token_id("<a>") == 96 and vocabulary.decode([33, 95]) == b"Atrue"
    for grammar, (constraint, text) in zip(kept["grammars"], LEAVES.items(), strict=True):
        for each in (grammar, Compiler(vocabulary).compile(constraint)):
            assert explain(each, text) is None and explain(each, "?")


def test_pickles_name_only_public_modules():
    grammar = COMPILER.compile(Prefixed(Tag(OneOf(LEAVES), "("), "("))
    for data in (pickle.dumps(grammar), grammar._shared.pickled):
        texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
        assert {t for t in texts if "handrail" in t} <= {"handrail", "handrail.constraints"}
    assert pickle.loads(pickle.dumps(grammar)).constraint == grammar.constraint
