# cython: language_level=3, boundscheck=False, wraparound=False
"""Tells roughly how what follows a lexeme can begin, so that a scan skips tokens it would refuse.

Most tokens that leave a name do so on a capital or a letter of another script, which few grammars
allow there. *Openers* are a few coarse classes of bytes, so that grammars still share their scans.
"""

from typing import Any

import cython
from cython.cimports.cpython.bytes import PyBytes_AS_STRING

if not cython.compiled:
    from handrail.grammar.derivatives import derive, is_alive
    from handrail.grammar.lexemes import BOUNDARY, GREEDY, JSON_STRING, State
    from handrail.grammar.regular import Edges
    from handrail.grammar.terms import Tokens, Words, first_with
    from handrail.matching.closure import close
    from handrail.matching.stacks import Arena, Stack

    Kinds = Any

LOWER = cython.declare(cython.int, 1)
UPPER = cython.declare(cython.int, 2)
FOREIGN = cython.declare(cython.int, 4)  # not ASCII
DIGIT = cython.declare(cython.int, 8)  # or the underscore
OTHER = cython.declare(cython.int, 16)  # always among the openers, unless there are none at all
NO_OPENERS, ALL_OPENERS = 0, 31


@cython.cfunc
@cython.exceptval(check=False)
def _of_range(low: cython.int, high: cython.int) -> cython.int:
    return (
        OTHER
        | LOWER * (low <= 0x7A and high >= 0x61)
        | UPPER * (low <= 0x5A and high >= 0x41)
        | FOREIGN * (high >= 0x80)
        | DIGIT * ((low <= 0x39 and high >= 0x30) or low <= 0x5F <= high)
    )


def kinds_of(openers: cython.int) -> Kinds:
    digits: cython.ulonglong = 0x03FF000000000000
    lower: cython.ulonglong = 0x07FFFFFE00000000
    upper: cython.ulonglong = 0x07FFFFFE
    underscore: cython.ulonglong = 0x80000000
    kinds = cython.declare(Kinds)
    kinds.bits[0] = ~digits * (openers & OTHER > 0) | digits * (openers & DIGIT > 0)
    kinds.bits[1] = (
        ~(lower | upper | underscore) * (openers & OTHER > 0)
        | lower * (openers & LOWER > 0)
        | upper * (openers & UPPER > 0)
        | underscore * (openers & DIGIT > 0)
    )
    kinds.bits[2] = -cython.cast(cython.longlong, openers & FOREIGN > 0)
    return kinds


@cython.cfunc
def _of_state(state: State) -> cython.int:
    if state.phase != BOUNDARY or state.encoding >= JSON_STRING:
        return ALL_OPENERS
    edges: Edges
    i: cython.int
    if not state.openers:
        openers: cython.int = OTHER
        edges = derive(state.regex)
        for i in range(edges.size):
            if is_alive(edges.targets[i]):
                openers |= _of_range(edges.starts[i], edges.starts[i + 1] - 1)
        state.openers = openers
    return state.openers


@cython.cfunc
def _of_thread(thread: Stack) -> cython.int:
    if thread.state is not None:
        passes: cython.bint = thread.state.accepting and thread.state.encoding == GREEDY
        return ALL_OPENERS if passes else _of_state(thread.state)
    if not isinstance(thread.term, Words) or thread.depth:
        return OTHER if isinstance(thread.term, Tokens) else ALL_OPENERS
    words: list[bytes] = cython.cast(Words, thread.term).words
    openers: cython.int = OTHER
    low: cython.int = 0
    while low < len(words):
        byte: cython.uchar = PyBytes_AS_STRING(words[low])[0]
        openers |= _of_range(byte, byte)
        low = first_with(words, low + 1, len(words), 0, byte + 1)
    return openers


def openers_after(arena: Arena, thread: Stack) -> cython.int:
    """For a thread in a lexeme. They are worked out only where that can shorten its scan."""
    below: Stack = thread.below
    if below is arena.bottom and thread.state.encoding < JSON_STRING:
        return NO_OPENERS
    letters: cython.int = LOWER | UPPER | FOREIGN
    if _of_state(thread.state) & letters in (0, letters):
        return ALL_OPENERS
    follower: Stack
    if not below.openers:
        openers: cython.int = OTHER
        for follower in close(arena, below):
            openers |= _of_thread(follower)
        below.openers = openers
    return below.openers
