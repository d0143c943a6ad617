import pytest
import xgrammar
from bytewise import CALL, COMPILER, STOP, THINK, accepts, allowed, check
from xgrammar.testing import _is_grammar_accept_string as xgrammar_accepts

import handrail

SHARED_WITH_XGRAMMAR = [
    ('root ::= "a"\n  "b" # one rule\n  | x\nx ::= "c"', ["ab", "c"], ["a", "abc"]),
    (r'root ::= "\x41 \u00e9\U0001F600\n\"\\\e"', ['A é😀\n"\\\x1b'], ["A"]),
    (r"root ::= [a-c\]\-^] [^a-z語] [x-]", ["]A-", "-字x", "^\nx"], ["dAx", "a語x", "aAy"]),
    ('root ::= "a"{2} "b"{1,2} "c"{2,} "d"{0,-1}', ["aabcc", "aabbcccdd"], ["abcc", "aabbbcc"]),
    ('root ::= () [^] | [] "b"', ["é", "b"], ["", "bb"]),
    ('root ::= a.b-c\na.b-c ::= "x" (="y")', ["x"], ["xy"]),
    ('root ::= word "s"\nword ::= [a-z]+', ["cats", "ss"], ["s", "cat"]),
    ('root ::= a "b"\na[lazy] ::= [a-z]* "e"', ["xeb", "eb"], ["xeeb"]),
    ('root ::= a "b"\na[max_chars=2] ::= [a-z]*', ["xeb", "b"], ["xeeb"]),
    ('root ::= a\na[max_chars=2] ::= [a-z!]* "!"', ["!!", "xyz!"], ["x!y!"]),
    ('root ::= Regex("a.") Regex("b.", flags="i")', ["a\nBx"], ["axb\n", "Axbx"]),
    ('root ::= Regex("a.", json_string=true)', ["ab"], ['a"', "a\\", "a\n"]),
    ('root ::= Substring("a", "bc", "a", "d")', ["", "bca", "ad", "abcad"], ["b", "aa", "abcd"]),
    (
        'root ::= TagDispatch(("<a>", x), ("<b>", root2), excludes=("z",))\n'
        'x ::= "1" | x "1"\nroot2 ::= "(" x ")"',
        ["", "q<a", "q<a>11q<b>(1)q"],
        ["<a>", "<a>2", "z", "<b>(1"],
    ),
    (
        'root ::= TagDispatch(("<a>", x), loop_after_dispatch=false)\nx ::= "1"',
        ["q", "q<a>1"],
        ["<a>1q"],
    ),
]


@pytest.mark.parametrize(("source", "good", "bad"), SHARED_WITH_XGRAMMAR)
def test_xgrammar_dialect(source, good, bad):
    check(COMPILER.ebnf(source), good, bad)
    oracle = xgrammar.Grammar.from_ebnf(source)
    assert [text for text in good + bad if xgrammar_accepts(oracle, text)] == good


def test_grammars_that_xgrammar_prints():
    grammar = COMPILER.ebnf(str(xgrammar.Grammar.builtin_json_grammar()))
    check(grammar, ['{"a" : [1.5e3, "x\\u00e9", {}], "b": null}'], ['{"a": 1,}', '["\n"]'])


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('root ::= . . ws\nws ::= | " " | "\\n" [ \\t]{0,2}', ["é\n", "ab\n\t "], ["a", "ab\n   "]),
        ('root ::= "a" |\n2nd ::= "b"', ["a", ""], ["b"]),
        (r'root ::= "\x41B" "\ud83d\ude00"', ["AB😀"], []),
        ('root ::= Token ("x")\nToken ::= "t"', ["tx"], ["x"]),
        ('\ufeffroot ::= "a" # c\r\n  | "b"\r\n', ["a", "b"], ["a\r"]),
        ("root ::= <think> !<[97]> <[98]>", [[THINK, 99, 98]], [[THINK, 97, 98], "<think>cb"]),
        ("root ::= Token(97, 257) ExcludeToken(98)", [[THINK, CALL], [97, 97]], [[97, 98]]),
        (
            'root ::= TokenTagDispatch((258, x), excludes=(97,))\nx ::= "a"',
            [[], [98, CALL, 97, 98]],
            [[97], [CALL], [CALL, 98]],
        ),
    ],
)
def test_gbnf_and_tokens(source, good, bad):
    check(COMPILER.ebnf(source), good, bad)


def test_captures_and_token_budgets():
    grammar = COMPILER.ebnf(
        'root ::= a b\na[capture, max_tokens=2] ::= [a-z]*\nb[capture="n"] ::= "1"'
    )
    matcher = grammar.matcher()
    assert matcher.accept_tokens([120, 121])
    assert allowed(matcher) == {ord("1")}
    assert matcher.accept_text("1")
    assert matcher.captures() == [("a", b"xy"), ("n", b"1")]
    assert allowed(matcher) == {STOP}


def test_a_left_recursive_rule_captures_its_whole_match():
    matcher = COMPILER.ebnf('root ::= s ";"\ns[capture] ::= s "+1" | "1"').matcher()
    assert matcher.accept_text("1+1+1;")
    assert matcher.captures() == [("s", b"1+1+1")]


@pytest.mark.parametrize(
    ("source", "reason", "line", "column"),
    [
        ("", "no rule named 'root'", 1, 1),
        ('root ::= "a"\n  tail', "'tail' is not defined", 2, 3),
        ('root ::= "a"\nroot ::= "b"', "defined twice", 2, 1),
        ('x ::= "b"\nroot ::= "a" root', "matches no text", 2, 1),
        ('root ::= "a', "not closed", 1, 10),
        ('root ::= "a\\"', "not closed", 1, 10),
        ("root ::= [a\\]", "not closed", 1, 10),
        ('root ::= "ab\\q"', "\\q is not a valid escape", 1, 13),
        ("root ::= [a\\d]", "\\d is not a valid escape", 1, 12),
        ('root ::= "\\ud800"', "surrogate", 1, 11),
        ("root ::= [z-a]", "backwards", 1, 13),
        ('root ::= "a"{3,2}', "backwards", 1, 13),
        ('root ::= "a"{99999999999}', "too large", 1, 14),
        ('root ::= ("a"', "expected ')'", 1, 14),
        ('root ::= "a")', "expected the name of a rule", 1, 13),
        ('root = "a"', "expected '::='", 1, 6),
        ("root ::= é", "found 'é'", 1, 10),
        ("root ::= Token(9999)", "not in the vocabulary", 1, 10),
        ("root ::= <nope>", "no token <nope>", 1, 10),
        ('root ::= Regex("a(")', "", 1, 10),
        ("root ::= Substring(1)", "takes strings", 1, 10),
        ('root ::= TagDispatch(("", root))', "non-empty string", 1, 10),
        ("root ::= TagDispatch(stop_str=())", "'stop_str' of TagDispatch is not supported", 1, 10),
        ('root[temperature=0.5] ::= "a"', "'temperature' is not supported", 1, 5),
        ('root[capture_hidden_stop_bytes=1] ::= "a"', "'capture_hidden_stop_bytes' is not", 1, 5),
        ('root[lazy] ::= "(" root ")" | "a"', "lazy needs", 1, 1),
        ("root ::= " + "(" * 300, "grammar_nesting", 1, 266),
    ],
)
def test_errors_name_their_place(source, reason, line, column):
    with pytest.raises(handrail.GrammarError) as caught:
        COMPILER.ebnf(source)
    assert reason in caught.value.reason
    assert caught.value.where == f"line {line}, column {column}"


def test_the_deepest_nesting_allowed_works():
    grammar = COMPILER.ebnf("root ::= " + '("a" ' * 255 + "root?" + ' "b" | "c")+' * 255)
    assert accepts(grammar, "aacbb")
    assert accepts(COMPILER.ebnf(str(grammar)), "aacbb")
