import pytest
from bytewise import COMPILER, VOCABULARY, accepts, check

import handrail
from handrail.errors import WorkLimitError
from handrail.grammar import terms
from handrail.grammar.cfg import normalize
from handrail.grammar.context import Context
from handrail.grammar.terms import Lexeme, Rule, Seq, Words, alt, literal, seq
from handrail.limits import Limits

STRING = r'"\"" ([^"\\] | "\\" (["\\nt] | "u" [0-9a-f]{4}))* "\""'


def pieces(source):
    """The terms that a grammar is a sequence of."""
    found, pending = [], [COMPILER.ebnf(source).term]
    while pending:
        term = pending.pop()
        if isinstance(term, Seq):
            pending += [term.rest, term.first]
        elif isinstance(term, Rule):
            pending.append(term.body)
        else:
            found.append(term)
    return found


@pytest.mark.parametrize(
    "source",
    [
        "root ::= [a-zA-Z_] [a-zA-Z0-9_]*",
        'root ::= "-"? int ("." d+)? ([eE] [-+]? d+)?\nint ::= "0" | [1-9] d*\nd ::= [0-9]',
        "root ::= ([ \\t] root)?",
        'root ::= | " " | "\\n" [ \\t]{0,20}',
        "root ::= root [0-9] | [0-9]",
        "root ::= " + "[a-z]? " * 500,
        "root ::= " + "([a-z] " * 200 + ")?" * 200,
        'root ::= "\\"" | [^"\\\\] root | "\\\\" ["n] root',
        'root ::= ([^"\\\\]+ | "\\\\" .)* "\\""',
        'root ::= [^a] root | "a" seen | ""\nseen ::= [^ab] root | "a" seen | ""',
    ],
)
def test_character_level_rules_become_one_lexeme(source):
    assert [type(piece) for piece in pieces(source)] == [Lexeme]


def test_keywords_stay_out_of_wide_lexemes_so_that_grammars_share_them():
    one = pieces(f'root ::= "name:" ws s ws "," ws "age"\ns ::= {STRING}\nws ::= " "*')
    other = pieces(f'root ::= "title=" {STRING} ";end"')
    assert [type(piece) for piece in other] == [Words, Lexeme, Words]
    assert other[1].regex in [piece.regex for piece in one if isinstance(piece, Lexeme)]


@pytest.mark.parametrize(
    "source",
    [
        'root ::= item*\nitem ::= [^()] | "(" root ")"',
        'root ::= ([^()] | "(" root ")") root | ""',
        'root ::= [^()] root | "(" root ")" root | ""',
        'root ::= root [^()] | root "(" root ")" | ""',
    ],
)
def test_text_between_nested_parts_is_read_in_runs(source):
    assert " [^(-)]* " in str(COMPILER.ebnf(source))
    check(COMPILER.ebnf(source), ["", "a(b(c)()d)e"], ["a(b", "a)"])


def test_a_wide_option_beside_a_loop_over_its_own_rule():
    check(COMPILER.ebnf('root ::= [a-z] | "(" root* ")"'), ["(ab(c)d)"], ["ab", "(a"])


def test_a_wide_choice_is_one_trie():
    words = [f"word{number}" for number in range(5000)]
    (trie,) = pieces("root ::= " + " | ".join(f'"{word}"' for word in words))
    assert trie.words == sorted(word.encode() for word in words)
    grammar = COMPILER.ebnf("root ::= " + " | ".join(f'"{w}=" [{len(w)}]+' for w in words))
    check(grammar, ["word12=66", "word4999=8"], ["word12=8", "word5000=8"])


@pytest.mark.parametrize(
    ("link", "last", "good", "bad"),
    [
        ('"a" {}', '"b"', "a" * 10_000 + "b", "a" * 9_999 + "b"),
        ("{}", '"b" | "(" r0 ")"', "((b))", "(b"),
        ('{} "a"', '"b" | r0 "c"', "b" + "a" * 10_000, "bac"),
        ('"a" {} | "b"', '"c" r0', "aab", "aac"),
        ('"(" {} ")" | "b"', '"c"', "((b))", "((b)"),
    ],
)
def test_a_chain_of_ten_thousand_rules(link, last, good, bad):
    rules = [f"r{i} ::= {link.format(f'r{i + 1}')}" for i in range(10_000)]
    grammar = COMPILER.ebnf("\n".join(["root ::= r0", *rules, f"r10000 ::= {last}"]))
    check(grammar, [good], [bad])
    assert str(grammar).startswith("root ::= ")


@pytest.mark.parametrize("first", ['"a"', '"a"?', '[a-z] | ""', '"a" | "(" root ")"'])
@pytest.mark.parametrize("between", ["", '"b"?'])
def test_doubling_rules_stay_small(first, between):
    rules = [f"r{i + 1} ::= r{i} {between} r{i}" for i in range(40)]
    grammar = COMPILER.ebnf("\n".join(['root ::= r40* "!"', f"r0 ::= {first}", *rules]))
    assert grammar.matcher().accept_text("a" * 5)
    assert len(str(grammar)) < 50_000


def test_ambiguity_stays_polynomial():
    assert accepts(COMPILER.ebnf('root ::= root root root | root root | "k"'), "k" * 60)


def test_work_is_metered():
    compiler = handrail.Compiler(VOCABULARY, Limits(compile_work=200_000))
    with pytest.raises(WorkLimitError, match="line 2"):
        compiler.lark('start: x::0\nx::_: x::incr(_) "a" | "b"')


def test_terms_are_pruned_and_ranked_and_left_unchanged():
    outer, inner, endless = Rule("outer"), Rule("inner"), Rule("endless")
    endless.body = seq(literal("x"), endless)
    inner.body = alt([terms.EMPTY, terms.chain([literal("("), outer, literal(")")])])
    outer.body = body = alt([seq(inner, literal("!")), seq(outer, inner), endless])
    result = normalize(outer, Context(VOCABULARY))
    assert result.rank > 1 and not result.nullable
    assert outer.body is body and outer.rank == 0
    assert normalize(endless, Context(VOCABULARY)) is terms.NEVER


def test_only_what_the_vocabulary_can_spell_is_offered():
    tokens = [bytes([byte]) for byte in range(128)] + [None]
    compiler = handrail.Compiler(handrail.Vocabulary(tokens, stop_token_ids=[128]))
    assert compiler.ebnf('root ::= "café" | "b" [é-ü] | "tea"').matcher().next_bytes() == b"t"
    assert compiler.lark('start: A | "tea"\nA: /c.é+/\n%ignore " "').matcher().next_bytes() == b"t"
    assert compiler.choice(["café", "tea"]).matcher().next_bytes() == b"t"
    for compile_, source in [(compiler.ebnf, 'root ::= "café"'), (compiler.lark, "start: /a+é/")]:
        with pytest.raises(handrail.GrammarError, match=r"cannot spell 'é' \(U\+00E9\).*line 1"):
            compile_(source)
