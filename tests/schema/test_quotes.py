"""`x-quote`: strings that are spans of a source."""

import itertools
import random
from typing import Annotated

import pydantic
import pytest
from schema_tools import COMPILER, accepts, parse, walk

import handrail

QUOTE = {"type": "string", "x-quote": True}


@pytest.mark.parametrize("seed", range(8))
def test_exactly_the_spans(seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices('aab"é', k=rng.randint(0, 14))) for _ in range(2)]
    grammar = COMPILER.json_schema(QUOTE, quote_source=texts)
    for size in range(5):
        for word in map("".join, itertools.product('ab"é', repeat=size)):
            assert accepts(grammar, word) == any(word in text for text in texts)


class Claim(pydantic.BaseModel):
    evidence: list[handrail.Quote]
    year: Annotated[handrail.Quote, pydantic.Field(pattern=r"^[0-9]{4}$")] | None
    word: Annotated[handrail.Quote, pydantic.Field(min_length=2, max_length=4)]


def test_quotes_in_a_model_combine_with_other_keywords():
    source = 'In 1969,\n"Eagle" landed. 🌒'
    grammar, rng = COMPILER.json_schema(Claim, quote_source=source), random.Random(0)
    claims = [Claim(**parse(walk(grammar, rng, 80))) for _ in range(30)]
    assert all(each in source for claim in claims for each in [*claim.evidence, claim.word])
    assert {claim.year for claim in claims} == {"1969", None}


def test_a_long_repetitive_source():
    grammar = COMPILER.json_schema(QUOTE, quote_source="ab" * 50_000)
    assert accepts(grammar, "ba" * 2000) and not accepts(grammar, "ba" * 2000 + "a")


def test_a_quote_needs_a_source():
    with pytest.raises(handrail.GrammarError, match=r"quote_source.*/x-quote"):
        COMPILER.json_schema(QUOTE)


def test_a_source_that_is_not_quoted_does_not_split_the_cache():
    first, second = (COMPILER.json_schema({"type": "string"}, quote_source=text) for text in "ab")
    assert first is second
