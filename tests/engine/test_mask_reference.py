"""Every mask equals that of a reference which tries each token byte by byte."""

import random

import pytest
from engine_tools import (
    allowed,
    allowed_slowly,
    awkward_vocabulary,
    limited_to,
    random_tokens,
    small_vocabulary,
)

import handrail

VOCABULARY = awkward_vocabulary()
COMPILER = handrail.Compiler(VOCABULARY)
TEXT = {"type": "string"}

PATTERNS = [
    r".*",
    r"[^\"]{3,50}",
    r"[a-z]{1,4}-[a-z]{40}",
    r"[A-Za-z0-9_]{0,6}",
    r"\p{L}+( \p{L}{2,3})*",
    r"([a-z]|%[0-9a-f]{2})+@[a-z.]+",
    r"[\s\S]{45,300}",
    r"(?!.*the)[a-z ]{0,90}",
    r"[a-z]*;",
    r"(a [a-zA-Z]{1,4})+",
    r"( [^ ,]+,)+",
    r"(é|語|🙂){2,}\S",
]
SCHEMAS = [
    {},
    {"type": "array", "items": {"type": "string", "minLength": 1, "maxLength": 3}},
    {"type": "array", "items": {"type": "string", "maxLength": 45, "pattern": "^[a-z ]+$"}},
    {"type": "array", "items": TEXT, "uniqueItems": True},
    {
        "type": "array",
        "items": {"type": "integer", "maximum": 13, "minimum": 0},
        "uniqueItems": True,
    },
    {"type": "array", "items": {"type": "array", "items": {"enum": [0, 1]}}, "uniqueItems": True},
    {"type": "object", "properties": {"a": {"const": 1}, "ab": TEXT, "b": {"$ref": "#"}}},
    {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]$"},
        "additionalProperties": {"const": 1},
    },
    {"type": "array", "items": {"type": "string", "format": "uri", "maxLength": 500}},
    {"type": "array", "items": {"type": "string", "format": "email"}},
]
GRAMMARS = [
    ("ebnf", 'root ::= root root | [a-z]+ | "{" root "}" | " "'),
    ("ebnf", 'root ::= item ("," item)*\nitem ::= [a-z]{1,5} [0-9]? | "[" root "]"'),
    ("lark", 'start: (NAME | INT | "the" "," start)+\nNAME: /[a-z]+/\nINT: /[0-9]+/\n%ignore " "'),
]


def check(grammar, seed):
    rng = random.Random(seed)
    for _ in range(2):
        matcher = grammar.matcher()
        for mask in random_tokens(matcher, VOCABULARY, rng, 16):
            assert mask == allowed_slowly(matcher, VOCABULARY)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns(pattern):
    check(COMPILER.regex(pattern), pattern)


@pytest.mark.parametrize("schema", SCHEMAS)
def test_schemas(schema):
    check(COMPILER.json_schema(schema, extra_keys=True, any_order=True), str(schema))


@pytest.mark.parametrize(("kind", "text"), GRAMMARS)
def test_grammars(kind, text):
    check(getattr(COMPILER, kind)(text), text)


def test_eviction_changes_nothing():
    budgets = dict.fromkeys(["grammar", "mask", "state", "term"], 1)
    limits = handrail.Limits(**{f"{name}_cache_bytes": size for name, size in budgets.items()})
    forgetful = handrail.Compiler(VOCABULARY, limits)
    for pattern in PATTERNS[:6]:
        masks = [
            list(random_tokens(compiler.regex(pattern).matcher(), VOCABULARY, random.Random(1), 8))
            for compiler in (COMPILER, forgetful)
        ]
        assert masks[0] == masks[1]
    assert forgetful.cache_info()["grammar_bytes"] == 0


LEXEMES = [
    "/[a-z]+/",
    "/[a-z][a-z0-9_]*/",
    "/[A-Za-z]{1,3}/",
    r"/\p{L}+/",
    "/[0-9]+/",
    r"/[^,\n]+/",
    "/[a-zé]*x/",
    "/(?s:.*)/ & ~/(?s:.*(the|ab,|Qz).*)/",
    "/(?s:.*)/ & ~/(?s:.*[:{]+é)/",
    '~/(?s:.*(ing|\\{").*)/',
    '"the" | "Ab" | "é" | "12"',
    '"," | "." | " "',
]


def random_lexer(rng):
    """Lexemes side by side, so that tokens leave one for another on every class of byte."""
    terminals = [f"T{i}: {lexeme}" for i, lexeme in enumerate(rng.choices(LEXEMES, k=4))]
    parts = [f"T{i}{rng.choice(['', '', '?', '+'])}" for i in range(4)]
    ignore = ['%ignore " "'] * rng.randint(0, 1)
    return "\n".join(
        [f"start: {parts[0]} ({' '.join(parts[1:3])} | {parts[3]})", *terminals, *ignore]
    )


@pytest.mark.parametrize("seed", range(40))
def test_neighbouring_lexemes(seed):
    rng = random.Random(seed)
    matcher = COMPILER.lark(random_lexer(rng)).matcher()
    for mask in random_tokens(matcher, VOCABULARY, rng, 4):
        assert mask == allowed_slowly(matcher, VOCABULARY)


@pytest.mark.parametrize("triggers", [["the"], ["ab", "ax", "a-"], ["é,", "12", "{"], ["abcdefgh"]])
def test_free_text_that_has_begun_a_trigger(triggers):
    structures = [{"begin": trigger, "schema": TEXT, "end": "."} for trigger in triggers]
    grammar = COMPILER.structural_tag({"structures": structures, "triggers": triggers})
    for trigger in map(str.encode, triggers):
        for size in range(len(trigger) + 1):
            matcher = grammar.matcher()
            assert matcher.accept_text(b"x " + trigger[:size])
            assert allowed(matcher, VOCABULARY) == allowed_slowly(matcher, VOCABULARY)


def test_a_long_token_that_lexemes_can_split_in_many_ways():
    vocabulary = small_vocabulary("ab" * 40 + "!", "ab" * 40 + "?")
    source = 'start: A+ B+ "!"\nA: /[a-z]+/ | " "\nB: /[a-z ]+/\n%ignore " "'
    matcher = handrail.Compiler(vocabulary).lark(source).matcher()
    assert allowed(matcher, vocabulary) == allowed_slowly(matcher, vocabulary)


def test_a_search_for_a_long_run_keeps_small_states():
    compiler = handrail.Compiler(VOCABULARY, limited_to(1000))
    matcher = compiler.regex(r".*[a-z]{1500}.*").matcher()
    for _ in range(1499):
        assert matcher.accept_text("q")
    assert not matcher.is_complete and matcher.accept_text("q") and matcher.is_complete
