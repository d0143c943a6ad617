"""Operands that both dialects have: regexes, substrings and whole tokens."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from handrail.grammar import terms
from handrail.grammar.cfg.nodes import NEVER, Leaf, Node
from handrail.grammar.frontends.ebnf.cursor import Cursor
from handrail.grammar.frontends.regex import RegexError, parse_regex
from handrail.grammar.meter import spend
from handrail.grammar.regular.expressions import Automaton, Regex, automaton

CACHED_PATTERN_LENGTH = 200

_ID_RANGE = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")
_cached_regex = lru_cache(maxsize=256)(parse_regex)


def regex_at(cursor: Cursor, index: int, source: str, flags: str) -> Regex:
    """The language of a pattern that was written in the token at `index`."""
    parse = _cached_regex if len(source) <= CACHED_PATTERN_LENGTH else parse_regex
    try:
        return parse(source, flags, cursor.context.limits.grammar_nesting)
    except RegexError as error:
        verbatim = cursor.tokens[index].startswith(source, 1)
        cursor.fail(error.reason, index, 1 + error.position if verbatim else 0)


def substrings(chunks: Iterable[str]) -> Regex:
    """Any run of neighbouring chunks, or none."""
    source = _Chunks(list(chunks))
    return automaton(_Substring, source, tuple(sorted(source.boundaries)))


class _Chunks:
    def __init__(self, chunks: list[str]) -> None:
        spend(2 * len(chunks))
        self.text = "".join(chunks)
        self.boundaries = frozenset(accumulate(map(len, chunks), initial=0))


class _Substring(Automaton):
    """The places in the text that the output so far may have reached."""

    def __init__(self, source: _Chunks, places: tuple[int, ...]) -> None:
        self._source, self._places = source, places
        super().__init__(not source.boundaries.isdisjoint(places))

    def transitions(self) -> list[tuple[int, int, Regex]]:
        text = self._source.text
        spend(len(self._places))
        following: dict[str, list[int]] = {}
        for place in self._places:
            if place < len(text):
                following.setdefault(text[place], []).append(place + 1)
        return [
            (ord(char), ord(char), automaton(_Substring, self._source, tuple(places)))
            for char, places in sorted(following.items())
        ]


def token_reference(cursor: Cursor, index: int) -> Node:
    """One token, written at `index` as `<name>`, `<[1,3-8]>`, `<[^1]>` or `<[*]>`; `!` negates."""
    negate = cursor.tokens[index].startswith("!")
    written = cursor.tokens[index].removeprefix("!")
    if written == "<[*]>":
        return one_token(cursor, index, [], not negate)
    if not (written.startswith("<[") and written.endswith("]>")):
        token = cursor.context.vocabulary.token_id(written)
        if token is None:
            cursor.fail(f"the vocabulary has no token {written[:60]}", index)
        return one_token(cursor, index, [token], negate)
    ids: list[int] = []
    for part in written[2:-2].removeprefix("^").split(","):
        match = _ID_RANGE.fullmatch(part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            cursor.fail(f"{part[:40]!r} is neither a token id nor a range of them", index)
        low, high = int(match[1]), int(match[2] or match[1])
        check_token(cursor, index, high)
        spend(high - low + 1)
        ids += range(low, high + 1)
    return one_token(cursor, index, ids, negate != written.startswith("<[^"))


def check_token(cursor: Cursor, index: int, token: int) -> None:
    size = cursor.context.vocabulary.size
    if token >= size:
        cursor.fail(f"token {token} is not in the vocabulary, which has {size} tokens", index)


def one_token(cursor: Cursor, index: int, ids: list[int], negate: bool) -> Node:
    """One of the tokens `ids`, or if `negate` one of the others."""
    vocabulary = cursor.context.vocabulary
    check_token(cursor, index, max(ids, default=0))
    if negate:
        possible = vocabulary.other_token(set(ids)) is not None
    else:
        ids = [token for token in ids if not vocabulary.is_padding(token)]
        possible = bool(ids)
    return Leaf(terms.tokens(ids, negate)) if possible else NEVER
