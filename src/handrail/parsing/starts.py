# cython: language_level=3, wraparound=False
"""Tells how a terminal can begin, so that what it would refuse can be skipped.

*Starts* are a set of bytes, approximated in one machine word: a bit for each lower-case letter and
punctuation mark, and one for each of a few other groups.
"""

from string import ascii_lowercase, ascii_uppercase, digits, punctuation
from typing import Any

import cython
from cython.cimports.handrail.grammar.regular.edges import edge_start, edge_target
from cython.cimports.handrail.native.words import byte_at

if not cython.compiled:
    from handrail.grammar.regular.derivatives import derive
    from handrail.grammar.regular.expressions import BOUNDED, NOTHING, Edges, Regex
    from handrail.grammar.regular.lexemes import BOUNDARY, GREEDY, JSON_STRING, State
    from handrail.grammar.terms import Tokens, Words, first_with
    from handrail.parsing.stacks import Stack

    START: Any = None  # for each byte, its bit; declared in starts.pxd


def _fill_table() -> None:
    foreign = "".join(map(chr, range(0x80, 0x100)))
    groups = [*ascii_lowercase, *punctuation, " ", "\n", ascii_uppercase, digits, foreign, ""]
    for byte in range(256):
        bit = next(i for i, group in enumerate(groups) if chr(byte) in group or not group)
        START[byte] = 1 << bit


_fill_table()

ANY_START = 0xFFFF_FFFF_FFFF_FFFF
QUOTING = START[0x22] | START[0x5C]  # the quote and the backslash


def state_starts(state: State) -> cython.ulonglong:
    """A superset of the bytes that `state` takes, or may pass on if it is greedy and can end."""
    if state.starts:
        return state.starts
    if state.final:
        return 0
    if (state.accepting and state.encoding == GREEDY) or state.phase != BOUNDARY:
        state.starts = ANY_START
    else:
        regex: Regex = state.regex.first if state.regex.kind == BOUNDED else state.regex
        quoting: cython.ulonglong = QUOTING if state.encoding >= JSON_STRING else 0
        state.starts = _edge_starts(derive(regex)) | quoting
    return state.starts


@cython.cfunc
def _edge_starts(edges: Edges) -> cython.ulonglong:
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


def word_starts(
    words: list, low: cython.int, high: cython.int, depth: cython.int
) -> cython.ulonglong:
    """The next bytes of the sorted `words[low:high]`, which share `depth` bytes and are longer."""
    starts: cython.ulonglong = 0
    while low < high:
        byte: cython.uchar = byte_at(words, low, depth)
        starts |= START[byte]
        low = first_with(words, low + 1, high, depth, byte + 1)
    return starts


def head_starts(head: Stack) -> cython.ulonglong:
    """A superset of the bytes that a head can read first."""
    if head.state is not None:
        return state_starts(head.state)
    if head.depth or not isinstance(head.term, Words):
        return 0 if isinstance(head.term, Tokens) else ANY_START
    term: Words = cython.cast(Words, head.term)
    if not term.starts:
        term.starts = word_starts(term.words, 0, len(term.words), 0)
    return term.starts
