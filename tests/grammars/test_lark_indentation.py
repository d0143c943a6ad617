"""`%declare _INDENT _DEDENT`, checked against Lark's `Indenter`."""

import itertools
import pickle
import random
from importlib.resources import files

import lark
import pytest
from bytewise import COMPILER, accepts, allowed, check, language
from lark.indenter import PythonIndenter

import handrail
from handrail.matching.sample import sample

END = "\n_NEWLINE: /(\\n[\\t ]*)+/\n%declare _INDENT _DEDENT"
TREE = 'start: tree+\ntree: "a" _NEWLINE [_INDENT tree+ _DEDENT]' + END
BLOCKS = (
    r"""
start: (_NEWLINE | statement)*
statement: value _NEWLINE | "if" value ":" suite ("else" ":" suite)? | "do" ":" two
suite: value _NEWLINE | _NEWLINE _INDENT statement* _DEDENT
two: _NEWLINE _INDENT "in" _NEWLINE _INDENT statement~2 _DEDENT _DEDENT
value: NAME | "(" value ("," value)* ")" | "[" "]"
NAME: /[a-z]+/
%ignore " "
%ignore /#[^\n]*/"""
    + END
)


def oracle(source):
    parser = lark.Lark(source, parser="lalr", postlex=PythonIndenter())

    def parses(text):
        try:
            parser.parse(text)
        except lark.LarkError:
            return False
        return True

    return parses


def test_every_short_text_is_judged_as_lark_does():
    texts = ["".join(x) for size in range(9) for x in itertools.product("a \n", repeat=size)]
    wanted = {text for text in filter(oracle(TREE), texts) if text.endswith("\n")}
    assert {text for text in language(COMPILER.lark(TREE), 8) if "\t" not in text} == wanted


def test_blocks_brackets_and_comments():
    good = [
        "if a:\n  if b:\n  \tc\n\n  else: d # e\nelse:\n        f\n",
        "\nif (a,\nb # c\n      ):\n [\n]\n d\n",
        "do:\n in\n  a\n  b\n",
    ]
    bad = [
        "if a:\nb\n",
        "if a:\n",
        "a\n b\n",
        "if a:\n  b\n c\n",
        "if a:\n b\n else: c\n",
        "if a\n: b\n",
        "do:\n in\n  a\n",
    ]
    check(COMPILER.lark(BLOCKS), good, bad)
    assert list(filter(oracle(BLOCKS), good + bad)) == good


def test_a_terminal_that_the_newline_hides_is_no_dead_end():
    source = 'start: "a" "\\n" "b" | "c" _NEWLINE' + END
    assert language(COMPILER.lark(source), 2) == {"c\n"}


def test_any_depth_and_a_pickle():
    grammar = pickle.loads(pickle.dumps(COMPILER.lark(TREE)))
    assert accepts(grammar, "".join(" " * depth + "a\n" for depth in [*range(200), 7, 8, 0]))


def test_random_output_finishes_within_a_token_budget():
    grammar, parses = COMPILER.lark(BLOCKS), oracle(BLOCKS)
    for seed in range(12):
        rng, matcher, tokens = random.Random(seed), grammar.matcher(token_budget=45), []
        prefix = ["do:", "if a:\n  do", "if a:\n\tif b:\n"][seed % 3]
        assert matcher.accept_tokens(list(prefix.encode()))
        while not matcher.is_terminated:
            tokens.append(rng.choice(sorted(allowed(matcher))))
            assert matcher.accept_token(tokens[-1])
        assert len(prefix) + len(tokens) <= 45
        assert parses(prefix + COMPILER.vocabulary.decode(tokens[:-1]).decode())


def test_a_capture_holds_a_block():
    matcher = COMPILER.lark(TREE.replace("tree:", "tree[capture]:")).matcher()
    assert matcher.accept_text("a\n a\n")
    assert matcher.captures() == [("tree", b"a\n"), ("tree", b"a\n a\n")]


def test_larks_own_python_grammar():
    source = (files("lark") / "grammars" / "python.lark").read_text() + "\nstart: file_input"
    grammar, parses = COMPILER.lark(source), oracle(source)
    program = (
        "@cache\nclass A(B):\n    '''One\n  two'''\n\n    def f(self, *, x=[1,\n 2.5]):  # why\n"
        "        for _ in x:\n            match _:\n                case [_, 0x1F]: return r'\\''\n"
        "# done\n        else:\n            yield {k: v for k in x if not v}\n"
    )
    assert parses(program) and accepts(grammar, program)
    for seed in range(10):
        assert parses(sample(grammar, seed, 60))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('start: "a" _NEWLINE _INDENT end\nend: "b" _NEWLINE _DEDENT' + END, "one alternative"),
        ('start: _INDENT "a" _DEDENT\n%declare _INDENT _DEDENT', "needs a terminal named"),
        ('start: "a" _NL\n_NL: "\\n"\n%declare _INDENT', "must take the next line's"),
        ("start: a _NEWLINE\na[lazy]: /a+/" + END, "indentation beside lazy rules"),
        ("start: OTHER\n%declare OTHER", "matches no text"),
    ],
)
def test_what_is_refused(source, reason):
    with pytest.raises(handrail.GrammarError, match=reason):
        COMPILER.lark(source)
