"""Seeded random grammars, against their enumerated languages and against Lark's Earley parser."""

import itertools
import random

import lark
import pytest
from bytewise import COMPILER, LONGER, TOKENS, accepts, allowed, language

import handrail
from handrail.grammar import terms

LONGEST = 5
WIDE = "\u4e00-\u9fff"  # makes a class wide, which changes how it is fused; never generated here
NAMES = ["start", "p", "q", "r"]
COUNTS = [(0, 1), (0, None), (1, None), (2, 2), (0, 2), (1, 3), (2, None)]


def expression(rng, names, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.25:
        if rng.random() < 0.5:
            return "rule", rng.choice(names)
        if rng.random() < 0.3:
            return "class", rng.choice(["ab", "abc", "c" + WIDE, "ac" + WIDE])
        return "text", rng.choice(["a", "b", "c", "a", "b", "ab", "abc", ""])
    if roll < 0.82:
        parts = [expression(rng, names, depth - 1) for _ in range(rng.randint(2, 3))]
        return rng.choice(["all", "any"]), parts
    return "loop", expression(rng, names, depth - 1), *rng.choice(COUNTS)


def random_rules(rng):
    names = NAMES[: rng.randint(1, 4)]
    if rng.random() < 0.2:  # right-linear, as when an automaton is written as a grammar

        def step():
            return "all", [("text", rng.choice(["a", "b", "ab"])), ("rule", rng.choice(names))]

        return {name: ("any", [step(), step(), ("text", rng.choice(["", "c"]))]) for name in names}
    return {name: expression(rng, names, rng.randint(1, 3)) for name in names}


def written(node, dialect):
    kind, value = node[:2]
    if kind == "rule":
        return "root" if (value, dialect) == ("start", "ebnf") else value
    if kind == "text":
        return f'"{value}"' if value or dialect != "earley" else "empty"
    if kind == "class":
        return f"[{value}]" if dialect == "ebnf" else f"/[{value}]/"
    if kind != "loop":
        return (
            "(" + (" " if kind == "all" else " | ").join(written(v, dialect) for v in value) + ")"
        )
    body, low, high = f"({written(value, dialect)})", *node[2:]
    if dialect != "earley":
        return f"{body}{{{low},{high or ''}}}"
    return f"{body}~{low}..{high}" if high else f"({' '.join([body] * low)} {body}*)"


def source(rules, dialect):
    sign = " ::=" if dialect == "ebnf" else ":"
    lines = [
        f"{written(('rule', n), dialect)}{sign} {written(b, dialect)}" for n, b in rules.items()
    ]
    return "\n".join(lines + ["empty:"] * (dialect == "earley")) + "\n"


def enumerated(rules):
    """The texts of up to LONGEST characters, as a least fixpoint over sets."""
    known = {name: set() for name in rules}

    def joined(left, right):
        return {a + b for a in left for b in right if len(a) + len(b) <= LONGEST}

    def texts(node):
        kind, value = node[:2]
        if kind in ("rule", "text", "class"):
            return (
                known[value]
                if kind == "rule"
                else {value}
                if kind == "text"
                else set(value) & set("abc")
            )
        if kind == "any":
            return set().union(*map(texts, value))
        result = {""}
        if kind == "all":
            for part in value:
                result = joined(result, texts(part))
            return result
        body, found = texts(value), set()
        for count in range((node[3] or LONGEST + 2) + 1):
            found |= result if count >= node[2] else set()
            result = joined(result, body)
        return found

    while (again := {name: texts(body) for name, body in rules.items()}) != known:
        known = again
    return known["start"]


def compiled(rules, dialect):
    try:
        return getattr(COMPILER, dialect)(source(rules, dialect))
    except handrail.GrammarError as error:
        assert "matches no text" in str(error), source(rules, dialect)
        return None


@pytest.mark.parametrize("dialect", ["ebnf", "lark"])
def test_languages_are_exact_and_print_back(dialect):
    for seed in range(250):
        rules = random_rules(random.Random(f"{dialect}{seed}"))
        grammar, expected = compiled(rules, dialect), enumerated(rules)
        assert (language(grammar, LONGEST) if grammar else set()) == expected, source(
            rules, dialect
        )
        if grammar:
            assert language(COMPILER.ebnf(str(grammar)), LONGEST) == expected, str(grammar)


def test_masks_agree_with_stepping_and_completions_finish():
    for seed in range(150):
        rng = random.Random(seed)
        rules = random_rules(rng)
        grammar = compiled(rules, "ebnf")
        if grammar is None:
            continue
        matcher = grammar.matcher()
        for _ in range(8):
            texts = [b"a", b"b", b"c", *LONGER]
            expected = {TOKENS.index(text) for text in texts if matcher.fork().accept_text(text)}
            assert allowed(matcher) - set(range(128, 257)) == expected, source(rules, "ebnf")
            if expected:
                matcher.accept_token(rng.choice(sorted(expected)))
        assert matcher.accept_text(matcher.completion()) and matcher.is_complete


def opening(term, rules):
    """Whether `term` is nullable, and the highest rank that can begin it. Adds to `rules`."""
    if isinstance(term, terms.Rule):
        if term not in rules:
            rules.append(term)
        return term.nullable, term.rank
    if isinstance(term, terms.Seq):
        first, rest = opening(term.first, rules), opening(term.rest, rules)
        return (rest[0], max(first[1], rest[1])) if first[0] else first
    if isinstance(term, terms.Alt):
        return tuple(map(max, zip(*(opening(o, rules) for o in term.options), strict=True)))
    if isinstance(term, terms.Repeat):
        nullable, rank = opening(term.body, rules)
        assert not nullable
        return term.low == 0, rank
    return term.regex.nullable if isinstance(term, terms.Lexeme) else term is terms.EMPTY, 0


def test_rules_know_if_they_are_nullable_and_outrank_what_begins_them():
    checked = 0
    for seed in range(1000):
        grammar, rules = compiled(random_rules(random.Random(seed)), "ebnf"), []
        opening(grammar.term if grammar else terms.EMPTY, rules)
        for rule in rules:
            nullable, rank = opening(rule.body, rules)
            assert rule.nullable == nullable and rule.rank > rank, str(grammar)
        checked += len(rules)
    assert checked > 500


def test_agreement_with_earley():
    texts = ["".join(chars) for size in range(4) for chars in itertools.product("abc", repeat=size)]
    compared = 0
    for seed in range(40):
        rules = random_rules(random.Random(f"earley{seed}"))
        try:
            oracle = lark.Lark(
                source(rules, "earley"), lexer="dynamic_complete", ambiguity="forest"
            )
        except lark.exceptions.GrammarError:  # it refuses a rule that repeats an alternative
            continue
        grammar = compiled(rules, "lark")
        compared += 1
        for text in texts:
            try:
                parses = oracle.parse(text) is not None
            except lark.exceptions.UnexpectedInput:
                parses = False
            assert bool(grammar and accepts(grammar, text)) == parses, (source(rules, "lark"), text)
    assert compared >= 25
