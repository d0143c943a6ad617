import llguidance
import pytest
from bytewise import CALL, COMPILER, STOP, THINK, accepts, allowed, check, language

import handrail
from handrail.grammar.frontends.lark.common import COMMON


class Bytes:
    eos_token_id, bos_token_id = STOP, None
    tokens = (*(bytes([byte]) for byte in range(256)), b"<eos>", b"<think>", b"<call>")
    special_token_ids = (STOP, THINK, CALL)

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))


def llguidance_accepted(source, texts):
    start = llguidance.LLMatcher(TOKENIZER, source, log_level=0)
    assert not start.is_error(), start.get_error()
    found = []
    for text in texts:
        matcher = start.deep_copy()
        if all(map(matcher.consume_token, text.encode())) and matcher.is_accepting():
            found.append(text)
    return found


TOOLS = r"""
start: (foo | bar)* rest
rest: TEXT
TEXT: /(.|\n)*/
foo_head[lazy]: TEXT "<function"
foo: foo_head "=foo>" %json {"type": "object", "properties": {"n": {"type": "integer"}}} "</f>"
bar_head[lazy]: TEXT "<bar"
bar: bar_head ">" /[0-9]+/ "</f>"
"""
PERMUTATIONS = """
start: p::0x0
p::_: "" %if is_ones([0:3])
    | "a" p::set_bit(0) %if bit_clear(0)
    | "b" p::set_bit(1) %if bit_clear(1)
    | c p::set_bit(2) %if not(bit_set(2))
c: "c" | "(" start ")"
"""
SHARED_WITH_LLGUIDANCE = [
    ('start: "a"i "b".."d" /x./is', ["AcX\n"], ["aexx"]),
    ('start: "a"{,2} "b"{2,} "c"~1..2 ["d"] "e"~2', ["bbcee", "aabbbccdee"], ["bcee", "bbcddee"]),
    ('?start: _a-b -> x // note\n  | _B # note\n!_a-b: "a"\n_B: "b"', ["a", "b"], [""]),
    ('start: | "a" ""', ["", "a"], ["aa"]),
    ("start: I W\n%import common.INT -> I\n%import common (WS, WORD)\nW: WS WORD", ["1 a"], ["1a"]),
    ('start: A\nA: /[a-z]+/ & ~("if" | "do") | "1"', ["i", "iff", "1"], ["if", "do", ""]),
    ('start: "a" "b"\n%ignore " "', ["ab", "a  b"], [" ab"]),
    ('%llguidance {"allow_initial_skip": true}\nstart: "a"\n%ignore " "', [" a"], [" "]),
    ('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,2}/', ["a  b"], ["a   b"]),
    ('start: A A\nA: "a" "b"\n%ignore " "', ["ab ab"], ["a bab"]),
    ('start: INT INT\n%import common.INT\n%ignore " "', ["1 2", "12 34"], ["12"]),
    ('start: e "or" e\ne: /[a-z]+/ | "(" e ")"\n%ignore " "', ["a or b", "(a)or b"], ["aor b"]),
    (
        'start: "x" "=" /[0-9]+/\n%import common (WS, SH_COMMENT)\n%ignore WS\n%ignore SH_COMMENT',
        ["x = # one\n 1", "x#\n#\n=1"],
        ["x = # 1", "x #=1"],
    ),
    ('start: ("a" NL)+ "b"\nNL: /\\n+/\n%ignore /#.*/\n%ignore " "', ["a # b\nb"], ["a\n#b"]),
    ('start: "x" %json {"type": "array"} "y"\n%ignore "_"', ["x[ ]_y"], ["x[_]y", "x[] y"]),
    (
        'start: "x" %lark {\nstart: "a" b\nb: "b"\n%ignore " "\n} b\nb: "y"\n%ignore "_"',
        ["xa by", "xab_y"],
        ["xa_by", "xabb"],
    ),
    (
        'start: %regex {"substring_words": "foo  b_1, a.."}',
        ["foo  ", ", a", ""],
        ["foo ", "b", "."],
    ),
    ('start: X\nX: %regex {"substring_chars": "héé"}', ["éé", "h"], ["hh"]),
    ('start: %regex {"substring_chunks": ["ab", "c"]}', ["abc", "c"], ["bc"]),
    ('start: a "b"\na[lazy]: /[a-z]+/', ["xb"], ["xxb"]),
    ('start: a "b"\na[suffix="e"]: /[a-z]*/', ["xeb"], ["xeeb", "xb"]),
    ('start: a "b"\na[capture, suffix="!!"]: /.*/', ["x!y!!b"], ["x!!!b"]),
    ('start: a "b"\na[capture, suffix=END]: /.*/\nEND: /<[0-9]+>/', ["<1<2>b"], ["<1><2>b"]),
    ('start: a "e!"\na[stop="e"]: /[a-z]*/', ["xe!"], ["xee!"]),
    ('start: a\na[stop=""]: /[a-z]*/', ["xe", ""], ["1"]),
    (
        TOOLS,
        ["", "a <func", 'a<function=foo>{"n": 1}</f> b<bar>1</f>c'],
        ["a<function", "<function=baz>", "<bar>x</f>", "<bar<function=foo>{}</f>"],
    ),
    (PERMUTATIONS, ["abc", "cba", "b(acb)a"], ["ab", "abca", "b(ac)a"]),
    (
        'start: x::0\nx::_: "a" x::incr([0:3]) %if lt([0:3], 3) | y::_\n'
        'y::_: "b" y::decr([0:3]) %if gt(_, 0) | "" %if is_zeros(_)',
        ["", "aabb", "aaabbb"],
        ["aab", "abb", "aaaabbbb"],
    ),
    (
        'start: x::12\nx::_: "a" x::bit_and(7) %if bit_count_eq(_, 2)'
        ' | "b" x::bit_or(0x3) %if eq(_, 4)'
        ' | "c" x::clear_bit(1) %if and(ge(_, 7), le(_, 7)) | "d" %if or(eq(_, 5), not(true))',
        ["abcd"],
        ["d", "abd"],
    ),
]


@pytest.mark.parametrize(("source", "good", "bad"), SHARED_WITH_LLGUIDANCE)
def test_llguidance_dialect(source, good, bad):
    check(COMPILER.lark(source), good, bad)
    assert llguidance_accepted(source, good + bad) == good


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('start: /[a-z]+/ "s"', "cats"),
        ('start: "a"\n%ignore " "', "a "),
    ],
)
def test_documented_differences_from_llguidance(source, text):
    assert accepts(COMPILER.lark(source), text)
    assert llguidance_accepted(source, [text]) == []


def test_common_terminals_are_llguidances():
    texts = [
        "",
        "7",
        "f",
        "G",
        "-12",
        "+1.",
        "1.5",
        ".5e-3",
        "1e5",
        "e+1",
        "1.e",
        "_a1",
        "ab",
        " \t",
        "\f",
    ]
    texts += ['"a\\""', '"a"b"', "\r", "\n", "\r\n\n", "# a", "// a", "-- a", "/***/", "/*a*/*/"]
    for name in COMMON.keys() - {"_STRING_INNER", "_STRING_ESC_INNER"}:
        source = f"start: {name}\n%import common.{name}"
        grammar = COMPILER.lark(source)
        ours = [text for text in texts if accepts(grammar, text)]
        assert ours and ours == llguidance_accepted(source, texts), name


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        ('start.2: ("a"\n  "b" |\n  "c")\r\n\r\n  // note\r\n  | "d"', ["ab", "c", "d"], ["a"]),
        ("start: <think> <[97-98,258]> <[^97]> <[*]>", [[THINK, CALL, 98, THINK]], [[THINK, 99]]),
        ('start: h "x"\nh[lazy]: /.*/ <call>', [[97, CALL, 120]], ["ax"]),
        ('start: n "."\nn[max_chars=2]: /[a-z]+/\n%ignore " "', ["ab ."], ["abc."]),
        ('start: "a"\n%ignore /#.*/', ["a# note"], ["a#\n"]),
        (
            'start: %json {"const": [1], "x-guidance": {"whitespace_flexible": false}}',
            ["[1]"],
            ["[ 1]"],
        ),
        ('start: x::0\nx::_: x::incr(_) "a" %if lt(_, 2) | "b"', ["b", "baa"], ["baaa"]),
        (
            'start: x::0 start "c" | "d"\nx::_: "" | "a" x::1 %if eq(_, 0)',
            ["dc", "aadcc"],
            ["aadc"],
        ),
    ],
)
def test_further_syntax(source, good, bad):
    check(COMPILER.lark(source), good, bad)


@pytest.mark.parametrize(
    ("source", "text", "captures"),
    [
        ('start: n n\nn[capture]: /[a-z]+/\n%ignore " "', "ab  c ", [("n", b"ab"), ("n", b"c")]),
        ('start: p "."\np[capture="q"]: "a" "b"\n%ignore " "', "a b .", [("q", b"a b")]),
        ('start: a "z"\na[capture, lazy]: /.*!/', "xy!z", [("a", b"xy!")]),
        (
            'start: a "z"\na[capture, suffix=/[!?]/, stop_capture="m"]: /.*/',
            "xy?z",
            [("a", b"xy"), ("m", b"?")],
        ),
    ],
)
def test_captures(source, text, captures):
    matcher = COMPILER.lark(source).matcher()
    assert matcher.accept_text(text)
    assert matcher.captures() == captures


@pytest.mark.parametrize(
    "rule", ['[suffix="</t>", max_tokens=2]: /.*/', '[lazy, max_tokens=2]: /.*/ "</t>"']
)
def test_a_budget_forces_the_marker(rule):
    matcher = COMPILER.lark(f'start: t "1"\nt{rule}').matcher()
    assert matcher.accept_tokens([120, 121])
    assert matcher.forced_bytes() == b"</t>1"


def test_parametric_rules_have_no_dead_ends():
    source = 'start: x::0\nx::_: ("a" x::incr(_) | "b" x::100) %if lt(_, 9) | "c" %if eq(_, 2)'
    assert language(COMPILER.lark(source), 12) == {"aac"}


def test_a_long_permutation_is_never_written_out():
    ways = "".join(f'\n | "<{i}>" p::set_bit({i}) %if bit_clear({i})' for i in range(40))
    matcher = COMPILER.lark(f'start: p::0\np::_: "" %if is_ones([0:40]){ways}').matcher()
    assert matcher.accept_text("<39><7>")
    assert not matcher.fork().accept_text("<7>")
    rest = matcher.completion()
    assert rest.count(b"<") == 38
    assert matcher.accept_text(rest) and allowed(matcher) == {STOP}


@pytest.mark.parametrize(
    ("source", "reason", "line", "column"),
    [
        ('a: "a"', "no rule named 'start'", 1, 1),
        ('start: "a"\n\nb: "a" MISSING', "'MISSING' is not defined", 3, 8),
        ("start: a::1\na: /a/", "'a::_' is not defined", 1, 8),
        ('start: A\nA: "a" A?', "cannot refer to itself", 2, 1),
        ('start: A\nA: b\nb: "b"', "cannot use the rule 'b'", 2, 4),
        ("start: A\nA: <think>", "belongs in a rule", 2, 4),
        ('start: "a" & "b"', "& is for terminals", 1, 12),
        ('start: A\nA: "a" & "b"', "matches no text", 1, 1),
        ("start: /ab\\1/", "", 1, 11),
        ("start: /ab\\/", "not closed", 1, 8),
        ('start: "b".."a"', "runs upwards", 1, 8),
        ('start: "a" b: "c"', "expected the end of the line", 1, 13),
        ('start: %json {\n  "type": "string"\n  x}', "not JSON", 3, 3),
        ('start: %json {"type": "nope"}', "/type", 1, 8),
        ('start: %json {"type": ', "not closed", 1, 14),
        ('start: %regex {"substring_chars": 1}', "%regex takes", 1, 8),
        ('start: %lark {\n a: "a"\n}', "no rule named 'start'", 1, 15),
        ("start: <[5-3]>", "neither a token id", 1, 8),
        ('start: "a" %if true', "%if needs", 1, 12),
        ('start: a::0\na::_: "a" %if lt([3:2], 1)', "is empty", 2, 18),
        ('start: a::0\na::_: "a" a::double(1)', "'double' is not", 2, 14),
        ('start[stop_capture="m"]: "a"', "needs a suffix", 1, 1),
        ("%import common.NOPE", "common has no 'NOPE'", 1, 16),
        ("%import python.NAME", "anywhere but 'common' and 'unicode' is not supported", 1, 9),
        ("%declare x", "expected the name of a terminal", 1, 10),
        ("start: @other", "@name is not supported", 1, 8),
        ("start: %int_ranges {}", "%int_ranges is not supported", 1, 8),
        ('start: pair{"a"}', "the template 'pair' is not defined", 1, 8),
        ('start: pair{"a", "b"}\npair{x}: x x', "'pair' takes {x}", 1, 8),
        ('start: pair{"a"}\npair{x}: x : x', "expected the end of the line", 2, 12),
        ('start: t{"a"}\nt{f}: f{"b"}', "is used as a template", 2, 7),
        ("pair{x, x}: x x", "expected a new parameter", 1, 9),
        ('start[temperature=0.7]: "a"', "'temperature' is not supported", 1, 7),
        ('%llguidance {"allow_invalid_utf8": true}', "'allow_invalid_utf8' is not supported", 1, 1),
    ],
)
def test_errors_name_their_place(source, reason, line, column):
    with pytest.raises(handrail.GrammarError) as caught:
        COMPILER.lark(source)
    assert reason in caught.value.reason
    assert caught.value.where == f"line {line}, column {column}"
