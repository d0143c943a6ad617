# cython: language_level=3, wraparound=False
"""Unions and intersections of expressions, in forms that keep states few and small."""

from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.grammar.regular.expressions import (
    ANYTHING,
    BOTH,
    CHARS,
    COMPUTED,
    CONCAT,
    ENDLESS,
    EPSILON,
    NOT,
    NOTHING,
    REPEAT,
    UNION,
    chars,
    combination,
    complement,
    counted,
    sequence,
)

from handrail.grammar.regular.expressions import ranges_of

if not cython.compiled:
    from handrail.grammar.regular.expressions import Regex

MOST_PARTS = cython.declare(cython.int, 32)  # of a sequence, whose counts a union compares
MOST_RIVALS = cython.declare(cython.int, 32)  # of the same shape, that it compares each one with
SPREAD = cython.declare(cython.ulonglong, 0x9E3779B97F4A7C15)
# How two ranges of counts lie: the first holds the second, the second the first, or they touch.
HOLDS = cython.declare(cython.int, 1)
HELD = cython.declare(cython.int, 2)
TOUCH = cython.declare(cython.int, 4)


@cython.cfunc
def _operands(parts: Iterable[Regex], kind: cython.int, neutral: Regex) -> list:
    """The distinct operands of a union or an intersection, flattened, in a fixed order."""
    found: dict[int, Regex] = {}
    part: Regex
    item: Regex
    for part in parts:
        if part is None:
            raise TypeError("expected a Regex")
        if part.kind == kind:
            for item in part.items:
                found[item.id] = item
        elif part is not neutral:
            found[part.id] = part
    spend(2 + 2 * len(found))
    return [found[key] for key in sorted(found)]


@cython.cfunc
def _shape(regex: Regex) -> cython.ulonglong:
    """A hash that is the same for expressions which differ only in their counts."""
    shape: cython.ulonglong = 0
    part: Regex
    if regex.kind == COMPUTED and regex.largest_count > 1:
        part = cython.cast(object, regex).outline()[0]
        return part.id
    if regex.kind == BOTH:
        for part in regex.items:
            shape += (_shape(part) + 1) * SPREAD
        return shape
    for _ in range(MOST_PARTS):
        if regex.largest_count < 2:
            break
        part, regex = (regex.first, regex.rest) if regex.kind == CONCAT else (regex, EPSILON)
        shape = (shape + (2 * part.first.id + 1 if part.kind == REPEAT else 2 * part.id)) * SPREAD
    return shape + regex.id


@cython.cfunc
@cython.exceptval(check=False)
def _relation(
    low: cython.longlong,
    high: cython.longlong,
    other_low: cython.longlong,
    other_high: cython.longlong,
) -> cython.int:
    """Those of HOLDS, HELD and TOUCH that are true of two ranges."""
    high, other_high = ENDLESS if high < 0 else high, ENDLESS if other_high < 0 else other_high
    holds: cython.bint = low <= other_low and other_high <= high
    held: cython.bint = other_low <= low and high <= other_high
    return holds * HOLDS | held * HELD | (low <= other_high + 1 and other_low <= high + 1) * TOUCH


@cython.cfunc
@cython.exceptval(check=False)
def _higher(high: cython.longlong, other: cython.longlong) -> cython.longlong:
    return -1 if high < 0 or other < 0 else max(high, other)


@cython.cfunc
def _joined(a: Regex, b: Regex) -> Regex | None:
    """`a | b` as one of their shape: if one holds the other, or they differ in a single count."""
    if a.kind != b.kind:
        return None
    if a.kind == BOTH:
        ours = [item for item in a.items if item not in b.items]
        theirs = [item for item in b.items if item not in a.items]
        one = _joined(ours[0], theirs[0]) if len(ours) == len(theirs) == 1 else None
        shared = [item for item in a.items if item in b.items]
        return None if one is None else intersection([one, *shared])
    if a.kind == COMPUTED:
        return _joined_machines(a, b) if min(a.largest_count, b.largest_count) > 1 else None
    return _joined_sequences(a, b)


@cython.cfunc
def _joined_sequences(a: Regex, b: Regex) -> Regex | None:
    relation: cython.int = HOLDS | HELD | TOUCH
    differences: cython.int = 0
    ours: Regex = a
    theirs: Regex = b
    part: Regex = a
    other: Regex = b
    parts: list[Regex] = []
    while ours is not theirs and relation:
        part, ours = (ours.first, ours.rest) if ours.kind == CONCAT else (ours, EPSILON)
        other, theirs = (theirs.first, theirs.rest) if theirs.kind == CONCAT else (theirs, EPSILON)
        parts.append(part)
        if part is not other:
            if part.kind != REPEAT or other.kind != REPEAT or part.first is not other.first:
                return None
            relation &= _relation(part.low, part.high, other.low, other.high)
            differences += 1
    if relation & (HOLDS | HELD):
        return a if relation & HOLDS else b
    if differences > 1 or not relation:
        return None
    parts.pop()  # the one that differs, since all after it is shared
    wider: Regex = counted(part.first, min(part.low, other.low), _higher(part.high, other.high))
    return sequence([*parts, wider, ours])


@cython.cfunc
def _joined_machines(a: Any, b: Any) -> Regex | None:
    (twin, counts), (other_twin, others) = a.outline(), b.outline()
    relation: cython.int = HOLDS | HELD | TOUCH if twin is other_twin else 0
    differences: cython.int = 0
    wider: list[tuple[int, int]] = []
    for (low, high), (other_low, other_high) in zip(counts, others, strict=False):
        relation &= _relation(low, high, other_low, other_high)
        differences += low != other_low or high != other_high
        wider.append((min(low, other_low), _higher(high, other_high)))
    if relation & (HOLDS | HELD):
        return a if relation & HOLDS else b
    return a.with_counts(wider) if relation and differences == 1 else None


@cython.cfunc
def _joined_counts(items: list) -> list:
    """Join the options of a union that differ only in counts: `a x{2,3} y | a x{4} y`, say.

    An ambiguous pattern such as `(\\w+ ?){1,200}` may have done any number of rounds after some
    text. This keeps them as one range, so its states stay small however large the count.
    """
    kept: list[Regex] = []
    rows: list[tuple[int, int, int, Regex]] = []
    item: Regex
    for item in items:
        if item.largest_count > 1:
            rows.append((_shape(item) >> 4, item.min_length, len(rows), item))
        else:
            kept.append(item)
    rows.sort()
    start: cython.Py_ssize_t = 0  # in `kept`, of those that have the shape at hand
    last_shape = None
    for shape, _, _, item in rows:
        if shape != last_shape:
            start, last_shape = len(kept), shape
        spend(3 + (min(len(kept) - start, MOST_RIVALS) >> 1))
        i: cython.Py_ssize_t = len(kept) - 1
        while i >= max(start, len(kept) - MOST_RIVALS):
            joined = _joined(kept[i], item)
            if joined is not None:
                del kept[i]
                item, i = joined, len(kept)
            i -= 1
        kept.append(item)
    return kept


def union(options: Iterable[Regex]) -> Regex:
    items: list[Regex] = _operands(options, UNION, NOTHING)
    item: Regex
    sets: cython.int = 0
    runs: cython.int = 0
    for item in items:
        if item is ANYTHING:
            return ANYTHING
        sets += item.kind == CHARS
        runs += item.largest_count > 1
    if runs > 1:
        joined = _joined_counts(items)
        if len(joined) < len(items):
            return union(joined)
    if sets > 1:
        merged = chars([r for item in items if item.kind == CHARS for r in ranges_of(item)])
        return union([merged, *[item for item in items if item.kind != CHARS]])
    if len(items) < 2:
        return items[0] if items else NOTHING
    return combination(UNION, items)


def intersection(parts: Iterable[Regex]) -> Regex:
    """All of `parts`, in a form that lets a union join the counts of lookarounds and of their loop.

    Negations with counts become the negation of one union. A union of computed options with counts
    goes outermost, so that the lookaheads of round after round do not nest.
    """
    items: list[Regex] = _operands(parts, BOTH, ANYTHING)
    negations: cython.int = 0
    choices: list[Regex] = []
    item: Regex
    for item in items:
        if item is NOTHING or (item.kind == NOT and item.first in items):
            return NOTHING
        negations += item.kind == NOT and item.first.largest_count > 1
        if item.kind == UNION and item.largest_count > 1 and not item.plain:
            choices.append(item)
    if len(items) < 2:
        return items[0] if items else ANYTHING
    if negations > 1:
        refused = union([item.first for item in items if item.kind == NOT])
        return intersection([complement(refused), *[item for item in items if item.kind != NOT]])
    if len(choices) == 1:
        item = choices[0]
        items.remove(item)
        return union([intersection([option, *items]) for option in item.items])
    return combination(BOTH, items)
