"""The spans of a text, as answers that the model can write."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from itertools import accumulate

from handrail.answers.search import Tree, Way, tree_of
from handrail.runtime.messages import TextSpan
from handrail.vocabulary import Vocabulary

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts that do not part their words
_UNIT = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|\S")
_LONGEST = 32  # units
_TELLING = 3  # tokens of a mention, which show that the model is copying it
_PUNCTUATION = ".,;:!?-–—/'’\"“”"


def spelling(text: str, vocabulary: Vocabulary) -> list[int]:
    """The tokens of an answer: after a space, and on one line."""
    return vocabulary.encode(" " + " ".join(text.split()))


def all_spans(text: str, vocabulary: Vocabulary) -> Tree[TextSpan]:
    """Every run of whole words. Building it takes time linear in the text."""
    units = [match.span() for match in _UNIT.finditer(text)]
    ends = [end for _, end in units]
    first_token = cache(lambda word: spelling(word, vocabulary)[0])
    starts: dict[int, list[int]] = {}
    for start, end in units:
        if text[start] not in _PUNCTUATION:
            starts.setdefault(first_token(text[start:end]), []).append(start)

    def way(start: int) -> Way[TextSpan]:
        first = bisect_left(ends, start + 1)
        near = ends[first : first + _LONGEST]
        tokens = spelling(text[start : near[-1]], vocabulary)
        lengths = accumulate(len(vocabulary.tokens[token]) for token in tokens)
        counts = {length: count for count, length in enumerate(lengths, 1)}
        sizes = {end: 1 + len(" ".join(text[start:end].split()).encode()) for end in near}
        return Way(tokens, {counts[n]: (start, end) for end, n in sizes.items() if n in counts})

    return Tree(list(starts), cache(lambda token: [way(start) for start in starts[token]]))


def these_spans(text: str, spans: Iterable[TextSpan], vocabulary: Vocabulary) -> Tree[TextSpan]:
    """Mentions of numbers or dates. An amount may be written with its currency's sign."""
    ways = []
    for start, end in spans:
        has_sign = start and unicodedata.category(text[start - 1]) == "Sc"
        for first in {start, start - has_sign}:
            tokens = spelling(text[first:end], vocabulary)
            ways.append(Way(tokens, {len(tokens): (start, end)}))
    return tree_of(ways, _TELLING)


def overlap(first: TextSpan | None, second: TextSpan | None) -> bool:
    return bool(first and second and first[0] < second[1] and second[0] < first[1])
