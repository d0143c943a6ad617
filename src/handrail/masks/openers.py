# cython: language_level=3, wraparound=False
"""Tells what can follow a lexeme, so that a scan skips the tokens that leave it on another byte.

*Openers* say which bytes can follow a lexeme, in five classes: lower case, upper case, non-ASCII,
digits and `_`, and all others. They are part of a quotient's key, and coarse so that grammars share
keys. Most tokens that leave a name do so on a capital or a letter of another script, which few
grammars allow there.
"""

from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

import cython

if not cython.compiled:
    from handrail.grammar.regular.lexemes import GREEDY, JSON_STRING, State
    from handrail.parsing.closure import close
    from handrail.parsing.stacks import Arena, Stack
    from handrail.parsing.starts import START, head_starts, state_starts
    from handrail.vocabulary.trie import kind_of

    Kinds = Any

NO_OPENERS, ALL_OPENERS = 0, 31
LETTERS = cython.declare(cython.int, 7)  # the openers of the first three classes
MARKS = cython.declare(cython.int, 16)  # the last class: among the openers, unless there are none

_CLASS_STARTS = cython.declare(cython.ulonglong[5])
_KINDS = cython.declare(Kinds[32])  # type: ignore[misc, type-arg, valid-type]


def _fill_tables() -> None:
    foreign = "".join(map(chr, range(0x80, 0x100)))
    classes = [ascii_lowercase, ascii_uppercase, foreign, digits + "_", ""]
    for byte in range(256):
        number = next(i for i, group in enumerate(classes) if chr(byte) in group or not group)
        _CLASS_STARTS[number] |= START[byte]
        kind = kind_of(byte)
        for openers in range(32 if kind >= 0 else 0):
            _KINDS[openers].bits[kind >> 6] |= (openers >> number & 1) << int(kind & 63)


_fill_tables()


def kinds_of(openers: cython.int) -> Kinds:
    return _KINDS[openers]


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
