"""What we allow is checked against Lark itself, and terminals against Python's `re`."""

import itertools
import random
import re

import lark
import pytest
from bytewise import COMPILER, STOP, TOKENS, accepts, allowed, check, language

import handrail
from handrail.grammar.frontends.lark import boundaries
from handrail.grammar.frontends.lark.common import LIBRARIES
from handrail.matching.sample import sample


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.LarkError:
        return False
    return True


def texts_over(alphabet, longest):
    sizes = range(longest + 1)
    return ["".join(chars) for size in sizes for chars in itertools.product(alphabet, repeat=size)]


NAMES = '\nNAME: /[a-z]\\w*/\n%ignore " "'
CASES = [
    ("start: Q\nQ: /'.*?'/", ["'a'", "''"], ["'a'; erase 'b'"]),
    ('start: "go" "on"\n%ignore /<!.*?!>/', ["go<!a!><!b!>on"], ["go<!a!> ))) <!b!>on"]),
    ("start: /a|ab/ | /c|cd/ /d?e/", ["a", "cde"], ["ab", "cdde"]),
    ('start: N\nN: /\\d+/ | /\\d+\\.\\d+/ | "x" | "x" "y"+', ["1.5", "1", "xy"], ["1."]),
    ('start: S\nS: "<" INNER ">"\nINNER: /.*?/', ["<a>"], ["<a>b>"]),
    (
        'start: S\nS: "\'" /.*?/ /(?<!\\\\)(\\\\\\\\)*?/ "\'"',
        [r"'a\'b'", r"'\\'"],
        [r"'a\'", r"'\\'b'"],
    ),
    ("start: /<.+?>/is", ["<>>", "<\n>"], ["<a>>"]),
    ("start: /(a|b)+? c # note\n/x", ["abc"], ["abcc"]),
    ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", ['"a\\""'], ['"a\nb"', '"a"b"']),
    ('start: "\\d" "\\\\" "\\n"', ["\\d\\\n"], ["d\\\n"]),
    (
        'start: "a" "b"\nC: "//" /[^\\n]*/ | "/*" /(.|\\n)*?/ "*/"\n%ignore C\n%ignore "\\n"',
        ["a//x\nb", "a/*\n*/b"],
        ["a//b", "a/**/x*/b"],
    ),
    (
        'start: "take" NAME NAME? "from" NAME' + NAMES,
        ["take a from b", "take a fromb from c", "take from from from"],
        ["take a fromb", "take a from from b", "take a fromé"],
    ),
    (
        'start: "return"i value | NAME "=" value\nvalue: NAME | "(" value ")"' + NAMES,
        ["return(x)", "RETURN x", "returns=x"],
        ["returnx", "return=x"],
    ),
    (
        'start: ("int" | "long" | NAME) "[]"? NAME' + NAMES,
        ["int[]x", "long x", "intx y"],
        ["intx", "longx"],
    ),
    (
        'start: "get" name ("." name)? alias? "end"\nalias: name\nname: NAME' + NAMES,
        ["get end end", "get a.end b end"],
        ["get a end end"],
    ),
    (
        'start: "a" item | "b" (item "!" | hole)\nitem: NAME "?"?\nhole: NAME | "x"' + NAMES,
        ["a x", "b x"],
        [],
    ),
    ('start: NAME ("-" "-" NAME | "--")' + NAMES, ["a- -b", "a--"], ["a--b"]),
    (
        'start: NAME "/" "*"? NAME\n%ignore /\\/\\*.*?\\*\\//' + NAMES,
        ["a/ *b", "a/b", "a/*c*//b"],
        ["a/*b/**/"],
    ),
    (
        'start: INT "." NAME | FLOAT\n%import common (INT, FLOAT)' + NAMES,
        ["1 .e", "1.e2"],
        ["1.e"],
    ),
    ("start: /if\\b/ NAME" + NAMES, ["if x"], ["ifx"]),
    (
        'start: (NAME "=" NAME END)+\nEND: (/\\n */ | /#[^\\n]*/)+' + NAMES,
        ["a=b #c\n d=e\n"],
        ["a=b\n#c=d#\ne\n"],
    ),
    ('start: NOTE "!"\nNOTE: /#.*/\n%ignore /[ \\n]+/', ["#a\n!"], ["#a!"]),
    ('start: "a" "b" "\\n" "c"\n%ignore /[ \\n]+/', ["a b\nc"], ["a b \nc"]),
    ('start: "up" "down"\n%import unicode.WS\n%ignore WS', ["up\xa0down"], ["up,down"]),
    ('start: "(" list{D} ")"\nlist{x}: x ("," x)*\nD: /[0-9]/', ["(1,2)"], ["(1,)"]),
    (
        'start: both{twice{"a".."c"}, item} apply{twice}\nitem: "i"\napply{f}: f{/x+/ }\n'
        '?twice{x}.2: x "." x\nboth{x, y}: x y\n  | "[" both{x, y} "]"',
        ["a.bix.xx", "[[c.ci]]x.x"],
        ["aix.x", "[a.aix.x"],
    ),
]


@pytest.mark.parametrize(("source", "good", "bad"), CASES)
def test_texts_are_read_as_lark_reads_them(source, good, bad):
    check(COMPILER.lark(source), good, bad)
    parsers = [lark.Lark(source)]
    if '"\\n" "c"' not in source:  # its newline can never win in one lexer
        parsers.append(lark.Lark(source, parser="lalr"))
    assert [text for text in good + bad if all(parses(p, text) for p in parsers)] == good


@pytest.mark.parametrize("source", [case[0] for case in CASES])
def test_masks_agree_with_the_matcher_and_lark_parses_what_they_give(source):
    grammar, oracle = COMPILER.lark(source), lark.Lark(source)
    for seed in range(4):
        text, matcher = sample(grammar, seed, 12), grammar.matcher()
        assert parses(oracle, text), text
        for byte in text.encode():
            taken = {token for token in range(len(TOKENS)) if matcher.fork().accept_token(token)}
            assert allowed(matcher) == taken
            assert matcher.accept_token(byte)
        assert STOP in allowed(matcher)


def test_a_token_cannot_carry_a_keyword_into_a_name():
    words = [b"from", b"fromb", b"from b", b"from(", b"mb", b"m(", "mé".encode(), "m·".encode()]
    tokens = [bytes([byte]) for byte in range(256)] + words + [None]
    vocabulary = handrail.Vocabulary(tokens, stop_token_ids=[len(tokens) - 1])
    source = 'start: "from" (NAME | "(") | "x" NAME? "from" NAME\n%ignore "!"' + NAMES
    grammar = handrail.Compiler(vocabulary).lark(source)
    mask = handrail.allocate_bitmask(1, vocabulary.size)
    for text, wanted in [
        ("", [b"from", b"fromb", b"from b", b"from("]),
        ("x a fro", []),
        ("x fro", [b"from", b"fromb", b"mb", "mé".encode()]),
    ]:
        matcher = grammar.matcher()
        assert not text or matcher.accept_text(text)
        matcher.fill_bitmask(mask)
        found = [word for i, word in enumerate(words, 256) if mask[0, i >> 5] >> (i & 31) & 1]
        assert found == wanted


def random_pattern(rng, depth):
    kind = rng.random()
    if depth == 0 or kind < 0.2:
        return rng.choice(["a", "b", "c", ".", "[ab]", "ab", "a", "b", "(?!a).", ".(?<!b)"])
    one, other = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    if kind < 0.7:
        return one + other if kind < 0.5 else f"({one}|{other})"
    return f"({one})" + rng.choice(["*", "+", "?", "{1,2}", "{2}"]) + rng.choice(["", "?"])


def test_a_terminal_is_pythons_first_match():
    texts = texts_over("abc", 4)
    for seed in range(200):
        pattern = random_pattern(random.Random(seed), 3)
        if not re.fullmatch(pattern, ""):
            wanted = [text for text in texts if (m := re.match(pattern, text)) and m[0] == text]
            grammar = COMPILER.lark(f"start: /{pattern}/")
            assert [text for text in texts if accepts(grammar, text)] == wanted, pattern


@pytest.mark.parametrize("library", LIBRARIES)
def test_imported_terminals_are_larks(library):
    texts = texts_over('"\\\n*/', 5) + texts_over("1.e-", 4) + texts_over("_aG#- \t\r\n\f\xa0", 2)
    for name in LIBRARIES[library]:
        closer = '"/"' if "INNER" in name else ""  # those can be empty
        source = f"start: T\nT: {name} {closer}\n%import {library}.{name}"
        (terminal,) = lark.Lark(source, parser="lalr").terminals
        match, grammar = re.compile(terminal.pattern.to_regexp()).match, COMPILER.lark(source)
        wanted = [text for text in texts if (found := match(text)) and found[0] == text]
        assert wanted and [text for text in texts if accepts(grammar, text)] == wanted, name


@pytest.mark.parametrize("most_uses", [4000, 0])
def test_random_lexers_have_no_dead_ends_and_need_only_spaces(monkeypatch, most_uses):
    monkeypatch.setattr(boundaries, "MAX_USES", most_uses)
    terminals = ['"a"', '"ab"', '"1"', '"+"', '"++"', "/[ab]+/", "/1+/", "/1\\+1/"]
    examples = {"/[ab]+/": "bb", "/1+/": "11", "/1\\+1/": "1+1"}
    for seed in range(20):
        rng = random.Random(seed)
        parts = [rng.choice(terminals) for _ in range(5)]
        source = 'start: {} x | x\nx: {} {}? | {} {} x\n%ignore " "'.format(*parts)
        grammar, oracle = handrail.Compiler(COMPILER.vocabulary).lark(source), lark.Lark(source)
        assert [text for text in language(grammar, 4) if not parses(oracle, text)] == [], source
        words = [examples.get(part, part.strip('"')) for part in parts]
        assert accepts(grammar, " ".join(words[i] for i in (0, 3, 4, 1, 2))), source


def test_a_template_that_never_stops_is_refused():
    with pytest.raises(handrail.GrammarError, match="work"):
        COMPILER.lark('start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x x')
