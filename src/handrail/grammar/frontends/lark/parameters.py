# cython: language_level=3
"""Parses what a parametric rule does with its 64-bit parameter: updates and `%if` conditions."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import cython

if not cython.compiled:
    from handrail.grammar.frontends.ebnf.cursor import Cursor

Cube = tuple[int, int]
"""The values whose bits under a mask are the given ones."""


class Update(NamedTuple):
    apply: Callable[[int], int]
    sets: int = 0  # if all that it does is to set bits, those


class Condition(NamedTuple):
    test: Callable[[int], bool]
    cube: Cube | None = None  # if the values that pass are one


def _within(mask: int, wanted: int) -> Condition:
    return Condition(lambda value: value & mask == wanted, (mask, wanted))


def both(a: Condition, b: Condition) -> Condition:
    if a is ALWAYS:
        return b
    if a.cube and b.cube and not (a.cube[1] ^ b.cube[1]) & a.cube[0] & b.cube[0]:
        return _within(a.cube[0] | b.cube[0], a.cube[1] | b.cube[1])
    return Condition(lambda value: a.test(value) and b.test(value))


ALWAYS = _within(0, 0)
ALL_BITS = (1 << 64) - 1
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _field(cursor: Cursor) -> tuple[int, int]:
    """The shift and the mask of `_` or `[start:end]`."""
    index = cursor.index
    if cursor.accept("_"):
        return 0, ALL_BITS
    cursor.expect("[")
    start = cursor.number(63)
    cursor.expect(":")
    end = cursor.number(64)
    cursor.expect("]")
    if end <= start:
        cursor.fail(f"the bit range [{start}:{end}] is empty", index)
    return start, (1 << (end - start)) - 1


def update(cursor: Cursor) -> Update:
    """What follows `::` in a call."""
    if cursor.peek()[:1].isdigit():
        constant = cursor.number(ALL_BITS)
        return Update(lambda value: constant)
    if cursor.accept("_"):
        return Update(lambda value: value)
    index, name = cursor.index, cursor.take()
    if name not in ("set_bit", "clear_bit", "bit_or", "bit_and", "incr", "decr"):
        cursor.fail(f"{name[:40]!r} is not a parameter or a function of one", index)
    cursor.expect("(")
    if name in ("incr", "decr"):
        shift, mask = _field(cursor)
        cursor.expect(")")
        limit, step = (mask, 1 << shift) if name == "incr" else (0, -(1 << shift))
        return Update(lambda value: value if value >> shift & mask == limit else value + step)
    bits = 1 << cursor.number(63) if name.endswith("_bit") else cursor.number(ALL_BITS)
    cursor.expect(")")
    if name in ("set_bit", "bit_or"):
        return Update(lambda value: value | bits, bits)
    kept = ~bits if name == "clear_bit" else bits
    return Update(lambda value: value & kept)


def condition(cursor: Cursor) -> Condition:
    """What follows `%if`."""
    index, name = cursor.index, cursor.take()
    if name == "true" and cursor.peek() != "(":
        return ALWAYS
    cursor.expect("(")
    cursor.enter()
    test = _test(cursor, name, index)
    cursor.leave(")")
    return test


def _test(cursor: Cursor, name: str, index: int) -> Condition:
    if name == "true":
        return ALWAYS
    if name in ("not", "and", "or"):
        left = condition(cursor)
        if name == "not":
            if left.cube and left.cube[0].bit_count() == 1:
                return _within(left.cube[0], left.cube[0] ^ left.cube[1])
            return Condition(lambda value: not left.test(value))
        cursor.expect(",")
        right = condition(cursor)
        if name == "and":
            return both(left, right)
        return Condition(lambda value: left.test(value) or right.test(value))
    if name in ("bit_set", "bit_clear", "is_ones", "is_zeros"):
        shift, mask = (cursor.number(63), 1) if name.startswith("bit") else _field(cursor)
        wanted = mask if name in ("bit_set", "is_ones") else 0
        return _within(mask << shift, wanted << shift)
    compare = _COMPARISONS.get(name.removeprefix("bit_count_"))
    if compare is None:
        cursor.fail(f"{name[:40]!r} is not a condition", index)
    shift, mask = _field(cursor)
    cursor.expect(",")
    bound = cursor.number(ALL_BITS)
    if name.startswith("bit_count_"):
        return Condition(lambda value: compare((value >> shift & mask).bit_count(), bound))
    return Condition(lambda value: compare(value >> shift & mask, bound))
