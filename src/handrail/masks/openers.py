# cython: language_level=3, wraparound=False
"""Tells how a head can begin, so that a mask's walk skips the tokens that it would refuse.

*Starts* are a set of bytes, approximated in one machine word: a bit for each lower-case letter and
punctuation mark, and one for each of a few other groups.

*Openers* say which bytes can follow a lexeme, in five classes: lower case, upper case, non-ASCII,
digits and `_`, and all others. They are part of a quotient's key, and coarse so that grammars share
keys. Most tokens that leave a name do so on a capital or a letter of another script, which few
grammars allow there.
"""

from string import ascii_lowercase, ascii_uppercase, digits, punctuation
from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_start, edge_target
from cython.cimports.handrail.native.words import byte_at

if not cython.compiled:
    from handrail.grammar.regular.derivatives import derive
    from handrail.grammar.regular.expressions import NOTHING, Edges
    from handrail.grammar.regular.lexemes import BOUNDARY, GREEDY, JSON_STRING, State
    from handrail.grammar.terms import Tokens, Words, first_with
    from handrail.parsing.closure import close
    from handrail.parsing.stacks import Arena, Stack
    from handrail.vocabulary.trie import kind_of

    Kinds = Any
    START: Any = None  # for each byte, its bit; declared in openers.pxd

ANY_START = 0xFFFF_FFFF_FFFF_FFFF
NO_OPENERS, ALL_OPENERS = 0, 31
LETTERS = cython.declare(cython.int, 7)  # the openers of the first three classes
MARKS = cython.declare(cython.int, 16)  # the last class: among the openers, unless there are none

_CLASS_STARTS = cython.declare(cython.ulonglong[5])
_KINDS = cython.declare(Kinds[32])  # type: ignore[misc, type-arg, valid-type]


def _fill_tables() -> None:
    foreign = "".join(map(chr, range(0x80, 0x100)))
    groups = [*ascii_lowercase, *punctuation, " ", "\n", ascii_uppercase, digits, foreign, ""]
    classes = [ascii_lowercase, ascii_uppercase, foreign, digits + "_", ""]
    for byte in range(256):
        bit = next(i for i, group in enumerate(groups) if chr(byte) in group or not group)
        number = next(i for i, group in enumerate(classes) if chr(byte) in group or not group)
        START[byte] = 1 << bit
        _CLASS_STARTS[number] |= START[byte]
        kind = kind_of(byte)
        for openers in range(32 if kind >= 0 else 0):
            _KINDS[openers].bits[kind >> 6] |= (openers >> number & 1) << int(kind & 63)


_fill_tables()


def kinds_of(openers: cython.int) -> Kinds:
    return _KINDS[openers]


def state_starts(state: State) -> cython.ulonglong:
    """A superset of the bytes that `state` takes, or may pass on if it is greedy and can end."""
    if state.starts:
        return state.starts
    if state.final:
        return 0
    passes: cython.bint = state.accepting and state.encoding == GREEDY
    if passes or state.phase != BOUNDARY or state.encoding >= JSON_STRING:
        state.starts = ANY_START
    else:
        state.starts = _regex_starts(derive(state.regex))
    return state.starts


@cython.cfunc
def _regex_starts(edges: Edges) -> cython.ulonglong:
    starts: cython.ulonglong = 0
    i: cython.int
    byte: cython.int
    for i in range(edges.size):
        if edge_target(edges, i) is not NOTHING:
            for byte in range(min(edge_start(edges, i), 0x80), min(edge_start(edges, i + 1), 0x81)):
                starts |= START[byte]
            if edge_start(edges, i + 1) > 0x80:  # all bytes outside ASCII have one bit
                break
    return starts


def head_starts(head: Stack) -> cython.ulonglong:
    """A superset of the bytes that a head can read first."""
    if head.state is not None:
        return state_starts(head.state)
    if head.depth or not isinstance(head.term, Words):
        return 0 if isinstance(head.term, Tokens) else ANY_START
    term: Words = cython.cast(Words, head.term)
    low: cython.int = len(term.words) if term.starts else 0
    while low < len(term.words):
        byte: cython.uchar = byte_at(term.words, low, 0)
        term.starts |= START[byte]
        low = first_with(term.words, low + 1, len(term.words), 0, byte + 1)
    return term.starts


@cython.cfunc
@cython.exceptval(check=False)
def _openers(starts: cython.ulonglong) -> cython.int:
    openers: cython.int = MARKS
    i: cython.int
    for i in range(4):
        openers |= (starts & _CLASS_STARTS[i] != 0) << i
    return openers


def openers_after(arena: Arena, head: Stack) -> cython.int:
    """What can follow a head's lexeme. It is `ALL_OPENERS` where knowing would shorten no scan."""
    state: State = head.state
    below: Stack = head.below
    if state.encoding >= JSON_STRING:
        return ALL_OPENERS
    if below is arena.bottom:
        return NO_OPENERS
    if state.encoding != GREEDY and _openers(state_starts(state)) & LETTERS in (0, LETTERS):
        return ALL_OPENERS
    follower: Stack
    if not below.openers:
        starts: cython.ulonglong = 0
        for follower in close(arena, below):
            starts |= head_starts(follower)
        below.openers = _openers(starts)
    return below.openers
