"""Holds the worked mask in docs/engine.md to what the engine does."""

import re
from pathlib import Path

from engine_tools import allowed, term_matcher

import handrail
from handrail.grammar import terms
from handrail.grammar.frontends.regex import parse_regex

PAGE = (Path(__file__).parents[2] / "docs/engine.md").read_text("utf-8")
TEXTS = re.findall("`(.*?)`", re.search(r"^\| Text \|.*", PAGE, re.MULTILINE)[0])
VOCABULARY = handrail.Vocabulary([*map(str.encode, TEXTS), None], stop_token_ids=10)
PATTERNS = {"NUMBER": "[0-9]+", '","': ",", '"]"': r"\]"}
NUMBER = terms.lexeme(parse_regex(PATTERNS["NUMBER"]))


def test_the_mask():
    more = terms.repeated(terms.seq(terms.literal(","), NUMBER), 0, -1)
    grammar = terms.chain([terms.literal("["), NUMBER, more, terms.literal("]")])
    matcher = term_matcher(grammar, VOCABULARY)
    assert len(TEXTS) == 10 and matcher.accept_token(0)
    stated = re.search(r"all that was inside: tokens (.*?)\.", PAGE)[1]
    assert allowed(matcher, VOCABULARY) == set(map(int, re.findall(r"\d", stated)))


def test_each_row():
    rows = re.findall(r"^\| (\d) \| (.*?) \| `(.*?)` \|(.*?)\|(.*?)\|$", PAGE, re.MULTILINE)
    assert len(rows) == 4
    paths, found = {"root": []}, {"root": set()}
    for number, frontier, top, inside, leftover in rows:
        path = paths[f"of row {number}"] = [*paths[frontier], PATTERNS[top]]
        term = terms.chain([terms.lexeme(parse_regex(pattern)) for pattern in path])
        mask = found[f"of row {number}"] = allowed(term_matcher(term, VOCABULARY), VOCABULARY)
        assert [TEXTS[i] for i in sorted(mask - found[frontier])] == re.findall("`(.*?)`", inside)
        reads = [re.fullmatch(f"({''.join(path)})(.*)", text) for text in TEXTS]
        ends = [f"{read[1]}·{read[2]}" for read in reads if read and read[2]]
        assert ends == re.findall("`(.*?)`", leftover)
