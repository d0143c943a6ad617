# cython: language_level=3, wraparound=False
r"""Partitions of all code points into classes, apart from what each class leads to.

`\w` has over a thousand ranges, but just two classes. So an expression keeps a target for each
class, and the work on ranges is done here, once for all the expressions that share a partition.

A partition of `n` ranges is the bytes of `2n + 1` integers: the first code point of each range, one
past the last code point, and the class of each range. Classes are numbered as they first occur, and
neighbouring ranges differ in class, so equal partitions are equal bytes.

Invariant: each partition comes from this module, so its integers can be read without checks.
"""

from typing import Any

import cython
from cython.cimports.handrail.grammar.meter import spend
from cython.cimports.handrail.native.table import Table, untrack
from cython.cimports.handrail.native.tokensets import Ints, append, int_at

END = cython.declare(cython.int, 0x110000)
FEW_RANGES = cython.declare(cython.int, 32)  # work on so few is not worth keeping

cached_bytes = 0
_known = cython.declare(dict, {})


def range_count(partition: bytes) -> cython.int:
    return len(partition) >> 3


def forget_partitions() -> cython.int:
    global cached_bytes
    cached_bytes = 0
    _known.clear()
    return 0


@cython.cfunc
def _keep(key: tuple, value: Any, size: cython.Py_ssize_t) -> cython.int:
    global cached_bytes
    cached_bytes += 300 + size
    _known[key] = value
    untrack(_known)  # or each full collection would read all of it
    return 0


@cython.no_gc
@cython.final
@cython.freelist(2)
@cython.cclass
class _Builder:
    """Takes ranges in order, by their first code points."""

    starts: Ints
    classes: Ints

    def __cinit__(self) -> None:
        self.starts, self.classes = Ints.__new__(Ints), Ints.__new__(Ints)

    @cython.cfunc
    def add(self, start: cython.int, number: cython.int) -> cython.int:
        if not self.classes.size or int_at(self.classes, self.classes.size - 1) != number:
            append(self.starts, start)
            append(self.classes, number)
        return 0

    @cython.cfunc
    def finish(self) -> bytes:
        append(self.starts, END)
        self.starts.join(self.classes)
        return self.starts.to_bytes()


def partition_of(ranges: list, elsewhere: Any) -> tuple:
    """A partition and its classes' labels, from sorted, disjoint, inclusive (low, high, label).

    The code points that are left out, and all surrogates, have the label `elsewhere`.
    """
    builder: _Builder = _Builder.__new__(_Builder)
    numbers: dict[Any, int] = {}
    covered: cython.int = 0  # one past the last code point so far
    low: cython.int
    high: cython.int
    side: cython.int
    for low, high, label in ranges:
        for side in range(2):  # below the surrogates, and above them
            first: cython.int = max(low, 0xE000) if side else low
            last: cython.int = high if side else min(high, 0xD7FF)
            if first <= last:
                if first > covered:
                    builder.add(covered, numbers.setdefault(elsewhere, len(numbers)))
                builder.add(first, numbers.setdefault(label, len(numbers)))
                covered = last + 1
    if covered < END:
        builder.add(covered, numbers.setdefault(elsewhere, len(numbers)))
    return builder.finish(), list(numbers)


def overlay(left: bytes, right: bytes) -> tuple:
    """The partition that tells apart what either does, and an `Ints` of each class's two."""
    left_size: cython.int = range_count(left)
    right_size: cython.int = range_count(right)
    key = (left, right) if left_size + right_size > FEW_RANGES else None
    if key is not None and (known := _known.get(key)) is not None:
        return known
    spend(2 + ((left_size + right_size) >> 2))
    ours: cython.p_const_int = cython.cast(cython.p_const_int, cython.cast(cython.p_char, left))
    theirs: cython.p_const_int = cython.cast(cython.p_const_int, cython.cast(cython.p_char, right))
    builder: _Builder = _Builder.__new__(_Builder)
    pairs: Ints = Ints.__new__(Ints)
    numbers: Table = Table.__new__(Table)
    i: cython.int = 0
    j: cython.int = 0
    point: cython.int = 0
    while point < END:
        a: cython.int = ours[left_size + 1 + i]
        b: cython.int = theirs[right_size + 1 + j]
        number = numbers.get(a, b, 0)
        if number is None:
            number = pairs.size >> 1
            numbers.put(a, b, 0, number)
            append(pairs, a)
            append(pairs, b)
        builder.add(point, number)
        point = min(ours[i + 1], theirs[j + 1])
        i += ours[i + 1] == point
        j += theirs[j + 1] == point
    known = builder.finish(), pairs
    if key is not None:
        _keep(key, known, len(known[0]) + 4 * pairs.size)
    return known


def coarsened(partition: bytes, labels: list) -> tuple:
    """The partition in which classes with the same label are one, and its labels."""
    numbers: dict[Any, int] = {}
    renumbering: Ints = Ints.__new__(Ints)
    for label in labels:
        append(renumbering, numbers.setdefault(label, len(numbers)))
    if len(numbers) == len(labels):
        return partition, labels
    size: cython.int = range_count(partition)
    key = (partition, renumbering.to_bytes(), None) if size > FEW_RANGES else None
    coarse: bytes | None = None if key is None else _known.get(key)
    if coarse is None:
        spend(1 + (size >> 4))
        fine: cython.p_const_int = cython.cast(
            cython.p_const_int, cython.cast(cython.p_char, partition)
        )
        builder: _Builder = _Builder.__new__(_Builder)
        i: cython.int
        for i in range(size):
            builder.add(fine[i], int_at(renumbering, fine[size + 1 + i]))
        coarse = builder.finish()
        if key is not None:
            _keep(key, coarse, len(coarse) + 4 * len(labels))
    return coarse, list(numbers)
