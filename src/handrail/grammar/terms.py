# cython: language_level=3, wraparound=False
"""The term language that every front end lowers to.

Every term but `NEVER` matches something, and the constructors keep it so. That is why a matcher
has no dead ends. A count of -1 is unbounded.
"""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import cython
from cython.cimports.handrail.native.table import untrack
from cython.cimports.handrail.native.words import byte_at

from handrail.errors import GrammarError

if not cython.compiled:
    from handrail.grammar.meter import spend
    from handrail.grammar.regular.expressions import ENDLESS, Regex
    from handrail.grammar.regular.lexemes import (
        BOUNDARY,
        DEAD,
        DONE,
        GREEDY,
        JSON_KEY,
        JSON_STRING,
        RAW,
        State,
        state_of,
        step,
    )

Count: TypeAlias = int
Text: TypeAlias = str | bytes
Then: TypeAlias = Callable[..., "Term"]
MaybeThen: TypeAlias = Callable[..., "Term"] | None


@cython.cclass
class Term:
    """A node of a grammar. `EMPTY` matches the empty text, and `NEVER` matches none."""

    pass


@cython.trashcan(True)
@cython.final
@cython.cclass
class Words(Term):
    """One of some sorted, distinct, non-empty literals, and then `then(word)` if that is given."""

    words: list[bytes]
    then: MaybeThen
    starts: cython.ulonglong  # kept by `masks/openers`; 0 until then


@cython.no_gc
@cython.final
@cython.cclass
class Lexeme(Term):
    """A regular language, read by its own automaton in one of the encodings of `lexemes`."""

    regex: Regex
    encoding: cython.int
    separator: bytes
    state: State


@cython.no_gc
@cython.final
@cython.cclass
class Tokens(Term):
    """One whole token of `ids`; if `negate`, any other that is neither a stop nor padding."""

    ids: frozenset[int]
    negate: cython.bint


@cython.trashcan(True)
@cython.final
@cython.cclass
class Seq(Term):
    first: Term
    rest: Term


@cython.trashcan(True)
@cython.final
@cython.cclass
class Alt(Term):
    options: tuple[Term, ...]


@cython.trashcan(True)
@cython.final
@cython.cclass
class Repeat(Term):
    body: Term
    low: cython.longlong
    high: cython.longlong


@cython.trashcan(True)
@cython.final
@cython.cclass
class Rule(Term):
    """A named term, which may refer to itself, though not at its left edge.

    A rule with a rank outranks each rule that can begin it, and has `nullable` set. The matcher
    expands it once for all its callers at one place, which keeps ambiguous grammars polynomial.
    """

    name: str
    body: Term
    nullable: cython.bint
    rank: cython.int

    def __init__(self, name: str, body: Term | None = None) -> None:
        self.name = name
        self.body = NEVER if body is None else body


@cython.cclass
class Lazy(Term):
    """A rule with parameters, written out when a matcher gets to it."""

    name = "part"
    nullable = False

    def expand(self) -> Term:
        """The body. It consumes a byte before it recurs. One grammar's calls never overlap.

        The arena keeps the result. A term that serves a single output must not keep it too: the
        body refers back to the term, and that cycle would outlive the arena.
        """
        raise NotImplementedError

    def way_out(self) -> Term:
        """A part of the body that holds a short way to finish.

        Following these either ends, or comes back to an identical object.
        """
        return self.expand()


@cython.trashcan(True)
@cython.final
@cython.cclass
class Distinct(Term):
    """A lexeme less the sorted words `taken`, and then `then(word)`.

    `then(None)` stands for any fresh word: as far as the next `Distinct`, it is the same as
    `then(word)`. What follows never begins with a byte that could continue the lexeme.
    A matcher that is inside one holds a copy: `text` so far, which `taken[low:high]` begin with.
    """

    state: State
    taken: list[bytes]
    then: Then
    text: bytes
    low: cython.int
    high: cython.int

    @property
    def regex(self) -> Regex:
        return self.state.regex

    @property
    def encoding(self) -> int:
        return self.state.encoding


@cython.trashcan(True)
@cython.final
@cython.cclass
class Recorded(Term):
    """`body`, and then `then(text)` for the bytes that it matched."""

    body: Term
    then: Then


@cython.trashcan(True)
@cython.final
@cython.cclass
class Captured(Term):
    name: str
    body: Term


@cython.trashcan(True)
@cython.final
@cython.cclass
class Limited(Term):
    """`body`, which after `max_tokens` tokens ends as soon as it may."""

    body: Term
    max_tokens: cython.longlong


EMPTY: Term = Term()
NEVER: Term = Term()


@cython.cfunc
def _encoded(text: Text) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return cython.cast(str, text, typecheck=True).encode()
    except UnicodeEncodeError:
        raise GrammarError(f"{text[:60]!a} holds a lone surrogate, which is not text") from None


def literal(text: Text) -> Term:
    return words([_encoded(text)]) if text else EMPTY


def words(sorted_words: list, then: MaybeThen = None) -> Term:
    if not sorted_words:
        return NEVER
    for word in sorted_words:
        assert type(word) is bytes and word
    term: Words = Words.__new__(Words)
    term.words, term.then = sorted_words, then
    return term


def choice(texts: Iterable[Text]) -> Term:
    options = sorted({_encoded(text) for text in texts})
    spend(4 * len(options))
    return alt([EMPTY, words(options[1:])]) if options and not options[0] else words(options)


def lexeme(regex: Regex, encoding: cython.int = 0) -> Term:
    state: State = state_of(regex, encoding)
    if state.final:
        return NEVER if state is DEAD else EMPTY
    term: Lexeme = Lexeme.__new__(Lexeme)
    term.regex, term.encoding, term.state, term.separator = regex, encoding, state, b""
    return term


def greedy(regex: Regex, separator: bytes, shown: Regex) -> Term:
    """A lexeme that is never left on a byte that would continue it.

    `separator` does not continue it, and is legal after it in every context. `regex` may bar
    other bytes too (see `regular.barred`); `shown` is the plain language that is printed for it.
    """
    term = lexeme(regex, GREEDY)
    if isinstance(term, Lexeme):
        cython.cast(Lexeme, term).separator, cython.cast(Lexeme, term).regex = separator, shown
    return term


def tokens(ids: Iterable[int], negate: bool = False) -> Term:
    term: Tokens = Tokens.__new__(Tokens)
    term.ids, term.negate = frozenset(ids), negate
    return term if term.ids or negate else NEVER


def seq(first: Term, rest: Term) -> Term:
    if first is NEVER or rest is NEVER:
        return NEVER
    if first is EMPTY:
        return rest
    if rest is EMPTY:
        return first
    term: Seq = Seq.__new__(Seq)
    term.first, term.rest = first, rest
    return term


def chain(parts: Iterable[Term]) -> Term:
    result: Term = EMPTY
    for part in reversed(list(parts)):
        result = seq(part, result)
    return result


def alt(options: Iterable[Term]) -> Term:
    kept: list[Term] = []
    option: Term
    for option in options:
        assert option is not None
        if option is not NEVER:
            kept.append(option)
    if len(kept) < 2:
        return kept[0] if kept else NEVER
    term: Alt = Alt.__new__(Alt)
    term.options = tuple(kept)
    return term


def repeated(body: Term, low: Count, high: Count) -> Term:
    if 0 <= high < low or (body is NEVER and low > 0):
        return NEVER
    if high == 0 or body is EMPTY or body is NEVER:
        return EMPTY
    if low == 1 and high == 1:
        return body
    term: Repeat = Repeat.__new__(Repeat)
    term.body, term.low, term.high = body, min(low, ENDLESS), min(high, ENDLESS)
    return term


def distinct(regex: Regex, encoding: cython.int, taken: list, then: Then) -> Term:
    for word in taken:
        assert type(word) is bytes
    untrack(taken)  # there is a list for each word written, which the collector would read whole
    state: State = state_of(regex, encoding)
    if state is DEAD or not has_fresh_word(state, taken, 0, len(taken), 0):
        return NEVER
    if state is DONE:
        return then(b"")
    term: Distinct = Distinct.__new__(Distinct)
    term.state, term.taken, term.then, term.text, term.high = state, taken, then, b"", len(taken)
    return term


def recorded(body: Term, then: Then) -> Term:
    term: Recorded = Recorded.__new__(Recorded)
    term.body, term.then = body, then
    return NEVER if body is NEVER else term


def captured(name: str, body: Term) -> Term:
    term: Captured = Captured.__new__(Captured)
    term.name, term.body = name, body
    return NEVER if body is NEVER else term


def limited(body: Term, max_tokens: int) -> Term:
    if max_tokens == 0 and isinstance(body, Lexeme) and cython.cast(Lexeme, body).state.accepting:
        return EMPTY
    term: Limited = Limited.__new__(Limited)
    term.body, term.max_tokens = body, min(max_tokens, ENDLESS)
    return body if body is NEVER or body is EMPTY else term


def first_with(
    sorted_words: list, low: cython.int, high: cython.int, depth: cython.int, byte: cython.int
) -> cython.int:
    """Of words that share `depth` bytes, the first whose next byte is at least `byte`."""
    middle: cython.int
    while low < high:
        middle = (low + high) >> 1
        if byte_at(sorted_words, middle, depth) < byte:
            low = middle + 1
        else:
            high = middle
    return low


def has_fresh_word(
    state: State, taken: list, low: cython.int, high: cython.int, depth: cython.int
) -> cython.bint:
    """Whether `state`, `depth` bytes into a lexeme, can finish outside `taken[low:high]`."""
    regex: Regex = state.regex
    if low == high or (state.phase == BOUNDARY and regex.plain and regex.max_length == ENDLESS):
        return True
    pending = [(state, low, high, depth)]
    target: State
    byte: cython.int
    start: cython.int
    while pending:
        state, low, high, depth = pending.pop()
        spend(30)
        if state.accepting and len(taken[low]) != depth:
            return True
        if state.final:
            continue
        for byte in range(256):
            target = step(state, byte)
            if target is not DEAD:
                start = first_with(taken, low, high, depth, byte)
                low = first_with(taken, start, high, depth, byte + 1)
                if start == low:
                    return True
                pending.append((target, start, low, depth + 1))
    return False


globals().update(EMPTY=EMPTY, NEVER=NEVER)
globals().update(RAW=RAW, GREEDY=GREEDY, JSON_STRING=JSON_STRING, JSON_KEY=JSON_KEY)
