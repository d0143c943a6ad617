import random
from pathlib import Path

import lark
import pytest
from bytewise import COMPILER, STOP, VOCABULARY, accepts, allowed

from handrail.matching.sample import sample

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = ["arithmetic", "sql", "language"]


def read(name, file):
    return (EXAMPLES / name / file).read_text(encoding="utf-8")


@pytest.mark.parametrize("dialect", ["ebnf", "lark"])
@pytest.mark.parametrize("name", NAMES)
def test_each_mask_allows_the_sample(name, dialect):
    grammar = getattr(COMPILER, dialect)(read(name, f"grammar.{dialect}"))
    text = read(name, "sample.txt")
    matcher = grammar.matcher()
    for token in [*VOCABULARY.encode(text), STOP]:
        assert token in allowed(matcher)
        assert matcher.accept_token(token)
    assert not accepts(grammar, text.replace(")", "", 1))
    assert accepts(COMPILER.ebnf(str(grammar)), text)


@pytest.mark.parametrize("name", NAMES)
def test_lark_parses_what_the_grammar_generates(name):
    source = read(name, "grammar.lark")
    grammar, oracle = COMPILER.lark(source), lark.Lark(source)
    for seed in range(8):
        assert oracle.parse(sample(grammar, seed=seed, length=60)) is not None


@pytest.mark.parametrize("dialect", ["ebnf", "lark"])
@pytest.mark.parametrize("name", NAMES)
def test_random_output_finishes_within_a_token_budget(name, dialect):
    grammar = getattr(COMPILER, dialect)(read(name, f"grammar.{dialect}"))
    for seed in range(5):
        rng, matcher, output = random.Random(seed), grammar.matcher(token_budget=40), []
        while not matcher.is_terminated:
            output.append(rng.choice(sorted(allowed(matcher))))
            assert matcher.accept_token(output[-1])
        assert len(output) <= 40 and accepts(grammar, output[:-1])
