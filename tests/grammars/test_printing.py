import pytest
from bytewise import COMPILER, THINK, check


def test_a_grammar_prints_as_it_was_written():
    source = 'root ::= "[" (item (", " item)*)? "]"\nitem ::= root | <think> | [0-9]+\n'
    assert str(COMPILER.ebnf(source)) == source


@pytest.mark.parametrize(
    ("kind", "source", "good", "bad"),
    [
        ("ebnf", r'root ::= "\"\\\n\x00é" [\]^\-] [^]', ['"\\\n\0é^😀'], ['"\\\n\0éa1']),
        ("ebnf", "root ::= ExcludeToken(1, 97) !<think>", [[THINK, 97]], [[97, 97], [98, THINK]]),
        ("regex", r"(?!ab)[a-c]{2,3}", ["ac", "bab"], ["ab", "abc"]),
        ("choice", ["", "a", 'b"'], ["", 'b"'], ["b"]),
        ("lark", 'start: t "."\nt[capture, suffix="</t>"]: /.*/', ["a<</t>."], ["</t></t>."]),
        ("lark", 'start: x::0\nx::_: "a" x::incr(_) %if lt(_, 2) | "b"', ["aab"], ["aaab"]),
        (
            "json_schema",
            {
                "type": "object",
                "properties": {"a": {"type": "string"}, "b": {"items": {"enum": [1, None]}}},
                "required": ["a"],
            },
            ['{"a": "x\\n\\u00e9"}', '{"a":"","b":[1, null]}'],
            ["{}", '{"a": "\n"}', '{"a":"","b":[2]}'],
        ),
    ],
)
def test_what_is_printed_parses_back(kind, source, good, bad):
    check(COMPILER.ebnf(str(getattr(COMPILER, kind)(source))), good, bad)


def test_endless_computed_rules_are_cut_short():
    printed = str(COMPILER.lark('start: x::0\nx::_: "a" x::incr(_) | "b"'))
    assert "# further rules are computed" in printed
    check(COMPILER.ebnf(printed), ["aaab"], ["a" * 1000 + "b"])
